"""The chunks in which stores are written and read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from labeledsim.engine.chunking import grow_chunk
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL

_LONGEST_WHOLE_SIDE = 4096
_TILE = 2048
_RECHUNK_BYTES = 2**27


def streaming_chunk(variable: xr.Variable, unit: Sequence[int] | None = None) -> tuple[int, ...]:
    """Return a multiple of ``unit`` that spans all trials and the shorter side of the matrix."""
    dims, shape = variable.dims, variable.shape
    trials = [axis for axis, dim in enumerate(dims) if dim == TRIAL]
    others = [axis for axis in reversed(range(len(dims))) if axis not in trials]
    rows = [dims.index(STIMULUS)] if STIMULUS in dims else others[-1:]
    columns = [dims.index(NEURON)] if NEURON in dims else others
    columns = [axis for axis in columns if axis not in rows]
    short, long = sorted([rows, columns], key=lambda axes: prod(shape[axis] for axis in axes))
    itemsize = max(variable.dtype.itemsize, 1)
    chunk = tuple(unit or [1] * len(dims))
    if prod(shape[axis] for axis in short) > _LONGEST_WHOLE_SIDE:
        chunk = grow_chunk(chunk, shape, short, itemsize, _TILE * itemsize)
        short = []
    rest = [axis for axis in others if axis not in rows + columns]
    return grow_chunk(chunk, shape, [*trials, *short, *long, *rest], itemsize)


def written_chunk(variable: xr.Variable) -> tuple[int, ...]:
    """Return the streaming chunk, or the nearest that can be had without holding the array."""
    chunk = list(streaming_chunk(variable))
    if variable.chunks is None:
        return tuple(chunk)
    source = [max(sizes) for sizes in variable.chunks]
    limit = max(_RECHUNK_BYTES // variable.dtype.itemsize, 2 * prod(source))
    while prod(map(max, source, chunk)) > limit:
        gathered = int(np.argmax(np.divide(chunk, source)))
        chunk[gathered] = -(-chunk[gathered] // 2)
    scattered = [axis for axis, size in enumerate(source) if size > chunk[axis]]
    return grow_chunk(chunk, np.maximum(source, chunk).tolist(), scattered, variable.dtype.itemsize)


def is_bulk(name: Any, dataset: xr.Dataset) -> bool:
    """Say whether a variable is read lazily; labels and single values are read on opening."""
    variable = dataset.variables[name]
    return name in dataset.data_vars and variable.dtype.kind in "biuf" and variable.size > 1


def stamp(file: Path) -> tuple[int, int] | None:
    """Return something that changes when a file is replaced."""
    return ((status := file.stat()).st_mtime_ns, status.st_size) if file.exists() else None


def lazily(
    variable: xr.Variable,
    unit: Sequence[int] | None,
    read: Callable[[Any], Any],
    file: Path,
    name: str,
) -> da.Array:
    """Put Dask over a stored variable, which is ``read`` only for as long as ``file`` stays."""
    reader = _Unchanged(read, file, stamp(file), variable.shape, variable.dtype, variable.ndim)
    meta = np.empty((0,) * variable.ndim, variable.dtype)
    array: da.Array = da.from_array(
        reader, streaming_chunk(variable, unit), name, fancy=False, meta=meta
    )
    return array


@dataclass(frozen=True)
class _Unchanged:
    read: Callable[[Any], Any]
    file: Path
    stamp: tuple[int, int] | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ndim: int

    def __getitem__(self, key: Any) -> np.ndarray:
        try:
            return np.asarray(self.read(key))
        finally:
            if stamp(self.file) != self.stamp:
                raise OSError(
                    f"{self.file} was moved or overwritten after it was opened. Open it again."
                )
