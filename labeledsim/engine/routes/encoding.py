"""Stream the neurons of x past whole matrices of other, which are gathered and prepared first."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.grid import Grid
from labeledsim.engine.blocks.schedule import Access, Panel, Schedule
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Outputs, Ref
from labeledsim.engine.job import Job
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.planning.route import (
    BLOCK_VALUES,
    Route,
    Workspace,
    is_small,
    usual_length,
)
from labeledsim.engine.routes import matrices, stimulus
from labeledsim.engine.run import run
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.matrices.populations import Representation
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.gram_matrices import multiply_keeping_faint
from labeledsim.kernels.types import Array, Mask

_LARGEST_BLOCK = 8 * BLOCK_VALUES


class Encoding(NamedTuple):
    """An analysis of each neuron of x against each population of other, a batch at a time."""

    prepare: Callable[[Representation], Any]
    """Readies a population of other, or returns a string that says why it cannot."""
    kernel: Callable[[Block, int, Sequence[Any]], dict[Any, Any]]
    """Takes a block of x, a batch's place in it and those. Its results add up key by key."""
    form: matrices.Form
    """Whether other is held as data, and the bytes that are kept of it once it is ready."""
    neurons_per_block: int
    """How many are worth what the kernel does anew for each block."""
    bytes_per_block: int
    bytes_per_value: int
    """The kernel's scratch space: whatever the block, and for each of its trial means."""
    result_bytes: int


def encoding_route(job: Job, analysis: Encoding) -> Route:
    def workspace(schedule: Schedule) -> Workspace:
        blocking, batch = schedule.blockings[0], longest(schedule.batches)
        scratch = analysis.bytes_per_value * job.n_rows * longest(blocking.inner)
        tasks = min(schedule.concurrent, len(schedule.batches) * len(blocking.inner))
        ready = analysis.form.workspace * batch * min(schedule.concurrent, len(schedule.batches))
        return Workspace(
            analysis.result_bytes + ready + tasks * (analysis.bytes_per_block + scratch)
        )

    def block_length(job: Job, grid: Grid, n_batch: int, width: int, by_rows: bool) -> int:
        if grid.source is not job.sources[0]:
            return usual_length(job, grid, n_batch, width, by_rows)
        column = n_batch * width * grid.source.depth
        wanted = max(analysis.neurons_per_block, BLOCK_VALUES // column)
        return max(1, min(wanted, _LARGEST_BLOCK // column))

    return Route(
        "encoding",
        partial(_sums, analysis.prepare, analysis.kernel),
        Access(held=analysis.form.held),
        stimulus.multiply_adds(job, analysis.form.held),
        matrices.sums_of_other,
        workspace,
        f"use fewer stimuli or groups of other: each may need a {job.n_rows} × {job.n_rows} matrix",
        is_small(job),
        block_length=block_length,
        scratch=8,
    )


def encode(
    job: Job,
    routes: Sequence[Route],
    finish: Callable[[Any, Sequence[str], Mask], Mapping[str, Array]],
    outputs: Outputs,
) -> dict[str, Any]:
    """``finish`` takes one batch's sums, the status of other's populations, and the rows in use."""
    return run(job, routes, partial(_each_batch, finish), outputs)


def _sums(prepare: Callable[..., Any], kernel: Callable[..., Any], stream: Stream) -> Ref:
    graph = stream.graph
    gathered = stimulus.gather(stream, None, only=(1,), multiply=multiply_keeping_faint)
    ready = graph.call(partial(_ready, prepare), gathered, stream.keep)
    stream.wait_for(ready)
    total = stream.fold(Sweep(_apply, [Panel(0)], alone=True), graph.share(kernel), ready)
    return graph.call(_together, total, graph.call(_reasons, ready))


def _ready(prepare: Callable[..., Any], gathered: Any, keep: Mask) -> list[list[Any]]:
    batches = (
        matrices.populations_of(gathered, 1, batch, np.flatnonzero(used))
        for batch, used in enumerate(keep)
    )
    return [list(map(prepare, steps(each, len(each)))) for each in batches]


def _apply(blocks: Sequence[Block], kernel: Callable[..., Any], ready: Any) -> dict[int, Any]:
    return {batch: kernel(blocks[0], batch, each) for batch, each in enumerate(ready)}


def _reasons(ready: Sequence[Sequence[Any]]) -> list[list[str]]:
    return [[each if isinstance(each, str) else OK for each in batch] for batch in ready]


def _together(*parts: Any) -> tuple[Any, ...]:
    return parts


def _each_batch(finish: Callable[..., Any], found: Any, keep: Mask) -> dict[str, Array]:
    sums, reasons = found
    return matrices.by_batch(lambda at: finish(sums[at], reasons[at], keep[at]), len(keep))
