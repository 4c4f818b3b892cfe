"""Hand whole small matrices to an analysis: as data, as Gram matrices or as neuron products."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.schedule import Access, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Ref
from labeledsim.engine.job import Job, Sides
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.planning.route import Route, SumSizes, Workspace, is_small
from labeledsim.engine.routes import neuron, stimulus
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.matrices import populations
from labeledsim.kernels.matrices.folds import Dealer
from labeledsim.kernels.matrices.moments import FoldMoments, moments, moments_across
from labeledsim.kernels.matrices.populations import Representation
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Ints, Mask, listed

Analysis = Callable[[Sequence[Representation], Sequence[Representation]], Mapping[str, Array]]
"""Takes all populations of both sides in one batch, and returns arrays of any shape.

A side that is held as data knows its neurons' indices, so a result may have a value for each.
"""


class Form(NamedTuple):
    """The form in which an analysis takes the sides."""

    held: Sides = ()
    """The sides to hold as data; the others become Gram matrices."""
    folds: int = 0
    """If not zero, all sides become neuron × neuron products instead, one for each fold."""
    workspace: int = 0
    """The bytes that it uses for one batch."""
    across: bool = False
    """Whether, of those products, it needs only XᵀY and the trace of each side."""


def matrices_route(job: Job, form: Form, results: int = 0, dealer: Dealer | None = None) -> Route:
    """Return the route of an analysis whose ``results`` take that many bytes."""
    sizes = " and ".join(f"{side.shape[1]} × {side.shape[2]}" for side in job.sides)
    if not form.folds and len(form.held) < len(job.sides):
        sizes += f", with Gram matrices of {job.n_rows} × {job.n_rows}"
    by_rows = bool(form.folds)

    def workspace(schedule: Schedule) -> Workspace:
        return Workspace(results + form.workspace * min(schedule.concurrent, len(schedule.batches)))

    return Route(
        "matrices",
        partial(_moments, form, dealer) if by_rows else partial(stimulus.gather, wanted=None),
        Access(by_rows, together=by_rows, held=form.held),
        neuron.multiply_adds(job) if by_rows else stimulus.multiply_adds(job, form.held),
        partial(_sums, form.folds),
        workspace,
        f"use fewer stimuli, neurons or groups: this needs whole matrices for {sizes}",
        is_small(job),
    )


def _sums(n_folds: int, schedule: Schedule, side: int) -> SumSizes:
    sources, batch = schedule.job.sources, longest(schedule.batches)
    if n_folds:
        entries = n_folds * sum(each.shape[2] for each in sources.values()) ** 2 // len(sources)
    elif side in schedule.access.held:
        entries = prod(sources[side].shape[1:]) * sources[side].depth
    else:
        return stimulus.sums(schedule, side)
    return SumSizes(batch * entries, batch * entries)


def sums_of_other(schedule: Schedule, side: int) -> SumSizes:
    """Count the sums of a route that gathers only other, and streams x past it."""
    return _sums(0, schedule, side) if side else SumSizes(0, 0)


def _moments(form: Form, dealer: Dealer | None, stream: Stream) -> Ref:
    folds = None
    if dealer:
        streamed = stream.schedule.blockings[0].grid.streamed_rows()
        dealer = dealer._replace(bundles=dealer.bundles[streamed], ranks=dealer.ranks[streamed])
        folds = stream.graph.call(_deal, dealer, stream.keep)
    sweep = Sweep(partial(_add_moments, form), stream.schedule.panels)
    return stream.fold(sweep, folds, stream.keep)


def _deal(dealer: Dealer, keep: Mask) -> Ints:
    """Return the fold of each (batch, row), or -1 for one that is not in use."""
    folds = np.full(keep.shape, -1, np.int32)
    for batch, used in enumerate(keep):
        again = batch and np.array_equal(used, keep[batch - 1])
        folds[batch, used] = folds[batch - 1, used] if again else dealer.deal(np.flatnonzero(used))
    return folds


def _add_moments(form: Form, blocks: Sequence[Block], folds: Ints | None, keep: Mask) -> Any:
    place, sides = blocks[0].place, [block.values[0] for block in blocks]
    if form.across:
        matrix = moments_across(sides[0], sides[1], keep[:, place.rows])
    else:
        ours = None if folds is None else folds[:, place.rows]
        matrix = moments(sides, keep[:, place.rows], ours, form.folds)
    found: dict[Any, Any] = {"moments": FoldMoments.of(matrix, blocks)}
    for side, block in enumerate(blocks):
        found["census", side] = block.census
        if place.rows.start == 0:
            found[side] = block.segments, side * sides[0].shape[-1]
    return found


def apply_analysis(
    analysis: Analysis, n_sides: int, gathered: Mapping[Any, Any], keep: Mask
) -> dict[str, Array]:
    """Finish what ``matrices_route`` has gathered, a batch at a time."""

    def one(batch: int) -> Mapping[str, Array]:
        rows = np.flatnonzero(keep[batch])
        sides = [populations_of(gathered, side, batch, rows) for side in range(n_sides)]
        return analysis(sides[0], sides[-1])

    return by_batch(one, len(keep))


def by_batch(one: Callable[[int], Mapping[str, Array]], n_batch: int) -> dict[str, Array]:
    """Stack the arrays that a function gives for each batch."""
    found: dict[str, Array] = {}
    for batch in steps(range(n_batch), n_batch):
        for name, values in one(batch).items():
            if n_batch == 1:
                found[name] = values[None]
                continue
            if batch == 0:
                found[name] = np.empty((n_batch, *values.shape), values.dtype)
            found[name][batch] = values
    return found


def populations_of(
    gathered: Mapping[Any, Any], side: int, batch: int, rows: Ints
) -> list[Representation]:
    form = gathered[side]
    if isinstance(form, Block):
        return populations.from_block(form, listed(form.place.columns), batch, rows)
    if "moments" not in gathered:
        return populations.from_grams(form, batch, rows)
    usable = gathered["census", side].usable[batch]
    matrix = gathered["moments"].matrix[:, batch]
    return populations.from_moments(matrix, usable, form[0], form[1], rows)
