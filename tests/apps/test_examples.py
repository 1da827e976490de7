"""Compiles the GRC examples, and runs those that need no radio."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
NAMES = (
    "simulation",
    "separate_blocks",
    "usrp_canceller",
    "usrp_two_channels",
    "coupler",
    "quiet_slots",
)

# Works the controls as a user would, and prints the canceller's status after each.
DRIVE_SIMULATION = """
import json, time
from PyQt5 import Qt
application = Qt.QApplication([])
from simulation import simulation
graph = simulation()
graph.start()

def until(condition):
    while not condition(status := graph.canceller.status()):
        application.processEvents()
        time.sleep(0.02)
    print("status", json.dumps(status))

until(lambda status: status["cancellation_db"] > 40)
graph.set_remote_db(30)
graph.lose.click()
until(lambda status: status["delay"] == 137 - 5808 and 15 < status["cancellation_db"] < 22)
graph.set_bypass(True)
until(lambda status: status["state"] == "bypassed" and graph.shown.startswith("bypassed"))
graph.stop()
graph.wait()
"""

DRIVE_COUPLER = """
import time
from PyQt5 import Qt
application = Qt.QApplication([])
from coupler import coupler
graph = coupler()
graph.start()
blocks = graph.canceller, graph.without_coupler
while min(block.status()["sample"] for block in blocks) < 2_000_000:
    application.processEvents()
    time.sleep(0.02)
print("figures", *(block.status()["cancellation_db"] for block in blocks))
graph.stop()
graph.wait()
"""

DRIVE_SLOTS = """
import numpy as np
from PyQt5 import Qt
application = Qt.QApplication([])
from gnuradio import blocks
from quiet_slots import quiet_slots
graph, sink = quiet_slots(), blocks.vector_sink_c()
graph.connect(graph.left, sink)
graph.start()
while sink.nitems_read(0) < 2 * graph.period + 30_000:
    application.processEvents()
graph.stop()
graph.wait()
left = np.array(sink.data()[2 * graph.period + graph.slot :][:16_384])
print("figures", 10 * np.log10(np.mean(abs(left) ** 2) / graph.radio.link.noise_power))
"""

# Does all that an example does before it starts, and prints what that left its radio with.
SET_UP_USRP = """
import importlib, json, sys
from PyQt5 import Qt
application = Qt.QApplication([])
from stand_in_radios import StandInUsrp
for name, board in (pair.split(":") for pair in sys.argv[1:]):
    usrp, example = StandInUsrp(board), importlib.import_module(name)
    usrp.install(setattr)
    example.snippets_main_after_init(getattr(example, name)())
    print("radio", json.dumps(usrp.summary()))
"""

SET_UP_PLUTO = """
import json
from PyQt5 import Qt
application = Qt.QApplication([])
from gnuradio import soapy
from stand_in_radios import soapy_sink, soapy_source
soapy.sink, soapy.source = soapy_sink, soapy_source
from pluto_canceller import pluto_canceller
graph = pluto_canceller()
print("radio", json.dumps([graph.sink.settings, graph.source.settings]))
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    pytest.importorskip("gnuradio.grc")
    pytest.importorskip("gnuradio.qtgui")
    pytest.importorskip("gnuradio.uhd")
    folder = tmp_path_factory.mktemp("examples")
    run(folder, "grcc", "-o", folder, *(ROOT / "examples" / f"{name}.grc" for name in NAMES))
    return folder


def run(folder, *command):
    settings = {"GRC_BLOCKS_PATH": str(ROOT / "grc"), "QT_QPA_PLATFORM": "offscreen"}
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | settings | {"HOME": str(folder), "PYTHONPATH": path}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", NAMES)
def test_compiles_to_valid_python(name, compiled):
    assert compile((compiled / f"{name}.py").read_text(), name, "exec")


def test_the_separate_blocks_cancel(compiled):
    printed = run(compiled, sys.executable, "separate_blocks.py", "--seconds", "0.06")
    assert float(re.findall(r"cancellation_db \. (\S+?)\)", printed)[-1]) > 44


def test_the_simulation_cancels_and_follows_its_controls(compiled):
    printed = run(compiled, sys.executable, "-c", DRIVE_SIMULATION)
    states = [json.loads(line)["state"] for line in re.findall("^status (.*)", printed, re.M)]
    assert states == ["cancelling", "cancelling", "bypassed"]


def test_the_coupler_removes_the_transmitters_noise(compiled):
    printed = run(compiled, sys.executable, "-c", DRIVE_COUPLER)
    with_it, without = map(float, re.findall("^figures (.*)", printed, re.M)[0].split())
    assert with_it > without + 12


def test_tagged_slots_teach_the_room_under_a_loud_remote_station(compiled):
    printed = run(compiled, sys.executable, "-c", DRIVE_SLOTS)
    assert float(re.findall("^figures (.*)", printed, re.M)[0]) < 1


def test_companion_passes_on_the_options_for_other_uses(compiled):
    graph = yaml.safe_load((ROOT / "examples" / "coupler.grc").read_text())
    graph["options"]["parameters"]["id"] = "uses"
    options = {"keep_moving": True, "keep_tx": [1], "rx_offset_hz": -1e3, "channel_rate_hz": 50}
    canceller = next(block for block in graph["blocks"] if block["name"] == "canceller")
    canceller["parameters"] |= {name: str(value) for name, value in options.items()}
    store = {"name": "taps", "id": "blocks_message_debug", "parameters": {}}
    graph["blocks"].append(store | {"states": canceller["states"]})
    graph["connections"].append(["canceller", "channel", "taps", "store"])
    (compiled / "uses.grc").write_text(yaml.safe_dump(graph))
    run(compiled, "grcc", "-o", compiled, "uses.grc")
    made = (compiled / "uses.py").read_text().replace("(-1000.0)", "-1000.0")
    assert all(f"{name}={value}" in made for name, value in options.items())
    assert "(self.canceller, 'channel'), (self.taps, 'store')" in made


def radios_in(printed):
    return [json.loads(line) for line in re.findall("^radio (.*)", printed, re.M)]


def test_the_usrp_examples_set_up_each_radio_within_its_limits(compiled):
    cases = {  # the master clock and the sample rate
        "usrp_two_channels:B210": (20e6, 5e6),
        "usrp_two_channels:X310": (200e6, 5e6),
        "usrp_canceller:B210": (50e6, 25e6),
        "usrp_canceller:X310": (200e6, 25e6),
    }
    radios = radios_in(run(compiled, sys.executable, "-c", SET_UP_USRP, *cases))
    for radio, (clock_hz, rate_hz) in zip(radios, cases.values(), strict=True):
        assert (radio["clock_hz"], radio["clock_may_change"]) == (clock_hz, False)
        for end, antenna in (("tx", "TX/RX"), ("rx", "RX2")):
            assert radio[end]["rate_hz"] == rate_hz
            assert radio[end]["start_s"] == 0.5
            for channel in radio[end]["channels"]:
                assert channel == {"center_hz": 915e6, "gain_db": 0, "antenna": antenna}


def test_the_pluto_example_opens_its_filters_to_the_sample_rate(tmp_path):
    for module in ("grc", "qtgui", "soapy"):
        pytest.importorskip(f"gnuradio.{module}")
    run(tmp_path, "grcc", "-o", tmp_path, ROOT / "examples" / "pluto_canceller.grc")
    ((sink, source),) = radios_in(run(tmp_path, sys.executable, "-c", SET_UP_PLUTO))
    assert sink == {"sample_rate": 2e6, "bandwidth": 2e6, "frequency": 915e6, "gain": 0}
    assert source == sink | {"gain_mode": False}
