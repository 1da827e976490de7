"""The captures of a sweep, recorded or simulated, each with tx lined up with rx."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from fdsic_core.errors import InputError
from fdsic_core.filters.window import active_power, measure_bandwidth
from fdsic_core.link import Link, simulate
from fdsic_core.measurement.levels import decibels
from fdsic_core.recordings import Pair
from fdsic_core.recordings.capture_set import stated

from ..diagnosis.findings import Diagnosis
from ..diagnosis.streams import Streams
from ..recorded_run import DEFAULT_RATE_HZ


@dataclass(frozen=True)
class Capture:
    name: str
    radio: str
    level_db: float  # tx's power while it is on, against 1.0
    bandwidth: float  # as a share of the sample rate
    nominal: bool  # those two are settings, which other captures may share, and not measurements
    tx: np.ndarray
    rx: np.ndarray
    rate_hz: float


def simulated(link: Link, level_db: float | None, bandwidth: float | None, samples: int) -> Capture:
    """The radio and its noise stay as they are, so a louder tx is more distorted."""
    link = replace(link, bandwidth=bandwidth or link.bandwidth)
    nominal_db = decibels(link.tx_rms**2)
    level_db = nominal_db if level_db is None else level_db
    gain = np.float32(10 ** ((level_db - nominal_db) / 20))
    delay = round(link.delay)
    heard = simulate(link, tx=gain * link.transmit_signal(samples + delay))
    tx, rx = heard.tx[:samples], heard.rx[delay:]
    name, radio = f"level {level_db:.4g}, bandwidth {link.bandwidth:g}", f"simulated {link.scene}"
    return Capture(name, radio, level_db, link.bandwidth, True, tx, rx, link.rate_hz)


def recorded(pair: Pair, samples: int, folder: Path | None = None) -> Capture:
    """At most `samples` with no gap or NaN, from where the interference is first loud."""
    diagnosis = Diagnosis(Streams.of([pair])[0])
    streams, path = diagnosis.streams, pair.rx.paths[0]
    if (match := diagnosis.match) is None:
        raise InputError(f"{pair.rx.name}: {diagnosis.faults()[0].message}")
    end = streams.sample_at(streams.tx.length + match.delay)
    start = max(min(match.start, end - samples), streams.sample_at(match.delay))
    start, length = streams.longest_run(start, min(samples, end - start))
    tx = match.correction.sent(streams, streams.clock(start) - match.delay, length)
    rx = match.correction.received(streams, start, length)
    spoilt = np.r_[-1, np.flatnonzero(~(np.isfinite(tx) & np.isfinite(rx))), length]
    longest = np.argmax(np.diff(spoilt))
    tx, rx = (samples[spoilt[longest] + 1 : spoilt[longest + 1]] for samples in (tx, rx))
    name = path.relative_to(folder) if folder else Path(Path(pair.rx.name).name)
    rms, bandwidth = stated(path, "tx_rms"), stated(path, "bandwidth")
    nominal = all(isinstance(v, float | int) and 0 < v < math.inf for v in (rms, bandwidth))
    return Capture(
        name=str(name),
        radio=str(name.parent) if name.parent.name else path.absolute().parent.name,
        level_db=decibels(rms**2 if nominal else active_power(tx)),
        bandwidth=bandwidth if nominal else measure_bandwidth(tx),
        nominal=nominal,
        tx=tx,
        rx=rx,
        rate_hz=pair.rate_hz or DEFAULT_RATE_HZ,
    )
