"""Two-Gaussian mixtures by expectation-maximisation (EM), with all starts side by side.

The search runs on z-scores, in float32 and base-2 logarithms. What it finds is scored in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from labeledsim.kernels.compiling import inlined, inner
from labeledsim.kernels.distributions.lanes import (
    LN2,
    WIDTH,
    Lanes,
    exp2,
    highest,
    lane,
    log2,
    maximum,
    minimum,
    spread,
    where,
)
from labeledsim.kernels.distributions.normal import (
    LOG_ROOT_2PI,
    ROUNDING_VARIANCE,
    log_between,
    moments,
)
from labeledsim.kernels.distributions.starts import N_STARTS, windows
from labeledsim.kernels.types import Floats

VARIANCE_FLOOR = 0.01
"""A component's least variance, as a share of the sample's."""
_LEAST_WEIGHT = 1e-6
_MOST_STEPS = 300
_REACH = 30.0
"""A start is given up when this many more steps like its last would not make it matter."""
_NODE = math.sqrt(3 / 20)
"""Three-point Gauss-Legendre integration weighs a bin's centre 8/18, and ± this many bins 5/18."""


class Search(NamedTuple):
    n_starts: int = N_STARTS
    tolerance: float = 1e-6
    """The change in log-likelihood for each trial at which a start has converged."""


class Mixture(NamedTuple):
    """One mixture in numbers, or one in each lane. ``weight`` is that of component a."""

    weight: Lanes
    mean_a: Lanes
    variance_a: Lanes
    mean_b: Lanes
    variance_b: Lanes


class _Sums(NamedTuple):
    """A component's share of the trials, and the sums of their deviations and of the squares."""

    count: Lanes
    first: Lanes
    second: Lanes


@inner
def fit_mixture(
    values: Floats, weights: Floats, binned: bool, search: Search, target: float
) -> tuple[float, Mixture]:
    """Return the log-likelihood and the best mixture of sorted values, lower component first.

    If ``binned``, each value stands for a bin of width 1. The search ends early, with a
    log-likelihood of -inf, once it is clear that ``target`` is out of reach.
    """
    n, mean, variance = moments(values, weights)
    sd = math.sqrt(variance)
    z, shares = np.empty(len(values), np.float32), np.empty(len(values), np.float32)
    for i in range(len(values)):
        z[i], shares[i] = (values[i] - mean) / sd, weights[i]
    step = 1 / sd if binned else 0.0
    floor = max(VARIANCE_FLOOR, ROUNDING_VARIANCE * step**2)
    # Integrating over bins at three points errs a little, so leave room.
    goal = (target + n * (math.log(sd) + LOG_ROOT_2PI)) / LN2 - 0.01 * n * step**2
    weight, a, b = math.nan, (math.nan, math.nan), (math.nan, math.nan)
    for first in range(0, search.n_starts, WIDTH):
        low, high = windows(z, shares, n, step, first, search.n_starts)
        start = _from_windows(z, shares, floor, low, high)
        reached, fit = _climb(z, shares, step, floor, start, search.tolerance * n / LN2, goal)
        at, top = highest(reached)
        if top > goal:
            goal, weight = top, lane(fit.weight, at)
            a = mean + sd * lane(fit.mean_a, at), variance * max(floor, lane(fit.variance_a, at))
            b = mean + sd * lane(fit.mean_b, at), variance * max(floor, lane(fit.variance_b, at))
    best = Mixture(weight, *a, *b) if a[0] <= b[0] else Mixture(1 - weight, *b, *a)
    return -math.inf if math.isnan(weight) else _loglik(values, weights, binned, best), best


