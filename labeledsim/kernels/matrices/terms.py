"""The terms and the measures of representations that are in memory.

Random draws are stacked where the engine has its batches, so that one call does many small ones.
A side that is the same in all draws has a single one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from labeledsim.kernels.matrices.populations import Representation, once
from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.measures.formulas import similarity
from labeledsim.kernels.products.product import product
from labeledsim.kernels.terms import margins, neuron_products
from labeledsim.kernels.terms.gram_matrices import diagonals, tile_terms
from labeledsim.kernels.terms.mixed import mixed_terms, narrow_terms, wide_terms
from labeledsim.kernels.terms.record import Breakdown, Own, Terms
from labeledsim.kernels.types import Array, Floats

BYTES_PER_DRAW = 500
"""The terms of a draw, the arrays that the formulas make of them, and its measures."""
_STACK_VALUES, _STACK_DRAWS = 2**18, 256
_ALL = {0: slice(0, None)}


def terms_of(x: Representation, y: Representation, *, by_neuron: bool = False) -> Terms:
    """Return the terms of each draw, and if ``by_neuron`` what the corrections need of ``x``."""
    n_rows = len(x.rows)
    n_other = n_rows if y.responses is None else y.n_neurons
    if x.responses is None or _forms_gram(n_rows, x.n_neurons, n_other):
        terms = tile_terms([x.grams, y.grams], (0, 0), paired=True)
    elif y.responses is None or x.n_neurons + n_other >= n_rows:
        terms = mixed_terms(x.block, y.grams, own_terms(y))
    else:
        terms = Terms((own_terms(x), own_terms(y)), cross_sums(x.responses, y.responses))
    if x.counts is None and not by_neuron:
        return terms
    ours, theirs = (
        diagonals(each.grams) if each.responses is None else margins.diagonal(each.block, 1)
        for each in (x, y)
    )
    neurons = (margins.membership(x.block), margins.norms(x.block)) if by_neuron else ()
    return replace(terms, breakdown=(Breakdown(ours, *neurons), Breakdown(theirs)), counts=x.counts)


@once
def own_terms(x: Representation) -> Own:
    """Return the sums over one side alone, from the smaller of XXᵀ and XᵀX."""
    wide = x.responses is None or x.n_neurons >= len(x.rows)
    return wide_terms(x.grams) if wide else narrow_terms(x.block)


def cross_sums(x: Floats, y: Floats) -> Floats:
    """Return ``Terms.cross`` for responses with the axes (half, draw, stimulus, neuron)."""
    return neuron_products.pair_sums(product(x[:, None].mT, y[None].mT), _ALL, _ALL)


def measures(stacks: Iterable[Terms], n_rows: int, corrections: Corrections) -> dict[str, Array]:
    """Return every measure, with one value for each draw of each stack in turn."""
    found = [similarity(corrections, terms, np.array([n_rows])) for terms in stacks]
    return {
        name: np.concatenate([np.full(each["cka"].size, each[name].ravel()) for each in found])
        for name in found[0]
    }


def in_stacks(draws: Iterator[Array], values_each: int) -> Iterator[Array]:
    """Stack as many draws as stay in the cache, if each makes a matrix of ``values_each``."""
    while stack := list(islice(draws, _draws_per_stack(values_each))):
        yield np.array(stack)


def stack_bytes(n_rows: int, n_neurons: int, n_other: int, n_draws: int) -> int:
    """Return the working memory for one side's draws. A Gram matrix has ``n_other = n_rows``."""
    gram = _forms_gram(n_rows, n_neurons, n_other)
    products = n_rows**2 if gram else n_neurons * (n_neurons + n_other)
    # The responses and a copy of them; their products, as parts, as a sum and in strips.
    values = 2 * n_rows * n_neurons + 3 * products
    return 8 * values * min(n_draws, _draws_per_stack(n_rows * n_neurons))


def _forms_gram(n_rows: int, n_neurons: int, n_other: int) -> bool:
    """Say whether a side has too many neurons to be multiplied with the other one directly."""
    return n_neurons + n_other >= n_rows and n_neurons >= min(256, n_rows / 8)


def _draws_per_stack(values_each: int) -> int:
    return max(1, min(_STACK_DRAWS, _STACK_VALUES // values_each))
