"""Reorder rows without splintering chunks, as indexing a Dask array would."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from math import prod
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize

from labeledsim.engine import (
    CHUNK_BYTES,
    Graph,
    Visit,
    chunk_slices,
    file_behind,
    find_resources,
    grow_chunk,
)
from labeledsim.io.chunks import Box
from labeledsim.io.lazy import Stored
from labeledsim.kernels.types import Ints

PADDING = -1
_MOST_SLICES = 32
Wanted = tuple[Ints, Sequence[slice]]
"""A tile's rows, and the spans in which they lie."""


class _Plan(NamedTuple):
    tiles: list[Ints]
    """The rows that each task collects."""
    edges: Ints
    """Where the pieces that a task takes them from begin and end."""
    stored: Stored | None = None
    """Given if tasks read the pieces from the file, and do not wait for Dask's chunks."""
    slices: int = 1
    """How many tasks share the width of a chunk."""
    again: bool = False
    """Whether each tile makes Dask's chunks anew, so that none is held for the next."""


def gather(data: Any, axis: int, rows: Ints) -> Any:
    """Return the entries ``rows`` of one axis, whose dims come first, with NaN for ``PADDING``.

    The work is done by *strip*, a line of chunks along ``axis``. Each chunk is read once, unless a
    strip is both shuffled and too large to hold.
    """
    dtype = np.result_type(data.dtype, np.float32) if (rows == PADDING).any() else data.dtype
    if not isinstance(data, da.Array):
        values = np.moveaxis(data, axis, 0)[rows].astype(dtype, copy=False)
        return _padded(values, rows)

    across = [sizes for number, sizes in enumerate(data.chunks) if number != axis]
    plan = _plan(data, axis, rows, prod(map(max, across)) * dtype.itemsize)
    widest = max(range(len(across)), key=lambda number: max(across[number]), default=None)
    cuts = [_cuts(each, plan.slices if at == widest else 1) for at, each in enumerate(across)]
    choices = len(plan.tiles), plan.stored is None, plan.slices, plan.again
    graph = Graph(f"gather-{tokenize(data.name, axis, rows, choices)}", 1, lazy=True)
    file = graph.share(plan.stored) if plan.stored else None
    for number, tile in enumerate(plan.tiles):
        used = _pieces_needed(tile, plan.edges)
        spans = [slice(*plan.edges[piece : piece + 2].tolist()) for piece in used]
        picks, needed = _compacted((tile, spans)) if plan.again else ([], (tile, spans))
        wanted, visit = graph.share(needed), Visit(number) if plan.again else None
        for place in product(*(range(len(each)) for each in cuts)):
            key: Any = (graph.token, number, *[0] * (rows.ndim - 1), *place)
            strip = [each[at] for each, at in zip(cuts, place, strict=True)]
            if file is not None:
                box = tuple(cut.in_array for cut in strip)
                graph.call(_read, file, wanted, axis, box, dtype, key=key)
                continue
            at, box = [cut.chunk for cut in strip], tuple(cut.in_chunk for cut in strip)
            pieces = [graph.chunk(data, [*at[:axis], piece, *at[axis:]], visit) for piece in used]
            if plan.again:
                pairs = zip(pieces, picks, strict=True)
                pieces = [graph.call(np.take, piece, pick, axis) for piece, pick in pairs]
            graph.call(_collect, pieces, wanted, axis, box, dtype, key=key)
    widths = (tuple(_length(cut.in_chunk) for cut in each) for each in cuts)
    sizes = (tuple(map(len, plan.tiles)), *zip(rows.shape[1:]), *widths)
    return _in_small_chunks(graph.as_array(sizes, dtype), rows.ndim)


