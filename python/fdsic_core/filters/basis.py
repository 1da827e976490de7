"""The filter's basis: FIR branches over functions of tx, plus DC.

With x = tx / sqrt(tx_power), u = |x|² / (|x|² + 4) and h[n] = x(n + 1/2), the prediction is

    rx[n] = dc + Σ_branch Σ_lag coefficient[branch, lag] · signal[branch][n − lag]

`lib/kernel/filter/fir_bank.cc` forms the same signals at the sample rate; a test pins the two.
"""

from typing import Any

import numpy as np

Array = Any  # numpy or torch


# The branches: x; x*; x·u^k and h·u^k for k = 1 to 4; x·(u[n + k] − u) for k = −1, 1, −2, 2.
LINEAR, IMAGE, WHOLE, HALF, MEMORY = 0, 1, range(2, 6), range(6, 10), range(10, 14)
BRANCHES = MEMORY.stop

# Half of a symmetric 12-tap Kaiser-windowed sinc: h[n] = Σ_k c[k]·(x[n − k] + x[n + 1 + k]).
HALF_SAMPLE = (0.629, -0.1902, 0.0933, -0.0482, 0.023, -0.009)
REACH = len(HALF_SAMPLE)  # samples that `signals` drops at each end


def signals(x: np.ndarray) -> np.ndarray:
    """Every branch's signal: (..., n) unit-power tx → (..., branches, n − 2·REACH)."""
    n = x.shape[-1]
    out = np.empty((*x.shape[:-1], BRANCHES, n - 2 * REACH), x.dtype)
    branch = np.moveaxis(out, -2, 0)

    def at(v: np.ndarray, shift: int) -> np.ndarray:
        return v[..., REACH + shift : n - REACH + shift]

    def envelope(v: np.ndarray) -> np.ndarray:
        power = v.real**2 + v.imag**2
        return np.divide(power, power + 4, out=power)

    u = envelope(x)
    branch[LINEAR] = centre = at(x, 0)
    np.conjugate(centre, out=branch[IMAGE])
    half, pair = np.zeros_like(centre), np.empty_like(centre)
    for k, c in enumerate(HALF_SAMPLE):
        half += np.multiply(np.add(at(x, -k), at(x, k + 1), out=pair), c, out=pair)
    for term, level, orders in ((centre, at(u, 0), WHOLE), (half, envelope(half), HALF)):
        pair[...] = level  # numpy would otherwise make it complex again for each product
        for order in orders:
            term = np.multiply(term, pair, out=branch[order])
    for row, k in zip(MEMORY, (-1, 1, -2, 2), strict=True):
        np.multiply(centre, at(u, k) - at(u, 0), out=branch[row])
    return out
