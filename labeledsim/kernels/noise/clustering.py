"""Average-linkage clustering of neurons by correlation.

SciPy's ``linkage`` gives the same clusters, but holds the GIL, and coupling clusters once a neuron.
"""

import numpy as np

from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.noise.pieces import pieces
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, Ints

_STRIP_ROWS, _STRIP_FLOPS = 256, 2**32
_PIECE_DISTANCES = 2**23


@np.errstate(invalid="ignore", divide="ignore")
def correlation_distances(activity: Floats) -> Floats:
    """Return 1 - r between rows, over the columns that both have; 1 where r is undefined."""
    present = activity == activity
    z = np.where(present, activity - np.nanmean(activity, axis=1, keepdims=True), 0)
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    r, gaps = np.empty((len(z), len(z))), not present.all()
    mask, squares = (present.astype(float), z * z) if gaps else (z, z)
    for rows in pieces(len(z), min(_STRIP_ROWS, _STRIP_FLOPS // z.size)):
        later = slice(rows.start, None)
        strip = product(z[rows], z[later])
        if gaps:
            pairs = (mask, mask), (z, mask), (mask, z), (squares, mask), (mask, squares)
            n, own, other, *powers = (product(a[rows], b[later]) for a, b in pairs)
            spreads = _deviations(powers[0], own, n) * _deviations(powers[1], other, n)
            strip = np.nan_to_num((strip - own * other / n) / np.sqrt(spreads))
        # Clustering needs the two triangles equal to the last digit.
        corner = strip[:, : len(strip)]
        corner[...] = np.triu(corner) + np.triu(corner, 1).T
        r[rows, later], r[later, rows] = strip, strip.T
    return np.subtract(1, r, out=r)


def _deviations(squares: Floats, total: Floats, n: Floats) -> Floats:
    """Return the sum of squared deviations, or NaN if only rounding is left of it."""
    deviations = squares - total * total / n
    return np.where(deviations > 1e-10 * squares, deviations, np.nan)


def cluster(distances: Floats, n_clusters: int, without: int = -1) -> Ints:
    """Return each neuron's cluster, and -1 for the one left out. Overwrites ``distances``."""
    members = np.delete(np.arange(len(distances)), [without] if without >= 0 else [])
    n_merges = max(0, len(members) - 1)
    pairs, heights = np.empty((n_merges, 2), int), np.empty(n_merges)
    np.fill_diagonal(distances, np.inf)
    alive, chain, sizes = members.copy(), np.full(len(members) + 1, -1), np.ones(len(distances))
    for piece in pieces(n_merges, _PIECE_DISTANCES // len(distances)):
        left = alive[: len(members) - piece.start]
        _merge(distances, left, sizes, chain, pairs[piece], heights[piece])
    lowest = np.argsort(heights, kind="stable")[: max(0, len(members) - n_clusters)]
    roots = np.arange(len(distances))
    roots[pairs[lowest, 0]] = pairs[lowest, 1]
    while not np.array_equal(roots, further := roots[roots]):
        roots = further
    labels = np.full(len(distances), -1)
    labels[members] = np.unique(roots[members], return_inverse=True)[1]
    return labels


@compiled
def _merge(
    distances: Floats, alive: Ints, sizes: Floats, chain: Ints, pairs: Ints, heights: Floats
) -> None:
    """Follow a chain of nearest neighbours, and merge each pair that are each other's nearest.

    Stop when ``pairs`` is full. The next call goes on with the ``chain``, which ends at a -1.
    """
    length = int(chain.argmin())
    for merge in range(len(heights)):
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
        pairs[merge, 0], pairs[merge, 1], heights[merge] = a, b, least
        share, kept = sizes[a] / (sizes[a] + sizes[b]), 0
        sizes[b] += sizes[a]
        for other in alive:
            mean = share * distances[a, other] + (1 - share) * distances[b, other]
            distances[b, other] = distances[other, b] = mean
            alive[kept] = other
            kept += other != a
        alive = alive[:kept]
    chain[length] = -1


@compiled
def cluster_sums(activity: Floats, labels: Ints, n_clusters: int) -> Floats:
    """Add up the rows of each cluster."""
    sums = np.zeros((n_clusters, activity.shape[1]))
    for row, label in enumerate(labels):
        for column in range(activity.shape[1] if label >= 0 else 0):
            sums[label, column] += activity[row, column]
    return sums
