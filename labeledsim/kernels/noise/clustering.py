"""Average-linkage clustering of neurons by correlation.

SciPy's ``linkage`` gives the same clusters, but holds the GIL, and coupling clusters once a neuron.
"""

import math

import numpy as np

from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, Ints

_STRIP_ROWS = 256


@np.errstate(invalid="ignore", divide="ignore")
def correlation_distances(activity: Floats) -> Floats:
    """Return 1 - r between rows, over the columns that both have; 1 where r is undefined."""
    present = activity == activity
    z = np.where(present, activity - np.nanmean(activity, axis=1, keepdims=True), 0)
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    r = product(z, z)
    if not present.all():
        mask, squares = present.astype(float), z * z
        for first in range(0, len(z), _STRIP_ROWS):
            rows = slice(first, first + _STRIP_ROWS)
            n, own, other = (product(a[rows], b) for a, b in ((mask, mask), (z, mask), (mask, z)))
            about_own = _deviations(product(squares[rows], mask), own, n)
            about_other = _deviations(product(mask[rows], squares), other, n)
            found = (r[rows] - own * other / n) / np.sqrt(about_own * about_other)
            r[rows] = np.nan_to_num(found)
        for row in range(len(r)):  # Clustering needs the two halves equal to the last digit.
            r[row, :row] = r[:row, row]
    return np.subtract(1, r, out=r)


def _deviations(squares: Floats, total: Floats, n: Floats) -> Floats:
    """Return the sum of squared deviations, or NaN if only rounding is left of it."""
    deviations = squares - total * total / n
    return np.where(deviations > 1e-10 * squares, deviations, np.nan)


def cluster(distances: Floats, n_clusters: int, without: int = -1) -> Ints:
    """Return each neuron's cluster, and -1 for the one left out. Overwrites ``distances``."""
    members = np.delete(np.arange(len(distances)), [without] if without >= 0 else [])
    sources, targets, heights = _merges(distances, members.copy())
    lowest = np.argsort(heights, kind="stable")[: max(0, len(members) - n_clusters)]
    roots = np.arange(len(distances))
    roots[sources[lowest]] = targets[lowest]
    while not np.array_equal(roots, further := roots[roots]):
        roots = further
    labels = np.full(len(distances), -1)
    labels[members] = np.unique(roots[members], return_inverse=True)[1]
    return labels


@compiled
def _merges(distances: Floats, alive: Ints) -> tuple[Ints, Ints, Floats]:
    """Follow chains of nearest neighbours, and merge each pair that are each other's nearest."""
    n_merges = max(0, len(alive) - 1)
    sources, targets = np.empty(n_merges, np.int64), np.empty(n_merges, np.int64)
    heights, sizes = np.empty(n_merges), np.ones(len(distances))
    chain, length = np.empty(len(alive) + 1, np.int64), 0
    for a in alive:
        distances[a, a] = math.inf
    for merge in range(n_merges):
        if length == 0:
            chain[0], length = alive[0], 1
        while True:
            a = chain[length - 1]
            behind = chain[length - 2] if length > 1 else a
            b, least = behind, distances[a, behind]
            for other in alive:
                if distances[a, other] < least:
                    b, least = other, distances[a, other]
            if b == behind:
                break
            chain[length], length = b, length + 1
        a, b, length = min(a, b), max(a, b), length - 2
        sources[merge], targets[merge], heights[merge] = a, b, least
        share, kept = sizes[a] / (sizes[a] + sizes[b]), 0
        sizes[b] += sizes[a]
        for other in alive:
            mean = share * distances[a, other] + (1 - share) * distances[b, other]
            distances[b, other] = distances[other, b] = mean
            alive[kept] = other
            kept += other != a
        alive = alive[:kept]
    return sources, targets, heights


@compiled
def cluster_sums(activity: Floats, labels: Ints, n_clusters: int) -> Floats:
    """Add up the rows of each cluster."""
    sums = np.zeros((n_clusters, activity.shape[1]))
    for row, label in enumerate(labels):
        for column in range(activity.shape[1] if label >= 0 else 0):
            sums[label, column] += activity[row, column]
    return sums
