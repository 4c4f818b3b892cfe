"""Terms from one whole block against Gram matrices."""

import numpy as np

from labeledsim.kernels.blocks.block import Block, sum_by_population
from labeledsim.kernels.products.product import product, strips
from labeledsim.kernels.terms import neuron_products
from labeledsim.kernels.terms.gram_matrices import Grams, matrices, tile_terms
from labeledsim.kernels.terms.record import PLAIN, Own, Terms
from labeledsim.kernels.types import Floats, middle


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


def neuron_shares(block: Block, other: Block | Grams) -> Floats:
    """Return each neuron's part in the three cross sums, as (3, batch, neuron, other)."""
    found = []
    wider = other.values.shape[-1] // other.values.shape[-2] if isinstance(other, Block) else 0
    for part in strips(block.values.mT, copies=1 + wider, values=2**20):
        if isinstance(other, Block):
            matrix = neuron_products.between(block, other, part).matrix
            found.append(neuron_products.row_sums(matrix, other.segments))
        else:
            found.append(
                np.stack([shares(block.values[..., part], x) for x in matrices(other)], -1)
            )
    return np.concatenate(found, axis=-2)


@np.errstate(over="ignore", invalid="ignore")
def shares(values: Floats, gram: Floats) -> Floats:
    """Return each neuron's bᵀGa, aᵀGb and plain xᵀLx, which sum to the three cross sums."""

    def form(left: Floats, matrix: Floats, right: Floats) -> Floats:
        # In float64, because this is a fourth power of the responses.
        applied = product(right.mT.astype(np.float64), matrix)
        forms: Floats = np.vecdot(left.mT, applied)
        return forms

    plain = form(middle(values), gram[PLAIN], middle(values))
    if len(values) == len(gram) == 1:
        return np.stack([plain] * 3)
    return np.stack(
        [form(values[-1], gram[0], values[0]), form(values[0], gram[0], values[-1]), plain]
    )
