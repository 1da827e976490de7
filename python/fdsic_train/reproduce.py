"""Draw the papers' figures, training whatever they need."""

from collections.abc import Callable, Sequence
from typing import Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import as_json, say

from fdsic_train.detector import figures as detector_figures
from fdsic_train.direct import drift_figures, rician_figure, unit_figures
from fdsic_train.reproduction import Reproduction

FIGURES: dict[str, Callable[[Reproduction], dict[str, Any]]] = {
    "fit": drift_figures.amplifier_fit,
    "1ab": drift_figures.figure_1ab,
    "1c": rician_figure.figure_1c,
    "2": unit_figures.figure_2,
    "5": drift_figures.figure_5,
    "cells": unit_figures.cell_sweeps,
    "scaling": unit_figures.scaling,
    "stride": unit_figures.stride_ablation,
    "alpha": unit_figures.alpha_ablation,
    "detector-single-layer": detector_figures.single_layer_figure,
    "detector-scattering": detector_figures.scattering_figure,
    "detector-mobility": detector_figures.mobility_figure,
}


def reproduce(job: Reproduction, names: Sequence[str]) -> dict[str, Any]:
    """Each figure's results, which are also kept in NAME.json."""
    for name in set(names) - FIGURES.keys():
        raise InputError(f"There is no figure {name!r}. Choose from: {', '.join(FIGURES)}.")
    if job.trials is not None and job.trials < 1:
        raise InputError(f"--trials must be at least 1, not {job.trials}.")
    job.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in names:
        say(f"Figure {name}")
        results[name] = FIGURES[name](job)
        (job.out / f"{name}.json").write_text(f"{as_json(results[name])}\n")
    return results
