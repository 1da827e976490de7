from dataclasses import replace

import numpy as np
import pytest
import torch
from fdsic_core import model_file
from fdsic_core.filters.window import estimate_alpha
from fdsic_core.paper.direct import DirectCalibrator
from fdsic_core.paper.tokens import tap_windows, tokens
from fdsic_core.signals.impairments import white_noise
from fdsic_train.direct.network import DirectNetwork, Plain, Turned
from fdsic_train.direct.recipe import PRESETS, DirectRecipe, context_length, reverse_pseudo_huber
from fdsic_train.export import recover
from fdsic_train.soap import Soap
from hypothesis import given
from hypothesis import strategies as st


@pytest.fixture(scope="module", params=[Plain(14), Turned(14, -6)], ids=["plain", "turned"])
def network(request):
    torch.manual_seed(0)
    return (
        DirectNetwork(request.param, layers=3, heads=2, width=16, hidden=32)
        .double()
        .requires_grad_(False)
    )


def random_tokens(count, seed):
    return torch.randn(2, count, 30, generator=torch.Generator().manual_seed(seed)).double()


def test_a_token_is_equation_13():
    windows = tap_windows(np.arange(10) * (1 + 2j), np.array([5]), first_lag=0, taps=3)
    assert tokens(windows, np.array([7 - 9j])).tolist() == [[5, 4, 3, 10, 8, 6, 7, -9]]
    assert tokens(windows).tolist() == [[5, 4, 3, 10, 8, 6, 0, 0]]


@given(st.permutations(range(12)))
def test_the_order_of_the_context_does_not_matter(network, order):
    context, queries = random_tokens(12, 0), random_tokens(3, 1)
    torch.testing.assert_close(network(context[:, order], queries), network(context, queries))


def test_the_context_matters(network):
    queries = random_tokens(3, 1)
    change = network(random_tokens(4, 0), queries) - network(random_tokens(4, 2), queries)
    assert change.abs().min() > 1e-6


def test_queries_cannot_see_each_other(network):
    context, queries = random_tokens(7, 0), random_tokens(5, 1)
    alone = torch.cat([network(context, query) for query in queries.split(1, 1)], 1)
    torch.testing.assert_close(network(context, queries), alone)


@given(st.integers(1, 20), st.integers(1, 5))
def test_attention_is_the_prefix_mask(network, k, q):
    context, queries = random_tokens(k, 0), random_tokens(q, 1)
    mask = torch.eye(k + q, dtype=torch.bool)
    mask[:, :k] = True
    every = torch.cat([context, queries], 1)
    said = network.head(network.body(network.embed(network.ends.read(every)), mask))
    torch.testing.assert_close(network(context, queries), network.ends.answer(every, said)[:, k:])


@given(st.floats(-3, 3), st.integers(0, 9))
def test_turned_ends_follow_a_common_phase(phase, seed):
    rng, ends, turn = np.random.default_rng(seed), Turned(14, -6), np.exp(1j * phase)
    windows, rx, said = white_noise(rng, (5, 14)), white_noise(rng, 5), torch.ones(5, 2)
    before, after = (torch.from_numpy(tokens(t * windows, t * rx)) for t in (1, turn))
    torch.testing.assert_close(*(ends.read(t)[:, :30] for t in (before, after)), atol=1e-3, rtol=0)
    answers = [torch.view_as_complex(ends.answer(t, said)).numpy() for t in (before, after)]
    np.testing.assert_allclose(turn * answers[0], answers[1], atol=1e-4)


def test_onnx_with_its_cache_matches_torch_at_every_context_length():
    _, config, start = recover("direct")
    shipped = DirectRecipe(config).network().requires_grad_(False)
    shipped.load_state_dict(start.weights)
    calibrator, rng = DirectCalibrator(model_file.load("direct")), np.random.default_rng(0)
    for k in range(1, 129):
        context, queries = white_noise(rng, (k, 14)), white_noise(rng, (1 + k % 5, 14))
        rx = (0.3 - 2j) * (context[:, 6] + 0.1 * context[:, 7])
        alpha = estimate_alpha(context[:, 6], rx, 1.0)
        inputs = (torch.from_numpy(t)[None] for t in (tokens(context, rx / alpha), tokens(queries)))
        expected = alpha * torch.view_as_complex(shipped(*inputs))[0].numpy()
        np.testing.assert_allclose(calibrator.condition(context, rx)(queries), expected, atol=2e-4)


