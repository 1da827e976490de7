"""The paper's hardware figures, on simulated N210-like units: train on one, test on three."""

import itertools
from typing import Any

import numpy as np
from fdsic_core.filters.window import estimate_alpha
from fdsic_core.output.curves import plot_curves
from fdsic_core.paper.polynomial import MemoryPolynomial, apply, ridge

from fdsic_train.direct.episodes import Spans, nmse
from fdsic_train.direct.radios import Radios, unit
from fdsic_train.direct.scoring import EXAMPLES, Scored, examples_to_reach, mean_db
from fdsic_train.reproduction import Reproduction

LONGER = (*EXAMPLES, 256, 512)
TRIALS, QUERIES = 64, 64
UNITS = (1, 2, 3)
MAIN_CELL, NARROW_CELL = (0.65, 0.6), (0.1, 0.2)  # bandwidth and transmit scale
SWEPT_SCALES = (0.4, 0.5, 0.7)  # Appendices H and I
MODELS = {"direct": "direct-unit", "direct, plain tokens": "direct-unit-plain"}
SIZES, SCALING_STEPS = ((3, 64), (4, 128)), (625, 2500, 7500)  # layers and width
MINUTES = (0.25, 0.5, 1, 2, 4, 8)
SMALL = MemoryPolynomial(order=5, taps=14, first_lag=-6, conjugate=True)
LARGE = MemoryPolynomial(order=9, taps=110, first_lag=-54, conjugate=True)  # the paper's D ≈ 1100
OFFLINE_SAMPLES = 1 << 14
WEIGHTS = (1e-2, 1e-1, 1, 10, 1e2, 1e3)
# Polynomials are fitted to tx at about the paper's power, where high orders are the small ones.
TX_RMS = 0.3


def _spans(
    number: int, cell: tuple[float, float], trials: int, k: int, stride: bool = True, seed: int = 1
) -> Spans:
    bandwidth, scale = cell
    population = unit(number, (bandwidth, bandwidth), (scale, scale))
    radios = Radios(population, LARGE.first_lag, LARGE.taps, stride)
    return radios.spans(np.random.default_rng((seed, number)), trials, k, QUERIES)


def _direct_curve(model: Scored, spans: Spans) -> list[float]:
    episodes = spans.episodes(model.first_lag, model.taps)
    return [mean_db(nmse(model.predict(episodes.first(k)), episodes.target)) for k in EXAMPLES]


