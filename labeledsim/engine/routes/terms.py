"""What the routes that gather the terms have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.schedule import Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Ref
from labeledsim.engine.job import Job, Sides
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.source import Source
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.pooled import count_trials
from labeledsim.kernels.terms import margins
from labeledsim.kernels.terms.delegates import MOST_DELEGATES, Delegates, delegate_weights
from labeledsim.kernels.terms.influence import NARROWEST_SLICE, SLICE_VALUES
from labeledsim.kernels.terms.record import Breakdown, Terms
from labeledsim.kernels.types import Array, Ints, Mask

Measure = Callable[[Terms, Ints], Mapping[str, Array]]
"""Turns the terms and the number of stimuli of some batches into arrays with a batch axis."""

FEWER_THREADS = "use smaller chunks or fewer threads"
_BYTES_PER_PAIR = 360
"""The terms of a pair of populations, and the arrays in which their measures are worked out."""


class Wanted(NamedTuple):
    """Which parts of the breakdown a measure needs, besides the diagonals of the Gram matrices."""

    neurons: Sides = ()
    """The sides whose neurons are wanted one by one."""
    influence: bool = False
    spectrum: bool = False
    signal: int = 0
    """Between how many leading components of the ``spectrum`` to find AᵀB, if trials are split."""
    cycles: bool = False
    """Whether to find the signal's moments. That needs ``spectrum``, and the stimulus route."""
    rows: bool = False
    """Whether the influence is to have each stimulus's shares, instead of the noise terms."""
    delegates: bool = False
    """Whether some neurons may stand for all. That needs ``rows``, and a job of one batch."""
    keeps_delegates: bool = False
    """Whether a route keeps their responses from the first pass."""
    rows_in_order: bool = False
    """Whether what is found by stimulus must be in the job's order, however that is stored."""
    result_bytes: int = 0
    """What the measure keeps of all batches, beyond a few numbers for each pair."""


def apply_formulas(formulas: Measure, pooled: int, terms: Terms, keep: Mask) -> Mapping[str, Array]:
    return formulas(_completed(terms, keep, pooled), keep.sum(axis=1))


def _completed(terms: Terms, keep: Mask, pooled: int) -> Terms:
    """Join what the blocks found, and say which rows are in use."""
    return replace(terms.joined(), counts=count_trials(keep, pooled) if pooled else None, keep=keep)


def breakdown_of(
    blocks: Sequence[Block], wanted: Wanted | None, n_populations: Mapping[int, int]
) -> dict[int, Breakdown]:
    """Return what some blocks add to the breakdown, with the diagonals of the sides named."""
    if wanted is None:
        return {}
    return {
        (side := block.place.side): margins.breakdown(
            block,
            n_populations.get(side, 0),
            neurons=side in wanted.neurons,
            delegates=wanted.keeps_delegates,
        )
        for block in blocks
    }


def with_influence(
    stream: Stream, wanted: Wanted | None, find: Callable[..., Any], terms: Ref, matrices: Ref
) -> Ref:
    """Add what ``find`` makes of the neurons, given the finished terms and matrices.

    The neurons are read again, unless their delegates were kept.
    """
    if wanted is None or not wanted.influence:
        return terms
    job, graph = stream.job, stream.graph
    terms = graph.call(with_weights, terms, wanted, stream.keep, job.row_bundles, job.pooled_trials)
    if wanted.keeps_delegates:
        call = partial(graph.call, partial(_of_delegates, find), terms, matrices)
        found = graph.total([call(at, concurrent=len(wanted.neurons)) for at in wanted.neurons])
    elif sides := stream.schedule.access.reread:
        stream.wait_for(terms)
        found = stream.fold_all(partial(Sweep, find), sides, terms, matrices)
    else:
        return terms
    return graph.call(Terms.with_breakdown, terms, found)


