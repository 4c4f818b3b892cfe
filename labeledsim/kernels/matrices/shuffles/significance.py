"""The measures against their null distributions."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from labeledsim.kernels.matrices.populations import Population
from labeledsim.kernels.matrices.shuffles.draws import Shuffles, p_above
from labeledsim.kernels.measures.formulas import of_plain_sums
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Array

_GATHERS_PER_MULTIPLY = 20


def null_test(
    shuffles: Shuffles, measures: Sequence[str], x: Population, y: Population
) -> dict[str, Array]:
    ours: Sequence[Any] = x.sums
    if shuffles.null == "permute":
        cross = np.array([x.inner(y), *_permuted(shuffles, x, y)])
    else:
        draws = chain([x], shuffles.populations(x))
        *ours, cross = np.transpose([(*each.sums, each.inner(y)) for each in draws])
    found = of_plain_sums(ours, y.sums, cross, len(x.rows))
    values = np.column_stack([found[name] for name in measures])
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


def _permuted(shuffles: Shuffles, x: Population, y: Population) -> Iterator[float]:
    """Yield tr KL for each draw, from whichever is smaller: the Gram matrices or the data."""
    narrow = x.halves is not None and y.halves is not None
    if narrow and (
        len(x.rows) > 4096 or x.n_neurons * y.n_neurons < _GATHERS_PER_MULTIPLY * len(x.rows)
    ):
        for order in shuffles.orders(x.rows):
            yield float(np.square(product(x.values[order].T, y.values.T)).sum())
    else:
        from labeledsim.kernels.matrices.shuffles.loops import permuted_inner

        ours, theirs = np.ascontiguousarray(x.gram), np.ascontiguousarray(y.gram)
        yield from (permuted_inner(ours, theirs, order) for order in shuffles.orders(x.rows))
