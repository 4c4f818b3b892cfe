"""Count spikes in bins that may overlap, in one pass over spikes in any order.

The edges of all bins are sorted once. Each spike is tallied in the gap between edges where it
falls, so that a running sum gives the spikes before every edge, and a bin is a difference of two.
"""

from typing import NamedTuple

import numpy as np

from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.types import Floats, Ints

_CELLS_AN_EDGE = 4


class Edges(NamedTuple):
    """Sorted edges, with an even grid over them that spares most spikes a search.

    Positions are unsigned, so that Numba need not check for negative indices.
    """

    times: Floats
    starts: Ints
    """The position in ``times`` of each bin's start."""
    stops: Ints
    cells_a_second: float
    before_cell: Ints
    """The number of edges in earlier cells."""


def sort_edges(edges: Floats) -> Edges:
    """Prepare finite edges, window × edge, for ``count``."""
    times, ranks = np.unique(edges, return_inverse=True)
    ranks = ranks.reshape(edges.shape).astype(np.uint32)
    scale = float(_CELLS_AN_EDGE * len(times) / (np.ptp(times) or 1.0))
    cells = ((times - times[0]) * scale).astype(np.int64)
    before_cell = np.append(0, np.bincount(cells).cumsum()).astype(np.uint32)
    return Edges(times, ranks[:, :-1].ravel(), ranks[:, 1:].ravel(), scale, before_cell)


@compiled
def count(
    spikes: Floats,
    units: Ints | None,
    out: Floats,
    times: Floats,
    starts: Ints,
    stops: Ints,
    cells_a_second: float,
    before_cell: Ints,
) -> None:
    """Fill ``out``, unit × bin, given the fields of ``Edges``. NaN is no spike.

    ``units`` gives each spike's row of ``out``, or is None if there is one row.
    """
    first, last = times[0], times[-1]
    before = np.zeros((len(out), len(times)), np.uint32)
    for at in range(len(spikes)):
        spike = spikes[at]
        if first <= spike < last:
            gap = before_cell[np.uint64(np.int64((spike - first) * cells_a_second))]
            # Few cells hold two edges, so one step, which needs no branch, nearly always arrives.
            gap += np.uint32(times[gap] <= spike)
            if times[gap] <= spike:
                gap = np.uint64(np.searchsorted(times, spike, "right"))
            before[0 if units is None else units[at], gap] += 1
    for unit in range(len(out)):
        running, counts, total = before[unit], out[unit], 0
        for edge in range(len(running)):
            total += running[edge]
            running[edge] = total
        for each in range(len(counts)):
            # Had the running sum wrapped around, the difference would still be right.
            counts[each] = np.uint32(running[stops[each]] - running[starts[each]])
