"""The noise rise on random links whose tx is tagged bursts, with no option. Prints Markdown."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pmt
from fdsic_core.link import Echo, Link, simulate
from fdsic_core.signals import impairments, waveforms
from gnuradio import blocks, fdsic, gr
from tables import Row, print_table

KINDS = {
    "wide": "Wide, untimed",
    "timed": "Wide, timed",
    "ofdm": "Plain OFDM, up to the band's edge",
    "movers": "Among moving echoes",
    "clocks": "Two radios, up to 12 ppm apart",
    "narrow": "0.02 to 0.12 of the band wide",
    "hops": "The same, hopping",
}
LINKS = 30
SAMPLES = 700_000
GUARD = 80  # samples at each end of a slot


def draw_link(kind: str, rng: np.random.Generator) -> Link:
    echoes = (
        Echo(rng.uniform(1, rng.choice([8, 40, 300])), rng.uniform(-35, -6), rng.uniform(0, 6))
        for _ in range(rng.integers(1, 5))
    )
    narrow = kind in ("narrow", "hops")
    link = Link(
        seed=int(rng.integers(1 << 30)),
        bandwidth=10 ** rng.uniform(-1.7, -0.9) if narrow else rng.uniform(0.2, 0.8),
        echoes=tuple(echoes),
        delay=rng.uniform(50, 300),
        interference_db=rng.uniform(35, 52),
        remote_db=rng.uniform(10, 25) if rng.random() < 0.5 else None,
        scene=rng.choice(["room", "street"]) if kind == "movers" else "cable",
    )
    ppm = (kind == "clocks") * rng.choice([-1, 1]) * 10 ** rng.uniform(-0.5, 1.08)
    return replace(link, clock_offset_ppm=ppm, frequency_offset_hz=915 * ppm)


def draw_bursts(
    kind: str, link: Link, shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    count, length = shape
    if kind == "ofdm":
        grid = np.zeros((count, length // 80, 64), complex)
        grid[..., np.r_[1:27, 38:64]] = 1j ** (rng.integers(4, size=(*grid.shape[:2], 52)) + 0.5)
        bodies = np.fft.ifft(grid) * 64 / 52**0.5
        bursts = np.concatenate([bodies[..., -16:], bodies], axis=-1).reshape(shape)
    else:
        bursts = waveforms.gaussian(count * length, link.bandwidth, link.seed).reshape(shape)
    preamble = rng.choice([0, length // 8])
    bursts[:, :preamble] = bursts[0, :preamble]
    if kind == "hops":
        centres = rng.choice(rng.uniform(-0.35, 0.35, rng.integers(2, 9)), count)
        bursts = bursts * np.exp(2j * np.pi * np.outer(centres, np.arange(length)))
    return (link.tx_rms * bursts).astype(np.complex64)


def tag(offset: int, key: str, value: object) -> gr.tag_t:
    return gr.tag_utils.python_to_tag((offset, pmt.intern(key), value, pmt.PMT_F))


def stamp(seconds: float) -> object:
    return pmt.make_tuple(pmt.from_uint64(0), pmt.from_double(seconds))


def rise_db(kind: str, rng: np.random.Generator) -> float:
    link = draw_link(kind, rng)
    length = 80 * int(10 ** rng.uniform(0.7, 2))
    slot = int(length * rng.uniform(1.2, 3)) + 3 * GUARD
    tx = draw_bursts(kind, link, (SAMPLES // slot, length), rng)
    ticks, turned, reach = rng.choice([4, 10, 1000]), rng.random() < 0.5, rng.integers(10, 25)
    timed = kind == "timed" or (kind in ("clocks", "hops") and rng.random() < 0.5)
    air, on, tags = np.zeros((len(tx), slot), np.complex64), np.zeros((len(tx), slot), bool), []
    for k, burst in enumerate(tx):
        start, fraction = rng.integers(GUARD, slot - length - GUARD), rng.integers(ticks) / ticks
        air[k, start : start + length], on[k, start : start + length] = burst, True
        converter = impairments.windowed_sinc(np.arange(-30, 31) - fraction, reach)
        air[k] = np.exp(2j * np.pi * rng.random() * turned) * np.convolve(air[k], converter, "same")
        tags.append(tag(k * length, "packet_len", pmt.from_long(length)))
        if timed:
            tags.append(
                tag(k * length, "tx_time", stamp((k * slot + start + fraction) / link.rate_hz))
            )
    heard = simulate(link, tx=air.ravel())

    top, canceller, sink = gr.top_block(), fdsic.canceller(live=False), blocks.vector_sink_c()
    top.connect(blocks.vector_source_c(tx.ravel(), False, 1, tags), (canceller, 0))
    top.connect(
        blocks.vector_source_c(heard.rx, False, 1, [tag(0, "rx_time", stamp(0))]), (canceller, 1)
    )
    top.connect(canceller, sink)
    top.run()
    scored = np.roll(on.ravel(), round(link.delay))
    scored[: on.size // 2] = False
    left = (np.array(sink.data()) - heard.remote)[scored]
    return float(10 * np.log10(np.mean(abs(left) ** 2) / np.mean(abs(heard.noise[scored]) ** 2)))


def table(seed: int, links: int) -> Iterator[Row]:
    yield "Noise rise (dB)", "Links", "Median", "90th percentile", "Worst"
    for group, (kind, title) in enumerate(KINDS.items()):
        rises = [rise_db(kind, np.random.default_rng([seed, group, k])) for k in range(links)]
        yield title, links, *np.percentile(rises, [50, 90, 100])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="each gives other links")
    parser.add_argument("--count", type=int, default=LINKS, help="links of each kind")
    args = parser.parse_args()
    if args.seed < 0 or args.count < 1:
        parser.error("--seed must be at least 0, and --count at least 1")
    print_table(table(args.seed, args.count))


if __name__ == "__main__":
    main()
