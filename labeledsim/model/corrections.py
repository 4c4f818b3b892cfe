"""Check which corrections are asked for, and describe a comparison that can make them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from numbers import Real
from typing import Any, get_args

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.engine import Job, Wanted
from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.types import Floats
from labeledsim.model.comparison import SIDES, Comparison, describe
from labeledsim.model.complaints import NO_HALVES, SINGLE_REPEAT, reworded
from labeledsim.model.labelling import Labelling, spread
from labeledsim.model.options import (
    OF_THE_NEURON_CORRECTION,
    ONE_OF_MANY,
    Correction,
    Sampled,
    refuse_unused,
)
from labeledsim.model.roles import TRIAL, of_other
from labeledsim.model.sampling import SAMPLED_SIDES, find_sampled, is_captured
from labeledsim.model.sides import for_groups, is_rdm
from labeledsim.model.trials import check_same_trials, number_trials
from labeledsim.model.whitened import check_correctable

_SIZES = "population_size", "population_size_other"


def describe_corrected(
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    *,
    paired: bool,
    wanted: Wanted | None = None,
    auto: Sampled = "auto",
    among: Sequence[Correction] = get_args(Correction),
) -> tuple[Comparison, Corrections]:
    """Describe a comparison whose job gathers what the corrections need, and ``wanted`` too.

    ``auto`` is what ``sampled="auto"`` stands for, in a method that can sample only one side.
    A method that fixes its corrections passes ``correct=True``, and names them in ``among``.
    """
    comparison = describe(x, other, options, paired=paired)
    job = comparison.job
    repeated = [at for at, source in job.sources.items() if source.n_trials > 1]
    names = [at for at in _names(options["correct"], has_repeats=bool(repeated)) if at in among]
    if options["correct"] is True and _has_no_sample(x, other, options):
        names = [name for name in names if name != "neurons"]
    _check(job, names)
    if options["correct"] is True or "noise" in names:
        _check_no_averaged_gram(job, (x, other), "name the other corrections in correct")
    whose = _whose_sample(job, x, other, options["sampled"], auto) if "neurons" in names else None
    sampled = SAMPLED_SIDES[whose][: len(job.sides)] if whose else ()
    sizes = _sizes(comparison, sampled, options)
    if job.pooled_trials:
        wanted = wanted or Wanted()  # Even ``chance`` needs the diagonals.
    if not names and wanted is None:
        return comparison, Corrections(rdms=job.rdms)

    split = repeated if "noise" in names else []
    for at in sorted({*split, *sampled}):
        check_correctable(other if at and other is not None else x, SIDES[at])
    arrays = {SIDES[at]: other if at and other is not None else x for at in split}
    if other is not None:
        check_same_trials(arrays)
    sides = list(job.sides)
    for at, numbers in zip(split, number_trials(arrays), strict=True):
        source = job.sources[at]
        complain = reworded(source, for_groups(NO_HALVES, source.n_populations))
        sides[at] = replace(source, trial_numbers=numbers, complain=complain)
    if wanted or sampled or "stimuli" in names:
        wanted = wanted or Wanted()
        looked_at = {*sampled, *split} if wanted.influence else sampled
        wanted = wanted._replace(neurons=tuple(sorted(looked_at)))

    attrs = {"correct": ", ".join(names) or "none"}
    if whose:
        attrs["sampled"] = whose
    for name, size in zip(_SIZES, sizes, strict=True):
        if options[name] is not None and size is not None:
            attrs[name] = ", ".join(f"{each:.15g}" for each in size)
    job, attrs = replace(job, sides=tuple(sides)), comparison.attrs | attrs
    corrections = Corrections("stimuli" in names, sizes, other is None, job.rdms)
    return replace(comparison, job=job, attrs=attrs, wanted=wanted), corrections


def describe_crossvalidated(
    x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any], *, paired: bool
) -> Comparison:
    """Describe a comparison in which each side with repeats loses its trial noise."""
    comparison = describe(x, other, options, paired=paired)
    job, sides = comparison.job, list(comparison.job.sides)
    _check_no_averaged_gram(job, (x, other), "use metric='euclidean'")
    repeated = {at: side for at, side in job.sources.items() if side.n_trials > 1}
    if not repeated and not any(map(_is_crossvalidated, (x, other))):
        raise ValueError(
            f"metric='crossvalidated' needs a {TRIAL!r} dim with at least 2 repeats. "
            "Pass the single trials, or use metric='euclidean'."
        )
    for at, source in repeated.items():
        complain = reworded(source, for_groups(SINGLE_REPEAT, source.n_populations))
        # In float64, because the result is a small difference of two products.
        sides[at] = replace(source, crossvalidated=True, precise=True, complain=complain)
    return replace(comparison, job=replace(job, sides=tuple(sides)))


def _is_crossvalidated(x: xr.DataArray | None) -> bool:
    return x is not None and is_rdm(x) and x.attrs.get("metric") == "crossvalidated"


def _names(asked: tuple[str, ...] | bool | None, *, has_repeats: bool) -> list[str]:
    known = get_args(Correction)
    if not isinstance(asked, tuple):
        return [name for name in known if name != "noise" or has_repeats] if asked else []
    if "noise" in asked and not has_repeats:
        raise ValueError(
            f"correct='noise' needs a {TRIAL!r} dim with at least 2 repeats, which is not in dim. "
            "Pass the single trials, not their mean."
        )
    return [name for name in known if name in asked]


def _has_no_sample(x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any]) -> bool:
    """Whether the recording is dissimilarities, which have no neurons, and other is a model."""
    recorded = (
        other is not None and TRIAL in other.dims and not (is_captured(other) or is_rdm(other))
    )
    return is_rdm(x) and not recorded and options["sampled"] in (None, "auto")


def _check(job: Job, names: Sequence[str]) -> None:
    if names and job.center != "stimulus":
        raise ValueError(f"Corrections need center='stimulus'; got center={job.center!r}.")
    if "stimuli" in names and job.n_rows < 4:
        raise ValueError(
            f"correct='stimuli' needs at least 4 stimuli; there are {job.n_rows}. "
            "Leave it out of correct."
        )


def _check_no_averaged_gram(job: Job, arrays: Sequence[xr.DataArray | None], remedy: str) -> None:
    for side in job.grams:
        if (gram := arrays[side]) is not None and gram.attrs.get("n_trials", 1) > 1:
            raise ValueError(
                f"{SIDES[side]} is a Gram matrix of trial means, whose noise cannot be corrected. "
                f"Pass the responses, or {remedy}."
            )


def _whose_sample(
    job: Job, x: xr.DataArray, other: xr.DataArray | None, asked: Sampled | None, auto: Sampled
) -> Sampled:
    if other is None:
        return "both"
    chosen = auto if asked is None or asked == "auto" else asked
    return find_sampled({at: (x, other)[at] for at in job.sources}) if chosen == "auto" else chosen


def _sizes(
    comparison: Comparison, sampled: Sequence[int], options: Mapping[str, Any]
) -> tuple[Floats | None, Floats | None]:
    """Return the population sizes of the sampled sides."""
    if not sampled:
        refuse_unused(options, OF_THE_NEURON_CORRECTION, "'neurons' in correct")
        return None, None
    job = comparison.job
    for side, name in enumerate(_SIZES):
        if side in sampled:
            _check_sample(job, side, options)
        elif options[name] is not None:
            raise ValueError(_size_without_sample(job, side))
    if job.overlapping and not isinstance(options[_SIZES[0]], Real | None):
        raise TypeError("With searchlights, population_size is one number for all of them.")
    groups = Labelling() if job.overlapping else comparison.x
    ours, theirs = (
        _by_population(options[name], name, labelling) if side in sampled else None
        for side, name, labelling in zip((0, 1), _SIZES, (groups, comparison.other), strict=True)
    )
    return ours, ours if len(job.sides) == 1 else theirs


def _check_sample(job: Job, side: int, options: Mapping[str, Any]) -> None:
    if side in job.grams:
        kind = "dissimilarity" if job.grams[side].is_rdm else "Gram"
        raise ValueError(
            f"This needs the sampled neurons of {SIDES[side]}, which is a {kind} matrix. "
            "Pass the responses."
        )
    if job.sources[side].population_sizes.max() < 2 and not options.get(ONE_OF_MANY):
        raise ValueError(
            f"correct='neurons' needs at least 2 neurons in a population; {SIDES[side]} has 1."
        )


def _size_without_sample(job: Job, side: int) -> str:
    if len(job.sides) == 1:
        return (
            "population_size_other is for another sample of neurons. "
            "Both sides are the same groups."
        )
    return (
        f"{_SIZES[side]} is for {SIDES[side]}, but only {SIDES[1 - side]} is taken to be a sample "
        f"of neurons. Give its size as {_SIZES[1 - side]}=, or pass "
        f"sampled={('self', 'other')[side]!r} or sampled='both'."
    )


def _by_population(size: Any, argument: str, labelling: Labelling) -> Floats:
    dims = list(labelling.sizes)
    if isinstance(size, Mapping | pd.Series):
        if not dims:
            raise ValueError(
                f"{argument} is given by group, but there are none. Pass by=, or a number."
            )
        if any(isinstance(group, tuple) for group in dict(size)):
            raise ValueError(
                f"{argument} maps the labels of {dims[-1]!r} to sizes. For sizes that differ "
                f"along more of {dims}, pass a DataArray with those dims."
            )
        size = xr.DataArray(list(dict(size).values()), {dims[-1]: list(dict(size))}, dims[-1:])
    if isinstance(size, xr.DataArray):
        size = size.rename({dim: of_other(dim) for dim in size.dims if dim not in dims})
        for dim in size.dims:
            wanted = (
                labelling.coords[dim].values
                if dim in labelling.coords and dim in size.coords
                else None
            )
            if wanted is None or not np.isin(wanted, size[dim]).all():
                groups = {name: labelling.coords[name].values.tolist() for name in dims}
                raise ValueError(f"{argument} must have a labelled size for each of {groups}.")
            size = size.sel({dim: wanted})
        size = spread(size.variable, labelling.sizes)
    elif np.ndim(size):
        raise TypeError(f"{argument} must be a number, or map each group to one: {{'V1': 1e6}}.")
    sizes = np.full(prod(labelling.sizes.values()), np.inf if size is None else size)
    if sizes.dtype.kind not in "iuf" or not np.all(sizes >= 2):
        raise ValueError(f"{argument} must be a number of neurons, at least 2; got {size}.")
    return sizes.astype(float)
