"""Zarr stores, in a folder or at a URL. zarr itself is slow to load, so it is imported on use."""

import json
import warnings
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr
from xarray.backends.zarr import FillValueCoder, ZarrArrayWrapper
from xarray.core.indexing import LazilyIndexedArray

from labeledsim.io.arrays.containers import zarr_metadata_name
from labeledsim.io.chunks import Shape, is_bulk, named, read_chunk, written_chunk
from labeledsim.io.lazy import Stored, Watched, lazily, while_unchanged
from labeledsim.io.places import Place, Remote, zarr_store
from labeledsim.io.stores.encoding import (
    FORMAT_VERSION,
    MANIFEST,
    NO_NAME,
    VERSION,
    WRITE_ID,
    allowing_spaces,
    is_ours,
)
from labeledsim.io.stores.zarr_chunks import DAMAGED, read_variable

_METADATA = {"zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata"}
_WHOLE = "labeledsim.txt"
"""Marks an array that ``write`` made. Unlike attributes, it does not pass to xarray's copies."""
_UNNAMED = "unnamed_axis_"
_ENCODED_BY = {"units", "dtype", "_FillValue", "missing_value", "scale_factor", "add_offset"}


def is_store(path: Path) -> bool:
    """Say whether a folder holds a Zarr group and nothing else."""
    entries = (
        [each for each in path.iterdir() if each.name != ".DS_Store"] if path.is_dir() else [path]
    )
    return all(each.name in _METADATA or has_metadata(each) for each in entries)


def claim(url: Remote) -> None:
    """Begin an incomplete store. Of two saves that race for one URL, the second fails here."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": {VERSION: FORMAT_VERSION}}
    (url / "zarr.json").write_text(json.dumps(group), only_if_new=True)


def has_metadata(path: Place) -> bool:
    return any((path / name).exists() for name in sorted(_METADATA, reverse=True))


def is_array_of_ours(path: Place) -> bool:
    """Say whether a path leads inside a store, past its labels and its check of completeness."""
    if not path.parent.name.endswith(".zarr") or not (path.parent / "zarr.json").exists():
        return False
    return is_ours(_root_metadata(path.parent).get("attributes", {}), path.parent)


def write(dataset: xr.Dataset, path: Place) -> None:
    lay_out(dataset, path).compute()
    mark_complete(path)


@allowing_spaces()
def lay_out(
    dataset: xr.Dataset, path: Place, chunks: Mapping[Hashable, Shape] | None = None
) -> Any:
    """Create the arrays of an encoded Dataset, and write those that are in memory.

    Returns the writes of the lazy ones, to be computed. A caller that writes their chunks itself
    must write all of them, with ``write_empty_chunks``, and may choose ``chunks`` by variable.
    """
    from zarr.codecs import BloscCodec, Crc32cCodec

    variables, encoding = {}, {}
    for name, variable in dataset.variables.items():
        chunk = (chunks or {}).get(name) or written_chunk(variable)
        if variable.chunks is not None:
            variable = variable.chunk(dict(zip(variable.dims, chunk, strict=True)))
        if variable.dtype.kind in "UO":
            variable = variable.astype(np.dtypes.StringDType())
        elif not variable.dtype.isnative:
            variable = variable.astype(variable.dtype.newbyteorder("="))
        variables[name] = variable
        # Shuffling by bit halves counts, and only slows floats down.
        codec = BloscCodec(
            cname="lz4", shuffle="shuffle" if variable.dtype.kind == "f" else "bitshuffle"
        )
        encoding[name] = {
            "chunks": chunk,
            "compressors": (codec, Crc32cCodec()),
            "_FillValue": None,
        }
    dataset = xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)
    return dataset.to_zarr(
        zarr_store(path),
        mode="a",
        encoding=encoding,
        zarr_format=3,
        consolidated=False,
        write_empty_chunks=True,
        compute=False,
    )


def mark_complete(path: Place) -> None:
    """Vouch that every chunk is written. Until then the store does not open."""
    import zarr

    group = zarr.open_group(zarr_store(path), mode="r+")
    for name in group.array_keys():
        (path / name / _WHOLE).write_text("Every chunk of this array was written.\n")
    group.attrs[WRITE_ID] = uuid4().hex
    with warnings.catch_warnings():
        # xarray looks for consolidated metadata, and warns if there is none.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(zarr_store(path))


def read(path: Place, dims: Sequence[Hashable] | None = None) -> xr.Dataset:
    """Return a group's variables, or a bare array as the only one. ``dims`` guides the chunks."""
    root = _root_metadata(path)
    attrs = root.get("attributes", {})
    if root.get("node_type") == "array" or (not root and (path / ".zarray").exists()):
        return _read_bare(path, dims)
    if not is_ours(attrs, path):
        return _read_foreign(path, dims)
    if WRITE_ID not in attrs:
        raise OSError(
            f"{path} is incomplete: the save that made it has not finished. "
            "If it was stopped, delete the store and save it again."
        )
    listed = (root.get("consolidated_metadata") or {}).get("metadata", {})
    present = {each.name for each in path.iterdir()} - _METADATA or set(listed)
    if lost := [name for name in listed if name not in present and "/" not in name]:
        raise OSError(f"{path} is damaged: it has lost {lost}. {DAMAGED}")
    labels = set(json.loads(attrs[MANIFEST])["coords"])
    variables = {
        name: read_variable(path, name, attrs[WRITE_ID], is_label=name in labels)
        for name in sorted(present)
        if (path / name / _WHOLE).exists()
    }
    dataset = _decoded(dict(variables), attrs)
    if len(variables) == len(present):
        return dataset
    # xarray has copied the store, or added to it.
    added = _read_foreign(path, dims, skipped=list(variables))
    return xr.Dataset({**dataset.variables, **added.variables}, attrs=attrs).set_coords(
        [*dataset.coords, *added.coords]
    )


