"""netCDF files."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from labeledsim.io.chunks import is_bulk, lazily, stamp, written_chunk
from labeledsim.io.encoding import is_ours


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4).startswith((b"CDF", b"\x89HDF")) or path.stat().st_size == 0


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


def read(path: Path) -> xr.Dataset:
    variables = {}
    with _opened(path) as dataset:
        is_ours(dataset.attrs, path)
        for name, variable in dataset.variables.items():
            data: Any
            if is_bulk(name, dataset):
                others = [each for each in dataset.variables if each != name]
                part, token = (
                    partial(_read_part, path, name, others),
                    tokenize(path, stamp(path), name),
                )
                data = lazily(
                    variable, variable.encoding.get("chunksizes"), part, path, f"open-{token}"
                )
            else:
                data = variable.values
            checked = {"fletcher32": variable.encoding.get("fletcher32")}
            variables[name] = xr.Variable(variable.dims, data, variable.attrs, checked)
        return xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)


def _read_part(path: Path, name: Hashable, others: list[Any], key: Any) -> np.ndarray:
    with _opened(path, others) as dataset:
        return dataset.variables[name][key].values


@contextmanager
def _opened(path: Path, skipped: list[Any] | None = None) -> Iterator[xr.Dataset]:
    """Hold the file only briefly: xarray shares handles by path, even after it is replaced."""
    options: Any = {"cache": False, "create_default_indexes": False, "drop_variables": skipped}
    try:
        with (
            NETCDF4_PYTHON_LOCK,
            xr.open_dataset(path, engine="netcdf4", lock=False, **options) as dataset,
        ):
            yield dataset
    except RuntimeError as error:
        raise OSError(f"{path} is corrupt ({error}). Restore it, or save it again.") from error
