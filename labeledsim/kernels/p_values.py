"""The p-value of a test that draws from its null."""

import numpy as np

from labeledsim.kernels.types import Floats


def p_above(null: Floats, observed: Floats) -> Floats:
    """Return how often a draw (first axis) is at least what was observed, itself counted as one.

    A draw that falls short only by rounding, relative to ``observed``, is a tie.
    """
    ties = 2.0**-36 * np.abs(observed)
    share: Floats = (1 + np.sum(null >= observed - ties, axis=0)) / (1 + len(null))
    return share
