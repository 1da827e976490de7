"""What short quiet slots teach about a long channel, with no tracker."""

import functools

import numpy as np
import pytest
from fdsic_core.errors import InputError
from fdsic_core.link import Echo, Link, noise_rise_db, simulate
from fdsic_core.prior import PriorCalibrator
from fdsic_core.signals import waveforms
from gnuradio import fdsic

HALL = (Echo(-50.4, -30, 2), Echo(6.3, -15, 1), Echo(71.6, -22, 4), Echo(498.5, -33, 3))
LATE = slice(24_000, 39_000)


@functools.cache
def hall(**fields):
    return simulate(Link(**{"echoes": HALL, "remote_db": 40} | fields), 40_000)


def rise_db(heard, slots, rx=None, spill=0, **options):
    """The remote station is silent in the slots, but for the first `spill` samples of each."""
    rx = (heard.rx if rx is None else rx).copy()
    for start, length in slots:
        quiet = slice(start + spill, start + length)
        rx[..., quiet] -= heard.remote[..., quiet]
    out = fdsic.cancel(heard.tx, rx, calibrate=slots, track=False, **options)
    return noise_rise_db(out, heard, LATE)


@pytest.mark.parametrize(("length", "most_db"), [(128, 1.2), (256, 0.9), (2048, 0.4)])
def test_one_slot_teaches_echoes_from_early_to_late(length, most_db):
    assert np.median([rise_db(hall(seed=s), [(3000, length)]) for s in range(3)]) < most_db


@pytest.mark.parametrize("waveform", ["ofdm", "qpsk", "fsk"])
def test_any_waveform_will_do(waveform):
    assert rise_db(hall(waveform=waveform), [(3000, 512)]) < 0.8


def test_slots_add_up():
    slots = [(start, 128) for start in range(3000, 23_000, 2500)]
    assert np.median([rise_db(hall(seed=seed), slots) for seed in range(3)]) < 0.3


def test_slots_that_are_too_short_alone_add_up_too():
    slots = [(start, 24) for start in range(3000, 23_000, 1700)]
    assert np.median([rise_db(hall(seed=seed), slots) for seed in range(3)]) < 0.7


def test_slots_in_the_channels_of_a_hopping_tx_add_up():
    heard = simulate(
        Link(echoes=HALL, remote_db=40), tx=0.15 * waveforms.hopping(40_000, dwell=2000)
    )
    assert rise_db(heard, [(start, 256) for start in range(1000, 17_000, 2000)]) < 1.8


def test_a_slot_after_the_room_has_changed_starts_afresh():
    before, after = hall(echoes=(Echo(40.2, -18),)), hall()
    rx = np.r_[before.rx[:10_000], after.rx[10_000:]]
    both = rise_db(after, [(3000, 512), (15_000, 256)], rx)
    assert both == pytest.approx(rise_db(after, [(15_000, 256)]), abs=0.3)


@pytest.mark.parametrize("later", [[], [(15_000, 128)]])
def test_a_slot_in_which_the_remote_station_keeps_sending_does_little_harm(later):
    for seed in range(3):
        heard, spoiled = hall(seed=seed), slice(9000, 9128)
        rx = heard.rx.copy()
        rx[spoiled] += heard.remote[spoiled]  # `rise_db` takes it out again
        assert rise_db(heard, [(3000, 2048), (9000, 128), *later], rx) < 0.8


def test_a_remote_station_that_stops_late_is_left_out():
    assert rise_db(hall(), [(3000, 1024)], spill=100) < 0.6


def test_two_transmitters_are_found_in_one_slot():
    assert rise_db(hall(tx_channels=2), [(3000, 512)]) < 1


def test_a_saved_calibration_holds_the_far_echoes(tmp_path):
    taught, loaded, path = PriorCalibrator(), PriorCalibrator(), tmp_path / "hall.cal"
    rise_db(hall(), [(3000, 2048)], model=taught)
    taught.save(path)
    loaded.load(path)
    assert rise_db(hall(), [(9000, 16)], model=loaded) < 0.5
    with path.open("rb") as file:
        arrays = dict(np.load(file)) | {"room_taps": np.ones(3)}
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match="damaged"):
        loaded.load(tmp_path / "bad.npz")
