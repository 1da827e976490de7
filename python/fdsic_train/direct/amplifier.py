"""Appendix B: the tasks built on OpenDPD's DPA_200MHz amplifier (Wu et al., ISCAS 2024)."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.paper.polynomial import MemoryPolynomial, apply, ridge
from fdsic_core.paper.tokens import tap_windows
from fdsic_core.recordings import load_public
from fdsic_core.signals.impairments import amplitude, phasor, white_noise
from scipy import fft

from fdsic_train.direct.episodes import Episodes

POLYNOMIAL = MemoryPolynomial(order=9, taps=5)  # the paper's (P, M) = (9, 4)
DRIFT = 0.1  # σ_a
BANDWIDTH = 0.25  # 200 MHz at 800 MS/s
STRIDE = 4
OFDM_SIZE = 2560  # the data set's own FFT


@functools.cache
def measured(split: str) -> tuple[np.ndarray, np.ndarray]:
    """The amplifier's input and output in "train", "val" or "test"."""
    capture = load_public("DPA_200MHz", split)
    return capture.tx.astype(complex), capture.rx.astype(complex)


def regression(polynomial: MemoryPolynomial, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Φ and y over the samples whose whole window was recorded."""
    x, y = measured(split)
    positions = np.arange(polynomial.taps - 1, len(x))
    return polynomial.features(x, positions), y[positions]


@functools.cache
def reference(polynomial: MemoryPolynomial = POLYNOMIAL) -> np.ndarray:
    """a*: ordinary least squares on the training split (B.1)."""
    return ridge(*regression(polynomial, "train"), 0.0)


@dataclass(frozen=True)
class Drift:
    """B.2: Gaussian drift of the coefficients about a*, with Table 2's powers."""

    taps: int
    tx_power: float = 0.1
    noise_power: float = 1e-2
    ofdm: bool = False

    def draw(self, rng: np.random.Generator, batch: int, examples: int, queries: int) -> Episodes:
        a = reference() * (1 + DRIFT * white_noise(rng, (batch, POLYNOMIAL.size)))
        count = examples + queries
        if self.ofdm:
            windows = _ofdm_windows(rng, batch, count, self.taps)
        else:
            windows = white_noise(rng, (batch, count, self.taps))
        clean = apply(self.features(windows), a.astype(np.complex64))
        rx = clean + math.sqrt(self.noise) * white_noise(rng, clean.shape)
        k = examples
        return Episodes(windows[:, :k], rx[:, :k], windows[:, k:], rx[:, k:], clean[:, k:])

    def features(self, windows: np.ndarray) -> np.ndarray:
        """Φ on an episode's scale, where everything is divided by the RMS of tx."""
        rms = math.sqrt(self.tx_power)
        return POLYNOMIAL.terms(rms * windows[..., : POLYNOMIAL.taps]) / rms

    @property
    def noise(self) -> float:
        """σ_w² on an episode's scale."""
        return self.noise_power / self.tx_power


def _ofdm_windows(rng: np.random.Generator, batch: int, count: int, taps: int) -> np.ndarray:
    """Windows from random places in one QPSK symbol an episode, with the data set's carriers."""
    occupied = np.abs(fft.fftfreq(OFDM_SIZE)) < BANDWIDTH / 2
    symbols = phasor(np.pi / 2 * (rng.integers(4, size=(batch, OFDM_SIZE)) + 0.5))
    x = fft.ifft(symbols * occupied, norm="forward") / math.sqrt(occupied.sum())
    return tap_windows(
        x.astype(np.complex64), rng.integers(OFDM_SIZE, size=(batch, count)), 0, taps
    )


CHANNEL_TAPS = 10
RICIAN_K = 10.0
_PROFILE = np.exp(-0.5 * np.arange(CHANNEL_TAPS))
CHANNEL_MEAN = math.sqrt(RICIAN_K / (RICIAN_K + 1)) * np.eye(CHANNEL_TAPS)[0]
CHANNEL_VARIANCE = _PROFILE / _PROFILE.sum() / (RICIAN_K + 1)
SNR_RANGE_DB = (-10.0, 20.0)


@dataclass(frozen=True)
class RicianEpisodes(Episodes):
    """With what only a genie or a baseline is told."""

    positions: np.ndarray  # (batch, K + Q) in the recording
    direct: np.ndarray  # (batch, 1) c1
    image: np.ndarray  # (batch, 1) c2
    noise: np.ndarray  # (batch,) σ_w²


class Rician:
    """B.3: measured samples through a Rician channel, I/Q imbalance and noise."""

    def __init__(self, taps: int, split: str) -> None:
        self.taps, self.margin = taps, DEFAULT_SHAPE.margin  # so that any calibrator can be tried
        tx_rms, rx_rms = (math.sqrt(np.mean(np.abs(v) ** 2)) for v in measured("train"))
        x, y = measured(split)
        self.tx, self.output = (x / tx_rms).astype(np.complex64), (y / rx_rms).astype(np.complex64)
        orders, _ = POLYNOMIAL.orders_and_lags()
        self.amplifier = reference() * tx_rms**orders / rx_rms  # a* on an episode's scale

    def draw(
        self, rng: np.random.Generator, batch: int, examples: int, queries: int
    ) -> RicianEpisodes:
        scatter = np.sqrt(CHANNEL_VARIANCE) * white_noise(rng, (batch, CHANNEL_TAPS))
        gain_db, phase_deg = (
            rng.uniform(low, high, (batch, 1)) * rng.choice([-1, 1], (batch, 1))
            for low, high in ((0.5, 3.0), (1.0, 5.0))
        )
        imbalance = amplitude(gain_db) * phasor(np.radians(phase_deg))
        direct, image = (1 + imbalance) / 2, (1 - imbalance) / 2

        # Examples are a stride apart. Queries come from the rest of the recording.
        span = STRIDE * examples + 2 * self.taps
        spare = len(self.tx) - 2 * self.margin - span
        start, elsewhere = (
            self.margin + rng.integers(spare, size=(batch, n)) for n in (1, queries)
        )
        context = start + self.taps + STRIDE * np.arange(examples)
        positions = np.concatenate([context, elsewhere + span * (elsewhere >= start)], 1)

        y = apply(self.output_windows(positions), CHANNEL_MEAN + scatter)
        clean = direct * y + image * y.conj()
        # One SNR from each of `batch` equal slices of the range: the same law, with less variance.
        snr_db = np.interp(
            (rng.permutation(batch) + rng.random(batch)) / batch, (0, 1), SNR_RANGE_DB
        )
        noise = np.mean(np.abs(clean) ** 2, 1) / 10 ** (snr_db / 10)
        rx = clean + np.sqrt(noise)[:, None] * white_noise(rng, clean.shape)
        windows, k = tap_windows(self.tx, positions, 0, self.taps), examples
        parts = windows[:, :k], rx[:, :k], windows[:, k:], rx[:, k:], clean[:, k:]
        return RicianEpisodes(*parts, positions, direct, image, noise)

    def output_windows(self, positions: np.ndarray) -> np.ndarray:
        """What the amplifier really put out, at each of the channel's lags."""
        return tap_windows(self.output, positions, 0, CHANNEL_TAPS)
