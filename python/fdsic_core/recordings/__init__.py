"""Recordings of complex samples: one reader for every format, and atomic writers."""

from fdsic_core.recordings.formats import FORMATS, open_recording
from fdsic_core.recordings.pair import Pair, open_channels, open_pair
from fdsic_core.recordings.public import PUBLIC_CAPTURES, PublicCapture, load_public
from fdsic_core.recordings.recording import Recording
from fdsic_core.recordings.writers import create_recording, output_paths, write_recording

__all__ = [
    "FORMATS",
    "PUBLIC_CAPTURES",
    "Pair",
    "PublicCapture",
    "Recording",
    "create_recording",
    "load_public",
    "open_channels",
    "open_pair",
    "open_recording",
    "output_paths",
    "write_recording",
]
