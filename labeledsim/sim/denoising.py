"""What a sample of neurons says about its whole population.

The problem, and the spectral method, are from "Spectral analysis of representational similarity
with limited neurons". All three functions are lazy if an input is a Dask array.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from math import isqrt
from typing import Any, Literal, Unpack

import numpy as np
import xarray as xr

from labeledsim.engine import Form, Wanted
from labeledsim.model.corrections import describe_corrected
from labeledsim.model.intervals import describe_intervals
from labeledsim.model.options import (
    ALL_OF_A_PAIR,
    CorrectedPairOptions,
    Options,
    check_choice,
    documents,
    whole_number,
    with_defaults,
)
from labeledsim.model.results import Field
from labeledsim.sim.evaluate import evaluate, evaluate_matrices
from labeledsim.sim.forms import widest
from labeledsim.sim.limits import MOST_DRAWS, MOST_PREDICTED_NEURONS, MOST_SIZES
from labeledsim.sim.per_group import per_group

_DENOISED = (
    *("cka", "unclipped", "stderr", "low", "high", "stderr_neurons", "stderr_stimuli"),
    *("naive", "chance", "n_stimuli", "n_neurons"),
)


@documents(*ALL_OF_A_PAIR)
@per_group
def cka_denoised(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    method: Literal["moment", "spectral"] = "moment",
    block: Hashable | None = None,
    **options: Unpack[CorrectedPairOptions],
) -> xr.Dataset:
    """Estimate the CKA of the whole, noise-free population, with a 95% interval.

    Neurons and stimuli must have been sampled at random. Lazy if an input is. Takes at most one
    pass more than ``cka``, and needs a route that is not tiled.

    Parameters
    ----------
    method : {"moment", "spectral"}
        "moment" is ``cka(correct=...)``, by default with every correction that applies. "spectral"
        is the regression on eigenvector overlaps of "Spectral analysis of representational
        similarity with limited neurons", and corrects the neurons of ``x`` only.
    block : name, optional
        A coordinate of ``x`` on the stimuli. Those with the same value are not independent, as the
        frames of a clip are not. The estimate and its interval then allow for that.

    Returns
    -------
    xarray.Dataset
        ``cka``, within [0, 1]; ``unclipped``, which is the one to average; ``stderr``, ``low`` and
        ``high``, which cover all that is corrected, and for "spectral" are those of the moment
        estimate; the two parts of the error, ``stderr_neurons`` and ``stderr_stimuli``, of which
        the second holds the trial noise; ``naive``, the plain CKA; ``chance``, the mean of the
        moment estimate over shuffled stimuli; ``n_stimuli``, ``n_neurons`` and ``status``, which
        gives the reason for a NaN or for doubting the interval. "spectral" adds the fitted
        ``exponent``, the population's ``eigenvalue`` and its ``overlap`` with ``other``.

    Examples
    --------
    >>> population, model, truth = ls.datasets.shared_dimensions(300, 5000, n_shared=30, n_dims=60)
    >>> recorded = population.isel(neuron=np.random.default_rng(0).choice(5000, 80)).compute()
    >>> # Only the neurons are a sample here: the truth is that of these very stimuli.
    >>> result = recorded.sim.cka_denoised(model, correct="neurons").compute()
    >>> [round(float(cka), 1) for cka in (result["naive"], result["cka"], truth["cka"])]
    [0.4, 0.5, 0.5]
    """
    # Imported here because SciPy is slow to load.
    from labeledsim.kernels.measures.intervals import denoised
    from labeledsim.kernels.measures.spectral import spectral

    check_choice("method", method, ("moment", "spectral"))
    chosen = with_defaults(options, CorrectedPairOptions, searchlights=True)
    spectrum = method == "spectral"
    comparison, corrections = describe_intervals(x, other, chosen, block, spectrum=spectrum)
    attrs = {"estimator": "cka_denoised", "method": method}
    if method == "moment":
        return evaluate(xr.Dataset, comparison, partial(denoised, corrections), _DENOISED, attrs)

    if comparison.attrs["correct"] != "neurons" or comparison.attrs["sampled"] != "self":
        raise ValueError(
            "method='spectral' corrects only for the neurons of x, against another array that is "
            "complete. Leave out correct= and sampled= and pass other, or use method='moment'."
        )
    components = comparison.components(comparison.job.n_rows - 1)
    more = {
        "exponent": Field(level="x"),
        "eigenvalue": Field(components, level="x"),
        "overlap": Field(components),
    }
    return evaluate(xr.Dataset, comparison, partial(spectral, corrections), _DENOISED, attrs, more)


@documents(Options)
@per_group
def resolvable(x: xr.DataArray, threshold: float = 0.6, **options: Unpack[Options]) -> xr.Dataset:
    """Say how many principal components of a recording are those of its whole population.

    The recording's components are those of its trial means, as in ``spectrum``. The population's
    are free of trial noise, and for the same stimuli. Lazy if ``x`` is. Needs the Gram matrix over
    stimuli, or the one over neurons, to fit. With repeats, the former takes one more pass.

    Returns
    -------
    xarray.Dataset
        ``self_overlap``, the expected squared cosine between each leading component and the
        population's, NaN below 1e-5 of the largest eigenvalue;
        ``n_resolvable``, how many in a row reach ``threshold``; the ``exponent`` of
        the power law with the noise-free population's participation ratio; and ``status``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = ls.from_array(rng.normal(size=(300, 200)) / np.arange(1, 301)[:, None] ** 0.5)
    >>> result = x.sim.resolvable()
    >>> round(result["exponent"].item()), bool(result["self_overlap"].sel(component=1) > 0.9)
    (1, True)
    """
    from labeledsim.kernels.measures import spectral

    if not 0 < threshold <= 1:
        raise ValueError(f"threshold is a squared cosine, above 0 and at most 1; got {threshold}.")
    chosen = with_defaults(options, Options) | {"correct": True}
    comparison, corrections = describe_corrected(
        x, None, chosen, paired=False, among=("neurons", "noise")
    )
    job = comparison.job
    # The resolvable components grow as the square root of the neurons.
    length = min(job.rank, job.n_rows - 1, 500, max(30, 2 * isqrt(widest(job, 0))))
    signal = length if job.sources[0].n_trials > 1 else 0
    comparison = replace(comparison, wanted=Wanted(neurons=(0,), spectrum=True, signal=signal))
    more = {"self_overlap": Field(comparison.components(length))}
    formulas = partial(spectral.resolvable, corrections, threshold, length)
    attrs = {"estimator": "resolvable", "threshold": float(threshold)}
    return evaluate(xr.Dataset, comparison, formulas, ("n_resolvable", "exponent"), attrs, more)


@documents(*ALL_OF_A_PAIR)
@per_group
def cka_curve(
    x: xr.DataArray,
    other: xr.DataArray,
    *,
    n_neurons: int | Iterable[int],
    n_stimuli: int | Iterable[int] | None = None,
    n_draws: int = 20,
    seed: int = 0,
    **options: Unpack[CorrectedPairOptions],
) -> xr.Dataset:
    """Show how CKA depends on how many neurons of ``x`` are recorded, and on how many stimuli.

    Lazy if an input is. Reads the data once, and holds ``x`` and the Gram matrices of ``other``.

    Parameters
    ----------
    n_neurons : ints
        Up to 1,000 sample sizes. Those beyond what was recorded have a prediction only, and may
        reach ten million.
    n_stimuli : ints, optional
        By default, all.
    n_draws, seed : int
        The number of subsamples at each point, at most a million, and their seed.

    Returns
    -------
    xarray.Dataset
        Over ``n_stimuli`` and ``n_neurons``: the mean plain CKA, ``predicted`` by theory and
        ``observed`` in subsamples; the mean clipped ``cka_denoised`` of the same subsamples,
        ``denoised``; and ``status``. ``observed_std`` and ``denoised_std`` are the SDs of those two
        between new experiments of that size: with new neurons and, if ``correct`` has "stimuli" as
        it does by default, with new stimuli. They come from at most 200 draws.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> features = rng.normal(size=(200, 10))
    >>> x = ls.from_array(features @ rng.normal(size=(10, 100)))
    >>> curve = x.sim.cka_curve(ls.from_array(features), n_neurons=[10, 400])
    >>> curve["predicted"].values.round(1)  # The true CKA is 1.
    array([[0.7, 1. ]])
    """
    from labeledsim.kernels.matrices.curve import VARIABLES, Curve

    chosen = with_defaults(options, CorrectedPairOptions)
    chosen["correct"] = True if chosen["correct"] is None else chosen["correct"]
    if other is None or chosen["sampled"] in ("other", "both"):
        raise ValueError(
            "cka_curve samples the neurons of x against another array that is complete."
        )
    if chosen["center"] != "stimulus":
        raise ValueError("cka_curve centres each neuron of each sample. Leave out center=.")
    comparison, corrections = describe_corrected(x, other, chosen, paired=True, auto="self")
    job = comparison.job
    comparison.require_neurons("cka_curve")
    sizes = corrections.sizes[0]
    most = max(MOST_PREDICTED_NEURONS, widest(job, 0))
    neurons = _counts(
        "n_neurons", n_neurons, 2, most if sizes is None else min(most, float(sizes.max()))
    )
    stimuli = (job.n_rows,) if n_stimuli is None else _counts("n_stimuli", n_stimuli, 4, job.n_rows)
    n_draws, seed = whole_number("n_draws", n_draws, 2, MOST_DRAWS), whole_number("seed", seed, 0)
    curve = Curve(neurons, stimuli, job.n_rows, n_draws, seed, corrections, job.pooled_trials)

    points = Field(
        comparison.new_dim("n_stimuli", stimuli) + comparison.new_dim("n_neurons", neurons)
    )
    return evaluate_matrices(
        xr.Dataset,
        comparison,
        curve,
        Form(held=(0,), workspace=curve.workspace(widest(job, 0), job.sources[0].depth)),
        dict.fromkeys(VARIABLES, points),
        {"estimator": "cka_curve", "n_draws": n_draws, "seed": seed},
        precise=False,
    )


def _counts(name: str, given: Any, least: int, most: float) -> tuple[int, ...]:
    listed = list(islice(given, MOST_SIZES + 1)) if isinstance(given, Iterable) else given
    if len(counts := np.ravel(listed).tolist() or [given]) > MOST_SIZES:
        raise ValueError(f"{name} takes at most {MOST_SIZES} sizes. Space them more widely.")
    counts = [
        int(each) if isinstance(each, float) and each.is_integer() else each for each in counts
    ]
    return tuple(dict.fromkeys(whole_number(name, each, least, most) for each in counts))
