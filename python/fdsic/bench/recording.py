"""A simulated link as a pair of files that loop without a seam."""

from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.link import Echo, Link, simulate

from ..flowgraph import array_source

BUFFER_SAMPLES = 1 << 17
_LOOP_SAMPLES = 1 << 20
_RUN_IN = 1 << 14


class LoopedLink:
    def __init__(
        self, folder: Path, scene: str = "cable", tx_channels: int = 1, rx_channels: int = 1
    ) -> None:
        place = Link(scene=scene)
        self.channels: dict[str, Any] = {"tx_channels": tx_channels, "rx_channels": rx_channels}
        echoes = tuple(_looping(echo, place.rate_hz) for echo in place.paths[1:])
        self.link = Link(echoes=echoes, tx_channels=tx_channels, rx_channels=rx_channels)
        self.tx = self.link.transmit_signal(_LOOP_SAMPLES)
        sent = np.concatenate([self.tx[..., -_RUN_IN:], self.tx], axis=-1)
        self.rx = simulate(self.link, tx=sent).rx[..., _RUN_IN:]
        self._folder = folder

    def source(self, samples: np.ndarray) -> Any:
        return buffered(array_source(samples, repeat=True, folder=self._folder))

    def sources(self) -> list[Any]:
        return [self.source(row) for row in np.vstack([self.tx, self.rx])]


def buffered(block: Any) -> Any:
    block.set_min_output_buffer(0, BUFFER_SAMPLES)
    return block


def _looping(echo: Echo, rate_hz: float) -> Echo:
    """A mover keeps its first speed, raised to the next whole number of turns in a loop."""
    turns = echo.doppler_at(np.zeros(1))[0] * _LOOP_SAMPLES / rate_hz
    return echo._replace(doppler_hz=np.sign(turns) * np.ceil(abs(turns)) * rate_hz / _LOOP_SAMPLES)
