"""Cancellation against calibration length, on the public captures below FDSIC_DATA.

curves     a fixed filter from N samples, by the protocol of fdsic_core/measurement/scoring.py
defaults   no options, scored on the same last 20 %
published  on the splits of published networks; the fixed filter is the like-for-like one
memory     fd-testbed is calibrated on 12,000 samples, changed, and calibrated again from N. Both
           RLS columns are memory polynomials at their best size and ridge, given the old DC
honesty    the residual that a filter predicts, less the measured one: negative is optimistic
simulated  held-out radios of the training family
time       medians of process CPU time from a window to its filter, on the reference link

Short calibrations depend on where they fall: at N = 16, sets of 16 places differ by about 1.5 dB.

To see what the `prior` network adds, train its ablations and give them to --compare: `prior-fixed`
has one learned prior for every radio, and `prior-evidence` adapts it by MacKay's update alone.

    fdsic-train train --preset prior-evidence --out runs/evidence
    fdsic-train export runs/evidence --out evidence.onnx
    benchmarks/cancellation.py --table curves --compare evidence=evidence.onnx
"""

import argparse
import contextlib
import copy
import functools
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from fdsic_core.calibrators import open_calibrator
from fdsic_core.filters.filter import Calibrator, NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import cut_window, estimate_alpha
from fdsic_core.link import Link, power_db, simulate
from fdsic_core.measurement import scoring
from fdsic_core.measurement.power import cancellation_db, cancellation_from_powers_db
from fdsic_core.output.console import run_command
from fdsic_core.paper.polynomial import MemoryPolynomial, ridge
from fdsic_core.prior import PriorCalibrator
from fdsic_core.recordings import PUBLIC_CAPTURES, load_public
from fdsic_core.signals.impairments import fractional_delay
from fdsic_train.prior import family
from gnuradio import fdsic
from tables import Row, print_table
from threadpoolctl import threadpool_limits

LENGTHS = (8, 16, 32, 64, 128, 256, 512, 1024, 4096, None)
REMEMBERED = 12_000  # samples of the first calibration
RADIOS = 200
WHOLE_AT = 16_384  # where the plot puts the whole capture
DELAY = 137  # of the reference link
COLOURS = {"baseline": "#898781", "shipped": "#2a78d6", "fixed": "#eb6834", "evidence": "#1baf7a"}

# As published: Kristensen et al., arXiv:1912.06818, and the DGRU of OpenDPD's
# benchmark/pa_modeling_investigation.md
PUBLISHED = {"fd-testbed": ("Kristensen et al.", 44.5), "APA_200MHz": ("OpenDPD's DGRU", 39.2)}

Curves = dict[str, dict[str, dict[int | None, float]]]  # capture → canceller → length → dB


def fixed_filter(calibrator: Calibrator) -> scoring.Canceller:
    def cancel(tx: np.ndarray, rx: np.ndarray, start: int, length: int) -> np.ndarray:
        calibrator.forget()
        with warnings.catch_warnings(action="ignore"):  # a refusal is scored, as 0 dB
            out = fdsic.cancel(
                tx, rx, calibrate=(start, length), delay=0, track=False, model=calibrator
            )
        return out[scoring.scored(len(rx))]

    return cancel


def _models(args: argparse.Namespace) -> dict[str, str]:
    return {"shipped": args.model} | dict(pair.split("=", 1) for pair in args.compare)


def measure_curves(models: dict[str, str], split: str, lengths: Sequence[int | None]) -> Curves:
    scorers = {"baseline": scoring.tuned_baseline} | {
        name: functools.partial(scoring.score, fixed_filter(open_calibrator(model)))
        for name, model in models.items()
    }
    captures = {name: load_public(name, split) for name in PUBLIC_CAPTURES}
    return {
        name: {
            label: {length: scorer(capture.aligned_tx, capture.rx, length) for length in lengths}
            for label, scorer in scorers.items()
        }
        for name, capture in captures.items()
    }


def curve_rows(curves: Curves, lengths: Sequence[int | None]) -> Iterator[Row]:
    yield "Cancellation (dB) from", *(length or "whole" for length in lengths)
    for name, curve in curves.items():
        for label, scores in curve.items():
            yield f"`{name}` {label}", *(scores[length] for length in lengths)


def curves_table(args: argparse.Namespace) -> Iterator[Row]:
    curves = measure_curves(_models(args), args.split, LENGTHS)
    yield from curve_rows(curves, LENGTHS)
    for label in ("baseline", *_models(args)):
        scores = [list(curve[label].values()) for curve in curves.values()]
        yield f"Mean, {label}", *np.mean(scores, axis=0)
    if args.plot:
        plot(curves, args.plot)


