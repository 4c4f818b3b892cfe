"""From chunks to the raw values of a block: reading, trial means and alignment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from dask.base import tokenize

from labeledsim.engine.graph import Graph, Ref, Visit
from labeledsim.engine.source import Axes, Grid
from labeledsim.engine.tracks import Cut, Index, Track
from labeledsim.kernels.trials import HalfSums, TrialSums, sum_halves, sum_trials
from labeledsim.kernels.types import Array, Floats, Ints

Cells = tuple[int, ...]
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
    window. Pieces that are ``kept`` are left whole and serve every sweep.
    """

    graph: Graph
    grid: Grid
    window: Window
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
            cuts = self._tracks[axis].cuts(span)
            if not self.kept:
                cuts = [cut.after(self._crops[axis][cut.cell]) for cut in cuts]
            self._known_cuts[axis, span] = cuts
        return self._known_cuts[axis, span]

    @property
    def _tracks(self) -> tuple[Track, Track, Track]:
        return self.grid.batch, self.grid.rows, self.grid.columns

    @cached_property
    def _crops(self) -> list[dict[int, Cut]]:
        spans = zip(self._tracks, self.window, strict=True)
        return [{cut.cell: cut for cut in track.cuts(span)} for track, span in spans]

    @cached_property
    def _piece_name(self) -> str:
        return f"piece-{tokenize(self.grid.source.axes, self.grid.source.trial_ranks)}"

    def _piece(self, cells: Cells, visit: Visit) -> Ref:
        if cells not in self._pieces:
            piece = self._averaged(cells, visit)
            if not self.kept:
                picks = tuple(
                    crops[cell].pick for crops, cell in zip(self._crops, cells, strict=True)
                )
                sizes = (
                    track.cell_sizes[cell] for track, cell in zip(self._tracks, cells, strict=True)
                )
                if not all(map(_takes_all, picks, sizes)):
                    piece = self.graph.call(_crop, piece, picks)
            self._pieces[cells] = piece
        return self._pieces[cells]

    def _averaged(self, cells: Cells, visit: Visit) -> Ref:
        trials, *roles = self.grid.source.axes
        at: dict[int, int] = {}
        for role, track, cell in zip(roles, self._tracks, cells, strict=True):
            at.update(zip(role, track.coordinates(cell), strict=True))
        if not trials:
            return self._read(at, visit)
        numbers = [number for number, size in enumerate(self.grid.chunks[trials[0]]) if size]
        sums = [self._read(at | {trials[0]: number}, visit) for number in numbers]
        return self.graph.call(_means, self.graph.running_total(sums, self.graph.threads))

    def _read(self, at: dict[int, int], visit: Visit) -> Ref:
        source = self.grid.source
        coordinates = tuple(at[axis] for axis in range(len(at)))
        ranks = source.trial_ranks
        if ranks is not None:
            (axis,) = source.axes.trials
            ranks = ranks[self.grid.slices[axis][at[axis]]]
        if source.lazy:
            chunk = self.graph.chunk(source.array, coordinates, None if self.kept else visit)
            name, *numbers = chunk.key
            # Named after the chunk, not the job, so that different results share it.
            key = (f"{self._piece_name}-{name}", *numbers)
            return self.graph.call(_piece, chunk, source.axes, ranks, key=key)
        return self.graph.call(_piece, self.grid.view(coordinates), source.axes, ranks, visit.gate)


def _takes_all(pick: Index, size: int) -> bool:
    return isinstance(pick, slice) and pick.stop - pick.start == size


def _piece(
    chunk: Any, axes: Axes, ranks: Ints | None, gate: None = None
) -> Array | TrialSums | HalfSums:
    values = axes.flatten(np.asarray(chunk))
    if ranks is not None:
        return sum_halves(values, ranks)
    return sum_trials(values) if axes.trials else values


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
