"""Read the arrays that ``save`` wrote straight from their chunks.

zarr would take a missing chunk for zeros, and its extra copies double the time.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize

from labeledsim.io.chunks import Shape, is_bulk
from labeledsim.io.lazy import Box, Stored, lazily, replaced
from labeledsim.io.places import Place

DAMAGED = "Restore the store from a copy, or save it again."
_INTACT = 0x48674BC7
"""The CRC-32C of any bytes that are followed by their own."""


def read_variable(store: Place, name: str, write_id: str, *, is_label: bool) -> xr.Variable:
    """Return responses lazily, and anything else at once, as stored."""
    try:
        metadata = json.loads((store / name / "zarr.json").read_bytes())
        kind, chunk = metadata["data_type"], metadata["chunk_grid"]["configuration"]["chunk_shape"]
        dtype = np.dtype(object if kind == "string" else kind)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise OSError(f"The metadata of {store / name} is missing or corrupt. {DAMAGED}") from None
    files = _ChunkFiles(store, write_id, name, tuple(metadata["shape"]), tuple(chunk), dtype)
    dims, attrs = metadata.get("dimension_names", ()), metadata.get("attributes", {})
    times = "since" in str(attrs.get("units")) or "dtype" in attrs
    if is_label or times or not is_bulk(files):
        return xr.Variable(dims, files.whole(), attrs)
    stored = Stored(files.opened, files.shape, dtype, files.chunk)
    return xr.Variable(
        dims, lazily(stored, files.chunk, tokenize(str(store), write_id, name)), attrs
    )


@dataclass(frozen=True)
class _ChunkFiles:
    store: Place
    write_id: str
    name: str
    shape: Shape
    chunk: Shape
    dtype: np.dtype[Any]

    @contextmanager
    def opened(self) -> Iterator["_ChunkFiles"]:
        try:
            yield self
        finally:
            try:
                metadata = (self.store / "zarr.json").read_bytes()
            except FileNotFoundError:
                metadata = b""
            if self.write_id.encode() not in metadata:
                raise replaced(self.store)

    def __getitem__(self, box: Box) -> np.ndarray:
        """Return the chunk that ``box`` covers."""
        import google_crc32c
        from numcodecs import VLenUTF8, blosc

        numbers = [each.start // step for each, step in zip(box, self.chunk, strict=True)]
        file = self.store / "/".join([self.name, "c", *map(str, numbers)])
        try:
            content = file.read_bytes()
        except FileNotFoundError:
            raise OSError(f"The chunk {file} is missing. {DAMAGED}") from None
        if len(content) <= 4 or google_crc32c.value(content) != _INTACT:
            raise OSError(f"The chunk {file} is corrupt: its checksum does not match. {DAMAGED}")
        payload = memoryview(content)[:-4]
        if self.dtype == object:
            values = VLenUTF8().decode(blosc.decompress(payload)).reshape(self.chunk)
        else:
            blosc.decompress(payload, values := np.empty(self.chunk, self.dtype))
        return np.asarray(values[(*(slice(each.stop - each.start) for each in box), ...)])

    def whole(self) -> np.ndarray:
        values = np.empty(self.shape, self.dtype)
        spans = (
            [slice(start, min(size, start + step)) for start in range(0, size, step)]
            for size, step in zip(self.shape, self.chunk, strict=True)
        )
        for box in product(*spans):
            values[box] = self[box][()]
        return values
