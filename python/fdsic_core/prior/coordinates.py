"""The coordinates that the solve works in: the filter basis with its branches decorrelated.

The amplitude branches x·u^k are nearly collinear, so independent priors on them would mean little.
Here each is made orthogonal to x and to the lower orders, for a Gaussian x at unit power. The
envelope-memory branches become odd and even pairs. θ is a filter in these coordinates, with the
same layout as `Shape.features`.
"""

import functools

import numpy as np
from scipy import sparse

from fdsic_core.filters import basis
from fdsic_core.filters.shape import Shape

ORDERS = len(basis.WHOLE)


@functools.cache
def orthonormaliser() -> np.ndarray:
    """Row k holds the weights of x·u^j, j = 0..k, in the amplitude term of order k."""
    power, weight = np.polynomial.laguerre.laggauss(64)
    terms = np.sqrt(weight * power) * (power / (power + 4)) ** np.arange(ORDERS + 1)[:, None]
    return np.linalg.inv(np.linalg.cholesky(terms @ terms.T))


@functools.cache
def to_basis(shape: Shape) -> sparse.csr_array:
    """coefficients = to_basis(shape) @ θ."""
    mix, matrix = orthonormaliser(), np.eye(shape.size)
    whole, half, memory = map(shape.taps, (basis.WHOLE, basis.HALF, basis.MEMORY))
    for k in range(ORDERS):
        for j in range(k + 1):
            matrix[whole[j], whole[k]] = matrix[half[j], half[k]] = mix[k + 1, j + 1]
        taps = shape.centre + shape.lags[whole[k]]
        matrix[taps, whole[k]] = mix[k + 1, 0]
        for offset, c in enumerate(basis.HALF_SAMPLE):
            matrix[taps + offset, half[k]] = matrix[taps - 1 - offset, half[k]] = c * mix[k + 1, 0]
    pairs = [(1, -1, 0, 0), (1, 1, 0, 0), (-1, 1, 1, -1), (-2, -2, 1, 1)]
    for column, weights in zip(memory, pairs, strict=True):
        for row, value in zip(memory, weights, strict=True):
            matrix[row, column] = value
    return sparse.csr_array(matrix)


@functools.cache
def _from_basis(shape: Shape) -> sparse.csr_array:
    """`to_basis` with rx as one more column, transposed so that it acts from the left."""
    return sparse.csr_array(sparse.block_diag([to_basis(shape).T, [[1.0]]]))


def convert(shape: Shape, columns: np.ndarray) -> np.ndarray:
    """Features and rx, one sample a column, from the basis to these coordinates: (size + 1, n).

    The result is in Fortran order, since its users want its transpose.
    """
    parts = np.ascontiguousarray(columns, complex).view(np.float64)
    return np.asfortranarray((_from_basis(shape) @ parts).view(np.complex128))


def differentiator(lags: np.ndarray) -> np.ndarray:
    """The matrix that takes FIR taps to their derivative with respect to delay."""
    gap = lags[:, None] - lags
    taper = np.cos(np.pi / 2 * np.minimum(np.abs(gap) / 24, 1)) ** 2
    return np.where(gap == 0, 0, -((-1.0) ** gap) / np.where(gap == 0, 1, gap)) * taper
