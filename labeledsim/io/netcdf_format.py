"""netCDF files."""

from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from labeledsim.io.chunks import is_bulk, streaming_chunk, written_chunk
from labeledsim.io.encoding import is_ours


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4).startswith((b"CDF", b"\x89HDF")) or path.stat().st_size == 0


def write(dataset: xr.Dataset, path: Path) -> None:
    variables, encoding = {}, {}
    for name, variable in dataset.variables.items():
        if variable.dtype == np.float16:
            variable = variable.astype(np.float32)
        chunk = written_chunk(variable)
        if variable.chunks is not None:
            variable = variable.chunk(dict(zip(variable.dims, chunk, strict=True)))
        variables[name] = variable
        if variable.dtype.kind in "biuf":
            checked = (
                {"fletcher32": True, "chunksizes": chunk} if variable.ndim and variable.size else {}
            )
            encoding[name] = {"_FillValue": None, **checked}
    dataset = xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)
    dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)


def read(path: Path) -> xr.Dataset:
    stamp, variables = _stamp(path), {}
    with xr.open_dataset(
        path, engine="netcdf4", cache=False, create_default_indexes=False
    ) as dataset:
        is_ours(dataset.attrs, path)
        for name, variable in dataset.variables.items():
            data: Any
            if is_bulk(name, dataset):
                chunk = streaming_chunk(variable, variable.encoding.get("chunksizes"))
                reader = _Unchanged(variable, path, stamp)
                token, meta = (
                    tokenize(path, stamp, name),
                    np.empty((0,) * len(chunk), variable.dtype),
                )
                data = da.from_array(reader, chunk, f"open-{token}", fancy=False, meta=meta)
            else:
                data = variable.values
            variables[name] = xr.Variable(variable.dims, data, variable.attrs)
        return xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


class _Unchanged:
    """A variable that refuses to be read once its file has been replaced."""

    def __init__(self, variable: xr.Variable, path: Path, stamp: tuple[int, int]) -> None:
        self._variable, self._path, self._stamp = variable, path, stamp
        self.shape, self.dtype, self.ndim = variable.shape, variable.dtype, variable.ndim

    def __getitem__(self, key: Any) -> np.ndarray:
        try:
            return self._variable[key].values
        except RuntimeError as error:
            raise OSError(
                f"{self._path} is corrupt ({error}). Restore it, or save it again."
            ) from error
        finally:
            if _stamp(self._path) != self._stamp:
                raise OSError(f"{self._path} was overwritten after it was opened. Open it again.")
