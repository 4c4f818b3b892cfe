"""``missing="per_group"``: each pair of groups uses the stimuli that both have.

A job has one set of stimuli for all its groups. So the call is split into one for each pair, with
``missing="drop_stimuli"``, and the labelled results are joined.
"""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from inspect import signature
from itertools import product
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr

from labeledsim.engine import TooLittleMemoryError
from labeledsim.kernels.reasons import STATUS
from labeledsim.kernels.types import Ints
from labeledsim.model.comparison import Comparison, describe
from labeledsim.model.labelling import Labelling, coordinate_keys, number_combinations
from labeledsim.model.options import ONE_OF_MANY, CorrectedPairOptions, with_defaults
from labeledsim.model.results import FIRST_REASON, warn, warn_if_undefined
from labeledsim.model.roles import Roles
from labeledsim.model.sides import is_gram, is_rdm

Group = dict[Hashable, Ints]
"""Where a group lies, along each dim that it does not fill."""
_STACKED = "stacked_neurons"


class Part(NamedTuple):
    """The call for one pair of groups. It has all the rows of the whole call, in their order.

    The pair is the call's first group of x and its last group of other. With an ``other``, those
    are the only ones. Without, ``x`` holds both, so that a neuron in both is still one neuron.
    """

    group: int
    group_other: int
    x: xr.DataArray
    other: xr.DataArray | None
    options: dict[str, Any]


def split_pairs(
    x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any], *, paired: bool = True
) -> Iterator[Part]:
    """Yield a call for each pair of groups, as ``describe`` numbers them, other's changing fastest.

    Only labels are read. ``options`` may be complete, or as a user gave them; the parts keep any
    that are a method's own. If not ``paired``, there is a call for each group of ``x``.
    """
    return _parts(_describe_whole(x, other, options, paired), x, other, options)


def per_group[Function: Callable[..., Any]](function: Function) -> Function:
    """Give ``missing="per_group"`` to a function of ``x``, and perhaps ``other``.

    Every variable of its result then has the dims of the pair, since its stimuli depend on that.
    """
    paired = "other" in signature(function).parameters

    @wraps(function)
    def with_option(x: xr.DataArray, *args: Any, **options: Any) -> Any:
        if not isinstance(missing := options.get("missing"), str) or missing != "per_group":
            return function(x, *args, **options)
        if not paired:
            return _by_pair(
                lambda part: function(part.x, *args, **part.options), x, None, options, False
            )
        other, *rest = args or [options.pop("other", None)]
        return _by_pair(
            lambda part: function(part.x, part.other, *rest, **part.options),
            x,
            other,
            options,
            True,
        )

    return cast(Function, with_option)


def _by_pair(
    call: Callable[[Part], Any],
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    paired: bool,
) -> Any:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        whole = _describe_whole(x, other, options, paired)
        results = _call_all(call, _parts(whole, x, other, options))
    result = _joined(results, whole)
    _warn_once(caught, result)
    # A part records the sizes of its own groups only, and its features may have been stacked.
    sizes = {
        name: _sizes_by_group(results, whole, name)
        for name in ("population_size", "population_size_other")
        if name in result.attrs
    }
    features = {name: each for name, each in whole.attrs.items() if name.startswith("feature")}
    return result.assign_attrs(sizes | features, missing="per_group")


def _call_all(call: Callable[[Part], Any], parts: Iterator[Part]) -> list[Any]:
    """If a part does not fit in memory, raise the refusal that names enough for all."""

    def needed(part: Part) -> int:
        try:
            call(part._replace(options=part.options | {"memory": "1kB"}))
        except TooLittleMemoryError as refusal:
            return refusal.needed
        return 0

    results = []
    for part in parts:
        try:
            results.append(call(part))
        except TooLittleMemoryError:
            call(max([part, *parts], key=needed))
            raise
    return results


