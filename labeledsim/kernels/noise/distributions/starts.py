"""Where the search for the best mixture starts.

A start gives a window of ranks to one component and all other trials to the second. In order, the
windows are the k-means split, some fixed shares, the lowest and the highest trial alone, and the
most striking clump in each part of the sample.
"""

import math
from itertools import pairwise

import numpy as np

from labeledsim.kernels.compiling import inner
from labeledsim.kernels.noise.distributions.vectorised import LN2, exp2
from labeledsim.kernels.types import Floats

_SHARES = ((0.15, 0.85), (0.0, 0.12), (0.88, 1.0))
"""A narrow component inside a wide one, and either tail apart."""
_PARTS = (*pairwise([0.0, 0.5, 1.0]), *pairwise([0.0, 0.04, 0.12, 0.3, 0.5, 0.7, 0.85, 0.93, 1.0]))
N_STARTS = 3 + len(_SHARES) + len(_PARTS)
_CLUMP_WIDTH = 0.35
"""In SDs: what a component at the variance floor covers."""


@inner
def window(z: Floats, weights: Floats, n: float, step: float, number: int) -> tuple[float, float]:
    """Return the ranks that bound a start, for the sorted z-scores of ``n`` trials."""
    if number == 0:
        return 0.0, _best_split(z, weights, n)
    if number <= 2:
        return (0.0, weights[0]) if number == 1 else (n - weights[-1], n)
    if number < 3 + len(_SHARES):
        low, high = _SHARES[number - 3]
        return low * n, high * n
    low, high = _PARTS[number - 3 - len(_SHARES)]
    return _clump(z, weights, n, step, low * n, high * n)


@inner
def _best_split(z: Floats, weights: Floats, n: float) -> float:
    rank, total, best, most = 0.0, 0.0, n / 2, 0.0
    for i in range(len(z) - 1):
        rank, total = rank + weights[i], total + weights[i] * z[i]
        explained = total * total / (rank * (n - rank))
        if explained > most:
            best, most = rank, explained
    return best


@inner
def _clump(
    z: Floats, weights: Floats, n: float, step: float, after: float, before: float
) -> tuple[float, float]:
    """Find the narrow window that most exceeds a Gaussian, of those begun between two ranks."""
    width = max(_CLUMP_WIDTH, step)
    at_centre = n * width / math.sqrt(2 * math.pi)
    best, most = (after, before), -math.inf
    rank, end, end_rank = 0.0, 0, 0.0
    for i in range(len(z)):
        if rank >= before:
            break
        if rank + weights[i] > after:
            while end < len(z) and (end <= i or z[end] - z[i] + step < width):
                end, end_rank = end + 1, end_rank + weights[end]
            centre = (z[i] + z[end - 1]) / 2
            expected = at_centre * float(exp2(np.float32(centre * centre * (-0.5 / LN2))))
            # The half keeps lone outliers, which have starts of their own, from always winning.
            excess = (end_rank - rank - expected) / math.sqrt(expected + 0.5)
            if excess > most:
                best, most = (rank, end_rank), excess
        rank += weights[i]
    return best
