"""Tracking and recovery on the reference link. Prints the tables of docs/tracking.md."""

import argparse
import dataclasses
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.link import (
    BLOCK,
    Echo,
    Link,
    Simulation,
    cancellation_db,
    noise_rise_db,
    power_db,
    simulate,
)
from fdsic_core.link.device import PACKET, TX_FAULTS
from fdsic_core.signals import waveforms
from gnuradio import blocks, fdsic, gr
from gnuradio.fdsic.loopback.transceiver import quieten_gnuradio
from gnuradio.fdsic.loopback.trial import run_trial

MS = 25_000  # samples
DELAY = 137
SEEDS = (0, 1, 2)
NLMS_STEPS = np.geomspace(1e-4, 0.3, 8)
NLMS_BLOCK = 125  # samples between updates; the fastest step that wins takes thousands to settle

Row = Sequence[object]


def remote_table() -> Iterator[Row]:
    levels = (None, 0.0, 10.0, 20.0, 30.0, 40.0)
    length, span = 200 * MS, slice(80 * MS, None)
    yield "Remote signal", "fdsic", "worst seed", "linear NLMS", "NLMS on our basis"
    rises: dict[float | None, list[float]] = {level: [] for level in levels}
    for seed in reversed(SEEDS):
        # Levels differ only in the remote signal's scale, so one simulation serves them all.
        unit = simulate(Link(drifting=True, remote_db=0.0, seed=seed), length)
        for level in levels:
            heard = with_remote(unit, level)
            rises[level].append(noise_rise_db(fdsic.cancel(heard.tx, heard.rx), heard, span))
    gains = np.array([remote_gain(level) for level in levels], np.float32)
    linear, full = (nlms_rise_db(unit, gains, span.start, wide) for wide in (False, True))
    for level, *baselines in zip(levels, linear, full, strict=True):
        best = (f"{min(rise):.1f} (step {NLMS_STEPS[np.argmin(rise)]:.1g})" for rise in baselines)
        name = "none" if level is None else f"{level:g} dB"
        yield name, f"**{np.mean(rises[level]):.2f}**", f"{max(rises[level]):.2f}", *best


def remote_gain(level_db: float | None) -> float:
    return 0.0 if level_db is None else 10 ** (level_db / 20)


def with_remote(unit: Simulation, level_db: float | None) -> Simulation:
    remote = unit.remote * remote_gain(level_db)
    return dataclasses.replace(unit, rx=unit.interference + unit.noise + remote, remote=remote)


def nlms_rise_db(unit: Simulation, gains: np.ndarray, start: int, wide: bool) -> np.ndarray:
    """Noise rise for each (remote gain, step) at once, with the right delay given."""
    x = np.pad(unit.tx / unit.tx.std(), (DELAY + DEFAULT_SHAPE.margin, DEFAULT_SHAPE.margin))

    def regressors(first: int, count: int) -> np.ndarray:
        part = x[first : first + count + 2 * DEFAULT_SHAPE.margin]
        if wide:
            return DEFAULT_SHAPE.features(part)
        return np.lib.stride_tricks.sliding_window_view(part[DEFAULT_SHAPE.margin - 10 :], 21)[
            :count
        ]

    scale = 1 / np.sqrt(np.mean(np.abs(regressors(MS, MS)) ** 2, axis=0))
    remote_gains = np.repeat(gains, len(NLMS_STEPS))
    steps = np.tile(NLMS_STEPS, len(gains)).astype(np.float32) / len(scale)
    weights = np.zeros((len(scale), len(steps)), np.complex64)
    energy = np.zeros(len(steps))
    quiet = unit.interference + unit.noise
    batch = 8 * NLMS_BLOCK
    with np.errstate(all="ignore"):  # a step that is too large diverges, and loses
        for first in range(0, len(quiet), batch):
            rows = (regressors(first, batch) * scale).reshape(-1, NLMS_BLOCK, len(scale))
            for index, block in enumerate(rows):
                now = slice(first + index * NLMS_BLOCK, first + (index + 1) * NLMS_BLOCK)
                leftover = quiet[now, None] - block @ weights
                error = leftover + unit.remote[now, None] * remote_gains
                weights += block.conj().T @ (error * steps)
                if first >= start:
                    energy += np.sum(leftover.real**2 + leftover.imag**2, axis=0)
        rise = 10 * np.log10(energy / (len(quiet) - start)) - power_db(unit.noise[start:])
    return np.nan_to_num(rise, nan=np.inf).reshape(len(gains), -1)