def defaults_table(args: argparse.Namespace) -> Iterator[Row]:
    """As `fdsic cancel` with no options: it finds the delay, and tracks to the end."""
    scores = []
    for name in PUBLIC_CAPTURES:
        capture = load_public(name, args.split)
        out = fdsic.cancel(capture.tx, capture.rx, model=args.model)
        span = scoring.scored(len(out))
        scores.append(cancellation_db(capture.rx[span], out[span]))
    yield "Cancellation (dB)", *(f"`{name}`" for name in PUBLIC_CAPTURES)
    yield "No options", *scores


def published_table(args: argparse.Namespace) -> Iterator[Row]:
    """On the splits of the published networks, with every test sample scored."""
    testbed = load_public("fd-testbed")
    tested = int(0.9 * len(testbed.rx))
    # OpenDPD's three files are consecutive parts of one recording.
    train, val, test = (load_public("APA_200MHz", split) for split in ("train", "val", "test"))
    splits = {
        "fd-testbed": (testbed.aligned_tx, testbed.rx, tested, tested),
        "APA_200MHz": (
            np.concatenate((train.tx, val.tx, test.tx)),
            np.concatenate((train.rx, val.rx, test.rx)),
            len(train.rx),
            len(train.rx) + len(val.rx),
        ),
    }
    yield "Cancellation (dB)", "Peer", "Its figure", "Our fixed filter", "No options"
    for name, (tx, rx, trained, start) in splits.items():
        fixed = fdsic.cancel(tx, rx, calibrate=(0, trained), delay=0, track=False, model=args.model)
        tracked = fdsic.cancel(tx, rx, model=args.model)
        ours = (cancellation_db(rx[start:], out[start:]) for out in (fixed, tracked))
        yield f"`{name}`", *PUBLISHED[name], *ours


def memory_table(args: argparse.Namespace) -> Iterator[Row]:
    capture = load_public("fd-testbed")
    tx, rx = capture.aligned_tx, capture.rx
    taught = PriorCalibrator(args.model)
    taught.calibrate(cut_window(tx, rx, 0, REMEMBERED))
    cold = scoring.cold(PriorCalibrator(args.model))

    def moved(*paths: tuple[complex, float]) -> np.ndarray:
        return rx.mean() + sum(g * fractional_delay(rx - rx.mean(), delay) for g, delay in paths)

    def warm(tx: np.ndarray, rx: np.ndarray, start: int, length: int) -> np.ndarray:
        return scoring.residual(
            copy.copy(taught).calibrate(cut_window(tx, rx, start, length)), tx, rx
        )

    changes = {
        "nothing": rx,
        "−2 dB, 1 rad, 0.02 samples": moved((10**-0.1 * np.exp(1j), 0.02)),
        "a new echo at −30 dB": moved((1, 0), (0.032, 3.3)),
        "the whole channel": moved((0.5j, 0.4), (0.4, 2.3), (-0.2, 4)),
    }
    yield "What changed", "N", "from memory", "cold start", "RLS from α̂", "RLS from α̂ × old fit"
    for name, changed in changes.items():
        for length in (16, 64):
            starts = np.linspace(REMEMBERED, scoring.scored(len(rx)).start - length, 16).astype(int)
            ours = [[way(tx, changed, start, length) for start in starts] for way in (warm, cold)]
            scores = [
                cancellation_db(changed[scoring.scored(len(changed))], np.array(e)) for e in ours
            ]
            yield name, length, *scores, *warm_started_rls(tx, rx, changed, starts, length)


