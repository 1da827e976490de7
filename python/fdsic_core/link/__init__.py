"""A simulated full-duplex link, and a USRP around it."""

from fdsic_core.link.parameters import Link
from fdsic_core.link.propagation import BLOCK
from fdsic_core.link.scenes import SCENES, Echo
from fdsic_core.link.simulation import (
    LinkStream,
    Simulation,
    cancellation_db,
    noise_rise_db,
    simulate,
)
from fdsic_core.measurement.power import power_db

__all__ = [
    "BLOCK",
    "SCENES",
    "Echo",
    "Link",
    "LinkStream",
    "Simulation",
    "cancellation_db",
    "noise_rise_db",
    "power_db",
    "simulate",
]
