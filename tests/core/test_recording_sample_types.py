"""Samples that are not of the type on their label are named, and no others are."""

import numpy as np
import pytest
import scipy.io
from fdsic_core.errors import InputError
from fdsic_core.recordings import open_pair, open_recording
from hypothesis import given
from hypothesis import strategies as st
from recording_forms import COLUMNS, INTEGERS, SIGNAL, make, matrix, write_sigmf
from scipy.io import wavfile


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
