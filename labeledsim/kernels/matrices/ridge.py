"""Ridge regression with an intercept, cross-validated at two levels without any refit.

The *outer* level holds out each fold in turn. The *inner* level chooses each neuron's penalty for
that fold, by leaving out each *bundle* of the other folds. A bundle is some rows that are not
independent, and is usually one row. Responses are (neuron, row) here.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import eigh, get_lapack_funcs

from labeledsim.kernels.matrices.folds import Folds
from labeledsim.kernels.matrices.populations import Representation
from labeledsim.kernels.products.product import product, strips
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats, Ints, SizedRecord

SHARES_OF_TRACE = np.geomspace(1e-6, 10, 12)
"""The default penalties, as shares of the features' summed squares."""
NEGLIGIBLE_R2 = 0.01
"""A wider grid that could add only this much is not worth asking for."""
_SLICE_VALUES = 2**19
NULL = 2.0**-40
"""The share of the largest eigenvalue below which a direction is rounding error."""
_BEYOND_ROUNDING = 1.01
_LEAST_FLOAT32_EIGENVALUE = 1e-4
"""As a share of the matrix's norm. If none is smaller, float32 finds all to three digits."""
_WIDEST_FLOAT32_RANGE = 300
"""Of the weights that a fit gives most directions, if it is to be done in float32."""


def default_penalties(trace: float, eigenvalues: Floats) -> Floats:
    """Return the usual grid, continued downwards until it leaves most directions nearly free.

    A few features that vary far more than the rest would otherwise put the rest out of reach.
    """
    usual, step = SHARES_OF_TRACE * trace, SHARES_OF_TRACE[1] / SHARES_OF_TRACE[0]
    lowest = np.median(eigenvalues[eigenvalues > 0]) / 100 if eigenvalues.any() else usual[0]
    n_more = np.ceil(np.log(usual[0] / lowest) / np.log(step))
    return np.append(usual[0] * step ** np.arange(-n_more, 0), usual)


def principal_axes(scatter: Floats, dtype: DTypeLike = float) -> tuple[Floats, Floats]:
    """Return a scatter matrix's rising eigenvalues, and its eigenvectors as columns."""
    # It is symmetric, and LAPACK would copy it unless it is in Fortran's order.
    values, vectors = eigh(scatter.T.astype(dtype), driver="evd", overwrite_a=True)
    return _without_rounding(values.astype(float)), vectors


def _all_above(scatter: Floats, least: float) -> bool:
    """Say whether all eigenvalues exceed ``least``, in a twentieth of the time to find them."""
    lowered = scatter.T.astype(np.float32)
    lowered[np.diag_indices_from(lowered)] -= least
    cholesky = get_lapack_funcs("potrf", [lowered])
    return not cholesky(lowered, overwrite_a=True, clean=False)[1]


def _without_rounding(rising: Floats) -> Floats:
    """Make null eigenvalues zero. Rounding moves them about as far above zero as below."""
    return np.where(rising > max(-2 * rising[0], NULL * rising[-1]), rising, 0)


class PenaltyFit(NamedTuple):
    """What one penalty gives on one fold, for some neurons."""

    inner_error: Floats
    training_error: Floats
    """The summed squared residuals of the other folds, with nothing of them left out."""
    held_out: Callable[[Ints], Floats]
    """Gives the residuals on the fold, of those among the neurons that are asked for."""
    noise_gain: float
    """The summed squares of the weights with which the fold's predictions use the responses."""


Solver = Callable[[Floats], Iterator[PenaltyFit]]
"""Fits centred responses with one penalty, on each fold in turn."""


class Features(Protocol):
    """One population of a model, made ready for any penalty."""

    @property
    def eigenvalues(self) -> Floats: ...
    def solver(self, folds: Folds, penalty: float) -> Solver: ...


def ready(x: Representation, folds: Folds, dtype: DTypeLike) -> Features:
    """Decompose a model's population on whichever side costs less."""
    if x.responses is not None and 2 * x.n_neurons < len(x.rows):
        return _ByFeature.of(x, folds, dtype)
    return _ByStimulus.of(x, folds, dtype)


class Choice(NamedTuple):
    residuals: Floats
    """Held out, as (neuron, row)."""
    penalty: Ints
    """The index of the chosen one, as (neuron, fold)."""
    noise_gain: Floats
    """Also as (neuron, fold)."""


