"""The neuron route: neuron × neuron products, added up over strips of stimuli, perhaps in tiles."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.prepare import sort_columns
from labeledsim.engine.blocks.schedule import Access, Panel, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Ref, add
from labeledsim.engine.job import Job
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.planning.route import Route, SumSizes, Workspace, is_small
from labeledsim.engine.routes.terms import (
    Wanted,
    breakdown_of,
    needs_one_tile,
    remedy,
    result_bytes,
    with_influence,
)
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.terms import eigen, neuron_products
from labeledsim.kernels.terms.influence import by_factor, influence
from labeledsim.kernels.terms.record import Breakdown, Terms
from labeledsim.kernels.terms.rows import within_bundles
from labeledsim.kernels.types import Floats, Segments


def neuron_routes(job: Job, wanted: Wanted | None) -> list[Route]:
    if job.grams or any(source.crossvalidated for source in job.sources.values()):
        return []
    if wanted and wanted.cycles:
        return []
    if wanted and wanted.rows:  # With no Gram matrix, a stimulus's share is a sum over neurons.
        wanted = wanted._replace(neurons=tuple(job.sources))
    applied = wanted.neurons if wanted and wanted.influence else ()
    # Pooled residuals are centred by stimulus, which a block can do alone.
    needs_means = wanted is not None and bool(wanted.neurons or not job.pooled_trials)
    reread = tuple(job.sources) if applied else ()
    applying = sum(
        x.depth * (x.entries_within + x.shape[2] * job.sides[-1 - side].shape[2])
        for side, x in job.sources.items()
        if side in applied
    )
    route = Route(
        "neuron",
        partial(_terms, wanted),
        Access(by_rows=True, together=True, needs_means=needs_means, reread=reread),
        multiply_adds(job) + job.n_batch * job.n_rows * applying,
        _sums,
        partial(_workspace, wanted),
        remedy(job, wanted),
        is_small(job),
        # Centring across a population needs all of its neurons in one panel.
        can_tile=job.center != "neuron" and not needs_one_tile(wanted),
    )
    return [route]


def multiply_adds(job: Job) -> int:
    x, y = job.sources[0], job.sources[len(job.sides) - 1]
    work = sum(each.entries_within * each.depth**2 for each in job.sources.values()) / 2
    if job.paired:
        between = x.shape[2] * x.depth * y.shape[2] * y.depth
        work = work + between if len(job.sides) == 2 else between / 2
    return int(work * job.n_rows * job.n_batch)


def _sums(schedule: Schedule, side: int) -> SumSizes:
    job, blockings = schedule.job, schedule.blockings
    source = job.sources[side]
    if schedule.tiled:
        entries = max(longest(each.outer) for each in blockings.values()) ** 2 // len(blockings)
    elif len(blockings) == 2:
        entries = source.entries_within + source.shape[2] * job.sources[1 - side].shape[2] // 2
    else:
        entries = source.shape[2] ** 2 if job.paired else source.entries_within
    entries *= longest(schedule.batches) * source.depth**2
    return SumSizes(entries, entries)


def _workspace(wanted: Wanted | None, schedule: Schedule) -> Workspace:
    batch = longest(schedule.batches)
    applied = {side: _sums(schedule, side).of_sweep // batch for side in schedule.blockings}
    return Workspace(result_bytes(schedule, wanted, applied))


class _Tiles(NamedTuple):
    """The pairs of panels that one sweep multiplies."""

    pairs: Sequence[tuple[Panel, Panel]]
    segments: dict[Panel, Segments]
    with_itself: bool
    """Whether every population of a lone side is compared with every other."""
    n_populations: tuple[int, ...]

    def between(self, left: Panel, right: Panel) -> bool:
        return self.with_itself or left.side != right.side


def _terms(wanted: Wanted | None, stream: Stream) -> Ref:
    job, graph, schedule = stream.job, stream.graph, stream.schedule
    pairs, parts = list(combinations_with_replacement(schedule.panels, 2)), []
    segments = {
        Panel(side, number): sort_columns(blocking.grid, span)[2]
        for side, blocking in schedule.blockings.items()
        for number, span in enumerate(blocking.outer)
    }
    for together in [[pair] for pair in pairs] if schedule.tiled else [pairs]:
        own = {panel: segments[panel] for pair in together for panel in pair}
        with_itself = job.paired and len(job.sides) == 1
        tiles = graph.share(_Tiles(together, own, with_itself, tuple(job.n_populations)))
        total = stream.fold(Sweep(partial(_multiply, wanted), list(own)), tiles)
        rank = job.rank if wanted and wanted.spectrum else 0
        reduce = partial(
            _reduce, len(stream.batch), job.paired, rank, wanted.signal if wanted else 0
        )
        parts.append(graph.call(reduce, total, tiles, concurrent=schedule.concurrent))
    return with_influence(stream, wanted, _influence, graph.total(parts), total)


def _multiply(wanted: Wanted | None, blocks: Sequence[Block], tiles: _Tiles) -> dict[Any, Any]:
    block = dict(zip(tiles.segments, blocks, strict=True))
    sums: dict[Any, Any] = {}
    for left, right in tiles.pairs:
        multiply = neuron_products.between if tiles.between(left, right) else neuron_products.within
        sums[left, right] = multiply(block[left], block[right])
        if left == right:
            sums["census", left] = block[left].census
            sums["sums", left] = neuron_products.column_sums(block[left])
            breakdown = breakdown_of([block[left]], wanted, dict(enumerate(tiles.n_populations)))
            sums["breakdown"] = add(sums.get("breakdown", {}), breakdown)
    return sums


def _reduce(
    n_batch: int, paired: bool, rank: int, signal: int, sums: Mapping[Any, Any], tiles: _Tiles
) -> Terms:
    terms = Terms.zeros(n_batch, tiles.n_populations, paired=paired)
    for left, right in tiles.pairs:
        own, product = terms.sides[left.side], sums[left, right]
        rows, columns = tiles.segments[left], tiles.segments[right]
        if left == right:
            neuron_products.add_neurons(own, rows, sums["census", left].usable, sums["sums", left])
        if not tiles.between(left, right):
            squares = {population: each.matrix for population, each in product.items()}
            neuron_products.add_squares(own, squares, diagonal=left == right)
            continue
        cross = np.zeros_like(terms.cross)
        cross[..., np.array(list(rows))[:, None], list(columns)] = neuron_products.pair_sums(
            product.matrix, rows, columns
        )
        if tiles.with_itself:
            cross = cross if left == right else cross + cross.mT
            own.squares[...] += np.linalg.diagonal(cross)
            if left == right:
                own.trace[..., list(rows)] += neuron_products.traces(product.matrix, rows)
        terms.cross[...] += cross
    breakdown = sums.get("breakdown", {})
    if rank:
        rows, *others = tiles.segments.values()
        within = _within(sums, 0, rows)
        between = _between(sums, 0, 1)[0, 0] if others else None
        spectrum = eigen.from_products(
            within, between, rows, others[0] if others else {}, rank, signal
        )
        breakdown = add(breakdown, {0: spectrum})
    return terms.with_breakdown(breakdown) if breakdown else terms


def _between(sums: Mapping[Any, Any], left: int, right: int) -> Floats:
    """Return the untiled product of two sides, whichever way round it was formed."""
    matrix: Floats = sums[Panel(min(left, right)), Panel(max(left, right))].matrix
    return matrix if left <= right else matrix.swapaxes(0, 1).mT


def _within(sums: Mapping[Any, Any], side: int, segments: Segments) -> dict[int, Floats]:
    """Return the untiled product of each population with itself."""
    formed = sums[Panel(side), Panel(side)]
    if isinstance(formed, dict):
        return {population: formed[population].matrix for population in segments}
    return {population: formed.matrix[..., part, part] for population, part in segments.items()}


def _influence(
    blocks: Sequence[Block], terms: Terms, sums: Mapping[Any, Any]
) -> dict[int, Breakdown]:
    found = {} if terms.bundles is None else within_bundles(blocks, terms.bundles)
    for side in (at for at, each in enumerate(terms.breakdown) if each.norms.size):
        block, other = blocks[side], len(blocks) - 1 - side
        within, between = _within(sums, side, block.segments), _between(sums, other, side)
        own = {
            population: by_factor(block.values[..., part], within[population], part.start)
            for population, part in block.segments.items()
        }
        others = [
            by_factor(blocks[other].values[..., part], between[..., part, :])
            for part in blocks[other].segments.values()
        ]
        found = add(found, {side: influence(block, terms, own, others, whole_rows=True)})
    return found
