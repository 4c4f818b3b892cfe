"""Dissimilarities of stimuli, and the ways to compare two sets of them.

There are three steps, so that a model is prepared only once: ``dissimilarities``, ``prepare`` and
``compare``. Dissimilarities are *condensed*: the last axis has each pair of stimuli once, in the
order (0, 1), (0, 2), …, (1, 2), …. Any axes before it are a batch.
"""

from math import isqrt
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from labeledsim.kernels.reasons import OK, first_reason
from labeledsim.kernels.types import Array, Floats

Metric = Literal["euclidean", "correlation", "crossvalidated"]
Method = Literal[
    "pearson", "spearman", "cosine", "rho_a", "tau_a", "whitened_cosine", "whitened_pearson"
]
BY_RANK = "spearman", "rho_a", "tau_a"
EQUIDISTANT = "all stimuli are equally far apart"
TIE = 2.0**-40
"""Dissimilarities that differ by less than this share of the largest differ only by rounding."""


class Prepared(NamedTuple):
    """Dissimilarities that are ready for one method."""

    values: Floats
    """Ranks for "tau_a", and otherwise vectors whose dot product is the comparison."""
    status: Array
    """Over the batch. Where it is not "ok", all comparisons are NaN."""

    def at(self, number: int) -> Prepared:
        return Prepared(self.values[number], self.status[number, ...])


def unwhitened(method: Method) -> Method:
    """Return the plain method that centres and scales dissimilarities as ``method`` does."""
    return "cosine" if method.endswith("cosine") else "pearson"


def condensed(matrices: Floats) -> Floats:
    """Return the entries above the diagonal of (..., stimulus, stimulus), in float64."""
    rows = [matrices[..., at, at + 1 :] for at in range(matrices.shape[-1])]
    return np.concatenate(rows, axis=-1, dtype=np.float64)


def count_stimuli(n_pairs: int) -> int:
    """Return the most stimuli that have no more than this many pairs."""
    return (1 + isqrt(1 + 8 * n_pairs)) // 2


def square(pairs: Floats) -> Floats:
    """Undo ``condensed``, with zeros on the diagonal."""
    size, start = count_stimuli(pairs.shape[-1]), 0
    matrices = np.zeros((*pairs.shape[:-1], size, size), pairs.dtype)
    for at in range(1, size):
        row = pairs[..., start : start + size - at]
        matrices[..., at - 1, at:] = matrices[..., at:, at - 1] = row
        start += size - at
    return matrices


@np.errstate(all="ignore")
def dissimilarities(grams: Floats, n_neurons: ArrayLike, metric: Metric) -> Floats:
    """Turn Gram matrices (..., stimulus, stimulus) into dissimilarities (..., pair).

    For "correlation" they must be centred across neurons; a stimulus without variance gives NaN.
    """
    pairs, own = condensed(grams), np.diagonal(grams, axis1=-2, axis2=-1).astype(np.float64)
    if metric == "correlation":
        pairs /= _of_both(np.multiply, np.sqrt(own))
        np.subtract(1, pairs, out=pairs)
    else:
        pairs -= _of_both(np.add, own / 2)
        pairs /= np.asarray(n_neurons)[..., None] / -2
    return pairs if metric == "crossvalidated" else np.maximum(pairs, 0, out=pairs)


@np.errstate(all="ignore")
def prepare(pairs: Floats, method: Method) -> Prepared:
    """Do all the work of a comparison that needs only one of its sides."""
    count = pairs.shape[-1]
    if count < (1 if method.endswith("cosine") else 2):
        return Prepared(pairs + np.nan, np.full(pairs.shape[:-1], EQUIDISTANT, object))
    low, high = pairs.min(axis=-1), pairs.max(axis=-1)
    largest = np.maximum(high, -low)
    correlates = method.endswith(("pearson", "spearman"))
    status = first_reason(
        {
            "a stimulus has the same response in all neurons": np.isnan(largest),
            EQUIDISTANT: correlates & (high - low <= TIE * largest),
            "no two stimuli differ": largest == 0,
        }
    )
    if method in BY_RANK:
        values = _ranks(pairs, low, largest)
        if method == "tau_a":
            return Prepared(values, status)
        values -= (count - 1) / 2
    else:
        values = pairs / largest[..., None]  # Squares then stay in range.
        if correlates:
            values -= values.mean(axis=-1, keepdims=True)
        if method.startswith("whitened"):
            values = _whitened(values)
    squares = (count**3 - count) / 12 if method == "rho_a" else np.vecdot(values, values)
    values *= np.where(status == OK, 1 / np.sqrt(squares), np.nan)[..., None]
    return Prepared(values, status)


def compare(batch: Prepared, models: Prepared, method: Method) -> Floats:
    """Compare each of a batch with each model. The result has the batch's axes, then theirs."""
    ours, theirs = (
        each.values.reshape(each.status.size, each.values.shape[-1]) for each in (batch, models)
    )
    if method == "tau_a":
        from labeledsim.kernels.matrices.concordance import tau_a  # Numba is slow to load.

        found = tau_a(ours, theirs)
    else:
        found = np.clip(ours @ theirs.T, -1, 1)
    found[np.ravel(batch.status != OK)] = found[:, np.ravel(models.status != OK)] = np.nan
    return found.reshape(batch.status.shape + models.status.shape)


def _of_both(combine: np.ufunc, own: Floats) -> Floats:
    """Combine the values of the two stimuli of each pair."""
    size, start = own.shape[-1], 0
    pairs = np.empty((*own.shape[:-1], size * (size - 1) // 2))
    for at in range(1, size):
        combine(own[..., at - 1, None], own[..., at:], out=pairs[..., start : start + size - at])
        start += size - at
    return pairs


def _whitened(pairs: Floats) -> Floats:
    """Return the double-centred matrices, as vectors with the same dot products but for scale.

    That undoes the correlation between the errors of two distances that share a stimulus.
    """
    means = square(pairs).mean(axis=-1)
    means -= means.mean(axis=-1, keepdims=True) / 2
    return np.concatenate([pairs - _of_both(np.add, means), -np.sqrt(2) * means], axis=-1)


def _ranks(values: Floats, low: Floats, largest: Floats) -> Floats:
    """Rank values from 0, giving the mean rank to those that differ only by rounding."""
    # Sorting keys that carry their position in their low bits is far quicker than argsort.
    count = values.shape[-1]
    bits = count.bit_length()
    scaled = values - low[..., None]
    scaled *= (min(1 / TIE, 2.0 ** (61 - bits)) / largest)[..., None]
    keys = scaled.astype(np.int64).reshape(-1, count)
    keys <<= bits
    keys |= np.arange(count)
    keys.sort()
    begins = np.ones(keys.shape, bool)
    begins[:, 1:] = np.diff(keys >> bits) > 1
    in_order: Floats = np.arange(count, dtype=np.float64)
    if not begins.all():
        edges = np.flatnonzero(begins)
        sizes = np.diff(edges, append=begins.size)
        in_order = np.repeat(edges % count + (sizes - 1) / 2, sizes).reshape(keys.shape)
    keys &= 2**bits - 1
    keys += np.arange(0, keys.size, count)[:, None]
    ranks = np.empty(values.size)
    ranks[keys] = in_order
    return ranks.reshape(values.shape)
