"""Sends known signals through a radio and returns what came back, aligned and checked."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from fdsic_core.kernel import search_delay
from fdsic_core.signals import waveforms
from scipy import fft, linalg

from .session import Session
from .transceiver import Transceiver
from .transmit import Transmission

PILOT = 1 << 13
PILOT_RMS = 0.1
GUARD = 1 << 10  # of cyclic extension on each side, so that a take has no edge effects
SEARCH = 1 << 16  # samples of delay, either way
SETTLE_S = 0.05  # the receiver's DC removal has a time constant of about 10 ms
FIT_REACH = 16
SEGMENT = 256


@dataclass(frozen=True)
class Take:
    name: str
    length: int
    signal: Callable[[], np.ndarray]  # made when needed: a whole grid need not fit in memory
    checked: slice  # a wideband part, over which rx must follow tx


@dataclass(frozen=True)
class Heard:
    tx: np.ndarray
    rx: np.ndarray  # rx[n] holds tx[n], to the nearest sample
    delay: int


def airtime(takes: Sequence[Take]) -> int:
    return sum(PILOT + take.length + 2 * GUARD for take in takes)


def record_takes(radio: Transceiver, takes: Sequence[Take]) -> Iterator[tuple[Take, Heard | None]]:
    """Air all takes in one run. A take that a fault spoiled, or noise drowned, comes back None."""
    lead_in = SEARCH if radio.simulated else max(SEARCH, round(SETTLE_S * radio.rate_hz))
    total = lead_in + airtime(takes) + SEARCH

    def program() -> Iterator[np.ndarray]:
        yield np.zeros(lead_in, np.complex64)
        for index, take in enumerate(takes):
            yield PILOT_RMS * waveforms.gaussian(PILOT, 0.65, seed=(1, index))
            yield np.pad(take.signal(), GUARD, "wrap")
        yield np.zeros(SEARCH, np.complex64)

    transmission = Transmission(program())
    with tempfile.TemporaryFile(prefix="fdsic-rx-") as file:
        rx = np.memmap(file, np.complex64, "w+", shape=total)
    rx[:] = np.nan  # what is never received stays so

    def keep(time: int, signals: list[np.ndarray]) -> None:
        rx[time : time + len(signals[0])] = signals[0]

    session = Session(radio, [transmission], [keep], total)
    session.run()
    if session.error:
        raise session.error

    start = lead_in
    for take in takes:
        pilot = transmission.read(start, PILOT)
        nearby = rx[start - SEARCH : start + PILOT + SEARCH]
        search = search_delay(pilot, nearby, 0, 2 * SEARCH)
        delay = search.delay - SEARCH
        start += PILOT + GUARD
        heard = Heard(
            transmission.read(start, take.length),
            np.array(rx[start + delay :][: take.length]),
            delay,
        )
        start += take.length + GUARD
        whole = search.outcome == "found" and np.isfinite(heard.rx).all()
        yield (
            take,
            heard if whole and follows(heard.tx[take.checked], heard.rx[take.checked]) else None,
        )


def follows(tx: np.ndarray, rx: np.ndarray) -> bool:
    """Whether one linear filter explains most of rx in every short stretch of a periodic tx."""
    spectrum = fft.fft(tx.astype(complex))
    rx = rx - rx.mean()
    lags = np.arange(-FIT_REACH, FIT_REACH + 1)
    auto = fft.ifft(np.abs(spectrum) ** 2)[: len(lags)]
    cross = fft.ifft(fft.fft(rx) * spectrum.conj())[lags]
    auto[0] *= 1 + 1e-6
    taps = np.zeros(len(tx), complex)
    taps[lags] = linalg.solve_toeplitz(auto, cross)
    residual = rx - fft.ifft(spectrum * fft.fft(taps))
    edges = np.arange(0, len(rx) - SEGMENT + 1, SEGMENT)
    left, heard = (np.add.reduceat(np.abs(part) ** 2, edges) for part in (residual, rx))
    # A narrow signal fades for whole segments, so each may also leave a little of the mean.
    return bool(np.all(left < 0.5 * heard + 0.05 * heard.mean()))
