"""Carry out a job: plan it, stream it, and finish it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.base import is_dask_collection
from dask.utils import format_bytes

from labeledsim.engine.blocks.stream import Shared, Stream
from labeledsim.engine.graph import Graph, Outputs
from labeledsim.engine.job import Job
from labeledsim.engine.keys import fingerprint
from labeledsim.engine.planning.costs import estimate
from labeledsim.engine.planning.route import Route
from labeledsim.engine.planning.search import choose
from labeledsim.kernels.types import Array, Mask

Finish = Callable[[Any, Mask], Mapping[str, Array]]
"""Turns what a route has gathered, and which (batch, row) are in use, into arrays by batch."""


def run(job: Job, routes: Sequence[Route], finish: Finish, outputs: Outputs) -> dict[str, Any]:
    """Return the ``outputs`` by the best of some routes: lazily, if the job is lazy."""
    route, shared = begin(job, routes)
    graph, parts, names = shared.graph, [], list(outputs)
    token = fingerprint(finish, names) if job.lazy else None
    for batch in shared.schedule.batches:
        stream = Stream(shared, batch)
        gathered = route.build(stream)
        # Named apart, so that different results of one job share all that comes before.
        key = graph.key_after("finish", gathered, token)
        parts.append(graph.call(_finish, finish, gathered, stream.keep, names, key=key))
    if len(parts) > 1:
        parts = [graph.call(_join, parts, key=graph.key_after("join", parts[0]))]
    return graph.deliver(parts, outputs)


def begin(job: Job, routes: Sequence[Route], *details: object) -> tuple[Route, Shared]:
    """Plan a job and start its graph, whose keys depend on the job, the route and ``details``."""
    token = "eager"
    if job.lazy:
        token = fingerprint(job, details)
        job = replace(job, sides=tuple(side.snapshot() for side in job.sides))
    route, schedule = choose(job, routes)
    if job.lazy:
        spans = [(each.outer, each.inner, each.kept) for each in schedule.blockings.values()]
        # A persisted copy of a store has the store's name, but tasks cannot read it themselves.
        layout = repr((schedule.batches, spans, schedule.rounds, schedule.readable))
        token = fingerprint(token, route.build, route.access, layout)
    graph = Graph(token, job.resources.threads, lazy=job.lazy, small=route.small, device=job.device)
    return route, Shared(graph, schedule)


def combine(
    function: Callable[[list[Array]], Mapping[str, Array]],
    arrays: Sequence[Any],
    outputs: Outputs,
) -> dict[str, Any]:
    """Return the ``outputs`` of a function of some jobs' small results: lazily, if any is lazy."""
    lazy = any(map(is_dask_collection, arrays))
    graph = Graph(fingerprint(function, arrays) if lazy else "eager", 1, lazy=lazy, small=True)
    return graph.deliver([graph.call(function, list(map(graph.in_one_chunk, arrays)))], outputs)


def _finish(finish: Finish, gathered: Any, keep: Mask, names: Sequence[str]) -> dict[str, Array]:
    found = finish(gathered, keep)
    return {name: found[name] for name in names}


def _join(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class Plan:
    """What a comparison would do.

    Attributes
    ----------
    route : {"stimulus", "neuron", "mixed", "tiled", "sketch", "searchlights"}
        The side on which Gram matrices are formed, "tiled" if they are formed in parts, or
        "sketch" if only their products with random probes are.
    passes : int
        How often the most-read chunk is read.
    flops : int
        Floating-point operations in the products, counting two for a multiply-add.
    peak_memory : int
        Bytes that one process needs, beyond the interpreter and any input already in memory.
    """

    route: str
    passes: int
    flops: int
    peak_memory: int

    def __repr__(self) -> str:
        return (
            f"<Plan: {self.route} route, {self.passes} pass{'es' * (self.passes != 1)}, "
            f"{self.flops:.2g} flops, peak memory {format_bytes(self.peak_memory)}>"
        )


def describe_plan(job: Job, routes: Sequence[Route]) -> Plan:
    route, schedule = choose(job, routes)
    cost, name = estimate(route, schedule), "tiled" if schedule.tiled else route.name
    # The pass that finds the halves is the same for every schedule, so costs leave it out.
    passes = (count + job.sources[side].hides_trials for side, count in cost.passes.items())
    return Plan(name, max(passes, default=1), 2 * route.multiply_adds, cost.peak_memory)
