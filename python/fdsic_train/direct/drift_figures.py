"""Appendix B.1's fit, and the figures of the tractable task: 1a, 1b and 5."""

from dataclasses import replace
from typing import Any

import numpy as np
from fdsic_core.output.curves import plot_curves
from fdsic_core.paper.polynomial import (
    MemoryPolynomial,
    apply,
    posterior_error,
    posterior_mean,
    ridge,
)

from fdsic_train.direct.amplifier import DRIFT, POLYNOMIAL, Drift, reference, regression
from fdsic_train.direct.episodes import Episodes, nmse
from fdsic_train.direct.scoring import EXAMPLES, Scored, mean_db
from fdsic_train.reproduction import Reproduction

RIDGE_WEIGHTS = (1e-2, 5e-2, 1e-1, 3e-1, 1, 3, 10)  # Appendix C
SNRS_DB = (-2, 2, 6, 10, 14, 18, 22, 26)
QUERIES = 64
TRIALS = 512
DASHED = {"linestyle": "--", "marker": None}


def amplifier_fit(job: Reproduction) -> dict[str, Any]:
    """Appendix B.1: the memory polynomial's order sweep on DPA_200MHz"""

    def score(polynomial: MemoryPolynomial, split: str) -> float:
        features, y = regression(polynomial, split)
        return mean_db(nmse(features @ reference(polynomial), y))

    memories = range(6)
    sweep = {
        f"P = {order}": [score(MemoryPolynomial(order, m + 1), "val") for m in memories]
        for order in (1, 3, 5, 7, 9)
    }
    panels = {"DPA_200MHz, validation split": sweep}
    plot_curves(job.out / "fit.png", memories, panels, "memory M", logarithmic=False)
    return {"val_db": score(POLYNOMIAL, "val"), "test_db": score(POLYNOMIAL, "test"), **sweep}


def figure_1ab(job: Reproduction) -> dict[str, Any]:
    """Figures 1a and 1b: direct against Bayes-optimal under Gaussian coefficient drift"""
    model = Scored(job.model("direct-drift"))
    gaussian = Drift(model.taps)
    weight = _tuned_weight(gaussian, job.trials or TRIALS)
    panels, results = {}, {}
    for name, task in (("1a", gaussian), ("1b", replace(gaussian, ofdm=True))):
        episodes = task.draw(np.random.default_rng(1), job.trials or TRIALS, EXAMPLES[-1], QUERIES)
        points = [_errors(task, episodes.first(k), model, weight) for k in EXAMPLES]
        power = np.mean(np.abs(episodes.target) ** 2)
        curves = {label: [mean_db(p[label] / power) for p in points] for label in points[0]}
        panels[f"({name}) {'OFDM' if task.ofdm else 'Gaussian'} tx"] = curves
        gap = np.subtract(curves["direct"], curves["Bayes-optimal"])
        results[name] = {"nmse_db": curves, "gap_db": gap, "largest_gap_db": gap.max()}
    plot_curves(job.out / "1ab.png", EXAMPLES, panels, styles={"eq. 12": {"color": "k", **DASHED}})
    return {"examples": EXAMPLES, "ridge_weight": weight, "model": model.facts, **results}


def figure_5(job: Reproduction) -> dict[str, Any]:
    """Figure 5: the same model, trained at 10 dB, over a sweep of the SNR"""
    model = Scored(job.model("direct-drift"))
    panels: dict[str, dict[str, list[float]]] = {}
    for snr_db in SNRS_DB:
        task = Drift(model.taps)
        task = replace(task, noise_power=task.tx_power / 10 ** (snr_db / 10))
        episodes = task.draw(np.random.default_rng(1), job.trials or TRIALS // 2, 128, QUERIES)
        for k in (16, 64, 128):
            errors = _errors(task, episodes.first(k), model, 1.0)
            for name in ("direct", "Bayes-optimal"):
                curve = panels.setdefault(f"K = {k}", {}).setdefault(name, [])
                curve.append(mean_db(errors[name] * task.tx_power))
    plot_curves(job.out / "5.png", SNRS_DB, panels, "Px / σw², dB", "MSE, dB", logarithmic=False)
    gaps = {k: np.subtract(c["direct"], c["Bayes-optimal"]) for k, c in panels.items()}
    return {"snr_db": SNRS_DB, "mse_db": panels, "gap_db": gaps, "model": model.facts}


def _errors(task: Drift, episodes: Episodes, model: Scored, weight: float) -> dict[str, Any]:
    """Each method's mean squared error against the received, noisy sample."""
    features, queries = (
        task.features(w.astype(complex)) for w in (episodes.context, episodes.queries)
    )
    variance = np.abs(DRIFT * reference()) ** 2
    bayes = posterior_mean(features, episodes.rx, reference(), variance, task.noise)
    predictions = {
        "direct": model.predict(episodes),
        "Bayes-optimal": apply(queries, bayes),
        "RLS-MP": _rls(task, episodes, weight),
        "a*, no context": apply(queries, reference()),
    }
    errors = {name: np.mean(np.abs(p - episodes.target) ** 2) for name, p in predictions.items()}
    return errors | {"eq. 12": np.mean(posterior_error(features, queries, variance, task.noise))}


def _rls(task: Drift, episodes: Episodes, weight: float) -> np.ndarray:
    """λ is the paper's, for features that have not been divided by the RMS of tx."""
    features = task.features(episodes.context.astype(complex))
    coefficients = ridge(features, episodes.rx, weight / task.tx_power, reference())
    return apply(task.features(episodes.queries), coefficients)


def _tuned_weight(task: Drift, trials: int) -> float:
    """The best λ at the longest context, on a draw of its own."""
    held = task.draw(np.random.default_rng(2), trials, EXAMPLES[-1], QUERIES)
    return min(RIDGE_WEIGHTS, key=lambda w: np.linalg.norm(_rls(task, held, w) - held.target))
