"""Residuals that are pooled over stimuli.

The rows then come stimulus by stimulus, and those of each sum to zero. So n trials of a
stimulus carry only n − 1 degrees of freedom, and can change places only with each other. Below,
``counts`` is the number of trials in use for each (batch, stimulus). Rows not in use hold zeros.
"""

import numpy as np

from labeledsim.kernels.blocks.centring import centre_columns
from labeledsim.kernels.types import Array, Floats, Ints, Mask


def count_trials(keep: Mask, n_trials: int) -> Ints:
    counts: Ints = keep.reshape(len(keep), -1, n_trials).sum(axis=-1)
    return counts


def degrees_of_freedom(counts: Ints) -> Ints:
    freedom: Ints = np.maximum(counts - 1, 0).sum(axis=-1)
    return freedom


def with_all_trials(values: Array, rows: Ints, n_trials: int, axis: int = 0) -> Array:
    """Put the values of some ``rows`` back among all trials of their stimuli, which are zeros."""
    stimuli, numbers = np.unique(rows // n_trials, return_inverse=True)
    shape = list(values.shape)
    shape[axis] = len(stimuli) * n_trials
    trials = np.zeros(shape, values.dtype)
    np.moveaxis(trials, axis, 0)[numbers * n_trials + rows % n_trials] = np.moveaxis(
        values, axis, 0
    )
    return trials


def centre_trials(values: Floats, keep: Mask, n_trials: int) -> None:
    """Remove from (half, batch, row, column), in place, each stimulus's mean over its trials."""
    for batch, kept in enumerate(keep):
        trials = values[:, batch].reshape(len(values), -1, n_trials, values.shape[-1], copy=False)
        centre_columns(trials, kept.reshape(-1, n_trials))


def recentre_trials(gram: Floats, keep: Mask, n_trials: int) -> None:
    """Do the same to the responses behind a Gram matrix."""
    centre_trials(gram, keep, n_trials)
    centre_trials(gram.mT, keep, n_trials)


def shuffled_product(ours: Floats, theirs: Floats, counts: Ints) -> Floats:
    """Return the mean tr KL when trials are shuffled, from diagonals (batch, population, row)."""
    x, y = (_by_stimulus(each, counts).sum(axis=-1) for each in (ours, theirs))
    mean: Floats = (x / np.maximum(counts - 1, 1)[:, None]) @ y.mT
    return mean


def weighted(diagonal: Floats, counts: Ints | None) -> Floats:
    """Return the weights of another diagonal in S₄; without ``counts``, the diagonal itself.

    For pooled residuals, S₄ is the part of S₁ that comes from a trial meeting itself. A stimulus
    with n trials and the diagonals k and l adds (n(n − 1) k·l − Σk Σl) / ((n − 1)(n − 2)), or Σk Σl
    if n is 2.
    """
    if counts is None:
        return diagonal
    trials, n = _by_stimulus(diagonal, counts), counts[:, None, :, None]
    total = trials.sum(axis=-1, keepdims=True)
    many = (n * (n - 1) * trials - total) / np.maximum((n - 1) * (n - 2), 1)
    weights: Floats = np.where(n > 2, many, total)
    return weights.reshape(diagonal.shape)


def gain(counts: Ints) -> Floats:
    """Return the factor that makes up for what S₁ loses with S₄, for each batch."""
    freedom, each = degrees_of_freedom(counts), np.maximum(counts - 1, 0)
    between = freedom**2 - np.vecdot(each, each)
    within = np.vecdot(counts, np.maximum(counts - 3, 0))
    factor: Floats = freedom * (freedom - 1.0) / (between + within)
    return factor


def _by_stimulus(diagonal: Floats, counts: Ints) -> Floats:
    return diagonal.reshape(*diagonal.shape[:2], counts.shape[-1], -1)
