"""What is written opens in other programs, and never costs an earlier file."""

import numpy as np
import pytest
import sigmf
from fdsic_core.recordings import create_recording, open_recording, write_recording
from recording_forms import SIGNAL


@pytest.mark.parametrize("length", [0, 64, 3000])
@pytest.mark.parametrize("suffix", [".fc32", ".npy", ".sigmf-meta", ".sigmf-data", ".sigmf"])
def test_what_is_written_is_read_by_the_formats_own_library(tmp_path, suffix, length):
    path = tmp_path / f"out{suffix}"
    with create_recording(path, 2e6, frequency_hz=915e6) as writer:
        writer.write(SIGNAL[:length][:10])
        writer.write(SIGNAL[10:length].astype(complex))
        assert not path.exists()
    np.testing.assert_array_equal(open_recording(path).read(), SIGNAL[:length])
    if "sigmf" not in suffix:
        read = np.load(path) if suffix == ".npy" else np.fromfile(path, np.complex64)
        np.testing.assert_array_equal(read, SIGNAL[:length])
    elif length:  # the library cannot open an empty data set
        recording = sigmf.fromfile(path)
        recording.validate()
        np.testing.assert_array_equal(recording.read_samples(), SIGNAL[:length])
        assert recording.get_global_field("core:sample_rate") == 2e6


def test_a_failed_write_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "out.npy"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), create_recording(path, overwrite=True) as writer:
        writer.write(SIGNAL)
        raise KeyboardInterrupt
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"old"]


def test_earlier_recordings_are_kept_unless_overwriting_is_asked_for(tmp_path):
    for length in (1, 2, 3):
        write_recording(tmp_path / "a.sigmf-meta", SIGNAL[:length])
    write_recording(tmp_path / "a.sigmf-meta", SIGNAL[:4], overwrite=True)
    lengths = {path.stem: open_recording(path).length for path in tmp_path.iterdir()}
    assert lengths == {"a.old1": 1, "a.old2": 2, "a": 4}
