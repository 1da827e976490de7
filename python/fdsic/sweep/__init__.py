"""Cancellation against transmit level, bandwidth or calibration length: `fdsic sweep`."""
