"""A saved calibration: a NumPy .npz of plain arrays, in the stream's own units.

version    this format's version
theta      (size,) the posterior mean, in the coordinates of `coordinates.py`
precision  (size, size) the inverse of the posterior covariance
noise      the noise power that it was measured under
tx_power   the basis sees tx / sqrt(tx_power)
image      and is built on tx + image·conj(tx)

and each field of the filter's `Shape`.
"""

import os
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.filters.shape import Shape
from fdsic_core.output.safe_output import replacing
from fdsic_core.prior.memory import Belief

VERSION = 1
MAX_BYTES = 1 << 24  # unpacked: room for 1,000 coefficients
_AXES = {"theta": 1, "precision": 2, "noise": 0, "tx_power": 0, "image": 0}


def write(
    path: str | os.PathLike[str], shape: Shape, belief: Belief, tx_power: float, image: complex
) -> None:
    arrays = {"theta": belief.theta[0], "precision": belief.precision[0], "noise": belief.noise[0]}
    with replacing([Path(path)]) as (file,):
        np.savez(file, version=VERSION, tx_power=tx_power, image=image, **arrays, **asdict(shape))


def read(path: str | os.PathLike[str]) -> tuple[Shape, Belief, float, complex]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError("it is too large")
        with np.load(path, allow_pickle=False) as arrays:
            if (version := int(arrays["version"])) > VERSION:
                raise InputError(
                    f"{path} has calibration format {version}, but this gr-fdsic reads up to "
                    f"{VERSION}. Upgrade gr-fdsic."
                )
            shape = Shape.stated({k: int(arrays[k]) for k in Shape.__match_args__ if k in arrays})
            fields = {name: arrays[name].astype(complex) for name in _AXES}
        sizes = {name: (shape.size,) * axes for name, axes in _AXES.items()}
        if any(v.shape != sizes[k] or not np.isfinite(v).all() for k, v in fields.items()):
            raise ValueError("its arrays do not fit the filter basis")
        noise, tx_power = float(fields["noise"].real), float(fields["tx_power"].real)
        if noise <= 0 or tx_power <= 0:
            raise ValueError("its powers are not positive")
        if abs(fields["image"]) >= 1:
            raise ValueError("its image is stronger than the signal")
        belief = Belief.of(fields["theta"][None], fields["precision"][None], np.array([noise]))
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
    return shape, belief, tx_power, complex(fields["image"])
