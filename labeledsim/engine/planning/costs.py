"""What a schedule costs in reads, memory and time, on any route."""

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from labeledsim.engine.blocks.schedule import Panel, Schedule
from labeledsim.engine.planning.route import Route, SumSizes
from labeledsim.kernels.blocks.splits import MOST_CANDIDATES
from labeledsim.kernels.products import devices

# Times, in float32 multiply-adds on the same core. They only rank schedules.
_PER_BYTE_READ = 30
_PER_BYTE_AWAITED = 100
"""Of a read over a network, unless it is made ahead of its use."""
_PER_VALUE_CENTRED = 80
_PER_VALUE_GATHERED = 100
_PER_SUM_ADDED = 100
_PER_TASK = 10_000_000

_BYTES_PER_LINE = 24
"""The masks, indices and means that go with each row and column of a block."""
_BYTES_PER_TASK, _BYTES_PER_BLOCK = 12_000, 500
"""Of the graph: a task with the few that add its result, and the description of a block."""
_SLACK = 2**26
"""What the allocator keeps of freed blocks, and BLAS of its buffers, for each thread."""


class Cost(NamedTuple):
    passes: dict[int, int]
    """How often each side's most-read chunk is read."""
    peak_memory: int
    tasks: int
    time: float


def estimate(route: Route, schedule: Schedule) -> Cost:
    passes, sums, runs = {}, {}, {}
    tasks, in_graph, time = 0, 0, float(route.multiply_adds)
    for side, blocking in schedule.blockings.items():
        source, (outer, inner) = blocking.grid.source, blocking.chunked_axes
        rounds = [blocking.extent(blocks) for blocks in blocking.rounds(schedule.rounds)]
        passes[side] = 1
        if not blocking.kept:
            passes[side] = blocking.grid.batch.most_reads(schedule.batches) * inner.most_reads(
                rounds
            )
            passes[side] *= _sweeps(schedule, side, outer.most_reads(blocking.outer))
        sums[side], sweeps = route.sums(schedule, side), _sweeps(schedule, side, 1)
        a_sweep = len(schedule.batches) * len(blocking.outer)
        blocks, reads = a_sweep * len(blocking.inner), passes[side] * blocking.grid.n_chunks
        tasks += sweeps * blocks + reads
        runs[side] = schedule.runs([Panel(side)])
        in_graph += sweeps * a_sweep * len(runs[side] or blocking.inner)
        in_graph += 0 if source.viewable or (runs[side] and not blocking.kept) else reads
        read = 0 if source.viewable else prod(source.array.shape) * source.array.dtype.itemsize
        added = sums[side].of_block * blocks * (sweeps - schedule.extra_passes[side])
        time += _PER_BYTE_READ * passes[side] * read + _PER_SUM_ADDED * added
        if getattr(source.direct, "remote", False) and not (runs[side] and schedule.ahead(side)):
            time += _PER_BYTE_AWAITED * passes[side] * read
        time += _PER_VALUE_CENTRED * sweeps * prod(source.shape)
        if read and blocking.grid.columns.positions is not None:
            # Every block takes a little of every chunk, so all are held, and sent between workers.
            time += _PER_VALUE_GATHERED * sweeps * prod(source.shape)
    time += _PER_TASK * tasks
    if schedule.rounds > 1:
        # Each round waits for the one before it, so some threads may be idle.
        threads, blockings = schedule.concurrent, schedule.blockings.values()
        each = [
            len(schedule.batches) * len(at) for x in blockings for at in x.rounds(schedule.rounds)
        ]
        time *= sum(threads * ceil(count / threads) for count in each) / sum(each)
    # A lazy result's graph is its owner's to hold.
    graph = 0 if schedule.job.lazy else _BYTES_PER_TASK * in_graph + _BYTES_PER_BLOCK * tasks
    return Cost(passes, _peak_memory(route, schedule, sums, runs) + graph, tasks, time)


def longest(spans: Sequence[range]) -> int:
    return max(map(len, spans))


def _sweeps(schedule: Schedule, side: int, touched: int) -> int:
    """Count the sweeps that include any of ``touched`` panels of one side."""
    panels = len(schedule.blockings[side].outer)
    if schedule.tiled and schedule.access.by_rows:
        panels, touched = len(schedule.panels), touched * (1 + schedule.job.twins)
    spared = panels - touched
    # There is a sweep for each pair of panels.
    return schedule.extra_passes[side] * touched + (panels**2 + panels - spared**2 - spared) // 2


