"""The model's answer to a window. docs/blocks.md lists the fields of both messages."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fdsic_core import blas
from fdsic_core.calibrators import ModelChoice
from fdsic_core.filters.filter import Filter, NoFilterError
from fdsic_core.filters.fir_bank import FirBank
from fdsic_core.filters.window import Window
from fdsic_core.joint import JointCalibrator

Fields = dict[str, Any]


class Answerer:
    """One receiver's model. Nothing that it raises gets out, since the stream waits for it."""

    def __init__(self, model: ModelChoice | JointCalibrator = None) -> None:
        self.joint = model if isinstance(model, JointCalibrator) else JointCalibrator(model)

    def answer(self, window: Fields) -> Fields:
        """A filter, or the reason that there is none."""
        try:
            answer = self._calibrate(window)
        except NoFilterError as error:
            answer = {"reason": str(error)}
        except BaseException as error:
            reason = f"the model failed with {type(error).__name__}: {error}"
            answer = {"reason": reason, "failed": True}
        return reply(window, answer)

    def prepare(self) -> None:
        """Call it once an answer is on its way. The next window will report a failure."""
        with contextlib.suppress(BaseException), blas.one_thread():
            self.joint.prepare()

    def _calibrate(self, message: Fields) -> Fields:
        with blas.one_thread():
            filters = self.joint.calibrate(read_windows(message))
        paths = [(f, FirBank.of(f)) if f else None for f in filters]
        return filter_fields(paths, message.get("automatic", False))


def reply(window: Fields, answer: Fields) -> Fields:
    return answer | {key: window[key] for key in ("id", "due") if key in window}


def read_window(message: Fields) -> Window:
    if missing := [name for name in ("tx", "rx", "examples") if name not in message]:
        raise ValueError(
            f"the window has no {missing[0]}; it must come from calibration_capture through "
            "stride_decimator and alpha_normalizer"
        )
    names = ("tx", "rx", "tx_power", "examples", "stride", "alpha", "start")
    given: Fields = {name: message.get(name) for name in names}
    given |= {
        side: message[f"tx_{side}"] for side in ("before", "after") if f"tx_{side}" in message
    }
    return Window(**given)


def read_windows(message: Fields) -> list[Window]:
    """One for each transmitter, with the same rx."""
    whole, powers = read_window(message), message.get("tx_powers", ())
    if len(powers) < 2:
        return [whole]
    parts = (np.split(part, len(powers)) for part in (whole.tx, whole.before, whole.after))
    return [
        replace(whole, tx=tx, before=before, after=after, tx_power=float(power))
        for tx, before, after, power in zip(*parts, powers, strict=True)
    ]


def filter_fields(paths: Sequence[tuple[Filter, FirBank] | None], automatic: bool) -> Fields:
    """One for each transmitter: None where there is no filter."""
    filters, banks = zip(*filter(None, paths), strict=True)
    own_errors = [float(f.expected_error) for f in filters]
    shared = {
        "dc": sum(bank.dc for bank in banks),
        "predicted_residual": float(max(f.predicted_residual for f in filters)),
        "expected_error": sum(own_errors) if all(own_errors) else 0.0,
        "automatic": automatic,
        "linear": not any(
            f.echoes or f.coefficients[2 * f.shape.linear_reach + 1 : -1].any() for f in filters
        ),
    }
    own = [path and _path_fields(*path) for path in paths]
    return shared | (own[0] if len(own) == 1 and own[0] else {"paths": own})


def _path_fields(filter_: Filter, bank: FirBank) -> Fields:
    fields: Fields = {
        "mixes": bank.mixes.astype(np.complex64).ravel(),
        "taps": bank.taps.astype(np.complex64).ravel(),
        "image": complex(filter_.image),
        "tx_power": float(filter_.tx_power),
    }
    if filter_.echoes:
        fields["echoes"] = {
            name: value.astype(np.complex64).ravel() if np.ndim(value) else value
            for name, value in vars(filter_.echoes).items()
        }
    return fields
