"""Whole stimulus × stimulus matrices."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

import numpy as np
import xarray as xr

from labeledsim.engine import Form, analyse
from labeledsim.kernels.blocks.magnitudes import check_range
from labeledsim.kernels.matrices.populations import Representation
from labeledsim.kernels.types import Array
from labeledsim.model.comparison import describe
from labeledsim.model.options import Options, documents, with_defaults
from labeledsim.model.residuals import MARK
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL
from labeledsim.model.sides import N_NEURONS
from labeledsim.sim.evaluate import label
from labeledsim.sim.per_group import per_group


@documents(Options)
@per_group
def gram(x: xr.DataArray, **options: Unpack[Options]) -> xr.DataArray:
    """Return the Gram matrix XXᵀ of the centred responses, over ``stimulus, stimulus_other``.

    It can be saved, and passed to any measure in place of the responses, so that a large model is
    read only once. Lazy if ``x`` is. Raises ``MemoryError`` at once if the matrices do not fit.
    It is always multiplied in float64. Stimuli that ``missing`` drops are NaN.

    Examples
    --------
    >>> x = ls.from_array([[1, 0], [-1, 0]])
    >>> x.sim.gram().values
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    comparison = describe(x, None, with_defaults(options, Options), paired=False)
    # A later join may leave stimuli that differ little, and float32 would have lost that.
    job, rows = comparison.job.in_float64(), comparison.rows
    n_trials = job.sources[0].n_trials if job.sources else x.attrs.get("n_trials", 1)
    attrs = {"estimator": "gram", "n_trials": n_trials} | (
        {MARK: TRIAL} if job.pooled_trials else {}
    )
    fields = {"gram": Field(rows + rows.beside(rows.names)), N_NEURONS: Field(dtype=np.int64)}
    run = partial(analyse, job, Form(), partial(_stacked, job.n_rows))
    result = label(xr.Dataset, comparison, run, fields, attrs)
    return result.set_coords(N_NEURONS)["gram"].assign_attrs(result.attrs)


def _stacked(n_rows: int, populations: Sequence[Representation], _: object) -> dict[str, Array]:
    grams = np.full((len(populations), n_rows, n_rows), np.nan)
    for matrix, x in zip(grams, populations, strict=True):
        check_range(np.trace(x.gram))
        matrix[np.ix_(x.rows, x.rows) if len(x.rows) < n_rows else ...] = x.gram
    return {"gram": grams, N_NEURONS: np.array([x.n_neurons for x in populations])}
