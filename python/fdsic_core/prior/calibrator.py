"""The `prior` kind at run time: a window in, a filter out, and a memory of the radio between."""

import functools
import math
import os
from collections.abc import Callable

import numpy as np

from fdsic_core import model_file
from fdsic_core.errors import InputError
from fdsic_core.filter import Filter, NoFilterError
from fdsic_core.prior import coordinates as co
from fdsic_core.prior import memory, rounds, saved, tokens
from fdsic_core.prior.atoms import NOISE, TOKENS
from fdsic_core.prior.context import Context, make_context
from fdsic_core.prior.screening import Screened, screen
from fdsic_core.window import Window, active_power

GRAM_ROWS = 256  # from here on, a window's Gram matrix stands for that of later samples
IDLE = 0.02  # tx below this share of its usual power is a gap between bursts
WORST_MISFIT = 0.25  # of the predicted interference; a filter less sure than this is withheld
LEAST_EVIDENCE = 10.0  # log odds of the fit against "rx has nothing to do with tx"


class PriorCalibrator:
    """Calibrates one radio. Each window starts from what the earlier ones taught."""

    def __init__(self, model: model_file.Model | str | os.PathLike[str] = "default") -> None:
        if not isinstance(model, model_file.Model):
            model = model_file.load(model, "prior")
        self._network = _open_network(model)
        self.forget()

    def forget(self) -> None:
        # The posterior is formed only when it is needed, so that no filter waits for it.
        self._belief: Callable[[], memory.Belief] | None = None
        self._tx_power = 0.0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what is known of the radio, for `load` to start from."""
        if self._belief is None:
            raise InputError(f"there is no calibration to save to {path}: none has succeeded")
        saved.write(path, self._belief(), self._tx_power)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Start from a saved calibration. One that no longer fits the radio is outvoted."""
        belief, self._tx_power = saved.read(path)
        self._belief = lambda: belief

    def calibrate(self, window: Window) -> Filter:
        tx_power, remembered = self._choose_power(window)
        screened = screen(window, tx_power)
        _require_activity(screened)
        try:
            return self._fit(screened, tx_power, remembered)
        except np.linalg.LinAlgError as error:
            raise NoFilterError("the calibration samples are too degenerate to fit") from error

    def _choose_power(self, window: Window) -> tuple[float, bool]:
        """The power that the basis is built on, and whether the memory shares that basis."""
        power = window.tx_power
        if not 0 < power < math.inf or not len(window.rx):
            raise NoFilterError("tx is silent during the calibration")
        long = len(window.rx) >= 2048
        if long:  # tx may have been turned up a moment ago
            own = active_power(window.tx[-8192:])
            power = own if 2 * power < own < 1e4 * power else power
        slack = 1.6 if long else 5.0
        if self._belief is not None and 1 / slack < power / self._tx_power < slack:
            return self._tx_power, True
        return power, False

    def _fit(self, screened: Screened, tx_power: float, remembered: bool) -> Filter:
        worth = 1 / screened.colour
        context = make_context(
            screened.x, screened.data * worth, screened.count * worth, screened.examples
        )
        unit = screened.unit * context.scale
        estimate, old = rounds.cold_start(self._network, context), None
        if remembered and self._belief is not None:
            belief = self._belief().scaled(1 / unit)
            warm = rounds.warm_start(self._network, context, belief, estimate)
            if warm.preference[0] > 0:
                estimate, old = warm, belief
        _require_confidence(context, estimate, old is not None)

        theta, noise = estimate.thetas[-1], np.exp(estimate.log_noise)
        ingredients = (context.data, theta, estimate.atoms, estimate.log_variance, noise, old)
        self._belief = functools.cache(lambda: memory.posterior(*ingredients).scaled(unit))
        self._tx_power = tx_power
        power = float(abs(unit[0]) ** 2)
        residual = power * math.exp(estimate.log_residual[0])
        return Filter(
            co.TO_BASIS @ theta[0] * unit[0],
            tx_power,
            residual + screened.burst_power * abs(screened.unit) ** 2,
            screened.data[:-1, :-1] / screened.count if screened.count >= GRAM_ROWS else None,
            min(power * float(noise[0]), residual),
        )


def _open_network(model: model_file.Model) -> rounds.Network:
    shapes = {"parts": (1, TOKENS), "examples": (1, 2), "summary": (1,)}
    blank = {k: np.zeros((*shapes[k], size), np.float32) for k, size in tokens.FEATURES.items()}
    try:
        outputs = model.run(**blank, stage=np.zeros(1, np.int64))
        tables = rounds.Tables(*(outputs[name].astype(float) for name in rounds.Tables._fields))
        if tables.log_variance.shape != (rounds.STAGES, NOISE + 1):
            raise ValueError("its tables have the wrong size")
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise InputError(
            f"{model.path} was trained for another filter basis than this gr-fdsic has. "
            "Train it again."
        ) from error

    def read(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return model.session.run(["revision"], inputs)[0].astype(float)

    return rounds.Network(tables, read, bool(model.config["adapts"]))


def _require_activity(screened: Screened) -> None:
    if screened.is_gram:
        level = screened.data[co.CENTRE, co.CENTRE].real / screened.count
    else:
        power = abs(screened.data[co.CENTRE].astype(complex)) ** 2
        level = power.mean()
        if len(power) >= 16 and power.sum() ** 2 < 3 * np.sum(power**2):
            raise NoFilterError("the calibration caught only the edge of a tx burst")
    if level < (IDLE if screened.count < GRAM_ROWS else 1e-4):
        raise NoFilterError("tx is idle during the calibration")


def _require_confidence(context: Context, estimate: rounds.Estimate, warm: bool) -> None:
    """Nothing may be watching the residual, so a filter that could do harm must not leave here."""
    count = float(context.data.count[0])
    theta = estimate.thetas[-1][0]
    # DC, rx and the prediction without DC, as combinations of the columns.
    picks = np.zeros((len(theta) + 1, 4), complex)
    picks[co.DC, 0], picks[-1, 1], picks[: co.DC, 2], picks[co.CENTRE, 3] = 1, 1, theta[:-1], 1
    product = context.data.matrix[0] @ picks
    moments = (picks if context.data.is_gram else product).conj().T @ product / count
    power = moments.diagonal().real
    variance = np.maximum(power - abs(moments[0]) ** 2, 1e-30)
    idle = power[3] < IDLE
    sure = math.exp(estimate.log_misfit[0]) < (0.01 if idle else WORST_MISFIT) * power[2]
    if sure and count >= 4 and not warm:
        unrelated = -(count - 1) * (math.log(variance[1]) + 1) - math.log(count)
        sure = estimate.solution.log_evidence[0] - unrelated > min(LEAST_EVIDENCE, count - 6)
    if not sure or not np.isfinite(theta).all():
        raise NoFilterError(
            "tx is idle during the calibration"
            if idle
            else "too little of rx follows tx: they are unrelated or misaligned, "
            "or the calibration is too short for this much noise"
        )
