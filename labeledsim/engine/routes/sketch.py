"""The sketch route: one pass over strips of neurons, or two over strips of stimuli."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.grid import Grid
from labeledsim.engine.blocks.prepare import sort_columns
from labeledsim.engine.blocks.schedule import Access, Panel, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Ref
from labeledsim.engine.job import Job
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.planning.route import (
    BLOCK_VALUES,
    Route,
    SumSizes,
    Workspace,
    is_small,
)
from labeledsim.engine.routes import stimulus
from labeledsim.engine.routes.terms import Wanted, breakdown_of, result_bytes
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.terms.gram_matrices import Grams, diagonal_breakdown
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.terms.sketch import by_columns, by_rows, estimates
from labeledsim.kernels.terms.sketch.probes import Probes, Signs, draw
from labeledsim.kernels.terms.sketch.sums import SLICE_VALUES

_SOFT_LIMIT = 1_700_000_000
"""With the interpreter, that is under 2 GB."""


def sketch_routes(job: Job, wanted: Wanted | None, probes: Probes) -> list[Route]:
    """``wanted`` may ask for the diagonals, and for nothing more."""
    p, k = job.n_rows, probes.number
    # XᵀZ and X(XᵀZ) and then, twice for float64, what reduces them to the terms.
    work = 2 * p * k * sum(source.shape[2] for source in job.sources.values())
    work += p * p * k * sum(given.n_populations for given in job.grams.values())
    work += 2 * _n_squares(job) * (p + estimates.FOLDS * k) * k * k
    by_rows = Access(by_rows=True, reread=tuple(job.sources))
    return [
        Route(
            "sketch",
            partial(_terms, wanted, probes),
            access,
            work * job.n_batch,
            partial(_sums, k),
            partial(_workspace, wanted, k),
            "use fewer probes or smaller chunks, or leave out probes=, to work in tiles",
            is_small(job),
            block_length=partial(_block_length, k),
            shortest_block=k,
            soft_limit=_SOFT_LIMIT,
        )
        for access in ([Access()] if job.grams else [Access(), by_rows])
    ]


def _n_squares(job: Job) -> int:
    """Count the probe × probe sums: two for each population and one for each pair."""
    counts = job.n_populations
    return 2 * sum(counts) + (
        prod(counts) if len(counts) == 2 else counts[0] * (counts[0] - 1) // 2
    )


def _block_length(k: int, job: Job, grid: Grid, n_batch: int, width: int, by_rows: bool) -> int:
    # The sums are only as wide as the probes, so that short blocks outweigh them.
    return max(2 * k * (1 + grid.source.viewable), BLOCK_VALUES // (n_batch * width))


def _sums(k: int, schedule: Schedule, side: int) -> SumSizes:
    if not schedule.access.by_rows:
        return stimulus.sums(schedule, side, k)._replace(rounded=True)
    entries = longest(schedule.batches) * schedule.job.sources[side].shape[2] * k
    return SumSizes(entries, entries, rounded=True)


def _workspace(wanted: Wanted | None, k: int, schedule: Schedule) -> Workspace:
    job, counts, threads = schedule.job, schedule.job.n_populations, schedule.concurrent
    by_rows, blocking = schedule.access.by_rows, schedule.blockings.get(0)
    rows = longest(blocking.inner) if by_rows and blocking else job.n_rows
    batch = longest(schedule.batches) * min(len(schedule.batches), job.resources.threads)
    in_float64 = not job.sources or any(x.product_dtype.itemsize == 8 for x in job.sources.values())
    bits, signs = (
        job.n_rows // 4,
        rows * (4 * (threads if by_rows else 1) + 8 * threads * in_float64),
    )
    of_given = 8 * job.n_rows * sum(each.n_populations for each in job.grams.values())

    squares, applied = batch * k * k * _n_squares(job), batch * k * rows
    estimating = batch * k * (k * (3 * sum(counts) + 6) + 6 * counts[0] * counts[-1])
    slices = 2 * min(applied, SLICE_VALUES) * (1 + sum(counts))

    def final(sweep_bytes: Any) -> int:
        if not by_rows:
            return 8 * (squares + max(estimating, slices))
        at_work = threads * (squares + slices + applied * (1 + sum(counts)))
        waiting = squares * (1 + job.resources.slots.bit_length())
        return int(max(8 * (squares + estimating), 8 * (at_work + waiting) + sweep_bytes()))

    return Workspace(
        result_bytes(schedule, wanted, {}) + batch * k * (bits + signs + of_given), final
    )


def _terms(wanted: Wanted | None, probes: Probes, stream: Stream) -> Ref:
    job, graph, strips_of_rows = stream.job, stream.graph, stream.schedule.access.by_rows
    probes = _as_visited(probes, stream.schedule.blockings[0].grid) if strips_of_rows else probes
    signs = graph.call(draw, probes, stream.keep)
    counts = dict(enumerate(job.n_populations))
    sums, breakdown = (_by_rows if strips_of_rows else _by_columns)(stream, signs, wanted, counts)
    terms = graph.call(estimates.sketch_terms, sums, tuple(job.n_populations))
    return graph.call(Terms.with_breakdown, terms, graph.total(breakdown)) if wanted else terms


def _as_visited(probes: Probes, grid: Grid) -> Probes:
    """Renumber the rows, which may stream in another order than the job's."""
    visits = np.argsort(grid.streamed_rows())
    if np.all(np.diff(visits) > 0):
        return probes
    return probes._replace(order=visits if probes.order is None else visits[probes.order])


