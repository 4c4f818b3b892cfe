"""Paired tests between the entries of a result, over one recording or over subjects.

A *cell* is one pair of populations in one batch. Two cells that share stimuli or neurons err
together, and the products of their effects say by how much.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtr, stdtrit

from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.measures.errors.freedom import freedom_of, satterthwaite
from labeledsim.kernels.measures.errors.record import Spread, with_errors
from labeledsim.kernels.measures.formulas import ROUNDING
from labeledsim.kernels.measures.intervals import interval, is_impossible
from labeledsim.kernels.p_values import holm
from labeledsim.kernels.reasons import OK, UNRELIABLE
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints, Mask, SizedRecord

_TIE = 1e-5
"""Values that differ by less than this share may differ only by float32's rounding."""
_OWN_NEURONS = f"{UNRELIABLE}: a few neurons dominate x"
_Error = tuple[Floats, Floats]
"""A standard error and its degrees of freedom."""


@dataclass(frozen=True)
class Cells(SizedRecord):
    """Some cells, along the first axis of each field."""

    value: Floats
    unclipped: Floats
    status: Array
    alike: Mask
    """Whether it compares a population with itself, and so is left out of the tests."""
    stderr: Floats
    freedom: Floats
    bias: Floats
    stretch: Floats
    slack: Floats
    by_stimulus: Floats
    by_neuron: Any
    """A sparse matrix, with a column for each neuron of either side."""

    @property
    def spread(self) -> Spread:
        return Spread(self.stderr, self.freedom, self.bias, self.stretch, self.slack)

    def __getitem__(self, index: Any) -> Cells:
        return Cells(*(each[index] for each in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence[Array]) -> Self:
        """Join arrays of records."""
        cells = np.concatenate(parts)
        *dense, by_neuron = ([getattr(each, at.name) for each in cells] for at in fields(cls))
        return cls(*map(np.concatenate, dense), sparse.vstack(by_neuron, format="csr"))  # type: ignore[call-arg]


@np.errstate(all="ignore")
def find_cells(
    name: str,
    corrections: Corrections,
    neurons: Sequence[Ints],
    n_neurons: int,
    terms: Terms,
    n_stimuli: Ints,
) -> dict[str, Array]:
    """Return a record for each batch. ``neurons`` says which neuron each side's columns are."""
    found, all_errors = with_errors([name], corrections, terms, n_stimuli)
    errors, shape = all_errors[name], found["cka"].shape
    value = found["pr"][..., None] + np.zeros(shape) if name == "pr" else found[name]
    numbers = np.arange(value.size).reshape(shape)

    by_neuron: Any = sparse.csr_array((value.size, n_neurons))
    for side, error in errors.by_neuron.items():
        batch, column, other = np.nonzero(error.effects)
        own = terms.breakdown[-side].populations()[batch, column]
        cell = (numbers.mT if side else numbers)[batch, own, other]
        entries = error.effects[batch, column, other], (cell, neurons[-side][column])
        by_neuron += sparse.csr_array(entries, shape=by_neuron.shape)

    dense = [value, found["unclipped"], found["status"], found["alike"] & (name != "pr")]
    dense += [*errors.spread, errors.by_stimulus]
    flat: list[Any] = [each.reshape(value.size, *each.shape[3:]) for each in dense]
    cells = Cells(*[*flat, by_neuron])
    return {"cells": np.fromiter((cells[batch.ravel()] for batch in numbers), object)}


class _Summary(NamedTuple):
    """The entries of one contrast, and the errors of their differences."""

    value: Floats
    spread: Spread
    difference_error: _Error
    status: Array
    more: dict[str, Array]


@np.errstate(all="ignore")
def contrast(name: str, alpha: float, index: Ints, parts: Sequence[Array]) -> dict[str, Array]:
    """Compare the cells that ``index`` lists as (contrast, entry) or (contrast, entry, subject).

    A subject that lacks an entry has -1 there.
    """
    cells, found = Cells.joined(parts), []
    for entries in steps(index, len(index)):
        summary = (
            _of_recording(cells, entries)
            if entries.ndim == 1
            else _of_subjects(cells, entries, by_kurtosis=name == "rsa")
        )
        value, spread, (stderr, freedom), status, more = summary
        bounds, status = interval(name, value, spread, status, alpha)
        alike = (cells.alike[entries] & (entries >= 0)).reshape(len(entries), -1).any(axis=1)
        impossible = is_impossible(name, value, spread, alpha)
        stderr = np.where(impossible[:, None] | impossible, np.inf, stderr)
        tests = _tests(np.where(alike, np.nan, value), stderr, freedom, alpha)
        found.append({"value": value, "status": status} | bounds._asdict() | tests | more)
    return {variable: np.stack([each[variable] for each in found]) for variable in found[0]}


def _of_recording(all_cells: Cells, entries: Ints) -> _Summary:
    cells = all_cells[entries]
    # The error of single responses is in both jackknives. It is known for each value but not for a
    # difference, so here it counts twice, which errs on the safe side.
    sources = map(_difference_error, (cells.by_stimulus, cells.by_neuron))
    of_differences = satterthwaite(*zip(*sources, strict=True))
    return _Summary(cells.value, cells.spread, of_differences, cells.status, {})


def _of_subjects(all_cells: Cells, entries: Ints, *, by_kurtosis: bool) -> _Summary:
    """The spread of subjects shows every error but that of what they share, such as the stimuli.

    With ``by_kurtosis``, stimuli count as only a few if a few have far the largest effects.
    """
    cells = all_cells[entries.ravel()]
    # A bias does not average out over subjects, so all of it goes.
    values = (cells.value - np.nan_to_num(cells.bias)).reshape(entries.shape)
    values[entries < 0] = np.nan
    used = np.isfinite(values)
    count = used.sum(axis=1)
    mean = np.where(count > 1, np.nansum(values, axis=1) / count, np.nan)
    weights = used / np.sqrt(count * (count - 1)).clip(1)[:, None]

    spread = _covariance(weights * np.nan_to_num(values - mean[:, None]))
    (of_stimuli, _), (of_neurons, within) = (
        _across_subjects(each, weights) for each in (cells.by_stimulus, cells.by_neuron)
    )
    n_units = (np.count_nonzero(cells.by_stimulus.any(axis=0)), cells.by_neuron.shape[1])
    freedoms = [count - 1.0, *(np.full(len(count), max(1.0, each - 1)) for each in n_units)]

    def error(variance: Callable[[Floats], Floats], freedoms: Sequence[Floats]) -> _Error:
        # A few subjects may agree by chance, but their neurons alone set a least margin.
        gain = (ndtri(0.975) / stdtrit(freedoms[0], 0.975)) ** 2 * freedoms[0] / (freedoms[0] + 1)
        own = np.fmax(variance(spread), gain * variance(within))
        return satterthwaite([own, variance(of_stimuli), variance(of_neurons)], freedoms)

    of_pairs = [np.minimum.outer(x, x) for x in freedoms]
    if by_kurtosis:
        shared = np.vecmat(weights, np.nan_to_num(cells.by_stimulus).reshape(*entries.shape, -1))
        squares = shared**2
        freedoms[1] = freedom_of(squares.sum(1), np.vecdot(squares, squares), freedoms[1] + 1)
        of_pairs[1] = _difference_error(shared)[1]
    of_values = error(lambda covariance: np.diagonal(covariance).clip(0), freedoms)
    of_differences = error(_of_differences, of_pairs)

    statuses = np.where(entries < 0, OK, cells.status.reshape(entries.shape))
    status = np.array(list(map(_of_mean, statuses, ~used & (entries >= 0), strict=True)), object)
    status[count < 2] = "fewer than 2 subjects have a value"
    more = {"subject_value": values, "n_subjects": count}
    plain = Spread(*of_values, bias=0 * mean, stretch=1 + 0 * mean, slack=0 * mean)
    return _Summary(mean, plain, of_differences, status, more)


def _of_mean(statuses: Array, left_out: Mask) -> str:
    """Return the status of a mean over subjects. Their spread gauges their own neurons' error."""
    if left_out.any():
        return f"a subject is left out: {statuses[left_out][0]}"
    return next((each for each in statuses if each != OK and each != _OWN_NEURONS), OK)


def _across_subjects(effects: Any, weights: Floats) -> tuple[Floats, Floats]:
    """Return the entries' weighted covariance: between different subjects, and within each."""
    size, cells = len(weights), np.arange(weights.size + 1)
    if not effects.shape[1]:
        return np.zeros((size, size)), np.zeros((size, size))
    summed = sparse.csr_array((weights.ravel(), cells[:-1], cells[:: weights.shape[1]]))

    def parts(values: Any) -> tuple[Floats, Floats]:
        within = _covariance((values * weights.reshape(-1, 1)).reshape(size, -1))
        return _covariance(summed @ values) - within, within

    if not np.isnan(effects.sum()):
        return parts(effects)
    effects = sparse.csr_array(effects)
    lost = effects.copy()
    lost.data, effects.data = np.isnan(effects.data).astype(float), np.nan_to_num(effects.data)
    # If only one subject cannot do without some unit, the spread of subjects shows that error.
    unknown = np.diagonal(parts(lost)[0]) > ROUNDING * np.diagonal(_covariance(weights))
    between, within = parts(effects)
    return np.where(unknown[:, None] | unknown, np.nan, between), within


def _covariance(effects: Any, others: Any = None) -> Floats:
    products: Any = effects @ (effects if others is None else others).T
    return np.asarray(products if isinstance(products, np.ndarray) else products.toarray())


def _of_differences(covariance: Floats) -> Floats:
    own = np.diagonal(covariance)
    variance: Floats = (np.add.outer(own, own) - 2 * covariance).clip(0)
    return variance


def _difference_error(effects: Any) -> tuple[Floats, Floats]:
    """Return the variance of each difference of two cells, and its degrees of freedom."""
    squares, units = effects * effects, (effects != 0).astype(float)
    even, odd = _covariance(squares), _covariance(squares * effects, effects)
    # Σ(a − b)⁴, multiplied out.
    fourth_powers = _of_differences(even) + 8 * even - 4 * (odd + odd.T)
    variance, in_both = _of_differences(_covariance(effects)), _covariance(units)
    return variance, freedom_of(variance, fourth_powers, _of_differences(in_both) + in_both)


def _tests(value: Floats, stderr: Floats, freedom: Floats, alpha: float) -> dict[str, Array]:
    difference = np.subtract.outer(value, value)
    np.fill_diagonal(stderr, 0)
    tied = abs(difference) <= _TIE * abs(value[:, None] + value)
    p = 2 * stdtr(freedom, -np.where(tied, 0, abs(difference) / stderr))
    adjusted, pairs = p.copy(), np.triu_indices(len(value), 1)
    adjusted[pairs] = adjusted.T[pairs] = holm(p[pairs])
    beaten = ((difference < 0) & (adjusted < alpha)).any(axis=1)
    return {
        "difference": difference,
        "difference_stderr": stderr + 0 * difference,
        "p_uncorrected": p,
        "p_value": adjusted,
        "best": ~beaten & np.isfinite(value),
    }


@np.errstate(all="ignore")
def ceilings(index: Ints, parts: Sequence[Array]) -> dict[str, Array]:
    """Return the noise ceilings, from the CKA of the cells (ceiling, subject, subject).

    The upper is the mean CKA of a subject with the mean of all subjects' normalised Gram matrices,
    and the lower that with the mean of the others'.
    """
    cells, found = Cells.joined(parts), np.empty((2, len(index)))
    bias = np.nan_to_num(cells.bias)
    for at, table in enumerate(index):
        used = (np.diagonal(table) >= 0) & np.isfinite(cells.value[np.diagonal(table)])
        pairs = table[np.ix_(used, used)]
        # Removing all of the jackknife's bias may overshoot, which only the lower can afford.
        lower, upper = (_filled((cells.unclipped - share * bias)[pairs]) for share in (1, 0.5))
        with_others, count = lower.sum(axis=1) - 1, used.sum()
        of_others = lower.sum() - 2 * with_others - 1
        found[:, at] = (
            np.sum(with_others / np.sqrt(of_others)) / count,
            np.sqrt(upper.sum()) / count,
        )
    return dict(zip(("ceiling_low", "ceiling_high"), found.clip(0, 1), strict=True))


def _filled(agreement: Floats) -> Floats:
    """Give two subjects with no stimuli in common the mean CKA of the other pairs."""
    np.fill_diagonal(agreement, np.nan)
    known = np.isfinite(agreement)
    filled = np.where(known, agreement, agreement[known].sum() / known.sum())
    np.fill_diagonal(filled, 1 if known.any() else np.nan)
    return filled
