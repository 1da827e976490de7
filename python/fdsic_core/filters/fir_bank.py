"""A filter's short part, in the form that a filter message holds and `subtract` runs."""

from dataclasses import dataclass

import numpy as np

from fdsic_core.filters import basis
from fdsic_core.filters.filter import Filter

MAX_LAG = 32  # of the FIRs in a filter message


@dataclass(frozen=True)
class FirBank:
    """rx[n] = dc + Σ_i Σ_lag taps[i, lag + MAX_LAG] · (mixes[i] @ basis.signals)[n − lag]."""

    mixes: np.ndarray  # (FIRs, branches)
    taps: np.ndarray  # (FIRs, 2·MAX_LAG + 1); zeros cost nothing to run
    dc: complex

    @classmethod
    def of(cls, filter_: Filter) -> "FirBank":
        """One FIR for each branch."""
        shape, coefficients = filter_.shape, filter_.coefficients
        if (reach := shape.linear_reach) > MAX_LAG:
            raise ValueError(f"subtract runs lags up to ±{MAX_LAG}, but this filter has ±{reach}")
        taps = np.zeros((basis.BRANCHES, 2 * MAX_LAG + 1), complex)
        taps[shape.branch_of, shape.lags[:-1] + MAX_LAG] = coefficients[:-1]
        return cls(np.eye(basis.BRANCHES, dtype=complex), taps, complex(coefficients[-1]))