def warm_started_rls(
    tx: np.ndarray, before: np.ndarray, after: np.ndarray, starts: np.ndarray, length: int
) -> list[float]:
    """The paper's warm start, and one that scales the old fit, each at its best size and ridge."""
    x, span = tx.astype(complex) / (2 * tx.std()), scoring.scored(len(tx))
    best = np.full(2, -np.inf)
    for order, taps in ((1, 3), (1, 5), (3, 3), (3, 5), (3, 7), (7, 21)):
        model = MemoryPolynomial(order, taps, -(taps // 2), conjugate=taps > 5, dc=True)
        features = model.features(x, np.arange(len(x)))
        old = ridge(features[scoring.EDGE : REMEMBERED], before[scoring.EDGE : REMEMBERED], 1e-6)
        dc = np.eye(model.size)[-1] * old[-1]
        rows = starts[:, None] + np.arange(length)
        for index, shape in enumerate((model.identity(), old - dc)):
            unscaled = features @ shape
            power = float(np.var(unscaled))
            alphas = [estimate_alpha(unscaled[at], after[at] - old[-1], power) for at in rows]
            for weight in np.logspace(-5, 4, 10):
                fits = ridge(features[rows], after[rows], weight, np.outer(alphas, shape) + dc)
                left = np.mean(abs(after[span, None] - features[span] @ fits.T) ** 2)
                best[index] = max(
                    best[index],
                    cancellation_from_powers_db(np.var(after[scoring.scored(len(after))]), left),
                )
    return list(best)


def honesty_table(args: argparse.Namespace) -> Iterator[Row]:
    lengths = (16, 64, 256, 4096)
    yield "Predicted less measured residual, dB, N =", *lengths
    for name in PUBLIC_CAPTURES:
        capture, calibrator = load_public(name, args.split), open_calibrator(args.model)
        tx, rx, errors = capture.aligned_tx, capture.rx, []
        for length in lengths:
            predicted, measured = [], []
            for interval in scoring.intervals(len(rx), length):
                calibrator.forget()
                fitted = calibrator.calibrate(cut_window(tx, rx, *interval))
                predicted.append(fitted.predicted_residual)
                measured.append(scoring.residual(fitted, tx, rx))
            errors.append(10 * np.log10(np.mean(predicted)) - power_db(np.ravel(measured)))
        yield f"`{name}`", *(f"{error:+.1f}" for error in errors)


def simulated_table(args: argparse.Namespace) -> Iterator[Row]:
    """Radios of the training family that no run has seen: the data to choose a checkpoint on."""
    lengths, margin, later = (8, 16, 32, 64, 128, 256), DEFAULT_SHAPE.margin, slice(3000, 4000)
    calibrators = {name: PriorCalibrator(model) for name, model in _models(args).items()}
    depths = np.zeros((len(calibrators), len(lengths), RADIOS))
    for number in range(RADIOS):
        draws = family.Draws(np.random.default_rng((1 << 41, number)))
        radio = family.draw_radio(draws, 4096)
        interference = radio.interference()
        noise = family.disturbance(draws, radio, interference)
        tx = radio.tx[later.start - margin : later.stop + margin]
        for column, length in enumerate(lengths):
            start = int(draws.rng.integers(1000, 1900))
            window = cut_window(radio.tx, interference + noise, start, length)
            for row, calibrator in enumerate(calibrators.values()):
                calibrator.forget()
                left = interference[later]
                with contextlib.suppress(NoFilterError):
                    left = left - calibrator.calibrate(window).predict(tx)[margin:-margin]
                # As in training, the floor is the error that fitting 16 coefficients would leave.
                power = np.mean(abs(left) ** 2) + np.var(noise) * min(1, 16 / length)
                depths[row, column, number] = 10 * np.log10(np.var(interference) / power)
    yield f"dB over {RADIOS} simulated radios, N =", *lengths
    for name, means in zip(calibrators, depths.mean(-1), strict=True):
        yield name, *means


def time_table(args: argparse.Namespace) -> Iterator[Row]:
    lengths = (16, 128, 256, 2048, 65536, 1 << 20)
    link = simulate(Link(), max(lengths) + 1000)
    calibrator = PriorCalibrator(args.model)
    windows = [cut_window(link.tx, link.rx[DELAY:], 500, length) for length in lengths]
    yield "CPU ms from window to filter, N =", *lengths
    for name, remember in (("cold start", False), ("from memory", True)):
        medians = []
        for window in windows:
            spent = []
            for _ in range(12):
                if not remember:
                    calibrator.forget()
                calibrator.prepare()
                began = time.process_time()
                calibrator.calibrate(window)
                spent.append(time.process_time() - began)
            medians.append(1e3 * np.median(spent[1:]))
        yield name, *medians


def plot(curves: Curves, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 6.2), layout="constrained")
    for axes, (name, curve) in zip(figure.subplots(2, 2).flat, curves.items(), strict=True):
        for label, scores in curve.items():
            style = {"zorder": 3, "linewidth": 2} if label == "shipped" else {"linewidth": 1.3}
            places = [length or WHOLE_AT for length in scores]
            axes.plot(
                places,
                list(scores.values()),
                "o-",
                ms=3.5,
                color=COLOURS.get(label),
                label=label,
                **style,
            )
        axes.set_xscale("log", base=2)
        ticks = LENGTHS[1::2]
        axes.set_xticks([n or WHOLE_AT for n in ticks], [str(n or "whole") for n in ticks])
        best = max(curve["shipped"].values())
        axes.set(title=name, ylim=(best - 22, best + 1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.supxlabel("Calibration samples")
    figure.supylabel("Cancellation (dB)")
    figure.savefig(path, dpi=90)


TABLES = {
    "curves": curves_table,
    "defaults": defaults_table,
    "published": published_table,
    "memory": memory_table,
    "honesty": honesty_table,
    "simulated": simulated_table,
    "time": time_table,
}


def parse_arguments(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--table", action="append", choices=TABLES, help="default: all of them")
    parser.add_argument("--model", default="default", help="a model of the prior kind")
    parser.add_argument("--compare", action="append", default=[], metavar="NAME=MODEL")
    parser.add_argument("--split", default="train", choices=("train", "val", "test"))
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the curves")
    return parser.parse_args(words)


def main() -> int:
    args = parse_arguments()
    with threadpool_limits(1):
        for name in args.table or TABLES:
            print_table(TABLES[name](args))
    return 0


if __name__ == "__main__":
    raise SystemExit(run_command("cancellation", main))
