"""The `icl_detector` block."""

import logging
import os
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import pmt
from fdsic_core.detection import Detector
from fdsic_core.qpsk import DEFAULT_FRAME_LENGTH, DEFAULT_PILOTS
from gnuradio import gr
from numpy.lib.stride_tricks import sliding_window_view

from .lifetime import KeptWhileConnected

FRAME_START = pmt.intern("frame_start")
JUDGED_FRAMES = 32  # a verdict on the pilots rests on this many
REPEATED_GAPS = 5
BATCH_BITS = 1 << 18  # each run of the model costs as much as ten frames, however few it has

# Not GNU Radio's logger, which writes to stdout.
logger = logging.getLogger(__name__)


class icl_detector(KeptWhileConnected, gr.basic_block):
    """QPSK frames in, one input for each antenna and one sample a symbol; soft bits out.

    A frame is `frame_length` symbols: `pilots` (the symbols, or a count of the default sequence),
    then data. Each data symbol gives two floats, log(P(1) / P(0)), as GNU Radio's FEC decoders
    take them. Frames start at the tags named `frame_tag` on input 0 or, without one, run back to
    back from the first sample. Each frame's first soft bit is tagged `frame_start` with the
    frame's input offset and, if `length_tag` is given, with the number of soft bits.
    """

    def __init__(
        self,
        frame_length: int = DEFAULT_FRAME_LENGTH,
        pilots: int | Sequence[complex] | np.ndarray = DEFAULT_PILOTS,
        antennas: int = 1,
        model: str | os.PathLike[str] | None = None,
        frame_tag: str = "",
        length_tag: str = "",
    ) -> None:
        detector = Detector(frame_length, pilots, antennas, model)
        super().__init__("icl_detector", [np.complex64] * antennas, [np.float32])
        self._detector = detector
        self._frame_tag = pmt.intern(frame_tag) if frame_tag else None
        self._length_tag = pmt.intern(length_tag) if length_tag else None
        self._frame_bits = 2 * detector.data_length
        self.set_tag_propagation_policy(gr.TPP_DONT)
        self.set_relative_rate(self._frame_bits / detector.frame_length)
        # For the buffers that this makes GNU Radio allocate. Any number is still written at once.
        self.set_output_multiple(BATCH_BITS)
        self._frames = self._dropped = 0
        self._reason = ""
        self._reported: set[str] = set()
        self._matches = np.zeros(0)
        self._short_gaps: deque[int] = deque(maxlen=REPEATED_GAPS)
        # A frame may outgrow the scheduler's buffers on either side, so both ends are held here.
        self._held = np.zeros((0, antennas), np.complex64)  # the start of an unfinished frame
        self._soft = np.zeros(0, np.float32)  # detected, and not yet written
        self._offsets: list[int] = []  # of the frames in _soft that have no tag yet
        self._constructed()

    def status(self) -> dict[str, Any]:
        """Frames detected and dropped, and what is wrong with the framing at present, or ""."""
        return {"frames": self._frames, "dropped": self._dropped, "reason": self._reason}

    def set_max_output_buffer(self, *arguments: int) -> None:
        """Takes (items) or (port, items), as any block does. Batches and their delay shrink too."""
        if arguments[-1] > 0:
            self.set_output_multiple(min(max(arguments[-1] // 4, 1), BATCH_BITS))
        self.gateway.set_max_output_buffer(*arguments)

    def forecast(self, noutput_items: int, ninputs: int) -> list[int]:
        return [0 if len(self._soft) else 1] * ninputs

    def general_work(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> int:
        if not len(self._soft):
            count = min(map(len, inputs))
            try:
                self._detect(np.stack([antenna[:count] for antenna in inputs], axis=1))
            except Exception as error:  # one that escaped would leave the flowgraph hanging
                self._complain("failure", f"stopped on {type(error).__name__}: {error}")
                return gr.WORK_DONE
            self.consume_each(count)
        count = min(len(self._soft), len(outputs[0]))
        outputs[0][:count] = self._soft[:count]
        self._tag_frames(count)
        self._soft = self._soft[count:]
        return count

    def _detect(self, fresh: np.ndarray) -> None:
        length = self._detector.frame_length
        origin = self.nitems_read(0) - len(self._held)
        symbols = np.concatenate([self._held, fresh])
        starts = self._starts(origin, len(symbols))
        whole = starts + length <= len(symbols)
        self._held = symbols[:0] if whole.all() else symbols[starts[-1] :]
        starts = starts[whole]
        if len(starts):
            frames = sliding_window_view(symbols, length, axis=0).swapaxes(1, 2)[starts]
            self._soft = self._detector.soft_bits(frames).ravel()
            self._offsets = (origin + starts).tolist()
            self._frames += len(starts)
            matches = self._detector.pilot_match(frames)
            for first in range(0, len(matches), JUDGED_FRAMES):
                self._judge_pilots(matches[first : first + JUDGED_FRAMES])

    def _starts(self, origin: int, count: int) -> np.ndarray:
        """Where frames start among the held and fresh symbols. Only the last may be unfinished."""
        length = self._detector.frame_length
        if self._frame_tag is None:
            return np.arange(0, count, length)
        tags = self.get_tags_in_range(0, self.nitems_read(0), origin + count, self._frame_tag)
        marks = {tag.offset - origin for tag in tags} | ({0} if len(self._held) else set())
        starts = np.array(sorted(marks), int)
        gaps = np.diff(starts, append=count + length)
        for gap in gaps[gaps < length].tolist():
            self._dropped += 1
            self._short_gaps.append(gap)
            # A correlator's false alarms come at random; a wrong length gives one gap every time.
            if self._short_gaps.count(gap) == REPEATED_GAPS and gap > len(self._detector.pilots):
                self._complain(
                    "spacing",
                    f"frame tags come {gap} symbols apart, but frame_length is {length}. "
                    "Frames that are cut short are dropped.",
                )
        return starts[gaps >= length]

    def _judge_pilots(self, fresh: np.ndarray) -> None:
        self._matches = np.concatenate([self._matches, fresh])[-JUDGED_FRAMES:]
        count = len(self._detector.pilots)
        judged = self._detector.for_links and count >= 4 and len(self._matches) == JUDGED_FRAMES
        if not judged or np.median(self._matches) > 1.4 / count:
            self._reason = ""
        else:
            self._complain(
                "pilots",
                "most frames do not start with the pilots, so their soft bits say little. Check "
                "frame_length, pilots and frame_tag, and that there is a signal.",
            )

    def _complain(self, topic: str, reason: str) -> None:
        self._reason = reason
        if topic not in self._reported:
            self._reported.add(topic)
            logger.warning("icl_detector: %s", reason)

    def _tag_frames(self, count: int) -> None:
        """Tag the frames that begin within the next `count` soft bits."""
        first = len(self._soft) - len(self._offsets) * self._frame_bits
        places = range(first, count, self._frame_bits)
        written, size = self.nitems_written(0), pmt.from_long(self._frame_bits)
        for place, offset in zip(places, self._offsets, strict=False):
            self.add_item_tag(0, written + place, FRAME_START, pmt.from_uint64(offset))
            if self._length_tag is not None:
                self.add_item_tag(0, written + place, self._length_tag, size)
        del self._offsets[: len(places)]
