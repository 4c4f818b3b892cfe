"""Read Gram matrices that were computed before, in place of the data."""

from typing import Any

import dask.array as da
import numpy as np

from labeledsim.engine.blocks.source import Complaint, StoredGram
from labeledsim.engine.graph import Graph, Ref
from labeledsim.engine.job import Job
from labeledsim.kernels.blocks.centring import cover_rows, recentre_gram
from labeledsim.kernels.blocks.pooled import recentre_runs
from labeledsim.kernels.products.product import Scatter
from labeledsim.kernels.terms.stimulus_side import Gram, Grams
from labeledsim.kernels.types import Center, Floats, Ints, Mask


def rows_present(graph: Graph, side: StoredGram, batch: range) -> Ref:
    """Say which rows the stored matrices have; the others were dropped when they were made."""
    return graph.call(_rows_present, _whole(graph, side.array), *_selection(side, batch))


def grams(graph: Graph, job: Job, side: StoredGram, batch: range, keep: Ref) -> Ref:
    arrays = _whole(graph, side.array), _whole(graph, side.n_neurons)
    centring = job.center, job.pooled_trials
    return graph.call(_restrict, *arrays, *_selection(side, batch), keep, *centring, side.complain)


def _whole(graph: Graph, array: Any) -> Ref:
    if isinstance(array, da.Array):
        return graph.chunk(array.rechunk(-1), [0] * array.ndim, None)
    return array


def _selection(side: StoredGram, batch: range) -> tuple[Ints, Ints, Ints]:
    return side.batch[batch.start : batch.stop], side.rows, side.columns


def _rows_present(array: Floats, batch: Ints, rows: Ints, columns: Ints) -> Mask:
    return np.asarray(np.isfinite(array[:, :, rows, columns][batch]).all(axis=1))


def _restrict(
    array: Floats,
    n_neurons: Ints,
    batch: Ints,
    rows: Ints,
    columns: Ints,
    keep: Mask | None,
    center: Center,
    pooled_trials: int,
    complain: Complaint,
) -> Grams:
    keep = np.ones((len(batch), len(rows)), bool) if keep is None else keep
    restricted = {}
    for population in range(array.shape[1]):
        gram = array[:, population][np.ix_(batch, rows, columns)][None].astype(float, copy=False)
        cover_rows(gram, keep)
        cover_rows(gram.mT, keep)
        if not np.isfinite(gram).all():
            gaps = (~np.isfinite(gram[0])).sum(axis=-1)
            at, row = np.unravel_index(gaps.argmax(), gaps.shape)
            raise complain(int(batch[at]), int(rows[row]), population)
        if pooled_trials:
            recentre_runs(gram, keep, pooled_trials)
        elif center == "stimulus":
            recentre_gram(gram, keep)
        gram[:, ~keep] = gram.mT[:, ~keep] = 0
        restricted[population] = Gram(Scatter(gram), n_neurons[batch, population])
    return restricted
