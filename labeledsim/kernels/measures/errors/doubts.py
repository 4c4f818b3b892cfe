"""Find the populations whose error a jackknife cannot gauge, because it rests on a few units."""

import numpy as np

from labeledsim.kernels.measures.corrections import Sample, by_group
from labeledsim.kernels.reasons import UNRELIABLE, first_reason
from labeledsim.kernels.types import Array, Floats, Mask

_FEWEST_UNITS = 15
TOO_FEW_UNITS = f"fewer than {_FEWEST_UNITS} independent stimuli"
_FEW_STIMULI = 0.05
"""As a share of all."""
_FEW_NEURONS, _ENOUGH_NEURONS = 2, 20
"""In a smaller sample, two neurons often have most of the variance by chance."""


def too_few_units(n_units: Floats) -> Mask:
    return n_units < _FEWEST_UNITS


def doubts(side: Sample, name: str, n_units: Floats) -> Array:
    """Say why the interval of each (batch, population) cannot be trusted, or "ok"."""
    too_few = too_few_units(n_units[:, None]) & (side.weights is not None)
    reasons = {
        TOO_FEW_UNITS: too_few,
        f"a few stimuli dominate {name}": _few_stimuli_dominate(side),
        f"a few neurons dominate {name}": _few_neurons_dominate(side),
    }
    return first_reason({f"{UNRELIABLE}: {reason}": holds for reason, holds in reasons.items()})


def _few_stimuli_dominate(side: Sample) -> Mask:
    if side.weights is None:  # The interval is for these very stimuli.
        return np.zeros(side.own.total.shape, bool)
    variances = -np.sort(-abs(side.breakdown.diagonal))
    count = np.count_nonzero(variances, axis=-1, keepdims=True)
    few = np.arange(variances.shape[-1]) < np.floor(_FEW_STIMULI * count)
    return np.asarray(2 * np.vecdot(variances, few) > variances.sum(axis=-1))


def _few_neurons_dominate(side: Sample) -> Mask:
    if side.size is None:
        return np.zeros(side.own.total.shape, bool)
    variances, groups = side.breakdown.norms[1:3].sum(axis=0), side.breakdown.populations()
    order = np.lexsort([-variances, groups])
    variances = np.take_along_axis(variances, order, -1)
    groups = np.take_along_axis(groups, order, -1)
    earlier = np.pad(groups, ((0, 0), (_FEW_NEURONS, 0)), constant_values=-1)[:, :-_FEW_NEURONS]
    both = np.stack([variances * (groups != earlier), variances])
    of_few, of_all = by_group(both, groups, side.own.total.shape[1])
    is_sample = (side.sums.fraction < 1) & (side.n_varying() >= _ENOUGH_NEURONS)
    return np.asarray(is_sample & (2 * of_few > of_all))
