"""A receiver that takes out its own DC gives the interference a very long tail."""

import numpy as np
import pytest
from fdsic_core.link import Link, noise_rise_db, simulate
from flowgraphs import run_canceller, time_tag
from gnuradio import fdsic

LENGTH = 400_000
SETTLED = slice(LENGTH // 2, -8192)
N210 = {"rate_hz": 1e6, "dc_removal_s": 0.0105}


@pytest.mark.parametrize(
    ("fields", "calibrate"),
    [
        (N210, None),
        (N210, (1000, 20_000)),
        (N210 | {"remote_db": 20}, None),
        (N210 | {"tx_duty": 0.3}, None),
        (N210 | {"rate_hz": 25e6}, None),
        (N210 | {"dc_removal_s": 1e-4}, None),
    ],
    ids=str,
)
def test_the_tail_is_cancelled_whatever_its_time_constant(fields, calibrate):
    link = Link(**fields)
    heard = simulate(link, LENGTH)
    out = fdsic.cancel(heard.tx, heard.rx, link.rate_hz, calibrate=calibrate)
    assert noise_rise_db(out, heard, SETTLED) < 0.6


def test_it_is_taken_up_again_after_a_loss():
    heard = simulate(Link(**N210 | {"rate_hz": 25e6, "dc_removal_s": 2e-3}), LENGTH)
    kept = np.r_[:200_000, 260_000:LENGTH]
    tags = [time_tag(0, "rx_time", 0), time_tag(200_000, "rx_time", 260_000)]
    out = run_canceller(heard.tx, heard.rx[kept], (), tags).out
    after = slice(204_000, 220_000)
    assert np.mean(abs(out[after]) ** 2) < 1.1 * np.mean(abs(heard.noise[kept][after]) ** 2)


def test_rx_passes_as_it_came_in_an_underflow():
    link = Link(**N210)
    tx = link.transmit_signal(150_000)
    rx = simulate(link, tx=tx * (abs(np.arange(len(tx)) - 105_000) > 5000)).rx
    out = fdsic.cancel(tx, rx, link.rate_hz)
    np.testing.assert_array_equal(out[102_000:109_000], rx[102_000:109_000])
