"""The stimulus route, its tiles, and the mixed route."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from operator import getitem

from labeledsim.engine.blocks import saved_grams as stored
from labeledsim.engine.blocks.prepare import Recipe
from labeledsim.engine.blocks.schedule import Panel
from labeledsim.engine.blocks.stream import Site, Sweeps
from labeledsim.engine.graph import Ref
from labeledsim.engine.routes.details import Parts, as_parts, diagonals_of, influence_of
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.terms import eigen, mixed, stimulus_side
from labeledsim.kernels.terms.influence import by_gram
from labeledsim.kernels.terms.record import PLAIN, Own, Terms
from labeledsim.kernels.terms.stimulus_side import Grams, matrices


def grams(sweeps: Sweeps, tile: tuple[int, int] = (0, 0)) -> dict[int, Ref]:
    """Return, by side, one tile of every population's Gram matrix; a narrow side has none."""
    graph, job = sweeps.graph, sweeps.job
    numbers = sorted(set(tile))

    def leaf(sites: list[Site]) -> Ref:
        return sweeps.on_blocks(_multiply, sites, tuple(site.side for site in sites))

    found = {
        side: stored.grams(graph, job, gram, sweeps.batch, sweeps.keep)
        for side, gram in job.stored.items()
    }
    for company in sweeps.schedule.companies:
        if company[0] not in sweeps.schedule.narrow:
            total = sweeps.fold([Panel(side, at) for side in company for at in numbers], leaf)
            sweeps.note_margins(total)
            found |= {side: graph.call(getitem, total, side) for side in company}
    if job.wishes and len(numbers) == 1:
        rows = sweeps.schedule.row_spans[tile[0]]
        sweeps.parts += [graph.call(diagonals_of, side, each, rows) for side, each in found.items()]
    return dict(sorted(found.items()))


def whole_block(sweeps: Sweeps, side: int) -> Ref:
    """Return a narrow side of the mixed route."""
    total = sweeps.fold([Panel(side, 0)], lambda sites: sweeps.on_blocks(_hold, sites))
    sweeps.note_margins(total)
    return sweeps.graph.call(getitem, total, "block")


def stimulus_terms(sweeps: Sweeps) -> Ref:
    job, parts = sweeps.job, []
    for row, column in combinations_with_replacement(range(len(sweeps.schedule.row_spans)), 2):
        sides = list(grams(sweeps, (row, column)).values())
        parts.append(
            sweeps.multiply(stimulus_side.tile_terms, sides, (row, column), job.goal == "pairs")
        )
    if job.wishes and job.wishes.spectrum:
        sweeps.parts.append(sweeps.graph.call(_spectrum, sides, job.rank))
    terms = sweeps.detailed(sweeps.graph.total(parts))

    def leaf(sites: list[Site]) -> Ref:
        blocks, recipes = zip(
            *((sweeps.block(site), sweeps.recipe(*site[:3])) for site in sites), strict=True
        )
        places = dict(zip((site.side for site in sites), recipes, strict=True))
        return sweeps.multiply(job.on_device(_influence), list(blocks), places, terms, sides)

    return sweeps.revisited(terms, leaf)


def mixed_terms(sweeps: Sweeps) -> Ref:
    (narrow,) = sweeps.schedule.narrow
    block, (wide,) = whole_block(sweeps, narrow), grams(sweeps).values()
    own = sweeps.graph.call(mixed.wide_terms, wide)
    terms = sweeps.graph.call(sweeps.job.on_device(_mixed), block, wide, own, narrow)
    return sweeps.detailed(terms)


def _multiply(blocks: Sequence[Block], sides: Sequence[int]) -> dict[int, Grams]:
    by_side: dict[int, list[Block]] = {}
    for side, block in zip(sides, blocks, strict=True):
        by_side.setdefault(side, []).append(block)
    return {side: stimulus_side.multiply(*panels) for side, panels in by_side.items()}


def _hold(blocks: Sequence[Block]) -> dict[str, Block]:
    return {"block": blocks[0]}


def _mixed(block: Block, wide: Grams, own: Own, narrow: int) -> Terms:
    terms = mixed.mixed_terms(block, wide, own)
    return terms if narrow == 0 else Terms(terms.sides[::-1], terms.cross.mT)


def _spectrum(sides: Sequence[Grams], rank: int) -> Parts:
    ours, *theirs = ([each[PLAIN] for each in matrices(side)] for side in sides)
    return as_parts(0, eigen.from_grams(ours, theirs[0] if theirs else [], rank), slice(None))


def _influence(
    blocks: Sequence[Block], recipes: Mapping[int, Recipe], terms: Terms, sides: Sequence[Grams]
) -> Parts:
    parts: Parts = {}
    for block, (side, recipe) in zip(blocks, recipes.items(), strict=True):
        own = {at: by_gram(sides[side][at].scatter.matrix, block.values) for at in block.segments}
        others = [by_gram(matrix, block.values) for matrix in matrices(sides[-1 - side])]
        parts |= influence_of(side, block, recipe, terms, own, others)
    return parts
