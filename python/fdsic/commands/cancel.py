"""Remove tx's interference from a recording of rx. The output has one sample for each of rx's."""

import argparse
import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import print_json
from fdsic_core.output.safe_output import check_outputs, descriptor, is_stream, user_path

from . import options

if TYPE_CHECKING:
    from fdsic_core.recordings import Pair

    from ..diagnosis.findings import Diagnosis
    from ..diagnosis.match import Correction
    from ..diagnosis.streams import Streams
    from ..recorded_run import Outcome

POOR_DB = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_pair(parser, several=True)
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out",
        required=True,
        nargs="+",
        action="extend",
        type=user_path,
        metavar="FILE",
        help=".fc32, .npy, .sigmf-meta, .sigmf; - for stdout. One for each rx, or one for all",
    )
    group = parser.add_argument_group("canceller")
    group.add_argument(
        "--calibrate",
        action="append",
        type=interval,
        metavar="START:LENGTH",
        help="rx samples with no remote signal; may be repeated (default: learn throughout)",
    )
    group.add_argument(
        "--delay",
        type=options.samples,
        metavar="N",
        help="rx[n] holds tx[n - N] (default: find it)",
    )
    group.add_argument("--no-track", action="store_true", help="keep the filter as calibrated")
    options.add_model(group)
    group.add_argument(
        "--load-calibration",
        type=user_path,
        metavar="FILE",
        help="start from this radio's last one",
    )
    group.add_argument(
        "--save-calibration", type=user_path, metavar="FILE", help="keep what was learnt, as .npz"
    )
    options.add_noise(group)
    options.add_report(parser, "beside the output, as NAME.spectrum.png")


