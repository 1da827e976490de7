"""Opens a USRP for the apps, and refuses what it cannot do."""

import contextlib
import functools
import math
import sys
import time
from pathlib import Path

from fdsic_core.errors import InputError

from ..usrp_pair import SYNTHESIZER_STEP_HZ, UsrpPair, brief, device_errors
from .transceiver import RX_BUFFER_S, buffer_items

LOCK_TIMEOUT_S = 2.0
N2X0_NAMES = ("N200", "N210", "USRP2")
N2X0_CLOCK_HZ = 100e6
N2X0_LINK_HZ = 25e6  # what Gigabit Ethernet carries as sc16. UHD accepts up to twice this.
SOCKET_BUFFERS = {"rmem_max": 50_000_000, "wmem_max": 1_048_576}
SAFETY = """\
About to transmit at {center_mhz:g} MHz with {tx_gain_db:g} dB of gain. Cable TX/RX to RX2 through
at least 40 dB of attenuation: the transmitter can reach +20 dBm, and more than -15 dBm may damage
the receiver. Use antennas only where you are licensed to transmit."""


class UsrpTransceiver(UsrpPair):
    simulated = False

    def __init__(
        self, args: str, rate_hz: float, center_hz: float, tx_gain_db: float, rx_gain_db: float
    ) -> None:
        try:
            from gnuradio import uhd
        except ImportError as error:
            raise InputError(
                "this GNU Radio has no gr-uhd; install it (conda: gnuradio-uhd), or use --simulate"
            ) from error
        _say(SAFETY.format(center_mhz=center_hz / 1e6, tx_gain_db=tx_gain_db))
        if advice := socket_buffer_advice():
            _say(advice)
        stream = functools.partial(uhd.stream_args, "fc32", "sc16", channels=[0])
        try:
            source = uhd.usrp_source(args, stream())
            info = source.get_usrp_info()
            self._is_n2x0 = info["mboard_id"].startswith(N2X0_NAMES)
            full_scale = 2 if self._is_n2x0 and _uhd_doubles_tx(rate_hz) else 1
            sink = uhd.usrp_sink(args, stream(args=f"fullscale={full_scale}"), "")
        except (RuntimeError, LookupError, ValueError) as error:
            raise InputError(
                f"cannot open a USRP{f' with --args {args}' if args else ''} ({brief(error)}). "
                "Check its power and cable, give this machine an address on its subnet (an N210 is "
                "192.168.10.2) and try uhd_find_devices; or use --simulate"
            ) from error
        super().__init__(sink, source)
        self.name = f"{info['mboard_id']} {info['mboard_serial']}".strip()
        with device_errors():
            self._set_rate(rate_hz)
            self._tune(center_hz)
            self._set_gains(tx_gain_db, rx_gain_db)
        self.source.set_min_output_buffer(buffer_items(RX_BUFFER_S, self.rate_hz))

    def close(self) -> None:
        """Let go now: UHD logs many errors as it closes a lost device, and ours must come last."""
        del self.source, self.sink

    def _set_rate(self, rate_hz: float) -> None:
        for block in (self.source, self.sink):
            block.set_samp_rate(min(rate_hz, N2X0_LINK_HZ) if self._is_n2x0 else rate_hz)
            self.rate_hz = block.get_samp_rate()
            if abs(self.rate_hz / rate_hz - 1) > 1e-6:
                raise InputError(
                    f"the USRP cannot run at {rate_hz:.10g} S/s (an N210 divides 100e6 by a whole "
                    f"number, 4 to 512); the nearest it offers is --rate {self.rate_hz:.10g}"
                )

    def _tune(self, center_hz: float) -> None:
        ends = ((self.source, "RX2"), (self.sink, "TX/RX"))
        for block, antenna in ends:
            if antenna in block.get_antennas(0):
                block.set_antenna(antenna, 0)
        self.center_hz = self.tune(center_hz)
        for block, antenna in ends:
            if abs(block.get_center_freq(0) - center_hz) > SYNTHESIZER_STEP_HZ:
                span = block.get_freq_range(0)
                raise InputError(
                    f"the daughterboard cannot tune to {center_hz / 1e6:g} MHz; give a --freq from "
                    f"{span.start():g} to {span.stop():g}"
                )
            deadline = time.monotonic() + LOCK_TIMEOUT_S
            has_sensor = "lo_locked" in block.get_sensor_names(0)
            while has_sensor and not block.get_sensor("lo_locked", 0).to_bool():
                if time.monotonic() > deadline:
                    raise InputError(
                        f"the {antenna} oscillator did not lock at {center_hz / 1e6:g} MHz; "
                        "check the daughterboard's seating, or try another --freq"
                    )
                time.sleep(0.01)

    def _set_gains(self, tx_gain_db: float, rx_gain_db: float) -> None:
        for block, flag, gain_db in (
            (self.sink, "--tx-gain", tx_gain_db),
            (self.source, "--rx-gain", rx_gain_db),
        ):
            span = block.get_gain_range(0)
            if not span.start() <= gain_db <= span.stop():
                raise InputError(
                    f"{flag} must be from {span.start():g} to {span.stop():g} on this daughterboard"
                )
            block.set_gain(gain_db, 0)


def _uhd_doubles_tx(rate_hz: float) -> bool:
    """Where an N2x0's interpolator is short of gain, UHD makes it up before converting to sc16.

    tx would then saturate at 0.5, unknown to the canceller.
    """
    divisor = max(round(N2X0_CLOCK_HZ / rate_hz), 1)
    growth = (divisor // math.gcd(divisor, 4)) ** 3  # the CIC's, after two half-band filters
    return 2 ** math.ceil(math.log2(growth)) > 1.65 * growth


def socket_buffer_advice(settings: Path = Path("/proc/sys/net/core")) -> str:
    """What to run if Linux caps socket buffers below what a networked USRP needs."""
    fixes = []
    for name, needed in SOCKET_BUFFERS.items():
        with contextlib.suppress(OSError):
            if int((settings / name).read_text()) < needed:
                fixes.append(f"net.core.{name}={needed}")
    if not fixes:
        return ""
    return (
        "The socket buffers are too small for a networked USRP, so packets will be lost. Run: "
        f"sudo sysctl -w {' '.join(fixes)}"
    )


def _say(text: str) -> None:
    print(text, file=sys.stderr)