def _by_columns(stream: Stream, signs: Ref, *breakdown: Any) -> tuple[Ref, list[Ref]]:
    graph, job = stream.graph, stream.job
    z, sketches, found = graph.call(Signs.at, signs), {}, []
    for side in job.grams:
        grams = stream.given_grams(side)
        sketches[side] = graph.call(by_columns.of_grams, grams, z)
        found.append(graph.call(_diagonals, side, grams))
    for sides in stream.schedule.side_groups:
        total = stream.fold(Sweep(partial(_multiply, *breakdown), list(map(Panel, sides))), z)
        found.append(graph.call(dict.get, total, "breakdown"))
        for side in sides:
            dtype = job.sources[side].product_dtype
            sketches[side] = graph.call(
                by_columns.finished, graph.nested(dict.get, total, side), dtype
            )
    return graph.call(by_columns.reduce, [sketches[at] for at in sorted(sketches)], z), found


def _by_rows(stream: Stream, signs: Ref, *breakdown: Any) -> tuple[Ref, list[Ref]]:
    graph, weights, sums, found = stream.graph, [], [], []
    for sides in stream.schedule.side_groups:
        total = stream.fold(Sweep(partial(_weigh, *breakdown), list(map(Panel, sides))), signs)
        found.append(graph.call(dict.get, total, "breakdown"))
        for side in sides:
            grid = stream.schedule.blockings[side].grid
            own, segments = (
                graph.nested(dict.get, total, side),
                sort_columns(grid, range(len(grid.columns)))[2],
            )
            weights.append(graph.call(by_rows.Weights.finished, own, grid.source.product_dtype))
            sums.append(graph.call(by_rows.exact_sums, side, weights[-1], segments))
    stream.wait_for(*weights)
    applied = stream.fold(Sweep(_apply, stream.schedule.panels), weights, signs, screen=False)
    return graph.total([*sums, applied]), found


def _diagonals(side: int, grams: Grams) -> dict[int, Any]:
    return {side: diagonal_breakdown(grams)}


def _multiply(
    wanted: Wanted | None, counts: Mapping[int, int], blocks: Sequence[Block], z: Any
) -> Any:
    sketches = {block.place.side: by_columns.multiply(block, z) for block in blocks}
    return {"breakdown": breakdown_of(blocks, wanted, counts), **sketches}


def _weigh(
    wanted: Wanted | None, counts: Mapping[int, int], blocks: Sequence[Block], signs: Signs
) -> Any:
    z = signs.at(blocks[0].place.rows)
    weights = {block.place.side: by_rows.weigh(block, z) for block in blocks}
    return {"breakdown": breakdown_of(blocks, wanted, counts), **weights}


def _apply(blocks: Sequence[Block], weights: Sequence[by_rows.Weights], signs: Signs) -> Any:
    return by_rows.apply(blocks, weights, signs.at(blocks[0].place.rows))
