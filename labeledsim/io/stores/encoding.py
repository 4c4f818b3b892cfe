"""Reduce an array or a result to what both formats hold, with a manifest that undoes it."""

import json
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import xarray as xr

from labeledsim.io.places import Place
from labeledsim.io.stores import attributes
from labeledsim.io.stores.variables import Notes, decode_variable, encode_variable

FORMAT_VERSION = 1
VERSION, MANIFEST, WRITE_ID = (
    "labeledsim_format_version",
    "labeledsim_manifest",
    "labeledsim_write_id",
)
NO_NAME = "__xarray_dataarray_variable__"
"""What xarray calls an unnamed array in a file."""


def encode(x: xr.DataArray | xr.Dataset) -> xr.Dataset:
    """Return a Dataset of plain dtypes and attributes, free of any earlier file's encoding."""
    manifest: Notes = {}
    if isinstance(x, xr.DataArray):
        manifest["name"] = attributes.to_json(x.name)
        name = x.name if _is_storable(x.name) else "response"
        while name in x.coords or name in x.dims:
            name = f"{name}_"
        x = x.to_dataset(name=name)
    stacked = {dim: index for dim, index in x.indexes.items() if isinstance(index, pd.MultiIndex)}
    manifest["levels"] = {dim: list(index.names) for dim, index in stacked.items() if dim in x.dims}
    x = x.reset_index(list(manifest["levels"]))
    manifest["indexes"] = [name for name in x.xindexes if name not in x.dims]
    x = x.drop_indexes(manifest["indexes"])
    if odd := [name for name in (*x.variables, *x.dims) if not _is_storable(name)]:
        raise ValueError(
            f"Cannot save the name {odd[0]!r}. Rename it to text that begins with a letter or a "
            "digit, and has no slash."
        )
    variables, manifest["variables"] = {}, {}
    for name, variable in x.variables.items():
        variables[name], manifest["variables"][name] = encode_variable(name, variable)
    manifest["coords"] = list(x.coords)
    attrs, manifest["attrs"] = attributes.split(x.attrs)
    attrs |= {VERSION: FORMAT_VERSION, MANIFEST: json.dumps(manifest)}
    return xr.Dataset(variables, attrs=attrs).set_coords(manifest["coords"])


@contextmanager
def allowing_spaces() -> Iterator[None]:
    """Silence a warning of xarray's that does not apply, as the manifest lists the coordinates."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coordinate .* has a space in its name")
        yield


def is_ours(attrs: Any, path: Place) -> bool:
    """Say whether ``save`` wrote a store, and refuse a format that is newer than this release."""
    if VERSION in attrs and attrs[VERSION] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has store format version {attrs[VERSION]}, and this labeledsim reads up to "
            f"version {FORMAT_VERSION}. Upgrade labeledsim."
        )
    return VERSION in attrs


def decode(stored: xr.Dataset) -> xr.DataArray | xr.Dataset:
    """Undo ``encode``. A copy made by xarray keeps our manifest, but may have other variables."""
    manifest = json.loads(stored.attrs[MANIFEST])
    notes = manifest["variables"]
    variables = {
        name: decode_variable(stored.variables[name], notes[name])
        for name in notes
        if name in stored.variables
    }
    added = {name: each for name, each in stored.variables.items() if name not in variables}
    plain = {
        name: value
        for name, value in stored.attrs.items()
        if name not in (VERSION, MANIFEST, WRITE_ID)
    }
    x = xr.Dataset(variables | added, attrs=attributes.join(plain, manifest["attrs"]))
    x = x.set_coords([*filter(variables.__contains__, manifest["coords"]), *stored.coords])
    for name in filter(variables.__contains__, manifest["indexes"]):
        x = x.set_xindex(name)
    for dim, levels in manifest["levels"].items():
        if all(level in x.coords and x[level].dims == (dim,) for level in levels):
            x = (
                x.set_xindex(levels)
                if len(levels) > 1
                else x.assign_coords(_one_level(x, dim, levels))
            )
    if "name" not in manifest or len(x.data_vars) != 1:
        return x
    (array,) = x.data_vars.values()
    array.name = attributes.from_json(manifest["name"])
    return array


def _one_level(x: xr.Dataset, dim: str, levels: list[str]) -> xr.Coordinates:
    index = pd.MultiIndex.from_arrays([x[levels[0]].values], names=levels)
    return xr.Coordinates.from_pandas_multiindex(index, dim)


def _is_storable(name: Hashable) -> bool:
    if not isinstance(name, str) or not name[:1].isalnum() or name == "zarr.json":
        return False
    return name.isprintable() and name == name.strip() and not set(name) & set("/\\")
