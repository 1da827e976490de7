"""The room kind's recipe: its gradient, its rooms, and that its file is what torch trained."""

import copy

import numpy as np
import pytest
import torch
from fdsic_core import model_file
from fdsic_core.errors import InputError
from fdsic_core.room.rounds import Answer
from fdsic_train import export
from fdsic_train.prior.family import Draws
from fdsic_train.room import family
from fdsic_train.room.recipe import RoomConfig, RoomRecipe, search
from fdsic_train.room.tasks import Task
from hypothesis import given
from hypothesis import strategies as st


def task(seed, length=128):
    draws = Draws(np.random.default_rng((1 << 43, seed)))
    return Task(family.draw_record(draws), draws.rng, length)


def answer(model, tokens):
    outputs = model.run(**{name: value[None] for name, value in tokens.items()})
    return Answer(**{name: value[0] for name, value in outputs.items()})


def shipped():
    _, config, start = export.recover(model_file.SHIPPED / "room.onnx")
    network = RoomRecipe(config).network()
    network.load_state_dict(start.weights)
    return network


@given(st.integers(0, 10_000))
def test_every_room_is_finite_and_near_unit_gain(seed):
    record = family.draw_record(Draws(np.random.default_rng(seed)))
    assert np.std(record.interference) == pytest.approx(1, abs=0.1)
    assert np.isfinite(record.tx).all() and np.isfinite(record.noise).all()


@pytest.mark.parametrize("field", ["log_variance", "mean"])
def test_the_closed_form_gradient_is_the_errors(field):
    model, asked = model_file.load(model_file.SHIPPED / "room.onnx"), task(0)
    asked.search.answer(answer(model, asked.search.ask()))
    given = answer(model, asked.search.ask())

    def error(step):
        trial = copy.deepcopy(asked)
        trial.search.answer(given._replace(**{field: getattr(given, field) + step}))
        return trial.error()

    _, by_variance, by_mean = error(0)
    slope, unit = (by_mean, np.exp(given.log_variance / 2)) if field == "mean" else (by_variance, 1)
    step = 0.02 * unit * np.sign(slope)
    assert error(step)[0] - error(-step)[0] == pytest.approx(2 * np.sum(slope * step), rel=0.03)


def test_the_model_file_gives_the_search_that_training_saw():
    model, alone, batch = (
        model_file.load(model_file.SHIPPED / "room.onnx"),
        task(1),
        [task(1), task(2)],
    )
    with torch.no_grad():
        search(shipped(), batch, 3)
    for _ in range(3):
        alone.search.answer(answer(model, alone.search.ask()))
    assert alone.error()[0] == pytest.approx(batch[0].error()[0], rel=0.02)


def test_the_transformer_beats_its_untrained_self():
    with torch.no_grad():
        trained, untrained = (
            search(network, [task(seed) for seed in range(16)], 4)[1].mean()
            for network in (shipped(), RoomRecipe(RoomConfig()).network())
        )
    assert trained < untrained - 0.3


def test_a_step_against_the_gradient_lowers_the_loss():
    network = RoomRecipe(RoomConfig()).network()
    before = search(network, [task(3), task(4)], 1)[0]
    before.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
    torch.optim.SGD(network.parameters(), 0.01).step()
    assert search(network, [task(3), task(4)], 1)[0] < before


@pytest.mark.parametrize("setting", [{"width": 50}, {"layers": -1}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        RoomConfig(**setting)
