"""Time and peak memory of `fdsic cancel`, on the reference link in files of any size and format."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from fdsic_core.link import Link, simulate
from fdsic_core.recordings import create_recording

PERIOD = 1 << 21
FORMATS = ("fc32", "sigmf", "npy", "sc16", "wav", "csv", "mat", "v7.3.mat")
# The command reports its own peak: a parent's `wait4` would count the memory that it forked with.
MEASURED = """
import resource, sys
from gnuradio.fdsic.cli import main
status = main(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_SELF)
peak_kb = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(usage.ru_utime, usage.ru_stime, peak_kb)
sys.exit(status)
"""


def write(path: Path, format: str, period: np.ndarray, length: int) -> None:
    pieces = (period[: length - start] for start in range(0, length, PERIOD))
    if format in ("fc32", "sigmf", "npy"):
        with create_recording(path) as writer:
            for piece in pieces:
                writer.write(piece)
    elif format == "wav":
        import soundfile

        with soundfile.SoundFile(path, "w", 25_000_000, 2, "FLOAT", format="RF64") as sound:
            for piece in pieces:
                sound.write(piece.view(np.float32).reshape(-1, 2))
    elif format == "mat":
        from scipy.io import savemat

        savemat(path, {"x": np.resize(period, length).astype(complex)})
    elif format == "v7.3.mat":
        import h5py

        record = np.dtype([("real", "f8"), ("imag", "f8")])
        with h5py.File(path, "w", userblock_size=512) as hdf5:
            x = hdf5.create_dataset("x", (1, length), record, chunks=(1, min(length, 4096)))
            for index, piece in enumerate(pieces):
                x[0, index * PERIOD : (index + 1) * PERIOD] = piece.astype(complex).view(record)
    else:
        with path.open("wb") as file:
            for piece in pieces:
                columns = piece.view(np.float32).reshape(-1, 2)
                if format == "sc16":
                    file.write((columns * 32768).round().astype("<i2").data)
                else:
                    file.write("".join(f"{i:.7g},{q:.7g}\n" for i, q in columns.tolist()).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="FORMAT:SAMPLES", help=", ".join(FORMATS))
    parser.add_argument("--folder", help="for the files (default: the temporary folder)")
    args = parser.parse_args()

    # The second period follows on from itself, so the files can repeat it without a seam.
    link = simulate(Link(), tx=np.tile(Link().transmit_signal(PERIOD), 3)[: 2 * PERIOD + 256])
    print("| Format | Samples | rx file | Peak memory | User CPU | System CPU | Wall | Cancelled |")
    for case in args.cases:
        format, _, samples = case.partition(":")
        length = int(float(samples))
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            tx, rx = (Path(folder, f"{name}.{format}") for name in ("tx", "rx"))
            write(tx, format, link.tx[PERIOD : 2 * PERIOD], length)
            write(rx, format, link.rx[PERIOD : 2 * PERIOD], length)
            words = ["cancel", "--tx", str(tx), "--rx", str(rx), "--out", f"{folder}/out.fc32"]
            began = time.perf_counter()
            printed = subprocess.check_output([sys.executable, "-c", MEASURED, *words, "--json"])
            wall = time.perf_counter() - began
            report, usage = printed.splitlines()
            user, system, peak_kb = map(float, usage.split())
            print(
                f"| {format} | {length:,} | {rx.stat().st_size / 1e6:,.1f} MB "
                f"| {peak_kb * 1.024e-3:.0f} MB | {user:.1f} s | {system:.1f} s | {wall:.1f} s "
                f"| {json.loads(report)['cancellation_db']:.1f} dB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
