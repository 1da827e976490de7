"""The canceller for buffers: the kernel that the blocks run, with no flowgraph."""

import bisect
import functools
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fdsic_core.answers import Answerer, Fields
from fdsic_core.channel import Channels, as_channels, as_taps
from fdsic_core.errors import InputError
from fdsic_core.filters.window import MAX_LENGTH
from fdsic_core.kernel import FRAME, Kernel
from fdsic_core.options import ModelName, Options, whole_number
from fdsic_core.pieces import PIECE, PieceQueue, as_rows

GAP, QUIET = "rx_time", "calibrate"  # the tags that say the same to the blocks


class _ModelThread:
    """Answers one receiver's windows in order, beside the stream."""

    def __init__(self, model: Any, prepares: bool) -> None:
        self._answerer, self._prepares = Answerer(model), prepares
        self.thread = ThreadPoolExecutor(1, "fdsic_model")

    def ask(self, window: Fields) -> Future[Fields]:
        try:
            answer = self.thread.submit(self._answerer.answer, window)
            if self._prepares:
                self.thread.submit(self._answerer.prepare)
        except RuntimeError:  # the main thread has returned, and another runs on
            self.thread.shutdown()
            answer = Future()
            answer.set_result(self._answerer.answer(window))
        return answer


class Canceller:
    """Removes tx from rx, piece by piece. The output is that of `fdsic.canceller`, bit for bit.

    It takes that block's arguments, which `fdsic_core.options.Options` describes. Unless `live`
    is True, the output does not depend on how the streams are cut.
    """

    @functools.wraps(Options.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        options = Options(*arguments, **keywords)
        self._settings = options.settings()
        self._settings.live = bool(options.live)
        # A model that only this object holds may never get another window to prepare for.
        self._models = [
            _ModelThread(model, bool(options.live) or not isinstance(model, ModelName))
            for model in options.models()
        ]
        self._answers: deque[Future[Fields]] = deque()
        self._kernel = Kernel(self._settings)
        self._tx = [PieceQueue() for _ in range(self._settings.tx_channels)]
        self._rx = [PieceQueue() for _ in range(self._settings.rx_channels)]
        self._declared = [(0, GAP, 0)]  # (rx index, key, samples); the first sets the clock
        self._lost = self._returned = 0  # samples
        self._closed = False
        self._lock = threading.RLock()

    def process(self, tx: ArrayLike, rx: ArrayLike) -> np.ndarray:
        """Takes the next samples of each stream, and returns the output that is ready.

        Each is a vector, or (channels, samples). They may differ in length, or be empty. tx needs
        zeros where the transmitter was silent. The arrays may be reused once this returns.
        """
        return self._run(tx, rx, last=False)

    def flush(self, tx: ArrayLike = (), rx: ArrayLike = ()) -> np.ndarray:
        """Ends the streams, after any last samples, and returns the rest of the output."""
        return self._run(tx, rx, last=True)

    def stream(
        self, tx: Sequence[Iterable[np.ndarray]], rx: Sequence[Iterable[np.ndarray]]
    ) -> Iterator[np.ndarray]:
        """Runs to the end of rx, and draws on each channel's vectors only as it needs them.

        Yields (receivers, samples).
        """
        for queue, pieces in zip(self._tx + self._rx, (*tx, *rx), strict=True):
            queue.source = iter(pieces)
        self._closed = moved = True
        while moved:
            out = np.empty((len(self._rx), PIECE + FRAME), np.complex64)
            with self._lock:
                count, moved = self._step(out, 0)
            if count:
                yield out[:, :count]

    def declare_gap(self, lost: int, after: int = 0) -> None:
        """The receiver lost `lost` samples, before the next rx that is given or `after` more.

        tx must still hold what was sent meanwhile. The output has no samples for the gap.
        """
        if (lost := whole_number(lost, "A gap")) < 0:
            raise InputError(f"A gap cannot be {lost} samples long.")
        self._declare(after, GAP, lost)

    def declare_quiet(self, length: int, after: int = 0) -> None:
        """No remote signal is in the next `length` rx samples, or in those `after` more."""
        if not 1 <= (length := whole_number(length, "A quiet interval")) <= MAX_LENGTH:
            raise InputError(f"A quiet interval is 1 to {MAX_LENGTH} samples long, not {length}.")
        self._declare(after, QUIET, length)

    def status(self, receiver: int = 0) -> dict[str, Any]:
        """The latest status message of one receiver."""
        status = self._kernel.status(receiver)
        late = [end for end in map(sum, self._settings.intervals) if end >= self._returned]
        if self._closed and self._returned and late and not status["filters"]:
            status["reason" if status["state"] == "calibrating" else "model_fault"] = (
                f"a calibration ends at sample {min(late)}, and rx is too short for it: "
                f"it has {self._returned} samples, and the filter is for those that follow"
            )
        return status

    def channel(self) -> np.ndarray:
        """Complex taps at the last sample returned: (receivers, transmitters, lags).

        rx[n] holds the sum of taps[k] * tx[n - delay - LAGS[k]], within tx's band.
        """
        return as_taps([self._kernel.channel(j) for j in range(len(self._rx))])

    def take_channels(self) -> Channels:
        """What `channel_rate_hz` has gathered since the last call."""
        with self._lock:
            messages = self._kernel.take_channels()
        return as_channels(messages, len(self._rx), len(self._tx))

    def freeze(self) -> bool:
        return self._kernel.frozen

    def bypass(self) -> bool:
        return self._kernel.bypassed

    def set_freeze(self, freeze: bool) -> None:
        self._kernel.frozen = bool(freeze)

    def set_bypass(self, bypass: bool) -> None:
        self._kernel.bypassed = bool(bypass)

    def recalibrate(self) -> None:
        self._kernel.recalibrating = True

    def _declare(self, after: int, key: str, samples: int) -> None:
        if (after := whole_number(after, "after")) < 0:
            raise InputError("What rx holds must be declared before those samples are given.")
        with self._lock:
            bisect.insort(self._declared, (self._rx[0].given + after, key, samples))

    def _run(self, tx: ArrayLike, rx: ArrayLike, last: bool) -> np.ndarray:
        rows = [*as_rows(tx, "tx", len(self._tx)), *as_rows(rx, "rx", len(self._rx))]
        with self._lock:
            if self._closed and any(map(len, rows)):
                raise InputError("flush() has ended these streams; make a new Canceller.")
            for queue, row in zip(self._tx + self._rx, rows, strict=True):
                queue.add(row)
            self._closed |= last
            room = self._rx[0].given - self._returned + FRAME
            out, done, moved = np.empty((len(self._rx), room), np.complex64), 0, True
            try:
                while moved:
                    count, moved = self._step(out, done)
                    done += count
            finally:  # after Ctrl-C too, so that the streams stay in step
                self._drop_taken()
                for queue in self._tx + self._rx:
                    queue.keep()
        # A view would hold on to the room that was not used.
        out = np.ascontiguousarray(out[:, :done]) if 2 * done > room else out[:, :done].copy()
        return out if len(out) > 1 else out[0]

    def _step(self, out: np.ndarray, first: int) -> tuple[int, bool]:
        """Returns the samples written, and whether another step could do more."""
        heads = [queue.head() for queue in self._tx + self._rx]
        tags = self._rx_tags(min(map(len, heads[len(self._tx) :])))
        ports = [
            (head, self._closed and not len(head), tags if port >= len(self._tx) else [])
            for port, head in enumerate(heads)
        ]
        has_all_tx = not self._closed and all(len(queue) <= 1 for queue in self._tx)
        has_all = has_all_tx and len(self._rx[0]) <= 1
        count = self._kernel.run(ports, self._rx[0].given if has_all_tx else 0, out, first)
        self._returned += count
        took, exchanged = self._drop_taken(), self._exchange_with_models()
        moved = exchanged or (not has_all and count + took > 0)
        return count, moved and not self._kernel.is_finished()

    def _drop_taken(self) -> int:
        queues = enumerate(self._tx + self._rx)
        return sum(queue.take_until(self._kernel.taken(port)) for port, queue in queues)

    def _rx_tags(self, count: int) -> list[tuple[int, str, Any]]:
        """What was declared of the next `count` samples. A gap is a jump in their time stamps."""
        tags, first = [], self._rx[0].taken
        while self._declared and self._declared[0][0] < first + count:
            index, key, value = self._declared.pop(0)
            self._lost += value if key == GAP else 0
            seconds, fraction = divmod((index + self._lost) / Fraction(self._settings.samp_rate), 1)
            stamp = float(seconds), float(fraction)
            tags.append((index - first, key, stamp if key == GAP else value))
        return tags

    def _exchange_with_models(self) -> bool:
        """Hands out the new windows, and takes the answers that are ready or needed now.

        True if there were any of either.
        """
        before = len(self._answers)
        for receiver, model in enumerate(self._models):
            self._answers.extend(map(model.ask, self._kernel.take_windows(receiver)))
            if self._kernel.is_finished():  # a caller's calibrator has then seen every window
                model.thread.shutdown()
        moved = len(self._answers) > before
        while self._answers and (
            self._answers[0].done() or (self._kernel.awaits_filter() and not moved)
        ):
            self._kernel.receive_filter(self._answers[0].result())
            self._answers.popleft()
            moved = True
        return moved
