"""Records tx, rx and the residual as three SigMF files that line up sample for sample."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.errors import InputError
from fdsic_core.output.console import say
from fdsic_core.recordings import create_recording

from .session import by_receiver
from .taps import Consumer
from .transceiver import Transceiver
from .transmit import Transmission

NAMES = ("tx", "rx", "residual")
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


def room_for(
    folder: Path, samples: int | None, rate_hz: float, channels: int, couplers: int
) -> int:
    """How long the run may be. An open-ended one ends, whole, before the disk is full."""
    sample_bytes = 8 * (len(NAMES) * channels + couplers)
    folder.mkdir(parents=True, exist_ok=True)
    room = (shutil.disk_usage(folder).free - SPARE_BYTES) // sample_bytes
    if room < (samples or 1):
        raise InputError(
            f"{folder} has room for {max(room, 0) / rate_hz:.3g} s at "
            f"{rate_hz * sample_bytes / 1e6:g} MB/s; shorten --duration or record elsewhere"
        )
    if samples is None:
        say(f"Recording until Ctrl-C; there is room for {room / rate_hz:.0f} s.")
    return samples or room


@contextlib.contextmanager
def recording(
    folder: Path, radio: Transceiver, transmissions: Sequence[Transmission]
) -> Iterator[Consumer]:
    """Where rx lost samples, tx skips the same ones, and a new SigMF capture begins.

    Each file has a channel for each antenna. The couplers are further channels of tx.
    """
    expected = 0

    def write(time: int, signals: list[np.ndarray]) -> None:
        nonlocal expected
        receivers, couplers = by_receiver(radio, signals)
        count = len(signals[0])
        tx = [*(transmission.read(time, count) for transmission in transmissions), *couplers]
        for writer, columns in zip(writers, (tx, *zip(*receivers, strict=True)), strict=False):
            if time != expected:
                writer.mark_gap(time)
            writer.write(columns[0] if len(columns) == 1 else np.column_stack(columns))
        expected = time + count

    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(
                create_recording(
                    path,
                    radio.rate_hz,
                    frequency_hz=radio.center_hz,
                    description=f"Full-duplex loopback: {path.stem}",
                    fields=sigmf_fields(radio),
                    channels=radio.channels + radio.couplers * (path.stem == "tx"),
                )
            )
            for path in recording_paths(folder)
        ]
        yield write
    if moved := [path.name for writer in writers for path in writer.moved]:
        say(f"The recordings that were there are now {', '.join(moved)}.")
