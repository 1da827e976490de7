"""Remove tx's interference from a recording of rx. The output has one sample for each of rx's."""

import argparse
import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import describe, print_json
from fdsic_core.output.safe_output import check_outputs, descriptor, is_stream, user_path

from . import options

if TYPE_CHECKING:
    from fdsic_core.diagnosis.findings import Diagnosis
    from fdsic_core.diagnosis.match import Match
    from fdsic_core.recordings import Recording

    from ..recorded_run import Outcome

DEFAULT_RATE_HZ = 25e6  # it only sets how many samples pass between recalibrations
POOR_DB = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_pair(parser)
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out",
        required=True,
        type=user_path,
        metavar="FILE",
        help=".fc32, .npy, .sigmf-meta, .sigmf; - for stdout",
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
    group.add_argument(
        "--noise",
        metavar="FILE",
        help="rx with the transmitter off, for the noise rise (default: estimate it)",
    )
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
    from fdsic_core.diagnosis.findings import Diagnosis
    from fdsic_core.recordings import open_recording

    pair = options.open_named_pair(args)
    noise = open_recording(args.noise, args.rx_format or args.format) if args.noise else None
    _check_outputs(args, pair.paths + (noise.paths if noise else []), pair.rx.length)
    calibrator = _open_calibrator(args)
    options.print_notes(pair.notes)

    diagnosis = Diagnosis(pair.tx, pair.rx, pair.rate_hz)
    outcome, correction, notes = _stream(args, diagnosis, calibrator)
    report = _report(args, diagnosis, outcome)
    report["diagnosis"] = _explain(diagnosis, outcome, correction)
    # The output is in place, so what fails from here on is a note and the status stays 0.
    try:
        if args.save_calibration:
            if args.save_calibration != args.load_calibration:  # or it is being updated
                options.make_way(args, args.save_calibration)
            calibrator.save(args.save_calibration)
    except (InputError, OSError) as error:
        notes.append(describe(error))
    try:
        if outcome.span[0] < outcome.span[1] and not is_stream(args.out):
            _compare_spectra(args, diagnosis, outcome, noise, report)
    except (InputError, OSError) as error:
        notes.append(f"no spectrum was saved: {describe(error)}")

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

    inputs = [*inputs, locate(args.model or "default")]
    outputs = output_paths(args.out)
    calibrations = [path for path in (args.load_calibration, args.save_calibration) if path]
    check_outputs(outputs, [*inputs, *filter(None, [args.load_calibration])], 8 * length)
    if is_stream(args.out) and args.plot:
        raise InputError(f"the plot is drawn from the output, so {args.out} has to be a file")
    if not is_stream(args.out):
        default = args.out.with_suffix(".spectrum.png")
        args.plot = options.choose_plot(args, default, inputs, outputs + calibrations)
    if saved := args.save_calibration:  # which may well be the one that is loaded
        check_outputs([*outputs, saved], inputs)
        if saved.is_file() and saved.stat().st_size and not args.overwrite:
            from fdsic_core.prior.saved import read

            try:
                read(saved)
            except InputError:
                raise InputError(
                    f"{saved} exists and is not a calibration; choose another name or --overwrite"
                ) from None


def _open_calibrator(args: argparse.Namespace) -> Any:
    from fdsic_core.calibrators import open_calibrator

    calibrator: Any = open_calibrator(args.model)
    if (args.load_calibration or args.save_calibration) and not hasattr(calibrator, "save"):
        raise InputError(f"{args.model} keeps no calibration; only a model of the prior kind does")
    if args.load_calibration:
        calibrator.load(args.load_calibration)
    return calibrator


def _stream(
    args: argparse.Namespace, diagnosis: "Diagnosis", calibrator: Any
) -> tuple["Outcome", "Match", list[str]]:
    from fdsic_core.recordings import create_recording
    from tqdm import tqdm

    from ..recorded_run import AS_RECORDED, cancel_recordings, choose_correction

    # With a given delay, no rx sample outside the calibration may influence the result.
    correction = choose_correction(diagnosis) if args.delay is None else AS_RECORDED
    log = not sys.stderr.isatty()  # gets a line now and then, and only from a long job
    with (
        create_recording(
            args.out,
            diagnosis.rate_hz,
            frequency_hz=diagnosis.rx.frequency_hz,
            description=f"{Path(diagnosis.rx.name).name} with its self-interference cancelled",
            overwrite=args.overwrite,
        ) as writer,
        tqdm(
            total=diagnosis.rx.length,
            unit="S",
            unit_scale=True,
            leave=log,
            delay=5 if log else 0,
            mininterval=5 if log else 0.1,
        ) as progress,
    ):

        def write(samples: Any) -> None:
            writer.write(samples)
            progress.update(len(samples))

        outcome = cancel_recordings(
            diagnosis,
            correction,
            write,
            samp_rate=diagnosis.rate_hz or DEFAULT_RATE_HZ,
            model=calibrator,
            calibrate=args.calibrate,
            delay=args.delay,
            track=not args.no_track,
        )
    notes = [f"the earlier output is kept as {path} (see --overwrite)" for path in writer.moved]
    if count := outcome.rx.not_finite:
        notes.append(f"rx has {count:,} NaN or infinite sample(s); the output has zeros there")
    if count := outcome.tx.not_finite:
        notes.append(f"tx has {count:,} NaN or infinite sample(s); less is cancelled around them")
    return outcome, correction, notes


