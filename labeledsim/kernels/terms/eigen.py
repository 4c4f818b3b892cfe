"""Eigenvalues of each population, and the other side's Gram matrices along its eigenvectors."""

from collections.abc import Mapping, Sequence

import numpy as np

from labeledsim.kernels.blocks.block import sum_by_population
from labeledsim.kernels.products.product import product
from labeledsim.kernels.terms.record import Breakdown
from labeledsim.kernels.types import Floats, Segments


def from_grams(grams: Sequence[Floats], others: Sequence[Floats], rank: int) -> Breakdown:
    """Take each population's plain (batch, stimulus, stimulus) matrix."""
    found = _empty(len(grams[0]), len(grams), len(others), rank)
    for population, gram in enumerate(grams):
        values, vectors = leading(gram, rank)
        found.eigenvalues[:, population] = values
        for at, other in enumerate(others):
            found.projections[:, population, at] = np.vecdot(product(vectors, other), vectors)
    return found


def from_products(
    within: Mapping[int, Floats],
    between: Floats | None,
    rows: Segments,
    columns: Segments,
    rank: int,
) -> Breakdown:
    """Take each population's XᵀX, and XᵀY of all: if XᵀXv = λv, then uᵀYYᵀu = |vᵀXᵀY|²/λ."""
    found = _empty(len(within[0]), len(within), len(columns), rank)
    for population, matrix in within.items():
        values, vectors = leading(matrix, rank)
        length = values.shape[-1]
        found.eigenvalues[:, population, :length] = values
        if between is not None:
            squares = sum_by_population(
                product(vectors, between[:, rows[population]].mT) ** 2, columns
            )
            # An eigenvalue within rounding of zero has no direction among the stimuli.
            resolved = values > 1e-7 * values[:, :1]
            inverse = np.divide(1, values, out=np.zeros_like(values), where=resolved)
            found.projections[:, population, :, :length] = squares.mT * inverse[:, None]
    return found


def _empty(n_batch: int, n_populations: int, n_others: int, rank: int) -> Breakdown:
    return Breakdown(
        eigenvalues=np.zeros((n_batch, n_populations, rank)),
        projections=np.zeros((n_batch, n_populations, n_others, rank)),
    )


def leading(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the largest eigenvalues, and their eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    return values[:, ::-1][:, :count].clip(0), np.ascontiguousarray(vectors.mT[:, ::-1][:, :count])
