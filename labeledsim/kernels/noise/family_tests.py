"""Do the neurons of two families correlate differently with a covariate?

Noise that neurons share can match the covariate by chance, and then moves their correlations
together. More neurons do not average that away, so its size is measured between trials.
"""

from itertools import combinations

import numpy as np
from scipy import stats

from labeledsim.kernels.noise.variability import trial_moments
from labeledsim.kernels.types import Array, Floats, Ints, Mask

_MOST_STRETCHES = 4
"""Trials are joined into so few stretches that each can hold slow changes of state."""


@np.errstate(invalid="ignore", divide="ignore")
def trial_influence(responses: Floats, covariates: Floats, *, pooled: bool) -> dict[str, Array]:
    """Return what each trial adds to a correlation beyond an even share, and from how many values.

    Both are (neuron, stimulus, trial). If ``pooled``, the stimuli's axis has length 1.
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
    return {"influence": parts / np.sqrt(total(own)) / np.sqrt(total(other)), "n_values": n}


def compare_families(
    correlation: Floats, influence: Floats, n_values: Ints, members: Mask
) -> tuple[Array, ...]:
    """Return each family's size and mean, and the KS statistic and p-value of each two.

    ``influence`` and ``n_values`` have the trials last and in order. ``members`` has the families
    first.
    """
    members = members & ~np.isnan(correlation)
    groups = [correlation[member] for member in members]
    tests = np.full((2, len(groups), len(groups)), np.nan)
    for a, b in combinations(np.flatnonzero(list(map(len, groups))), 2):
        statistic, p_value = stats.ks_2samp(groups[a], groups[b])[:2]
        by_trial = n_values[members[a] | members[b]].sum(axis=0)
        shared = _shared_variance(influence[members[a]], influence[members[b]], by_trial)
        of_means = _p_of_means(groups[a], groups[b], *shared)
        tests[:, a, b] = tests[:, b, a] = statistic, np.maximum(p_value, of_means)
    means = [group.mean() if len(group) else np.nan for group in groups]
    return np.array(list(map(len, groups))), np.array(means), *tests


def _shared_variance(a: Floats, b: Floats, n_values: Ints) -> tuple[float, float]:
    """Return the variance that shared noise gives a difference of means, and its freedom.

    ``a`` and ``b`` are the influences (neuron, trial) of two families.
    """
    used = n_values > 0
    shares = n_values[used] / n_values.sum()
    n_trials = 1 / (shares @ shares)  # As many equally full trials would tell as much.
    if n_trials <= 2:  # Two trials about their mean are mirror images, and show no variance.
        return np.nan, np.nan
    # Trials can be very unequally full, so stretches get equally many values and not trials.
    middles = np.cumsum(n_values[used]) - n_values[used] / 2
    starts = np.unique(_MOST_STRETCHES * middles // n_values.sum(), return_index=True)[1]
    sizes, a, b = (np.add.reduceat(each, starts, -1) for each in (shares, a[:, used], b[:, used]))
    # Each neuron's private noise is in the spread of the correlations already.
    private = sum((parts**2).sum(axis=0) / len(parts) ** 2 for parts in (a, b))
    squares = (a.mean(axis=0) - b.mean(axis=0)) ** 2 - private
    # Taking out the overall mean, and then each stimulus's, hid these shares of the variance.
    variance = np.sum(squares / (1 - sizes)) * (n_trials - 1) / (n_trials - 2)
    return max(variance, 0), 1 / (sizes @ sizes) - 1


@np.errstate(invalid="ignore", divide="ignore")
def _p_of_means(a: Floats, b: Floats, shared: float, freedom: float) -> float:
    """Do a two-sided t-test whose error has a part from neurons and a part from shared noise."""
    spread = (len(a) * a.var() + len(b) * b.var()) / (len(a) + len(b) - 2)
    t = abs(a.mean() - b.mean()) / np.sqrt(spread * (1 / len(a) + 1 / len(b)) + shared)
    # Only the stretches can show that little is shared, so they set the degrees of freedom.
    return float(2 * stats.t.sf(t, np.minimum(freedom, len(a) + len(b) - 2)))
