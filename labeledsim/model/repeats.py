"""A recording with its trials kept apart, for analyses that take one neuron at a time."""

from collections.abc import Hashable
from dataclasses import dataclass
from math import ceil

import xarray as xr

from labeledsim.engine import Job, Neuronwise, find_resources
from labeledsim.model.complaints import INFINITE
from labeledsim.model.labelling import Labelling
from labeledsim.model.labels import Match, unique_labels
from labeledsim.model.options import Dims
from labeledsim.model.roles import STIMULUS, TRIAL, Roles, as_names, check_responses, find_roles
from labeledsim.model.sides import response_side

_COPIES_OF_A_BLOCK = 8


@dataclass(frozen=True)
class Repeats:
    """A job whose rows are stimulus × trial, in that order, with the labellings of its parts."""

    job: Job
    block_values: int
    stimuli: Labelling
    """Has no dims if the array has no ``stimulus`` dim, which counts as one stimulus."""
    trials: Labelling
    neurons: Labelling
    """The job's columns: every other dim, so that each neuron counts once in each time bin."""
    populations: Labelling
    roles: Roles

    def needing(
        self, *, per_sample: int = 0, summed: int = 0, held: int = 0, remedy: str | None = None
    ) -> Neuronwise:
        """Return the job, with the bytes that its kernel takes beyond a few copies of a block.

        ``per_sample`` is for each neuron and stimulus of a block.
        """
        per_value = _COPIES_OF_A_BLOCK * 8 + ceil(per_sample / self.trials.sizes[TRIAL])
        needs = Neuronwise(self.job, self.block_values, per_value, summed, held)
        return needs._replace(remedy=remedy) if remedy else needs


def describe_repeats(
    x: xr.DataArray,
    block_values: int,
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
    job = Job((source,), resources)
    neurons = Labelling.of(x, tuple(name for name in x.dims if name not in roles.dim), scalars=True)
    rows = Labelling.of(x, stimuli), Labelling.of(x, (TRIAL,))
    return Repeats(job, block_values, *rows, neurons, populations, roles)
