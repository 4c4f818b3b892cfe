"""The private names of other libraries that we need, each imported only when it is used."""

from collections.abc import Mapping
from typing import Any


def as_task_objects(graph: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Convert Dask's tuple tasks, which it has no public way to copy."""
    from dask._task_spec import convert_legacy_graph

    tasks: Mapping[Any, Any] = convert_legacy_graph(graph)
    return tasks


def is_loaded(variable: Any) -> bool:
    """Say whether an xarray variable holds its values, without reading them."""
    return bool(variable._in_memory)


def pool_size(pool: object) -> int:
    """Return how many workers an executor has, as Dask too finds out; 0 for anything else."""
    return int(getattr(pool, "_max_workers", 0))


def netcdf_lock() -> Any:
    """Return the lock under which xarray calls the netCDF library, which is not thread-safe."""
    from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

    return NETCDF4_PYTHON_LOCK


def decoded_fill_value(encoded: Any, dtype: Any) -> Any:
    """Read a ``_FillValue`` as xarray writes it to Zarr."""
    from xarray.backends.zarr import FillValueCoder

    return FillValueCoder.decode(encoded, dtype)
