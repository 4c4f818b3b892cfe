"""Do the neurons of two families correlate differently with a covariate?

Noise that neurons share can match the covariate by chance, and then moves their correlations
together. More neurons do not average that away, so its size is measured between trials.
"""

from itertools import combinations

import numpy as np
from scipy import stats

from labeledsim.kernels.noise.variability import trial_moments
from labeledsim.kernels.types import Array, Floats, Mask

_MOST_STRETCHES = 4
"""Trials are joined into so few stretches that each can hold slow changes of state."""


@np.errstate(invalid="ignore", divide="ignore")
def trial_influence(responses: Floats, covariates: Floats, *, pooled: bool) -> Floats:
    """Return (neuron, stimulus, trial): what a trial adds to a correlation, beyond an even share.

    If ``pooled``, the stimuli have one correlation, and their axis has length 1.
    """
    both = (responses == responses) & (covariates == covariates)
    sides = (np.where(both, side, np.nan) for side in (responses, covariates))
    a, b = (np.nan_to_num(side - trial_moments(side).mean[..., None]) for side in sides)
    terms = a * b, a * a, b * b, both
    cross, own, other, n = (each.sum(axis=1, keepdims=True) if pooled else each for each in terms)

    def total(each: Array) -> Array:
        return np.asarray(each.sum(axis=-1, keepdims=True))

    # A share that followed the covariate's power in each trial would hide part of a chance match.
    parts = cross - total(cross) * n / total(n)
    return np.where(n > 0, parts / np.sqrt(total(own)) / np.sqrt(total(other)), np.nan)


def compare_families(correlation: Floats, influence: Floats, members: Mask) -> tuple[Array, ...]:
    """Return each family's size and mean, and the KS statistic and p-value of each two.

    ``influence`` has the trials last and in order, and ``members`` has the families first.
    """
    members = members & ~np.isnan(correlation)
    groups, stretches = [correlation[member] for member in members], _in_stretches(influence)
    tests = np.full((2, len(groups), len(groups)), np.nan)
    for a, b in combinations(np.flatnonzero(list(map(len, groups))), 2):
        statistic, p_value = stats.ks_2samp(groups[a], groups[b])[:2]
        of_means = _p_of_means(groups[a], groups[b], stretches[members[a]], stretches[members[b]])
        tests[:, a, b] = tests[:, b, a] = statistic, np.maximum(p_value, of_means)
    means = [group.mean() if len(group) else np.nan for group in groups]
    return np.array(list(map(len, groups))), np.array(means), *tests


def _in_stretches(influence: Floats) -> Floats:
    used = np.flatnonzero(~np.isnan(influence).reshape(-1, influence.shape[-1]).all(axis=0))
    runs = np.array_split(used, np.clip(len(used), 2, _MOST_STRETCHES))
    return np.stack([np.nansum(influence[..., run], axis=-1) for run in runs], axis=-1)


@np.errstate(invalid="ignore", divide="ignore")
def _p_of_means(a: Floats, b: Floats, parts_a: Floats, parts_b: Floats) -> float:
    """Do a two-sided t-test whose error has a part from neurons and a part from shared noise."""
    n, freedom = parts_a.shape[1], np.float64(len(a) + len(b) - 2)
    spread = (len(a) * a.var() + len(b) * b.var()) / freedom
    of_neurons = spread * (1 / len(a) + 1 / len(b))
    # Each neuron's private noise is in their spread already.
    private = sum(np.sum(parts**2) / len(parts) ** 2 for parts in (parts_a, parts_b))
    of_trials = np.sum((parts_a.mean(axis=0) - parts_b.mean(axis=0)) ** 2)
    shared = np.maximum(of_trials - private, 0) * n / (n - 1)
    # Only the stretches can show that little is shared, so they set the degrees of freedom.
    t = abs(a.mean() - b.mean()) / np.sqrt(of_neurons + shared)
    return float(2 * stats.t.sf(t, min(n - 1, len(a) + len(b) - 2)))
