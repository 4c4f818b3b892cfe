"""The files of a Zarr array, and whether they are still as they were when it was opened.

A write to a region changes some chunks and nothing else, so each chunk is checked as it is read.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from labeledsim.io.chunks import Box, Shape, chunks_in, whole_box
from labeledsim.io.places import Place, Remote, for_each
from labeledsim.io.versions import Version, next_moment, read_version, replaced, settle, version_of

_MOST_SURVEYED = 256
"""The versions of more chunks than this would be slow to ask for, and to send with each task."""
Seen = list[tuple[str, Version | None]]
"""Names of files that were read, each with the version that the server's reply showed."""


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

    def read(self, key: str, span: slice, seen: Seen) -> bytes | None:
        """Return some bytes of a file, or None if it is absent, and add to ``seen``."""
        content, version = read_version(self.folder / key, span)
        if content is None or version is not None:
            seen.append((key, version))
        return content

    def versions(self, keys: Sequence[str]) -> dict[str, Version | None]:
        found = for_each(lambda key: version_of(self.folder / key), keys, self.folder)
        return dict(zip(keys, found, strict=True))


class ReportsVersions(ABC):
    """An array that can say which versions of its files it read, which saves asking for them."""

    @abstractmethod
    def read(self, box: Box, seen: Seen) -> np.ndarray: ...


@dataclass(frozen=True)
class WatchedChunks:
    files: ChunkFiles
    versions: Mapping[str, Version | None]
    """Of the metadata, and of every chunk unless ``since`` is given."""
    since: int | None = None
    """A chunk with this time or a later one was written after the opening."""

    def guarding(self, array: Any) -> _Guarded:
        return _Guarded(array, self)

    def check(self, box: Box, seen: Seen) -> None:
        folder, shown = self.files.folder, dict(seen)
        keys = [key for key in self.files.names(box) if key not in shown]
        # Another store that is moved here has old chunks, and only its metadata shows it.
        # S3 cannot move a file, but only copy it, which gives it a new time.
        dated = isinstance(folder, Remote) and folder.on_s3 and not keys and all(shown.values())
        if self.since is not None and not dated:
            keys.append(self.files.metadata)
        if any(self._has_changed(*each) for each in [*seen, *self.files.versions(keys).items()]):
            raise replaced(folder)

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
        seen: Seen = []
        try:
            if isinstance(self.array, ReportsVersions):
                return self.array.read(box, seen)
            return np.asarray(self.array[box])
        finally:
            self.watched.check(box, seen)


def watch(arrays: Sequence[ChunkFiles]) -> list[WatchedChunks]:
    """Note the version of every chunk of a store's arrays or, if they are many, only the time."""

    def survey(keys: Callable[[ChunkFiles], list[str]]) -> list[dict[str, Version | None]]:
        return for_each(
            lambda each: each.versions([each.metadata, *keys(each)]), arrays, arrays[0].folder
        )

    if not arrays:
        return []
    if sum(each.count for each in arrays) > _MOST_SURVEYED:
        seen = survey(lambda each: each.names(tuple(slice(n - 1, n) for n in each.shape)))
        times = [version.time for each in seen for version in each.values() if version]
        since = all(times) and next_moment([each.folder / each.metadata for each in arrays])
        if since and all(each and each < since for each in times):
            return [WatchedChunks(*each, since) for each in zip(arrays, seen, strict=True)]
    seen = survey(ChunkFiles.names)
    settle(version for each in seen for version in each.values())
    return [WatchedChunks(*each) for each in zip(arrays, seen, strict=True)]
