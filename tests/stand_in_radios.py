"""Blocks in the place of the radios that nothing emulates. They open no device and send nothing.

They keep what they are set to, and follow the rules that UHD's source gives for each radio.
"""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pmt
from gnuradio import gr

CLOCKS_HZ = {"B210": 16e6, "X310": 200e6, "n320": 245.76e6}
B210_MOST_HZ = 61.44e6


class StandInUsrp:
    """A device of two channels, on its internal clock."""

    def __init__(self, board, daughterboard="SBXv3"):
        self.board, self.daughterboard = board, daughterboard
        self._ends = weakref.WeakValueDictionary()

    def install(self, set_attribute):
        from gnuradio import uhd

        set_attribute(uhd, "usrp_source", lambda args, stream: self._open("rx", args, stream))
        set_attribute(uhd, "usrp_sink", lambda args, stream, _: self._open("tx", args, stream))

    def summary(self):
        clock = {"clock_hz": self.clock_hz, "clock_may_change": self.clock_may_change}
        return clock | {side: end.settings for side, end in self._ends.items()}

    def _open(self, side, args, stream):
        gc.collect()
        if not self._ends:  # UHD gives a second block the open device, whatever its arguments
            pairs = (item.split("=") for item in args.split(",") if item)
            self.opened_with = {key: float(value) for key, value in pairs}
            self.clock_hz = self.opened_with.get("master_clock_rate", CLOCKS_HZ[self.board])
            if self.board == "X310" and not 184.32e6 <= self.clock_hz <= 200e6:
                raise RuntimeError("an X310 has no such master clock")
            self.clock_may_change = self.board == "B210" and not self.opened_with
        self._ends[side] = end = _UsrpBlock(self, side, len(stream.channels))
        return end


class _Block(gr.sync_block):
    def __init__(self, side, channels):
        ports = [np.complex64] * channels
        super().__init__(f"stand_in_{side}", *((ports, None) if side == "tx" else (None, ports)))


class _UsrpBlock(_Block):
    def __init__(self, usrp, side, channels):
        super().__init__(side, channels)
        self.message_port_register_out(pmt.intern("async_msgs"))
        self._usrp, self._side = usrp, side
        self.settings = {"channels": [{} for _ in range(channels)]}

    def _channel(self, number):
        if number < 2:
            return self.settings["channels"][number]
        if self._usrp.board == "B210":
            raise RuntimeError(f"{self._side.upper()} channel {number} out of range")
        raise RuntimeError(f"LookupError: KeyError: Invalid {self._side.upper()} channel: {number}")

    def get_usrp_info(self, channel=0):
        self._channel(channel)
        name = f"{self._usrp.daughterboard} RX"
        return {"mboard_id": self._usrp.board, "mboard_serial": "", "rx_subdev_name": name}

    def set_clock_rate(self, clock_hz, _):
        assert self._usrp.board == "B210"
        self._usrp.clock_hz, self._usrp.clock_may_change = clock_hz, False

    def get_clock_rate(self):
        return self._usrp.clock_hz

    def set_samp_rate(self, rate_hz):
        if self._usrp.clock_may_change:  # until it streams, UHD counts one channel
            self._usrp.clock_hz = rate_hz * 2 ** int(np.log2(B210_MOST_HZ / rate_hz))
        self.settings["rate_hz"] = self._usrp.clock_hz / round(self._usrp.clock_hz / rate_hz)

    def get_samp_rate(self):
        return self.settings["rate_hz"]

    def set_center_freq(self, request, channel):
        self._channel(channel)["center_hz"] = float(request)

    def get_center_freq(self, channel):
        return self._channel(channel).get("center_hz", 0.0)

    def set_gain(self, gain_db, channel):
        self._channel(channel)["gain_db"] = gain_db

    def get_gain_range(self, _):
        return SimpleNamespace(start=lambda: 0, stop=lambda: 31.5)

    def set_antenna(self, name, channel):
        self._channel(channel)["antenna"] = name

    def get_antennas(self, _):
        return ["TX/RX", "RX2"]

    def set_start_time(self, time):
        self.settings["start_s"] = time.get_real_secs()

    def get_num_mboards(self):
        return 1

    def get_clock_source(self, _):
        return "internal"

    get_time_source = get_clock_source

    def get_sensor_names(self, _):
        return []

    def get_mboard_sensor_names(self, _):
        return ["ref_locked"]

    def get_mboard_sensor(self, *_):
        return SimpleNamespace(to_bool=lambda: self._usrp.board != "B210")

    def set_time_now(self, *_):
        """Nothing streams, so neither this nor a timeout has any effect."""

    set_recv_timeout = set_time_now


class _SoapyBlock(_Block):
    def __init__(self, side, channels):
        super().__init__(side, channels)
        self.settings = {}
        for name in ("sample_rate", "bandwidth", "frequency", "gain", "gain_mode"):
            setattr(self, f"set_{name}", lambda _, value, n=name: self.settings.update({n: value}))


def soapy_sink(driver, item_type, channels, *_):
    return _SoapyBlock("tx", channels)


def soapy_source(driver, item_type, channels, *_):
    return _SoapyBlock("rx", channels)
