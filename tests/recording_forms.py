"""One signal in every form of every format, each written by that format's own library."""

import json
import struct
import tarfile
import wave
import zipfile

import h5py
import numpy as np
import scipy.io
import soundfile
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
