"""The control for eye movements, running and the like."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import Literal, NamedTuple, Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.engine import Neurons, Neuronwise, map_neurons
from labeledsim.kernels.blocks.magnitudes import check_neurons
from labeledsim.kernels.reasons import STATUS
from labeledsim.kernels.types import Array, Floats, Ints
from labeledsim.model.labelling import Labelling
from labeledsim.model.labels import match
from labeledsim.model.options import check_choice, documents
from labeledsim.model.repeats import Repeats
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL, Variable, check_responses
from labeledsim.model.trials import check_same_trials
from labeledsim.noise.recording import (
    NoiseOptions,
    Stimuli,
    describe,
    keep_preferred,
    label_order,
    per_neuron,
)

Over = Literal["pooled", "preferred", "all"]
_ARRAY = "x_or_v"
_BYTES_PER_SAMPLE = 128
"""Five sums, and the results that are made from them."""
_BY_TRIAL = {"influence": np.float64, "n_values": np.int32}
"""What the comparison of families needs for each trial of each correlation."""
_BYTES_BY_TRIAL = 4 * (8 + 4)
"""Four copies of both: the blocks, those joined and put in order, and a family's part."""
_Correlate = Callable[[Floats, Floats, Ints], dict[str, Array]]


class _Table(NamedTuple):
    """A covariate in memory, and the shape of the neurons whose numbers index it."""

    values: Array
    """(1, *neurons, *stimuli, trial), with length 1 along the neurons' dims that it lacks."""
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
    Lazy if ``x`` is; one pass, a block of neurons at a time, in which a lazy ``v`` is read too. A
    trial that is NaN in either is left out.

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
        families: ``ks_statistic`` and ``ks_p_value``. That is never below the p-value of a test of
        their means which allows for noise that neurons share.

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
    picks, stimuli = _picks(found, x, "v"), Stimuli.of(repeats.stimuli)
    shown = keep_preferred(x, repeats) if at == "preferred" else x
    # A coordinate of the trials is as small as other labels, and is loaded like them.
    is_label = isinstance(v, Hashable) and not repeats.neurons.sizes.keys() & found.dims
    correlate = partial(_correlate, stimuli, at, fit is not None)
    if x.chunks and found.chunks and not is_label:
        job = _read_together(shown, found.variable.isel(picks), repeats, options)
        kernel = partial(_of_both, stimuli, correlate)
    else:
        # Sorting v copies it, as does a lazy result. Loading it holds its chunks as well.
        copies = bool(picks) + 2 * bool(found.chunks) + repeats.job.lazy
        remedy = "chunk both x and v, so that they are streamed"
        job = describe(shown, options).needing(
            per_sample=_BYTES_PER_SAMPLE, held=copies * found.nbytes, remedy=remedy
        )
        if copies:
            job.check_memory()
        kernel = partial(_of_table, correlate, _tabulate(found.variable.isel(picks), repeats))
    labelling = repeats.stimuli if at == "all" else Labelling()
    fields = {
        "correlation": Field(labelling),
        "n_trials": Field(labelling, np.int64),
        "status": Field(labelling, STATUS),
    }
    if fit is not None:
        trials = Labelling({TRIAL: x.sizes[TRIAL]}) + labelling
        fields |= {name: Field(trials, dtype) for name, dtype in _BY_TRIAL.items()}
        n_values = prod(fields["influence"].shape) * prod(repeats.neurons.sizes.values())
        job = job._replace(held_bytes=job.held_bytes + _BYTES_BY_TRIAL * n_values)
    run = partial(map_neurons, job, kernel)
    attrs = {"estimator": "covariate", "at": at, "covariate": str(found.name or "")}
    result = per_neuron(repeats, run, fields, attrs)
    if fit is None:
        return result
    kept = describe(x, options, related=True).populations.sizes
    features = [dim for dim in repeats.neurons.sizes if dim not in kept]
    in_order = {TRIAL: label_order(x[TRIAL].to_numpy())}
    by_trial = [result[name].variable.isel(in_order) for name in _BY_TRIAL]
    families = _by_family(result["correlation"], by_trial, fit, features)
    return result.drop_vars(_BY_TRIAL).assign(families)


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


