"""P-values from the draws of a null, and for many tests at once."""

import numpy as np

from labeledsim.kernels.types import Floats


def p_above(null: Floats, observed: Floats) -> Floats:
    """Return how often a draw (first axis) is at least what was observed, itself counted as one.

    A draw that falls short only by rounding, relative to ``observed``, is a tie.
    """
    ties = 2.0**-36 * np.abs(observed)
    share: Floats = (1 + np.sum(null >= observed - ties, axis=0)) / (1 + len(null))
    return share


def holm(p: Floats) -> Floats:
    """Adjust p-values for testing them all, however they depend on each other. NaN is no test."""
    order, adjusted = np.argsort(p), np.empty_like(p)
    left = np.count_nonzero(~np.isnan(p)) - np.arange(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * left)
    return adjusted.clip(max=1)
