"""The route for groups that overlap: each is reduced to its results at once, and dropped.

The other side is gathered first. Then each block of x is a region, whose groups go by in stacks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.grid import Grid
from labeledsim.engine.blocks.prepare import Context, prepare
from labeledsim.engine.blocks.regions import Regions, regions_of
from labeledsim.engine.blocks.schedule import Access, Panel, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Outputs, Ref, output_bytes
from labeledsim.engine.job import Job
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.planning.route import Route, Workspace, usual_length
from labeledsim.engine.routes import matrices, stimulus
from labeledsim.engine.routes.reductions import Reduction, Results
from labeledsim.engine.run import Finish
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.influence import SLICE_VALUES
from labeledsim.kernels.terms.stacks import Region, Stack
from labeledsim.kernels.types import Array, Floats, Ints, Mask

_STACK_BYTES = 48 * 2**20
"""At most. Stacks are smaller if they would take over a quarter of the memory."""
_FEWEST_BYTES = 6 * 2**20
"""However short memory is. Smaller stacks are slow, and save little."""
_BYTES_A_MEMBER = 8
"""Its column in the array, and in its region."""
_DEALING_BYTES_A_MEMBER = 16
"""What it takes to deal the groups into regions, before any block is read."""
_SMALL_WORK = 100_000_000


def searchlight_routes(
    job: Job, ways: Sequence[Reduction], outputs: Outputs
) -> tuple[list[Route], Finish]:
    """Return a route for each way, and what puts the results of the regions in order."""
    by_group = tuple(name for name, output in outputs.items() if output.by_group)
    routes = [_route(job, way, by_group, outputs) for way in ways]
    return routes, partial(_in_order, job.n_populations[0], by_group)


def _route(job: Job, way: Reduction, by_group: Sequence[str], outputs: Outputs) -> Route:
    x, work = job.sources[0], job.n_batch * way.multiply_adds
    return Route(
        "searchlights",
        partial(_build, way, by_group, tuple(outputs)),
        Access(held=way.held, in_regions=True),
        work,
        matrices.sums_of_other,
        partial(_workspace, way, output_bytes(outputs)),
        "use fewer stimuli, smaller searchlights or fewer threads",
        work < _SMALL_WORK and prod(x.array.shape) < _SMALL_WORK // 50,
        block_length=_block_length,
        scratch=2 * x.exact_dtype.itemsize,
    )


def _workspace(way: Reduction, results: int, schedule: Schedule) -> Workspace:
    job, batch = schedule.job, longest(schedule.batches)
    x, n_others = job.sources[0], job.paired * job.n_populations[-1]
    width, n_members = int(x.population_sizes.max()), int(x.population_sizes.sum())
    a_group = batch * (way.values + job.n_rows * x.depth * width)
    stack = max(a_group, min(_stack_values(job, way), a_group * x.n_populations))
    shares = 48 * n_others * longest(schedule.blockings[0].inner)
    a_task = way.bytes_a_value * stack + batch * (shares + way.other_bytes)
    if way.wanted and way.wanted.influence:
        # It is found a slice at a time, of a stack's responses or of those of a held side.
        responses = stack // a_group * batch * job.n_rows * width
        held = (batch * job.n_rows * job.sources[side].shape[2] for side in way.held)
        a_task += 64 * x.depth * min(SLICE_VALUES, max([responses, *held]))
    lasting = 2 * results + _BYTES_A_MEMBER * n_members + schedule.concurrent * a_task
    return Workspace(lasting, lambda _: _DEALING_BYTES_A_MEMBER * n_members)


def _stack_values(job: Job, way: Reduction) -> int:
    affordable = job.resources.memory // (4 * job.resources.threads)
    return min(_STACK_BYTES, max(_FEWEST_BYTES, affordable)) // way.bytes_a_value


def _block_length(job: Job, grid: Grid, n_batch: int, width: int, by_rows: bool) -> int:
    """Ask for less than any region, so that each is a block."""
    if (breaks := grid.columns.breaks) is None:
        return usual_length(job, grid, n_batch, width, by_rows)
    return max(1, int(np.diff(breaks).min()) // 2)


def _build(way: Reduction, by_group: Sequence[str], names: Sequence[str], stream: Stream) -> Ref:
    job, graph, other = stream.job, stream.graph, None
    if job.paired:
        other = stimulus.gather(stream, None if way.held else way.wanted, only=(1,))
        other = graph.call(way.finish_other, other) if way.finish_other else other
        stream.wait_for(other)
    reduce = partial(_reduce, way, _stack_values(job, way), by_group, names)
    regions = graph.share(regions_of(job))
    return stream.fold(Sweep(reduce, [Panel(0)], _prepare_region), regions, other, stream.keep)


def _prepare_region(raw: Floats, context: Context) -> Region:
    if across_neurons := context.rules.center == "neuron":
        # Nothing may be rounded to float32 before it is centred, which each stack does itself.
        source = replace(context.grid.source, precise=raw.dtype == np.float64)
        context = context._replace(
            grid=replace(context.grid, source=source), rules=context.rules._replace(center=None)
        )
    return Region(prepare(raw, context), across_neurons)


def _reduce(
    way: Reduction,
    stack_values: int,
    by_group: Sequence[str],
    names: Sequence[str],
    blocks: Sequence[Region],
    regions: Regions,
    other: Any,
    keep: Mask,
) -> dict[int, tuple[Ints, Results]]:
    """Return a region's groups and their results, under a key that no other region has."""
    (region,) = blocks
    block, reduce = region.block, way.begin(region, other, keep)
    groups, members = regions.within(block.place.span)
    depth, n_batch, n_rows, filler = (block.values if block.trials is None else block.trials).shape
    stacks = members.padded(way.values, depth * n_rows, stack_values // n_batch, filler)
    parts = ((some, reduce(Stack(region, columns))) for some, columns in steps(stacks, 0))
    return {block.place.span.start: (groups, _joined(len(groups), by_group, names, parts))}


def _in_order(
    count: int, by_group: Sequence[str], gathered: Mapping[int, tuple[Ints, Results]], keep: Mask
) -> Results:
    parts = list(gathered.values())
    return _joined(count, by_group, list(parts[0][1]), iter(parts))


def _joined(
    count: int, by_group: Sequence[str], names: Sequence[str], parts: Iterator[tuple[Ints, Results]]
) -> Results:
    """Put the results of some groups at a time in their places."""
    whole: dict[str, Array] = {}
    for groups, found in parts:
        for name in names:
            if name not in by_group:
                whole.setdefault(name, found[name])
                continue
            values = found[name].reshape(len(found[name]), len(groups), -1)
            if name not in whole:
                whole[name] = np.empty((len(values), count, values.shape[2]), values.dtype)
            whole[name][:, groups] = values
    return whole
