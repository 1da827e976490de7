"""The canceller's flowgraph over arrays and files."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from fdsic_core.calibrators import ModelChoice
from fdsic_core.errors import BlockError, InputError
from gnuradio import gr
from numpy.typing import ArrayLike

from .canceller_block import Intervals, as_intervals, canceller
from .flowgraph import WatchedFlowgraph

Read = Callable[[int, int], np.ndarray]
Write = Callable[[np.ndarray], object]
Tag = Any  # a gr.tag_t

BUFFER_SAMPLES = 1 << 18  # each call into Python then carries half of this
WORK_DONE = -1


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
    """Runs `canceller(**options)` to the end of rx, and returns its last status.

    read(start, count) gives samples. write(chunk) gets the output in order, and must copy what it
    keeps. An exception in either, or Ctrl-C, stops the flowgraph and is raised here; a
    block that fails raises BlockError.
    The tags, each a `gr.tag_t`, go on the streams at their offsets.
    """
    block = canceller(**{"live": False, **options})
    if rx_length == 0:
        return block.status()
    outcome = _Outcome()
    tx = _Source(read_tx, tx_length, tx_tags, outcome)
    rx = _Source(read_rx, rx_length, rx_tags, outcome)
    sink = _Sink(write, rx_length, outcome)
    flowgraph = WatchedFlowgraph()
    flowgraph.connect(tx, (block, 0))
    flowgraph.connect(rx, (block, 1))
    flowgraph.connect(block, sink)
    try:
        flowgraph.run(until=outcome.failed)
    finally:
        del flowgraph  # first, so that the block's buffers are freed on return
    if outcome.error:
        raise outcome.error
    if sink.remaining:
        raise BlockError(f"the canceller ended {sink.remaining} samples before the end of rx")
    status = block.status()
    late = [end for end in map(sum, as_intervals(options.get("calibrate"))) if end >= rx_length]
    if late and not status["filters"] and status["state"] == "calibrating":
        status["reason"] = (
            f"a calibration ends at sample {min(late)}, and rx is too short for it: "
            f"it has {rx_length} samples"
        )
    return status


def _vector(samples: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(samples)
    if array.dtype.kind not in "iufc":
        raise InputError(f"{name} must hold numbers, not {array.dtype}.")
    if array.ndim == 0 or sum(size > 1 for size in array.shape) > 1:
        raise InputError(f"{name} must be one row or column of samples, not shape {array.shape}.")
    return array.reshape(-1)


def cancel(
    tx: ArrayLike,
    rx: ArrayLike,
    samp_rate: float = 25e6,
    calibrate: Intervals = None,
    delay: int | None = None,
    track: bool = True,
    model: ModelChoice = None,
) -> np.ndarray:
    """rx with tx's interference removed: complex64, one sample for each of rx's.

    The arguments are `canceller`'s. Warns, with the reason, when rx could only be passed through,
    throughout or at its end.
    """
    transmitted, received = _vector(tx, "tx"), _vector(rx, "rx")
    out = np.empty(len(received), np.complex64)
    written = 0

    def write(chunk: np.ndarray) -> None:
        nonlocal written
        out[written : written + len(chunk)] = chunk
        written += len(chunk)

    status = run_stream(
        lambda start, count: transmitted[start : start + count],
        len(transmitted),
        lambda start, count: received[start : start + count],
        len(received),
        write,
        samp_rate=samp_rate,
        calibrate=calibrate,
        delay=delay,
        track=track,
        model=model,
    )
    if not status["filters"] or status["state"] not in ("cancelling", "idle"):
        cancelled = status["filters"] and not np.array_equal(
            out, received.astype(np.complex64, copy=False), equal_nan=True
        )
        what = "the end of rx" if cancelled else "rx"
        changed = cancelled and status["state"] == "mismatched"
        fate = "may not be cancelled" if changed else "was passed through unchanged"
        warnings.warn(f"{what} {fate}: {status['reason']}", stacklevel=2)
    return out
