"""The files of a Zarr array, and whether they are still as they were when it was opened.

A write to a region changes some chunks and nothing else, so each chunk is checked as it is read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from labeledsim.io.chunks import Box, Shape, chunks_in, whole_box
from labeledsim.io.places import Place, for_each
from labeledsim.io.versions import Version, next_moment, replaced, settle, version_of

_MOST_SURVEYED = 256
"""The versions of more chunks than this would be slow to ask for, and to send with each task."""


@dataclass(frozen=True)
class ChunkFiles:
    folder: Place
    shape: Shape
    chunk: Shape
    """What one file holds, which in a sharded array is a shard."""
    metadata: str = "zarr.json"
    prefix: tuple[str, ...] = ("c",)
    separator: str = "/"

    @classmethod
    def of(cls, array: Any, folder: Place) -> Self:
        """Describe a ``zarr.Array``."""
        metadata, grid = array.metadata, (folder, array.shape, array.shards or array.chunks)
        if metadata.zarr_format == 2:
            return cls(*grid, ".zarray", (), metadata.dimension_separator)
        naming = metadata.chunk_key_encoding
        return cls(*grid, "zarr.json", () if naming.name == "v2" else ("c",), naming.separator)

    @property
    def count(self) -> int:
        return prod(-(-size // step) for size, step in zip(self.shape, self.chunk, strict=True))

    def name(self, index: Shape) -> str:
        return self.separator.join([*self.prefix, *map(str, index)]) or "0"

    def names(self, box: Box | None = None) -> list[str]:
        return list(map(self.name, chunks_in(box or whole_box(self.shape), self.chunk)))

    def versions(self, keys: Sequence[str]) -> dict[str, Version | None]:
        found = for_each(lambda key: version_of(self.folder / key), keys, self.folder)
        return dict(zip(keys, found, strict=True))


@dataclass(frozen=True)
class WatchedChunks:
    files: ChunkFiles
    versions: Mapping[str, Version | None]
    """Of the metadata, and of every chunk unless ``since`` is given."""
    since: int | None = None
    """A chunk with this time or a later one was written after the opening."""

    def guarding(self, array: Any) -> "_Guarded":
        return _Guarded(array, self)

    def check(self, box: Box) -> None:
        # Another store that is moved here has old chunks, and only its metadata shows it.
        keys = self.files.names(box) + ([] if self.since is None else [self.files.metadata])
        for key, version in self.files.versions(keys).items():
            if self._has_changed(key, version):
                raise replaced(self.files.folder)

    def _has_changed(self, key: str, version: Version | None) -> bool:
        if key in self.versions:
            return version != self.versions[key]
        if version is None and isinstance(self.files.folder, Path):
            # Deleting a chunk changes the time of its folder.
            version = next(filter(None, map(version_of, (self.files.folder / key).parents)))
        return bool(version and version.time and self.since and version.time >= self.since)


@dataclass(frozen=True)
class _Guarded:
    """Discards a read, or explains its failure, if a chunk has changed."""

    array: Any
    watched: WatchedChunks

    def __getitem__(self, box: Box) -> np.ndarray:
        try:
            return np.asarray(self.array[box])
        finally:
            self.watched.check(box)


def watch(arrays: Sequence[ChunkFiles]) -> list[WatchedChunks]:
    """Note the version of every chunk of a store's arrays or, if they are many, only the time."""
    if sum(each.count for each in arrays) > _MOST_SURVEYED:
        last = [each.names(tuple(slice(size - 1, size) for size in each.shape)) for each in arrays]
        seen = [each.versions([each.metadata, *at]) for each, at in zip(arrays, last, strict=True)]
        times = [version.time for each in seen for version in each.values() if version]
        since = all(times) and next_moment([each.folder / each.metadata for each in arrays])
        if since and all(each and each < since for each in times):
            return [WatchedChunks(*each, since) for each in zip(arrays, seen, strict=True)]
    seen = [each.versions([each.metadata, *each.names()]) for each in arrays]
    settle(version for each in seen for version in each.values())
    return [WatchedChunks(*each) for each in zip(arrays, seen, strict=True)]
