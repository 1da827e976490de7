"""What a USRP's sink and source need for full duplex: one frequency, one start, and a watchdog."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from fdsic_core.errors import InputError, brief

from .extension import has_room, hold_packets
from .usrp_families import family_of
from .watchdog import WatchdogBlock

START_DELAY_S = 0.5
PACKET_LEAD = 1 << 19  # samples by which untimed packets may precede rx: twice an N210's buffer
RESTART_DELAY_S = 0.1
CALL_S = 0.004  # of samples in each call to UHD
SYNTHESIZER_STEP_HZ = 25e3  # the most that a carrier is moved to spare it digital tuning
# For each clock source that can be missing: its sensor, the seconds to wait, and what to check.
REFERENCES = {
    "external": ("ref_locked", 10.0, "the 10 MHz signal at REF IN"),
    "gpsdo": ("ref_locked", 30.0, "that the GPSDO is fitted and connected"),
    "mimo": ("mimo_locked", 10.0, "the MIMO cable, and that only one end takes its clock from it"),
}


class UsrpPair:
    """A gr-uhd sink and source of one device, with any number of channels.

    Their sample rates must have been set, and any clock and time source.
    """

    def __init__(self, sink: Any, source: Any) -> None:
        from gnuradio import uhd

        self.sink, self.source, self._uhd = sink, source, uhd
        self._start_s, self._clocks_settled = 0.0, False

    def tune(self, center_hz: float) -> float:
        """To the synthesizer's step beside `center_hz`, which it returns.

        UHD would tune the rest digitally, and the I/Q image would then turn at twice that rest.
        """
        request = self._uhd.tune_request
        analog = {"rf_freq": center_hz, "rf_freq_policy": request.POLICY_MANUAL}
        no_digital = {"dsp_freq": 0.0, "dsp_freq_policy": request.POLICY_MANUAL}
        with device_errors():
            self._settle_clocks()
            for channel in self._channels(self.sink):
                self.sink.set_center_freq(request(center_hz, **analog, **no_digital), channel)
                if abs(self.sink.get_center_freq(channel) - center_hz) > SYNTHESIZER_STEP_HZ:
                    self.sink.set_center_freq(center_hz, channel)  # coarse steps, or none
            tuned_hz = self.sink.get_center_freq(0)
            # Asked for the same, rx's synthesizer takes the same step. If not, its DSP follows tx.
            for channel in self._channels(self.source):
                self.source.set_center_freq(request(tuned_hz, **analog), channel)
        return tuned_hz

    def arm(self) -> None:
        """Make tx and rx start on the same sample. Call it just before the flowgraph starts.

        Untimed packets into a sink with a length tag wait until shortly before rx starts.
        """
        with device_errors():
            self._settle_clocks()
            self._rate_hz = self.source.get_samp_rate()
            # Many packets a call rather than one, and no timeout while the start is still ahead.
            self.source.set_recv_timeout(START_DELAY_S + 0.5, False)
            self._start_s = self._on_a_sample(self._reset_clocks() + START_DELAY_S)
            for block in (self.source, self.sink):
                block.set_start_time(self._uhd.time_spec(self._start_s))
                # A call cannot be interrupted and shows no progress. Given half a buffer, the
                # source would look halted, and the sink would transmit for seconds after Ctrl-C.
                block.set_max_noutput_items(max(round(CALL_S * self._rate_hz), 1024))
        # A sink with a length tag ignores its start time. One without needs samples before then.
        hold_packets(self.sink.to_basic_block(), START_DELAY_S - PACKET_LEAD / self._rate_hz)

    def add_watchdog(self, flowgraph: Any) -> None:
        """Restart rx whenever it halts while `flowgraph` runs. It needs `arm` too."""
        flowgraph.msg_connect(self.sink, "async_msgs", WatchdogBlock(self), "async_msgs")

    def time_now(self) -> float:
        with device_errors():
            try:
                now = self.source.get_time_now()
            except RuntimeError:  # UHD does not repeat a lost control packet
                now = self.source.get_time_now()
        return now.get_real_secs() - self._start_s

    def samples_received(self) -> int:
        return self.source.nitems_written(0)

    def rx_has_room(self) -> bool:
        return has_room(self.source.to_basic_block())

    def restart_rx(self) -> None:
        """An N2x0 halts on overflow. A timed restart keeps rx on tx's sample grid."""
        uhd = self._uhd
        command = uhd.stream_cmd_t(uhd.stream_mode_t.STREAM_MODE_START_CONTINUOUS)
        command.stream_now = False
        if len(self._channels(self.source)) > 1:  # the others may still be streaming
            with device_errors():
                stop = uhd.stream_cmd_t(uhd.stream_mode_t.STREAM_MODE_STOP_CONTINUOUS)
                self.source.issue_stream_cmd(stop)
        when = self._start_s + self._on_a_sample(self.time_now() + RESTART_DELAY_S)
        command.time_spec = uhd.time_spec(when)
        with device_errors():
            self.source.issue_stream_cmd(command)

    def _settle_clocks(self) -> None:
        """Tuning and timing both rest on the master clock, and that on its reference."""
        if self._clocks_settled:  # a later retune must not disturb the streams
            return
        source = self.source
        for board in range(source.get_num_mboards()):
            self._await_reference(board)
        channels = max(len(self._channels(block)) for block in (self.sink, source))
        family = family_of(source.get_usrp_info()["mboard_id"], channels)
        rate_hz = source.get_samp_rate()
        if clock_hz := family.clock_to_hold(source.get_clock_rate(), rate_hz):
            source.set_clock_rate(clock_hz, 0)
            for block in (source, self.sink):
                block.set_samp_rate(rate_hz)
        self._clocks_settled = True

    def _await_reference(self, board: int) -> None:
        """With an internal clock the sensors mean nothing: a B210's then reads unlocked."""
        source, name = self.source, self.source.get_clock_source(board)
        if name not in REFERENCES:
            return
        sensor, seconds, advice = REFERENCES[name]
        if sensor in source.get_mboard_sensor_names(board) and not locks_within(
            seconds, lambda: source.get_mboard_sensor(sensor, board)
        ):
            raise InputError(f"USRP {board} did not lock to its {name} clock; check {advice}")

    def _reset_clocks(self) -> float:
        """Returns the time that they then show. A MIMO cable passes the time on by itself."""
        source, zero = self.source, self._uhd.time_spec(0.0)
        boards = range(source.get_num_mboards())
        masters = [board for board in boards if source.get_time_source(board) != "mimo"]
        if len(masters) > 1:
            try:
                source.set_time_unknown_pps(zero)
            except RuntimeError as error:
                if "PPS" not in str(error):
                    raise
                raise InputError(
                    "the USRPs get no pulse to set their time by; check the signal at PPS IN, "
                    "and that their time source is external, gpsdo or mimo"
                ) from error
            return source.get_time_now().get_real_secs()
        source.set_time_now(zero, *masters)
        return 0.0

    def _channels(self, block: Any) -> range:
        ports = block.input_signature() if block is self.sink else block.output_signature()
        return range(ports.max_streams())

    def _on_a_sample(self, seconds: float) -> float:
        return round(seconds * self._rate_hz) / self._rate_hz


def locks_within(seconds: float, read_sensor: Callable[[], Any]) -> bool:
    deadline = time.monotonic() + seconds
    while not read_sensor().to_bool():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


@contextlib.contextmanager
def device_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise InputError(
            f"the USRP stopped answering ({brief(error)}); check its power and cable"
        ) from error
