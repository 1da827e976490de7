"""The shipped model on the measured captures, none of which it was trained on."""

import copy
import functools

import numpy as np
import pytest
from fdsic_core.errors import InputError
from fdsic_core.filters.window import cut_window
from fdsic_core.measurement import scoring
from fdsic_core.measurement.power import cancellation_db
from fdsic_core.prior import PriorCalibrator
from fdsic_core.recordings import PUBLIC_CAPTURES, load_public
from fdsic_core.signals.impairments import fractional_delay


@functools.cache
def capture(name, data_dir):
    loaded = load_public(name, data_dir=data_dir)
    return loaded.aligned_tx, loaded.rx


def score(name, length, data_dir):
    return scoring.score(scoring.cold(PriorCalibrator()), *capture(name, data_dir), length)


@pytest.mark.parametrize(
    ("name", "length", "target"),
    [
        ("fd-testbed", 16, 39.7),
        ("fd-testbed", 64, 41.7),
        ("fd-testbed", 256, 43.2),
        ("fd-testbed", None, 45.2),
        ("DPA_200MHz", None, 35.0),
        ("DPA_100MHz", None, 39.0),
        ("APA_200MHz", None, 38.6),
    ],
)
def test_targets(name, length, target, data_dir):
    assert score(name, length, data_dir) >= target


@pytest.mark.parametrize(("length", "target"), [(64, 34.9), (256, 37.3)])
def test_on_average_it_matches_a_tuned_polynomial_given_four_times_the_samples(
    length, target, data_dir
):
    assert np.mean([score(name, length, data_dir) for name in PUBLIC_CAPTURES]) >= target


def test_recovery_from_a_jump(data_dir):
    tx, rx = capture("fd-testbed", data_dir)
    taught = PriorCalibrator()
    taught.calibrate(cut_window(tx, rx, 0, 12_000))
    rx = fractional_delay(rx - rx.mean(), 0.02) * 10**-0.1 * np.exp(1j) + rx.mean()
    windows = [cut_window(tx, rx, start, 16) for start in range(12_000, 16_000, 250)]
    left = [scoring.residual(copy.copy(taught).calibrate(window), tx, rx) for window in windows]
    assert cancellation_db(rx[scoring.scored(len(rx))], np.array(left)) >= 45.5


def test_scoring_counts_neither_dc_nor_the_samples_it_calibrated_on():
    rx = np.exp(1j * np.arange(5000)) + 7
    seen = []

    def cancel(tx, rx, start, length):
        seen.append(start + length)
        return np.full(936, 0.1 if len(seen) % 2 else 0.0)

    assert scoring.score(cancel, rx, rx, 100) == pytest.approx(23.01, abs=0.01)
    assert (len(seen), max(seen), scoring.scored(5000)) == (16, 4000, slice(4000, 4936))
    with pytest.raises(InputError, match="too short"):
        scoring.intervals(5000, 3990)
