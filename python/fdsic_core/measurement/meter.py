"""Power along a stream of any length, in constant memory."""

import numpy as np

BINS = 500
LAST_SAMPLES = 64  # never scored: their interference depends on tx that the recording lacks


class Meter:
    """Sums over fixed bins. Chunks may come in any size; NaNs and infinities are left out."""

    def __init__(self, length: int, geometric: bool = False, with_mean: bool = False) -> None:
        edges = [length * k // BINS for k in range(BINS + 1)]
        if geometric:  # to show the first microseconds beside the last second
            edges = [0, *np.geomspace(256, length, BINS // 5).round().astype(int)]
        self.edges = np.unique([*edges, max(length - LAST_SAMPLES, 0)])
        self.counts = np.zeros(len(self.edges) - 1)
        self.energies = np.zeros(len(self.counts))
        self.sums = np.zeros(len(self.counts), complex)
        self.with_mean = with_mean  # which `variance` needs, and which doubles the cost
        self.not_finite = 0

    def add(self, start: int, samples: np.ndarray) -> bool:
        """Whether all of `samples` were finite."""
        before = self.not_finite
        first, last = np.searchsorted(self.edges, [start, start + len(samples) - 1], "right") - 1
        for index in range(first, last + 1):
            piece = samples[max(self.edges[index] - start, 0) : self.edges[index + 1] - start]
            energy = np.vdot(piece, piece).real
            if not 1e-30 < energy < np.inf and piece.any():  # or beyond single precision
                usable = np.isfinite(piece)
                self.not_finite += len(piece) - int(np.count_nonzero(usable))
                piece = piece[usable].astype(complex)
                energy = np.vdot(piece, piece).real
            self.counts[index] += len(piece)
            self.energies[index] += energy
            if self.with_mean:
                self.sums[index] += piece.sum()
        return self.not_finite == before

    def power(self, bins: slice) -> float:
        return float(self.energies[bins].sum() / max(self.counts[bins].sum(), 1))

    def variance(self, bins: slice) -> float:
        mean = self.sums[bins].sum() / max(self.counts[bins].sum(), 1)
        return max(self.power(bins) - abs(mean) ** 2, 0.0)

    def bins(self, start: int, stop: int) -> slice:
        """Those that lie within samples `start` to `stop`."""
        first = int(np.searchsorted(self.edges, start, "left"))
        return slice(first, max(int(np.searchsorted(self.edges, stop, "right")) - 1, first))

    def powers(self) -> np.ndarray:
        return self.energies / np.maximum(self.counts, 1)

    def variances(self) -> np.ndarray:
        return np.maximum(self.powers() - np.abs(self.sums / np.maximum(self.counts, 1)) ** 2, 0)

    def lowest_variance(self) -> float | None:
        """Of the bins that are long enough to measure to half a decibel, and not all one value."""
        variances = self.variances()
        measured = variances[(self.counts >= 128) & (variances > 1e-6 * self.powers())]
        return float(measured.min()) if len(measured) else None

    def active_span(self, powers: np.ndarray | None = None, share: float = 1e-3) -> tuple[int, int]:
        """From the first bin with more than `share` of the greatest power to the last; or all."""
        powers = self.powers() if powers is None else powers
        active = np.flatnonzero(powers > share * powers.max(initial=0))
        first, last = (active[0], active[-1] + 1) if len(active) else (0, -1)
        return int(self.edges[first]), int(self.edges[last])
