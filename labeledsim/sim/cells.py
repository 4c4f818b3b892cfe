"""Measure every cell of a comparison with its errors, and keep track of which cell is where."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from labeledsim.engine import Job, Route, check_memory, encode, measure, terms_routes
from labeledsim.kernels.types import Ints
from labeledsim.model.comparison import Comparison
from labeledsim.model.intervals import describe_intervals
from labeledsim.model.labelling import Labelling, numbered
from labeledsim.model.neurons import by_column, numbers_along
from labeledsim.model.results import Field, Fields
from labeledsim.model.roles import Roles
from labeledsim.sim.encoding import describe_encoding, plan_encoding
from labeledsim.sim.forms import widest
from labeledsim.sim.per_group import split_pairs

CEILINGS = "ceiling_low", "ceiling_high"
_NUMBER = "neuron_number_"
_BYTES_PER_EFFECT = 48
"""As found, in its batch's record, joined to the others, and taken out for one contrast."""


class CellJob(NamedTuple):
    job: Job
    routes: list[Route]
    run: Callable[[Fields], Mapping[str, Any]]


class PlannedCells(NamedTuple):
    jobs: list[CellJob]
    places: Ints
    """Where each of ``numbered_cells`` lies among the cells of all the jobs."""

    def locate(self, numbers: xr.DataArray) -> Ints:
        """Return the places of some cells, and -1 for -1."""
        return np.where(numbers.values < 0, -1, self.places.ravel()[numbers.values])

    def run(self) -> list[Any]:
        """Return an array of ``Cells`` records for each job, perhaps lazy."""
        batches = (Labelling({"batch": each.job.n_batch}) for each in self.jobs)
        outputs = ({"cells": Field(each, object)} for each in batches)
        return [each.run(out)["cells"] for each, out in zip(self.jobs, outputs, strict=True)]


def check_all_fit(*planned: PlannedCells) -> None:
    if len(jobs := [(each.job, each.routes) for cells in planned for each in cells.jobs]) > 1:
        check_memory(jobs)


def numbered_cells(whole: Comparison) -> xr.DataArray:
    """Return a number for each (batch, x, other), with the labels of those."""
    labelling = whole.batch + whole.x + whole.other
    return xr.DataArray(numbered(labelling.sizes), labelling.coords.coords)


def describe_corrected_cells(*arguments: Any) -> Comparison:
    return describe_intervals(*arguments)[0]


def describe_whole(
    describe: Callable[..., Comparison],
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    block: Hashable | None,
) -> Comparison:
    """Describe all cells as one comparison, even if each pair of groups is to be measured apart."""
    missing = "drop_stimuli" if options["missing"] == "per_group" else options["missing"]
    whole = describe(x, other, {**options, "missing": missing}, block)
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
    if name == "predictivity":
        plan = partial(_plan_predictivity, block, n_neurons)
    return plan_jobs(plan, whole, x, other, options, only_own=name == "pr")


def plan_jobs(
    plan: Callable[[xr.DataArray, xr.DataArray | None, Mapping[str, Any]], CellJob],
    whole: Comparison,
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    *,
    only_own: bool = False,
) -> PlannedCells:
    """Plan one job, or one for each pair of groups; with ``only_own``, for each with itself."""
    shape = whole.job.n_batch, whole.job.n_populations[0], whole.job.n_populations[-1]
    if options["missing"] != "per_group":
        return PlannedCells([plan(x, other, options)], np.arange(prod(shape)))
    jobs, places, count = [], np.full(shape, -1), 0
    for part in split_pairs(x, other, options):
        if not only_own or part.group == part.group_other:
            jobs.append(plan(part.x, part.other, part.options))
            n_pairs = jobs[-1].job.n_populations[0], jobs[-1].job.n_populations[-1]
            # The pair is the part's first group of x and its last of other.
            numbers = count + np.arange(shape[0] * prod(n_pairs)).reshape(-1, *n_pairs)
            places[:, part.group, part.group_other] = numbers[:, 0, -1]
            count += numbers.size
    return PlannedCells(jobs, places)


def _numbered(
    x: xr.DataArray, whole: Comparison, side: int, first: int
) -> tuple[xr.DataArray, int]:
    """Number the neurons, which are the same ones all along any other dim, such as time."""
    if side in whole.job.grams:
        return x, first
    roles = whole.roles[side : 2 if len(whole.job.sides) == 1 else side + 1]
    dims = tuple(dim for dim in x.dims if any(_parts_neurons(dim, at) for at in roles))
    numbers = first + numbers_along(x, dims)
    return x.assign_coords({_NUMBER: numbers}), first + numbers.size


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
) -> CellJob:
    from labeledsim.kernels.measures.contrasts import find_cells  # SciPy is slow to load.

    comparison, corrections = describe_intervals(x, other, options, block)
    job, wanted = comparison.job, comparison.wanted
    assert wanted is not None
    n_pairs = job.n_populations[0] * job.n_populations[-1]
    effects = job.n_rows + sum(widest(job, side) for side in wanted.neurons)
    results = _BYTES_PER_EFFECT * effects * job.n_batch * n_pairs
    wanted = wanted._replace(
        delegates=wanted.delegates and delegates,
        # Jobs that keep different stimuli match their effects by row.
        rows_in_order=job.padded_rows or job.missing == "drop_stimuli",
        result_bytes=results,
    )
    arrays = [x, x if other is None else other][: len(job.sides)]
    neurons = [_numbers(array, job, side) for side, array in enumerate(arrays)]
    formulas = partial(find_cells, name, corrections, neurons, n_neurons)
    return CellJob(job, terms_routes(job, wanted), partial(measure, job, wanted, None, formulas))


def _plan_predictivity(
    block: Hashable | None,
    n_neurons: int,
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
) -> CellJob:
    from labeledsim.kernels.matrices.predictivity import cells

    comparison = describe_encoding(x, other, options, block)
    assert other is not None
    job, (routes, design) = comparison.job, plan_encoding(comparison, x, other, block)
    finish = partial(cells, design, _numbers(x, job, 0), n_neurons)
    return CellJob(job, routes, partial(encode, job, routes, finish))


def _numbers(x: xr.DataArray, job: Job, side: int) -> Ints:
    """Say which neuron each column of a side is."""
    return np.empty(0, int) if side in job.grams else by_column(x[_NUMBER].variable, x, job, side)