def _plan(data: da.Array, axis: int, rows: Ints, row_bytes: int) -> _Plan:
    def count(n_bytes: int) -> int:
        return -(-rows.size * row_bytes // n_bytes)

    def tiles_of(n_bytes: int) -> list[Ints]:
        return np.array_split(rows, min(len(rows), count(n_bytes)))

    size, edges = data.shape[axis], np.cumsum([0, *data.chunks[axis]])
    slices = min(count(CHUNK_BYTES), _MOST_SLICES)
    if len(edges) == 2 or size * row_bytes <= 4 * CHUNK_BYTES:
        # One stimulus with many repeats, such as a blank, pads all others to its length.
        return _Plan([rows], edges, slices=min(slices, max(1, rows.size // size)))
    small, stored = tiles_of(CHUNK_BYTES), file_behind(data)
    if stored is not None and stored.random_access:
        return _Plan(small, np.array([0, size]), stored)
    visits = sum(len(_pieces_needed(tile, edges)) for tile in small)
    if len(small) > 4 and visits <= 2 * (len(edges) + len(small)):  # The rows are nearly in order.
        return _Plan(small, edges)
    if stored is not None and stored.unit is not None and stored.unit[axis] == 1:
        return _Plan(small, np.arange(size + 1), stored)
    resources = find_resources(None, lazy=True)
    if size * row_bytes > resources.memory // 2:
        large = tiles_of(resources.memory // (4 * resources.threads))
        return _Plan(large, edges, stored, again=stored is None)
    # Every task needs every chunk of the strip, so few tasks keep the graph small.
    return _Plan([rows], edges, slices=slices)


class _Cut(NamedTuple):
    chunk: int
    in_chunk: slice
    in_array: slice


def _cuts(sizes: Sequence[int], slices: int) -> list[_Cut]:
    return [
        _Cut(number, slice(start, stop), slice(span.start + start, span.start + stop))
        for number, span in enumerate(chunk_slices(sizes))
        for start, stop in pairwise(
            sorted({_length(span) * at // slices for at in range(slices + 1)})
        )
    ]


def _length(span: slice) -> int:
    return int(span.stop - span.start)


def _pieces_needed(tile: Ints, edges: Ints) -> list[int]:
    found: list[int] = np.unique(edges.searchsorted(tile[tile != PADDING], "right") - 1).tolist()
    return found


def _compacted(wanted: Wanted) -> tuple[list[Ints], Wanted]:
    """Return the rows to pick from each span, and where the tile's rows lie among the picked."""
    rows, spans = wanted
    needed = np.unique(rows[rows != PADDING])
    ranks = np.where(rows == PADDING, PADDING, needed.searchsorted(rows))
    kept = [slice(*needed.searchsorted([span.start, span.stop]).tolist()) for span in spans]
    picks = [needed[each] - span.start for each, span in zip(kept, spans, strict=True)]
    return picks, (ranks, kept)


def _in_small_chunks(array: da.Array, leading: int) -> da.Array:
    """Cut large tiles up, keeping the rows whole if they are in one tile."""
    if prod(array.chunksize) * array.itemsize <= 2 * CHUNK_BYTES:
        return array
    trials, others = range(1, leading), range(array.ndim - 1, leading - 1, -1)
    order = [*trials, 0, *others] if array.numblocks[0] == 1 else [*trials, *others, 0]
    chunk = grow_chunk([1] * array.ndim, [*map(int, array.chunksize)], order, array.itemsize)
    sizes = [
        tuple(min(step, size - start) for size in each for start in range(0, size, step))
        for each, step in zip(array.chunks, chunk, strict=True)
    ]
    cut: da.Array = array.rechunk(tuple(sizes), method="tasks", threshold=array.size)
    return cut


def _padded(values: np.ndarray, rows: Ints) -> np.ndarray:
    if (rows == PADDING).any():
        values[rows == PADDING] = np.nan
    return values


def _collect(
    pieces: Iterable[Any], wanted: Wanted, axis: int, box: Box, dtype: np.dtype[Any]
) -> np.ndarray:
    rows, spans = wanted
    values, order = np.empty((rows.size, *map(_length, box)), dtype), np.argsort(rows, None)
    rising = rows.ravel()[order]
    for span, piece in zip(spans, pieces, strict=True):
        inside = slice(*rising.searchsorted([span.start, span.stop]))
        values[order[inside]] = np.moveaxis(piece, axis, 0)[rising[inside] - span.start, *box]
    return _padded(values.reshape(*rows.shape, *values.shape[1:]), rows)


def _read(stored: Stored, wanted: Wanted, axis: int, box: Box, dtype: np.dtype[Any]) -> np.ndarray:
    picks, wanted = _compacted(wanted) if stored.random_access else (wanted[1], wanted)
    with stored.opened() as array:
        pieces = (np.asarray(array[*box[:axis], pick, *box[axis:]]) for pick in picks)
        return _collect(pieces, wanted, axis, tuple(slice(0, _length(each)) for each in box), dtype)
