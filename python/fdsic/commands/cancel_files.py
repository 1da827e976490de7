"""`fdsic cancel` for several transmitters or receivers."""

import argparse
import contextlib
import itertools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.errors import InputError
from fdsic_core.model_file import locate
from fdsic_core.output.console import print_json
from fdsic_core.output.safe_output import check_outputs, is_stream
from fdsic_core.recordings import (
    Pair,
    create_recording,
    open_channels,
    open_recording,
    output_paths,
)
from fdsic_core.recordings.writers import Writer

from ..diagnosis import channels as diagnosis
from ..diagnosis.findings import Diagnosis
from ..diagnosis.streams import Streams
from ..recorded_run import Outcome, Write, cancel_channels
from . import calibration_files, options
from .spectrum import least_cancelled, save_spectrum


def run(args: argparse.Namespace, outs: list[Path]) -> int:
    options.refuse_noise(args)
    formats = args.format, args.tx_format, args.rx_format
    pairs = open_channels(args.tx, args.rx, args.rate, *formats)
    receivers = [row[0] for row in pairs]
    if len(outs) not in (1, len(receivers)):
        raise InputError(
            f"rx has {len(receivers)} channel(s) and --out names {len(outs)} files; "
            "name one for each, or one for all"
        )
    every = list(itertools.chain(*pairs))
    inputs = [*(path for pair in every for path in pair.paths), locate(args.model or "default")]
    size = 8 * sum(pair.rx.length for pair in receivers)
    outputs = [path for out in outs for path in output_paths(out)]
    check_outputs(outputs, [*inputs, *filter(None, [args.load_calibration])], size)
    calibration_files.check(args, outputs, inputs)
    plot, taken = None, outputs + calibration_files.paths(args)
    if not any(map(is_stream, outs)):
        plot = options.choose_plot(args, outs[0].with_suffix(".spectrum.png"), inputs, taken)
    elif args.plot:
        raise InputError("the plot is drawn from the outputs, so they have to be files")
    models = calibration_files.open_models(args, len(pairs[0]), len(receivers))
    streams = [Streams.of_several(row) for row in pairs]
    notes = list(dict.fromkeys(note for pair in every for note in pair.notes))
    paths = [[Diagnosis(path) for path in row] for row in streams]
    # With a given delay, no rx sample outside the calibration may influence the result.
    corrections = diagnosis.corrections(paths) if args.delay is None else None

    with contextlib.ExitStack() as stack:
        width = len(receivers) // len(outs)
        writers = [
            stack.enter_context(_create(out, pair, width, args.overwrite))
            for out, pair in zip(outs, receivers, strict=False)
        ]
        for writer, pair in zip(writers, receivers, strict=False):
            writer.keep_captures(pair.rx, pair.rx_gaps)
        outcomes = cancel_channels(
            streams,
            [w.write for w in writers] if width == 1 else _interleaving(writers[0], width),
            corrections,
            model=models,
            calibrate=args.calibrate,
            delay=args.delay,
            track=not args.no_track,
        )
    notes += [
        f"the earlier output is kept as {p} (see --overwrite)" for w in writers for p in w.moved
    ]
    for pair, outcome in zip(receivers, outcomes, strict=True):
        if count := outcome.rx.not_finite:
            notes.append(f"{pair.rx.name} has {count:,} NaN or infinite sample(s), now zeros")
    for j, row in enumerate(paths):
        if missed := outcomes[j].describe_missed():
            notes.append(f"receiver {j}: {missed}")
        for cause, message in diagnosis.faults(row):
            allowed_for = corrections and cause in ("conjugated", "frequency_offset")
            notes.append(f"receiver {j}: {message}{'; allowed for' if allowed_for else ''}")
    if receivers[0].rx_gaps and any("sigmf" not in out.suffix for out in outs):
        notes.append("only a .sigmf-meta output has a place to mark rx's gaps")
    notes += calibration_files.save(args, models)
    if plot:
        j, words = least_cancelled(outcomes)
        out = open_recording(outs[j] if width == 1 else f"{outs[0]}:{j}")
        plot = save_spectrum(args, plot, streams[j][0], outcomes[j], out, notes, of=words)

    options.print_notes(notes)
    report = _report(receivers, outcomes, outs) | {"plot": plot}
    print_json(report | {"notes": notes}) if args.json else _print(report)
    return 0


def _create(out: Path, pair: Pair, channels: int, overwrite: bool) -> Any:
    name = Path(pair.rx.name).name if channels == 1 else "rx"
    return create_recording(
        out,
        pair.rate_hz,
        description=f"{name} with its self-interference cancelled",
        overwrite=overwrite,
        channels=channels,
    )


def _interleaving(writer: Writer, channels: int) -> list[Write]:
    """A write for each channel's thread. None can be more than a buffer ahead of the others."""
    held, lock = [np.zeros(0, np.complex64)] * channels, threading.Lock()

    def for_channel(index: int) -> Write:
        def write(samples: np.ndarray) -> None:
            with lock:
                held[index] = np.concatenate([held[index], samples])
                if count := min(map(len, held)):
                    writer.write(np.column_stack([column[:count] for column in held]))
                    held[:] = [column[count:] for column in held]

        return write

    return [for_channel(index) for index in range(channels)]


def _report(pairs: Sequence[Pair], outcomes: Sequence[Outcome], outs: list[Path]) -> dict[str, Any]:
    return {
        "receivers": [
            {
                "rx": pair.rx.name,
                "cancellation_db": outcome.cancellation_db,
                "span": outcome.span,
                "whole_db": outcome.whole_db,
                "cancelled": outcome.cancelled,
                **{key: outcome.status[key] for key in ("state", "reason", "note")},
            }
            for pair, outcome in zip(pairs, outcomes, strict=True)
        ],
        "cancellation_db": min(outcome.cancellation_db for outcome in outcomes),
        "whole_db": min(outcome.whole_db for outcome in outcomes),
        "cancelled": all(outcome.cancelled for outcome in outcomes),
        "delays": outcomes[0].listed("delays"),
        "samples": pairs[0].rx.length,
        "rate_hz": pairs[0].rate_hz,
        "speed_msps": outcomes[0].speed_msps,
        "out": outs,
    }


def _print(report: dict[str, Any]) -> None:
    rows: list[tuple[str, str | Path | None]] = []
    for index, facts in enumerate(report["receivers"]):
        parts = [options.cancellation_text(facts), facts["reason"], facts["note"]]
        rows.append((f"receiver {index}", "; ".join(filter(None, parts))))
    delays = ("none" if delay is None else f"{delay:,}" for delay in report["delays"])
    rows.append(("delays", f"{' and '.join(delays)} samples"))
    rows.append(("speed", f"{report['speed_msps']:.3g} MS/s on each channel"))
    rows += [("output", f"{out}, {report['samples']:,} samples") for out in report["out"]]
    options.print_rows([*rows, ("spectrum", report["plot"])])
