"""The whole canceller as one block."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pmt
from fdsic_core.calibrators import ModelChoice
from fdsic_core.errors import InputError

from . import extension
from .lifetime import HierBlock
from .predictor import icl_predictor

Interval = tuple[int, int]
Intervals = Interval | Sequence[Interval] | None

WINDOW_SAMPLES = 1 << 16
REFRESH_SECONDS = 5.0  # a jump or creep in the residual does not wait for this
STATUS_SECONDS = 0.05


def whole_number(value: Any, name: str) -> int:
    """Takes 1e4 as well as 10000, since that is how sample counts get typed."""
    try:
        number = operator.index(int(value) if value == int(value) else value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a whole number of samples, not {value!r}.") from None
    if abs(number) > 1e15:
        raise InputError(f"{name} must be within 1e15 samples, not {value!r}.")
    return number


def as_intervals(calibrate: Intervals) -> list[Interval]:
    pairs = np.asarray([] if calibrate is None else calibrate, dtype=object)
    if pairs.size and (pairs.ndim not in (1, 2) or pairs.shape[-1] != 2):
        raise InputError(f"calibrate must be (start, length) or a list of them, not {calibrate!r}.")
    return [
        (whole_number(start, "A calibration's start"), whole_number(length, "Its length"))
        for start, length in pairs.reshape(-1, 2)
    ]


class canceller(HierBlock):
    """Removes tx (input 0) from rx (input 1). The output has rx's samples, indices and tags.

    Args:
        samp_rate: in Hz.
        model: a model file, a baseline's name or a Calibrator; None is the shipped model.
        calibrate: (start, length) in rx samples, or a list of them, with no remote signal.
        delay: rx[n] holds tx[n - delay]; None searches for it.
        track: follow drift and faults. Without it, the last calibration stays as it is.
        max_delay: how far to search on each side, in samples.
        bandwidth: the share of the sample rate that tx occupies; None measures it.
        live: whether a radio sets the pace; None takes rx_time tags to mean so. Only a live
            stream ever goes on without a filter that is late.
    """

    def __init__(
        self,
        samp_rate: float = 25e6,
        model: ModelChoice = None,
        calibrate: Intervals = None,
        delay: int | None = None,
        track: bool = True,
        max_delay: int = 65536,
        bandwidth: float | None = None,
        live: bool | None = None,
    ) -> None:
        super().__init__("canceller", inputs=2, outputs=1)
        intervals = as_intervals(calibrate)
        try:
            self.align = extension.align(
                None if delay is None else whole_number(delay, "The delay"),
                min(whole_number(max_delay, "max_delay"), 1 << 30),
                samp_rate,
                watch=track,
                live=live,
            )
            # At low rates that holds too few samples to be worth a refresh.
            period = max(math.ceil(REFRESH_SECONDS * samp_rate), 1 << 23)
            self.capture = extension.calibration_capture(
                intervals,
                period=period if track else 0,
                length=WINDOW_SAMPLES,
                warm_up=track or not intervals,
            )
            self.decimator = extension.stride_decimator(bandwidth or 0)
        except ValueError as error:
            raise InputError(str(error)) from None
        self.normalizer = extension.alpha_normalizer()
        self.predictor = icl_predictor(model)
        self.subtract = extension.subtract(
            track, max(int(STATUS_SECONDS * samp_rate), 4096), samp_rate
        )

        for port in (0, 1):
            self.connect(
                (self, port), (self.align, port), (self.capture, port), (self.subtract, port)
            )
        self.connect(self.subtract, self)
        self.msg_connect(self.capture, "window", self.decimator, "window")
        self.msg_connect(self.decimator, "window", self.normalizer, "window")
        self.msg_connect(self.normalizer, "window", self.predictor, "window")
        self.msg_connect(self.predictor, "filter", self.subtract, "filter")
        self.msg_connect(self.subtract, "trigger", self.capture, "trigger")
        self.msg_connect(self.align, "backlog", self.subtract, "control")
        for name in ("control", "async_msgs"):
            self._message_in(name, self.subtract)
        self._message_out("status", self.subtract)
        self._constructed()

    def status(self) -> dict[str, Any]:
        """The latest status message."""
        return pmt.to_python(self.subtract.status())

    def set_freeze(self, freeze: bool) -> None:
        self.subtract.set_freeze(bool(freeze))

    def set_bypass(self, bypass: bool) -> None:
        self.subtract.set_bypass(bool(bypass))

    def recalibrate(self) -> None:
        self.subtract.recalibrate()
