"""The recordings that `cancel` and `inspect` are given."""

import argparse
from pathlib import Path

from fdsic_core.errors import InputError
from fdsic_core.measurement.levels import Levels, measure_levels
from fdsic_core.recordings import open_channels, open_recording
from fdsic_core.recordings.formats import is_unnamed, locate

from ..diagnosis.findings import Diagnosis
from ..diagnosis.streams import Streams


class Inputs:
    """Its tables have a row for each receiver, and a column for each transmitter."""

    def __init__(self, args: argparse.Namespace) -> None:
        formats = args.format, args.tx_format, args.rx_format
        self.pairs = open_channels(args.tx, args.rx, args.rate, *formats)
        self.streams = [Streams.of(row) for row in self.pairs]
        every = [pair for row in self.pairs for pair in row]
        self.is_one_pair = len(every) == 1
        self.files: list[Path] = [path for pair in every for path in pair.paths]
        self.notes = list(dict.fromkeys(note for pair in every for note in pair.notes))
        self.noise = self._open_noise(args) if args.noise else None

    def diagnose(self) -> list[list[Diagnosis]]:
        return [[Diagnosis(streams, self.noise) for streams in row] for row in self.streams]

    def _open_noise(self, args: argparse.Namespace) -> Levels:
        """If it is named as rx is, it is read as rx is."""
        if not self.is_one_pair:
            raise InputError("--noise takes one channel of tx and one of rx")
        path, pair = locate(args.noise)[0], self.pairs[0][0]
        format = args.format if is_unnamed(path) else None
        if path.suffix == pair.rx.paths[0].suffix:
            format = pair.rx_format
        noise = open_recording(args.noise, format)
        if not (levels := measure_levels(noise, unpadded=True)).power:
            raise InputError(f"{args.noise}: holds no noise, only silence or NaNs")
        self.notes += noise.notes
        self.files += noise.paths
        return levels
