"""Everything that describes a simulated link."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.link.scenes import SCENES, Echo
from fdsic_core.signals import waveforms
from fdsic_core.signals.impairments import amplitude

MAX_CHANNELS = 8
MAX_DELAY = 1 << 22
MIN_ECHO_DELAY, MAX_ECHO_DELAY = -64, 1024
MAX_CLOCK_OFFSET_PPM = 100
DRIFT_RAD_S = 0.5
DRIFT_DOPPLER_HZ = 5.0


@dataclass(frozen=True)
class Link:
    """The defaults are the reference link. Amplitudes are fractions of full scale."""

    rate_hz: float = 25e6
    seed: int = 0
    # The nominal transmit signal. It sets the path gain, so a louder tx gives a louder rx.
    waveform: str = "gaussian"
    bandwidth: float = 0.65
    tx_rms: float = 0.15  # while it is on
    # Transmitter
    image_db: float | None = -34.0
    tx_noise_db: float | None = None  # white, against the nominal tx
    saturation: float = 0.4
    smoothness: float = 2.0
    am_pm_rad: float = 0.1
    oversample: int = 2
    # Channel
    delay: float = 137.3
    phase_rad: float = 0.7
    echoes: tuple[Echo, ...] = (Echo(1.4, -20.0, 1.0), Echo(3.7, -35.0, -2.0))
    drifting: bool = False  # the phase turns 0.5 rad/s and the last echo gains 5 Hz of Doppler
    # Between the tx and rx oscillators
    frequency_offset_hz: float = 0.0
    phase_noise_deg: float = 0.0  # RMS
    phase_noise_bandwidth_hz: float = 100e3  # flat inside, falling 20 dB a decade outside
    # Receiver
    rx_rms: float = 0.1  # of the interference under the nominal tx
    interference_db: float = 50.0  # that level, above the noise
    remote_db: float | None = None  # above the noise, while it is on
    remote_waveform: str = "gaussian"
    remote_start: int = 0  # the remote end is silent before this sample
    bits: int | None = 16  # of both converters; None for ideal ones that never clip
    # Over the air
    scene: str = "cable"  # or "room" or "street", whose echoes come on top of `echoes`
    clock_offset_ppm: float = 0.0  # rx's sample clock is this much faster, so the delay grows
    tuning_offset_hz: float = 0.0  # tuned digitally; the I/Q image turns at twice this
    rx_dc_db: float | None = None  # above the noise
    # The nominal tx is on for the first `tx_duty` of every `tx_period` samples.
    tx_duty: float = 1.0
    tx_period: int = 10 * waveforms.FRAME
    # The remote station. Its frames and slots arrive `remote_lag` samples after those of tx.
    remote_bandwidth: float | None = None  # None is tx's
    remote_offset_hz: float = 0.0  # of its centre from ours
    remote_duty: float = 1.0
    remote_period: int = 10 * waveforms.FRAME
    remote_lag: int = 0
    # Several antennas. The levels above are those from a transmitter to the receiver beside it.
    tx_channels: int = 1
    rx_channels: int = 1
    cross_db: float = -6.0  # of the paths into the other receivers
    couplers: int = 0  # more receivers, after those: one on each of the first amplifiers
    # Each transmitter and each receiver has half of a path's phase noise power, and all differ.
    separate_oscillators: bool = False
    # The time constant with which each receiver takes out its own DC. An N210's is 0.0105.
    dc_removal_s: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float) and not abs(value) <= (200 if "_db" in name else 1e12):
                raise InputError(f"the link's {name} is out of range: {value}")
        for name in _POSITIVE:
            if getattr(self, name) is not None and getattr(self, name) <= 0:
                raise InputError(f"the link's {name} must be above 0, not {getattr(self, name)}")
        waveforms.check_name(self.waveform)
        waveforms.check_name(self.remote_waveform)
        if self.scene not in SCENES:
            raise InputError(f"unknown scene {self.scene!r}; choose from {', '.join(SCENES)}")
        limits = [
            ("bandwidth", self.bandwidth, 0, 1),
            ("remote_bandwidth", self.remote_bandwidth or 0, 0, 1),
            ("tx_duty", self.tx_duty, 0, 1),
            ("remote_duty", self.remote_duty, 0, 1),
            ("tx_period", self.tx_period, 1, math.inf),
            ("remote_period", self.remote_period, 1, math.inf),
            ("delay", self.delay, 0, MAX_DELAY),
            ("oversample", self.oversample, 2, 16),
            ("bits", 16 if self.bits is None else self.bits, 2, 24),
            ("tx_channels", self.tx_channels, 1, MAX_CHANNELS),
            ("rx_channels", self.rx_channels, 1, MAX_CHANNELS),
            ("couplers", self.couplers, 0, self.tx_channels),
            ("dc_removal_s", self.dc_removal_s or math.inf, 1 / self.rate_hz, math.inf),
            ("seed", self.seed, 0, math.inf),
            (
                "clock_offset_ppm",
                self.clock_offset_ppm,
                -MAX_CLOCK_OFFSET_PPM,
                MAX_CLOCK_OFFSET_PPM,
            ),
            *(("echo delay", echo[0], MIN_ECHO_DELAY, MAX_ECHO_DELAY) for echo in self.echoes),
        ]
        for name, value, low, high in limits:
            if not low <= value <= high:
                raise InputError(f"the link's {name} must be from {low} to {high}, not {value}")
        for echo in self.echoes:
            _check_doppler(Echo(*echo))

    @property
    def paths(self) -> list[Echo]:
        """The direct path, then the echoes, then the scene's."""
        return [Echo(0.0, 0.0), *(Echo(*echo) for echo in self.echoes), *SCENES[self.scene]]

    @property
    def receivers(self) -> int:
        return self.rx_channels + self.couplers

    @property
    def noise_power(self) -> float:
        return (self.rx_rms / amplitude(self.interference_db)) ** 2

    def transmit_signal(self, samples: int) -> np.ndarray:
        """The nominal tx: a row of its own for each transmitter, if there are several."""

        def signal(seed: int) -> np.ndarray:
            tx = self.tx_rms * waveforms.make(self.waveform, samples, self.bandwidth, seed)
            return waveforms.keyed(tx, self.tx_duty, self.tx_period)

        if self.tx_channels == 1:
            return signal(self.seed)
        return np.array([signal(self.seed + 1000 * k) for k in range(self.tx_channels)])


_POSITIVE = [
    "rate_hz",
    "bandwidth",
    "remote_bandwidth",
    "tx_rms",
    "rx_rms",
    "saturation",
    "smoothness",
    "phase_noise_bandwidth_hz",
    "dc_removal_s",
]


def _check_doppler(echo: Echo) -> None:
    try:
        course = np.asarray(echo.doppler_hz, float)
        valid = np.isfinite(course).all()
        if course.ndim:
            times, _ = course.T
            valid &= times[-1] > 0 and all(a <= b for a, b in itertools.pairwise(times))
    except (TypeError, ValueError, IndexError):
        valid = np.False_
    if not valid:
        raise InputError(
            "an echo's Doppler must be a number of Hz, or pairs of (seconds, Hz) with the times "
            f"rising, not {echo.doppler_hz}"
        )
