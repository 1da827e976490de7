"""tx repeats the remote signal so soon that the earliest taps reach it."""

import numpy as np
import pytest
from fdsic_core.link import Echo, Link, noise_rise_db, simulate
from fdsic_core.signals.impairments import amplitude
from flowgraphs import run_canceller

LENGTH = 200_000
SETTLED = slice(LENGTH // 2, -8192)


@pytest.mark.parametrize(
    ("lag", "delay", "scene", "most_db"), [(20, 12.4, "cable", 1.9), (60, 30.2, "room", 0.8)]
)
def test_the_relayed_signal_is_left_in(lag, delay, scene, most_db):
    link = Link(delay=delay, scene=scene)
    heard = simulate(link, LENGTH)
    donor = np.roll(heard.tx, -lag) / link.tx_rms * link.noise_power**0.5 * amplitude(25)
    result = run_canceller(heard.tx, heard.rx + donor)
    assert noise_rise_db(result.out - donor, heard, SETTLED) < most_db
    assert "relays" in result.status["note"]


@pytest.mark.parametrize(
    ("lag", "delay", "donor_db"), [(11, 26.2, 40), (8, 26.2, 30), (63, 0.2, 27), (39, 13.2, 53)]
)
def test_a_narrower_or_louder_one_is_too_and_the_state_is_true(lag, delay, donor_db):
    link = Link(delay=delay, bandwidth=0.3)
    heard = simulate(link, LENGTH)
    donor = np.roll(heard.tx, -lag) / link.tx_rms * link.noise_power**0.5 * amplitude(donor_db)
    result = run_canceller(heard.tx, heard.rx + donor)
    gain = np.vdot(donor[SETTLED], result.out[SETTLED]) / np.vdot(donor[SETTLED], donor[SETTLED])
    assert gain == pytest.approx(1, abs=0.02)
    assert result.status["state"] == "cancelling"


@pytest.mark.parametrize(
    "link",
    [
        Link(delay=0.5, bandwidth=0.9),
        Link(delay=0.5, bandwidth=0.05),
        Link(delay=60.3, echoes=(Echo(-50.5, -20.0),)),
    ],
    ids=["ringing", "narrow", "early echo"],
)
def test_early_taps_of_the_interference_are_still_subtracted(link):
    heard = simulate(link, LENGTH)
    result = run_canceller(heard.tx, heard.rx)
    assert noise_rise_db(result.out, heard, SETTLED) < 0.5
    assert result.status["note"] == ""