@inner
def _loglik(values: Floats, weights: Floats, binned: bool, mixture: Mixture) -> float:
    sd_a, sd_b = math.sqrt(mixture.variance_a), math.sqrt(mixture.variance_b)
    log_a, log_b = math.log(mixture.weight), math.log1p(-mixture.weight)
    if not binned:
        log_a, log_b = log_a - math.log(sd_a) - LOG_ROOT_2PI, log_b - math.log(sd_b) - LOG_ROOT_2PI
    total = 0.0
    for i in range(len(values)):
        z_a, z_b = (values[i] - mixture.mean_a) / sd_a, (values[i] - mixture.mean_b) / sd_b
        if binned:
            a = log_a + log_between(z_a - 0.5 / sd_a, z_a + 0.5 / sd_a)
            b = log_b + log_between(z_b - 0.5 / sd_b, z_b + 0.5 / sd_b)
        else:
            a, b = log_a - z_a * z_a / 2, log_b - z_b * z_b / 2
        total += weights[i] * (max(a, b) + math.log(1 + math.exp(-abs(a - b))))
    return total


@inner
def _climb(
    z: Floats,
    weights: Floats,
    step: float,
    floor: float,
    at: Mixture,
    tolerance: float,
    goal: float,
) -> tuple[Lanes, Mixture]:
    """Run EM with momentum, which restarts when it overshoots, and keep each lane's best."""
    best = last = spread(-1e30)
    kept = previous = at
    streak = last_change = spread(0.0)
    for _ in range(_MOST_STEPS):
        loglik, a, b = _expect_bins(z, weights, step, at) if step else _expect_points(z, at)
        fitted = _maximise(a, b, at.mean_a, at.mean_b, floor)
        kept, best = _either(loglik > best, fitted, kept), maximum(loglik, best)
        change = abs(loglik - last)
        # One small change may be the turning point of an overshoot.
        pace = maximum(change, last_change)
        hopeful = best + _REACH * pace > max(highest(best)[1], goal)
        if not highest(hopeful * (pace > tolerance))[1]:
            break
        streak = where(loglik > last, streak + 1, 0.0)
        at = _beyond(fitted, previous, maximum(streak - 1, 0.0) / (streak + 2), floor)
        previous, last, last_change = fitted, loglik, change
    return best, kept


@inlined
def _expect_points(z: Floats, at: Mixture) -> tuple[Lanes, _Sums, _Sums]:
    peak_a, slope_a = _log_density(at.weight, at.variance_a)
    peak_b, slope_b = _log_density(1 - at.weight, at.variance_b)
    a = b = _no_sums()
    loglik = spread(0.0)
    for first in range(0, len(z), 64):
        # Each factor is at most 2, so one logarithm serves many trials.
        larger, factors = spread(0.0), spread(1.0)
        for value in z[first : first + 64]:
            d_a, d_b = value - at.mean_a, value - at.mean_b
            log_a, log_b = peak_a + slope_a * (d_a * d_a), peak_b + slope_b * (d_b * d_b)
            odds = exp2(minimum(log_a, log_b) - maximum(log_a, log_b))
            share_a = where(log_a > log_b, 1.0, odds) / (1 + odds)
            a = _added(a, share_a, d_a, d_a * d_a)
            b = _added(b, 1 - share_a, d_b, d_b * d_b)
            larger += maximum(log_a, log_b)
            factors *= 1 + odds
        loglik += larger + log2(factors)
    return loglik, a, b


@inlined
def _expect_bins(
    z: Floats, weights: Floats, step: float, at: Mixture
) -> tuple[Lanes, _Sums, _Sums]:
    peak_a, slope_a = _log_density(at.weight, at.variance_a)
    peak_b, slope_b = _log_density(1 - at.weight, at.variance_b)
    node = spread(_NODE * step)
    side_a, side_b = 5 / 18 * exp2(slope_a * node * node), 5 / 18 * exp2(slope_b * node * node)
    a = b = _no_sums()
    loglik = spread(0.0)
    for i in range(len(z)):
        d_a, d_b = z[i] - at.mean_a, z[i] - at.mean_b
        log_a, log_b = peak_a + slope_a * (d_a * d_a), peak_b + slope_b * (d_b * d_b)
        odds = exp2(minimum(log_a, log_b) - maximum(log_a, log_b))
        centre_a, centre_b = where(log_a > log_b, 1.0, odds), where(log_a > log_b, odds, 1.0)
        bin_a, bin_b = _over_bin(d_a, node, slope_a, side_a), _over_bin(d_b, node, slope_b, side_b)
        total = centre_a * bin_a.count + centre_b * bin_b.count
        scale = weights[i] / total
        a, b = _merged(a, scale * centre_a, bin_a), _merged(b, scale * centre_b, bin_b)
        loglik += weights[i] * (maximum(log_a, log_b) + log2(total))
    return loglik, a, b


