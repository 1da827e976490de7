"""Compile any predictor of the interference into a filter that runs at the sample rate.

The predictor is asked about a thousand transmit windows, and the filter is fitted to its answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from fdsic_core.filters import basis
from fdsic_core.filters.filter import Filter, NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE, Shape
from fdsic_core.filters.window import Window, estimate_alpha
from fdsic_core.paper.polynomial import ridge
from fdsic_core.paper.tokens import tap_windows
from fdsic_core.prior import gram
from fdsic_core.signals.impairments import white_noise

PROBES = 1024
PROBE_SPAN = 1 << 14  # of tx, that the probes come from
PROBE_RIDGE = 1e-6  # for each probe; it settles what the probes' spectrum leaves open
CHECKS = 512  # samples of the window on which a predictor is judged
MOST_LEFT = 0.7  # of rx's power; a predictor that leaves more has only fitted noise
IDLE = 0.02  # a window with less than this share of tx's usual power teaches nothing


@dataclass(frozen=True)
class Calibration:
    """A window made ready to learn from: rx = alpha·y + dc."""

    x: np.ndarray  # (n + 2·margin,) at unit power, with zeros for NaN and Inf
    y: np.ndarray  # (n,)
    usable: np.ndarray  # indices into y whose rx, and the tx around it, were finite
    examples: np.ndarray  # the window's examples that are usable
    alpha: complex
    dc: complex
    tx_power: float
    margin: int

    def windows(self, rows: np.ndarray, first_lag: int, taps: int) -> np.ndarray:
        return tap_windows(self.x, rows + self.margin, first_lag, taps)


@dataclass(frozen=True)
class Predictor:
    """Predicts rx, in its own units, from windows of unit-power tx."""

    answer: Callable[[np.ndarray], np.ndarray]  # (n, taps) → (n,), in the units of `y`
    first_lag: int
    taps: int
    alpha: complex
    dc: complex
    tx_power: float
    margin: int
    residual: float  # the power that it left in its own window

    def predict(self, tx: np.ndarray) -> np.ndarray:
        """(n + 2·margin,) as transmitted → (n,), one answer for each sample."""
        x = np.where(np.isfinite(tx), tx, 0) / np.sqrt(self.tx_power)
        return self.at(x, np.arange(len(tx) - 2 * self.margin))

    def at(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        windows = tap_windows(x, rows + self.margin, self.first_lag, self.taps)
        out = np.full(len(rows), self.dc, complex)
        if (sending := windows.any(axis=1)).any():  # a network's answer to silence is not quite 0
            out[sending] += self.alpha * self.answer(windows[sending])
        return out


class CompilingCalibrator(ABC):
    """A Calibrator around anything that can learn from pairs of tx windows and rx samples."""

    first_lag: int
    taps: int
    shape = DEFAULT_SHAPE  # of the filters that it compiles
    linear = False  # whether they have the linear branch alone

    @abstractmethod
    def learn(self, calibration: Calibration) -> Callable[[np.ndarray], np.ndarray]:
        """The map from transmit windows (n, taps) to `y`."""

    def forget(self) -> None:  # noqa: B027 (most have no memory)
        """Drop whatever earlier windows taught."""

    def predictor(self, window: Window) -> Predictor:
        return self._checked(prepare(window))

    def calibrate(self, window: Window) -> Filter:
        calibration = prepare(window.with_margin(self.shape.margin))
        return compile_filter(self.shape, self._checked(calibration), calibration.x, self.linear)

    def _checked(self, c: Calibration) -> Predictor:
        answer = self.learn(c)
        rows = spread(c.usable, CHECKS)
        error = c.y[rows] - answer(c.windows(rows, self.first_lag, self.taps))
        offset = _evident_mean(error)
        residual = float(np.mean(np.abs(error - offset) ** 2))
        if not residual < MOST_LEFT * np.mean(np.abs(c.y[rows]) ** 2):
            raise NoFilterError(
                "the model does not explain rx: it may be untrained, or tx and rx may be unrelated"
            )
        scale = (c.alpha, c.dc + c.alpha * offset, c.tx_power, c.margin)
        return Predictor(answer, self.first_lag, self.taps, *scale, residual * abs(c.alpha) ** 2)


def prepare(window: Window) -> Calibration:
    """Drop what is not finite, take off a receiver's DC, and estimate α̂ again without it."""
    finite_tx, margin = np.isfinite(window.tx), window.margin
    usable = np.isfinite(window.rx)
    if not finite_tx.all():
        usable &= ~gram.widen(~finite_tx, margin)[margin:-margin]
    examples = window.examples[usable[window.examples]]
    if len(examples) == 0:
        raise NoFilterError("the calibration window holds no finite samples")
    if not window.tx_power > 0:
        raise NoFilterError("tx is silent")
    x = np.where(finite_tx, window.tx, 0).astype(complex) / np.sqrt(window.tx_power)
    rx = np.where(usable, window.rx, 0).astype(complex) * window.alpha
    centre = x[margin:-margin]
    if np.mean(np.abs(centre[examples]) ** 2) < IDLE:
        raise NoFilterError("tx is idle in the calibration window")
    if not rx.any():
        raise NoFilterError("rx is silent in the calibration window")

    rows = spread(np.flatnonzero(usable), 8 * CHECKS)
    dc = evident_dc(centre[rows], rx[rows])
    alpha = estimate_alpha(centre[examples], rx[examples] - dc, 1.0)
    y = (rx - dc) / alpha
    return Calibration(x, y, np.flatnonzero(usable), examples, alpha, dc, window.tx_power, margin)


