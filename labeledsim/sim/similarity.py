"""Participation ratio, ENSD, CKA and distance.

K = XXᵀ and L = YYᵀ are the Gram matrices of the two centred sides. Every function here is lazy if
an input is a Dask array, and otherwise computes at once. It reads the data once where memory
allows; ``plan`` gives the passes and the peak memory. A group with no neurons or no variance gets
NaN, for the reason that ``compare`` gives in ``status``. Values that ``correct`` adjusts are
not clipped, so that they can be averaged.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from math import inf
from typing import Any, Literal, Unpack

import numpy as np
import xarray as xr

from labeledsim.engine import Form, Measure, Plan
from labeledsim.kernels.matrices.matched import matched
from labeledsim.kernels.matrices.terms import BYTES_PER_DRAW, stack_bytes
from labeledsim.kernels.measures import formulas as measures
from labeledsim.kernels.measures import sketch_errors as errors
from labeledsim.model.comparison import Comparison, describe
from labeledsim.model.corrections import describe_corrected
from labeledsim.model.intervals import describe_intervals
from labeledsim.model.options import (
    ALL_OF_A_PAIR,
    ALL_OF_ONE,
    ONE_OF_MANY,
    CorrectedOptions,
    CorrectedPairOptions,
    Options,
    PairOptions,
    check_choice,
    documents,
    refuse_unused,
    whole_number,
    with_defaults,
)
from labeledsim.model.probes import describe_probed
from labeledsim.model.results import Field
from labeledsim.model.roles import DRAW
from labeledsim.sim.evaluate import evaluate, evaluate_matrices, plan_evaluation
from labeledsim.sim.forms import widest
from labeledsim.sim.geometry import rbf_cka
from labeledsim.sim.limits import MOST_DRAWS
from labeledsim.sim.per_group import per_group

_COMPARED: tuple[str, ...] = (
    *("ensd", "cka", "distance", "tau", "pr", "pr_other", "upper_bound", "chance"),
    *("n_stimuli", "n_neurons", "n_neurons_other"),
)
_WITH_INTERVALS = "cka", "ensd", "distance", "pr", "pr_other"


@documents(*ALL_OF_ONE)
@per_group
def participation_ratio(x: xr.DataArray, **options: Unpack[CorrectedOptions]) -> xr.DataArray:
    """Return the effective number of dimensions of a population: (tr K)² / tr K².

    Lazy if ``x`` is; one pass where memory allows. NaN for a group with no variance.

    Examples
    --------
    >>> x = ls.from_array([[3**0.5, 0], [0, 1]])
    >>> round(x.sim.participation_ratio(center=None).item(), 2)
    1.6
    """
    comparison, corrections = describe_corrected(
        x, None, with_defaults(options, CorrectedOptions, searchlights=True), paired=False
    )
    formulas = partial(measures.dimensionality, corrections)
    return evaluate(
        xr.DataArray, comparison, formulas, ("pr",), {"estimator": "participation_ratio"}
    )


@documents(*ALL_OF_A_PAIR)
@per_group
def ensd(
    x: xr.DataArray, other: xr.DataArray | None = None, **options: Unpack[CorrectedPairOptions]
) -> xr.DataArray:
    """Return the effective number of shared dimensions: tr K tr L tr KL / (tr K² tr L²).

    From Giaffar, Rullán Buxó and Aoi (AISTATS 2024). With no ``other``, ``x`` is compared with
    itself. Lazy if an input is; ``plan`` gives passes and memory. NaN for a group with no variance.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(100, 40, 60, n_shared=3, n_dims=10)
    >>> round(x.sim.ensd(y).compute().item(), 2)
    3.0
    """
    return _one("ensd", x, other, options)


@documents(*ALL_OF_A_PAIR)
@per_group
def cka(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    kernel: Literal["linear", "rbf"] = "linear",
    bandwidth: float = 1.0,
    **options: Unpack[CorrectedPairOptions],
) -> xr.DataArray:
    """Return centred kernel alignment: tr KL / √(tr K² tr L²).

    From Kornblith et al. (ICML 2019). With no ``other``, ``x`` is compared with itself. Lazy if an
    input is; ``plan`` gives passes and memory. NaN for a group with no variance. For the linear
    kernel, a side may be dissimilarities, which are taken as squared distances.

    Parameters
    ----------
    kernel : {"linear", "rbf"}
        With "rbf", K and L are exp(−d²/2σ²), centred, for the distances d between stimuli. They
        must then fit in memory.
    bandwidth : float
        That σ, as a multiple of each population's median distance.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(100, 40, 60, n_shared=3, n_dims=10)
    >>> round(x.sim.cka(y).compute().item(), 2)
    0.3
    """
    check_choice("kernel", kernel, ("linear", "rbf"))
    if kernel == "rbf":
        return rbf_cka(
            x, other, bandwidth, with_defaults(options, CorrectedPairOptions, searchlights=True)
        )
    if bandwidth != 1:
        raise ValueError("bandwidth is used only with kernel='rbf'. Pass that too.")
    return _one("cka", x, other, options)


@documents(*ALL_OF_A_PAIR)
@per_group
def distance(
    x: xr.DataArray, other: xr.DataArray | None = None, **options: Unpack[CorrectedPairOptions]
) -> xr.DataArray:
    """Return the metric of Giaffar et al. (2024), (2/π) arccos CKA, which runs from 0 to 1.

    With no ``other``, ``x`` is compared with itself. Lazy if an input is; ``plan`` gives passes and
    memory. NaN for a group with no variance.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(100, 40, 60, n_shared=5, n_dims=10)
    >>> round(x.sim.distance(y).compute().item(), 2)
    0.67
    """
    return _one("distance", x, other, options)


@documents(*ALL_OF_A_PAIR)
@per_group
def compare(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    interval: bool = False,
    block: Hashable | None = None,
    probes: int | None = None,
    seed: int | None = None,
    **options: Unpack[CorrectedPairOptions],
) -> xr.Dataset:
    """Return every measure of two populations, for the cost of one.

    Lazy if an input is; ``plan`` gives passes and memory.

    Parameters
    ----------
    interval : bool
        Add errors and 95% intervals, which cover all that is corrected. By default every correction
        that applies is then made. Needs a route that is not tiled.
    block : name, optional
        With ``interval``, a coordinate of ``x`` whose stimuli are not independent.
    probes : int, optional
        Estimate the measures from this many random probes, at least 32, in time linear in both
        stimuli and neurons. With 512, CKA errs by about 1e-3. The exact values are returned where
        they cost less. Not with ``correct``.
    seed : int, default 0
        The seed of the probes.

    Returns
    -------
    xarray.Dataset
        ``ensd``, ``cka``, ``distance``; ``tau`` = tr KL / (tr K tr L); the participation ratios
        ``pr`` and ``pr_other``; ``upper_bound``, the largest ENSD that those allow; ``chance``,
        the mean CKA over all shufflings of the stimuli; the counts ``n_stimuli``, ``n_neurons``
        and ``n_neurons_other``; and ``status``, which is "ok" or the reason for a NaN. With
        ``probes``, each measure has a standard error beside it, such as ``cka_stderr``. With
        ``interval``, so do ``cka``, ``ensd``, ``distance``, ``pr`` and ``pr_other``, and they have
        bounds too, such as ``cka_low`` and ``cka_high``.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(101, 40, 60, n_shared=3, n_dims=10)
    >>> result = x.sim.compare(y).compute()
    >>> [round(result[name].item(), 2) for name in ("ensd", "upper_bound", "chance")]
    [3.0, 10.0, 0.1]
    """
    described = _describe(x, other, options, interval, block, probes, seed)
    return evaluate(xr.Dataset, *described, {"estimator": "compare"})


@documents(Options, PairOptions)
@per_group
def compare_matched(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    n_neurons: int,
    n_draws: int = 10,
    seed: int = 0,
    **options: Unpack[PairOptions],
) -> xr.Dataset:
    """Return ``compare`` for random samples of ``n_neurons`` from each group, over ``draw``.

    The measures grow with the number of neurons, so this makes groups of different sizes
    comparable. With no ``other``, a group is compared with other neurons of itself, and so needs
    twice as many. A group with too few is NaN. Lazy if an input is; holds both sides in memory.

    Examples
    --------
    >>> x, _, _ = ls.datasets.areas_and_layers(100)
    >>> x.sim.compare_matched(by="area", n_neurons=50, n_draws=3)["ensd"].sizes
    Frozen({'area': 4, 'area_other': 4, 'draw': 3})
    """
    chosen = with_defaults(options, PairOptions)
    comparison = describe(x, other, chosen, paired=True)
    job = comparison.job
    comparison.require_neurons("compare_matched", (0, 1))
    most = inf if chosen.get(ONE_OF_MANY) else min(widest(job, side) for side in job.sources)
    size = whole_number("n_neurons", n_neurons, 1, most)
    n_draws, seed = whole_number("n_draws", n_draws, 1, MOST_DRAWS), whole_number("seed", seed, 0)
    draws = comparison.new_dim(DRAW, np.arange(n_draws))
    if all(side.exact_dtype == side.product_dtype for side in job.sources.values()):
        # No digit is lost by centring only the neurons that are drawn.
        comparison = replace(comparison, job=replace(job, center=None))
    workspace = 2 * stack_bytes(job.n_rows, size, size, n_draws) + BYTES_PER_DRAW * n_draws
    variables = {
        name: Field(draws, dtype=np.int64 if name.startswith("n_") else np.float64)
        for name in _COMPARED
    }
    return evaluate_matrices(
        xr.Dataset,
        comparison,
        partial(matched, size, n_draws, seed, chosen["center"], other is None, job.pooled_trials),
        Form(held=tuple(job.sources), workspace=workspace),
        variables,
        {"estimator": "compare_matched", "n_draws": n_draws, "seed": seed},
        precise=False,
    )


@documents(*ALL_OF_A_PAIR)
def plan(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    interval: bool = False,
    block: Hashable | None = None,
    probes: int | None = None,
    seed: int | None = None,
    **options: Unpack[CorrectedPairOptions],
) -> Plan:
    """Say what ``compare`` would do with the same arguments, without reading any responses.

    Raises ``MemoryError``, with the amount needed, if nothing fits in ``memory``.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(500, 1_000_000, 200_000)
    >>> chosen = x.sim.plan(y)
    >>> chosen.route, chosen.passes
    ('stimulus', 1)
    """
    return plan_evaluation(*_describe(x, other, options, interval, block, probes, seed))


def _one(
    name: str, x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any]
) -> xr.DataArray:
    rdms = name == "cka" and str(options.get("center", "stimulus")) == "stimulus"
    chosen = with_defaults(options, CorrectedPairOptions, searchlights=True, rdms=rdms)
    comparison, corrections = describe_corrected(x, other, chosen, paired=True)
    formulas = partial(measures.similarity, corrections)
    return evaluate(xr.DataArray, comparison, formulas, (name,), {"estimator": name})


def _describe(
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    interval: bool,
    block: Hashable | None,
    probes: int | None,
    seed: int | None,
) -> tuple[Comparison, Measure, tuple[str, ...]]:
    """Return what ``compare`` evaluates: the comparison, the formulas and their results' names."""
    chosen = with_defaults(options, CorrectedPairOptions, searchlights=True)
    if not interval:
        refuse_unused({"block": block}, ["block"], "interval=True")
    if probes is not None:
        if interval:
            raise ValueError("interval= needs the exact sums. Leave out probes=.")
        names = _COMPARED + tuple(f"{name}_stderr" for name in errors.ESTIMATED)
        return describe_probed(x, other, chosen, probes, seed), errors.similarity, names
    refuse_unused({"seed": seed}, ["seed"], "probes=")
    if not interval:
        comparison, corrections = describe_corrected(x, other, chosen, paired=True)
        return comparison, partial(measures.similarity, corrections), _COMPARED

    from labeledsim.kernels.measures.intervals import compared  # SciPy is slow to load.

    comparison, corrections = describe_intervals(x, other, chosen, block)
    parts = map("_".join, product(_WITH_INTERVALS, ("stderr", "low", "high")))
    return comparison, partial(compared, corrections), (*_COMPARED, *parts)
