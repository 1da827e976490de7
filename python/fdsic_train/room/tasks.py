"""Training tasks: a window of a record, and the error of an estimate over the whole of it."""

import numpy as np
from fdsic_core.filters.echoes import AFTER, BEFORE, EARLY_TAPS, TAPS
from fdsic_core.room import radio
from fdsic_core.room.rounds import Search
from fdsic_core.room.scene import Scene
from scipy import fft

from fdsic_train.room.family import Record


class Task:
    def __init__(self, record: Record, rng: np.random.Generator, length: int) -> None:
        samples, size = len(record.noise), fft.next_fast_len(BEFORE + length + AFTER, real=True)
        starts = rng.integers(samples, size=4)
        rows = (starts[:, None] + np.arange(length)) % samples
        best = int(np.argmax(np.mean(abs(record.tx[0, rows]) ** 2, axis=1) > 0.02))  # not a gap
        x = record.tx[:, (starts[best] - BEFORE + np.arange(size)) % samples]
        rx = (record.interference + record.noise)[rows[best]]
        unit = float(rx.std())
        self.search = Search(Scene(x, BEFORE + np.arange(length), rx / unit))
        self.noise = float(np.mean(abs(record.noise) ** 2)) / unit**2
        self._truth = record.interference / unit
        self._amplifiers = [
            radio.Amplifier(tx, image) for tx, image in zip(record.tx, record.images, strict=True)
        ]

    def error(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Of the last round's estimate; and its gradient for the log variances and the means."""
        search, band = self.search, radio.band_of(len(self._truth))
        room, own_band = search.estimate, search.scene.band
        sent = [
            amplifier.send(w) for amplifier, w in zip(self._amplifiers, room.radios, strict=True)
        ]
        totals = [
            _regridded(path.total * own_band.phases[0], own_band, band) / band.phases[0].real
            for path in search.paths
        ]
        spectrum = np.sum([s * total for (s, _), total in zip(sent, totals, strict=True)], 0)
        heard, (image, dc) = fft.ifft(band.fold(spectrum)), room.receiver.astype(np.complex64)
        miss = heard + image * heard.conj() + dc - self._truth

        # The error's gradient for a weight is 2·mean(conj(its column)·miss).
        gradient = room._replace(weights=np.zeros_like(room.weights))
        gradient.receiver[:] = heard.conj() @ miss.conj(), miss.sum().conj()
        back = band.unfold(fft.fft(miss + image * miss.conj(), norm="forward")).conj()
        for a, (own, point) in enumerate(zip(gradient.radios, search.points, strict=True)):
            own[radio.AMPLIFIER] = sent[a][1] @ (back * totals[a])
            through = _regridded((back * sent[a][0] / band.phases[0].real).conj(), band, own_band)
            through = through.conj() * own_band.phases[0] * (band.size / own_band.size)
            own[radio.RESPONSE] = own_band.modes @ (through * point.channel)
            through *= point.response
            gradient.gains[point.echoes, 0] = point.delays @ through
            gradient.gains[point.echoes, 1] = point.delays @ (through * point.slope)
        pull = 2 / len(miss) * gradient.weights.conj().ravel().view(float)

        posterior = self.search.posterior
        spread = np.sqrt(posterior.prior.variance)
        by_mean = posterior.root @ (pull * spread) @ posterior.root / spread
        by_variance = by_mean * (posterior.mean - posterior.prior.mean)
        return float(np.mean(abs(miss) ** 2)), by_variance.reshape(-1, 4), by_mean.reshape(-1, 4)


def _regridded(response: np.ndarray, old: radio.Band, new: radio.Band) -> np.ndarray:
    """The same filter taps, at the frequencies of another band."""
    wide, taps = np.zeros(2 * old.size, np.complex64), np.zeros(2 * new.size, np.complex64)
    wide[old.bins] = response
    lags = np.arange(2 * TAPS) - 2 * EARLY_TAPS
    taps[lags] = fft.ifft(wide, overwrite_x=True)[lags]
    return fft.fft(taps, overwrite_x=True)[new.bins]
