"""Trial-to-trial statistics of responses (neuron, stimulus, trial), with NaN as a missing trial."""

import math
from typing import NamedTuple

import numpy as np

from labeledsim.kernels.compiling import compiled, inlined
from labeledsim.kernels.noise.distributions.lattice import count_steps, own_steps, shows_step
from labeledsim.kernels.noise.pieces import pieces
from labeledsim.kernels.reasons import first_reason
from labeledsim.kernels.types import Array, Floats, Ints

_PIECE_VALUES = 2**26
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


@np.errstate(invalid="ignore")
def reliabilities(responses: Floats) -> Floats:
    """Return the mean correlation across stimuli of each neuron's pairs of trials.

    Trials that lack the same stimuli form a group. All pairs from two groups are summed at once, as
    the product of the groups' summed unit vectors, so time grows with trials × groups.
    """
    trials, sums = np.ascontiguousarray(responses.mT), np.zeros((2, len(responses)))
    following, sizes = _group_by_gaps(trials)
    for piece in pieces(sizes.size, _PIECE_VALUES // math.prod(trials.shape[1:])):
        _add_correlations(trials, following, sizes, piece.start, piece.stop, sums)
    return np.asarray(sums[0] / sums[1])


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
    # Counts of 0.01 cannot be told from continuous values that were rounded to two decimals.
    decimals = -np.log10(step)
    rounded = (decimals > 0.5) & (np.abs(decimals - np.rint(decimals)) < 1e-5)
    fano = trial_moments(variance / mean / _units(responses, step)).mean
    reliability = reliabilities(responses)
    reasons = {
        "no trials": tuning.n == 0,
        "no repeated stimulus": np.isnan(noise),
        "constant": (noise == 0) & (tuning.squares == 0),
        "only one stimulus": tuning.n == 1,
        "no two trials vary": np.isnan(reliability),
        "fano: counts of a power of ten, or rounded values?": rounded,
    }
    return {
        "reliability": reliability,
        "fano": np.where(signed | rounded, np.nan, fano),
        "snr": signal / noise,
        "step": step,
        "status": first_reason(reasons),
    }


def _units(responses: Floats, step: Floats) -> Floats:
    """Return what one count is for each (neuron, stimulus), and 1 for continuous responses.

    Rates from stimuli of different lengths have different steps. Where they do, a stimulus with too
    few counts to show its own is NaN.
    """
    _, n_stimuli, n_trials = responses.shape
    units = np.repeat(np.nan_to_num(step, nan=1)[:, None], n_stimuli, axis=1)
    rates = units[:, 0] != 1
    samples, common = responses[rates].reshape(-1, n_trials), units[rates]
    own = own_steps(samples, common.ravel()).reshape(common.shape)
    differ = (own != common).any(axis=1, keepdims=True)
    units[rates] = np.where(differ & ~shows_step(responses[rates]), np.nan, own)
    return units


@np.errstate(invalid="ignore")
def noise_correlation(
    responses: Floats, covariates: Floats, which: Ints, *, pooled: bool
) -> dict[str, Array]:
    """Correlate each neuron with ``covariates[which[neuron]]``, about their means at each stimulus.

    Only the trials that both have count.
    """
    cross, own, other, n_trials, n_means = _paired_sums(responses, covariates, which, pooled)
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
        moments[0, at], moments[1, at], moments[2, at] = _comoments(row, row)[:3]
    return moments


@compiled
def _paired_sums(responses: Floats, covariates: Floats, which: Ints, pooled: bool) -> Floats:
    n_neurons, n_stimuli, _ = responses.shape
    sums = np.zeros((5, n_neurons, 1 if pooled else n_stimuli))
    for s in range(n_stimuli):
        for at in range(n_neurons):
            count, _, own, other, cross = _comoments(responses[at, s], covariates[which[at], s])
            for kind, part in enumerate((cross, own, other, 1.0 * count, 1.0 * (count > 0))):
                sums[kind, at, 0 if pooled else s] += part
    return sums


@inlined
def _comoments(a: Floats, b: Floats) -> tuple[int, float, float, float, float]:
    """Return the count of complete pairs, the mean of a, and the sums of a², b² and ab, centred."""
    # About one of the values, a constant stays exactly constant and an offset costs no digits.
    first = 0
    while first < len(a) - 1 and (math.isnan(a[first]) or math.isnan(b[first])):
        first += 1
    count, origin_a, origin_b = 0, np.float64(a[first]), np.float64(b[first])
    total_a = total_b = squares_a = squares_b = cross = 0.0
    for i in range(len(a)):
        u, v = a[i] - origin_a, b[i] - origin_b
        if not (math.isnan(u) or math.isnan(v)):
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
def _group_by_gaps(trials: Floats) -> tuple[Ints, Ints]:
    """Return the next trial of each trial's group, or -1, and each group's size at its first."""
    following, sizes = np.full(trials.shape[:2], -1), np.zeros(trials.shape[:2], np.int64)
    firsts, keys = np.empty(trials.shape[1], np.int64), np.empty(trials.shape[1], np.int64)
    for neuron, own in enumerate(trials):
        n_groups = 0
        for t in range(len(own)):
            key = 0  # It stays 0 only without gaps, and different gaps rarely give the same.
            for s in range(own.shape[1]):
                key += math.isnan(own[t, s]) * (s * s + 1)
            keys[t] = key
            for first in firsts[:n_groups]:
                if keys[first] == key and (key == 0 or _same_gaps(own, first, t)):
                    break
            else:
                firsts[n_groups], first, n_groups = t, t, n_groups + 1
            sizes[neuron, first] += 1
            if first != t:
                following[neuron, t], following[neuron, first] = following[neuron, first], t
    return following, sizes


@inlined
def _same_gaps(trials: Floats, t: int, u: int) -> bool:
    differing = 0
    for s in range(trials.shape[1]):
        differing += math.isnan(trials[t, s]) != math.isnan(trials[u, s])
    return not differing


@compiled
def _add_correlations(
    trials: Floats, following: Ints, sizes: Ints, start: int, stop: int, sums: Floats
) -> None:
    """Add the sum and number of correlations of the groups that begin at some (neuron, trial)."""
    ours, theirs = np.empty(trials.shape[2]), np.empty(trials.shape[2])
    for place in range(start, stop):
        neuron, t = divmod(place, trials.shape[1])
        if not sizes[neuron, t]:
            continue
        own, size, links = trials[neuron], sizes[neuron], following[neuron]
        for u in range(len(own)):
            # The smaller group does the work for both, so that no step goes over the trials often.
            if (size[u], u) < (size[t], t):
                continue
            if size[u] == 1:
                _, _, a, b, cross = _comoments(own[t], own[u])
                count = int(u != t and a > 0 and b > 0)
                total = cross / math.sqrt(a) / math.sqrt(b) if count else 0.0
            elif u == t:
                n = _sum_units(own, links, t, t, ours)
                total, count = (_dot(ours, ours) - n) / 2, n * (n - 1) // 2
            else:
                count = _sum_units(own, links, t, u, ours) * _sum_units(own, links, u, t, theirs)
                total = _dot(ours, theirs)
            if count:
                sums[0, neuron] += total
                sums[1, neuron] += count


@inlined
def _sum_units(trials: Floats, following: Ints, t: int, other: int, out: Floats) -> int:
    """Sum and count a group's trials that vary, as unit vectors over the stimuli of ``other``."""
    out[:], count = 0, 0
    while t >= 0:
        _, mean, squares, _, _ = _comoments(trials[t], trials[other])
        if squares > 0:
            scale, count = 1 / math.sqrt(squares), count + 1
            for s in range(len(out)):
                out[s] += (trials[t, s] - mean) * scale
        t = following[t]
    return count


@inlined
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for s in range(len(a)):
        total += 0.0 if math.isnan(a[s] * b[s]) else a[s] * b[s]
    return total
