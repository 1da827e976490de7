"""Calibrates the paths from several transmitters into one receiver.

One solve finds the echoes of them all. Where that leaves more than noise, each transmitter's own
model is then shown rx less what the others predict.
"""

import contextlib
import copy
import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fdsic_core.calibrators import ModelChoice, open_calibrator
from fdsic_core.errors import InputError
from fdsic_core.filters.filter import Calibrator, Filter, NoFilterError
from fdsic_core.filters.window import Window, estimate_alpha
from fdsic_core.prior import blending, coordinates, gram, saved
from fdsic_core.prior.room_finder import RoomFinder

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
        rx = (windows[0].rx * windows[0].alpha).astype(complex)
        for window in windows:  # a broken sample of any tx spoils the others' rows too
            broken = ~(abs(window.tx) <= 1e3 * window.tx_power**0.5)
            rx[gram.widen(broken, window.margin)[window.margin :][: len(rx)]] = np.nan
        room = self._room.fit(windows)
        predictions = np.array([_predict(self._known.get(a), w) for a, w in enumerate(windows)])
        if room and room.residual < np.mean(abs(rx - predictions.sum(axis=0))[room.rows] ** 2):
            for a, share in enumerate(room.shares):
                if share:
                    predictions[a] = _predict(blending.alone(room, share), windows[a])

        def answer(model: Any, a: int) -> Filter:
            window = _with_rx(windows[a], rx - predictions.sum(axis=0) + predictions[a])
            if hasattr(model, "refine"):
                return model.refine(window, room, a)
            return model.calibrate(window)

        # On copies, so that no model remembers a window twice. Until its own model has seen it,
        # what the room has missed of one transmitter counts as noise for the others.
        for a in range(0 if room and room.is_plain else len(windows)):
            with contextlib.suppress(NoFilterError):
                predictions[a] = _predict(answer(copy.deepcopy(self.paths[a]), a), windows[a])
        refusals = []
        for a, window in enumerate(windows):
            try:
                self._known[a] = answer(self.paths[a], a)
            except NoFilterError as refusal:
                refusals.append(refusal)
                known = _predict(self._known.get(a), window)
                if _has_vanished(known, rx - predictions.sum(axis=0) + predictions[a]):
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
        self._room.restore([known and known.share for known in row])

    @functools.cached_property
    def _room(self) -> RoomFinder:
        return copy.copy(getattr(self.paths[0], "room", None)) or RoomFinder()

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
    shape, belief, tx_power, image, share = known
    coefficients = coordinates.to_basis(shape) @ belief.theta[0]
    far = share.far if share else None
    return Filter(coefficients, tx_power, belief.noise[0], image=image, shape=shape, echoes=far)


def _with_rx(window: Window, rx: np.ndarray) -> Window:
    at = window.examples
    alpha = estimate_alpha(window.tx[at + window.margin], rx[at], window.tx_power)
    return replace(window, rx=(rx / alpha).astype(np.complex64), alpha=alpha)


def _predict(f: Filter | None, window: Window) -> np.ndarray:
    return blending.prediction(f, window) if f else np.zeros(len(window.rx), complex)


def _has_vanished(prediction: np.ndarray, rx: np.ndarray) -> bool:
    """True if, beyond chance, rx holds less than half of it. A silent tx shows nothing."""
    if not (usable := np.isfinite(rx)).any():
        return False
    predicted, rx = (v[usable] - v[usable].mean() for v in (prediction, rx))
    energy = np.vdot(predicted, predicted).real
    missing = energy - np.vdot(predicted, rx).real
    return bool(missing > energy / 2 and missing**2 > CERTAIN * energy * np.var(rx) > 0)
