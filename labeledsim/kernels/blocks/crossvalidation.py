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
from labeledsim.kernels.types import Floats, Ints, Mask


def repeated_means(trials: Floats, fewest: int) -> Floats:
    """Average (trial, batch, stimulus, neuron). Too few repeats are a gap, marked by inf."""
    sums = sum_trials(trials)
    return np.where((sums.count > 0) & (sums.count < fewest), np.inf, sums.means())


@np.errstate(divide="ignore", invalid="ignore")
def noise_in_means(trials: Floats, scale: Floats) -> Floats:
    """Return the noise in each centred mean's square, from (trial, stimulus, neuron) × ``scale``.

    A stimulus with one repeat gets the mean noise of a trial at the others. With no repeats at
    all, the result is NaN.
    """
    sums = sum_trials(trials)
    count, means = np.broadcast_to(sums.count, sums.total.shape), sums.means()[0]
    weights = _per_deviation(count) * scale
    noise, of_total = np.zeros(count.shape), np.zeros(len(scale))
    for trial in trials:
        deviations = (trial - means) * weights
        deviations[deviations != deviations] = 0
        noise += deviations**2
        of_total += deviations.sum(axis=0) ** 2
    # Centring removes most of what the stimuli of a trial share.
    shared = (of_total - noise.sum(axis=0)) * _shared_per_product(trials == trials)
    n_used, n_repeated = np.count_nonzero(count, axis=0), np.count_nonzero(count > 1, axis=0)
    noise = np.where(count == 1, np.sum(noise * count, axis=0) / n_repeated, noise)
    return np.where(count > 0, noise * (1 - 1 / n_used) - shared / n_used**2, 0)


def _per_deviation(count: Ints) -> Floats:
    """Return the weight with which deviations' squares add up to the variance of their mean."""
    return np.where(count > 1, (count * (count - 1.0)) ** -0.5, 0)


def _shared_per_product(present: Mask) -> Floats:
    """Return what turns the products of weighted deviations into the covariance of the means.

    Both are summed over all pairs of different stimuli, given (trial, stimulus, neuron).
    """
    alike = (present == present[..., :1]).all()
    has = np.moveaxis(present[..., :1] if alike else present, -1, 0).astype(float)
    count = has.sum(axis=1).astype(int)
    each = np.where(count > 0, 1 / count, 0)
    weights = _per_deviation(count) * each

    def pairs(factors: Floats) -> Floats:
        """Sum, over all pairs, the product of their factors and their number of common trials."""
        total: Floats = np.sum(np.matvec(has, factors) ** 2, axis=1)
        return total

    squared = np.sum((has * weights[:, None] @ has.mT) ** 2, axis=(1, 2))
    products = pairs(weights * (count - 1)) - pairs(weights) + squared - np.vecdot(each, count > 1)
    return np.where(products > 2.0**-26, (pairs(each) - each.sum(axis=1)) / products, 0)


def noise_gram(trials: Floats) -> Floats:
    """Return the noise in the centred Gram matrix of the means, as (1, batch, row, row).

    Neurons and stimuli that are not in use must be NaN in all their trials.
    """
    _, n_batch, n_rows, _ = trials.shape
    present = trials == trials
    # As (batch, stimulus, trial, neuron), so that a stimulus's deviations are one row to multiply.
    means = sum_trials(trials).means()
    deviations = np.subtract(*(np.moveaxis(each, 0, 2) for each in (trials, means)), order="C")
    if not present.all():
        deviations[deviations != deviations] = 0
    noise = np.zeros((1, n_batch, n_rows, n_rows))
    for batch in range(n_batch):
        for neurons in _with_same_gaps(present[:, batch]):
            has = present[:, batch, :, neurons[0]].T.astype(float)
            errors = deviations[batch]
            if len(neurons) < errors.shape[-1]:
                errors = errors.take(neurons, axis=-1)
            errors = errors.reshape(n_rows, -1)
            # (n − 1)(m − 1) − 1 + k, as one product.
            ends = np.column_stack([has, has.sum(axis=1) - 1])
            divisor = product(ends, ends)
            divisor -= 1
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
