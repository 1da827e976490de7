"""Every format, written by its own library, reads back as the same samples."""

import io
import json
import os
import struct
import tarfile
import wave
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import sigmf
import soundfile
from fdsic_core.errors import InputError
from fdsic_core.recordings import (
    PUBLIC_CAPTURES,
    create_recording,
    load_public,
    open_channels,
    open_pair,
    open_recording,
    write_recording,
)
from fdsic_core.recordings.gaps import Gap, with_gaps_filled
from fdsic_core.recordings.recording import from_array
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile

INTEGERS = np.random.default_rng(0).normal(0, 4000, (3000, 2)).astype(np.int16)
COLUMNS = (INTEGERS / 32768).astype(np.float32)
SIGNAL = COLUMNS.view(np.complex64).ravel()


def write_sigmf(path, datatype="cf32_le", data=SIGNAL, captures=None, **fields):
    path.with_suffix(".sigmf-data").write_bytes(bytes(data))
    fields = {"datatype": datatype, "sample_rate": 2e6, "version": "1.0.0", **fields}
    metadata = {
        "global": {f"core:{key}": value for key, value in fields.items()},
        "captures": captures or [{"core:sample_start": 0}],
        "annotations": [],
    }
    path.with_suffix(".sigmf-meta").write_text(json.dumps(metadata))


def write_archive(path, mode="w"):
    write_sigmf(path.with_name("inner"))
    members = sorted(path.parent.glob("inner.*"))
    with zipfile.ZipFile(path, "w") if mode == "zip" else tarfile.open(path, mode) as archive:
        for member in members:
            (archive.write if mode == "zip" else archive.add)(member, f"inner/{member.name}")
            member.unlink()


def write_v73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if np.iscomplexobj(value):
                value = value.astype(complex).view([("real", "<f8"), ("imag", "<f8")])
            file.create_dataset(name, data=value, compression="gzip")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_wav24(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 3, 2_000_000, 0, "NONE", ""))
        words = (INTEGERS.astype("<i4") << 16).view(np.uint8).reshape(-1, 4)
        file.writeframes(words[:, 1:].tobytes())


def write_collection(path):
    write_sigmf(path.with_name("tx"), data=-SIGNAL)
    write_sigmf(path.with_name("rx"))
    streams = [{"name": "tx", "hash": ""}, ["rx", ""]]
    path.write_text(json.dumps({"collection": {"core:streams": streams}}))


def element(kind, data):
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def matrix(name, class_code, shape, kind, data):
    flags, dimensions = struct.pack("<II", class_code, 0), struct.pack("<ii", *shape)
    parts = [(6, flags), (5, dimensions), (1, name), (kind, data)]
    return element(14, b"".join(element(*part) for part in parts))


