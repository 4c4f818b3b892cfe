"""How a job is cut into blocks, and the blocks dealt into tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf, prod
from typing import NamedTuple

import numpy as np

from labeledsim.engine.blocks.chunked_axis import ChunkedAxis, nearest, spans_between
from labeledsim.engine.blocks.grid import Grid, Window
from labeledsim.engine.job import Job, Sides

_SHORTEST_RUN, _LONGEST_RUN = 2**27, 2**30
"""The bytes that one task reads. A long run spares the scheduler, and a short one spreads well."""
_MOST_RUNS, _RUNS_A_THREAD = 2048, 8
_READ_PER_BYTE_SENT = 32
_MOST_AHEAD = 8
"""How many chunks a task fetches while it works on one, if they come over a network."""


class Access(NamedTuple):
    """How a route goes through the data."""

    by_rows: bool = False
    """Whether blocks are strips of stimuli, whose products are neuron × neuron, or of neurons."""
    together: bool = False
    """Whether each product needs a block of both sides."""
    held: Sides = ()
    """The sides that are read as one block."""
    needs_means: bool = False
    """Whether strips of stimuli must be centred on the means of all, which takes a pass to find."""
    reread: Sides = ()
    """The sides that are read once more, when the sums are complete."""
    by_population: Sides = ()
    """The sides whose neurons must come one population after another."""
    whole_populations: bool = False
    """Whether no block may cut a population of those sides."""
    rows_in_order: bool = False
    """Whether the stimuli must come in the job's order, even if they are stored in another."""
    in_regions: bool = False
    """Whether each block of the first side must have all the neurons of some overlapping groups."""


class Panel(NamedTuple):
    """One of the spans into which tiling cuts a side's Gram matrix."""

    side: int
    number: int = 0


