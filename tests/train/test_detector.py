import dataclasses

import numpy as np
import pytest
import torch
from fdsic_core import qpsk
from fdsic_core.detection import Detector, split_complex
from fdsic_core.errors import InputError
from fdsic_train.detector import figures, priors, single_layer
from fdsic_train.detector.network import FrameEstimator
from fdsic_train.detector.recipe import PRESETS, DetectorRecipe
from fdsic_train.detector.scenarios import SCENARIOS, Problems
from fdsic_train.recipe import Step
from scipy.special import logsumexp


def fresh_network(preset):
    torch.manual_seed(0)
    return DetectorRecipe(PRESETS[preset]).network()


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_likelihood_matches_an_average_over_drawn_channels(name):
    rng = np.random.default_rng(0)
    scenario = SCENARIOS[name](2, 2, -3)
    problem = scenario.draw(rng, 1)
    samples = np.stack([np.r_[problem.pilots[0], problem.received[0, 1:] / s] for s in qpsk.POINTS])
    for prior in scenario.contexts.values():
        distance = priors.power(samples[:, None] - prior.draw(rng, 100_000)).sum((2, 3))
        mean = logsumexp(-distance / scenario.noise_power, 1) - np.log(100_000)
        exact = prior.log_joint(problem.pilots, problem.received, scenario.noise_power)[0, 1]
        np.testing.assert_allclose(exact, mean - 6 * np.log(scenario.noise_power), atol=0.05)


def test_clarke_fading_has_the_stated_doppler():
    channel = priors.clarke(2, 4, 15).draw(np.random.default_rng(0), 20_000)
    # 15 m/s at 2.9 GHz is 145 Hz, and J0(2π · 145 Hz · 1 ms) = 0.803.
    assert np.mean(channel[:, 0] * channel[:, 1].conj()).real == pytest.approx(0.803, abs=0.015)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("pilots", [5, 16])
def test_the_shipped_models_match_the_bayesian_mixture(name, pilots):
    """Through ONNX Runtime, one frame at a time, so that no later pilot can leak in."""
    scenario = SCENARIOS[name](pilots, 4, 0)
    detector = Detector(pilots + 1, pilots, 4, f"detector-{name}")
    for context in scenario.contexts:
        problems = scenario.draw(np.random.default_rng(5), 600, context)
        sent = problems.pilots * detector.pilots[:, None]
        ours = np.log(detector.posterior(np.concatenate([sent, problems.received[:, -1:]], 1)))
        exact = scenario.bayesian_mixture(problems)[:, -1]
        gap = (exact - ours[..., 0])[np.arange(len(exact)), problems.symbols[:, -1]]
        assert gap.mean() < 0.005
        assert np.mean(np.sum(np.exp(exact) * (exact - ours[..., 0]), -1)) < 0.005


def test_the_baselines_rank_as_their_knowledge_does():
    curves = figures.measure(
        fresh_network("detector-mobility"), SCENARIOS["mobility"](6, 4, 0), "30 m/s", 1000
    )
    names = ["genie_lmmse", "bayesian_mixture", "unaware_lmmse", "unaware_plug_in"]
    assert np.all(np.diff([curves[name][-1] for name in names]) > 0)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_network_has_the_problems_symmetries(preset):
    network, rng = fresh_network(preset), np.random.default_rng(0)
    pilots, received = priors.complex_normal(rng, 2, 3, 7, PRESETS[preset].antennas)

    def posterior(pilots, received):
        return figures.transformer_posterior(network, Problems(pilots, received, None))

    plain = posterior(pilots, received)
    np.testing.assert_allclose(
        posterior(pilots * np.exp(1j), received * np.exp(1j)), plain, atol=1e-3
    )
    turned = [np.argmin(abs(qpsk.POINTS - 1j * point)) for point in qpsk.POINTS]
    np.testing.assert_allclose(posterior(pilots, 1j * received)[..., turned], plain, atol=1e-3)
    # A later pilot is the answer to an earlier question, so it must stay out of sight.
    np.testing.assert_allclose(posterior(pilots[:, :4], received[:, :4]), plain[:, :4], atol=1e-4)
    inputs = (torch.from_numpy(split_complex(x)) for x in (pilots, received[:, -1:]))
    framed = FrameEstimator(network)(*inputs).detach()[..., 0]
    np.testing.assert_allclose(framed, np.exp(plain[:, -1]), atol=1e-4)


@pytest.mark.parametrize("preset", PRESETS)
def test_training_lowers_the_loss(preset):
    recipe = DetectorRecipe(dataclasses.replace(PRESETS[preset], pilots=6, antennas=2, width=16))
    torch.manual_seed(0)
    network = recipe.network()
    optimiser = recipe.optimiser(network)

    def loss(seed, count):
        step = Step(0, 0, count, np.random.default_rng(seed), torch.device("cpu"))
        return recipe.loss(network, dataclasses.replace(step, drawn=recipe.draw(step)))[0]

    before = loss(1000, 500).item()
    for seed in range(40):
        optimiser.zero_grad()
        loss(seed, 32).backward()
        optimiser.step()
    assert loss(1000, 500).item() < before - 0.003


@pytest.mark.parametrize(
    "change", [{"scenario": "x"}, {"antennas": 0}, {"antennas": 99}, {"width": 6}, {"snr_db": 99.0}]
)
def test_bad_settings_are_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        dataclasses.replace(PRESETS["detector"], **change)


def test_one_layer_learns_the_inverse_noise_covariance_and_then_the_channel():
    channel = single_layer.StaticChannel(antennas=2, snr_db=0)
    short, long, endless = (single_layer.fit(channel, n, 150) for n in (32, 512, None))
    assert short[1][-1] > long[1][-1] > endless[1][-1]
    assert endless[1][-1] < 0.03
    divergences = [single_layer.divergence(endless[0], channel, n, 100) for n in (64, 512, 4096)]
    assert divergences == sorted(divergences, reverse=True)
    assert divergences[-1] < 0.03


def test_one_layer_is_the_posters_formula():
    channel = single_layer.StaticChannel(antennas=2, snr_db=0)
    prompts = channel.draw(np.random.default_rng(0), 1, 30, 1)
    estimator = single_layer.SoftmaxAttention(2)
    estimator.weight.data = weight = 0.3 * torch.arange(16.0).sin().reshape(4, 4)
    terms = torch.stack([(prompts.queries[0, 0] @ weight @ y).exp() for y in prompts.context[0]])
    expected = [terms[prompts.context_symbols[0] == i].sum() / terms.sum() for i in range(4)]
    got = estimator(prompts.context, prompts.context_symbols, prompts.queries)[0, 0].exp()
    np.testing.assert_allclose(got.detach(), expected, rtol=1e-4)