def cross_validate(features: Features, folds: Folds, penalties: Floats, y: Floats) -> Choice:
    """Predict each fold of ``y`` with each neuron's best of the rising penalties on the others."""
    least = np.full((len(y), len(folds.spans)), np.inf)
    chosen = Choice(np.zeros_like(y), np.zeros(least.shape, int), np.zeros(least.shape))
    # The stronger of two penalties that fit alike wins, so that rounding never decides.
    alike, undecided = 1 + 8 * np.finfo(y.dtype).eps, np.arange(len(y))
    leading: list[_Lead] = []
    for at in steps(range(len(penalties)), len(penalties)):
        if not len(undecided):
            break
        solve, leads = features.solver(folds, penalties[at]), []
        could_gain = np.zeros(len(y), bool)
        parts = strips(y[: len(undecided)], values=_SLICE_VALUES)
        for neurons in (undecided[part] for part in steps(parts, len(parts))):
            for fold, fit in enumerate(solve(y[neurons])):
                better = neurons[fit.inner_error <= alike * least[neurons, fold]]
                least[neurons, fold] = np.fmin(least[neurons, fold], fit.inner_error)
                chosen.penalty[better, fold], chosen.noise_gain[better, fold] = at, fit.noise_gain
                leads.append(_Lead(at, fold, neurons, fit.held_out))
                # A stronger penalty has a larger training error, and its inner error exceeds that.
                could_gain[neurons] |= fit.training_error < _BEYOND_ROUNDING * least[neurons, fold]
        _fill(chosen, folds, leading)
        leading, undecided = leads, np.flatnonzero(could_gain)
    _fill(chosen, folds, leading)
    return chosen


class _Lead(NamedTuple):
    """A fit whose residuals are put off by one penalty, since the next often does better."""

    penalty: int
    fold: int
    neurons: Ints
    held_out: Callable[[Ints], Floats]


def _fill(chosen: Choice, folds: Folds, leads: Sequence[_Lead]) -> None:
    for penalty, fold, neurons, held_out in leads:
        if len(still := np.flatnonzero(chosen.penalty[neurons, fold] == penalty)):
            chosen.residuals[neurons[still], folds.spans[fold]] = held_out(still)


@dataclass(frozen=True)
class _ByStimulus(SizedRecord):
    """Works from M, the matrix that turns responses into the residuals of a fit to all rows.

    If a fold F is left out, its residuals are M_FF⁻¹(My)_F, and the other rows have the matrix
    M − M_·F M_FF⁻¹ M_F·. Leaving a bundle out of those works in the same way.
    """

    eigenvalues: Floats
    vectors: Floats
    """(row, component), without the constant one, which the intercept fits at no penalty."""
    dtype: DTypeLike

    @classmethod
    def of(cls, x: Representation, folds: Folds, dtype: DTypeLike) -> Self:
        if x.responses is None:
            gram = x.gram[np.ix_(folds.order, folds.order)].astype(np.float64)
        else:
            # With about as many features as rows, float32 would swamp the smallest eigenvalues.
            values = x.values[folds.order].astype(np.float64)
            gram = product(values, values)
        gram /= x.trace
        gram /= (norm := float(np.linalg.norm(gram)))
        # This makes the constant vector the last, and so parts it from any other null direction.
        gram += 2 / len(gram)
        even = dtype == np.float32 and _all_above(gram, _LEAST_FLOAT32_EIGENVALUE)
        eigenvalues, vectors = principal_axes(gram, dtype if even else float)
        return cls(eigenvalues[:-1] * norm * x.trace, vectors[:, :-1], dtype)

    def solver(self, folds: Folds, penalty: float) -> Solver:
        # M is kept in units of its largest weight, which could be too small for float32.
        unit = penalty / (self.eigenvalues[0] + penalty)
        weights = (self.eigenvalues[0] + penalty) / (self.eigenvalues + penalty)
        uneven = np.quantile(weights, 0.25) < 1 / _WIDEST_FLOAT32_RANGE
        uneven |= weights[-1] < folds.least_float32_weight
        root = _scaled(self.vectors, np.sqrt(weights), float if uneven else self.dtype)
        m = product(root, root)
        fits = [_without_fold(m, unit, span, folds.training(span)) for span in folds.spans]

        def solve(y: Floats) -> Iterator[PenaltyFit]:
            # With neurons running fastest, each fold's rows are one stretch of memory.
            whole = product(m, y.astype(m.dtype, copy=False)).T
            return (fit(whole) for fit in fits)

        return solve


def _without_fold(
    m: Floats, unit: float, span: slice, training: Sequence[Ints]
) -> Callable[[Floats], PenaltyFit]:
    """Return what turns the residuals of a fit to all rows into a fit without those in ``span``."""
    inverse, links = np.linalg.inv(m[span, span]), np.delete(m[:, span], span, axis=0)
    gain = product(links, inverse)
    others, noise_gain = np.delete(np.arange(len(m)), span), float(np.vdot(gain, gain))

    def within(members: Ints) -> Floats:
        rows = others[members]
        tiles: Floats = m[rows[..., None], rows[:, None]]
        return tiles - gain[members] @ links[members].mT

    error = _left_out([np.searchsorted(others, rows) for rows in training], within, len(others))

    def fit(whole: Floats) -> PenaltyFit:
        rest = product(gain, whole[:, span]).T
        rest[:, : span.start] -= whole[:, : span.start]
        rest[:, span.start :] -= whole[:, span.stop :]

        def held_out(neurons: Ints) -> Floats:
            return product(whole.T[span].take(neurons, axis=1).T, inverse)

        inner, plain = error(rest)
        return PenaltyFit(inner, unit**2 * plain, held_out, noise_gain)

    return fit


