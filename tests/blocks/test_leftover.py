"""The status says how much of the output follows tx."""

import pytest
from fdsic_core.link import Link, power_db, simulate
from flowgraphs import run_canceller

LENGTH = 1 << 19


@pytest.mark.parametrize(
    "link",
    [
        Link(saturation=0.15, smoothness=10, interference_db=65),
        Link(rx_rms=0.6),
        Link(scene="room", remote_db=25),
    ],
    ids=["distortion", "clipping", "remote"],
)
def test_the_leftover_is_near_the_truth(link):
    heard = simulate(link, LENGTH)
    result, late = run_canceller(heard.tx, heard.rx), slice(LENGTH // 2, -8192)
    left = (result.out - heard.noise - heard.remote)[late]
    true_db = power_db(left) - power_db(result.out[late])
    assert result.status["leftover_db"] == pytest.approx(true_db, abs=5)


def test_a_station_that_shares_our_slots_is_no_leftover():
    slots = {"tx_duty": 0.6, "tx_period": 4000, "remote_duty": 0.6, "remote_period": 4000}
    heard = simulate(Link(remote_db=25, **slots), LENGTH)
    assert run_canceller(heard.tx, heard.rx).status["leftover_db"] < -20
