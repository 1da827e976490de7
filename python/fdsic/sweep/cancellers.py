"""The cancellers of a sweep, ours or a user's function, and the one way that all are scored."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.calibrators import BASELINES, open_calibrator
from fdsic_core.errors import InputError
from fdsic_core.measurement import scoring
from fdsic_core.measurement.power import cancellation_db
from fdsic_core.offline import cancel

from .captures import Capture


class Model:
    """A model file, a shipped model or a baseline."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.calibrated = scoring.cold(open_calibrator(name))

    def streamed(self, capture: Capture) -> np.ndarray:
        # The tracker would take over from a baseline, and be scored under its name.
        options: dict[str, Any] = {
            "delay": 0,
            "model": self.name,
            "track": self.name not in BASELINES,
        }
        with warnings.catch_warnings(action="ignore"):  # passing rx through scores 0 dB
            return cancel(capture.tx, capture.rx, capture.rate_hz, **options)


class Function:
    """`FILE.py:NAME` or `MODULE:NAME`. It gets copies, so it cannot change what is scored."""

    def __init__(self, name: str, calibrating: bool) -> None:
        self.name = name
        source, _, attribute = name.rpartition(":")
        module = self._guarded(_load, source)
        self._function = getattr(module, attribute, None)
        if not callable(self._function):
            raise InputError(f"{source} has no function {attribute}")
        options = {"calibrate": (0, 1)} if calibrating else {}
        try:
            inspect.signature(self._function).bind("tx", "rx", **options)
        except TypeError:
            wanted = "(tx, rx, calibrate)" if calibrating else "(tx, rx)"
            raise InputError(f"for this sweep, {name} has to take {wanted}") from None

    def streamed(self, capture: Capture) -> np.ndarray:
        return self._call(capture.tx, capture.rx)

    def calibrated(self, tx: np.ndarray, rx: np.ndarray, start: int, length: int) -> np.ndarray:
        """It is shown zeros for rx outside the interval, so there it gives minus its prediction."""
        shown = np.zeros_like(rx)
        shown[start : start + length] = rx[start : start + length]
        span = scoring.scored(len(rx))
        return rx[span] + self._call(tx, shown, calibrate=(start, length))[span]

    def _call(self, tx: np.ndarray, rx: np.ndarray, **options: Any) -> np.ndarray:
        assert self._function
        out = np.asarray(self._guarded(self._function, tx.copy(), rx.copy(), **options))
        if out.shape != rx.shape or out.dtype.kind not in "fc":
            raise InputError(
                f"{self.name} has to return one sample for each of rx's {len(rx):,}; "
                f"it gave {out.dtype} of shape {out.shape}"
            )
        return out

    def _guarded(self, function: Callable[..., Any], *values: Any, **options: Any) -> Any:
        try:
            return function(*values, **options)
        except Exception as error:
            # The user's own code is at fault, so they need to see where.
            traceback.print_exception(type(error), error, error.__traceback__)
            raise InputError(f"{self.name} failed: {type(error).__name__}: {error}") from error


def _load(source: str) -> Any:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(os.path.expanduser(source)).resolve()
    sys.path.append(str(path.parent))  # for the files beside it
    spec = importlib.util.spec_from_file_location(f"fdsic_sweep_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def open_canceller(name: str, calibrating: bool) -> Model | Function:
    source, _, function = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"name the function in {name}, as in {name}:cancel")
    if source.endswith(".py") and not os.path.isfile(os.path.expanduser(source)):
        raise InputError(f"{source}: no such file")
    if source and function.isidentifier() and not os.path.exists(name):
        return Function(name, calibrating)
    return Model(name)


def score(canceller: Model | Function, capture: Capture, calibration: int | None) -> float:
    """Cancellation in dB over the last fifth: streaming, or from calibrations of that length."""
    try:
        scoring.intervals(len(capture.rx), calibration)
    except InputError:
        raise InputError(
            f"{capture.name} gives {len(capture.rx):,} samples, too few to calibrate on "
            f"{calibration or 'them'} and score the last fifth; see --samples"
        ) from None
    if calibration:
        return scoring.score(canceller.calibrated, capture.tx, capture.rx, calibration)
    span = scoring.scored(len(capture.rx))
    return cancellation_db(capture.rx[span], canceller.streamed(capture)[span])
