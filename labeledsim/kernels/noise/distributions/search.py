"""Expectation-maximisation (EM) for two Gaussians, from several starts side by side.

It runs on z-scores, in float32 and base-2 logarithms. ``k`` is always the number of a start.
"""

from typing import Any, NamedTuple

import numpy as np

from labeledsim.kernels.noise.distributions.vectorised import (
    LN2,
    ONE,
    WIDTH,
    argmax,
    exp2,
    fused,
    log2,
)
from labeledsim.kernels.types import Array, Floats

type Real = Any
"""A float32 in the search, and a float64 outside it."""
type Record = Any
_ZERO, _HALF, _TWO, _FOUR = np.array([0, 0.5, 2, 4], np.float32)
_LEAST_WEIGHT = np.float32(1e-6)
_REACH = np.float32(15)
"""A start is given up when this many more steps like its last would not make it matter."""
_NODE = 0.219099713
_CENTRE, _NEAR, _FAR = np.array([0.186144991, 0.253246387, 0.153681117], np.float32)
"""The weights of points at 0, ±1 and ±2 nodes from a bin's centre.

They integrate polynomials of degree 7 exactly, and even spacing lets one exponential serve all.
"""

_COMPONENT = np.dtype(
    [(name, "f4", WIDTH) for name in ("mean", "previous_mean", "best_mean")]
    + [(name, "f4", WIDTH) for name in ("variance", "previous_variance", "best_variance")]
    + [(name, "f4", WIDTH) for name in ("peak", "slope")]  # Its log-density, a parabola.
    + [(name, "f4", WIDTH) for name in ("near", "far")]  # Weights of a bin's outer points.
    + [(name, "f4", WIDTH) for name in ("mass", "first", "second")]  # Sums of powers of z - mean.
)
STATE = np.dtype(
    [(name, "f4", WIDTH) for name in ("low", "high")]  # The ranks that component a starts with.
    + [(name, "f4", WIDTH) for name in ("weight", "previous_weight", "best_weight")]
    + [(name, "f4", WIDTH) for name in ("loglik", "previous_loglik", "best_loglik")]
    + [(name, "f4", WIDTH) for name in ("factor", "streak", "change", "pace")]
    + [(name, _COMPONENT) for name in ("a", "b")]
)


class Mixture(NamedTuple):
    """Two Gaussians. ``weight`` is that of component a."""

    weight: Real
    mean_a: Real
    variance_a: Real
    mean_b: Real
    variance_b: Real


class Floor(NamedTuple):
    """A component's least variance, which rises with its mean from ``least`` to ``most``.

    Counts need not be wider than Poisson's. Otherwise no component could hold the zeros alone.
    """

    least: Real
    most: Real
    zero: Real
    """The z-score of no counts."""
    step: Real
    """The width of a bin, or 0 for continuous values."""


@fused
def climb(
    states: Array,
    count: int,
    z: Floats,
    weights: Floats,
    floor: Floor,
    most_steps: int,
    close: float,
    goal: float,
) -> tuple[float, Mixture]:
    """Run EM from ``count`` windows of ranks in one ``STATE``, and return the best that it finds.

    It stops when each start gains less than ``close``, or cannot reach the others or ``goal``.
    Most loops run to ``count``: the compiler would unroll, and not vectorise, a loop to ``WIDTH``.
    """
    state, node = states[0], np.float32(_NODE * floor.step)
    _start(state, count, z, weights, floor)
    for _ in range(most_steps):
        for k in range(count):
            state.loglik[k], state.factor[k] = _ZERO, ONE
            _prepare(state.a, k, state.weight[k], node)
            _prepare(state.b, k, ONE - state.weight[k], node)
        if floor.step:
            _expect_bins(state, z, weights, node)
        else:
            _expect_points(state, count, z)
        for k in range(count):
            _advance(state, k, floor)
        top, going = np.float32(goal), False
        for k in range(count):
            top = max(top, state.best_loglik[k])
        for k in range(count):
            pace = state.pace[k]
            going |= (pace > np.float32(close)) & (state.best_loglik[k] + _REACH * pace > top)
        if not going:
            break
    k = argmax(state.best_loglik, count)
    a, b = state.a, state.b
    parts = a.best_mean[k], a.best_variance[k], b.best_mean[k], b.best_variance[k]
    return state.best_loglik[k], Mixture(state.best_weight[k], *parts)


@fused
def _start(state: Record, count: int, z: Floats, weights: Floats, floor: Floor) -> None:
    """Fit component a to each start's window of ranks, and b to the other trials."""
    rank = _ZERO
    for k in range(count):
        state.a.mean[k] = state.b.mean[k] = state.streak[k] = state.change[k] = 0
        state.best_loglik[k] = state.previous_loglik[k] = -1e30
        _clear(state.a, k)
        _clear(state.b, k)
    for i in range(len(z)):
        value, weight = z[i], weights[i]
        for k in range(count):
            inside = max(min(state.high[k], rank + weight) - max(state.low[k], rank), _ZERO)
            _add(state.a, k, inside, (ONE, value, value * value))
            _add(state.b, k, weight - inside, (ONE, value, value * value))
        rank += weight
    for k in range(count):
        _maximise(state, k, floor, _ZERO, np.False_)


@fused
def _prepare(component: Record, k: int, weight: Real, node: Real) -> None:
    _clear(component, k)
    component.peak[k] = _HALF * log2(weight * weight / component.variance[k])
    component.slope[k] = slope = np.float32(-0.5 / LN2) / component.variance[k]
    bend = slope * node * node
    component.near[k], component.far[k] = _NEAR * exp2(bend), _FAR * exp2(_FOUR * bend)


