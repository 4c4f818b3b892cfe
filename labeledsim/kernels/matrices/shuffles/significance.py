"""The measures against their null distributions."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from labeledsim.kernels.matrices.populations import Representation
from labeledsim.kernels.matrices.shuffles.draws import Shuffles
from labeledsim.kernels.matrices.terms import cross_sums, in_stacks, measures, own_terms, terms_of
from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.p_values import p_above
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array

_GATHERS_PER_MULTIPLY = 20


def null_test(
    shuffles: Shuffles, names: Sequence[str], x: Representation, y: Representation
) -> dict[str, Array]:
    if shuffles.null == "permute":
        terms: Iterable[Terms] = [_permuted(shuffles, x, y)]
    else:
        stacks = in_stacks(chain([x.values], shuffles.connections(x)), x.values.size)
        terms = (terms_of(Representation.of(each[None]), y) for each in stacks)
    found = measures(terms, len(x.rows), Corrections())
    values = np.column_stack([found[name] for name in names])
    observed, null = values[0], values[1:]
    tail = np.minimum(p_above(null, observed), p_above(-null, -observed))
    with np.errstate(divide="ignore", invalid="ignore"):
        delta = (null.mean(axis=0) - observed) / observed
    return {
        "observed": observed,
        "null": null.T,
        "delta": delta,
        "p_value": np.minimum(2 * tail, 1),
    }


def _permuted(shuffles: Shuffles, x: Representation, y: Representation) -> Terms:
    """Return the terms as observed and then of each draw, which changes nothing but tr KL."""
    n_rows = len(x.rows)
    orders = chain([np.arange(n_rows)], shuffles.orders(x.rows))
    narrow = n_rows > 4096 or x.n_neurons * y.n_neurons < _GATHERS_PER_MULTIPLY * n_rows
    if narrow and x.responses is not None and y.responses is not None:
        stacks = in_stacks(orders, x.n_neurons * (n_rows + y.n_neurons))
        cross = np.hstack([cross_sums(x.values[each][None], y.responses) for each in stacks])
    else:
        from labeledsim.kernels.matrices.shuffles.loops import permuted_inner

        ours, theirs = np.ascontiguousarray(x.gram), np.ascontiguousarray(y.gram)
        inner = np.fromiter((permuted_inner(ours, theirs, order) for order in orders), float)
        cross = np.stack([inner[:, None, None]] * 3)
    return Terms((own_terms(x), own_terms(y)), cross)
