"""Every form reads back as the same samples, and what cannot be read is refused with the cause."""

import io
import os

import numpy as np
import pytest
import soundfile
from fdsic_core.errors import InputError
from fdsic_core.recordings import PUBLIC_CAPTURES, load_public, open_recording
from hypothesis import given
from hypothesis import strategies as st
from recording_forms import COLUMNS, FORMS, INTEGERS, SIGNAL, WITH_RATE, make, write_sigmf
from scipy.io import wavfile


@pytest.mark.parametrize("spec", FORMS)
def test_every_form_gives_the_same_samples(tmp_path, spec):
    recording = open_recording(make(tmp_path, spec))
    assert recording.read().dtype == np.complex64
    np.testing.assert_array_equal(recording.read(), SIGNAL)
    np.testing.assert_array_equal(np.concatenate(list(recording.chunks(7 * 13))), SIGNAL)
    np.testing.assert_array_equal(recording.read(2999, 5), SIGNAL[-1:])
    assert recording.rate_hz == (2e6 if any(mark in spec for mark in WITH_RATE) else None)
    assert set(recording.paths) == set(tmp_path.iterdir())
    assert len(recording.notes) == (spec == "a.dat")


@pytest.mark.parametrize("spec", ["a.fc32", "a.sc16", "a.sigmf-data", "a.npy", "row.npy", "a.wav"])
def test_a_truncated_last_sample_is_left_out_with_a_note(tmp_path, spec):
    path = make(tmp_path, spec)
    os.truncate(path, os.path.getsize(path) - 3)
    recording = open_recording(path)
    np.testing.assert_array_equal(recording.read(), SIGNAL[:-1])
    assert "truncated" in recording.notes[0]


@pytest.mark.parametrize("spec", FORMS)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, spec):
    named = make(tmp_path, spec)
    path = max(tmp_path.iterdir(), key=lambda p: p.suffix != ".sigmf-data")
    original, rng = np.fromfile(path, np.uint8), np.random.default_rng(1)
    for size in (0, 5, 100, 200, len(original) // 2):
        damaged = original[:size].copy()
        if size == 200:
            damaged[rng.integers(len(damaged), size=8)] = 0x41
        damaged.tofile(path)
        try:
            recording = open_recording(named)
            assert len(recording.read()) == recording.length
        except InputError as error:
            assert str(tmp_path) in str(error)


@given(start=st.integers(-4000, 4000), count=st.integers(0, 5000))
def test_padding_is_zero_outside_the_recording(tmp_path_factory, start, count):
    recording = open_recording(make(tmp_path_factory.mktemp("padded"), "a.sc16"))
    expected = np.pad(SIGNAL, 10_000)[10_000 + start :][:count]
    np.testing.assert_array_equal(recording.padded(start, count), expected)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("column.mat:rx", r"more than one variable.*tx, rx.*column\.mat:tx"),
        ("packed.npz:rx", "more than one variable.*tx, rx"),
        ("v73-row.mat:rx", "more than one variable.*rx, tx"),
        ("two.sigmf-meta:1", "more than one channel"),
    ],
)
def test_several_candidates_are_listed(tmp_path, spec, message):
    path = make(tmp_path, spec).rpartition(":")[0]
    with pytest.raises(InputError, match=message):
        open_recording(path)
    with pytest.raises(InputError, match=r"has no .* 'other'"):
        open_recording(f"{path}:other")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("real.npy", lambda p: np.save(p, COLUMNS.ravel()), "I and Q are needed"),
        ("cube.npy", lambda p: np.save(p, SIGNAL.reshape(10, 10, -1)), "shape"),
        ("pickle.npy", lambda p: np.save(p, np.array([{}])), "pickled"),
        ("mono.wav", lambda p: wavfile.write(p, 8000, INTEGERS[:, 0]), "need two"),
        ("adpcm.wav", lambda p: soundfile.write(p, COLUMNS, 8000, "IMA_ADPCM"), "is compressed"),
        ("bare.wav", INTEGERS.tofile, "no WAV header"),
        ("real.sigmf-meta", lambda p: write_sigmf(p, "rf32_le"), "real samples"),
        ("typo.sigmf-meta", lambda p: write_sigmf(p, "complex"), "datatype"),
        ("alone.sigmf-data", SIGNAL.tofile, "alone.sigmf-meta, is missing"),
        ("folder", lambda p: p.mkdir(), "is a folder"),
        ("pipe", os.mkfifo, "pipe"),
        ("absent.fc32", lambda p: None, "no such file"),
    ],
)
def test_what_is_not_a_recording_is_refused_with_the_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(InputError, match=message):
        open_recording(tmp_path / name)


def test_a_stored_npz_member_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", io.UnsupportedOperation)
    assert open_recording(make(tmp_path, "a.npz")).length == 3000


@pytest.mark.parametrize("name", PUBLIC_CAPTURES)
def test_public_captures_load_as_downloaded(data_dir, name):
    capture = load_public(name, data_dir=data_dir)
    x, y = capture.aligned_tx, capture.rx - capture.rx.mean()
    assert abs(np.vdot(x, y)) > 0.98 * np.linalg.norm(x) * np.linalg.norm(y)
    assert capture.rate_hz in (20e6, 800e6, 983.04e6)
