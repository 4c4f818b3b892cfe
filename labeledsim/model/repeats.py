"""A recording with its trials kept apart, for analyses that take one neuron at a time."""

from collections.abc import Hashable
from dataclasses import dataclass

import xarray as xr

from labeledsim.engine.job import Job, KernelNeeds
from labeledsim.engine.resources import find_resources
from labeledsim.model.complaints import INFINITE
from labeledsim.model.frames import Frame
from labeledsim.model.labels import Match, unique_labels
from labeledsim.model.options import Dims
from labeledsim.model.roles import STIMULUS, TRIAL, as_names, check_responses, find_roles
from labeledsim.model.sides import response_side


@dataclass(frozen=True)
class Repeats:
    """A job whose rows are stimulus × trial, in that order, with the frames of its parts."""

    job: Job
    stimuli: Frame
    """Has no dims if the array has no ``stimulus`` dim, which counts as one stimulus."""
    trials: Frame
    neurons: Frame
    """The job's columns: every other dim, so that each neuron counts once in each time bin."""
    populations: Frame


def describe_repeats(
    x: xr.DataArray,
    needs: KernelNeeds,
    *,
    dim: Dims = STIMULUS,
    feature: Dims | None = None,
    by: Hashable | None = None,
    memory: int | str | None = None,
) -> Repeats:
    """Check a recording with trials, reading only its labels."""
    check_responses(x, "x")
    if TRIAL not in x.dims:
        raise ValueError(
            f"x has no {TRIAL!r} dim, only {x.dims}. Rename the dim of the repeats or, if each "
            "row is one presentation, use ls.to_trials."
        )
    stimuli = () if dim == STIMULUS and STIMULUS not in x.dims else as_names(dim)
    roles = find_roles(x, "x", (*stimuli, TRIAL), feature, by)
    for name in stimuli:
        unique_labels(x, "x", name)
    matches = {name: Match(None, x.sizes[name]) for name in roles.dim}
    source, populations = response_side(x, "x", roles, (), matches, INFINITE)
    resources = find_resources(memory, lazy=source.lazy)
    job = Job((source,), "neurons", None, "raise", False, resources, needs)
    neurons = Frame.of(x, tuple(name for name in x.dims if name not in roles.dim), scalars=True)
    return Repeats(job, Frame.of(x, stimuli), Frame.of(x, (TRIAL,)), neurons, populations)
