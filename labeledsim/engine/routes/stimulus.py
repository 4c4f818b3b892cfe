"""The stimulus route: Gram matrices over stimuli, added up over strips of neurons.

They may be formed a tile at a time. On the *mixed* route, a narrow side is held whole instead.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self

import numpy as np

from labeledsim.engine.blocks.chunked_axis import Lifetimes
from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.schedule import Access, Panel, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.chunking import stretches
from labeledsim.engine.graph import Ref, add
from labeledsim.engine.job import Job, Sides
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.planning.route import Route, SumSizes, Workspace, is_small
from labeledsim.engine.routes.terms import (
    Wanted,
    breakdown_of,
    n_delegates,
    needs_one_tile,
    remedy,
    result_bytes,
    with_influence,
    with_weights,
)
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.terms import cycles, eigen, gram_matrices, mixed
from labeledsim.kernels.terms.gram_matrices import Grams, diagonal_breakdown, matrices
from labeledsim.kernels.terms.influence import by_gram, influence
from labeledsim.kernels.terms.record import PLAIN, Breakdown, Terms
from labeledsim.kernels.terms.rows import of_matrices
from labeledsim.kernels.types import Floats, Ints, Mask


def stimulus_routes(job: Job, wanted: Wanted | None) -> list[Route]:
    narrow = [
        at for at, x in job.sources.items() if x.shape[2] < job.n_rows and not x.crossvalidated
    ]
    can_mix = len(job.sides) == 2 and not (job.twins or needs_one_tile(wanted))
    routes = [_route(job, wanted, held) for held in [(), *((at,) for at in narrow if can_mix)]]
    if wanted and wanted.delegates:
        routes.insert(0, _route(job, wanted._replace(keeps_delegates=True), ()))
    return routes


def _route(job: Job, wanted: Wanted | None, held: Sides) -> Route:
    whole_rows = bool(job.grams) or any(each.crossvalidated for each in job.sources.values())
    applied = wanted.neurons if wanted and wanted.influence else ()
    keeps = wanted is not None and wanted.keeps_delegates
    # Finding the neurons' influence applies a side's own matrices to them, and the other's.
    applying = sum(
        (n_delegates(x) if keeps else x.shape[2])
        * (job.n_rows**2 * x.depth * (1 + job.n_populations[-1 - side]))
        for side, x in job.sources.items()
        if side in applied
    )
    reread = (0,) if wanted and wanted.signal else () if keeps else applied
    return Route(
        "mixed" if held else "stimulus",
        partial(_mixed_terms if held else _terms, wanted),
        Access(held=held, reread=reread),
        job.n_batch * applying + multiply_adds(job, held),
        sums,
        partial(_workspace, wanted),
        remedy(job, wanted),
        is_small(job),
        can_tile=not (held or whole_rows or needs_one_tile(wanted)),
    )


def multiply_adds(job: Job, held: Sides) -> int:
    p, work = job.n_rows, 0.0
    for side, x in job.sources.items():
        if side in held:
            work += p * p * x.shape[2] * x.depth * job.n_populations[-1 - side]
            work += p * x.entries_within * x.depth**2 / 2
        else:
            work += p * p * x.shape[2] * x.depth / 2
    if job.paired and not held:
        work += p * p * job.n_populations[0] * job.n_populations[-1] / 2
    return int(work * job.n_batch)


def sums(schedule: Schedule, side: int, columns: int | None = None) -> SumSizes:
    """Count the entries of a side's matrices, which are square unless ``columns`` is given."""
    blocking, batch = schedule.blockings[side], longest(schedule.batches)
    source, rows = blocking.grid.source, longest(blocking.outer)
    if side in schedule.access.held:
        # Its product with itself, and the block with the other side's matrices applied to it.
        entries = source.entries_within * source.depth + 4 * rows * source.shape[2]
        return SumSizes(batch * entries * source.depth, batch * entries * source.depth)
    begun = source.n_populations
    if source.populations is not None and len(blocking.inner) > 1:
        visited = source.populations[blocking.grid.columns.indices(range(source.shape[2]))]
        begun = Lifetimes.of(*stretches(visited), begun).most_open(blocking.inner)
    # With split trials there is ABᵀ, the plain XXᵀ and, off the diagonal, BAᵀ.
    layers = 1 if source.trial_numbers is None else 2 + schedule.tiled
    each = batch * layers * rows * (columns or rows)
    return SumSizes(each * begun, each * source.n_populations)


def _workspace(wanted: Wanted | None, schedule: Schedule) -> Workspace:
    job = schedule.job
    applied = dict.fromkeys(job.sources, 2 * job.n_rows**2 * sum(job.n_populations))
    return Workspace(result_bytes(schedule, wanted, applied))


def gather(
    stream: Stream,
    wanted: Wanted | None,
    tile: tuple[int, int] = (0, 0),
    only: Sides = (0, 1),
    multiply: Callable[..., Grams] = gram_matrices.multiply,
) -> Ref:
    """Return, by side, a tile of each population's Gram matrix, or else the block that is held.

    What the blocks add to the breakdown is under "breakdown".
    """
    job, numbers, held = stream.job, sorted(set(tile)), stream.schedule.access.held
    diagonals = {side: job.n_populations[side] for side in held}
    parts = [stream.graph.call(under, side, stream.given_grams(side)) for side in job.grams]
    for sides in stream.schedule.side_groups:
        if panels := [Panel(side, number) for side in sides if side in only for number in numbers]:
            kernel = partial(
                products, None if numbers[1:] else wanted, diagonals, multiply=multiply
            )
            parts.append(stream.fold(Sweep(kernel, panels)))
    return stream.graph.total(parts)


