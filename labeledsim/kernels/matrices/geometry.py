"""Distances between stimuli, and the measures that compare them."""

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
from labeledsim.kernels.measures.formulas import ROUNDING, absence, pair_status
from labeledsim.kernels.reasons import OK, first_reason
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints


def rdm(metric: Metric, n_rows: int, x: Representation, _: Representation) -> dict[str, Array]:
    return {"rdm": x.spread(x.spread(square(_pairs(x, metric)), n_rows).T, n_rows)}


def rsa(
    metrics: tuple[Metric, Metric], method: Method, x: Representation, y: Representation
) -> dict[str, Array]:
    ours, theirs = _prepared(x, metrics[0], method), _prepared(y, metrics[1], method)
    for status in (ours.status, theirs.status):
        if status != OK:
            raise UndefinedError(status.item())
    return {"rsa": compare(ours, theirs, method)}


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
        reasons = absence(side.own, n_stimuli, name)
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
def _prepared(x: Representation, metric: Metric, method: Method) -> Prepared:
    return prepare(_pairs(x, metric), method)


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
