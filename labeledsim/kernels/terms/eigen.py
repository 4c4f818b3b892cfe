"""Eigenvalues of each population, and other matrices along its eigenvectors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from labeledsim.kernels.blocks.block import Block, sum_by_population
from labeledsim.kernels.products.product import product
from labeledsim.kernels.terms.record import Breakdown, Terms
from labeledsim.kernels.types import Floats, Segments, middle


def from_grams(
    grams: Sequence[Floats], others: Sequence[Floats], rank: int, n_directions: int
) -> Breakdown:
    """Take each population's plain (batch, stimulus, stimulus) matrix."""
    found = _empty(len(grams[0]), len(grams), len(others), rank)
    directions = np.zeros((len(grams[0]), len(grams), n_directions, grams[0].shape[-1]))
    for population, gram in enumerate(grams):
        if not others and not n_directions:  # Without the vectors it takes half as long.
            rising = np.linalg.eigvalsh(gram.astype(np.float64))
            found.eigenvalues[:, population] = rising[:, ::-1][:, :rank].clip(0)
            continue
        values, vectors = leading(gram, rank)
        found.eigenvalues[:, population] = values
        scales = np.sqrt(_inverse(values))[:, :n_directions, None]
        directions[:, population] = vectors[:, :n_directions] * scales
        for at, other in enumerate(others):
            found.projections[:, population, at] = np.vecdot(product(vectors, other), vectors)
    return replace(found, directions=directions)


def half_scores(blocks: Sequence[Block], terms: Terms) -> dict[int, Floats]:
    """Return what some neurons add to each population's Av and Bv, for its leading axes v."""
    (block,) = blocks
    found: dict[int, Floats] = {}
    for population, columns in block.segments.items():
        values = block.values[..., columns]
        directions = terms.breakdown[0].directions[:, population].astype(values.dtype)
        axes = product(directions, middle(values).mT)
        found[population] = product(axes, values[::2]).astype(np.float64)
    return found


def signal_from_scores(scores: Mapping[int, Floats]) -> Breakdown:
    return Breakdown(signal=np.stack([product(*scores[at]) for at in sorted(scores)], axis=1))


def from_products(
    within: Mapping[int, Floats],
    between: Floats | None,
    rows: Segments,
    columns: Segments,
    rank: int,
    n_axes: int,
) -> Breakdown:
    """Take each population's products with itself, and XᵀY of all.

    If XᵀXv = λv, then uᵀYYᵀu = |vᵀXᵀY|²/λ.
    """
    n_batch = within[0].shape[2]
    found = _empty(n_batch, len(within), len(columns), rank)
    signal = np.zeros((n_batch, len(within), n_axes, n_axes))
    for population, matrix in within.items():
        values, vectors = leading(middle(middle(matrix)), rank)
        length = values.shape[-1]
        found.eigenvalues[:, population, :length] = values
        if n_axes:
            axes = vectors[:, :n_axes]
            along = product(axes, product(axes, matrix[0, -1].astype(np.float64)))
            signal[:, population, :length, :length] = along
        if between is not None:
            squares = sum_by_population(
                product(vectors, between[:, rows[population]].mT) ** 2, columns
            )
            found.projections[:, population, :, :length] = squares.mT * _inverse(values)[:, None]
    return replace(found, signal=signal)


def _inverse(values: Floats) -> Floats:
    """Return 1/λ, or 0 for an eigenvalue within rounding of zero, which has no direction."""
    resolved = values > 1e-7 * values[:, :1]
    inverse: Floats = np.divide(1, values, out=np.zeros_like(values), where=resolved)
    return inverse


def _empty(n_batch: int, n_populations: int, n_others: int, rank: int) -> Breakdown:
    return Breakdown(
        eigenvalues=np.zeros((n_batch, n_populations, rank)),
        projections=np.zeros((n_batch, n_populations, n_others, rank)),
    )


def leading(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the largest eigenvalues, and their eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    return values[:, ::-1][:, :count].clip(0), np.ascontiguousarray(vectors.mT[:, ::-1][:, :count])
