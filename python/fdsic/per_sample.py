"""The paper's canceller as the paper runs it: one query of the transformer for each sample."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pmt
from fdsic_core import model_file
from fdsic_core.errors import InputError
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import MAX_LENGTH, active_power, cut_window
from fdsic_core.measurement.levels import decibels, finite
from fdsic_core.options import Options, whole_number
from fdsic_core.paper.compiling import Predictor
from fdsic_core.paper.direct import DirectCalibrator
from fdsic_core.parallel import map_batches
from gnuradio import gr

from . import extension
from .lifetime import HierBlock, SinkSubscriber
from .messages import Message

MARGIN = DEFAULT_SHAPE.margin  # align's tx runs this far past rx
CONTROL, STATUS, DELAY_TAG = map(pmt.intern, ("control", "status", "fdsic_delay"))
PERIOD = 4096
TROUBLES = {
    "idle": "tx is silent or not finite, so there is nothing to cancel",
    "mismatched": "little or none of what the model predicts is in rx",
}


class per_sample_subtract(SinkSubscriber, gr.basic_block):
    """Predicts and subtracts. Its inputs are `align`'s outputs, whose tx runs MARGIN past rx.

    Each `period` samples become the context for the next, whose keys and values are cached.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, period: int = PERIOD) -> None:
        self.calibrator = DirectCalibrator(model_file.load(model or "direct", "direct"))
        self.period = whole_number(period, "The period")
        if not 1 <= self.period <= MAX_LENGTH:
            raise InputError(f"The period must be from 1 to {MAX_LENGTH} samples, not {period}.")
        super().__init__("per_sample_subtract", [np.complex64] * 2, [np.complex64])
        self.set_tag_propagation_policy(gr.TPP_DONT)
        self.message_port_register_in(CONTROL)
        self.set_msg_handler(CONTROL, self._control)
        self.message_port_register_out(STATUS)
        self.frozen = self.bypassed = self.recalibrating = False
        # The period so far. tx keeps MARGIN samples on each side.
        self._tx = np.zeros(self.period + 2 * MARGIN, np.complex64)
        self._rx, self._out = np.zeros((2, self.period), np.complex64)
        self._filled = self._sample = self._contexts = 0
        self._tx_energy = self._tx_power = 0.0
        self._predictor: Predictor | None = None
        self._delay: int | None = None
        self._searching = self._refused = False
        self._trouble = ""  # in the last period
        self._reason = "the first context is not complete"
        self._levels = {"cancellation_db": 0.0, "residual_db": decibels(0)}
        self._constructed()

    def status(self) -> dict[str, Any]:
        if self.bypassed:
            state, reason = "bypassed", ""
        elif self._predictor and not self._trouble:
            state, reason = "frozen" if self.frozen else "cancelling", ""
        elif (self._predictor or self._trouble == "idle") and not self._searching:
            state, reason = self._trouble, TROUBLES[self._trouble]
        else:
            state, reason = "searching" if self._searching else "calibrating", self._reason
        counts = {"sample": self._sample, "filters": self._contexts, "taps": self.calibrator.taps}
        return {"state": state, "reason": reason, "delay": self._delay, **self._levels, **counts}

    def forecast(self, count: int, _: int) -> list[int]:
        return [count + MARGIN, count]

    def general_work(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> int:
        (tx, rx), (out,) = inputs, outputs
        count = self._until_next_delay(min(len(tx) - MARGIN, len(rx), len(out), self.period))
        count = min(count, self.period - self._filled)
        first, last = self._filled, self._filled + count
        self._tx[first + MARGIN : last + 2 * MARGIN] = tx[: count + MARGIN]
        self._rx[first:last] = self._out[first:last] = rx[:count]
        # The next context needs none of this period's answers, so it is read beside them.
        jobs = [functools.partial(self._subtract, self._predictor, first, last)]
        if last == self.period:
            jobs.append(functools.partial(self._read_context))
        map_batches(self._guarded, jobs)
        out[:count] = self._out[first:last]
        for tag in self.get_tags_in_window(1, 0, count):
            self.add_item_tag(0, tag)
        self._filled, self._sample = last, self._sample + count
        if last == self.period:
            self._guarded(self._end_period)
            self._begin_period()
            self.message_port_pub(STATUS, pmt.to_pmt(self.status()))
        self.consume_each(count)
        return count

    def _until_next_delay(self, count: int) -> int:
        """A new delay starts a new context, so that none mixes two alignments."""
        for tag in sorted(self.get_tags_in_window(0, 0, count, DELAY_TAG), key=lambda t: t.offset):
            if ahead := tag.offset - self.nitems_read(0):
                return int(ahead)
            self._searching = pmt.is_symbol(tag.value)
            if self._searching:
                self._delay, self._reason = None, pmt.symbol_to_string(tag.value)
            else:
                self._delay = pmt.to_long(tag.value)
                self._reason = "the first context is not complete"
            self._begin_period()
        return count

    def _subtract(self, predictor: Predictor | None, first: int, last: int) -> None:
        if predictor and not self.bypassed:
            self._out[first:last] -= finite(predictor.predict(self._tx[first : last + 2 * MARGIN]))

    def _read_context(self) -> None:
        # As `active_power` does within a period: weighting by energy leaves the gaps out.
        energy = float(np.sum(np.abs(finite(self._tx)) ** 2))
        self._tx_energy += energy
        if energy:
            self._tx_power += (active_power(self._tx) - self._tx_power) * energy / self._tx_energy
        self._refused = False
        if self._searching or (self.frozen and self._predictor and not self.recalibrating):
            return
        window = cut_window(self._tx, np.pad(self._rx, MARGIN), MARGIN, self.period)
        try:
            window = dataclasses.replace(window, tx_power=self._tx_power)
            self._predictor = self.calibrator.predictor(window)
            self._contexts += 1
            self.recalibrating = False
        except NoFilterError as error:
            self._reason, self._refused = str(error), True

    def _end_period(self) -> None:
        before, after = (np.mean(np.abs(finite(v)) ** 2) for v in (self._rx, self._out))
        self._levels = {
            "cancellation_db": decibels(before) - decibels(after),
            "residual_db": decibels(after),
        }
        # A true prediction removes all its own power, and a false one adds it.
        predicted = np.mean(np.abs(finite(self._rx - self._out)) ** 2)
        fits = before - after > predicted / 4 or (predicted == 0 and before > 0)
        self._trouble = "idle" if not finite(self._tx).any() else "" if fits else "mismatched"
        if self._refused and after > 1.1 * before:  # the old context now does harm
            self._predictor = None

    def _begin_period(self) -> None:
        self._tx[:MARGIN] = self._tx[self._filled : self._filled + MARGIN]
        self._filled = 0

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            with np.errstate(all="ignore"):
                action()
        except Exception as error:  # one that escaped would end this thread and hang wait()
            self._predictor = None
            self._reason = f"the model failed with {type(error).__name__}: {error}"

    def _control(self, message: Message) -> None:
        """Takes what `subtract` takes: a symbol, a pair or a dict."""
        try:
            for name, on in extension.parse_commands(message):
                if name in ("freeze", "unfreeze"):
                    self.frozen = on == (name == "freeze")
                elif name in ("bypass", "resume"):
                    self.bypassed = on == (name == "bypass")
                elif name == "recalibrate":
                    self.recalibrating |= on
        except Exception:
            self.logger.warn("dropped a control message: it is not a symbol, a pair or a dict")


class per_sample_canceller(HierBlock):
    """`canceller`'s ports, with a `direct` model run on every sample: for low rates only.

    Args:
        samp_rate: in Hz.
        model: a `direct` model file; None is the shipped one.
        delay: rx[n] holds tx[n - delay]; None searches for it.
        period: samples from one context to the next.
        max_delay, live: as for `canceller`.
    """

    def __init__(
        self,
        samp_rate: float = 25e6,
        model: str | os.PathLike[str] | None = None,
        delay: int | None = None,
        period: int = PERIOD,
        max_delay: int = 65536,
        live: bool | None = None,
    ) -> None:
        super().__init__("per_sample_canceller", inputs=2, outputs=1)
        self.subtract = per_sample_subtract(model, period)
        options = Options(samp_rate, delay=delay, max_delay=max_delay, live=live)
        self.align = extension.align.make_from(options.settings())
        for port in (0, 1):
            self.connect((self, port), (self.align, port), (self.subtract, port))
        self.connect(self.subtract, self)
        for name in ("control", "async_msgs"):  # the next context mends a transmit fault anyway
            self._message_in(name, self.subtract, "control")
        self._message_out("status", self.subtract)
        self._constructed()

    def status(self) -> dict[str, Any]:
        return self.subtract.status()

    def set_freeze(self, freeze: bool) -> None:
        self.subtract.frozen = bool(freeze)

    def set_bypass(self, bypass: bool) -> None:
        self.subtract.bypassed = bool(bypass)

    def recalibrate(self) -> None:
        self.subtract.recalibrating = True
