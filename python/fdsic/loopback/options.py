"""The options that both apps share: which radio, and how it is set. Quick to import."""

import argparse
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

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
# Options that only a USRP has; each is the `UsrpSettings` field of the same name.
_USRP_FIELDS = (
    "subdev",
    "tx_antenna",
    "rx_antenna",
    "clock_source",
    "time_source",
    "master_clock_rate",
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
        (
            "--rate",
            number(1, 1e10),
            None,
            "HZ",
            "sample rate (default: 25e6, or what the USRP has below)",
        ),
        ("--tx-gain", number(-20, 100), 0.0, "DB", "USRP transmit gain (default 0)"),
        ("--rx-gain", number(-20, 100), 0.0, "DB", "USRP receive gain (default 0)"),
    ):
        radio.add_argument(flag, type=kind, default=default, metavar=unit, help=text)
    for flag, unit, text in (
        ("--subdev", "SPEC", "daughterboards and front ends, such as 'A:A A:B' on a B210"),
        ("--tx-antenna", "NAME", "the port that transmits (default TX/RX)"),
        ("--rx-antenna", "NAME", "the port that receives (default RX2)"),
        ("--clock-source", "NAME[,NAME]", "such as external; one for all, or for each USRP"),
        ("--time-source", "NAME[,NAME]", "the same for the time; several USRPs must share one"),
    ):
        radio.add_argument(flag, metavar=unit, help=text)
    radio.add_argument(
        "--master-clock-rate",
        type=number(1e3, 1e10),
        metavar="HZ",
        help="default: the radio's; on a B210, one that the rate divides",
    )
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


def open_transceiver(
    args: argparse.Namespace, channels: int = 1, couplers: int = 0
) -> "Transceiver":
    def given(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(args, name) for name in names if getattr(args, name) is not None}

    link, usrp = given(_LINK_FIELDS), given(_USRP_FIELDS)
    if args.simulate:
        for name in usrp:
            raise InputError(f"--{name.replace('_', '-')} describes a USRP; leave --simulate out")
        from .transceiver import SimulatedTransceiver

        link |= {"tx_channels": channels, "rx_channels": channels, "couplers": couplers}
        rate_hz = args.rate or DEFAULT_RATE_HZ
        return SimulatedTransceiver(rate_hz, args.freq, args.fault or [], seed=args.seed, **link)
    for name in (*link, *(["fault"] if args.fault else [])):
        raise InputError(
            f"--{name.replace('_', '-')} describes the simulated radio; add --simulate"
        )
    from .usrp import UsrpSettings, UsrpTransceiver

    gains = args.tx_gain, args.rx_gain
    return UsrpTransceiver(
        UsrpSettings(args.args, args.rate, args.freq, *gains, channels, couplers, **usrp)
    )


def _fault(text: str) -> tuple[float, str, float | None]:
    seconds, _, rest = text.partition(":")
    kind, _, size = rest.partition(":")
    return number(0, 1e6)(seconds), kind, number(-1e10, 1e10)(size) if size else None
