"""Tracking and recovery on the simulated link, with one seed.

The noise rise covers the second half of 2^21 samples. In `quiet`, the first 65,536 samples are a
calibration interval, and the station starts 20,000 samples after it.

In `recovery`, each fault strikes the simulated radio block 40 ms into a 70 ms run, on the drifting
link with a remote signal at 10 dB. Times count from 64 samples after the fault reaches rx.

    Just after    the next 4,096 samples
    Within 3 dB   from when the noise rise stays at or below 3 dB in every 1 ms span
    Loudest       the most by which the output exceeds rx in any 0.1 ms from the fault on
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from fdsic_core.link import BLOCK, Echo, Link, Simulation, noise_rise_db, simulate
from fdsic_core.link.device import PACKET, TX_FAULTS
from fdsic_core.output.console import tune_allocator
from gnuradio import blocks, fdsic, gr
from gnuradio.fdsic.loopback.transceiver import quieten_gnuradio
from gnuradio.fdsic.loopback.trial import run_trial
from tables import Row, print_table

MS = 25_000  # samples
DELAY = 137
LENGTH = 1 << 21
SETTLED = slice(LENGTH // 2, -8192)

Cases = dict[str, dict[str, Any]]  # fields of the link, by name

SAME_MODEM = {"waveform": "framed", "remote_waveform": "framed"}
DRIFTS: Cases = {
    "room at 1 MS/s": {"scene": "room", "rate_hz": 1e6},
    "room, tx on for 20 % of the time": {"scene": "room", "tx_duty": 0.2},
    "echoes of −25 dB at lags −64 and 512": {"echoes": (Echo(-64, -25), Echo(512, -25))},
    "frequency offset 1 kHz": {"frequency_offset_hz": 1e3},
    "frequency offset 20 Hz, in the room": {"frequency_offset_hz": 20.0, "scene": "room"},
    "frequency offset 20 Hz, tx 100 kHz wide": {"frequency_offset_hz": 20.0, "bandwidth": 0.004},
    "clock offset 2 ppm": {"clock_offset_ppm": 2.0},
    "clock offset −20 ppm": {"clock_offset_ppm": -20.0},
    "I/Q image turning at 4.9 kHz": {"tuning_offset_hz": 2442.0},
    "phase noise 0.3° RMS": {"phase_noise_deg": 0.3},
    "phase noise 1° RMS": {"phase_noise_deg": 1.0},
    "phase noise 3° RMS": {"phase_noise_deg": 3.0},
    "transmitter noise −40 dB": {"tx_noise_db": -40.0},
    "hopping tx": {"waveform": "hopping"},
    "chirping tx": {"waveform": "chirp"},
    "hopping tx in the room": {"waveform": "hopping", "scene": "room"},
}
REMOTES: Cases = {
    "same modem, same slots": {"remote_db": 30.0, **SAME_MODEM},
    "same modem, only pilots coincide": {"remote_db": 30.0, "remote_lag": 800, **SAME_MODEM},
    "same modem, same slots, loud": {"remote_db": 45.0, **SAME_MODEM},
    "same preamble in other slots": {
        **{"remote_db": 53.0, "tx_duty": 0.4, "remote_duty": 0.4, "remote_lag": 8000},
        **SAME_MODEM,
    },
    "25 kHz wide at the centre": {"remote_db": 30.0, "remote_bandwidth": 0.001},
    "the same, keyed every 2 ms": {
        **{"remote_db": 30.0, "remote_bandwidth": 0.001},
        **{"remote_duty": 0.5, "remote_period": 100_000},
    },
    "both ends 100 kHz wide": {"remote_db": 20.0, "bandwidth": 0.004},
    "both ends 12.5 kHz wide": {"remote_db": 20.0, "bandwidth": 0.0005},
    "wide, with 1° of phase noise": {"remote_db": 10.0, "phase_noise_deg": 1.0},
}
QUIET = 65_536  # samples
AFTER_QUIET: Cases = {
    "wide": {"remote_db": 55.0},
    "same modem, same slots": {"remote_db": 55.0, **SAME_MODEM},
    "both ends 100 kHz wide": {"remote_db": 40.0, "bandwidth": 0.004},
    "both ends 12.5 kHz wide, keyed": {
        **{"remote_db": 45.0, "bandwidth": 0.0005},
        **{"remote_duty": 0.5, "remote_period": 100_000},
    },
    "both ends a multitone": {
        "remote_db": 30.0,
        "waveform": "multitone",
        "remote_waveform": "multitone",
    },
    "wide, in the room": {"remote_db": 30.0, "scene": "room"},
}


def rise(heard: Simulation, out: np.ndarray) -> float:
    return noise_rise_db(out, heard, SETTLED)


def scene_table() -> Iterator[Row]:
    levels = (10, 20, 30, 40)
    yield "Scene", "No remote signal", *(f"{level} dB" for level in levels)
    for scene in ("cable", "room", "street"):
        # Levels differ only in the remote signal's scale, so one simulation serves them all.
        unit = simulate(Link(scene=scene, remote_db=0.0), LENGTH)
        remotes = (unit.remote * gain for gain in (0, *(10 ** (db / 20) for db in levels)))
        quiet = unit.interference + unit.noise
        outs = (fdsic.cancel(unit.tx, quiet + remote) - remote for remote in remotes)
        yield scene, *(rise(unit, out + unit.remote) for out in outs)


def drift_table() -> Iterator[Row]:
    yield "Link", "Noise rise (dB)"
    for name, fields in DRIFTS.items():
        link = Link(**fields)
        heard = simulate(link, LENGTH)
        yield name, rise(heard, fdsic.cancel(heard.tx, heard.rx, link.rate_hz))


def remote_table() -> Iterator[Row]:
    yield "Remote station", "Its level (dB)", "Noise rise (dB)", "Change in its level (dB)"
    for name, fields in REMOTES.items():
        heard = simulate(Link(**fields), LENGTH)
        out = fdsic.cancel(heard.tx, heard.rx)
        remote = heard.remote[SETTLED].astype(complex)
        gain = np.vdot(remote, (out - heard.noise)[SETTLED]) / np.vdot(remote, remote)
        yield name, f"{fields['remote_db']:g}", rise(heard, out), f"{20 * np.log10(abs(gain)):z.2f}"


def quiet_table() -> Iterator[Row]:
    yield "Remote station", "Its level (dB)", "Noise rise (dB)", "With `track=False`"
    for name, fields in AFTER_QUIET.items():
        heard = simulate(Link(remote_start=QUIET + 20_000, rx_rms=0.05, **fields), LENGTH)
        outs = (
            fdsic.cancel(heard.tx, heard.rx, calibrate=(0, QUIET), track=t) for t in (True, False)
        )
        yield name, f"{fields['remote_db']:g}", *(rise(heard, out) for out in outs)


def recovery_table() -> Iterator[Row]:
    length, at = 70 * MS, 40 * MS + 1234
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
        took = "never" if samples is None else samples / MS
        yield name, after, took, trial.loudest_db(at)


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


TABLES = {
    "scenes": scene_table,
    "drift": drift_table,
    "remote": remote_table,
    "quiet": quiet_table,
    "recovery": recovery_table,
    "simulator": simulator_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=TABLES, action="append", help="print just this table")
    tune_allocator()
    quieten_gnuradio()
    for name in parser.parse_args().only or TABLES:
        print_table(TABLES[name]())


if __name__ == "__main__":
    main()
