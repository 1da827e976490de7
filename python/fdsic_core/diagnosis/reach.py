"""What least squares can cancel on an excerpt, and what the rest is made of."""

from dataclasses import dataclass

import numpy as np

from fdsic_core.diagnosis.levels import decibels, finite, noise_floor, power_spectrum
from fdsic_core.diagnosis.match import Match, correlate
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import active_power
from fdsic_core.recordings import Recording

ROWS = 2048  # of the design matrix, at a time
FEWEST = 3 * DEFAULT_SHAPE.size
ECHO_SEARCH = 4096
LINEAR = [*range(2 * DEFAULT_SHAPE.linear_reach + 1), DEFAULT_SHAPE.size - 1]  # x's taps, and DC


@dataclass(frozen=True)
class Reach:
    """Powers are in rx's units. Shares are of the residual's power."""

    rx_power: float
    linear_residual: float
    residual: float  # under the whole basis
    noise: float | None  # None when tx leaves no part of the band empty
    linear_spectrum: np.ndarray
    residual_spectrum: np.ndarray
    wander_share: float  # removed by a new gain and phase every 64 samples
    peak_share: float  # grows with tx's envelope
    echo_share: float  # the strongest copy of tx beyond the filter's taps
    echo_lag: int

    @property
    def linear_db(self) -> float:
        return decibels(self.rx_power) - decibels(self.linear_residual)

    @property
    def nonlinear_db(self) -> float:
        return decibels(self.rx_power) - decibels(self.residual)


def measure_reach(tx: Recording, rx: Recording, match: Match) -> Reach | None:
    """On the excerpt that `match` was found on. None when it has too few samples."""
    margin = DEFAULT_SHAPE.margin
    # The ends are left out: there rx holds what was sent before or after the recording of tx.
    start = max(match.start, match.delay + margin)
    stop = min(match.start + match.length, tx.length + match.delay - margin)
    if match.rival > 0.7:  # the true delay may be some periods of tx later
        start += (stop - start) // 4
    if stop - start < FEWEST:
        return None
    sent, received = (
        match.sent(tx, start - margin, stop - start + 2 * margin),
        match.received(rx, start, stop - start),
    )
    spoiled = np.convolve(~np.isfinite(sent), np.ones(2 * margin + 1), "valid") > 0
    usable = np.isfinite(received) & ~spoiled
    count = np.count_nonzero(usable)
    if count < FEWEST or not active_power(sent):
        return None
    x = finite(sent) / np.sqrt(active_power(sent))
    y = np.where(usable, finite(received) - finite(received)[usable].mean(), 0)

    def design(first: int) -> np.ndarray:
        rows = DEFAULT_SHAPE.features(x[first : first + ROWS + 2 * margin])
        return rows * usable[first : first + ROWS, None]

    gram = np.zeros((DEFAULT_SHAPE.size, DEFAULT_SHAPE.size), complex)
    moment = np.zeros(DEFAULT_SHAPE.size, complex)
    for first in range(0, len(y), ROWS):
        rows = design(first)
        adjoint = rows.conj().T
        gram += adjoint @ rows
        moment += adjoint @ y[first : first + ROWS]
    gram += 1e-10 * count * np.eye(DEFAULT_SHAPE.size)
    fits = np.zeros((DEFAULT_SHAPE.size, 2), complex)
    fits[LINEAR, 0] = np.linalg.solve(gram[np.ix_(LINEAR, LINEAR)], moment[LINEAR])
    fits[:, 1] = np.linalg.solve(gram, moment)
    predicted = np.concatenate([design(first) @ fits for first in range(0, len(y), ROWS)])
    linear, residual = y - predicted[:, 0], y - predicted[:, 1]

    def on_new_samples(error: np.ndarray, parameters: int) -> float:  # Akaike's prediction error
        return float(np.vdot(error, error).real / (count - parameters) * (1 + parameters / count))

    residual_spectrum = power_spectrum(residual)
    echo_share, echo_lag = _echo(
        match.sent(tx, start - ECHO_SEARCH, len(y) + 2 * ECHO_SEARCH), residual
    )
    return Reach(
        rx_power=float(np.vdot(y, y).real / count),
        linear_residual=on_new_samples(linear, len(LINEAR)),
        residual=on_new_samples(residual, DEFAULT_SHAPE.size),
        noise=noise_floor(residual_spectrum, power_spectrum(x)),
        linear_spectrum=power_spectrum(linear),
        residual_spectrum=residual_spectrum,
        wander_share=_wander_share(predicted[:, 1], residual),
        peak_share=_peak_share(predicted[usable, 1], residual[usable]),
        echo_share=echo_share,
        echo_lag=echo_lag,
    )


def _wander_share(predicted: np.ndarray, residual: np.ndarray, block: int = 64) -> float:
    p, r = (v[: len(v) // block * block].reshape(-1, block) for v in (predicted, residual))
    energy = np.sum(np.abs(p) ** 2, axis=1)
    removed = np.abs(np.sum(p.conj() * r, axis=1)) ** 2 / np.where(energy > 0, energy, 1)
    return float(removed.sum() / (np.vdot(r, r).real or 1))


def _peak_share(predicted: np.ndarray, residual: np.ndarray) -> float:
    power = np.abs(residual[np.argsort(np.abs(predicted))]) ** 2
    return max(1 - float(power[: len(power) // 2].mean() / (power.mean() or 1)), 0.0)


def _echo(sent: np.ndarray, residual: np.ndarray) -> tuple[float, int]:
    x = finite(sent)
    if not residual.any():
        return 0.0, 0
    x /= np.linalg.norm(x[ECHO_SEARCH:-ECHO_SEARCH]) or 1
    shares = (
        np.abs(correlate(x, residual / np.linalg.norm(residual))[len(residual) - 1 : len(x)]) ** 2
    )
    return float(shares.max()), ECHO_SEARCH - int(shares.argmax())
