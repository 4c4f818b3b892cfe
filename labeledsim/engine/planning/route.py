"""What the planner knows of a route."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

from labeledsim.engine.blocks.grid import Grid
from labeledsim.engine.blocks.schedule import Access, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Ref
from labeledsim.engine.job import Job

BLOCK_VALUES = 2**22
"""Enough values for a block to outweigh the handling of it."""
_BLOCK_LENGTH = 4096
"""Enough of the inner axis for a product to outweigh adding it to the sum."""
_SMALL_WORK = 50_000_000


class SumSizes(NamedTuple):
    """How many numbers one side adds up: for one block, and in a whole sweep."""

    of_block: int
    of_sweep: int
    rounded: bool = False
    """Whether the finished sums are kept in the precision of the products."""


class Workspace(NamedTuple):
    """The bytes that a route needs besides blocks and sums."""

    lasting: int = 0
    final: Callable[[Callable[[], int]], int] | None = None
    """What a step apart from the sweeps needs, given a way to ask what one of all sides holds."""


def usual_length(job: Job, grid: Grid, n_batch: int, width: int, by_rows: bool) -> int:
    """Return how much of the inner axis a block of ``width`` should have, memory permitting."""
    across = n_batch * width
    if grid.source.crossvalidated:  # Each trial of each neuron is a column of the product.
        return ceil(max(BLOCK_VALUES / across, min(_BLOCK_LENGTH, 2 * width)) / grid.source.depth)
    # With no chunks to hold beside it, a block can be longer.
    length = min(_BLOCK_LENGTH * (1 + grid.source.viewable), 8 * BLOCK_VALUES // across)
    # A task that does many blocks loses little on each, and smaller ones stay in the cache.
    values = BLOCK_VALUES // (1 if grid.source.direct is None else 2)
    length = max(length, min(_BLOCK_LENGTH, 2 * width), values // across)
    inner = grid.rows if by_rows else grid.columns
    if job.resources.slots > job.resources.threads and grid.source.direct is None:
        # Between workers each block's product crosses the network, so keep it the smaller.
        length = max(length, min(2 * width, len(inner) // job.resources.slots))
    # Cutting a chunk that is only a little longer would save no memory, and cost one more sum.
    return chunk if length < (chunk := int(inner.cell_sizes.max())) < 2 * length else length


def is_small(job: Job) -> bool:
    """Say whether the products of a job would take longer to schedule than to form."""
    values = sum(prod(side.array.shape) for side in job.sides)
    widest = max(side.shape[2] for side in job.sides)
    return values * (50 + min(job.n_rows, widest)) < _SMALL_WORK


@dataclass(frozen=True, eq=False)
class Route:
    """One way from blocks to a result: how it builds its graph, and what that costs."""

    name: str
    build: Callable[[Stream], Ref]
    """Adds the tasks for one span of batches, and returns the last."""
    access: Access
    multiply_adds: int
    sums: Callable[[Schedule, int], SumSizes]
    workspace: Callable[[Schedule], Workspace]
    remedy: str
    """What else a user can do if it does not fit in memory."""
    small: bool
    """Whether the work is too little to share out. If the data is in memory, it needs no graph."""
    can_tile: bool = False
    block_length: Callable[[Job, Grid, int, int, bool], int] = usual_length
    shortest_block: int | None = None
    """Of the inner axis, when blocks are cut to occupy all threads. By default, half the width."""
    block_values: int = BLOCK_VALUES
    scratch: int = 0
    """The bytes that its work on a block takes, for each value."""
    soft_limit: int | None = None
    """Memory that it should stay within if that costs little time."""
