"""What the canceller's output is made of, from an excerpt of the span that was scored."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from fdsic_core.measurement.levels import (
    Levels,
    decibels,
    finite,
    measure_levels,
    noise_floor,
    power_spectrum,
)
from fdsic_core.measurement.power import mean_power
from fdsic_core.recordings import Recording

from ..recorded_run import Outcome
from .match import PROBE, search
from .streams import Streams

EARLIEST_ECHO, LATEST_ECHO = -64, 512  # the canceller's reach, in samples from the main path
ECHO_SEARCH = 1 << 14
NOTICEABLE = 0.023  # of the noise: 0.1 dB. The tracker's own farthest taps may leave less.
EXCERPT = 1 << 16
LINEAR_FIT = 1 << 13
FEWEST = 256  # samples
BLOCK = 32  # samples over which an oscillator's phase holds, and distortion averages out
LONG_BLOCK = 1024  # the same for the gain of a channel, under a narrow tx


class Echo(NamedTuple):
    lag: int
    share: float  # of the residual's power

    @property
    def within_reach(self) -> bool:
        return EARLIEST_ECHO <= self.lag <= LATEST_ECHO


@dataclass(frozen=True)
class Residual:
    """Powers are in rx's units. Shares are of the residual's power."""

    power: float
    interference: float  # the power that was removed
    floor: float | None  # as white noise, from where tx is empty; None if tx fills the band
    quiet: float | None  # the same with the transmitter off, where that is known
    phase_share: float  # in quadrature with the interference, and slow
    gain_share: float  # a slowly changing multiple of the interference
    peak_share: float  # grows with the interference's envelope
    echo: Echo | None  # the strongest copy of tx
    distortion: float | None  # the share of the interference that no linear filter removes
    linear_spectrum: np.ndarray | None  # of what a linear filter would leave

    def relative_db(self, power: float) -> float:
        return decibels(power) - decibels(self.interference)

    @property
    def far_echo(self) -> Echo | None:
        """One beyond the canceller's reach, if it raises the noise."""
        if self.echo is None or self.echo.within_reach:
            return None
        least = NOTICEABLE * (self.floor or self.power)
        return self.echo if self.echo.share * self.power > least else None

    @property
    def transmitter_noise(self) -> float | None:
        """The floor that comes with the transmitter, if it is at least the receiver's own.

        Less than that could be distortion, which spills into the empty band too.
        """
        if self.floor is None or self.quiet is None or self.floor < 2 * self.quiet:
            return None
        return self.floor - self.quiet


def examine(
    streams: Streams, outcome: Outcome, out: Recording, noise: Levels | None, timeable: bool
) -> Residual | None:
    """None when too little was scored.

    Unless tx is `timeable`, an echo has no one delay, and may pass for phase noise.
    """
    first, last = outcome.span
    length = min(EXCERPT, last - first)
    if length < FEWEST or outcome.delay is None:
        return None
    start = min(measure_levels(streams.rx, first, last).loud_at, last - length)
    start, length = streams.longest_run(start, length)
    received, left = streams.rx.read(start, length), out.read(start, length)
    usable, correction = np.isfinite(received), outcome.correction
    if np.count_nonzero(usable) < FEWEST:
        return None
    removed = finite(received - left)
    removed[usable] -= removed[usable].mean()
    residual = finite(left)
    if correction.frequency:
        turn = correction.turn(streams, start, length).conj()
        removed, residual = removed * turn, residual * turn
    origin = streams.clock(start) - outcome.delay
    sent = correction.sent(streams, origin - ECHO_SEARCH, length + 2 * ECHO_SEARCH)
    tx_spectrum = power_spectrum(finite(sent[ECHO_SEARCH:-ECHO_SEARCH]))
    # A short stretch, so that an echo that moves still adds up.
    at = _loudest(removed, LINEAR_FIT)
    peak = search(sent[at:], residual[at:][:PROBE], ECHO_SEARCH, -ECHO_SEARCH, ECHO_SEARCH)
    beyond = _beyond_linear(sent[at:], removed[at:][:LINEAR_FIT], usable[at:][:LINEAR_FIT], outcome)
    fitted = at + np.flatnonzero(usable[at:][:LINEAR_FIT])
    share = None if beyond is None else mean_power(beyond) / (mean_power(removed[fitted]) or 1)
    linear_spectrum = None if beyond is None else power_spectrum(beyond + residual[fitted])
    removed, residual = removed[usable], residual[usable]
    return Residual(
        power=mean_power(residual),
        interference=mean_power(removed),
        floor=noise_floor(power_spectrum(residual), tx_spectrum),
        quiet=noise_floor(noise.spectrum, tx_spectrum) if noise else outcome.rx.lowest_variance(),
        phase_share=_phase_share(removed, residual) if timeable else 0.0,
        gain_share=_gain_share(removed, residual),
        peak_share=_peak_share(removed, residual),
        echo=Echo(peak.delay, peak.coherence) if peak and timeable else None,
        distortion=share,
        linear_spectrum=linear_spectrum,
    )


