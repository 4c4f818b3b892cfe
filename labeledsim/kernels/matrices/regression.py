"""Shared dimensions by canonical correlation, and by reduced-rank regression."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from labeledsim.kernels.matrices.populations import Representation, UndefinedError
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats

_NULL = 2.0**-40
"""The share of the largest eigenvalue below which a direction is rounding error."""


def _too_few_samples(remedy: str | None) -> Exception:
    """Stop the call if a ``remedy`` is given; otherwise mark just this pair."""
    reason = "the neurons outnumber the samples"
    return (
        ValueError(f"There is no single answer, because {reason}. {remedy}")
        if remedy
        else UndefinedError(reason)
    )


def cca(
    length: int,
    n_components: int | None,
    alpha: float,
    pooled_trials: int,
    remedy: str | None,
    x: Representation,
    y: Representation,
) -> dict[str, Any]:
    ours, theirs = (_whitener(each.cross(each), n_components) for each in (x, y))
    stimuli = np.unique(x.rows // pooled_trials, return_inverse=True)[1] if pooled_trials else [0]
    freedom, p, q = len(x.rows) - 1 - np.max(stimuli), ours.shape[1], theirs.shape[1]
    if p + q > freedom:
        raise _too_few_samples(remedy)
    correlation = np.linalg.svd(ours.T @ x.cross(y) @ theirs, compute_uv=False).clip(max=1)

    # Bartlett's test that all correlations from the k-th on are zero.
    k = np.arange(len(correlation))
    with np.errstate(divide="ignore"):
        log_lambda = np.cumsum(np.log1p(-(correlation[::-1] ** 2)))[::-1]
    if pooled_trials:
        # Stimuli that are noisy on both sides raise the correlations that chance alone gives.
        a, b = (
            np.bincount(stimuli, np.square(each.factor @ whitener).sum(axis=1))
            for each, whitener in ((x, ours), (y, theirs))
        )
        log_lambda /= np.sum(a * b / np.maximum(np.bincount(stimuli) - 1, 1)) * freedom / (p * q)
    p_value = chdtrc((p - k) * (q - k), -(freedom - (p + q + 1) / 2) * log_lambda)
    # Benjamini and Hochberg's step-up rule.
    passing = np.flatnonzero(np.sort(p_value) <= alpha * (k + 1) / len(k))
    n_dims = np.max(passing + 1, initial=0)
    return {
        "n_dims": n_dims,
        "correlation": _padded(correlation, length),
        "p_value": _padded(p_value, length),
    }


def rrr(length: int, remedy: str | None, x: Representation, y: Representation) -> dict[str, Any]:
    """Predict y from x at every rank from 0, and take the lowest within one SEM of the best."""
    assert x.moments is not None
    columns = np.concatenate([x.columns, y.columns, [-1]])
    folds = [each for each in x.moments[:, columns[:, None], columns] if each[-1, -1]]
    if len(folds) < 2:
        raise UndefinedError("fewer than 2 folds have samples")
    total = sum(folds)
    errors = np.array(
        [_fold_errors(total - test, test, x.n_neurons, remedy) for test in steps(folds, len(folds))]
    )
    # Errors are pooled before they are divided, because a small fold may hardly vary.
    baseline = errors[:, :1]
    unexplained = errors.sum(axis=0) / baseline.sum()
    spread = np.std(errors - unexplained * baseline, axis=0, ddof=1) / baseline.mean()
    score, stderr = 1 - unexplained, spread / np.sqrt(len(folds))
    best = score.argmax()
    n_dims = np.argmax(score >= score[best] - stderr[best] - _NULL)
    return {"n_dims": n_dims, "score": _padded(score, length), "stderr": _padded(stderr, length)}


def _fold_errors(train: Floats, test: Floats, split: int, remedy: str | None) -> Floats:
    """Return the held-out squared error of every rank, from the moments of [X Y 1]."""
    x, y = slice(split), slice(split, None)
    mean = train[-1, :-1] / train[-1, -1]
    fitted, tested = _about(train, mean), _about(test, mean)
    # A neuron that is constant on the training samples has only rounding error left.
    varies = np.diag(fitted)[x] > _NULL * np.diag(train + test)[x]
    whitener = _whitener(fitted[x, x] * np.outer(varies, varies), None)
    if whitener.shape[1] >= train[-1, -1] - 1:
        raise _too_few_samples(remedy)
    left, strengths, right = np.linalg.svd(whitener.T @ fitted[x, y], full_matrices=False)
    weights = whitener @ left * strengths
    # The components predict orthogonal directions of y, so their gains add up.
    gains = np.sum(weights * (2 * tested[x, y] @ right.T - tested[x, x] @ weights), axis=0)
    gains = np.pad(gains, (1, min(split, len(fitted) - split) - len(gains)))
    errors: Floats = np.trace(tested[y, y]) - np.cumsum(gains)
    return errors


def _about(moments: Floats, mean: Floats) -> Floats:
    """Return the sums of products about ``mean``."""
    shift = np.outer(mean, moments[-1, :-1] - moments[-1, -1] * mean / 2)
    about: Floats = moments[:-1, :-1] - shift - shift.T
    return about


def _whitener(scatter: Floats, n_components: int | None) -> Floats:
    """Return W with WᵀCW = I, on the leading components or on all that are not null."""
    scale = np.ones(len(scatter))
    if n_components is None:  # Then each neuron's unit is immaterial, and must not decide the rank.
        spread = np.sqrt(np.diag(scatter))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    values, vectors = np.linalg.eigh(scatter * np.outer(scale, scale))
    kept = np.flatnonzero(values > _NULL * values[-1])[::-1][:n_components]
    whitener: Floats = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    return whitener


def _padded(values: Floats, length: int) -> Floats:
    return np.pad(values, (0, length - len(values)), constant_values=np.nan)
