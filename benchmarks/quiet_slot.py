"""Noise rise after one quiet slot, against its length."""

import argparse
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.link import SCENES, Link, Simulation, simulate
from fdsic_core.output.console import run_command
from fdsic_core.room import radio
from gnuradio import fdsic
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg, ndimage
from tables import Row, print_table
from threadpoolctl import threadpool_limits

LENGTHS = (64, 128, 256, 512, 1024, 2048, 4096)
START, SCORED, SAMPLES, DELAY = 4000, 16_384, 1 << 15, 137
IMAGE = 10 ** (-34 / 20) * np.exp(0.5j)  # of the simulator's modulator
GOALS_DB = (3, 1)

# (link, rx with the slot in it, the slot) → the output
Method = Callable[[Simulation, np.ndarray, slice], np.ndarray]
Curves = dict[str, list[float]]  # each method's median at each of LENGTHS


def room(seed: int) -> Simulation:
    """The simulator's room with everyone standing still, under a remote signal at 40 dB."""
    turns = np.random.default_rng(seed).uniform(0, 2 * np.pi, len(SCENES["room"]))
    still = zip(SCENES["room"], turns, strict=True)
    echoes = tuple(echo._replace(doppler_hz=0.0, phase_rad=turn) for echo, turn in still)
    return simulate(Link(seed=seed, echoes=echoes, saturation=0.6, remote_db=40), SAMPLES)


def ours(heard: Simulation, rx: np.ndarray, slot: slice, **options: Any) -> np.ndarray:
    interval = slot.start, slot.stop - slot.start
    with warnings.catch_warnings(action="ignore"):
        return fdsic.cancel(heard.tx, rx, calibrate=interval, delay=DELAY, **options)


class NoModel:
    def calibrate(self, window: object) -> Any:
        raise NoFilterError("there is no model")


def delayed(x: np.ndarray, rows: slice, first: int, last: int) -> np.ndarray:
    """(rows, lags) for the lags from `first` to `last`."""
    return sliding_window_view(x[rows.start - last : rows.stop - first], last - first + 1)[:, ::-1]


def evidence(heard: Simulation, rx: np.ndarray, slot: slice) -> np.ndarray:
    """Sparse Bayesian learning over 129 taps, behind the default model's amplifier terms.

    It is told the transmitter's I/Q image, which the others have to find.
    """
    first, last, band = -32, 96, radio.band_of(SAMPLES)
    tx = np.roll(heard.tx, DELAY) / heard.tx.std()
    tx = tx + IMAGE * tx.conj()
    linear, terms = radio.Amplifier(tx, 0j).send(np.zeros(radio.WEIGHTS))
    x, *added = fft.ifft(band.fold(np.vstack([linear, terms[radio.CURVE]])))
    count, y = last - first + 1, rx[slot].astype(complex)
    weights, taps = np.zeros(len(added), complex), np.zeros(count, complex)
    variance = np.r_[np.full(count, y.var() / count), 1e-3 / 4.0 ** np.arange(len(added))]
    noise, under = 1e-3 * y.var(), [delayed(term, slot, first, last) for term in (x, *added)]
    for _ in range(25):
        others = np.stack([term @ taps for term in under[1:]], axis=1)
        sent = sum(weight * term for weight, term in zip((1, *weights), under, strict=True))
        columns, target = np.hstack([sent, others]), y + others @ weights
        covariance = linalg.inv(columns.conj().T @ columns / noise + np.diag(1 / variance))
        mean = covariance @ (target @ columns.conj()) / noise
        learned = 1 - covariance.diagonal().real / variance
        noise = np.sum(abs(target - columns @ mean) ** 2) / (len(y) - learned.sum())
        taps, weights = mean[:count], mean[count:]
        # An echo between samples spreads over its neighbours.
        energy, freedom = ndimage.gaussian_filter1d([abs(taps) ** 2, learned[:count]], 1)
        variance[:count] = energy / np.maximum(freedom, 1e-9) + 1e-16
    return rx - np.convolve(x + weights @ np.array(added), taps)[-first:][:SAMPLES]


