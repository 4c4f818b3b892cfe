"""Distances between stimuli, and the measures that compare them."""

from typing import Literal

import numpy as np

from labeledsim.kernels.centring import recentre_gram
from labeledsim.kernels.populations import Population, UndefinedError
from labeledsim.kernels.products import product
from labeledsim.kernels.types import Array, Floats

Metric = Literal["euclidean", "correlation", "crossvalidated"]
Method = Literal["pearson", "spearman", "cosine"]
_TIE = 2.0**-40


def rdm(metric: Metric, n_rows: int, x: Population, _: Population) -> dict[str, Array]:
    return {"rdm": x.spread(x.spread(_dissimilarities(x, metric), n_rows).T, n_rows)}


def rsa(metric: Metric, method: Method, x: Population, y: Population) -> dict[str, Array]:
    ours, theirs = (each.once(_unit_pattern, metric, method) for each in (x, y))
    return {"rsa": np.clip(ours @ theirs, -1, 1)}


def rbf_cka(bandwidth: float, x: Population, y: Population) -> dict[str, Array]:
    ours, theirs = (each.once(_unit_kernel, bandwidth) for each in (x, y))
    return {"cka": np.clip(np.vdot(ours, theirs), 0, 1)}


def procrustes(x: Population, y: Population) -> dict[str, Array]:
    aligned = np.linalg.norm(x.cross(y), "nuc") / np.sqrt(x.trace) / np.sqrt(y.trace)
    return {"procrustes": np.arccos(1.0 if x is y else min(aligned, 1.0))}


def _dissimilarities(x: Population, metric: Metric) -> Floats:
    norms = np.diagonal(x.gram).astype(np.float64)
    if metric == "correlation":
        if not norms.all():
            raise UndefinedError("a stimulus has the same response in all neurons")
        matrix = x.gram / -np.sqrt(norms)
        matrix /= np.sqrt(norms)[:, None]
        matrix += 1
    else:
        matrix = np.multiply(x.gram, -2 / x.n_neurons, dtype=np.float64)
        matrix += norms / x.n_neurons
        matrix += norms[:, None] / x.n_neurons
    np.fill_diagonal(matrix, 0)
    return matrix if metric == "crossvalidated" else np.maximum(matrix, 0, out=matrix)


def _pairs(matrix: Floats) -> Floats:
    return np.concatenate([row[at + 1 :] for at, row in enumerate(matrix)])


def _unit_pattern(x: Population, metric: Metric, method: Method) -> Floats:
    """Return the dissimilarities as a unit vector, such that ``method`` is a dot product."""
    pattern = _pairs(_dissimilarities(x, metric))
    if method != "cosine" and (not len(pattern) or np.ptp(pattern) <= _TIE * np.abs(pattern).max()):
        raise UndefinedError("all stimuli are equally far apart")
    if method == "spearman":
        pattern = _ranks(pattern)
    if method != "cosine":
        pattern -= pattern.mean()
    if not (norm := np.linalg.norm(pattern)):
        raise UndefinedError("no two stimuli differ")
    return pattern / float(norm)


def _ranks(values: Floats) -> Floats:
    """Rank values, giving the mean rank to those that differ only by rounding."""
    order = np.argsort(values)
    rising = values[order]
    edges = np.flatnonzero(
        np.diff(rising, prepend=-np.inf, append=np.inf) > _TIE * np.abs(rising).max()
    )
    ranks = np.empty(len(values))
    ranks[order] = np.repeat((edges[:-1] + edges[1:]) / 2, np.diff(edges))
    return ranks


def _unit_kernel(x: Population, bandwidth: float) -> Floats:
    squared = _dissimilarities(x, "euclidean")
    median = np.median(_pairs(squared)) if len(squared) > 1 else 0
    if median <= _TIE * squared.max():
        raise UndefinedError("most stimuli have the same responses")
    # Centring removes the 1, and a wide kernel keeps its precision without it.
    kernel = np.expm1(squared / (-2 * bandwidth**2 * median))
    recentre_gram(kernel[None, None], np.ones((1, len(kernel)), bool))
    unit: Floats = kernel / np.linalg.norm(kernel)
    return unit


def crossvalidated_gram(trials: Floats) -> Floats:
    """Return the Gram matrix of (stimulus, trial, neuron) without its noise, not quite centred.

    It is that of the means, less that of their standard errors. With every repeat present, that
    is the mean product over all pairs of different trials.
    """
    values = np.subtract(trials, np.fmax.reduce(trials, axis=(0, 1)), dtype=np.float64)
    absent = np.isnan(values)
    values[absent] = 0
    count = np.maximum(np.sum(~absent, axis=1, keepdims=True), 2)
    means = values.sum(axis=1, keepdims=True) / count
    errors = np.where(absent, 0, (values - means) / np.sqrt(count * (count - 1)))
    means, errors = means[:, 0], errors.reshape(len(values), errors[0].size)
    return product(means, means) - product(errors, errors)