def _describe_whole(
    x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any], paired: bool
) -> Comparison:
    """Check the labels once, and learn the roles of the dims."""
    known = CorrectedPairOptions.__annotations__
    shared = {at: options[at] for at in known if at in options}
    chosen = with_defaults(shared, CorrectedPairOptions, rdms=True)
    # A metric may imply the centring, so it is for the parts to check that of a Gram matrix.
    for side in (x, other):
        if isinstance(side, xr.DataArray) and is_gram(side, chosen["dim"]) and not is_rdm(side):
            chosen["center"] = side.attrs.get("center")
    return describe(x, other, chosen | {"missing": "drop_stimuli"}, paired=paired)


def _parts(
    whole: Comparison, x: xr.DataArray, other: xr.DataArray | None, given: Mapping[str, Any]
) -> Iterator[Part]:
    if other is None:
        x, roles = _groups_along_one_dim(x, whole.roles)
    else:
        x, roles = _groups_along_one_dim(x, whole.roles[:1])
        other, roles[1:] = _groups_along_one_dim(other, whole.roles[1:])
    arrays = x, x if other is None else other
    options = {**given, "missing": "drop_stimuli"}
    groups: list[list[Group]] = [[{}], [{}]]
    for side, (array, role) in enumerate(zip(arrays, roles, strict=False)):
        groups[side] = _groups(array, role, whole.batch)
        if not is_gram(array, role.dim):
            options[("feature", "feature_other")[side]] = role.feature
    if other is None and whole.job.paired:
        x = _with_one_key_that_varies(x, roles, options)
    options[ONE_OF_MANY] = len(groups[0]) * len(groups[1]) > 1

    for (i, ours), (j, theirs) in product(enumerate(groups[0]), enumerate(groups[1])):
        if other is not None:
            yield Part(i, j, _select(x, ours), _select(other, theirs), dict(options))
        else:
            both = _union(x, ours, theirs) if whole.job.paired else ours
            yield Part(i, j, _select(x, both), None, dict(options))


def _groups_along_one_dim(
    x: xr.DataArray, roles: Sequence[Roles]
) -> tuple[xr.DataArray, list[Roles]]:
    """Stack the dims that the groups' coordinates span, so that each group can be selected."""
    coords = {key: x[key].variable for role in roles for key in coordinate_keys(x, role)}
    # The groups of an unlabelled dim are named by position, which selecting would change.
    x = x.assign_coords({name: each for name, each in coords.items() if name not in x.coords})
    spanned = [dim for dim in x.dims if any(dim in each.dims for each in coords.values())]
    if len(spanned) < 2:
        return x, list(roles)
    return x.stack({_STACKED: spanned}, create_index=False), [
        replace(role, feature=(*(dim for dim in role.feature if dim not in spanned), _STACKED))
        for role in roles
    ]


def _with_one_key_that_varies(
    x: xr.DataArray, roles: Sequence[Roles], options: Mapping[str, Any]
) -> xr.DataArray:
    """Renumber the groups of several keys, since a part with two of them lacks combinations."""
    if all(len(coordinate_keys(x, role)) < 2 for role in roles):
        return x
    size: Any = options.get("population_size")
    if roles[0] != roles[1] or np.ndim(size) or isinstance(size, Mapping):
        raise ValueError(
            "With several names in by= and no other, missing='per_group' takes no by_other= and "
            "only one population_size. Join the labels into one coordinate, and group by that."
        )
    *rest, last = keys = coordinate_keys(x, roles[0])
    numbers = number_combinations(x, keys)
    x = x.reset_index([dim for dim in numbers.dims if dim in x.xindexes])  # Keys may be its levels.
    return x.assign_coords(dict.fromkeys(rest, 0 * numbers) | {last: numbers})


