"""What two populations share, and whether it is more than chance.

Every function here is lazy if an input is a Dask array. It holds each side as data or as Gram
matrices, whichever is smaller, and raises ``MemoryError`` at once if that does not fit.
"""

from collections.abc import Hashable
from functools import partial
from typing import Any, Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.engine import Form, Job
from labeledsim.kernels.matrices import overlaps
from labeledsim.kernels.matrices.shuffles import significance
from labeledsim.kernels.matrices.shuffles.draws import Null, Shuffles
from labeledsim.kernels.matrices.terms import BYTES_PER_DRAW, stack_bytes
from labeledsim.model.comparison import Comparison, describe
from labeledsim.model.neurons import by_column, neuron_labels, numbers_along
from labeledsim.model.options import (
    ONE_OF_MANY,
    Options,
    PairOptions,
    check_choice,
    documents,
    refuse_unused,
    whole_number,
    with_defaults,
)
from labeledsim.model.results import Field
from labeledsim.model.roles import COMPONENT, DRAW, of_other
from labeledsim.sim.evaluate import evaluate_matrices
from labeledsim.sim.forms import smaller_forms, widest
from labeledsim.sim.limits import MOST_COMPONENTS, MOST_DRAWS
from labeledsim.sim.per_group import per_group


class NullOptions(PairOptions, total=False):
    """
    n_draws, seed : int, default 1000 and 0
        The number of shuffles of ``x``, at most a million, and their seed.
    within, between : name, optional
        For ``null="permute"`` on samples that are not independent, a coordinate on the stimuli that
        marks blocks: shuffle only within them, or move them whole. ``between`` needs equal blocks.
        Pooled residuals are shuffled within each stimulus without being told.
    """

    n_draws: int
    seed: int
    within: Hashable | None
    between: Hashable | None


@documents(Options)
@per_group
def spectrum(
    x: xr.DataArray, n_components: int = 10, *, neurons: bool = False, **options: Unpack[Options]
) -> xr.Dataset:
    """Return the leading eigenvalues and eigenvectors of the Gram matrix. Lazy if ``x`` is.

    They are those of the trial means, so the eigenvalues include trial noise, and fall more slowly
    than the signal's. For how fast those fall, use ``power_law``.

    Parameters
    ----------
    neurons : bool
        Whether to give the loadings over neurons too. The trial means must then fit in memory.

    Returns
    -------
    xarray.Dataset
        ``eigenvalue``; ``explained``, its share of the variance; ``loading``, the unit eigenvector
        over stimuli with its largest entry positive, and NaN beyond the rank; and ``status``.
        ``neurons=True`` adds ``neuron_loading``, the matching unit vector over neurons, which is
        NaN for those outside the group or left out.

    Examples
    --------
    >>> x = ls.from_array([[2, 0], [-2, 0], [0, 1], [0, -1]])
    >>> x.sim.spectrum(2)["explained"].values
    array([0.8, 0.2])
    """
    comparison = describe(x, None, with_defaults(options, Options), paired=False)
    count, n_rows = _count(comparison, n_components), comparison.job.n_rows
    analysis = partial(overlaps.spectrum, count, n_rows)
    variables = _spectrum(comparison, count, "x")
    if neurons:
        comparison.require_neurons("neurons=True")
        if options.get(ONE_OF_MANY):
            raise ValueError(
                "neurons=True cannot be used with missing='per_group'. Select one group, and pass "
                "missing='drop_stimuli'."
            )
        dims = comparison.roles[0].feature
        labelling = neuron_labels(x, dims, comparison.batch + comparison.x)
        places = by_column(numbers_along(x, dims), x, comparison.job)
        variables["neuron_loading"] = Field(labelling + variables["eigenvalue"].labelling)
        analysis = partial(overlaps.spectrum_with_neurons, count, n_rows, places)
    forms = smaller_forms(comparison.job, (0,) if neurons else (), count)
    # The loadings of one group, as they are formed, scaled and laid out.
    forms = forms._replace(workspace=forms.workspace + 24 * count * (len(places) if neurons else 0))
    return evaluate_matrices(
        xr.Dataset, comparison, analysis, forms, variables, {"estimator": "spectrum"}
    )