def _root_metadata(path: Place) -> dict[str, Any]:
    try:
        return dict(json.loads((path / "zarr.json").read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        if has_metadata(path):
            return {}
        if path.exists():
            raise ValueError(f"{path} is not a Zarr store: it has no metadata.") from None
        raise FileNotFoundError(f"There is nothing at {path}.") from None
    except ValueError:
        raise OSError(f"The metadata of {path} is corrupt. {DAMAGED}") from None


def _decoded(variables: dict[str, xr.Variable], attrs: dict[str, Any]) -> xr.Dataset:
    """Decode times and find the coordinates, as ``xr.decode_cf`` would in thrice the time."""
    listings = [each.attrs.pop("coordinates", "") for each in variables.values()]
    labels = " ".join([attrs.pop("coordinates", ""), *listings]).split()
    for name, variable in variables.items():
        if _ENCODED_BY & {*variable.attrs} and variable.chunks is None:
            decoded = xr.decode_cf(xr.Dataset({name: variable})).variables[name]
            variables[name] = xr.Variable(decoded.dims, decoded.values, decoded.attrs)
    coords = {name: variables.pop(name) for name in dict.fromkeys(labels) if name in variables}
    return xr.Dataset(variables, coords, attrs)


def _read_bare(path: Place, dims: Sequence[Hashable] | None) -> xr.Dataset:
    import zarr

    array = zarr.open_array(zarr_store(path, read_only=True), mode="r")
    dataset = xr.decode_cf(xr.Dataset({NO_NAME: _as_stored(array, "")}))
    return xr.Dataset({NO_NAME: _lazy(dataset.variables[NO_NAME], array, path, dims)})


def _read_foreign(
    path: Place, dims: Sequence[Hashable] | None, skipped: Sequence[str] = ()
) -> xr.Dataset:
    import zarr

    store = zarr_store(path, read_only=True)
    # Consolidated metadata may be stale, but a web server has no other listing.
    consolidated = None if isinstance(path, Remote) else False
    node = zarr.open_group(store, mode="r", use_consolidated=consolidated)
    arrays = {name: each for name, each in node.arrays() if name not in skipped}
    if not arrays and not skipped and (groups := sorted(node.group_keys())):
        raise ValueError(f"{path} has only the groups {groups}. Open one, as {path / groups[0]}.")
    raw = {name: _as_stored(array, name) for name, array in sorted(arrays.items())}
    try:
        dataset = xr.decode_cf(xr.Dataset(raw, attrs=dict(node.attrs)))
        variables = {
            name: _lazy(each, arrays[str(name)], path / str(name), dims)
            if name in dataset.data_vars and is_bulk(each)
            else xr.Variable(each.dims, each.values, each.attrs)
            for name, each in dataset.variables.items()
        }
    except (ValueError, RuntimeError) as error:
        raise OSError(f"{path} cannot be read, and may be corrupt: {error} {DAMAGED}") from error
    return xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)


def _as_stored(array: Any, name: str) -> xr.Variable:
    """Wrap an array for decoding. xarray's own reader refuses one that is bare or has no dims."""
    attrs, version = dict(array.attrs), array.metadata.zarr_format
    dims = attrs.pop("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    if array.ndim and (dims is None or None in dims):
        dims = [f"{_UNNAMED}{name}_{axis}" for axis in range(array.ndim)]
    elif version == 2 and array.fill_value:
        # One value stands for absent chunks and for missing data, but zeros are not missing.
        attrs["_FillValue"] = array.fill_value
    elif version == 3 and array.dtype.kind in "fc" and "_FillValue" in attrs:
        attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
    return xr.Variable(dims or (), LazilyIndexedArray(ZarrArrayWrapper(array)), attrs)


def lacks_dim_names(x: xr.DataArray) -> bool:
    return any(str(dim).startswith(_UNNAMED) for dim in x.dims)


def _lazy(
    variable: xr.Variable, array: Any, path: Place, dims: Sequence[Hashable] | None
) -> xr.Variable:
    opened = partial(while_unchanged, variable, Watched.of(path / zarr_metadata_name(array)))
    stored = Stored(opened, variable.shape, variable.dtype, array.chunks)
    chunk = read_chunk(variable, array.chunks, named(variable, dims))
    # Nothing marks a change to the chunks of other stores, so each opening gets a new name.
    return xr.Variable(variable.dims, lazily(stored, chunk), variable.attrs)
