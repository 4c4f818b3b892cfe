"""Run an analysis that needs whole small matrices, on each population or each pair of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from labeledsim.engine.blocks.stream import Site, Sweeps
from labeledsim.engine.blocks.tracks import listed
from labeledsim.engine.graph import Outputs, Ref
from labeledsim.engine.job import Job
from labeledsim.engine.routes import stimulus as by_stimulus
from labeledsim.engine.run import over_batches
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.matrices import populations
from labeledsim.kernels.matrices.populations import Population, UndefinedError
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.types import Array, Floats, Ints, Mask, Segments

Analysis = Callable[[Population, Population], Mapping[str, Any]]
"""Takes a pair of populations or, if the goal is "own", one population twice."""
Level = Literal["x", "other", "pair"]
Populations = Callable[[int, Ints], list[Population]]
"""Returns one side's populations, given a batch and its rows in use."""


class Slot(NamedTuple):
    """Whom a result of an analysis belongs to, and its shape."""

    level: Level
    shape: tuple[int, ...]
    dtype: DTypeLike


def analyse(
    job: Job, analysis: Analysis, slots: Mapping[str, Slot], outputs: Outputs, folds: Ints | None
) -> dict[str, Any]:
    """Apply ``analysis``; what is undefined stays NaN, with the reason in ``status``.

    ``folds`` numbers the first side's rows, if ``job.whole`` asks for more than one.
    """
    fill = job.on_device(partial(_fill, analysis, slots, job.goal == "pairs", job.n_rows))

    def evaluate(sweeps: Sweeps) -> Ref:
        sides = _moments(sweeps, folds) if sweeps.schedule.basis == "neuron" else _matrices(sweeps)
        return sweeps.graph.call(fill, sides, len(sweeps.batch), sweeps.keep)

    return over_batches(job, evaluate, outputs, analysis, folds)


def _matrices(sweeps: Sweeps) -> list[Ref]:
    sides = {
        side: sweeps.graph.nested(partial, populations.from_grams, grams)
        for side, grams in by_stimulus.grams(sweeps).items()
    }
    for side in sweeps.schedule.narrow:
        block, numbers = (
            by_stimulus.whole_block(sweeps, side),
            listed(sweeps.recipe(side, 0, 0).sorted_columns),
        )
        sides[side] = sweeps.graph.nested(partial, populations.from_block, block, numbers)
    return [sides[side] for side in sorted(sides)]


def _moments(sweeps: Sweeps, folds: Ints | None) -> list[Ref]:
    assert sweeps.job.whole is not None
    count = sweeps.job.whole.folds

    def leaf(sites: list[Site]) -> Ref:
        rows = sweeps.recipe(*sites[0][:3]).rows
        ours = None if folds is None else folds[rows]
        blocks = list(map(sweeps.block, sites))
        visits, add = sweeps.recipe(*sites[0][:3]).visits, sweeps.job.on_device(_add_moments)
        return sweeps.multiply(add, blocks, ours, count, sweeps.keep, visits)

    total, sides, offset = sweeps.fold(sweeps.schedule.panels, leaf), [], 0
    for side in sweeps.schedule.lanes:
        segments = sweeps.recipe(side, 0, 0).sorting.segments
        sides.append(sweeps.graph.nested(partial, _from_moments, total, side, segments, offset))
        offset += sweeps.job.sides[side].shape[2]
    return sides


def _add_moments(
    blocks: Sequence[Block], folds: Ints | None, count: int, keep: Mask | None, visits: slice
) -> dict[Any, Any]:
    kept = np.ones(blocks[0].values.shape[1:3], bool) if keep is None else keep[:, visits]
    moments = populations.moments([block.values[0] for block in blocks], kept, folds, count)
    return {"moments": moments, **{side: block.census for side, block in enumerate(blocks)}}


def _from_moments(
    total: Mapping[Any, Any], side: int, segments: Segments, offset: int, batch: int, rows: Ints
) -> list[Population]:
    moments: Floats = total["moments"][:, batch]
    return populations.from_moments(moments, total[side].usable[batch], segments, offset, rows)


def _fill(
    analysis: Analysis,
    slots: Mapping[str, Slot],
    paired: bool,
    n_rows: int,
    sides: Sequence[Populations],
    n_batch: int,
    keep: Mask | None,
) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for batch in range(n_batch):
        rows = np.arange(n_rows) if keep is None else np.flatnonzero(keep[batch])
        ours, *rest = (side(batch, rows) for side in sides)
        theirs = rest[0] if rest else ours
        sizes = {
            "x": (len(ours),),
            "other": (len(theirs),),
            "pair": (len(ours), len(theirs) if paired else 1),
        }
        found = found or {
            name: np.full((n_batch, *sizes[level], *shape), _blank(dtype), dtype)
            for name, (level, shape, dtype) in slots.items()
        }
        for x, y in product(ours, theirs) if paired else zip(ours, ours, strict=True):
            places = {"x": (x.number,), "other": (y.number,), "pair": (x.number, y.number * paired)}
            for name, value in {"n_stimuli": len(rows), **_attempt(analysis, x, y)}.items():
                if name in slots:
                    found[name][batch, *places[slots[name].level]] = _shaped(value, slots[name])
    return found


def _shaped(value: Any, slot: Slot) -> Any:
    """Unflatten the stimuli, where several dims are compared along."""
    return np.reshape(value, slot.shape) if np.ndim(value) else value


def _blank(dtype: DTypeLike) -> float:
    return np.nan if np.dtype(dtype).kind == "f" else 0


def _attempt(analysis: Analysis, x: Population, y: Population) -> Mapping[str, Any]:
    try:
        x.check("x")
        y.check("other")
        return {"status": OK, **analysis(x, y)}
    except UndefinedError as error:
        return {"status": str(error)}
