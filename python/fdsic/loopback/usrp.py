"""Opens a USRP for the apps, and refuses what it cannot do."""

import functools
import itertools
import re
from dataclasses import dataclass
from typing import Any

from fdsic_core.errors import InputError, brief
from fdsic_core.output.console import say

from ..usrp_families import Family, family_of
from ..usrp_pair import SYNTHESIZER_STEP_HZ, UsrpPair, device_errors, locks_within
from .transceiver import RX_BUFFER_S, buffer_items

LOCK_TIMEOUT_S = 2.0
WIDE_GAIN_DB = 60  # a transmitter with this much range sends next to nothing at its least
NO_SUCH_CHANNEL = re.compile(r"channel \d+ out of range|Invalid [RT]X channel")
SAFETY = """\
About to transmit at {center_mhz:g} MHz with {tx_gain_db:g} dB of gain. Cable {tx} to {rx} through
at least 40 dB of attenuation: the transmitter can reach +20 dBm, and more than -15 dBm may damage
the receiver. Use antennas only where you are licensed to transmit."""


@dataclass(frozen=True)
class UsrpSettings:
    """The apps' options of the same names. None leaves the choice to UHD, or to the board."""

    args: str
    rate_hz: float | None
    center_hz: float
    tx_gain_db: float
    rx_gain_db: float
    channels: int = 1
    couplers: int = 0
    subdev: str | None = None
    tx_antenna: str | None = None
    rx_antenna: str | None = None
    clock_source: str | None = None
    time_source: str | None = None
    master_clock_rate: float | None = None


