"""Terms from one whole block against Gram matrices."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from labeledsim.kernels.blocks.block import Block, sum_by_population
from labeledsim.kernels.products.product import product, strips
from labeledsim.kernels.terms import neuron_products
from labeledsim.kernels.terms.gram_matrices import Grams, matrices, tile_terms
from labeledsim.kernels.terms.record import PLAIN, Own, Terms
from labeledsim.kernels.types import Floats, middle

_STRIP_VALUES = 2**20


def wide_terms(grams: Grams) -> Own:
    return tile_terms([grams], (0, 0), paired=False).sides[0]


def narrow_terms(block: Block) -> Own:
    own = Own.zeros(block.values.shape[1], len(block.segments))
    products = {at: each.matrix for at, each in neuron_products.within(block, block).items()}
    neuron_products.add_squares(own, products, diagonal=True)
    neuron_products.add_neurons(
        own, block.segments, block.census.usable, neuron_products.column_sums(block)
    )
    return own


def mixed_terms(block: Block, grams: Grams, wide: Own) -> Terms:
    """Return the terms with the block as the first side, given the ``wide_terms`` of the second."""
    cross = [
        sum_by_population(shares(block.values, each), block.segments) for each in matrices(grams)
    ]
    return Terms((narrow_terms(block), wide), np.stack(cross, axis=-1))


def neuron_shares(block: Block, other: Block | Sequence[tuple[Floats, Floats]]) -> Floats:
    """Return each neuron's part in the three cross sums, as (3, batch, neuron, other).

    The other side is a block, or the ``rescaled`` Gram matrix of each population.
    """
    values = block.values
    if isinstance(other, Block):
        wider = 1 + other.values.shape[-1] // values.shape[-2]
        parts = strips(values.mT, copies=wider, values=_STRIP_VALUES)
        products = (neuron_products.between(block, other, part).matrix for part in parts)
        return np.concatenate([neuron_products.row_sums(x, other.segments) for x in products], -2)
    found = []
    for matrix, scale in other:
        parts = strips(values.mT, values=_STRIP_VALUES)
        scaled = [shares(values[..., part], matrix, values.dtype) for part in parts]
        found.append(np.concatenate(scaled, axis=-1) * scale[:, 0])
    return np.stack(found, axis=-1)


@np.errstate(over="ignore", invalid="ignore")
def shares(values: Floats, gram: Floats, dtype: DTypeLike = np.float64) -> Floats:
    """Return each neuron's bᵀGa, aᵀGb and plain xᵀLx, which sum to the three cross sums.

    These are fourth powers of the responses, so float32 does only for a rescaled G.
    """

    def form(left: Floats, matrix: Floats, right: Floats) -> Floats:
        applied = product(right.mT.astype(dtype, copy=False), matrix)
        forms: Floats = np.vecdot(left.mT, applied)
        return forms

    plain = form(middle(values), gram[PLAIN], middle(values))
    if len(values) == len(gram) == 1:
        return np.stack([plain] * 3)
    return np.stack(
        [form(values[-1], gram[0], values[0]), form(values[0], gram[0], values[-1]), plain]
    )
