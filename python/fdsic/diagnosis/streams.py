"""A pair of recordings as the two streams that the radio had, with their declared gaps."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from fdsic_core.recordings import Pair, Recording
from fdsic_core.recordings.gaps import Gap, with_gaps_filled

# Where both files skip the same samples, no more than the delay's worth needs filling.
LONGEST_COMMON_GAP = 1 << 16
LOOK_AHEAD = 1024  # samples of tx past an excerpt's end, more than any filter reads


@dataclass(frozen=True)
class Streams:
    tx: Recording  # with zeros for what its recording lost
    rx: Recording
    rate_hz: float | None = None
    gaps: Sequence[Gap] = ()  # rx's

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "list[Streams]":
        """For pairs that have the same rx."""
        common = set(pairs[0].rx_gaps).intersection(*(pair.tx_gaps for pair in pairs))

        def short(gaps: Sequence[Gap]) -> list[Gap]:
            return [Gap(g.at, min(g.lost, LONGEST_COMMON_GAP)) if g in common else g for g in gaps]

        return [
            cls(with_gaps_filled(p.tx, short(p.tx_gaps)), p.rx, p.rate_hz, short(p.rx_gaps))
            for p in pairs
        ]

    @cached_property
    def _lost(self) -> list[int]:
        return [0, *itertools.accumulate(gap.lost for gap in self.gaps)]

    def _gaps_up_to(self, sample: int) -> int:
        return bisect.bisect_right(self.gaps, sample, key=lambda gap: gap.at)

    def clock(self, sample: int) -> int:
        """The time of an rx sample, in sample periods: its index, had none been lost."""
        return sample + self._lost[self._gaps_up_to(sample)]

    def sample_at(self, clock: int) -> int:
        """The first rx sample at or after a time."""
        return bisect.bisect_left(range(self.rx.length), clock, key=self.clock)

    def unbroken(self, start: int, count: int) -> Iterator[tuple[int, int]]:
        """The (start, count) of each run between the gaps in a span of rx."""
        inside = self.gaps[self._gaps_up_to(start) : self._gaps_up_to(start + count - 1)]
        edges = [start, *(gap.at for gap in inside), start + count]
        return ((first, last - first) for first, last in itertools.pairwise(edges))

    def longest_run(self, start: int, count: int) -> tuple[int, int]:
        return max(self.unbroken(start, count), key=lambda run: run[1])

    def excerpt(self, start: int, length: int, delay: int) -> "Streams":
        """Part of rx, with the tx that it holds at `delay`."""
        first = self.clock(start) - delay
        runs = list(self.unbroken(start, length))[1:]
        gaps = [Gap(at - start, self.clock(at) - self.clock(at - 1) - 1) for at, _ in runs]
        sent = _part(self.tx, first, length + sum(gap.lost for gap in gaps) + LOOK_AHEAD)
        return Streams(sent, _part(self.rx, start, length), self.rate_hz, gaps)


def _part(recording: Recording, first: int, length: int) -> Recording:
    def fetch(start: int, stop: int) -> np.ndarray:
        return recording.padded(first + start, stop - start)

    return Recording(length, fetch)
