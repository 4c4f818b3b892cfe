"""How much each neuron, and each stimulus's trial noise, moves the sums.

Both follow from applying Gram matrices to the neurons once the matrices are complete. Noise is
gauged by (A − B)/2, which has the covariance of the noise in the mean and none of the signal.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from labeledsim.kernels.blocks.block import Block, sum_by_population
from labeledsim.kernels.blocks.pooled import weighted
from labeledsim.kernels.products.product import product
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.record import Breakdown, Pieces, Terms
from labeledsim.kernels.terms.rows import bundle_totals
from labeledsim.kernels.types import Floats, Ints, Segments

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
    matrix, scale = rescaled(gram[0], values.dtype)

    def apply(columns: slice) -> Applied:
        a, b = values[0, ..., columns].mT, values[-1, ..., columns].mT
        ga = scale * product(matrix, a)
        gb = ga if len(values) == 1 else scale * product(matrix, b)
        return Applied(ga, gb, gb if len(gram) == 1 else scale * product(matrix.mT, b))

    return apply


def by_factor(factor: Floats, products: Floats, offset: int = 0) -> Operator:
    """Apply G = ABᵀ as A(Bᵀ·), given the factor's ``products`` with columns from ``offset``."""

    def apply(columns: slice) -> Applied:
        matrix, scale = rescaled(
            products[..., columns.start - offset : columns.stop - offset], factor.dtype
        )
        ga = scale * product(factor[0], matrix[-1, 0].mT)
        gb = ga if matrix.shape[1] == 1 else scale * product(factor[0], matrix[-1, -1].mT)
        if len(factor) == 1:
            return Applied(ga, gb, gb)
        return Applied(ga, gb, scale * product(factor[-1], matrix[0, -1].mT))

    return apply


def rescaled(matrix: Floats, dtype: DTypeLike) -> tuple[Floats, Floats]:
    """Split off a power of two, so that a product in ``dtype`` cannot overflow."""
    others = tuple(axis for axis in range(matrix.ndim) if axis != matrix.ndim - 3)
    largest = np.maximum(matrix.max(axis=others), -matrix.min(axis=others)).astype(np.float64)
    scale = np.ldexp(1.0, np.frexp(largest)[1])[:, None, None]
    scaled = np.divide(matrix, scale, out=np.empty(matrix.shape, dtype), casting="same_kind")
    return scaled, scale


class _FirstPass(NamedTuple):
    """What the first pass found, for the rows and columns of one block."""

    own: Mapping[int, Operator]
    others: Sequence[Operator]
    own_diagonal: Floats
    other_diagonal: Floats
    norms: Floats
    weights: Floats
    bundles: Ints | None


