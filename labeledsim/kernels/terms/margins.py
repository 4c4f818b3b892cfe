"""A block's sums by stimulus and by neuron, which the corrections need."""

from typing import Any

import numpy as np

from labeledsim.kernels.blocks.block import Block, sum_by_population
from labeledsim.kernels.blocks.pooled import weighted
from labeledsim.kernels.products.product import strips
from labeledsim.kernels.terms.delegates import Delegates
from labeledsim.kernels.terms.record import Breakdown, Pieces
from labeledsim.kernels.types import Floats


def breakdown(block: Block, n_populations: int, *, neurons: bool, delegates: bool) -> Breakdown:
    """Return a block's part of the diagonals, unless ``n_populations`` is 0, and of the norms."""
    place = block.place
    found: dict[str, Any] = {}
    if n_populations:
        found["diagonal"] = Pieces.of(diagonal(block, n_populations), place.rows)
    if neurons:
        found["norms"] = Pieces.of(by_neuron := norms(block), place.columns)
        if delegates:
            found["delegates"] = Delegates.of(block, by_neuron)
        if not place.rows.start:
            found["membership"] = Pieces.of(membership(block), place.columns)
    return Breakdown(**found)


def diagonal(block: Block, n_populations: int) -> Floats:
    """Return what a block adds to Gₚₚ, as (batch, population, stimulus)."""
    _, n_batch, n_rows, _ = block.values.shape
    sums = np.zeros((n_batch, n_populations, n_rows))
    for rows in strips(block.values):
        a, b = block.values[0, :, rows], block.values[-1, :, rows]
        sums[:, list(block.segments), rows] = sum_by_population(a * b, block.segments).mT
    return sums


@np.errstate(over="ignore")
def norms(block: Block) -> Floats:
    """Return each neuron's a·b, a·a, b·b and S₄ with itself."""
    values, counts = block.values, block.counts
    run = 1 if counts is None else values.shape[2] // counts.shape[1]
    sums = np.zeros((4, values.shape[1], values.shape[3]))
    for runs in strips(values[:, :, ::run], copies=run):
        a, b = (values[half, :, runs.start * run : runs.stop * run] for half in (0, -1))
        ab = np.multiply(a, b, dtype=np.float64)
        weights = weighted(ab.mT, None if counts is None else counts[:, runs]).mT
        sums[0] += ab.sum(axis=1)
        sums[3] += np.einsum("bpn,bpn->bn", ab, weights)
        if len(values) > 1:
            sums[1:3] += [np.einsum("bpn,bpn->bn", each, each, dtype=float) for each in (a, b)]
    if len(values) == 1:
        sums[1:3] = sums[0]
    return sums


def membership(block: Block) -> Floats:
    """Return each (batch, neuron)'s population plus one, or zero if it is left out."""
    widths = [segment.stop - segment.start for segment in block.segments.values()]
    numbers: Floats = np.repeat(np.array(list(block.segments)) + 1.0, widths) * block.census.usable
    return numbers
