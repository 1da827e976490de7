"""Stock OFDM packets lost against the remote station's SNR, beside the transmitter-off curve."""

import argparse
import json
import runpy
from pathlib import Path

import numpy as np
from fdsic_core.link import SCENES, Link
from gnuradio import gr
from matplotlib.figure import Figure

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "ofdm_packets.py"))
CURVES = {  # the example's case and slots, and how it is drawn
    "transmitter off": ("transmitter off", "offset", "k--"),
    "canceller, offset slots": ("with the canceller", "offset", "o-"),
    "canceller, aligned slots": ("with the canceller", "aligned", "s-"),
    "no canceller": ("without it", "offset", "r:"),
}
COMPARED_AT = (0.5, 0.1)  # shares of the packets lost


def snr_needed_db(snr_db: list[float], lost: list[float], share: float) -> float | None:
    """Where the curve last comes down through `share`; None if that is not within it."""
    above = np.flatnonzero(np.array(lost) > share)
    if not len(above) or above[-1] == len(lost) - 1:
        return None
    k = above[-1]
    return float(np.interp(share, [lost[k + 1], lost[k]], [snr_db[k + 1], snr_db[k]]))


def plot(path: Path, snr_db: list[float], curves: dict[str, list[float]], packets: int) -> None:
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
    parser.add_argument("--snr-db", type=float, nargs="+", default=[15, 16, 17, 18, 19, 20, 22, 25])
    parser.add_argument("--packets", type=int, default=500)
    parser.add_argument("--scene", choices=SCENES, default="cable")
    parser.add_argument("--plot", type=Path, default=Path("packets.png"))
    args = parser.parse_args()
    if args.plot.exists():
        parser.error(f"{args.plot} exists; remove it, or give another --plot")
    gr.logging().set_default_level(gr.log_levels.warn)

    snr_db, link = sorted(args.snr_db), Link(scene=args.scene)
    curves = {}
    for name, (case, slots, _) in CURVES.items():
        lost = [EXAMPLE["packets_lost"](case, link, snr, slots, args.packets) for snr in snr_db]
        curves[name] = [count / args.packets for count in lost]
        needed = {f"{s:.0%}": snr_needed_db(snr_db, curves[name], s) for s in COMPARED_AT}
        print(json.dumps({"curve": name, "lost": lost, "snr_db_to_lose": needed}), flush=True)
    plot(args.plot, snr_db, curves, args.packets)


if __name__ == "__main__":
    main()
