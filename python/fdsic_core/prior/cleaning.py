"""Scale a window, and mark the samples that are broken, clipped, filled in or cut off."""

import numpy as np

from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import Shape
from fdsic_core.filters.window import Window
from fdsic_core.prior.gram import widen


def clean(
    shape: Shape, window: Window, tx_power: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Finite complex64 tx and rx near unit power, the rows that can be used, and rx's unit."""
    margin = shape.margin
    with np.errstate(all="ignore"):
        # Before 2.0.2, numpy rounds the product or magnitude of a strided complex array by where
        # the result is allocated. Copying such operands keeps the output the same from run to run.
        size = np.abs(window.rx[:: len(window.rx) // 4096 * 2 + 1].copy())
        if not (size := size[np.isfinite(size) & (size > 0)]).size:
            size = np.abs(window.rx[np.isfinite(window.rx) & (window.rx != 0)])
        if not size.size:
            raise NoFilterError("rx is silent or not finite during the calibration")
        if len(size) > 1 and np.ptp(size) == 0 and not np.diff(window.rx).any():
            raise NoFilterError("rx is constant during the calibration")
        unit = float(np.partition(size, k := len(size) * 3 // 4)[k])
        x = (window.tx * tx_power**-0.5).astype(np.complex64, copy=False)
        rx = (window.rx / unit).astype(np.complex64, copy=False)
        broken, usable = ~(np.abs(x) < 1e3), np.abs(rx) < 1e7
    rx[~usable] = 0
    _drop_clipped(rx, window.alpha, usable)
    if (zero := rx == 0).any():  # samples that a driver filled in
        usable &= ~widen(~widen(~zero, 4), 4)
    if broken.any():
        x[broken] = 0
        for reach in (margin, 8, 0):  # the far taps are small, so a short window risks them
            spared = usable & ~widen(broken, reach)[margin:-margin]
            if 2 * np.count_nonzero(spared) >= np.count_nonzero(usable):
                break
        usable = spared
    if not x[margin:-margin].any():
        raise NoFilterError("tx is silent during the calibration")
    _drop_cut_end(shape, x, rx, usable)
    _drop_cut_end(shape, x[::-1], rx[::-1], usable[::-1])
    if not usable.any():
        raise NoFilterError("no sample of the calibration has both a finite tx and a finite rx")
    return x, rx, usable, unit


def _drop_clipped(rx: np.ndarray, alpha: complex, usable: np.ndarray) -> None:
    """A converter's rail shows as a largest I or Q value that comes up again and again."""
    parts = (rx * complex(np.exp(1j * np.angle(alpha)))).view(np.float32)
    np.abs(parts, out=parts)
    at_rail = np.flatnonzero(parts > (1 - 2e-6) * parts.max())
    if 3 <= len(at_rail) < 0.5 * np.count_nonzero(usable):
        usable[at_rail // 2] = False


def _drop_cut_end(shape: Shape, x: np.ndarray, rx: np.ndarray, usable: np.ndarray) -> None:
    """Leading zeros in tx may be where its recording was cut, while the radio was already on."""
    if x[0] != 0:
        return
    first = int(np.argmax(x != 0)) - shape.margin
    before, after = rx[: max(first - 8, 0)], rx[max(first, 0) :][:4096]
    if len(before) >= 4 and np.var(before[-4096:]) < 1e-3 * np.var(after):
        return  # it really was off
    usable[: max(0, first + min(shape.linear_reach, (len(rx) - first) // 4))] = False
