"""Stock OFDM packets lost against the remote station's SNR, beside the transmitter-off curve.

Each packet holds 96 bytes as QPSK and lasts 960 samples. The counts include the canceller's start,
with no quiet interval. In offset slots the remote preamble, which ofdm_rx must detect first, falls
on the loudest part of our packet. In aligned ones the preambles and pilots coincide.
"""

import argparse
import runpy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fdsic_core.link import SCENES, Link
from gnuradio import gr
from matplotlib.figure import Figure
from tables import Row, print_table

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "ofdm_packets.py"))
CURVES = {  # the example's case and slots, and how it is drawn
    "transmitter off": ("transmitter off", "offset", "k--"),
    "canceller, offset slots": ("with the canceller", "offset", "o-"),
    "canceller, aligned slots": ("with the canceller", "aligned", "s-"),
    "no canceller": ("without it", "offset", "r:"),
}
COMPARED_AT = (0.5, 0.1)  # shares of the packets lost
SNR_DB = [15.0, 16, 17, 18, 19, 20, 22, 25]
PACKETS = 500

Curves = dict[str, list[float]]  # the share that is lost at each SNR


def snr_needed_db(snr_db: list[float], lost: list[float], share: float) -> float | None:
    """Where the curve last comes down through `share`; None if that is not within it."""
    above = np.flatnonzero(np.array(lost) > share)
    if not len(above) or above[-1] == len(lost) - 1:
        return None
    k = above[-1]
    return float(np.interp(share, [lost[k + 1], lost[k]], [snr_db[k + 1], snr_db[k]]))


def measure(link: Link, snr_db: list[float], packets: int) -> Curves:
    gr.logging().set_default_level(gr.log_levels.warn)  # ofdm_rx logs every bad header
    return {
        name: [EXAMPLE["packets_lost"](case, link, snr, slots, packets) / packets for snr in snr_db]
        for name, (case, slots, _) in CURVES.items()
    }


def table(snr_db: list[float], curves: Curves) -> Iterator[Row]:
    shares = (f"Level (dB) that loses {share:.0%}" for share in COMPARED_AT)
    yield "Receiver", *shares, f"Lost at {snr_db[-1]:g} dB"
    for name, lost in curves.items():
        levels = (snr_needed_db(snr_db, lost, share) for share in COMPARED_AT)
        yield name, *("none" if level is None else level for level in levels), f"{lost[-1]:.1%}"


def plot(path: Path, snr_db: list[float], curves: Curves, packets: int) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, lost in curves.items():
        axes.plot(snr_db, 100 * np.array(lost), CURVES[name][2], label=name, markersize=4)
    axes.set(xlabel="remote station above the noise (dB)", ylabel=f"lost of {packets} packets (%)")
    axes.set_title("Stock ofdm_tx and ofdm_rx, simulated")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snr-db", type=float, nargs="+", default=SNR_DB)
    parser.add_argument("--packets", type=int, default=PACKETS)
    parser.add_argument("--scene", choices=SCENES, default="cable")
    parser.add_argument("--plot", type=Path, default=Path("packets.png"))
    args = parser.parse_args()
    if args.plot.exists():
        parser.error(f"{args.plot} exists; remove it, or give another --plot")
    snr_db = sorted(args.snr_db)
    curves = measure(Link(scene=args.scene), snr_db, args.packets)
    print_table(table(snr_db, curves))
    plot(args.plot, snr_db, curves, args.packets)


if __name__ == "__main__":
    main()
