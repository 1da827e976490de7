"""The channel's taps, as the canceller gives them out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fdsic_core.kernel import EARLY_TAPS, TAPS

LAGS = np.arange(TAPS) - EARLY_TAPS  # of each tap, in samples after the delay


def as_taps(messages: Sequence[dict[str, Any]]) -> np.ndarray:
    """Channel messages as (messages, transmitters, lags)."""
    return np.array([message["taps"].reshape(-1, TAPS) for message in messages], np.complex64)