def _groups(x: xr.DataArray, roles: Roles, batch: Labelling) -> list[Group]:
    """List a side's groups: one for each entry of the dims that it alone has, and of ``by``."""
    dims = [dim for dim in roles.extra if dim not in batch.sizes]
    keys = coordinate_keys(x, roles)
    dims += [key for key in roles.keys if key not in keys]
    choices = [[(dim, np.array([at])) for at in range(x.sizes[dim])] for dim in dims]
    if (numbers := number_combinations(x, keys)).dims:
        members = (np.flatnonzero(numbers.values == at) for at in range(numbers.values.max() + 1))
        choices.append([(numbers.dims[0], each) for each in members])
    return list(map(dict, product(*choices)))


def _union(x: xr.DataArray, ours: Group, theirs: Group) -> Group:
    """Join two groups of one array, so that it begins with ours and ends with theirs."""
    if len(dims := list(ours | theirs)) > 1:
        raise ValueError(
            f"With no other, missing='per_group' needs all groups to lie along one dim; these lie "
            f"along {dims}. Stack those dims, as in x.stack(unit={dims}), and pass feature='unit'."
        )
    both = {}
    for dim in dims:
        first, last = (group.get(dim, np.arange(x.sizes[dim])) for group in (ours, theirs))
        stretches = (
            np.setdiff1d(first, last),
            np.intersect1d(first, last),
            np.setdiff1d(last, first),
        )
        both[dim] = np.concatenate(stretches)
    return both


def _select(x: xr.DataArray, group: Group) -> xr.DataArray:
    """Use slices where they will do, since those copy nothing and keep chunks as they are."""
    return x.isel(
        {
            dim: slice(at[0], at[-1] + 1) if (np.diff(at) == 1).all() else at
            for dim, at in group.items()
        }
    )


def _joined(results: Sequence[Any], whole: Comparison) -> Any:
    """Lay out the pairs' results. A dim that is shorter for some pairs is padded with NaN."""
    pair = dict.fromkeys(whole.x.sizes, slice(1)) | dict.fromkeys(
        whole.other.sizes, slice(-1, None)
    )
    cells = [result.isel(pair) for result in results]
    if renumbered := len(whole.roles[0].keys) > 1:
        cells = [cell.drop_vars(list(pair), errors="ignore") for cell in cells]
    concat = partial(xr.concat, data_vars="all", coords="minimal", compat="override", join="outer")
    for dim, size in reversed([*whole.x.sizes.items(), *whole.other.sizes.items()]):
        cells = [concat(cells[at : at + size], dim) for at in range(0, len(cells), size)]
    joined = cells[0].transpose(*whole.batch.sizes, *pair, ...)
    if renumbered:
        joined = joined.assign_coords((whole.x + whole.other).coords.coords)
    if isinstance(joined, xr.Dataset) and (status := joined["status"].variable).chunks:
        # Joining forgets that this is text, and xarray would then compute it before saving.
        meta = np.empty((0,) * status.ndim, STATUS)
        joined["status"] = status.dims, status.data.map_blocks(np.asarray, meta=meta)
    return joined


def _sizes_by_group(results: Sequence[Any], whole: Comparison, name: str) -> str:
    n_others = prod(whole.other.sizes.values())
    if name == "population_size":
        return ", ".join(each.attrs[name].split(", ")[0] for each in results[::n_others])
    return ", ".join(each.attrs[name].split(", ")[-1] for each in results[:n_others])


def _warn_once(caught: Sequence[warnings.WarningMessage], result: Any) -> None:
    """Pass on each of the parts' warnings once, and one in all about their statuses."""
    distinct = {str(each.message): each.message for each in caught}
    reasons = [text.partition(FIRST_REASON)[2] for text in distinct if FIRST_REASON in text]
    for text, message in distinct.items():
        if not isinstance(message, RuntimeWarning):
            warnings.warn(message, stacklevel=1)
        elif FIRST_REASON not in text:
            warn(text)
    if isinstance(result, xr.Dataset):
        status = result["status"]
        warn_if_undefined(status.data, Labelling.of(status, status.dims))
    elif reasons and result.isnull().any():
        warn(f"Some results are NaN. {FIRST_REASON}{reasons[0]}")
