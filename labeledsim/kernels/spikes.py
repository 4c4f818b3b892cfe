"""Count spikes in bins that may overlap, in one pass over spikes in any order.

The edges of all bins are sorted once. Each spike is tallied in the gap between edges where it
falls, so that a running sum gives the spikes before every edge, and a bin is a difference of two.
"""

from typing import NamedTuple

import numpy as np

from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.types import Floats, Ints

_CELLS_AN_EDGE = 8
_MOST_CELLS = 2**22


class Edges(NamedTuple):
    """Sorted edges, with an even grid over them that spares most spikes a search."""

    times: Floats
    ranks: Ints
    """Window × edge: the position of each in ``times``."""
    cells_a_second: float
    before_cell: Ints
    """The number of edges in earlier cells."""


def sort_edges(edges: Floats) -> Edges:
    """Prepare finite edges, window × edge, for ``count``."""
    times, ranks = np.unique(edges, return_inverse=True)
    scale = min(_CELLS_AN_EDGE * len(times), _MOST_CELLS) / (np.ptp(times) or 1.0)
    cells = ((times - times[0]) * scale).astype(np.int64)
    before_cell = np.concatenate([[0], np.bincount(cells).cumsum()]).astype(np.uint32)
    return Edges(times, ranks.reshape(edges.shape), float(scale), before_cell)


@compiled
def count(spikes: Floats, units: Ints | None, edges: Edges, out: Floats) -> int:
    """Fill ``out``, unit × window × bin, and return the largest count. NaN is no spike.

    ``units`` gives each spike's row of ``out``, or is None if there is one row.
    """
    times, ranks, scale, before_cell = edges
    first, last = times[0], times[-1]
    # Should a running sum wrap around, the differences would still be right.
    before = np.zeros((len(out), len(times)), np.uint32)
    for at, spike in enumerate(spikes):
        if first <= spike < last:
            cell = np.uint64((spike - first) * scale)
            low, high = before_cell[cell], before_cell[cell + np.uint64(1)]
            while low < high:
                middle = np.uint32((low + high) >> 1)
                if times[middle] <= spike:
                    low = np.uint32(middle + 1)
                else:
                    high = middle
            before[0 if units is None else units[at], low] += 1
    largest = 0
    for unit, row in enumerate(before):
        for edge in range(1, len(row)):
            row[edge] += row[edge - 1]
        for window in range(out.shape[1]):
            for edge in range(out.shape[2]):
                inside = int(np.uint32(row[ranks[window, edge + 1]] - row[ranks[window, edge]]))
                out[unit, window, edge] = inside
                largest = max(largest, inside)
    return largest
