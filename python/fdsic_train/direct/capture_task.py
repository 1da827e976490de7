"""Episodes from the user's own captures."""

from dataclasses import dataclass

import numpy as np
from fdsic_core.paper.compiling import evident_dc
from fdsic_core.paper.tokens import tap_windows
from fdsic_core.signals.impairments import phasor

from fdsic_train.captures import Captures
from fdsic_train.direct.episodes import Episodes

QUERY_SPAN = 256  # after the context


@dataclass(frozen=True)
class CaptureTask:
    captures: Captures
    part: str
    first_lag: int
    taps: int
    stride: bool = True

    def draw(self, rng: np.random.Generator, batch: int, examples: int, queries: int) -> Episodes:
        after = self.taps + QUERY_SPAN
        rows = []
        for capture in self.captures.choose(rng, batch, examples + after, self.part):
            widest = (capture.room(self.part) - after) // examples
            stride = min(capture.stride, widest) if self.stride else 1
            length = examples * stride + after
            tx, rx = capture.span(rng, length, self.part)
            # As the calibrator does, so that training sees what cancelling will.
            rx = rx - evident_dc(tx[capture.margin : -capture.margin], rx)
            later = rng.integers(length - QUERY_SPAN, length, queries)
            at = np.concatenate([stride * np.arange(examples), later])
            rows.append((tap_windows(tx, at + capture.margin, self.first_lag, self.taps), rx[at]))
        windows, rx = map(np.stack, zip(*rows, strict=True))
        if self.part == "train":
            # Turning both is the same radio but for its image's phase, and is a new set of tokens:
            # without it a network learns a short capture by heart.
            turn = phasor(rng.uniform(0, 2 * np.pi, (batch, 1)))
            windows, rx = windows * turn[..., None], rx * turn
        k = examples
        return Episodes(windows[:, :k], rx[:, :k], windows[:, k:], rx[:, k:], rx[:, k:])
