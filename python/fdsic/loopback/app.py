"""Transmit, receive and cancel, live: on a USRP, or on the simulated radio with --simulate."""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import handling_signals, print_json, run_command, say

from .options import DEFAULT_RATE_HZ, FRACTION, add_radio_options, number, open_transceiver, whole

N210_LOWEST_RATE_HZ = 100e6 / 512
PER_SAMPLE_RUN = 1 << 17  # samples
CHANNEL_RATE_HZ = 500.0  # shows a car at 55 km/h, at 2.4 GHz


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fd_loopback.py", description=__doc__)
    add_radio_options(parser)
    antennas = parser.add_argument_group("antennas")
    antennas.add_argument(
        "--channels", type=whole(1, 8), default=1, metavar="N", help="each way (default 1)"
    )
    antennas.add_argument(
        "--couplers",
        type=whole(0, 4),
        default=0,
        metavar="N",
        help="further receive channels, each on one amplifier's output (default 0)",
    )
    signal = parser.add_argument_group("transmit signal")
    signal.add_argument(
        "--waveform",
        default="gaussian",
        metavar="NAME|FILE",
        help="gaussian (default), ofdm, qpsk, multitone, framed, hopping, chirp, lora, fsk, "
        "or a recording to loop",
    )
    signal.add_argument(
        "--bandwidth", type=FRACTION, help="occupied fraction of the rate (default 0.65)"
    )
    signal.add_argument(
        "--scale", type=FRACTION, default=0.15, help="RMS; the DAC clips at 1 (default 0.15)"
    )
    canceller = parser.add_argument_group("canceller")
    canceller.add_argument("--model", metavar="FILE", help="default: the shipped model")
    canceller.add_argument(
        "--per-sample",
        action="store_true",
        help="run a `direct` model on every sample, as the paper does; lowers the default rate",
    )
    canceller.add_argument(
        "--delay", type=int, metavar="N", help="samples from tx to rx (default: search)"
    )
    output = parser.add_argument_group("run")
    output.add_argument(
        "--duration",
        type=number(0, 1e8, above=True),
        metavar="SECONDS",
        help="on the radio's clock (default: until Ctrl-C)",
    )
    output.add_argument("--gui", action="store_true", help="show spectra, echoes and Doppler")
    output.add_argument(
        "--record", type=Path, metavar="DIR", help="save tx, rx and residual there as SigMF"
    )
    output.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    args = parser.parse_args(argv)
    return run_command(parser.prog, lambda: run(args))


def run(args: argparse.Namespace) -> int:
    from .live_meter import LiveMeter
    from .recorder import recording, recording_paths, room_for
    from .report import StatusLine, one_line, report
    from .session import Session, by_receiver
    from .taps import ChannelHistory, Consumer
    from .transceiver import quieten_gnuradio
    from .transmit import open_waveform

    # Everything that can be refused is, before the radio is opened.
    quieten_gnuradio()
    if args.gui:
        from . import gui

        gui.check_display()
    if args.per_sample and not args.rate:
        args.rate = _per_sample_rate(args)

    def plan(rate_hz: float) -> tuple[Any, int | None]:
        canceller = _canceller(args, rate_hz)
        samples = max(round(args.duration * rate_hz), 1) if args.duration else None
        if args.record:
            samples = room_for(args.record, samples, rate_hz, args.channels, args.couplers)
        return canceller, samples

    transmissions = [
        open_waveform(args.waveform, args.bandwidth, args.scale, args.seed + 1000 * channel)
        for channel in range(args.channels)
    ]
    known_hz = args.rate or (DEFAULT_RATE_HZ if args.simulate else None)
    planned = plan(known_hz) if known_hz else None
    if not planned:
        _canceller(args, DEFAULT_RATE_HZ)
    radio = open_transceiver(args, args.channels, args.couplers)
    canceller, samples = planned or plan(radio.rate_hz)

    meters = [LiveMeter(radio.rate_hz, samples) for _ in range(args.channels)]

    def measure(time: int, signals: list[Any]) -> None:
        for meter, own in zip(meters, by_receiver(radio, signals)[0], strict=True):
            meter(time, own)

    consumers: list[Consumer] = [measure]
    channel_rate_hz = _channel_rate(args, radio.rate_hz)
    channels = ChannelHistory(args.channels, channel_rate_hz) if channel_rate_hz else None
    session = Session(radio, transmissions, consumers, samples, canceller, channels)
    # A signal only asks for a stop, so that none can cut a recording short.
    with handling_signals(lambda *_: session.interrupt()), contextlib.ExitStack() as stack:
        session.on_unplugged = stack.close
        if args.record:
            consumers.append(stack.enter_context(recording(args.record, radio, transmissions)))
        status_line = stack.enter_context(contextlib.closing(StatusLine(session, meters)))
        if args.gui:
            gui.show(session, meters, status_line.update)
        else:
            session.run(status_line.update)
    if session.error:
        raise session.error

    facts = report(session, meters)
    facts["recordings"] = recording_paths(args.record) if args.record else []
    if args.json:
        print_json(facts)
    else:
        print(one_line(facts), *(f"wrote {path}" for path in facts["recordings"]), sep="\n")
    return 0


def _canceller(args: argparse.Namespace, rate_hz: float) -> Any:
    from gnuradio import fdsic

    live = not args.simulate  # a simulation can wait for each filter, and is then repeatable
    references = args.channels + args.couplers
    if args.couplers > args.channels:
        raise InputError("--couplers cannot be more than --channels: an amplifier needs only one")
    if references > 8:
        raise InputError("--channels and --couplers together cannot be more than 8")
    if args.per_sample:
        if references > 1:
            raise InputError("--per-sample takes one channel, and no coupler")
        return fdsic.per_sample_canceller(rate_hz, args.model, delay=args.delay, live=live)
    delays = [args.delay] * args.channels + [None] * args.couplers
    channels = {"tx_channels": references, "rx_channels": args.channels}
    shown = {"channel_rate_hz": _channel_rate(args, rate_hz)}
    return fdsic.canceller(rate_hz, args.model, delay=delays, live=live, **channels, **shown)


def _channel_rate(args: argparse.Namespace, rate_hz: float) -> float:
    """Only the window has a use for the taps."""
    return min(CHANNEL_RATE_HZ, rate_hz / 256) if args.gui and not args.per_sample else 0


def _per_sample_rate(args: argparse.Namespace) -> float:
    """The default rate, since the transformer would take hours over one second at 25 MS/s."""
    rate_hz = N210_LOWEST_RATE_HZ
    if args.simulate and args.duration:
        rate_hz = min(max(PER_SAMPLE_RUN / args.duration, 1e3), DEFAULT_RATE_HZ)
    if rate_hz < DEFAULT_RATE_HZ:
        say(f"--per-sample is slow, so the rate is {rate_hz:.7g} S/s; --rate sets it.")
    return rate_hz
