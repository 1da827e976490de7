"""Speed measurements, for `fdsic bench`."""
