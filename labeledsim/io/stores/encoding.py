"""Reduce an array or a result to what both formats hold, with notes that undo it.

Each variable carries its own notes, because xarray replaces a store's attributes whenever it adds
to the store.
"""

import json
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd
import xarray as xr

from labeledsim.io.places import Place
from labeledsim.io.stores import attributes
from labeledsim.io.stores.variables import (
    FORMAT_VERSION,
    NOTES,
    Notes,
    decode_variable,
    encode_variable,
)

VERSION = "labeledsim_format_version"
DEFAULT_NAME = "response"
"""What we call an array whose own name cannot be stored."""
NO_NAME = "__xarray_dataarray_variable__"
"""What xarray calls an unnamed array in a file."""


def encode(x: xr.DataArray | xr.Dataset) -> xr.Dataset:
    """Return a Dataset of plain dtypes and attributes, free of any earlier file's encoding."""
    roles: dict[Hashable, Notes] = {}
    if isinstance(x, xr.DataArray):
        name = x.name if _is_storable(x.name) else DEFAULT_NAME
        while name in x.coords or name in x.dims:
            name = f"{name}_"
        roles[name] = {"array": attributes.to_json(x.name)}
        x = x.to_dataset(name=name)
    roles |= {name: {"coordinate": True} for name in x.coords}
    stacked = [dim for dim in x.dims if isinstance(x.indexes.get(dim), pd.MultiIndex)]
    for dim in stacked:
        levels = list(x.indexes[dim].names)
        roles |= {level: {"coordinate": True, "index": levels, "stacked": True} for level in levels}
    x = x.reset_index(stacked)
    indexed = [name for name in x.xindexes if name not in x.dims]
    roles |= {name: {"coordinate": True, "index": [name]} for name in indexed}
    x = x.drop_indexes(indexed)
    if odd := [name for name in (*x.variables, *x.dims) if not _is_storable(name)]:
        raise ValueError(
            f"Cannot save the name {odd[0]!r}. Rename it to text that begins with a letter or a "
            "digit, and has no slash."
        )
    variables = {}
    for position, (name, variable) in enumerate(x.variables.items()):
        variables[name], notes = encode_variable(name, variable)
        variables[name].attrs[NOTES] = written_notes(notes, name, position, roles.get(name, {}))
    attrs, rest = attributes.split(x.attrs)
    attrs |= {VERSION: FORMAT_VERSION, NOTES: json.dumps({"attrs": rest})}
    return xr.Dataset(variables, attrs=attrs).set_coords(list(x.coords))


def written_notes(notes: Notes, name: Hashable, position: int, role: Notes) -> str:
    """Join the notes on a variable's values to those on its part in the whole."""
    whole = {"version": FORMAT_VERSION, "name": name, "position": position, "role": role}
    return json.dumps(whole | notes)


@contextmanager
def allowing_spaces() -> Iterator[None]:
    """Silence a warning of xarray's that does not apply, as the notes mark the coordinates."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coordinate .* has a space in its name")
        yield


def check_version(version: int | None, path: Place) -> None:
    if version is not None and version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has store format version {version}, and this labeledsim reads up to "
            f"version {FORMAT_VERSION}. Upgrade labeledsim."
        )


def is_ours(stored: xr.Dataset) -> bool:
    """Say whether ``save`` wrote a store, or the one that xarray copied it from."""
    data = (stored.variables[name] for name in stored.data_vars)
    return VERSION in stored.attrs or any(NOTES in each.attrs for each in data)


def decode(stored: xr.Dataset, path: Place) -> xr.Dataset:
    """Undo ``encode`` for the variables that have notes, and index the labels."""
    check_version(stored.attrs.get(VERSION), path)
    notes = {name: _notes(each.attrs) for name, each in stored.variables.items()}
    roles = {name: _role(name, each) for name, each in notes.items()}
    variables, coords = {}, []
    for name in sorted(notes, key=lambda name: notes[name].get("position", len(notes))):
        check_version(notes[name].get("version"), path)
        variable = stored.variables[name]
        if name in stored.coords or "coordinate" in roles[name]:
            coords.append(name)
            variable = variable if variable.chunks is None else variable.compute(scheduler="sync")
        variables[name] = decode_variable(name, variable, notes[name])
    plain = {name: value for name, value in stored.attrs.items() if name not in (VERSION, NOTES)}
    attrs = attributes.join(plain, _notes(stored.attrs).get("attrs", {}))
    x = xr.Dataset(variables, attrs=attrs).set_coords(coords)
    for name, role in roles.items():
        if name == role.get("index", [None])[0]:
            x = _indexed(x, role["index"], stacked="stacked" in role)
    return x


def as_saved(dataset: xr.Dataset, stored: xr.Dataset) -> xr.DataArray | xr.Dataset:
    """Return the one array of a decoded store, unless it was saved as a Dataset."""
    if len(dataset.data_vars) != 1:
        return dataset
    ((name, array),) = dataset.data_vars.items()
    notes = _notes(stored.variables[name].attrs)
    if notes and "array" not in notes["role"]:
        return dataset
    if role := _role(name, notes):
        array.name = attributes.from_json(role["array"])
    return array.assign_attrs(dataset.attrs | array.attrs)


def _notes(attrs: Mapping[Any, Any]) -> Notes:
    return dict(json.loads(attrs.get(NOTES, "{}")))


def _role(name: Hashable, notes: Notes) -> Notes:
    """A variable that xarray derived from another has that one's notes, but not its role."""
    return dict(notes["role"]) if notes.get("name") == name else {}


def _indexed(x: xr.Dataset, levels: list[str], stacked: bool) -> xr.Dataset:
    """Give coordinates the index that they had, if all are still there."""
    if not all(level in x.coords and level not in x.xindexes for level in levels):
        return x
    dims = {x.variables[level].dims for level in levels}
    if len(dims) != 1 or len(along := dims.pop()) != 1 or (stacked and along[0] in x.coords):
        return x
    if not stacked or len(levels) > 1:
        return x.set_xindex(levels)
    index = pd.MultiIndex.from_arrays([x[levels[0]].values], names=levels)
    return x.assign_coords(xr.Coordinates.from_pandas_multiindex(index, along[0]))


def _is_storable(name: Hashable) -> bool:
    if not isinstance(name, str) or not name[:1].isalnum() or name == "zarr.json":
        return False
    return name.isprintable() and name == name.strip() and not set(name) & set("/\\")
