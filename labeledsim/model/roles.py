"""Which dim of an array plays which role."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from math import isnan
from typing import Any

import xarray as xr

from labeledsim.model.options import Dims, refuse_overlapping

type Variable = xr.Variable[Any, Any, Any]

STIMULUS, TRIAL, NEURON = "stimulus", "trial", "neuron"
SEQUENCE, POSITION = "sequence", "position"
"""The levels that label a stimulus which is a token."""
COMPONENT, DRAW, SEARCHLIGHT = "component", "draw", "searchlight"
Names = tuple[Hashable, ...]


@dataclass(frozen=True)
class Roles:
    """The dims of one side. Each has exactly one role."""

    dim: Names
    trial: Names
    feature: Names
    extra: Names
    """Dims that the result keeps, apart from ``by``."""
    by: Hashable | None
    """A dim of its own or a coordinate on the features, or a tuple of several."""

    @property
    def keys(self) -> Names:
        """The names in ``by``."""
        return as_names(self.by)


def as_names(dims: Dims | None) -> Names:
    if dims is None:
        return ()
    return tuple(dims) if isinstance(dims, Iterable) and not isinstance(dims, str) else (dims,)


def spell_out(dims: Dims | None) -> str:
    """Spell some names as plain text, which every file format can hold."""
    return ", ".join(map(str, as_names(dims)))


def of_other(name: Hashable) -> str:
    """Return what the second side's dim, group or argument is called."""
    return f"{name}_other"


def of_neuron(name: Hashable) -> str:
    """Return what a coordinate of the neurons is called, if a result has a dim of its name."""
    return f"{name}_of_neuron"


def check_responses(x: object, side: str) -> None:
    if isinstance(x, xr.Dataset):
        raise TypeError(f"{side} is a Dataset; choose one of its variables: {list(x.data_vars)}.")
    if not isinstance(x, xr.DataArray):
        if hasattr(x, "dissimilarities"):
            raise TypeError(f"{side} must be an xarray DataArray. Convert it with ls.from_rdm.")
        raise TypeError(
            f"{side} must be an xarray DataArray, not {type(x).__name__}. "
            "Label it with ls.from_array(a, dims=('stimulus', 'neuron'))."
        )
    if x.dtype.kind not in "biuf":
        raise TypeError(
            f"{side} must hold real numbers; its dtype is {x.dtype}. Convert it with astype."
        )
    if isnan(x.size):
        raise ValueError(
            f"{side} has chunks of unknown size, as after a lazy mask. Compute the mask first."
        )
    if empty := [dim for dim, size in x.sizes.items() if size == 0]:
        raise ValueError(f"{side} is empty along {empty[0]!r}. Check the selection that made it.")


def find_roles(
    x: xr.DataArray, side: str, dim: Dims, feature: Dims | None, by: Hashable | None
) -> Roles:
    """Assign the roles, where ``side`` is "x" or "other"."""
    suffix = "" if side == "x" else "_other"
    shared, features = as_names(dim), as_names(feature)
    if not shared:
        raise ValueError("dim must name at least one dim, such as dim='stimulus'.")
    _check_dims(x, side, "dim", shared)
    _check_dims(x, side, f"feature{suffix}", features)
    if both := [name for name in features if name in shared]:
        raise ValueError(f"{both[0]!r} is in both dim and feature{suffix}; it can be only one.")
    keys = _checked_keys(x, side, f"by{suffix}", by)

    taken = {*shared, *features, *keys}
    trial = (TRIAL,) if TRIAL in x.dims and TRIAL not in taken else ()
    rest = tuple(name for name in x.dims if name not in taken and name not in trial)
    if not features:
        if NEURON not in rest and len(rest) > 1:
            raise ValueError(
                f"{side} has no {NEURON!r} dim, and any of {rest} could be the population. "
                f"Name it, as in feature{suffix}={rest[-1]!r}, or flatten them all with "
                f"feature{suffix}={rest}."
            )
        features = (NEURON,) if NEURON in rest else rest
    for key in keys:
        if key in shared or (key not in x.dims and set(x[key].dims) - set(features)):
            raise ValueError(
                f"by{suffix}={key!r} must label the neurons, {features}, but it varies along "
                f"{x[key].dims}. To split along those, use groupby or sel first."
            )
    by = keys if len(keys) > 1 else next(iter(keys), None)
    in_stored_order = tuple(name for name in x.dims if name in features)
    return Roles(shared, trial, in_stored_order, tuple(d for d in rest if d not in features), by)


def _check_dims(x: xr.DataArray, side: str, argument: str, names: Names) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"{argument}={names} names a dim twice.")
    if absent := [name for name in names if name not in x.dims]:
        raise ValueError(
            f"{side} has no dim {absent[0]!r}; its dims are {x.dims}. "
            f"Choose among them with {argument}=, or rename one."
        )


def _checked_keys(x: xr.DataArray, side: str, argument: str, by: object) -> Names:
    refuse_overlapping(by, argument)
    keys = tuple(by) if isinstance(by, list | tuple) else () if by is None else (by,)
    names = list(dict.fromkeys([*x.coords, *x.dims]))
    for key in keys:
        if isinstance(key, xr.DataArray) or not isinstance(key, Hashable):
            raise TypeError(
                f"{argument} must be one name or several, not a {type(key).__name__}. Put the "
                "labels in a coordinate with assign_coords, and pass its name."
            )
        if key not in names:
            raise ValueError(
                f"{argument}={key!r} is not a coordinate or dim of {side}, which has {names}."
            )
    if len(set(keys)) < len(keys):
        raise ValueError(f"{argument}={keys} has a name twice.")
    return keys
