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
Table = dict[str, tuple[Callable[[str], Any], str, str]]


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

# Each is the `UsrpSettings` field of the same name, with its type, its unit and its help.
_USRP_OPTIONS: Table = {
    "subdev": (str, "SPEC", "daughterboards and front ends, such as 'A:A A:B' on a B210"),
    "tx_antenna": (str, "NAME", "the port that transmits (default TX/RX)"),
    "rx_antenna": (str, "NAME", "the port that receives (default RX2)"),
    "clock_source": (str, "NAME[,NAME]", "such as external; one for all, or for each USRP"),
    "time_source": (str, "NAME[,NAME]", "the same for the time; several USRPs must share one"),
    "master_clock_rate": (
        number(1e3, 1e10),
        "HZ",
        "default: the radio's; on a B210, one that the rate divides",
    ),
}
# Likewise for the simulated `Link`.
_LINK_OPTIONS: Table = {
    "remote_db": (float, "DB", "add a remote signal this far above the noise"),
    "phase_noise_deg": (float, "DEG", "RMS phase noise between the tx and rx oscillators"),
    "tx_noise_db": (float, "DB", "transmitter noise against the signal, such as -45"),
    "frequency_offset_hz": (float, "HZ", "offset between the tx and rx oscillators"),
    "clock_offset_ppm": (float, "PPM", "offset between the tx and rx sample clocks"),
}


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
    _add_all(radio, _USRP_OPTIONS)
    radio.add_argument(
        "--seed", type=whole(0, 2**32), default=0, help="of the waveform and the simulation"
    )

    link = parser.add_argument_group("with --simulate (default: the reference link)")
    add_scene(link, default=None)
    link.add_argument(
        "--drifting", action="store_true", default=None, help="let the phase and an echo drift"
    )
    _add_all(link, _LINK_OPTIONS)
    link.add_argument(
        "--fault",
        type=_fault,
        action="append",
        metavar="SECONDS:KIND[:SIZE]",
        help="cause rx_loss, rx_loss_untagged, overflow, rx_restart, rx_gain, nan, retune, "
        "underflow, late, tx_slip or tx_gain; may be repeated",
    )


def _add_all(group: "argparse._ArgumentGroup", options: Table) -> None:
    for name, (kind, unit, text) in options.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=unit, help=text)


def open_transceiver(
    args: argparse.Namespace, channels: int = 1, couplers: int = 0
) -> "Transceiver":
    def given(*names: str) -> dict[str, Any]:
        return {name: getattr(args, name) for name in names if getattr(args, name) is not None}

    link, usrp = given("scene", "drifting", *_LINK_OPTIONS), given(*_USRP_OPTIONS)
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
