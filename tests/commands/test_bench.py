"""What `fdsic bench` reports. How fast it is belongs in benchmarks/."""

import json

import numpy as np
import pytest
from fdsic_core.link import power_db, simulate
from gnuradio.fdsic import cli
from gnuradio.fdsic.bench.recording import LoopedLink


def test_a_scene_loops_without_a_seam(tmp_path):
    looped = LoopedLink(tmp_path, "street")
    assert sum(bool(path.doppler_hz) for path in looped.link.paths) == 3
    length, run_in = len(looped.tx), 1 << 14
    on = simulate(looped.link, tx=np.r_[looped.tx[-run_in:], looped.tx, looped.tx[:5000]])
    step = on.interference[run_in + length :][:4000] - on.interference[run_in:][:4000]
    assert power_db(step) - power_db(looped.rx) < -70


def test_it_separates_the_cancellers_cpu_from_that_of_its_sources(capsys):
    options = "--samples 3e6 --runs 1 --paced 0.2 --rate 2e5 --json"
    assert cli.main(["bench", *options.split()]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["fdsic"]["cancellation_db"] > 45
    paced = report["paced"]
    assert paced["harness_cores"] > 0
    assert paced["canceller_cores"] + paced["harness_cores"] == pytest.approx(paced["cores"])