class WarmStarted:
    """RLS-MP+WL from a*, a long fit to this very cell on unit 1, rescaled by each context's gain.

    λ is tuned at K = 128, on other sessions of unit 1.
    """

    def __init__(
        self, polynomial: MemoryPolynomial, cell: tuple[float, float], trials: int
    ) -> None:
        self.polynomial, self.name = polynomial, f"RLS-MP+WL, D = {polynomial.size}"
        offline = _spans(1, cell, 1, int(OFFLINE_SAMPLES * cell[0]), seed=2)
        everywhere = np.arange(offline.tx.shape[1])[:OFFLINE_SAMPLES]
        features = self._features(offline.tx[0], everywhere)
        self.offline = ridge(features, offline.rx[0, everywhere], 1e-3)
        held = _spans(1, cell, min(trials, 16), EXAMPLES[-1], seed=3)
        self.weight = min(WEIGHTS, key=lambda weight: self._score(held, EXAMPLES[-1], weight))

    def curve(self, spans: Spans, examples: tuple[int, ...]) -> list[float]:
        return [self._score(spans, k, self.weight) for k in examples]

    def _features(self, tx: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self.polynomial.features(TX_RMS * tx.astype(complex), positions) / TX_RMS

    def _score(self, spans: Spans, k: int, weight: float) -> float:
        ratios = []
        for tx, rx, at, later in zip(
            spans.tx, spans.rx, spans.examples, spans.queries, strict=True
        ):
            features, y = self._features(tx, at[:k]), rx[at[:k]]
            anchor = self.offline * estimate_alpha(features @ self.offline, y, 1.0)
            prediction = apply(self._features(tx, later), ridge(features, y, weight, anchor))
            ratios.append(nmse(prediction, rx[later]))
        return mean_db(np.array(ratios))


def figure_2(job: Reproduction) -> dict[str, Any]:
    """Figure 2, simulated: direct trained on one unit, and zero-shot on two more"""
    models = {name: Scored(job.model(preset)) for name, preset in MODELS.items()}
    trials = job.trials or TRIALS
    baselines = [WarmStarted(polynomial, MAIN_CELL, trials) for polynomial in (SMALL, LARGE)]
    panels, reach = {}, {}
    for number in UNITS:
        spans = _spans(number, MAIN_CELL, trials, LONGER[-1])
        curves = {name: _direct_curve(model, spans) for name, model in models.items()}
        curves |= {baseline.name: baseline.curve(spans, LONGER) for baseline in baselines}
        panels[_title(number)] = curves
        level = min(curves["direct"]) + 1
        reach[_title(number)] = {n: examples_to_reach(level, LONGER, c) for n, c in curves.items()}
    plot_curves(job.out / "2.png", LONGER, panels)
    return {
        "examples": LONGER,
        "nmse_db": panels,
        "examples_to_within_1_db_of_directs_floor": reach,
        "ridge_weights": {baseline.name: baseline.weight for baseline in baselines},
        "models": {MODELS[name]: model.facts for name, model in models.items()},
    }


def cell_sweeps(job: Reproduction) -> dict[str, Any]:
    """Figures 7 to 9, simulated: three transmit scales on each unit"""
    model, trials = Scored(job.model("direct-unit")), job.trials or TRIALS
    cells = [(MAIN_CELL[0], scale) for scale in SWEPT_SCALES]
    baselines = {cell: [WarmStarted(p, cell, trials) for p in (SMALL, LARGE)] for cell in cells}
    panels = {}
    for number, cell in itertools.product(UNITS, cells):
        spans = _spans(number, cell, trials, EXAMPLES[-1])
        panels[f"simulated unit {number}, scale {cell[1]}"] = {
            "direct": _direct_curve(model, spans),
            **{baseline.name: baseline.curve(spans, EXAMPLES) for baseline in baselines[cell]},
        }
    plot_curves(job.out / "cells.png", EXAMPLES, panels)
    return {"examples": EXAMPLES, "nmse_db": panels, "model": model.facts}


def scaling(job: Reproduction) -> dict[str, Any]:
    """Figure 2's mean over the units, against the model's size and its training time"""
    trials = job.trials or TRIALS
    units = [_spans(number, MAIN_CELL, trials, LONGER[-1]) for number in UNITS]
    shown = {f"K = {k}": EXAMPLES.index(k) for k in (8, 128)}
    panels: dict[str, dict[str, list[float]]] = {title: {} for title in shown}
    minutes: dict[str, list[float]] = {}
    for (name, preset), (layers, width) in itertools.product(MODELS.items(), SIZES):
        size = {"layers": layers, "width": width, "hidden": 2 * width}
        models = [Scored(job.model(preset, **size, steps=steps)) for steps in SCALING_STEPS]
        label = f"{name}, {models[0].facts['parameters']:,} parameters"
        minutes[label] = [max(model.facts["cpu_seconds"], 0.1) / 60 for model in models]
        curves = np.mean([[_direct_curve(m, spans) for m in models] for spans in units], axis=0)
        for title, index in shown.items():
            panels[title][label] = list(curves[:, index])
    baseline = WarmStarted(SMALL, MAIN_CELL, trials)
    levels = np.mean([baseline.curve(spans, EXAMPLES) for spans in units], axis=0)
    minutes[baseline.name] = [pick(map(pick, minutes.values())) for pick in (min, max)]
    for title, index in shown.items():
        panels[title][baseline.name] = [levels[index]] * 2
    style = {baseline.name: {"color": "0.4", "linestyle": "--", "marker": ""}}
    label = "training time, CPU minutes"
    placed = {
        title: {name: list(zip(minutes[name], curve, strict=True)) for name, curve in own.items()}
        for title, own in panels.items()
    }
    plot_curves(job.out / "scaling.png", MINUTES, placed, label, styles=style)
    return {
        "steps": [model.facts["steps"] for model in models],
        "cpu_minutes": minutes,
        "nmse_db": panels,
    }


def stride_ablation(job: Reproduction) -> dict[str, Any]:
    """Figure 6, simulated: a narrow signal with and without the stride"""
    trials, panels, facts = job.trials or TRIALS, {}, {}
    baseline = WarmStarted(SMALL, NARROW_CELL, trials)
    for title, preset in (("d = 1", "direct-unit-no-stride"), ("d = 10", "direct-unit")):
        model = Scored(job.model(preset))
        spans = _spans(1, NARROW_CELL, trials, EXAMPLES[-1], stride=preset == "direct-unit")
        panels[f"simulated unit 1, 2.5 MHz, {title}"] = {
            "direct": _direct_curve(model, spans),
            baseline.name: baseline.curve(spans, EXAMPLES),
        }
        facts[preset] = model.facts
    plot_curves(job.out / "stride.png", EXAMPLES, panels)
    return {"examples": EXAMPLES, "nmse_db": panels, "models": facts}


def alpha_ablation(job: Reproduction) -> dict[str, Any]:
    """Figure 10, simulated: models trained with and without α̂, on all three units"""
    presets = {"with α̂": "direct-unit", "without α̂": "direct-unit-no-alpha"}
    models = {name: Scored(job.model(preset)) for name, preset in presets.items()}
    panels = {}
    for number in UNITS:
        spans = _spans(number, MAIN_CELL, job.trials or TRIALS, EXAMPLES[-1])
        panels[_title(number)] = {name: _direct_curve(m, spans) for name, m in models.items()}
    plot_curves(job.out / "alpha.png", EXAMPLES, panels)
    facts = {presets[name]: model.facts for name, model in models.items()}
    return {"examples": EXAMPLES, "nmse_db": panels, "models": facts}


def _title(number: int) -> str:
    return f"simulated unit {number} ({'trained on' if number == 1 else 'zero-shot'})"
