"""Decide once, for every neuron of both sides, which trials form each half."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from labeledsim.engine.blocks.schedule import Schedule
from labeledsim.engine.blocks.source import Axes, Grid
from labeledsim.engine.graph import Graph, Ref, Visit
from labeledsim.kernels.blocks import splits
from labeledsim.kernels.types import Array, Ints, Mask

_FIRST_PASS = Visit("gaps")


def split_trials(graph: Graph, schedule: Schedule) -> Ref:
    """Return the result of ``splits.choose_halves``, or None if no side is split.

    Labels say which trials a side has. Where NaN can hide some more, this takes a pass.
    """
    grids = {side: lane.grid for side, lane in schedule.lanes.items()}
    numbers = {side: grid.source.trial_numbers for side, grid in grids.items()}
    trials = {side: each for side, each in numbers.items() if each is not None}
    if not trials:
        return None
    shape = schedule.job.n_rows, 1 + max(int(each.max()) for each in trials.values())
    surveys = []
    for side, each in trials.items():
        if grids[side].source.hides_trials:
            surveys.append(list(_survey(graph, grids[side], each, side, shape)))
        else:
            whole, rows = [splits.all_present(each, shape[1])], np.arange(shape[0])[None]
            surveys.append([graph.call(splits.find_gaps, whole, rows, side, shape)])
    slots = schedule.job.resources.slots
    gaps = graph.total([graph.running_total(parts, slots) for parts in surveys])
    return graph.call(splits.choose_halves, gaps)


def second_half(halves: Mask, rows: Ints, trials: Ints) -> Mask:
    """Lay the halves out for a chunk of (trial, batch, row, column)."""
    chosen = halves if len(halves) == 1 else halves[rows]
    return chosen.T[trials, None, :, None]


def _survey(
    graph: Graph, grid: Grid, trials: Ints, side: int, shape: tuple[int, int]
) -> Iterator[Ref]:
    """Yield the gaps of each cell that is in use."""
    in_use = ([cut.cell for cut in track.cuts(range(len(track)))] for track in grid.tracks)
    for cells in product(*in_use):
        parts = [
            graph.call(
                _presence,
                grid.chunk(graph, at, _FIRST_PASS),
                grid.source.axes,
                trials[span],
                shape[1],
            )
            for at, span in grid.chunks_of(cells)
        ]
        yield graph.call(
            _gaps, parts, grid.places(0, cells[0]), grid.places(1, cells[1]), side, shape
        )


def _presence(chunk: Any, axes: Axes, trials: Ints, n_trials: int) -> Array:
    return splits.presence(axes.flatten(np.asarray(chunk)), trials, n_trials)


def _gaps(
    parts: Sequence[Array], batches: Ints, rows: Ints, side: int, shape: tuple[int, int]
) -> splits.Gaps:
    return splits.find_gaps(parts, np.where(batches[:, None] < 0, -1, rows), side, shape)
