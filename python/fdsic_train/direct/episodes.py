"""What every task draws: contexts and queries, each row from a radio of its own."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from fdsic_core.paper.tokens import tap_windows


@dataclass(frozen=True)
class Episodes:
    """tx has unit power on average, and rx is on the same scale: their ratio is the gain."""

    context: np.ndarray  # (batch, K, taps) transmit windows
    rx: np.ndarray  # (batch, K)
    queries: np.ndarray  # (batch, Q, taps)
    target: np.ndarray  # (batch, Q) as received, noise included
    interference: np.ndarray  # (batch, Q) without the noise, where a simulation knows it

    def first(self, examples: int) -> "Episodes":
        return replace(self, context=self.context[:, :examples], rx=self.rx[:, :examples])


class Task(Protocol):
    def draw(self, rng: np.random.Generator, batch: int, examples: int, queries: int) -> Episodes:
        """`batch` independent episodes."""
        ...


@dataclass(frozen=True)
class Spans:
    """Aligned signals, one radio a row, with the positions of their examples and queries."""

    tx: np.ndarray  # (batch, n)
    rx: np.ndarray
    interference: np.ndarray
    examples: np.ndarray  # (batch, K)
    queries: np.ndarray  # (batch, Q)

    def episodes(self, first_lag: int, taps: int) -> Episodes:
        return Episodes(
            tap_windows(self.tx, self.examples, first_lag, taps),
            np.take_along_axis(self.rx, self.examples, -1),
            tap_windows(self.tx, self.queries, first_lag, taps),
            np.take_along_axis(self.rx, self.queries, -1),
            np.take_along_axis(self.interference, self.queries, -1),
        )


def nmse(prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Eq. 7 for each episode, as a ratio."""
    return np.sum(np.abs(prediction - truth) ** 2, -1) / np.sum(np.abs(truth) ** 2, -1)
