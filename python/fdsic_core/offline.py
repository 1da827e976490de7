"""The canceller over whole arrays, in one call."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fdsic_core.canceller import Canceller
from fdsic_core.errors import InputError
from fdsic_core.options import Delays, Intervals, Models
from fdsic_core.pieces import as_array, as_rows


def cancel(
    tx: ArrayLike,
    rx: ArrayLike,
    samp_rate: float = 25e6,
    calibrate: Intervals = None,
    delay: Delays = None,
    track: bool = True,
    model: Models = None,
    **options: Any,
) -> np.ndarray:
    """rx with tx's interference removed: complex64, one sample for each of rx's.

    tx and rx are each a vector or an array of (channels, samples), and the result has rx's shape.
    One channel of each gives a vector. The other arguments are `Canceller`'s. Warns, with the
    reason, when rx could only be passed through, throughout or at its end.
    """
    if options.get("channel_rate_hz"):
        raise InputError("cancel returns no taps; for channel_rate_hz, use a Canceller.")
    rx = as_array(rx, "rx")
    transmitted, received = as_rows(tx, "tx"), as_rows(rx, "rx")
    channels = {"tx_channels": len(transmitted), "rx_channels": len(received)}
    canceller = Canceller(samp_rate, model, calibrate, delay, track, **channels, **options)
    cleaned = np.atleast_2d(canceller.flush(transmitted, received))
    for index, status in enumerate(map(canceller.status, range(len(received)))):
        ready = status["prediction"] != "none"
        if ready and status["state"] in ("cancelling", "idle"):
            if status["model_fault"]:
                warnings.warn(f"the tracker ran alone: {status['model_fault']}", stacklevel=2)
            continue
        unchanged = received[index].astype(np.complex64, copy=False)
        cancelled = ready and not np.array_equal(cleaned[index], unchanged, equal_nan=True)
        what = ("the end of rx" if cancelled else "rx") + f" {index}" * (len(received) > 1)
        changed = cancelled and status["state"] == "mismatched"
        fate = "may not be cancelled" if changed else "was passed through unchanged"
        warnings.warn(f"{what} {fate}: {status['reason']}", stacklevel=2)
    if len(received) == 1:
        return cleaned[0] if len(transmitted) == 1 else cleaned.reshape(rx.shape)
    return cleaned if cleaned.shape == rx.shape else cleaned.T.copy()
