"""Two-Gaussian mixtures by expectation-maximisation (EM), with all starts side by side.

The search runs on z-scores, in float32 and base-2 logarithms. What it finds is scored in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from labeledsim.kernels.compiling import inlined, inner
from labeledsim.kernels.noise.distributions.lanes import (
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
from labeledsim.kernels.noise.distributions.normal import (
    LOG_ROOT_2PI,
    ROUNDING_VARIANCE,
    log_between,
    moments,
)
from labeledsim.kernels.noise.distributions.starts import N_STARTS, windows
from labeledsim.kernels.types import Floats

VARIANCE_FLOOR = 0.01
"""A component's least variance, as a share of the sample's."""
_LEAST_WEIGHT = 1e-6
_MOST_STEPS = 300
_REACH = 15.0
"""A start is given up when this many more steps like its last would not make it matter."""
_NODE, _NODE_WEIGHTS = 0.219099713, (0.186144991, 0.253246387, 0.153681117)
"""Points at 0, ±1 and ±2 nodes from a bin's centre integrate polynomials of degree 7 exactly.

Even spacing lets one exponential serve them all.
"""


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

    mass: Lanes
    first: Lanes
    second: Lanes


class _Floor(NamedTuple):
    """A component's least variance, which rises with its mean from ``least`` to ``most``.

    Counts need not be wider than Poisson's. Otherwise no component could hold the zeros alone.
    """

    least: float
    most: float
    zero: float
    step: float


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
    least = ROUNDING_VARIANCE * step**2 if binned else VARIANCE_FLOOR
    floor = _Floor(least, VARIANCE_FLOOR, -mean / sd, step)
    # Integrating over bins at a few points errs a little, so leave room.
    goal = (target + n * (math.log(sd) + LOG_ROOT_2PI)) / LN2 - 1e-3 * n * step**2
    weight, a, b = math.nan, (math.nan, math.nan), (math.nan, math.nan)
    for first in range(0, search.n_starts, WIDTH):
        low, high = windows(z, shares, n, step, first, search.n_starts)
        start = _from_windows(z, shares, floor, low, high)
        reached, fit = _climb(z, shares, step, floor, start, search.tolerance * n / LN2, goal)
        at, top = highest(reached)
        if top > goal:
            goal, weight = top, lane(fit.weight, at)
            a = mean + sd * lane(fit.mean_a, at), variance * lane(fit.variance_a, at)
            b = mean + sd * lane(fit.mean_b, at), variance * lane(fit.variance_b, at)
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
    floor: _Floor,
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
        momentum = maximum(streak - 1, 0.0) / (streak + 2)
        at = _within_bounds(_beyond(fitted, previous, momentum), floor)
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
    sides_a, sides_b = _side_weights(slope_a, node), _side_weights(slope_b, node)
    a = b = _no_sums()
    loglik = spread(0.0)
    for i in range(len(z)):
        d_a, d_b = z[i] - at.mean_a, z[i] - at.mean_b
        log_a, log_b = peak_a + slope_a * (d_a * d_a), peak_b + slope_b * (d_b * d_b)
        odds = exp2(minimum(log_a, log_b) - maximum(log_a, log_b))
        centre_a, centre_b = where(log_a > log_b, 1.0, odds), where(log_a > log_b, odds, 1.0)
        bin_a = _over_bin(d_a, slope_a, node, sides_a)
        bin_b = _over_bin(d_b, slope_b, node, sides_b)
        total = centre_a * bin_a.mass + centre_b * bin_b.mass
        scale = weights[i] / total
        a, b = _merged(a, scale * centre_a, bin_a), _merged(b, scale * centre_b, bin_b)
        loglik += weights[i] * (maximum(log_a, log_b) + log2(total))
    return loglik, a, b


@inlined
def _side_weights(slope: Lanes, node: Lanes) -> tuple[Lanes, Lanes]:
    """Weigh the near and far points of a bin by the curvature of the density."""
    bend = slope * node * node
    return _NODE_WEIGHTS[1] * exp2(bend), _NODE_WEIGHTS[2] * exp2(4 * bend)


@inlined
def _over_bin(d: Lanes, slope: Lanes, node: Lanes, sides: tuple[Lanes, Lanes]) -> _Sums:
    """Average a density and its moments over a bin, relative to the density at the bin's centre."""
    up = exp2(minimum(maximum(2 * slope * node * d, -14.0), 14.0))
    down = 1 / up
    near, far = sides[0] * (up + down), sides[1] * (up * up + down * down)
    mass = _NODE_WEIGHTS[0] + near + far
    lean = node * (up - down) * (sides[0] + 2 * sides[1] * (up + down))
    first = mass * d + lean
    return _Sums(mass, first, d * (first + lean) + node * node * (near + 4 * far))


@inlined
def _log_density(weight: Lanes, variance: Lanes) -> tuple[Lanes, Lanes]:
    """Return a component's log-density at its mean, and its slope in the squared deviation."""
    return 0.5 * log2(weight * weight / variance), (-0.5 / LN2) / variance


@inner
def _from_windows(z: Floats, weights: Floats, floor: _Floor, low: Lanes, high: Lanes) -> Mixture:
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
def _maximise(a: _Sums, b: _Sums, about_a: Lanes, about_b: Lanes, floor: _Floor) -> Mixture:
    mass_a, mass_b = maximum(a.mass, _LEAST_WEIGHT), maximum(b.mass, _LEAST_WEIGHT)
    move_a, move_b = a.first / mass_a, b.first / mass_b
    free = Mixture(
        mass_a / (mass_a + mass_b),
        about_a + move_a,
        a.second / mass_a - move_a * move_a,
        about_b + move_b,
        b.second / mass_b - move_b * move_b,
    )
    return _within_bounds(free, floor)


@inlined
def _beyond(now: Mixture, before: Mixture, momentum: Lanes) -> Mixture:
    return Mixture(
        _further(now.weight, before.weight, momentum),
        now.mean_a + momentum * (now.mean_a - before.mean_a),
        _further(now.variance_a, before.variance_a, momentum),
        now.mean_b + momentum * (now.mean_b - before.mean_b),
        _further(now.variance_b, before.variance_b, momentum),
    )


@inlined
def _further(now: Lanes, before: Lanes, momentum: Lanes) -> Lanes:
    """Extrapolate a positive number, but never to less than half."""
    return maximum(now + momentum * (now - before), 0.5 * now)


@inlined
def _within_bounds(free: Mixture, floor: _Floor) -> Mixture:
    return Mixture(
        minimum(maximum(free.weight, _LEAST_WEIGHT), 1 - _LEAST_WEIGHT),
        free.mean_a,
        maximum(free.variance_a, _least_variance(free.mean_a, floor)),
        free.mean_b,
        maximum(free.variance_b, _least_variance(free.mean_b, floor)),
    )


@inlined
def _least_variance(mean: Lanes, floor: _Floor) -> Lanes:
    return maximum(minimum((mean - floor.zero) * floor.step, floor.most), floor.least)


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
    return _Sums(sums.mass + share, sums.first + share * first, sums.second + share * second)


@inlined
def _merged(sums: _Sums, scale: Lanes, more: _Sums) -> _Sums:
    return _Sums(
        sums.mass + scale * more.mass,
        sums.first + scale * more.first,
        sums.second + scale * more.second,
    )
