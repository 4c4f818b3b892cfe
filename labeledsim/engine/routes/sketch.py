"""The sketch route: one pass over blocks of neurons, or two over blocks of stimuli."""

from collections.abc import Mapping, Sequence
from operator import getitem

import numpy as np

from labeledsim.engine.blocks import saved_grams as stored
from labeledsim.engine.blocks.prepare import Recipe, check_gaps
from labeledsim.engine.blocks.schedule import Panel, Schedule
from labeledsim.engine.blocks.source import Complaint
from labeledsim.engine.blocks.stream import Site, Sweeps
from labeledsim.engine.blocks.tracks import listed
from labeledsim.engine.graph import Ref
from labeledsim.engine.routes.details import diagonals_of
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.terms.sketch import by_columns, by_rows, estimates
from labeledsim.kernels.terms.sketch.by_columns import Sketches
from labeledsim.kernels.terms.sketch.by_rows import Weights
from labeledsim.kernels.terms.sketch.probes import Probes, Signs, draw
from labeledsim.kernels.types import Floats, Mask


def sketch_terms(sweeps: Sweeps) -> Ref:
    job, shape = sweeps.job, (len(sweeps.batch), sweeps.job.n_rows)
    signs = sweeps.graph.call(_draw, _as_visited(sweeps.schedule), shape, sweeps.keep)
    sums = (_by_rows if sweeps.schedule.basis == "neuron" else _by_columns)(sweeps, signs)
    terms = sweeps.graph.call(estimates.sketch_terms, sums, tuple(job.n_populations))
    return sweeps.detailed(terms)


def _as_visited(schedule: Schedule) -> Probes:
    """Renumber the rows, which may stream in another order than the job's."""
    probes, numbers = schedule.job.probes, np.arange(schedule.job.n_rows)
    assert probes is not None
    if schedule.basis != "neuron":
        return probes
    grid = schedule.lanes[0].grid
    visited = listed(grid.rows.indices(range(len(numbers))))
    wanted = numbers if grid.source.rows is None else grid.source.rows
    if np.array_equal(visited, wanted):
        return probes
    rising = np.argsort(visited)
    visits = rising[np.searchsorted(visited, wanted, sorter=rising)]
    return probes._replace(order=visits if probes.order is None else visits[probes.order])


def _by_columns(sweeps: Sweeps, signs: Ref) -> Ref:
    graph, job = sweeps.graph, sweeps.job
    z, found = graph.call(Signs.at, signs), {}

    def leaf(sites: list[Site]) -> Ref:
        return sweeps.on_blocks(_multiply, sites, tuple(site.side for site in sites), z)

    for side, gram in job.stored.items():
        grams = stored.grams(graph, job, gram, sweeps.batch, sweeps.keep)
        if job.wishes:
            sweeps.parts.append(graph.call(diagonals_of, side, grams, range(job.n_rows)))
        found[side] = sweeps.multiply(job.on_device(by_columns.of_grams), grams, z)
    for company in sweeps.schedule.companies:
        total = sweeps.fold([Panel(side, 0) for side in company], leaf)
        sweeps.note_margins(total)
        for side in company:
            sketches, dtype = graph.nested(getitem, total, side), job.sources[side].product_dtype
            found[side] = graph.call(by_columns.finished, sketches, dtype)
    return graph.call(job.on_device(by_columns.reduce), [found[at] for at in sorted(found)], z)


def _by_rows(sweeps: Sweeps, signs: Ref) -> Ref:
    graph, job = sweeps.graph, sweeps.job
    weights: list[Ref] = []
    sums = []

    def z(sites: list[Site]) -> Ref:
        return graph.nested(Signs.at, signs, sweeps.recipe(*sites[0][:3]).visits)

    def weigh(sites: list[Site]) -> Ref:
        return sweeps.on_blocks(_weigh, sites, tuple(site.side for site in sites), z(sites))

    def apply(sites: list[Site]) -> Ref:
        blocks = list(map(sweeps.block, sites))
        return sweeps.multiply(job.on_device(by_rows.apply), blocks, weights, z(sites))

    for company in sweeps.schedule.companies:
        total = sweeps.fold([Panel(side, 0) for side in company], weigh)
        sweeps.note_margins(total)
        for side in company:
            recipe = sweeps.recipe(side, 0, 0)
            weights.append(graph.call(_checked, total, side, recipe, sweeps.complaint(side)))
            sums.append(graph.call(by_rows.exact_sums, side, weights[-1], recipe.sorting.segments))
    sweeps.wait_for(*weights)
    return graph.total([*sums, sweeps.fold(sweeps.schedule.panels, apply)])


def _draw(probes: Probes, shape: tuple[int, int], keep: Mask | None) -> Signs:
    return draw(probes, np.ones(shape, bool) if keep is None else keep)


def _multiply(blocks: Sequence[Block], sides: Sequence[int], z: Floats) -> dict[int, Sketches]:
    return {side: by_columns.multiply(block, z) for side, block in zip(sides, blocks, strict=True)}


def _weigh(blocks: Sequence[Block], sides: Sequence[int], z: Floats) -> dict[int, Weights]:
    return {side: by_rows.weigh(block, z) for side, block in zip(sides, blocks, strict=True)}


def _checked(
    total: Mapping[int, Weights], side: int, recipe: Recipe, complain: Complaint
) -> Weights:
    check_gaps(total[side].census, recipe, complain)
    return total[side].finished(recipe.dtype)
