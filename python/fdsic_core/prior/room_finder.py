"""The `room` kind at run time: one receiver's windows in, each transmitter's share of rx out."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import fft

from fdsic_core import model_file
from fdsic_core.errors import InputError
from fdsic_core.filters.echoes import AFTER, BEFORE, Echoes
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import Window, active_power
from fdsic_core.prior import checks, cleaning, outliers, rough_fit
from fdsic_core.room import radio, rounds
from fdsic_core.room.scene import Scene

FEWEST_ROWS, MOST_ROWS = 48, 4096  # that a solve takes from one window
REMEMBERED = 8192  # samples of tx, in the windows that are solved together
PASSES = 3  # each of which leaves out the outliers that the last one showed
# In samples: how far out the short filter can hold an echo, and its distortion too.
LINEAR_REACH, DISTORTION_REACH = 26, 5.5
WORST_ERROR = 0.05  # of the interference; an estimate that is less sure may be chance
GOOD_ENOUGH = 0.02  # of the noise: a smaller error is not worth another solve
CHANCE = 9  # samples' worth of the residual, which a fit can gain by luck
_CHUNK = 1 << 15


@dataclass(frozen=True)
class Share:
    """One transmitter's part of an estimate, in the stream's own units."""

    whole: Echoes
    far: Echoes | None  # only the echoes that the short filter would miss
    dc: complex  # its part of the receiver's, as the error is of the estimate's
    error: float
    noise: float

    def scaled(self, gain: complex, shift: complex) -> "Share":
        whole, far = self.whole.scaled(gain), self.far and self.far.scaled(gain)
        return replace(self, whole=whole, far=far, dc=self.dc + shift)


class Fit(NamedTuple):
    shares: list[Share | None]  # None for a transmitter that was not heard
    rows: np.ndarray  # of the window, that bear it out
    residual: float  # expected on new samples
    leverage: float = 0.0  # its degrees of freedom for each row
    is_plain: bool = False  # whether it leaves what looks like a receiver's own noise
    remembers: bool = False  # whether earlier windows took part
    is_doubted: bool = False  # whether it is an earlier estimate, which leaves more than it did


class _Piece(NamedTuple):
    tx: np.ndarray  # (transmitters, BEFORE + n + AFTER) finite
    rx: np.ndarray  # (n,) NaN where it is of no use
    first: int = 0  # its place in its window

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.rx))


class RoomFinder:
    """While the room stays as it was, its windows are solved together, so that they add up."""

    def __init__(self, model: model_file.Model | None = None) -> None:
        self._model = model or model_file.load(model_file.SHIPPED / "room.onnx", "room")
        if self._model.session.get_inputs()[0].shape[-1] not in (rounds.FEATURES, None):
            raise InputError(f"{self._model.path} reads other features than this gr-fdsic gives.")
        self.restore([])

    def restore(self, shares: Sequence[Share | None]) -> None:
        self._shares = list(shares)
        self._pieces: list[_Piece] = []  # that the estimate came from
        self._waiting: list[_Piece] = []  # each too short to solve alone

    def fit(self, windows: Sequence[Window]) -> Fit | None:
        """A window for each transmitter, all of the same rx. None if they show no room."""
        piece, powers = _cut(windows)
        if not len(piece.rows) or not any(powers):
            return None
        if any(len(old.tx) != len(powers) for old in self._pieces + self._waiting):
            self.restore([])
        carried, pieces = self._carry(piece, powers)
        fit = carried
        if not pieces:
            piece, fresh = self._screen(piece, powers)
            if fresh and not (carried and carried.residual < fresh.residual):
                fit, pieces = fresh, [piece]
            joined = _latest([*self._companions(piece), piece])
            if len(joined) > 1 and (together := self._join(joined, powers, fit)):
                fit, pieces = together, joined
            elif len(piece.rows) < FEWEST_ROWS:
                self._waiting = joined
        elif (
            carried and len(pieces) > 1 and _error(carried.shares) > GOOD_ENOUGH * carried.residual
        ):
            powers = [share.whole.tx_power if share else 0.0 for share in carried.shares]
            if solved := self._solve(pieces, powers):
                fit = solved[0]._replace(remembers=True)
        # A doubt is not kept, since its cause may be a remote station that failed to pause.
        if fit and not fit.is_doubted:
            self._shares, self._pieces, self._waiting = fit.shares, pieces, []
        return fit and fit._replace(rows=piece.first + piece.rows)

    def _carry(self, piece: _Piece, powers: list[float]) -> tuple[Fit | None, list[_Piece]]:
        """The last estimate at this window's gain; and all the pieces, if nothing else changed."""
        shares, rows = self._shares, piece.rows
        if len(shares) != len(powers) or len(rows) < 8:
            return None, []
        known = [(share, tx) for share, tx in zip(shares, piece.tx, strict=True) if share]
        if not known or any(
            power and not (share and 0.2 < power / share.whole.tx_power < 5)
            for share, power in zip(shares, powers, strict=True)
        ):
            return None, []
        y = sum(share.whole.predict(tx)[BEFORE + rows] for share, tx in known)
        dc, noise, error = sum(share.dc for share, _ in known), known[0][0].noise, _error(shares)
        columns, left = np.stack([y, np.ones(len(rows))], axis=1), piece.rx[rows] - y - dc
        change = np.linalg.lstsq(columns, left, rcond=None)[0]
        residual = float(np.mean(abs(left - columns @ change) ** 2)) * len(rows) / (len(rows) - 2)
        if residual > 0.5 * np.var(piece.rx[rows]) and residual > 2 * noise:
            return None, []
        if np.sum(abs(columns @ change) ** 2) < CHANCE * residual:
            change[:] = 0
        gain, shift = 1 + change[0], change[1]
        shares = [share and share.scaled(gain, shift / len(known)) for share in shares]
        if not noise / 2 < residual < (1 + 3 / math.sqrt(len(rows))) * (noise + 1.5 * error):
            doubt = max(residual - noise, error) / len(known)
            shares = [share and replace(share, error=doubt) for share in shares]
            return Fit(shares, rows, residual, 2 / len(rows), is_doubted=True), []
        earlier = [p._replace(rx=gain * (p.rx - dc) + dc + shift) for p in self._pieces]
        # Without the samples that the estimate came from, a new solve would know less than it.
        pieces = _latest([*earlier, piece]) if earlier else []
        return Fit(shares, rows, noise + error, remembers=True), pieces

    def _companions(self, piece: _Piece) -> list[_Piece]:
        """Earlier pieces that may be of the same room, although they could not predict this one."""
        if len(piece.rows) < FEWEST_ROWS:
            return self._waiting
        return self._pieces if self._pieces and _has_hopped(self._pieces[-1], piece) else []

    def _join(self, pieces: list[_Piece], powers: list[float], rival: Fit | None) -> Fit | None:
        """One room for them all, if that fits the last as well as its rival does."""
        if not (solved := self._solve(pieces, powers)):
            return None
        (fit, residual), count = solved, len(pieces[-1].rows)
        power = np.var(np.concatenate([p.rx[p.rows] for p in pieces]))
        if _error(fit.shares) > WORST_ERROR * (power - fit.residual):
            return None
        left = max(power * np.mean(abs(residual[-count:]) ** 2), fit.residual)
        if rival and left > (1 + 3 / math.sqrt(count)) * rival.residual:
            return None
        return fit._replace(remembers=True)

    def _screen(self, piece: _Piece, powers: list[float]) -> tuple[_Piece, Fit | None]:
        """Solves one piece, without its impulses and the remote station's bursts."""
        drive = np.sqrt(
            np.mean(
                [
                    abs(x[BEFORE:-AFTER]) ** 2 / p
                    for x, p in zip(piece.tx, powers, strict=True)
                    if p
                ],
                0,
            )
        )
        for attempt in range(PASSES):
            usable, count = np.isfinite(piece.rx), len(piece.rows)
            if not (solved := self._solve([piece], powers)):
                return piece, None
            fit, power = solved[0], np.zeros(len(usable), np.float32)
            power[usable] = abs(solved[1]) ** 2
            energy = count * max(1 - float(power.sum()) / count, 0)
            residual = rough_fit.Residual(power, np.zeros(0), np.zeros(0), energy, 1.0)
            trusted = outliers.reject(residual, drive, usable, count)[0]
            if attempt == PASSES - 1 or power[~trusted].sum() < 0.2 * power.sum():
                break
            piece = piece._replace(rx=np.where(trusted, piece.rx, np.nan))
        interference = np.var(piece.rx[usable]) - fit.residual
        return piece, fit if _error(fit.shares) < WORST_ERROR * interference else None

    def _solve(self, pieces: list[_Piece], powers: list[float]) -> tuple[Fit, np.ndarray] | None:
        """The estimate, and its residual over rx's deviation."""
        heard = np.flatnonzero(powers)
        starts = np.cumsum([0, *(p.tx.shape[1] for p in pieces)])
        rows = np.concatenate([at + BEFORE + p.rows for at, p in zip(starts, pieces, strict=False)])
        rx = np.concatenate([p.rx[p.rows] for p in pieces])
        if len(rows) < FEWEST_ROWS or not 0 < (unit := float(rx.std())) < math.inf:
            return None
        x = np.zeros((len(heard), fft.next_fast_len(int(starts[-1]), real=True)), np.complex64)
        x[:, : starts[-1]] = np.hstack([p.tx[heard] for p in pieces]) / np.sqrt(powers)[heard, None]
        scene = Scene(x, rows, (rx / unit).astype(np.complex64))
        try:
            best = rounds.search(scene, self._read)
        except np.linalg.LinAlgError:
            return None
        room, error, noise = best.room, best.error * unit**2, best.noise * unit**2
        for weights in room.radios:
            weights[radio.CURVE] = radio.tamed(weights[radio.CURVE], 0.03 * best.error / len(heard))
        shares: list[Share | None] = [None] * len(powers)
        for index, a in enumerate(heard):
            far = _far(scene, best, index)
            shares[a] = Share(
                scene.filter(room, index, best.paths[index].total, powers[a], unit),
                None if far is None else scene.filter(room, index, far, powers[a], unit),
                complex(room.receiver[1]) * unit / len(heard),
                error / len(heard),
                noise,
            )
        return Fit(
            shares, rows, best.residual_power * unit**2, best.leverage, best.is_plain
        ), best.residual

    def _read(self, tokens: dict[str, np.ndarray]) -> rounds.Answer:
        inputs = {name: value[None] for name, value in tokens.items()}
        return rounds.Answer(
            *(v[0] for v in self._model.session.run(rounds.Answer._fields, inputs))
        )