@dataclass(frozen=True)
class _ByFeature(SizedRecord):
    """Works from each training set's principal components, with the intercept as one more."""

    eigenvalues: Floats
    scores: Sequence[Floats]
    """For each fold, (row, component) at all rows."""
    variances: Sequence[Floats]
    """For each fold, the components' summed squares on the other folds."""
    scale: float
    """The square of the unit in which the scores are kept."""
    dtype: DTypeLike

    @classmethod
    def of(cls, x: Representation, folds: Folds, dtype: DTypeLike) -> Self:
        # Rounding errors in a scatter matrix would swamp its small eigenvalues.
        values, scores, variances = x.values[folds.order].astype(np.float64), [], []
        total = product(values.T, values.T)
        for span in steps(folds.spans, len(folds.spans)):
            count = len(values) - len(values[span])
            mean = (values.sum(axis=0) - values[span].sum(axis=0)) / count
            scatter = total - product(values[span].T, values[span].T) - count * np.outer(mean, mean)
            variance, axes = principal_axes(scatter / x.trace)
            centred = product(values - mean, axes.T / np.sqrt(x.trace))
            scores.append(np.column_stack([centred, np.full(len(values), count**-0.5)]))
            variances.append(variance * x.trace)
        return cls(_without_rounding(np.linalg.eigvalsh(total)), scores, variances, x.trace, dtype)

    def solver(self, folds: Folds, penalty: float) -> Solver:
        roots, errors, gains = [], [], []
        uneven = penalty < folds.least_float32_weight * self.eigenvalues[-1]
        for span, scores, variance in zip(folds.spans, self.scores, self.variances, strict=True):
            shrinking = np.append(np.sqrt(self.scale / (variance + penalty)), 1)
            roots.append(root := _scaled(scores, shrinking, float if uneven else self.dtype))
            errors.append(_left_out_of_few(folds.training(span), root))
            kept = np.append(variance / (variance + penalty), 1)
            gains.append(float(np.square(root[span]).sum(axis=0) @ kept))

        def solve(y: Floats) -> Iterator[PenaltyFit]:
            for span, root, error, gain in zip(folds.spans, roots, errors, gains, strict=True):
                before, after = slice(span.start), slice(span.stop, None)
                weights = product(y[:, before], root[before].T) + product(
                    y[:, after], root[after].T
                )
                residuals = y - product(weights, root)
                held_out = residuals[:, span].copy()
                yield PenaltyFit(*error(residuals), held_out.__getitem__, gain)

        return solve


def _scaled(columns: Floats, factors: Floats, dtype: DTypeLike) -> Floats:
    scaled: Floats = np.multiply(columns, factors, dtype=dtype)
    return scaled


_Errors = Callable[[Floats], tuple[Floats, Floats]]
"""Turns residuals, which it overwrites, into the inner error and the training error."""


def _left_out(training: Sequence[Ints], within: Callable[[Ints], Floats], n_rows: int) -> _Errors:
    """``within`` gives the tiles of M that lie within some bundles."""
    (weights, in_training), bundled = np.zeros((2, n_rows)), []
    for members in training:
        tiles, in_training[members] = within(members), 1
        if members.shape[1] == 1:
            weights[members[:, 0]] = tiles[:, 0, 0].astype(float) ** -2
        else:
            bundled.append((members, np.linalg.inv(tiles)))

    def error(residuals: Floats) -> tuple[Floats, Floats]:
        moved = (inverse @ residuals.T[members] for members, inverse in bundled)
        total = sum(np.einsum("bmn,bmn->n", each, each) for each in moved)
        squares = np.square(residuals, out=residuals)
        alone, plain = (squares @ each.astype(squares.dtype) for each in (weights, in_training))
        return alone + total, plain

    return error


def _left_out_of_few(training: Sequence[Ints], root: Floats) -> _Errors:
    """Do the same if M is I − RRᵀ for a narrow ``root`` R, without a large bundle's tile."""
    small = [members for members in training if members.shape[1] <= root.shape[1]]
    large = [rows for members in training if members.shape[1] > root.shape[1] for rows in members]
    of_small = _left_out(small, lambda members: _less_square(root[members]), len(root))
    # Woodbury's identity.
    gains = [np.linalg.solve(_less_square(root[rows].T), root[rows].T).T for rows in large]

    def error(residuals: Floats) -> tuple[Floats, Floats]:
        totals = np.zeros((2, len(residuals)))
        for rows, gain in zip(large, gains, strict=True):
            plain = residuals[:, rows]
            moved = plain + product(product(plain, root[rows].T), gain)
            totals += np.vecdot(moved, moved), np.vecdot(plain, plain)
        inner, training = totals + of_small(residuals)
        return inner, training

    return error


def _less_square(root: Floats) -> Floats:
    root = root.astype(np.float64)
    return np.eye(root.shape[-2]) - root @ root.mT