def _report(args: argparse.Namespace, diagnosis: "Diagnosis", outcome: "Outcome") -> dict[str, Any]:
    return {
        "cancellation_db": outcome.cancellation_db,
        "span": outcome.span,
        "noise_rise_db": None,
        "noise_measured": bool(args.noise),
        "cancelled": bool(outcome.status["filters"]),
        "state": outcome.status["state"],
        "delay": outcome.delay,
        "samples": diagnosis.rx.length,
        "rate_hz": diagnosis.rate_hz,
        "speed_msps": outcome.speed_msps,
        "steady_msps": outcome.steady_msps,
        "out": args.out,
        "plot": None,
    }


def _explain(diagnosis: "Diagnosis", outcome: "Outcome", correction: "Match") -> list[str]:
    """What is wrong with the recordings and, when the result is poor, what else limits it."""
    status, poor = outcome.status, outcome.cancellation_db < POOR_DB
    corrected = {"conjugated": correction.conjugated, "frequency_offset": correction.frequency}
    faults = diagnosis.faults() if diagnosis.match or not status["filters"] else []
    lines = [
        message + ("; allowed for" if corrected.get(cause) else "") for cause, message in faults
    ]
    if not status["filters"]:
        reason = lines.pop() if diagnosis.match is None else status["reason"]
        lines.insert(0, f"nothing was cancelled, and rx is passed through unchanged: {reason}")
    elif poor and status["reason"]:
        lines.insert(0, f"the canceller ended in the state '{status['state']}': {status['reason']}")
    if poor and status["filters"] and diagnosis.match is None:
        lines.append("tx hardly shows in the excerpts of rx, so there may be little to cancel")
    if poor and (match := diagnosis.match):
        if outcome.delay is not None and abs(outcome.delay - match.delay) > 8 and match.rival < 0.7:
            lines.append(f"the delay used was {outcome.delay}, but tx lies at {match.delay}")
        if reach := diagnosis.reach:
            limit = diagnosis.limit()
            lines.append(
                f"least squares on an excerpt reaches {reach.linear_db:.1f} dB linear and "
                f"{reach.nonlinear_db:.1f} dB nonlinear"
                + ("" if limit in faults else f", limited by {limit.message}")
            )
    return lines


def _compare_spectra(
    args: argparse.Namespace,
    diagnosis: "Diagnosis",
    outcome: "Outcome",
    noise: "Recording | None",
    report: dict[str, Any],
) -> None:
    """Adds the noise rise and the plot to `report`."""
    from fdsic_core.diagnosis.levels import decibels, measure_levels, noise_floor
    from fdsic_core.recordings import open_recording

    after = measure_levels(open_recording(args.out), *outcome.span).spectrum
    quiet = measure_levels(noise) if noise else None
    floor = quiet.power if quiet else noise_floor(after, diagnosis.tx_levels.spectrum)
    if floor and report["cancelled"]:
        report["noise_rise_db"] = decibels(outcome.out.power(outcome.scored)) - decibels(floor)
    if args.plot:
        from .. import plots

        before = measure_levels(diagnosis.rx, *outcome.span).spectrum
        spectra = {"before": (before, plots.BEFORE), "after": (after, plots.AFTER)}
        if quiet:
            spectra["noise"] = quiet.spectrum, plots.REFERENCE
        title = f"{outcome.cancellation_db:.1f} dB of cancellation"
        plots.plot_cancellation(
            options.make_way(args, args.plot),
            title,
            spectra,
            outcome.rx,
            outcome.out,
            diagnosis.rate_hz,
        )
        report["plot"] = args.plot


def _print(report: dict[str, Any]) -> None:
    (start, stop), rise = report["span"], report["noise_rise_db"]
    cancellation = f"{report['cancellation_db']:.1f} dB over samples {start:,} to {stop:,}"
    noise = "{:.1f} dB" if report["noise_measured"] else "about {:.1f} dB, from the empty band"
    options.print_rows(
        [
            ("cancellation", cancellation if report["cancelled"] else "none"),
            ("noise rise", None if rise is None else noise.format(rise)),
            ("delay", None if report["delay"] is None else f"{report['delay']:,} samples"),
            ("speed", options.speed_text(report) if report["cancelled"] else None),
            ("output", f"{report['out']}, {report['samples']:,} samples"),
            ("spectrum", report["plot"]),
            *(("diagnosis", line) for line in report["diagnosis"]),
        ]
    )
