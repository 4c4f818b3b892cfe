"""The mark on responses whose neurons were mixed by whitening, and what that rules out."""

from collections.abc import Hashable, Iterable
from math import prod
from typing import Any

import pandas as pd
import xarray as xr

from labeledsim.model.roles import NEURON, Roles, spell_out

METHOD = "whitened"
"""An attribute, because those survive selection, arithmetic and saving."""
_BY, _DIMS, _SIZE = "whitened_by", "whitened_dims", "whitened_neurons"


def marked(x: xr.DataArray, method: str, roles: Roles, *, held_out: bool) -> dict[Any, Any]:
    """Return the attrs of ``x`` once it is whitened."""
    attrs = {name: value for name, value in x.attrs.items() if name != "units"}
    if is_mixed(x):  # Whitening again does not undo it.
        return attrs
    attrs |= {METHOD: method, "held_out": int(held_out)}
    if method == "shrinkage":
        # The levels of a MultiIndex are the dims that it unstacks to.
        levels = [at for dim in roles.feature if dim in x.indexes for at in x.indexes[dim].names]
        dims = spell_out(list(dict.fromkeys([*roles.feature, *levels])))
        attrs |= {_DIMS: dims, _SIZE: _size(x, roles.feature)}
        attrs |= {_BY: spell_out(roles.by)} if roles.keys else {}
    return attrs


def _size(x: xr.DataArray, dims: Iterable[Hashable]) -> int:
    return prod(x.sizes[dim] for dim in dims)


def _recorded(x: xr.DataArray, attr: str, among: Iterable[Hashable]) -> list[Hashable]:
    names = str(x.attrs.get(attr, "")).split(", ")
    return [name for name in among if str(name) in names]


def is_mixed(x: xr.DataArray) -> bool:
    return str(x.attrs.get(METHOD)) == "shrinkage"


def check_correctable(x: xr.DataArray, side: str) -> None:
    if is_mixed(x):
        raise ValueError(
            f"{side} was whitened with method='shrinkage', which makes its neurons and its trials "
            "depend on each other. The corrections for neurons and noise assume that they do not. "
            "Whiten with method='diagonal', or not at all, or use metric='crossvalidated' of rsa."
        )


def check_groups_apart(x: xr.DataArray, side: str, roles: Roles) -> None:
    """Refuse groups of neurons that would show each other's signal."""
    if not is_mixed(x):
        return
    dims = _recorded(x, _DIMS, x.dims) or roles.feature
    mixed = {*dims, *roles.feature, NEURON}
    keys = [key for key in roles.keys if key not in x.dims or key in mixed]
    keys += [dim for dim in roles.extra if dim in dims]
    # With more neurons than were whitened, it was joined from arrays that were whitened apart.
    if not keys or _size(x, dims) > x.attrs.get(_SIZE, 0):
        return
    before = _recorded(x, _BY, dict.fromkeys([*x.coords, *x.dims]))
    before += [dim for key in keys for dim in x[key].dims if dim not in mixed]
    spread = xr.broadcast(*(x[key] for key in (*keys, *before)))
    labels = pd.DataFrame({at: each.to_numpy().ravel() for at, each in enumerate(spread)})
    n_whitened = len(labels.iloc[:, len(keys) :].drop_duplicates()) if before else 1
    if len(labels.drop_duplicates()) > n_whitened:
        raise ValueError(
            f"{side} was whitened across these groups of neurons ({spell_out(keys)}), so each "
            "holds some of the others' signal. Pass the same groups to whiten as by=, or use its "
            "method='diagonal'."
        )
