"""The control for eye movements, running and the like."""

from collections.abc import Hashable, Sequence
from functools import partial
from itertools import combinations
from typing import Literal, NamedTuple, Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.engine.routes.neuronwise import Neurons, map_neurons
from labeledsim.kernels.blocks.magnitudes import check_neurons
from labeledsim.kernels.types import Array, Floats, Ints, Mask
from labeledsim.model.frames import Frame
from labeledsim.model.labels import match
from labeledsim.model.options import check_choice, documents
from labeledsim.model.repeats import Repeats
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL, check_responses
from labeledsim.model.trials import check_same_trials
from labeledsim.noise.recording import (
    TEXT,
    NoiseOptions,
    Stimuli,
    describe,
    keep_preferred,
    per_neuron,
)

Over = Literal["pooled", "preferred", "all"]


class _Table(NamedTuple):
    """A covariate as (column, stimulus, trial), and how neurons map to its columns."""

    values: Floats
    columns: Ints
    """Shaped like the neurons, with length 1 along each dim that the covariate lacks."""
    neurons: tuple[int, ...]


@documents(NoiseOptions)
def covariate(
    x: xr.DataArray,
    v: Hashable | xr.DataArray,
    at: Over = "pooled",
    *,
    fit: xr.Dataset | None = None,
    **options: Unpack[NoiseOptions],
) -> xr.Dataset:
    """Return each neuron's trial-to-trial correlation with eye position, running or the like.

    Both lose their mean at each stimulus first, so what the stimulus does to both does not count.
    Lazy if ``x`` is; one pass, a block of neurons at a time. ``v`` is loaded at once. A trial that
    is NaN in either is left out.

    Parameters
    ----------
    v : name or DataArray
        A coordinate of ``x``, or an array over ``trial`` and any other of its dims, matched by
        label.
    at : {"pooled", "preferred", "all"}
        One correlation from all stimuli, one from the preferred stimulus, or one for each.
    fit : Dataset, optional
        The result of ``.noise.fit``, to compare the correlations of neurons by their ``best``.

    Returns
    -------
    xarray.Dataset
        ``correlation``, ``n_trials`` and ``status``. With ``fit``, also ``n_neurons`` and
        ``mean_correlation`` by ``family``, and the two-sample Kolmogorov-Smirnov test of each two
        families: ``ks_statistic`` and ``ks_p_value``, which takes neurons to be independent.

    Examples
    --------
    >>> x = xr.DataArray([[1, 2, 3], [9, 7, 8]], dims=("stimulus", "trial"))
    >>> x["running"] = x.dims, [[5, 6, 7], [2, 0, 1]]
    >>> round(x.noise.covariate("running")["correlation"].item(), 2)
    1.0
    """
    check_choice("at", at, get_args(Over))
    repeats = describe(x, options)
    found = _find(x, v)
    check_same_trials({"x": x, "v": found})
    table, stimuli = _tabulate(_aligned(found, x, "v"), repeats), Stimuli.of(repeats.stimuli)
    if at == "preferred":
        repeats = describe(keep_preferred(x, repeats), options)
    frame = repeats.stimuli if at == "all" else Frame()
    fields = {
        "correlation": Field(frame),
        "n_trials": Field(frame, np.int64),
        "status": Field(frame, TEXT),
    }
    run = partial(map_neurons, repeats.job, partial(_correlate, stimuli, table, at))
    attrs = {"estimator": "covariate", "at": at, "covariate": str(found.name or "")}
    result = per_neuron(repeats, run, fields, attrs)
    if fit is None:
        return result
    kept = describe(x, options, related=True).populations.sizes
    features = [dim for dim in repeats.neurons.sizes if dim not in kept]
    return result.assign(_by_family(result["correlation"], fit, features))


def _find(x: xr.DataArray, v: Hashable | xr.DataArray) -> xr.DataArray:
    if isinstance(v, Hashable):
        if v not in x.coords:
            raise ValueError(f"v={v!r} is not a coordinate of x, which has {list(x.coords)}.")
        v = x[v]
    if not isinstance(v, xr.DataArray):
        raise TypeError(
            f"v must be the name of a coordinate or a DataArray, not {type(v).__name__}. "
            "Label it, as in xr.DataArray(v, dims=('stimulus', 'trial'))."
        )
    check_responses(v, "v")
    if TRIAL not in v.dims:
        raise ValueError(f"v must vary from trial to trial, but its dims are {v.dims}.")
    return v


