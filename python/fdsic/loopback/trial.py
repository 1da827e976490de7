"""Runs an array through the simulated radio and the canceller, and keeps the ground truth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pmt
from fdsic_core.link import Link, Simulation
from gnuradio import blocks

from ..canceller_block import canceller
from ..flowgraph import WatchedFlowgraph, array_source, run_into_arrays
from ..radio import simulated_radio

WINDOW = 2500
SPAN = 10 * WINDOW  # 1 ms; what the filter misses comes in rare peaks, so less would be erratic


@dataclass(frozen=True)
class Trial:
    simulation: Simulation  # as the host received it, so lost samples are missing from all but tx
    out: np.ndarray
    statuses: list[dict[str, Any]]

    def recovery(self, start: int, limit_db: float = 3.0) -> int | None:
        """Samples from `start` until every later SPAN's noise rise is within the limit, or None."""
        leftover, noise = (
            np.convolve(_powers(signal), np.ones(SPAN // WINDOW), "valid")
            for signal in (
                self.out[start:] - self.simulation.remote[start:],
                self.simulation.noise[start:],
            )
        )
        within = leftover <= noise * 10 ** (limit_db / 10)
        if not within[-1]:
            return None
        return WINDOW * int(np.flatnonzero(~np.r_[False, within])[-1])

    def loudest_db(self, start: int = 0) -> float:
        """The most by which the output exceeds rx in any window where rx is finite."""
        before, after = _powers(self.simulation.rx[start:]), _powers(self.out[start:])
        finite = np.isfinite(before)
        return float(10 * np.log10(np.max(after[finite] / before[finite])))


def run_trial(
    tx: np.ndarray,
    link: Link,
    faults: Iterable[Sequence[Any]] = (),
    tx_tags: Sequence[Any] = (),
    **canceller_options: Any,
) -> Trial:
    radio = simulated_radio(link=link, faults=faults, truth=True)
    block = canceller(link.rate_hz, live=False, **canceller_options)
    statuses = blocks.message_debug()
    graph = WatchedFlowgraph()
    source = blocks.vector_source_c(tx, False, 1, list(tx_tags)) if tx_tags else array_source(tx)
    graph.connect(source, radio, (block, 1))
    graph.connect(source, (block, 0))
    graph.msg_connect(radio, "async_msgs", block, "async_msgs")
    graph.msg_connect(block, "status", statuses, "store")
    outputs = ((radio, 0), (radio, 1), (radio, 2), block)
    rx, remote, noise, out = run_into_arrays(graph, dict.fromkeys(outputs, np.complex64))
    messages = [pmt.to_python(statuses.get_message(i)) for i in range(statuses.num_messages())]
    return Trial(Simulation(tx, rx, rx - remote - noise, remote, noise), out, messages)


def _powers(x: np.ndarray) -> np.ndarray:
    parts = x[: len(x) // WINDOW * WINDOW].view(np.float32).reshape(-1, 2 * WINDOW)
    return np.einsum("ij,ij->i", parts, parts)
