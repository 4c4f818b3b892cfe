"""Encoding models: how much of each neuron does a model explain?"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from labeledsim.engine import (
    Encoding,
    Form,
    Job,
    Route,
    check_memory,
    combine,
    encode,
    encoding_route,
)
from labeledsim.kernels.reasons import STATUS
from labeledsim.kernels.types import Array, Ints
from labeledsim.model.comparison import Comparison
from labeledsim.model.folds import checked_penalties, find_dealer
from labeledsim.model.labelling import Labelling
from labeledsim.model.neurons import by_column, column_dims, neuron_labels, numbers_along
from labeledsim.model.options import Options, PairOptions, documents, whole_number, with_defaults
from labeledsim.model.results import Field, Fields, labelled
from labeledsim.model.trials import may_share_trials
from labeledsim.sim.forms import smaller_forms
from labeledsim.sim.limits import MOST_FOLDS
from labeledsim.sim.per_group import split_pairs
from labeledsim.sim.regression import describe_regression

if TYPE_CHECKING:
    from labeledsim.kernels.matrices.predictivity import RidgeDesign

N_FOLDS = 5
_OF_NEURONS = "r2", "correlation", "penalty", "ceiling"
_COLUMN = "column_number_"


@documents(Options, PairOptions)
def predictivity(
    x: xr.DataArray,
    other: xr.DataArray,
    *,
    n_folds: int = N_FOLDS,
    block: Hashable | None = None,
    penalties: ArrayLike | None = None,
    seed: int = 0,
    **options: Unpack[PairOptions],
) -> xr.Dataset:
    """Predict each neuron of ``x`` from each group of ``other``, by cross-validated ridge.

    Lazy if an input is. Both sides stream, and ``other`` may be a Gram matrix. For each of its
    groups, a stimulus × stimulus matrix or else its features must fit in memory.

    Parameters
    ----------
    n_folds, seed : int
        The number of random folds, at most 100,000, and their seed.
    block : name, optional
        A coordinate of ``x`` whose stimuli are not independent, such as the frames of a clip. They
        stay together, in the folds and in choosing the penalties.
    penalties : numbers, optional
        As scikit-learn's ``alphas``. Each neuron chooses one for each fold, on the other folds
        alone. By default 12, from a millionth to ten times the summed squares of the features,
        and lower ones too if a few directions hold nearly all of their variance.

    Returns
    -------
    xarray.Dataset
        For each neuron and group of ``other``: the held-out ``r2`` and ``correlation``, and the
        ``penalty``, as a geometric mean over folds. For each neuron: ``ceiling``, the share of its
        trial mean's variance that is signal, which is 1 without trials. For each pair of groups:
        ``score``, the share of all signal variance that is explained; its ``stderr``, ``low`` and
        ``high``, which cover new stimuli and neurons; and ``status``. The score is NaN if both
        sides have the same trials, because ``other`` would then predict noise as well.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> features = rng.normal(size=(1000, 10))
    >>> trials = features @ rng.normal(size=(10, 40)) + rng.normal(0, 6, size=(4, 1000, 40))
    >>> x = ls.from_array(trials, ("trial", "stimulus", "neuron"))
    >>> result = x.sim.predictivity(ls.from_array(features))
    >>> [round(result[name].mean().item(), 1) for name in ("r2", "ceiling", "score")]
    [0.5, 0.5, 1.0]
    """
    from labeledsim.kernels.matrices.predictivity import results  # SciPy is slow to load.

    n_folds, seed = whole_number("n_folds", n_folds, 2, MOST_FOLDS), whole_number("seed", seed, 0)
    chosen = with_defaults(options, PairOptions)
    apart = (missing := chosen["missing"]) == "per_group"
    together = chosen | {"missing": "drop_stimuli"} if apart else chosen
    comparison = describe_encoding(x, other, together, block)
    plan = partial(plan_encoding, block=block, n_folds=n_folds, penalties=penalties, seed=seed)

    pairs = comparison.batch + comparison.x + comparison.other
    neurons = _neurons(x, comparison, pairs)
    fields = dict.fromkeys(_OF_NEURONS, Field(comparison.batch + neurons + comparison.other))
    fields |= dict.fromkeys(("score", "stderr", "low", "high"), Field(pairs))
    fields["status"] = Field(pairs, STATUS)
    if apart:
        run = partial(_run_each_pair, comparison.job, x, other, chosen, block, plan)
    else:
        fields["ceiling"] = Field(comparison.batch + neurons)
        routes, design = plan(comparison, x, other)
        run = partial(encode, comparison.job, routes, partial(results, design))
    attrs = {"estimator": "predictivity", "n_folds": n_folds, "seed": seed} | comparison.attrs
    return labelled(xr.Dataset, run, fields, neurons + pairs, attrs | {"missing": missing})


def _run_each_pair(
    whole: Job,
    x: xr.DataArray,
    other: xr.DataArray,
    options: Mapping[str, Any],
    block: Hashable | None,
    plan: Callable[..., tuple[list[Route], RidgeDesign]],
    fields: Fields,
) -> dict[str, Any]:
    """Fit each pair of groups on the stimuli that both have, and lay out the results as one."""
    from labeledsim.kernels.matrices.predictivity import results

    x = x.assign_coords({_COLUMN: numbers_along(x, column_dims(x, whole))})
    jobs, places = [], []
    for part in split_pairs(x, other, options):
        comparison = describe_encoding(part.x, part.other, part.options, block)
        jobs.append((comparison.job, *plan(comparison, part.x, part.other)))
        columns = by_column(part.x[_COLUMN].variable, part.x, comparison.job)
        places.append(columns * whole.n_populations[1] + part.group_other)
    check_memory((job, routes) for job, routes, _ in jobs)
    found = []
    for (job, routes, design), at in zip(jobs, places, strict=True):
        outputs = {
            name: field._replace(labelling=Labelling({"batch": job.n_batch, "entry": size}))
            for name, field in fields.items()
            for size in [len(at) if name in _OF_NEURONS else 1]
        }
        found.append(encode(job, routes, partial(results, design), outputs))
    arrays = [each[name] for name in fields for each in found]
    return combine(partial(_side_by_side, list(fields), np.concatenate(places)), arrays, fields)


def _side_by_side(names: Sequence[str], places: Ints, arrays: Sequence[Array]) -> dict[str, Array]:
    """Join all pairs' (batch, entry) arrays of each name in turn. Neurons go to their places."""
    joined = map(np.hstack, batched(arrays, len(arrays) // len(names), strict=True))
    return {
        name: each[:, np.argsort(places)] if name in _OF_NEURONS else each
        for name, each in zip(names, joined, strict=True)
    }


def describe_encoding(
    x: xr.DataArray, other: xr.DataArray | None, options: Mapping[str, Any], block: Hashable | None
) -> Comparison:
    """Describe a comparison that keeps the single trials of x, for the noise ceilings."""
    if other is None:
        raise ValueError("Predictivity needs a model to predict from. Pass it as other.")
    comparison = describe_regression("predictivity", x, other, dict(options))
    job = comparison.job
    comparison.require_neurons("predictivity")
    ours = replace(job.sources[0], crossvalidated=job.sources[0].n_trials > 1, fewest_repeats=1)
    attrs = comparison.attrs | ({} if block is None else {"block": str(block)})
    return replace(comparison, job=replace(job, sides=(ours, job.sides[1])), attrs=attrs)


def plan_encoding(
    comparison: Comparison,
    x: xr.DataArray,
    other: xr.DataArray,
    block: Hashable | None,
    n_folds: int = N_FOLDS,
    penalties: ArrayLike | None = None,
    seed: int = 0,
) -> tuple[list[Route], RidgeDesign]:
    from labeledsim.kernels.matrices.predictivity import RidgeDesign, predict, prepare

    job, ours = comparison.job, comparison.job.sources[0]
    dtype = np.result_type(*(source.product_dtype for source in job.sources.values()))
    populations = np.zeros(ours.shape[2], int) if ours.populations is None else ours.populations
    repeated = 1 in job.sources and min(each.n_trials for each in job.sources.values()) > 1
    design = RidgeDesign(
        find_dealer(comparison, n_folds, block, seed),
        checked_penalties(penalties),
        dtype,
        populations.astype(int),
        (job.n_populations[0], job.n_populations[1]),
        repeated and may_share_trials(x, other),
    )
    analysis = Encoding(
        partial(prepare, design), partial(predict, design), *_needs(job, n_folds, dtype.itemsize)
    )
    return [encoding_route(job, analysis)], design


def _needs(job: Job, n_folds: int, itemsize: int) -> tuple[Form, int, int, int, int]:
    """Return what the planner must know, as in ``Encoding``."""
    held, n_rows = tuple(at for at in smaller_forms(job).held if at == 1), job.n_rows
    widths = job.sources[1].population_sizes + 1 if held else np.full(job.n_populations[1], n_rows)
    narrow = 2 * widths <= n_rows + 1
    kept = 8.0 * n_rows * np.where(narrow, n_folds * widths, n_rows + bool(held) * n_rows)
    # One penalty's matrices, or a decomposition in float64.
    working = np.where(narrow, 2 * kept + 32 * n_rows * widths, 40.0 * n_rows**2)
    cells = job.n_batch * (job.n_populations[1] + 1)
    results = 8 * cells * (16 * job.sources[0].shape[2] + 12 * n_rows * job.n_populations[0])
    return (
        Form(held, workspace=int(kept.sum())),
        10 * int(np.where(narrow, widths, n_rows).max()),
        int(working.max()),
        8 * itemsize + 8 + (56 + 17 * job.sources[0].depth) * job.sources[0].crossvalidated,
        results,
    )


def _neurons(x: xr.DataArray, comparison: Comparison, pairs: Labelling) -> Labelling:
    """Label the columns of x. A dim with a group for each entry serves for the groups too."""
    dims = column_dims(x, comparison.job)
    if clashes := [dim for dim in dims if dim in comparison.other.sizes]:
        raise ValueError(f"Both sides have a dim {clashes[0]!r}, in different roles. Rename one.")
    shared = tuple(dim for dim in dims if comparison.x.sizes.get(dim) == x.sizes[dim])
    return neuron_labels(x, dims, pairs, shared)
