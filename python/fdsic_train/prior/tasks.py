"""Training tasks: calibration windows from a radio, and the samples that score their filters."""

from typing import NamedTuple

import numpy as np
from fdsic_core.filters import basis
from fdsic_core.filters.shape import Shape
from fdsic_core.filters.window import choose_examples, choose_stride
from fdsic_core.prior import coordinates as co
from fdsic_core.prior import gram
from fdsic_core.prior.context import Context, make_context, stack
from fdsic_core.prior.solve import needs_gram

from fdsic_train.captures import Captures
from fdsic_train.prior import family

QUERIES = 360
QUERY_SPAN = 2 * QUERIES
EXAMPLES = 32  # attention averages over them, so a few train it as well as all 128


class Record(NamedTuple):
    """Two stretches of one radio: one to cut windows from, and one to score their filters on."""

    tx: np.ndarray  # (n + 2·margin,) near unit power
    rx: np.ndarray  # (n,)
    query_tx: np.ndarray  # (QUERY_SPAN + 2·margin,)
    query_rx: np.ndarray  # (QUERY_SPAN,) without its noise, where that can be known
    noise: float  # the power that was left out of query_rx


class Tasks(NamedTuple):
    context: Context  # radios × windows of them, a radio's windows together
    queries: np.ndarray  # (radios, size + 1, QUERIES) features, and then the interference
    noise: np.ndarray  # (radios,) power


def record(draws: family.Draws, radio: family.Radio, margin: int) -> Record:
    interference = radio.interference()
    noise = family.disturbance(draws, radio, interference)
    tx, split = np.pad(radio.tx, margin, "wrap"), len(noise) - QUERY_SPAN
    early = (tx[: split + 2 * margin], (interference + noise)[:split])
    return Record(*early, tx[split:], interference[split:], float(np.mean(abs(noise) ** 2)))


def measured(
    rng: np.random.Generator, captures: Captures, count: int, length: int, part: str
) -> list[Record]:
    """A window and, from anywhere else in the same part of its capture, the samples that score."""
    records = []
    for capture in captures.choose(rng, count, max(length, QUERY_SPAN), part):
        room = capture.room(part)
        spans = [capture.span(rng, n, part) for n in (min(length + 512, room), QUERY_SPAN)]
        (tx, rx), (query_tx, query_rx) = spans
        records.append(Record(tx, rx / rx.std(), query_tx, query_rx / rx.std(), 0.0))
    return records


def cut(
    shape: Shape,
    rng: np.random.Generator,
    records: list[Record],
    length: int,
    windows: int,
    stride: int = 1,
) -> Tasks:
    """Windows of `length` samples, up to `stride` apart as in the paper's figures."""
    contexts, queries = [], []
    scored = np.arange(0, QUERY_SPAN, QUERY_SPAN // QUERIES)
    for tx, rx, query_tx, query_rx, _ in records:
        signals = basis.signals(tx)
        step = min(stride, len(rx) // length)
        for _ in range(windows):
            start = _active_start(rng, tx[shape.margin : -shape.margin], step * length)
            rows = range(start, start + step * length, step)
            contexts.append(_context(shape, rng, tx, signals, rx, rows))
        columns = gram.columns(shape, basis.signals(query_tx), query_rx, scored)
        queries.append(co.convert(shape, columns))
    return Tasks(stack(contexts), np.stack(queries), np.array([r.noise for r in records]))


def _active_start(rng: np.random.Generator, tx: np.ndarray, length: int) -> int:
    """The calibrator turns down idle windows before the network sees them."""
    starts = rng.integers(len(tx) - length + 1, size=8)
    levels = np.array([np.mean(abs(tx[start : start + length]) ** 2) for start in starts])
    return int(starts[np.argmax(levels >= min(0.02, levels.max()))])


def _context(
    shape: Shape,
    rng: np.random.Generator,
    tx: np.ndarray,
    signals: np.ndarray,
    rx: np.ndarray,
    rows: range,
) -> Context:
    x, count = tx[rows.start : rows.stop + 2 * shape.margin], len(rows)
    chosen = rng.permutation(choose_examples(count, -(-choose_stride(x) // rows.step)))
    chosen = rows.start + rows.step * np.resize(chosen, min(count, EXAMPLES))
    examples, data = (gram.columns(shape, signals, rx, np.array(at)) for at in (chosen, rows))
    data = gram.outer(data) if needs_gram(count, shape.size) else data
    return make_context(shape, x, data, count, examples)
