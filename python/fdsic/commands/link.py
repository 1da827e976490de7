"""Receive a remote QPSK station under the drifting reference interference, in simulation.

The same receiver (stock synchronisation, then icl_detector) runs four times: with no
cancellation, with linear cancellation, with the canceller, and with the local transmitter off.
"""

import argparse
from pathlib import Path
from typing import Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import print_json, say
from fdsic_core.output.safe_output import replacing

from . import options

PLOT = "fdsic-link.png"
MAX_BITS = 10_000_000  # 1.3 GB of memory
SETTLING_SECONDS = 0.02  # for the canceller and the loops, before any bit counts
PLOTTED_SYMBOLS = 4000
TITLES = {
    "none": "no cancellation",
    "linear": "linear cancellation",
    "fdsic": "gr-fdsic",
    "transmitter_off": "transmitter off",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--bits", type=int, default=1_000_000, help="count at least this many (default: 1000000)")
    add("--remote-db", type=float, default=15.0, help="the station above the noise (default: 15)")
    add("--seed", type=int, default=0, help="of the signals, the noise and the bits (default: 0)")
    add("--model", metavar="FILE", help="the canceller's model (default: the shipped one)")
    add("--detector", metavar="FILE", help="the detector's model (default: the shipped one)")
    options.add_report(parser, PLOT)


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.bits <= MAX_BITS:
        raise InputError(f"--bits must be from 1 to {MAX_BITS}, not {args.bits}")
    if not -20 <= args.remote_db <= 50:
        raise InputError(f"--remote-db must be from -20 to 50, not {args.remote_db}")
    plot = options.choose_plot(args, Path(PLOT), [])
    report, constellations = _measure(args)
    if plot:
        _draw(report["cases"], constellations, options.make_way(args, plot))
    if args.json:
        print_json(report | {"plot": plot})
    else:
        _print(report, plot)
    return 0


def _measure(args: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    import warnings

    import numpy as np
    from fdsic_core.calibrators import open_calibrator
    from fdsic_core.detection import Detector
    from fdsic_core.link import Link, power_db, simulate
    from fdsic_core.offline import cancel
    from fdsic_core.signals.impairments import amplitude
    from tqdm import tqdm

    from .. import remote_link
    from ..remote_link import FRAME_BITS, FRAME_LENGTH, FRAME_SAMPLES, PILOTS

    link = Link(drifting=True, seed=args.seed)
    calibrators = {"linear": open_calibrator("linear"), "fdsic": open_calibrator(args.model)}
    Detector(FRAME_LENGTH, PILOTS, model=args.detector)  # refuse a wrong one before the work

    first = int(SETTLING_SECONDS * link.rate_hz / FRAME_SAMPLES)
    counted = range(first, first - (-args.bits // FRAME_BITS))
    span = slice(counted.start * FRAME_SAMPLES, counted.stop * FRAME_SAMPLES)
    # The last few frames only flush the filters.
    bits = np.random.default_rng([args.seed, 1]).integers(
        2, size=(counted.stop + 4, FRAME_BITS), dtype=np.uint8
    )
    remote = remote_link.transmit(bits)
    remote *= link.noise_power**0.5 * amplitude(args.remote_db)
    radio = simulate(link, len(remote))
    rx = radio.rx + remote

    cases, constellations = {}, {}
    for name in tqdm(TITLES, unit="case", leave=False, disable=None):
        signal = remote + radio.noise if name == "transmitter_off" else rx
        if name in calibrators:
            with warnings.catch_warnings(record=True) as caught:
                signal = cancel(radio.tx, rx, link.rate_hz, model=calibrators[name])
            for warning in caught:
                say(f"fdsic: {TITLES[name]}: {warning.message}")
        reception = remote_link.receive(signal, args.detector)
        errors, intact = reception.count_errors(bits, counted)
        cases[name] = {
            "ber": errors / (len(counted) * FRAME_BITS),
            "errors": errors,
            "frames_intact": intact,
            "noise_rise_db": power_db((signal - remote)[span]) - power_db(radio.noise[span]),
        }
        symbols = reception.symbols[counted.start * FRAME_LENGTH : counted.stop * FRAME_LENGTH]
        constellations[name] = symbols[:: max(len(symbols) // PLOTTED_SYMBOLS, 1)].copy()
    totals = {"bits": len(counted) * FRAME_BITS, "frames": len(counted)}
    return cases["fdsic"] | totals | {"remote_db": args.remote_db, "cases": cases}, constellations


def _print(report: dict[str, Any], plot: Path | None) -> None:
    print(
        f"A QPSK station {report['remote_db']:g} dB above the noise, under drifting interference "
        f"(simulated).\n{report['bits']:,} bits in {report['frames']:,} frames. "
        "A frame that is not found counts as half wrong.\n"
    )
    print(f"{'':20}{'noise rise':>12}{'frames intact':>15}{'bit errors':>12}{'BER':>10}")
    for name, case in report["cases"].items():
        rise_db = round(case["noise_rise_db"], 1) + 0  # never "-0.0"
        print(
            f"{TITLES[name]:20}{rise_db:9.1f} dB{case['frames_intact']:15,}"
            f"{case['errors']:12,}{case['ber']:10.2g}"
        )
    if plot:
        print(f"\nConstellations: {plot}")


def _draw(cases: dict[str, Any], constellations: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.5), layout="compressed")
    panels = figure.subplots(1, len(cases), sharex=True, sharey=True)
    for axes, (name, symbols) in zip(panels, constellations.items(), strict=True):
        axes.plot(symbols.real, symbols.imag, ".", markersize=1.5, alpha=0.4)
        axes.set(xlim=(-2, 2), ylim=(-2, 2), aspect="equal", xlabel="I")
        axes.set_title(f"{TITLES[name]}\nBER {cases[name]['ber']:.2g}")
    panels[0].set_ylabel("Q")
    with replacing([path]) as (file,):
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=100)