def write_with_objects(path):
    """MATLAB saves a string, a table or a datetime as an opaque object, and a nameless array."""
    scipy.io.savemat(path, {"x": SIGNAL})
    reference = matrix(b"", 13, (6, 1), 6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    with path.open("ab") as file:
        for name in (b"label", b"when"):
            names = b"".join(element(1, text) for text in (name, b"MCOS", b"string"))
            file.write(element(14, element(6, struct.pack("<II", 17, 0)) + names + reference))
        file.write(matrix(b"", 9, (1, 16), 2, bytes(16)))


def write_v73_cells(path):
    write_v73(path, **{"#refs#/a": -SIGNAL[None], "#refs#/b": SIGNAL[None]})
    with h5py.File(path, "a") as file:
        cells = file.create_dataset("takes", (3, 1), h5py.ref_dtype)
        cells[:, 0] = [file["#refs#/a"].ref, file["#refs#/b"].ref, cells.ref]


CELLS = np.array([SIGNAL[:10], SIGNAL], object)
PARTS = {"I": COLUMNS[:, 0], "Q": COLUMNS[:, 1]}

# What the user types → how the file was made
FORMS = {
    "a.fc32": SIGNAL.tofile,
    "a.cfile": SIGNAL.tofile,
    "A.FC32": SIGNAL.tofile,
    "12:30.fc32": SIGNAL.tofile,
    "a.dat": SIGNAL.tofile,
    "a.sc16": INTEGERS.tofile,
    "a.fc64": SIGNAL.astype(complex).tofile,
    "a.sigmf-meta": write_sigmf,
    "a.sigmf-data": write_sigmf,
    "stem": write_sigmf,
    "ci16.sigmf-meta": lambda p: write_sigmf(p, "ci16_le", INTEGERS),
    "big-endian.sigmf-meta": lambda p: write_sigmf(p, "cf64_be", SIGNAL.astype(">c16")),
    "ci32.sigmf-meta": lambda p: write_sigmf(p, "ci32_be", (INTEGERS * 65536.0).astype(">i4")),
    "cu16.sigmf-meta": lambda p: write_sigmf(p, "cu16_le", (INTEGERS + 32768.0).astype("<u2")),
    "two.sigmf-meta:1": lambda p: write_sigmf(p, data=np.c_[-SIGNAL, SIGNAL], num_channels=2),
    "headers.sigmf-meta": lambda p: write_sigmf(
        p,
        data=b"abc" + bytes(SIGNAL[:10]) + b"defgh" + bytes(SIGNAL[10:]) + b"z",
        captures=[
            {"core:sample_start": 0, "core:header_bytes": 3},
            {"core:sample_start": 10, "core:header_bytes": 5},
        ],
        trailing_bytes=1,
    ),
    "offset.sigmf-meta": lambda p: write_sigmf(
        p,
        data=b"abc" + bytes(SIGNAL[:10]) + b"defgh" + bytes(SIGNAL[10:]),
        captures=[
            {"core:sample_start": 5000, "core:header_bytes": 3},
            {"core:sample_start": 5010, "core:header_bytes": 5},
        ],
        offset=5000,
    ),
    "a.sigmf-collection:rx": write_collection,
    "a.sigmf": write_archive,
    "a.sigmf.gz": lambda p: write_archive(p, "w:gz"),
    "a.sigmf.zip": lambda p: write_archive(p, "zip"),
    "a.npy": lambda p: np.save(p, SIGNAL),
    "row.npy": lambda p: np.save(p, SIGNAL[None].astype(">c16")),
    "column.npy": lambda p: np.save(p, SIGNAL[:, None]),
    "columns.npy": lambda p: np.save(p, COLUMNS),
    "rows.npy": lambda p: np.save(p, COLUMNS.T.copy()),
    "fortran.npy": lambda p: np.save(p, np.asfortranarray(INTEGERS)),
    "records.npy": lambda p: np.save(p, INTEGERS.view([("re", "<i2"), ("im", "<i2")])),
    "channels.npy:1": lambda p: np.save(p, [-SIGNAL, SIGNAL]),
    "a.npz": lambda p: np.savez(p, x=SIGNAL, time=np.arange(3000), fs=2e6),
    "packed.npz:rx": lambda p: np.savez_compressed(p, tx=-SIGNAL, rx=SIGNAL),
    "a.mat": lambda p: scipy.io.savemat(p, {"x": SIGNAL, "Fs": 2e6, "label": "run 1"}),
    "column.mat:rx": lambda p: scipy.io.savemat(
        p, {"tx": -SIGNAL, "rx": SIGNAL}, oned_as="column", do_compression=True
    ),
    "v4.mat": lambda p: scipy.io.savemat(p, {"x": SIGNAL.astype(complex)}, format="4"),
    "struct.mat:run.rx": lambda p: scipy.io.savemat(p, {"run": {"tx": -SIGNAL, "rx": SIGNAL}}),
    "objects.mat": write_with_objects,
    "objects.mat:x": write_with_objects,
    "parts.mat": lambda p: scipy.io.savemat(p, PARTS),
    "parts.mat:I,Q": lambda p: scipy.io.savemat(p, PARTS),
    "parts.npz:b,a": lambda p: np.savez(p, b=INTEGERS[:, 0], a=INTEGERS[:, 1]),
    "v73-parts.mat:I,Q": lambda p: write_v73(p, I=COLUMNS[None, :, 0], Q=COLUMNS[:, 1:]),
    "cells.mat:takes:1": lambda p: scipy.io.savemat(p, {"takes": CELLS}),
    "deep.mat:run.takes:1": lambda p: scipy.io.savemat(p, {"run": {"takes": CELLS}}),
    "structs.mat:takes:1.rx": lambda p: scipy.io.savemat(
        p, {"takes": np.array([(-SIGNAL,), (SIGNAL,)], [("rx", object)])}
    ),
    "channels.mat:x:1": lambda p: scipy.io.savemat(p, {"x": [-SIGNAL, SIGNAL]}),
    "v73-cells.mat:takes:1": write_v73_cells,
    "v73.mat": lambda p: write_v73(p, x=SIGNAL[None], fs=np.array([[2e6]])),
    "v73-row.mat:rx": lambda p: write_v73(p, tx=-SIGNAL[:, None], rx=SIGNAL[:, None]),
    "v73-columns.mat": lambda p: write_v73(p, iq=COLUMNS.T),
    "a.wav": lambda p: wavfile.write(p, 2_000_000, INTEGERS),
    "float.wav": lambda p: wavfile.write(p, 2_000_000, COLUMNS),
    "24-bit.wav": write_wav24,
    "rf64.wav": lambda p: soundfile.write(p, INTEGERS, 2_000_000, format="RF64"),
    "extensible.wav": lambda p: soundfile.write(p, COLUMNS, 2_000_000, "DOUBLE", format="WAVEX"),
    "big-endian.wav": lambda p: soundfile.write(p, INTEGERS, 2_000_000, "PCM_24", "BIG"),
    "four.wav:1": lambda p: wavfile.write(p, 2_000_000, np.c_[-INTEGERS, INTEGERS]),
    "a.csv": lambda p: np.savetxt(p, COLUMNS, delimiter=","),
}
WITH_RATE = ("sigmf", "stem", "wav", "a.npz", "a.mat", "v73.mat")


def make(folder, spec):
    FORMS[spec](folder / (spec if spec[0].isdigit() else spec.partition(":")[0]))
    return f"{folder}/{spec}"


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
    ("values", "format"),
    [
        (INTEGERS, "sc16"),
        (INTEGERS // 200, "sc16"),
        (INTEGERS.astype("<i4"), "sc32"),
        ((INTEGERS // 256).astype("i1"), "sc8"),
        (COLUMNS.astype(float) * np.pi, "fc64"),
    ],
)
@pytest.mark.parametrize("name", ["a.fc32", "a.bin"])
def test_other_types_labelled_as_floats_are_named(tmp_path, values, format, name):
    values.tofile(tmp_path / name)
    with pytest.raises(InputError, match=r"integers.*--format sc16"):
        open_recording(tmp_path / name)
    assert open_recording(tmp_path / name, format).length == 3000


def test_floats_labelled_as_integers_are_named(tmp_path):
    SIGNAL.tofile(tmp_path / "a.sc16")
    with pytest.raises(InputError, match="--format fc32"):
        open_recording(tmp_path / "a.sc16")


def quantised(values, dtype):
    rails = np.iinfo(dtype)
    codes = np.floor((values + 1) / 2 * (rails.max - rails.min + 1) + 0.5) + rails.min
    return np.clip(codes, rails.min, rails.max).astype(dtype)


@pytest.mark.parametrize("gain", [0.1, 1, 2.5])
@pytest.mark.parametrize(
    ("name", "dtype", "format"),
    [
        ("a.sc8", "u1", "cu8"),
        ("a.cu8", "i1", "sc8"),
        ("a.sc16", "<u2", "cu16"),
        ("a.sigmf-meta", "u1", "cu8"),
        ("a.wav", "i1", "sc8"),
    ],
)
def test_integers_of_the_wrong_sign_are_named(tmp_path, name, dtype, format, gain):
    path, values = tmp_path / name, quantised(gain * COLUMNS, dtype)
    writers = {
        "a.sigmf-meta": lambda p: write_sigmf(p, "ci8", values),
        "a.wav": lambda p: wavfile.write(p, 2_000_000, values.view("u1")),
    }
    writers.get(name, values.tofile)(path)
    with pytest.raises(InputError, match=f"holds (un)?signed integers.*--format {format}$"):
        open_recording(path)
    recording = open_recording(path, format)
    assert np.median(abs(recording.read() - gain * SIGNAL)) < 0.01
    assert not recording.notes


@pytest.mark.parametrize(
    ("name", "dtype", "size", "noise"),
    [
        ("a.sc16", "<i2", 32_000, 0),
        ("a.sc16", "<i2", 32_000, 100),
        ("a.sc8", "i1", 125, 0),
        ("a.sc8", "i1", 126, 0),
        ("a.wav", "<i2", 32_440, 0),
    ],
)
def test_unshaped_symbols_near_full_scale_are_read(tmp_path, name, dtype, size, noise):
    rng, path = np.random.default_rng(0), tmp_path / name
    values = rng.normal(size * rng.choice([-1, 1], (4000, 2)), noise).astype(dtype)
    if name == "a.wav":
        wavfile.write(path, 2_000_000, values)
    else:
        values.tofile(path)
    recording = open_recording(path)
    expected = values @ [1, 1j] / np.iinfo(dtype).max
    np.testing.assert_allclose(recording.read(), expected, rtol=0.01)
    assert not recording.notes


def test_a_user_who_gives_the_wrong_sign_is_obeyed_and_told(tmp_path):
    quantised(COLUMNS, "u1").tofile(tmp_path / "a.bin")
    (note,) = open_recording(tmp_path / "a.bin", "sc8").notes
    assert "unsigned integers: their format is cu8" in note


@given(
    gain=st.floats(-3, 3).map(lambda exponent: 10**exponent),
    waveform=st.sampled_from(["noise", "carrier", "qpsk", "keyed"]),
    format=st.sampled_from(["sc8", "cu8", "sc16"]),
)
def test_no_weak_loud_or_clipped_signal_passes_for_the_wrong_sign(
    tmp_path_factory, gain, waveform, format
):
    values = {
        "noise": gain * COLUMNS,
        "carrier": min(gain, 1) * (SIGNAL / abs(SIGNAL)).view(np.float32),
        "qpsk": min(gain, 0.9) * np.sign(COLUMNS) + 0.1 * COLUMNS[::-1],
        "keyed": gain * COLUMNS * (np.arange(3000) < 500)[:, None],
    }[waveform]
    path = tmp_path_factory.mktemp("sign") / f"a.{format}"
    quantised(values, {"sc8": "i1", "cu8": "u1", "sc16": "<i2"}[format]).tofile(path)
    assert not open_recording(path).notes


def write_floats_as_pcm(path):
    wavfile.write(path, 2_000_000, COLUMNS.view("<i2").reshape(-1, 2))


@pytest.mark.parametrize(
    ("name", "write", "label"),
    [
        ("a.sigmf-meta", lambda p: write_sigmf(p, "cf64_le"), "64-bit floats"),
        ("a.sigmf-meta", lambda p: write_sigmf(p, "ci16_le"), "16-bit integers"),
        ("a.wav", write_floats_as_pcm, "16-bit integers"),
        ("a.fc64", SIGNAL.tofile, "64-bit floats"),
    ],
)
def test_a_header_that_contradicts_its_data_is_named_and_can_be_overridden(
    tmp_path, name, write, label
):
    write(path := tmp_path / name)
    tx = make(tmp_path, "a.npy")
    with pytest.raises(InputError, match=f"labelled as {label} but holds 32.*--rx-format fc32"):
        open_pair(tx, path)
    rx = open_pair(tx, path, rx_format="fc32").rx
    np.testing.assert_array_equal(rx.read(), SIGNAL)
    assert rx.rate_hz == (None if name == "a.fc64" else 2e6)


def test_doubles_that_matlab_stored_as_integers_keep_their_value(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"Fs": 2e6})
    with path.open("ab") as file:
        for name, class_code in ((b"doubles", 6), (b"shorts", 10)):
            file.write(matrix(name, class_code, INTEGERS.shape, 3, INTEGERS.tobytes("F")))
    np.testing.assert_array_equal(open_recording(f"{path}:doubles").read(), 32768 * SIGNAL)
    np.testing.assert_array_equal(open_recording(f"{path}:shorts").read(), SIGNAL)


@pytest.mark.parametrize("scale", [1e-9, 32768, 1e9])
def test_floats_of_any_scale_with_nans_are_not_mistaken(tmp_path, scale):
    samples = SIGNAL * np.float32(scale)
    samples[:1000] = np.nan
    samples.tofile(tmp_path / "a.fc32")
    np.testing.assert_array_equal(open_recording(tmp_path / "a.fc32").read(), samples)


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


def test_the_format_option_goes_to_the_file_whose_name_gives_none(tmp_path):
    INTEGERS.tofile(tmp_path / "rx.dat")
    pair = open_pair(make(tmp_path, "a.fc32"), tmp_path / "rx.dat", format="sc16")
    np.testing.assert_array_equal(pair.tx.read(), pair.rx.read())


@pytest.mark.parametrize("name", ["all.sigmf-collection", "all.sigmf"])
def test_a_collection_gives_all_its_channels_in_its_order(tmp_path, name):
    write_sigmf(tmp_path / "west 12:30", data=np.c_[SIGNAL, 2 * SIGNAL], num_channels=2)
    write_sigmf(tmp_path / "east", data=3 * SIGNAL)
    streams = [{"name": stream, "hash": ""} for stream in ("west 12:30", "east")]
    collection = json.dumps({"collection": {"core:streams": streams}})
    (tmp_path / "all.sigmf-collection").write_text(collection)
    members = sorted(tmp_path.iterdir())
    with tarfile.open(tmp_path / "all.sigmf", "w") as archive:
        for member in members:
            archive.add(member, member.name)
    rows = open_channels([make(tmp_path, "a.fc32")], [str(tmp_path / name)])
    np.testing.assert_array_equal(
        [row[0].rx.read() for row in rows], [k * SIGNAL for k in (1, 2, 3)]
    )


@pytest.mark.parametrize("tx", ["a.sigmf-collection", "a.sigmf-collection:tx", "tx.sigmf-meta"])
def test_a_collection_that_holds_the_other_side_is_not_taken_whole(tmp_path, tx):
    write_collection(path := tmp_path / "a.sigmf-collection")
    with pytest.raises(InputError, match="choose among tx, rx"):
        open_channels([str(tmp_path / tx)], [str(path)])


@given(
    offset=st.sampled_from([0, 5000, 10**12]),
    lost=st.integers(0, 4000),
    absolute=st.booleans(),
    first_stated=st.booleans(),
)
def test_a_gap_is_counted_from_the_offset(tmp_path_factory, offset, lost, absolute, first_stated):
    folder, first = tmp_path_factory.mktemp("offset"), offset * absolute
    captures = [
        {"core:sample_start": first} | ({"core:global_index": offset} if first_stated else {}),
        {"core:sample_start": first + 1000, "core:global_index": offset + 1000 + lost},
    ]
    write_sigmf(folder / "rx", captures=captures, offset=offset)
    pair = open_pair(tx := make(folder, "a.fc32"), folder / "rx")
    assert pair.rx_gaps == [(1000, lost)] * (lost > 0)
    with create_recording(folder / "out.sigmf-meta", 2e6) as writer:
        writer.keep_captures(pair.rx, pair.rx_gaps)
        writer.write(SIGNAL)
    assert open_pair(tx, folder / "out").rx_gaps == pair.rx_gaps


def test_different_sample_rates_are_refused_unless_one_is_given(tmp_path):
    write_sigmf(tmp_path / "tx", sample_rate=20e6)
    write_sigmf(tmp_path / "rx", sample_rate=25e6)
    with pytest.raises(InputError, match="different sample rates, 20000000 and 25000000"):
        open_pair(tmp_path / "tx", tmp_path / "rx")
    assert open_pair(tmp_path / "tx", tmp_path / "rx", 25e6).rate_hz == 25e6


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


@pytest.mark.parametrize(
    ("key", "values", "lost"),
    [
        ("core:global_index", (700, 2063), 363),
        ("core:global_index", (700, 1700), 0),
        (
            "core:datetime",
            ("2024-05-01T23:59:59.999900000Z", "2024-05-02T00:00:00.000581500Z"),
            363,
        ),
        ("core:datetime", ("2024-05-01T10:00:00.000Z", "2024-05-01T10:00:00.001Z"), 0),  # rounding
        ("core:datetime", ("2024-05-01T10:00:00Z", "2024-05-01T10:00:03Z"), 5_999_000),
        ("core:datetime", ("2024-05-01T10:00:00Z", "2024-05-01T09:00:00Z"), 0),
    ],
)
def test_declared_gaps_and_tunings_are_read_and_written(tmp_path, key, values, lost):
    captures = [
        {"core:sample_start": start, "core:frequency": hz, key: value}
        for start, hz, value in zip((0, 1000), (915e6, 868e6), values, strict=True)
    ]
    write_sigmf(tmp_path / "rx", captures=captures)
    pair = open_pair(make(tmp_path, "a.fc32"), tmp_path / "rx")
    assert pair.rx_gaps == [(1000, lost)] * (lost > 0)
    with create_recording(tmp_path / "out.sigmf-meta", 2e6) as writer:
        writer.keep_captures(pair.rx, pair.rx_gaps)
        writer.write(SIGNAL)
    assert json.loads((tmp_path / "out.sigmf-meta").read_text())["captures"] == captures


@given(
    lost=st.dictionaries(st.integers(1, 2999), st.integers(1, 500), max_size=5),
    start=st.integers(0, 5000),
    count=st.integers(0, 5000),
)
def test_a_filled_recording_has_zeros_for_what_was_lost(lost, start, count):
    gaps = [Gap(*gap) for gap in sorted(lost.items())]
    expected = np.insert(
        SIGNAL, np.repeat([*lost], [*lost.values()]).astype(int) if lost else [], 0
    )
    filled = with_gaps_filled(from_array(SIGNAL), gaps)
    np.testing.assert_array_equal(filled.read(start, count), expected[start:][:count])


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


def test_a_stored_npz_member_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", io.UnsupportedOperation)
    assert open_recording(make(tmp_path, "a.npz")).length == 3000


@pytest.mark.parametrize("name", PUBLIC_CAPTURES)
def test_public_captures_load_as_downloaded(data_dir, name):
    capture = load_public(name, data_dir=data_dir)
    x, y = capture.aligned_tx, capture.rx - capture.rx.mean()
    assert abs(np.vdot(x, y)) > 0.98 * np.linalg.norm(x) * np.linalg.norm(y)
    assert capture.rate_hz in (20e6, 800e6, 983.04e6)
