"""`fdsic cancel`'s work, for any number of channels."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.errors import InputError
from fdsic_core.model_file import locate
from fdsic_core.output.console import print_json
from fdsic_core.output.safe_output import check_outputs, is_stream
from fdsic_core.recordings import Pair, create_recording, open_recording, output_paths
from tqdm import tqdm

from ..diagnosis import channels
from ..diagnosis.match import Correction
from ..diagnosis.run import Run
from ..recorded_run import Outcome, cancel_channels
from . import calibration_files, cancel_report, channel_file, options
from .inputs import Inputs
from .spectrum import least_cancelled, save_spectrum


def cancel_files(args: argparse.Namespace) -> int:
    inputs = Inputs(args)
    _check_uses(args, inputs)
    plot = _check_outputs(args, inputs)
    models = calibration_files.open_models(args, len(inputs.pairs[0]), len(inputs.pairs))
    options.print_notes(inputs.notes)
    paths, notes = inputs.diagnose(), list[str]()
    outcomes = _stream(args, inputs, paths, models, notes)

    j, words = least_cancelled(outcomes)
    out = None
    if not any(map(is_stream, args.out)):
        out = open_recording(args.out[j] if len(args.out) == len(paths) else f"{args.out[0]}:{j}")
    if inputs.is_one_pair:
        streams = paths[0][0].streams if args.delay is None else inputs.streams[0][0]
        paths[0][0].run = None if out is None else Run(streams, outcomes[0], out)
        report = cancel_report.of_pair(args, paths[0][0], outcomes[0], notes)
    else:
        report = cancel_report.of_channels(args, paths, outcomes, notes)
    notes += calibration_files.save(args, models)
    shown = paths[j][0].streams
    report |= {
        "samples": shown.rx.length,
        "rate_hz": shown.rate_hz,
        "speed_msps": outcomes[0].speed_msps,
        "steady_msps": outcomes[0].steady_msps,
        "plot": None,
        "channel": args.save_channel,
    }
    if out:
        report["plot"] = save_spectrum(
            args, plot, shown, outcomes[j], out, notes, inputs.noise, words
        )

    options.print_notes(notes)
    if args.json:
        options.print_notes(report.get("diagnosis", ()))
        print_json(report | {"notes": inputs.notes + notes})
    else:
        (cancel_report.print_pair if inputs.is_one_pair else cancel_report.print_channels)(report)
    return 0


def _check_uses(args: argparse.Namespace, inputs: Inputs) -> None:
    if args.channel_rate and not args.save_channel:
        raise InputError("--channel-rate needs --save-channel, which names the file")
    rate_hz, transmitters = inputs.pairs[0][0].rate_hz, len(inputs.pairs[0])
    if not rate_hz and (args.keep_moving or args.rx_offset or args.save_channel):
        raise InputError(
            "--keep-moving, --rx-offset and --save-channel need the sample rate; give --rate"
        )
    if not set(args.keep_tx) < set(range(transmitters)):
        raise InputError(
            f"--keep-tx takes tx channels from 0 to {transmitters - 1}, "
            "and must leave one to cancel"
        )


def _check_outputs(args: argparse.Namespace, inputs: Inputs) -> Path | None:
    """Returns where the plot goes."""
    if len(args.out) not in (1, len(inputs.pairs)):
        raise InputError(
            f"rx has {len(inputs.pairs)} channel(s) and --out names {len(args.out)} files; "
            "name one for each, or one for all"
        )
    read = [*inputs.files, locate(args.model or "default")]
    outputs = [path for out in args.out for path in output_paths(out)]
    outputs += filter(None, [args.save_channel])
    size = 8 * sum(row[0].rx.length for row in inputs.pairs)
    check_outputs(outputs, [*read, *filter(None, [args.load_calibration])], size)
    calibration_files.check(args, outputs, read)
    if not (pipes := list(filter(is_stream, args.out))):
        default = args.out[0].with_suffix(".spectrum.png")
        return options.choose_plot(args, default, read, outputs + calibration_files.paths(args))
    if args.plot:
        raise InputError(f"the plot is drawn from the output, so {pipes[0]} has to be a file")
    return None


def _stream(
    args: argparse.Namespace,
    inputs: Inputs,
    paths: channels.Paths,
    models: list[Any],
    notes: list[str],
) -> list[Outcome]:
    # With a given delay, no rx sample outside the calibration may influence the result.
    streams, corrections = inputs.streams, None
    if args.delay is None:
        streams = [[path.streams for path in row] for row in paths]
        corrections = channels.corrections(channels.without(paths, args.keep_tx))
        if args.rx_offset is not None:
            corrections = [Correction(found.conjugated) for found in corrections]
    receivers = [row[0] for row in inputs.pairs]
    width = len(receivers) // len(args.out)
    log = not sys.stderr.isatty()  # gets a line now and then, and only from a long job
    with contextlib.ExitStack() as stack:
        writers = []
        for out, pair in zip(args.out, receivers, strict=False):
            writers.append(stack.enter_context(_create(out, pair, width, args.overwrite)))
            writers[-1].keep_captures(pair.rx, pair.rx_gaps)
        pace = {"delay": 5, "mininterval": 5} if log else {}
        progress = stack.enter_context(
            tqdm(total=receivers[0].rx.length, unit="S", unit_scale=True, leave=log, **pace)
        )

        def write(rows: np.ndarray) -> None:
            for writer, samples in zip(writers, rows if width == 1 else [rows.T], strict=True):
                writer.write(samples)
            progress.update(rows.shape[1])

        chosen = {"calibrate": args.calibrate, "delay": args.delay, "track": not args.no_track}
        chosen |= {"keep_moving": args.keep_moving, "keep_tx": args.keep_tx}
        chosen["rx_offset_hz"] = args.rx_offset or 0
        if args.save_channel:
            correction = corrections[0] if corrections else Correction()
            chosen |= stack.enter_context(channel_file.saving(args, inputs, correction, notes))
        outcomes = cancel_channels(streams, write, corrections, model=models, **chosen)

    moved = (path for writer in writers for path in writer.moved)
    notes += [f"the earlier output is kept as {path} (see --overwrite)" for path in moved]
    for pair, outcome in zip(receivers, outcomes, strict=True):
        if count := outcome.rx.not_finite:
            rx = pair.rx.name if len(receivers) > 1 else "rx"
            notes.append(
                f"{rx} has {count:,} NaN or infinite sample(s); the output has zeros there"
            )
    if count := outcomes[0].tx.not_finite:
        notes.append(f"tx has {count:,} NaN or infinite sample(s); less is cancelled around them")
    if inputs.is_one_pair and receivers[0].tx_gaps:
        notes.append("rx is left as it is wherever the tx that it holds was lost")
    for out in args.out:
        if receivers[0].rx_gaps and "sigmf" not in out.suffix:
            notes.append(f"{out} has no place to mark rx's gaps; a .sigmf-meta output has")
    return outcomes


def _create(out: Path, pair: Pair, channels: int, overwrite: bool) -> Any:
    name = Path(pair.rx.name).name if channels == 1 else "rx"
    return create_recording(
        out,
        pair.rate_hz,
        description=f"{name} with its self-interference cancelled",
        overwrite=overwrite,
        channels=channels,
    )
