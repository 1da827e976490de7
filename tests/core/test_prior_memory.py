"""What the shipped calibrator remembers from window to window, and in a saved file."""

import copy
from unittest import mock

import numpy as np
import pytest
from fdsic_core.errors import InputError
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.link import Link, power_db, simulate
from fdsic_core.prior import policy
from fdsic_core.signals import waveforms
from fdsic_core.signals.impairments import fractional_delay
from prior_links import DELAY, LATE, depth, fit, fit_short, fresh, left_db, link


@pytest.fixture
def taught():
    calibrator = fresh()
    fit(*link()[:2], 200, 12_000, calibrator)
    return calibrator


def jumped(rx):
    return fractional_delay(rx, 0.02) * (0.8 * np.exp(1j)).item()


def mean_depth(calibrator, tx, rx, length):
    filters = [fit(tx, rx, s, length, copy.copy(calibrator)) for s in range(13_000, 35_000, 2000)]
    left = np.mean([10 ** (left_db(fitted, tx, rx) / 10) for fitted in filters])
    return power_db(rx[LATE]) - 10 * np.log10(left)


def test_memory_recovers_from_a_jump_in_sixteen_samples(taught):
    tx, rx, _ = link()
    assert mean_depth(taught, tx, jumped(rx), 16) > 47.5


@pytest.mark.parametrize("length", [16, 64, 512])
def test_memory_of_another_radio_does_no_harm(taught, length):
    tx, rx, _ = link(saturation=0.7, delay=136.6, image_db=-45)
    rx = 0.6j * rx + 0.3 * np.roll(rx, 2)
    assert mean_depth(taught, tx, rx, length) > mean_depth(fresh(), tx, rx, length) - 0.5


@pytest.mark.parametrize("length", [64, 256, 1024])
@pytest.mark.parametrize("change", ["nothing", "noise", "echo", "radio"])
def test_a_cold_start_is_spared_only_when_little_has_changed(taught, change, length):
    tx, rx, _ = link()
    rx = {
        "nothing": rx,
        "noise": link(remote_db=15)[1],
        "echo": rx + 0.03 * np.roll(rx, 3),
        "radio": np.roll(link(saturation=0.7, delay=136.6)[1], 2),
    }[change]
    spared = []
    for start in range(13_000, 33_000, 2000):
        with mock.patch.object(policy, "cold_start", wraps=policy.cold_start) as cold_start:
            fit(tx, rx, start, length, copy.copy(taught))
        spared.append(not cold_start.called)
    # A window that is much noisier than usual by chance also gets its cold start.
    assert sum(spared) >= 8 if change == "nothing" else not any(spared)


def test_preparing_does_not_change_the_next_filter():
    tx, rx, _ = link()
    eager, lazy = fresh(), fresh()
    for start in (1000, 5000, 9000):
        eager.prepare()
        filters = [fit(tx, rx, start, 256, calibrator) for calibrator in (eager, lazy)]
        assert np.array_equal(*(fitted.predict(tx[:2000]) for fitted in filters))


def test_windows_under_a_strong_remote_signal_add_up():
    tx, rx, interference = link(remote_db=40)
    calibrator = fresh()
    for start in range(200, 33_000, 4096):
        last = fit(tx, rx, start, 4096, calibrator)
    assert depth(last, tx, interference) > depth(fit(tx, rx, start, 4096), tx, interference) + 4.8


def test_memory_follows_a_moving_echo():
    tx, rx, _ = link()
    calibrator, echo = fresh(), 0.02 * np.roll(rx, 5)
    for step in range(8):
        moved = rx + np.exp(0.15j * step) * echo
        assert depth(fit(tx, moved, 200 + 4096 * step, 4096, calibrator), tx, moved) > 48.5


def test_memory_outlasts_a_corrupt_window(taught):
    tx, rx, _ = link()
    with pytest.raises(NoFilterError):
        fit(tx, waveforms.gaussian(len(rx), 1.0, seed=4), 13_000, 4096, taught)
    assert mean_depth(taught, tx, rx, 16) > 48.3


