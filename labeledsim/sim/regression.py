"""The number of shared dimensions by the two established methods.

Both are lazy if an input is a Dask array, multiply in float64, and stream over any number of
samples when the neuron × neuron products fit in memory.
"""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Unpack

import xarray as xr
from numpy.typing import ArrayLike

from labeledsim.engine import Job
from labeledsim.model.comparison import Comparison, describe
from labeledsim.model.folds import checked_penalties, find_dealer
from labeledsim.model.options import (
    ONE_OF_MANY,
    Options,
    PairOptions,
    check_alpha,
    documents,
    whole_number,
    with_defaults,
)
from labeledsim.model.results import Field
from labeledsim.sim.evaluate import evaluate_matrices
from labeledsim.sim.forms import either_forms, smaller_forms, widest
from labeledsim.sim.limits import MOST_COMPONENTS, MOST_FOLDS
from labeledsim.sim.per_group import per_group


@documents(Options, PairOptions)
@per_group
def cca(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    n_components: int | None = None,
    alpha: float = 0.05,
    **options: Unpack[PairOptions],
) -> xr.Dataset:
    """Return the canonical correlations, and how many are significant. Lazy if an input is.

    The samples must outnumber the neurons of both sides together, and the test takes them to be
    independent.

    Parameters
    ----------
    n_components : int, optional
        First reduce each side to this many principal components (SVCCA).
    alpha : float
        The false discovery rate.

    Returns
    -------
    xarray.Dataset
        ``correlation`` by ``component``; ``p_value``, Bartlett's test that it and all later ones
        are zero; ``n_dims``, how many pass at the false discovery rate; and ``status``.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(500, 10, n_shared=3, noise=0.1)
    >>> x.sim.cca(y)["n_dims"].compute().item()
    3.0
    """
    from labeledsim.kernels.matrices import regression

    comparison = describe_regression("cca", x, other, with_defaults(options, PairOptions))
    check_alpha(alpha)
    job, attrs = comparison.job, {"estimator": "cca", "alpha": float(alpha)}
    limit = job.n_rows
    if n_components is not None:
        limit = attrs["n_components"] = whole_number(
            "n_components", n_components, 1, MOST_COMPONENTS
        )
    remedy = _if_alone(job, options, f"Pass n_components= below {job.n_rows / 2:g}.")
    length = min(limit, widest(job, 0), widest(job, len(job.sides) - 1))
    each = Field(comparison.components(length))
    variables = {"n_dims": Field(), "correlation": each, "p_value": each}
    analysis = partial(regression.cca, length, n_components, alpha, job.pooled_trials, remedy)
    forms = smaller_forms(job) if job.pooled_trials else either_forms(job)
    return evaluate_matrices(xr.Dataset, comparison, analysis, forms, variables, attrs)


@documents(Options, PairOptions)
@per_group
def rrr(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    n_folds: int = 10,
    block: Hashable | None = None,
    penalties: ArrayLike | None = None,
    seed: int = 0,
    **options: Unpack[PairOptions],
) -> xr.Dataset:
    """Predict ``other`` from ``x`` by reduced-rank ridge regression. Lazy if an input is.

    Parameters
    ----------
    n_folds, seed : int
        The number of random folds, at most 100,000, and their seed.
    block : name, optional
        A coordinate on the stimuli; samples that have the same value stay in one fold. Pooled
        residuals of one stimulus always do.
    penalties : numbers, optional
        The ridge penalties, of which the one with the best held-out fit is used. By default they
        are those of ``predictivity``. With 0 there is no penalty, as in Giaffar et al. (2024).

    Returns
    -------
    xarray.Dataset
        ``score``, the held-out R² for each rank ``n_components`` from 0; its ``stderr`` over folds;
        ``n_dims``, the lowest rank within one standard error of the best, or 0 if a penalised fit
        does not beat chance; the ``penalty``; and ``status``, which says if one beyond an end of
        ``penalties`` would add over 0.01 to the score.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(500, 10, n_shared=3, noise=0.1)
    >>> x.sim.rrr(y)["n_dims"].compute().item()
    3.0
    """
    from labeledsim.kernels.matrices import regression

    comparison = describe_regression("rrr", x, other, with_defaults(options, PairOptions))
    job = comparison.job
    n_folds, seed = whole_number("n_folds", n_folds, 2, MOST_FOLDS), whole_number("seed", seed, 0)
    comparison.require_neurons("rrr", (0, 1))
    remedy = _if_alone(job, options, "Leave out penalties=, or use fewer neurons of x.")
    length = 1 + min(job.n_rows, widest(job, 0), widest(job, len(job.sides) - 1))
    each = Field(comparison.new_dim("n_components", range(length)))
    attrs = {"estimator": "rrr", "n_folds": n_folds, "seed": seed}
    dealer = find_dealer(comparison, n_folds, block, seed)
    forms = either_forms(job, n_folds)
    grid = checked_penalties(penalties, zero=True)
    return evaluate_matrices(
        xr.Dataset,
        comparison,
        partial(regression.rrr, length, grid, dealer, remedy),
        forms,
        {"n_dims": Field(), "score": each, "stderr": each, "penalty": Field()},
        attrs | ({} if block is None else {"block": str(block)}),
        dealer=dealer,
    )


def describe_regression(
    name: str, x: xr.DataArray, other: xr.DataArray | None, options: dict[str, object]
) -> Comparison:
    if options["center"] != "stimulus":
        raise ValueError(f"{name} needs center='stimulus'; got center={options['center']!r}.")
    return describe(x, other, options, paired=True)


def _if_alone(job: Job, options: Mapping[str, object], remedy: str) -> str | None:
    """Too many neurons are an error for a lone pair, and among several a NaN for that pair."""
    several = job.n_batch * max(job.n_populations) > 1 or options.get(ONE_OF_MANY)
    return None if several else remedy