def under(side: int, grams: Grams) -> dict[int, Grams]:
    return {side: grams}


def products(
    wanted: Wanted | None,
    held: Mapping[int, int],
    blocks: Sequence[Block],
    multiply: Callable[..., Grams] = gram_matrices.multiply,
) -> dict[Any, Any]:
    found: dict[Any, Any] = {"breakdown": breakdown_of(blocks, wanted, held)}
    for side in {block.place.side for block in blocks}:
        panels = [block for block in blocks if block.place.side == side]
        found[side] = panels[0] if side in held else multiply(*panels)
    return found


class Reducer(NamedTuple):
    """What it takes to reduce a job's Gram matrices to the terms."""

    wanted: Wanted | None
    n_sides: int
    paired: bool
    rank: int
    bundles: Ints
    """Of each row. Empty unless the influence is wanted."""
    pooled_trials: int

    @classmethod
    def of(cls, job: Job, wanted: Wanted | None) -> Self:
        rank = job.rank if wanted and wanted.spectrum else 0
        bundles = job.row_bundles if wanted and wanted.influence else np.empty(0, int)
        return cls(wanted, len(job.sides), job.paired, rank, bundles, job.pooled_trials)

    def of_tile(
        self, total: Mapping[Any, Any], keep: Mask, tile: tuple[int, int], rows: slice
    ) -> Terms:
        """Return what one tile adds. All but the diagonals need it to be the only one."""
        sides, wanted = [total[side] for side in range(self.n_sides)], self.wanted
        terms = gram_matrices.tile_terms(sides, tile, self.paired)
        if wanted is None or tile[0] != tile[1]:
            return terms
        found = {at: diagonal_breakdown(each, rows) for at, each in enumerate(sides)}
        if wanted.spectrum:
            ours, *theirs = ([each[PLAIN] for each in matrices(side)] for side in sides)
            found[0] += eigen.from_grams(
                ours, theirs[0] if theirs else [], self.rank, wanted.signal
            )
        if wanted.cycles:
            found[0] += cycles.from_grams([each[0] for each in matrices(sides[0])], keep)
        if wanted.rows:
            found = add(found, of_matrices(list(map(matrices, sides)), self.bundles))
        return terms.with_breakdown(add(found, total.get("breakdown", {})))

    def at_once(self, total: Mapping[Any, Any], blocks: Sequence[Block], keep: Mask) -> Terms:
        """Return the terms of whole matrices, given all ``blocks`` of the sampled sides."""
        terms = self.of_tile(total, keep, (0, 0), slice(0, keep.shape[1]))
        if not (self.wanted and self.wanted.influence):
            return terms
        terms = with_weights(terms, self.wanted, keep, self.bundles, self.pooled_trials)
        return terms.with_breakdown(_influence(blocks, terms, total))


def _terms(wanted: Wanted | None, stream: Stream) -> Ref:
    job, graph, schedule = stream.job, stream.graph, stream.schedule
    panels = next((each.outer for each in schedule.blockings.values()), [range(job.n_rows)])
    reducer, parts, concurrent = Reducer.of(job, wanted), [], schedule.concurrent
    if needs_one_tile(wanted):  # Its reduction is slow, and only other batches run beside it.
        concurrent = min(concurrent, len(schedule.batches))
    for tile in combinations_with_replacement(range(len(panels)), 2):
        total, rows = gather(stream, wanted, tile), panels[tile[0]]
        arguments = total, stream.keep, tile, slice(rows.start, rows.stop)
        parts.append(graph.call(reducer.of_tile, *arguments, concurrent=concurrent))
    terms = graph.total(parts)
    if wanted and wanted.signal:
        stream.wait_for(terms)
        scores = stream.fold_all(partial(Sweep, eigen.half_scores), (0,), terms)
        terms = graph.call(_with_signal, terms, scores)
    return with_influence(stream, wanted, _influence, terms, total)


def _with_signal(terms: Terms, scores: Mapping[int, Floats]) -> Terms:
    return terms.with_breakdown({0: eigen.signal_from_scores(scores)})


def _influence(
    blocks: Sequence[Block], terms: Terms, total: Mapping[Any, Any]
) -> dict[int, Breakdown]:
    found = {}
    for block in blocks:
        side = block.place.side
        ours, theirs = total[side], total[len(terms.sides) - 1 - side]
        own = {at: by_gram(ours[at].scatter.matrix, block.values) for at in block.segments}
        others = [by_gram(matrix, block.values) for matrix in matrices(theirs)]
        found[side] = influence(block, terms, own, others)
    return found


def _mixed_terms(wanted: Wanted | None, stream: Stream) -> Ref:
    return stream.graph.call(_mix, wanted, *stream.schedule.access.held, gather(stream, wanted))


def _mix(wanted: Wanted | None, narrow: int, total: Mapping[Any, Any]) -> Terms:
    wide = total[1 - narrow]
    terms = mixed.mixed_terms(total[narrow], wide, mixed.wide_terms(wide))
    terms = terms if narrow == 0 else Terms(terms.sides[::-1], terms.cross.mT)
    if wanted is None:
        return terms
    return terms.with_breakdown(add({1 - narrow: diagonal_breakdown(wide)}, total["breakdown"]))
