"""Group a recording by subject, and perhaps by something else within each subject."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from labeledsim.model.labelling import number_combinations, number_groups
from labeledsim.model.roles import NEURON, TRIAL, as_names, check_responses, find_roles, of_other
from labeledsim.model.sides import N_NEURONS, is_gram

_BOTH = "subject_and_group"


class Subjects(NamedTuple):
    """A recording and its options, such that each group lies within one subject."""

    x: xr.DataArray
    options: dict[str, Any]
    table: xr.DataArray
    """The number of each group, over ``by`` if there is one and then the subject; -1 for none."""

    def lay_out(self, index: xr.DataArray, *, both_sides: bool = False) -> xr.DataArray:
        """Give cells the table's dims instead of that of the groups. An absent one becomes -1."""
        dim, table = self.options["by"], self.table
        picks = {dim: table}
        if both_sides:
            picks[of_other(dim)] = table.rename({at: of_other(at) for at in table.dims[:-1]})
        return take(index, picks)

    def with_each_other(self, index: xr.DataArray) -> xr.DataArray:
        """Lay out the cells that pair two subjects within one group."""
        dim, subject = self.options["by"], self.table.dims[-1]
        return take(
            index, {dim: self.table, of_other(dim): self.table.rename({subject: of_other(subject)})}
        )


def take(index: xr.DataArray, picks: Mapping[Hashable, xr.DataArray]) -> xr.DataArray:
    stale = [name for name, coord in index.coords.items() if set(coord.dims) & set(picks)]
    taken = index.drop_vars(stale).isel(picks)
    for pick in picks.values():
        taken = taken.where(pick >= 0, -1)
    return taken


def by_subject(x: xr.DataArray, subject: Hashable, options: Mapping[str, Any]) -> Subjects:
    check_responses(x, "x")
    rows = {*as_names(options["dim"]), *map(of_other, as_names(options["dim"])), TRIAL}
    known = [
        at for at in dict.fromkeys([*x.coords, *x.dims]) if x[at].dims and not rows & {*x[at].dims}
    ]
    if not isinstance(subject, Hashable) or subject not in known:
        raise ValueError(
            f"subject={subject!r} must be a coordinate on the neurons of x, or a dim: "
            f"one of {known}."
        )
    if subject in (by := as_names(options["by"])):
        raise ValueError(f"by and subject are both {subject!r}. Leave it out of by=.")
    keys = [*by, subject]
    if is_gram(x, options["dim"]):
        return _of_stack(x, keys, options)
    feature = options["feature"]
    if feature is None and NEURON in x.dims:
        feature = NEURON
    roles = [find_roles(x, "x", options["dim"], feature, key) for key in keys]
    labels = [number_groups(x[key])[1] for key in keys]
    _check_several(subject, len(labels[-1]))
    coords = dict(zip(keys, labels, strict=True))
    if not by:
        return Subjects(
            x, {**options, "by": subject}, xr.DataArray(range(len(labels[0])), coords, keys)
        )

    if np.ndim(options["population_size"]) or isinstance(options["population_size"], Mapping):
        raise ValueError("With both by= and subject=, population_size must be one number.")
    shape, codes = list(map(len, labels)), number_combinations(x, tuple(keys))
    features = tuple(dim for dim in x.dims if dim in (*roles[0].feature, *codes.dims))
    x = x.assign_coords({_BOTH: codes})
    table = np.full(prod(shape), -1)
    present = number_groups(x[_BOTH])[1]
    table[present] = np.arange(len(present))
    chosen = {**options, "by": _BOTH, "feature": features}
    return Subjects(x, chosen, xr.DataArray(table.reshape(shape), coords, keys))


def _of_stack(x: xr.DataArray, keys: list[Hashable], options: Mapping[str, Any]) -> Subjects:
    """Take a stack of Gram or dissimilarity matrices, with one for each subject and group."""
    for key in keys:
        if key not in x.dims and (key not in x.coords or x[key].ndim != 1):
            raise ValueError(f"{key!r} must be a dim of the stack of matrices, {x.dims}.")
        if len(number_groups(x[key], "matrices")[1]) < x[key].size:
            raise ValueError(
                f"Several matrices have the same {key!r}, and they are not independent. Average "
                f"them first, as with x.groupby({key!r}).mean()."
            )
        x = x if key in x.dims else x.swap_dims({x[key].dims[0]: key})
    _check_several(keys[-1], x.sizes[keys[-1]])
    shape = [x.sizes[key] for key in keys]
    numbers = np.arange(prod(shape)).reshape(shape)
    table = xr.DataArray(numbers, {key: x[key].values for key in keys}, keys)
    if len(keys) == 1:
        return Subjects(x, {**options, "by": keys[0]}, table)
    stale = [name for name, coord in x.coords.items() if set(coord.dims) & set(keys)]
    x = x.drop_vars(set(stale) - {N_NEURONS}).stack({_BOTH: keys}, create_index=False)
    return Subjects(x, {**options, "by": _BOTH}, table)


def _check_several(subject: Hashable, count: int) -> None:
    if count < 2:
        raise ValueError(f"subject={subject!r} has only one value. Leave out subject=.")