def _loudest(samples: np.ndarray, length: int) -> int:
    """Where the loudest stretch of that length begins. A tx that is keyed may be off elsewhere."""
    energy = np.r_[0, np.cumsum(np.abs(samples) ** 2)]
    return int(np.argmax(energy[length:] - energy[:-length])) if len(samples) > length else 0


def _beyond_linear(
    sent: np.ndarray, removed: np.ndarray, usable: np.ndarray, outcome: Outcome
) -> np.ndarray | None:
    """What least squares leaves of `removed`, with taps at the main path and at each echo."""
    near = {int(lag) + k for lag in outcome.listed("echo_lags") for k in range(-6, 7)}
    lags = np.array(sorted(near | set(range(-32, 33))))
    rows = np.flatnonzero(usable)
    if len(rows) < 3 * len(lags):
        return None
    x = finite(sent[: len(removed) + 2 * ECHO_SEARCH])
    x /= np.sqrt(mean_power(x[ECHO_SEARCH:-ECHO_SEARCH])) or 1
    design = np.column_stack([x[rows[:, None] + ECHO_SEARCH - lags], np.ones(len(rows))])
    adjoint = design.conj().T
    gram = adjoint @ design + 1e-10 * len(rows) * np.eye(len(adjoint))
    left = removed[rows] - design @ np.linalg.solve(gram, adjoint @ removed[rows])
    return left * np.sqrt(len(rows) / (len(rows) - len(lags)))  # the fit took that much by chance


def _phase_share(removed: np.ndarray, residual: np.ndarray) -> float:
    """Anything else in the residual lies as much in phase with the interference as across it.

    Only changes from one block to a later one count: a steady error is the tracker's lag.
    """
    p, r = (v[: len(v) // BLOCK * BLOCK].reshape(-1, BLOCK) for v in (removed, residual))
    energy, along = np.sum(np.abs(p) ** 2, axis=1), np.sum(p.conj() * r, axis=1)
    scaled = along / np.sqrt(np.where(energy > 0, energy, 1))
    change = (scaled[8:] - scaled[:-8]) / np.sqrt(2)
    return max(float(np.sum(change.imag**2 - change.real**2) / (np.vdot(r, r).real or 1)), 0.0)


def _gain_share(removed: np.ndarray, residual: np.ndarray) -> float:
    whole = len(removed) // LONG_BLOCK * LONG_BLOCK
    p, r = (v[:whole].reshape(-1, LONG_BLOCK) for v in (removed, residual))
    energy, along = np.sum(np.abs(p) ** 2, axis=1), np.sum(p.conj() * r, axis=1)
    explained = np.sum(np.abs(along) ** 2 / np.where(energy > 0, energy, 1))
    return float(explained / (np.vdot(r, r).real or 1))


def _peak_share(removed: np.ndarray, residual: np.ndarray) -> float:
    """Among the samples at which the transmitter is on."""
    level = np.convolve(np.abs(removed) ** 2, np.ones(BLOCK), "same")
    on = level > 0.01 * level.mean()
    power = np.abs(residual[on][np.argsort(np.abs(removed[on]))]) ** 2
    if len(power) < 2:
        return 0.0
    return max(1 - float(power[: len(power) // 2].mean() / (power.mean() or 1)), 0.0)
