import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from fdsic_core import link
from fdsic_core.calibrators import BASELINES, open_calibrator
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import cut_window
from fdsic_core.measurement import power

MARGIN = DEFAULT_SHAPE.margin
LATER = slice(9000, 11_000)
NAMES = ["direct", *BASELINES]


@pytest.fixture(scope="module")
def radio():
    simulation = link.simulate(link.Link(delay=0.3), 12_000)
    return simulation.tx, simulation.rx


def cancellation_db(rx, prediction):
    return power.cancellation_db(rx[LATER], rx[LATER] - prediction)


def compiled_db(name, tx, rx, length=1024):
    filter_ = open_calibrator(name).calibrate(cut_window(tx, rx, 1000, length))
    return cancellation_db(rx, filter_.predict(tx)[LATER])


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("linear", 27, 30),  # the amplifier's distortion is 29 dB down
        ("rls-mp", 31, 34),  # and the I/Q image 34 dB
        ("bayes", 31, 34),
        ("mp-wl", 35, 50),
        ("wl-als", 35, 50),
        ("direct", 31, 50),
    ],
)
def test_each_cancels_what_it_can_model(radio, name, least, most):
    assert least < compiled_db(name, *radio) < most


@pytest.mark.parametrize("length", [64, 4096])
def test_compiling_costs_less_than_half_a_db(radio, length):
    tx, rx = radio
    predictor = open_calibrator("direct").predictor(cut_window(tx, rx, 1000, length))
    per_sample = cancellation_db(
        rx, predictor.predict(tx[LATER.start - MARGIN : LATER.stop + MARGIN])
    )
    assert compiled_db("direct", tx, rx, length) > per_sample - 0.5


@pytest.mark.parametrize("name", ["direct", "rls-mp"])
def test_scale_and_receiver_dc_do_not_matter(radio, name):
    tx, rx = radio
    plain = compiled_db(name, tx, rx)
    assert compiled_db(name, 32768 * tx, 1e-4j * rx) == pytest.approx(plain, abs=0.05)
    assert compiled_db(name, tx, rx + 0.5) > plain - 1


@pytest.mark.parametrize("name", ["direct", "mp-wl"])
def test_samples_that_are_not_finite_are_left_out(radio, name):
    tx, rx = radio
    window = cut_window(tx, rx, 1000, 1024)
    window.rx[::24] = np.nan
    window = replace(window, tx=np.where(np.arange(len(window.tx)) == 500, np.inf, window.tx))
    assert cancellation_db(rx, open_calibrator(name).calibrate(window).predict(tx)[LATER]) > 31.7


@pytest.mark.parametrize("name", NAMES)
def test_a_window_that_teaches_nothing_is_refused(radio, name):
    tx, rx = radio
    idle = np.where(np.arange(len(tx)) < 500, tx, 0)
    for signals, reason in (
        ((0 * tx, rx), "tx is silent"),
        ((idle, rx), "idle"),
        ((tx, 0 * rx), "rx is silent"),
        ((tx, np.nan * rx), "no finite"),
        ((tx, rx[::-1]), "does not explain rx"),
    ):
        with pytest.raises(NoFilterError, match=reason):
            open_calibrator(name).calibrate(cut_window(*signals, 1000, 400))


@pytest.mark.parametrize("name", ["rls-mp", "bayes"])
def test_a_long_window_becomes_the_warm_start(radio, name):
    tx, rx = radio
    calibrator = open_calibrator(name)
    calibrator.calibrate(cut_window(tx, rx, 1000, 4096))
    short = cut_window(tx, 1j * rx, 6000, 16)
    warm = cancellation_db(1j * rx, calibrator.calibrate(short).predict(tx)[LATER])
    calibrator.forget()
    assert warm > cancellation_db(1j * rx, calibrator.calibrate(short).predict(tx)[LATER]) + 3


def test_cancelling_never_imports_torch():
    script = (
        "from fdsic_core.calibrators import open_calibrator as o; o('direct'), o('wl-als')\n"
        "import sys; assert not {'torch', 'onnx'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