def _aligned(other: xr.DataArray, x: xr.DataArray, name: str) -> xr.Variable:
    """Put another array in the order of ``x``, by label."""
    if extra := [dim for dim in other.dims if dim not in x.dims]:
        raise ValueError(
            f"{name} has the dim {extra[0]!r}, and only {x.dims} fit. Select along it."
        )
    picks = {}
    for dim in other.dims:
        if dim in x.indexes and x.indexes[dim].equals(other.indexes.get(dim)):
            continue  # Even if labels repeat.
        try:
            ours, theirs = match(x, other, dim, "inner")
        except ValueError as error:
            raise ValueError(f"{name}, as other, does not match x. {error}") from None
        if ours.positions is not None:
            raise ValueError(
                f"{name} lacks {ours.size - len(ours.positions)} of the {dim!r} labels of x. "
                "Select the same from both, or pad it with reindex_like."
            )
        picks[dim] = theirs.listed()
    return other.variable.isel(picks)


def _tabulate(v: xr.Variable, repeats: Repeats) -> _Table:
    columns = {dim: v.sizes.get(dim, 1) for dim in repeats.neurons.sizes}
    sizes = {**columns, **repeats.stimuli.sizes, **repeats.trials.sizes}
    values = np.array(v.compute().set_dims(sizes).to_numpy(), np.float64)
    if np.isinf(values).any():
        raise ValueError("v is infinite in places. Mark a missing value with NaN.")
    numbers = np.arange(np.prod([*columns.values()], dtype=int)).reshape([*columns.values()])
    check_neurons(values.reshape(numbers.size, -1).T)
    values = values.reshape(numbers.size, -1, sizes[TRIAL])
    return _Table(values, numbers, tuple(repeats.neurons.sizes.values()))


def _correlate(stimuli: Stimuli, table: _Table, at: Over, block: Neurons) -> dict[str, Array]:
    from labeledsim.kernels.noise.variability import noise_correlation

    responses, v = np.moveaxis(stimuli.by_stimulus(block.values), -1, 0), table.values
    which = np.broadcast_to(table.columns, table.neurons).flat[block.numbers]
    if at == "preferred":
        (neurons, chosen), _ = stimuli.at_preferred(stimuli.by_neuron(block.values))
        responses, v, which = responses[neurons, chosen], v[which[:, None], chosen], neurons[:, 0]
    found = noise_correlation(responses, v, which, pooled=at == "pooled")
    return {name: each.T for name, each in found.items()}


def _by_family(
    correlation: xr.DataArray, fit: xr.Dataset, features: Sequence[Hashable]
) -> dict[str, xr.DataArray]:
    if not isinstance(fit, xr.Dataset) or "best" not in fit or "family" not in fit.dims:
        raise TypeError("fit must be the Dataset that x.noise.fit() returns.")
    best, families = _aligned(fit["best"], correlation, "fit"), fit["family"].to_numpy()
    pairs = ["family", "family_other"]
    results = xr.apply_ufunc(
        _compare,
        correlation,
        xr.Variable("family", families) == best.set_dims(correlation.sizes),
        input_core_dims=[features, ["family", *features]],
        output_core_dims=[pairs[:1], pairs[:1], pairs, pairs],
        vectorize=True,
        keep_attrs=False,
        dask="parallelized",
        output_dtypes=[np.int64, float, float, float],
        dask_gufunc_kwargs={
            "output_sizes": {"family_other": len(families)},
            "allow_rechunk": True,
        },
    )
    names = "n_neurons", "mean_correlation", "ks_statistic", "ks_p_value"
    return {
        name: each.assign_coords({dim: families for dim in pairs if dim in each.dims})
        for name, each in zip(names, results, strict=True)
    }


def _compare(correlation: Floats, members: Mask) -> tuple[Array, ...]:
    from scipy.stats import ks_2samp

    groups = [correlation[member & ~np.isnan(correlation)] for member in members]
    tests = np.full((2, len(groups), len(groups)), np.nan)
    for a, b in combinations(np.flatnonzero(list(map(len, groups))), 2):
        tests[:, a, b] = tests[:, b, a] = ks_2samp(groups[a], groups[b])[:2]
    means = [group.mean() if len(group) else np.nan for group in groups]
    return np.array(list(map(len, groups))), np.array(means), *tests
