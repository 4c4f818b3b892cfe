"""Fit a mixture of two Gaussians: search from every start, and score the winner in float64."""

import math
from typing import NamedTuple

import numpy as np

from labeledsim.kernels.compiling import inner
from labeledsim.kernels.noise.distributions.normal import (
    LOG_ROOT_2PI,
    ROUNDING_VARIANCE,
    log_between,
    moments,
)
from labeledsim.kernels.noise.distributions.search import STATE, Floor, Mixture, climb
from labeledsim.kernels.noise.distributions.starts import N_STARTS, window
from labeledsim.kernels.noise.distributions.vectorised import LN2, WIDTH
from labeledsim.kernels.types import Floats

_VARIANCE_FLOOR = 0.01
"""A component's least variance, as a share of the sample's."""
_TOLERANCE = 1e-6
"""The change in log-likelihood for each trial at which a start has converged."""


class Search(NamedTuple):
    n_starts: int = N_STARTS
    most_steps: int = 300
    binned: bool = False
    """Whether each value stands for a bin of width 1."""


QUICK = Search(WIDTH, 5)
"""For the test of continuous samples. It only has to treat the data and the draws alike."""
BINNED = Search(WIDTH, binned=True)
"""Bins leave few places for a clump, so one round of starts is enough."""


@inner
def fit_mixture(
    values: Floats, weights: Floats, search: Search, target: float
) -> tuple[float, Mixture]:
    """Return the log-likelihood and the best mixture of sorted values, lower component first.

    The search ends early, with -inf, once it is clear that ``target`` is out of reach.
    """
    n, mean, variance = moments(values, weights)
    sd, binned = math.sqrt(variance), search.binned
    z, shares = np.empty(len(values), np.float32), np.empty(len(values), np.float32)
    for i in range(len(values)):
        z[i], shares[i] = (values[i] - mean) / sd, weights[i]
    step = 1 / sd if binned else 0.0
    least = ROUNDING_VARIANCE * step**2 if binned else _VARIANCE_FLOOR
    single = np.float32
    floor = Floor(single(least), single(_VARIANCE_FLOOR), single(-mean / sd), single(step))
    # Integrating over bins at a few points errs a little, so leave room.
    goal = (target + n * (math.log(sd) + LOG_ROOT_2PI)) / LN2 - 1e-3 * n * step**2
    weight, a, b = math.nan, (math.nan, math.nan), (math.nan, math.nan)
    states, close = np.zeros(1, STATE), _TOLERANCE * n / LN2
    for first in range(0, search.n_starts, WIDTH):
        count = min(WIDTH, search.n_starts - first)
        for k in range(count):
            states[0].low[k], states[0].high[k] = window(z, shares, n, step, first + k)
        reached, fit = climb(states, count, z, shares, floor, search.most_steps, close, goal)
        if reached > goal:
            goal, weight = reached, fit.weight
            a = mean + sd * fit.mean_a, variance * fit.variance_a
            b = mean + sd * fit.mean_b, variance * fit.variance_b
    best = Mixture(weight, *a, *b) if a[0] <= b[0] else Mixture(1 - weight, *b, *a)
    return -math.inf if math.isnan(weight) else _loglik(values, weights, binned, best), best


@inner
def _loglik(values: Floats, weights: Floats, binned: bool, mixture: Mixture) -> float:
    sd_a, sd_b = math.sqrt(mixture.variance_a), math.sqrt(mixture.variance_b)
    log_a, log_b = math.log(mixture.weight), math.log1p(-mixture.weight)
    if not binned:
        log_a, log_b = log_a - math.log(sd_a) - LOG_ROOT_2PI, log_b - math.log(sd_b) - LOG_ROOT_2PI
    total, factor = 0.0, 1.0
    for i in range(len(values)):
        z_a, z_b = (values[i] - mixture.mean_a) / sd_a, (values[i] - mixture.mean_b) / sd_b
        if binned:
            a = log_a + log_between(z_a - 0.5 / sd_a, z_a + 0.5 / sd_a)
            b = log_b + log_between(z_b - 0.5 / sd_b, z_b + 0.5 / sd_b)
        else:
            a, b = log_a - z_a * z_a / 2, log_b - z_b * z_b / 2
        total += weights[i] * max(a, b)
        both = 1 + math.exp(-abs(a - b))
        if weights[i] == 1 and factor < 1e300:  # One logarithm then serves many trials.
            factor *= both
        else:
            total += weights[i] * math.log(both)
    return total + math.log(factor)
