"""One axis of a block, as a path through the chunks of an array."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise, product
from math import prod
from typing import NamedTuple, Self

import numpy as np

from labeledsim.engine.chunking import Chunks, chunk_slices, stretches
from labeledsim.kernels.types import Index, Ints, Mask, listed


class Cut(NamedTuple):
    """The entries to ``pick`` from a cell, in rising order, and their ``place`` in a span."""

    pick: Index
    place: Index


@dataclass(frozen=True, eq=False)
class ChunkedAxis:
    """Some dims of an array, flattened, and the order in which to visit their entries.

    The chunks cut those dims into *cells*. An entry's *position* counts through the cells one after
    another, and its *index* counts in C order, as labels do. A *span* is a range of visits.
    """

    chunks: Chunks
    positions: Ints | None = None
    """Where each visit goes; None for every position in turn."""
    breaks: Ints | None = None
    """If given, the only visits at which a span may begin or end."""
    _cuts: dict[range, dict[int, Cut]] = field(default_factory=dict, init=False)
    _used: dict[tuple[range, int], Index] = field(default_factory=dict, init=False)

    @classmethod
    def visiting(cls, chunks: Chunks, indices: Ints | None) -> Self:
        """Visit the given indices, or all in C order."""
        order = cls(chunks)._index_by_position
        if order is None:
            return cls(chunks, indices)
        positions = np.argsort(order)
        return cls(chunks, positions if indices is None else positions[indices])

    def permuted(self, order: Ints) -> Self:
        return replace(self, positions=order if self.positions is None else self.positions[order])

    def __len__(self) -> int:
        return self._edges[-1] if self.positions is None else len(self.positions)

    @cached_property
    def cell_sizes(self) -> Ints:
        return np.diff(self._edges)

    @cached_property
    def _edges(self) -> list[int]:
        """Where each cell begins. Small jobs look these up quicker in a list than in an array."""
        return [0, *accumulate(map(prod, product(*self.chunks)))]

    @cached_property
    def _index_by_position(self) -> Ints | None:
        if all(len(sizes) == 1 for sizes in self.chunks[1:]):
            return None
        indices = np.arange(self._edges[-1]).reshape([sum(sizes) for sizes in self.chunks])
        boxes = product(*map(chunk_slices, self.chunks))
        return np.concatenate([indices[box].ravel() for box in boxes])

    @cached_property
    def _stays(self) -> tuple[Ints, Ints]:
        """Return the edges of the stretches of visits that stay in one cell, and their cells."""
        if self.positions is None:
            return np.unique(self._edges), np.flatnonzero(self.cell_sizes)
        return stretches(np.searchsorted(self._edges, self.positions, side="right") - 1)

    @cached_property
    def lifetimes(self) -> Lifetimes:
        """When each cell is first and last visited."""
        return Lifetimes.of(*self._stays, len(self.cell_sizes))

    def indices(self, span: range) -> Index:
        """Return the indices that a span visits."""
        visits = slice(span.start, span.stop)
        at = visits if self.positions is None else self.positions[visits]
        return at if self._index_by_position is None else self._index_by_position[at]

    def members(self, cell: int) -> Index:
        """Return the indices of a cell's entries, whether they are visited or not."""
        at = slice(*self._edges[cell : cell + 2])
        return at if self._index_by_position is None else self._index_by_position[at]

    def split(self, count: int) -> list[range]:
        """Return about ``count`` even spans, which end where cells do if those are small."""
        size = len(self)
        if count <= 1:
            return [range(size)]
        even = np.linspace(0, size, min(count, size) + 1)
        near = nearest(self._stays[0], even)
        ends = np.where(abs(near - even) <= size / count / 2, near, even)
        return spans_between(ends.round() if self.breaks is None else nearest(self.breaks, ends))

    def cuts(self, span: range) -> dict[int, Cut]:
        """Say what each cell gives to a span."""
        if span not in self._cuts:
            self._cuts[span] = (self._in_turn if self.positions is None else self._scattered)(span)
        return self._cuts[span]

    def used(self, span: range, cell: int) -> Index:
        """Return the entries of a cell that a span visits, each once."""
        if (span, cell) not in self._used:
            pick = self.cuts(span)[cell].pick
            self._used[span, cell] = pick if isinstance(pick, slice) else compact(np.unique(pick))
        return self._used[span, cell]

    def is_one_cell(self, span: range) -> bool:
        """Say whether a span is all of one cell, in its own order."""
        (cell, *others), in_turn = self.cuts(span), self.positions is None
        return in_turn and not others and self.cell_sizes[cell] == len(span)

    def _in_turn(self, span: range) -> dict[int, Cut]:
        first, last = bisect(self._edges, span[0]), bisect(self._edges, span[-1])
        cuts = {}
        for cell, (edge, end) in enumerate(pairwise(self._edges[first - 1 : last + 1])):
            if (start := max(edge, span.start)) < (stop := min(end, span.stop)):
                place = slice(start - span.start, stop - span.start)
                cuts[first - 1 + cell] = Cut(slice(start - edge, stop - edge), place)
        return cuts

    def _scattered(self, span: range) -> dict[int, Cut]:
        assert self.positions is not None
        places = np.argsort(self.positions[span.start : span.stop])
        rising = self.positions[span.start + places]
        bounds, cuts = np.searchsorted(rising, self._edges), {}
        for cell in np.flatnonzero(np.diff(bounds)).tolist():
            part = slice(bounds[cell], bounds[cell + 1])
            cuts[cell] = Cut(compact(rising[part] - self._edges[cell]), compact(places[part]))
        return cuts

    def most_reads(self, spans: Sequence[range]) -> int:
        """Return the largest number of spans that need one cell."""
        if len(spans) == 1:
            return 1
        edges, cells = self._stays
        starts = np.array([span.start for span in spans])
        visits = np.union1d(edges[:-1], starts)
        cell = cells[edges.searchsorted(visits, "right") - 1]
        pairs = np.unique(cell * len(spans) + starts.searchsorted(visits, "right") - 1)
        return int(np.bincount(pairs // len(spans)).max())


class Lifetimes(NamedTuple):
    """The first and the last visit to each of some items; -1 for one never visited."""

    first: Ints
    last: Ints

    @classmethod
    def of(cls, edges: Ints, items: Ints, count: int) -> Self:
        """Take stretches of visits, each to one item."""
        first, last = np.full(count, edges[-1]), np.full(count, -1)
        np.minimum.at(first, items, edges[:-1])
        np.maximum.at(last, items, edges[1:] - 1)
        return cls(np.minimum(first, last), last)

    def most_open(self, spans: Sequence[range], weights: Ints | None = None) -> int:
        """Return how many items, or how much weight, must be held at once as the spans pass."""
        starts = np.array([span.start for span in spans])
        opening = np.maximum(starts.searchsorted(self.first, "right") - 1, 0)
        closing = starts.searchsorted(self.last, "right")
        opened, closed = (np.bincount(at, weights, len(spans) + 1) for at in (opening, closing))
        return int(np.cumsum(opened - closed).max())

    def all_closed(self, visits: Ints) -> Mask:
        """Say, for each of some visits, whether every item met before it is finished with."""
        return np.asarray(
            np.sort(self.first).searchsorted(visits) == np.sort(self.last).searchsorted(visits)
        )


def nearest(rising: Ints, wanted: np.ndarray) -> Ints:
    above = rising.searchsorted(wanted).clip(1)
    found: Ints = rising[above - (wanted - rising[above - 1] < rising[above] - wanted)]
    return found


def spans_between(ends: np.ndarray) -> list[range]:
    return [range(*pair) for pair in pairwise(np.unique(ends).astype(int).tolist())]


def within(pick: Index, kept: Index) -> Index:
    """Return where some entries lie in a cell of which only ``kept`` was kept."""
    if isinstance(pick, slice) and isinstance(kept, slice):
        return slice(pick.start - kept.start, pick.stop - kept.start)
    return compact(np.searchsorted(listed(kept), listed(pick)))


def compact(index: Ints) -> Index:
    """Turn consecutive numbers into a slice, which gives a view."""
    return slice(int(index[0]), int(index[-1]) + 1) if np.all(np.diff(index) == 1) else index
