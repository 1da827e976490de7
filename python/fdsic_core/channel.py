"""The channel's taps, as the canceller gives them out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from fdsic_core.kernel import EARLY_TAPS, TAPS

LAGS = np.arange(TAPS) - EARLY_TAPS  # of each tap, in samples after the delay
EMPTY = 1e-3  # of the highest power: a frequency with less lies outside tx's band


class Channels(NamedTuple):
    sample: np.ndarray  # (times,): the index in rx
    delays: np.ndarray  # (times, transmitters), from which LAGS count; NaN until found
    taps: np.ndarray  # (times, receivers, transmitters, lags)


def as_taps(messages: Sequence[dict[str, Any]]) -> np.ndarray:
    """Channel messages as (messages, transmitters, lags)."""
    return np.array([message["taps"].reshape(-1, TAPS) for message in messages], np.complex64)


def as_channels(messages: Sequence[dict[str, Any]], receivers: int, transmitters: int) -> Channels:
    """At each time there is a message from every receiver in turn."""
    times = messages[::receivers]
    return Channels(
        np.array([message["sample"] for message in times], np.int64),
        np.array([message["delays"] for message in times], float).reshape(-1, transmitters),
        as_taps(messages).reshape(-1, receivers, transmitters, TAPS),
    )


def delay_doppler(taps: np.ndarray, rate_hz: float) -> tuple[np.ndarray, np.ndarray]:
    """From (times, lags) at `rate_hz`: the Dopplers in Hz, and the power as (Dopplers, lags).

    It is tapered in time and across tx's band, or the strongest path's side lobes would hide the
    others.
    """
    response = fft.fftshift(fft.fft(taps), axes=1)
    level = np.mean(np.abs(response) ** 2, axis=0)
    first, last = np.flatnonzero(level >= EMPTY * level.max())[[0, -1]]
    response *= np.pad(_taper(last + 1 - first), (first, len(level) - 1 - last))
    response *= _taper(len(taps))[:, None]
    spread = fft.fft(fft.ifft(fft.ifftshift(response, axes=1)), axis=0)
    doppler_hz = fft.fftfreq(len(taps), 1 / rate_hz)
    return fft.fftshift(doppler_hz), fft.fftshift(np.abs(spread) ** 2, axes=0)


def _taper(length: int) -> np.ndarray:
    """Side lobes 66 dB down, and a sum of 1."""
    window = np.kaiser(length, 9)
    return window / window.sum()
