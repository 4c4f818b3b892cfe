"""A store that is written some stimuli at a time, without knowing how many there will be."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from labeledsim.io.chunks import box_of, chunks_in, streaming_chunk, whole_box
from labeledsim.io.stores import zarr_writing
from labeledsim.io.stores.encoding import DEFAULT_NAME, encode
from labeledsim.kernels.types import Array

_BUFFER_BYTES = 2**27


class GrowingStore:
    """Gathers rows into whole chunks, so none is written twice. ``path`` is a staging place."""

    def __init__(self, path: Path, dims: tuple[str, ...]) -> None:
        self._claim, self._dims = zarr_writing.Claim.on(path), dims
        self._buffer: Array = np.empty(0)
        self._held = self._written = 0

    def append(self, rows: Array) -> None:
        if not len(rows):
            return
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

    def finish(self, coords: xr.Coordinates, attrs: Mapping[str, Any]) -> None:
        if not self._written:
            whole = xr.DataArray(self._buffer[: self._held], coords, self._dims, attrs=attrs)
            zarr_writing.write(encode(whole.rename(None)), self._claim.store)
            return
        self._flush()
        blank = da.empty((self._written, *self._buffer.shape[1:]), dtype=self._buffer.dtype)
        x = xr.DataArray(blank, coords, self._dims, attrs=attrs).rename(None)
        zarr_writing.finish(
            self._claim, zarr_writing.lay_out(encode(x), {DEFAULT_NAME: self._chunk})
        )

    def _allocate(self, rows: Array) -> None:
        shape = (max(1, _BUFFER_BYTES // rows[0].nbytes), *rows.shape[1:])
        self._chunk = streaming_chunk(dict(zip(self._dims, shape, strict=True)), rows.dtype)
        self._buffer = np.empty((shape[0] - shape[0] % self._chunk[0], *shape[1:]), rows.dtype)

    def _flush(self) -> None:
        if not self._written:
            self._claim.take()
        rows, before = self._buffer[: self._held], self._written // self._chunk[0]
        for index in chunks_in(whole_box(rows.shape), self._chunk):
            values = rows[box_of(index, self._chunk, rows.shape)]
            self._claim.put_chunk(
                DEFAULT_NAME, (before + index[0], *index[1:]), values, self._chunk
            )
        self._written, self._held = self._written + self._held, 0
