"""Decide once, for every neuron of both sides, which trials form each half."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from labeledsim.engine.blocks.grid import Grid
from labeledsim.engine.blocks.schedule import Schedule
from labeledsim.engine.graph import Graph, Ref, Visit
from labeledsim.engine.source import Axes
from labeledsim.kernels.blocks import splits
from labeledsim.kernels.types import Array, Ints, Mask

_FIRST_PASS = Visit("gaps")


def split_trials(graph: Graph, schedule: Schedule) -> Ref:
    """Return the result of ``splits.choose_halves``, or None if no side is split.

    Labels say which trials a side has. Where NaN can hide some more, this takes a pass.
    """
    job = schedule.job
    trials = {at: x.trial_numbers for at, x in job.sources.items() if x.trial_numbers is not None}
    if not trials:
        return None
    shape, totals = (job.n_rows, 1 + max(int(each.max()) for each in trials.values())), []
    for side, numbers in trials.items():
        if job.sources[side].hides_trials:
            parts = _survey(graph, schedule.blockings[side].grid, numbers, side, shape)
            totals.append(graph.running_total(parts, job.resources.slots))
        else:
            whole, rows = [splits.all_present(numbers, shape[1])], np.arange(shape[0])[None]
            totals.append(graph.call(splits.find_gaps, whole, rows, side, shape))
    return graph.call(splits.choose_halves, graph.total(totals))


def second_half(halves: Mask, rows: Ints, trials: Ints) -> Mask:
    """Lay the halves out for a chunk of (trial, batch, row, column)."""
    chosen = halves if len(halves) == 1 else halves[rows]
    return chosen.T[trials, None, :, None]


def _survey(
    graph: Graph, grid: Grid, trials: Ints, side: int, shape: tuple[int, int]
) -> Iterator[Ref]:
    """Yield the gaps of each cell that is in use."""
    batches, rows, columns = (chunked.cuts(range(len(chunked))) for chunked in grid.chunked_axes)
    for batch, row in product(batches, rows):
        members = grid.batch.members(batch), grid.rows.members(row)
        places = [each[at] for each, at in zip(grid.source.places, members, strict=True)]
        for column in columns:
            parts = []
            for at, span in grid.chunks_of((batch, row, column)):
                chunk = grid.chunk(graph, at, _FIRST_PASS)
                parts.append(graph.call(_presence, chunk, grid.source.axes, trials[span], shape[1]))
            yield graph.call(_gaps, parts, *places, side, shape)


def _presence(chunk: Any, axes: Axes, trials: Ints, n_trials: int) -> Array:
    return splits.presence(axes.flatten(np.asarray(chunk)), trials, n_trials)


def _gaps(
    parts: Sequence[Array], batches: Ints, rows: Ints, side: int, shape: tuple[int, int]
) -> splits.Gaps:
    return splits.find_gaps(parts, np.where(batches[:, None] < 0, -1, rows), side, shape)
