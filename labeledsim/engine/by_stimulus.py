"""The stimulus route, its tiles, and the mixed route."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations_with_replacement

from labeledsim.engine import stored
from labeledsim.engine.graph import Ref
from labeledsim.engine.schedule import Panel
from labeledsim.engine.sweeps import Site, Sweeps
from labeledsim.kernels import neuron_side, stimulus_side
from labeledsim.kernels.blocks import Block
from labeledsim.kernels.stimulus_side import Grams
from labeledsim.kernels.terms import Own, Terms


def grams(sweeps: Sweeps, tile: tuple[int, int] = (0, 0)) -> dict[int, Ref]:
    """Return, by side, one tile of every population's Gram matrix; the narrow side has none."""
    graph, job = sweeps.graph, sweeps.job
    numbers = sorted(set(tile))

    def leaf(sites: list[Site]) -> Ref:
        blocks = [sweeps.block(site) for site in sites]
        return sweeps.multiply(_multiply, tuple(site.side for site in sites), blocks)

    found = {
        side: stored.grams(graph, gram, sweeps.batch, sweeps.keep, job.center)
        for side, gram in job.stored.items()
    }
    for company in sweeps.schedule.companies:
        if company != [sweeps.schedule.narrow]:
            total = sweeps.fold([Panel(side, at) for side in company for at in numbers], leaf)
            found |= {side: graph.call(_of_side, total, side) for side in company}
    return dict(sorted(found.items()))


def stimulus_terms(sweeps: Sweeps) -> Ref:
    panels = max((len(lane.outer) for lane in sweeps.schedule.lanes.values()), default=1)
    reduce = partial(stimulus_side.tile_terms, split=False, paired=sweeps.job.goal == "pairs")
    tiles = ((row, column) for row, column in combinations_with_replacement(range(panels), 2))
    parts = [sweeps.multiply(reduce, list(grams(sweeps, tile).values()), tile) for tile in tiles]
    return sweeps.graph.total(parts)


def mixed_terms(sweeps: Sweeps) -> Ref:
    narrow = sweeps.schedule.narrow
    assert narrow is not None
    block = sweeps.fold([Panel(narrow, 0)], lambda sites: sweeps.block(sites[0]))
    return sweeps.graph.call(_mixed, block, grams(sweeps)[1 - narrow], narrow)


def _multiply(sides: Sequence[int], blocks: Sequence[Block]) -> dict[int, Grams]:
    return {
        side: stimulus_side.multiply(
            *(b for of, b in zip(sides, blocks, strict=True) if of == side)
        )
        for side in set(sides)
    }


def _of_side(by_side: dict[int, Grams], side: int) -> Grams:
    return by_side[side]


def _mixed(block: Block, wide: Grams, narrow: int) -> Terms:
    own = Own.zeros(block.values.shape[1], len(block.segments))
    products = {at: each.matrix for at, each in neuron_side.within(block, block).items()}
    neuron_side.add_squares(own, products, diagonal=True)
    sums = neuron_side.column_sums(block)
    neuron_side.add_neurons(own, block.segments, block.census.usable, sums)
    sides = own, stimulus_side.own_terms(wide, split=False)
    cross = stimulus_side.mixed_cross(block, wide)
    return Terms(sides, cross) if narrow == 0 else Terms(sides[::-1], cross.mT)
