"""Stream blocks of whole neurons, with every row and no centring, through a kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from labeledsim.engine.blocks.prepare import Recipe
from labeledsim.engine.blocks.schedule import Panel
from labeledsim.engine.blocks.source import Complaint
from labeledsim.engine.blocks.stream import Site, Sweeps
from labeledsim.engine.blocks.tracks import listed
from labeledsim.engine.graph import Outputs, Ref
from labeledsim.engine.job import Job
from labeledsim.engine.run import begin
from labeledsim.kernels.blocks.magnitudes import check_neurons
from labeledsim.kernels.types import Array, Floats, Ints


class Neurons(NamedTuple):
    """Some whole columns of a source."""

    values: Floats
    """(row, neuron) in either memory order, as float32 where that is exact. NaN is missing."""
    numbers: Ints
    """Which columns they are, whatever the chunking."""
    populations: Ints


def map_neurons(
    job: Job, kernel: Callable[[Neurons], Mapping[str, Array]], outputs: Outputs
) -> dict[str, Any]:
    """Return arrays whose last axis is the columns; ``outputs`` gives the shapes before it.

    Lazy results are chunked along it, so they too may be larger than memory.
    """
    sweeps = Sweeps(begin(job, kernel), range(1))
    lane, parts = sweeps.schedule.lanes[0], _each_block(sweeps, kernel)
    arrays = sweeps.graph.deliver_blocks(parts, [len(span) for span in lane.columns], outputs)
    return _in_order(job, arrays, listed(lane.grid.columns.indices(range(len(lane.grid.columns)))))


def map_populations(
    job: Job,
    prepare: Callable[[Floats], Any],
    kernel: Callable[[Any, range], Mapping[str, Array]],
    outputs: Outputs,
    neurons_per_task: int,
) -> dict[str, Any]:
    """Do the same where each neuron needs its whole population, which must fit in memory.

    ``prepare`` sees each population (row, neuron) once. ``kernel`` takes what it returns, and which
    of those neurons to do.
    """
    sweeps = Sweeps(begin(job, prepare, kernel, neurons_per_task), range(1))
    graph, source = sweeps.graph, job.sources[0]
    blocks, parts, widths = _each_block(sweeps, _unchanged), [], []
    for population, size in enumerate(source.population_sizes):
        prepared = graph.call(_prepare, prepare, blocks, population)
        for first in range(0, size, neurons_per_task):
            span = range(first, min(size, first + neurons_per_task))
            parts.append(graph.call(kernel, prepared, span, rivals=job.resources.threads))
            widths.append(len(span))
    arrays = graph.deliver_blocks(parts, widths, outputs)
    if source.populations is None:
        return arrays
    return _in_order(job, arrays, np.argsort(source.populations, kind="stable"))


def sum_neurons(
    job: Job,
    kernel: Callable[[Neurons], Any],
    finish: Callable[[Any], Mapping[str, Array]],
    outputs: Outputs,
) -> dict[str, Any]:
    """Add up what ``kernel`` returns for each block (mappings by key), and ``finish`` the sum."""
    sweeps = Sweeps(begin(job, kernel, finish), range(1))
    shared = sweeps.graph.share(kernel)
    total = sweeps.fold([Panel(0, 0)], lambda sites: _call(sweeps, shared, sites[0]))
    return sweeps.graph.deliver(sweeps.graph.call(_finish, finish, total), outputs)


def _each_block(sweeps: Sweeps, kernel: Callable[[Neurons], Any]) -> list[Ref]:
    parts, shared = [], sweeps.graph.share(kernel)

    def leaf(sites: list[Site]) -> Ref:
        parts.append(_call(sweeps, shared, sites[0]))
        return sweeps.graph.call(_done, parts[-1])

    sweeps.fold([Panel(0, 0)], leaf)
    return parts


def _in_order(job: Job, arrays: dict[str, Any], numbers: Ints) -> dict[str, Any]:
    """Sort arrays whose last axis holds the columns with these numbers."""
    if np.all(np.diff(numbers) > 0):
        return arrays
    take = da.take if job.lazy else np.take
    return {name: take(array, np.argsort(numbers), axis=-1) for name, array in arrays.items()}


def _call(sweeps: Sweeps, kernel: Ref, site: Site) -> Ref:
    recipe = sweeps.recipe(0, 0, site.column)
    return sweeps.multiply(_apply, kernel, site.read(), recipe, sweeps.complaint(0))


def _apply(
    kernel: Callable[[Neurons], Any], raw: Floats, recipe: Recipe, complain: Complaint
) -> Any:
    values, numbers = raw[0, 0], listed(recipe.columns.indices)
    if (infinite := np.isinf(values)).any():
        row, column = np.argwhere(infinite)[0]
        raise complain(0, listed(recipe.rows)[row], numbers[column])
    if values.dtype == np.float64:
        check_neurons(values)
    return kernel(Neurons(values, numbers, recipe.sorting.populations))


def _unchanged(block: Neurons) -> Neurons:
    return block


def _prepare(prepare: Callable[[Floats], Any], blocks: Sequence[Neurons], population: int) -> Any:
    members = [(block, block.populations == population) for block in blocks]
    numbers = np.concatenate([block.numbers[mask] for block, mask in members])
    values = np.concatenate([block.values[:, mask] for block, mask in members], axis=1)
    return prepare(values[:, np.argsort(numbers)])


def _finish(finish: Callable[[Any], Mapping[str, Array]], total: Any) -> Mapping[str, Array]:
    return finish(total)


def _done(part: object) -> int:
    return 0
