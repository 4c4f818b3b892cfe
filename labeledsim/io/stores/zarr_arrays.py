"""One array of a Zarr store, ours or another program's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from labeledsim.borrowed import decoded_fill_value
from labeledsim.io.chunk_files import ChunkFiles
from labeledsim.io.chunks import Box, Shape
from labeledsim.io.places import Place, reason, zarr_store
from labeledsim.io.stores import format_1, zarr_chunks
from labeledsim.io.stores.conventions import PACKING, Header
from labeledsim.io.stores.variables import NOTES
from labeledsim.io.stores.zarr_chunks import DAMAGED
from labeledsim.io.stores.zarr_reading import DirectArray
from labeledsim.io.versions import exists

UNNAMED = "unnamed_axis_"
Metadata = Mapping[str, Any]


class ZarrArray(NamedTuple):
    header: Header
    files: ChunkFiles
    values: Any
    """Gives the stored values in a box."""
    unit: Shape
    """The chunk that is decoded as one."""
    streams: bool
    """Whether ``save`` chose that chunk, so that it is good to read as it is."""


def open_array(folder: Place, metadata: Metadata, name: str) -> ZarrArray:
    try:
        return _open_array(folder, metadata, name)
    except (ValueError, KeyError, TypeError) as error:
        raise OSError(
            f"The metadata of {folder} is corrupt, or of a kind that zarr does not read "
            f"({error!r}). {DAMAGED}"
        ) from error


def _open_array(folder: Place, metadata: Metadata, name: str) -> ZarrArray:
    our_codecs, spare = zarr_chunks.has_our_codecs(metadata), zarr_chunks.has_spare_fill(metadata)
    complete = spare or (our_codecs and exists(folder / zarr_chunks.ALL_WRITTEN))
    values: Any
    if streams := complete and our_codecs:
        unit = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        files, attrs = (
            ChunkFiles(folder, tuple(metadata["shape"]), unit),
            metadata.get("attributes", {}),
        )
        dtype, fill = np.dtype(zarr_chunks.dtype_of(metadata)), None
        values = DirectArray(files, dtype, unit, zarr_chunks.OUR_CODECS)
    else:
        import zarr  # Slow to load.

        array = zarr.Array.from_dict(zarr.storage.StorePath(zarr_store(folder)), dict(metadata))
        files, unit, attrs = ChunkFiles.of(array, folder), array.chunks, array.attrs
        dtype, fill = array.dtype, None if spare else array.fill_value
        direct = DirectArray.of(array, metadata, files, complete)
        values = direct or _ThroughZarr(array, files, complete)

    attrs = dict(attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", metadata.get("dimension_names"))
    has_names = dims is not None and None not in dims
    if not has_names:
        dims = [f"{UNNAMED}{name}_{axis}" for axis in range(len(files.shape))]
    if dtype.kind in "fc" and isinstance(attrs.get("_FillValue"), str | list):
        attrs["_FillValue"] = decoded_fill_value(attrs["_FillValue"], dtype)
    gap = _gap(fill, dtype, attrs, as_xarray=has_names and metadata["zarr_format"] == 2)
    lookalike = our_codecs and not spare and NOTES not in attrs
    header = Header(tuple(dims), files.shape, dtype, attrs, gap, {format_1.LOOKALIKE: lookalike})
    return ZarrArray(header, files, values, unit, streams)


def _gap(fill: Any, dtype: np.dtype[Any], attrs: Metadata, as_xarray: bool) -> Any:
    """Return an array's fill value if it stands for missing data, and otherwise None.

    Only in format 2 does xarray keep a ``_FillValue`` there. Any array has a fill value, though,
    and the 0 of ``zarr.zeros`` and the 1 of ``zarr.ones`` are ordinary counts.
    """
    if fill is None or dtype.kind == "b" or fill != fill:
        return None
    if dtype.kind not in "iuf":
        return fill if as_xarray and fill else None
    if as_xarray:
        return fill if fill != 0 or PACKING & {*attrs} else None
    return None if fill in (0, 1) else fill


@dataclass(frozen=True)
class _ThroughZarr:
    array: Any
    files: ChunkFiles
    complete: bool
    """Whether an absent chunk has been lost. Other programs leave chunks out."""

    def __getitem__(self, box: Box) -> np.ndarray:
        folder = self.files.folder
        try:
            values = np.asarray(self.array[box], self.array.dtype)
        except MemoryError:
            raise
        except Exception as error:  # Each codec and each file system has errors of its own.
            raise OSError(
                f"{folder} cannot be read ({type(error).__name__}: {reason(error, folder)}). "
                "It is corrupt, or cannot be reached."
            ) from None
        if self.complete:
            for name, version in self.files.versions(self.files.names(box)).items():
                if version is None:
                    raise zarr_chunks.missing(folder / name)
        return values
