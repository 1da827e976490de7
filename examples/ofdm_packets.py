#!/usr/bin/env python3
"""Two stations with GNU Radio's stock OFDM modem send packets at the same time, on one frequency.

Counts the remote station's packets that are lost with the canceller, without it, and with our own
transmitter off. The radio is simulated; a USRP's sink and source would be wired in the same way.
"""

import argparse
import json
from typing import Any

import numpy as np
from fdsic_core.link import SCENES, Link
from gnuradio import blocks, digital, fdsic, gr

LENGTH_TAG = "packet_len"
PAYLOAD_BYTES = 96
MODEM = {"packet_length_tag_key": LENGTH_TAG, "bps_payload": 2, "scramble_bits": True}
GAP = 320  # samples between the packets of a station
# Our gaps, and the samples by which each remote packet arrives after one of ours
SLOTS = {
    "aligned": ((GAP, GAP), 0),  # so the preambles and pilots coincide
    "offset": ((GAP, GAP), 437),
    "random": ((100, 2000), 0),
}
CASES = ("with the canceller", "without it", "transmitter off")
TRAILING = 8  # packets that are not counted, since ofdm_rx keeps the last few to itself


def modulator(graph: gr.top_block, payloads: np.ndarray) -> Any:
    source = blocks.vector_source_b(payloads.ravel().tolist())
    packets = blocks.stream_to_tagged_stream(gr.sizeof_char, 1, PAYLOAD_BYTES, LENGTH_TAG)
    modem = digital.ofdm_tx(**MODEM)
    graph.connect(source, packets, modem)
    return modem


def transmitter(graph: gr.top_block, payloads: np.ndarray, rms: float) -> Any:
    """ofdm_tx's own level depends on its constellation, so a few packets are measured first."""
    trial, sent = gr.top_block(), blocks.vector_sink_c()
    trial.connect(modulator(trial, payloads[:TRAILING]), sent)
    trial.run()
    level = blocks.multiply_const_cc(rms / np.std(sent.data()))
    graph.connect(modulator(graph, payloads), level)
    return level


def packets_lost(case: str, link: Link, remote_db: float, slots: str, packets: int) -> int:
    shape = (2, packets + TRAILING, PAYLOAD_BYTES)
    ours, theirs = np.random.default_rng(link.seed).integers(256, size=shape, dtype=np.uint8)
    gap, lag = SLOTS[slots]
    graph = gr.top_block()

    # Our station: untimed packets, each with its length in a tag, straight into the radio.
    tx = transmitter(graph, ours, 0 if case == "transmitter off" else link.tx_rms)
    radio = fdsic.simulated_radio(link=link, length_tag=LENGTH_TAG, burst_gap=gap)
    graph.connect(tx, radio)

    # The remote station, as it reaches our antenna.
    remote = transmitter(graph, theirs, np.sqrt(link.noise_power * 10 ** (remote_db / 10)))
    spaced = digital.burst_shaper_cc([], 0, GAP, False, LENGTH_TAG)
    path = blocks.delay(gr.sizeof_gr_complex, round(link.delay) + lag)
    rx = blocks.add_cc()
    graph.connect(remote, spaced, blocks.tag_gate(gr.sizeof_gr_complex), path, (rx, 1))
    graph.connect(radio, (rx, 0))

    if case == "with the canceller":
        canceller = fdsic.canceller(link.rate_hz, live=False)  # a simulation can wait for it
        graph.connect(tx, (canceller, 0))
        graph.connect(rx, (canceller, 1))
        rx = canceller

    decoded = blocks.vector_sink_b()
    graph.connect(rx, digital.ofdm_rx(**MODEM), decoded)
    graph.run()
    received = bytes(decoded.data())
    return sum(payload.tobytes() not in received for payload in theirs[:packets])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--remote-db", type=float, default=25, help="above the noise (default 25)")
    add("--slots", choices=SLOTS, default="offset", help="of the two stations (default offset)")
    add("--scene", choices=SCENES, default="cable")
    add("--packets", type=int, default=500, help="from each station (default 500)")
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    if not (1 <= args.packets <= 20_000 and abs(args.remote_db) <= 100 and args.seed >= 0):
        parser.error("--packets is from 1 to 20000, --remote-db within ±100, and --seed 0 or more")

    gr.logging().set_default_level(gr.log_levels.warn)  # ofdm_rx logs every bad header
    link = Link(scene=args.scene, seed=args.seed)
    lost = {c: packets_lost(c, link, args.remote_db, args.slots, args.packets) for c in CASES}
    if args.json:
        print(json.dumps(lost))
        return
    print(f"Packets lost of {args.packets}, from a station {args.remote_db:g} dB above the noise:")
    for case, count in lost.items():
        print(f"  {case:20}{count:6}")


if __name__ == "__main__":
    main()
