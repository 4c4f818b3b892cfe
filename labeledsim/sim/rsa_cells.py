"""Plan the cells and the noise ceilings of a contrast of RSA."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import xarray as xr

from labeledsim.engine import Form, Job, analyse, matrices_route
from labeledsim.kernels.matrices.dissimilarities import Method, Metric
from labeledsim.model.comparison import Comparison
from labeledsim.model.intervals import in_blocks
from labeledsim.model.labelling import Labelling, numbered
from labeledsim.model.results import Field, labelled
from labeledsim.model.subjects import Subjects
from labeledsim.sim.cells import CEILINGS, CellJob
from labeledsim.sim.geometry import describe_rdms, metrics_of

_MATRICES_EACH = 5
"""Of a population: its dissimilarities, prepared, scaled, square, and summed by row."""


def describe_rsa(
    metric: Metric,
    method: Method,
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    block: Hashable | None,
) -> Comparison:
    """Describe the comparison. The stimuli are a sample unless ``correct`` is empty."""
    from labeledsim.kernels.matrices.rsa_contrasts import FEWEST_STIMULI  # SciPy is slow to load.

    comparison = describe_rdms(x, other, metric, options, paired=True)
    sampled = options["correct"] != ()
    if sampled and (count := comparison.job.n_rows) < FEWEST_STIMULI:
        raise ValueError(
            f"Errors over stimuli need at least {FEWEST_STIMULI}; there are {count}. For errors "
            "over subjects alone, pass subject= and correct=False."
        )
    attrs = {"method": method, "correct": "stimuli" if sampled else "none"}
    # In float32, rounding would break ties, and swamp what leaving out one stimulus does.
    comparison = replace(
        comparison, job=comparison.job.in_float64(), attrs=comparison.attrs | attrs
    )
    return in_blocks(comparison, block, sampled)


def plan_rsa(
    metric: Metric,
    method: Method,
    block: Hashable | None,
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
) -> CellJob:
    from labeledsim.kernels.matrices.rsa_contrasts import cells

    job = describe_rsa(metric, method, x, other, options, block).job
    bundles = None if options["correct"] == () else job.row_bundles
    analysis, form = partial(cells, metrics_of(job, metric), method, bundles), _form(job)
    return CellJob(job, [matrices_route(job, form)], partial(analyse, job, form, analysis))


def rsa_ceilings(
    metric: Metric, method: Method, subjects: Subjects, whole: Comparison
) -> xr.Dataset:
    """Return the ceilings, over the stimuli that all subjects and models have."""
    from labeledsim.kernels.matrices.rsa_contrasts import ceilings

    job = whole.job
    if job.missing != "drop_stimuli" and not job.padded_rows:  # The models then make no difference.
        job = replace(job, sides=job.sides[:1], paired=False)
    table = subjects.lay_out(xr.DataArray(numbered(whole.x.sizes), whole.x.coords.coords))
    table = table.transpose(..., subjects.table.dims[-1])
    dims = whole.batch + Labelling.of(table, table.dims[:-1])
    listed = table.values.reshape(-1, table.shape[-1])
    analysis = partial(ceilings, metrics_of(job, metric)[0], method, listed)
    run = partial(analyse, job, _form(job), analysis)
    return labelled(xr.Dataset, run, dict.fromkeys(CEILINGS, Field(dims)), dims, {})


def _form(job: Job) -> Form:
    ours, theirs = job.n_populations[0], job.n_populations[-1]
    matrices = job.n_rows**2 * (_MATRICES_EACH * (ours + theirs) + 3)
    return Form(workspace=8 * (matrices + 6 * job.n_rows * ours * theirs))
