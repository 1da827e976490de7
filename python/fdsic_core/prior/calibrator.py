"""The `prior` kind at run time: a window in, a filter out, and a memory of the radio between."""

import contextlib
import copy
import dataclasses
import functools
import math
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fdsic_core import model_file
from fdsic_core.errors import InputError
from fdsic_core.filters.echoes import Echoes
from fdsic_core.filters.filter import Filter, NoFilterError
from fdsic_core.filters.shape import Shape
from fdsic_core.filters.window import Window, active_power
from fdsic_core.prior import (
    blending,
    checks,
    encoding,
    gram,
    image,
    memory,
    policy,
    room_finder,
    rounds,
    saved,
    screening,
)
from fdsic_core.prior import coordinates as co
from fdsic_core.prior.atoms import Atoms
from fdsic_core.prior.context import Context, make_context
from fdsic_core.prior.screening import Screened

LONG = 2048  # samples, from which a window stands on its own in judging tx's power and the noise


class _Fit(NamedTuple):
    screened: Screened
    context: Context
    estimate: rounds.Estimate
    old: memory.Belief | None  # what the estimate started from, in the context's scale

    @property
    def unit(self) -> np.ndarray:
        """rx in the stream's own units, over rx in the context's."""
        return self.screened.unit * self.context.scale

    def belief(self) -> memory.Belief:
        e = self.estimate
        prior = (e.atoms, e.log_variances[-1], np.exp(e.log_noise), self.old)
        return memory.posterior(self.context.data, e.thetas[-1], *prior).scaled(self.unit)


