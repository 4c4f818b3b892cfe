"""Measure every cell of a comparison with its errors, and keep track of which cell is where."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from labeledsim.engine import measure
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


class Measured(NamedTuple):
    parts: list[Any]
    """Arrays of ``Cells`` records, perhaps lazy."""
    places: Ints
    """Where each (batch, x, other) lies among all their cells."""


def describe_whole(
    x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any], block: Hashable | None
) -> Comparison:
    """Describe all cells as one comparison, even if each pair of groups is to be measured apart."""
    missing = "drop_stimuli" if options["missing"] == "per_group" else options["missing"]
    whole, _ = describe_intervals(x, other, {**options, "missing": missing}, block)
    return replace(whole, attrs=whole.attrs | {"missing": options["missing"]})


def measure_cells(
    name: str,
    whole: Comparison,
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    block: Hashable | None,
    *,
    delegates: bool = True,
) -> Measured:
    """Measure the cells of ``whole``. Without ``delegates``, every neuron is jackknifed."""
    x, n_neurons = _numbered(x, whole, 0, 0)
    if other is not None:
        other, n_neurons = _numbered(other, whole, 1, n_neurons)
    run = partial(_run, name, block, n_neurons, delegates)
    shape = whole.job.n_batch, whole.job.n_populations[0], whole.job.n_populations[-1]
    if options["missing"] != "per_group":
        return Measured([run(x, other, options)[0]], np.arange(prod(shape)).reshape(shape))
    parts, index, count = [], np.full(shape, -1), 0
    for part in split_pairs(x, other, options):
        if name != "pr" or part.group == part.group_other:
            cells, n_pairs = run(part.x, part.other, part.options)
            parts.append(cells)
            # The pair is the part's first group of x and its last of other.
            numbers = count + np.arange(shape[0] * prod(n_pairs)).reshape(-1, *n_pairs)
            index[:, part.group, part.group_other], count = numbers[:, 0, -1], numbers.max() + 1
    return Measured(parts, index)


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
    return dim in roles.feature or dim == roles.by


def _run(
    name: str,
    block: Hashable | None,
    n_neurons: int,
    delegates: bool,
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
) -> tuple[Any, tuple[int, int]]:
    from labeledsim.kernels.measures.contrasts import find_cells  # SciPy is slow to load.

    comparison, corrections = describe_intervals(x, other, options, block)
    job, wanted, neurons = comparison.job, comparison.wanted, []
    assert wanted is not None
    if job.padded_rows or job.missing == "drop_stimuli":
        # Effects are matched by row between jobs, so the rows must not be read in another order.
        job = replace(job, bundles=job.row_bundles)
    n_pairs = job.n_populations[0], job.n_populations[-1]
    effects = job.n_rows + sum(widest(job, side) for side in wanted.neurons)
    results = _BYTES_PER_EFFECT * effects * job.n_batch * prod(n_pairs)
    wanted = wanted._replace(delegates=wanted.delegates and delegates, result_bytes=results)
    for side, array in enumerate([x, x if other is None else other][: len(job.sides)]):
        numbers = np.empty(0, int)
        if side in job.sources:
            dims = [array.dims[axis] for axis in job.sources[side].axes.columns]
            spread = array[_NUMBER].variable.set_dims({dim: array.sizes[dim] for dim in dims})
            numbers = spread.transpose(*dims).values.ravel()
        neurons.append(numbers)
    routes = replace(comparison, job=job, wanted=wanted).routes
    formulas = partial(find_cells, name, corrections, neurons, n_neurons)
    outputs = {"cells": Field(Labelling({"batch": job.n_batch}), object)}
    return measure(job, routes, formulas, outputs)["cells"], n_pairs
