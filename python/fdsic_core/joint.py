"""Calibrates the paths from several transmitters into one receiver, with a model for each.

What the known filters leave of rx is divided among the transmitters. Each model is then shown rx
less what the others predict, twice over: the first time, what the division has missed of the others
still counts as noise.
"""

import contextlib
import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fdsic_core.calibrators import ModelChoice, open_calibrator
from fdsic_core.errors import InputError
from fdsic_core.filters import basis
from fdsic_core.filters.filter import Calibrator, Filter, NoFilterError
from fdsic_core.filters.window import Window, estimate_alpha
from fdsic_core.prior import coordinates, gram, saved
from fdsic_core.prior.division import Division

CERTAIN = 25  # squared standard deviations


class JointCalibrator:
    """One receiver's. `paths` holds a calibrator for each transmitter that has been seen."""

    def __init__(self, model: ModelChoice = None) -> None:
        self.paths: list[Calibrator] = [open_calibrator(model)]
        self._known: dict[int, Filter] = {}  # stands in where a window teaches nothing

    def calibrate(self, windows: Sequence[Window]) -> list[Filter | None]:
        """A window for each transmitter, all of the same rx. None where nothing is known."""
        if len(windows) == 1:
            return [self.paths[0].calibrate(windows[0])]
        self._widen(len(windows))
        rx = windows[0].rx * windows[0].alpha
        predictions = np.array([_predict(self._known.get(a), w) for a, w in enumerate(windows)])
        division = Division(windows, rx - predictions.sum(axis=0))
        rx = np.where(division.usable, rx, np.nan)

        def targets() -> Iterator[tuple[int, Window]]:
            """Each is formed once the last has been answered."""
            predictions[:] += division.shares(rx - predictions.sum(axis=0))
            for a, window in enumerate(windows):
                yield a, _with_rx(window, rx - predictions.sum(axis=0) + predictions[a])

        for a, window in targets():  # on copies, so that no model remembers a window twice
            with contextlib.suppress(NoFilterError):
                predictions[a] = _predict(copy.deepcopy(self.paths[a]).calibrate(window), window)
        refusals = []
        for a, window in targets():
            try:
                self._known[a] = self.paths[a].calibrate(window)
            except NoFilterError as refusal:
                refusals.append(refusal)
                if _has_vanished(_predict(self._known.get(a), window), window):
                    del self._known[a]
            predictions[a] = _predict(self._known.get(a), window)
        if len(refusals) == len(windows):
            raise refusals[0]
        return [self._known.get(a) for a in range(len(windows))]

    def prepare(self) -> None:
        for path in self.paths:
            if prepare := getattr(path, "prepare", None):
                prepare()

    def known(self) -> list[saved.Known | None]:
        return [model.known() for model in self._remembering()]

    def restore(self, row: Sequence[saved.Known | None], path: str | os.PathLike[str]) -> None:
        self._widen(len(row))
        for model, known in zip(self._remembering(), row, strict=False):
            model.restore(known, path)
        self._known = {a: _filter_of(known) for a, known in enumerate(row) if known}

    def _widen(self, transmitters: int) -> None:
        while len(self.paths) < transmitters:
            self.paths.append(copy.deepcopy(self.paths[0]))
            if forget := getattr(self.paths[-1], "forget", None):
                forget()

    def _remembering(self) -> list[Any]:
        if not hasattr(self.paths[0], "known"):
            raise InputError("this model keeps no calibration; only one of the prior kind does")
        return self.paths


def save(path: str | os.PathLike[str], receivers: Sequence[JointCalibrator]) -> None:
    """Write what is known of every path, for `load` to start from."""
    saved.write(path, [joint.known() for joint in receivers])


def load(
    path: str | os.PathLike[str], receivers: Sequence[JointCalibrator], transmitters: int
) -> None:
    for joint, row in zip(receivers, saved.read(path, len(receivers), transmitters), strict=True):
        joint.restore(row, path)


def _filter_of(known: saved.Known) -> Filter:
    shape, belief, tx_power, image = known
    coefficients = coordinates.to_basis(shape) @ belief.theta[0]
    return Filter(coefficients, tx_power, float(belief.noise[0]), image=image, shape=shape)


def _with_rx(window: Window, rx: np.ndarray) -> Window:
    at = window.examples
    alpha = estimate_alpha(window.tx[at + window.margin], rx[at], window.tx_power)
    return replace(window, rx=(rx / alpha).astype(np.complex64), alpha=alpha)


@np.errstate(all="ignore")
def _predict(f: Filter | None, window: Window) -> np.ndarray:
    if f is None:
        return np.zeros(len(window.rx), complex)
    x = window.with_margin(f.shape.margin).tx / np.float32(f.tx_power**0.5)
    x[~(abs(x) < 1e3)] = 0  # those rows are not used
    taps = f.coefficients.astype(np.complex64)
    signals = basis.signals(x + np.complex64(f.image) * x.conj())
    return gram.predict(f.shape, signals, taps).astype(complex) + taps[-1]


def _has_vanished(prediction: np.ndarray, window: Window) -> bool:
    """True if, beyond chance, rx holds less than half of it. A silent tx shows nothing."""
    usable = np.isfinite(window.rx)
    predicted, rx = (v[usable] - v[usable].mean() for v in (prediction, window.rx * window.alpha))
    energy = np.vdot(predicted, predicted).real
    missing = energy - np.vdot(predicted, rx).real
    return bool(missing > energy / 2 and missing**2 > CERTAIN * energy * np.var(rx) > 0)
