"""Put several arrays in one order, without splintering their chunks."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.arrays.gathering import PADDING, gather
from labeledsim.io.lazy import streamed
from labeledsim.kernels.types import Ints
from labeledsim.model.labels import labels_of, match, native, unique_labels
from labeledsim.model.options import Join
from labeledsim.model.results import warn
from labeledsim.model.roles import Variable
from labeledsim.model.trials import lookalikes


def matched(
    kind: str, arrays: Mapping[str, xr.DataArray], dim: Hashable, join: Join
) -> dict[str, xr.DataArray]:
    """Give named arrays the same entries along ``dim``, in the order of the first."""
    first, shared = next(iter(arrays.items()))
    for name, x in arrays.items():
        try:
            kept = match(shared, x, dim, join)[0].positions
        except ValueError as error:
            raise ValueError(f"{kind} {first} (x) and {name} (other) differ. {error}") from None
        shared = shared if kept is None else shared.isel({dim: kept})
        if dim not in shared.coords:  # A coordinate that the first lacks may show two orders.
            own = {key: each for key, each in x.coords.variables.items() if each.dims == (dim,)}
            shared = shared.assign_coords(own)
    matches = {name: match(shared, x, dim, join)[1] for name, x in arrays.items()}
    if all(each.positions is None for each in matches.values()):
        return dict(arrays)
    # A lazy array that is in order still takes on the chunks of those that are not.
    return {
        name: reordered(x, dim, matches[name].listed())
        if x.chunks or matches[name].positions is not None
        else x
        for name, x in arrays.items()
    }


def can_unite(arrays: Mapping[str, xr.DataArray], dim: Hashable) -> bool:
    """Say whether all have labels of one kind along ``dim``, but not the same ones."""
    found = [unique_labels(x, name, dim) for name, x in arrays.items()]
    labels = [each for each in found if each is not None]
    if len(labels) < len(found) or len({frozenset(each.names) for each in labels}) > 1:
        return False
    first, *others = _in_one_level_order(labels)
    return not all(len(each) == len(first) and each.isin(first).all() for each in others)


def united(arrays: Mapping[str, xr.DataArray], dim: Hashable) -> dict[str, xr.DataArray]:
    """Give named arrays every entry that any has along ``dim``, with NaN for those they lack.

    Entries come in order of first appearance, or rising if those of every array rise.
    """
    labels = _in_one_level_order([labels_of(x, dim) for x in arrays.values()])
    union = labels[0]
    for name, own in zip(arrays, labels, strict=True):
        _warn_if_misspelt(name, dim, own, union)
        union = union.append(own).unique()
    if len({each.inferred_type for each in labels}) == 1 and all(
        each.is_monotonic_increasing for each in labels
    ):
        union = union.sort_values()
    places = [union.get_indexer(own) for own in labels]
    coords = _merged_coords(list(arrays.values()), dim, union, places)
    padded = {}
    for (name, x), place in zip(arrays.items(), places, strict=True):
        positions = np.full(len(union), PADDING)
        positions[place] = np.arange(len(place))
        bare = x.drop_vars([key for key, each in x.coords.items() if dim in each.dims])
        padded[name] = reordered(bare, dim, positions).assign_coords(coords)
    return padded


def _in_one_level_order(labels: Sequence[Any]) -> list[pd.Index[Any]]:
    return [each.reorder_levels(labels[0].names) if each.nlevels > 1 else each for each in labels]


def _warn_if_misspelt(name: str, dim: Hashable, own: pd.Index[Any], known: pd.Index[Any]) -> None:
    """Only warn, since "a" and "A" may well be two stimuli."""
    if alike := lookalikes(known[~known.isin(own)], own[~own.isin(known)]):
        label, earlier = next(iter(alike.items()))
        warn(
            f"The {dim!r} label {label!r} of {name} is kept apart from an earlier {earlier!r}. "
            "If they are the same, make them alike with assign_coords."
        )


def _merged_coords(
    arrays: Sequence[xr.DataArray], dim: Hashable, union: pd.Index[Any], places: Sequence[Ints]
) -> xr.Coordinates:
    """Keep each coordinate along ``dim`` that all arrays have, and on which no two disagree."""
    if isinstance(union, pd.MultiIndex):
        merged = xr.Coordinates.from_pandas_multiindex(union, dim)
    else:
        merged = xr.Coordinates()
    entries = np.concatenate(places)
    firsts = np.unique(entries, return_index=True)[1]
    for name in [name for name in arrays[0].coords if name not in merged]:
        found = [x.coords.variables[name] for x in arrays if name in x.coords]
        if len(found) == len(arrays) and all(each.dims == (dim,) for each in found):
            listed = _end_to_end(found)
            if name == dim or listed[firsts[entries]].equals(listed):
                merged = merged.assign({name: listed[firsts]})
    return merged


def _end_to_end(parts: Sequence[Variable]) -> Variable:
    """Concatenate labels, without turning numbers into text where some parts have text."""
    mixed = len({each.dtype.kind in "biuf" for each in parts}) > 1
    values = [native(each).values for each in parts]
    listed = np.concatenate(values, dtype=object if mixed else None)
    return xr.Variable(parts[0].dims, listed, parts[0].attrs)


def reordered(x: xr.DataArray, dim: Hashable, positions: Ints) -> xr.DataArray:
    """Return ``x.isel({dim: positions})``, in chunks that stream as well as those of ``x``."""
    axis = x.get_axis_num(dim)
    data = np.moveaxis(gather(streamed(x.variable).data, axis, positions), 0, axis)
    coords = x.coords.to_dataset().isel({dim: positions}, missing_dims="ignore").coords
    return with_name(xr.DataArray(data, coords, x.dims, attrs=x.attrs), x.name)


def with_name(x: xr.DataArray, name: Hashable) -> xr.DataArray:
    x.name = name  # Given None, xarray would take the Dask array's name.
    return x
