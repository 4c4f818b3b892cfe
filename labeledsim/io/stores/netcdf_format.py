"""netCDF files."""

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import dask.local
import dask.threaded
import numpy as np
import xarray as xr
from dask.base import get_scheduler, is_dask_collection, tokenize

from labeledsim.borrowed import netcdf_lock
from labeledsim.engine import CHUNK_BYTES
from labeledsim.io.chunks import final_dims, read_chunk, written_chunk
from labeledsim.io.lazy import Stored, Watched
from labeledsim.io.stores import zarr_format
from labeledsim.io.stores.conventions import (
    PACKING,
    Header,
    as_dataset,
    coordinate_names,
    decoded_whole,
)
from labeledsim.io.stores.encoding import VERSION, allowing_spaces
from labeledsim.io.stores.format_1 import LOOKALIKE
from labeledsim.io.stores.netcdf_classic import check_length
from labeledsim.io.stores.variables import NOTES
from labeledsim.model.roles import Variable
from labeledsim.progress import Work, with_bar

_FILTERS = ("fletcher32", "shuffle", "zlib", "szip", "zstd", "bzip2", "blosc")


def why_not_one_store(path: Path) -> str | None:
    """Say why a file is not a netCDF file of one group, if it is not."""
    if not path.is_file():
        return "it is a folder"
    with path.open("rb") as stream:
        start = stream.read(4)
    if not start or start.startswith(b"CDF"):
        return None
    try:
        nested = nested_variables(path)
    except OSError as error:
        return f"it does not open as netCDF ({error.__cause__ or error})"
    return f"it has {nested[0]} in a group of its own" if nested else None


def write(dataset: xr.Dataset, path: Path) -> None:
    """Write into a staging folder, which may also be used for scratch files."""
    if elsewhere := get_scheduler(cls=da.Array) not in (dask.threaded.get, dask.local.get_sync):
        dataset = _computed_into(path.with_name("scratch"), dataset)
    variables = {}
    encoding: dict[Hashable, dict[str, Any]] = {}
    for name, variable in dataset.variables.items():
        if variable.dtype == np.float16:
            variable = variable.astype(np.float32)
        chunk = written_chunk(variable)
        if variable.chunks is not None:
            variable = variable.chunk(dict(zip(variable.dims, chunk, strict=True)))
        variables[name] = variable
        # Text is written as characters, because netCDF's own strings take no checksum.
        text = variable.dtype.kind == "O" and variable.size > 0
        encoding[name] = {"dtype": "S1"} if text else {}
        if variable.dtype.kind in "biuf":
            encoding[name]["_FillValue"] = None
        if variable.ndim and variable.size and variable.dtype.kind != "U":
            encoding[name] |= {"fletcher32": True} | ({} if text else {"chunksizes": chunk})
    dataset = xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)
    with allowing_spaces(), _explaining_failure(path):
        to_netcdf: Any = partial(dataset.to_netcdf, path, engine="netcdf4", encoding=encoding)
        if is_dask_collection(dataset):
            scheduler = with_bar("Saving", "threads" if elsewhere else None)
            to_netcdf(compute=False).compute(scheduler=scheduler)
        else:
            with Work("Saving"):
                to_netcdf()


def _computed_into(scratch: Path, dataset: xr.Dataset) -> xr.Dataset:
    """Let other processes write the lazy variables to Zarr, as they cannot share a netCDF file."""
    variables = dataset.variables
    lazy = {
        name: (each.dims, each.data) for name, each in variables.items() if each.chunks is not None
    }
    if not lazy:
        return dataset
    zarr_format.write(xr.Dataset(lazy), scratch)
    computed, dataset = zarr_format.read(scratch), dataset.copy()
    for name in lazy:
        dataset.variables[name].data = computed.variables[name].data
    return dataset


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    """netCDF says only "HDF error" when a write fails, so ask the file system for the cause."""
    try:
        yield
    except (RuntimeError, OSError) as error:
        if not isinstance(error, PermissionError) and "NetCDF" not in str(error):
            raise
        try:
            with path.open("ab") as stream:
                stream.write(os.urandom(CHUNK_BYTES))
                os.fsync(stream.fileno())
        except OSError as cause:
            raise OSError(
                cause.errno,
                f"{cause.strerror}, in writing a netCDF file to {path.parent.parent}. "
                "Make room there, or choose another path",
            ) from error
        raise


