"""Frames of QPSK pilots and data in, soft bits out, through a `detector` model."""

import operator
import os
from collections.abc import Sequence

import numpy as np

from fdsic_core import model_file
from fdsic_core.errors import InputError
from fdsic_core.parallel import THREADS, map_batches
from fdsic_core.qpsk import POINTS, pilot_sequence

DEFAULT_MODEL = "detector"
MAX_FRAME_LENGTH = 1 << 16
MAX_SOFT_BIT = 60.0
MAX_SAMPLE = 1e6  # against the pilots: anything larger is a glitch, not a symbol
BATCH_SYMBOLS = 1 << 15  # per run of the model: more would spill out of the cache
# A few pilots leave the noise power in doubt. The first data symbols, as decided, then join them,
# in frames where few enough decisions are expected to be wrong that the noise is not understated.
FEW_PILOTS, EXTENDED_PILOTS, MOST_SYMBOL_ERRORS = 7, 16, 0.15


def split_complex(x: np.ndarray) -> np.ndarray:
    """(..., antennas) complex → (..., 2·antennas) float32: real parts, then imaginary parts."""
    return np.concatenate([x.real, x.imag], axis=-1, dtype=np.float32)


class Detector:
    """A frame is `frame_length` symbols: the pilots, then the data.

    `pilots` is the known symbols, or a count of `qpsk.pilot_sequence`. They must be sent at the
    same power as the data.
    """

    def __init__(
        self,
        frame_length: int,
        pilots: int | Sequence[complex] | np.ndarray,
        antennas: int = 1,
        model: str | os.PathLike[str] | None = None,
    ) -> None:
        self.model = model_file.load(model or DEFAULT_MODEL, "detector")
        config, name = self.model.config, self.model.path.name
        self.antennas = _whole(antennas, "antennas")
        if self.antennas != config["antennas"]:
            raise InputError(
                f"{name} was trained for {config['antennas']} antenna(s), not {antennas}. Train "
                f"one with `fdsic-train train --preset detector --set antennas={antennas}`."
            )
        self.pilots = _known_symbols(pilots, config["pilots"], name)
        self.frame_length = _whole(frame_length, "frame_length")
        if not len(self.pilots) < self.frame_length <= MAX_FRAME_LENGTH:
            raise InputError(
                f"frame_length counts the {len(self.pilots)} pilots and then the data, so it must "
                f"be from {len(self.pilots) + 1} to {MAX_FRAME_LENGTH} symbols, not {frame_length}."
            )
        self.data_length = self.frame_length - len(self.pilots)
        # The poster's models assume their own noise power, and a channel that may fade fast.
        self.for_links = config["scenario"] == "link"

    def posterior(self, frames: np.ndarray) -> np.ndarray:
        """(frames, frame_length, antennas) → (frames, 4, data_length), in `qpsk.POINTS`' order.

        Where a sample or its pilots are NaN or infinite, or the pilots silent, it is uniform.
        """
        frames = self._checked(frames)
        out = np.empty((len(frames), 4, self.data_length), np.float32)

        def fill(batch: slice) -> None:
            out[batch] = self._run(frames[batch])

        map_batches(fill, self._batches(frames))
        return out

    def soft_bits(self, frames: np.ndarray) -> np.ndarray:
        """log(P(1) / P(0)) for each bit: frames → (frames, 2·data_length) float32."""
        frames = self._checked(frames)
        soft = np.empty((len(frames), 2 * self.data_length), np.float32)

        def fill(batch: slice) -> None:
            p = self._run(frames[batch])
            soft[batch, 0::2] = np.log((p[:, 2] + p[:, 3]) / (p[:, 0] + p[:, 1]))
            soft[batch, 1::2] = np.log((p[:, 1] + p[:, 3]) / (p[:, 0] + p[:, 2]))

        map_batches(fill, self._batches(frames))
        return soft.clip(-MAX_SOFT_BIT, MAX_SOFT_BIT, out=soft)

    def pilot_match(self, frames: np.ndarray) -> np.ndarray:
        """The share of the pilots' received power that a fixed channel explains, for each frame.

        It is near SNR / (1 + SNR) if the pilots are where they should be, and 1 / pilots if not.
        """
        with np.errstate(all="ignore"):
            z = self._derotate(self._checked(frames)[:, : len(self.pilots)].astype(np.complex128))
            match = (abs(z.mean(1)) ** 2).sum(-1) / (abs(z) ** 2).mean(1).sum(-1)
        return np.nan_to_num(match, nan=0)

    def _checked(self, frames: np.ndarray) -> np.ndarray:
        frames = np.asarray(frames)
        if frames.ndim == 2:
            frames = frames[..., None]
        if frames.shape[1:] != (self.frame_length, self.antennas):
            raise InputError(
                f"Expected frames of {self.frame_length} symbols on {self.antennas} antenna(s), "
                f"as (frames, symbols, antennas), but the shape is {frames.shape}."
            )
        return frames

    def _derotate(self, frames: np.ndarray) -> np.ndarray:
        return frames[:, : len(self.pilots)] * self.pilots.conj()[:, None]

    def _batches(self, frames: np.ndarray) -> list[slice]:
        """Of one size, and enough for every thread once there are several."""
        count = -(-len(frames) * self.frame_length // BATCH_SYMBOLS)
        step = -(-len(frames) // (count + -count % THREADS if count > 1 else 1)) or 1
        return [slice(first, first + step) for first in range(0, len(frames), step)]

    @np.errstate(all="ignore")
    def _run(self, frames: np.ndarray) -> np.ndarray:
        pilots, data = self._derotate(frames), frames[:, len(self.pilots) :]
        posterior = self._infer(pilots, data)
        if self.for_links and len(self.pilots) <= FEW_PILOTS:
            extra = min(EXTENDED_PILOTS, self.model.config["pilots"]) - len(self.pilots)
            first = posterior[:, :, :extra]
            erased = (first.max(1) <= 0.25).any(1)
            sure = (1 - posterior.max(1).mean(1) < MOST_SYMBOL_ERRORS) & ~erased
            if sure.any():
                decided = data[sure, :extra] * POINTS[first[sure].argmax(1)].conj()[..., None]
                posterior[sure] = self._infer(np.hstack([pilots[sure], decided]), data[sure])
        return posterior

    def _infer(self, pilots: np.ndarray, data: np.ndarray) -> np.ndarray:
        pilots, data = split_complex(pilots), split_complex(data)
        peak = abs(pilots).max((1, 2), keepdims=True)
        if self.for_links:  # so that no power overflows float32
            pilots /= peak
            data /= peak
        # ONNX Runtime's Clip and Exp may turn a NaN into a number, so judge by the inputs.
        usable = (abs(data) < MAX_SAMPLE) & (peak > 0) & np.isfinite(peak)
        posterior = self.model.run(pilots=pilots, data=data)["posterior"]
        if usable.all() and np.isfinite(posterior).all():
            return posterior
        return np.where(usable.all(-1)[:, None] & np.isfinite(posterior), posterior, 0.25)


def _whole(value: int, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None


def _known_symbols(
    pilots: int | Sequence[complex] | np.ndarray, most: int, model_name: str
) -> np.ndarray:
    given = np.asarray(pilots)
    if given.ndim > 1 or given.dtype.kind not in "iufc":
        raise InputError("pilots must be a count, or a flat list of complex symbols.")
    count = len(given) if given.ndim else _whole(given.item(), "A count of pilots")
    if not 1 <= count <= most:
        raise InputError(
            f"{model_name} takes 1 to {most} pilots, not {count}. For more, train a model with "
            "`fdsic-train train --preset detector --set pilots=N`."
        )
    if not given.ndim:
        return pilot_sequence(count)
    size = abs(given)
    if not (0 < size.min() <= size.max() <= 1.05 * size.min() < np.inf):
        raise InputError(
            "Pilots must be symbols of one magnitude, such as QPSK's or BPSK's, but theirs runs "
            f"from {size.min():.3g} to {size.max():.3g}. Give symbols, not bits or indices."
        )
    return (given / size).astype(np.complex64)
