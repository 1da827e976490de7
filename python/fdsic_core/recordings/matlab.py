"""MATLAB files: v7.3 through h5py, a piece at a time; older ones through SciPy, whole."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fdsic_core.recordings.numpy_files import RATE_NAMES
from fdsic_core.recordings.raw import interleaved
from fdsic_core.recordings.recording import (
    CHUNK,
    Recording,
    choose,
    from_array,
    holds_samples,
    split_channel,
)
from fdsic_core.recordings.storage import spill

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
LARGE = 8_000_000  # samples: SciPy needs 32 bytes for each, and a little more passes 500 MB


def open_mat(path: Path, selector: str | None) -> Recording:
    wanted, channel = split_channel(selector)
    with path.open("rb") as file:
        start = file.read(520)
    if HDF5_SIGNATURE in (start[:8], start[512:]):  # MATLAB puts 512 bytes of its own first
        return _select(_hdf5_variables(path), wanted, channel)
    recording = _select(_classic_variables(path, wanted), wanted, channel)
    if recording.length > CHUNK:  # let go of the doubles before the other recording is loaded
        data = spill(chunk.data for chunk in recording.chunks())
        recording.fetch = interleaved(data, np.dtype("<f4"), 1, None).fetch
    if recording.length > LARGE:
        recording.notes.append(
            "this kind of MATLAB file is loaded whole; save it with -v7.3 to have it streamed"
        )
    return recording


def _select(variables: dict[str, Any], wanted: str | None, channel: str | None) -> Recording:
    candidates = [name for name, array in variables.items() if holds_samples(array)]
    name = wanted if wanted in variables else choose(candidates, wanted, "variable")
    recording = from_array(variables[str(name)], channel)
    for key, array in variables.items():
        is_number = math.prod(array.shape) == 1 and array.dtype.kind in "iuf"
        if is_number and key.rpartition(".")[2].lower() in RATE_NAMES:
            recording.rate_hz = float(np.asarray(array).item())
    return recording


def _hdf5_variables(path: Path) -> dict[str, Any]:
    import h5py

    variables = {}

    def collect(name: str, item: Any) -> None:
        # Virtual and external data sets would read other files than the one that was named.
        plain = isinstance(item, h5py.Dataset) and not (item.is_virtual or item.external)
        if plain and item.shape is not None and not name.startswith("#"):
            empty = item.attrs.get("MATLAB_empty")  # then the data set holds the shape
            variables[name.replace("/", ".")] = np.zeros(0, complex) if empty else item

    h5py.File(path, "r", locking=False, rdcc_nbytes=1 << 25).visititems(collect)
    return variables


def _classic_variables(path: Path, wanted: str | None) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat

    names = None
    if wanted:
        present = [name for name, _, _ in whosmat(path)]
        if (root := wanted.partition(".")[0]) in present:
            names = [name for name in present if name == root or name.lower() in RATE_NAMES]
    loaded = loadmat(path, variable_names=names, appendmat=False)
    return dict(leaf for name, value in loaded.items() for leaf in _leaves(name, value))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A variable, or the fields of a structure as `name.field`."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _leaves(f"{name}.{field}", value[field].item())
    else:
        yield name, value
