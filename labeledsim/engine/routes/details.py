"""Collect the sums by stimulus and by neuron that corrections and error bars need."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from labeledsim.engine.blocks.prepare import Recipe
from labeledsim.engine.blocks.tracks import Index
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.pooled import weighted
from labeledsim.kernels.terms import margins
from labeledsim.kernels.terms.influence import Context, Operator, influence
from labeledsim.kernels.terms.record import Details, Terms
from labeledsim.kernels.terms.stimulus_side import Grams, diagonals
from labeledsim.kernels.types import Bulky, Floats

_BY_STIMULUS = {"diagonal", "own_noise", "cross_noise"}
_BY_NEURON = {"membership", "norms", "own_shares", "cross_shares"}


@dataclass(frozen=True)
class Part(Bulky):
    """Some entries along the last axis of a field of ``Details``."""

    where: Index
    values: Floats

    def __add__(self, other: Self) -> "Part":
        return Part(self.where, self.values + other.values)


Parts = dict[tuple[int, str, int], Part]
"""By side, field, and where the part begins. Parts with the same key add up."""


def as_parts(
    side: int, fields: Mapping[str, Floats], rows: slice, columns: Index = slice(None)
) -> Parts:
    parts = {}
    for name, values in fields.items():
        where = rows if name in _BY_STIMULUS else columns if name in _BY_NEURON else slice(None)
        start = where.start or 0 if isinstance(where, slice) else int(where[0])
        parts[side, name, start] = Part(where, values)
    return parts


def margins_of(
    block: Block, recipe: Recipe, side: int, *, neurons: bool, n_populations: int
) -> Parts:
    """Return a block's norms, and its part of the diagonal unless ``n_populations`` is zero."""
    fields = {"diagonal": margins.diagonal(block, n_populations)} if n_populations else {}
    if neurons:
        fields["norms"] = margins.norms(block)
        if recipe.visits.start == 0:
            fields["membership"] = margins.membership(block)
    return as_parts(side, fields, recipe.visits, recipe.sorted_columns)


def diagonals_of(side: int, tile: Grams, rows: range) -> Parts:
    # Taken from the matrix itself, its rounding cancels when a correction subtracts it.
    return as_parts(side, {"diagonal": diagonals(tile)}, slice(rows.start, rows.stop))


def influence_of(
    side: int,
    block: Block,
    recipe: Recipe,
    terms: Terms,
    own: Mapping[int, Operator],
    others: Sequence[Operator],
) -> Parts:
    ours, theirs = terms.details[side], terms.details[-1 - side]
    rows, columns = recipe.visits, recipe.sorted_columns
    weights = [weighted(each.diagonal[..., rows], block.counts) for each in (ours, theirs)]
    context = Context(own, others, weights[0], weights[1], ours.norms[0][:, columns])
    return as_parts(side, influence(block, context), rows, columns)


def attach(terms: Terms, parts: Parts, shapes: Sequence[tuple[int, int, int]]) -> Terms:
    """Join the parts into whole fields, and add those to the details of ``terms``."""
    fields: dict[int, dict[str, Any]] = defaultdict(dict)
    for (side, name, _), part in parts.items():
        _, n_rows, n_columns = shapes[side]
        size = (
            n_rows
            if name in _BY_STIMULUS
            else n_columns
            if name in _BY_NEURON
            else part.values.shape[-1]
        )
        if name not in fields[side]:
            fields[side][name] = np.zeros((*part.values.shape[:-1], size))
        fields[side][name][..., part.where] = part.values
    known = [vars(each) for each in terms.details] or [{}] * len(shapes)
    return replace(
        terms, details=tuple(Details(**old | fields[side]) for side, old in enumerate(known))
    )
