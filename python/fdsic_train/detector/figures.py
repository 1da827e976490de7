"""The poster's results, for `fdsic-train reproduce`."""

from typing import Any

import numpy as np
import torch
from fdsic_core.detection import split_complex
from matplotlib.figure import Figure

from fdsic_train import checkpoint, export, presets
from fdsic_train.detector import single_layer
from fdsic_train.detector.scenarios import SCENARIOS, Problems, Scenario
from fdsic_train.reproduction import Reproduction

TRIALS = 20_000  # sequences for each context
CHUNK = 250
JUDGED_FROM = 5  # pilots
STYLES: dict[str, dict[str, Any]] = {
    "unaware_plug_in": {"label": "context-unaware LMMSE, plug-in", "color": "0.6", "ls": ":"},
    "unaware_lmmse": {"label": "context-unaware LMMSE", "color": "black"},
    "genie_lmmse": {"label": "genie-aided LMMSE", "color": "deepskyblue"},
    "bayesian_mixture": {"label": "Bayesian mixture", "color": "navy"},
    "transformer": {"label": "transformer", "color": "tab:red", "ls": "", "marker": "o", "ms": 3.5},
}


@torch.no_grad()
def transformer_posterior(network: Any, problems: Problems) -> np.ndarray:
    """Log posteriors, (B, N, 4), like the baselines'."""
    pilots, received = (torch.from_numpy(split_complex(x)) for x in problems[:2])
    return network(pilots, received[:, :, None])[..., 0].log_softmax(-1).numpy()


def measure(network: Any, scenario: Scenario, context: str, trials: int) -> dict[str, np.ndarray]:
    """Each estimator's mean cross-entropy after 1, 2, ... pilots, on the same draws.

    The sent symbol is averaged out under its exact posterior in the true context. The mean is the
    same, and differences of 0.0001 nats no longer drown in the luck of the draw.
    """
    # Training seeds have three parts, so they never give these draws.
    rng = np.random.default_rng([2311, list(scenario.contexts).index(context), 0, 226])
    losses: dict[str, list[np.ndarray]] = {name: [] for name in STYLES}
    for first in range(0, trials, CHUNK):
        problems = scenario.draw(rng, min(CHUNK, trials - first), context)
        truth = np.exp(scenario.true_posterior(problems, context))
        for name, posterior in {
            "unaware_plug_in": scenario.unaware_lmmse(problems, plug_in=True),
            "unaware_lmmse": scenario.unaware_lmmse(problems),
            "genie_lmmse": scenario.genie_lmmse(problems, context),
            "bayesian_mixture": scenario.bayesian_mixture(problems),
            "transformer": transformer_posterior(network, problems),
        }.items():
            losses[name].append(-(truth * posterior).sum(-1))
    each = {name: np.concatenate(parts) for name, parts in losses.items()}
    error = np.std(each["transformer"] - each["bayesian_mixture"], axis=0) / trials**0.5
    return {name: loss.mean(0) for name, loss in each.items()} | {"gap_standard_error": error}


def _verdict(curves: dict[str, np.ndarray]) -> dict[str, Any]:
    late = {name: curve[JUDGED_FROM - 1 :] for name, curve in curves.items()}
    mixture_wins = late["bayesian_mixture"] < late["unaware_lmmse"]
    ours_wins = late["transformer"] < late["unaware_lmmse"]
    return {
        "largest_gap_nats": float(np.max(late["transformer"] - late["bayesian_mixture"])),
        "points_where_mixture_beats_unaware": int(mixture_wins.sum()),
        "of_those_transformer_does_too": int((mixture_wins & ours_wins).sum()),
    }


def _scenario_figure(name: str, job: Reproduction) -> dict[str, Any]:
    preset = f"detector-{name}"
    kind, stored, start = export.recover(job.model(preset))
    config: Any = stored
    network = presets.make_recipe(kind, config).network()
    checkpoint.load_weights(network, start.weights)
    scenario = SCENARIOS[name](config.pilots, config.antennas, config.snr_db)

    figure = Figure(figsize=(1 + 3.3 * len(scenario.contexts), 3.9), layout="constrained")
    results = {}
    panels = figure.subplots(1, len(scenario.contexts))
    for axes, context in zip(panels, scenario.contexts, strict=True):
        curves = measure(network.eval(), scenario, context, job.trials or TRIALS)
        for key, style in STYLES.items():
            axes.plot(np.arange(1, config.pilots + 1), curves[key], **style)
        axes.set(title=context, xlabel="pilots")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
        results[context] = _verdict(curves) | {key: c.tolist() for key, c in curves.items()}
    figure.axes[0].set_ylabel("cross-entropy (nats)")
    figure.legend(handles=figure.axes[0].lines, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"QPSK, {config.antennas} antennas, {config.snr_db:g} dB SNR")
    figure.savefig(job.out / f"{preset}.png", dpi=100)
    return results


def scattering_figure(job: Reproduction) -> dict[str, Any]:
    """Symbol detection, scenario 1: line of sight against rich scattering."""
    return _scenario_figure("scattering", job)


def mobility_figure(job: Reproduction) -> dict[str, Any]:
    """Symbol detection, scenario 2: Clarke fading at 5, 15 and 30 m/s."""
    return _scenario_figure("mobility", job)


def single_layer_figure(job: Reproduction) -> dict[str, Any]:
    """Symbol detection by one attention layer: W tends to the inverse noise covariance."""
    channel = single_layer.StaticChannel(antennas=2, snr_db=0)
    figure = Figure(figsize=(11, 3.7), layout="constrained")
    training, entries, context = figure.subplots(1, 3)
    distances = {}
    for pilots in (64, 512, 4096, None):
        estimator, history = single_layer.fit(channel, pilots, job.steps or 400)
        name = f"{pilots} pilots" if pilots else "long-prompt limit"
        distances[name] = history[-1]
        training.semilogy(history, label=name)
        if pilots in (4096, None):
            learned = estimator.weight.detach().ravel()
            color = training.lines[-1].get_color()
            entries.plot(channel.inverse_covariance.ravel(), learned, "o", ms=4, color=color)
    training.set(xlabel="training step", ylabel="‖W − Σ⁻¹‖ / ‖Σ⁻¹‖")
    figure.legend(handles=training.lines, loc="outside lower center", ncols=4, frameon=False)
    entries.axline((0, 0), slope=1, color="0.6", zorder=0)
    entries.set(xlabel="entry of Σ⁻¹", ylabel="entry of the trained W")

    sizes = [16 * 4**power for power in range(6)]
    divergences = [single_layer.divergence(estimator, channel, n, job.trials or 400) for n in sizes]
    context.loglog(sizes, divergences, "o-", color=color)
    context.set(xlabel="pilots", ylabel="KL from known channel (nats)")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.savefig(job.out / "detector-single-layer.png", dpi=100)
    return {
        "distance_from_inverse_covariance": distances,
        "divergence_nats": dict(zip(map(str, sizes), divergences, strict=True)),
    }
