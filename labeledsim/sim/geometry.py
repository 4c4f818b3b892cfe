"""Distances between stimuli, and measures that compare two populations' geometry.

Every function here is lazy if an input is a Dask array, and raises ``MemoryError`` at once if the
matrices that it needs do not fit.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, get_args

import xarray as xr

from labeledsim.engine import Job, Wanted
from labeledsim.kernels.matrices import geometry
from labeledsim.kernels.matrices.dissimilarities import BY_RANK, Method, Metric
from labeledsim.model.comparison import Comparison, describe
from labeledsim.model.corrections import describe_crossvalidated
from labeledsim.model.options import (
    OF_THE_NEURON_CORRECTION,
    Options,
    PairOptions,
    check_choice,
    documents,
    refuse_unused,
    with_defaults,
)
from labeledsim.model.results import Field
from labeledsim.model.sides import RDM, is_rdm
from labeledsim.sim.evaluate import evaluate, evaluate_all, evaluate_matrices
from labeledsim.sim.forms import either_forms, gram_forms
from labeledsim.sim.per_group import per_group


@documents(Options)
@per_group
def rdm(x: xr.DataArray, metric: Metric = "euclidean", **options: Unpack[Options]) -> xr.DataArray:
    """Return the dissimilarity of each pair of stimuli, over ``stimulus, stimulus_other``.

    Lazy if ``x`` is. The metric decides the centring. Stimuli that ``missing`` drops are NaN. The
    result can stand for ``x`` in ``rsa``, ``cka`` and ``contrast``.

    Parameters
    ----------
    metric : {"euclidean", "correlation", "crossvalidated"}
        The squared distance divided by the number of neurons; 1 less the correlation across
        neurons; or the first without the bias of trial noise, which needs two repeats and can be
        negative. These are rsatoolbox's "euclidean", "correlation" and "crossnobis".

    Examples
    --------
    >>> ls.from_array([[0, 0], [3, 1]]).sim.rdm().values
    array([[0., 5.],
           [5., 0.]])
    """
    comparison = describe_rdms(
        x, None, metric, with_centring(metric, options, Options, searchlights=True), paired=False
    )
    analysis, rows = partial(geometry.rdm, metric, comparison.job.n_rows), comparison.rows
    variables = {"rdm": Field(rows + rows.beside(rows.names))}
    attrs = {"estimator": RDM}
    return evaluate_matrices(
        xr.DataArray, comparison, analysis, gram_forms(comparison.job), variables, attrs
    )


@documents(Options, PairOptions)
@per_group
def rsa(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    metric: Metric = "euclidean",
    method: Method = "pearson",
    **options: Unpack[PairOptions],
) -> xr.DataArray:
    """Return the similarity of two populations' dissimilarity matrices. Lazy if an input is.

    Either side may be dissimilarities already, from ``ls.from_rdm`` or ``rdm``.

    Parameters
    ----------
    metric : {"euclidean", "correlation", "crossvalidated"}
        As for ``rdm``, for a side that is responses. With "crossvalidated", one without trials is
        taken to have no noise.
    method : str
        How the distances of all pairs of stimuli are compared: "pearson", "spearman" or "cosine";
        "rho_a" or "tau_a", rank correlations that do not favour a model with ties; or
        "whitened_cosine" or "whitened_pearson", which allow for distances that share a stimulus.

    Examples
    --------
    >>> x = ls.from_array([[0], [1], [3]])
    >>> round(x.sim.rsa(x**2, method="spearman").item(), 2)
    1.0
    """
    check_choice("method", method, get_args(Method))
    chosen = with_centring(metric, options, PairOptions, searchlights=True, rdms=True)
    comparison = describe_rdms(x, other, metric, chosen, paired=True)
    attrs = {"estimator": "rsa", "method": method}
    # Given dissimilarities may vary little about a large mean, which the terms would round away.
    if metric != "correlation" and method not in BY_RANK and not any(comparison.job.rdms):
        comparison = replace(comparison, wanted=Wanted())
        return evaluate(
            xr.DataArray, comparison, partial(geometry.euclidean_rsa, method), ("rsa",), attrs
        )
    analysis = partial(geometry.rsa, metrics_of(comparison.job, metric), method)
    forms = gram_forms(comparison.job)
    # In float32, rounding would break the ties that ranks must keep.
    precise = method in BY_RANK
    return evaluate_all(
        xr.DataArray, comparison, analysis, forms, {"rsa": Field()}, attrs, precise=precise
    )


@documents(Options, PairOptions)
@per_group
def procrustes(
    x: xr.DataArray, other: xr.DataArray | None = None, **options: Unpack[PairOptions]
) -> xr.DataArray:
    """Return the angle, in radians, between two populations after the best rotation.

    This is the angular shape distance, arccos(‖XᵀY‖* / (‖X‖ ‖Y‖)), where ‖·‖* sums the singular
    values. It is a metric, from 0 to π/2. Lazy if an input is.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(50, 20, n_shared=5, n_dims=10)
    >>> round(np.degrees(x.sim.procrustes(y).compute().item()).item())
    60
    """
    comparison = describe(x, other, with_defaults(options, PairOptions), paired=True)
    forms = either_forms(comparison.job)._replace(across=len(comparison.job.sides) == 2)
    variables, attrs = {"procrustes": Field()}, {"estimator": "procrustes"}
    return evaluate_matrices(xr.DataArray, comparison, geometry.procrustes, forms, variables, attrs)


def rbf_cka(
    x: xr.DataArray, other: xr.DataArray | None, bandwidth: float, options: Mapping[str, Any]
) -> xr.DataArray:
    if options["correct"] or options["center"] != "stimulus":
        raise ValueError("kernel='rbf' takes neither correct= nor another center=. Leave them out.")
    refuse_unused(options, OF_THE_NEURON_CORRECTION, "'neurons' in correct and a linear kernel")
    if not 0 < bandwidth < float("inf"):
        raise ValueError(
            f"bandwidth is a positive multiple of the median distance; got {bandwidth}."
        )
    comparison = describe(x, other, options, paired=True)
    analysis, forms = partial(geometry.rbf_cka, bandwidth), gram_forms(comparison.job)
    attrs = {"estimator": "cka", "kernel": "rbf", "bandwidth": float(bandwidth)}
    return evaluate_matrices(xr.DataArray, comparison, analysis, forms, {"cka": Field()}, attrs)


def describe_rdms(
    x: xr.DataArray,
    other: xr.DataArray | None,
    metric: Metric,
    options: Mapping[str, Any],
    *,
    paired: bool,
) -> Comparison:
    """Describe a comparison whose Gram matrices give a metric. ``options`` is complete."""
    sides = [x] if other is None else [x, other]
    given = paired and all(map(is_rdm, sides))
    if given and metric not in ("euclidean", *(each.attrs.get("metric") for each in sides)):
        raise ValueError("metric= is for responses, and these are dissimilarities. Leave it out.")
    described = describe_crossvalidated if metric == "crossvalidated" else describe
    comparison = described(x, other, options, paired=paired)
    return comparison if given else replace(comparison, attrs=comparison.attrs | {"metric": metric})


def with_centring(
    metric: Metric, given: Mapping[str, Any], accepted: type, **takes: bool
) -> dict[str, Any]:
    """Do what ``with_defaults`` does, with the centring that a metric implies."""
    check_choice("metric", metric, get_args(Metric))
    center = "neuron" if metric == "correlation" else "stimulus"
    if given.get("center", center) != center:
        raise ValueError(f"metric={metric!r} implies center={center!r}. Leave center out.")
    return with_defaults(given, accepted, **takes) | {"center": center}


def metrics_of(job: Job, metric: Metric) -> tuple[Metric, Metric]:
    """Return each side's metric. Given dissimilarities come back as distances of either sign."""
    ours, theirs = job.rdms
    return "crossvalidated" if ours else metric, "crossvalidated" if theirs else metric
