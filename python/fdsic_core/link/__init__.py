"""A simulated full-duplex link, and a USRP around it."""

from fdsic_core.link.simulation import (
    BLOCK,
    Echo,
    Link,
    LinkStream,
    Simulation,
    cancellation_db,
    noise_rise_db,
    power_db,
    simulate,
)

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