def heard(echoes: Echoes, window: Window, start: int = 0, stop: int | None = None) -> np.ndarray:
    """What they put into those rows of the window, in the stream's own units."""
    stop = len(window.rx) if stop is None else stop
    out = np.empty(stop - start, np.complex64)
    for first in range(start, stop, _CHUNK):
        tx = _finite(window.tx_around(first, min(first + _CHUNK, stop)), echoes.tx_power)
        out[first - start :][:_CHUNK] = echoes.predict(tx)[BEFORE:-AFTER]
    return out


def _far(scene: Scene, result: rounds.Result, index: int) -> np.ndarray | None:
    """The response of the echoes that the short filter would miss, if they exceed the error."""
    room, point = result.room, result.points[index]
    distortion = float(np.sum(abs(room.radios[index, radio.CURVE]) ** 2))
    for reach, missed in ((DISTORTION_REACH, distortion), (LINEAR_REACH, 1.0)):
        far = room._replace(weights=room.weights.copy())
        far.gains[abs(room.delay) < reach] = 0
        response = scene.channel(far, point) * point.response
        if missed * scene.power(index, response) > min(result.error, result.noise) / 2:
            return response
    return None


def _latest(pieces: list[_Piece]) -> list[_Piece]:
    """As many as are remembered."""
    sizes = np.cumsum([piece.tx.shape[1] for piece in reversed(pieces)])
    return pieces[-np.count_nonzero(sizes <= REMEMBERED) :]