@documents(NullOptions, Options, PairOptions)
@per_group
def overlap(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    n_components: int = 5,
    null: Null | None = None,
    **options: Unpack[NullOptions],
) -> xr.Dataset:
    """Return the squared cosines between two sides' leading eigenvectors.

    This is the matrix W of Giaffar et al. (2024). Lazy if an input is. ``null`` is as for
    ``null_test``.

    Returns
    -------
    xarray.Dataset
        ``overlap`` over ``component`` and ``component_other``, and the ``spectrum`` of each side.
        With a null, the one-sided ``p_value``, which allows for testing every entry of one W by
        comparing with the largest entry of each draw, and ``p_uncorrected``.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(50, 20, n_shared=1, exponent=1)
    >>> x.sim.overlap(y, n_components=2)["overlap"].values.round(2)
    array([[1., 0.],
           [0., 0.]])
    """
    chosen = with_defaults(options, NullOptions)
    comparison = describe(x, other, chosen, paired=True)
    count = _count(comparison, n_components)
    if null is None:
        refuse_unused(
            options, ("n_draws", "seed", "within", "between"), "a null, as null='permute'"
        )
    shuffles, attrs = (None, {}) if null is None else _shuffles(comparison, null, chosen)
    variables = _spectrum(comparison, count, "x") | _spectrum(comparison, count, "other")
    entries = Field(variables["eigenvalue"].labelling + variables["eigenvalue_other"].labelling)
    names = ["overlap", "p_value", "p_uncorrected"] if shuffles else ["overlap"]
    return evaluate_matrices(
        xr.Dataset,
        comparison,
        partial(overlaps.overlap, count, comparison.job.n_rows, shuffles),
        # A draw keeps its W, and a mask of where that reaches the observed one.
        _forms(comparison.job, shuffles, 9 * count**2 + 8),
        dict.fromkeys(names, entries) | variables,
        {"estimator": "overlap", **attrs},
    )


@documents(NullOptions, Options, PairOptions)
def null_test(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    null: Null = "permute",
    **options: Unpack[NullOptions],
) -> xr.Dataset:
    """Compare ENSD, CKA and distance with what they are when ``x`` is shuffled.

    Lazy if an input is. The data is read once, however many draws there are.

    Parameters
    ----------
    null : {"permute", "marginals"}
        Shuffle the stimuli; or, for connectivity, draw matrices with as many connections in each
        row and column, and with each row's own counts. That changes ``pr``, so it is tested too.

    Returns
    -------
    xarray.Dataset
        Over ``measure``: ``observed``; ``null``, by ``draw``; ``delta`` = (mean null − observed) /
        observed; and the two-sided ``p_value``, which is never below 2 / (n_draws + 1).
        ``p_adjusted`` allows for testing every pair of groups and every entry of a kept dim, such
        as time, by comparing with the most extreme of them in each draw.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(50, 20)
    >>> x.sim.null_test(y, n_draws=199)["p_value"].values
    array([0.01, 0.01, 0.01])
    """
    result = _null_test(x, other, null=null, **options)
    # From the finished draws, because no one task or call sees all batches and pairs.
    cells = result["status"].dims
    adjusted = xr.apply_ufunc(
        significance.p_adjusted,
        result["observed"].variable,
        result["null"].variable,
        input_core_dims=[cells, [*cells, DRAW]],
        output_core_dims=[cells],
        vectorize=True,
        keep_attrs=False,
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"allow_rechunk": True},
    )
    return result.assign(p_adjusted=adjusted.transpose(*result["p_value"].dims))