def test_the_shipped_model_reads_the_other_taps_where_its_own_is_zero():
    rng = np.random.default_rng(0)
    context, queries = white_noise(rng, (128, 14)), white_noise(rng, (64, 14))
    queries[:, 6] = 0
    channel = np.eye(14)[6] + 0.2j * np.eye(14)[7]
    answer = DirectCalibrator(model_file.load("direct")).condition(context, context @ channel)
    assert np.mean(abs(answer(queries) - queries @ channel) ** 2) < 0.1 * 0.2**2


def test_the_shipped_model_is_its_preset():
    assert recover("direct")[1] == PRESETS["direct-gpu"]


def test_preset_paper_is_table_1():
    c = PRESETS["paper"]
    with torch.device("meta"):
        paper = DirectRecipe(c).network()
    assert round(sum(p.numel() for p in paper.parameters()) / 1e6, 1) == 9.5
    assert (c.layers, c.heads, c.width, c.hidden, paper.embed.in_features) == (12, 4, 256, 1024, 30)
    assert (c.batch_size, c.steps, c.delta, c.queries) == (1024, 350_000, 1, 1)
    assert (c.optimiser, c.betas, c.weight_decay) == ("adam", (0.9, 0.999), 0)
    rates = [c.learning_rate * DirectRecipe(c).schedule(i) for i in (999, 1999, 176_000, 349_999)]
    assert rates == pytest.approx([5e-5, 1e-4, 5.05e-5, 1e-6], rel=1e-3)


@pytest.mark.parametrize(
    ("progress", "burst", "lengths"),
    [
        (0.0, 0.1, {1}),
        (0.25, 0.1, set(range(1, 65))),
        (0.6, 0.0, set(range(1, 129))),
        (0.8, 0.0, set(range(64, 129))),
        (0.8, 0.1, {2, 3, 4, *range(64, 129)}),
    ],
)
def test_the_curriculum_has_three_phases_and_bursts(progress, burst, lengths):
    config, rng = replace(PRESETS["paper"], burst=burst), np.random.default_rng(0)
    assert {context_length(config, progress, rng) for _ in range(3000)} == lengths


def test_the_loss_has_the_gradient_of_equation_16():
    error = torch.tensor([-30, -1, -1e-6, 1e-6, 0.5, 4], dtype=torch.float64, requires_grad=True)
    reverse_pseudo_huber(error, 1.0).sum().backward()
    torch.testing.assert_close(error.grad, error.sign() * (error**2 + 1).sqrt())


def test_soap_solves_a_badly_conditioned_regression_that_adam_does_not():
    torch.manual_seed(0)
    x = torch.randn(256, 12) * torch.logspace(0, -3, 12) @ torch.linalg.qr(torch.randn(12, 12))[0]
    y = x @ torch.randn(12, 4)
    left = {}
    for optimiser in (Soap, torch.optim.Adam):
        weight = torch.zeros(12, 4, requires_grad=True)
        descent = optimiser([weight], 0.05, (0.9, 0.99))
        for step in range(200):
            descent.param_groups[0]["lr"] = 0.05 * (1 - step / 200)
            descent.zero_grad()
            left[optimiser] = (x @ weight - y).square().mean()
            left[optimiser].backward()
            descent.step()
    assert left[Soap] < 0.03 * left[torch.optim.Adam]


def test_soap_decays_matrices_and_not_vectors():
    layer = torch.nn.Linear(3, 3)
    weight, bias = (p.detach().clone() for p in layer.parameters())
    (0 * layer(torch.ones(3)).sum()).backward()
    Soap(layer.parameters(), 0.1, (0.9, 0.99), decay=0.5).step()
    torch.testing.assert_close((layer.weight.data, layer.bias.data), (0.95 * weight, bias))
