"""The chunks of the arrays that ``save`` writes: how they are encoded, and how to know them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from labeledsim.io.chunks import Shape, whole_box
from labeledsim.io.places import Place
from labeledsim.io.stores.variables import NOTES
from labeledsim.io.stores.zarr_codecs import Codecs

DAMAGED = "Restore the store from a copy, or save it again."
ALL_WRITTEN = "labeledsim.txt"
"""This file vouches for the chunks of an array whose fill value cannot."""
OUR_CODECS = Codecs("blosc", checksum=True)


def spare_value(dtype: np.dtype[Any]) -> Any:
    """Return a fill value that no chunk will be full of, or None if the dtype has none to spare.

    xarray leaves out a chunk that holds only the fill value. With this one it writes every chunk,
    even of zeros or NaN, and so a chunk that is absent has been lost.
    """
    if dtype.kind == "f":
        return float(np.finfo(dtype).min)
    if dtype.kind in "iuMm":
        # A saturated sensor gives the largest value itself.
        return int(np.iinfo(dtype if dtype.kind in "iu" else np.int64).max) - 1
    return "<lost>" if dtype.kind in "OTU" else None


def dtype_of(metadata: Mapping[str, Any]) -> np.dtype[Any] | None:
    """Return the dtype of an array in Zarr's format 3, if it is one that ``save`` writes."""
    kind = metadata.get("data_type")
    if kind == "string":
        return np.dtype(object)
    simple = isinstance(kind, str) and kind.startswith(("bool", "int", "uint", "float"))
    return np.dtype(kind) if simple else None


def has_our_codecs(metadata: Mapping[str, Any]) -> bool:
    """Say whether ``save`` wrote an array, or xarray copied it from one that ``save`` wrote."""
    match metadata:
        case {
            "chunk_grid": {"name": "regular"},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "codecs": [
                {"name": "bytes" | "vlen-utf8"} as first,
                {"name": "blosc", "configuration": {"cname": "lz4"}},
                {"name": "crc32c"},
            ],
        }:
            little = first.get("configuration", {}).get("endian", "little") == "little"
            return little and dtype_of(metadata) is not None
    return False


def has_spare_fill(metadata: Mapping[str, Any]) -> bool:
    ours = has_our_codecs(metadata) or NOTES in metadata.get("attributes", {})
    dtype = dtype_of(metadata)
    return ours and dtype is not None and metadata["fill_value"] == spare_value(dtype)


def shuffle_for(dtype: np.dtype[Any]) -> Any:
    """Shuffling by bit halves counts, and only slows floats down."""
    return "shuffle" if dtype.kind == "f" else "bitshuffle"


def encoded(values: np.ndarray, chunk: Shape) -> bytes:
    """Return the file of one chunk. At the array's edge, ``values`` may be smaller than it."""
    import google_crc32c
    from numcodecs import Blosc, VLenUTF8

    dtype = object if values.dtype.kind in "OTU" else values.dtype.newbyteorder("<")
    values = values.astype(dtype, copy=False)
    if values.shape != chunk:
        values, given = np.full(chunk, spare_value(values.dtype) or 0, values.dtype), values
        values[whole_box(given.shape)] = given
    shuffle = getattr(Blosc, shuffle_for(values.dtype).upper())
    flat = VLenUTF8().encode(values.ravel()) if values.dtype == object else values.ravel()
    payload: bytes = Blosc("lz4", shuffle=shuffle).encode(flat)
    checksum: int = google_crc32c.value(payload)
    return payload + checksum.to_bytes(4, "little")


def missing(chunk: Place) -> OSError:
    return OSError(
        f"The chunk {chunk} is missing. If it was lost, restore the store from a copy. If you "
        "wrote there with xarray, it left out a chunk that held only the array's fill value: write "
        "that part again with to_zarr(..., write_empty_chunks=True)."
    )
