#!/usr/bin/env python3
"""A simulated passive radar: removes the clutter, keeps the targets, and draws them.

One antenna points at a broadcaster, and is the canceller's tx. The other watches, and is its rx.
"""

import argparse
import dataclasses
import json

import numpy as np
from fdsic_core import cancel
from fdsic_core.link import SCENES, Echo, Link, simulate
from matplotlib.figure import Figure
from scipy import fft

RATE_HZ, DELAY = 2e6, 137
CLUTTER = tuple(echo for echo in SCENES["street"] if not echo.doppler_hz)
TARGETS = (Echo(31, -45, 0, 80), Echo(121, -60, 0, -55), Echo(188, -75, 0, 140))
SAMPLES, MAPPED = 1 << 21, 1 << 20  # the map is made from the last of them
RANGES, MOST_HZ = 256, 200
LINEAR = 100.0  # an amplifier that saturates here does not distort


def broadcast(reference_db: float, saturation: float) -> tuple[np.ndarray, np.ndarray]:
    """The reference, with noise that far below it, and the surveillance antenna's signal.

    Only the second holds the distortion of an amplifier that saturates at that amplitude.
    """
    echoes = CLUTTER + TARGETS
    link = Link(RATE_HZ, delay=DELAY, echoes=echoes, saturation=saturation, image_db=None)
    heard = simulate(link, SAMPLES)
    ideal = dataclasses.replace(link, seed=1, delay=0, echoes=(), saturation=LINEAR)
    reference = simulate(dataclasses.replace(ideal, interference_db=reference_db), tx=heard.tx)
    return reference.rx, heard.rx


def range_doppler(reference: np.ndarray, rx: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Dopplers, and the cross-ambiguity's power as (Dopplers, RANGES)."""
    sent = np.roll(reference, DELAY)[-MAPPED - RANGES : -RANGES].reshape(-1, RANGES)
    heard = np.lib.stride_tricks.sliding_window_view(rx[-MAPPED - RANGES :], 2 * RANGES)[::RANGES]
    profiles = fft.ifft(fft.fft(heard) * fft.fft(sent, 2 * RANGES).conj())[:, :RANGES]
    tapered = profiles * np.hanning(len(profiles))[:, None]
    doppler_hz = fft.fftshift(fft.fftfreq(2 * len(profiles), RANGES / RATE_HZ))
    power = abs(fft.fftshift(fft.fft(tapered, len(doppler_hz), axis=0), axes=0)) ** 2
    return doppler_hz[abs(doppler_hz) <= MOST_HZ], power[abs(doppler_hz) <= MOST_HZ]


def floor(power: np.ndarray) -> float:
    """The noise's mean, from a median that the targets do not move."""
    return float(np.median(power) / np.log(2))


def over_floor_db(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power / floor(power))


def target_levels(doppler_hz: np.ndarray, levels_db: np.ndarray) -> list[float]:
    return [float(levels_db[abs(doppler_hz - t.doppler_hz).argmin(), t.delay]) for t in TARGETS]


def plot(path: str, doppler_hz: np.ndarray, maps: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(maps), sharey=True)
    for axes, (name, levels_db) in zip(panels, maps.items(), strict=True):
        mesh = axes.pcolormesh(np.arange(RANGES), doppler_hz, levels_db, vmin=5, vmax=25)
        for target in TARGETS:
            axes.plot(target.delay, target.doppler_hz, "o", ms=16, mfc="none", mec="w", mew=0.6)
        axes.set(title=name, xlabel="Samples after the direct path")
    panels[0].set_ylabel("Doppler (Hz)")
    figure.colorbar(mesh, label="dB above each map's floor")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--reference-db", type=float, default=60, help="its SNR (default 60)")
    add("--plot", metavar="FILE", help="save the maps there")
    add("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    if not 0 <= args.reference_db <= 100:
        parser.error("--reference-db is from 0 to 100")

    reference, rx = broadcast(args.reference_db, LINEAR)
    outs = {
        "not cancelled": rx,
        "the default": cancel(reference, rx, RATE_HZ),
        "keep_moving": cancel(reference, rx, RATE_HZ, keep_moving=True),
    }
    maps, found = {}, {}
    for name, out in outs.items():
        doppler_hz, power = range_doppler(reference, out)
        maps[name] = over_floor_db(power)
        found[name] = target_levels(doppler_hz, maps[name])
    if args.plot:
        plot(args.plot, doppler_hz, maps)
    if args.json:
        print(json.dumps(found))
        return
    print("Each target above the map's floor, in dB:")
    for name, levels in found.items():
        print(f"  {name:16}" + "".join(f"{level:7.1f}" for level in levels))


if __name__ == "__main__":
    main()
