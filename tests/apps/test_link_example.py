import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Chooses each case as a user would, and prints the meter's reading once it has settled.
DRIVE = """
import time
from gnuradio import blocks
from PyQt5 import Qt
application = Qt.QApplication([])
from full_duplex_link import full_duplex_link
graph, readings = full_duplex_link(), blocks.vector_sink_f()
graph.connect(graph.meter, readings)
graph.start()
for case in (0, 1, 2, 3):
    graph.set_case(case)
    settled = len(readings.data()) + 4
    while len(readings.data()) <= settled:
        application.processEvents()
        time.sleep(0.02)
    print("ber", readings.data()[settled])
graph.stop()
graph.wait()
"""


def test_the_example_shows_each_cases_bit_error_rate(tmp_path):
    pytest.importorskip("gnuradio.grc")
    pytest.importorskip("gnuradio.qtgui")
    environment = dict(
        os.environ,
        HOME=str(tmp_path),
        GRC_BLOCKS_PATH=str(ROOT / "grc"),
        QT_QPA_PLATFORM="offscreen",
    )
    options = {"cwd": tmp_path, "env": environment, "text": True, "timeout": 200}
    subprocess.check_output(["grcc", "-o", ".", ROOT / "examples/full_duplex_link.grc"], **options)
    printed = subprocess.check_output([sys.executable, "-c", DRIVE], **options)
    none, linear, ours, off = map(float, re.findall(r"^ber (\S+)", printed, re.M))
    assert min(none, linear) > 0.1
    assert max(ours, off) < 1e-3
