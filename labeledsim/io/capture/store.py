"""A store that is written some stimuli at a time, without knowing how many there will be."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from labeledsim.io.chunks import streaming_chunk
from labeledsim.io.stores import zarr_format
from labeledsim.io.stores.encoding import encode
from labeledsim.kernels.types import Array

_BUFFER_BYTES = 2**27
_NAME = "response"


class GrowingStore:
    """Gathers rows into whole chunks, so that none is written twice. ``path`` is a staging place.

    The labels come last, so the chunks wait in an unlabelled store beside it.
    """

    def __init__(self, path: Path, dims: tuple[str, ...]) -> None:
        self._path, self._waiting, self._dims = path, path.with_name("rows"), dims
        self._buffer: Array = np.empty(0)
        self._held = self._written = 0

    def append(self, rows: Array) -> None:
        if not len(self._buffer):
            self._allocate(rows)
        if not np.can_cast(rows.dtype, self._buffer.dtype):
            raise TypeError(
                f"The activations were {self._buffer.dtype} at first and {rows.dtype} later. "
                "Give all batches one dtype."
            )
        while len(rows):
            if self._held == len(self._buffer):
                self._flush()
            taken, rows = np.split(rows, [len(self._buffer) - self._held])
            self._buffer[self._held : self._held + len(taken)] = taken
            self._held += len(taken)

    def finish(self, coords: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
        if not self._written:
            whole = xr.DataArray(self._buffer[: self._held], coords, self._dims, attrs=attrs)
            zarr_format.write(encode(whole.rename(None)), self._path)
            return
        self._flush()
        self._lay_out(self._path, self._written, coords, attrs)
        (self._waiting / _NAME / "c").rename(self._path / _NAME / "c")
        zarr_format.mark_complete(self._path)

    def _allocate(self, rows: Array) -> None:
        shape = (max(1, _BUFFER_BYTES // rows[0].nbytes), *rows.shape[1:])
        self._chunk = streaming_chunk(dict(zip(self._dims, shape, strict=True)), rows.dtype)
        self._buffer = np.empty((shape[0] - shape[0] % self._chunk[0], *shape[1:]), rows.dtype)

    def _flush(self) -> None:
        if not self._written:
            self._lay_out(self._waiting, len(self._buffer), {}, {})
        with zarr.config.set({"array.write_empty_chunks": True}):
            array = zarr.open_array(self._waiting / _NAME, mode="r+")
        array.resize((self._written + self._held, *array.shape[1:]))
        array[self._written :] = self._buffer[: self._held]
        self._written, self._held = self._written + self._held, 0

    def _lay_out(
        self, path: Path, n_rows: int, coords: Mapping[str, Any], attrs: Mapping[str, Any]
    ) -> None:
        shape = (n_rows, *self._buffer.shape[1:])
        blank = da.empty(shape, chunks=self._chunk, dtype=self._buffer.dtype)
        x = xr.DataArray(blank, coords, self._dims, attrs=attrs).rename(None)
        zarr_format.lay_out(encode(x), path, {_NAME: self._chunk})
