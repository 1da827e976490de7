"""What a calibration yields, and the interface of everything that calibrates."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fdsic_core.filters import basis
from fdsic_core.filters.echoes import Echoes
from fdsic_core.filters.shape import DEFAULT_SHAPE, Shape
from fdsic_core.filters.window import Window


@dataclass(frozen=True)
class Filter:
    """Predicts rx, in its own units (α̂ already multiplied back), from tx."""

    coefficients: np.ndarray  # (shape.size,) complex
    tx_power: float  # the basis sees tx / sqrt(tx_power)
    predicted_residual: float  # expected power of rx − prediction on new samples, noise included
    # The transmitter's I/Q image goes through its amplifier, so the basis is built on
    # tx + image·conj(tx).
    image: complex = 0j
    shape: Shape = DEFAULT_SHAPE
    expected_error: float = 0.0  # the power of its own error on new tx; 0 if a model cannot say
    echoes: Echoes | None = None  # the long part, which adds to the short one above

    def predict(self, tx: np.ndarray) -> np.ndarray:
        """The interference under aligned tx: (n,) → (n,). The plain reference for the kernel."""
        x = np.pad(np.asarray(tx, np.complex128), self.shape.margin) / np.sqrt(self.tx_power)
        x = x + self.image * x.conj()
        out = np.full(len(tx), self.coefficients[-1], np.complex128)
        for branch, signal in enumerate(basis.signals(x)):
            taps = self.coefficients[self.shape.taps(branch)]
            first = self.shape.margin - basis.REACH + self.shape.reaches[branch]
            out += np.convolve(signal, taps)[first : first + len(tx)]
        return out + self.echoes.predict(np.asarray(tx, np.complex128)) if self.echoes else out


class NoFilterError(Exception):
    """The window cannot support a filter, so the old one stays. The message tells the user why."""


class Calibrator(Protocol):
    """Context in, filter out. One instance serves one radio and may remember earlier windows.

    If it has a `prepare()`, that is called once each filter is on its way, for work that can wait.
    """

    def calibrate(self, window: Window) -> Filter:
        """Raises NoFilterError when the window holds too little to learn from."""
        ...

    def forget(self) -> None:
        """Drop whatever earlier windows taught."""
        ...