def with_weights(terms: Terms, wanted: Wanted, keep: Mask, bundles: Ints, pooled: int) -> Terms:
    """Complete the terms of the first pass, so that the neurons' influence can be found."""
    terms, found = _completed(terms, keep, pooled), {}
    terms = replace(terms, bundles=bundles if wanted.rows else None)
    for side, each in enumerate(terms.breakdown):
        weights = np.ones_like(each.membership)
        if wanted.delegates and weights.size:
            weights = delegate_weights(each.norms, each.populations())
        found[side] = Breakdown(weights=weights)
    return terms.with_breakdown(found)


def _of_delegates(find: Callable[..., Any], terms: Terms, matrices: Any, side: int) -> Any:
    kept = terms.breakdown[side].delegates
    assert isinstance(kept, Delegates)
    return find([kept.as_block(side, terms.counts)], terms, matrices)


def n_delegates(source: Source) -> int:
    return int(source.population_sizes.clip(max=MOST_DELEGATES).sum())


def needs_one_tile(wanted: Wanted | None) -> bool:
    return wanted is not None and (wanted.influence or wanted.spectrum)


def remedy(job: Job, wanted: Wanted | None) -> str:
    cycles = wanted is not None and wanted.cycles
    if needs_one_tile(wanted) and not cycles:
        return "use .cka(correct=...), which has no interval and can work in tiles"
    if cycles or job.grams or any(source.crossvalidated for source in job.sources.values()):
        return f"use fewer stimuli or groups: each Gram matrix is {job.n_rows} × {job.n_rows}"
    return FEWER_THREADS


def result_bytes(schedule: Schedule, wanted: Wanted | None, matrices: Mapping[int, int]) -> int:
    """Count the terms, their breakdown, and the scratch space in which those are made.

    ``matrices`` is how many numbers are applied to each side's neurons, to find their influence.
    """
    job, batch = schedule.job, longest(schedule.batches)
    n_pairs = job.n_populations[0] * (job.n_populations[-1] if job.paired else 1)
    at_once = min(job.n_batch, batch * job.resources.threads)
    terms = n_pairs * (_BYTES_PER_PAIR * at_once + 8 * 12 * job.n_batch)
    if wanted is None:
        return terms
    values = 2 * job.n_rows * sum(job.n_populations)  # The diagonals, in pieces and joined.
    if wanted.rows:
        # The shares, as sums with and without each stimulus, and the entries within bundles.
        values += 30 * job.n_rows * (n_pairs + sum(job.n_populations))
        values += 4 * sum(job.n_populations) * int(np.sum(np.bincount(job.row_bundles) ** 2))
    for side in wanted.neurons:
        source, blocking = job.sources[side], schedule.blockings[side]
        others = job.n_populations[-1 - side] * wanted.influence
        norms, jackknife = 20, 30 * others
        values += source.shape[2] * (norms + jackknife)
        if wanted.influence:
            noise = 3 * job.n_rows * source.n_populations * others * (source.depth > 1)
            rows = longest(blocking.inner if blocking.by_rows else blocking.outer)
            block = longest(blocking.inner) * longest(blocking.outer)
            a_slice = min(block, max(SLICE_VALUES // batch, NARROWEST_SLICE * rows))
            values += noise + schedule.concurrent * (
                8 * a_slice * source.depth + matrices[side] // 2
            )
        if wanted.keeps_delegates:
            # Each thread has those of a block, of its run, and of both together.
            kept = min(n_delegates(source) * (2 + 4 * schedule.concurrent), 3 * source.shape[2])
            values += kept * job.n_rows * source.depth * source.product_dtype.itemsize // 8
    if wanted.spectrum:
        values += 4 * (job.rank if schedule.access.by_rows else job.n_rows) ** 2
        leading = min(job.rank, 500)
        values += 10 * (120 + 4 * leading) * (50 + leading) // batch  # The solver's grid × bins.
        # The directions, and both halves' scores along them in each thread.
        values += wanted.signal * job.n_rows * job.n_populations[0] * (1 + 6 * schedule.concurrent)
    return terms + 8 * batch * values + wanted.result_bytes
