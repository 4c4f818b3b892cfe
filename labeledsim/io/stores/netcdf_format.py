"""netCDF files."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from labeledsim.io.chunks import is_bulk, named, read_chunk, written_chunk
from labeledsim.io.lazy import Stored, Watched, lazily
from labeledsim.io.stores.encoding import allowing_spaces, is_ours

_DEFAULT_FILL = np.float32(9.969209968386869e36)
"""What netCDF stores for a gap in floats, with no attribute that would make xarray decode it."""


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
        foreign = not is_ours(dataset.attrs, path)
        _check_length(path, dataset)
        for name, variable in dataset.variables.items():
            data: Any
            if name in dataset.data_vars and is_bulk(variable):
                others = [each for each in dataset.variables if each != name]
                unit = variable.encoding.get("chunksizes")
                opened = partial(_opened_variable, watched, group, name, others, foreign)
                stored = Stored(opened, variable.shape, variable.dtype, unit)
                chunk = read_chunk(variable, unit, named(variable, dims))
                data = lazily(stored, chunk, tokenize(path, watched.state, group, name, chunk))
            else:
                data = _without_default_fill(variable) if foreign else variable.values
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


def _check_length(path: Path, dataset: xr.Dataset) -> None:
    """Refuse a classic file that is cut short, whose lost values netCDF would read as zeros."""
    with path.open("rb") as stream:
        if stream.read(3) != b"CDF":
            return
    layouts = (each.encoding for each in dataset.variables.values())
    needed = sum(prod(each["original_shape"]) * each["dtype"].itemsize for each in layouts)
    if path.stat().st_size < needed:
        raise OSError(f"{path} is cut short. Copy or download it again.")


def _without_default_fill(variable: xr.Variable) -> np.ndarray:
    """Load values, with NaN for the floats that were masked or never written."""
    values = variable.values
    if values.dtype.kind == "f" and (unwritten := values == _DEFAULT_FILL).any():
        return np.where(unwritten, np.nan, values)
    return values


@dataclass(frozen=True)
class _Foreign:
    variable: xr.Variable

    def __getitem__(self, key: Any) -> np.ndarray:
        return _without_default_fill(self.variable[key])


@contextmanager
def _opened_variable(
    watched: Watched, group: str, name: Hashable, others: list[Any], foreign: bool
) -> Iterator[xr.Variable | _Foreign]:
    with watched.unchanged(), _opened(Path(str(watched.file)), group, others) as dataset:
        variable = dataset.variables[name]
        yield _Foreign(variable) if foreign else variable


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
