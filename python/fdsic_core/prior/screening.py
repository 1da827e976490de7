"""Choose the samples of a window that deserve belief, and gather their statistics.

A quick least-squares pilot fit shows what the Gaussian model of the solve would be misled by:
impulses, bursts from the remote end, and a phase that turns across the window.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.linalg import lapack

from fdsic_core.filters.basis import MARGIN, SIZE
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.window import Window
from fdsic_core.prior import coordinates as co
from fdsic_core.prior import gram
from fdsic_core.prior.solve import MOST_ROWS
from fdsic_core.signals.impairments import phasor

BLOCK = 64  # rows whose residual power and phase are judged together
PASSES = 5
IMPULSE = 40  # times the typical residual power
BURST = 8  # times that of the quieter blocks
FASTEST_TURN = 1e-3  # radians a sample: 4 kHz at 25 MS/s
TRAINED_LENGTH = 1024  # up to here, the transformer has learned to allow for coloured noise
_KEPT_SIGNALS = 1 << 18  # longer windows form their branch signals again for each pass
# The order in which a short window's pilot fit takes up the features.
_RANK = np.append(np.abs(co.LAGS[:-1]) * np.where(co.BRANCH_OF, 3, 1) + 1.2 * co.BRANCH_OF, -1)
_PILOT_ORDER = np.argsort(_RANK, kind="stable")


@dataclass(frozen=True)
class Screened:
    x: np.ndarray  # unit-power tx, with its margins; of a long window, the middle
    data: np.ndarray  # in the basis: columns (SIZE + 1, count), or their Gram matrix
    count: int
    examples: np.ndarray  # columns
    unit: complex  # rx in the stream's own units, over rx here
    colour: float  # how many of these samples are worth one with white noise
    pilot_misfit: float  # the pilot fit's residual power over its prediction's; long windows only
    burst_power: float  # what the bursts that were left out add to the mean residual

    @property
    def is_gram(self) -> bool:
        return self.count > MOST_ROWS


@dataclass(frozen=True)
class _Residual:
    power: np.ndarray  # (n,)
    match: np.ndarray  # (blocks,) Σ conj(prediction)·rx over kept rows, without DC
    sums: np.ndarray  # (blocks,) Σ prediction over kept rows
    energy: float  # of the prediction over kept rows
    colour: float


def screen(window: Window, tx_power: float, image: complex = 0j) -> Screened:
    x, rx, usable, unit = _clean(window, tx_power)
    for start in range(0, len(x) if image else 0, gram.CHUNK):
        x[start : start + gram.CHUNK] += image * x[start : start + gram.CHUNK].conj()
    kept_pieces = list(gram.pieces(x)) if len(rx) <= _KEPT_SIGNALS else None
    keep, colour, misfit, burst_power = usable, 1.0, np.inf, 0.0
    for attempt in range(PASSES):
        count = int(np.count_nonzero(keep))
        data = _gather(kept_pieces or gram.pieces(x), rx, keep, count)
        if count < 16 or attempt == PASSES - 1:
            break
        residual = _residual(kept_pieces or gram.pieces(x), rx, keep, _pilot(data, count))
        colour = float(np.clip(residual.colour, 1, max(1, count / TRAINED_LENGTH)))
        left = float(residual.power.sum(where=keep, dtype=float))
        misfit = left / (residual.energy + 1e-30)
        if rate := _turn_rate(residual, left, count):
            _turn_back(rx, rate, residual, complex(rx.sum(where=keep, dtype=complex)), count)
            continue
        trusted, bursts = _trust(residual, x, usable, count)
        removed = float(residual.power.sum(where=keep & ~trusted, dtype=float))
        if removed < 0.2 * left and np.count_nonzero(trusted) < 1.2 * count:
            break
        keep, burst_power = trusted, bursts
        del residual
    examples = _examples(x, rx, keep, window.examples, kept_pieces)
    middle = x[max(0, len(x) // 2 - 2048) :][:4096].copy()
    return Screened(middle, data, count, examples, unit * window.alpha, colour, misfit, burst_power)


def _clean(window: Window, tx_power: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Finite complex64 tx and rx near unit power, the rows that can be used, and rx's unit."""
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
        usable &= ~gram.widen(~gram.widen(~zero, 4), 4)
    if broken.any():
        x[broken] = 0
        for reach in (MARGIN, 8, 0):  # the far taps are small, so a short window risks them
            spared = usable & ~gram.widen(broken, reach)[MARGIN:-MARGIN]
            if 2 * np.count_nonzero(spared) >= np.count_nonzero(usable):
                break
        usable = spared
    if not x[MARGIN:-MARGIN].any():
        raise NoFilterError("tx is silent during the calibration")
    _drop_cut_end(x, rx, usable)
    _drop_cut_end(x[::-1], rx[::-1], usable[::-1])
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


