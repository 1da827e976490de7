"""A saved calibration: a NumPy .npz of plain arrays, in the stream's own units.

version    this format's version
theta      (size,) the posterior mean, in the coordinates of `coordinates.py`
precision  (size, size) the inverse of the posterior covariance
noise      the noise power that it was measured under
tx_power   the basis sees tx / sqrt(tx_power)
image      and is built on tx + image·conj(tx)

and each field of the filter's `Shape`. That is version 1, for one channel each way.
Version 2 has `channels`, the receivers and the transmitters. With several, it has those fields for
each path that is known, named as in rx0_tx1_theta. Version 3 adds a path's `Share` of the room:
room_dc, room_error, room_noise, the fields of its `Echoes` as in room_taps, and room_far_taps.
"""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fdsic_core.errors import InputError, require_known_version
from fdsic_core.filters import echoes
from fdsic_core.filters.shape import Shape
from fdsic_core.output.safe_output import replacing
from fdsic_core.prior.memory import Belief
from fdsic_core.prior.room_finder import Share

VERSION = 3
MAX_BYTES = 1 << 26  # unpacked: room for 8 × 8 paths
_AXES = {"theta": 1, "precision": 2, "noise": 0, "tx_power": 0, "image": 0}
_ROOM_SIZES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("taps", "far_taps"), (2, echoes.TAPS)),
    "curves": (2, echoes.POWERS),
    "memory": (echoes.MEMORY_TERMS,),
    **dict.fromkeys(("image", "rx_image", "tx_power", "dc", "error", "noise"), ()),
}


class Known(NamedTuple):
    """Of the path from one transmitter to one receiver."""

    shape: Shape
    belief: Belief
    tx_power: float
    image: complex
    share: Share | None = None  # `belief` is of rx less its far echoes


Paths = Sequence[Sequence[Known | None]]  # [receiver][transmitter]


def write(path: str | os.PathLike[str], paths: Paths) -> None:
    channels = len(paths), max(map(len, paths))
    arrays: dict[str, Any] = {}
    for receiver, row in enumerate(paths):
        for transmitter, known in enumerate(row):
            if known:
                prefix = _prefix(channels, receiver, transmitter)
                arrays |= {prefix + name: value for name, value in _arrays_of(known).items()}
    if not arrays:
        raise InputError(f"there is no calibration to save to {path}: none has succeeded")
    arrays |= {"version": VERSION, "channels": channels}
    with replacing([Path(path)]) as (file,):
        np.savez(file, **arrays)


def _prefix(channels: tuple[int, ...], receiver: int, transmitter: int) -> str:
    return "" if channels == (1, 1) else f"rx{receiver}_tx{transmitter}_"


def _arrays_of(known: Known) -> dict[str, Any]:
    belief = {name: getattr(known.belief, name)[0] for name in ("theta", "precision", "noise")}
    arrays = belief | {"tx_power": known.tx_power, "image": known.image} | asdict(known.shape)
    if share := known.share:
        room = vars(share.whole) | {"dc": share.dc, "error": share.error, "noise": share.noise}
        room["far_taps"] = share.far.taps if share.far else 0 * share.whole.taps
        arrays |= {f"room_{name}": value for name, value in room.items()}
    return arrays


def _fields(
    arrays: Mapping[str, np.ndarray], prefix: str, sizes: Mapping[str, tuple[int, ...]]
) -> dict[str, Any]:
    fields: dict[str, Any] = {name: arrays[prefix + name].astype(complex) for name in sizes}
    if any(v.shape != sizes[k] or not np.isfinite(v).all() for k, v in fields.items()):
        raise ValueError("its arrays do not fit the filter basis")
    fields = {name: value if value.ndim else complex(value) for name, value in fields.items()}
    fields |= {name: fields[name].real for name in ("noise", "tx_power", "error") if name in fields}
    if min(fields.get(name, 1) for name in ("noise", "tx_power", "error")) <= 0:
        raise ValueError("its powers are not positive")
    if abs(fields["image"]) >= 1:
        raise ValueError("its image is stronger than the signal")
    return fields


def _share_in(arrays: Mapping[str, np.ndarray], prefix: str) -> Share | None:
    if prefix + "taps" not in arrays:
        return None
    fields = _fields(arrays, prefix, _ROOM_SIZES)
    far_taps, *levels = (fields.pop(name) for name in ("far_taps", "dc", "error", "noise"))
    whole = echoes.Echoes(**fields)
    return Share(whole, replace(whole, taps=far_taps) if far_taps.any() else None, *levels)


def _known_in(arrays: Mapping[str, np.ndarray], prefix: str) -> Known | None:
    if prefix and prefix + "theta" not in arrays:
        return None
    stated = [name for name in Shape.__match_args__ if prefix + name in arrays]
    shape = Shape.stated({name: int(arrays[prefix + name]) for name in stated})
    fields = _fields(arrays, prefix, {name: (shape.size,) * axes for name, axes in _AXES.items()})
    belief = Belief.of(*(np.array([fields[name]]) for name in ("theta", "precision", "noise")))
    return Known(
        shape, belief, fields["tx_power"], fields["image"], _share_in(arrays, prefix + "room_")
    )


def read(path: str | os.PathLike[str], *wanted: int) -> Paths:
    """`wanted`, if given, is the receivers and the transmitters that it must be for."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError("it is too large")
        with np.load(path, allow_pickle=False) as arrays:
            version = int(arrays["version"])
            require_known_version(path, "calibration", version, VERSION)
            channels = receivers, transmitters = (
                tuple(map(int, arrays["channels"])) if version > 1 else (1, 1)
            )
            if not all(1 <= count <= 8 for count in channels):
                raise ValueError("it has too many channels, or none")
            if wanted and wanted != channels:
                raise InputError(
                    f"{path} is a calibration of {transmitters} tx and {receivers} rx channel(s), "
                    f"not {wanted[1]} and {wanted[0]}."
                )
            return [
                [_known_in(arrays, _prefix(channels, j, a)) for a in range(transmitters)]
                for j in range(receivers)
            ]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read the calibration {path}: {error.strerror}") from error
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path} is not a saved calibration, or is damaged ({error}). Calibrate and save again."
        ) from error
