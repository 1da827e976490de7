"""The canceller's mathematics and file formats. Imports neither GNU Radio nor torch."""
