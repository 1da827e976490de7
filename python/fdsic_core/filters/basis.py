"""The filter's basis: FIR branches over functions of tx, plus DC.

With x = tx / sqrt(tx_power), u = |x|² / (|x|² + 4) and h[n] = x(n + 1/2), the prediction is

    rx[n] = dc + Σ_branch Σ_lag coefficient[branch, lag] · signal[branch][n − lag]

`lib/kernel/simd.cc` forms the same signals at the sample rate; a test pins the two.
"""

from typing import Any

from array_api_compat import array_namespace

Array = Any  # numpy or torch


# The branches: x; x*; x·u^k and h·u^k for k = 1 to 4; x·(u[n + k] − u) for k = −1, 1, −2, 2.
LINEAR, IMAGE, WHOLE, HALF, MEMORY = 0, 1, range(2, 6), range(6, 10), range(10, 14)
BRANCHES = MEMORY.stop

# Half of a symmetric 12-tap Kaiser-windowed sinc: h[n] = Σ_k c[k]·(x[n − k] + x[n + 1 + k]).
HALF_SAMPLE = (0.629, -0.1902, 0.0933, -0.0482, 0.023, -0.009)
REACH = len(HALF_SAMPLE)  # samples that `signals` drops at each end


def signals(x: Array) -> Array:
    """Every branch's signal: (..., n) unit-power tx → (..., branches, n − 2·REACH)."""
    xp = array_namespace(x)
    n = x.shape[-1]

    def at(v: Array, shift: int) -> Array:
        return v[..., REACH + shift : n - REACH + shift]

    def envelope(v: Array) -> Array:
        power = xp.real(v) ** 2 + xp.imag(v) ** 2
        return power / (power + 4)

    def powers(v: Array, u: Array) -> list[Array]:
        terms = [v * u]
        for _ in range(3):
            terms.append(terms[-1] * u)
        return terms

    u = envelope(x)
    centre = at(x, 0)
    half = sum(c * (at(x, -k) + at(x, k + 1)) for k, c in enumerate(HALF_SAMPLE))
    memory = [centre * (at(u, k) - at(u, 0)) for k in (-1, 1, -2, 2)]
    amplitude = powers(centre, at(u, 0)) + powers(half, envelope(half))
    return xp.stack([centre, xp.conj(centre), *amplitude, *memory], axis=-2)
