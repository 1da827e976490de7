"""Simulate a link, and cancel its self-interference as the blocks would."""

import argparse
from pathlib import Path

from fdsic_core.errors import InputError
from fdsic_core.output.console import print_json
from fdsic_core.output.safe_output import user_path

from . import options

PLOT = "fdsic-demo.png"
SHORTEST, LONGEST = 0.001, 1.0  # seconds; the simulation is held in memory, 1.3 GB a second


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("link")
    group.add_argument("--seconds", type=float, default=0.25, help="on air (default: %(default)s)")
    options.add_scene(group)
    group.add_argument("--drifting", action="store_true", help="turn the phase, and move an echo")
    group.add_argument(
        "--remote-db",
        type=float,
        metavar="DB",
        help="add a remote signal, this far above the noise",
    )
    group.add_argument("--seed", type=int, default=0, help="of tx and the noise")
    group.add_argument(
        "--save",
        type=user_path,
        metavar="FOLDER",
        help="keep tx and rx there, to try `fdsic cancel` on",
    )
    options.add_model(parser)
    options.add_report(parser, PLOT)


def run(args: argparse.Namespace) -> int:
    from fdsic_core.calibrators import open_calibrator
    from fdsic_core.link import Link, cancellation_db, noise_rise_db, simulate
    from fdsic_core.measurement.levels import measure_levels
    from fdsic_core.measurement.meter import Meter
    from fdsic_core.recordings import create_recording
    from fdsic_core.recordings.recording import from_array

    from ..diagnosis.run import run_canceller
    from ..diagnosis.streams import Streams
    from ..echoes import list_echoes

    if not SHORTEST <= args.seconds <= LONGEST:
        raise InputError(f"--seconds must be from {SHORTEST} to {LONGEST:g}, not {args.seconds}")
    link = Link(scene=args.scene, drifting=args.drifting, remote_db=args.remote_db, seed=args.seed)
    plot = options.choose_plot(args, Path(PLOT), [])
    calibrator = open_calibrator(args.model)
    simulation = simulate(link, round(args.seconds * link.rate_hz))
    if args.save:
        args.save.mkdir(parents=True, exist_ok=True)
        for name, samples in (("tx", simulation.tx), ("rx", simulation.rx)):
            path = args.save / f"{name}.sigmf-meta"
            with create_recording(path, link.rate_hz, overwrite=args.overwrite) as writer:
                writer.write(samples)
            options.print_notes(f"the earlier {name} is kept as {path}" for path in writer.moved)

    streams = Streams(from_array(simulation.tx), from_array(simulation.rx), link.rate_hz)
    (done,) = run_canceller([[streams]], model=calibrator)
    outcome, out, span = done.outcome, done.out.read(), slice(*done.outcome.span)
    report = {
        "cancellation_db": cancellation_db(out, simulation, span),
        "noise_rise_db": noise_rise_db(out, simulation, span),
        "span": outcome.span,
        "delay": outcome.delay,
        "samples": len(out),
        "scene": link.scene,
        "rate_hz": link.rate_hz,
        "speed_msps": outcome.speed_msps,
        "steady_msps": outcome.steady_msps,
        "plot": plot,
    }
    if outcome.status["prediction"] == "none":
        options.print_notes([f"nothing was cancelled: {outcome.status['reason']}"])
    if plot:
        from .. import plots

        signals = {
            "before": (simulation.rx, plots.BEFORE),
            "after": (out, plots.AFTER),
            "noise floor": (simulation.noise, plots.REFERENCE),
        }
        spectra = {
            label: (measure_levels(from_array(samples[span])).spectrum, colour)
            for label, (samples, colour) in signals.items()
        }
        title = (
            f"Simulated {link.scene}: {report['cancellation_db']:.1f} dB of cancellation, "
            f"{report['noise_rise_db']:.1f} dB of noise rise"
        )
        before, after = Meter(len(out), geometric=True), Meter(len(out), geometric=True)
        before.add(0, simulation.rx)
        after.add(0, out)
        echoes = list_echoes(outcome.status) if link.scene != "cable" else []
        options.make_way(args, plot)
        plots.plot_cancellation(plot, title, spectra, before, after, link.rate_hz, "log", echoes)

    if args.json:
        print_json(report)
        return 0
    options.print_rows(
        [
            (
                "link",
                f"simulated {link.scene}, {args.seconds:g} s at {link.rate_hz / 1e6:g} MS/s, "
                f"interference {link.interference_db:g} dB above the noise",
            ),
            ("cancellation", f"{report['cancellation_db']:.1f} dB over the last 20 %"),
            ("noise rise", f"{report['noise_rise_db']:.1f} dB"),
            ("delay", f"{outcome.delay} samples"),
            ("speed", options.speed_text(report)),
            ("spectrum", plot),
        ]
    )
    return 0
