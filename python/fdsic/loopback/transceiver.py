"""What the apps need from a radio, and the simulated one. `usrp.py` has the real one."""

import math
from collections.abc import Iterable
from typing import Any, Protocol

from gnuradio import gr

from ..radio import simulated_radio
from ..watchdog import Receiver

RX_BUFFER_S = 0.08
SIMULATED_BUFFER = 1 << 19  # a simulation waits when one fills, so they can be small


class Transceiver(Receiver, Protocol):
    name: str
    rate_hz: float
    center_hz: float
    simulated: bool
    channels: int  # of tx, and of rx
    couplers: int
    sink: Any  # takes every tx, and publishes `async_msgs`
    # Gives every rx, then the couplers. A simulation adds their remote signal and noise.
    source: Any

    def arm(self) -> None:
        """Make tx and rx start on the same sample. Called just before the flowgraph starts."""

    def close(self) -> None:
        """Release the device. Called once the flowgraph has stopped."""


class SimulatedTransceiver:
    name = "simulated radio"
    simulated = True

    def __init__(
        self,
        rate_hz: float,
        center_hz: float,
        faults: Iterable[tuple[float, str, float | None]],
        **link_fields: Any,
    ) -> None:
        self.rate_hz, self.center_hz = rate_hz, center_hz
        in_samples = [(kind, round(seconds * rate_hz), size) for seconds, kind, size in faults]
        self.sink = self.source = simulated_radio(
            rate_hz, center_freq=center_hz, faults=in_samples, truth=True, **link_fields
        )
        self.channels, self.couplers = self.source.link.rx_channels, self.source.link.couplers
        self.source.set_min_output_buffer(SIMULATED_BUFFER)

    def arm(self) -> None:
        pass

    def time_now(self) -> float:
        return self.source.time_now()

    def samples_received(self) -> int:
        return self.source.samples_received()

    def rx_has_room(self) -> bool:
        return True  # without it, the simulation's clock stands still

    def restart_rx(self) -> None:
        self.source.restart_rx()

    def close(self) -> None:
        pass


def buffer_items(seconds: float, rate_hz: float) -> int:
    """A buffer for that long. One sized for 25 MS/s would put a slow radio seconds behind."""
    return 1 << min(max(math.ceil(math.log2(seconds * rate_hz)), 17), 25)


def quieten_gnuradio() -> None:
    """Its notes on buffer sizes would break up the status line."""
    gr.logging().set_default_level(gr.log_levels.warn)
    gr.logging().set_debug_level(gr.log_levels.warn)
