"""Reduce an array or a result to what both formats hold, with a manifest that undoes it."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io import attributes

FORMAT_VERSION = 1
VERSION, MANIFEST, WRITE_ID = (
    "labeledsim_format_version",
    "labeledsim_manifest",
    "labeledsim_write_id",
)
Notes = dict[str, Any]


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
    if odd := [name for name in (*x.variables, *x.dims) if not _is_storable(name)]:
        raise ValueError(
            f"Cannot save the name {odd[0]!r}. Rename it to text that begins with a letter or a "
            "digit, and has no slash."
        )
    variables, manifest["variables"] = {}, {}
    for name, variable in x.variables.items():
        variables[name], manifest["variables"][name] = _encode_variable(name, variable)
    manifest["coords"] = list(x.coords)
    attrs, manifest["attrs"] = attributes.split(x.attrs)
    attrs |= {VERSION: FORMAT_VERSION, MANIFEST: json.dumps(manifest)}
    return xr.Dataset(variables, attrs=attrs).set_coords(manifest["coords"])


def is_ours(attrs: Any, path: Path) -> bool:
    """Say whether ``save`` wrote a store, and refuse a format that is newer than this release."""
    if VERSION in attrs and attrs[VERSION] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has store format version {attrs[VERSION]}, and this labeledsim reads up to "
            f"version {FORMAT_VERSION}. Upgrade labeledsim."
        )
    return VERSION in attrs


def decode(stored: xr.Dataset, path: Path) -> xr.DataArray | xr.Dataset:
    manifest = json.loads(stored.attrs[MANIFEST])
    if lost := [name for name in manifest["variables"] if name not in stored.variables]:
        raise OSError(f"{path} is damaged: it has lost {lost}. Restore it, or save it again.")
    variables = {
        name: _decode_variable(stored.variables[name], notes)
        for name, notes in manifest["variables"].items()
    }
    added = {name: each for name, each in stored.variables.items() if name not in variables}
    plain = {
        name: value
        for name, value in stored.attrs.items()
        if name not in (VERSION, MANIFEST, WRITE_ID)
    }
    x = xr.Dataset(variables | added, attrs=attributes.join(plain, manifest["attrs"]))
    x = x.set_coords([*manifest["coords"], *stored.coords])
    for dim, levels in manifest["levels"].items():
        x = x.set_xindex(levels) if len(levels) > 1 else x.assign_coords(_one_level(x, dim, levels))
    if "name" not in manifest or len(x.data_vars) > 1:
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


def _encode_variable(name: Hashable, variable: xr.Variable) -> tuple[xr.Variable, Notes]:
    attrs, rest = attributes.split(variable.attrs)
    dtype, notes = variable.dtype, {"attrs": rest}
    if isinstance(dtype, np.dtype) and (
        dtype.kind in "biufMm" or (dtype.kind == "U" and variable.chunks)
    ):
        notes["dtype"] = "str" if dtype.kind == "U" else dtype.name
        plain = variable.to_base_variable().copy(deep=False)
        plain.attrs, plain.encoding = attrs, {}
        return plain, notes

    variable = variable.compute()
    if isinstance(dtype, pd.CategoricalDtype):
        notes["categories"] = [attributes.to_json(dtype.categories.tolist()), bool(dtype.ordered)]
    elif not isinstance(dtype, np.dtype):
        notes["pandas"] = str(dtype)
    else:
        notes["dtype"] = {"U": "str", "S": "bytes", "T": "T"}.get(dtype.kind, dtype.name)
    labels = np.array(variable.data, dtype=str if dtype.kind == "S" else object).astype(object)
    return xr.Variable(variable.dims, _without_gaps(name, labels, notes), attrs), notes


def _without_gaps(name: Hashable, labels: np.ndarray, notes: Notes) -> np.ndarray:
    """Return labels as text or as numbers, with an unused value in place of the missing ones."""
    missing = np.asarray(pd.isna(labels))
    present = labels[~missing]
    kind = pd.api.types.infer_dtype(present)
    if kind in ("string", "empty") and "\0" not in "".join(present):
        filler: Any = "<missing>"
        while missing.any() and filler in present:
            filler += "?"
        dtype: Any = object
    elif (
        kind in ("integer", "floating", "boolean")
        and (numbers := np.array(present.tolist())).dtype != object
    ):
        filler = np.setdiff1d(np.arange(len(numbers) + 3), [0, 1, *numbers])[0].item()
        dtype = np.int64 if kind == "boolean" and missing.any() else numbers.dtype
        notes["boolean"] = kind == "boolean"
    else:
        raise TypeError(
            f"Cannot save {name!r}, which holds {kind} values such as {present[0]!r}. Convert it "
            "to numbers, to plain text (astype(str)) or to datetime64, or drop it."
        )
    if missing.any():
        notes["missing"] = [filler, "None" if labels[missing][0] is None else "NaN"]
        labels[missing] = filler
    return labels.astype(dtype)


def _decode_variable(stored: xr.Variable, notes: Notes) -> xr.Variable:
    data = stored.data
    if "missing" in notes:
        filler, spelling = notes["missing"]
        data = np.asarray(data)
        missing = data == filler
        data = (data.astype(bool) if notes.get("boolean") else data).astype(object)
        data[missing] = None if spelling == "None" else np.nan
    if "categories" in notes:
        categories, ordered = notes["categories"]
        data = pd.CategoricalIndex(np.asarray(data), attributes.from_json(categories), ordered)
    elif "pandas" in notes:
        data = pd.Index(np.asarray(data), dtype=notes["pandas"])
    elif notes["dtype"] in ("str", "bytes"):
        data = np.asarray(data, dtype=object).astype(notes["dtype"])
    elif notes["dtype"] == "object":
        data = np.asarray(data, dtype=object)
    elif data.dtype != notes["dtype"]:
        data = data.astype(notes["dtype"])
    return xr.Variable(stored.dims, data, attributes.join(stored.attrs, notes["attrs"]))
