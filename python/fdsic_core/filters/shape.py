"""A filter's shape: its branches, the lags of each, and the tx that it reads around a sample."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.filters import basis

MAX_MARGIN = 512


@dataclass(frozen=True)
class Shape:
    """Each branch of `basis.signals` has taps from −reach to +reach.

    Coefficients run branch by branch and lag by lag, and DC comes last.
    """

    linear_reach: int
    distortion_reach: int  # of the image and amplitude branches
    memory_reach: int  # of the envelope-memory branches
    margin: int  # tx samples that a prediction may read on each side of its own

    def __post_init__(self) -> None:
        linear, distortion, memory, margin = values = dataclasses.astuple(self)
        if any(type(value) is not int for value in values) or not (
            0 <= memory <= distortion <= linear - basis.REACH
            and linear + basis.REACH <= margin <= MAX_MARGIN
        ):
            raise InputError(
                f"A filter needs whole numbers with 0 ≤ memory_reach ≤ distortion_reach ≤ "
                f"linear_reach − {basis.REACH} and linear_reach + {basis.REACH} ≤ margin ≤ "
                f"{MAX_MARGIN}, not {self}."
            )

    @classmethod
    def stated(cls, settings: Mapping[str, Any]) -> "Shape":
        """The shape in a file's settings. Release 0.1.0 had one shape, and did not write it."""
        unstated = {"linear_reach": 32, "distortion_reach": 5, "memory_reach": 3, "margin": 48}
        return cls(**{name: settings.get(name, value) for name, value in unstated.items()})

    @cached_property
    def reaches(self) -> tuple[int, ...]:
        distortion = (self.distortion_reach,) * (basis.MEMORY.start - basis.IMAGE)
        return (self.linear_reach, *distortion, *(self.memory_reach,) * len(basis.MEMORY))

    @cached_property
    def lags(self) -> np.ndarray:
        """Of each coefficient; 0 for DC."""
        return np.concatenate([*(np.arange(-reach, reach + 1) for reach in self.reaches), [0]])

    @cached_property
    def branch_of(self) -> np.ndarray:
        """Of each coefficient but DC."""
        return np.repeat(np.arange(basis.BRANCHES), 2 * np.array(self.reaches) + 1)

    @cached_property
    def size(self) -> int:
        return len(self.lags)

    @cached_property
    def _taps(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.branch_of == branch) for branch in range(basis.BRANCHES)]

    def taps(self, branches: int | range) -> np.ndarray:
        """Where a branch's coefficients lie, (taps,); or those of several, (branches, taps)."""
        if isinstance(branches, range):
            return np.array(self._taps[branches.start : branches.stop])
        return self._taps[branches]

    @property
    def centre(self) -> int:
        """The linear tap at lag 0."""
        return self.linear_reach

    def features(self, x: np.ndarray) -> np.ndarray:
        """The design matrix: (..., n + 2·margin) unit-power tx → (..., n, size)."""
        n, signals = x.shape[-1] - 2 * self.margin, basis.signals(x)
        starts = self.margin - basis.REACH - self.lags
        columns = [signals[..., b, starts[i] : starts[i] + n] for i, b in enumerate(self.branch_of)]
        return np.stack([*columns, np.ones_like(columns[0])], axis=-1)


# The largest that the C++ blocks capture and run, and that of every filter that names no other.
DEFAULT_SHAPE = Shape(linear_reach=32, distortion_reach=5, memory_reach=3, margin=48)
