"""The canceller's flowgraph over arrays and files."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from fdsic_core.errors import BlockError, InputError
from gnuradio import gr
from numpy.typing import ArrayLike

from .canceller_block import MAX_CHANNELS, Delays, Intervals, Models, as_intervals, canceller
from .flowgraph import WatchedFlowgraph

Read = Callable[[int, int], np.ndarray]
Write = Callable[[np.ndarray], object]
Tag = Any  # a gr.tag_t

BUFFER_SAMPLES = 1 << 18  # each call into Python then carries half of this
WORK_DONE = -1


class Channel(NamedTuple):
    """read(start, count) gives samples. The tags, each a `gr.tag_t`, go at their offsets."""

    read: Read
    length: int
    tags: Iterable[Tag] = ()


class _Outcome:
    """Carries a callback's exception out of its block's thread, with its type."""

    def __init__(self) -> None:
        self.failed = threading.Event()
        self.error: BaseException | None = None

    def fail(self, error: BaseException) -> int:
        self.error = self.error or error
        self.failed.set()
        return WORK_DONE


class _Source(gr.sync_block):
    def __init__(self, read: Read, length: int, tags: Iterable[Tag], outcome: _Outcome) -> None:
        super().__init__("source", None, [np.complex64])
        self.read, self.length, self.outcome, self.position = read, length, outcome, 0
        self.tags = deque(sorted(tags, key=lambda tag: tag.offset))
        self.set_min_output_buffer(0, min(length + 8192, BUFFER_SAMPLES))

    def work(self, _: list[np.ndarray], outputs: list[np.ndarray]) -> int:
        count = min(len(outputs[0]), self.length - self.position)
        if count == 0:
            return WORK_DONE
        try:
            outputs[0][:count] = self.read(self.position, count)
        except BaseException as error:
            return self.outcome.fail(error)
        self.position += count
        while self.tags and self.tags[0].offset < self.position:
            self.add_item_tag(0, self.tags.popleft())
        return count


class _Sink(gr.sync_block):
    def __init__(self, write: Write, length: int, outcome: _Outcome) -> None:
        super().__init__("sink", [np.complex64], None)
        self.write, self.remaining, self.outcome = write, length, outcome

    def work(self, inputs: list[np.ndarray], _: list[np.ndarray]) -> int:
        try:
            self.write(inputs[0])
        except BaseException as error:
            return self.outcome.fail(error)
        self.remaining -= len(inputs[0])
        return len(inputs[0])


def run_channels(
    tx: Sequence[Channel], rx: Sequence[Channel], writes: Sequence[Write], **options: Any
) -> list[dict[str, Any]]:
    """Runs `canceller(**options)` to the end of rx, and returns each receiver's last status.

    A receiver's write(chunk) gets its output in order, and must copy what it keeps. An exception
    in a read or a write, or Ctrl-C, stops the flowgraph and is raised here; a block that fails
    raises BlockError.
    """
    block = canceller(**{"live": False, **options}, tx_channels=len(tx), rx_channels=len(rx))
    length = rx[0].length
    if any(channel.length != length for channel in rx):
        lengths = ", ".join(f"{channel.length:,}" for channel in rx)
        raise InputError(f"the receivers must have as many samples as each other, not {lengths}")
    if length == 0:
        return [block.status(index) for index in range(len(rx))]
    outcome = _Outcome()
    sources = [_Source(*channel, outcome) for channel in (*tx, *rx)]
    sinks = [_Sink(write, length, outcome) for write in writes]
    flowgraph = WatchedFlowgraph()
    for port, source in enumerate(sources):
        flowgraph.connect(source, (block, port))
    for port, sink in enumerate(sinks):
        flowgraph.connect((block, port), sink)
    try:
        flowgraph.run(until=outcome.failed)
    finally:
        del flowgraph  # first, so that the block's buffers are freed on return
    if outcome.error:
        raise outcome.error
    if remaining := max(sink.remaining for sink in sinks):
        raise BlockError(f"the canceller ended {remaining} samples before the end of rx")
    statuses = [block.status(index) for index in range(len(rx))]
    late = [end for end in map(sum, as_intervals(options.get("calibrate"))) if end >= length]
    for status in statuses:
        if late and not status["filters"]:
            key = "reason" if status["state"] == "calibrating" else "model_fault"
            status[key] = (
                f"a calibration ends at sample {min(late)}, and rx is too short for it: "
                f"it has {length} samples"
            )
    return statuses


def run_stream(
    read_tx: Read,
    tx_length: int,
    read_rx: Read,
    rx_length: int,
    write: Write,
    *,
    tx_tags: Iterable[Tag] = (),
    rx_tags: Iterable[Tag] = (),
    **options: Any,
) -> dict[str, Any]:
    """`run_channels` for one of each."""
    tx, rx = Channel(read_tx, tx_length, tx_tags), Channel(read_rx, rx_length, rx_tags)
    return run_channels([tx], [rx], [write], **options)[0]


def _rows(array: np.ndarray, name: str) -> np.ndarray:
    """A view with a row for each channel. The longer side is time."""
    if array.dtype.kind not in "iufc":
        raise InputError(f"{name} must hold numbers, not {array.dtype}.")
    empty_rows = array.ndim == 2 and 1 < len(array) <= MAX_CHANNELS and array.size == 0
    if array.ndim and sum(size > 1 for size in array.shape) <= 1 and not empty_rows:
        return array.reshape(1, -1)
    if array.ndim != 2 or min(array.shape) > MAX_CHANNELS:
        raise InputError(
            f"{name} must be one row or column of samples, or (channels, samples) with up to "
            f"{MAX_CHANNELS} channels, not shape {array.shape}."
        )
    if array.dtype.kind != "c":
        raise InputError(
            f"{name} must be one row or column of samples, or complex channels, not real numbers "
            f"of shape {array.shape}. If those are I and Q, give I + 1j * Q."
        )
    return array.T if len(array) > MAX_CHANNELS else array


def _array(samples: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(samples)
    except ValueError:
        raise InputError(f"{name}'s channels must have as many samples as each other.") from None


def _channel(samples: np.ndarray) -> Channel:
    return Channel(lambda start, count: samples[start : start + count], len(samples))


def filler(out: np.ndarray) -> Write:
    written = 0

    def write(chunk: np.ndarray) -> None:
        nonlocal written
        out[written : written + len(chunk)] = chunk
        written += len(chunk)

    return write


def cancel(
    tx: ArrayLike,
    rx: ArrayLike,
    samp_rate: float = 25e6,
    calibrate: Intervals = None,
    delay: Delays = None,
    track: bool = True,
    model: Models = None,
) -> np.ndarray:
    """rx with tx's interference removed: complex64, one sample for each of rx's.

    tx and rx are each a vector or an array of (channels, samples), and the result has rx's shape.
    One channel of each gives a vector. The other arguments are `canceller`'s. Warns, with the
    reason, when rx could only be passed through, throughout or at its end.
    """
    transmitted = _rows(_array(tx, "tx"), "tx")
    received = _rows(rx := _array(rx, "rx"), "rx")
    out = np.empty(rx.shape, np.complex64)
    cleaned = _rows(out, "rx")
    statuses = run_channels(
        [_channel(row) for row in transmitted],
        [_channel(row) for row in received],
        [filler(row) for row in cleaned],
        samp_rate=samp_rate,
        calibrate=calibrate,
        delay=delay,
        track=track,
        model=model,
    )
    for index, status in enumerate(statuses):
        ready = status["prediction"] != "none"
        if ready and status["state"] in ("cancelling", "idle"):
            if status["model_fault"]:
                warnings.warn(f"the tracker ran alone: {status['model_fault']}", stacklevel=2)
            continue
        unchanged = received[index].astype(np.complex64, copy=False)
        cancelled = ready and not np.array_equal(cleaned[index], unchanged, equal_nan=True)
        what = ("the end of rx" if cancelled else "rx") + f" {index}" * (len(statuses) > 1)
        changed = cancelled and status["state"] == "mismatched"
        fate = "may not be cancelled" if changed else "was passed through unchanged"
        warnings.warn(f"{what} {fate}: {status['reason']}", stacklevel=2)
    return out.reshape(-1) if len(transmitted) == len(received) == 1 else out