def compile_filter(
    shape: Shape, predictor: Predictor, x: np.ndarray, linear: bool = False
) -> Filter:
    """The filter closest to `predictor` on signals like x, which has unit power and margins."""
    margin, lags = shape.margin, shape.lags
    probe = _probe_signal(x, margin)
    rows = spread(np.flatnonzero(probe[margin:-margin]), PROBES)
    features = gram.columns(shape, basis.signals(probe), probe, rows)[:-1].T
    seen = (predictor.first_lag <= lags) & (predictor.first_lag + predictor.taps > lags)
    if linear:
        seen[:-1] &= shape.branch_of == basis.LINEAR
    answers = predictor.at(probe, rows) - predictor.dc
    coefficients = np.zeros(shape.size, complex)
    coefficients[seen] = ridge(features[:, seen], answers, PROBE_RIDGE * len(rows))
    coefficients[-1] += predictor.dc
    if not np.isfinite(coefficients).all():
        raise NoFilterError("the model's answers are not finite")
    return Filter(coefficients, predictor.tx_power, predictor.residual, shape=shape)


def spread(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the rows, from all over. Uneven steps, so a periodic tx cannot alias."""
    if len(rows) <= most:
        return rows
    edges = np.linspace(0, len(rows), most + 1).astype(int)
    return rows[np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def _probe_signal(x: np.ndarray, margin: int) -> np.ndarray:
    """The busiest stretch of x; or, if that is too short, Gaussian noise with x's spectrum."""
    if len(x) > PROBE_SPAN:
        energy = np.cumsum(np.abs(x) ** 2)
        start = int(np.argmax(energy[PROBE_SPAN:] - energy[:-PROBE_SPAN]))
        x = x[start : start + PROBE_SPAN]
    if np.count_nonzero(x[margin:-margin]) >= 2 * PROBES:
        return x
    x = np.trim_zeros(x)[: 4 * PROBES]
    shape = np.abs(fft.fft(x * np.hanning(len(x) + 2)[1:-1], 4 * PROBES))
    noise = fft.ifft(shape * white_noise(np.random.default_rng(0), len(shape)))
    return noise / np.sqrt(np.mean(np.abs(noise) ** 2))


def evident_dc(x: np.ndarray, rx: np.ndarray) -> complex:
    """From the fit rx ≈ gain·x + DC, for unit-power x."""
    return _evident_mean(rx - estimate_alpha(x - x.mean(), rx, 1.0) * x)


def _evident_mean(values: np.ndarray) -> complex:
    """The mean where it stands three deviations clear of zero, else nothing."""
    mean = complex(values.mean())
    clear = len(values) >= 4 and abs(mean) ** 2 > 9 * values.var() / (len(values) - 1)
    return mean if clear else 0j
