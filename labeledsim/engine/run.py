"""Carry out a job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from labeledsim.engine.blocks.stream import Shared, Sweeps
from labeledsim.engine.graph import Graph, Outputs, Ref
from labeledsim.engine.job import Job
from labeledsim.engine.keys import fingerprint
from labeledsim.engine.planning.search import choose, is_small
from labeledsim.engine.routes import neuron as by_neuron
from labeledsim.engine.routes import sketch as by_sketch
from labeledsim.engine.routes import stimulus as by_stimulus
from labeledsim.kernels.blocks.magnitudes import check_range
from labeledsim.kernels.blocks.pooled import count_trials
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.terms.stimulus_side import Grams
from labeledsim.kernels.types import Array, Ints, Mask

Measure = Callable[[Terms, Ints], Mapping[str, Array]]
"""Turns the terms and the number of stimuli of some batches into arrays with a batch axis."""

_ROUTES = {
    "stimulus": by_stimulus.stimulus_terms,
    "neuron": by_neuron.neuron_terms,
    "mixed": by_stimulus.mixed_terms,
}


def measure(job: Job, formulas: Measure, outputs: Outputs) -> dict[str, Any]:
    """Stream the terms and apply ``formulas`` to them."""

    def evaluate(sweeps: Sweeps) -> Ref:
        terms = (by_sketch.sketch_terms if job.probes else _ROUTES[sweeps.schedule.basis])(sweeps)
        # Named apart, so that different measures of one job share the terms.
        key = sweeps.graph.key_after("measure", terms, formulas)
        rows = sweeps.keep, job.n_rows, job.pooled_trials
        return sweeps.graph.call(_evaluate, formulas, terms, *rows, key=key)

    return over_batches(job, evaluate, outputs)


def gram_matrices(job: Job, outputs: Outputs) -> dict[str, Any]:
    """Return ``gram`` (batch, population, row, row), NaN in dropped rows, and ``n_neurons``."""

    def evaluate(sweeps: Sweeps) -> Ref:
        return sweeps.graph.call(_stack, by_stimulus.grams(sweeps)[0], sweeps.keep)

    return over_batches(job, evaluate, outputs)


def begin(job: Job, *details: object) -> Shared:
    """Plan a job and start its graph, whose keys depend on the job and the ``details``."""
    token = fingerprint(job, details) if job.lazy else "eager"
    job = job.snapshot() if job.lazy else job
    graph = Graph(token, job.resources.threads, lazy=job.lazy, immediate=is_small(job))
    return Shared(graph, choose(job))


def over_batches(
    job: Job, evaluate: Callable[[Sweeps], Ref], outputs: Outputs, *details: object
) -> dict[str, Any]:
    """Add what ``evaluate`` returns for each span of batches to one graph, and join it up."""
    shared = begin(job, *details)
    graph = shared.graph
    parts = [evaluate(Sweeps(shared, batch)) for batch in shared.schedule.batches]
    if len(parts) > 1:
        parts = [graph.call(_join, parts, key=graph.key_after("join", parts[0]))]
    return graph.deliver(parts[0], outputs)


def _evaluate(
    formulas: Measure, terms: Terms, keep: Mask | None, n_rows: int, pooled_trials: int
) -> Mapping[str, Array]:
    keep = np.ones((terms.cross.shape[1], n_rows), bool) if keep is None else keep
    if pooled_trials:
        terms = replace(terms, counts=count_trials(keep, pooled_trials))
    return formulas(terms, keep.sum(axis=1))


def _stack(grams: Grams, keep: Mask | None) -> dict[str, Array]:
    ordered = [grams[population] for population in range(len(grams))]
    gram = np.stack([each.scatter.matrix[0] for each in ordered], axis=1, dtype=np.float64)
    check_range(np.linalg.trace(gram))
    if keep is not None:
        batch, row = np.nonzero(~keep)
        gram[batch, :, row] = gram[batch, :, :, row] = np.nan
    return {"gram": gram, "n_neurons": np.stack([each.n_neurons for each in ordered], axis=1)}


def _join(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