def _drop_cut_end(x: np.ndarray, rx: np.ndarray, usable: np.ndarray) -> None:
    """Leading zeros in tx may be where its recording was cut, while the radio was already on."""
    if x[0] != 0:
        return
    first = int(np.argmax(x != 0)) - MARGIN
    before, after = rx[: max(first - 8, 0)], rx[max(first, 0) :][:4096]
    if len(before) >= 4 and np.var(before[-4096:]) < 1e-3 * np.var(after):
        return  # it really was off
    usable[: max(0, first + min(co.REACH, (len(rx) - first) // 4))] = False


def _gather(
    pieces: Iterable[tuple[slice, np.ndarray]], rx: np.ndarray, keep: np.ndarray, count: int
) -> np.ndarray:
    if count <= MOST_ROWS:
        return np.hstack([gram.columns(s, rx[at], np.flatnonzero(keep[at])) for at, s in pieces])
    # Correlations are formed in float32, where a strong DC would drown the rest.
    dc = complex(rx.sum(where=keep, dtype=complex)) / count
    total = sum(gram.gram(signals, rx[at] - dc, keep[at]) for at, signals in pieces)
    assert isinstance(total, np.ndarray)
    total[:, -1] += dc * total[:, -2].copy()
    total[-1] += dc.conjugate() * total[-2]
    return total


def _pilot(data: np.ndarray, count: int) -> np.ndarray:
    chosen = np.append(_PILOT_ORDER[: min(count // 4, 24 + count // 20)], SIZE)
    normal = data[np.ix_(chosen, chosen)] if count > MOST_ROWS else gram.outer(data[chosen])
    matrix = normal[:-1, :-1] + np.diag(1e-6 * normal.diagonal()[:-1] + 1e-9)
    coefficients = np.zeros(SIZE, np.complex64)
    coefficients[chosen[:-1]] = lapack.zposv(matrix, normal[:-1, -1])[1]
    return coefficients


def _residual(
    pieces: Iterable[tuple[slice, np.ndarray]], rx: np.ndarray, keep: np.ndarray, taps: np.ndarray
) -> _Residual:
    power = np.empty(len(rx), np.float32)
    match, sums = np.zeros((2, -(-len(rx) // BLOCK)), complex)
    energy, spectra = 0.0, np.zeros((2, BLOCK))
    for at, signals in pieces:
        prediction = gram.predict(signals, taps)
        error = rx[at] - taps[-1] - prediction
        power[at] = error.real**2 + error.imag**2
        if len(rx) >= TRAINED_LENGTH:
            prediction *= keep[at]
            blocks = slice(at.start // BLOCK, -(-at.stop // BLOCK))
            match[blocks] = _block_sums(prediction.conj() * (rx[at] - taps[-1]))
            sums[blocks] = _block_sums(prediction)
            energy += float(np.vdot(prediction, prediction).real)
            both = np.stack([prediction, error * keep[at]])[:, : len(error) // BLOCK * BLOCK]
            frames = both.reshape(2, -1, BLOCK)[:, :: len(error) // 2048 + 1]
            spectra += np.sum(abs(fft.fft(frames)) ** 2, axis=1)
    # Noise that shares the interference's band is denser there than its power suggests.
    colour = BLOCK * (spectra[0] @ spectra[1]) / (spectra.sum(axis=1).prod() + 1e-300)
    return _Residual(power, match, sums, energy, colour)


def _block_sums(values: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.arange(0, len(values), BLOCK))


def _turn_rate(residual: _Residual, left: float, count: int) -> float:
    """Radians a sample by which rx turns against the fit, or 0 if removing that gains little."""
    match = residual.match
    if count < TRAINED_LENGTH or not match.any():
        return 0.0
    rates = 2 * np.pi * fft.fftfreq(size := fft.next_fast_len(8 * len(match)))
    rate = rates[np.argmax(abs(fft.fft(match, size)) * (abs(rates) <= FASTEST_TURN * BLOCK))]
    weight = abs(match)
    time = np.arange(len(match)) - np.average(np.arange(len(match)), weights=weight)
    for _ in range(3):
        turned = match * phasor(-rate * time)
        rate += np.imag(turned @ time * np.exp(-1j * np.angle(turned.sum()))) / (
            weight @ time**2 + 1e-300
        )
    gained = (abs(match @ phasor(-rate * time)) ** 2 - abs(match.sum()) ** 2) / residual.energy
    worthwhile = gained > left * max(0.01, 25 * max(residual.colour, 1) / count)
    return float(rate) / BLOCK if worthwhile else 0.0


def _turn_back(
    rx: np.ndarray, rate: float, residual: _Residual, total: complex, count: int
) -> None:
    """Give every sample the phase that the last one has. Receiver DC does not turn."""
    turn = phasor(rate * BLOCK * np.arange(len(residual.match)))
    gain = np.vdot(turn, residual.match) / residual.energy
    dc = complex(total - gain * (turn @ residual.sums)) / count
    for start in range(0, len(rx), gram.CHUNK):
        part = rx[start : start + gram.CHUNK]
        part[:] = (part - dc) * phasor(rate * (len(rx) - start - np.arange(len(part)))) + dc


def _trust(
    residual: _Residual, x: np.ndarray, usable: np.ndarray, count: int
) -> tuple[np.ndarray, float]:
    """The rows free of impulses and bursts, and the mean power of the bursts."""
    drive = np.abs(x[MARGIN:-MARGIN])
    drive *= drive
    rows = np.maximum(_block_sums(usable.astype(np.float32)), 1)
    level = _block_sums(drive * usable) / rows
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
    loudness = _block_sums(excess * trusted) / rows
    struck = _block_sums(impulse.astype(np.float32)) > rows / 8
    calm = loudness[active & ~struck]
    loud = struck | (loudness > BURST * max(np.quantile(calm, 0.15) if calm.size else 0, least))
    in_burst = loud.repeat(BLOCK)[: len(usable)] & usable
    if not (trusted & ~in_burst).any():
        return trusted, 0.0
    lasting = loud.mean() > 0.05
    burst_energy = float(residual.power.sum(where=in_burst, dtype=float)) if lasting else 0.0
    return trusted & ~in_burst, burst_energy / np.count_nonzero(usable)


def _examples(
    x: np.ndarray,
    rx: np.ndarray,
    keep: np.ndarray,
    wanted: np.ndarray,
    pieces: list[tuple[slice, np.ndarray]] | None,
) -> np.ndarray:
    wanted = np.asarray(wanted, np.intp)
    if not (rows := wanted[keep[wanted]]).size:
        rows = np.array([np.argmax(keep)])
    return np.hstack(
        [
            gram.columns(signals, rx[at], rows[(at.start <= rows) & (rows < at.stop)] - at.start)
            for at, signals in pieces or gram.pieces(x)
        ]
    )
