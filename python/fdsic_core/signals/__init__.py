"""Test signals, and what a radio does to a signal."""
