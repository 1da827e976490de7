#!/usr/bin/env python3
"""Cancels twice: the second time with the remote signal decoded, made again, and given as a tx.

A loud remote signal is noise to the tracker. Once it is modelled it no longer is, though some of
the decisions that it was made from are wrong. Plots the link's rate against half duplex's.
"""

import argparse
import json
from dataclasses import dataclass

import numpy as np
from fdsic_core import cancel
from fdsic_core.link import SCENES, Echo, Link, simulate
from matplotlib.figure import Figure

SIZE, PREFIX = 512, 64
SYMBOL = SIZE + PREFIX
CARRIERS = np.r_[-160:0, 1:161]
FRAME = 8  # symbols, of which the first is known
REMOTE_DELAY = 411  # samples; a real modem would find it from a preamble
CASES = ("half duplex", "one pass", "two passes")


@dataclass
class Modem:
    """OFDM with square QAM. Symbols are (frames, FRAME, carriers), on the odd integers."""

    levels: int  # on each axis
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
        real, imag = (
            np.clip(2 * np.floor(axis / 2) + 1, 1 - self.levels, self.levels - 1)
            for axis in (soft.real, soft.imag)
        )
        symbols = real + 1j * imag
        symbols[:, 0] = self.pilots
        return symbols

    def _carriers(self, rx: np.ndarray) -> np.ndarray:
        bodies = rx.reshape(-1, FRAME, SYMBOL)[..., PREFIX // 2 : -PREFIX // 2]
        return np.fft.fft(bodies)[..., CARRIERS]


def measure(link: Link, snr_db: float, frames: int) -> dict[str, dict[str, float]]:
    # So dense that a few symbols in a hundred are wrong even with our transmitter off.
    levels = max(round(np.sqrt(10 ** (snr_db / 10) / 1.5)), 2)
    rng = np.random.default_rng(link.seed)
    drawn = rng.integers(levels, size=(frames, FRAME, len(CARRIERS), 2))
    sent = (2 * drawn + 1 - levels) @ [1, 1j]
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
    ours = simulate(link, len(remote))
    rx = ours.rx + remote

    once = cancel(ours.tx, rx)
    made_again = modem.modulate(modem.decide(modem.equalise(once)))
    twice = cancel([ours.tx, made_again], rx, keep_tx=[1], delay=[None, REMOTE_DELAY])

    results, scored = {}, np.s_[frames // 2 : -1, 1:]
    for case, out in zip(CASES, (remote + ours.noise, once, twice), strict=True):
        soft = modem.equalise(out)
        snr = np.mean(abs(sent[scored]) ** 2) / np.mean(abs(soft - sent)[scored] ** 2)
        directions = 1 if case == "half duplex" else 2
        results[case] = {
            "rate": float(directions * np.log2(1 + snr)),
            "symbol_errors": float(np.mean((modem.decide(soft) != sent)[scored])),
        }
    return results


def plot(path: str, results: dict[float, dict[str, dict[str, float]]], scene: str) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    rates, gains = figure.subplots(1, 2)
    half = np.array([result["half duplex"]["rate"] for result in results.values()])
    for case, colour in zip(CASES, ("#777777", "#d55e00", "#0072b2"), strict=True):
        rate = np.array([result[case]["rate"] for result in results.values()])
        rates.plot(list(results), rate, "o-", color=colour, label=case)
        gains.plot(list(results), rate / half, "o-", color=colour)
    rates.set_ylabel("Both directions (bit/s/Hz)")
    gains.set_ylabel("Against half duplex")
    for axes in (rates, gains):
        axes.set_xlabel("Remote signal over the noise (dB)")
        axes.grid(alpha=0.3)
    rates.legend()
    figure.suptitle(f"Shannon's rate at the demodulator's SNR, in the simulated {scene}")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--snr-db", type=float, nargs="+", default=range(10, 41, 5), help="default 10 to 40")
    add("--scene", choices=SCENES, default="street", help="default street")
    add("--frames", type=int, default=400, help=f"of {FRAME * SYMBOL} samples (default 400)")
    add("--plot", metavar="FILE", help="save the plot there")
    add("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    if not (8 <= args.frames <= 4000 and all(0 <= snr_db <= 50 for snr_db in args.snr_db)):
        parser.error("--frames is from 8 to 4000, and --snr-db from 0 to 50")

    link = Link(scene=args.scene)
    results = {snr_db: measure(link, snr_db, args.frames) for snr_db in args.snr_db}
    if args.plot:
        plot(args.plot, results, args.scene)
    if args.json:
        print(json.dumps(results))
        return
    print("bit/s/Hz, and wrong symbols\n  SNR" + "".join(f"{case:>18}" for case in CASES))
    for snr_db, result in results.items():
        cells = (f"{r['rate']:11.2f}{r['symbol_errors']:7.1%}" for r in result.values())
        print(f"{snr_db:2.0f} dB" + "".join(cells))


if __name__ == "__main__":
    main()
