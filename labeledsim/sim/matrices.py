"""Whole stimulus × stimulus matrices."""

from typing import Unpack

import numpy as np
import xarray as xr

from labeledsim.engine.run import gram_matrices
from labeledsim.model.comparison import describe
from labeledsim.model.options import Options, documents, with_defaults
from labeledsim.model.residuals import MARK
from labeledsim.model.results import Field, labelled, outputs
from labeledsim.model.roles import TRIAL
from labeledsim.model.sides import N_NEURONS


@documents(Options)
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
    comparison = describe(x, None, with_defaults(options, Options), "gram")
    # A later join may leave stimuli that differ little, and float32 would have lost that.
    job = comparison.job.in_float64()
    n_trials = job.sources[0].n_trials if job.sources else x.attrs.get("n_trials", 1)
    own, rows = comparison.batch + comparison.x, comparison.rows
    whole = own + rows + rows.beside(rows.names)
    fields = {"gram": Field(whole), N_NEURONS: Field(own, np.int64)}
    arrays = gram_matrices(job, outputs(fields, whole))
    result = labelled(arrays, fields, whole, {}).set_coords(N_NEURONS)
    attrs = {"estimator": "gram", "n_trials": n_trials} | (
        {MARK: TRIAL} if job.pooled_trials else {}
    )
    return result["gram"].assign_attrs(attrs | comparison.attrs)
