"""The canceller's arguments, and the kernel's settings that follow from them."""

import math
import numbers
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fdsic_core.calibrators import ModelChoice
from fdsic_core.errors import InputError
from fdsic_core.joint import JointCalibrator
from fdsic_core.kernel import Settings

Interval = tuple[int, int]
Intervals = Interval | Sequence[Interval] | None
Delays = int | Sequence[int | None] | None
ModelName = str | os.PathLike | None
Model = ModelChoice | JointCalibrator
Models = Model | Sequence[Model]

MAX_CHANNELS = 8
WINDOW_SAMPLES, START_SAMPLES, LONGEST_START = 1 << 16, 512, 1024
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


def _delays(delay: Delays, tx_channels: int) -> list[int | None]:
    given = np.asarray(delay, object)
    if given.ndim != 1:
        return [None if delay is None else whole_number(delay, "The delay")]
    if len(given) != tx_channels:
        raise InputError(
            f"give one delay, or one for each of the {tx_channels} tx channels, not {len(given)}"
        )
    return [None if d is None else whole_number(d, "A delay") for d in given]


def _kept(keep_tx: Sequence[int]) -> list[int]:
    given = np.ravel(np.asarray(keep_tx, object))
    if any(isinstance(a, bool) or a not in range(MAX_CHANNELS) for a in given):
        raise InputError(f"keep_tx lists tx channels by their numbers from 0, not {keep_tx!r}.")
    return sorted({int(a) for a in given})


def _hertz(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a number of Hz, not {value!r}.")
    return float(value)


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


@dataclass(frozen=True)
class Options:
    """The arguments of `fdsic.canceller` and of `Canceller`.

    Args:
        samp_rate: in Hz.
        model: a model file, a baseline's name or a Calibrator; None is the shipped model.
            A list has one for each rx.
        calibrate: (start, length) in rx samples, or a list of them, with no remote signal.
        delay: rx[n] holds tx[n - delay]; None searches for it. A list has one for each tx.
        track: follow drift and faults. Without it, the last calibration stays as it is.
        max_delay: how far to search on each side, in samples.
        bandwidth: the share of the sample rate that tx occupies; None measures it.
        live: whether a radio sets the pace. Only a live stream ever goes on without a filter that
            is late. With None, the block takes rx_time tags to mean so.
        tx_channels, rx_channels: 1 to 8 of each. A coupler on an amplifier is one more tx.
        keep_moving: subtract only what holds still, so that a radar keeps its targets.
        keep_tx: the tx channels that are modelled and left in the output, such as a remote
            station's signal that has been decoded and made again.
        rx_offset_hz: rx's centre frequency less tx's.
        channel_rate_hz: how often to give out the channel's taps, for each second of signal.
    """

    samp_rate: float = 25e6
    model: Models = None
    calibrate: Intervals = None
    delay: Delays = None
    track: bool = True
    max_delay: int = 65536
    bandwidth: float | None = None
    live: bool | None = None
    tx_channels: int = 1
    rx_channels: int = 1
    keep_moving: bool = False
    keep_tx: Sequence[int] = ()
    rx_offset_hz: float = 0
    channel_rate_hz: float = 0

    def models(self) -> list[Any]:
        """One for each receiver."""
        return _models(self.model, channel_count(self.rx_channels, "rx_channels"))

    def settings(self) -> Settings:
        s = Settings()
        s.tx_channels = channel_count(self.tx_channels, "tx_channels")
        s.rx_channels = channel_count(self.rx_channels, "rx_channels")
        s.intervals = as_intervals(self.calibrate)
        s.delays = _delays(self.delay, s.tx_channels)
        s.max_delay = min(max(whole_number(self.max_delay, "max_delay"), 0), 1 << 30)
        s.samp_rate, s.bandwidth = self.samp_rate, self.bandwidth or 0
        s.track, s.live = self.track, self.live
        s.keep_moving, s.keep_tx = bool(self.keep_moving), _kept(self.keep_tx)
        s.rx_offset_hz = _hertz(self.rx_offset_hz, "rx_offset_hz")
        s.channel_rate_hz = _hertz(self.channel_rate_hz, "channel_rate_hz")
        try:
            s.check()
        except ValueError as error:
            raise InputError(str(error)) from None

        s.length, s.warm_up = WINDOW_SAMPLES, s.track or not s.intervals
        # The tracker carries on from one short window. Longer ones serve only the memory of
        # a caller's own calibrator, and with several paths they take the model too long.
        if s.track and (s.tx_channels > 1 or all(isinstance(m, ModelName) for m in self.models())):
            s.automatic_length = START_SAMPLES * s.tx_channels
            # By the end of a longer one the tracker knows as much, seconds before the model.
            s.on_request = s.automatic_length > LONGEST_START and not any(self.models())
        elif s.track:  # At low rates those seconds hold too few samples to be worth a refresh.
            s.period = max(math.ceil(REFRESH_SECONDS * s.samp_rate), 1 << 23)
        s.status_interval = max(int(STATUS_SECONDS * s.samp_rate), 4096)
        return s
