"""Terms from stimulus × stimulus Gram matrices, or from one tile of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.crossvalidation import noise_gram
from labeledsim.kernels.products.devices import Resident, summarise
from labeledsim.kernels.products.product import Scatter, product, strips
from labeledsim.kernels.terms.record import Breakdown, Pieces, Terms
from labeledsim.kernels.types import Floats, Ints, SizedRecord

_MOST_UNEVEN = 1000
"""The most by which neurons' mean variance may exceed the median, for float32 to keep them all."""


@dataclass(frozen=True)
class Gram(SizedRecord):
    """A tile (half, batch, stimulus, stimulus) of one population's Gram matrix.

    With split trials it holds ABᵀ, the plain XXᵀ and, off the diagonal only, BAᵀ.
    """

    scatter: Scatter
    n_neurons: Ints

    def __add__(self, other: Self) -> Gram:
        return Gram(self.scatter + other.scatter, self.n_neurons + other.n_neurons)


Grams = dict[int, Gram]


def matrices(grams: Grams) -> list[Floats]:
    return [grams[population].scatter.matrix for population in range(len(grams))]


def diagonals(grams: Grams) -> Floats:
    """Return Gₚₚ as (batch, population, stimulus)."""
    return np.stack([np.linalg.diagonal(each[0]) for each in matrices(grams)], 1, dtype=float)


def diagonal_breakdown(grams: Grams, rows: slice = slice(None)) -> Breakdown:
    # Taken from the matrix itself, its rounding cancels when a correction subtracts it.
    return Breakdown(Pieces.of(diagonals(grams), rows))


def multiply(left: Block, right: Block | None = None) -> Grams:
    """Return what a block of neurons adds to each population's Gram matrix."""
    a, b = left.values, (right or left).values[::-1]
    if right is None:
        a, b = a[:2], b[:2]
    usable = left.census.usable
    grams = {}
    for population, columns in left.segments.items():
        means = None
        if left.stimulus_means:
            means = left.stimulus_means[population], (right or left).stimulus_means[population]
        scatter = Scatter.of(a[..., columns], b[..., columns], means)
        if left.trials is not None:
            scatter = Scatter(scatter.matrix - noise_gram(left.trials[..., columns]))
        grams[population] = Gram(scatter, usable[:, columns].sum(axis=1))
    return grams


def multiply_keeping_faint(block: Block) -> Grams:
    """Multiply in float64 if a few neurons vary so much that rounding would drown the rest."""
    values = block.values
    if values.dtype == np.float32:
        squares = np.einsum("hbpn,hbpn->bn", values, values)
        parts = (each[each > 0] for at in block.segments.values() for each in squares[:, at])
        if any(each.size and each.mean() > _MOST_UNEVEN * np.median(each) for each in parts):
            block = replace(block, values=values.astype(np.float64))
    return multiply(block)


@np.errstate(over="ignore", invalid="ignore")
def tile_terms(sides: Sequence[Grams], tile: tuple[int, int], paired: bool) -> Terms:
    """Reduce a tile on the diagonal, or one above it together with its mirror image."""
    n_batch = len(sides[0][0].n_neurons)
    terms = Terms.zeros(n_batch, [len(side) for side in sides], paired=paired)
    held = [side[population].scatter.held for side in sides for population in range(len(side))]
    unsplit = [each for each in held if isinstance(each, Resident) and len(each.tensor) == 1]
    if len(unsplit) == len(held):
        _sum_on_device(terms, unsplit, tile[0] == tile[1], paired)
    else:
        _sum_on_host(terms, list(map(matrices, sides)), tile[0] == tile[1], paired)
    if tile == (0, 0):
        for own, grams in zip(terms.sides, sides, strict=True):
            for population, gram in grams.items():
                own.n_neurons[:, population] = gram.n_neurons
    return terms


def _sum_on_device(terms: Terms, tiles: Sequence[Resident], diagonal: bool, paired: bool) -> None:
    (dots,), (sums,), (traces,) = summarise(tiles)
    spans = slice(terms.sides[0].total.shape[1]), slice(-terms.sides[-1].total.shape[1], None)
    weight = 1 if diagonal else 2
    for own, span in zip(terms.sides, spans, strict=False):
        own.squares[...] = weight * np.linalg.diagonal(dots)[:, span]
        own.total[...] = weight * sums[:, span]
        own.trace[...] = traces[:, span] if diagonal else 0
    if paired:
        terms.cross[...] = weight * dots[:, *spans]


def _sum_on_host(
    terms: Terms, tiles: Sequence[Sequence[Floats]], diagonal: bool, paired: bool
) -> None:
    first = tiles[0][0]
    parts = strips(first, copies=max(1, sum(map(len, tiles)) // 4))
    ones = np.ones(parts[0].stop * first.shape[-1])
    for rows in parts:
        for columns, weight in _regions(rows, first.shape[-1]) if diagonal else [(slice(None), 2)]:
            packed = [_pack(side, rows, columns) for side in tiles]
            for own, flat in zip(terms.sides, packed, strict=True):
                own.squares[...] += weight * _sums(np.vecdot, flat, flat)
                own.total[...] += weight * np.matvec(flat[0], ones[: flat.shape[-1]])
            if paired:
                terms.cross[...] += weight * _sums(product, packed[0], packed[-1])
    if diagonal:
        for own, side in zip(terms.sides, tiles, strict=True):
            for population, tile in enumerate(side):
                own.trace[..., population] = np.linalg.trace(tile, dtype=float)


def _sums(inner: Callable[[Floats, Floats], Floats], x: Floats, y: Floats) -> Floats:
    """Return S₁, S₂ and the plain S₁ of packed regions: one number unless trials are split."""
    alike = inner(x, y)
    if len(alike) == 1:
        return alike
    return np.stack([inner(x[::2], y[::-2]).mean(axis=0), alike[::2].mean(axis=0), alike[1]])


def _regions(rows: slice, size: int) -> list[tuple[slice, int]]:
    """Return the square on the diagonal and what lies right of it, which counts twice."""
    return [(rows, 1), (slice(rows.stop, size), 2)][: 1 + (rows.stop < size)]


def _pack(tiles: Sequence[Floats], rows: slice, columns: slice) -> Floats:
    """Gather one region of every population as float64 (half, batch, population, entry)."""
    packed = np.stack([each[..., rows, columns] for each in tiles], axis=2, dtype=np.float64)
    if len(packed) == 2:
        mirrored = np.stack([each.mT[:1, :, rows, columns] for each in tiles], axis=2)
        packed = np.concatenate([packed, mirrored])
    return packed.reshape(*packed.shape[:3], -1)
