"""The poster's two scenarios, and the estimators that the transformer is held against."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from fdsic_core.qpsk import POINTS
from scipy.special import log_softmax, logsumexp

from fdsic_train.detector import priors
from fdsic_train.detector.priors import Gaussian, OneRay, complex_normal

SPEEDS_M_PER_S = (5, 15, 30)


class Problems(NamedTuple):
    """`received[:, k]` carries `symbols[:, k]` and directly follows `pilots[:, : k + 1]`."""

    pilots: np.ndarray  # (B, N, antennas), de-rotated
    received: np.ndarray  # (B, N, antennas)
    symbols: np.ndarray  # (B, N) indices into POINTS


@dataclass(frozen=True)
class Scenario:
    """A hierarchical prior: one of `contexts`, all equally likely, then a channel from it.

    Every estimator returns log posteriors, (B, N, 4).
    """

    contexts: dict[str, Gaussian | OneRay]
    noise_power: float

    def draw(self, rng: np.random.Generator, count: int, context: str | None = None) -> Problems:
        chosen = [self.contexts[context]] if context else list(self.contexts.values())
        shares = rng.multinomial(count, np.full(len(chosen), 1 / len(chosen)))
        channel = np.concatenate([p.draw(rng, n) for p, n in zip(chosen, shares, strict=True)])
        samples = channel + self.noise_power**0.5 * complex_normal(rng, *channel.shape)
        symbols = rng.integers(len(POINTS), size=(count, channel.shape[1] - 1))
        return Problems(samples[:, :-1], samples[:, 1:] * POINTS[symbols, None], symbols)

    def bayesian_mixture(self, problems: Problems) -> np.ndarray:
        """The exact posterior when the context is hidden. Nothing does better on average."""
        joints = [
            prior.log_joint(problems.pilots, problems.received, self.noise_power)
            for prior in self.contexts.values()
        ]
        return log_softmax(logsumexp(joints, axis=0), axis=-1)

    def true_posterior(self, problems: Problems, context: str) -> np.ndarray:
        """The exact posterior when the context is known."""
        alone = Scenario({context: self.contexts[context]}, self.noise_power)
        return alone.bayesian_mixture(problems)

    def genie_lmmse(self, problems: Problems, context: str) -> np.ndarray:
        """LMMSE with the true context's covariance."""
        return self._lmmse(self.contexts[context].second_moments(), problems)

    def unaware_lmmse(self, problems: Problems, plug_in: bool = False) -> np.ndarray:
        """LMMSE with the covariance averaged over the contexts."""
        moments = [prior.second_moments() for prior in self.contexts.values()]
        # Contexts differ in time or in space, never both, so the mean is still a product.
        time = np.mean([m.time for m in moments], axis=0)
        space = np.mean([m.space for m in moments], axis=0)
        return self._lmmse(Gaussian(time, space), problems, plug_in)

    def _lmmse(self, prior: Gaussian, problems: Problems, plug_in: bool = False) -> np.ndarray:
        joint = prior.log_joint(problems.pilots, problems.received, self.noise_power, plug_in)
        return log_softmax(joint, axis=-1)


def scattering(pilots: int, antennas: int, snr_db: float) -> Scenario:
    """Scenario 1. The SNR is per antenna, and the channel has unit power."""
    contexts: dict[str, Gaussian | OneRay] = {
        "line of sight": OneRay(pilots + 1, antennas),
        "rich scattering": priors.rich_scattering(pilots + 1, antennas),
    }
    return Scenario(contexts, 10 ** (-snr_db / 10))


def mobility(pilots: int, antennas: int, snr_db: float) -> Scenario:
    """Scenario 2."""
    return Scenario(
        {f"{speed} m/s": priors.clarke(pilots + 1, antennas, speed) for speed in SPEEDS_M_PER_S},
        10 ** (-snr_db / 10),
    )


SCENARIOS = {"scattering": scattering, "mobility": mobility}
