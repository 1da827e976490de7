"""Calibrates the paths from several transmitters into one receiver, with a model for each.

Least squares on a short filter for each, all together, divides rx among the transmitters however
alike their signals are. Each model is then shown rx less what the others predict, twice over: the
first time, what that fit has missed of the others still counts as noise.
"""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from fdsic_core.calibrators import ModelChoice, open_calibrator
from fdsic_core.errors import InputError
from fdsic_core.filters import basis
from fdsic_core.filters.filter import Calibrator, Filter, NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE, Shape
from fdsic_core.filters.window import Window, estimate_alpha
from fdsic_core.measurement.levels import finite
from fdsic_core.prior import gram, saved

FEWEST_ROWS, MOST_ROWS = 4, 16  # for each coefficient of the joint fit
RIDGE = 1e-3  # in samples of tx at its usual power


class JointCalibrator:
    """One receiver's. `paths` holds a calibrator for each transmitter that has been seen."""

    def __init__(self, model: ModelChoice = None) -> None:
        self.paths: list[Calibrator] = [open_calibrator(model)]
        self._last: dict[int, Filter] = {}  # stands in for a transmitter that has fallen silent

    def calibrate(self, windows: Sequence[Window]) -> list[Filter | None]:
        """A window for each transmitter, all of the same rx. None where nothing is known."""
        if len(windows) == 1:
            return [self.paths[0].calibrate(windows[0])]
        self.widen(len(windows))
        left = windows[0].rx * windows[0].alpha
        divide = _division(windows, np.isfinite(left))
        predictions = np.zeros((len(windows), len(left)), complex)
        refusals = []
        for final in (False, True):
            predictions += divide(left - predictions.sum(axis=0))
            for index, window in enumerate(windows):
                target = left - predictions.sum(axis=0) + predictions[index]
                # Only the last look goes into a model's memory.
                path = self.paths[index] if final else copy.copy(self.paths[index])
                try:
                    filter_ = path.calibrate(_with_rx(window, target))
                except NoFilterError as refusal:
                    refusals += [refusal] * final
                    if not final:
                        continue
                    if (known := self._last.get(index)) is None:
                        predictions[index] = 0
                        continue
                    filter_ = known
                predictions[index] = _predict(filter_, window)
                if final:
                    self._last[index] = filter_
        if len(refusals) == len(windows):
            raise refusals[0]
        return [self._last.get(index) for index in range(len(windows))]

    def widen(self, transmitters: int) -> None:
        while len(self.paths) < transmitters:
            self.paths.append(copy.copy(self.paths[0]))
            self.paths[-1].forget()

    def prepare(self) -> None:
        for path in self.paths:
            if prepare := getattr(path, "prepare", None):
                prepare()


def save(path: str | os.PathLike[str], receivers: Sequence[JointCalibrator]) -> None:
    """Write what is known of every path, for `load` to start from."""
    saved.write(path, [[model.known() for model in _remembering(joint)] for joint in receivers])


def load(
    path: str | os.PathLike[str], receivers: Sequence[JointCalibrator], transmitters: int
) -> None:
    rows = saved.read(path, len(receivers), transmitters)
    for joint, row in zip(receivers, rows, strict=True):
        joint.widen(transmitters)
        for model, known in zip(_remembering(joint), row, strict=False):
            model.restore(known, path)


def _remembering(joint: JointCalibrator) -> list[Any]:
    if not hasattr(joint.paths[0], "known"):
        raise InputError("this model keeps no calibration; only one of the prior kind does")
    return joint.paths


def _with_rx(window: Window, rx: np.ndarray) -> Window:
    at = window.examples
    alpha = estimate_alpha(window.tx[at + window.margin], rx[at], window.tx_power)
    return replace(window, rx=(rx / alpha).astype(np.complex64), alpha=alpha)


def _signals(window: Window, shape: Shape, tx_power: float, image: complex = 0j) -> np.ndarray:
    x = finite(window.with_margin(shape.margin).tx) / np.float32(tx_power**0.5)
    return basis.signals(x + np.complex64(image) * x.conj())


def _predict(f: Filter, window: Window) -> np.ndarray:
    taps = f.coefficients.astype(np.complex64)
    return gram.predict(f.shape, _signals(window, f.shape, f.tx_power, f.image), taps) + taps[-1]


def _division(windows: Sequence[Window], usable: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The map from rx to each transmitter's share of it, (transmitters, samples)."""
    count, rows = len(windows), np.flatnonzero(usable)
    if not len(rows):
        raise NoFilterError("rx is not finite during the calibration")
    shape = _shape_within(len(rows) // (FEWEST_ROWS * count))
    rows = rows[:: max(len(rows) // (MOST_ROWS * count * shape.size), 1)]
    signals = [_signals(window, shape, window.tx_power or 1) for window in windows]
    design = np.vstack([gram.columns(shape, s, usable, rows)[:-1] for s in signals], dtype=complex)
    design -= design.mean(axis=1, keepdims=True)  # so that the receiver's DC is nobody's
    # The ridge shares equally among transmitters that send the same.
    normal = gram.outer(design) + RIDGE * np.eye(len(design))
    factor = linalg.cho_factor(normal, check_finite=False)

    def divide(rx: np.ndarray) -> np.ndarray:
        weights = linalg.cho_solve(factor, (design @ finite(rx[rows]).conj()).conj())
        paths = zip(signals, weights.reshape(count, -1).astype(np.complex64), strict=True)
        return np.array([gram.predict(shape, *path) for path in paths])

    return divide


def _shape_within(size: int) -> Shape:
    """About a third of the coefficients go to the linear taps."""
    most = DEFAULT_SHAPE
    near = min(size // 40, most.distortion_reach)
    return Shape(min(max(size // 5, near + basis.REACH), most.linear_reach), near, 0, most.margin)