def _picks(other: xr.DataArray, x: xr.DataArray, name: str) -> dict[Hashable, Ints]:
    """Return what to select from another array to put it in the order of ``x``, by label."""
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
        if theirs.positions is not None:
            picks[dim] = theirs.positions
    return picks


def _read_together(
    x: xr.DataArray, v: Variable, repeats: Repeats, options: NoiseOptions
) -> Neuronwise:
    """Return a job whose blocks hold the rows of ``x`` and then those of ``v``."""
    v = v.copy(deep=False, data=v.data.map_blocks(_finite, dtype=v.dtype)).set_dims(x.sizes)
    joined = xr.Variable.concat([x.variable, v], _ARRAY)  # type: ignore[no-untyped-call]
    both = xr.DataArray(joined, x.coords)
    dims = _ARRAY, *repeats.stimuli.sizes
    paired = describe(both.assign_coords({_ARRAY: ["x", "v"]}), {**options, "dim": dims})
    return paired.needing(per_sample=_BYTES_PER_SAMPLE)


def _tabulate(v: Variable, repeats: Repeats) -> _Table:
    columns = {dim: v.sizes.get(dim, 1) for dim in repeats.neurons.sizes}
    sizes = {_ARRAY: 1, **columns, **repeats.stimuli.sizes, **repeats.trials.sizes}
    # A lazy result must not see later changes to v.
    values = np.array(v.values, copy=repeats.job.lazy or None)
    _finite(np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)]))
    spread = xr.Variable(v.dims, values).set_dims(sizes).values
    return _Table(spread, (1, *repeats.neurons.sizes.values()))


def _finite(v: Array) -> Array:
    if np.isinf(v).any():
        raise ValueError("v is infinite in places. Mark a missing value with NaN.")
    return v


def _of_both(stimuli: Stimuli, correlate: _Correlate, block: Neurons) -> dict[str, Array]:
    x, v = np.split(block.values, 2)
    return correlate(x, stimuli.by_neuron(v), np.arange(x.shape[1]))


def _of_table(correlate: _Correlate, table: _Table, block: Neurons) -> dict[str, Array]:
    shape = table.values.shape[: len(table.neurons)]
    places = np.unravel_index(block.numbers, table.neurons)
    # Clipping sends all neurons to the one column along a dim that v lacks.
    columns, which = np.unique(np.ravel_multi_index(places, shape, "clip"), return_inverse=True)
    v = np.ascontiguousarray(table.values[np.unravel_index(columns, shape)], np.float64)
    check_neurons(v.reshape(len(v), -1).T)
    return correlate(block.values, v.reshape(len(v), -1, v.shape[-1]), which)


def _correlate(
    stimuli: Stimuli, at: Over, by_trial: bool, values: Floats, v: Floats, which: Ints
) -> dict[str, Array]:
    """Correlate each column of a block with ``v[which[column]]``, which is (stimulus, trial)."""
    from labeledsim.kernels.noise.family_tests import trial_influence
    from labeledsim.kernels.noise.variability import noise_correlation

    responses = np.moveaxis(stimuli.by_stimulus(values), -1, 0)
    if at == "preferred":
        (neurons, chosen), _ = stimuli.at_preferred(stimuli.by_neuron(values))
        responses, v, which = responses[neurons, chosen], v[which[:, None], chosen], neurons[:, 0]
    found = noise_correlation(responses, v, which, pooled=at == "pooled")
    if by_trial:
        found |= trial_influence(responses, v[which], pooled=at == "pooled")
    return {name: each.T for name, each in found.items()}


def _by_family(
    correlation: xr.DataArray,
    by_trial: Sequence[Variable],
    fit: xr.Dataset,
    features: Sequence[Hashable],
) -> dict[str, xr.DataArray]:
    from labeledsim.kernels.noise.family_tests import compare_families

    if not isinstance(fit, xr.Dataset) or "best" not in fit or "family" not in fit.dims:
        raise TypeError("fit must be the Dataset that x.noise.fit() returns.")
    best = fit["best"].variable.isel(_picks(fit["best"], correlation, "fit"))
    families = fit["family"].to_numpy()
    pairs = ["family", "family_other"]
    results = xr.apply_ufunc(
        compare_families,
        correlation,
        *by_trial,
        xr.Variable("family", families) == best.set_dims(correlation.sizes),
        input_core_dims=[features, *[[*features, TRIAL]] * len(by_trial), ["family", *features]],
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
