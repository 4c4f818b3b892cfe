"""Distances between stimuli, and the measures that compare them."""

from collections.abc import Sequence

import numpy as np

from labeledsim.kernels.blocks.centring import recentre_gram
from labeledsim.kernels.blocks.magnitudes import check_range
from labeledsim.kernels.matrices.dissimilarities import (
    EQUIDISTANT,
    TIE,
    Method,
    Metric,
    Prepared,
    compare,
    dissimilarities,
    prepare,
    square,
)
from labeledsim.kernels.matrices.populations import Representation, UndefinedError, once
from labeledsim.kernels.measures.corrections import Corrections, Pairs, outer
from labeledsim.kernels.measures.formulas import ROUNDING, absence_from_terms, pair_status
from labeledsim.kernels.reasons import OK, STATUS, absence, first_reason
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints

_AT_ONCE = 2**20
"""Entries of Gram matrices."""


def rdm(metric: Metric, n_rows: int, x: Representation, _: Representation) -> dict[str, Array]:
    return {"rdm": x.spread(x.spread(square(_pairs(x, metric)), n_rows).T, n_rows)}


def prepare_populations(
    some: Sequence[Representation], name: str, metric: Metric, method: Method
) -> tuple[Floats, Prepared]:
    """Return the dissimilarities (population, pair), as they are and ready to compare."""
    grams = some[0].gram[None] if len(some) == 1 else np.stack([x.gram for x in some])
    n_neurons, traces = np.array([x.n_neurons for x in some]), np.linalg.trace(grams, dtype=float)
    check_range(np.abs(traces))
    constant = traces == 0
    constant[constant] = ~grams[constant].any(axis=(1, 2))  # Given dissimilarities may add up to 0.
    absent = first_reason(absence(name, len(some[0].rows), n_neurons, constant))
    if not len(some[0].rows):
        none = np.empty((len(some), 0))
        return none, Prepared(none, absent)
    pairs = dissimilarities(grams, n_neurons, metric)
    values, status = prepare(pairs, method)
    return pairs, Prepared(values, np.where(absent == OK, status, absent))


def rsa(
    metrics: tuple[Metric, Metric],
    method: Method,
    ours: Sequence[Representation],
    theirs: Sequence[Representation],
) -> dict[str, Array]:
    """Compare every pair. Small populations of x go many at once, as there may be thousands."""
    shape, n_rows = (len(ours), len(theirs)), max(1, len(ours[0].rows))
    values, status = np.empty(shape), np.empty(shape, STATUS)
    models = [_prepared_once(y, "other", metrics[1], method) for y in theirs]
    starts = range(0, len(ours), max(1, _AT_ONCE // n_rows**2))
    for start in steps(starts, len(starts)):
        part = slice(start, start + starts.step)
        some = prepare_populations(ours[part], "x", metrics[0], method)[1]
        for at, model in enumerate(models):
            values[part, at] = compare(some, model, method)[:, 0]
            status[part, at] = np.where(some.status == OK, model.status, some.status)
    return {"rsa": values, "status": status}


@np.errstate(all="ignore")
def euclidean_rsa(method: Method, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Compare the squared distances Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ from the terms, without forming them."""
    pairs = Pairs.of(terms, n_stimuli, Corrections())

    def inner(sums: Floats) -> Floats:
        p = n_stimuli.reshape(-1, *[1] * (sums.ndim - 2)).astype(float)
        if method.startswith("whitened"):
            centred: Floats = sums[0] - (method == "whitened_pearson") * sums[2] / (p - 1)
            return centred
        means = 2 * p / (p - 1) if method == "pearson" else 0
        total: Floats = 2 * sums[0] + p * sums[3] + (1 - means) * sums[2]
        return total

    norms, statuses = [], []
    for name, side in (("x", pairs.x), ("other", pairs.y)):
        check_range(np.abs(side.own.trace[0]))
        squares = inner(side.sums.total)
        reasons = absence_from_terms(side.own, n_stimuli, name)
        least = 0 if method.endswith("cosine") else ROUNDING * side.sums.total[2]
        statuses.append(first_reason(reasons | {EQUIDISTANT: ~(squares > least)}))
        norms.append(np.sqrt(np.where(statuses[-1] == OK, squares, np.nan)))
    return {
        "rsa": np.clip(inner(pairs.cross.total) / outer(*norms), -1, 1),
        "status": pair_status(*statuses),
    }


def rbf_cka(bandwidth: float, x: Representation, y: Representation) -> dict[str, Array]:
    ours, theirs = (_unit_kernel(each, bandwidth) for each in (x, y))
    return {"cka": np.clip(np.vdot(ours, theirs), 0, 1)}


def procrustes(x: Representation, y: Representation) -> dict[str, Array]:
    aligned = np.linalg.norm(x.cross(y), "nuc") / np.sqrt(x.trace) / np.sqrt(y.trace)
    return {"procrustes": np.arccos(1.0 if x is y else min(aligned, 1.0))}


def _pairs(x: Representation, metric: Metric) -> Floats:
    return dissimilarities(x.gram, x.n_neurons, metric)


@once
def _prepared_once(x: Representation, name: str, metric: Metric, method: Method) -> Prepared:
    return prepare_populations([x], name, metric, method)[1]


@once
def _unit_kernel(x: Representation, bandwidth: float) -> Floats:
    squared = _pairs(x, "euclidean")
    if not len(squared) or (median := np.median(squared)) <= TIE * squared.max():
        raise UndefinedError("most stimuli have the same responses")
    # Centring removes the 1, and a wide kernel keeps its precision without it.
    kernel = square(np.expm1(squared / (-2 * bandwidth**2 * median)))
    recentre_gram(kernel[None, None], np.ones((1, len(kernel)), bool))
    unit: Floats = kernel / np.linalg.norm(kernel)
    return unit
