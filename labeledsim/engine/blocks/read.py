"""From chunks to the raw values of a block: reading, trial means and alignment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from dask.base import tokenize

from labeledsim.engine.blocks.halves import second_half
from labeledsim.engine.blocks.source import Axes, Cells, Grid
from labeledsim.engine.blocks.tracks import Cut, Index
from labeledsim.engine.graph import Graph, Ref, Visit
from labeledsim.kernels.blocks.trials import HalfSums, TrialSums, sum_halves, sum_trials
from labeledsim.kernels.types import Array, Floats, Mask

_SHORT_SIDE = 48


class Window(NamedTuple):
    """A span on each of a grid's tracks."""

    batch: range
    rows: range
    columns: range


@dataclass(eq=False)
class Reading:
    """One visit to the chunks under a window, from which any number of blocks are cut.

    A *piece* is a chunk as (half, batch, row, column), averaged over trials and cropped to the
    window. Pieces that are ``kept`` are left whole and serve every sweep. A crossvalidated side
    keeps its single trials, along the first axis.
    """

    graph: Graph
    grid: Grid
    window: Window
    halves: Ref = None
    """Which trials are in the second half, if they are split."""
    kept: bool = False
    _pieces: dict[Cells, Ref] = field(default_factory=dict)
    _known_cuts: dict[tuple[int, range], list[Cut]] = field(default_factory=dict)

    def values(self, block: Window, visit: Visit) -> Ref:
        """Return a block's values as a nested task, so that its caller may overwrite them."""
        cuts = tuple(self._cuts(axis, span) for axis, span in enumerate(block))
        pieces = [
            self._piece(cells, visit)
            for cells in product(*([cut.cell for cut in each] for each in cuts))
        ]
        shape = tuple(map(len, block))
        return self.graph.nested(
            _assemble, pieces, cuts, shape, self.grid.source.exact_dtype, visit.gate
        )

    def _cuts(self, axis: int, span: range) -> list[Cut]:
        """Say what each piece gives to a span, with the same arrays for every block on it."""
        if (axis, span) not in self._known_cuts:
            cuts = self.grid.tracks[axis].cuts(span)
            if not self.kept:
                cuts = [cut.after(self._crops[axis][cut.cell]) for cut in cuts]
            self._known_cuts[axis, span] = cuts
        return self._known_cuts[axis, span]

    @cached_property
    def _crops(self) -> list[dict[int, Cut]]:
        spans = zip(self.grid.tracks, self.window, strict=True)
        return [{cut.cell: cut for cut in track.cuts(span)} for track, span in spans]

    def _piece(self, cells: Cells, visit: Visit) -> Ref:
        if cells not in self._pieces:
            graph, source = self.graph, self.grid.source
            parts = [self._read(cells, *chunk, visit) for chunk in self.grid.chunks_of(cells)]
            if source.axes.trials and not source.crossvalidated:
                parts = [graph.call(_means, graph.running_total(parts, graph.threads))]
            parts = [self._cropped(part, cells) for part in parts]
            self._pieces[cells] = graph.call(np.concatenate, parts) if parts[1:] else parts[0]
        return self._pieces[cells]

    def _cropped(self, piece: Ref, cells: Cells) -> Ref:
        if self.kept:
            return piece
        picks = tuple(crops[cell].pick for crops, cell in zip(self._crops, cells, strict=True))
        sizes = (track.cell_sizes[at] for track, at in zip(self.grid.tracks, cells, strict=True))
        return piece if all(map(_takes_all, picks, sizes)) else self.graph.call(_crop, piece, picks)

    def _read(self, cells: Cells, at: tuple[int, ...], trials: slice, visit: Visit) -> Ref:
        graph, source = self.graph, self.grid.source
        if source.trial_numbers is not None:
            # Even a chunk that is kept must wait for the halves, or Dask would hold it unaveraged.
            chunk = self.grid.chunk(graph, at, visit)
            rows, numbers = self.grid.places(1, cells[1]), source.trial_numbers[trials]
            second = graph.nested(second_half, self.halves, rows, numbers)
            return graph.call(_split_piece, chunk, source.axes, second, visit.gate)
        chunk = self.grid.chunk(graph, at, None if self.kept else visit)
        if not source.lazy:
            return graph.call(_piece, chunk, source.axes, source.crossvalidated, visit.gate)
        name, *place = chunk.key
        # Named after the chunk, not the job, so that different results share it.
        key = (f"{self._piece_name}-{name}", *place)
        return graph.call(_piece, chunk, source.axes, source.crossvalidated, key=key)

    @cached_property
    def _piece_name(self) -> str:
        return f"piece-{tokenize(self.grid.source.axes, self.grid.source.crossvalidated)}"


def _takes_all(pick: Index, size: int) -> bool:
    return isinstance(pick, slice) and pick.stop - pick.start == size


def _piece(chunk: Any, axes: Axes, single_trials: bool, gate: None = None) -> Array | TrialSums:
    values = axes.flatten(np.asarray(chunk))
    return sum_trials(values) if axes.trials and not single_trials else values


def _split_piece(chunk: Any, axes: Axes, second: Mask, gate: None) -> HalfSums:
    return sum_halves(axes.flatten(np.asarray(chunk)), second)


def _means(sums: TrialSums | HalfSums) -> Floats:
    return sums.means()


def _pick(piece: Array, picks: Sequence[Index]) -> Array:
    batch, rows, columns = picks
    return piece[..., columns][:, batch][:, :, rows]


def _crop(piece: Array, picks: Sequence[Index]) -> Array:
    # A view would keep the whole chunk alive.
    return _pick(piece, picks).copy(order="K")


def _assemble(
    pieces: Sequence[Array],
    cuts: Sequence[Sequence[Cut]],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    gate: None,
) -> Floats:
    halves, (n_batch, n_rows, n_columns) = len(pieces[0]), shape
    if _by_columns(pieces[0], n_rows, n_columns):
        values = np.empty((halves, n_batch, n_columns, n_rows), dtype).mT
    else:
        values = np.empty((halves, *shape), dtype)
    for piece, (batch, rows, columns) in zip(pieces, product(*cuts), strict=True):
        place = batch.place
        if not isinstance(place, slice) and not isinstance(rows.place, slice):
            place = place[:, None]
        values[:, place, rows.place, columns.place] = _pick(
            piece, (batch.pick, rows.pick, columns.pick)
        )
    return values


def _by_columns(piece: Array, n_rows: int, n_columns: int) -> bool:
    """Choose a block's memory order. BLAS takes either, but NumPy is slow along a short side."""
    if min(n_rows, n_columns) < _SHORT_SIDE <= max(n_rows, n_columns) / _SHORT_SIDE:
        return n_columns < n_rows
    return min(piece.shape[2:]) > 1 and abs(piece.strides[2]) < abs(piece.strides[3])
