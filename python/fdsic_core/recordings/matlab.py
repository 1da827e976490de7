"""MATLAB files: v7.3 through h5py, a piece at a time; older ones through SciPy, whole."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fdsic_core.recordings.raw import spilled
from fdsic_core.recordings.recording import CHUNK, Recording
from fdsic_core.recordings.variables import RATE_NAMES, select

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
LARGE = 8_000_000  # samples: SciPy needs 32 bytes for each, and a little more passes 500 MB


def open_mat(path: Path, selector: str | None) -> Recording:
    with path.open("rb") as file:
        start = file.read(520)
    if HDF5_SIGNATURE in (start[:8], start[512:]):  # MATLAB puts 512 bytes of its own first
        import h5py

        hdf5 = h5py.File(path, "r", locking=False, rdcc_nbytes=1 << 25)
        variables = dict(_hdf5_leaves("", hdf5, set()))
        return select(variables, variables.__getitem__, selector)
    recording = _open_classic(path, selector)
    if recording.length > CHUNK:  # let go of the doubles before the other recording is loaded
        recording.fetch = spilled(recording.chunks()).fetch
    if recording.length > LARGE:
        recording.notes.append(
            "this kind of MATLAB file is loaded whole; save it with -v7.3 to have it streamed"
        )
    return recording


def _hdf5_leaves(name: str, item: Any, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """As `_leaves`. Links, and virtual and external data sets, could lead to other files."""
    import h5py

    is_group = isinstance(item, h5py.Group)
    if not is_group and (not isinstance(item, h5py.Dataset) or item.is_virtual or item.external):
        return
    if is_group or h5py.check_ref_dtype(item.dtype):
        if item in seen:
            return
        seen.add(item)
    if is_group:
        for key in item:
            if not key.startswith("#") and isinstance(item.get(key, getlink=True), h5py.HardLink):
                yield from _hdf5_leaves(f"{name}.{key}".lstrip("."), item[key], seen)
    elif h5py.check_ref_dtype(item.dtype):  # a cell array
        for index, reference in enumerate(np.ravel(item)):
            if reference:
                yield from _hdf5_leaves(f"{name}:{index}", item.file[reference], seen)
    elif item.shape is not None and "MATLAB_object_decode" not in item.attrs:
        # An empty array's data set holds its shape.
        yield name, np.zeros(0, complex) if item.attrs.get("MATLAB_empty") else item


def _open_classic(path: Path, selector: str | None) -> Recording:
    from scipy.io import whosmat

    names = None  # all of them
    with contextlib.suppress(TypeError):  # SciPy cannot list a file that holds an object
        present = {name for name, _, _ in whosmat(path)}
        if (wanted := set(map(_root, (selector or "").split(",")))) <= present:
            names = [name for name in present if name in wanted or name.lower() in RATE_NAMES]
    variables = _load(path, names, as_class=False)

    def load(name: str) -> np.ndarray:
        # MATLAB stores whole doubles as integers. SciPy can undo that, but drops imaginary parts.
        if variables[name].dtype.kind in "iu" and variables[name].size > 1:
            return _load(path, [_root(name)], as_class=True)[name]
        return variables[name]

    return select(variables, load, selector)


def _root(name: str) -> str:
    return re.split("[.:]", name.strip())[0]


def _load(path: Path, names: list[str] | None, as_class: bool) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    with warnings.catch_warnings(action="ignore"):  # about objects, and variables not asked for
        loaded = loadmat(path, variable_names=names, appendmat=False, mat_dtype=as_class)
    plain = {name: value for name, value in loaded.items() if not name.startswith("__")}
    return dict(leaf for name, value in plain.items() for leaf in _leaves(name, value))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A variable, a structure's fields as `name.field`, or an array's cells as `name:index`."""
    if type(value) is not np.ndarray:  # an object, a function handle or a sparse matrix
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _leaves(f"{name}.{field}", value[field].item())
    elif value.dtype.hasobject:
        for index, cell in enumerate(value.ravel("F")):
            yield from _leaves(f"{name}:{index}", np.array(cell) if value.dtype.names else cell)
    else:
        yield name, value
