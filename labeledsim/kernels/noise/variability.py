"""Trial-to-trial statistics of responses (neuron, stimulus, trial), with NaN as a missing trial."""

import math
from typing import NamedTuple

import numpy as np

from labeledsim.kernels.compiling import compiled, inlined, inner
from labeledsim.kernels.noise.distributions.lattice import count_steps
from labeledsim.kernels.reasons import first_reason
from labeledsim.kernels.types import Array, Floats, Ints

_TIE = 2 * float(np.finfo(np.float32).eps)
"""Means of counts often tie, and the rounding of a change of unit must not pick the winner."""


class Moments(NamedTuple):
    """For each (neuron, stimulus): the trials, their mean and their squared deviations' sum."""

    n: Floats
    mean: Floats
    squares: Floats


def trial_moments(responses: Floats) -> Moments:
    rows = responses.reshape(-1, responses.shape[-1])
    return Moments(*_row_moments(rows).reshape(3, *responses.shape[:-1]))


def preferred(means: Floats, ranks: Ints) -> Ints:
    """Return the stimulus with each neuron's highest mean; of equals, the one of lowest rank."""
    top = np.fmax.reduce(means, axis=1, keepdims=True)
    behind = ~(means >= top - _TIE * np.abs(top))
    chosen: Ints = (ranks + len(ranks) * behind).argmin(axis=1)
    return chosen


def reliabilities(responses: Floats) -> Floats:
    """Return the mean correlation across stimuli of each neuron's pairs of trials."""
    return _reliabilities(np.ascontiguousarray(responses.mT))


@np.errstate(invalid="ignore", divide="ignore")
def summarise(responses: Floats, moments: Moments) -> dict[str, Array]:
    count, mean, squares = moments
    rows = responses.reshape(len(responses), -1)
    step, signed = count_steps(rows), (rows < 0).any(axis=1)
    variance = np.where(count > 1, squares / (count - 1), np.nan)
    noise = squares.sum(axis=1) / np.maximum(count - 1, 0).sum(axis=1)
    tuning = trial_moments(mean)
    # Noise alone gives each mean a variance of noise / count.
    inflation = noise * trial_moments(np.where(count > 0, 1 / count, np.nan)).mean
    signal = np.where(tuning.n > 1, tuning.squares / (tuning.n - 1) - inflation, np.nan)
    fano = trial_moments(variance / mean).mean / np.where(np.isnan(step), 1, step)
    reliability = reliabilities(responses)
    reasons = {
        "no trials": tuning.n == 0,
        "no repeated stimulus": np.isnan(noise),
        "constant": (noise == 0) & (tuning.squares == 0),
        "only one stimulus": tuning.n == 1,
        "no two trials vary": np.isnan(reliability),
    }
    return {
        "reliability": reliability,
        "fano": np.where(signed, np.nan, fano),
        "snr": signal / noise,
        "step": step,
        "status": first_reason(reasons),
    }


@np.errstate(invalid="ignore")
def noise_correlation(
    responses: Floats, covariates: Floats, which: Ints, *, pooled: bool
) -> dict[str, Array]:
    """Correlate each neuron with ``covariates[which[neuron]]``, about their means at each stimulus.

    Only the trials that both have count.
    """
    sums = _paired_sums(responses, covariates, which)
    cross, own, other, n_trials, n_means = sums.sum(axis=-1, keepdims=True) if pooled else sums
    few = n_trials - n_means < 2  # Two trials about their mean always correlate by ±1.
    reasons = {
        "no trials": n_trials == 0,
        "too few trials": few,
        "constant": own == 0,
        "constant covariate": other == 0,
    }
    return {
        "correlation": np.where(few, np.nan, np.clip(cross / np.sqrt(own) / np.sqrt(other), -1, 1)),
        "n_trials": n_trials,
        "status": first_reason(reasons),
    }


@compiled
def _row_moments(rows: Floats) -> Floats:
    moments = np.empty((3, len(rows)))
    for at, row in enumerate(rows):
        moments[0, at], moments[1, at], moments[2, at] = _moments(row)
    return moments


@compiled
def _paired_sums(responses: Floats, covariates: Floats, which: Ints) -> Floats:
    n_neurons, n_stimuli, _ = responses.shape
    sums = np.empty((5, n_neurons, n_stimuli))
    for s in range(n_stimuli):
        for at in range(n_neurons):
            count, _, own, other, cross = _comoments(responses[at, s], covariates[which[at], s])
            sums[0, at, s], sums[1, at, s], sums[2, at, s] = cross, own, other
            sums[3, at, s], sums[4, at, s] = count, count > 0
    return sums


@inlined
def _moments(values: Floats) -> tuple[int, float, float]:
    """Return the count, mean and squared deviations of the values that are present."""
    return _comoments(values, values)[:3]


@inlined
def _comoments(a: Floats, b: Floats) -> tuple[int, float, float, float, float]:
    """Return the count of complete pairs, the mean of a, and the sums of a², b² and ab, centred."""
    # About one of the values, a constant stays exactly constant and an offset costs no digits.
    count, origin_a, origin_b = 0, math.nan, math.nan
    total_a = total_b = squares_a = squares_b = cross = 0.0
    for i in range(len(a)):
        if not (math.isnan(a[i]) or math.isnan(b[i])):
            origin_a, origin_b = (a[i], b[i]) if count == 0 else (origin_a, origin_b)
            u, v = a[i] - origin_a, b[i] - origin_b
            count, total_a, total_b = count + 1, total_a + u, total_b + v
            squares_a, squares_b, cross = squares_a + u * u, squares_b + v * v, cross + u * v
    n = max(count, 1)
    return (
        count,
        origin_a + total_a / count,
        squares_a - total_a * total_a / n,
        squares_b - total_b * total_b / n,
        cross - total_a * total_b / n,
    )


@compiled
def _reliabilities(trials: Floats) -> Floats:
    means = np.empty(len(trials))
    for at in range(len(trials)):
        means[at] = _reliability(trials[at])
    return means


@inner
def _reliability(trials: Floats) -> float:
    n_stimuli = trials.shape[1]
    units, whole = np.zeros(n_stimuli), np.zeros(len(trials), np.bool_)
    total, n_pairs, n_whole = 0.0, 0, 0
    # A whole trial meets all whole trials before it at once, as the sum of their unit vectors.
    for t, trial in enumerate(trials):
        count, mean, squares = _moments(trial)
        whole[t] = count == n_stimuli
        if whole[t] and squares > 0:
            scale = 1 / math.sqrt(squares)
            for s in range(n_stimuli):
                unit = (trial[s] - mean) * scale
                total += unit * units[s]
                units[s] += unit
            n_pairs, n_whole = n_pairs + n_whole, n_whole + 1
    for t, trial in enumerate(trials):
        for u in range(0 if whole[t] else len(trials)):
            r = _correlation(trial, trials[u]) if whole[u] or u < t else math.nan
            if not math.isnan(r):
                total, n_pairs = total + r, n_pairs + 1
    return total / n_pairs


@inner
def _correlation(a: Floats, b: Floats) -> float:
    _, _, squares_a, squares_b, cross = _comoments(a, b)
    if not (squares_a > 0 and squares_b > 0):
        return math.nan
    return cross / math.sqrt(squares_a) / math.sqrt(squares_b)
