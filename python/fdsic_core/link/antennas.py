"""From a link with several channels to the path between each transmitter and each receiver."""

import dataclasses
import math

from fdsic_core.link.parameters import Link
from fdsic_core.link.scenes import GOLDEN_ANGLE, Echo
from fdsic_core.signals.impairments import amplitude

ANTENNA_SPACING = 0.3  # samples of delay
COUPLER_GAIN_DB = 8.0  # over the interference, which leaves the converter 12 dB of headroom
COUPLER_LEAD = 1.5  # samples by which it is heard before the interference


def path(link: Link, transmitter: int, receiver: int) -> Link | None:
    """A one-channel link with that path's gain, delay and echoes. None if there is no path."""
    if receiver >= link.rx_channels:
        return _coupler(link) if receiver - link.rx_channels == transmitter else None
    if transmitter == receiver == 0:
        return link
    number = transmitter + link.tx_channels * receiver
    apart = abs(transmitter - receiver)

    def turned(phase_rad: float, echo: int) -> float:
        return (phase_rad + GOLDEN_ANGLE * number * (echo + 1) ** 2) % (2 * math.pi)

    return dataclasses.replace(
        link,
        rx_rms=link.rx_rms * amplitude(link.cross_db if apart else 0),
        delay=link.delay + ANTENNA_SPACING * apart,
        phase_rad=turned(link.phase_rad, 0),
        echoes=tuple(
            echo._replace(phase_rad=turned(echo.phase_rad, k))
            for k, echo in enumerate(link.paths[1:], 1)
        ),
        scene="cable",
    )


def _coupler(link: Link) -> Link:
    return dataclasses.replace(
        link,
        rx_rms=link.rx_rms * amplitude(COUPLER_GAIN_DB),
        delay=max(link.delay - COUPLER_LEAD, 0),
        echoes=(Echo(1.4, -40.0),),
        scene="cable",
        drifting=False,
    )
