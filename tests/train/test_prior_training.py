"""The prior kind's recipe: its gradients, its radios, and that numpy runs what torch trained."""

import dataclasses

import numpy as np
import pytest
import torch
from fdsic_core.errors import InputError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.link import Link, simulate
from fdsic_core.prior import PriorCalibrator, rounds
from fdsic_core.prior.context import stack
from fdsic_core.prior.solve import Data, host, solve
from fdsic_core.recordings import write_recording
from fdsic_core.signals.impairments import white_noise
from fdsic_train import export
from fdsic_train.prior import family, tasks
from fdsic_train.prior.recipe import PRESETS, PriorConfig, PriorRecipe
from fdsic_train.recipe import Step
from hypothesis import given
from hypothesis import strategies as st

MARGIN, SIZE = DEFAULT_SHAPE.margin, DEFAULT_SHAPE.size
CPU = torch.device("cpu")


def step(seed, size=2):
    return Step(seed, 0, size, np.random.default_rng(seed), CPU)


@pytest.mark.parametrize("as_gram", [False, True])
def test_the_refinement_step_carries_the_true_gradient(as_gram):
    rng = np.random.default_rng(0)
    data = Data(white_noise(rng, (1, 12, SIZE + 1)).astype(complex), np.array([12]))
    data = data._replace(matrix=data.gram()) if as_gram else data
    inputs = [white_noise(rng, shape).astype(complex) for shape in ((1, SIZE), (1, 3, SIZE))]
    inputs = [
        torch.tensor(v, requires_grad=True) for v in (*inputs, rng.normal(-3, 1, (1, SIZE + 4)))
    ]
    assert torch.autograd.gradcheck(lambda *v: solve(data, *v).theta, inputs, fast_mode=True)


@pytest.mark.parametrize("log_ratio", [10, 20, 30])
def test_a_variance_far_above_the_noise_does_not_swamp_the_gradient(log_ratio):
    rng = np.random.default_rng(0)
    rows, mean, atoms = (
        white_noise(rng, (1, *shape)).astype(complex) / SIZE**0.5
        for shape in ((12, SIZE + 1), (SIZE,), (3, SIZE))
    )
    data, gradients = Data(rows * SIZE**0.5, np.array([12])), []
    for form in (data, data._replace(matrix=data.gram())):
        log_variance = torch.full((1, SIZE + 4), -14.0, dtype=torch.float64)
        log_variance[0, SIZE] += log_ratio
        prior = (torch.tensor(mean), torch.tensor(atoms), log_variance.requires_grad_())
        solve(form, *prior).theta.abs().square().sum().backward()
        gradients.append(log_variance.grad)
    assert torch.dist(*gradients) < 0.01 * gradients[1].norm()


@given(st.integers(0, 10_000), st.booleans())
def test_every_radio_is_finite_and_near_unit_gain(seed, crowded):
    draws = family.Draws(np.random.default_rng(seed), crowded)
    radio = family.draw_radio(draws, 2048)
    assert np.std(radio.interference()) == pytest.approx(1, abs=0.3)
    assert all(
        np.isfinite(part).all() for part in tasks.record(draws, family.change(draws, radio), MARGIN)
    )


@pytest.mark.parametrize("length", [16, 200])
def test_the_model_file_gives_the_filter_that_training_saw(length):
    _, config, start = export.recover("default")
    network = PriorRecipe(config).network()
    network.load_state_dict(start.weights)
    draws = family.Draws(np.random.default_rng(1))
    records = [tasks.record(draws, family.draw_radio(draws, 2048), MARGIN) for _ in range(2)]
    contexts = [
        tasks.cut(config.shape, draws.rng, [record], length, 1).context for record in records
    ]
    trained = rounds.cold_start(network.for_solver(True), stack(contexts)).thetas[-1]
    for context, theta in zip(contexts, host(trained), strict=True):
        running = rounds.cold_start(PriorCalibrator()._network, context).thetas[-1]
        assert np.allclose(running[0], theta, atol=1e-4)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("warm_share", [0.0, 1.0])
def test_a_step_against_the_gradient_lowers_the_loss(preset, warm_share):
    recipe = PriorRecipe(dataclasses.replace(PRESETS[preset], warm_share=warm_share, longest=64))
    torch.manual_seed(0)
    network = recipe.network()
    before, _ = recipe.loss(network, step(3))
    before.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
    torch.optim.SGD(network.parameters(), 3e-3).step()
    assert recipe.loss(network, step(3))[0] < before


def test_captures_take_the_place_of_simulation(tmp_path):
    made = simulate(Link(interference_db=15), 12_000)
    write_recording(tmp_path / "a_tx.npy", made.tx, 25e6)
    write_recording(tmp_path / "a_rx.npy", made.rx, 25e6)
    recipe = PriorRecipe(
        PriorConfig(captures=str(tmp_path), capture_share=1, warm_share=0, shortest=900)
    )
    recipe.prepare()
    _, scalars = recipe.loss(recipe.network(), step(0))
    assert float(scalars["residual_db"].detach()) == pytest.approx(-15, abs=1)


@pytest.mark.parametrize(
    "setting",
    [
        {"width": 50},
        {"longest": 5000},
        {"layers": -1},
        {"linear_reach": 33},
        {"memory_reach": 6},
        {"margin": 30},
    ],
)
def test_impossible_settings_are_refused(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        PriorConfig(**setting)


def test_training_pulls_back_a_common_level_of_the_variances_that_has_drifted():
    """The residual cannot: it is the same when every variance and the noise are scaled alike."""
    _, config, start = export.recover("default")
    recipe = PriorRecipe(dataclasses.replace(config, warm_share=0, longest=64))
    for drift in (-3.0, 3.0):
        network = recipe.network()
        network.load_state_dict(start.weights)
        network.constant.data[..., 0] += drift
        recipe.loss(network, step(3))[0].backward()
        assert network.constant.grad[..., 0].sum() * drift > 3
