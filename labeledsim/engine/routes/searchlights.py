"""The route for groups that overlap: each is reduced to its results at once, and dropped.

The other side is gathered first. Then each block of x is a region, whose groups go by in stacks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.grid import Grid
from labeledsim.engine.blocks.prepare import Context, prepare
from labeledsim.engine.blocks.regions import Regions, regions_of
from labeledsim.engine.blocks.schedule import Access, Panel, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Output, Ref, add
from labeledsim.engine.job import Job, Sides
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.planning.route import Route, Sums, Workspace, usual_length
from labeledsim.engine.routes import matrices, stimulus
from labeledsim.engine.routes.matrices import Analysis, by_batch, populations_of
from labeledsim.engine.routes.terms import (
    Measure,
    Wanted,
    apply_formulas,
    breakdown_of,
    needs_one_tile,
)
from labeledsim.engine.run import run
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.matrices.populations import from_grams
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms import mixed
from labeledsim.kernels.terms.gram_matrices import diagonal_breakdown, multiply
from labeledsim.kernels.terms.influence import SLICE_VALUES
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.terms.stacks import Region, Stack, with_filler
from labeledsim.kernels.types import Array, Floats, Ints, Mask

_STACK_VALUES = 2**20
_BYTES_A_VALUE = 48
"""Of a stack: its products in float64, and the arrays in which they are reduced."""
_SMALL_WORK = 100_000_000

Results = Mapping[str, Array]
Reducer = Callable[[Region, Any, Mask], Callable[[Stack], Results]]
"""Takes a region, the other side and the rows in use. Returns what reduces each stack."""


class _Way(NamedTuple):
    """One way to reduce stacks."""

    reducer: Reducer
    values: int
    """How many it works on for each group, besides the group's responses."""
    multiply_adds: int
    wanted: Wanted | None = None
    held: Sides = ()
    finish_other: Callable[[Any], Any] | None = None
    """What to derive once from the other side."""


def measure_searchlights(
    job: Job,
    wanted: Wanted | None,
    formulas: Measure,
    by_group: Sequence[str],
    outputs: Mapping[str, Output],
) -> dict[str, Any]:
    """Apply formulas to the terms. The outputs ``by_group`` have the groups after the batches."""
    return _run(job, _ways(job, wanted, formulas), by_group, outputs)


def analyse_searchlights(
    job: Job, analysis: Analysis, by_group: Sequence[str], outputs: Mapping[str, Output]
) -> dict[str, Any]:
    """Do the same with an analysis of Gram matrices."""
    way = _Way(partial(_analysed, analysis), job.n_rows**2, _gram_work(job))
    return _run(job, [way], by_group, outputs)


def searchlight_routes(job: Job, wanted: Wanted | None) -> list[Route]:
    """Return the routes that ``measure_searchlights`` chooses from."""
    return [_route(job, way, (), {}) for way in _ways(job, wanted, lambda *_: {})]


def _run(
    job: Job, ways: Sequence[_Way], by_group: Sequence[str], outputs: Mapping[str, Output]
) -> dict[str, Any]:
    routes = [_route(job, way, by_group, outputs) for way in ways]
    return run(job, routes, partial(_in_order, job.n_populations[0], by_group), outputs)


