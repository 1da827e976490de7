"""The `prior` kind: a transformer sets a Gaussian prior, and a Bayesian solve gives the filter.

The short filter is linear in its coefficients, so a Gaussian prior gives it in closed form.

1. Screen the window, and gather its rows or their Gram matrix.
2. Solve. The prior has a variance for each coefficient, and for further directions that say a
   radio is mostly one amplifier followed by one channel.
3. Read. Each group of variances becomes a token that holds what the solve learned about it. The
   tokens attend to the strided examples and to each other.
4. Revise. The transformer corrects MacKay's evidence update of the variances, and predicts the
   amplifier's compression. Go back to 2.

In a long window plain evidence updates then continue until the fit is as good as least squares, so
the prior gives way to the data even for a radio unlike any in training. `policy.py` counts the
rounds, and `checks.py` withholds a filter that could do harm.
"""

from fdsic_core.prior.calibrator import PriorCalibrator

__all__ = ["PriorCalibrator"]