class PriorCalibrator:
    """Calibrates one radio. Each window starts from what the earlier ones taught."""

    def __init__(self, model: model_file.Model | str | os.PathLike[str] = "default") -> None:
        """`model` is of the `prior` or the `room` kind. The other is the shipped one."""
        if not isinstance(model, model_file.Model):
            model = model_file.load(model, ("prior", "room"))
        is_room = model.kind == "room"
        self.room = room_finder.RoomFinder(model if is_room else None)
        self._network = _open_network(
            model_file.load(model_file.SHIPPED / "default.onnx") if is_room else model
        )
        self.shape = self._network.atoms.shape
        self.forget()

    def __copy__(self) -> "PriorCalibrator":
        twin = object.__new__(type(self))  # memories are replaced, never changed in place
        vars(twin).update(vars(self), room=copy.copy(self.room))
        return twin

    def __deepcopy__(self, _: object) -> "PriorCalibrator":
        return copy.copy(self)

    def forget(self) -> None:
        # The posterior is formed only when it is needed, so that no filter waits for it.
        self._belief: Callable[[], memory.Belief] | None = None
        self._tx_power, self._image = 0.0, image.Image()
        self._share: room_finder.Share | None = None
        self._unseen: tuple[Window, Echoes | None] | None = None
        self.room.restore([])

    @np.errstate(all="ignore")
    def prepare(self) -> None:
        """Do now what the next window would have to wait for."""
        self._catch_up()
        if belief := self._belief:
            with contextlib.suppress(np.linalg.LinAlgError):
                belief()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what is known of the radio, for `load` to start from."""
        saved.write(path, [[self.known()]])

    def load(self, path: str | os.PathLike[str]) -> None:
        """Start from a saved calibration. One that no longer fits loses to the data."""
        self.restore(saved.read(path, 1, 1)[0][0], path)

    def known(self) -> saved.Known | None:
        self._catch_up()
        if self._belief is None:
            return None
        return saved.Known(
            self.shape, self._belief(), self._tx_power, self._image.gain, self._share
        )

    def restore(self, known: saved.Known | None, path: str | os.PathLike[str]) -> None:
        self.forget()
        if known is None:
            return
        shape, belief, tx_power, gain, self._share = known
        self.room.restore([self._share])
        if shape != self.shape:
            raise InputError(f"{path} holds a filter of {shape}, but the model has {self.shape}.")
        self._belief, self._tx_power, self._image = lambda: belief, tx_power, image.Image(gain)

    @np.errstate(all="ignore")  # a result that is not finite is refused, in words
    def calibrate(self, window: Window) -> Filter:
        return self.refine(window, self.room.fit([window]), 0)

    @np.errstate(all="ignore")
    def refine(self, window: Window, room: room_finder.Fit | None, index: int) -> Filter:
        """The filter for one of a room's transmitters. `window` holds none of the others."""
        self._catch_up()
        if not room or not (share := room.shares[index]):
            self._share = None
            return self.fit_short(window)[0]
        self._share = share
        if (
            room.is_plain
            and len(window.rx) < blending.LONG
            and (room.remembers or not self._belief)
        ):
            self._unseen = window, share.far  # the short filter could add nothing now
            return blending.alone(room, share)
        try:
            short, leverage = self.fit_short(blending.without(window, share.far))
        except NoFilterError:
            return blending.alone(room, share)
        return blending.blend(short, leverage, room, share, window)

    def _catch_up(self) -> None:
        unseen, self._unseen = self._unseen, None
        if unseen:
            with contextlib.suppress(NoFilterError):
                self.fit_short(blending.without(*unseen))

    @np.errstate(all="ignore")
    def fit_short(self, window: Window) -> tuple[Filter, float]:
        """The short filter, and the degrees of freedom that it took from each sample."""
        window = window.with_margin(self.shape.margin)
        tx_power, belief = self._recall(window)
        screen = functools.partial(screening.screen, self.shape, window, tx_power)
        fit = self._fit(screen(self._image.gain), belief)
        held = self._image
        if fit.old is None and held.gain and fit.screened.count < image.SHORTEST:
            # This may be another radio, and the window is too short to check the image on.
            fit, held = self._fit(screen(0j), None), image.Image()
        theta = fit.estimate.thetas[-1][0]
        mirror, screened = image.reconsider(held, theta, fit.screened, screen)
        if step := mirror.gain - held.gain:
            fit = self._fit(screened, belief and image.rebase(self.shape, belief, step))
        self._belief, self._tx_power, self._image = functools.cache(fit.belief), tx_power, mirror

        estimate, unit = fit.estimate, complex(fit.unit[0])
        residual = abs(unit) ** 2 * math.exp(estimate.log_residual[0])
        samples, misfit = fit.context.data.samples[0], math.exp(estimate.log_misfit[0])
        leverage = float(estimate.solution.learned.sum() / samples)
        if old := fit.old:  # the window also corrects the memory's own error
            remembered = old.noise[0] * old.precision[0, self.shape.centre, self.shape.centre].real
            leverage += self.shape.size / 4 / (samples + remembered)
            misfit = min(misfit, leverage * math.exp(estimate.log_residual[0]))
        theta = checks.limit_overdrive(self.shape, estimate)
        short = Filter(
            coefficients=unit * (co.to_basis(self.shape) @ theta),
            tx_power=tx_power,
            predicted_residual=residual + screened.burst_power * abs(screened.unit) ** 2,
            image=mirror.gain,
            shape=self.shape,
            expected_error=min(abs(unit) ** 2 * misfit, residual),
        )
        return short, leverage

    def _recall(self, window: Window) -> tuple[float, memory.Belief | None]:
        """The power to build the basis on, and the memory if it can share that basis."""
        power = window.tx_power
        if not 0 < power < math.inf or not len(window.rx):
            raise NoFilterError("tx is silent during the calibration")
        own, slack = active_power(window.tx[-8192:]), 5.0
        if len(window.rx) >= LONG:  # tx's history is slow to follow a step
            slack, usual = 1.6, min(power, self._tx_power or power)
            if 2 * usual < own < 1e4 * power:
                power = own
            elif 2 * own < power:
                own = active_power(window.tx)  # the basis must also hold what came before the fall
                power = own if own > checks.IDLE * usual else usual  # or else this is a gap
        if self._belief and any(1 / slack < p / self._tx_power < slack for p in (power, own)):
            with contextlib.suppress(np.linalg.LinAlgError):
                return self._tx_power, self._belief()
        return power, None

    def _fit(self, screened: Screened, belief: memory.Belief | None) -> _Fit:
        checks.require_activity(screened)
        # Rounding in the Gram matrix adds up over a narrow or periodic signal. It then needs more
        # on its diagonal, but no more than will do, since that also hides what lies below it.
        for loading in (0, 10, 100, 1000) if screened.is_gram else (0,):
            if loading:
                extra = np.diag(loading * gram.LOADING * screened.data.diagonal())
                screened = dataclasses.replace(screened, data=screened.data + extra)
            with contextlib.suppress(np.linalg.LinAlgError):
                return self._infer(screened, belief)
        raise NoFilterError("the calibration samples are too degenerate to fit")

    def _infer(self, screened: Screened, belief: memory.Belief | None) -> _Fit:
        worth = 1 / screened.colour
        data, count = screened.data * worth, screened.count * worth
        context = make_context(self.shape, screened.x, data, count, screened.examples)
        old = belief and belief.scaled(1 / (screened.unit * context.scale))
        inferred = policy.infer(self._network, context, old, screened.count >= LONG)
        return _Fit(screened, context, *inferred)


@functools.lru_cache(maxsize=4)
def _open_network(model: model_file.Model) -> rounds.Network:
    atoms = Atoms(Shape.stated(model.config))
    shapes = {"parts": (1, atoms.tokens), "examples": (1, 2), "summary": (1,)}
    blank = {k: np.zeros((*shapes[k], size), np.float32) for k, size in encoding.FEATURES.items()}
    try:
        outputs = model.run(**blank, stage=np.zeros(1, np.int64))
        tables = rounds.Tables(*(outputs[name].astype(float) for name in rounds.Tables._fields))
        if tables.log_variance.shape != (rounds.STAGES, atoms.variances):
            raise ValueError("its tables have the wrong size")
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise InputError(
            f"{model.path} was trained for another filter basis than this gr-fdsic has. "
            "Train it again."
        ) from error

    def read(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return model.session.run(["revision"], inputs)[0].astype(float)

    network = rounds.Network(atoms, tables, read, bool(model.config["adapts"]))
    return network._replace(opening=rounds.first_prior(network, 1))
