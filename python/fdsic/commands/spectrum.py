"""The plot of one receiver before and after cancellation."""

import argparse
from pathlib import Path

from fdsic_core.errors import InputError
from fdsic_core.measurement.levels import Levels, measure_levels
from fdsic_core.output.console import describe
from fdsic_core.recordings import Recording

from ..diagnosis.streams import Streams
from ..recorded_run import Outcome
from . import options


def save_spectrum(
    args: argparse.Namespace,
    path: Path | None,
    streams: Streams,
    outcome: Outcome,
    out: Recording,
    notes: list[str],
    noise: Levels | None = None,
    of: str = "",
) -> Path | None:
    """The path, if it was saved. The work is done by now, so a failure is only added to `notes`."""
    if not path or outcome.span[0] >= outcome.span[1]:
        return None
    from .. import plots

    try:
        spectra = {
            "before": (measure_levels(streams.rx, *outcome.span).spectrum, plots.BEFORE),
            "after": (measure_levels(out, *outcome.span).spectrum, plots.AFTER),
        }
        if noise:
            spectra["noise"] = noise.spectrum, plots.REFERENCE
        title = f"{outcome.cancellation_db:.1f} dB of cancellation{of}"
        options.make_way(args, path)
        plots.plot_cancellation(path, title, spectra, outcome.rx, outcome.out, streams.rate_hz)
    except (InputError, OSError) as error:
        notes.append(f"no spectrum was saved: {describe(error)}")
        return None
    return path


def least_cancelled(outcomes: list[Outcome]) -> tuple[int, str]:
    """That receiver, and the words for it in a title."""
    index = min(range(len(outcomes)), key=lambda j: outcomes[j].cancellation_db)
    return index, f" in receiver {index}, which has the least" * (len(outcomes) > 1)
