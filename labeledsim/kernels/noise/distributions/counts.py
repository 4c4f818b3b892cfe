"""Fits to counts. Every family gives a probability to the same bins, from k - ½ to k + ½."""

import math

import numpy as np

from labeledsim.kernels.compiling import compiled, inner
from labeledsim.kernels.noise.distributions.families import (
    FIT_SIZE,
    GAUSSIAN,
    LOGNORMAL,
    MIXTURE,
    POISSON,
)
from labeledsim.kernels.noise.distributions.mixture import BINNED, fit_mixture
from labeledsim.kernels.noise.distributions.normal import (
    ROUNDING_VARIANCE,
    fit_intervals,
    log_between,
    moments,
)
from labeledsim.kernels.noise.distributions.search import Mixture
from labeledsim.kernels.types import Floats

_LOG_OF_ZERO = -1e4
"""Stands for -inf, which would turn a density of zero times the edge into NaN."""


@compiled
def fit_counts(family: int, samples: Floats) -> Floats:
    """Return (sample, fit) for the sorted rows of ``samples``."""
    fits = np.zeros((len(samples), FIT_SIZE))
    for at in range(len(samples)):
        values, weights = histogram(samples[at])
        single = family if family != MIXTURE else GAUSSIAN
        fits[at, 0], fits[at, 1], fits[at, 2] = fit_single(single, values, weights)
        if family == MIXTURE:
            loglik, mixture = fit_mixture(values, weights, BINNED, -math.inf)
            if loglik > fits[at, 0]:
                fits[at, 0] = loglik
            else:  # The search crawls towards two equal components, and stops short.
                mean, variance = fits[at, 1], fits[at, 2] ** 2
                mixture = Mixture(0.5, mean, variance, mean, variance)
            for number, parameter in enumerate(mixture):
                fits[at, 1 + number] = parameter
    return fits


@inner
def histogram(sample: Floats) -> tuple[Floats, Floats]:
    """Return the distinct values of a sorted sample, and how often each occurs."""
    values, weights, size = np.empty(len(sample)), np.zeros(len(sample)), 0
    for value in sample:
        size += size == 0 or value != values[size - 1]
        values[size - 1] = value
        weights[size - 1] += 1
    return values[:size], weights[:size]


@inner
def fit_single(family: int, values: Floats, weights: Floats) -> tuple[float, float, float]:
    """Return the log-likelihood and two parameters of any family but the mixture."""
    _, mean, variance = moments(values, weights)
    if family in (GAUSSIAN, LOGNORMAL):
        low, high = np.empty(len(values)), np.empty(len(values))
        for i, count in enumerate(values):
            low[i], high[i] = _edge(family, count - 0.5), _edge(family, count + 0.5)
        least_sd = math.sqrt(ROUNDING_VARIANCE)
        if family == GAUSSIAN:
            sd = math.sqrt(max(variance - ROUNDING_VARIANCE, 0.0))
            return fit_intervals(low, high, weights, mean, sd, least_sd)
        centres = np.empty(len(values))
        for i, count in enumerate(values):
            centres[i] = math.log(max(count, 0.25))
        _, mu, spread = moments(centres, weights)
        return fit_intervals(low, high, weights, mu, math.sqrt(spread), least_sd / (mean + 0.5))
    dispersion = 0.0 if family == POISSON else _dispersion(values, weights)
    loglik = 0.0
    for i, count in enumerate(values):
        loglik += weights[i] * log_probability(family, mean, dispersion, count)
    return loglik, mean, dispersion


@inner
def log_probability(family: int, centre: float, spread: float, count: float) -> float:
    """Return the log-probability of a count under the two parameters that ``fit_single`` gives."""
    if family in (GAUSSIAN, LOGNORMAL):
        low, high = _edge(family, count - 0.5), _edge(family, count + 0.5)
        return log_between((low - centre) / spread, (high - centre) / spread)
    common = count * math.log(centre) - math.lgamma(count + 1)
    if spread == 0:
        return common - centre
    size = 1 / spread
    rising = math.lgamma(count + size) - math.lgamma(size) - count * math.log(size)
    return common + rising - (count + size) * math.log1p(centre * spread)


@inner
def _edge(family: int, edge: float) -> float:
    """Map a bin's edge to the scale on which the family is normal."""
    if family == GAUSSIAN:
        return edge
    return math.log(edge) if edge > 0 else _LOG_OF_ZERO


@inner
def _dispersion(values: Floats, weights: Floats) -> float:
    """Return the negative binomial's α, in variance = mean + α · mean², by Newton's method.

    The score has one root if the sample is overdispersed. If not, the best α is Poisson's, 0.
    """
    n, mean, variance = moments(values, weights)
    if variance - mean < 0.5 / n**2:  # For whole numbers the difference is a multiple of 1 / n².
        return 0.0
    alpha, low, high = (variance - mean) / mean**2, 0.0, math.inf
    for _ in range(100):
        x = alpha * mean
        shortfall = (x - math.log1p(x)) / alpha**2
        score, slope = -n * shortfall, n * (2 * shortfall - mean**2 / (1 + x)) / alpha
        above, j = n, 0.0
        for i, count in enumerate(values):
            while j < count:
                term = j / (1 + j * alpha)
                score, slope, j = score + above * term, slope - above * term * term, j + 1
            above -= weights[i]
        if slope < 0 and score * score < -1e-12 * slope:
            break
        low, high = (alpha, high) if score > 0 else (low, alpha)
        alpha -= score / slope
        if not low < alpha < high:
            alpha = min(4 * low, (low + high) / 2) if low else high / 4
    return alpha
