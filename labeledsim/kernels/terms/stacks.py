"""Many small groups of one block at once, so that each call of NumPy does them all.

A *stack* has the neurons of some groups, padded to one width with neurons that are left out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.centring import centre_columns
from labeledsim.kernels.blocks.gaps import Census
from labeledsim.kernels.products.product import Mean, Scatter
from labeledsim.kernels.terms import gram_matrices, margins, mixed
from labeledsim.kernels.terms.gram_matrices import Gram, Grams
from labeledsim.kernels.terms.record import Breakdown, Own
from labeledsim.kernels.types import Array, Floats, Ints


def with_filler(values: Array, axis: int = -1, fill: float = 0) -> Array:
    """Copy some values into C order, with one more entry along an axis."""
    shape = list(values.shape)
    shape[axis] += 1
    longer = np.empty(shape, values.dtype)
    np.moveaxis(longer, axis, 0)[:-1] = np.moveaxis(values, axis, 0)
    np.moveaxis(longer, axis, 0)[-1] = fill
    return longer


@dataclass(frozen=True)
class Region:
    """A block to take stacks from. Each neuron's values lie together, and a filler comes last."""

    block: Block
    across_neurons: bool
    """Whether each stimulus is still to be centred within each group."""

    @cached_property
    def by_neuron(self) -> tuple[Floats, Floats | None, Array]:
        """The values, the single trials, and which neurons are in use."""
        block = self.block
        trials = None if block.trials is None else with_filler(block.trials.mT, -2, np.nan)
        return with_filler(block.values.mT, -2), trials, with_filler(block.census.usable)

    @cached_property
    def norms(self) -> Floats:
        return with_filler(margins.norms(self.block))


@dataclass(frozen=True)
class Stack:
    region: Region
    columns: Ints
    """As (group, neuron)."""

    @cached_property
    def as_batches(self) -> Block:
        """The block that has a batch for each batch and group."""
        (values, trials, usable), width = self.region.by_neuron, self.columns.shape[1]

        def taken(array: Floats) -> Floats:
            return array.take(self.columns, -2).reshape(len(array), -1, width, array.shape[-1]).mT

        values, usable = taken(values), usable[:, self.columns].reshape(-1, width)
        if self.region.across_neurons:
            centre_columns(values.mT, usable)
        means = self.region.block.neuron_means
        return Block(
            values,
            {0: slice(0, width)},
            Census(usable, np.broadcast_to(-1, usable.shape)),
            # The sums ask only whether the block was centred, so zeros will do for the means.
            means and Mean(np.zeros((len(values), *usable.shape)), means.count),
            trials=None if trials is None else taken(trials),
        )

    @cached_property
    def as_populations(self) -> Block:
        """The same values, with a population for each group."""
        block, stacked = self.region.block, self.as_batches
        n_batch, width = block.values.shape[1], self.columns.shape[1]
        values = stacked.values.mT.reshape(len(block.values), n_batch, self.columns.size, -1).mT
        usable = stacked.census.usable.reshape(n_batch, -1)
        return Block(
            values,
            {at: slice(at * width, (at + 1) * width) for at in range(len(self.columns))},
            Census(usable, np.broadcast_to(-1, usable.shape)),
            counts=block.counts,
            place=block.place._replace(columns=slice(0, self.columns.size)),
        )

    def by_group(self, values: Array, axis: int) -> Array:
        """Part the axis that runs over batches and groups together."""
        shape = values.shape
        return values.reshape(*shape[:axis], -1, len(self.columns), *shape[axis + 1 :])

    def grams(self) -> Grams:
        gram = gram_matrices.multiply(self.as_batches)[0]
        matrices, counts = self.by_group(gram.scatter.matrix, 1), self.by_group(gram.n_neurons, 0)
        return {
            at: Gram(Scatter(matrices[:, :, at]), counts[:, at]) for at in range(len(self.columns))
        }

    def own_terms(self) -> Own:
        """Return each group's sums with itself, from its neuron × neuron product."""
        own = vars(mixed.narrow_terms(self.as_batches))
        return Own(*(self.by_group(each[..., 0], each.ndim - 2) for each in own.values()))

    def breakdown(self, *, neurons: bool) -> Breakdown:
        values = self.as_batches.values
        diagonal = np.einsum("gpn,gpn->gp", values[0], values[-1]).astype(np.float64)
        if not neurons:
            return Breakdown(self.by_group(diagonal, 0))
        norms = self.region.norms[..., self.columns.ravel()]
        return Breakdown(self.by_group(diagonal, 0), margins.membership(self.as_populations), norms)
