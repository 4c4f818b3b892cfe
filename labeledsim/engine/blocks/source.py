"""An array, described as batches of stimulus × neuron matrices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import prod
from operator import getitem
from typing import Any, NamedTuple, Self
from uuid import uuid4

import dask.array as da
import numpy as np

from labeledsim.engine.blocks.tracks import Chunks, Lifetimes, Track, chunk_slices, runs
from labeledsim.engine.chunking import grow_chunk
from labeledsim.engine.graph import Graph, Ref, Visit
from labeledsim.engine.keys import fingerprint, snapshot
from labeledsim.kernels.types import Array, Ints

Complaint = Callable[[int, int, int], Exception]
"""Makes the error for a gap at a (batch, row, column) index."""
Cells = tuple[int, ...]
"""A cell on each of a grid's tracks."""


class Axes(NamedTuple):
    """The axes of an array by role. The axes of one role are flattened in C order."""

    trials: tuple[int, ...]
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def sizes(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(prod(shape[axis] for axis in role) for role in self)

    def flatten(self, array: Array, copy: bool | None = None) -> Array:
        """Return the array as (trial, batch, row, column)."""
        moved = array.transpose([axis for role in self for axis in role])
        return moved.reshape(self.sizes(array.shape), copy=copy)


@dataclass(frozen=True, eq=False)
class Source:
    """One side of a comparison."""

    array: Any
    """A NumPy array, a Dask array, or anything else that yields an array when sliced."""
    axes: Axes
    batch: Ints | None
    """The indices to use, in the order that both sides share; None for all as they come."""
    rows: Ints | None
    populations: Ints | None
    """The population of each column; None if all form one."""
    n_populations: int
    complain: Complaint
    stored_chunk: tuple[int, ...] | None = None
    """The shape that a file reads as one, if it has chunks and Dask does not cut it."""
    trial_numbers: Ints | None = None
    """Given if trials are to be split into halves. One that both sides recorded has one number."""
    crossvalidated: bool = False
    """Whether to take the noise out of its Gram matrices, by the scatter of the single trials."""
    precise: bool = False
    """Whether to multiply in float64 whatever the dtype."""

    @property
    def n_trials(self) -> int:
        return self.axes.sizes(self.array.shape)[0]

    @property
    def halves(self) -> int:
        """The length of a block's first axis."""
        if self.crossvalidated:
            return self.n_trials
        return 1 if self.trial_numbers is None else 3

    @property
    def hides_trials(self) -> bool:
        """Whether NaN may rule out a split that the labels allow. Two trials have only one."""
        return self.trial_numbers is not None and self.may_have_gaps and self.n_trials > 2

    @property
    def lazy(self) -> bool:
        return isinstance(self.array, da.Array)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """The number of batches, rows and columns in use."""
        _, batch, rows, columns = self.axes.sizes(self.array.shape)
        batch = batch if self.batch is None else len(self.batch)
        return batch, rows if self.rows is None else len(self.rows), columns

    @property
    def may_have_gaps(self) -> bool:
        return bool(self.array.dtype.kind == "f")

    @property
    def product_dtype(self) -> np.dtype[Any]:
        wide = self.precise or (self.array.dtype.kind == "f" and self.array.dtype.itemsize >= 8)
        return np.dtype(np.float64 if wide else np.float32)

    @property
    def exact_dtype(self) -> np.dtype[Any]:
        """The dtype that holds the values without rounding until they are centred."""
        wide = self.axes.trials or np.result_type(self.array.dtype, np.float32).itemsize > 4
        return np.dtype(np.float64) if wide else self.product_dtype

    @cached_property
    def viewable(self) -> bool:
        """Whether any part of the matrices can be had without reading or copying."""
        if not isinstance(self.array, np.ndarray) or self.axes.trials:
            return False
        try:
            self.axes.flatten(self.array, copy=False)
        except ValueError:
            return False
        return True

    @cached_property
    def population_sizes(self) -> Ints:
        if self.populations is None:
            return np.array([self.shape[2]])
        return np.bincount(self.populations)

    @cached_property
    def interleaved(self) -> bool:
        return self.populations is not None and bool(np.any(np.diff(self.populations) < 0))

    def snapshot(self) -> Self:
        return replace(self, array=snapshot(self.array, self._array_token))

    @cached_property
    def _array_token(self) -> str:
        # Hashing any other array would read a whole file.
        known = isinstance(self.array, np.ndarray | da.Array)
        return fingerprint(self.array) if known else uuid4().hex

    def __dask_tokenize__(self) -> object:
        return fingerprint(
            self._array_token, [getattr(self, each.name) for each in fields(self)[1:]]
        )


@dataclass(frozen=True, eq=False)
class StoredGram:
    """Gram matrices that stand in for one side: (batch, population, row, column), held whole."""

    array: Any
    n_neurons: Any
    batch: Ints
    rows: Ints
    columns: Ints
    complain: Complaint

    @property
    def lazy(self) -> bool:
        return isinstance(self.array, da.Array) or isinstance(self.n_neurons, da.Array)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.batch), len(self.rows), len(self.rows)

    @property
    def n_populations(self) -> int:
        return int(self.array.shape[1])

    def snapshot(self) -> Self:
        arrays = (snapshot(each, fingerprint(each)) for each in (self.array, self.n_neurons))
        return replace(self, **dict(zip(("array", "n_neurons"), arrays, strict=True)))


