"""From labelled arrays and options to a job, and from its output back to labels."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from labeledsim.engine import (
    Job,
    Sides,
    Source,
    Wanted,
    find_device,
    find_resources,
)
from labeledsim.kernels.terms.sketch.probes import Probes
from labeledsim.kernels.types import Ints
from labeledsim.model.labelling import Labelling, number_groups, spread
from labeledsim.model.labels import Match, match, unique_labels
from labeledsim.model.options import overlaps, refuse_unused
from labeledsim.model.residuals import check_not_averaged, pools_residuals
from labeledsim.model.roles import (
    COMPONENT,
    NEURON,
    TRIAL,
    Roles,
    as_names,
    check_responses,
    find_roles,
    spell_out,
)
from labeledsim.model.searchlights import attrs_of, check_comparable, features_of, overlapping_side
from labeledsim.model.sides import (
    center_attr,
    gram_roles,
    gram_side,
    is_gram,
    is_rdm,
    response_side,
)
from labeledsim.model.trials import check_same_trials, warn_if_misnamed
from labeledsim.model.whitened import check_groups_apart

SIDES = ("x", "other")


@dataclass(frozen=True)
class Comparison:
    """A job, with the labels of its batches, its rows and each side's populations."""

    job: Job
    batch: Labelling
    x: Labelling
    other: Labelling
    attrs: dict[str, Any]
    _rows: Callable[[], Labelling]
    roles: tuple[Roles, ...]
    """Of the dims of x and, if results are for pairs, of those of other."""
    wanted: Wanted | None = None
    """Which details of the terms the measures need."""
    probes: Probes | None = None
    """Given if the terms are to be sketched."""

    @cached_property
    def rows(self) -> Labelling:
        return self._rows()

    def new_dim(self, name: str, labels: ArrayLike) -> Labelling:
        """Return the labelling of a dim that an analysis adds to the result."""
        if name in self.batch.names | self.x.names | self.other.names | self.rows.names:
            raise ValueError(
                f"{name!r} is the name of a dim of the result. Rename that of the input."
            )
        return Labelling.along(name, np.array(labels))

    def components(self, count: int, name: str = COMPONENT) -> Labelling:
        return self.new_dim(name, np.arange(1, count + 1))

    def require_neurons(self, user: str, sides: Sides = (0,)) -> None:
        """Refuse a Gram matrix on some sides, on behalf of a method or an option."""
        for side in sides:
            if side in self.job.grams:
                raise ValueError(
                    f"{user} needs the neurons of {SIDES[side]}, not a Gram matrix. "
                    "Pass the responses."
                )

    def row_groups(self, argument: str, name: Hashable) -> Ints:
        """Number the rows by a coordinate of x, or by one of the dims compared along."""
        rows = self.rows
        if not isinstance(name, Hashable) or name not in rows.names:
            raise ValueError(
                f"{argument}={name!r} must be a coordinate of x along {tuple(rows.sizes)}; "
                f"those are {sorted(map(str, rows.names))}."
            )
        labels = (
            rows.coords[name]
            if name in rows.coords
            else xr.DataArray(range(rows.sizes[name]), dims=[name])
        )
        numbers, _ = number_groups(labels, "stimuli")
        return spread(numbers, rows.sizes)


