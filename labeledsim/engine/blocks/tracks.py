"""One axis of a block as a path through the chunks of an array."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise, product
from math import prod
from operator import getitem
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.types import Ints

Chunks = tuple[tuple[int, ...], ...]
Index = slice | Ints


class Cut(NamedTuple):
    """The entries to ``pick`` from one ``cell``, in rising order, and their ``place`` in a span."""

    cell: int
    pick: Index
    place: Index

    def after(self, crop: Self) -> "Cut":
        """Return the same cut from a cell of which only ``crop`` was kept."""
        if isinstance(crop.pick, slice) and isinstance(self.pick, slice):
            offset = crop.pick.start
            return self._replace(pick=slice(self.pick.start - offset, self.pick.stop - offset))
        return self._replace(pick=_compact(np.searchsorted(listed(crop.pick), listed(self.pick))))


class Region(NamedTuple):
    """A run of entries in each of some boxes of an array: far smaller than their ``indices``."""

    shape: tuple[int, ...]
    parts: tuple[tuple[tuple[slice, ...], Index], ...]

    @property
    def indices(self) -> Index:
        found = []
        for box, pick in self.parts:
            within = np.unravel_index(listed(pick), [side.stop - side.start for side in box])
            at = [each + side.start for each, side in zip(within, box, strict=True)]
            found.append(np.ravel_multi_index(at, self.shape))
        return _compact(np.concatenate(found))


@dataclass(frozen=True, eq=False)
class Track:
    """Some dims of an array, flattened, and the order in which to visit their entries.

    The chunk grid cuts the dims into cells. An entry's *position* counts through the cells one
    after another, and its *index* counts in C order, as labels do. A *span* is a range of visits.
    """

    chunks: Chunks
    positions: Ints | None = None
    """Where each visit goes; None for every position in turn."""
    unit: int = 1
    """Visits come in runs of this length, which no span may cut."""
    # Blocks with a span in common refer to the same arrays, which a graph then carries once.
    _indices: dict[range, Index] = field(default_factory=dict, init=False)
    _cuts: dict[range, list[Cut]] = field(default_factory=dict, init=False)

    @classmethod
    def visiting(cls, chunks: Chunks, indices: Ints | None) -> Self:
        """Visit the given indices, or all in C order."""
        order = cls(chunks)._index_by_position
        if order is None:
            return cls(chunks, indices)
        positions = np.argsort(order)
        return cls(chunks, positions if indices is None else positions[indices])

    def stored_order(self) -> Ints | None:
        """Return the order of visits that follows the chunks, if it is not the present one."""
        if self.positions is None:
            return None
        starts = self.unit * np.argsort(self.positions[:: self.unit])
        return np.add.outer(starts, np.arange(self.unit)).ravel()

    def permuted(self, order: Ints) -> Self:
        return replace(self, positions=order if self.positions is None else self.positions[order])

    @cached_property
    def cell_sizes(self) -> Ints:
        return np.array([prod(sizes) for sizes in product(*self.chunks)])

    @cached_property
    def _edges(self) -> Ints:
        return np.array(list(accumulate(self.cell_sizes.tolist(), initial=0)))

    @cached_property
    def _index_by_position(self) -> Ints | None:
        if all(len(sizes) == 1 for sizes in self.chunks[1:]):
            return None
        indices = np.arange(self._edges[-1]).reshape([sum(sizes) for sizes in self.chunks])
        return np.concatenate([indices[box].ravel() for box in product(*self._slices)])

    @cached_property
    def _slices(self) -> list[list[slice]]:
        return list(map(chunk_slices, self.chunks))

    @cached_property
    def _runs(self) -> tuple[Ints, Ints]:
        """Return the edges of the runs of visits that stay within a cell, and each run's cell."""
        if self.positions is None:
            return np.unique(self._edges), np.flatnonzero(self.cell_sizes)
        return runs(np.searchsorted(self._edges, self.positions, side="right") - 1)

    def __len__(self) -> int:
        return int(self._edges[-1]) if self.positions is None else len(self.positions)

    def coordinates(self, cell: int) -> tuple[int, ...]:
        """Return a cell's chunk number along each dim."""
        if cell == 0:
            return (0,) * len(self.chunks)
        return tuple(map(int, np.unravel_index(cell, [len(sizes) for sizes in self.chunks])))

    def members(self, cell: int) -> Index:
        """Return the indices of a cell's entries, whether they are visited or not."""
        at = slice(*self._edges[cell : cell + 2].tolist())
        return at if self._index_by_position is None else self._index_by_position[at]

    def indices(self, span: range) -> Index:
        """Return the indices that a span visits."""
        if span not in self._indices:
            visits = slice(span.start, span.stop)
            at = visits if self.positions is None else self.positions[visits]
            by_position = self._index_by_position
            self._indices[span] = at if by_position is None else by_position[at]
        return self._indices[span]

    def region(self, span: range) -> Region:
        """Describe a span of a track that visits every position in turn."""
        if self._index_by_position is None:
            return Region((len(self),), (((slice(0, len(self)),), slice(span.start, span.stop)),))
        parts = (
            (tuple(map(getitem, self._slices, self.coordinates(cut.cell))), cut.pick)
            for cut in self.cuts(span)
        )
        return Region(tuple(map(sum, self.chunks)), tuple(parts))

    def split(self, count: int) -> list[range]:
        """Return about ``count`` even spans, which end where cells do if those are small."""
        size = len(self)
        if count <= 1:
            return [range(size)]
        even = np.linspace(0, size, min(count, size) + 1)
        edges, _ = self._runs
        above = np.searchsorted(edges, even).clip(1)
        nearest = edges[above - (even - edges[above - 1] < edges[above] - even)]
        ends = np.where(abs(nearest - even) <= size / count / 2, nearest, even)
        ends = (ends / self.unit).round() * self.unit
        return [range(*pair) for pair in pairwise(np.unique(ends).astype(int).tolist())]

    def cuts(self, span: range) -> list[Cut]:
        """Say what each cell gives to a span."""
        if self.positions is None and len(self.cell_sizes) == 1:
            return [Cut(0, slice(span.start, span.stop), slice(0, len(span)))]
        if self.positions is None:
            first, last = np.searchsorted(self._edges, [span[0], span[-1]], side="right") - 1
            return [
                self._run(cell, span) for cell in range(first, last + 1) if self.cell_sizes[cell]
            ]
        if span not in self._cuts:
            self._cuts[span] = self._scattered(self.positions[span.start : span.stop])
        return self._cuts[span]

    def _scattered(self, positions: Ints) -> list[Cut]:
        places = np.argsort(positions)
        rising = positions[places]
        bounds = np.searchsorted(rising, self._edges)
        cuts = []
        for cell in np.flatnonzero(np.diff(bounds)).tolist():
            part = slice(bounds[cell], bounds[cell + 1])
            cuts.append(
                Cut(cell, _compact(rising[part] - self._edges[cell]), _compact(places[part]))
            )
        return cuts

    def _run(self, cell: int, span: range) -> Cut:
        edge, end = self._edges[cell : cell + 2].tolist()
        start, stop = max(edge, span.start), min(end, span.stop)
        return Cut(
            cell, slice(start - edge, stop - edge), slice(start - span.start, stop - span.start)
        )

    def touches(self, spans: Sequence[range]) -> int:
        """Return the largest number of spans that need one cell."""
        if len(spans) == 1:
            return 1
        opening, closing = self._lifetimes.in_spans(spans)
        if self._visits_by_cell is None:
            return int((closing - opening).max())
        most, starts = 0, [span.start for span in spans]
        for cell in np.argsort(opening - closing):
            if closing[cell] - opening[cell] <= most:
                break
            most = max(
                most, len(np.unique(np.searchsorted(starts, self._visits_by_cell[cell], "right")))
            )
        return most

    def reach(self, spans: Sequence[range]) -> int:
        """Return the most entries whose cells are open at once while the spans pass in turn."""
        if len(spans) == 1:
            return int(self._edges[-1])
        return self._lifetimes.most_open(spans, self.cell_sizes)

    @cached_property
    def _lifetimes(self) -> "Lifetimes":
        return Lifetimes.of(*self._runs, len(self.cell_sizes))

    @cached_property
    def _visits_by_cell(self) -> list[Ints] | None:
        """Return when each cell is visited, if any is left and then visited again."""
        cells = self._runs[1]
        if self.positions is None or len(cells) == np.count_nonzero(np.bincount(cells)):
            return None
        visits = np.argsort(self.positions)
        return np.split(visits, np.searchsorted(self.positions[visits], self._edges[1:-1]))


