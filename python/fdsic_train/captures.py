"""A folder of the user's captures, split by time and by device so that nothing leaks."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from fdsic_core.errors import InputError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import active_power, choose_stride
from fdsic_core.measurement.levels import finite, survey
from fdsic_core.recordings import Recording, open_pair
from fdsic_core.recordings.capture_set import find_pairs, stated

PARTS = {"train": (0.0, 0.6), "val": (0.6, 0.8), "test": (0.8, 1.0)}
SHORTEST = 4096
SURVEY = 1 << 20  # samples of the training part that set a capture's level and stride
ATTEMPTS = 200  # at finding a span in which tx is active and everything is finite
PROBE, REACH = 1 << 14, 1 << 21  # samples: of rx, and of tx on each side of it


@dataclass(frozen=True)
class Capture:
    name: str
    device: str
    tx: Recording
    rx: Recording
    delay: int  # rx[n] holds tx[n - delay]
    tx_rms: float
    stride: int
    margin: int  # of tx, on each side of a span

    def limits(self, part: str) -> tuple[int, int]:
        """In rx samples. The gaps keep even the parts' transmit windows apart."""
        first, last = _overlap(self.tx, self.rx, self.delay)
        start, stop = (first + int(edge * (last - first)) for edge in PARTS[part])
        return start + self.margin, stop - self.margin

    def room(self, part: str) -> int:
        start, stop = self.limits(part)
        return stop - start

    def span(self, rng: np.random.Generator, length: int, part: str) -> tuple[np.ndarray, ...]:
        """Aligned tx (length + 2·margin,) and rx (length,), both over the RMS of active tx."""
        (first, last), margin = self.limits(part), self.margin
        for start in rng.integers(first, last - length, ATTEMPTS, endpoint=True):
            tx = self.tx.read(int(start) - self.delay - margin, length + 2 * margin) / self.tx_rms
            rx = self.rx.read(int(start), length) / self.tx_rms
            if np.isfinite(tx).all() and np.isfinite(rx).all() and rx.any() and np.std(tx) > 0.3:
                return tx, rx
        raise InputError(
            f"{self.name}: its {part} part has no {length} samples in a row that are finite and "
            "in which tx is on. Remove it from the folder."
        )


@dataclass(frozen=True)
class Captures:
    """Samples stay on disk, so a folder may be any size."""

    all: list[Capture]

    def choose(self, rng: np.random.Generator, count: int, length: int, part: str) -> list[Capture]:
        """Every capture that has room counts the same, whatever its length."""
        roomy = [capture for capture in self.all if capture.room(part) >= length]
        if not roomy:
            needed = (length + 2 * self.all[0].margin) / (PARTS[part][1] - PARTS[part][0])
            raise InputError(f"The captures are too short: record at least {needed:,.0f} samples.")
        return [roomy[index] for index in rng.integers(len(roomy), size=count)]

    def draw(
        self, rng: np.random.Generator, batch: int, length: int, part: str = "train"
    ) -> tuple[np.ndarray, np.ndarray]:
        """tx (batch, length + 2·margin) at unit active power, and rx (batch, length)."""
        spans = [c.span(rng, length, part) for c in self.choose(rng, batch, length, part)]
        tx, rx = map(np.stack, zip(*spans, strict=True))
        return tx, rx


def load_captures(
    folder: Path | str, hold_out: Collection[str] = (), margin: int = DEFAULT_SHAPE.margin
) -> Captures:
    """Every pair of recordings under `folder`, but for those of the devices in `hold_out`."""
    folder = Path(folder)
    pairs = [(tx, rx, _device(folder, rx)) for tx, rx in find_pairs(folder)]
    devices = sorted({device for *_, device in pairs})
    if unknown := set(hold_out) - set(devices):
        raise InputError(f"No device is named {min(unknown)!r}. There are: {', '.join(devices)}.")
    if set(hold_out) == set(devices):
        raise InputError("Every device is held out, which leaves nothing to train on.")
    return Captures([_open(folder, *pair, margin) for pair in pairs if pair[2] not in hold_out])


def _device(folder: Path, rx: Path) -> str:
    """What the capture app recorded, or else the name of the folder that the capture is in."""
    if (device := stated(rx, "device")) is not None:
        return str(device)
    return rx.relative_to(folder).parts[0] if rx.parent != folder else folder.resolve().name


def _open(folder: Path, tx_path: Path, rx_path: Path, device: str, margin: int) -> Capture:
    pair = open_pair(tx_path, rx_path)
    tx, rx = pair.tx, pair.rx
    if min(tx.length, rx.length) < SHORTEST:
        raise InputError(f"{rx_path} is too short: a capture needs {SHORTEST} samples.")
    if (delay := _delay(tx, rx)) is None:
        raise InputError(
            f"{rx_path} does not follow its tx. `fdsic inspect --tx {tx_path} --rx {rx_path}` "
            "says why."
        )
    first, last = _overlap(tx, rx, delay)
    if last - first < SHORTEST:
        raise InputError(f"{rx_path} shares fewer than {SHORTEST} samples with its tx.")
    sent = finite(tx.read(first - delay, min(SURVEY, int(PARTS["train"][1] * (last - first)))))
    if not sent.any():
        raise InputError(f"{tx_path} starts with too long a silence. Cut that off both recordings.")
    name, level = str(rx_path.relative_to(folder)), active_power(sent) ** 0.5
    return Capture(name, device, tx, rx, delay, level, choose_stride(sent), margin)


def _delay(tx: Recording, rx: Recording) -> int | None:
    """A plain correlation: training installs without the compiled blocks and their search.

    None unless tx explains a twentieth of rx, with a phase that holds still.
    """
    from scipy.signal import oaconvolve

    start = min(survey(rx).loud_at, max(rx.length - PROBE, 0))
    y = finite(rx.read(start, PROBE))
    y -= y.mean()
    for reach in (REACH // 32, REACH):
        first = max(start - reach, 0)
        x = finite(tx.read(first, start - first + len(y) + reach))
        if not x.any():
            continue
        power = np.abs(oaconvolve(x.conj(), y[::-1])) ** 2
        delays = start - first + len(y) - 1 - np.arange(len(power))
        ties = np.flatnonzero(power >= 0.98 * power.max())  # of a tx that repeats
        delay = int(min(delays[ties], key=abs))
        sent = finite(tx.padded(start - delay, len(y)))
        product = (y * sent.conj())[sent != 0]
        early, late = (half.sum() for half in np.array_split(product, 2))
        coherent = abs(early + late) ** 2 > 0.05 * np.vdot(sent, sent).real * np.vdot(y, y).real
        if coherent and abs(np.angle(late * early.conjugate())) < 0.5:
            return delay
    return None


def _overlap(tx: Recording, rx: Recording, delay: int) -> tuple[int, int]:
    return max(delay, 0), min(rx.length, tx.length + delay)