def describe(
    x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any], *, paired: bool
) -> Comparison:
    """Check and align one or two arrays, reading only their labels. ``options`` is complete."""
    if options["missing"] == "per_group":
        raise ValueError(
            "missing='per_group' makes a separate call for each pair of groups, which this method "
            "cannot do. Select one pair, and pass missing='drop_stimuli'."
        )
    arrays = [x] if other is None else [x, other]
    for array, side in zip(arrays, SIDES, strict=False):
        check_responses(array, side)
        if is_rdm(array) and not options["rdms"]:
            raise ValueError(
                f"{side} holds dissimilarities, which only rsa, linear cka with center='stimulus' "
                "and a contrast of those can take. Pass the responses, or their .sim.gram()."
            )
    if other is None and options["join"] != "exact":
        refuse_unused(options, ["join"], "a second array")
    dims = as_names(options["dim"])
    if pooled := pools_residuals(arrays, dims):
        # The engine takes the trials of each stimulus to be next to each other.
        options = {**options, "dim": tuple(sorted(dims, key=lambda dim: dim == TRIAL))}
    feature, by, lights = options["feature"], options["by"], None
    if overlaps(by):
        check_comparable(x, dims, alone=paired and other is None)
        feature, by, lights = features_of(by, feature), None, by
    if other is not None and isinstance(by, str) and _has(other, by) and not _has(x, by):
        raise ValueError(
            f"by={by!r} is not a coordinate or dim of x, but of other. Pass by_other={by!r}."
        )
    roles = [_roles(x, "x", options, feature, by)]
    if paired:
        roles.append(_other_roles(x, other, options))
        if other is None and roles[1] != roles[0]:
            arrays.append(x)

    batch = tuple(dim for dim in roles[0].extra if dim in roles[-1].extra)
    matches: list[dict[Any, Match]] = [{}, {}]
    for dim in (*roles[0].dim, *batch):
        if other is not None:
            matches[0][dim], matches[1][dim] = match(x, other, dim, options["join"])
            continue
        if dim in roles[0].dim:
            unique_labels(x, "x", dim)
        matches[0][dim] = matches[1][dim] = Match(None, x.sizes[dim])

    if other is not None and TRIAL in (*dims, *batch):
        check_same_trials({"x": x, "other": other})

    sides, labellings = [], []
    for array, side, role, matched in zip(arrays, SIDES, roles, matches, strict=False):
        check_not_averaged(array, side, role)
        check_groups_apart(array, side, role)
        warn_if_misnamed(array, side, role.extra)
        build = gram_side if is_gram(array, options["dim"]) else response_side
        source, labelling = build(array, side, role, batch, matched)
        if lights is not None and not sides and isinstance(source, Source):
            source, labelling = overlapping_side(x, role, lights, source, labelling)
        sides.append(source)
        labellings.append(labelling)
    lazy = any(side.lazy for side in sides)
    resources = find_resources(options["memory"], lazy=lazy)
    device = find_device(options["device"], lazy=lazy)
    pooled_trials = len(matches[0][TRIAL].listed()) if pooled else 0
    rules = options["center"], options["missing"], TRIAL in dims, pooled_trials
    job = Job(tuple(sides), resources, paired, *rules, device)

    shared = Labelling.of(x, batch).matched(matches[0])
    second = labellings[-1] if other is not None else labellings[-1].without_scalars()
    second = second.beside(shared.names | labellings[0].names) if paired else Labelling()
    return Comparison(
        job,
        shared,
        labellings[0].beside(shared.names),
        second,
        _attrs(options, roles) | attrs_of(lights),
        lambda: Labelling.of(x, roles[0].dim).matched(matches[0]),
        tuple(roles),
    )


def _has(x: xr.DataArray, name: str) -> bool:
    return name in x.coords or name in x.dims


def _roles(x: xr.DataArray, side: str, options: Mapping[str, Any], feature: Any, by: Any) -> Roles:
    if is_gram(x, options["dim"]):
        return gram_roles(x, side, options["dim"], feature, by, options["center"])
    return find_roles(x, side, options["dim"], feature, by)


def _other_roles(x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any]) -> Roles:
    feature, by = options["feature_other"], options["by_other"]
    if other is None:
        other, by = x, options["by"] if by is None else by
        feature = options["feature"] if feature is None else feature
    elif (
        feature is None
        and NEURON not in other.dims
        and set(as_names(options["feature"])) <= set(other.dims)
    ):
        feature = options["feature"]
    return _roles(other, "other", options, feature, by)


def _attrs(options: Mapping[str, Any], roles: list[Roles]) -> dict[str, Any]:
    """Record the options as plain text, which every file format can hold."""
    attrs = {"dim": spell_out(roles[0].dim), "center": center_attr(options["center"])}
    for role, suffix in zip(roles, ("", "_other"), strict=False):
        attrs[f"feature{suffix}"] = spell_out(role.feature)
        if role.by is not None:
            attrs[f"by{suffix}"] = spell_out(role.by)
    return (
        attrs | {"missing": options["missing"]} | ({"join": options["join"]} if roles[1:] else {})
    )
