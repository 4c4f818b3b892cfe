"""KZ = Σ X(XᵀZ), over blocks X of whole neurons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.products.product import Mean, Scatter, product
from labeledsim.kernels.terms.gram_matrices import Grams
from labeledsim.kernels.terms.neuron_products import column_sums
from labeledsim.kernels.terms.sketch.sums import Sums, inner_products, narrowed, squares
from labeledsim.kernels.types import Floats, Ints, SizedRecord


@dataclass(frozen=True)
class Sketch(SizedRecord):
    """One population's KZ as (1, batch, row, probe), and the sums that can be had exactly."""

    scatter: Scatter
    trace: Floats
    total: Floats
    n_neurons: Ints

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: Self) -> Sketch:
        trace, total = self.trace + other.trace, self.total + other.total
        if self.scatter.means and other.scatter.means:
            ours, theirs = self.scatter.means[0], other.scatter.means[0]
            gap, weight = (ours.value - theirs.value)[0], ours.gap_weight(theirs)
            trace += weight * np.vecdot(gap, gap)
            total += weight * gap.sum(axis=-1) ** 2
        return Sketch(self.scatter + other.scatter, trace, total, self.n_neurons + other.n_neurons)


Sketches = dict[int, Sketch]


@np.errstate(over="ignore", invalid="ignore")
def multiply(block: Block, z: Floats) -> Sketches:
    """Return what a block adds to each population's sketch."""
    dtype = block.values.dtype
    weights = product(z.mT, block.values.mT).astype(dtype, copy=False)
    totals, usable = column_sums(block)[0] ** 2, block.census.usable
    sketches = {}
    for population, columns in block.segments.items():
        values, means = block.values[..., columns], None
        if mean := block.stimulus_means.get(population):
            means = mean, Mean(np.einsum("hbr,brk->hbk", mean.value, z), mean.count)
        sketches[population] = Sketch(
            Scatter.of(values, weights[..., columns], means),
            squares(values[0]),
            totals[:, columns].sum(axis=1),
            usable[:, columns].sum(axis=1),
        )
    return sketches


def finished(sketches: Sketches, dtype: np.dtype[Any]) -> Sketches:
    """Make room for the other side."""
    return {
        population: replace(sketch, scatter=Scatter(narrowed(sketch.scatter.matrix, dtype, 2)))
        for population, sketch in sketches.items()
    }


def of_grams(grams: Grams, z: Floats) -> Sketches:
    """Return the sketches of whole Gram matrices."""
    return {
        population: Sketch(
            Scatter(product(gram.scatter.matrix, z.mT)),
            np.linalg.trace(gram.scatter.matrix[0]),
            gram.scatter.matrix[0].sum(axis=(1, 2)),
            gram.n_neurons,
        )
        for population, gram in grams.items()
    }


def reduce(sides: Sequence[Sketches], z: Floats) -> Sums:
    members = {(side, at): each for side, some in enumerate(sides) for at, each in some.items()}
    sums = inner_products({at: each.scatter.matrix[0] for at, each in members.items()}, z)
    for member, sketch in members.items():
        sums["trace", member], sums["total", member] = sketch.trace, sketch.total
        sums["n_neurons", member] = sketch.n_neurons
    return sums
