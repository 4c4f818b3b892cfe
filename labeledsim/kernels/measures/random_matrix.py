"""How the eigenvectors of a sample of neurons overlap with those of their population.

The sample's Gram matrix is modelled as (1/N) Σᵢ wᵢ xᵢxᵢᵀ, with Gaussian xᵢ whose covariance has the
eigenvalues μ, and with the neurons' relative squared norms as the weights w. Its resolvent at z is
then close to 1/(bμ − z), where δ = (1/N) Σ μ/(bμ − z) and b = (1/N) Σ w/(1 + wδ).
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Floats, Ints

_NEWTON_STEPS = 30
_TOLERANCE = 1e-7
_LOG_STEP = 0.7


class NotConvergedError(ArithmeticError):
    """The self-consistent equations were not solved."""


class Bins(NamedTuple):
    """Falling values, pooled into bins that widen geometrically."""

    means: Floats
    sizes: Ints

    @classmethod
    def of(cls, values: Floats, count: int, singles: int = 0) -> Self:
        ends = np.geomspace(1, len(values), count).round().astype(int)
        edges = np.union1d(np.arange(min(singles, len(values)) + 1), ends)
        sizes = np.diff(edges)
        return cls(np.add.reduceat(values, edges[:-1]) / sizes, sizes)


def overlaps(spectrum: Bins, weights: Bins, grid: Floats) -> tuple[Floats, Floats]:
    """Return Q and the expected sample eigenvalues.

    Q says how much of each sample eigenvector lies in each bin. Its last row is the null space,
    which is empty unless there are fewer neurons than dimensions. ``grid`` is a falling sequence
    that spans the sample's eigenvalues.
    """
    n_neurons, n_dims = int(weights.sizes.sum()), int(spectrum.sizes.sum())
    rank, null = min(n_neurons, n_dims), spectrum.sizes * _null_share(spectrum, n_neurons)
    above = spectrum.sizes * _share_above(grid, spectrum, weights)
    above = np.vstack([0 * null, np.clip(above, 0, spectrum.sizes - null), spectrum.sizes - null])
    above = np.maximum.accumulate(above)
    # Sample eigenvector i is whatever lies between the counts i − 1 and i.
    cut = np.column_stack([np.interp(range(rank + 1), above.sum(axis=1), bin_) for bin_ in above.T])
    expected = np.interp(np.arange(rank) + 0.5, above[1:-1].sum(axis=1), grid)
    return np.vstack([np.diff(cut, axis=0), null]), expected


def _null_share(spectrum: Bins, n_neurons: int) -> Floats:
    mu, sizes = spectrum
    if n_neurons >= sizes.sum():
        return np.zeros_like(mu)
    low, high = np.log(mu.min()) - 40, np.log(mu.max()) + 40
    kappa = np.exp(brentq(lambda log: sizes @ (mu / (mu + np.exp(log))) - n_neurons, low, high))
    share: Floats = kappa / (mu + kappa)
    return share


def _share_above(grid: Floats, spectrum: Bins, weights: Bins) -> Floats:
    """Return how much of each population direction lies in sample eigenvalues above each point.

    That is 1/2 + (1/π) ∫ Re g(x + iy) dy for the resolvent g, over y > 0. Unlike the density on
    the real axis, this is smooth however sharp the spectrum, and falling y leads Newton's method
    to the right root.
    """
    top, bottom = 100 * max(grid[0], spectrum.means[0]), 1e-4 * grid
    count = int(np.log(top / bottom[-1]) / _LOG_STEP) + 2
    ratio = (top / bottom) ** (1 / (count - 1))
    delta, total = np.zeros(len(grid), complex), np.zeros((len(grid), len(spectrum.means)))
    for step in steps(range(count), count):
        y = top / ratio**step
        delta, resolvent = _solve(grid + 1j * y, delta, spectrum, weights)
        # Beyond both ends the terms fall off geometrically.
        tail = ratio / (ratio - 1) if step in (0, count - 1) else 1
        total += (y * tail)[:, None] * resolvent.real
    share: Floats = 0.5 + total * np.log(ratio)[:, None] / np.pi
    return share


def _solve(z: Array, delta: Array, spectrum: Bins, weights: Bins) -> tuple[Array, Array]:
    mu, n = spectrum.means, weights.sizes.sum()
    mass, share = spectrum.sizes * mu / n, weights.sizes / n
    for _ in range(_NEWTON_STEPS):
        damped = 1 / (1 / weights.means + delta[:, None])
        resolvent = 1 / ((damped @ share)[:, None] * mu - z[:, None])
        implied = resolvent @ mass
        if np.all(np.abs(implied - delta) <= _TOLERANCE * np.abs(implied)):
            return implied, resolvent
        slope = (resolvent**2 @ (mass * mu)) * (damped**2 @ share)
        newton = delta + (implied - delta) / (1 - slope)
        # The root lies in the upper half-plane, which a plain iteration never leaves.
        delta = np.where(newton.imag > 0, newton, implied)
    raise NotConvergedError
