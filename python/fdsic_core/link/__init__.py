"""A simulated full-duplex link, and a USRP around it."""

from fdsic_core.link.simulation import (
    BLOCK,
    Echo,
    Link,
    LinkStream,
    Simulation,
    cancellation_db,
    noise_rise_db,
    simulate,
)
from fdsic_core.measurement.power import power_db

__all__ = [
    "BLOCK",
    "Echo",
    "Link",
    "LinkStream",
    "Simulation",
    "cancellation_db",
    "noise_rise_db",
    "power_db",
    "simulate",
]
