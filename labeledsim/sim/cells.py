"""Measure every cell of a comparison with its errors, and keep track of which cell is where."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from labeledsim.engine import Job, Measure, Route, check_memory, measure
from labeledsim.kernels.types import Ints
from labeledsim.model.comparison import Comparison
from labeledsim.model.intervals import describe_intervals
from labeledsim.model.labelling import Labelling
from labeledsim.model.results import Field
from labeledsim.model.roles import Roles
from labeledsim.sim.forms import widest
from labeledsim.sim.per_group import split_pairs

_NUMBER = "neuron_number_"
_BYTES_PER_EFFECT = 48
"""As found, in its batch's record, joined to the others, and taken out for one contrast."""


class _CellJob(NamedTuple):
    job: Job
    routes: list[Route]
    formulas: Measure


class PlannedCells(NamedTuple):
    jobs: list[_CellJob]
    places: Ints
    """Where each of ``numbered_cells`` lies among the cells of all the jobs."""

    def locate(self, numbers: xr.DataArray) -> Ints:
        """Return the places of some cells, and -1 for -1."""
        return np.where(numbers.values < 0, -1, self.places.ravel()[numbers.values])

    def run(self) -> list[Any]:
        """Return an array of ``Cells`` records for each job, perhaps lazy."""
        return [
            measure(*each, {"cells": Field(Labelling({"batch": each.job.n_batch}), object)})[
                "cells"
            ]
            for each in self.jobs
        ]


def check_all_fit(*planned: PlannedCells) -> None:
    if len(jobs := [(each.job, each.routes) for cells in planned for each in cells.jobs]) > 1:
        check_memory(jobs)


def numbered_cells(whole: Comparison) -> xr.DataArray:
    """Return a number for each (batch, x, other), with the labels of those."""
    labelling = whole.batch + whole.x + whole.other
    shape, dims = list(labelling.sizes.values()), list(labelling.sizes)
    return xr.DataArray(np.arange(prod(shape)).reshape(shape), labelling.coords.coords, dims)


def describe_whole(
    x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any], block: Hashable | None
) -> Comparison:
    """Describe all cells as one comparison, even if each pair of groups is to be measured apart."""
    missing = "drop_stimuli" if options["missing"] == "per_group" else options["missing"]
    whole, _ = describe_intervals(x, other, {**options, "missing": missing}, block)
    return replace(whole, attrs=whole.attrs | {"missing": options["missing"]})


def plan_cells(
    name: str,
    whole: Comparison,
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    block: Hashable | None,
    *,
    delegates: bool = True,
) -> PlannedCells:
    """Plan the cells of ``whole``. Without ``delegates``, every neuron is jackknifed."""
    x, n_neurons = _numbered(x, whole, 0, 0)
    if other is not None:
        other, n_neurons = _numbered(other, whole, 1, n_neurons)
    # Separate jobs would choose different delegates, whose effects could not be paired.
    delegates = delegates and options["missing"] != "per_group"
    plan = partial(_plan, name, block, n_neurons, delegates)
    shape = whole.job.n_batch, whole.job.n_populations[0], whole.job.n_populations[-1]
    if options["missing"] != "per_group":
        return PlannedCells([plan(x, other, options)], np.arange(prod(shape)))
    jobs, places, count = [], np.full(shape, -1), 0
    for part in split_pairs(x, other, options):
        if name != "pr" or part.group == part.group_other:
            jobs.append(plan(part.x, part.other, part.options))
            n_pairs = jobs[-1].job.n_populations[0], jobs[-1].job.n_populations[-1]
            # The pair is the part's first group of x and its last of other.
            numbers = count + np.arange(shape[0] * prod(n_pairs)).reshape(-1, *n_pairs)
            places[:, part.group, part.group_other], count = numbers[:, 0, -1], numbers.max() + 1
    return PlannedCells(jobs, places)


def _numbered(
    x: xr.DataArray, whole: Comparison, side: int, first: int
) -> tuple[xr.DataArray, int]:
    """Number the neurons, which are the same ones all along any other dim, such as time."""
    if side in whole.job.grams:
        return x, first
    roles = whole.roles[side : 2 if len(whole.job.sides) == 1 else side + 1]
    sizes = {dim: x.sizes[dim] for dim in x.dims if any(_parts_neurons(dim, at) for at in roles)}
    numbers = first + np.arange(prod(sizes.values())).reshape(list(sizes.values()))
    return x.assign_coords({_NUMBER: (tuple(sizes), numbers)}), first + numbers.size


def _parts_neurons(dim: Hashable, roles: Roles) -> bool:
    return dim in roles.feature or dim in roles.keys


def _plan(
    name: str,
    block: Hashable | None,
    n_neurons: int,
    delegates: bool,
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
) -> _CellJob:
    from labeledsim.kernels.measures.contrasts import find_cells  # SciPy is slow to load.

    comparison, corrections = describe_intervals(x, other, options, block)
    job, wanted, neurons = comparison.job, comparison.wanted, []
    assert wanted is not None
    n_pairs = job.n_populations[0] * job.n_populations[-1]
    effects = job.n_rows + sum(widest(job, side) for side in wanted.neurons)
    results = _BYTES_PER_EFFECT * effects * job.n_batch * n_pairs
    wanted = wanted._replace(delegates=wanted.delegates and delegates, result_bytes=results)
    for side, array in enumerate([x, x if other is None else other][: len(job.sides)]):
        numbers = np.empty(0, int)
        if side in job.sources:
            dims = [array.dims[axis] for axis in job.sources[side].axes.columns]
            spread = array[_NUMBER].variable.set_dims({dim: array.sizes[dim] for dim in dims})
            numbers = spread.transpose(*dims).values.ravel()
        neurons.append(numbers)
    routes = replace(comparison, wanted=wanted).routes
    if job.padded_rows or job.missing == "drop_stimuli":  # Effects are matched by row between jobs.
        routes = [replace(at, access=at.access._replace(rows_in_order=True)) for at in routes]
    return _CellJob(job, routes, partial(find_cells, name, corrections, neurons, n_neurons))
