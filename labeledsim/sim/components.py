"""What two populations share, and whether it is more than chance.

Every function here is lazy if an input is a Dask array. It holds each side as data or as Gram
matrices, whichever is smaller, and raises ``MemoryError`` at once if that does not fit.
"""

from collections.abc import Hashable
from functools import partial
from typing import Any, Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.kernels.matrices import overlaps
from labeledsim.kernels.matrices.shuffles import significance
from labeledsim.kernels.matrices.shuffles.draws import Null, Shuffles
from labeledsim.model.comparison import Comparison, describe
from labeledsim.model.options import (
    Options,
    PairOptions,
    check_choice,
    documents,
    refuse_unused,
    whole_number,
    with_defaults,
)
from labeledsim.model.roles import COMPONENT, DRAW, of_other
from labeledsim.sim.whole import Variable, evaluate_whole, smaller_forms


class NullOptions(PairOptions, total=False):
    """
    n_draws, seed : int, default 1000 and 0
        The number of shuffles of ``x``, and their seed.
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
def spectrum(x: xr.DataArray, n_components: int = 10, **options: Unpack[Options]) -> xr.Dataset:
    """Return the leading eigenvalues and eigenvectors of the Gram matrix. Lazy if ``x`` is.

    Returns
    -------
    xarray.Dataset
        ``eigenvalue``; ``explained``, its share of the variance; ``loading``, the unit eigenvector
        over stimuli with its largest entry positive, and NaN beyond the rank; and ``status``.

    Examples
    --------
    >>> x = ls.from_array([[2, 0], [-2, 0], [0, 1], [0, -1]])
    >>> x.sim.spectrum(2)["explained"].values
    array([0.8, 0.2])
    """
    comparison = describe(x, None, with_defaults(options, Options), "own")
    count, n_rows = _count(comparison, n_components), comparison.job.n_rows
    analysis, variables = (
        partial(overlaps.spectrum, count, n_rows),
        _spectrum(comparison, count, "x"),
    )
    return evaluate_whole(
        comparison, analysis, smaller_forms(comparison.job), variables, {"estimator": "spectrum"}
    )


@documents(NullOptions, Options, PairOptions)
def overlap(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    n_components: int = 5,
    null: Null | None = None,
    **options: Unpack[NullOptions],
) -> xr.Dataset:
    """Return the ENSD paper's W: the squared cosines between two sides' leading eigenvectors.

    Lazy if an input is. ``null`` is as for ``null_test``.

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
    comparison = describe(x, other, chosen, "pairs")
    count = _count(comparison, n_components)
    if null is None:
        refuse_unused(
            options, ("n_draws", "seed", "within", "between"), "a null, as null='permute'"
        )
    shuffles, attrs = (None, {}) if null is None else _shuffles(comparison, null, chosen)
    variables = _spectrum(comparison, count, "x") | _spectrum(comparison, count, "other")
    entries = Variable(variables["eigenvalue"].dims + variables["eigenvalue_other"].dims)
    names = ["overlap", "p_value", "p_uncorrected"] if shuffles else ["overlap"]
    return evaluate_whole(
        comparison,
        partial(overlaps.overlap, count, comparison.job.n_rows, shuffles),
        smaller_forms(comparison.job, (0,) if null == "marginals" else ()),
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

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(50, 20)
    >>> x.sim.null_test(y, n_draws=199)["p_value"].values
    array([0.01, 0.01, 0.01])
    """
    chosen = with_defaults(options, NullOptions)
    comparison = describe(x, other, chosen, "pairs")
    shuffles, attrs = _shuffles(comparison, null, chosen)
    names = ["ensd", "cka", "distance"] + ["pr"] * (null == "marginals")
    measure = comparison.new_dim("measure", names)
    variables = dict.fromkeys(["observed", "null", "delta", "p_value"], Variable(measure))
    variables["null"] = Variable(measure + comparison.new_dim(DRAW, range(shuffles.n_draws)))
    forms = smaller_forms(comparison.job, (0,) if null == "marginals" else ())
    analysis = partial(significance.null_test, shuffles, names)
    return evaluate_whole(
        comparison, analysis, forms, variables, {"estimator": "null_test", **attrs}
    )


def _count(comparison: Comparison, n_components: int) -> int:
    return min(whole_number("n_components", n_components, 1), comparison.job.n_rows)


def _spectrum(comparison: Comparison, count: int, level: Any) -> dict[str, Variable]:
    name = str if level == "x" else of_other
    components = comparison.new_dim(name(COMPONENT), np.arange(1, count + 1))
    return {
        name("eigenvalue"): Variable(components, level),
        name("explained"): Variable(components, level),
        name("loading"): Variable(comparison.rows + components, level),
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
    if null == "marginals" and 0 in comparison.job.stored:
        raise ValueError(
            "null='marginals' needs the neurons of x, not a Gram matrix. Pass the connections."
        )
    n_draws, seed = (
        whole_number("n_draws", options.get("n_draws", 1000), 1),
        whole_number("seed", options.get("seed", 0), 0),
    )
    numbers = next((comparison.row_groups(kind, name) for kind, name in blocks.items()), None)
    if (n_trials := comparison.job.pooled_trials) and "between" not in blocks:
        stimuli = np.arange(comparison.job.n_rows) // n_trials
        within = stimuli if numbers is None else numbers * len(stimuli) + stimuli
        numbers = np.unique(within, return_inverse=True)[1]
    if numbers is not None and numbers.max() == (len(numbers) - 1) * ("between" not in blocks):
        raise ValueError(
            f"With {blocks}, nothing can be shuffled. Use a coordinate that marks blocks."
        )
    shuffles = Shuffles(null, n_draws, seed, options["center"], numbers, "between" in blocks)
    attrs = {"null": null, "shuffled": "x", "n_draws": n_draws, "seed": seed}
    return shuffles, attrs | {kind: str(name) for kind, name in blocks.items()}
