"""Deal overlapping groups into *regions*: blocks that each have all the neurons of some groups.

A neuron near the edge of a region is in the next one too, so the blocks visit it again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from weakref import WeakKeyDictionary

import numpy as np

from labeledsim.engine.job import Job
from labeledsim.kernels.blocks.members import Members
from labeledsim.kernels.types import Ints, SizedRecord

_REGION_VALUES = 2**24
"""Large, since the smaller a region is, the more of it is edge."""
_FEWEST_VALUES = 2**20
"""However short memory is. Smaller regions would take long to find, and save little."""
_BYTES_A_VALUE = 96
"""Of the memory for each thread. The rest is for copies, and for chunks that wait."""
_FEWEST_MEMBERS = 2**15
"""A region with fewer is not worth a task."""
_WELL_SHARED = 6
"""If this many groups use each visit, another order of the groups would gain little."""


@dataclass(frozen=True)
class Regions(SizedRecord):
    visits: Ints
    """The columns of each region in turn."""
    breaks: Ints
    """The visit at which each region begins, and then their number."""
    groups: Ints
    """The groups of each region in turn."""
    firsts: Ints
    """Where each region begins among those, and then their number."""
    members: Members
    """Those groups' neurons, as visits."""

    def within(self, span: range) -> tuple[Ints, Members]:
        """Return the groups of a block, and their columns in it."""
        start, stop = self.firsts[self.breaks.searchsorted([span.start, span.stop])]
        members = self.members.between(start, stop)
        return self.groups[start:stop], Members(members.columns - span.start, members.starts)


_found: WeakKeyDictionary[Members, dict[int, Regions]] = WeakKeyDictionary()


def regions_of(job: Job) -> Regions:
    """Return the regions of the first side that suit the job's memory."""
    source, resources = job.sources[0], job.resources
    assert source.members is not None
    values = max(_FEWEST_VALUES, resources.memory // (_BYTES_A_VALUE * resources.threads))
    values = min(_REGION_VALUES, values) * 4 // source.exact_dtype.itemsize
    width = max(values // (job.n_rows * source.depth), 2 * int(source.members.sizes.max()))
    # The planner asks once for each route.
    known = _found.setdefault(source.members, {})
    if width not in known:
        count = min(2 * resources.slots, ceil(len(source.members.columns) / _FEWEST_MEMBERS))
        known[width] = _best(source.members, width, count)
    return known[width]


def _best(members: Members, width: int, count: int) -> Regions:
    """Follow the order of the columns, and so of the chunks, unless neighbours lie far apart."""
    middles = np.add.reduceat(members.columns, members.starts[:-1], dtype=float) / members.sizes
    regions = _dealt(members, np.argsort(middles, kind="stable"), width, count)
    enough = max(count * (1 + members.columns.max()), len(members.columns) / _WELL_SHARED)
    if len(regions.visits) <= enough:
        return regions
    spreading = _dealt(members, members.by_overlap, width, count)
    return spreading if 2 * len(spreading.visits) < len(regions.visits) else regions


def _dealt(members: Members, order: Ints, width: int, count: int) -> Regions:
    """Make at least ``count`` regions, if there are as many groups, of at most ``width``."""
    members = members.take(order)
    numbers = np.empty(1 + members.columns.max(), np.int32)

    def parted(start: int, stop: int) -> Iterator[tuple[int, Ints]]:
        used = np.zeros(len(numbers), bool)
        used[members.between(start, stop).columns] = True
        if (needed := int(np.count_nonzero(used))) <= width:
            yield stop, np.flatnonzero(used)
            return
        parts = min(stop - start, ceil(needed / width))
        for part in pairwise(start + (stop - start) * at // parts for at in range(parts + 1)):
            yield from parted(*part)

    visits, breaks, firsts = [], [0], [0]
    work = np.linspace(0, len(members.columns), count + 1)
    for end in np.unique(members.starts.searchsorted(work[1:])).tolist():
        for stop, columns in parted(firsts[-1], end):
            numbers[columns] = breaks[-1] + np.arange(len(columns))
            own = members.between(firsts[-1], stop).columns
            own[...] = numbers[own]
            visits.append(columns)
            breaks.append(breaks[-1] + len(columns))
            firsts.append(stop)
    return Regions(np.concatenate(visits), np.array(breaks), order, np.array(firsts), members)
