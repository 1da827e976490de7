"""The coordinates that the solve works in: the filter basis with its branches decorrelated.

The amplitude branches x·u^k are nearly collinear, so independent priors on them would mean little.
Here each is made orthogonal to x and to the lower orders, for a Gaussian x at unit power. The
envelope-memory branches become odd and even pairs. θ is a filter in these coordinates, with the
same layout as `basis.features`.
"""

import numpy as np
from scipy import sparse

from fdsic_core.filters import basis

ORDERS = 4
_EDGES = np.cumsum([0, *(branch.taps for branch in basis.BRANCHES)])
TAPS = tuple(np.arange(_EDGES[i], _EDGES[i + 1]) for i in range(len(basis.BRANCHES)))
LINEAR, IMAGE, WHOLE, HALF, MEMORY = TAPS[0], TAPS[1], TAPS[2:6], TAPS[6:10], TAPS[10:]
DC = basis.SIZE - 1
LAGS = np.concatenate([*(b.first_lag + np.arange(b.taps) for b in basis.BRANCHES), [0]])
BRANCH_OF = np.repeat(np.arange(len(basis.BRANCHES)), np.diff(_EDGES))
CENTRE = -basis.BRANCHES[0].first_lag  # the linear tap at lag 0
REACH = int(np.abs(LAGS).max())


def _orthonormaliser() -> np.ndarray:
    """Row k holds the weights of x·u^j, j = 0..k, in the amplitude term of order k."""
    power, weight = np.polynomial.laguerre.laggauss(64)
    terms = np.sqrt(weight * power) * (power / (power + 4)) ** np.arange(ORDERS + 1)[:, None]
    return np.linalg.inv(np.linalg.cholesky(terms @ terms.T))


def _to_basis() -> sparse.csr_array:
    mix, matrix = _orthonormaliser(), np.eye(basis.SIZE)
    for k in range(ORDERS):
        for j in range(k + 1):
            matrix[WHOLE[j], WHOLE[k]] = matrix[HALF[j], HALF[k]] = mix[k + 1, j + 1]
        taps = CENTRE + LAGS[WHOLE[k]]
        matrix[taps, WHOLE[k]] = mix[k + 1, 0]
        for offset, c in enumerate(basis.HALF_SAMPLE):
            matrix[taps + offset, HALF[k]] = matrix[taps - 1 - offset, HALF[k]] = c * mix[k + 1, 0]
    pairs = [(1, -1, 0, 0), (1, 1, 0, 0), (-1, 1, 1, -1), (-2, -2, 1, 1)]
    for column, weights in zip(MEMORY, pairs, strict=True):
        for row, value in zip(MEMORY, weights, strict=True):
            matrix[row, column] = value
    return sparse.csr_array(matrix)


TO_BASIS = _to_basis()  # coefficients = TO_BASIS @ θ
OVERDRIVEN = _orthonormaliser()[1:].sum(axis=1)  # each order's gain far above tx_power, at u = 1
# The same with rx as one more column, transposed so that it acts from the left.
_FROM_BASIS = sparse.csr_array(sparse.block_diag([TO_BASIS.T, [[1.0]]]))


def convert(columns: np.ndarray) -> np.ndarray:
    """Features and rx, one sample a column, from the basis to these coordinates: (SIZE + 1, n)."""
    parts = np.ascontiguousarray(columns, np.complex128).view(np.float64)
    return (_FROM_BASIS @ parts).view(np.complex128)


def convert_gram(gram: np.ndarray) -> np.ndarray:
    return convert(convert(gram).T).T


def differentiator(lags: np.ndarray) -> np.ndarray:
    """The matrix that takes FIR taps to their derivative with respect to delay."""
    gap = lags[:, None] - lags
    taper = np.cos(np.pi / 2 * np.minimum(np.abs(gap) / 24, 1)) ** 2
    return np.where(gap == 0, 0, -((-1.0) ** gap) / np.where(gap == 0, 1, gap)) * taper
