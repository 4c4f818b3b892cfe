"""Moments of the signal's eigenvalues, from products of a Gram matrix's entries around cycles.

With G = ABᵀ, a product such as G₁₂G₂₃G₃₁ takes each of its stimuli once from each half. So if the
stimuli are distinct, its mean is tr Σ³ for the covariance Σ of the signal, whatever the noise
(Kong and Valiant 2017). Averaging over all cycles makes the order of the stimuli irrelevant.
"""

from collections.abc import Sequence
from math import perm

import numpy as np

from labeledsim.kernels.products.product import product
from labeledsim.kernels.terms.record import Breakdown
from labeledsim.kernels.types import Floats, Mask

ORDERS = np.arange(1, 5)
FEWEST_STIMULI = 8


def from_grams(grams: Sequence[Floats], keep: Mask) -> Breakdown:
    """Take each population's G as (batch, stimulus, stimulus), and the rows in use."""
    found = np.zeros((len(keep), len(grams), len(ORDERS), keep.shape[1]))
    for batch, population in np.ndindex(found.shape[:2]):
        rows = np.flatnonzero(keep[batch])
        gram = grams[population][batch][np.ix_(rows, rows)].astype(np.float64, copy=False)
        if len(rows) >= FEWEST_STIMULI and 0 < (trace := np.trace(gram)) < np.inf:
            gram *= (len(rows) - 1) / trace
            found[batch, population][:, rows] = _by_stimulus(gram)
    return Breakdown(cycles=found)


def _by_stimulus(g: Floats) -> Floats:
    """Return the part of each moment that comes from cycles which start at each stimulus."""
    first = np.diagonal(g).copy()
    _centre_without_diagonal(g)
    g2, pairs = product(g, g.T), g * g.T
    second = np.diagonal(g2)
    # Of the walks p → q → r → s → p, those with r = p or s = q are not cycles.
    repeating = second**2 + pairs @ second - np.vecdot(pairs, pairs)
    sums = first, second, np.vecdot(g2, g.T), np.vecdot(g2, g2.T) - repeating
    # Centring takes the place of one stimulus.
    return np.array([each / perm(len(g) - 1, k) for k, each in enumerate(sums, 1)])


def _centre_without_diagonal(g: Floats) -> None:
    """Make the diagonal, and the sums of rows and columns, zero.

    Plain centring spreads the diagonal, which is far larger than the rest, over all entries.
    """
    p = len(g)
    np.fill_diagonal(g, 0)
    rows, columns = g.sum(axis=1), g.sum(axis=0)
    g -= (((p - 1) * rows + columns) / (p * (p - 2)))[:, None]
    g -= ((p - 1) * columns + rows) / (p * (p - 2)) - rows.sum() / ((p - 1) * (p - 2))
    np.fill_diagonal(g, 0)
