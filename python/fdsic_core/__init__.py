"""The canceller's mathematics and file formats. Imports neither GNU Radio nor torch."""

__version__ = "0.2.1"