def _ways(job: Job, wanted: Wanted | None, formulas: Measure) -> list[_Way]:
    x, p, n_others = job.sources[0], job.n_rows, job.paired * job.n_populations[-1]
    width, evaluate = (
        int(x.population_sizes.max()),
        partial(apply_formulas, formulas, job.pooled_trials),
    )
    results = 10 * n_others + (width if wanted and wanted.neurons else 0)
    if wanted and wanted.influence:
        # The other side's neurons are applied to each group, if they are a sample.
        held = tuple(at for at in wanted.neurons if at)
        neurons = width * (1 + n_others) + sum(job.sources[at].shape[2] for at in held)
        results += 5 * (p * (1 + n_others) + neurons)
    else:
        held = ()
    additive = not (needs_one_tile(wanted) or x.crossvalidated or job.center == "neuron")
    if not additive or width > 2 * p:
        reducer = partial(_by_gram, evaluate, wanted, job.rank, job.row_bundles, job.pooled_trials)
        both = _with_grams if held else None
        return [_Way(reducer, p * p * x.depth + results, _gram_work(job), wanted, held, both)]

    reducer, own = partial(_by_neuron, evaluate, wanted), p * x.entries_within * x.depth**2 // 2
    way = _Way(reducer, (width * x.depth) ** 2 + results, own, wanted)
    if not job.paired:
        return [way]
    way, each = way._replace(finish_other=partial(_with_own, wanted)), p * x.shape[2] * x.depth
    ways = [
        way._replace(multiply_adds=own + each * p * n_others + p * p * job.sides[1].shape[2] // 2)
    ]
    if (other := job.sources.get(1)) and not other.crossvalidated:
        work = own + each * other.shape[2] * other.depth + p * other.entries_within // 2
        ways.append(way._replace(multiply_adds=work, held=(1,)))
    return ways


def _gram_work(job: Job) -> int:
    x = job.sources[0]
    return job.n_rows**2 * x.depth * int(x.population_sizes.sum()) // 2


def _route(job: Job, way: _Way, by_group: Sequence[str], outputs: Mapping[str, Output]) -> Route:
    x, work = job.sources[0], job.n_batch * way.multiply_adds
    results = sum(prod(each.shape) * np.dtype(each.dtype).itemsize for each in outputs.values())
    a_group = way.values + job.n_rows * x.depth * int(x.population_sizes.max())

    def workspace(schedule: Schedule) -> Workspace:
        batch = longest(schedule.batches)
        stack = _BYTES_A_VALUE * max(
            min(_STACK_VALUES, batch * a_group * x.n_populations), batch * a_group
        )
        stack += 64 * SLICE_VALUES * x.depth * bool(way.wanted and way.wanted.influence)
        other = job.paired * job.n_populations[-1]
        # Each neuron's part in the sums with the other side, or that side's derived matrices.
        stack += 48 * batch * other * longest(schedule.blockings[0].inner)
        derived = 0 if way.held and way.finish_other is not _with_grams else 16 * job.n_rows**2
        members = 3 * 8 * int(x.population_sizes.sum())
        return Workspace(
            2 * results + members + schedule.concurrent * (stack + batch * other * derived)
        )

    return Route(
        "searchlights",
        partial(_build, way, tuple(by_group), tuple(outputs)),
        Access(held=way.held, in_regions=True),
        work,
        lambda schedule, side: matrices.sums(0, schedule, side) if side else Sums(0, 0),
        workspace,
        "use fewer stimuli, smaller searchlights or fewer threads",
        work < _SMALL_WORK and prod(x.array.shape) < _SMALL_WORK // 50,
        block_length=_block_length,
        scratch=2 * x.exact_dtype.itemsize,
    )


def _block_length(job: Job, grid: Grid, n_batch: int, width: int, by_rows: bool) -> int:
    """Ask for less than any region, so that each is a block."""
    if (breaks := grid.columns.breaks) is None:
        return usual_length(job, grid, n_batch, width, by_rows)
    return max(1, int(np.diff(breaks).min()) // 2)


def _build(way: _Way, by_group: Sequence[str], names: Sequence[str], stream: Stream) -> Ref:
    job, graph, other = stream.job, stream.graph, None
    if job.paired:
        other = stimulus.gather(stream, way.wanted, only=(1,))
        other = graph.call(way.finish_other, other) if way.finish_other else other
        stream.wait_for(other)
    reduce = partial(_reduce, way.reducer, way.values, by_group, names)
    regions = graph.share(regions_of(job))
    return stream.fold(Sweep(reduce, [Panel(0)], _prepare_region), regions, other, stream.keep)


def _prepare_region(raw: Floats, context: Context) -> Region:
    if across_neurons := context.rules.center == "neuron":
        context = context._replace(rules=context.rules._replace(center=None))
    return Region(prepare(raw, context), across_neurons)


def _reduce(
    reducer: Reducer,
    values: int,
    by_group: Sequence[str],
    names: Sequence[str],
    blocks: Sequence[Region],
    regions: Regions,
    other: Any,
    keep: Mask,
) -> dict[int, tuple[Ints, Results]]:
    """Return a region's groups and their results, under a key that no other region has."""
    (region,) = blocks
    block, reduce = region.block, reducer(region, other, keep)
    groups, members = regions.within(block.place.span)
    depth, n_batch, n_rows, filler = (block.values if block.trials is None else block.trials).shape
    stacks = members.padded(values, depth * n_rows, _STACK_VALUES // n_batch, filler)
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


def _with_own(wanted: Wanted | None, other: Mapping[Any, Any]) -> dict[Any, Any]:
    if isinstance(form := other[1], Block):
        return {**other, "own": mixed.narrow_terms(form)}
    diagonals = {"breakdown": {1: diagonal_breakdown(form)} if wanted else {}}
    return add({**other, "own": mixed.wide_terms(form)}, diagonals)


def _with_grams(other: Mapping[Any, Any]) -> dict[Any, Any]:
    """Add the Gram matrices of a held side, which have its diagonals too."""
    breakdown = {1: replace(other["breakdown"][1], diagonal=np.empty(0))}
    return {1: multiply(other[1]), "block": other[1], "breakdown": breakdown}


def _by_neuron(
    evaluate: Callable[[Terms, Mask], Results],
    wanted: Wanted | None,
    region: Region,
    other: Any,
    keep: Mask,
) -> Callable[[Stack], Results]:
    """Only a group's sums with itself need a product. The rest add up over its neurons."""
    shares = with_filler(mixed.neuron_shares(region.block, other[1]), -2) if other else None

    def reduce(stack: Stack) -> Results:
        own = stack.own_terms()
        if shares is None:
            terms = Terms((own,), np.empty((3, *own.total.shape, 0)))
        else:
            terms = Terms((own, other["own"]), shares.take(stack.columns, -2).sum(-2))
        if wanted:
            ours = {0: stack.breakdown(neurons=0 in wanted.neurons)}
            terms = terms.with_breakdown(ours | (other["breakdown"] if other else {}))
        return evaluate(terms, keep)

    return reduce


def _by_gram(
    evaluate: Callable[[Terms, Mask], Results],
    wanted: Wanted | None,
    rank: int,
    bundles: Ints,
    pooled: int,
    region: Region,
    other: Any,
    keep: Mask,
) -> Callable[[Stack], Results]:
    def reduce(stack: Stack) -> Results:
        total = {0: stack.grams(), "breakdown": {}}
        blocks = [stack.as_populations] if wanted and 0 in wanted.neurons else []
        total = add(total | {"breakdown": breakdown_of(blocks, wanted, {})}, other or {})
        blocks += [total["block"]] if "block" in total else []
        terms = stimulus.terms_in_memory(wanted, total, blocks, keep, rank, bundles, pooled)
        return evaluate(terms, keep)

    return reduce


def _analysed(
    analysis: Analysis, region: Region, other: Any, keep: Mask
) -> Callable[[Stack], Results]:
    rows = list(map(np.flatnonzero, keep))
    theirs = [other and populations_of(other, 1, *each) for each in enumerate(rows)]

    def reduce(stack: Stack) -> Results:
        grams = stack.grams()

        def one(batch: int) -> Results:
            ours = from_grams(grams, batch, rows[batch])
            return analysis(ours, theirs[batch] or ours)

        return by_batch(one, len(keep))

    return reduce