@np.errstate(over="ignore", invalid="ignore")
def influence(
    block: Block,
    terms: Terms,
    own: Mapping[int, Operator],
    others: Sequence[Operator],
    *,
    whole_rows: bool = False,
) -> Breakdown:
    """Return a block's part of the neurons' shares, and of the sums by stimulus.

    If the terms have bundles, those are the stimuli's shares, which only a block of ``whole_rows``
    can give in full. Otherwise they are the noise terms, if the trials are split.
    """
    side, rows, _, _, columns = block.place
    ours, theirs = terms.breakdown[side], terms.breakdown[-1 - side]
    weights = [weighted(each.diagonal[..., rows], block.counts) for each in (ours, theirs)]
    by_neuron = ours.norms[0][:, columns], ours.weights[:, columns]
    bundles = None if terms.bundles is None else terms.bundles[rows]
    known = _FirstPass(own, others, weights[0], weights[1], *by_neuron, bundles)
    halves, n_batch, n_rows, n_columns = block.values.shape
    n_own, n_others = known.own_diagonal.shape[1], len(known.others)
    by_row: dict[str, tuple[int, ...]] = {}
    if bundles is not None:
        by_row["same_rows"] = n_batch, n_own
        if whole_rows:
            by_row["own_rows"] = n_batch, n_own
        if whole_rows and side == 0:
            by_row["cross_rows"] = n_batch, n_own, n_others
    elif halves > 1:
        by_row = {"own_noise": (3, n_batch, n_own), "cross_noise": (n_batch, n_own, n_others)}
    shares = {"own_shares": (3, n_batch), "cross_shares": (3, n_batch, n_others)}
    found: dict[str, Any] = {name: np.zeros((*shape, n_rows)) for name, shape in by_row.items()}
    found |= {name: np.empty((*shape, n_columns)) for name, shape in shares.items()}
    if by_row:
        found["moments"] = np.zeros((4, 4, n_batch, n_own, n_others))
    starts = range(0, n_columns, max(NARROWEST_SLICE, SLICE_VALUES // (n_batch * n_rows)))
    for start in steps(starts, len(starts)):
        _add_slice(found, block, known, slice(start, min(start + starts.step, n_columns)))
    places: dict[str, Any] = dict.fromkeys(by_row, rows) | dict.fromkeys(shares, columns)
    return Breakdown(**found | {at: Pieces.of(found[at], where) for at, where in places.items()})


@dataclass(frozen=True)
class _Slice:
    """Some columns of a block, as float64 (batch, row, neuron)."""

    a: Floats
    b: Floats
    ab: Floats
    segments: Segments
    norms: Floats
    weights: Floats

    def by_row(self, values: Floats) -> Floats:
        return sum_by_population(values, self.segments).mT

    def shares(self, applied: Applied, fourth: Floats) -> Floats:
        dots = _column_dots(self.b, applied.ga), _column_dots(self.a, applied.gb)
        return np.stack([*dots, fourth])


class _ThroughNoise(_Slice):
    """How single responses move the sums, if the stimuli shown are all that matter."""

    @cached_property
    def noise(self) -> Floats:
        return (self.a - self.b) / 2

    def on_product(self, applied: Applied, diagonal: Floats) -> Floats:
        return self.noise * (applied.ga + applied.transposed_gb)

    def on_trace_and_same(self) -> tuple[Floats, Floats]:
        on_trace = self.noise * (self.a + self.b)
        return on_trace, 2 * self.norms * on_trace


class _ByLeavingOut(_Slice):
    """How single responses move the sums, if the stimuli are a sample."""

    def on_product(self, applied: Applied, diagonal: Floats) -> Floats:
        whole: Floats = self.b * applied.ga + self.a * applied.transposed_gb
        return whole - 2 * self.ab * diagonal

    def on_trace_and_same(self) -> tuple[Floats, Floats]:
        return self.ab, 2 * (self.norms - self.ab) * self.ab


def _add_slice(
    found: Mapping[str, Floats], block: Block, known: _FirstPass, columns: slice
) -> None:
    pieces = {
        population: slice(max(whole.start, columns.start), min(whole.stop, columns.stop))
        for population, whole in block.segments.items()
        if whole.start < columns.stop and whole.stop > columns.start
    }
    segments = {
        at: slice(p.start - columns.start, p.stop - columns.start) for at, p in pieces.items()
    }
    a, b = (block.values[half, ..., columns].astype(np.float64) for half in (0, -1))
    norms, weights = (each[:, None, columns] for each in (known.norms, known.weights))
    kind = _ThroughNoise if known.bundles is None else _ByLeavingOut
    part = kind(a, b, a * b, segments, norms, weights)
    applied = [known.own[population](piece) for population, piece in pieces.items()]
    own = Applied(*(np.concatenate(each, axis=-1) for each in zip(*applied, strict=True)))
    # Of each response: on the cross S₁, and on its own side's S₁, tr G and same-neuron sum.
    effects = np.empty((4, *a.shape))
    found["own_shares"][..., columns] = _add_own(found, part, known, own, effects)
    for other, operator in enumerate(known.others):
        shares = _add_cross(found, part, known, other, operator(columns), effects)
        found["cross_shares"][:, :, other, columns] = shares


def _add_own(
    found: Mapping[str, Floats],
    part: _ThroughNoise | _ByLeavingOut,
    known: _FirstPass,
    own: Applied,
    effects: Floats,
) -> Floats:
    """Add to the sums by row of the slice's own side, fill in ``effects``; return its shares."""
    segments, populations = part.segments, list(part.segments)
    if "moments" in found:
        widths = [each.stop - each.start for each in segments.values()]
        diagonal = np.repeat(known.own_diagonal[:, populations].mT, widths, -1)
        effects[1] = 2 * part.on_product(own, diagonal)
        effects[2], effects[3] = part.on_trace_and_same()
        moments = _moments(effects[1:] * part.weights, effects[1:], segments)
        found["moments"][1:, 1:, :, populations] += moments[..., None]
    if known.bundles is not None:
        elsewhere = part.weights * (part.norms - bundle_totals(part.ab, known.bundles, axis=1))
        found["same_rows"][:, populations] += part.by_row(part.ab * elsewhere)
    if "own_rows" in found:
        found["own_rows"][:, populations] += part.by_row(part.b * own.ga)
    if "own_noise" in found:
        found["own_noise"][:, :, populations] += part.by_row(effects[1:])
    fourth = [np.vecmat(known.own_diagonal[:, at], part.ab[..., x]) for at, x in segments.items()]
    return part.shares(own, np.concatenate(fourth, axis=-1))


def _add_cross(
    found: Mapping[str, Floats],
    part: _ThroughNoise | _ByLeavingOut,
    known: _FirstPass,
    other: int,
    applied: Applied,
    effects: Floats,
) -> Floats:
    """Do the same with one population of the other side."""
    populations, diagonal = list(part.segments), known.other_diagonal[:, other]
    if "moments" in found:
        effects[0] = part.on_product(applied, diagonal[..., None])
        moments = _moments(effects[:1] * part.weights, effects, part.segments)[0]
        found["moments"][0, ..., other][..., populations] += moments
        found["moments"][1:, 0, ..., other][..., populations] += moments[1:]
    if "cross_rows" in found:
        both = part.b * applied.ga + part.a * applied.transposed_gb
        found["cross_rows"][:, populations, other] += part.by_row(both) / 2
    if "cross_noise" in found:
        found["cross_noise"][:, populations, other] += part.by_row(effects[0])
    return part.shares(applied, np.vecmat(diagonal, part.ab))


def _column_dots(a: Floats, b: Floats) -> Floats:
    dots: Floats = np.einsum("bpn,bpn->bn", a, b)
    return dots


def _moments(left: Floats, right: Floats, segments: Segments) -> Floats:
    return sum_by_population(np.einsum("kbpn,lbpn->klbn", left, right), segments)
