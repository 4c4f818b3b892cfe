"""The ways to reduce a stack of searchlights to its results, and what each costs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labeledsim.engine.graph import add
from labeledsim.engine.job import Job, Sides
from labeledsim.engine.routes import stimulus
from labeledsim.engine.routes.matrices import Analysis, by_batch, populations_of
from labeledsim.engine.routes.terms import (
    Measure,
    Wanted,
    apply_formulas,
    breakdown_of,
    needs_one_tile,
)
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.matrices.populations import from_grams
from labeledsim.kernels.terms import mixed
from labeledsim.kernels.terms.gram_matrices import diagonal_breakdown, matrices, multiply
from labeledsim.kernels.terms.influence import rescaled
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.terms.stacks import Region, Stack, with_filler
from labeledsim.kernels.types import Array, Mask

Results = Mapping[str, Array]
_Evaluate = Callable[[Terms, Mask], Results]


class Reduction(NamedTuple):
    begin: Callable[[Region, Any, Mask], Callable[[Stack], Results]]
    """Takes a region, the other side and the rows in use. Returns what reduces each stack."""
    values: int
    """How many it works on for each group, besides the group's responses."""
    multiply_adds: int
    wanted: Wanted | None = None
    held: Sides = ()
    finish_other: Callable[[Any], Any] | None = None
    """Readies the other side once for all regions. It must find the breakdown of a held one."""
    other_bytes: int = 0
    """What a task holds for the other side, besides that side itself."""
    bytes_a_value: int = 48
    """Of a stack: its products, in float64, and the arrays in which they are reduced."""


def to_terms(job: Job, wanted: Wanted | None, formulas: Measure) -> list[Reduction]:
    """Return the ways to apply some formulas to each searchlight's terms."""
    x, evaluate = job.sources[0], partial(apply_formulas, formulas, job.pooled_trials)
    additive = not (needs_one_tile(wanted) or x.crossvalidated or job.center == "neuron")
    if additive and x.population_sizes.max() <= 2 * job.n_rows:
        can_hold = 1 in job.sources and not job.sources[1].crossvalidated
        return [_neuron_side(job, wanted, evaluate, held) for held in [(), (1,)][: 1 + can_hold]]
    return [_stimulus_side(job, wanted, evaluate)]


def to_analysis(job: Job, analysis: Analysis) -> Reduction:
    """Return the way to apply an analysis to each searchlight's Gram matrix."""
    begin, derived = partial(_analysed, analysis), _matrix_bytes(job)
    return Reduction(begin, job.n_rows**2, _gram_work(job), other_bytes=derived)


