"""A saved calibration: a NumPy .npz of plain arrays, in the stream's own units.

version    this format's version
theta      (SIZE,) the posterior mean, in the coordinates of `coordinates.py`
precision  (SIZE, SIZE) the inverse of the posterior covariance
noise      the noise power that it was measured under
tx_power   the basis sees tx / sqrt(tx_power)
image      and is built on tx + image·conj(tx)
"""

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.filters.basis import SIZE
from fdsic_core.output.safe_output import replacing
from fdsic_core.prior.memory import Belief

VERSION = 1
MAX_BYTES = 1 << 21  # unpacked
_SHAPES = {"theta": (SIZE,), "precision": (SIZE, SIZE), "noise": (), "tx_power": (), "image": ()}


def write(path: str | os.PathLike[str], belief: Belief, tx_power: float, image: complex) -> None:
    arrays = {"theta": belief.theta[0], "precision": belief.precision[0], "noise": belief.noise[0]}
    with replacing([Path(path)]) as (file,):
        np.savez(file, version=VERSION, tx_power=tx_power, image=image, **arrays)


def read(path: str | os.PathLike[str]) -> tuple[Belief, float, complex]:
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
            fields = {name: arrays[name].astype(complex) for name in _SHAPES}
        if any(v.shape != _SHAPES[k] or not np.isfinite(v).all() for k, v in fields.items()):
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
    return belief, tx_power, complex(fields["image"])