@per_group
def _null_test(
    x: xr.DataArray, other: xr.DataArray | None, *, null: Null, **options: Unpack[NullOptions]
) -> xr.Dataset:
    chosen = with_defaults(options, NullOptions)
    comparison = describe(x, other, chosen, paired=True)
    shuffles, attrs = _shuffles(comparison, null, chosen)
    names = ["ensd", "cka", "distance"] + ["pr"] * (null == "marginals")
    measure = comparison.new_dim("measure", names)
    variables = dict.fromkeys(["observed", "null", "delta", "p_value"], Field(measure))
    variables["null"] = Field(measure + comparison.new_dim(DRAW, np.arange(shuffles.n_draws)))
    forms = _forms(comparison.job, shuffles, BYTES_PER_DRAW)
    analysis = partial(significance.null_test, shuffles, names)
    return evaluate_matrices(
        xr.Dataset, comparison, analysis, forms, variables, {"estimator": "null_test", **attrs}
    )


def _count(comparison: Comparison, n_components: int) -> int:
    return min(
        whole_number("n_components", n_components, 1, MOST_COMPONENTS), comparison.job.n_rows
    )


def _forms(job: Job, shuffles: Shuffles | None, bytes_per_draw: int) -> Form:
    """Hold each side in its smaller form, with room to make the draws and to keep their results."""
    if shuffles is None:
        return smaller_forms(job)
    marginals, width = shuffles.null == "marginals", widest(job, 0)
    forms = smaller_forms(job, (0,) if marginals else ())
    draws = bytes_per_draw * shuffles.n_draws
    if 0 in forms.held:
        last = len(job.sides) - 1
        n_other = widest(job, last) if last in forms.held else job.n_rows
        draws += stack_bytes(job.n_rows, width, n_other * marginals, shuffles.n_draws)
    # The counts, as found and rounded; each connection's row, count, key and rank; and one draw.
    connections = 8 * 7 * job.n_rows * width if marginals else 0
    return Form(forms.held, workspace=forms.workspace + draws + connections)


def _spectrum(comparison: Comparison, count: int, level: Any) -> dict[str, Field]:
    name = str if level == "x" else of_other
    components = comparison.components(count, name(COMPONENT))
    return {
        name("eigenvalue"): Field(components, level=level),
        name("explained"): Field(components, level=level),
        name("loading"): Field(comparison.rows + components, level=level),
    }


def _shuffles(
    comparison: Comparison, null: Null, options: dict[str, Any]
) -> tuple[Shuffles, dict[str, Any]]:
    check_choice("null", null, get_args(Null))
    blocks = {
        kind: options[kind] for kind in ("within", "between") if options.get(kind) is not None
    }
    if len(blocks) + (null == "marginals") > 1:
        raise ValueError("Pass only one of within=, between= and null='marginals'.")
    if null == "marginals":
        comparison.require_neurons("null='marginals'")
    n_draws = whole_number("n_draws", options.get("n_draws", 1000), 1, MOST_DRAWS)
    seed = whole_number("seed", options.get("seed", 0), 0)
    numbers = next((comparison.row_groups(kind, name) for kind, name in blocks.items()), None)
    if comparison.job.pooled_trials and "between" not in blocks:
        stimuli = comparison.job.row_bundles
        within = stimuli if numbers is None else numbers * len(stimuli) + stimuli
        numbers = np.unique(within, return_inverse=True)[1]
    if numbers is not None and numbers.max() == (len(numbers) - 1) * ("between" not in blocks):
        raise ValueError(
            f"With {blocks}, nothing can be shuffled. Use a coordinate that marks blocks."
        )
    shuffles = Shuffles(null, n_draws, seed, options["center"], numbers, "between" in blocks)
    attrs = {"null": null, "shuffled": "x", "n_draws": n_draws, "seed": seed}
    return shuffles, attrs | {kind: str(name) for kind, name in blocks.items()}