def stepped(*levels_db):
    """A link whose tx holds each level for 10,000 samples, and the last to the end."""
    at = np.minimum(np.arange(40_000) // 10_000, len(levels_db) - 1)
    made = simulate(
        Link(), tx=0.15 * 10 ** (np.array(levels_db) / 20)[at] * waveforms.gaussian(40_000)
    )
    return made.tx[:-DELAY], made.rx[DELAY:], made.interference[DELAY:]


@pytest.mark.parametrize(
    "levels_db", [(0, -12), (0, -6), (-6, 0), (-10, 0), (0, -12, -24)], ids=str
)
def test_after_a_step_in_tx_power_a_window_gives_what_a_fresh_start_would(levels_db):
    tx, rx, interference = stepped(*levels_db)
    calibrator = fresh()
    for step in range(0, 10_000 * len(levels_db), 10_000):
        last = fit_short(tx, rx, step + 300, 2048, calibrator)
    anew = fit_short(tx[step + 252 :], rx[step + 252 :], 48, 2048)
    assert last.tx_power == pytest.approx(anew.tx_power, rel=0.1)
    assert depth(last, tx, interference) == pytest.approx(depth(anew, tx, interference), abs=0.3)


@pytest.mark.parametrize("length", [64, 4096])
def test_the_memory_from_after_a_fall_in_tx_power_is_kept(length):
    tx, rx, interference = stepped(0, -12)
    calibrator = fresh()
    first = fit_short(tx, rx, 10_300, 8192, calibrator)
    second = fit_short(tx, rx, 20_000, length, calibrator)
    assert second.tx_power == first.tx_power
    assert depth(second, tx, interference) > depth(first, tx, interference) - 1.6


def test_a_gap_is_no_fall_in_tx_power():
    tx, rx, _ = stepped(0, -25, 0)
    calibrator = fresh()
    first = fit_short(tx, rx, 300, 8192, calibrator)
    second = fit_short(tx, rx, 10_300, 8192, calibrator)
    assert second.tx_power == first.tx_power
    assert depth(second, tx, rx) > depth(first, tx, rx) - 0.1


@pytest.mark.parametrize("levels_db", [(0, -12), (-6, 0), (0, -25, 0)], ids=str)
def test_a_step_in_tx_power_leaves_the_whole_filter_near_the_noise(levels_db):
    tx, rx, interference = stepped(*levels_db)
    calibrator = fresh()
    for step in range(0, 10_000 * len(levels_db), 10_000):
        last = fit(tx, rx, step + 300, 2048, calibrator)
    assert left_db(last, tx, rx) - power_db((rx - interference)[LATE]) < 0.6


def test_forgetting(taught):
    tx, rx, _ = link()
    taught.forget()
    filters = [fit(tx, rx, 15_000, 32, calibrator) for calibrator in (taught, fresh())]
    assert np.array_equal(*(fitted.coefficients for fitted in filters))


def test_a_saved_calibration_is_as_good_as_the_memory(taught, tmp_path):
    tx, rx, _ = link()
    taught.save(tmp_path / "radio.cal")
    loaded = fresh()
    loaded.load(tmp_path / "radio.cal")
    filters = [fit(tx, jumped(rx), 15_000, 16, calibrator) for calibrator in (taught, loaded)]
    assert np.allclose(*(fitted.coefficients for fitted in filters))


def test_bad_calibration_files_are_refused(taught, tmp_path):
    path = tmp_path / "radio.npz"
    with pytest.raises(InputError, match="no calibration to save"):
        fresh().save(path)
    with pytest.raises(InputError, match="cannot read"):
        fresh().load(path)
    taught.save(path)
    data, good = path.read_bytes(), dict(np.load(path))
    for change, reason in [
        ({"version": 99}, "Upgrade"),
        ({"theta": np.ones(5)}, "do not fit"),
        ({"theta": np.array([{}])}, "damaged"),
        ({"precision": -good["precision"]}, "damaged"),
        ({"noise": 0}, "not positive"),
    ]:
        np.savez(path, **good | change)
        with pytest.raises(InputError, match=reason):
            fresh().load(path)
    for content in (b"", data[:5000], data[:5000] + b"x" + data[5001:]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            fresh().load(path)
