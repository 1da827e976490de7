"""The whole canceller as one block."""

import math
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pmt
from fdsic_core.calibrators import ModelChoice
from fdsic_core.errors import InputError
from fdsic_core.joint import JointCalibrator

from . import extension
from .lifetime import HierBlock
from .predictor import icl_predictor

Interval = tuple[int, int]
Intervals = Interval | Sequence[Interval] | None
Delays = int | Sequence[int | None] | None
ModelName = str | os.PathLike | None
Model = ModelChoice | JointCalibrator
Models = Model | Sequence[Model]

MAX_CHANNELS = 8
WINDOW_SAMPLES, START_SAMPLES = 1 << 16, 512
REFRESH_SECONDS = 5.0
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


def channel_count(value: Any, name: str) -> int:
    if value not in range(1, MAX_CHANNELS + 1):
        raise InputError(f"{name} must be from 1 to {MAX_CHANNELS}, not {value!r}.")
    return int(value)


def _delays(delay: Delays) -> int | list[Any] | None:
    if np.ndim(np.asarray(delay, object)) == 1:
        return [
            None if d is None else whole_number(d, "A delay") for d in np.asarray(delay, object)
        ]
    return None if delay is None else whole_number(delay, "The delay")


def _models(model: Models, rx_channels: int) -> list[Any]:
    if isinstance(model, list | tuple):
        if len(model) != rx_channels:
            raise InputError(f"Give one model, or {rx_channels}: one for each receiver.")
        objects = [id(m) for m in model if not isinstance(m, ModelName)]
        if len(set(objects)) < len(objects):
            raise InputError("A calibrator remembers one receiver, so give each its own.")
        if 0 < model.count("linear") < rx_channels:
            raise InputError("Receivers share the amplifier's model, so all or none are linear.")
        return list(model)
    if rx_channels > 1 and not isinstance(model, ModelName):
        raise InputError("A calibrator remembers one receiver, so give a list with one for each.")
    return [model] * rx_channels


class canceller(HierBlock):
    """Removes tx (input 0) from rx (input 1). The output has rx's samples, indices and tags.

    With several channels the inputs are every tx, then every rx, and each rx has an output.

    Args:
        samp_rate: in Hz.
        model: a model file, a baseline's name or a Calibrator; None is the shipped model.
            A list has one for each rx.
        calibrate: (start, length) in rx samples, or a list of them, with no remote signal.
        delay: rx[n] holds tx[n - delay]; None searches for it. A list has one for each tx.
        track: follow drift and faults. Without it, the last calibration stays as it is.
        max_delay: how far to search on each side, in samples.
        bandwidth: the share of the sample rate that tx occupies; None measures it.
        live: whether a radio sets the pace; None takes rx_time tags to mean so. Only a live
            stream ever goes on without a filter that is late.
        tx_channels, rx_channels: 1 to 8 of each. A coupler on an amplifier is one more tx.
    """

    def __init__(
        self,
        samp_rate: float = 25e6,
        model: Models = None,
        calibrate: Intervals = None,
        delay: Delays = None,
        track: bool = True,
        max_delay: int = 65536,
        bandwidth: float | None = None,
        live: bool | None = None,
        tx_channels: int = 1,
        rx_channels: int = 1,
    ) -> None:
        tx_channels = channel_count(tx_channels, "tx_channels")
        rx_channels = channel_count(rx_channels, "rx_channels")
        channels = {"tx_channels": tx_channels, "rx_channels": rx_channels}
        super().__init__("canceller", inputs=tx_channels + rx_channels, outputs=rx_channels)
        intervals = as_intervals(calibrate)
        try:
            self.align = extension.align(
                _delays(delay),
                min(whole_number(max_delay, "max_delay"), 1 << 30),
                samp_rate,
                watch=track,
                live=live,
                **channels,
            )
            # At low rates that holds too few samples to be worth a refresh.
            period = max(math.ceil(REFRESH_SECONDS * samp_rate), 1 << 23)
            # The tracker carries on from one short window. Longer ones serve only the memory of
            # a caller's own calibrator, and with several paths they take the model too long.
            models = _models(model, rx_channels)
            brief = track and (tx_channels > 1 or all(isinstance(m, ModelName) for m in models))
            self.capture = extension.calibration_capture(
                intervals,
                period=period if track and not brief else 0,
                length=WINDOW_SAMPLES,
                automatic_length=START_SAMPLES * tx_channels if brief else 0,
                warm_up=track or not intervals,
                **channels,
            )
            decimators = [extension.stride_decimator(bandwidth or 0) for _ in range(rx_channels)]
            interval = max(int(STATUS_SECONDS * samp_rate), 4096)
            self.subtract = extension.subtract(track, interval, samp_rate, **channels, live=live)
        except ValueError as error:
            raise InputError(str(error)) from None
        self.predictors = [icl_predictor(m) for m in models]

        stages = [self.align, self.capture, self.subtract]
        for port in range(tx_channels + rx_channels):
            self.connect(*((block, port) for block in (self, *stages)))
        for port in range(rx_channels):
            self.connect((self.subtract, port), (self, port))
        for index, predictor in enumerate(self.predictors):
            window = f"window{index}" if rx_channels > 1 else "window"
            normalizer = extension.alpha_normalizer()
            self.msg_connect(self.capture, window, decimators[index], "window")
            self.msg_connect(decimators[index], "window", normalizer, "window")
            self.msg_connect(normalizer, "window", predictor, "window")
            self.msg_connect(predictor, "filter", self.subtract, "filter")
        self.msg_connect(self.subtract, "trigger", self.capture, "trigger")
        self.msg_connect(self.align, "backlog", self.subtract, "control")
        for name in ("control", "async_msgs"):
            self._message_in(name, self.subtract)
        self._message_out("status", self.subtract)
        self._constructed()

    def status(self, receiver: int = 0) -> dict[str, Any]:
        """The latest status message of one receiver."""
        return pmt.to_python(self.subtract.status(receiver))

    def freeze(self) -> bool:
        return self.subtract.freeze()

    def bypass(self) -> bool:
        return self.subtract.bypass()

    def set_freeze(self, freeze: bool) -> None:
        self.subtract.set_freeze(bool(freeze))

    def set_bypass(self, bypass: bool) -> None:
        self.subtract.set_bypass(bool(bypass))

    def recalibrate(self) -> None:
        self.subtract.recalibrate()
