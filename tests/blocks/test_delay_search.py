import numpy as np
import pytest
from fdsic_core.kernel import search_delay
from fdsic_core.signals import waveforms

TX = waveforms.gaussian(60_000, 0.65, 1)
OTHER = waveforms.gaussian(60_000, 0.65, 2)


def test_finds_a_stretch_of_rx_in_tx():
    found = search_delay(TX, TX[30_000:34_000] + OTHER[:4000] + 3)
    assert (found.outcome, found.delay, found.ambiguous) == ("found", -30_000, False)
    assert found.coherence == pytest.approx(0.5, abs=0.03)
    assert found.significance > 500
    assert found.rival < 0.02


def test_finds_a_pilot_in_a_long_rx():
    rx = OTHER.copy()
    rx[41_234:43_234] += TX[:2000]
    assert search_delay(TX[:2000], rx).delay == 41_234


@pytest.mark.parametrize("cycles", [1, 2, -3, 7])
def test_a_frequency_offset_of_whole_cycles_does_not_hide_the_peak(cycles):
    rx = TX[30_000:46_384] * np.exp(2j * np.pi * cycles * np.arange(16_384) / 16_384)
    found = search_delay(TX, rx + OTHER[:16_384])
    assert (found.delay, found.coherence) == (-30_000, pytest.approx(0.5, abs=0.03))


def test_a_tone_is_not_turned_to_match_another():
    tx, rx = (np.exp(2j * np.pi * f * np.arange(16_384)) for f in (0.1, 0.1002))
    assert search_delay(tx, rx, -100, 100).outcome == "unrelated"


def test_keeps_to_the_range():
    rx = np.roll(TX, 500)[:8000] + 0.5 * np.roll(TX, 9)[:8000]
    assert search_delay(TX, rx, lowest=-100, highest=100).delay == 9


@pytest.mark.parametrize(
    ("tx", "rx", "outcome"),
    [
        (TX, OTHER[:4000], "unrelated"),
        (0 * TX, TX, "silent_tx"),
        (TX[:0], TX, "silent_tx"),
        (TX, 0 * TX + 1, "silent_rx"),
    ],
)
def test_says_why_there_is_no_delay(tx, rx, outcome):
    assert search_delay(tx, rx).outcome == outcome
