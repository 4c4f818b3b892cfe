"""Residuals of counts that are standard normal if the model is right (Dunn and Smyth, 1996).

A count less its prediction is still a count, only smeared, and its clumps would pass for a mixture.
"""

import numpy as np
from scipy import special

from labeledsim.kernels.noise.seeding import own_generator
from labeledsim.kernels.types import Floats

_LEAST_RATE = 0.1
"""As a share of the stimulus's mean. A linear prediction can fall below zero."""
_FINEST = 2.0**-53


def quantile_residuals(counts: Floats, means: Floats, shared: Floats, seed: int) -> Floats:
    """Return a z-score drawn from within each count's own range of quantiles.

    A count is expected at its stimulus's mean, plus the fluctuation that is ``shared``.
    """
    rates = np.maximum(means + shared, _LEAST_RATE * means)
    dispersion = np.sum((counts - rates) ** 2 - counts) / (rates @ rates)
    below, up_to = _cumulative(np.stack([counts - 1, counts]), rates, dispersion)
    quantiles = below + own_generator(seed, counts).random(len(counts)) * (up_to - below)
    return np.asarray(special.ndtri(quantiles.clip(_FINEST, 1 - _FINEST)))


def _cumulative(counts: Floats, rates: Floats, dispersion: float) -> Floats:
    """Return the chance of at most each count, with a variance of rate + dispersion · rate².

    That is a negative binomial or, for counts more regular than Poisson's, a binomial.
    """
    # Poisson's distribution is the limit of both, and this close to it they are the same.
    size = 1 / max(abs(dispersion), 1e-8)
    if dispersion >= 0:
        chances = special.betainc(size, counts + 1, size / (size + rates))
    else:
        size = max(round(size), float(counts.max()))
        inside = special.betainc(size - counts, counts + 1, np.maximum(1 - rates / size, 0))
        chances = np.where(counts < size, inside, 1)
    return np.where(counts < 0, 0, chances)
