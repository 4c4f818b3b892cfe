"""Terms from stimulus × stimulus Gram matrices, or from one tile of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.blocks import Block, sum_by_population
from labeledsim.kernels.products import Scatter, product, strips
from labeledsim.kernels.terms import Own, Terms
from labeledsim.kernels.types import Floats, Ints


@dataclass(frozen=True)
class Gram:
    """A tile (half, batch, stimulus, stimulus) of one population's ABᵀ.

    Off the diagonal, split trials need BAᵀ too, which is then the second half.
    """

    scatter: Scatter
    n_neurons: Ints

    def __add__(self, other: Self) -> "Gram":
        return Gram(self.scatter + other.scatter, self.n_neurons + other.n_neurons)


Grams = dict[int, Gram]


def multiply(left: Block, right: Block | None = None) -> Grams:
    """Return what a block of neurons adds to each population's Gram matrix."""
    a, b = left.values[:1], left.values[-1:]
    if right is not None:
        a, b = left.values, right.values[::-1]
    usable = left.census.usable
    grams = {}
    for population, columns in left.segments.items():
        means = None
        if left.stimulus_means:
            means = left.stimulus_means[population], (right or left).stimulus_means[population]
        scatter = Scatter(product(a[..., columns], b[..., columns]), means)
        grams[population] = Gram(scatter, usable[:, columns].sum(axis=1))
    return grams


@np.errstate(over="ignore", invalid="ignore")
def tile_terms(
    sides: Sequence[Grams], tile: tuple[int, int], *, split: bool, paired: bool
) -> Terms:
    """Reduce a tile on the diagonal, or one above it together with its mirror image."""
    matrices = [[grams[each].scatter.matrix for each in range(len(grams))] for grams in sides]
    first, diagonal = matrices[0][0], tile[0] == tile[1]
    terms = Terms.zeros(first.shape[1], [len(side) for side in sides], paired=paired)
    for rows in strips(first, copies=max(1, sum(map(len, sides)) // 4)):
        for columns, weight in _regions(rows, first.shape[-1]) if diagonal else [(slice(None), 2)]:
            packed = [_pack(side, rows, columns, mirror=split and diagonal) for side in matrices]
            for own, flat in zip(terms.sides, packed, strict=True):
                own.squares[...] += weight * _both_sums(np.vecdot, flat, flat)
                own.total[...] += weight * np.matvec(flat[0], np.ones(flat.shape[-1]))
            if paired:
                terms.cross[...] += weight * _both_sums(product, packed[0], packed[-1])
    if diagonal:
        for own, grams in zip(terms.sides, sides, strict=True):
            for population, gram in grams.items():
                own.trace[:, population] = np.linalg.trace(gram.scatter.matrix[0], dtype=float)
                own.n_neurons[:, population] = gram.n_neurons if tile == (0, 0) else 0
    return terms


def _both_sums(inner: Callable[[Floats, Floats], Floats], x: Floats, y: Floats) -> Floats:
    """Return S₁ and S₂ of packed regions, which are one number unless trials are split."""
    if len(x) == len(y) == 1:
        return inner(x, y)
    sums: Floats = np.mean([inner(x, y[::-1]), inner(x, y)], axis=1)
    return sums


def _regions(rows: slice, size: int) -> list[tuple[slice, int]]:
    """Return the square on the diagonal and what lies right of it, which counts twice."""
    return [(rows, 1), (slice(rows.stop, size), 2)][: 1 + (rows.stop < size)]


def _pack(matrices: Sequence[Floats], rows: slice, columns: slice, *, mirror: bool) -> Floats:
    """Gather one region of every population as float64 (half, batch, population, entry)."""
    packed = np.stack([each[..., rows, columns] for each in matrices], axis=2, dtype=np.float64)
    if mirror:
        mirrored = np.stack([each.mT[..., rows, columns] for each in matrices], axis=2)
        packed = np.concatenate([packed, mirrored])
    return packed.reshape(*packed.shape[:3], -1)


def quadratic_forms(block: Block, gram: Floats) -> Floats:
    """Return each neuron's share of S₁ and S₂ against one Gram matrix: bᵀGa and aᵀGb."""
    neurons = block.values.mT
    applied = product(neurons, gram[0])
    forms: Floats = np.einsum("hbnp,hbnp->hbn", neurons[::-1], applied, dtype=np.float64)
    return forms[[0, -1]]


def mixed_cross(block: Block, grams: Grams) -> Floats:
    """Return S₁ and S₂ between the populations of a whole block and those of Gram matrices."""
    forms = (quadratic_forms(block, grams[each].scatter.matrix) for each in range(len(grams)))
    return np.stack([sum_by_population(form, block.segments) for form in forms], axis=-1)


def own_terms(grams: Grams, *, split: bool) -> Own:
    """Return the sums of one side from its whole Gram matrices."""
    return tile_terms([grams], (0, 0), split=split, paired=False).sides[0]