def _has_hopped(old: _Piece, new: _Piece) -> bool:
    """Whether the centre of a tx's band has moved by more than its RMS width."""
    # The correlation of neighbouring samples turns with the centre, and shrinks with the width.
    before, after = (
        np.sum(x[:, 1:] * x[:, :-1].conj(), 1) / (np.sum(abs(x[:, 1:]) ** 2, 1) + 1e-30)
        for x in (old.tx[:, BEFORE:-AFTER], new.tx[:, BEFORE:-AFTER])
    )
    return bool(np.any(abs(after - before) ** 2 > 1 - abs(before) ** 2))


def _finite(tx: np.ndarray, power: float) -> np.ndarray:
    return np.where(abs(tx) < 1e3 * power**0.5, tx, 0).astype(np.complex64, copy=False)


def _error(shares: Sequence[Share | None]) -> float:
    return sum(share.error for share in shares if share)


def _cut(windows: Sequence[Window]) -> tuple[_Piece, list[float]]:
    """The rows to solve, and each transmitter's usual power, or 0 if it is idle in them."""
    first = _busiest(windows)
    last = min(first + MOST_ROWS, len(windows[0].rx))
    rx = windows[0].rx[first:last].astype(complex) * windows[0].alpha
    rows, powers = [], []
    for window in windows:
        tx, usual = window.tx_around(first, last), window.tx_power
        if (
            len(rx) >= MOST_ROWS // 2
            and (own := active_power(tx[BEFORE:-AFTER])) > checks.IDLE * usual
        ):
            usual = own  # tx's history is slow to follow a step
        rows.append(_finite(tx, usual))
        level = float(np.mean(abs(rows[-1][BEFORE:-AFTER]) ** 2))
        powers.append(usual if 0 < checks.IDLE * usual < level < math.inf else 0.0)
        margin = DEFAULT_SHAPE.margin
        part = replace(window, tx=tx[BEFORE - margin : margin - AFTER], rx=window.rx[first:last])
        usable = np.zeros(len(rx), bool)
        with contextlib.suppress(NoFilterError):  # the short filter's model will say why
            usable = cleaning.clean(DEFAULT_SHAPE, part, usual)[2] if powers[-1] else ~usable
        rx[~usable] = np.nan
    return _Piece(np.array(rows), rx, first), powers


def _busiest(windows: Sequence[Window]) -> int:
    """Where the latest MOST_ROWS rows begin in which tx is nearly at its most active."""
    length, block = len(windows[0].rx), MOST_ROWS // 8
    if length <= MOST_ROWS:
        return 0
    spare, scores = length % block, []
    for window in windows:
        active = abs(window.tx[window.margin + spare :][: length - spare : 8]) ** 2
        active = (active > checks.IDLE * window.tx_power) & np.isfinite(window.rx[spare::8])
        counts = active.reshape(length // block, -1).sum(axis=1)
        scores.append(np.sqrt(np.convolve(counts, np.ones(8), "valid")))
    score = np.sum(scores, axis=0)
    return spare + block * int(np.flatnonzero(score >= 0.9 * score.max())[-1])
