"""Gram matrices without the bias of trial noise.

Noise that two stimuli share within a trial, such as a run's baseline, adds to the product of their
means. If they have n and m trials, k of which are the same, then the product of their deviations
from those means, summed over trials and divided by (n − 1)(m − 1) − 1 + k, estimates just that.
With no gaps, what is left is the mean product over all pairs of different trials.
"""

from collections import defaultdict

import numpy as np

from labeledsim.kernels.blocks.centring import recentre_gram
from labeledsim.kernels.blocks.trials import sum_trials
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, Mask


def repeated_means(trials: Floats) -> Floats:
    """Average (trial, batch, stimulus, neuron). A single repeat is a gap, and is marked by inf."""
    sums = sum_trials(trials)
    return np.where(sums.count == 1, np.inf, sums.means())


def noise_gram(trials: Floats) -> Floats:
    """Return the noise in the centred Gram matrix of the means, as (1, batch, row, row).

    Neurons and stimuli that are not in use must be NaN in all their trials.
    """
    _, n_batch, n_rows, _ = trials.shape
    present = trials == trials
    deviations = trials - sum_trials(trials).means()
    deviations[~present] = 0
    noise = np.zeros((1, n_batch, n_rows, n_rows))
    for batch in range(n_batch):
        for neurons in _with_same_gaps(present[:, batch]):
            has = present[:, batch, :, neurons[0]].T.astype(float)
            # (n − 1)(m − 1) − 1 + k, as one product.
            ends = np.column_stack([has, has.sum(axis=1) - 1])
            divisor = product(ends, ends)
            divisor -= 1
            errors = deviations[:, batch].swapaxes(0, 1).take(neurons, axis=-1).reshape(n_rows, -1)
            np.maximum(divisor, 1, out=divisor)
            noise[0, batch] += np.divide(product(errors, errors), divisor, out=divisor)
    recentre_gram(noise, present.any(axis=(0, 3)))
    return noise


def _with_same_gaps(present: Mask) -> list[list[int]]:
    """Group the neurons of (trial, stimulus, neuron). Most recordings have only one group."""
    if (present == present[..., :1]).all():
        return [list(range(present.shape[-1]))]
    groups = defaultdict(list)
    for neuron, pattern in enumerate(np.packbits(present.reshape(-1, present.shape[-1]), 0).T):
        groups[pattern.tobytes()].append(neuron)
    return list(groups.values())
