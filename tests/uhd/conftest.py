import importlib.util
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

EMULATE = Path(__file__).with_name("emulate.py")
UNAVAILABLE = 77
TIME_LIMIT_S = 200


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    device: Counter  # what the emulated N210 counted


@pytest.fixture(scope="session")
def emulate(tmp_path_factory):
    """Runs a command beside an emulated N210. The launcher isolates both, or starts neither."""
    if importlib.util.find_spec("gnuradio.uhd") is None:
        pytest.skip("this GNU Radio was installed without gr-uhd")

    def run(*command, faults=(), listen_first=False, boards=1, switches=()):
        folder = tmp_path_factory.mktemp("n210")
        report = folder / "device.json"
        options = ["--report", report, *(f"--fault={fault}" for fault in faults)]
        options += ["--listen-first"] * listen_first + ["--boards", boards, *switches]
        with subprocess.Popen(
            [str(part) for part in (sys.executable, EMULATE, *options, "--", *command)],
            cwd=folder,
            env={**os.environ, "QT_QPA_PLATFORM": "offscreen"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as launcher:
            try:
                stdout, stderr = launcher.communicate(timeout=TIME_LIMIT_S)
            finally:
                if launcher.poll() is None:
                    os.killpg(launcher.pid, signal.SIGKILL)
        if launcher.returncode == UNAVAILABLE:
            pytest.skip(stderr.strip())
        print(stdout, stderr, sep="\n")  # pytest shows it after a failure
        assert report.exists(), "the emulator itself failed"
        print(report.read_text())
        return Run(launcher.returncode, stdout, stderr, Counter(json.loads(report.read_text())))

    return run
