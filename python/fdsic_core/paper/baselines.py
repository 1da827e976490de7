"""The baselines as calibrators, so that `--model mp-wl` runs one in the real flowgraph.

The paper picks orders and ridge weights on held-out samples, and starts from an offline fit a*.
Here the window is cross-validated, and a* is the latest long window's fit.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fdsic_core.filters.window import estimate_alpha
from fdsic_core.paper.als import widely_linear_als
from fdsic_core.paper.compiling import Calibration, CompilingCalibrator, spread
from fdsic_core.paper.polynomial import MemoryPolynomial, apply, posterior_mean

DRIFT = 0.1  # the paper's σ_a
MOST_SAMPLES = 8192
TUNABLE = 8  # with fewer samples, the most cautious choice is made unseen
LONG = 16  # samples for each coefficient that make a fit good enough to be a*
WEIGHTS = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)  # λ, with tx and rx / α̂ at unit power

Choice = TypeVar("Choice")


def baseline(name: str) -> CompilingCalibrator:
    plain = MemoryPolynomial(order=7, taps=21, first_lag=-10, dc=True)
    if name == "wl-als":
        return AlsCanceller()
    polynomial = {
        "linear": MemoryPolynomial(order=1, taps=41, first_lag=-20, dc=True),
        "mp-wl": replace(plain, conjugate=True),
    }.get(name, plain)
    return PolynomialCanceller(polynomial, bayesian=name == "bayes")


def typical_size(polynomial: MemoryPolynomial) -> np.ndarray:
    """Stands in for σ_a·|a*| until there is an a*: later lags and higher orders are smaller."""
    order, lag = polynomial.orders_and_lags()
    return 0.3 * 0.15 ** (order // 2) / (1 + np.abs(lag))


def folds(count: int) -> list[np.ndarray]:
    """Masks of the samples to hold out. One quarter is enough to judge by when there are many."""
    return [np.arange(count) % 4 == fold for fold in range(4 if count < 256 else 1)]


def tuned(choices: Sequence[Choice], error: Callable[[Choice], float], count: int) -> Choice:
    """The first, and so most cautious, choice whose RMS error is within chance of the best."""
    if count < TUNABLE:
        return choices[0]
    errors = np.array([error(choice) for choice in choices])
    return choices[int(np.argmax(errors <= errors.min() * (1 + 1 / np.sqrt(count))))]


class PolynomialCanceller(CompilingCalibrator):
    """Eq. 9 with a tuned ridge weight; or, if `bayesian`, eq. 11 with a tuned noise power."""

    def __init__(self, polynomial: MemoryPolynomial, bayesian: bool = False) -> None:
        self.polynomial, self.bayesian = polynomial, bayesian
        self.first_lag, self.taps = polynomial.first_lag, polynomial.taps
        self.linear = polynomial.order == 1 and not polynomial.conjugate
        self.offline: np.ndarray | None = None  # a*, over α̂

    def forget(self) -> None:
        self.offline = None

    def learn(self, calibration: Calibration) -> Callable[[np.ndarray], np.ndarray]:
        polynomial, rows = self.polynomial, spread(calibration.usable, MOST_SAMPLES)
        features = polynomial.terms(calibration.windows(rows, self.first_lag, self.taps))
        long = len(rows) >= LONG * polynomial.size
        anchor, size = polynomial.identity(), typical_size(polynomial)
        if self.offline is not None and not long:
            anchor = self.offline * estimate_alpha(
                features @ self.offline, calibration.y[rows], 1.0
            )
            size = DRIFT * np.abs(anchor)
        variance = size**2 if self.bayesian else np.ones(polynomial.size)

        # R of [Φ | y − Φa*] poses the same least squares as the rows do, for any set of columns.
        data = np.column_stack([features, calibration.y[rows] - apply(features, anchor)])
        splits: list[list[Any]] = [
            [np.linalg.qr(part, "r") for part in (data[~held], data[held])]
            for held in folds(len(rows))
        ]

        def step(data: np.ndarray, terms: np.ndarray, weight: float) -> np.ndarray:
            return posterior_mean(data[:, terms], data[:, -1], 0, variance[terms], weight)

        def error(choice: tuple[np.ndarray, float]) -> float:
            left = [held[:, -1] - held[:, choice[0]] @ step(fit, *choice) for fit, held in splits]
            return float(np.linalg.norm(np.concatenate(left)))

        choices = list(itertools.product(self._orders(), WEIGHTS))
        terms, weight = tuned(choices, error, len(rows))
        coefficients = anchor.copy()
        coefficients[terms] += step(np.concatenate(splits[0]), terms, weight)
        if long:
            self.offline = coefficients
        return lambda windows: apply(polynomial.terms(windows), coefficients)

    def _orders(self) -> list[np.ndarray]:
        """The model-order sweep: the columns of each smaller polynomial."""
        order, lag = self.polynomial.orders_and_lags()
        reach = -self.first_lag
        return [
            np.flatnonzero((order <= highest) & (np.abs(lag) <= furthest))
            for highest in range(1, self.polynomial.order + 1, 2)
            for furthest in (1, reach // 3, reach)
        ]


class AlsCanceller(CompilingCalibrator):
    """Appendix C, with a linear amplifier as a*, and the noise power tuned."""

    AMPLIFIER = MemoryPolynomial(order=7, taps=3, first_lag=-1)
    CHANNEL_REACH = 10
    first_lag, taps = -CHANNEL_REACH - 1, 2 * CHANNEL_REACH + 3

    def learn(self, calibration: Calibration) -> Callable[[np.ndarray], np.ndarray]:
        rows = spread(calibration.usable, MOST_SAMPLES // 4)
        windows, y = calibration.windows(rows, self.first_lag, self.taps), calibration.y[rows]
        prior = self.AMPLIFIER.identity(), typical_size(self.AMPLIFIER) ** 2

        def fit(chosen: np.ndarray | slice, noise: float) -> Callable[[np.ndarray], np.ndarray]:
            data = (self.AMPLIFIER, windows[chosen], y[chosen])
            return widely_linear_als(*data, *prior, noise, main_tap=self.CHANNEL_REACH).predict

        def error(noise: float) -> float:
            left = [y[held] - fit(~held, noise)(windows[held]) for held in folds(len(rows))]
            return float(np.linalg.norm(np.concatenate(left)))

        return fit(slice(None), tuned(WEIGHTS[::2], error, len(rows)))
