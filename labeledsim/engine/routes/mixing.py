"""Give each neuron a result that depends on all of its population, as whitening does.

Populations that fit in a block take one pass. Otherwise a first pass adds up small matrices over
the blocks, and a second applies what follows from them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from labeledsim.engine.blocks.prepare import Neurons
from labeledsim.engine.blocks.schedule import Access
from labeledsim.engine.blocks.stream import Stream
from labeledsim.engine.graph import Outputs
from labeledsim.engine.planning.route import Workspace
from labeledsim.engine.routes.neuronwise import (
    Neuronwise,
    map_blocks,
    neuronwise_route,
    sum_blocks,
)
from labeledsim.engine.run import begin
from labeledsim.kernels.types import Array

_LARGEST_BLOCK = 2**23
"""Beyond so many values, a population would make too large a task, and chunk of the result."""


class Mixing(NamedTuple):
    """The same analysis in two forms."""

    whole: Callable[[Neurons], Mapping[str, Array]]
    """Takes a block of whole populations."""
    gather: Callable[[Neurons], Any]
    """Takes any block. Its results add up, key by key, to the job's ``summed_bytes``."""
    solve: Callable[[Any], Any]
    apply: Callable[[Neurons, Any], Mapping[str, Array]]
    """Takes any block, and what ``solve`` made of the sum."""
    square_copies: int
    """How many matrices it needs at once, of neurons × neurons or rows × rows if that is less."""


def mix_neurons(needs: Neuronwise, mixing: Mixing, outputs: Outputs) -> dict[str, Any]:
    """Return arrays whose last axis is the columns, as ``map_neurons`` does."""
    job, rows = needs.job, needs.job.n_rows
    widest, square = int(job.sources[0].population_sizes.max()), 8 * mixing.square_copies
    one_pass = replace(
        neuronwise_route(needs._replace(summed_bytes=0)),
        access=Access(by_population=(0,), whole_populations=True),
        workspace=lambda schedule: Workspace(square * job.rank**2 * schedule.concurrent),
    )
    # A block should hold more values than the matrices that it adds to.
    longer = max(needs.block_values, min(_LARGEST_BLOCK, 2 * rows**2))
    two_passes = replace(
        neuronwise_route(needs._replace(block_values=longer, held_bytes=square * rows**2)),
        access=Access(reread=(0,)),
    )
    first, second = one_pass, two_passes
    if widest > max(rows, _LARGEST_BLOCK // rows):
        first, second = second, first
    # The planner turns to the second only if the first does not fit.
    route, shared = begin(job, [first, replace(second, multiply_adds=2**62)], mixing, list(outputs))
    stream = Stream(shared, range(1))
    if route.access.whole_populations:
        return map_blocks(stream, mixing.whole, outputs)
    solved = stream.graph.call(mixing.solve, sum_blocks(mixing.gather, stream))
    stream.wait_for(solved)
    return map_blocks(stream, mixing.apply, outputs, solved)
