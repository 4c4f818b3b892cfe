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
from labeledsim.kernels.types import Array, Floats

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
    with np.errstate(divide="ignore", invalid="ignore"):
        delta = (null.mean(axis=0) - observed) / observed
    return {
        "observed": observed,
        "null": null.T,
        "delta": delta,
        "p_value": _two_sided(observed, null, null),
    }


def p_adjusted(observed: Floats, null: Floats) -> Floats:
    """Return two-sided p-values that allow for testing all cells. The draws are the last axis.

    This is the max-statistic method. Each cell is standardised, and then compared with the highest
    and the lowest of all cells in each draw. A cell that is NaN is left out.
    """
    values = np.concatenate([observed[..., None], null], axis=-1).reshape(observed.size, -1)
    # What was observed counts as a draw here too, or it would stand out more than the draws do.
    known = np.isfinite(values)
    count = np.maximum(known.sum(axis=1), 1)
    mean = values.sum(axis=1, where=known) / count
    sd = np.sqrt(np.sum((values.T - mean) ** 2, axis=0, where=known.T) / count)
    scores = (values[:, 1:].T - mean) / np.where(sd > 0, sd, np.nan)
    highest, lowest = np.fmax.reduce(scores, axis=1), np.fmin.reduce(scores, axis=1)

    found = np.full(observed.size, np.nan)
    for cell in np.flatnonzero(known[:, 0]):
        # In the cell's own units and never short of its own draws, so that ties stay ties.
        above = np.fmax(mean[cell] + sd[cell] * highest, values[cell, 1:])
        below = np.fmin(mean[cell] + sd[cell] * lowest, values[cell, 1:])
        found[cell] = _two_sided(values[cell, 0], above, below)
    return found.reshape(observed.shape)


def _two_sided(observed: Floats, above: Floats, below: Floats) -> Floats:
    """Double the smaller tail, given the draws to count in each."""
    tail = np.minimum(p_above(above, observed), p_above(-below, -observed))
    return np.asarray(np.minimum(2 * tail, 1))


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
