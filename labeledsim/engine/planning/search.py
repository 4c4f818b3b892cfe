"""Choose the quickest route and schedule that fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil, inf, prod
from typing import NamedTuple

import numpy as np

from labeledsim.engine.blocks.chunked_axis import ChunkedAxis
from labeledsim.engine.blocks.grid import Grid
from labeledsim.engine.blocks.regions import regions_of
from labeledsim.engine.blocks.schedule import Access, Blocking, Schedule
from labeledsim.engine.chunking import CHUNK_BYTES, stretches
from labeledsim.engine.job import Job
from labeledsim.engine.planning.costs import Cost, estimate
from labeledsim.engine.planning.route import BLOCK_VALUES, Route
from labeledsim.engine.resources import TooLittleMemoryError, too_little_memory

_SLIVER = 2**16
"""Fewer values than this from each chunk make assembling a block slow."""
_NARROWEST_TILE = 8
_MOST_SHRUNK_BLOCKS = 1024
_NO_GAIN = 0.98
"""A step that leaves this share of the memory in use ends the search in its direction."""
_AMPLE_MEMORY = 2**28
"""More than the blocks and sums of any small job need, so that it can skip the search."""
_LEAN_DELAY = 1.25
"""How much longer a route may take in order to stay within its soft limit."""

Grids = dict[int, Grid]
Spans = dict[int, list[range]]


class _Choice(NamedTuple):
    route: Route
    schedule: Schedule
    cost: Cost
    passes: int
    practical: bool
    """False if it saves memory only by taking forever, in a graph that would fill it."""
    fits: bool


def choose(job: Job, routes: Sequence[Route]) -> tuple[Route, Schedule]:
    """Return the quickest way that fits, or raise ``MemoryError`` with the amount needed."""
    routes, memory = sorted(routes, key=lambda route: route.multiply_adds), job.resources.memory
    if routes[0].small and memory >= _AMPLE_MEMORY and sum(job.n_populations) <= 2:
        schedule = _in_one_block(job, routes[0].access)
        if routes[0].workspace(schedule).lasting < memory - _AMPLE_MEMORY // 2:
            return routes[0], schedule
    best, least = _search(job, routes, memory)
    if best:
        return _within_soft_limit(best, routes)[:2]
    # The chunks that we choose grow with memory, so make sure of the amount before naming it.
    needed = memory
    while not best:
        # With very little, the regions of searchlights are too many for any schedule.
        needed = int(least) if least < inf else 2 * needed
        best, least = _search(job, routes, needed)
    raise too_little_memory(needed, memory, best.route.remedy)


def check_memory(jobs: Iterable[tuple[Job, Sequence[Route]]]) -> None:
    """Refuse some jobs before any of them has run, with an amount that would do for all."""
    refusals = []
    for job, routes in jobs:
        try:
            choose(job, routes)
        except TooLittleMemoryError as refusal:
            refusals.append(refusal)
    if refusals:
        raise max(refusals, key=lambda refusal: refusal.needed)


def _search(job: Job, routes: Sequence[Route], memory: int) -> tuple[_Choice | None, float]:
    """Try ever smaller tiles for as long as that helps. Return the best, and the least memory."""
    if memory != job.resources.memory:
        job = replace(job, resources=replace(job.resources, memory=memory))
    best, least = None, inf
    for route in routes:
        if best and route.multiply_adds >= best.cost.time:
            continue
        grids, quickest, leanest = lay_out(job, route.access), inf, inf
        for tiles in _tilings(route, grids):
            if tiles == 2:
                grids = _in_stored_order(job, route.access, grids)
            choices = [each for each in _candidates(job, route, grids, tiles) if each.practical]
            peak = min((each.cost.peak_memory for each in choices), default=inf)
            found = min((x for x in choices if x.fits), key=lambda x: x.cost.time, default=None)
            least = min(least, peak)
            if found and (not best or found.cost.time < best.cost.time):
                best = found
            # More tiles mean more passes, which pay only if they make room for something else.
            no_gain = (
                found.cost.time >= quickest if found else tiles > 4 and peak > _NO_GAIN * leanest
            )
            if no_gain or (best and best.passes == 1):
                break
            quickest, leanest = found.cost.time if found else quickest, min(leanest, peak)
    return best, least


def _within_soft_limit(quickest: _Choice, routes: Sequence[Route]) -> _Choice:
    """Give up a little time for memory, on a route that needs little but would fill all it may."""
    memory = quickest.route.soft_limit or quickest.cost.peak_memory
    while memory < quickest.cost.peak_memory:
        if found := _search(quickest.schedule.job, routes, memory)[0]:
            # Reads may be far slower than we reckon, so one more pass must halve the memory.
            spare = 2 * found.cost.peak_memory <= quickest.cost.peak_memory
            quick = found.cost.time <= _LEAN_DELAY * quickest.cost.time
            if quick and found.passes <= quickest.passes + spare:
                return found
        memory += memory // 8
    return quickest


def _in_one_block(job: Job, access: Access) -> Schedule:
    blockings = {}
    for side, grid in lay_out(job, access).items():
        spans = [range(len(grid.rows))], [range(len(grid.columns))]
        outer, inner = spans[::-1] if access.by_rows else spans
        blockings[side] = Blocking(grid, access.by_rows, outer, inner, kept=True)
    schedule = Schedule(job, access, [range(job.n_batch)], blockings)
    if not job.lazy or any(schedule.extra_passes.values()):
        return schedule
    read_once = {at: replace(x, kept=x.grid.source.viewable) for at, x in blockings.items()}
    return replace(schedule, blockings=read_once)


def lay_out(job: Job, access: Access) -> Grids:
    """Give each source its chunks. Rows that stream do so in the order of the larger side."""
    size = min(CHUNK_BYTES, max(2**14, job.resources.memory // (64 * job.resources.threads)))
    grids = {}
    for side, source in job.sources.items():
        grid = grids[side] = Grid.over(source, size, by_rows=access.by_rows)
        if job.bundles is not None or job.pooled_trials:
            breaks = stretches(job.row_bundles)[0]
            grid = grids[side] = replace(grid, rows=replace(grid.rows, breaks=breaks))
        if side in access.by_population and source.populations is not None:
            order = np.argsort(source.populations, kind="stable") if source.interleaved else None
            grids[side] = replace(grid, columns=ChunkedAxis.visiting(grid.columns.chunks, order))
        if side in access.by_population and access.whole_populations:
            ends = np.cumsum([0, *source.population_sizes])
            grids[side] = replace(grid, columns=replace(grids[side].columns, breaks=ends))
    if access.in_regions:
        regions = regions_of(job)
        columns = ChunkedAxis.visiting(grids[0].columns.chunks, regions.visits)
        grids[0] = replace(grids[0], columns=replace(columns, breaks=regions.breaks))
    return _in_stored_order(job, access, grids) if access.by_rows else grids


def _in_stored_order(job: Job, access: Access, grids: Grids) -> Grids:
    rows = max(
        grids.values(), key=lambda x: (not x.source.viewable) * prod(x.source.array.shape)
    ).rows
    if rows.positions is None or access.rows_in_order or job.bundles is not None:
        return grids
    unit = max(1, job.pooled_trials)
    order = np.add.outer(unit * np.argsort(rows.positions[::unit]), np.arange(unit)).ravel()
    return {side: replace(grid, rows=grid.rows.permuted(order)) for side, grid in grids.items()}


def _tilings(route: Route, grids: Grids) -> Iterator[int]:
    """Yield into how many panels the widest side may be cut."""
    yield 1
    sizes = [len(grid.columns if route.access.by_rows else grid.rows) for grid in grids.values()]
    tiles = 2
    while route.can_tile and tiles <= min(max(sizes) / _NARROWEST_TILE, 256):
        yield tiles
        tiles = ceil(tiles * 1.3)


def _candidates(job: Job, route: Route, grids: Grids, tiles: int) -> Iterator[_Choice]:
    """Yield schedules with ever smaller blocks, until one fits with no chunk read again."""
    by_rows = route.access.by_rows
    outers = panels(grids, by_rows, tiles)
    for batches in _batchings(job, grids):
        leanest = inf
        for shrink in (1, 2, 4, 16, 64, 256, 1024):
            inners = _block_spans(job, route, grids, outers, batches, shrink)
            blockings = {at: Blocking(grids[at], by_rows, outers[at], inners[at]) for at in grids}
            for choice in _holdings(route, Schedule(job, route.access, batches, blockings)):
                yield choice
                if choice.fits:
                    break
            if choice.fits and choice.schedule.rounds == 1:
                if choice.passes == 1:
                    return
                break
            if not choice.practical or (
                shrink > 4 and choice.cost.peak_memory > _NO_GAIN * leanest
            ):
                break
            leanest = choice.cost.peak_memory


def panels(grids: Grids, by_rows: bool, tiles: int) -> Spans:
    if not by_rows:
        return {side: grids[min(grids)].rows.split(tiles) for side in grids}
    widest = max(len(grid.columns) for grid in grids.values())
    return {at: x.columns.split(ceil(tiles * len(x.columns) / widest)) for at, x in grids.items()}


def _batchings(job: Job, grids: Grids) -> Iterator[list[range]]:
    """Yield ways to cut the batches: first so as to read no chunk twice, then ever finer."""
    if job.n_batch == 1 or not grids:
        yield [range(job.n_batch)]
        return
    values = max(len(grid.rows) * len(grid.columns) for grid in grids.values())
    leader = max(grids.values(), key=lambda grid: (not grid.source.viewable, len(grid.columns)))
    chunked = 1 if leader.source.viewable else int(leader.batch.cell_sizes.max())
    size = max(chunked, BLOCK_VALUES // values)
    while size >= 1:
        yield leader.batch.split(ceil(job.n_batch / size))
        size = min(size, job.n_batch) // 2


def _block_spans(
    job: Job, route: Route, grids: Grids, outers: Spans, batches: list[range], shrink: int
) -> Spans:
    """Cut the inner axis of each side into blocks, as many as share out evenly among threads."""
    threads = 1 if route.small and not job.lazy else job.resources.threads
    by_rows, n_batch, spans = route.access.by_rows, len(batches[0]), {}
    for side, grid in grids.items():
        outer, inner = (grid.columns, grid.rows) if by_rows else (grid.rows, grid.columns)
        width = len(outers[side][0])
        length = route.block_length(job, grid, n_batch, width, by_rows)
        if not route.scratch:
            if grid.source.interleaved and not by_rows and side not in route.access.by_population:
                # Each population has only its share of the block to multiply.
                count = grid.source.n_populations
                length *= min(count, ceil(count * 4 * (route.shortest_block or width) / length))
            if (thickness := int(outer.cell_sizes.max())) < width:
                # Chunks that lie along the inner axis would each give a block only a sliver.
                thickness *= grid.source.depth if grid.source.crossvalidated else 1
                length = max(length, min(int(inner.cell_sizes.max()), _SLIVER // thickness))
        length = min(len(inner), length)
        count = ceil(len(inner) / max(1, length // shrink))
        count = min(count, max(_MOST_SHRUNK_BLOCKS, 16 * len(inner) // length))
        share = 1 if by_rows else len(inner) / sum(len(each.columns) for each in grids.values())
        at_once = max(1, round(threads * share / len(batches)))
        if len(inner) >= at_once * (route.shortest_block or width / 2):
            count = ceil(count / at_once) * at_once
        spans[side] = inner.split(1 if side in route.access.held else count)
    if by_rows or (job.twins and not route.access.held):
        return dict.fromkeys(grids, max(spans.values(), key=len))
    return spans


def _holdings(route: Route, schedule: Schedule) -> Iterator[_Choice]:
    """Yield the ways to hold chunks, from keeping all to reading them again for each block."""
    blockings, memory = schedule.blockings, schedule.job.resources.memory
    sizes = {side: prod(each.grid.source.shape) for side, each in blockings.items()}
    units = sum(x.grid.n_chunks + sizes[at] // route.block_values for at, x in blockings.items())

    def keeping(sides: list[int], rounds: int = 1) -> _Choice:
        marked = {
            side: replace(each, kept=side in sides or each.grid.source.viewable)
            for side, each in blockings.items()
        }
        changed = replace(schedule, blockings=marked, rounds=rounds)
        cost = estimate(route, changed)
        practical, passes = cost.tasks <= 3000 + 100 * units, max(cost.passes.values(), default=1)
        return _Choice(
            route, changed, cost, passes, practical, practical and cost.peak_memory <= memory
        )

    streaming, by_size = keeping([]), sorted(sizes, key=sizes.__getitem__)
    for count in range(len(sizes), 0, -1) if streaming.passes > 1 else ():
        # A few more reads are better than memory that grows with the data.
        if streaming.passes > 3 or sum(sizes[at] for at in by_size[:count]) <= 16 * BLOCK_VALUES:
            yield keeping(by_size[:count])
    yield streaming
    slight = [at for at in by_size if prod(blockings[at].grid.source.array.shape) < memory // 100]
    most = max((len(each.inner) for each in blockings.values()), default=1)
    finest, rounds = keeping(slight, most), 2
    while finest.cost.peak_memory <= memory and rounds < most:
        yield keeping(slight, rounds)
        rounds = ceil(rounds * 1.3)
    yield finest
