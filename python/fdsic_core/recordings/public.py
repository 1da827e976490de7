"""The public measured captures that the project is scored on, from the user's own download."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.formats import open_recording

PUBLIC_CAPTURES = ("fd-testbed", "DPA_200MHz", "DPA_100MHz", "APA_200MHz")
TESTBED_FILE = "fdTestbedData20MHz10dBm.mat"
TESTBED_SOURCE = "github.com/abalatsoukas/fdnn"  # A. Balatsoukas-Stimming, SPAWC 2018
OPENDPD_SOURCE = "github.com/lab-emi/OpenDPD"  # Wu et al., ISCAS 2024


@dataclass(frozen=True)
class PublicCapture:
    name: str
    tx: np.ndarray  # complex64, as recorded
    rx: np.ndarray
    rate_hz: float
    delay: int  # rx[n] holds tx[n - delay]
    noise: np.ndarray | None = None  # the receiver with the transmitter off

    @property
    def aligned_tx(self) -> np.ndarray:
        """tx delayed to line up with rx."""
        return np.pad(self.tx, (self.delay, 0))[: len(self.rx)]


def load_public(
    name: str, split: str = "train", data_dir: str | os.PathLike[str] | None = None
) -> PublicCapture:
    """`fd-testbed`, or a `split` of any OpenDPD set, from `data_dir` or else from FDSIC_DATA."""
    if name == "fd-testbed":
        path = _find(data_dir, TESTBED_FILE, TESTBED_SOURCE)
        variables = ("txSamples", "analogResidual", "noiseSamples")
        tx, rx, noise = (open_recording(f"{path}:{variable}").read() for variable in variables)
        return PublicCapture(name, tx, rx, 20e6, 11, noise)
    path = _find(data_dir, f"{name}/{split}_input.csv", OPENDPD_SOURCE)
    sent, received = open_recording(path), open_recording(path.with_name(f"{split}_output.csv"))
    if sent.rate_hz is None:
        raise InputError(f"{path.parent} lacks the spec.json that gives its sample rate")
    return PublicCapture(name, sent.read(), received.read(), sent.rate_hz, 0)


def _find(data_dir: str | os.PathLike[str] | None, relative: str, source: str) -> Path:
    folder = data_dir or os.environ.get("FDSIC_DATA")
    if not folder:
        raise InputError(f"download {source} and set FDSIC_DATA to the folder that holds it")
    for depth in range(3):  # the folder itself, a data set's folder, or a whole clone
        if found := sorted(Path(folder).glob("*/" * depth + relative)):
            return found[0]
    raise InputError(f"{relative} is not under {folder}; download it from {source}")
