"""Check which corrections are asked for, and fit a comparison out for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.engine.job import Goal, Job, Wishes
from labeledsim.kernels.corrections import Corrections
from labeledsim.kernels.types import Floats, Ints
from labeledsim.model.comparison import SIDES, Comparison, describe
from labeledsim.model.complaints import SINGLE_REPEAT, reworded
from labeledsim.model.frames import Frame
from labeledsim.model.labels import labels_of
from labeledsim.model.options import Correction, check_choice
from labeledsim.model.roles import TRIAL, of_other

_UNCLEAR_TRIALS = (
    "The noise correction must know which trials the two sides recorded together, and their "
    "'trial' labels overlap only in part, or only one side has any. Give shared trials the same "
    "labels and separate sessions different ones, or drop both to match by position."
)


def describe_corrected(
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    goal: Goal,
    wishes: Wishes | None = None,
) -> tuple[Comparison, Corrections]:
    """Describe a comparison whose job gathers what the corrections need, and ``wishes`` too."""
    comparison = describe(x, other, options, goal)
    job = comparison.job
    repeated = [at for at, source in job.sources.items() if source.n_trials > 1]
    names = _names(options["correct"], has_repeats=bool(repeated))
    _check(job, names, options)
    if options["correct"] is True or "noise" in names:
        _check_no_averaged_gram(job, (x, other))
    sampled = []
    if "neurons" in names:
        both = other is None or options["sampled"] == "both"
        sampled = list(range(len(job.sides) if both else 1))
    sizes = _sizes(comparison, sampled, options, alone=other is None)
    if not names and wishes is None:
        return comparison, Corrections()

    split = repeated if "noise" in names else []
    sides = list(job.sides)
    for at, ranks in zip(
        split,
        _trial_ranks([(x, other)[at] if other is not None else x for at in split]),
        strict=True,
    ):
        sides[at] = replace(
            job.sources[at],
            trial_ranks=ranks,
            complain=reworded(job.sources[at], SINGLE_REPEAT),
        )
    if wishes or sampled or "stimuli" in names:
        wishes = wishes or Wishes()
        looked_at = {*sampled, *split} if wishes.influence else sampled
        wishes = wishes._replace(neurons=tuple(sorted(looked_at)))

    attrs = {"correct": ", ".join(names) or "none"}
    if sampled:
        attrs["sampled"] = "self" if sizes[1] is None else "both"
    for name, size in zip(("population_size", "population_size_other"), sizes, strict=True):
        if options[name] is not None and size is not None:
            attrs[name] = ", ".join(f"{each:.15g}" for each in size)
    job = replace(job, sides=tuple(sides), wishes=wishes)
    corrections = Corrections("stimuli" in names, sizes, same_neurons=other is None)
    return replace(comparison, job=job, attrs=comparison.attrs | attrs), corrections


def _names(correct: object, *, has_repeats: bool) -> list[str]:
    known = get_args(Correction)
    if correct is True:
        return [name for name in known if name != "noise" or has_repeats]
    if correct is None or correct is False:
        return []
    asked = (
        list(correct)
        if isinstance(correct, Iterable) and not isinstance(correct, str)
        else [correct]
    )
    for name in asked:
        check_choice("Each of correct", name, known)
    if "noise" in asked and not has_repeats:
        raise ValueError(
            f"correct='noise' needs a {TRIAL!r} dim with at least 2 repeats, which is not in dim. "
            "Pass the single trials, not their mean."
        )
    return [name for name in known if name in asked]


def _check(job: Job, names: Sequence[str], options: Mapping[str, Any]) -> None:
    if names and job.center != "stimulus":
        raise ValueError(f"Corrections need center='stimulus'; got center={job.center!r}.")
    if "stimuli" in names and job.n_rows < 4:
        raise ValueError(
            f"correct='stimuli' needs at least 4 stimuli; there are {job.n_rows}. "
            "Leave it out of correct."
        )


def _check_no_averaged_gram(job: Job, arrays: Sequence[xr.DataArray | None]) -> None:
    for side in job.stored:
        if (gram := arrays[side]) is not None and gram.attrs.get("n_trials", 1) > 1:
            raise ValueError(
                f"{SIDES[side]} is a Gram matrix of trial means, whose noise cannot be corrected. "
                "Pass the responses, or name the other corrections in correct."
            )


def _sizes(
    comparison: Comparison, sampled: Sequence[int], options: Mapping[str, Any], *, alone: bool
) -> tuple[Floats | None, Floats | None]:
    """Return the population sizes of the sampled sides."""
    job, given, given_other = (
        comparison.job,
        options["population_size"],
        options["population_size_other"],
    )
    if not sampled and (given is not None or given_other is not None):
        raise ValueError("A population size is used only with 'neurons' in correct. Add it there.")
    if given_other is not None and 1 not in sampled:
        remedy = "Both sides are the same groups" if alone else "Pass sampled='both' if it is one"
        raise ValueError(f"population_size_other is for another sample of neurons. {remedy}.")
    for side in sampled:
        if side in job.stored:
            raise ValueError(
                f"This needs the sampled neurons of {SIDES[side]}, which is a Gram matrix. "
                "Pass the responses."
            )
        if job.sources[side].population_sizes.max() < 2:
            raise ValueError(
                f"correct='neurons' needs at least 2 neurons in a population; {SIDES[side]} has 1."
            )
    if not sampled:
        return None, None
    ours = _by_population(given, "population_size", comparison.x)
    if len(job.sides) == 1:
        return ours, ours
    return ours, _by_population(
        given_other, "population_size_other", comparison.other
    ) if 1 in sampled else None


def _by_population(size: Any, argument: str, frame: Frame) -> Floats:
    dims = list(frame.sizes)
    if isinstance(size, Mapping | pd.Series):
        if not dims:
            raise ValueError(
                f"{argument} is given by group, but there are none. Pass by=, or a number."
            )
        size = xr.DataArray(list(dict(size).values()), {dims[-1]: list(dict(size))}, dims[-1:])
    if isinstance(size, xr.DataArray):
        size = size.rename({dim: of_other(dim) for dim in size.dims if dim not in dims})
        for dim in size.dims:
            wanted = (
                frame.coords[dim].values if dim in frame.coords and dim in size.coords else None
            )
            if wanted is None or not np.isin(wanted, size[dim]).all():
                groups = {name: frame.coords[name].values.tolist() for name in dims}
                raise ValueError(f"{argument} must have a labelled size for each of {groups}.")
            size = size.sel({dim: wanted})
        size = size.variable.set_dims(frame.sizes).transpose(*dims).values
    elif np.ndim(size):
        raise TypeError(f"{argument} must be a number, or map each group to one: {{'V1': 1e6}}.")
    sizes = np.broadcast_to(np.inf if size is None else size, list(frame.sizes.values())).ravel()
    if sizes.dtype.kind not in "iuf" or not np.all(sizes >= 2):
        raise ValueError(f"{argument} must be a number of neurons, at least 2; got {size}.")
    return sizes.astype(float)


def _trial_ranks(arrays: Sequence[xr.DataArray]) -> list[Ints]:
    """Rank the trials so that one that both sides recorded is in the same half for both."""
    labels = [_trial_labels(x) for x in arrays]
    if len(labels) == 2:
        one_labelled = (TRIAL in arrays[0].coords) != (TRIAL in arrays[1].coords)
        counted = all(np.array_equal(each, np.arange(len(each))) for each in labels)
        if one_labelled and not counted:
            raise ValueError(_UNCLEAR_TRIALS)
        ours, theirs = (set(each[pd.notna(each)]) for each in labels)
        if ours <= theirs or theirs <= ours:
            ranks, _ = pd.factorize(np.concatenate(labels), sort=True, use_na_sentinel=False)
            return [ranks[: len(labels[0])], ranks[len(labels[0]) :]]
        if ours & theirs:
            raise ValueError(_UNCLEAR_TRIALS)
    return [pd.factorize(each, sort=True, use_na_sentinel=False)[0] for each in labels]


def _trial_labels(x: xr.DataArray) -> np.ndarray:
    """Return the labels of the trials or, where they do not tell trials apart, their positions."""
    labels = labels_of(x, TRIAL)
    if labels is None or not labels[pd.notna(labels.to_numpy())].is_unique:
        return np.arange(x.sizes[TRIAL]).astype(object)
    return labels.to_numpy(object)
