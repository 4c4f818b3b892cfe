"""Choose the cheapest schedule that fits in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, inf, prod
from typing import NamedTuple, Self

from dask.utils import format_bytes

from labeledsim.engine.blocks.schedule import Basis, Lane, Route, Schedule
from labeledsim.engine.blocks.source import Grid
from labeledsim.engine.chunking import CHUNK_BYTES
from labeledsim.engine.job import Job, Sides
from labeledsim.engine.planning.costs import Cost, all_passes, estimate, multiply_adds

_BLOCK_VALUES = 2**22
"""Enough values for a task to outweigh its scheduling."""
_BLOCK_LENGTH = 4096
"""Enough of the inner axis for a product to outweigh adding it to the sum."""
_SLIVER = 2**16
"""Fewer values than this from each chunk make assembling a block slow."""
_NARROWEST_TILE = 8
_MOST_SHRUNK_BLOCKS = 1024
_NO_GAIN = 0.98
"""A step that leaves this share of the memory in use ends the search in its direction."""
_SMALL_WORK = 50_000_000
_AMPLE_MEMORY = 2**28
"""More than any small job needs, so that it can skip the search."""
_LEAN_MEMORY = 1_700_000_000
"""What a sketch tries to stay within. With the interpreter, that is under 2 GB."""
_LEAN_DELAY = 1.25
"""How much longer it may take for that."""


@dataclass(frozen=True)
class Plan:
    """What a comparison would do.

    Attributes
    ----------
    route : {"stimulus", "neuron", "mixed", "tiled", "sketch"}
        The side on which Gram matrices are formed, "tiled" if they are formed in parts, or
        "sketch" if only their products with random probes are.
    passes : int
        How often the most-read chunk is read.
    flops : int
        Floating-point operations in the products, counting two for a multiply-add.
    peak_memory : int
        Bytes that one process needs, beyond the interpreter and any input already in memory.
    """

    route: Route
    passes: int
    flops: int
    peak_memory: int

    def __repr__(self) -> str:
        return (
            f"<Plan: {self.route} route, {self.passes} pass{'es' * (self.passes != 1)}, "
            f"{self.flops:.2g} flops, peak memory {format_bytes(self.peak_memory)}>"
        )


def describe_plan(job: Job) -> Plan:
    schedule = choose(job)
    cost = estimate(schedule)
    return Plan(schedule.route, all_passes(schedule), cost.flops, cost.peak_memory)


def sketch_is_cheaper(job: Job) -> bool:
    """Judge by shapes alone, so that chunks and memory have no say in what the result is."""
    exact = replace(job, probes=None)
    return multiply_adds(job, "stimulus", ()) < min(work for work, *_ in _routes(exact))


class _Choice(NamedTuple):
    schedule: Schedule
    cost: Cost


def is_small(job: Job) -> bool:
    """Say whether a job would take longer to schedule than to do."""
    values = sum(prod(side.array.shape) for side in job.sides)
    if job.kernel:
        return not job.lazy and 16 * values < job.kernel.block_values
    widest = max(side.shape[2] for side in job.sides)
    return not job.lazy and values * (50 + min(job.n_rows, widest)) < _SMALL_WORK


def choose(job: Job) -> Schedule:
    """Return the quickest schedule that fits, or raise ``MemoryError`` with the amount needed."""
    routes = sorted(_routes(job), key=lambda route: route[0])
    if (
        is_small(job)
        and job.resources.memory >= _AMPLE_MEMORY
        and not (job.kernel or job.whole)
        and sum(job.n_populations) <= 2
    ):
        return _in_one_block(job, *routes[0][1:])
    search = _Search(job).over(routes)
    if search.best:
        return (_leaner(search.best, routes) if job.probes else search.best).schedule
    # The chunks that we choose grow with memory, so make sure of the amount before naming it.
    while not search.best:
        more = replace(job.resources, memory=int(search.least_memory))
        search = _Search(replace(job, resources=more)).over(routes)
    raise MemoryError(_refusal(job, search.job.resources.memory))


@dataclass
class _Search:
    """Tries ever smaller tiles and blocks, for as long as that helps."""

    job: Job
    best: _Choice | None = None
    least_memory: float = inf

    def over(self, routes: list[tuple[int, Basis, Sides]]) -> Self:
        for work, basis, narrow in routes:
            if not self.best or work < self.best.cost.time:
                self._explore(basis, narrow)
        return self

    def _explore(self, basis: Basis, narrow: Sides) -> None:
        grids = _grids(self.job, by_rows=basis == "neuron")
        quickest = leanest = inf
        for tiles in _tilings(self.job, basis, grids):
            if tiles == 2 and basis == "stimulus":
                grids = _in_stored_order(grids)
            choices = list(
                filter(_is_practical, _candidates(self.job, basis, narrow, grids, tiles))
            )
            memory = min((choice.cost.peak_memory for choice in choices), default=inf)
            self.least_memory = min(self.least_memory, memory)
            found = min(filter(_fits, choices), key=lambda choice: choice.cost.time, default=None)
            if found and (not self.best or found.cost.time < self.best.cost.time):
                self.best = found
            # More tiles mean more passes, which pay only if they make room for something else.
            if self.best and self.best.cost.passes == 1:
                return
            if found is None:
                if tiles > 4 and memory > _NO_GAIN * leanest:
                    return
                leanest = min(leanest, memory)
            elif found.cost.time < quickest:
                quickest = found.cost.time
            else:
                return


def _leaner(quickest: _Choice, routes: list[tuple[int, Basis, Sides]]) -> _Choice:
    """Give up a little time for memory: a sketch needs little, but would fill all that it may."""
    job, memory = quickest.schedule.job, _LEAN_MEMORY
    while memory < quickest.cost.peak_memory:
        less = replace(job, resources=replace(job.resources, memory=memory))
        if found := _Search(less).over(routes).best:
            # Reads may be far slower than we reckon, so one more pass must halve the memory.
            spare = 2 * found.cost.peak_memory <= quickest.cost.peak_memory
            quick = found.cost.time <= _LEAN_DELAY * quickest.cost.time
            if quick and found.cost.passes <= quickest.cost.passes + spare:
                return found
        memory += memory // 8
    return quickest


def _in_one_block(job: Job, basis: Basis, narrow: Sides) -> Schedule:
    by_rows, lanes = basis == "neuron", {}
    for side, grid in _grids(job, by_rows=by_rows).items():
        spans = [range(len(grid.rows))], [range(len(grid.columns))]
        lanes[side] = Lane(grid, by_rows, *(spans[::-1] if by_rows else spans), kept=True)
    return Schedule(job, basis, [range(job.n_batch)], lanes, narrow=narrow)


def _fits(choice: _Choice) -> bool:
    return _is_practical(choice) and choice.cost.peak_memory <= choice.schedule.job.resources.memory


def _is_practical(choice: _Choice) -> bool:
    """Rule out schedules that save memory only by taking forever, in a graph that would fill it."""
    grids = [lane.grid for lane in choice.schedule.lanes.values()]
    kernel = choice.schedule.job.kernel
    values = kernel.block_values if kernel else _BLOCK_VALUES
    units = sum(grid.n_chunks + prod(grid.source.shape) // values for grid in grids)
    return choice.cost.tasks <= 3000 + 100 * units


def _refusal(job: Job, needed: int) -> str:
    remedy = "use smaller chunks or fewer threads"
    if _needs_one_tile(job):
        remedy = "use .cka(correct=...), which has no interval and can work in tiles"
    if job.probes:
        remedy = "use fewer probes or smaller chunks, or leave out probes=, to work in tiles"
    elif job.whole:
        sizes = " and ".join(f"{side.shape[1]} × {side.shape[2]}" for side in job.sides)
        remedy = f"use fewer stimuli or neurons than {sizes}: this analysis needs whole matrices"
    elif job.kernel and job.kernel.fixed_bytes > needed / 100:
        remedy = "use fewer stimuli or groups"
    elif _needs_whole_rows(job) and not job.kernel:
        remedy = f"use fewer stimuli or groups: each Gram matrix is {job.n_rows} × {job.n_rows}"
    return (
        f"This needs at least {format_bytes(needed)} of working memory, and memory is "
        f"{format_bytes(job.resources.memory)}. Pass memory={needed} or more, or {remedy}."
    )


def _routes(job: Job) -> Iterator[tuple[int, Basis, Sides]]:
    options: list[tuple[Basis, Sides]] = [("stimulus", ())]
    if job.whole:
        held = job.whole.held
        options = [("neuron" if job.whole.folds else "mixed" if held else "stimulus", held)]
    elif not _needs_whole_rows(job):
        options.append(("neuron", ()))
    if len(job.sides) == 2 and not (job.twins or _needs_one_tile(job)):
        narrow = [at for at, side in job.sources.items() if side.shape[2] < job.n_rows]
        options += [("mixed", (at,)) for at in narrow if not job.sources[at].crossvalidated]
    return ((multiply_adds(job, *option), *option) for option in options)


def _needs_whole_rows(job: Job) -> bool:
    crossvalidated = any(source.crossvalidated for source in job.sources.values())
    return job.goal in ("gram", "neurons") or bool(job.stored) or crossvalidated


def _needs_one_tile(job: Job) -> bool:
    return bool(job.whole or job.probes or (job.wishes and job.wishes.need_whole_matrices))


def _grids(job: Job, *, by_rows: bool) -> dict[int, Grid]:
    """Lay out each source. Rows that stream do so in the order of the larger side."""
    size = min(CHUNK_BYTES, max(2**14, job.resources.memory // (64 * job.resources.threads)))
    grids = {side: Grid.over(source, size, by_rows=by_rows) for side, source in job.sources.items()}
    if job.pooled_trials:
        grids = {side: grid.in_runs_of(job.pooled_trials) for side, grid in grids.items()}
    return _in_stored_order(grids) if by_rows else grids


def _in_stored_order(grids: dict[int, Grid]) -> dict[int, Grid]:
    def weight(grid: Grid) -> int:
        return 0 if grid.source.viewable else prod(grid.source.array.shape)

    order = max(grids.values(), key=weight).rows.stored_order()
    if order is None:
        return grids
    return {side: grid.with_rows(order) for side, grid in grids.items()}


def _tilings(job: Job, basis: Basis, grids: dict[int, Grid]) -> Iterator[int]:
    """Yield into how many panels the widest side may be cut."""
    yield 1
    whole = _needs_whole_rows(job) or _needs_one_tile(job) or basis == "mixed"
    # Centring across a population needs all of its neurons in one panel.
    if whole or (basis == "neuron" and job.center == "neuron"):
        return
    size = max(len(grid.columns if basis == "neuron" else grid.rows) for grid in grids.values())
    tiles = 2
    while size / tiles >= max(_NARROWEST_TILE, size / 256):
        yield tiles
        tiles = ceil(tiles * 1.3)


def _candidates(
    job: Job, basis: Basis, narrow: Sides, grids: dict[int, Grid], tiles: int
) -> Iterator[_Choice]:
    """Yield schedules with ever smaller blocks, until one fits with no chunk read again."""
    by_rows = basis == "neuron"
    outers = _panels(grids, by_rows, tiles)
    for batches in _batchings(job, grids):
        leanest = inf
        for shrink in (1, 2, 4, 16, 64, 256, 1024):
            inners = _block_spans(job, grids, by_rows, narrow, outers, batches, shrink)
            lanes = {at: Lane(grid, by_rows, outers[at], inners[at]) for at, grid in grids.items()}
            for choice in _holdings(Schedule(job, basis, batches, lanes, narrow=narrow)):
                yield choice
                if _fits(choice):
                    break
            if _fits(choice) and choice.schedule.rounds == 1:
                if choice.cost.passes == 1:
                    return
                break
            stalled = shrink > 4 and choice.cost.peak_memory > _NO_GAIN * leanest
            if stalled or not _is_practical(choice):
                break
            leanest = choice.cost.peak_memory


def _panels(grids: dict[int, Grid], by_rows: bool, tiles: int) -> dict[int, list[range]]:
    if not by_rows:
        return {side: grids[min(grids)].rows.split(tiles) for side in grids}
    widest = max(len(grid.columns) for grid in grids.values())
    return {
        side: grid.columns.split(ceil(tiles * len(grid.columns) / widest))
        for side, grid in grids.items()
    }


def _batchings(job: Job, grids: dict[int, Grid]) -> Iterator[list[range]]:
    """Yield ways to cut the batches: first so as to read no chunk twice, then ever finer."""
    if job.n_batch == 1 or not grids:
        yield [range(job.n_batch)]
        return
    values = max(len(grid.rows) * len(grid.columns) for grid in grids.values())
    leader = max(grids.values(), key=lambda grid: (not grid.source.viewable, len(grid.columns)))
    chunked = 1 if leader.source.viewable else int(leader.batch.cell_sizes.max())
    size = max(chunked, _BLOCK_VALUES // values)
    while size >= 1:
        yield leader.batch.split(ceil(job.n_batch / size))
        size = min(size, job.n_batch) // 2


def _block_spans(
    job: Job,
    grids: dict[int, Grid],
    by_rows: bool,
    narrow: Sides,
    outers: dict[int, list[range]],
    batches: list[range],
    shrink: int,
) -> dict[int, list[range]]:
    """Cut the inner axis of each side into blocks, as many as share out evenly among threads."""
    threads = 1 if is_small(job) else job.resources.threads
    spans = {}
    for side, grid in grids.items():
        track, width = grid.rows if by_rows else grid.columns, len(outers[side][0])
        length = min(len(track), _block_length(job, grid, by_rows, len(batches[0]), width))
        count = ceil(len(track) / max(1, length // shrink))
        count = min(count, max(_MOST_SHRUNK_BLOCKS, 16 * len(track) // length))
        share = 1 if by_rows else len(track) / sum(len(each.columns) for each in grids.values())
        rivals = max(1, round(threads * share / len(batches)))
        if job.kernel or len(track) >= rivals * (job.probes.number if job.probes else width / 2):
            count = ceil(count / rivals) * rivals
        spans[side] = track.split(1 if side in narrow else count)
    if by_rows or (job.twins and not narrow):
        return dict.fromkeys(grids, max(spans.values(), key=len))
    return spans


def _block_length(job: Job, grid: Grid, by_rows: bool, n_batch: int, width: int) -> int:
    """Return how much of the inner axis a block should have, memory permitting."""
    across = n_batch * width
    if job.kernel:
        return max(1, job.kernel.block_values // across)
    if grid.source.crossvalidated:  # Each trial of each neuron is a column of the product.
        return ceil(max(_BLOCK_VALUES / across, min(_BLOCK_LENGTH, 2 * width)) / grid.source.halves)
    # With no chunks to hold beside it, a block can be longer.
    length = min(_BLOCK_LENGTH * (1 + grid.source.viewable), 8 * _BLOCK_VALUES // across)
    length = max(length, min(_BLOCK_LENGTH, 2 * width), _BLOCK_VALUES // across)
    outer, inner = (grid.columns, grid.rows) if by_rows else (grid.rows, grid.columns)
    if job.resources.slots > job.resources.threads:
        # Between workers a block's product crosses the network, so keep it the smaller of the two.
        length = max(length, min(2 * width, len(inner) // job.resources.slots))
    if job.probes:
        # Its sums are only as wide as the probes, so that short blocks outweigh them.
        width = job.probes.number // 2
        length = max(4 * width * (1 + grid.source.viewable), _BLOCK_VALUES // across)
    if grid.source.interleaved and not by_rows:
        length *= min(
            grid.source.n_populations, ceil(grid.source.n_populations * 4 * width / length)
        )
    if (thickness := int(outer.cell_sizes.max())) < across // n_batch:
        # Chunks that lie along the inner axis would otherwise each give a block only a sliver.
        length = max(length, min(int(inner.cell_sizes.max()), _SLIVER // thickness))
    return length


def _holdings(schedule: Schedule) -> Iterator[_Choice]:
    """Yield the ways to hold chunks, from keeping all to reading them again for each block."""
    lanes = schedule.lanes

    def keeping(sides: list[int], rounds: int = 1) -> _Choice:
        marked = {
            side: replace(lane, kept=side in sides or lane.grid.source.viewable)
            for side, lane in lanes.items()
        }
        changed = replace(schedule, lanes=marked, rounds=rounds)
        return _Choice(changed, estimate(changed))

    streaming = keeping([])
    by_size = sorted(lanes, key=lambda side: prod(lanes[side].grid.source.shape))
    if streaming.cost.passes > 1:
        for count in range(len(lanes), 0, -1):
            values = sum(prod(lanes[side].grid.source.shape) for side in by_size[:count])
            # A few more reads are better than memory that grows with the data.
            if streaming.cost.passes > 3 or values <= 16 * _BLOCK_VALUES:
                yield keeping(by_size[:count])
    yield streaming
    room = schedule.job.resources.memory // 100
    slight = [side for side in by_size if prod(lanes[side].grid.source.array.shape) < room]
    most = max((len(lane.inner) for lane in lanes.values()), default=1)
    finest, rounds = keeping(slight, most), 2
    while finest.cost.peak_memory <= schedule.job.resources.memory and rounds < most:
        yield keeping(slight, rounds)
        rounds = ceil(rounds * 1.3)
    yield finest