def impairment_table() -> Iterator[Row]:
    length, span = 100 * MS, slice(80 * MS, None)
    tx = Link().transmit_signal(length)
    clean = simulate(Link(), tx=tx)
    yield "Impairment", "Cancellation (dB)", "A perfect fixed filter (dB)"
    cases: list[tuple[str, dict]] = [
        ("none", {}),
        *((f"phase noise {v:g}° RMS", {"phase_noise_deg": v}) for v in (0.1, 0.3, 1.0, 3.0)),
        *((f"transmitter noise {v:g} dB", {"tx_noise_db": v}) for v in (-60, -50, -40, -30)),
        *((f"frequency offset {v:g} Hz", {"frequency_offset_hz": v}) for v in (1, 10, 100, 1000)),
    ]
    for name, fields in cases:
        heard = simulate(Link(**fields), tx=tx)
        ours = cancellation_db(fdsic.cancel(tx, heard.rx), heard, span)
        fixed = cancellation_db(heard.rx - clean.interference, heard, span)
        yield name, f"**{ours:.1f}**", f"{fixed:.1f}"


def drift_table() -> Iterator[Row]:
    length, span = 120 * MS, slice(80 * MS, None)
    tx = Link().transmit_signal(length)
    first = Link().echoes[0]
    yield "Drift", "Noise rise (dB)"
    cases: list[tuple[str, dict]] = [
        ("none", {}),
        ("first echo at 5 Hz", {"echoes": (first._replace(doppler_hz=5),)}),
        ("first echo at 50 Hz", {"echoes": (first._replace(doppler_hz=50),)}),
        ("an echo 22 samples late, −30 dB, at 5 Hz", {"echoes": (first, Echo(22.3, -30, 0, 5))}),
        ("frequency offset 5 kHz", {"frequency_offset_hz": 5e3}),
    ]
    for name, fields in cases:
        heard = simulate(Link(remote_db=20.0, **fields), tx=tx)
        yield name, f"{noise_rise_db(fdsic.cancel(tx, heard.rx), heard, span):.1f}"


def multitone_table() -> Iterator[Row]:
    length, span = 60 * MS, slice(40 * MS, None)
    yield "Period (samples)", "No options (dB)", "Delay given (dB)"
    for period in (16, 64, 250, 1024, 8192):
        heard = simulate(Link(), tx=0.15 * waveforms.multitone(length, period=period))
        outs = (fdsic.cancel(heard.tx, heard.rx, delay=delay) for delay in (None, DELAY))
        yield period, *(f"{cancellation_db(out, heard, span):.1f}" for out in outs)


def recovery_table() -> Iterator[Row]:
    length, at = 150 * MS, 80 * MS + 1234
    link = Link(drifting=True, remote_db=10.0)
    tx = link.transmit_signal(length)
    yield "Fault", "Noise rise just after (dB)", "Within 3 dB after (ms)", "Loudest (dB)"
    for name, kind, size in (
        ("3 rx packets lost, tagged", "rx_loss", 3 * PACKET),
        ("10 ms of rx lost, tagged", "rx_loss", 10 * MS),
        ("16 rx packets lost, no tag", "rx_loss_untagged", 16 * PACKET),
        ("tx slips 1 sample", "tx_slip", 1),
        ("tx slips 1000 samples", "tx_slip", 1000),
        ("tx underflow, 1 ms never aired", "underflow", MS),
        ("retune by 5 MHz", "retune", 5e6),
        ("rx gain up 6 dB", "rx_gain", 6),
        ("tx gain down 10 dB", "tx_gain", -10),
        ("100 NaN and Inf samples", "nan", 100),
    ):
        trial = run_trial(tx, link, [(kind, at, size)])
        # When the fault reaches rx: a retune waits for the simulator's next block.
        first = at + {"nan": int(size), "retune": -at % BLOCK}.get(
            kind, DELAY * (kind in TX_FAULTS)
        )
        after = noise_rise_db(trial.out, trial.simulation, slice(first + 64, first + 64 + 4096))
        samples = trial.recovery(first + 64)
        took = "never" if samples is None else f"{samples / MS:.1f}"
        yield name, f"{after:.1f}", took, f"{trial.loudest_db(at):+.1f}"


def simulator_table() -> Iterator[Row]:
    length = 400 * MS
    yield "Simulated radio", "CPU ns per sample"
    for name, link in (
        ("reference link", Link()),
        ("drifting, with a remote signal", Link(drifting=True, remote_db=20.0)),
    ):
        graph = gr.top_block()
        source = blocks.vector_source_c(link.transmit_signal(1 << 16), True)
        head, sink = blocks.head(8, length), blocks.null_sink(8)
        graph.connect(source, head, fdsic.simulated_radio(link=link), sink)
        began = time.process_time()
        graph.run()
        yield name, f"{(time.process_time() - began) / length * 1e9:.0f}"


def print_table(rows: Iterable[Row]) -> None:
    for index, row in enumerate(rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
        if index == 0:
            print("|---" * len(row) + "|")
    print()


TABLES = {
    "remote": remote_table,
    "drift": drift_table,
    "impairments": impairment_table,
    "multitone": multitone_table,
    "recovery": recovery_table,
    "simulator": simulator_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES, action="append", help="print just this table")
    quieten_gnuradio()
    for name in parser.parse_args().only or TABLES:
        print_table(TABLES[name]())


if __name__ == "__main__":
    main()
