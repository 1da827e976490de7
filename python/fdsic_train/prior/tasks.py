"""Training tasks: calibration windows from a radio, and the samples that score their filters."""

from typing import NamedTuple

import numpy as np

from fdsic_core import basis
from fdsic_core.basis import MARGIN
from fdsic_core.prior import coordinates as co
from fdsic_core.prior import gram
from fdsic_core.prior.context import Context, make_context, stack
from fdsic_core.prior.solve import MOST_ROWS
from fdsic_core.window import choose_examples, choose_stride
from fdsic_train.prior import family

QUERIES = 320
QUERY_SPAN = 3 * QUERIES
EXAMPLES = 32  # attention averages over them, so a few train it as well as all 128


class Record(NamedTuple):
    """A stretch of one radio. The last QUERY_SPAN samples are for scoring."""

    tx: np.ndarray  # (n + 2·MARGIN,) near unit power
    rx: np.ndarray  # (n,)
    interference: np.ndarray  # (n,) rx without its noise, or rx itself where that is unknown


class Tasks(NamedTuple):
    context: Context  # radios × windows of them, a radio's windows together
    queries: np.ndarray  # (radios, SIZE + 1, QUERIES) features, and then the interference
    noise: np.ndarray  # (radios,) power


def record(dice: family.Dice, radio: family.Radio) -> Record:
    interference = radio.interference()
    rx = interference + family.disturbance(dice, radio, interference)
    return Record(np.pad(radio.tx, MARGIN, "wrap"), rx, interference)


def cut(rng: np.random.Generator, records: list[Record], length: int, windows: int) -> Tasks:
    contexts, queries = [], []
    for tx, rx, interference in records:
        signals, room = basis.signals(tx), len(rx) - QUERY_SPAN
        for _ in range(windows):
            start = _active_start(rng, tx[MARGIN : MARGIN + room], length)
            contexts.append(_context(rng, tx, signals, rx, start, length))
        scored = room + np.arange(0, QUERY_SPAN, QUERY_SPAN // QUERIES)
        queries.append(co.convert(gram.columns(signals, interference, scored)))
    noise = [np.mean(abs(r.rx - r.interference) ** 2, dtype=float) for r in records]
    return Tasks(stack(contexts), np.stack(queries), np.array(noise))


def _active_start(rng: np.random.Generator, tx: np.ndarray, length: int) -> int:
    """The calibrator turns down idle windows before the network sees them."""
    starts = rng.integers(len(tx) - length + 1, size=8)
    levels = np.array([np.mean(abs(tx[start : start + length]) ** 2) for start in starts])
    return int(starts[np.argmax(levels >= min(0.02, levels.max()))])


def _context(
    rng: np.random.Generator,
    tx: np.ndarray,
    signals: np.ndarray,
    rx: np.ndarray,
    start: int,
    length: int,
) -> Context:
    x = tx[start : start + length + 2 * MARGIN]
    examples = rng.permutation(choose_examples(length, choose_stride(x)))
    examples = gram.columns(signals, rx, start + np.resize(examples, min(length, EXAMPLES)))
    data = gram.columns(signals, rx, np.arange(start, start + length))
    return make_context(x, gram.outer(data) if length > MOST_ROWS else data, length, examples)
