"""A WAV file is read to its true end, whatever its header says and whatever follows."""

import struct

import numpy as np
import pytest
from fdsic_core.recordings import open_recording
from recording_forms import INTEGERS, SIGNAL, make

WAVS = ["a.wav", "float.wav", "24-bit.wav", "rf64.wav", "extensible.wav"]
METADATA = b"LIST\5\0\0\0INFOx\0" + b"auxi\2\0\0\0ab"


def state_wav_size(path, size):
    """Rewrites the header's lengths, and gives the place of the first sample."""
    content = bytearray(path.read_bytes())
    start = content.index(b"data") + 8
    if content.startswith(b"RF64"):
        struct.pack_into("<QQ", content, content.index(b"ds64") + 8, start - 8 + size, size)
    else:
        struct.pack_into("<I", content, 4, min(start - 8 + size, 2**32 - 1))
        struct.pack_into("<I", content, start - 4, size)
    path.write_bytes(content)
    return start


@pytest.mark.parametrize("size", [0, 4800, 2**32 - 1], ids=["never", "earlier", "streamed"])
@pytest.mark.parametrize("spec", WAVS)
def test_a_wav_whose_length_was_not_written_at_its_end_is_read_whole(tmp_path, spec, size):
    make(tmp_path, spec)
    state_wav_size(tmp_path / spec, size)
    recording = open_recording(tmp_path / spec)
    np.testing.assert_array_equal(recording.read(), SIGNAL)
    assert "unfinished" in recording.notes[0]


@pytest.mark.parametrize("after", [METADATA, b"ID3\4" + bytes(40), b"TAG" + bytes(125)])
@pytest.mark.parametrize("spec", WAVS)
def test_metadata_after_a_wavs_samples_is_not_taken_for_samples(tmp_path, spec, after):
    with open(make(tmp_path, spec), "ab") as file:
        file.write(after)
    recording = open_recording(tmp_path / spec)
    np.testing.assert_array_equal(recording.read(), SIGNAL)
    assert not recording.notes


@pytest.mark.parametrize(
    ("size", "after"), [(12_000, b""), (12_000, METADATA), (2**32 - 1, b""), (0, b"")]
)
def test_a_wav_over_4_gib_is_read_to_its_end(tmp_path, size, after):
    make(tmp_path, "a.wav")
    start = state_wav_size(path := tmp_path / "a.wav", size)
    with path.open("r+b") as file:  # sparse, so it takes no space
        file.seek(start + 2**32)
        file.write(INTEGERS.tobytes() + after)
    recording = open_recording(path)
    assert recording.length == 2**30 + 3000
    np.testing.assert_array_equal([recording.read(0, 3000), recording.read(2**30)], [SIGNAL] * 2)
    assert "too long for a WAV header" in recording.notes[0]