@fused
def _expect_points(state: Record, count: int, z: Floats) -> None:
    for first in range(0, len(z), 64):
        # A trial at most doubles the factor, so one logarithm serves many.
        for k in range(count if first else 0):
            state.loglik[k], state.factor[k] = state.loglik[k] + log2(state.factor[k]), ONE
        for value in z[first : first + 64]:
            for k in range(WIDTH):
                d_a, d_b = value - state.a.mean[k], value - state.b.mean[k]
                larger, a, b = _densities(state, k, d_a, d_b)
                share = a / (a + b)
                _add(state.a, k, share, (ONE, d_a, d_a * d_a))
                _add(state.b, k, ONE - share, (ONE, d_b, d_b * d_b))
                state.loglik[k] += larger
                state.factor[k] *= a + b


@fused
def _expect_bins(state: Record, z: Floats, weights: Floats, node: Real) -> None:
    for i in range(len(z)):
        value, weight = z[i], weights[i]
        for k in range(WIDTH):
            d_a, d_b = value - state.a.mean[k], value - state.b.mean[k]
            larger, a, b = _densities(state, k, d_a, d_b)
            bin_a, bin_b = _over_bin(state.a, k, d_a, node), _over_bin(state.b, k, d_b, node)
            total = a * bin_a[0] + b * bin_b[0]
            _add(state.a, k, weight / total * a, bin_a)
            _add(state.b, k, weight / total * b, bin_b)
            state.loglik[k] += weight * (larger + log2(total))


@fused
def _densities(state: Record, k: int, d_a: Real, d_b: Real) -> tuple[Real, Real, Real]:
    """Return the log of the larger component's density, and both densities relative to it."""
    log_a = state.a.peak[k] + state.a.slope[k] * (d_a * d_a)
    log_b = state.b.peak[k] + state.b.slope[k] * (d_b * d_b)
    odds = exp2(-abs(log_a - log_b))
    return (log_a, ONE, odds) if log_a > log_b else (log_b, odds, ONE)


@fused
def _over_bin(component: Record, k: int, d: Real, node: Real) -> tuple[Real, Real, Real]:
    """Average a density and its moments over a bin, relative to the density at the bin's centre."""
    up = exp2(min(max(_TWO * component.slope[k] * node * d, np.float32(-14)), np.float32(14)))
    down = ONE / up
    near, far = component.near[k] * (up + down), component.far[k] * (up * up + down * down)
    mass = _CENTRE + near + far
    lean = node * (up - down) * (component.near[k] + _TWO * component.far[k] * (up + down))
    first = mass * d + lean
    return mass, first, d * (first + lean) + node * node * (near + _FOUR * far)


@fused
def _advance(state: Record, k: int, floor: Floor) -> None:
    """Take one step with momentum, which restarts when it overshoots."""
    loglik = state.loglik[k] + log2(state.factor[k])
    change, state.previous_loglik[k] = loglik - state.previous_loglik[k], loglik
    # One small change may be the turning point of an overshoot.
    state.pace[k], state.change[k] = max(abs(change), state.change[k]), abs(change)
    state.streak[k] = streak = (state.streak[k] + ONE) * np.float32(change > _ZERO)
    momentum = max(streak - ONE, _ZERO) / (streak + _TWO)
    _maximise(state, k, floor, momentum, loglik > state.best_loglik[k])
    state.best_loglik[k] = max(state.best_loglik[k], loglik)


@fused
def _maximise(
    state: Record, k: int, floor: Floor, momentum: Real, is_best: bool | np.bool_
) -> None:
    """Fit the mixture to the sums, and go on beyond that fit by a share of its last step."""
    mass_a = _move(state.a, k, floor, momentum, is_best)
    weight = _bounded(mass_a / (mass_a + _move(state.b, k, floor, momentum, is_best)))
    state.weight[k] = _bounded(_further(weight, state.previous_weight[k], momentum))
    state.previous_weight[k] = weight
    if is_best:
        state.best_weight[k] = weight


@fused
def _move(
    component: Record, k: int, floor: Floor, momentum: Real, is_best: bool | np.bool_
) -> Real:
    """Do that for one component, and return its mass."""
    mass = max(component.mass[k], _LEAST_WEIGHT)
    shift = component.first[k] / mass
    mean = component.mean[k] + shift
    variance = _floored(component.second[k] / mass - shift * shift, mean, floor)
    component.mean[k] = mean + momentum * (mean - component.previous_mean[k])
    beyond = _further(variance, component.previous_variance[k], momentum)
    component.variance[k] = _floored(beyond, component.mean[k], floor)
    component.previous_mean[k], component.previous_variance[k] = mean, variance
    if is_best:
        component.best_mean[k], component.best_variance[k] = mean, variance
    return mass


@fused
def _further(now: Real, before: Real, momentum: Real) -> Real:
    """Extrapolate a positive number, but never to less than half."""
    return max(now + momentum * (now - before), _HALF * now)


@fused
def _bounded(weight: Real) -> Real:
    return min(max(weight, _LEAST_WEIGHT), ONE - _LEAST_WEIGHT)


@fused
def _floored(variance: Real, mean: Real, floor: Floor) -> Real:
    return max(variance, floor.least, min((mean - floor.zero) * floor.step, floor.most))


@fused
def _clear(component: Record, k: int) -> None:
    component.mass[k] = component.first[k] = component.second[k] = 0


@fused
def _add(component: Record, k: int, share: Real, powers: tuple[Real, Real, Real]) -> None:
    component.mass[k] += share * powers[0]
    component.first[k] += share * powers[1]
    component.second[k] += share * powers[2]
