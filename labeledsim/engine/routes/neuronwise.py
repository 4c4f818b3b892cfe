"""Apply a kernel to blocks of whole neurons, with every row and no centring."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from labeledsim.engine.blocks.fold import Sweep
from labeledsim.engine.blocks.prepare import Neurons, as_recorded
from labeledsim.engine.blocks.schedule import Access, Panel
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.chunking import CHUNK_BYTES
from labeledsim.engine.graph import Outputs, Ref, output_bytes
from labeledsim.engine.job import Job
from labeledsim.engine.planning.costs import longest
from labeledsim.engine.planning.route import Route, SumSizes, Workspace
from labeledsim.engine.planning.search import check_memory
from labeledsim.engine.routes.terms import FEWER_THREADS
from labeledsim.engine.run import begin, run
from labeledsim.kernels.types import Array, Floats, Ints, Mask, listed

_LONGEST_RUN = 16
"""Of blocks. Each output takes a task for each run, but a slow kernel must spread over workers."""


class Neuronwise(NamedTuple):
    """A job, with what the planner must know of its kernel."""

    job: Job
    block_values: int = 2**21
    """How many values make a block worth its handling: fewer, the slower the kernel."""
    bytes_per_value: int = 16
    """Its scratch space and its output, for each value of a block."""
    summed_bytes: int = 0
    """The size of its result, if that is added up over blocks."""
    held_bytes: int = 0
    """What it holds besides."""
    remedy: str = FEWER_THREADS

    def check_memory(self) -> None:
        """Raise ``MemoryError`` now, for a caller that is about to load what it holds."""
        check_memory([(self.job, [neuronwise_route(self)])])


def _built_by_caller(stream: Stream) -> Ref:
    raise NotImplementedError


def neuronwise_route(needs: Neuronwise, build: Callable[[Stream], Ref] = _built_by_caller) -> Route:
    """Return the route. It needs no ``build`` if the caller adds the tasks to a stream itself."""
    job = needs.job
    return Route(
        "neuronwise",
        build,
        Access(),
        0,
        lambda *_: SumSizes(needs.summed_bytes // 4, needs.summed_bytes // 4),
        lambda _: Workspace(needs.held_bytes),
        needs.remedy,
        16 * prod(job.sides[0].array.shape) < needs.block_values,
        block_length=lambda *_: max(1, needs.block_values // job.n_rows),
        shortest_block=1,
        block_values=needs.block_values,
        scratch=needs.bytes_per_value,
    )


def sum_neurons(
    needs: Neuronwise,
    kernel: Callable[[Neurons], Any],
    finish: Callable[[Any], Mapping[str, Array]],
    outputs: Outputs,
) -> dict[str, Any]:
    """Add up what ``kernel`` returns for each block (mappings by key), and ``finish`` the sum."""
    return run(
        needs.job,
        [neuronwise_route(needs, partial(sum_blocks, kernel))],
        partial(_finish, finish),
        outputs,
    )


def sum_blocks(kernel: Callable[[Neurons], Any], stream: Stream) -> Ref:
    return stream.fold(Sweep(_apply, [Panel(0)], as_recorded), stream.graph.share(kernel))


def _finish(finish: Callable[[Any], Mapping[str, Array]], total: Any, _: Mask) -> Any:
    return finish(total)


def map_neurons(
    needs: Neuronwise, kernel: Callable[[Neurons], Mapping[str, Array]], outputs: Outputs
) -> dict[str, Any]:
    """Return arrays whose last axis is the columns; ``outputs`` gives the shapes before it.

    Lazy results are chunked along it, so they too may be larger than memory.
    """
    return map_blocks(_stream(needs, kernel, list(outputs)), kernel, outputs)


def map_blocks(
    stream: Stream, kernel: Callable[..., Mapping[str, Array]], outputs: Outputs, *args: Ref
) -> dict[str, Any]:
    """Do so on a stream that is planned already. The kernel takes ``args`` after the block."""
    job, graph, blocking = stream.job, stream.graph, stream.schedule.blockings[0]
    size = output_bytes(outputs)
    most = min(_LONGEST_RUN, max(1, CHUNK_BYTES // max(1, size * longest(blocking.inner))))
    parts, widths = [], []
    groups: list[list[tuple[range, Ref]]] = []
    for blocks, part in stream.each(
        Sweep(_listed, [Panel(0)], as_recorded), most, graph.share(kernel), *args
    ):
        if not groups or blocks.stop - groups[-1][0][0].start > (most if job.lazy else 0):
            groups.append([])
        groups[-1].append((blocks, part))
    for group in groups:
        sizes = [len(blocking.inner[at]) for blocks, _ in group for at in blocks]
        parts.append(graph.call(_joined, [part for _, part in group], tuple(sizes), list(outputs)))
        widths.append(sum(sizes))
    numbers = listed(blocking.grid.columns.indices(range(sum(widths))))
    return _in_order(job, graph.deliver(parts, outputs, widths), numbers)


def map_populations(
    needs: Neuronwise,
    prepare: Callable[[Floats], Any],
    kernel: Callable[[Any, range], Mapping[str, Array]],
    outputs: Outputs,
    neurons_per_task: int,
) -> dict[str, Any]:
    """Do the same where each neuron needs its whole population, which must fit in memory.

    ``prepare`` sees each population (row, neuron) once. ``kernel`` takes what it returns, and which
    of those neurons to do.
    """
    stream, source = _stream(needs, prepare, kernel, neurons_per_task), needs.job.sources[0]
    job, graph, parts, widths = needs.job, stream.graph, [], []
    runs = [part for _, part in stream.each(Sweep(tuple, [Panel(0)], as_recorded), _LONGEST_RUN)]
    for population, size in enumerate(source.population_sizes):
        prepared = graph.call(_prepare, prepare, runs, population)
        for first in range(0, size, neurons_per_task):
            span = range(first, min(size, first + neurons_per_task))
            parts.append(graph.call(kernel, prepared, span, concurrent=job.resources.threads))
            widths.append(len(span))
    arrays = graph.deliver(parts, outputs, widths)
    if source.populations is None:
        return arrays
    return _in_order(job, arrays, np.argsort(source.populations, kind="stable"))


def _stream(needs: Neuronwise, *details: object) -> Stream:
    return Stream(begin(needs.job, [neuronwise_route(needs)], details)[1], range(1))


def _in_order(job: Job, arrays: dict[str, Any], numbers: Ints) -> dict[str, Any]:
    """Sort arrays whose last axis holds the columns with these numbers."""
    if np.all(np.diff(numbers) > 0):
        return arrays
    take = da.take if job.lazy else np.take
    return {name: take(array, np.argsort(numbers), axis=-1) for name, array in arrays.items()}


def _apply(blocks: Sequence[Neurons], kernel: Callable[[Neurons], Any]) -> Any:
    return kernel(blocks[0])


def _listed(blocks: Sequence[Neurons], kernel: Callable[..., Any], *args: Any) -> tuple[Any]:
    return (kernel(blocks[0], *args),)


def _joined(runs: Sequence[Sequence[Any]], widths: Sequence[int], names: Sequence[str]) -> Any:
    parts = [part for each in runs for part in each]
    if len(parts) == 1:
        return parts[0]
    return {
        name: np.hstack([np.reshape(x[name], (-1, n)) for x, n in zip(parts, widths, strict=True)])
        for name in names
    }


def _prepare(
    prepare: Callable[[Floats], Any], runs: Sequence[Sequence[Neurons]], population: int
) -> Any:
    members = [(block, block.populations == population) for each in runs for block in each]
    numbers = np.concatenate([block.numbers[mask] for block, mask in members])
    values = np.concatenate([block.values[:, mask] for block, mask in members], axis=1)
    return prepare(values[:, np.argsort(numbers)])
