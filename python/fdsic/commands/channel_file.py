"""--save-channel: the taps against time, as a NumPy .npz. docs/uses.md lists its arrays."""

import argparse
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.channel import LAGS, Channels, as_channels
from fdsic_core.output.safe_output import is_stream, replacing

from ..diagnosis.match import Correction
from .inputs import Inputs

VERSION = 1
DEFAULT_CHANNEL_RATE_HZ = 100.0


@contextlib.contextmanager
def saving(
    args: argparse.Namespace, inputs: Inputs, correction: Correction, notes: list[str]
) -> Iterator[dict[str, Any]]:
    """Gives `cancel_channels` its arguments. The file appears if the body ends well."""
    path, rate_hz = args.save_channel, inputs.pairs[0][0].rate_hz
    assert rate_hz
    channel_rate_hz = args.channel_rate or min(DEFAULT_CHANNEL_RATE_HZ, rate_hz / 256)
    empty = as_channels([], len(inputs.pairs), len(inputs.pairs[0]))
    samples, delays = [empty.sample], [empty.delays]
    moved: list[Path] = []
    with (
        replacing([path], None if args.overwrite else moved) as (file,),
        # The taps may be larger than the recording, so they are not held in memory.
        tempfile.TemporaryFile(dir=None if is_stream(path) else path.resolve().parent) as spool,
    ):

        def write(channels: Channels) -> None:
            samples.append(channels.sample)
            delays.append(channels.delays)
            spool.write(channels.taps.tobytes())

        yield {"channel_rate_hz": channel_rate_hz, "write_channels": write}
        spool.flush()
        shape = (sum(map(len, samples)), *empty.taps.shape[1:])
        np.savez(
            file,
            version=VERSION,
            taps=np.memmap(spool, np.complex64, "r", shape=shape) if shape[0] else empty.taps,
            sample=np.concatenate(samples),
            delays=np.concatenate(delays),
            lags=LAGS,
            rate_hz=rate_hz,
            channel_rate_hz=channel_rate_hz,
            rx_offset_hz=args.rx_offset or 0.0,
            removed_hz=correction.frequency * rate_hz,
            conjugated=correction.conjugated,
        )
    notes += [f"the earlier {path.name} is kept as {new}" for new in moved]
