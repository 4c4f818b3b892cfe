"""Kendall's τₐ in n log n steps. Ranks count from 0, and tied values have their mean rank."""

import numpy as np

from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.types import Floats, Ints


def tau_a(ours: Floats, theirs: Floats) -> Floats:
    """Compare each row of some ranks with each row of others."""
    count = ours.shape[-1]
    found = np.full((len(ours), len(theirs)), np.nan)
    if count > 1:
        for column, other in enumerate(theirs):
            order = _order(other)
            rising = other[order]
            found[:, column] = [_with_earlier(own[order], rising).sum() for own in ours]
        found /= count * (count - 1) / 2
    return found


def by_value(ours: Floats, theirs: Floats) -> Ints:
    """Count, for each value, the others that both order alike less those that they oppose."""
    order = _order(theirs)
    ranks, rising, balance = ours[order], theirs[order], np.empty(len(ours), np.int64)
    balance[order] = _with_earlier(ranks, rising)
    balance[order[::-1]] -= _with_earlier(ranks[::-1].copy(), -rising[::-1])
    return balance


def _order(ranks: Floats) -> Ints:
    """Do what argsort does, far more quickly."""
    bits = len(ranks).bit_length()
    keys: Ints = ranks.astype(np.int64) << bits | np.arange(len(ranks))
    keys.sort()
    keys &= 2**bits - 1
    return keys


@compiled
def _with_earlier(ranks: Floats, rising: Floats) -> Ints:
    """Count, for each value, the lower less the higher ranks among values of lower ``rising``."""
    count = len(ranks)
    # A binary tree of the ranks that have passed. Each inner node counts its left half.
    depth = int(np.ceil(np.log2(count + 1)))
    left, passed = np.zeros(1 << depth, np.int32), np.zeros(count, np.int32)
    balance = np.empty(count, np.int64)
    start = 0
    while start < count:
        stop = start + 1
        while stop < count and rising[stop] == rising[start]:
            stop += 1
        for at in range(start, stop):
            rank, lower = int(ranks[at]), 0
            node = rank + (1 << depth)
            for _ in range(depth):
                lower += (node & 1) * left[node >> 1]
                node >>= 1
            balance[at] = 2 * lower + passed[rank] - start
        for at in range(start, stop):
            rank = int(ranks[at])
            passed[rank] += 1
            node = rank + (1 << depth)
            for _ in range(depth):
                left[node >> 1] += 1 - (node & 1)
                node >>= 1
        start = stop
    return balance