def _neuron_side(job: Job, wanted: Wanted | None, evaluate: _Evaluate, held: Sides) -> Reduction:
    x, other, p = job.sources[0], job.sides[-1], job.n_rows
    work = p * x.entries_within * x.depth**2 // 2
    if held:
        y = job.sources[1]
        work += p * (x.shape[2] * x.depth * y.shape[2] * y.depth + y.entries_within // 2)
    elif job.paired:
        work += p * p * (x.shape[2] * x.depth * other.n_populations + other.shape[2] // 2)
    values = (int(x.population_sizes.max()) * x.depth) ** 2 + 3 * _result_values(job, wanted)
    begin = partial(_by_neuron, evaluate, wanted)
    finish = partial(_for_neurons, wanted, x.product_dtype)
    other_bytes = 0 if held else _matrix_bytes(job)
    return Reduction(begin, values, work, wanted, held, finish, other_bytes, bytes_a_value=16)


def _stimulus_side(job: Job, wanted: Wanted | None, evaluate: _Evaluate) -> Reduction:
    # If the other side's neurons are a sample, each group's matrix is applied to them.
    held = tuple(at for at in wanted.neurons if at) if wanted and wanted.influence else ()
    begin = partial(_by_gram, evaluate, stimulus.Reducer.of(job, wanted))
    values = job.n_rows**2 * job.sources[0].depth + _result_values(job, wanted)
    finish = partial(_with_grams, wanted) if held else None
    return Reduction(begin, values, _gram_work(job), wanted, held, finish, _matrix_bytes(job))


def _result_values(job: Job, wanted: Wanted | None) -> int:
    """Count the numbers in one group's terms, and in the formulas on them."""
    n_others, width = job.paired * job.n_populations[-1], int(job.sources[0].population_sizes.max())
    values = 10 * n_others + width * bool(wanted and wanted.neurons)
    if wanted and wanted.influence:
        sampled = sum(job.sources[at].shape[2] for at in wanted.neurons if at)
        values += 5 * ((job.n_rows + width) * (1 + n_others) + sampled)
    return values


def _matrix_bytes(job: Job) -> int:
    return 16 * job.n_rows**2 * job.paired * job.n_populations[-1]


def _gram_work(job: Job) -> int:
    x = job.sources[0]
    return job.n_rows**2 * x.depth * int(x.population_sizes.sum()) // 2


def _for_neurons(wanted: Wanted | None, dtype: np.dtype[Any], gathered: Mapping[Any, Any]) -> Any:
    """Return the other side, ready to apply to neurons of ``dtype``, with its own sums."""
    if isinstance(form := gathered[1], Block):
        breakdown = breakdown_of([form], wanted, {1: len(form.segments)})
        return {1: form, "own": mixed.narrow_terms(form), "breakdown": breakdown}
    breakdown = add(gathered.get("breakdown", {}), {1: diagonal_breakdown(form)} if wanted else {})
    scaled = [rescaled(each, dtype) for each in matrices(form)]
    return {1: scaled, "own": mixed.wide_terms(form), "breakdown": breakdown}


def _with_grams(wanted: Wanted | None, gathered: Mapping[Any, Any]) -> Any:
    """Return the Gram matrices of a held side, beside its block."""
    block = gathered[1]
    return {1: multiply(block), "block": block, "breakdown": breakdown_of([block], wanted, {})}


def _by_neuron(
    evaluate: _Evaluate, wanted: Wanted | None, region: Region, other: Any, keep: Mask
) -> Callable[[Stack], Results]:
    """Only a group's sums with itself need a product. The rest add up over its neurons."""
    shares = with_filler(mixed.neuron_shares(region.block, other[1]), -2) if other else None

    def reduce(stack: Stack) -> Results:
        own = stack.own_terms()
        if shares is None:
            terms = Terms((own,), np.empty((3, *own.total.shape, 0)))
        else:
            terms = Terms((own, other["own"]), shares.take(stack.columns, -2).sum(-2))
        if wanted:
            ours = {0: stack.breakdown(neurons=0 in wanted.neurons)}
            terms = terms.with_breakdown(ours | (other["breakdown"] if other else {}))
        return evaluate(terms, keep)

    return reduce


def _by_gram(
    evaluate: _Evaluate, reducer: stimulus.Reducer, region: Region, other: Any, keep: Mask
) -> Callable[[Stack], Results]:
    wanted = reducer.wanted

    def reduce(stack: Stack) -> Results:
        blocks = [stack.as_populations] if wanted and 0 in wanted.neurons else []
        total = add({0: stack.grams(), "breakdown": breakdown_of(blocks, wanted, {})}, other or {})
        blocks += [total["block"]] if "block" in total else []
        return evaluate(reducer.at_once(total, blocks, keep), keep)

    return reduce


def _analysed(
    analysis: Analysis, region: Region, other: Any, keep: Mask
) -> Callable[[Stack], Results]:
    rows = list(map(np.flatnonzero, keep))
    theirs = [other and populations_of(other, 1, *each) for each in enumerate(rows)]

    def reduce(stack: Stack) -> Results:
        grams = stack.grams()

        def one(batch: int) -> Results:
            ours = from_grams(grams, batch, rows[batch])
            return analysis(ours, theirs[batch] or ours)

        return by_batch(one, len(keep))

    return reduce
