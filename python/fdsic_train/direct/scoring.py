"""Score exported models on episodes, through the same code that cancels with them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core import model_file
from fdsic_core.paper.direct import DirectCalibrator

from fdsic_train.direct.episodes import Episodes

EXAMPLES = (1, 2, 4, 8, 16, 32, 64, 128)


class Scored:
    def __init__(self, path: Path) -> None:
        self.calibrator = DirectCalibrator(model_file.load(path, "direct"))
        self.taps, self.first_lag = self.calibrator.taps, self.calibrator.first_lag

    def predict(self, episodes: Episodes) -> np.ndarray:
        rows = zip(episodes.context, episodes.rx, episodes.queries, strict=True)
        return np.stack([self.calibrator.condition(x, y)(queries) for x, y, queries in rows])

    @property
    def facts(self) -> dict[str, Any]:
        return {
            k: self.calibrator.model.training[k] for k in ("parameters", "steps", "cpu_seconds")
        }


def mean_db(ratios: np.ndarray) -> float:
    return 10 * math.log10(np.mean(ratios))


def examples_to_reach(level_db: float, examples: Sequence[int], curve: Sequence[float]) -> float:
    """Where a curve first falls to the level, interpolated in log K; infinite if it never does."""
    for index, value in enumerate(curve):
        if value <= level_db:
            if index == 0:
                return examples[0]
            share = (curve[index - 1] - level_db) / (curve[index - 1] - value)
            return examples[index - 1] * (examples[index] / examples[index - 1]) ** share
    return math.inf
