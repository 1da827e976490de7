"""The classical cancellers that the paper compares against."""
