"""Fit a power law to the first two moments of a spectrum, and test it by the next two."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

from labeledsim.kernels.measures.corrections import Corrections, Sample
from labeledsim.kernels.measures.errors.doubts import doubts
from labeledsim.kernels.measures.formulas import dimensionality
from labeledsim.kernels.reasons import OK, UNRELIABLE, first_reason
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.cycles import FEWEST_STIMULI, ORDERS
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints

ESTIMATES = "exponent", "stderr", "low", "high", "p_fit"
_STEEPEST = 8.0
_FEWEST_NEURONS = 3
"""Any two eigenvalues lie on a power law."""


def shares(exponent: float, n_dims: int) -> Floats:
    """Return the eigenvalues μ of a power law, which sum to 1."""
    mu = np.arange(1.0, n_dims + 1) ** -exponent
    return mu / float(mu.sum())


def exponent_of(concentration: float, n_dims: int) -> float:
    """Return the exponent at which Σμ² is ``concentration``, or the nearest in range."""

    def excess(exponent: float) -> float:
        return float(np.sum(shares(exponent, n_dims) ** 2) - concentration)

    if excess(0) >= 0:
        return 0.0
    return _STEEPEST if excess(_STEEPEST) <= 0 else float(brentq(excess, 0, _STEEPEST))


def power_law(
    corrections: Corrections, length: int, terms: Terms, n_stimuli: Ints
) -> dict[str, Array]:
    """Return each (batch, population)'s fit, its moments and ``length`` eigenvalues."""
    sample = Sample.of(terms, n_stimuli, corrections)
    cycles, n_neurons = sample.breakdown.cycles, sample.n_varying().astype(np.int64)
    status = dimensionality(corrections, terms, n_stimuli)["status"]
    reasons = {
        f"fewer than {FEWEST_STIMULI} stimuli are left": n_stimuli[:, None] < FEWEST_STIMULI,
        f"x has fewer than {_FEWEST_NEURONS} neurons that vary": n_neurons < _FEWEST_NEURONS,
        "x has too little signal": cycles[:, :, 1].sum(axis=-1) <= 0,
    }
    status = np.where(status == OK, first_reason(reasons), status)
    has_value = status == OK

    estimates = np.full((len(ESTIMATES), *status.shape), np.nan)
    fitted, defined = np.full((*status.shape, length), np.nan), np.argwhere(has_value).tolist()
    assert terms.keep is not None
    for batch, population in steps(defined, len(defined)):
        at = batch, population
        estimates[:, *at] = _fit(cycles[at][:, terms.keep[batch]], n_neurons[at])
        fitted[at][: n_neurons[at]] = shares(estimates[0, *at], n_neurons[at])[:length]
    found = dict(zip(ESTIMATES, estimates, strict=True))
    status[has_value] = doubts(sample, "x", n_stimuli.astype(float))[has_value]
    status[found["high"] == _STEEPEST] = f"{UNRELIABLE}: one dimension may hold all the signal"

    freedom = np.maximum(n_stimuli - 1, 1)[:, None, None]
    variance = np.where(has_value, sample.own.trace[0], np.nan)[..., None] / freedom
    within_rank = np.arange(length) < np.minimum(n_neurons[..., None], freedom)
    observed = np.where(within_rank, sample.breakdown.eigenvalues[..., :length], np.nan)
    return found | {
        "moment": cycles.sum(axis=-1) * variance**ORDERS,
        "fitted": fitted * variance,
        "observed": observed / freedom,
        "n_stimuli": n_stimuli,
        "n_neurons": n_neurons,
        "status": status,
    }


def _fit(cycles: Floats, n_dims: int) -> tuple[float, ...]:
    """Return the ``ESTIMATES``, given each stimulus's part of each moment."""
    moments, n_stimuli, order = cycles.sum(axis=1), cycles.shape[1], ORDERS[:, None]
    # A cycle of k stimuli is lost with any of them, so this is a jackknife of each moment.
    influence = order * (cycles - moments[:, None] / n_stimuli)
    influence *= np.sqrt(n_stimuli / (n_stimuli - order - 1))
    first, second = influence[:2] / moments[:2, None]
    # The logarithm of an unbiased estimate is too low by half its variance.
    centre = np.log(moments[1]) + second @ second / 2 - first @ first
    effect = second - 2 * first
    critical = stdtrit(_freedom(effect), 0.975)
    ends = centre + critical * np.linalg.norm(effect) * np.array([0, -1, 1])
    exponent, low, high = (exponent_of(np.exp(min(each, 0)), n_dims) for each in ends)
    stderr = float((high - low) / (2 * critical))
    return exponent, stderr, low, high, _p_fit(moments, influence, exponent, n_dims)


def _p_fit(moments: Floats, influence: Floats, exponent: float, n_dims: int) -> float:
    """Test each higher moment against the power law's, and allow for making several tests."""
    # A flat spectrum's moments do not move with the exponent, so slopes are taken just beside it.
    powers = shares(max(exponent, 1e-3), n_dims) ** ORDERS[:, None]
    expected = powers.sum(axis=1)
    mean_log_rank = powers @ np.log(np.arange(1, n_dims + 1)) / expected
    slopes = ORDERS * (mean_log_rank - mean_log_rank[0])
    slopes /= slopes[1]

    # Noise can make a higher moment negative, so below its expected value the scale is linear.
    scale = np.where(ORDERS > 2, np.maximum(moments, expected), moments)
    relative = influence / scale[:, None]
    covariance = relative @ relative.T
    excess = np.log(scale / expected) + moments / scale - 1 + np.diagonal(covariance) / 2
    p_values = []
    for order, slope in zip(ORDERS[2:], slopes[2:], strict=True):
        # These weights cancel any change in the exponent or in the total variance.
        weights = np.array([2 * slope - order, -slope, *(ORDERS[2:] == order)])
        effect, curvature = weights @ relative, weights[:, None] * covariance
        # In a steep spectrum the linear effects nearly cancel, and the quadratic ones count.
        error = np.sqrt(effect @ effect + np.sum(curvature * curvature.T) / 2)
        p_values.append(2 * stdtr(_freedom(effect), -abs(weights @ excess) / error))
    return float(min(1, len(p_values) * min(p_values)))


def _freedom(effects: Floats) -> float:
    """Count the stimuli on which a sum of squared effects really rests."""
    return float((effects @ effects) ** 2 / np.sum(effects**4)) if effects.any() else len(effects)