class UsrpTransceiver(UsrpPair):
    """A coupler's channel transmits zeros, since a B210 needs as many channels each way."""

    simulated = False

    def __init__(self, settings: UsrpSettings) -> None:
        try:
            from gnuradio import uhd
        except ImportError as error:
            raise InputError(
                "this GNU Radio has no gr-uhd; install it (conda: gnuradio-uhd), or use --simulate"
            ) from error
        self.channels, self.couplers = settings.channels, settings.couplers
        self._settings, args = settings, settings.args
        self._antennas = {"tx": settings.tx_antenna or "TX/RX", "rx": settings.rx_antenna or "RX2"}
        center_mhz = settings.center_hz / 1e6
        say(SAFETY.format(center_mhz=center_mhz, tx_gain_db=settings.tx_gain_db, **self._antennas))
        if self.couplers:
            say("The coupler's receiver needs that attenuation too, counting the coupling factor.")
        if settings.master_clock_rate:
            args = _with_rate(args, "master_clock_rate", settings.master_clock_rate)
        opened = list(range(self.channels + self.couplers))
        stream = functools.partial(uhd.stream_args, "fc32", "sc16", channels=opened)

        def on_subdevices(block: Any) -> Any:
            if settings.subdev:
                block.set_subdev_spec(settings.subdev, uhd.ALL_MBOARDS)
            return block

        try:
            source = on_subdevices(uhd.usrp_source(args, stream()))
            info = source.get_usrp_info()
            self._family = family_of(info["mboard_id"], len(opened))
            if clock_hz := self._daughterboard_clock(source):
                del source  # that clock is set only as the device is opened
                args = _with_rate(args, "dboard_clock_rate", clock_hz)
                source = on_subdevices(uhd.usrp_source(args, stream()))
            rate_hz = self._choose_clock(source)
            full_scale = self._family.full_scale(rate_hz)
            sink = on_subdevices(uhd.usrp_sink(args, stream(args=f"fullscale={full_scale}"), ""))
            for block in (source, sink):
                block.get_center_freq(opened[-1])  # which fails for a channel that is not there
        except InputError:
            raise
        except (RuntimeError, LookupError, ValueError) as error:
            if NO_SUCH_CHANNEL.search(str(error)):
                raise InputError(
                    f"the USRP has no {len(opened)} channels each way ({brief(error)}); "
                    "check --channels, --couplers and --subdev"
                ) from error
            raise InputError(
                f"cannot open a USRP{f' with --args {args}' if args else ''} ({brief(error)}). "
                "Check its power and cable; on a network, give this machine an address on its "
                "subnet (an N210 is 192.168.10.2); and try uhd_find_devices; or use --simulate"
            ) from error
        super().__init__(sink, source)
        self.name = f"{info['mboard_id']} {info['mboard_serial']}".strip()
        if advice := self._family.socket_advice():
            say(advice)
        with device_errors():
            self._share_clocks()
            self._set_rate(rate_hz)
            self._set_antennas()
            self._tune(settings.center_hz)
            self._set_gains(settings.tx_gain_db, settings.rx_gain_db)
        for port in opened:
            self.source.set_min_output_buffer(port, buffer_items(RX_BUFFER_S, self.rate_hz))

    def close(self) -> None:
        """Let go now: UHD logs many errors as it closes a lost device, and ours must come last."""
        del self.source, self.sink

    def _daughterboard_clock(self, source: Any) -> float | None:
        if "dboard_clock_rate" in self._settings.args:
            return None
        channels = range(self.channels + self.couplers)
        names = " ".join(source.get_usrp_info(channel)["rx_subdev_name"] for channel in channels)
        clock_hz, center_hz = source.get_clock_rate(), self._settings.center_hz
        return self._family.daughterboard_clock(names, clock_hz, center_hz)

    def _choose_clock(self, source: Any) -> float:
        """Returns the sample rate to ask for."""
        asked_hz, family = self._settings.rate_hz, self._family
        if self._settings.master_clock_rate or "master_clock_rate" in self._settings.args:
            return asked_hz or Family.default_rate(family, source.get_clock_rate())
        rate_hz = asked_hz or family.default_rate(source.get_clock_rate())
        if clock_hz := family.clock_for(rate_hz):
            source.set_clock_rate(clock_hz, 0)
        return rate_hz

    def _share_clocks(self) -> None:
        source, boards = self.source, self.source.get_num_mboards()
        for kind in ("clock", "time"):
            given = getattr(self._settings, f"{kind}_source")
            if given is None and boards > 1:
                raise InputError(
                    f"{boards} USRPs must share their clock and their time; give --clock-source "
                    "and --time-source, as external, or as internal,mimo and none,mimo"
                )
            names = [name.strip() for name in given.split(",")] if given else []
            if len(names) not in (0, 1, boards):
                raise InputError(f"--{kind}-source takes one name, or one for each of {boards}")
            for board, name in enumerate(names * boards if len(names) == 1 else names):
                _check_choice(
                    f"--{kind}-source", name, getattr(source, f"get_{kind}_sources")(board)
                )
                getattr(source, f"set_{kind}_source")(name, board)

    def _set_antennas(self) -> None:
        for side, block in (("tx", self.sink), ("rx", self.source)):
            for channel in self._channels(block):
                name, offered = self._antennas[side], block.get_antennas(channel)
                if getattr(self._settings, f"{side}_antenna"):
                    _check_choice(f"--{side}-antenna", name, offered)
                if name in offered:
                    block.set_antenna(name, channel)

    def _set_rate(self, rate_hz: float) -> None:
        for block in (self.source, self.sink):
            block.set_samp_rate(self._family.possible(rate_hz))
            self.rate_hz = block.get_samp_rate()
            if abs(self.rate_hz / rate_hz - 1) > 1e-6:
                rule = self._family.rule(block.get_clock_rate())
                raise InputError(
                    f"the USRP cannot run at {rate_hz:.10g} S/s ({rule}); "
                    f"the nearest it offers is --rate {self.rate_hz:.10g}"
                )

    def _tune(self, center_hz: float) -> None:
        self.center_hz = self.tune(center_hz)
        ends = ((self.source, self._antennas["rx"]), (self.sink, self._antennas["tx"]))
        for (block, antenna), channel in itertools.product(ends, self._channels(self.source)):
            if abs(block.get_center_freq(channel) - center_hz) > SYNTHESIZER_STEP_HZ:
                span = block.get_freq_range(channel)
                raise InputError(
                    f"the daughterboard cannot tune to {center_hz / 1e6:g} MHz; give a --freq from "
                    f"{span.start():g} to {span.stop():g}"
                )
            if "lo_locked" in block.get_sensor_names(channel) and not locks_within(
                LOCK_TIMEOUT_S, functools.partial(block.get_sensor, "lo_locked", channel)
            ):
                raise InputError(
                    f"the {antenna} oscillator did not lock at {center_hz / 1e6:g} MHz; "
                    "check the daughterboard's seating, or try another --freq"
                )

    def _set_gains(self, tx_gain_db: float, rx_gain_db: float) -> None:
        for block, flag, gain_db in (
            (self.sink, "--tx-gain", tx_gain_db),
            (self.source, "--rx-gain", rx_gain_db),
        ):
            for channel in self._channels(block):
                span = block.get_gain_range(channel)
                if not span.start() <= gain_db <= span.stop():
                    raise InputError(
                        f"{flag} must be from {span.start():g} to {span.stop():g} on this "
                        "daughterboard"
                    )
                # A coupler is loud already, and its channel has nothing to send.
                block.set_gain(gain_db if channel < self.channels else span.start(), channel)
        span = self.sink.get_gain_range(0)
        if tx_gain_db == span.start() < span.stop() - WIDE_GAIN_DB:
            say(f"If tx is not heard, raise --tx-gain in steps: it goes up to {span.stop():g} dB.")


def _with_rate(args: str, key: str, rate_hz: float) -> str:
    return f"{args},{key}={rate_hz:.10g}".lstrip(",")


def _check_choice(flag: str, name: str, offered: Any) -> None:
    if name not in offered:
        raise InputError(f"{flag} must be one of {', '.join(offered)} on this USRP, not {name}")
