"""The `prior` kind: a transformer sets a Gaussian prior, and a Bayesian solve gives the filter."""

from fdsic_core.prior.calibrator import PriorCalibrator

__all__ = ["PriorCalibrator"]
