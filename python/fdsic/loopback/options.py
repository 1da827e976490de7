"""The options that both apps share: which radio, and how it is set. Quick to import."""

import argparse
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from fdsic_core.errors import InputError

from ..commands.options import add_scene

if TYPE_CHECKING:
    from .transceiver import Transceiver

DEFAULT_RATE_HZ = 25e6
# Options that describe the simulated link; each is the `Link` field of the same name.
_LINK_FIELDS = (
    "scene",
    "clock_offset_ppm",
    "drifting",
    "remote_db",
    "phase_noise_deg",
    "tx_noise_db",
    "frequency_offset_hz",
)


def number(low: float, high: float, *, above: bool = False) -> Callable[[str], float]:
    """An argparse type for a number from `low` (or `above` it) to `high`."""

    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high or (above and value == low):
            bound = "above {:.10g} and at most {:.10g}" if above else "from {:.10g} to {:.10g}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a number {bound.format(low, high)}")
        return value

    return parse


def whole(low: int, high: int) -> Callable[[str], int]:
    """The same for a count, which may be written as 1e6."""
    return lambda text: round(number(low, high)(text))


FRACTION = number(0, 1, above=True)


def add_radio_options(parser: argparse.ArgumentParser) -> None:
    radio = parser.add_argument_group("radio")
    which = radio.add_mutually_exclusive_group()
    which.add_argument(
        "--args",
        default="",
        metavar="UHD_ARGS",
        help="the USRP, such as addr=192.168.10.2 (default: the first one found)",
    )
    which.add_argument("--simulate", action="store_true", help="use the simulated radio instead")
    for flag, kind, default, unit, text in (
        ("--freq", number(0, 1e11), 915e6, "HZ", "centre frequency (default 915e6)"),
        ("--rate", number(1, 1e10), DEFAULT_RATE_HZ, "HZ", "sample rate (default 25e6)"),
        ("--tx-gain", number(-20, 100), 0.0, "DB", "USRP transmit gain (default 0)"),
        ("--rx-gain", number(-20, 100), 0.0, "DB", "USRP receive gain (default 0)"),
    ):
        radio.add_argument(flag, type=kind, default=default, metavar=unit, help=text)
    radio.add_argument(
        "--seed", type=whole(0, 2**32), default=0, help="of the waveform and the simulation"
    )

    link = parser.add_argument_group("with --simulate (default: the reference link)")
    add_scene(link, default=None)
    link.add_argument(
        "--drifting", action="store_true", default=None, help="let the phase and an echo drift"
    )
    for flag, unit, text in (
        ("--remote-db", "DB", "add a remote signal this far above the noise"),
        ("--phase-noise-deg", "DEG", "RMS phase noise between the tx and rx oscillators"),
        ("--tx-noise-db", "DB", "transmitter noise against the signal, such as -45"),
        ("--frequency-offset-hz", "HZ", "offset between the tx and rx oscillators"),
        ("--clock-offset-ppm", "PPM", "offset between the tx and rx sample clocks"),
    ):
        link.add_argument(flag, type=float, metavar=unit, help=text)
    link.add_argument(
        "--fault",
        type=_fault,
        action="append",
        metavar="SECONDS:KIND[:SIZE]",
        help="cause rx_loss, rx_loss_untagged, overflow, rx_restart, rx_gain, nan, retune, "
        "underflow, late, tx_slip or tx_gain; may be repeated",
    )


def open_transceiver(args: argparse.Namespace) -> "Transceiver":
    fields = {name: getattr(args, name) for name in _LINK_FIELDS if getattr(args, name) is not None}
    if args.simulate:
        from .transceiver import SimulatedTransceiver

        return SimulatedTransceiver(
            args.rate, args.freq, args.fault or [], seed=args.seed, **fields
        )
    for name in (*fields, *(["fault"] if args.fault else [])):
        raise InputError(
            f"--{name.replace('_', '-')} describes the simulated radio; add --simulate"
        )
    from .usrp import UsrpTransceiver

    return UsrpTransceiver(args.args, args.rate, args.freq, args.tx_gain, args.rx_gain)


def _fault(text: str) -> tuple[float, str, float | None]:
    seconds, _, rest = text.partition(":")
    kind, _, size = rest.partition(":")
    return number(0, 1e6)(seconds), kind, number(-1e10, 1e10)(size) if size else None
