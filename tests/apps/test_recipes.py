"""Runs the code in docs/uses.md, and the two examples that it shows."""

import json
import re
import subprocess
import sys
from pathlib import Path

import fdsic_core
import numpy as np
import pytest
import scipy.signal
from fdsic_core.channel import LAGS
from fdsic_core.link import Echo, Link, noise_rise_db, power_db, simulate
from fdsic_core.signals import waveforms
from flowgraphs import Sink, wait_until
from gnuradio import blocks, fdsic, gr, pdu

ROOT = Path(__file__).parents[2]
LENGTH, RATE = 1 << 19, 25e6
SETTLED = slice(LENGTH // 2, -4096)


def recipe(heading, **given):
    """The names that the code under that heading leaves."""
    section = (ROOT / "docs" / "uses.md").read_text().split(f"\n## {heading}\n")[1]
    modules = {"np": np, "scipy": scipy, "fdsic": fdsic, "fdsic_core": fdsic_core}
    names = modules | {"blocks": blocks, "gr": gr, "pdu": pdu, "samp_rate": RATE} | given
    exec(re.search("```python\n(.*?)```", section, re.S)[1], names)
    return names


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=200).stdout)


def test_sensing():
    heard = simulate(Link(800e3, echoes=(Echo(40, -30, 0, -125),)), LENGTH)
    left = recipe("Sensing", tx=heard.tx, rx=heard.rx, samp_rate=800e3)
    moving = left["power"] * (abs(left["doppler_hz"]) > 10)[:, None]
    row, column = np.unravel_index(moving.argmax(), moving.shape)
    assert (left["doppler_hz"][row], LAGS[column]) == (-125, 40)


def test_decoded_signals():
    link = Link(scene="room")
    levels = {"rx_rms": 100 * link.noise_power**0.5, "saturation": 10, "image_db": None}
    remote = simulate(Link(seed=5, delay=411.6, frequency_offset_hz=1500, **levels), LENGTH)
    heard = simulate(link, LENGTH)
    rx = heard.rx + remote.interference
    out = recipe("Decoded signals", tx=heard.tx, made_again=remote.tx, rx=rx)["out"]
    assert noise_rise_db(out - remote.interference, heard, SETTLED) < 0.5


def test_a_tuned_away_rx():
    heard = simulate(Link(frequency_offset_hz=-100e3), LENGTH)
    out = recipe("A tuned-away rx", tx=heard.tx, rx=heard.rx, tx_hz=915e6, rx_hz=915.1e6)["out"]
    assert noise_rise_db(out, heard, SETTLED) < 0.5


def test_sub_band_duplex():
    uplink = {"remote_db": 10, "remote_bandwidth": 0.1, "remote_offset_hz": 0.25 * RATE}
    heard = simulate(Link(bandwidth=0.35, interference_db=60, **uplink), LENGTH)
    left = recipe("Sub-band duplex", tx=heard.tx, rx=heard.rx, uplink_hz=0.25 * RATE)

    def select(samples):
        return scipy.signal.resample_poly(samples * (-1j) ** (np.arange(LENGTH) % 4), 1, 8)

    settled = slice(LENGTH // 16, -512)
    noise_db = power_db(select(heard.noise))
    assert power_db(select(heard.interference)) > noise_db + 29.5
    assert power_db((left["uplink"] - select(heard.remote))[settled]) < noise_db + 1.7


def test_passive_intermodulation():
    x1, x2 = (waveforms.make("ofdm", LENGTH, 0.2, seed) for seed in (1, 2))
    rust = Link(saturation=100, image_db=None, frequency_offset_hz=-2e6, interference_db=25)
    heard = simulate(rust, tx=0.05 * x1**2 * x2.conj())
    tuning = {"f1": 935e6, "f2": 960e6, "rx_hz": 912e6}
    out = recipe("Passive intermodulation", x1=x1, x2=x2, rx=heard.rx, **tuning)["out"]
    assert noise_rise_db(heard.rx, heard, SETTLED) > 15
    assert noise_rise_db(out, heard, SETTLED) < 0.5


def test_a_relay():
    graph, canceller = gr.top_block(), fdsic.canceller(1e6)
    radio = fdsic.simulated_radio(1e6, remote_db=30, truth=True)
    left = recipe("A relay", graph=graph, canceller=canceller, source=radio, sink=radio, gain=15)
    sinks = [Sink() for _ in range(4)]
    for output, sink in zip([(radio, 0), (radio, 1), (radio, 2), canceller], sinks, strict=True):
        graph.connect(output, sink)
    left["graph"].start()
    try:
        wait_until(lambda: min(sink.nitems_read(0) for sink in sinks) > 2_000_000)
    finally:
        graph.stop()
        graph.wait()
    # The radio runs on the wall clock, so a busy machine leaves gaps in tx. Take the loudest part.
    rx, remote, noise, out = (sink.data[1_000_000:2_000_000].reshape(50, -1) for sink in sinks)
    loudest = np.argsort(np.var(rx, axis=1))[-10:]
    before, after = (np.median(np.var(x - remote, axis=1)[loudest]) for x in (rx, out))
    assert before > 1000 * noise.var() and after < 4 * noise.var()


def test_the_range_doppler_example_keeps_every_target(tmp_path):
    found = example("range_doppler.py", "--plot", tmp_path / "maps.png")
    assert found["keep_moving"] == pytest.approx([55.4, 40.2, 25.8], abs=0.5)
    assert max(found["not cancelled"] + found["the default"][:2]) < 15
    assert (tmp_path / "maps.png").stat().st_size > 10_000


def test_the_decoding_example_gains_from_its_second_pass(tmp_path):
    arguments = "--snr-db", "40", "--frames", "200", "--plot", tmp_path / "rates.png"
    half, once, twice = example("decoded_signal.py", *arguments)["40.0"].values()
    assert half["rate"] == pytest.approx(12.9, abs=0.1)
    assert once["rate"] < 1.8 * half["rate"] and twice["rate"] > 1.85 * half["rate"]
    assert twice["symbol_errors"] > 0.1
    assert (tmp_path / "rates.png").stat().st_size > 10_000
