"""Echoes, and the places that they come from."""

from typing import NamedTuple

import numpy as np

GOLDEN_ANGLE = 2.39996

Course = tuple[tuple[float, float], ...]  # (seconds, Doppler in Hz), with the times rising


class Echo(NamedTuple):
    delay: float  # samples after the direct path; negative is before it
    level_db: float  # against the direct path
    phase_rad: float = 0.0
    # A course changes evenly from each point to the next, and starts again after the last.
    doppler_hz: float | Course = 0.0

    def doppler_at(self, seconds: np.ndarray) -> np.ndarray:
        if isinstance(self.doppler_hz, int | float | np.number):
            return np.full(seconds.shape, self.doppler_hz, float)
        times, hertz = np.transpose(self.doppler_hz)
        return np.interp(seconds % times[-1], times, hertz)


def _pacing(doppler_hz: float, seconds: float) -> Course:
    """Goes one way, slows to a stop and waits, then comes back more slowly."""
    shares = ((0, 1), (0.2, 1), (0.3, 0), (0.45, 0), (0.55, -0.6), (0.8, -0.6), (1, 1))
    return tuple((when * seconds, speed * doppler_hz) for when, speed in shares)


def _still(*echoes: tuple[float, float]) -> tuple[Echo, ...]:
    """Steps of the golden angle, so that no two have the same phase."""
    return tuple(Echo(*echo, GOLDEN_ANGLE * k % (2 * np.pi)) for k, echo in enumerate(echoes, 1))


# What each place adds to the radio's own echoes. A sample at 25 MS/s is 12 m of path, and at
# 2.4 GHz each metre a second is up to 16 Hz of Doppler.
SCENES: dict[str, tuple[Echo, ...]] = {
    "cable": (),
    # Walls, and three people walking
    "room": (
        *_still((2.6, -16), (5.8, -19), (8.3, -23), (12.1, -24), (15.6, -29), (19.9, -30)),
        *_still((24.4, -35), (29.2, -37), (35.5, -41), (42.7, -44)),
        Echo(1.9, -21, 0.4, _pacing(-14, 5.0)),
        Echo(7.2, -29, 2.9, _pacing(22, 7.0)),
        Echo(19.3, -35, 5.1, _pacing(-36, 3.0)),
    ),
    # Buildings, someone walking past and two cars
    "street": (
        *_still((11.3, -16), (26.8, -19), (43.1, -22), (66.6, -25), (84.2, -28), (109.7, -31)),
        *_still((131.4, -34), (157.9, -38), (183.5, -41), (214.2, -45)),
        Echo(7.6, -25, 0.9, _pacing(-17, 6.0)),
        Echo(54.3, -34, 3.3, _pacing(-180, 11.0)),
        Echo(139.8, -38, 4.6, _pacing(135, 8.0)),
    ),
}
