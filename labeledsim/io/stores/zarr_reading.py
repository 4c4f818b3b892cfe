"""Read a box of a Zarr array from its files, without zarr.

zarr would take a lost chunk for the fill value, its event loop and extra copies cost as much as
the decoding, and it does not say which version of a file it read.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from threading import get_ident
from typing import Any, Self

import numpy as np

from labeledsim.io.chunk_files import ChunkFiles, ReportsVersions, Seen
from labeledsim.io.chunks import Box, Shape, chunks_in, overlap
from labeledsim.io.places import for_each
from labeledsim.io.replies import WHOLE
from labeledsim.io.stores.zarr_chunks import DAMAGED, missing
from labeledsim.io.stores.zarr_codecs import Buffer, Codecs

_LEFT_OUT = 2**64 - 1
"""The offset that a shard's index gives for a chunk that it does not hold."""


@dataclass(frozen=True)
class ShardIndex:
    """The table in a shard, a file of several chunks, that gives each one's offset and length."""

    codecs: Codecs
    at_start: bool


@dataclass(frozen=True)
class DirectArray(ReportsVersions):
    files: ChunkFiles
    dtype: np.dtype[Any]
    chunk: Shape
    codecs: Codecs
    fill: Any = None
    """The value of an absent chunk, or None if such a chunk has been lost."""
    index: ShardIndex | None = None

    @classmethod
    def of(
        cls, array: Any, metadata: Mapping[str, Any], files: ChunkFiles, complete: bool
    ) -> Self | None:
        """Stand in for a ``zarr.Array``, if it holds numbers and has the common codecs."""
        dtype, index = array.dtype, None
        if dtype.kind not in "biuf" or not dtype.isnative or metadata.get("storage_transformers"):
            return None
        match metadata:
            case {"zarr_format": 2}:
                codecs = Codecs.of_format_2(metadata)
            case {"codecs": [{"name": "sharding_indexed", "configuration": shard}]}:
                codecs, of_index = Codecs.of(shard["codecs"]), Codecs.of(shard["index_codecs"])
                if of_index is None:
                    return None
                index = ShardIndex(of_index, shard.get("index_location") == "start")
            case _:
                codecs = Codecs.of(metadata["codecs"])
        fill = None if complete else 0 if array.fill_value is None else array.fill_value
        return cls(files, dtype, array.chunks, codecs, fill, index) if codecs else None

    def __getitem__(self, box: Box) -> np.ndarray:
        return self.read(box, [])

    def read(self, box: Box, seen: Seen) -> np.ndarray:
        values = np.empty([span.stop - span.start for span in box], self.dtype)
        by_file, per_file = defaultdict(list), self._per_file
        for index in chunks_in(box, self.chunk):
            by_file[tuple(at // n for at, n in zip(index, per_file, strict=True))].append(index)

        # Each thread reuses one buffer, as touching new memory can take as long as decoding.
        buffers = cache(lambda _thread: np.empty(self.chunk, self.dtype))

        def read_file(file: Shape) -> None:
            name = self.files.name(file)
            for index, content in self._contents(name, by_file[file], seen):
                in_box, in_chunk = overlap(box, index, self.chunk)
                target = values[in_box] if box else values
                if content is None:
                    target[...] = self._fill_for(name)
                elif target.shape == self.chunk and target.flags.c_contiguous:
                    self._decode(name, self.codecs, content, target)
                else:
                    self._decode(name, self.codecs, content, buffer := buffers(get_ident()))
                    target[...] = buffer[in_chunk]

        for_each(read_file, by_file, self.files.folder)
        return values

    @property
    def _per_file(self) -> Shape:
        return tuple(a // max(b, 1) for a, b in zip(self.files.chunk, self.chunk, strict=True))

    def _fill_for(self, name: str) -> Any:
        if self.fill is None:
            raise missing(self.files.folder / name)
        return self.fill

    def _decode(self, name: str, codecs: Codecs, content: Buffer, values: np.ndarray) -> None:
        try:
            codecs.decode(content, values)
        except MemoryError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            file = self.files.folder / name
            raise OSError(f"The chunk {file} is corrupt: {error}. {DAMAGED}") from None

    def _contents(
        self, name: str, indices: Sequence[Shape], seen: Seen
    ) -> Iterator[tuple[Shape, Buffer | None]]:
        """Give the encoded bytes of some chunks of one file, or None for one that is absent."""
        if self.index is None:
            yield indices[0], self.files.read(name, WHOLE, seen)
            return
        table = np.empty((*self._per_file, 2), "<u8")
        size = table.nbytes + self.index.codecs.added_bytes
        span = slice(0, size) if self.index.at_start else slice(-size, None)
        # If every chunk is wanted, one request brings them and the index.
        whole = len(indices) == table.size // 2
        if (first := self.files.read(name, WHOLE if whole else span, seen)) is None:
            yield from dict.fromkeys(indices).items()
            return
        self._decode(name, self.index.codecs, first[span] if whole else first, table)
        spans = {}
        for index in indices:
            start, length = table[tuple(np.mod(index, self._per_file))].tolist()
            if start == _LEFT_OUT:
                yield index, None
            else:
                spans[index] = slice(start, start + length)
        runs = [(slice(0, None), list(spans))] if whole else _runs(spans)

        def read_run(run: tuple[slice, list[Shape]]) -> memoryview:
            return memoryview(first if whole else self.files.read(name, run[0], seen) or b"")

        contents = for_each(read_run, runs, self.files.folder)
        for (run, members), content in zip(runs, contents, strict=True):
            for index in members:
                yield index, content[spans[index].start - run.start : spans[index].stop - run.start]


def _runs(spans: Mapping[Shape, slice]) -> list[tuple[slice, list[Shape]]]:
    """Join chunks that lie close together in a file into one read, at most half of it waste."""
    runs: list[tuple[slice, list[Shape]]] = []
    for index, span in sorted(spans.items(), key=lambda item: item[1].start):
        if runs and span.start - runs[-1][0].stop <= span.stop - span.start:
            run, members = runs[-1]
            members.append(index)
            runs[-1] = slice(run.start, max(run.stop, span.stop)), members
        else:
            runs.append((span, [index]))
    return runs
