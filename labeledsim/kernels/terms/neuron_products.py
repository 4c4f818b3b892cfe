"""Terms from neuron × neuron products, or from one tile of them.

A product has the axes (half, half, batch, neuron, neuron), so it holds AᵀB, BᵀA and the like.
"""

import numpy as np

from labeledsim.kernels.blocks.block import Block, sum_by_population
from labeledsim.kernels.products.product import Mean, Scatter, strips
from labeledsim.kernels.terms.record import Own
from labeledsim.kernels.types import Floats, Mask, Segments, middle

_ALL = slice(None)


def between(left: Block, right: Block, rows: slice = _ALL, columns: slice = _ALL) -> Scatter:
    """Return what a block of stimuli adds to the product of two sets of neurons."""
    a, b = left.values[:, None, ..., rows].mT, right.values[None, ..., columns].mT
    if left.neuron_means is None or right.neuron_means is None:
        return Scatter.of(a, b)
    count = left.neuron_means.count
    left_mean = Mean(left.neuron_means.value[:, None, :, rows], count)
    return Scatter.of(a, b, (left_mean, Mean(right.neuron_means.value[None, ..., columns], count)))


def within(left: Block, right: Block) -> dict[int, Scatter]:
    """Return the same for each population against itself alone."""
    return {
        population: between(left, right, rows, right.segments[population])
        for population, rows in left.segments.items()
        if population in right.segments
    }


@np.errstate(over="ignore", invalid="ignore")
def pair_sums(matrix: Floats, rows: Segments, columns: Segments) -> Floats:
    """Return S₁, S₂ and the plain S₁ as (3, batch, row population, column population)."""
    return sum_by_population(row_sums(matrix, columns), rows, axis=-2)


@np.errstate(over="ignore", invalid="ignore")
def row_sums(matrix: Floats, columns: Segments) -> Floats:
    """Return the same for each row's neuron alone."""
    by_neuron = np.empty((3, *matrix.shape[2:4], len(columns)))
    for strip in strips(matrix):
        part = matrix[..., strip, :].astype(np.float64, copy=False)
        plain = middle(middle(part))
        by_neuron[:, :, strip] = _row_dots(plain, plain, columns)
        if part.shape[:2] != (1, 1):
            by_neuron[0, :, strip] = _row_dots(part[0, -1], part[-1, 0], columns)
            by_neuron[1, :, strip] = _row_dots(part[0, 0], part[-1, -1], columns)
    return by_neuron


def _row_dots(a: Floats, b: Floats, columns: Segments) -> Floats:
    if len(columns) == 1:
        dots: Floats = np.vecdot(a, b)
        return dots[..., None]
    return sum_by_population(a * b, columns)


def traces(matrix: Floats, segments: Segments) -> Floats:
    """Return each population's tr G and plain trace, from neurons' product with themselves."""
    diagonal = np.linalg.diagonal(matrix)
    return sum_by_population(np.stack([diagonal[0, -1], middle(middle(diagonal))]), segments)


def column_sums(block: Block) -> Floats:
    if block.neuron_means:
        return np.zeros_like(block.neuron_means.value)
    sums: Floats = block.values.sum(axis=-2, dtype=np.float64)
    return sums


def add_squares(own: Own, products: dict[int, Floats], *, diagonal: bool) -> None:
    """Add a tile of each population's product with itself; off the diagonal, its mirror too."""
    whole = {0: slice(0, None)}
    for population, matrix in products.items():
        squares = pair_sums(matrix, whole, whole)[..., 0, 0]
        own.squares[..., population] += squares if diagonal else 2 * squares
        if diagonal:
            own.trace[..., population] += traces(matrix, whole)[..., 0]


def add_neurons(own: Own, segments: Segments, usable: Mask, sums: Floats) -> None:
    """Add the count of neurons and, from each one's ``sums`` over stimuli, the total of G."""
    populations = list(segments)
    own.n_neurons[:, populations] += sum_by_population(usable.astype(float), segments)
    own.total[:, populations] += sum_by_population(sums[0] * sums[-1], segments)
