"""W = XᵀZ in one pass over blocks of whole stimuli, and KZ = XW in another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.gaps import Census
from labeledsim.kernels.products.product import Mean, Scatter, product
from labeledsim.kernels.terms.neuron_products import column_sums
from labeledsim.kernels.terms.sketch.sums import Sums, inner_products, narrowed, squares
from labeledsim.kernels.types import Floats, Segments, SizedRecord


@dataclass(frozen=True)
class Weights(SizedRecord):
    """One side's W as (1, batch, neuron, probe), and each neuron's sum and gaps."""

    scatter: Scatter
    sums: Floats
    census: Census

    def __add__(self, other: Self) -> Weights:
        return Weights(
            self.scatter + other.scatter, self.sums + other.sums, self.census + other.census
        )

    def finished(self, dtype: np.dtype[Any]) -> Self:
        held = narrowed(self.scatter.matrix, dtype, 1)
        return replace(self, scatter=Scatter(held, self.scatter.means))


def weigh(block: Block, z: Floats) -> Weights:
    """Return what a block adds to the weights."""
    means = None
    if mean := block.neuron_means:
        signs = z.sum(axis=1, dtype=np.float64) / np.maximum(mean.count, 1)[:, None]
        means = mean, Mean(signs[None], mean.count)
    return Weights(Scatter.of(block.values.mT, z.mT, means), column_sums(block)[0], block.census)


def exact_sums(side: int, weights: Weights, segments: Segments) -> Sums:
    """Return what is known after the first pass."""
    sums: Sums = {}
    for population, columns in segments.items():
        sums["total", (side, population)] = squares(weights.sums[:, None, columns])
        sums["n_neurons", (side, population)] = weights.census.usable[:, columns].sum(axis=1)
    return sums


@np.errstate(over="ignore", invalid="ignore")
def apply(blocks: Sequence[Block], sides: Sequence[Weights], z: Floats) -> Sums:
    """Return what the same rows of every side add to the other sums."""
    applied, traces = {}, {}
    for side, (block, weights) in enumerate(zip(blocks, sides, strict=True)):
        for population, columns in block.segments.items():
            values, w = block.values[0, ..., columns], weights.scatter.matrix[0, :, columns]
            s, trace = product(values, w.mT), squares(values)
            if block.neuron_means and weights.scatter.means:
                # The block was centred on its own means; move it to those of all rows.
                gap = (block.neuron_means.value - weights.scatter.means[0].value)[0, :, columns]
                s += (gap.astype(w.dtype)[:, None] @ w) * (z[..., :1] != 0)
                trace += block.neuron_means.count * np.vecdot(gap, gap)
            applied[side, population], traces["trace", (side, population)] = s, trace
    return inner_products(applied, z) | traces
