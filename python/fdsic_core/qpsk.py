"""QPSK as GNU Radio's `constellation_qpsk` numbers it, and frames of pilots and data.

A symbol's first bit is the sign of its imaginary part and its second the sign of its real part,
with 1 for positive.
"""

import numpy as np

POINTS = (np.array([-1 - 1j, 1 - 1j, -1 + 1j, 1 + 1j]) / np.sqrt(2)).astype(np.complex64)
DEFAULT_PILOTS = 32
DEFAULT_FRAME_LENGTH = 512


def modulate(bits: np.ndarray) -> np.ndarray:
    """(..., 2n) bits → (..., n) symbols of unit power."""
    return POINTS[2 * bits[..., 0::2] + bits[..., 1::2]]


def pilot_sequence(count: int = DEFAULT_PILOTS) -> np.ndarray:
    """Fixed pseudo-random symbols, which a correlator can also use to find the frame."""
    bits = [1, 0, 1, 1, 0, 0, 1, 0, 1]
    while len(bits) < 2 * count:  # PRBS9; importing scipy.signal for it would take half a second
        bits.append(bits[-9] ^ bits[-5])
    return modulate(np.array(bits[: 2 * count]))


def build_frames(bits: np.ndarray, pilots: np.ndarray) -> np.ndarray:
    """(frames, 2·data) bits → one stream of symbols, with the pilots first in every frame."""
    head = np.broadcast_to(pilots, (len(bits), len(pilots)))
    return np.concatenate([head, modulate(bits)], axis=1).ravel()
