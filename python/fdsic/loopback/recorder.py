"""Records tx, rx and the residual as three SigMF files that line up sample for sample."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.errors import InputError
from fdsic_core.recordings import create_recording

from .taps import Consumer
from .transceiver import Transceiver
from .transmit import Transmission

NAMES = ("tx", "rx", "residual")
BYTES_PER_SAMPLE = 8 * len(NAMES)
SPARE_BYTES = 100_000_000


def recording_paths(folder: Path) -> list[Path]:
    return [folder / f"{name}.sigmf-meta" for name in NAMES]


def sigmf_fields(radio: Transceiver) -> dict[str, Any]:
    return {
        "core:hw": radio.name,
        "core:extensions": [{"name": "fdsic", "version": "1.0.0", "optional": True}],
        "fdsic:version": 1,
        "fdsic:device": radio.name,
        "fdsic:simulated": radio.simulated,
    }


def room_for(folder: Path, samples: int | None, rate_hz: float) -> int:
    """How long the run may be. An open-ended one ends, whole, before the disk is full."""
    folder.mkdir(parents=True, exist_ok=True)
    room = (shutil.disk_usage(folder).free - SPARE_BYTES) // BYTES_PER_SAMPLE
    if room < (samples or 1):
        raise InputError(
            f"{folder} has room for {max(room, 0) / rate_hz:.3g} s at "
            f"{rate_hz * BYTES_PER_SAMPLE / 1e6:g} MB/s; shorten --duration or record elsewhere"
        )
    if samples is None:
        print(f"Recording until Ctrl-C; there is room for {room / rate_hz:.0f} s.", file=sys.stderr)
    return samples or room


@contextlib.contextmanager
def recording(folder: Path, radio: Transceiver, transmission: Transmission) -> Iterator[Consumer]:
    """Where rx lost samples, tx skips the same ones, and a new SigMF capture begins."""
    expected = 0

    def write(time: int, signals: list[np.ndarray]) -> None:
        nonlocal expected
        tx = transmission.read(time, len(signals[0]))
        for writer, samples in zip(writers, (tx, *signals), strict=False):
            if time != expected:
                writer.mark_gap(time)
            writer.write(samples)
        expected = time + len(tx)

    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(
                create_recording(
                    path,
                    radio.rate_hz,
                    frequency_hz=radio.center_hz,
                    description=f"Full-duplex loopback: {path.stem}",
                    fields=sigmf_fields(radio),
                )
            )
            for path in recording_paths(folder)
        ]
        yield write
    if moved := [path.name for writer in writers for path in writer.moved]:
        print(f"The recordings that were there are now {', '.join(moved)}.", file=sys.stderr)