def read(path: Path, dims: Sequence[Hashable] | None = None, group: str = "") -> xr.Dataset:
    """Return the variables of one group. ``dims`` guides the chunks."""
    variables, watched = {}, Watched.of(path)
    with watched.unchanged(), _opened(path, group) as dataset:
        check_length(path)
        ours = VERSION in dataset.attrs
        headers = {str(name): _header(each, ours) for name, each in dataset.variables.items()}
        coords = coordinate_names(headers, dataset.attrs)
        for name, header in headers.items():
            raw = dataset.variables[name]
            if name in coords or not header.is_bulk():
                variables[name] = decoded_whole(name, raw.values, headers)
                continue
            unit = raw.encoding.get("chunksizes")
            opened = partial(_opened_variable, watched, f"{group}/{name}")
            stored = Stored(opened, raw.shape, raw.dtype, unit, fresh=True)
            chunk = read_chunk(header, unit, final_dims(header, dims))
            token = tokenize(str(path), watched.version, group, name, chunk)
            variables[name] = header.lazy(stored, chunk, token)
        return as_dataset(variables, coords, dataset.attrs)


def nested_variables(path: Path) -> list[str]:
    """List what lies in the groups below the root, as ``group/name``."""
    import netCDF4  # Slow to load.

    def below(parent: Any) -> Iterator[str]:
        for group in parent.groups.values():
            names = (name for name in group.variables if name not in group.dimensions)
            yield from (f"{group.path[1:]}/{name}" for name in names)
            yield from below(group)

    with _explaining_damage(path), netcdf_lock(), netCDF4.Dataset(path) as file:
        return list(below(file))


def _header(raw: Variable, ours: bool) -> Header:
    import netCDF4

    dtype, attrs, gap = raw.dtype, raw.attrs, None
    # What was masked or never written has netCDF's default fill, and no attribute says so.
    measured = dtype.kind == "f" or (
        dtype.kind in "iu" and dtype.itemsize > 1 and PACKING & {*attrs}
    )
    if measured and not ours and NOTES not in attrs and "_FillValue" not in attrs:
        gap = dtype.type(netCDF4.default_fillvals[dtype.str[1:]])
    encoding: dict[Hashable, Any] = {"fletcher32": raw.encoding.get("fletcher32")}
    # Other programs that ask for checksums compress too, and xarray's copies keep these filters.
    checksum_only = {name for name in _FILTERS if raw.encoding.get(name)} == {"fletcher32"}
    encoding[LOOKALIKE] = checksum_only and not ours and NOTES not in attrs
    if raw.encoding.get("dtype") is str:
        encoding["dtype"] = str
    return Header(raw.dims, raw.shape, dtype, attrs, gap, encoding)


@contextmanager
def _opened_variable(watched: Watched, name: str) -> Iterator[Any]:
    """Open without xarray, which would describe the whole file again for every chunk.

    No handle may outlast the lock: with two on one file, reading text can crash netCDF (4.10).
    """
    import netCDF4

    path = Path(str(watched.file))
    with (
        watched.unchanged(),
        _explaining_damage(path),
        netcdf_lock(),
        netCDF4.Dataset(path) as file,
    ):
        variable = file[name]
        variable.set_auto_maskandscale(False)
        yield variable


@contextmanager
def _opened(path: Path, group: str) -> Iterator[xr.Dataset]:
    """Hold the file only briefly: xarray shares handles by path, even after it is replaced."""
    options: Any = {"cache": False, "create_default_indexes": False, "decode_cf": False}
    options |= {"engine": "netcdf4", "group": group, "lock": False}
    with _explaining_damage(path), netcdf_lock(), xr.open_dataset(path, **options) as dataset:
        yield dataset


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"{path} is corrupt ({error}). Restore it, or save it again.") from error
    except OSError as error:
        if (error.errno or 0) >= 0:  # netCDF's own errors have negative numbers.
            raise
        raise OSError(
            f"{path} does not open ({error.strerror}). If another program is writing it, let that "
            "close it. Otherwise it is cut short, corrupt or not netCDF: copy or download it again."
        ) from error
