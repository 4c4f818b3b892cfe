"""Shared dimensions by canonical correlation, and by reduced-rank regression."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import chdtrc, stdtrit

from labeledsim.kernels.matrices.folds import Dealer
from labeledsim.kernels.matrices.moments import moments, shift_factors
from labeledsim.kernels.matrices.populations import Representation, UndefinedError
from labeledsim.kernels.matrices.ridge import NEGLIGIBLE_R2, NULL, default_penalties, principal_axes
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats

_SHORT_GRID = "a penalty beyond an end of the grid would fit better"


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


def rrr(
    length: int,
    penalties: Floats | None,
    dealer: Dealer,
    remedy: str | None,
    x: Representation,
    y: Representation,
) -> dict[str, Any]:
    """Predict y from x at every rank from 0, and take the lowest within one SEM of the best."""
    by_fold, split = _by_fold(x, y, dealer)
    if len(tests := [each for each in by_fold if each[-1, -1]]) < 2:
        raise UndefinedError("fewer than 2 folds have samples")
    total = sum(tests[1:], tests[0])
    folds = [_Fold(total, test, split) for test in tests]
    grid = default_penalties(x.trace, folds[0].axes[0]) if penalties is None else penalties
    start, status = _best_at_full_rank(folds, grid, x.trace) if len(grid) > 1 else (0, OK)
    fit = at_full_rank = _Ranks.of(folds, grid[start], remedy)
    # Dropping dimensions does part of the penalty's work, so a lower rank may do better with less.
    for penalty in grid[:start][::-1]:
        if (weaker := _Ranks.of(folds, penalty, remedy)).score.max() <= fit.score.max():
            break
        fit = weaker
    best = fit.score.argmax()
    n_dims = np.argmax(fit.score >= fit.score[best] - fit.stderr[best] - NULL)
    # A strong penalty makes a useless fit nearly harmless, so chance alone can put some rank ahead.
    # Two ranks are tested that were not chosen. Folds train each other, doubling the variance.
    critical = np.sqrt(2) * stdtrit(len(folds) - 1, 0.95)
    tested = (at_full_rank, -1), (fit, 1)
    related = any(each.score[rank] > critical * each.stderr[rank] for each, rank in tested)
    return {
        "n_dims": n_dims if related or not fit.penalty else 0,
        "score": _padded(fit.score, length),
        "stderr": _padded(fit.stderr, length),
        "penalty": fit.penalty,
        "status": status,
    }


def _best_at_full_rank(folds: Sequence[_Fold], grid: Floats, trace: float) -> tuple[int, str]:
    """Return the index of the best penalty, and a status that says if the grid is too short."""
    usual = default_penalties(trace, folds[0].axes[0])
    tried = np.append(grid, usual[(usual < grid[0]) | (usual > grid[-1])])
    gains = sum((fold.gains(tried) for fold in steps(folds, len(folds))), np.zeros(len(tried)))
    best, variance = int(gains[: len(grid)].argmax()), sum(fold.baseline() for fold in folds)
    return best, _SHORT_GRID if gains.max() - gains[best] > NEGLIGIBLE_R2 * variance else OK


class _Ranks(NamedTuple):
    """The held-out R² of every rank from 0, with one penalty."""

    penalty: float
    score: Floats
    stderr: Floats

    @classmethod
    def of(cls, folds: Sequence[_Fold], penalty: float, remedy: str | None) -> Self:
        errors = np.array([fold.errors(penalty, remedy) for fold in steps(folds, len(folds))])
        # Errors are pooled before they are divided, because a small fold may hardly vary.
        baseline = errors[:, :1]
        unexplained = errors.sum(axis=0) / baseline.sum()
        spread = np.std(errors - unexplained * baseline, axis=0, ddof=1) / baseline.mean()
        return cls(penalty, 1 - unexplained, spread / np.sqrt(len(folds)))


def _by_fold(x: Representation, y: Representation, dealer: Dealer) -> tuple[Floats, int]:
    """Return each fold's moments of [X Y 1], and how many of the columns are X's."""
    if x.moments is not None:
        columns = np.concatenate([x.columns, y.columns, [-1]])
        return x.moments[:, columns[:, None], columns], x.n_neurons
    sides = [each.factor if each.n_neurons < len(x.rows) else each.scores for each in (x, y)]
    kept = np.ones((1, len(x.rows)), bool)
    found = moments([each[None] for each in sides], kept, dealer.deal(x.rows)[None], dealer.n_folds)
    return found[:, 0], sides[0].shape[1]


class _Fold:
    """The sums of products of one fold and of the others, about the mean of the others."""

    def __init__(self, total: Floats, test: Floats, split: int) -> None:
        self.x, self.y = slice(split), slice(split, None)
        self.total, self.test, self.n_train = total, test, total[-1, -1] - test[-1, -1]

    def sums(self) -> tuple[Floats, Floats]:
        """Return those of the other folds, and of this one. They are too large to keep."""
        train, x = self.total - self.test, self.x
        mean = train[-1, :-1] / self.n_train
        fitted = _about(train, mean)
        # A neuron that is constant on the training samples has only rounding error left.
        varies = np.diag(fitted)[x] > NULL * np.diag(self.total)[x]
        fitted[x, x] *= np.outer(varies, varies)
        return fitted, _about(self.test, mean)

    @cached_property
    def axes(self) -> tuple[Floats, Floats]:
        return principal_axes(self.sums()[0][self.x, self.x])

    def baseline(self) -> float:
        """Return the held-out squared error of predicting the mean."""
        return float(np.trace(self.sums()[1][self.y, self.y]))

    def gains(self, penalties: Floats) -> Floats:
        """Return by how much each penalty lowers the held-out squared error, at full rank."""
        (variances, axes), (fitted, tested), x, y = self.axes, self.sums(), self.x, self.y
        fitted, shrunk = axes.T @ fitted[x, y], 1 / np.add.outer(penalties, variances)
        square = (axes.T @ tested[x, x] @ axes) * (fitted @ fitted.T)
        linear = np.vecdot(fitted, axes.T @ tested[x, y])
        gains: Floats = np.vecdot(shrunk, 2 * linear - shrunk @ square)
        return gains

    def errors(self, penalty: float, remedy: str | None) -> Floats:
        """Return the held-out squared error of every rank."""
        (fitted, tested), x, y = self.sums(), self.x, self.y
        if penalty:
            whitener: Floats = self.axes[1] / np.sqrt(self.axes[0] + penalty)
        elif (whitener := _whitener(fitted[x, x], None)).shape[1] >= self.n_train - 1:
            raise _too_few_samples(remedy)
        left, strengths, right = np.linalg.svd(whitener.T @ fitted[x, y], full_matrices=False)
        weights = whitener @ left * strengths
        # The components predict orthogonal directions of y, so their gains add up.
        gains = np.sum(weights * (2 * tested[x, y] @ right.T - tested[x, x] @ weights), axis=0)
        gains = np.pad(gains, (1, min(fitted[x, y].shape) - len(gains)))
        errors: Floats = np.trace(tested[y, y]) - np.cumsum(gains)
        return errors


def _about(moments: Floats, mean: Floats) -> Floats:
    """Return the sums of products about ``mean``."""
    shift = np.outer(*shift_factors(moments, np.append(-mean, 0)))[:-1, :-1]
    about: Floats = moments[:-1, :-1] + shift + shift.T
    return about


def _whitener(scatter: Floats, n_components: int | None) -> Floats:
    """Return W with WᵀCW = I, on the leading components or on all that are not null."""
    scale = np.ones(len(scatter))
    if n_components is None:  # Then each neuron's unit is immaterial, and must not decide the rank.
        spread = np.sqrt(np.diag(scatter))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    values, vectors = np.linalg.eigh(scatter * np.outer(scale, scale))
    kept = np.flatnonzero(values > NULL * values[-1])[::-1][:n_components]
    whitener: Floats = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    return whitener


def _padded(values: Floats, length: int) -> Floats:
    return np.pad(values, (0, length - len(values)), constant_values=np.nan)
