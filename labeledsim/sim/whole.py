"""Run an analysis of whole matrices on a comparison, and label what it returns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from labeledsim.engine.job import Job, Sides, Whole
from labeledsim.engine.routes.matrices import Analysis, Level, Slot, analyse
from labeledsim.kernels.measures.formulas import STATUS
from labeledsim.kernels.types import Ints
from labeledsim.model.comparison import Comparison
from labeledsim.model.frames import Frame
from labeledsim.model.results import Field, labelled, outputs, warn_if_undefined

_NO_DIMS = Frame()


class Variable(NamedTuple):
    """A result: whom it belongs to, and its own dims."""

    dims: Frame = _NO_DIMS
    level: Level = "pair"
    dtype: DTypeLike = np.float64


def evaluate_whole(
    comparison: Comparison,
    analysis: Analysis,
    whole: Whole,
    variables: Mapping[str, Variable],
    attrs: Mapping[str, Any],
    *,
    precise: bool = True,
    folds: Ints | None = None,
) -> xr.Dataset:
    """Return the variables and ``status``. If ``precise``, everything is multiplied in float64."""
    frames = {"x": comparison.x, "other": comparison.other, "pair": comparison.x + comparison.other}
    variables = {"status": Variable(dtype=STATUS)} | dict(variables)
    fields = {
        name: Field(comparison.batch + frames[level] + dims, dtype)
        for name, (dims, level, dtype) in variables.items()
    }
    fields["status"] = fields.pop("status")
    everything = reduce(add, (field.frame for field in fields.values()))
    wanted = outputs(fields, everything)
    size = sum(prod(shape) * np.dtype(dtype).itemsize for shape, dtype in wanted.values())
    job = replace(
        comparison.job, whole=whole._replace(result=size // comparison.job.n_batch), wishes=None
    )
    slots = {
        name: Slot(level, tuple(dims.sizes.values()), dtype)
        for name, (dims, level, dtype) in variables.items()
    }
    arrays = analyse(job.in_float64() if precise else job, analysis, slots, wanted, folds)
    warn_if_undefined(arrays["status"], fields["status"].frame)
    return labelled(arrays, fields, everything, {**attrs, **comparison.attrs})


def only(result: xr.Dataset, name: str) -> xr.DataArray:
    return result[name].assign_attrs(result.attrs)


def smaller_forms(job: Job, held: Sides = (), copies: int = 4) -> Whole:
    """Hold each side as data or as Gram matrices, whichever is smaller; ``held`` always as data.

    An analysis works on ``copies`` of the smaller square matrix of each side, and keeps one for
    each population.
    """
    widths = [widest(job, side) for side in range(len(job.sides))]
    held = tuple(
        at
        for at, side in job.sources.items()
        if at in held or side.shape[2] < job.n_rows * side.n_populations
    )
    as_grams = len(held) < len(job.sides)
    squares = [
        job.n_rows * (job.n_rows if as_grams else min(job.n_rows, width)) for width in widths
    ]
    kept = sum(square * count for square, count in zip(squares, job.n_populations, strict=True))
    return Whole(held, workspace=8 * (2 * kept + copies * max(squares)))


def gram_forms(job: Job) -> Whole:
    """Hold Gram matrices, with room for a derived matrix beside each."""
    return Whole(workspace=8 * job.n_rows**2 * (sum(job.n_populations) + 3))


def product_forms(job: Job, folds: int = 1) -> Whole:
    """Stream the neuron × neuron products of both sides."""
    joint = widest(job, 0) + widest(job, len(job.sides) - 1)
    return Whole(folds=folds, workspace=8 * joint**2 * (folds + 5))


def either_forms(job: Job) -> Whole:
    """Choose the forms for an analysis that needs nothing by stimulus."""
    tall = not job.stored and sum(side.shape[2] for side in job.sides) <= job.n_rows
    return product_forms(job) if tall else smaller_forms(job)


def widest(job: Job, side: int) -> int:
    """Return the most neurons that one population can have; for a Gram matrix, its size."""
    return int(job.sources[side].population_sizes.max()) if side in job.sources else job.n_rows
