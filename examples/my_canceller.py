"""A canceller of your own: fdsic sweep level --cancellers default FILE.py:cancel"""

import numpy as np


def cancel(tx, rx, calibrate=None):
    """Least squares on 9 taps each of tx, its conjugate and its cube, and DC."""
    start, length = calibrate or (0, 4096)
    branches = (tx, tx.conj(), tx * abs(tx) ** 2)
    taps = [np.roll(x, lag) for x in branches for lag in range(-4, 5)]
    columns = np.column_stack([*taps, np.ones(len(tx))])
    known = slice(start, start + length)
    return rx - columns @ np.linalg.lstsq(columns[known], rx[known], rcond=None)[0]
