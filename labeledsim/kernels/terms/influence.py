"""How much each neuron, and each stimulus's trial noise, moves the sums.

Both follow from applying Gram matrices to the neurons once the matrices are complete. Noise is
gauged by (A − B)/2, which has the covariance of the noise in the mean and none of the signal.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from labeledsim.kernels.blocks.block import Block, sum_by_population
from labeledsim.kernels.blocks.pooled import weighted
from labeledsim.kernels.products.product import product
from labeledsim.kernels.terms.record import Breakdown, Pieces, Terms
from labeledsim.kernels.types import Floats, Segments

SLICE_VALUES = 2**19
NARROWEST_SLICE = 256


class Applied(NamedTuple):
    """A Gram matrix G times some neurons' halves, each (batch, stimulus, neuron)."""

    ga: Floats
    gb: Floats
    transposed_gb: Floats


Operator = Callable[[slice], Applied]
"""Applies one population's Gram matrix to some columns of a block."""


def by_gram(gram: Floats, values: Floats) -> Operator:
    matrix, scale = _rescaled(gram[0], values)

    def apply(columns: slice) -> Applied:
        a, b = values[0, ..., columns].mT, values[-1, ..., columns].mT
        ga = scale * product(matrix, a)
        if len(values) == 1:
            return Applied(ga, ga, ga)
        gb = scale * product(matrix, b)
        return Applied(ga, gb, gb if len(gram) == 1 else scale * product(matrix.mT, b))

    return apply


def by_factor(factor: Floats, products: Floats, offset: int = 0) -> Operator:
    """Apply G = ABᵀ as A(Bᵀ·), given the factor's ``products`` with columns from ``offset``."""

    def apply(columns: slice) -> Applied:
        matrix, scale = _rescaled(
            products[..., columns.start - offset : columns.stop - offset], factor
        )
        ga = scale * product(factor[0], matrix[-1, 0].mT)
        if matrix.shape[1] == 1:
            return Applied(ga, ga, ga)
        gb = scale * product(factor[0], matrix[-1, -1].mT)
        return Applied(ga, gb, scale * product(factor[-1], matrix[0, -1].mT))

    return apply


def _rescaled(matrix: Floats, like: Floats) -> tuple[Floats, Floats]:
    """Split off a power of two, so that a product in the dtype of ``like`` cannot overflow."""
    others = tuple(axis for axis in range(matrix.ndim) if axis != matrix.ndim - 3)
    largest = np.abs(matrix).max(axis=others).astype(np.float64)
    scale = np.ldexp(1.0, np.frexp(largest)[1])[:, None, None]
    return (matrix / scale).astype(like.dtype), scale


class Context(NamedTuple):
    """What the first pass found, for the rows and columns of one block."""

    own: Mapping[int, Operator]
    others: Sequence[Operator]
    own_diagonal: Floats
    other_diagonal: Floats
    norms: Floats


@np.errstate(over="ignore", invalid="ignore")
def influence(
    block: Block, terms: Terms, own: Mapping[int, Operator], others: Sequence[Operator]
) -> Breakdown:
    """Return a block's part of the shares and, if its trials are split, of the noise terms."""
    side, rows, _, _, columns = block.place
    ours, theirs = terms.breakdown[side], terms.breakdown[-1 - side]
    weights = [weighted(each.diagonal[..., rows], block.counts) for each in (ours, theirs)]
    context = Context(own, others, weights[0], weights[1], ours.norms[0][:, columns])
    halves, n_batch, n_rows, n_columns = block.values.shape
    n_own, n_others = context.own_diagonal.shape[1], len(context.others)
    found: dict[str, Floats] = {
        "own_shares": np.empty((3, n_batch, n_columns)),
        "cross_shares": np.empty((3, n_batch, n_others, n_columns)),
    }
    if halves > 1:
        found["own_noise"] = np.zeros((3, n_batch, n_own, n_rows))
        found["cross_noise"] = np.zeros((n_batch, n_own, n_others, n_rows))
        found["noise_moments"] = np.zeros((4, 4, n_batch, n_own, n_others))
    step = max(NARROWEST_SLICE, SLICE_VALUES // (n_batch * n_rows))
    for start in range(0, n_columns, step):
        _add_slice(found, block, context, slice(start, min(start + step, n_columns)))
    places = {
        "own_shares": columns,
        "cross_shares": columns,
        "own_noise": rows,
        "cross_noise": rows,
    }
    return Breakdown(
        **found | {at: Pieces.of(found[at], places[at]) for at in found.keys() & places}
    )


def _add_slice(found: Mapping[str, Floats], block: Block, context: Context, columns: slice) -> None:
    pieces = {
        population: slice(max(whole.start, columns.start), min(whole.stop, columns.stop))
        for population, whole in block.segments.items()
        if whole.start < columns.stop and whole.stop > columns.start
    }
    segments = {
        at: slice(p.start - columns.start, p.stop - columns.start) for at, p in pieces.items()
    }
    a, b = (block.values[half, ..., columns].astype(np.float64) for half in (0, -1))
    ab, noise, populations = a * b, (a - b) / 2, list(segments)

    def shares(applied: Applied, fourth: Floats) -> Floats:
        return np.stack([_column_dots(b, applied.ga), _column_dots(a, applied.gb), fourth])

    parts = [context.own[population](piece) for population, piece in pieces.items()]
    own = Applied(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))
    fourth = [
        np.vecmat(context.own_diagonal[:, at], ab[..., part]) for at, part in segments.items()
    ]
    found["own_shares"][..., columns] = shares(own, np.concatenate(fourth, axis=-1))

    if split := "own_noise" in found:
        effects = np.empty((4, *a.shape))
        effects[1] = 2 * noise * (own.ga + own.transposed_gb)
        effects[2] = noise * (a + b)
        effects[3] = 2 * context.norms[:, None, columns] * effects[2]
        found["own_noise"][:, :, populations] += sum_by_population(effects[1:], segments).mT
    for other, operator in enumerate(context.others):
        applied = operator(columns)
        fourths = np.vecmat(context.other_diagonal[:, other], ab)
        found["cross_shares"][:, :, other, columns] = shares(applied, fourths)
        if split:
            effects[0] = noise * (applied.ga + applied.transposed_gb)
            found["cross_noise"][:, populations, other] += sum_by_population(
                effects[0], segments
            ).mT
            found["noise_moments"][..., populations, other] += _moments(effects, segments)


def _column_dots(a: Floats, b: Floats) -> Floats:
    dots: Floats = np.einsum("bpn,bpn->bn", a, b)
    return dots


def _moments(effects: Floats, segments: Segments) -> Floats:
    return sum_by_population(np.einsum("kbpn,lbpn->klbn", effects, effects), segments)