@inlined
def _over_bin(d: Lanes, node: Lanes, slope: Lanes, side: Lanes) -> _Sums:
    """Average a density and its moments over a bin, relative to the density at the bin's centre."""
    tilt = exp2(minimum(maximum(2 * slope * node * d, -25.0), 25.0))
    above, below = side * tilt, side / tilt
    mass, lean = 8 / 18 + above + below, node * (above - below)
    first = mass * d + lean
    return _Sums(mass, first, d * (first + lean) + node * node * (above + below))


@inlined
def _log_density(weight: Lanes, variance: Lanes) -> tuple[Lanes, Lanes]:
    """Return a component's log-density at its mean, and its slope in the squared deviation."""
    return 0.5 * log2(weight * weight / variance), (-0.5 / LN2) / variance


@inner
def _from_windows(z: Floats, weights: Floats, floor: float, low: Lanes, high: Lanes) -> Mixture:
    a = b = _no_sums()
    rank = zero = spread(0.0)
    for i in range(len(z)):
        inside = maximum(minimum(high, rank + weights[i]) - maximum(low, rank), 0.0)
        value = spread(z[i])
        a = _added(a, inside, value, value * value)
        b = _added(b, weights[i] - inside, value, value * value)
        rank += weights[i]
    return _maximise(a, b, zero, zero, floor)


@inlined
def _maximise(a: _Sums, b: _Sums, about_a: Lanes, about_b: Lanes, floor: float) -> Mixture:
    count_a, count_b = maximum(a.count, _LEAST_WEIGHT), maximum(b.count, _LEAST_WEIGHT)
    move_a, move_b = a.first / count_a, b.first / count_b
    return Mixture(
        _as_weight(count_a / (count_a + count_b)),
        about_a + move_a,
        maximum(a.second / count_a - move_a * move_a, floor),
        about_b + move_b,
        maximum(b.second / count_b - move_b * move_b, floor),
    )


@inlined
def _beyond(now: Mixture, before: Mixture, momentum: Lanes, floor: float) -> Mixture:
    return Mixture(
        _as_weight(_further(now.weight, before.weight, momentum)),
        now.mean_a + momentum * (now.mean_a - before.mean_a),
        maximum(_further(now.variance_a, before.variance_a, momentum), floor),
        now.mean_b + momentum * (now.mean_b - before.mean_b),
        maximum(_further(now.variance_b, before.variance_b, momentum), floor),
    )


@inlined
def _further(now: Lanes, before: Lanes, momentum: Lanes) -> Lanes:
    """Extrapolate a positive number, but never to less than half."""
    return maximum(now + momentum * (now - before), 0.5 * now)


@inlined
def _as_weight(share: Lanes) -> Lanes:
    return minimum(maximum(share, _LEAST_WEIGHT), 1 - _LEAST_WEIGHT)


@inlined
def _either(mask: Lanes, yes: Mixture, no: Mixture) -> Mixture:
    return Mixture(
        where(mask, yes.weight, no.weight),
        where(mask, yes.mean_a, no.mean_a),
        where(mask, yes.variance_a, no.variance_a),
        where(mask, yes.mean_b, no.mean_b),
        where(mask, yes.variance_b, no.variance_b),
    )


@inlined
def _no_sums() -> _Sums:
    return _Sums(spread(0.0), spread(0.0), spread(0.0))


@inlined
def _added(sums: _Sums, share: Lanes, first: Lanes, second: Lanes) -> _Sums:
    return _Sums(sums.count + share, sums.first + share * first, sums.second + share * second)


@inlined
def _merged(sums: _Sums, scale: Lanes, more: _Sums) -> _Sums:
    return _Sums(
        sums.count + scale * more.count,
        sums.first + scale * more.first,
        sums.second + scale * more.second,
    )