@dataclass(frozen=True, eq=False)
class Grid:
    """A source with the chunks in which it is read."""

    source: Source
    chunks: Chunks
    batch: Track
    rows: Track
    columns: Track
    _views: dict[tuple[int, ...], Any] = field(default_factory=dict, init=False)
    _places: dict[tuple[int, int], Ints] = field(default_factory=dict, init=False)

    @classmethod
    def over(cls, source: Source, chunk_bytes: int, *, by_rows: bool) -> Self:
        """Use Dask's chunks, or choose ones that suit streaming by rows or by columns."""
        chunks = (
            source.array.chunks if source.lazy else _choose_chunks(source, chunk_bytes, by_rows)
        )
        _, batch, rows, columns = (tuple(chunks[axis] for axis in role) for role in source.axes)
        tracks = Track.visiting(batch, source.batch), Track.visiting(rows, source.rows)
        return cls(source, chunks, *tracks, Track(columns))

    @property
    def n_chunks(self) -> int:
        return prod(map(len, self.chunks))

    @cached_property
    def slices(self) -> list[list[slice]]:
        return list(map(chunk_slices, self.chunks))

    @property
    def tracks(self) -> tuple[Track, Track, Track]:
        return self.batch, self.rows, self.columns

    def chunks_of(self, cells: Cells) -> Iterator[tuple[tuple[int, ...], slice]]:
        """Yield the coordinates of the chunks that lie in some cells, and the trials of each."""
        trials, *roles = self.source.axes
        at: dict[int, int] = {}
        for role, track, cell in zip(roles, self.tracks, cells, strict=True):
            at.update(zip(role, track.coordinates(cell), strict=True))
        for number, span in enumerate(self.slices[trials[0]] if trials else [slice(0, 1)]):
            if span.stop > span.start:
                yield tuple(at.get(axis, number) for axis in range(len(self.chunks))), span

    def chunk(self, graph: Graph, coordinates: tuple[int, ...], visit: Visit | None) -> Ref:
        """Refer to a Dask array's chunk, or view another's: as one object, which travels once."""
        if self.source.lazy:
            return graph.chunk(self.source.array, coordinates, visit)
        if coordinates not in self._views:
            box = tuple(map(getitem, self.slices, coordinates))
            self._views[coordinates] = self.source.array[box]
        return self._views[coordinates]

    def places(self, track: int, cell: int) -> Ints:
        """Return the job's number for each batch (track 0) or row (1) of a cell, or else -1."""
        if (track, cell) not in self._places:
            self._places[track, cell] = self._numbers[track][self.tracks[track].members(cell)]
        return self._places[track, cell]

    @cached_property
    def _numbers(self) -> list[Ints]:
        _, n_batch, n_rows, _ = self.source.axes.sizes(self.source.array.shape)
        found: list[Ints] = []
        for size, used in ((n_batch, self.source.batch), (n_rows, self.source.rows)):
            in_use = np.arange(size) if used is None else used
            found.append(np.full(size, -1, np.int32))
            found[-1][in_use] = np.arange(len(in_use))
        return found

    def in_runs_of(self, n_rows: int) -> Self:
        return replace(self, rows=replace(self.rows, unit=n_rows))

    def with_rows(self, order: Ints) -> Self:
        return replace(self, rows=self.rows.permuted(order))

    def populations(self, columns: range) -> Ints:
        if self.source.populations is None:
            return np.zeros(len(columns), np.int8)
        return self.source.populations[self.columns.indices(columns)]

    def open_populations(self, spans: Sequence[range]) -> int:
        """Return the most populations that are begun and not finished in one span of columns."""
        if self.source.populations is None or len(spans) == 1:
            return self.source.n_populations
        return self._population_lifetimes.most_open(spans)

    @cached_property
    def _population_lifetimes(self) -> Lifetimes:
        populations = self.populations(range(len(self.columns)))
        return Lifetimes.of(*runs(populations), self.source.n_populations)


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
