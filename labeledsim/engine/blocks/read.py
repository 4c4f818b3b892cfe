"""From chunks to the raw values of blocks: reading, trial means and alignment.

A *piece* is a chunk as (half, batch, row, column), averaged over its trials. A crossvalidated side
keeps its single trials along the first axis instead. Blocks are put together from pieces.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
from dask.base import tokenize

from labeledsim.engine.blocks.chunked_axis import ChunkedAxis, Cut, within
from labeledsim.engine.blocks.grid import Cells, Grid, Window
from labeledsim.engine.blocks.halves import second_half
from labeledsim.engine.graph import Graph, Ref, Visit
from labeledsim.engine.source import Axes
from labeledsim.kernels.blocks.trials import HalfSums, TrialSums, sum_halves, sum_trials
from labeledsim.kernels.types import Array, Floats, Index, Mask, listed

_SHORT_SIDE = 48
_ON_THE_SPOT = Visit(None)


@dataclass(eq=False)
class Reader:
    """Makes pieces: as tasks that Dask hands over or, in an immediate graph, on the spot."""

    graph: Graph
    grid: Grid
    halves: Ref
    """Which trials are in the second half, if they are split."""
    crop: Window | None
    """The part of each chunk that is worth holding; None to keep chunks whole for every pass."""
    _tasks: dict[Cells, Ref] = field(default_factory=dict)

    def under(self, windows: Sequence[Window], visit: Visit) -> list[Ref]:
        """Return the tasks for the pieces under some windows. Other windows may share them."""
        cells = dict.fromkeys(at for window in windows for at in cells_under(self.grid, window))
        self._tasks |= {at: self.piece(at, visit) for at in cells if at not in self._tasks}
        return [self._tasks[at] for at in cells]

    def piece(self, cells: Cells, visit: Visit = _ON_THE_SPOT) -> Ref:
        graph, source = self.graph, self.grid.source
        parts: Iterable[Ref] = (self._read(cells, *at, visit) for at in self.grid.chunks_of(cells))
        if source.axes.trials and not source.crossvalidated:
            parts = [graph.call(_means, graph.running_total(parts, graph.threads))]
        if self.crop is not None:
            chunked_axes = list(zip(self.grid.chunked_axes, self.crop, cells, strict=True))
            picks = tuple(chunked.used(span, cell) for chunked, span, cell in chunked_axes)
            wholes = (slice(0, chunked.cell_sizes[cell]) for chunked, _, cell in chunked_axes)
            if not all(isinstance(a, slice) and a == b for a, b in zip(picks, wholes, strict=True)):
                parts = (graph.call(_crop, part, picks) for part in parts)
        first, *others = parts
        return graph.call(np.concatenate, [first, *others]) if others else first

    def _read(self, cells: Cells, at: tuple[int, ...], trials: slice, visit: Visit) -> Ref:
        graph, source = self.graph, self.grid.source
        if source.trial_numbers is not None:
            # Even a chunk that is kept must wait for the halves, or Dask would hold it unaveraged.
            rows = source.places[1][self.grid.rows.members(cells[1])]
            second = graph.nested(second_half, self.halves, rows, source.trial_numbers[trials])
            chunk = self.grid.chunk(graph, at, visit)
            return graph.call(_sum_halves, chunk, source.axes, second, visit.gate)
        chunk = self.grid.chunk(graph, at, None if self.crop is None else visit)
        if not source.lazy:
            return graph.call(_piece, chunk, source.axes, source.crossvalidated, visit.gate)
        # Named after the chunk, not the job, so that different results share it.
        key = (f"{self._name}-{chunk.key[0]}", *chunk.key[1:])
        return graph.call(_piece, chunk, source.axes, source.crossvalidated, key=key)

    @cached_property
    def _name(self) -> str:
        return f"piece-{tokenize(self.grid.source.axes, self.grid.source.crossvalidated)}"


class Feed(NamedTuple):
    """How the pieces of one side come to a task."""

    crop: Window | None
    ahead: int
    """How many to fetch in the background, if it reads them itself."""
    lent: bool
    """Whether a block that is a whole piece may be a read-only view of it, and not a copy."""


def cells_under(grid: Grid, window: Window) -> Iterator[Cells]:
    return product(
        *(chunked.cuts(span) for chunked, span in zip(grid.chunked_axes, window, strict=True))
    )


def raw_blocks(
    grid: Grid, windows: Sequence[Window], feed: Feed, given: Sequence[Array], halves: Mask
) -> Iterator[Floats]:
    """Yield the values of each window, from pieces that are ``given`` or else read when needed."""
    under = {window: list(cells_under(grid, window)) for window in windows}
    last_use = {at: window for window in windows for at in under[window]}
    read = Reader(Graph.on_the_spot(), grid, halves, feed.crop).piece
    fetched = _fetch_ahead(read, last_use, feed.ahead) if feed.ahead else map(read, last_use)
    arriving, held = iter(given) if given else fetched, {}

    def pieces(window: Window) -> Iterator[Array]:
        for cells in under[window]:
            if cells not in held:
                held[cells] = next(arriving)
            yield held.pop(cells) if last_use[cells] == window else held[cells]

    # A piece that nobody else can see needs no copy, if it is the whole block already.
    ours = not given and getattr(grid.source.array, "fresh", False)
    as_is = (ours or feed.lent) and grid.source.array.dtype == grid.source.exact_dtype
    for window in windows:
        if as_is and all(map(ChunkedAxis.is_one_cell, grid.chunked_axes, window, strict=True)):
            yield next(pieces(window)) if ours else _read_only(next(pieces(window)))
        else:
            yield _assemble(grid, window, feed.crop, pieces(window))


def _read_only(piece: Array) -> Array:
    view = piece.view()
    view.flags.writeable = False
    return view


def _fetch_ahead(
    read: Callable[[Cells], Array], wanted: Iterable[Cells], ahead: int
) -> Iterator[Array]:
    with ThreadPoolExecutor(ahead, "labeledsim-fetch") as pool:
        coming: deque[Future[Array]] = deque()
        for cells in wanted:
            coming.append(pool.submit(read, cells))
            if len(coming) > ahead:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


def _piece(chunk: Any, axes: Axes, single_trials: bool, gate: None = None) -> Array | TrialSums:
    values = axes.flatten(np.asarray(chunk))
    return sum_trials(values) if axes.trials and not single_trials else values


def _sum_halves(chunk: Any, axes: Axes, second: Mask, gate: None) -> HalfSums:
    return sum_halves(axes.flatten(np.asarray(chunk)), second)


def _means(sums: TrialSums | HalfSums) -> Floats:
    return sums.means()


def _crop(piece: Array, picks: Sequence[Index]) -> Array:
    batch, rows, columns = picks
    # A view would keep the whole chunk alive.
    return piece[..., columns][:, batch][:, :, rows].copy(order="K")


def _assemble(grid: Grid, window: Window, crop: Window | None, pieces: Iterator[Array]) -> Floats:
    """Copy pieces into a new block, which the caller may overwrite."""
    cuts = []
    for axis, chunked in enumerate(grid.chunked_axes):
        found = chunked.cuts(window[axis])
        if crop is not None:
            found = {
                at: Cut(within(cut.pick, chunked.used(crop[axis], at)), cut.place)
                for at, cut in found.items()
            }
        cuts.append(found.values())
    first, (n_batch, n_rows, n_columns) = next(pieces), map(len, window)
    # BLAS takes either memory order, but NumPy is slow along a short side.
    by_columns = min(first.shape[2:]) > 1 and abs(first.strides[2]) < abs(first.strides[3])
    if min(n_rows, n_columns) < _SHORT_SIDE <= max(n_rows, n_columns) / _SHORT_SIDE:
        by_columns = n_columns < n_rows
    shape = (n_columns, n_rows) if by_columns else (n_rows, n_columns)
    values = np.empty((len(first), n_batch, *shape), grid.source.exact_dtype)
    values = values.mT if by_columns else values
    pieces = chain([first], pieces)
    del first
    for piece, (batch, rows, columns) in zip(pieces, product(*cuts), strict=True):
        places: tuple[Index, ...] = batch.place, rows.place, columns.place
        if sum(not isinstance(place, slice) for place in places) > 1:
            places = np.ix_(*map(listed, places))
        values[:, *places] = piece[..., columns.pick][:, batch.pick][:, :, rows.pick]
    return values
