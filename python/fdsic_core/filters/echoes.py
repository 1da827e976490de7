"""The long part of a filter: one amplifier, heard through the whole room.

With x = tx / sqrt(tx_power), z = x + image·x*, h[n] = z(n + 1/2) and t = `envelope`,

    whole = z·p(t(z)) + memory terms,   half = h·q(t(h))
    y = taps[0] ∗ whole + taps[1] ∗ half,   rx = y + rx_image·y*

`lib/kernel/basis/amplifier.cc` forms the same signals at the sample rate; a test pins the two.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

EARLY_TAPS, TAPS = 96, 640  # the lags run from −96 to 543
POWERS, MEMORY_TERMS = 8, 8  # of t in each polynomial, from t⁰; and of `memory_terms`
BEFORE, AFTER = 560, 112  # tx samples that a prediction may read on each side of its own

# Half of a Kaiser-windowed sinc that interpolates half a sample.
_HALF_SAMPLE = np.array([0.6332, -0.2022, 0.1111, -0.0693, 0.0446, -0.0283, 0.0172, -0.0095], "f")
_INTERPOLATOR = np.r_[_HALF_SAMPLE[::-1], _HALF_SAMPLE]


def envelope(z: np.ndarray) -> np.ndarray:
    """Bounded, so that a peak that was never seen cannot explode; near 0 at the usual level."""
    return 8.4 * (0.621 - 2 / (abs(z) + 2))


def sampling_phases(x: np.ndarray, image: complex) -> np.ndarray:
    """z and h, (2, n). x is taken to be periodic."""
    z, reach = x + image * x.conj(), len(_HALF_SAMPLE)
    around = np.concatenate([z[1 - reach :], z, z[:reach]])
    return np.stack([z, np.convolve(around, _INTERPOLATOR, "valid")])


def memory_terms(z: np.ndarray) -> np.ndarray:
    """(MEMORY_TERMS, n): the gain follows the neighbours' envelope, and theirs follows ours."""
    t = envelope(z)
    levels, carriers = (np.concatenate([v[-2:], v, v[:2]]) for v in (t, z))

    def at(v: np.ndarray, shift: int) -> np.ndarray:
        return v[2 + shift : 2 + shift + len(z)]

    own = [z * (at(levels, k) - t) for k in (-1, 1, -2, 2)]
    return np.array(own + [at(carriers, k) * u for k in (-1, 1) for u in (at(levels, k), t)])


@dataclass(frozen=True)
class Echoes:
    taps: np.ndarray  # (2, TAPS)
    curves: np.ndarray  # (2, POWERS): p and q
    memory: np.ndarray  # (MEMORY_TERMS,)
    image: complex
    rx_image: complex
    tx_power: float

    def scaled(self, gain: complex) -> "Echoes":
        """For an rx that is `gain` times as large."""
        turn = complex(np.exp(2j * np.angle(gain)))
        return replace(self, taps=self.taps * gain, rx_image=self.rx_image * turn)

    def predict(self, tx: np.ndarray) -> np.ndarray:
        """The interference under aligned tx: (n,) → (n,). The plain reference for the kernel."""
        size = fft.next_fast_len(len(tx) + BEFORE + AFTER)
        x = np.pad(tx, (0, size - len(tx))) / self.tx_power**0.5
        phases = sampling_phases(x, self.image)
        sent = np.zeros_like(phases)
        level = envelope(phases)
        for weights in self.curves.T[::-1].astype(sent.dtype):
            sent *= level
            sent += weights[:, None]
        sent *= phases
        sent[0] += self.memory.astype(sent.dtype) @ memory_terms(phases[0])
        heard = fft.ifft(np.sum(fft.fft(sent) * fft.fft(self.taps.astype(sent.dtype), size), 0))
        heard = heard[EARLY_TAPS : EARLY_TAPS + len(tx)]
        return heard + self.rx_image * heard.conj()
