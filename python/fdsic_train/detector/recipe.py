"""Training for the `detector` kind."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fdsic_core.detection import split_complex
from fdsic_core.errors import InputError
from fdsic_core.qpsk import POINTS

from fdsic_train.detector import links
from fdsic_train.detector.network import Estimator, FrameEstimator
from fdsic_train.detector.scenarios import SCENARIOS
from fdsic_train.recipe import Export, Recipe, Step, TrainingConfig, tensors

MAX_ANTENNAS = 16
MAX_PILOTS = 256


@dataclass(frozen=True)
class DetectorConfig(TrainingConfig):
    learning_rate: float = 4e-3
    betas: tuple[float, float] = (0.9, 0.98)
    clip_norm: float = 1.0
    scenario: str = "link"  # or one of the poster's: "scattering", "mobility"
    antennas: int = 1
    pilots: int = 64  # the model serves any number up to this
    snr_db: float = 0.0  # per antenna, in the poster's scenarios; "link" draws its own
    layers: int = 2
    heads: int = 2  # of the attention over pilot samples
    width: int = 24
    components: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(1, "antennas", "layers", "heads", "components")
        self.require_at_least(2, "pilots")
        if self.scenario not in ("link", *SCENARIOS):
            raise InputError(
                f"scenario must be link, {' or '.join(SCENARIOS)}, not {self.scenario!r}"
            )
        if self.antennas > MAX_ANTENNAS or self.pilots > MAX_PILOTS:
            raise InputError(
                f"A detector has at most {MAX_ANTENNAS} antennas and {MAX_PILOTS} pilots, "
                f"not {self.antennas} and {self.pilots}."
            )
        if self.width < 4 or self.width % 4:
            raise InputError(f"width must be a positive multiple of 4, not {self.width}")
        if not -20 <= self.snr_db <= 20:
            raise InputError(f"snr_db must lie between -20 and 20, not {self.snr_db}")


class DetectorRecipe(Recipe[DetectorConfig]):
    draws_ahead = True

    def network(self) -> Estimator:
        c = self.config
        return Estimator(
            c.antennas,
            c.layers,
            c.heads,
            c.width,
            c.components,
            ordered=c.scenario == "mobility",
            spatial=c.scenario == "scattering",
            absolute=c.scenario != "link",
        )

    def draw(self, step: Step) -> list[np.ndarray]:
        """Pilots and received samples, and in the poster's scenarios the exact log posteriors."""
        c = self.config
        if c.scenario == "link":
            pilots, later = links.draw(step.rng, step.batch_size, c.pilots, 8, c.antennas)
            return [split_complex(pilots), split_complex(later * POINTS[0])]
        scenario = SCENARIOS[c.scenario](c.pilots, c.antennas, c.snr_db)
        problems = scenario.draw(step.rng, step.batch_size)
        samples = map(split_complex, (problems.pilots, problems.received[:, :, None]))
        return [*samples, scenario.bayesian_mixture(problems).astype(np.float32)]

    def loss(self, network: Any, step: Step) -> tuple[torch.Tensor, Mapping[str, Any]]:
        # The networks are small and the log likelihoods need float32, so there is no autocast.
        if self.config.scenario == "link":
            return self._link_loss(network, step)
        return self._scenario_loss(network, step)

    def _scenario_loss(self, network: Any, step: Step) -> tuple[torch.Tensor, Mapping[str, Any]]:
        """Cross-entropy, with the sent symbol averaged out under its exact posterior.

        That has the same expectation as the plain loss, and far less noise in its gradient.
        """
        pilots, received, exact = tensors(step.drawn, step.device)
        scores = network(pilots, received)
        loss = -(exact.exp() * scores[..., 0].log_softmax(-1)).sum(-1).mean()
        return loss, {"excess_nats": loss.detach() + (exact.exp() * exact).sum(-1).mean()}

    def _link_loss(self, network: Any, step: Step) -> tuple[torch.Tensor, Mapping[str, Any]]:
        """Cross-entropy plus the received sample's own negative log likelihood.

        Above 12 dB a symbol is almost never in doubt, so cross-entropy alone would leave the size
        of the soft bits untrained there. By symmetry every query may carry symbol 0.
        """
        scores = network(*tensors(step.drawn, step.device))
        cross_entropy = -scores.log_softmax(-2)[:, :, 0].mean()
        # One pilot says nothing of the noise, and the rare misses there swamp the gradient.
        surprise = -scores[:, :, 0].clamp_min(-50).mean() / self.config.antennas
        return cross_entropy + 0.05 * surprise, {"cross_entropy_nats": cross_entropy.detach()}

    def export(self, network: Any) -> Export:
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(2, 8, 2 * self.config.antennas, generator=generator)
        return Export(
            FrameEstimator(network),
            {"pilots": 1 + 0.5 * noise[:, :5], "data": noise[:, 5:].clone()},
            ("posterior",),
            {"pilots": {0: "frames", 1: "pilot_count"}, "data": {0: "frames", 1: "data_count"}},
        )


_POSTER = DetectorConfig(antennas=4, pilots=16, heads=8, width=48, components=4, batch_size=32)

RECIPE = DetectorRecipe
PRESETS = {
    "detector": DetectorConfig(steps=20000, batch_size=16),
    "detector-scattering": dataclasses.replace(_POSTER, scenario="scattering", steps=6000),
    "detector-mobility": dataclasses.replace(_POSTER, scenario="mobility", steps=6000),
}
