"""Distances between stimuli, and the measures that compare them."""

from typing import Literal

import numpy as np

from labeledsim.kernels.blocks.centring import recentre_gram
from labeledsim.kernels.blocks.magnitudes import check_range
from labeledsim.kernels.matrices.populations import Representation, UndefinedError, once
from labeledsim.kernels.measures.corrections import Corrections, Pairs, outer
from labeledsim.kernels.measures.formulas import ROUNDING, absence, pair_status
from labeledsim.kernels.reasons import OK, first_reason
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints

Metric = Literal["euclidean", "correlation", "crossvalidated"]
Method = Literal["pearson", "spearman", "cosine"]
_EQUIDISTANT = "all stimuli are equally far apart"
_TIE = 2.0**-40


def rdm(metric: Metric, n_rows: int, x: Representation, _: Representation) -> dict[str, Array]:
    return {"rdm": x.spread(x.spread(_dissimilarities(x, metric), n_rows).T, n_rows)}


def rsa(metric: Metric, method: Method, x: Representation, y: Representation) -> dict[str, Array]:
    ours, theirs = (_unit_pattern(each, metric, method) for each in (x, y))
    return {"rsa": np.clip(ours @ theirs, -1, 1)}


@np.errstate(all="ignore")
def euclidean_rsa(method: Method, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Compare the squared distances Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ from the terms, without forming them."""
    pairs = Pairs.of(terms, n_stimuli, Corrections())

    def inner(sums: Floats) -> Floats:
        p = n_stimuli.reshape(-1, *[1] * (sums.ndim - 2)).astype(float)
        means = 2 * p / (p - 1) if method == "pearson" else 0
        total: Floats = 2 * sums[0] + p * sums[3] + (1 - means) * sums[2]
        return total

    norms, statuses = [], []
    for name, side in (("x", pairs.x), ("other", pairs.y)):
        check_range(np.abs(side.own.trace[0]))
        squares = inner(side.sums.total)
        reasons = absence(side.own, n_stimuli, name)
        statuses.append(
            first_reason(reasons | {_EQUIDISTANT: ~(squares > ROUNDING * side.sums.total[2])})
        )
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


@np.errstate(invalid="ignore")
def _dissimilarities(x: Representation, metric: Metric) -> Floats:
    """Return an exactly symmetric matrix; a stimulus without variance has no correlations."""
    norms = np.diagonal(x.gram).astype(np.float64)
    matrix = np.add(x.gram, x.gram.T, dtype=np.float64)
    if metric == "correlation":
        matrix /= -2 * np.outer(np.sqrt(norms), np.sqrt(norms))
        matrix += 1
    else:
        np.subtract(np.add.outer(norms, norms), matrix, out=matrix)
        matrix /= x.n_neurons
    np.fill_diagonal(matrix, 0)
    return matrix if metric == "crossvalidated" else np.maximum(matrix, 0, out=matrix)


def _pairs(matrix: Floats) -> Floats:
    return np.concatenate([row[at + 1 :] for at, row in enumerate(matrix)])


@once
def _unit_pattern(x: Representation, metric: Metric, method: Method) -> Floats:
    """Return the dissimilarities as a unit vector, such that ``method`` is a dot product."""
    pattern = _pairs(_dissimilarities(x, metric))
    if np.isnan(pattern).any():
        raise UndefinedError("a stimulus has the same response in all neurons")
    if method != "cosine" and (not len(pattern) or np.ptp(pattern) <= _TIE * np.abs(pattern).max()):
        raise UndefinedError(_EQUIDISTANT)
    if method == "spearman":
        pattern = _ranks(pattern)
    if method != "cosine":
        pattern -= pattern.mean()
    if not (norm := np.linalg.norm(pattern)):
        raise UndefinedError("no two stimuli differ")
    return pattern / float(norm)


def _ranks(values: Floats) -> Floats:
    """Rank values, giving the mean rank to those that differ only by rounding."""
    # Sorting keys that carry their position in their low bits is far quicker than argsort.
    bits, low = len(values).bit_length(), values.min()
    keys = ((values - low) * (min(1 / _TIE, 2.0 ** (62 - bits)) / np.ptp(values))).astype(np.int64)
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    edges = np.flatnonzero(np.concatenate([[True], np.diff(keys >> bits) > 1, [True]]))
    ranks = np.empty(len(values))
    ranks[keys & (2**bits - 1)] = np.repeat((edges[:-1] + edges[1:]) / 2, np.diff(edges))
    return ranks


@once
def _unit_kernel(x: Representation, bandwidth: float) -> Floats:
    squared = _dissimilarities(x, "euclidean")
    median = np.median(_pairs(squared)) if len(squared) > 1 else 0
    if median <= _TIE * squared.max():
        raise UndefinedError("most stimuli have the same responses")
    # Centring removes the 1, and a wide kernel keeps its precision without it.
    kernel = np.expm1(squared / (-2 * bandwidth**2 * median))
    recentre_gram(kernel[None, None], np.ones((1, len(kernel)), bool))
    unit: Floats = kernel / np.linalg.norm(kernel)
    return unit
