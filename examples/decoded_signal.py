#!/usr/bin/env python3
"""Cancels twice: the second time with the remote signal decoded, made again, and given as a tx.

A loud remote signal is noise to the tracker. Once it is modelled it no longer is, though some of
the decisions that it was made from are wrong. Plots the link's rate against half duplex's.

Decisions on a dense constellation copy the leftover interference, and so hide it from the second
pass. The remote station therefore groups its points into clusters, which the first pass can tell
apart, and the signal is made again from their centres.
"""

import argparse
import json
from dataclasses import dataclass

import numpy as np
from fdsic_core import cancel
from fdsic_core.link import SCENES, Echo, Link, Simulation, simulate
from matplotlib.figure import Figure
from scipy.stats import entropy

SIZE, PREFIX = 512, 64
SYMBOL = SIZE + PREFIX
CARRIERS = np.r_[-160:0, 1:161]
FRAME = 8  # symbols, of which the first is known
REMOTE_DELAY = 411  # samples; a real modem would find it from a preamble
CASES = ("half duplex", "one pass", "two passes")
CLUSTERS = (1, 2, 4)  # that are tried on each axis; 1 is plain QAM
GAP = 2  # levels left out between clusters

Result = dict[str, dict[str, float]]  # figures for each case


@dataclass
class Modem:
    """OFDM with square QAM. Symbols are (frames, FRAME, carriers)."""

    levels: np.ndarray  # on each axis: (clusters, levels in each)
    pilots: np.ndarray  # (frames, carriers)

    def modulate(self, symbols: np.ndarray) -> np.ndarray:
        grid = np.zeros((len(symbols) * FRAME, SIZE), np.complex64)
        grid[:, CARRIERS] = symbols.reshape(len(grid), -1)
        bodies = np.fft.ifft(grid)
        samples = np.hstack([bodies[:, -PREFIX:], bodies]).ravel()
        return 0.15 * samples / samples.std()

    def equalise(self, rx: np.ndarray) -> np.ndarray:
        """The pilots give the frequency offset, and then the channel."""
        rx = np.roll(rx, -REMOTE_DELAY)
        for apart in (1, len(self.pilots) // 2):  # frames: a rough offset, then a fine one
            gains = self._carriers(rx)[:, 0] * self.pilots.conj()
            turn = np.angle(np.vdot(gains[:-apart], gains[apart:])) / (apart * FRAME * SYMBOL)
            rx = rx * np.exp(-1j * turn * np.arange(len(rx)))
        heard = self._carriers(rx)
        response = np.sum(heard[:, 0] * self.pilots.conj(), 0) / np.sum(abs(self.pilots) ** 2, 0)
        return heard / response

    def decide(self, soft: np.ndarray) -> np.ndarray:
        """The index of the nearest level on each axis: (frames, FRAME, carriers, 2)."""
        borders = (self.levels.flat[1:] + self.levels.flat[:-1]) / 2
        return np.searchsorted(borders, np.stack([soft.real, soft.imag], axis=-1))

    def make_again(self, decided: np.ndarray) -> np.ndarray:
        clustered = len(self.levels) > 1
        centres = np.repeat(self.levels.mean(1), self.levels.shape[1])
        symbols = (centres if clustered else self.levels).flat[decided] @ [1, 1j]
        symbols[:, 0] = self.pilots
        return self.modulate(symbols)

    def rate(self, errors: np.ndarray) -> float:
        """The bits in a symbol that an ideal code can carry over decisions with these errors."""
        counts = np.bincount(errors.ravel() % self.levels.size)
        return 2 * float(np.log2(self.levels.size) - entropy(counts, base=2))

    def _carriers(self, rx: np.ndarray) -> np.ndarray:
        bodies = rx.reshape(-1, FRAME, SYMBOL)[..., PREFIX // 2 : -PREFIX // 2]
        return np.fft.fft(bodies)[..., CARRIERS]


def constellation(snr_db: float, clusters: int) -> np.ndarray:
    """So dense that about a third of the symbols are wrong even with our transmitter off."""
    span = 1.6 * 10 ** (snr_db / 20)  # in levels
    each = max(round((span + GAP) / clusters) - GAP, 2)
    levels = (each + GAP) * np.arange(clusters)[:, None] + np.arange(each)
    return levels - levels.mean()


def exchange(link: Link, ours: Simulation, snr_db: float, clusters: int) -> Result:
    frames, levels = len(ours.rx) // (FRAME * SYMBOL), constellation(snr_db, clusters)
    rng = np.random.default_rng(link.seed)
    drawn = rng.integers(levels.size, size=(frames, FRAME, len(CARRIERS), 2))
    sent = levels.flat[drawn] @ [1, 1j]
    modem = Modem(levels, sent[:, 0])
    air = Link(
        rx_rms=np.sqrt(link.noise_power * 10 ** (snr_db / 10)),
        delay=REMOTE_DELAY + 0.6,
        echoes=(Echo(2.3, -14, 1.0), Echo(6.1, -20, 2.0)),
        frequency_offset_hz=1500,
        saturation=10,  # a linear transmitter
        image_db=None,
        bits=None,
    )
    remote = simulate(air, tx=modem.modulate(sent)).interference
    rx = ours.rx + remote

    once = cancel(ours.tx, rx)
    made_again = modem.make_again(modem.decide(modem.equalise(once)))
    twice = cancel([ours.tx, made_again], rx, keep_tx=[1], delay=[None, REMOTE_DELAY])

    results, scored = {}, np.s_[frames // 2 : -1, 1:]
    for case, out in zip(CASES, (remote + ours.noise, once, twice), strict=True):
        errors = (modem.decide(modem.equalise(out)) - drawn)[scored]
        results[case] = {
            "rate": (1 if case == "half duplex" else 2) * modem.rate(errors),
            "clusters": clusters,
            "symbol_errors": float(np.mean(errors.any(axis=-1))),
        }
    return results


def measure(link: Link, ours: Simulation, snr_db: float) -> Result:
    """Each case takes the constellation that serves it best."""
    tried = [exchange(link, ours, snr_db, clusters) for clusters in CLUSTERS]
    return {case: max((t[case] for t in tried), key=lambda r: r["rate"]) for case in CASES}


def plot(path: str, results: dict[float, Result], scene: str) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    rates, gains = figure.subplots(1, 2)
    half = np.array([result["half duplex"]["rate"] for result in results.values()])
    for case, colour in zip(CASES, ("#777777", "#d55e00", "#0072b2"), strict=True):
        rate = np.array([result[case]["rate"] for result in results.values()])
        rates.plot(list(results), rate, "o-", color=colour, label=case)
        gains.plot(list(results), rate / half, "o-", color=colour)
    rates.set_ylabel("Both directions (bits a subcarrier)")
    gains.set_ylabel("Against half duplex")
    for axes in (rates, gains):
        axes.set_xlabel("Remote signal over the noise (dB)")
        axes.grid(alpha=0.3)
    rates.legend()
    figure.suptitle(
        f"An ideal code's rate over the modem's hard decisions, in the simulated {scene}"
    )
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--snr-db", type=float, nargs="+", default=range(10, 41, 5), help="default 10 to 40")
    add("--scene", choices=SCENES, default="room", help="default room")
    add("--frames", type=int, default=400, help=f"of {FRAME * SYMBOL} samples (default 400)")
    add("--plot", metavar="FILE", help="save the plot there")
    add("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    if not (8 <= args.frames <= 4000 and all(0 <= snr_db <= 50 for snr_db in args.snr_db)):
        parser.error("--frames is from 8 to 4000, and --snr-db from 0 to 50")

    link = Link(scene=args.scene)
    ours = simulate(link, args.frames * FRAME * SYMBOL)
    results = {snr_db: measure(link, ours, snr_db) for snr_db in args.snr_db}
    if args.plot:
        plot(args.plot, results, args.scene)
    if args.json:
        print(json.dumps(results))
        return
    print("Bits a subcarrier, and wrong symbols\n  SNR" + "".join(f"{case:>18}" for case in CASES))
    for snr_db, result in results.items():
        cells = (f"{r['rate']:11.2f}{r['symbol_errors']:7.1%}" for r in result.values())
        print(f"{snr_db:2.0f} dB" + "".join(cells))


if __name__ == "__main__":
    main()
