"""Paired tests between the entries of a result, over one recording or over subjects.

A *cell* is one pair of populations in one batch. Two cells that share stimuli or neurons err
together, and the products of their effects say by how much.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import stdtr

from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.measures.errors.freedom import satterthwaite
from labeledsim.kernels.measures.errors.record import with_errors
from labeledsim.kernels.measures.intervals import interval, with_doubts
from labeledsim.kernels.p_values import holm
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints, SizedRecord

_TIE = 1e-5
"""Values that differ by less than this share may differ only by float32's rounding."""


@dataclass(frozen=True)
class Cells(SizedRecord):
    """Some cells, along the first axis of each field."""

    value: Floats
    unclipped: Floats
    status: Array
    bias: Floats
    unshared: Floats
    freedom: Floats
    """Of the stimuli's variance and of the neurons', along a last axis."""
    by_stimulus: Floats
    by_neuron: Any
    """A sparse matrix, with a column for each neuron of either side."""

    def __getitem__(self, index: Any) -> "Cells":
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
    of_neurons = [0 * value, *errors.variances[1:]], [1 + 0 * value, *errors.freedoms[1:]]
    freedom = np.stack([errors.stimulus_freedom, satterthwaite(*of_neurons)[1]], axis=-1)

    dense = [value, found["unclipped"], with_doubts(found), errors.bias, errors.unshared]
    flat = [x.reshape(value.size, *x.shape[3:]) for x in (*dense, freedom, errors.by_stimulus)]
    cells = Cells(*flat, by_neuron)  # type: ignore[call-arg]
    return {"cells": np.fromiter((cells[batch.ravel()] for batch in numbers), object)}


@np.errstate(all="ignore")
def contrast(name: str, alpha: float, index: Ints, parts: Sequence[Array]) -> dict[str, Array]:
    """Compare the cells that ``index`` lists as (contrast, entry) or (contrast, entry, subject).

    A subject that lacks an entry has -1 there.
    """
    cells, found = Cells.joined(parts), []
    for entries in steps(index, len(index)):
        summary = (_of_recording if entries.ndim == 1 else _of_subjects)(cells, entries)
        found.append(_tested(name, alpha, **summary))
    return {variable: np.stack([each[variable] for each in found]) for variable in found[0]}


def _of_recording(all_cells: Cells, entries: Ints) -> dict[str, Any]:
    cells = all_cells[entries]
    effects = cells.by_stimulus * np.sqrt(cells.unshared)[:, None], cells.by_neuron
    return {
        "value": cells.value,
        "status": cells.status,
        "bias": cells.bias,
        "covariances": list(map(_covariance, effects)),
        "freedoms": cells.freedom.T,
    }


def _of_subjects(all_cells: Cells, entries: Ints) -> dict[str, Any]:
    """The spread of subjects shows every error but that of what they share, such as the stimuli."""
    cells, (n_entries, n_subjects) = all_cells[entries.ravel()], entries.shape
    # A bias does not average out over subjects, so all of it goes.
    values = (cells.value - np.nan_to_num(cells.bias)).reshape(entries.shape)
    values[entries < 0] = np.nan
    used = np.isfinite(values)
    count = used.sum(axis=1)
    mean = np.where(count > 1, np.nansum(values, axis=1) / count, np.nan)
    weights = used / np.sqrt(count * (count - 1)).clip(1)[:, None]

    between = _covariance(weights * np.nan_to_num(values - mean[:, None]))
    shared = np.zeros((n_entries, n_entries))
    for effects in (sparse.csr_array(cells.by_stimulus), cells.by_neuron):
        effects.data[np.isnan(effects.data)] = 0  # The spread of subjects has that error too.
        each = [
            sparse.diags_array(weights[:, subject]) @ effects[subject::n_subjects]
            for subject in range(n_subjects)
        ]
        shared += _covariance(sum(each[1:], each[0])) - sum(map(_covariance, each))
    of_stimuli = np.sum(cells.freedom[:, 0].reshape(entries.shape), axis=1, where=used) / count

    doubted = used & (cells.status.reshape(entries.shape) != OK)
    status = cells.status.reshape(entries.shape)[np.arange(n_entries), doubted.argmax(axis=1)]
    status[~doubted.any(axis=1)] = OK
    status[count < 2] = "fewer than 2 subjects have a value"
    return {
        "value": mean,
        "status": status,
        "bias": 0 * mean,
        "covariances": [between, shared],
        "freedoms": [count - 1, of_stimuli],
        "subject_value": values,
        "n_subjects": count,
    }


def _covariance(effects: Any) -> Floats:
    products: Any = effects @ effects.T
    return np.asarray(products if isinstance(products, np.ndarray) else products.toarray())


def _tested(
    name: str,
    alpha: float,
    value: Floats,
    bias: Floats,
    covariances: Sequence[Floats],
    freedoms: Sequence[Floats],
    **more: Array,
) -> dict[str, Array]:
    variances = [np.diagonal(each) for each in covariances]
    of_values = satterthwaite([each.clip(0) for each in variances], freedoms)
    found = interval(name, value, bias, *of_values, alpha)._asdict()

    difference = np.subtract.outer(value, value)
    of_differences = [
        (np.add.outer(own, own) - 2 * each).clip(0)
        for own, each in zip(variances, covariances, strict=True)
    ]
    stderr, freedom = satterthwaite(of_differences, [np.minimum.outer(x, x) for x in freedoms])
    np.fill_diagonal(stderr, 0)
    tied = abs(difference) <= _TIE * abs(value[:, None] + value)
    p = 2 * stdtr(freedom, -np.where(tied, 0, abs(difference) / stderr))
    adjusted, pairs = p.copy(), np.triu_indices(len(value), 1)
    adjusted[pairs] = adjusted.T[pairs] = holm(p[pairs])
    beaten = ((difference < 0) & (adjusted < alpha)).any(axis=1)
    tests = {"difference": difference, "difference_stderr": stderr + 0 * difference}
    tests |= {"p_uncorrected": p, "p_value": adjusted, "best": ~beaten & np.isfinite(value)}
    return {"value": value} | found | tests | more


@np.errstate(all="ignore")
def ceilings(index: Ints, parts: Sequence[Array]) -> dict[str, Array]:
    """Return the noise ceilings, from the CKA of the cells (ceiling, subject, subject).

    The upper is the mean CKA of a subject with the mean of all subjects' normalised Gram matrices,
    and the lower that with the mean of the others'.
    """
    cells, found = Cells.joined(parts), np.full((2, len(index)), np.nan)
    unbiased = cells.unclipped - np.nan_to_num(cells.bias)
    for at, table in enumerate(index):
        used = (np.diagonal(table) >= 0) & np.isfinite(cells.value[np.diagonal(table)])
        agreement = unbiased[table[np.ix_(used, used)]]
        np.fill_diagonal(agreement, np.nan)
        if (known := np.isfinite(agreement)).any():
            # Two subjects may have no stimuli in common.
            agreement = np.where(known, agreement, agreement[known].mean())
            np.fill_diagonal(agreement, 1)
            with_others = agreement.sum(axis=1) - 1
            of_others = agreement.sum() - 2 * with_others - 1
            found[:, at] = np.mean(with_others / np.sqrt(of_others)), np.sqrt(agreement.mean())
    return dict(zip(("ceiling_low", "ceiling_high"), found.clip(0, 1), strict=True))