@dataclass(frozen=True, eq=False)
class Blocking:
    """The blocks of one side: every ``outer`` span, or panel, with every ``inner`` span.

    Products are added up along the inner axis.
    """

    grid: Grid
    by_rows: bool
    outer: list[range]
    inner: list[range]
    kept: bool = False
    """Whether its chunks stay in memory from one pass to the next."""

    @cached_property
    def chunked_axes(self) -> tuple[ChunkedAxis, ChunkedAxis]:
        """The outer and the inner axis."""
        rows, columns = self.grid.rows, self.grid.columns
        return (columns, rows) if self.by_rows else (rows, columns)

    def extent(self, blocks: range) -> range:
        """Return the span of the inner axis that some consecutive blocks cover."""
        return range(self.inner[blocks[0]].start, self.inner[blocks[-1]].stop)

    def window(self, batch: range, panel: int, blocks: range) -> Window:
        spans = self.outer[panel], self.extent(blocks)
        return Window(batch, *(spans[::-1] if self.by_rows else spans))

    def windows(self, batch: range, panel: int, blocks: range) -> list[Window]:
        return [self.window(batch, panel, range(at, at + 1)) for at in blocks]

    def rounds(self, count: int) -> list[range]:
        """Deal the blocks into rounds."""
        count = min(count, total := len(self.inner))
        return [range(at * total // count, (at + 1) * total // count) for at in range(count)]


@dataclass(frozen=True, eq=False)
class Schedule:
    """The blocks of a job, and the order in which they are read."""

    job: Job
    access: Access
    batches: list[range]
    blockings: dict[int, Blocking]
    rounds: int = 1
    """A sweep that cannot hold all the chunks that it has begun reads them anew for each round."""

    @cached_property
    def tiled(self) -> bool:
        return any(len(blocking.outer) > 1 for blocking in self.blockings.values())

    @cached_property
    def side_groups(self) -> list[list[int]]:
        """The sides that are swept together."""
        if self.access.together or (self.job.twins and not self.access.held):
            return [list(self.blockings)]
        return [[side] for side in self.blockings]

    @cached_property
    def panels(self) -> list[Panel]:
        counts = {side: len(blocking.outer) for side, blocking in self.blockings.items()}
        return [Panel(side, number) for side in counts for number in range(counts[side])]

    @cached_property
    def one_pass(self) -> list[list[Panel]]:
        """Sweeps that together go over all the data once."""
        if self.access.by_rows and self.tiled:
            return [[panel] for panel in self.panels]
        return [
            [Panel(side, number) for side in sides]
            for sides in self.side_groups
            for number in range(len(self.blockings[sides[0]].outer))
        ]

    @cached_property
    def concurrent(self) -> int:
        """How many products one process forms at once."""
        sides = [sweep[0].side for sweep in self.one_pass if sweep[0].side not in self.access.held]
        blocks = sum(len(self.blockings[side].inner) for side in sides)
        return max(1, min(self.job.resources.threads, len(self.batches) * blocks))

    @cached_property
    def surveyed_rows(self) -> list[int]:
        """The sides on which a first pass must find the stimuli to leave out."""
        drops = self.job.padded_rows or self.job.missing == "drop_stimuli"
        return [side for side, each in self.job.sources.items() if drops and each.may_have_gaps]

    @cached_property
    def surveyed_columns(self) -> list[int]:
        """The sides on which a first pass must find the neurons' means and gaps."""
        job = self.job
        gaps = [side for side, source in job.sources.items() if source.may_have_gaps]
        if not self.access.by_rows:
            return [] if not self.tiled else list(job.sources) if job.center == "stimulus" else gaps
        # Both sides or neither: a product of blocks can be recentred only with both means.
        wanted = self.access.needs_means or (job.missing == "drop_neurons" and gaps)
        return [side for side in job.sources if wanted and len(self.blockings[side].inner) > 1]

    @cached_property
    def extra_passes(self) -> dict[int, int]:
        passes = self.surveyed_rows, self.surveyed_columns, self.access.reread
        return {side: sum(side in each for each in passes) for side in self.blockings}

    @cached_property
    def readable(self) -> list[int]:
        """The sides that a task may read for itself, because no other task needs its chunks."""
        alone = not (self.tiled or self.job.twins or self.rounds > 1)
        return [
            side
            for side, source in self.job.sources.items()
            if source.viewable
            or (alone and source.direct is not None and not self.blockings[side].kept)
        ]

    def hoards(self, panels: Sequence[Panel]) -> bool:
        """Say whether a sweep holds most of a round's chunks from its first block to its last."""
        streamed = (x for panel in panels if not (x := self.blockings[panel.side]).kept)
        across = any(len(x.inner) > 2 * len(x.chunked_axes[1].cell_sizes) for x in streamed)
        return not self.tiled and (across or self.rounds > 1)

    def lends(self, side: int) -> bool:
        """Say whether a side can be held where it lies in the caller's memory, with no copy."""
        job, source = self.job, self.job.sources[side]
        uncentred = not (job.center or job.pooled_trials)
        return (
            uncentred and side in self.access.held and source.viewable and source.array.flags.forc
        )

    def ahead(self, side: int) -> int:
        """Return how many chunks a task may fetch ahead, in a quarter of the memory."""
        grid, resources = self.blockings[side].grid, self.job.resources
        if not (side in self.readable and getattr(grid.source.direct, "remote", False)):
            return 0
        chunk = prod(map(max, grid.chunks)) * grid.source.array.dtype.itemsize
        return int(min(_MOST_AHEAD, resources.memory // (8 * resources.threads * chunk)))

    def runs(self, panels: Sequence[Panel], most_blocks: float = inf) -> list[range] | None:
        """Deal a sweep's blocks into runs that share no chunk, for tasks that read for themselves.

        Return None if Dask must hand the chunks over, or if the runs would be too few to spread.
        """
        blockings = [self.blockings[panel.side] for panel in panels]
        streamed = [panel.side for panel in panels if not self.blockings[panel.side].kept]
        inner, slots = blockings[0].inner, ceil(self.job.resources.slots / len(self.batches))
        if self.rounds > 1 or not set(streamed) <= set(self.readable):
            return None
        if not streamed:
            # Nothing is to be read, so a run only spares the scheduler many small blocks.
            count = max(_RUNS_A_THREAD * slots, ceil(len(inner) / most_blocks))
            return blockings[0].rounds(count)
        starts = np.array([*(span.start for span in inner), inner[-1].stop])
        chunked_axes = [self.blockings[side].chunked_axes[1] for side in streamed]
        breaks = np.flatnonzero(
            np.all([at.lifetimes.all_closed(starts) for at in chunked_axes], axis=0)
        )
        if len(breaks) <= min(slots, len(inner)):
            return None
        arrays = [self.job.sources[side].array for side in streamed]
        read = sum(prod(each.shape) * each.dtype.itemsize for each in arrays) / len(self.batches)
        # Each run begins by waiting for a chunk, and ends by sending a sum.
        a_sum = 8 * len(blockings[0].outer[0]) ** 2
        worth = max(_SHORTEST_RUN * (1 + self.ahead(streamed[0])), _READ_PER_BYTE_SENT * a_sum)
        count = ceil(
            max(min(read / min(worth, _LONGEST_RUN), _MOST_RUNS), len(inner) / most_blocks)
        )
        ends = np.linspace(0, len(inner), ceil(count / slots) * slots + 1)
        return spans_between(nearest(breaks, ends))
