"""The stimulus route for thousands of groups: each Gram matrix is reduced once it is whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.schedule import Access, Panel, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Ref, add
from labeledsim.engine.job import Job
from labeledsim.engine.planning.route import Route, SumSizes, Workspace, is_small
from labeledsim.engine.routes import stimulus
from labeledsim.engine.routes.terms import (
    Wanted,
    breakdown_of,
    needs_one_tile,
    remedy,
    result_bytes,
)
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.terms.gram_matrices import Grams, diagonals, multiply, tile_terms
from labeledsim.kernels.terms.record import Breakdown, Own, Pieces, Terms
from labeledsim.kernels.types import Floats, Ints, SizedRecord

_MANY = 32


def many_groups_routes(job: Job, wanted: Wanted | None) -> list[Route]:
    side = job.n_populations.index(max(job.n_populations))
    with_itself = job.paired and len(job.sides) == 1
    if job.n_populations[side] < _MANY or side in job.grams:
        return []
    if with_itself or job.twins or needs_one_tile(wanted):
        return []
    route = Route(
        "stimulus",
        partial(_terms, wanted, side),
        Access(by_population=(side,)),
        stimulus.multiply_adds(job, ()),
        _sums,
        lambda schedule: Workspace(result_bytes(schedule, wanted, {})),
        remedy(job, wanted),
        is_small(job),
    )
    return [route]


def _sums(schedule: Schedule, side: int) -> SumSizes:
    sums = stimulus.sums(schedule, side)
    return SumSizes(sums.of_block, 0) if side in schedule.access.by_population else sums


@dataclass(frozen=True)
class _Groups(SizedRecord):
    """The groups that some blocks have begun, and the sums of those that are finished."""

    begun: Grams
    n_columns: dict[int, int]
    """How many columns of each that is begun have been met."""
    finished: dict[str, Floats]
    """In pieces, by group."""
    breakdown: dict[int, Breakdown]


def _terms(wanted: Wanted | None, side: int, stream: Stream) -> Ref:
    job, graph, few = stream.job, stream.graph, 1 - side
    other = None
    if few in job.grams:
        other = graph.call(stimulus.under, few, stream.given_grams(few))
    elif few in job.sources:
        other = stream.fold(Sweep(partial(stimulus.products, wanted, {}), [Panel(few)]))
    stream.wait_for(other)
    settings = wanted, few, other, graph.share(job.sources[side].population_sizes)
    total = stream.fold(Sweep(_multiply, [Panel(side)], combine=_combine), *settings)
    return graph.call(_collect, total, *settings[:3])


def _multiply(blocks: Sequence[Block], wanted: Wanted | None, *settings: Ref) -> _Groups:
    (block,) = blocks
    widths = {at: part.stop - part.start for at, part in block.segments.items()}
    groups = _Groups(multiply(block), widths, {}, breakdown_of(blocks, wanted, {}))
    return _finish(groups, wanted, *settings)


def _combine(left: _Groups, right: _Groups, *settings: Ref) -> _Groups:
    return _finish(
        _Groups(*map(add, vars(left).values(), vars(right).values(), strict=True)), *settings
    )


def _finish(groups: _Groups, wanted: Wanted | None, few: int, other: Ref, sizes: Ints) -> _Groups:
    """Replace the matrices of the groups that are complete by their sums."""
    done = [at for at, count in groups.n_columns.items() if count == sizes[at]]
    if not done:
        return groups
    grams = dict(enumerate(groups.begun[at] for at in done))
    terms = tile_terms([grams, other[few]] if other else [grams], (0, 0), paired=bool(other))
    found = vars(terms.sides[0]) | {"cross": terms.cross.mT}
    found |= {"diagonal": diagonals(grams).mT} if wanted else {}
    finished = {name: Pieces.of(values, np.array(done)) for name, values in found.items()}
    left = groups.begun.keys() - done
    begun, counts = ({at: each[at] for at in left} for each in (groups.begun, groups.n_columns))
    return _Groups(begun, counts, add(groups.finished, finished), groups.breakdown)  # type: ignore[arg-type]


def _collect(groups: _Groups, wanted: Wanted | None, few: int, other: Ref) -> Terms:
    found = {name: Pieces.joined(each) for name, each in groups.finished.items()}  # type: ignore[arg-type]
    cross, diagonal = found.pop("cross"), found.pop("diagonal", None)
    sides = {1 - few: Own(**found)}
    breakdown = {} if diagonal is None else add(groups.breakdown, {1 - few: Breakdown(diagonal.mT)})
    if other:
        sides[few] = tile_terms([other[few]], (0, 0), paired=False).sides[0]
        breakdown = add(breakdown, other.get("breakdown", {}))
        breakdown = add(breakdown, {few: Breakdown(diagonals(other[few]))} if wanted else {})
    terms = Terms(tuple(sides[at] for at in sorted(sides)), cross.mT if few else cross)
    return terms.with_breakdown(breakdown) if wanted else terms
