"""Find impulses, and bursts from the remote end, in the rough fit's residual."""

import numpy as np

from fdsic_core.prior.rough_fit import BLOCK, Residual, block_sums

IMPULSE = 40  # times the typical residual power
BURST = 8  # times that of the quieter blocks


def reject(
    residual: Residual, x: np.ndarray, usable: np.ndarray, count: int
) -> tuple[np.ndarray, float]:
    """The rows free of impulses and bursts, and the mean power of the bursts. x has no margins."""
    drive = np.abs(x)
    drive *= drive
    rows = np.maximum(block_sums(usable.astype(np.float32)), 1)
    level = block_sums(drive * usable) / rows
    active = level >= 0.2 * np.average(level, weights=level + 1e-30)
    # A fit is at its worst on tx's peaks, which are no outliers, and are the rows it needs most.
    excess = np.maximum(drive, 1, out=drive)
    np.divide(residual.power, excess * excess, out=excess)
    excess *= usable
    least = 1e-6 * residual.energy / count + 1e-9
    step = len(usable) // 4096 * 2 + 1
    sample = residual.power[::step][(usable & active.repeat(BLOCK)[: len(usable)])[::step]]
    if not sample.size:
        return usable, 0.0
    impulse = excess > IMPULSE * max(np.median(sample) / np.log(2), least)
    trusted = usable & ~impulse
    if np.count_nonzero(active) < 8:
        return trusted, 0.0
    loudness = block_sums(excess * trusted) / rows
    struck = block_sums(impulse.astype(np.float32)) > rows / 8
    calm = loudness[active & ~struck]
    loud = struck | (loudness > BURST * max(np.quantile(calm, 0.15) if calm.size else 0, least))
    in_burst = loud.repeat(BLOCK)[: len(usable)] & usable
    if not (trusted & ~in_burst).any():
        return trusted, 0.0
    lasting = loud.mean() > 0.05
    burst_energy = float(residual.power.sum(where=in_burst, dtype=float)) if lasting else 0.0
    return trusted & ~in_burst, burst_energy / np.count_nonzero(usable)
