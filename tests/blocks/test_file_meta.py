"""The file-meta reader, against what GNU Radio's own sink writes."""

import os

import numpy as np
import pmt
import pytest
from fdsic_core.errors import InputError
from fdsic_core.recordings import open_pair, open_recording
from gnuradio import blocks, gr

INTEGERS = np.random.default_rng(0).normal(0, 4000, 2 * 2500).astype(np.int16)
SIGNAL = (INTEGERS / 32768).astype(np.float32).view(np.complex64)


def record(path, detached=False, short=False, tags=()):
    tags = [
        gr.python_to_tag((offset, pmt.intern(key), value, pmt.PMT_F)) for offset, key, value in tags
    ]
    if short:
        source, size, kind = (
            blocks.vector_source_s(INTEGERS.tolist(), vlen=2),
            4,
            blocks.GR_FILE_SHORT,
        )
    else:
        source, size, kind = blocks.vector_source_c(SIGNAL, tags=tags), 8, blocks.GR_FILE_FLOAT
    extra = pmt.to_pmt({"rx_freq": 915e6, "comment": "bytes and size"})
    sink = blocks.file_meta_sink(size, str(path), 2e6, 1, kind, True, 1000, extra, detached)
    flowgraph = gr.top_block()
    flowgraph.connect(source, sink)
    flowgraph.run()
    sink.close()
    return path


@pytest.mark.parametrize("name", ["a.dat", "a.fc32", "a.meta"])
@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize("detached", [False, True])
def test_headers_are_found_and_left_out(tmp_path, name, detached, short):
    recording = open_recording(record(tmp_path / name, detached, short))
    np.testing.assert_array_equal(recording.read(), SIGNAL)
    np.testing.assert_array_equal(recording.read(990, 20), SIGNAL[990:1010])
    assert (recording.rate_hz, recording.frequency_hz, recording.notes) == (2e6, 915e6, [])
    assert set(recording.paths) == set(tmp_path.iterdir())


def test_a_truncated_recording_is_read_up_to_there(tmp_path):
    path = record(tmp_path / "a.dat")
    os.truncate(path, path.stat().st_size - 3)
    recording = open_recording(path)
    np.testing.assert_array_equal(recording.read(), SIGNAL[:-1])
    assert "truncated" in recording.notes[0]


def stamp(offset, lost):
    time = pmt.make_tuple(pmt.from_uint64(1_700_000_000), pmt.from_double((offset + lost) / 2e6))
    return offset, "rx_time", time


@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize("lost", [0, 363])
def test_only_a_time_tag_declares_lost_samples(tmp_path, detached, lost):
    retune = (1900, "rx_freq", pmt.from_double(868e6))
    tags = [stamp(0, 0), (100, "burst", pmt.PMT_T), stamp(1500, lost), retune, stamp(2200, lost)]
    path = record(tmp_path / "a.dat", detached, tags=tags)
    pair = open_pair(path, path)
    np.testing.assert_array_equal(pair.rx.read(), SIGNAL)
    assert pair.rx_gaps == [(1500, lost)] * (lost > 0)
    tunings = {capture.start: capture.frequency_hz for capture in pair.rx.captures}
    assert (tunings[0], tunings[1900]) == (915e6, 868e6)


@pytest.mark.parametrize("detached", [False, True])
def test_a_first_header_that_claims_zero_bytes(tmp_path, detached):
    path = record(tmp_path / "a.dat", detached)
    header = tmp_path / "a.dat.hdr" if detached else path
    size = b"bytes\x0b" + (8000).to_bytes(8, "big")
    assert size in header.read_bytes()[:149]
    header.write_bytes(header.read_bytes().replace(size, b"bytes\x0b" + bytes(8), 1))
    pair = open_pair(path, path)
    np.testing.assert_array_equal(pair.rx.read(), SIGNAL)
    assert not pair.notes


def test_a_change_of_rate_is_refused(tmp_path):
    path = record(tmp_path / "a.dat", tags=[(1200, "rx_rate", pmt.from_double(4e6))])
    with pytest.raises(InputError, match="sample rate changes"):
        open_recording(path)
