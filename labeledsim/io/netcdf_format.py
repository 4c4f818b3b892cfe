"""netCDF files."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from labeledsim.io.chunks import is_bulk, named, read_chunk, written_chunk
from labeledsim.io.encoding import allowing_spaces, is_ours
from labeledsim.io.lazy import Stored, Watched, lazily


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4).startswith((b"CDF", b"\x89HDF")) or path.stat().st_size == 0


@allowing_spaces()
def write(dataset: xr.Dataset, path: Path) -> None:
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
    dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)


def read(path: Path, dims: Sequence[Hashable] | None = None, group: str = "") -> xr.Dataset:
    """Return the variables of one group. ``dims`` guides the chunks."""
    variables, watched = {}, Watched.of(path)
    with _opened(path, group) as dataset:
        is_ours(dataset.attrs, path)
        for name, variable in dataset.variables.items():
            data: Any
            if name in dataset.data_vars and is_bulk(variable):
                others = [each for each in dataset.variables if each != name]
                unit = variable.encoding.get("chunksizes")
                opened = partial(_opened_variable, watched, group, name, others)
                stored = Stored(opened, variable.shape, variable.dtype, unit)
                chunk = read_chunk(variable, unit, named(variable, dims))
                data = lazily(stored, chunk, tokenize(path, watched.state, group, name, chunk))
            else:
                data = variable.values
            checked = {"fletcher32": variable.encoding.get("fletcher32")}
            variables[name] = xr.Variable(variable.dims, data, variable.attrs, checked)
        return xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)


def nested_variables(path: Path) -> list[str]:
    """List what lies in the groups below the root, as ``group/name``."""
    import netCDF4  # Slow to load.

    def below(parent: Any) -> Iterator[str]:
        for group in parent.groups.values():
            names = (name for name in group.variables if name not in group.dimensions)
            yield from (f"{group.path[1:]}/{name}" for name in names)
            yield from below(group)

    with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path) as file:
        return list(below(file))


@contextmanager
def _opened_variable(
    watched: Watched, group: str, name: Hashable, others: list[Any]
) -> Iterator[xr.Variable]:
    with watched.unchanged(), _opened(Path(str(watched.file)), group, others) as dataset:
        yield dataset.variables[name]


@contextmanager
def _opened(path: Path, group: str, skipped: list[Any] | None = None) -> Iterator[xr.Dataset]:
    """Hold the file only briefly: xarray shares handles by path, even after it is replaced."""
    options: Any = {"cache": False, "create_default_indexes": False, "drop_variables": skipped}
    try:
        with (
            NETCDF4_PYTHON_LOCK,
            xr.open_dataset(path, engine="netcdf4", group=group, lock=False, **options) as dataset,
        ):
            yield dataset
    except RuntimeError as error:
        raise OSError(f"{path} is corrupt ({error}). Restore it, or save it again.") from error
