"""The mark on responses whose neurons were mixed by whitening, and what that rules out."""

from collections.abc import Hashable
from math import prod
from typing import Any

import pandas as pd
import xarray as xr

from labeledsim.model.roles import NEURON, Roles, listed

METHOD = "whitened"
"""An attribute, because those survive selection, arithmetic and saving."""
_BY, _SIZE = "whitened_by", "whitened_neurons"


def marked(x: xr.DataArray, method: str, roles: Roles, *, held_out: bool) -> dict[Any, Any]:
    """Return the attrs of ``x`` once it is whitened."""
    attrs = {name: value for name, value in x.attrs.items() if name != "units"}
    if is_mixed(x):  # Whitening again does not undo it.
        return attrs
    attrs |= {METHOD: method, "held_out": int(held_out)}
    if method == "shrinkage":
        attrs |= {_SIZE: _n_neurons(x, roles)} | ({_BY: listed(roles.by)} if roles.keys else {})
    return attrs


def _n_neurons(x: xr.DataArray, roles: Roles) -> int:
    return prod(x.sizes[dim] for dim in roles.feature)


def is_mixed(x: xr.DataArray) -> bool:
    return str(x.attrs.get(METHOD)) == "shrinkage"


def check_correctable(x: xr.DataArray, side: str) -> None:
    if is_mixed(x):
        raise ValueError(
            f"{side} was whitened with method='shrinkage', which makes its neurons and its trials "
            "depend on each other. The corrections for neurons and noise would then be wrong. "
            "Whiten with method='diagonal', or not at all, or use metric='crossvalidated' of rsa."
        )


def check_groups_apart(x: xr.DataArray, side: str, roles: Roles) -> None:
    """Refuse groups of neurons that would show each other's signal."""
    mixed = {*roles.feature, NEURON}
    keys = [key for key in roles.keys if key not in x.dims or key in mixed]
    # With more neurons than were whitened, it was joined from arrays that were whitened apart.
    if not (keys and is_mixed(x)) or _n_neurons(x, roles) > x.attrs.get(_SIZE, 0):
        return
    before: list[Hashable] = [
        key for key in str(x.attrs.get(_BY, "")).split(", ") if key in {*x.coords, *x.dims}
    ]
    before += [dim for key in keys for dim in x[key].dims if dim not in mixed]
    spread = xr.broadcast(*(x[key] for key in (*keys, *before)))
    labels = pd.DataFrame({at: each.to_numpy().ravel() for at, each in enumerate(spread)})
    n_whitened = len(labels.iloc[:, len(keys) :].drop_duplicates()) if before else 1
    if len(labels.drop_duplicates()) > n_whitened:
        raise ValueError(
            f"{side} was whitened across these groups of neurons, so each holds some of the "
            "others' signal. Pass the same groups to whiten as by=, or use its method='diagonal'."
        )