def _peak_memory(
    route: Route, schedule: Schedule, sums: dict[int, SumSizes], runs: dict[int, list[range] | None]
) -> int:
    job, threads, workspace = schedule.job, schedule.concurrent, route.workspace(schedule)

    def sweeping(sides: list[int], *, summing: bool = True) -> int:
        parts = [
            _sweep_bytes(route, schedule, at, sums[at].of_block * summing, runs[at]) for at in sides
        ]
        held, waiting, working, reading = np.transpose(parts)
        # A thread reads or multiplies, in the same memory unless trials were averaged.
        averaged = any(job.sources[side].axes.trials for side in sides)
        less, more = sorted([working.sum(), reading.max()])
        # It has let go of one side's pieces by the time that it gathers the other's.
        return int(held.max() + waiting.sum() + more + averaged * less // 2)

    passing = list(map(sweeping, schedule.side_groups))
    if workspace.final:
        passing.append(workspace.final(lambda: sweeping(list(sums), summing=False)))
    lasting = workspace.lasting + sum(_lasting_bytes(schedule, *each) for each in sums.items())
    # As they are stored, as one chunk, and as selected and centred.
    lasting += sum(3 * side.array.nbytes for side in job.grams.values())
    if job.device:
        blocks = (longest(x.outer) * longest(x.inner) for x in schedule.blockings.values())
        slab = min(devices.SLAB_VALUES, longest(schedule.batches) * max(blocks, default=0))
        # Two slabs of two operands in float64, for each thread at the device.
        lasting += 2 * 2 * 8 * slab * min(threads, devices.AT_ONCE)
    in_use = lasting + max(passing, default=0)
    return int(in_use + min(in_use * 3 // 4, threads * _SLACK))


def _lasting_bytes(schedule: Schedule, side: int, sums: SumSizes) -> int:
    """Count what stays while the other side is swept: finished sums, kept chunks and surveys."""
    blocking, resources = schedule.blockings[side], schedule.job.resources
    source = blocking.grid.source
    summed = (len(blocking.inner) > 1 or schedule.job.device) and not sums.rounded
    # Near the end of one sweep, idle threads begin the next.
    at_once = min(2, schedule.concurrent) if schedule.tiled or len(schedule.batches) > 1 else 1
    lasting = at_once * (8 if summed else source.product_dtype.itemsize) * sums.of_sweep
    if blocking.kept:
        lasting += source.piece_itemsize * prod(source.sizes[1:])
    if side in schedule.surveyed_columns:
        mean, gap, present = 8, 8, 1
        lasting += (mean + gap + present) * longest(schedule.batches) * source.shape[2]
    if source.trial_numbers is not None:
        splits = min(4**source.n_trials, MOST_CANDIDATES)
        ruled_out = (resources.threads + resources.slots.bit_length()) * max(8, splits // 8)
        lasting += source.shape[1] * (source.n_trials + ruled_out)
        lasting += 4 * resources.threads * source.n_trials * splits
    return int(lasting)


def _sweep_bytes(
    route: Route, schedule: Schedule, side: int, sums: int, runs: list[range] | None
) -> tuple[int, ...]:
    """Count one side's pieces, sums that wait, blocks at work, and chunks being read."""
    blocking, resources = schedule.blockings[side], schedule.job.resources
    grid, source, n_blocks = blocking.grid, blocking.grid.source, len(blocking.inner)
    batch, sweeps = longest(schedule.batches), len(schedule.batches) * len(blocking.outer)
    threads, ahead = min(resources.threads, sweeps * n_blocks), schedule.ahead(side)
    panels = 2 if schedule.tiled and not (blocking.by_rows and len(schedule.blockings) == 2) else 1
    across = panels * batch * longest(blocking.outer)

    held, inner = 0, blocking.chunked_axes[1]
    in_turn, n_tasks = inner.positions is None, len(runs or blocking.inner)
    if not blocking.kept:
        a_round = longest([blocking.extent(each) for each in blocking.rounds(schedule.rounds)])
        begun = inner.lifetimes.most_open(blocking.inner, inner.cell_sizes)
        if runs and in_turn:  # A task that reads for itself drops each piece once it is copied.
            begun = min(begun, 2 * int(inner.cell_sizes.max()))
        held = source.piece_itemsize * across * min(a_round * min(sweeps, threads), threads * begun)

    exact, itemsize = source.exact_dtype.itemsize, source.product_dtype.itemsize
    copy = exact if source.interleaved else itemsize * (exact != itemsize)
    # A crossvalidated block has its deviations, a copy of them to multiply, and three masks.
    copy = (route.scratch or copy) + source.crossvalidated * (2 * exact + 3)
    block = across * longest(blocking.inner) * (exact + copy) * source.depth
    block += _BYTES_PER_LINE * batch * (longest(blocking.outer) + longest(blocking.inner))
    products = (n_blocks > 1) + 3 * source.crossvalidated
    block += (8 if schedule.job.device else itemsize) * sums * products
    waiting = min(n_tasks - 1, 1 + resources.slots).bit_length() + (n_tasks > 4)
    waiting += threads * (n_tasks < n_blocks)  # Each run has a sum of its own.

    trials, *cell = source.axes.sizes(list(map(max, grid.chunks)))
    # A chunk is held as stored and as decoded, and Dask may hold another copy.
    copies = 1 if isinstance(source.array, np.ndarray) else 2 + (not runs)
    reading = copies * trials * source.array.dtype.itemsize * (not source.viewable)
    for axis in () if source.crossvalidated else source.axes.trials:
        total, count, mean_and_sample = 8, 4, 2 * itemsize
        reading += min(len(grid.chunks[axis]), 3) * (total + count + mean_and_sample) * source.depth
    reading *= prod(cell)
    held += threads * ahead * reading
    return (
        held,
        8 * sums * waiting,
        threads * block,
        reading * min(resources.threads, grid.n_chunks),
    )
