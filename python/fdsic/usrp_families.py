"""What differs from one kind of USRP to the next, as UHD's source and manual give it."""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path

from fdsic_core.errors import InputError

GIGABIT_HZ = 25e6  # what Gigabit Ethernet carries each way as sc16
N2X0_CLOCK_HZ = 100e6
B2X0_CLOCK_HZ = 61.44e6  # the most, which its channels share
UBX_CLOCK_HZ, UBX_CLOCK_BELOW_HZ = 20e6, 1e9  # in an X3x0
RECEIVE_BUFFER = 50_000_000  # bytes


@dataclass(frozen=True)
class Family:
    """One whose clock is set when it is opened, such as an E3xx or an N3xx."""

    channels: int  # each way, over all motherboards, since they may share one Ethernet link
    # In bytes, or None if it is not on a network. This is 20 ms of 10 Gigabit Ethernet.
    send_buffer: int | None = 25_000_000

    def default_rate(self, clock_hz: float) -> float:
        """An even share of the clock, as high as Gigabit Ethernet could carry."""
        return clock_hz / (2 * math.ceil(clock_hz * self.channels / (2 * GIGABIT_HZ) - 1e-9))

    def clock_for(self, rate_hz: float) -> float | None:
        """The master clock to set, if it is ours to choose."""
        return None

    def clock_to_hold(self, clock_hz: float, rate_hz: float) -> float | None:
        """The master clock to set on a radio that has its sample rate, if it might yet change."""
        return None

    def daughterboard_clock(self, name: str, clock_hz: float, center_hz: float) -> float | None:
        """The one to open it with, if UHD's own choice is not right for that daughterboard."""
        return None

    def possible(self, rate_hz: float) -> float:
        return rate_hz

    def rule(self, clock_hz: float) -> str:
        return (
            f"it divides its clock of {clock_hz:.10g} Hz by a whole number, and "
            "--master-clock-rate may change that"
        )

    def full_scale(self, rate_hz: float) -> int:
        return 1

    def socket_advice(self, settings: Path = Path("/proc/sys/net/core")) -> str:
        """What to run if Linux caps socket buffers below what it needs."""
        fixes = []
        needs = {"rmem_max": RECEIVE_BUFFER, "wmem_max": self.send_buffer}
        for name, needed in needs.items() if self.send_buffer else ():
            with contextlib.suppress(OSError):
                if needed and int((settings / name).read_text()) < needed:
                    fixes.append(f"net.core.{name}={needed}")
        if not fixes:
            return ""
        return (
            "The socket buffers are too small for a networked USRP, so packets will be lost. Run: "
            f"sudo sysctl -w {' '.join(fixes)}"
        )


class N2x0(Family):
    def possible(self, rate_hz: float) -> float:
        return min(rate_hz, GIGABIT_HZ)  # UHD accepts up to twice this

    def rule(self, clock_hz: float) -> str:
        return "an N210 divides 100e6 by a whole number, 4 to 512"

    def full_scale(self, rate_hz: float) -> int:
        """Where its interpolator is short of gain, UHD makes that up before converting to sc16.

        tx would then saturate at 0.5, unknown to the canceller.
        """
        divisor = max(round(N2X0_CLOCK_HZ / rate_hz), 1)
        growth = (divisor // math.gcd(divisor, 4)) ** 3  # the CIC's, after two half-band filters
        return 2 if 2 ** math.ceil(math.log2(growth)) > 1.65 * growth else 1


class B2x0(Family):
    """Unless its clock is set, UHD may change that as streaming starts, and the time with it."""

    def default_rate(self, clock_hz: float) -> float:
        return GIGABIT_HZ / self.channels

    def clock_for(self, rate_hz: float) -> float:
        most_hz = B2X0_CLOCK_HZ / self.channels
        if rate_hz > most_hz:
            raise InputError(
                f"{self.channels} channel(s) of a B200 or B210 take a rate up to {most_hz:.10g}"
            )
        return rate_hz * min(2 ** math.floor(math.log2(most_hz / rate_hz)), 256)

    def clock_to_hold(self, clock_hz: float, rate_hz: float) -> float:
        """UHD chooses for one channel, until it learns of a second as streaming starts."""
        fits = round(clock_hz) * self.channels <= B2X0_CLOCK_HZ
        return clock_hz if fits else self.clock_for(round(rate_hz))


class X3x0(Family):
    def daughterboard_clock(self, name: str, clock_hz: float, center_hz: float) -> float | None:
        """A UBX's synthesizers keep their phase only with a whole share of the master clock."""
        if "UBX" in name and center_hz < UBX_CLOCK_BELOW_HZ:
            return clock_hz / math.ceil(clock_hz / UBX_CLOCK_HZ)
        return None


def family_of(motherboard: str, channels: int) -> Family:
    if motherboard.startswith(("N200", "N210", "USRP2")):
        return N2x0(channels, send_buffer=1 << 20)
    if motherboard.startswith("B2"):
        return B2x0(channels, send_buffer=None)
    if motherboard.startswith(("X3", "NI-2974")):
        return X3x0(channels, send_buffer=1 << 25)
    return Family(channels)
