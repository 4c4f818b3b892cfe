"""A source, with the chunks in which it is read."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from operator import getitem
from typing import NamedTuple, Self

import numpy as np

from labeledsim.engine.blocks.chunked_axis import ChunkedAxis
from labeledsim.engine.chunking import Chunks, chunk_slices, grow_chunk
from labeledsim.engine.graph import Graph, Ref, Visit
from labeledsim.engine.source import Source
from labeledsim.kernels.types import Ints, listed

Cells = tuple[int, ...]
"""A cell on each of a grid's axes."""


class Window(NamedTuple):
    """A span on each of a grid's axes."""

    batch: range
    rows: range
    columns: range


@dataclass(frozen=True, eq=False)
class Grid:
    source: Source
    chunks: Chunks
    batch: ChunkedAxis
    rows: ChunkedAxis
    columns: ChunkedAxis
    _views: dict[tuple[int, ...], Ref] = field(default_factory=dict, init=False)

    @classmethod
    def over(cls, source: Source, chunk_bytes: int, *, by_rows: bool) -> Self:
        """Use Dask's chunks, or choose ones that suit streaming by rows or by columns."""
        lazy = source.lazy
        chunks = source.array.chunks if lazy else _choose_chunks(source, chunk_bytes, by_rows)
        _, batch, rows, columns = (tuple(chunks[axis] for axis in role) for role in source.axes)
        chunked_axes = (
            ChunkedAxis.visiting(batch, source.batch),
            ChunkedAxis.visiting(rows, source.rows),
        )
        return cls(source, chunks, *chunked_axes, ChunkedAxis(columns))

    @cached_property
    def chunked_axes(self) -> tuple[ChunkedAxis, ChunkedAxis, ChunkedAxis]:
        return self.batch, self.rows, self.columns

    @cached_property
    def n_chunks(self) -> int:
        return prod(map(len, self.chunks))

    @cached_property
    def slices(self) -> list[list[slice]]:
        return list(map(chunk_slices, self.chunks))

    def streamed_rows(self) -> Ints:
        """Return the job's rows in the order in which blocks have them, which may be as stored."""
        return self.source.places[1][listed(self.rows.indices(range(len(self.rows))))]

    def chunks_of(self, cells: Cells) -> Iterator[tuple[tuple[int, ...], slice]]:
        """Yield the coordinates of the chunks that lie in some cells, and the trials of each."""
        trials, *roles = self.source.axes
        at: dict[int, int] = {}
        for role, chunked, cell in zip(roles, self.chunked_axes, cells, strict=True):
            for axis, sizes in zip(role[::-1], chunked.chunks[::-1], strict=True):
                cell, at[axis] = divmod(cell, len(sizes))
        for number, span in enumerate(self.slices[trials[0]] if trials else [slice(0, 1)]):
            if span.stop > span.start:
                yield tuple(at.get(axis, number) for axis in range(len(self.chunks))), span

    def chunk(self, graph: Graph, coordinates: tuple[int, ...], visit: Visit | None) -> Ref:
        """Refer to a chunk or, in an immediate graph, read it."""
        if self.source.lazy:
            return graph.chunk(self.source.array, coordinates, visit)
        view = self.source.array[tuple(map(getitem, self.slices, coordinates, strict=True))]
        # A graph that refers to one object many times carries it only once.
        return view if graph.immediate else self._views.setdefault(coordinates, view)

    def without_caches(self, array: object) -> Grid:
        """Return a copy that is light enough to send to workers, on a stand-in for the array."""
        source = replace(self.source, array=array, members=None)
        return Grid(source, self.chunks, *map(replace, self.chunked_axes))


def _choose_chunks(source: Source, chunk_bytes: int, by_rows: bool) -> Chunks:
    shape, (trials, batch, rows, columns) = source.array.shape, source.axes
    chunk = shape
    if not source.viewable:
        outer, inner = (columns, rows) if by_rows else (rows, columns)
        axes = [*trials, *outer[::-1], *inner[::-1], *batch[::-1]]
        unit = list(source.stored_chunk or [1] * len(shape))
        if trials and isinstance(source.array, np.ndarray):
            # Short runs of memory take twice as long to add up.
            nearest = np.argmin(np.where(np.equal(shape, 1), np.inf, np.abs(source.array.strides)))
            unit[nearest] = chunk_bytes // (256 * source.array.itemsize)
        chunk = grow_chunk(unit, shape, axes, source.array.dtype.itemsize, chunk_bytes)
    return tuple(
        (step,) * (size // step) + (size % step,) * bool(size % step)
        for size, step in zip(shape, chunk, strict=True)
    )
