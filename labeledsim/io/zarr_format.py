"""Zarr stores."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask.array as da
import google_crc32c
import numpy as np
import xarray as xr
import zarr
from dask.base import tokenize
from numcodecs import blosc
from zarr.codecs import BloscCodec, Crc32cCodec

from labeledsim.io.chunks import is_bulk, lazily, written_chunk
from labeledsim.io.encoding import WRITE_ID, is_ours

Shape = tuple[int, ...]
_METADATA = {"zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata"}
_WHOLE = "labeledsim.txt"
"""Marks an array that ``write`` made. Unlike attributes, it does not pass to xarray's copies."""
_DAMAGED = "Restore the store from a copy, or save it again."


def is_store(path: Path) -> bool:
    """Say whether a folder holds a Zarr group and nothing else."""

    def has_metadata(folder: Path) -> bool:
        return any((folder / name).is_file() for name in _METADATA)

    entries = (
        [each for each in path.iterdir() if each.name != ".DS_Store"] if path.is_dir() else [path]
    )
    return all(each.name in _METADATA or has_metadata(each) for each in entries)


def write(dataset: xr.Dataset, path: Path) -> None:
    lay_out(dataset, path).compute()
    mark_complete(path)


def lay_out(dataset: xr.Dataset, path: Path, chunks: Mapping[Hashable, Shape] | None = None) -> Any:
    """Create the arrays of an encoded Dataset, and write those that are in memory.

    Returns the writes of the lazy ones, to be computed. A caller that writes their chunks itself
    must write all of them, with ``write_empty_chunks``, and may choose ``chunks`` by variable.
    """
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
        path,
        encoding=encoding,
        zarr_format=3,
        consolidated=False,
        write_empty_chunks=True,
        compute=False,
    )


def mark_complete(path: Path) -> None:
    """Vouch that every chunk is written. Until then the store does not open."""
    group = zarr.open_group(path, mode="r+")
    for name in group.array_keys():
        (path / name / _WHOLE).write_text("Every chunk of this array was written.\n")
    group.attrs[WRITE_ID] = uuid4().hex
    with warnings.catch_warnings():
        # xarray looks for consolidated metadata, and warns if there is none.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(str(path))


def read(path: Path) -> xr.Dataset:
    group = zarr.open(str(path), mode="r")
    if not isinstance(group, zarr.Group):
        raise ValueError(
            f"{path} is a bare Zarr array, with no labels. "
            "Use ls.from_array(dask.array.from_zarr(path), dims=...)."
        )
    if lost := [name for name in group.array_keys() if not (path / name).is_dir()]:
        raise OSError(f"{path} is damaged: it has lost {lost}. {_DAMAGED}")
    group = zarr.open_group(path, mode="r", use_consolidated=False)
    ours = is_ours(group.attrs, path)
    if ours and WRITE_ID not in group.attrs:
        raise OSError(f"{path} is incomplete: the save that made it did not finish. Save it again.")
    raw = xr.open_dataset(
        path,
        engine="zarr",
        consolidated=False,
        decode_cf=False,
        cache=False,
        create_default_indexes=False,
    )
    for variable in raw.variables.values():
        # Format 2 has one fill value for absent chunks and missing data, and by default it is 0.
        if group.metadata.zarr_format == 2 and variable.attrs.get("_FillValue") in (0, ""):
            del variable.attrs["_FillValue"]
    try:
        dataset = xr.decode_cf(raw)
        variables = {name: _variable(dataset, name, group, path) for name in dataset.variables}
    except (ValueError, RuntimeError) as error:
        raise OSError(f"{path} cannot be read, and may be corrupt: {error} {_DAMAGED}") from error
    return xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)


def _variable(dataset: xr.Dataset, name: Any, group: zarr.Group, path: Path) -> xr.Variable:
    variable, array = dataset.variables[name], group[name]
    assert isinstance(array, zarr.Array)
    ours = (path / name / _WHOLE).exists() and WRITE_ID in group.attrs
    if not is_bulk(name, dataset):
        if ours and array.size and array.nchunks_initialized < array.nchunks:
            raise OSError(f"{path} is damaged: a chunk of {name!r} is missing. {_DAMAGED}")
        return xr.Variable(variable.dims, variable.values, variable.attrs)
    if ours:
        files = _ChunkFiles(
            path, str(group.attrs[WRITE_ID]), name, array.shape, array.chunks, array.dtype
        )
        chunks = da.core.normalize_chunks(array.chunks, array.shape)
        meta = np.empty((0,) * array.ndim, array.dtype)
        data = da.map_blocks(files.read, chunks=chunks, meta=meta, name=f"open-{tokenize(files)}")
    else:
        # Nothing marks a change to the chunks of other stores, so each opening gets a new name.
        metadata = path / name / ("zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
        data = lazily(variable, array.chunks, variable.__getitem__, metadata, f"open-{uuid4().hex}")
    return xr.Variable(variable.dims, data, variable.attrs)


@dataclass(frozen=True)
class _ChunkFiles:
    """Reads one array of ours straight from its files.

    zarr would take a missing chunk for zeros, and its extra copies double the time.
    """

    store: Path
    write_id: str
    name: str
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, block_id: tuple[int, ...]) -> np.ndarray:
        file = self.store.joinpath(self.name, "c", *map(str, block_id))
        try:
            with file.open("rb") as stream:
                payload, checksum = stream.read(max(0, file.stat().st_size - 4)), stream.read()
        except FileNotFoundError:
            raise OSError(f"The chunk {file} is missing. {_DAMAGED}") from None
        finally:
            self._check_unchanged()
        if not payload or google_crc32c.value(payload).to_bytes(4, "little") != checksum:
            raise OSError(f"The chunk {file} is corrupt: its checksum does not match. {_DAMAGED}")
        values = np.empty(self.chunk, self.dtype)
        blosc.decompress(payload, values)
        ends = (
            size - at * step
            for size, at, step in zip(self.shape, block_id, self.chunk, strict=True)
        )
        return values[tuple(map(slice, ends))]

    def _check_unchanged(self) -> None:
        metadata = self.store / "zarr.json"
        if not metadata.exists() or self.write_id.encode() not in metadata.read_bytes():
            raise OSError(
                f"{self.store} was moved or overwritten after it was opened. Open it again."
            )
