"""A calibration window, and the front end that makes one from arrays.

In a flowgraph the C++ blocks `calibration_capture`, `stride_decimator` and `alpha_normalizer`
do this work; a test pins them to these functions.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from fdsic_core.filters.echoes import AFTER, BEFORE
from fdsic_core.filters.shape import DEFAULT_SHAPE

MAX_EXAMPLES = 128
MAX_STRIDE = 64
MAX_LENGTH = 1 << 22
POWER_BLOCK = 256
POWER_STEP = 8  # no block of a steady signal exceeds its mean power by this factor
POWER_KEPT = 1 - 1 / 4096  # of the history, at each block
SPIKE_SHARE = 0.2  # of a block's energy, in one sample
LARGEST_SAMPLE = 1e17  # beyond this, its power nears the end of float32's range


@dataclass(frozen=True)
class Window:
    """Aligned tx and rx from one interval. Either may hold NaN or Inf."""

    tx: np.ndarray  # (n + 2·margin,) as transmitted; zero where the stream has no sample
    rx: np.ndarray  # (n,) divided by alpha; rx[i] lines up with tx[i + margin]
    tx_power: float  # mean power of active tx over its history, this window included
    examples: np.ndarray  # (K,) indices into rx: the transformer's context
    stride: int
    alpha: complex
    start: int = 0  # the index of rx[0] in the stream
    # More of tx on each side, for echoes beyond the margin. What is missing is taken for zero.
    before: np.ndarray = field(default_factory=lambda: np.zeros(0, np.complex64))
    after: np.ndarray = field(default_factory=lambda: np.zeros(0, np.complex64))

    @property
    def margin(self) -> int:
        return (len(self.tx) - len(self.rx)) // 2

    def with_margin(self, margin: int) -> "Window":
        """The same window, for a filter that reads `margin` samples of tx on each side."""
        if (spare := self.margin - margin) < 0:
            raise ValueError(f"the filter needs a margin of {margin}; the window has {self.margin}")
        early, tx, late = np.split(self.tx, [spare, len(self.tx) - spare])
        before, after = np.concatenate([self.before, early]), np.concatenate([late, self.after])
        return replace(self, tx=tx, before=before, after=after)

    def tx_around(self, start: int, stop: int) -> np.ndarray:
        """All of tx that can echo in rx[start:stop], from BEFORE ahead to AFTER past it."""
        first, last = start + self.margin - BEFORE, stop + self.margin + AFTER
        places = ((self.before, len(self.before)), (self.tx, 0), (self.after, -len(self.tx)))
        return np.sum([_span(part, first + shift, last + shift) for part, shift in places], axis=0)


def _span(signal: np.ndarray, first: int, last: int) -> np.ndarray:
    """signal[first:last], with zeros beyond its ends."""
    span, inside = np.zeros(last - first, signal.dtype), signal[max(first, 0) : max(last, 0)]
    span[max(-first, 0) :][: len(inside)] = inside
    return span


def active_power(tx: np.ndarray) -> float:
    """Mean power while transmitting: blocks are weighted by their energy, so gaps do not count.

    As in the C++ `power_meter`, a whole block with a spike is left out, the past fades, and a step
    up in power drops it.
    """
    usable = (abs(tx.real) < LARGEST_SAMPLE) & (abs(tx.imag) < LARGEST_SAMPLE)
    power = np.abs(np.where(usable, tx, 0).astype(np.complex128)) ** 2
    blocks = np.pad(power, (0, POWER_BLOCK - len(tx) % POWER_BLOCK)).reshape(-1, POWER_BLOCK)
    energy, count = blocks.sum(axis=1), np.count_nonzero(blocks, axis=1)
    spike = (count > POWER_BLOCK // 4) & (blocks.max(axis=1) > SPIKE_SHARE * energy)
    spike[-1] = False  # the last block is not whole
    weighted = weight = 0.0
    for i in np.flatnonzero((count > 0) & ~spike):
        level, whole = energy[i] / count[i], i < len(blocks) - 1
        kept = (level * weight <= POWER_STEP * weighted) * POWER_KEPT if whole else 1
        weighted, weight = kept * weighted + energy[i] * level, kept * weight + energy[i]
    return float(weighted / weight) if weight else 0.0


def measure_bandwidth(tx: np.ndarray) -> float:
    """β of the flat spectrum that has tx's correlation between neighbours, which is sinc(β)."""
    x = np.where(np.isfinite(tx), tx, 0).astype(np.complex128)
    energy = math.sqrt(np.vdot(x[1:], x[1:]).real * np.vdot(x[:-1], x[:-1]).real)
    if energy == 0:
        return 1.0
    grid = np.linspace(1, 0, 4097)
    return float(np.interp(abs(np.vdot(x[:-1], x[1:])) / energy, np.sinc(grid), grid))


def choose_stride(tx: np.ndarray, bandwidth: float | None = None) -> int:
    """d = ceil(1/β). A measured β gets 5 % of slack, so that exactly 1/4 gives 4 and not 5."""
    beta = bandwidth or 1.05 * measure_bandwidth(tx)
    return math.ceil(1 / max(beta, 1 / MAX_STRIDE) - 1e-6)


def choose_examples(length: int, stride: int) -> np.ndarray:
    """At most MAX_EXAMPLES indices, a whole number of strides apart, spread over the window."""
    step = stride * max(1, length // (stride * MAX_EXAMPLES))
    return np.arange(0, length, step)[-MAX_EXAMPLES:]


def estimate_alpha(x: np.ndarray, y: np.ndarray, tx_power: float) -> complex:
    """The paper's eq. 14 over paired samples, with ε and the floor relative to signal power."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite].astype(np.complex128), y[finite].astype(np.complex128)
    rx_energy = np.vdot(y, y).real
    if rx_energy == 0 or tx_power == 0:
        return 1 + 0j
    alpha = np.vdot(x, y) / (np.vdot(x, x).real + 1e-6 * len(x) * tx_power)
    unity = math.sqrt(rx_energy / (len(x) * tx_power))  # what "α̂ = 1" means with no full scale
    return complex(alpha if abs(alpha) > 1e-4 * unity else unity)


def cut_window(
    tx: np.ndarray,
    rx: np.ndarray,
    start: int,
    length: int,
    bandwidth: float | None = None,
    margin: int = DEFAULT_SHAPE.margin,
) -> Window:
    """The window that the C++ front end cuts from already aligned streams."""
    first, last = start - margin, start + length + margin
    span, tx_power = _span(tx, first, last), active_power(tx[:last])
    stride = choose_stride(span, bandwidth)
    examples = choose_examples(length, stride)
    received = rx[start : start + length]
    alpha = estimate_alpha(span[examples + margin], received[examples], tx_power)
    before = _span(tx, min(start - BEFORE, first), first)
    after = _span(tx, last, max(start + length + AFTER, last))
    return Window(span, received / alpha, tx_power, examples, stride, alpha, start, before, after)