def interval(text: str) -> tuple[int, int]:
    try:
        start, length = map(options.samples, text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not START:LENGTH, as in 1000:256") from None
    if start < 0 or length < 1:
        raise argparse.ArgumentTypeError(f"{text} needs a start from 0 and a length from 1")
    return start, length


def run(args: argparse.Namespace) -> int:
    from fdsic_core.recordings.recording import SeveralChannelsError

    if len(args.tx) == len(args.rx) == len(args.out) == 1:
        files = {name: getattr(args, name)[0] for name in ("tx", "rx", "out")}
        try:
            return _run_pair(argparse.Namespace(**vars(args) | files))
        except SeveralChannelsError:
            if args.noise:  # which may be the one that has several
                raise
    from . import cancel_channels

    if any(out == Path("-") or descriptor(out) == 1 for out in args.out):
        raise InputError("with several channels, give --out files rather than stdout")
    return cancel_channels.run(args, args.out)


def _run_pair(args: argparse.Namespace) -> int:
    if args.out != Path("-") and descriptor(args.out) != 1:
        return _cancel(args)
    if args.json:
        raise InputError("stdout cannot carry both the samples and --json; give --out a file")
    if sys.stdout.isatty():
        raise InputError("stdout is a terminal; pipe the samples somewhere, or give --out a file")
    with open(os.dup(sys.stdout.fileno()), "wb") as stdout, contextlib.redirect_stdout(sys.stderr):
        args.out = Path(f"/dev/fd/{stdout.fileno()}")
        return _cancel(args)


def _cancel(args: argparse.Namespace) -> int:
    from fdsic_core.recordings import open_recording

    from ..diagnosis.findings import Diagnosis
    from ..diagnosis.residual import Run
    from ..diagnosis.streams import Streams
    from . import calibration_files
    from .spectrum import save_spectrum

    pair = options.open_named_pair(args)
    noise, noise_paths = options.open_noise(args, pair)
    _check_outputs(args, pair.paths + noise_paths, pair.rx.length)
    models = calibration_files.open_models(args)
    options.print_notes(pair.notes)

    diagnosis = Diagnosis(Streams.of(pair), noise)
    # With a given delay, no rx sample outside the calibration may influence the result.
    streams, correction = Streams.of(pair), None
    if args.delay is None:
        streams, correction = diagnosis.streams, diagnosis.correction
    outcome, notes = _stream(args, pair, streams, correction, models)
    out = None if is_stream(args.out) else open_recording(args.out)
    diagnosis.run = None if out is None else Run(streams, outcome, out)
    report = _report(args, diagnosis, outcome)
    report["noise_rise_db"] = _noise_rise_db(diagnosis, outcome, notes)
    report["diagnosis"] = _explain(diagnosis, outcome, args.delay is not None)
    notes += calibration_files.save(args, models)
    if out:
        report["plot"] = save_spectrum(
            args, args.plot, diagnosis.streams, outcome, out, notes, noise
        )

    options.print_notes(notes)
    if args.json:
        options.print_notes(report["diagnosis"])
        print_json(report | {"notes": pair.notes + notes})
    else:
        _print(report)
    return 0


def _check_outputs(args: argparse.Namespace, inputs: list[Path], length: int) -> None:
    from fdsic_core.model_file import locate
    from fdsic_core.recordings import output_paths

    from . import calibration_files

    inputs = [*inputs, locate(args.model or "default")]
    outputs = output_paths(args.out)
    check_outputs(outputs, [*inputs, *filter(None, [args.load_calibration])], 8 * length)
    if is_stream(args.out) and args.plot:
        raise InputError(f"the plot is drawn from the output, so {args.out} has to be a file")
    if not is_stream(args.out):
        default = args.out.with_suffix(".spectrum.png")
        args.plot = options.choose_plot(
            args, default, inputs, outputs + calibration_files.paths(args)
        )
    calibration_files.check(args, outputs, inputs)


def _stream(
    args: argparse.Namespace,
    pair: "Pair",
    streams: "Streams",
    correction: "Correction | None",
    models: list[Any],
) -> tuple["Outcome", list[str]]:
    from fdsic_core.recordings import create_recording
    from tqdm import tqdm

    from ..recorded_run import cancel_recordings

    log = not sys.stderr.isatty()  # gets a line now and then, and only from a long job
    with (
        create_recording(
            args.out,
            pair.rate_hz,
            description=f"{Path(pair.rx.name).name} with its self-interference cancelled",
            overwrite=args.overwrite,
        ) as writer,
        tqdm(
            total=pair.rx.length,
            unit="S",
            unit_scale=True,
            leave=log,
            delay=5 if log else 0,
            mininterval=5 if log else 0.1,
        ) as progress,
    ):
        writer.keep_captures(pair.rx, pair.rx_gaps)

        def write(samples: Any) -> None:
            writer.write(samples)
            progress.update(len(samples))

        outcome = cancel_recordings(
            streams,
            write,
            correction,
            model=models,
            calibrate=args.calibrate,
            delay=args.delay,
            track=not args.no_track,
        )
    notes = [f"the earlier output is kept as {path} (see --overwrite)" for path in writer.moved]
    if count := outcome.rx.not_finite:
        notes.append(f"rx has {count:,} NaN or infinite sample(s); the output has zeros there")
    if count := outcome.tx.not_finite:
        notes.append(f"tx has {count:,} NaN or infinite sample(s); less is cancelled around them")
    if pair.tx_gaps:
        notes.append("rx is left as it is wherever the tx that it holds was lost")
    if pair.rx_gaps and "sigmf" not in args.out.suffix:
        notes.append(f"{args.out} has no place to mark rx's gaps; a .sigmf-meta output has")
    return outcome, notes


def _report(args: argparse.Namespace, diagnosis: "Diagnosis", outcome: "Outcome") -> dict[str, Any]:
    return {
        "cancellation_db": outcome.cancellation_db,
        "span": outcome.span,
        "whole_db": outcome.whole_db,
        "noise_rise_db": None,
        "noise_measured": bool(args.noise),
        "cancelled": outcome.cancelled,
        "state": outcome.status["state"],
        "delay": outcome.delay,
        "samples": diagnosis.streams.rx.length,
        "rate_hz": diagnosis.streams.rate_hz,
        "speed_msps": outcome.speed_msps,
        "steady_msps": outcome.steady_msps,
        "out": args.out,
        "plot": None,
    }


def _noise_rise_db(diagnosis: "Diagnosis", outcome: "Outcome", notes: list[str]) -> float | None:
    """It takes --noise: nothing in tx and rx tells the receiver's noise from the transmitter's."""
    from fdsic_core.measurement.levels import decibels

    from ..diagnosis.limits import LOWEST_RISE_DB

    if diagnosis.noise is None or not outcome.cancelled:
        return None
    rise_db = decibels(outcome.out.power(outcome.scored)) - decibels(diagnosis.noise.power)
    if rise_db > LOWEST_RISE_DB:
        return rise_db
    notes.append(
        f"--noise is {-rise_db:.1f} dB louder than the output, so it gives no noise rise; "
        "record it with rx's gain and format, and with the transmitter off"
    )
    return None


def _explain(diagnosis: "Diagnosis", outcome: "Outcome", delay_given: bool = False) -> list[str]:
    """What is wrong with the recordings and, when the result is poor, what else limits it."""
    from ..diagnosis.residual import is_unscored

    status, match, poor = outcome.status, diagnosis.match, outcome.cancellation_db < POOR_DB
    correction = outcome.correction
    corrected = {"conjugated": correction.conjugated, "frequency_offset": correction.frequency}
    faults = diagnosis.faults() if match or not outcome.cancelled else []
    lines = [
        message + ("; allowed for" if corrected.get(cause) else "") for cause, message in faults
    ]
    if is_unscored(outcome):
        lines.insert(0, "rx is too short for a span to be scored; see the whole file's figure")
    elif not outcome.cancelled:
        reason = status["reason"] if match else lines.pop()
        what = "nothing was cancelled, and rx is passed through unchanged"
        if outcome.whole_db:
            what = "nothing is cancelled in samples {:,} to {:,}".format(*outcome.span)
        lines.insert(0, f"{what}: {reason}" if reason else what)
    elif poor and status["reason"]:
        lines.insert(0, f"the canceller ended in the state '{status['state']}': {status['reason']}")
    if outcome.cancelled and outcome.began > diagnosis.streams.rx.length / 2:
        lines.append(f"the interference, or its cancellation, begins at sample {outcome.began:,}")
    if missed := outcome.describe_missed():
        lines.append(missed)
    if status["model_fault"] and outcome.cancelled:
        lines.append(f"the tracker ran alone: {status['model_fault']}")
    if status["note"]:
        lines.append(status["note"])
    if poor and outcome.cancelled and match is None:
        lines.append("tx hardly shows in the excerpts of rx, so there may be little to cancel")
    if match and (poor or delay_given):
        moved = outcome.delay is not None and abs(outcome.delay - match.delay) > 8
        if moved and not match.ambiguous and "lost_samples" not in dict(faults):
            lines.append(f"the delay used was {outcome.delay}, but tx lies at {match.delay}")
        if poor and diagnosis.residual:
            lines.append(f"the limit is {diagnosis.limit().message}")
    return lines


def _print(report: dict[str, Any]) -> None:
    from ..diagnosis.limits import MEASURE_NOISE

    rise = report["noise_rise_db"]
    asked = report["noise_measured"] or not report["cancelled"]
    unknown = None if asked else f"not measured; {MEASURE_NOISE}"
    options.print_rows(
        [
            ("cancellation", options.cancellation_text(report)),
            ("noise rise", unknown if rise is None else f"{rise:.1f} dB"),
            ("delay", None if report["delay"] is None else f"{report['delay']:,} samples"),
            ("speed", options.speed_text(report) if report["cancelled"] else None),
            ("output", f"{report['out']}, {report['samples']:,} samples"),
            ("spectrum", report["plot"]),
            *(("diagnosis", line) for line in report["diagnosis"]),
        ]
    )
