"""The filter's basis: FIR branches over functions of tx, plus DC.

With x = tx / sqrt(tx_power), u = |x|² / (|x|² + 4) and h[n] = x(n + 1/2), the prediction is

    rx[n] = dc + Σ_branch Σ_lag coefficient[branch, lag] · signal[branch][n − lag]

`lib/kernel/simd.cc` forms the same signals at the sample rate; a test pins the two.
"""

from typing import Any, NamedTuple

from array_api_compat import array_namespace

Array = Any  # numpy or torch


class Branch(NamedTuple):
    name: str
    first_lag: int
    taps: int


BRANCHES = (
    Branch("x", -32, 65),
    Branch("x*", -5, 11),
    *(Branch(f"x·u^{k}", -5, 11) for k in (1, 2, 3, 4)),
    *(Branch(f"h·u^{k}", -5, 11) for k in (1, 2, 3, 4)),
    *(Branch(f"x·(u[n{k:+}]−u)", -3, 7) for k in (-1, 1, -2, 2)),
)
SIZE = sum(branch.taps for branch in BRANCHES) + 1  # DC comes last

MARGIN = 48  # tx samples that a prediction may read on each side of its own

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


def features(x: Array) -> Array:
    """The design matrix: (..., n + 2·MARGIN) unit-power tx → (..., n, SIZE)."""
    xp = array_namespace(x)
    n = x.shape[-1] - 2 * MARGIN
    branch_signals = signals(x)
    origin = MARGIN - REACH
    columns = [
        branch_signals[..., index, origin - lag : origin - lag + n]
        for index, branch in enumerate(BRANCHES)
        for lag in range(branch.first_lag, branch.first_lag + branch.taps)
    ]
    return xp.stack([*columns, xp.ones_like(columns[0])], axis=-1)