class Lifetimes(NamedTuple):
    """The first and the last visit to each of some items; -1 for one never visited."""

    first: Ints
    last: Ints

    @classmethod
    def of(cls, edges: Ints, items: Ints, count: int) -> Self:
        """Take runs of visits, each to one item."""
        first, last = np.full(count, edges[-1]), np.full(count, -1)
        np.minimum.at(first, items, edges[:-1])
        np.maximum.at(last, items, edges[1:] - 1)
        return cls(np.minimum(first, last), last)

    def in_spans(self, spans: Sequence[range]) -> tuple[Ints, Ints]:
        """Return the span in which each item opens, and the first in which it is closed."""
        starts = np.array([span.start for span in spans])
        opening = np.maximum(np.searchsorted(starts, self.first, "right") - 1, 0)
        return opening, np.searchsorted(starts, self.last, "right")

    def most_open(self, spans: Sequence[range], weights: Ints | None = None) -> int:
        """Return the greatest weight, or number, of items that are open in one span."""
        opened, closed = (np.bincount(at, weights, len(spans) + 1) for at in self.in_spans(spans))
        return int(np.cumsum(opened - closed).max())


def runs(labels: Ints) -> tuple[Ints, Ints]:
    """Return the edges of the runs of equal labels, and the label of each."""
    edges = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1], [True]]))
    return edges, labels[edges[:-1]]


def chunk_slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(accumulate(sizes, initial=0))]


def _compact(index: Ints) -> Index:
    """Turn a run into a slice, which gives a view and keeps graphs small."""
    return slice(int(index[0]), int(index[-1]) + 1) if np.all(np.diff(index) == 1) else index


def listed(index: Index) -> Ints:
    return np.arange(index.start, index.stop) if isinstance(index, slice) else index