def polynomial(heard: Simulation, rx: np.ndarray, slot: slice) -> np.ndarray:
    """A widely-linear memory polynomial, with the sizes and the ridge that score best."""
    x, scored = (
        np.roll(heard.tx, DELAY) / (2 * heard.tx.std()),
        slice(slot.stop, slot.stop + SCORED),
    )
    terms, lags = [x, x.conj(), *(x * abs(x) ** k for k in (2, 4, 6))], np.arange(-8, 53)
    known, later = (
        np.hstack([*(delayed(t, rows, -8, 52) for t in terms), np.ones_like(x[rows, None])])
        for rows in (slot, scored)
    )
    known, thinned = known.astype(complex), later[::4].astype(complex)
    gram, pull, truth = (
        known.conj().T @ known,
        rx[slot] @ known.conj(),
        heard.interference[scored][::4],
    )
    test_gram, test_pull, fits = thinned.conj().T @ thinned, truth @ thinned.conj(), []
    for reaches in itertools.product((12, 30, 52), (0, 3, 12, 30), (0, 3, 12)):
        each = np.array(reaches)[[0, 1, 1, 2, 2], None]
        used = np.flatnonzero(np.append((lags <= each) & (lags >= -each // 3), True))
        values, vectors = np.linalg.eigh(gram[np.ix_(used, used)])
        for ridge in np.logspace(-7, 0, 8):
            fit = np.zeros(len(gram), complex)
            fit[used] = vectors @ (pull[used] @ vectors.conj() / (values + ridge))
            fits.append((np.vdot(fit, test_gram @ fit - 2 * test_pull).real, fit))
    out = rx.copy()
    out[scored] -= later @ min(fits, key=lambda pair: pair[0])[1].astype(np.complex64)
    return out


def rise_db(method: Method, heard: Simulation, length: int) -> float:
    slot, after = slice(START, START + length), slice(START + length, START + length + SCORED)
    rx = heard.rx.copy()
    rx[slot] -= heard.remote[slot]
    left = (method(heard, rx, slot) - heard.remote)[after]
    return float(10 * np.log10(np.mean(abs(left) ** 2) / np.mean(abs(heard.noise[after]) ** 2)))


METHODS: dict[str, Method] = {
    "Transformer": functools.partial(ours, track=False),
    "Evidence updates": evidence,
    "Tuned polynomial": polynomial,
    "Tracker alone": functools.partial(ours, model=NoModel()),
}


def measure(methods: dict[str, Method], count: int) -> Curves:
    rooms = [room(seed) for seed in range(count)]
    with threadpool_limits(1):
        return {
            name: [float(np.median([rise_db(method, r, n) for r in rooms])) for n in LENGTHS]
            for name, method in methods.items()
        }


def needed(rises: list[float], goal_db: float) -> float:
    """The slot that reaches the goal, between the lengths that were tried, or infinity."""
    if min(rises) > goal_db:
        return np.inf
    best = np.maximum(np.minimum.accumulate(rises), 1e-3)
    return float(np.exp(np.interp(np.log(goal_db), np.log(best)[::-1], np.log(LENGTHS)[::-1])))


def table(curves: Curves) -> Iterator[Row]:
    yield "Noise rise (dB) after", *LENGTHS, *(f"Samples for {goal} dB" for goal in GOALS_DB)
    for name, rises in curves.items():
        slots = (needed(rises, goal) for goal in GOALS_DB)
        yield name, *rises, *(round(n) if n < np.inf else f">{LENGTHS[-1]}" for n in slots)


def saving(curves: Curves) -> str:
    """How many times fewer samples the transformer needs than each of the other METHODS."""
    goal_db = GOALS_DB[0]
    slots = {name: needed(rises, goal_db) for name, rises in curves.items()}

    def ratio(name: str) -> str:
        times = min(slots[name], LENGTHS[-1]) / slots["Transformer"]
        return f"over {int(times)}" if slots[name] == np.inf else f"{float(f'{times:.2g}'):g}"

    return (
        f"it comes within {goal_db} dB of the noise from {slots['Transformer']:.0f} samples. "
        f"That is {ratio('Evidence updates')} times fewer than sparse Bayesian evidence "
        f"updates need, {ratio('Tracker alone')} times fewer than our tracker alone, and "
        f"{ratio('Tuned polynomial')} times fewer than a tuned memory polynomial"
    )


def plot(curves: Curves, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.9), layout="constrained")
    axes, colours = figure.subplots(), ("#2a78d6", "#1baf7a", "#eb6834", "#898781", "#9467bd")
    for (label, rises), colour in zip(curves.items(), itertools.cycle(colours)):
        axes.plot(LENGTHS, rises, "o-", ms=4, color=colour, label=label)
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks := [1 << k for k in range(6, 13)], map(str, ticks))
    axes.set(xlabel="Samples in the quiet slot", ylabel="Noise rise after it (dB)", ylim=(0, None))
    axes.set_title("A simulated room, under a remote signal 40 dB above the noise")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=5, help="the median of this many is shown")
    parser.add_argument("--compare", action="append", default=[], metavar="NAME=MODEL")
    parser.add_argument("--plot", type=Path, metavar="PNG")
    args = parser.parse_args()
    methods = dict(METHODS)
    for name, model in (pair.split("=", 1) for pair in args.compare):
        methods[name] = functools.partial(ours, track=False, model=model)
    curves = measure(methods, args.rooms)
    print_table(table(curves))
    if args.plot:
        plot(curves, args.plot)
    return 0


if __name__ == "__main__":
    raise SystemExit(run_command("quiet_slot", main))
