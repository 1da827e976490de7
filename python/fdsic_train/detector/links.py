"""The family of links that the shipped detector learns from.

Timing and carrier are taken as recovered upstream, up to any fixed gain and phase. What varies
is the SNR, the phase jitter that a carrier loop leaves, and how impulsive the noise is: what a
canceller leaves behind follows the transmitter's envelope.
"""

import numpy as np

from fdsic_train.detector.priors import complex_normal

SNR_DB = (-10.0, 32.0)
IMPULSIVE_SHARE = 0.15
JITTER_RAD = 0.15  # the largest standard deviation


def draw(
    rng: np.random.Generator, count: int, pilots: int, queries: int, antennas: int
) -> tuple[np.ndarray, np.ndarray]:
    """De-rotated pilots, (count, pilots, antennas), and for each of them `queries` later samples,
    (count, pilots, queries, antennas), de-rotated too."""

    def uniform(low: float = 0, high: float = 1) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, 1, 1))

    shape = (count, pilots, 1 + queries)
    channel = complex_normal(rng, count, 1, 1, antennas)
    channel /= np.sqrt(np.mean(abs(channel) ** 2, -1, keepdims=True))
    noise_power = 10 ** (-uniform(*SNR_DB) / 10)
    # A loop's jitter shrinks with the noise, and half the links have none to speak of.
    jitter = np.minimum(JITTER_RAD, 0.5 * noise_power**0.5) * uniform(-1, 1).clip(0)
    turn = np.exp(1j * (jitter * rng.standard_normal((*shape, 1))).astype(np.float32))
    spread = 1.5 * (uniform() < IMPULSIVE_SHARE) * uniform(0.5, 1)  # of the noise's log power
    envelope = np.exp(spread * rng.standard_normal((*shape, 1)) - spread**2 / 2)
    noise = np.sqrt(noise_power * envelope) * complex_normal(rng, *shape, antennas)
    samples = channel * turn + noise
    return samples[:, :, 0], samples[:, :, 1:]
