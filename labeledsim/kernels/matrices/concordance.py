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
            order = np.argsort(other)
            rising = other[order]
            found[:, column] = [_with_earlier(own, order, rising).sum() for own in ours]
        found /= count * (count - 1) / 2
    return found


def by_value(ours: Floats, theirs: Floats) -> Ints:
    """Count, for each value, the others that both order alike less those that they oppose."""
    order = np.argsort(theirs)
    back = order[::-1].copy()
    return _with_earlier(ours, order, theirs[order]) - _with_earlier(ours, back, -theirs[back])


@compiled
def _with_earlier(ranks: Floats, order: Ints, rising: Floats) -> Ints:
    """Count, for each value, the lower less the higher ranks among values of lower ``rising``."""
    count = len(ranks)
    tree = np.zeros(count + 1, np.int32)  # A Fenwick tree of the ranks that have passed.
    passed = np.zeros(count, np.int32)
    balance = np.empty(count, np.int64)
    start = 0
    while start < count:
        stop = start + 1
        while stop < count and rising[stop] == rising[start]:
            stop += 1
        for at in order[start:stop]:
            node, lower = int(ranks[at]), 0
            while node:
                lower += tree[node]
                node &= node - 1
            balance[at] = 2 * lower + passed[int(ranks[at])] - start
        for at in order[start:stop]:
            node = int(ranks[at]) + 1
            passed[node - 1] += 1
            while node <= count:
                tree[node] += 1
                node += node & -node
        start = stop
    return balance
