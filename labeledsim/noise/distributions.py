"""Each neuron's distribution of responses across trials."""

from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from math import ceil, inf
from numbers import Real
from typing import Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.engine.routes.neuronwise import Neurons, map_neurons
from labeledsim.kernels.noise.distributions.families import FAMILIES, At, Family, FitOptions, Kind
from labeledsim.kernels.types import Array
from labeledsim.model.frames import Frame
from labeledsim.model.options import check_choice, documents
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL, as_names
from labeledsim.noise.recording import (
    TEXT,
    NoiseOptions,
    Stimuli,
    check_whole,
    describe,
    keep_preferred,
    per_neuron,
)

_PARAMETERS = {
    "gaussian": ("mean", "sd"),
    "mixture": ("weight", "mean", "sd"),
    "lognormal": ("mu", "sigma", "shift"),
    "poisson": ("mean",),
    "negative_binomial": ("mean", "dispersion"),
}
_SAMPLES_PER_TASK = 2048


@documents(NoiseOptions)
def fit(
    x: xr.DataArray,
    at: At = "preferred",
    *,
    families: Family | Iterable[Family] = FAMILIES,
    kind: Kind = "auto",
    step: float | None = None,
    n_draws: int = 10_000,
    alpha: float = 0.05,
    seed: int = 0,
    **options: Unpack[NoiseOptions],
) -> xr.Dataset:
    """Fit families of distributions to each neuron's trials, and say which fits best.

    After Hu et al. (NeurIPS workshop, 2019). Lazy if ``x`` is; one pass, a block of neurons at a
    time. NaN is a missing trial. A fit needs six trials, two of which differ from the rest.

    Parameters
    ----------
    at : {"preferred", "all"}
        Fit the stimulus with each neuron's highest mean, or every stimulus. A coordinate
        ``preferred_stimulus`` on ``x`` overrides the former.
    families : names
        Any of "gaussian", "mixture" (of two Gaussians), "lognormal" and, for counts, "poisson" and
        "negative_binomial". ``("gaussian", "mixture")`` gives the paper's own test.
    kind : {"auto", "counts", "continuous"}
        Counts, also when multiplied by a constant, are scored as probabilities of bins, and other
        values as densities. By default each neuron's values decide.
    step : float, optional
        The size of one count, for rates too coarsely rounded to be recognised.
    n_draws, alpha, seed
        The size, level and seed of the bootstrap test. For counts it stops once the verdict is
        clear.

    Returns
    -------
    xarray.Dataset
        ``best``, the family with the lowest AIC, where the mixture must also pass the bootstrap
        test against the best single family; ``best_aic``, without that test; ``aic`` and ``loglik``
        by ``family``; ``p_mixture``; ``dropout_like``, whether the mixture is best and its lower
        mean within two of its SDs of zero; each family's parameters, such as ``gaussian_sd``;
        ``n_trials``; ``step`` and ``origin``, with which bins were made; and ``status``, which is
        "ok" or the reason why ``best`` is "none".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> dropout = rng.normal(5, 1, 60) * (np.arange(60) % 2)
    >>> x = xr.DataArray([rng.poisson(2, 60) / 0.3, dropout], dims=("neuron", "trial"))
    >>> result = x.noise.fit(n_draws=200)
    >>> result["best"].values.tolist(), result["dropout_like"].values.tolist()
    (['poisson', 'mixture'], [False, True])
    """
    chosen = _checked(FitOptions(at, _in_order(families), kind, step, n_draws, alpha, seed))
    repeats = describe(x, options)
    values_per_sample = repeats.job.n_rows if at == "preferred" else x.sizes[TRIAL]
    x = keep_preferred(x, repeats) if at == "preferred" else x
    repeats = describe(x, options, block_values=_SAMPLES_PER_TASK * values_per_sample)
    stimuli = Stimuli.of(repeats.stimuli)
    fields = _fields(repeats.stimuli if at == "all" else Frame(), chosen.families)
    fields |= stimuli.fields() if at == "preferred" else {}
    attrs = {name: value for name, value in asdict(chosen).items() if value is not None}
    attrs |= {"estimator": "fit", "families": ", ".join(chosen.families)}
    run = partial(map_neurons, repeats.job, partial(_fit, stimuli, chosen))
    return per_neuron(repeats, run, fields, attrs)


def _in_order(families: Family | Iterable[Family]) -> tuple[Family, ...]:
    names = as_names(families)
    for name in names:
        check_choice("Each of families", name, FAMILIES)
    return tuple(family for family in FAMILIES if family in names)


def _checked(options: FitOptions) -> FitOptions:
    check_choice("at", options.at, get_args(At))
    check_choice("kind", options.kind, get_args(Kind))
    check_whole("seed", options.seed, 0)
    if not _is_between(options.alpha, 0, 1):
        raise ValueError(f"alpha must lie between 0 and 1; got {options.alpha!r}.")
    check_whole(
        f"To reach alpha={options.alpha}, n_draws", options.n_draws, ceil(1 / options.alpha) - 1
    )
    if options.step is not None and not _is_between(options.step, 0, inf):
        raise ValueError(f"step must be a positive number; got {options.step!r}.")
    singles = set(options.families) - {"mixture"}
    if not singles:
        raise ValueError(
            "families needs one for the mixture to be tested against, as in "
            "families=('gaussian', 'mixture')."
        )
    if options.kind == "continuous" and (options.step or not singles & {"gaussian", "lognormal"}):
        raise ValueError("step= and the families of counts need kind='counts' or kind='auto'.")
    # NumPy's scalars would each compile the kernels anew.
    numbers = int(options.n_draws), float(options.alpha), int(options.seed)
    step = None if options.step is None else float(options.step)
    return FitOptions(options.at, options.families, options.kind, step, *numbers)


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high


def _fields(samples: Frame, families: tuple[Family, ...]) -> dict[str, Field]:
    if clashes := {"family", "component"} & samples.names:
        raise ValueError(f"{clashes.pop()!r} is the name of a dim of the result. Rename it in x.")
    by_family = Frame.along("family", list(families)) + samples
    by_component = Frame.along("component", ["lower", "upper"]) + samples
    return {
        **dict.fromkeys(("best", "best_aic"), Field(samples, TEXT)),
        **dict.fromkeys(("aic", "loglik"), Field(by_family)),
        "p_mixture": Field(samples),
        "dropout_like": Field(samples, bool),
        **{
            f"{family}_{name}": Field(by_component if family == "mixture" else samples)
            for family in families
            for name in _PARAMETERS[family]
        },
        "n_trials": Field(samples, np.int64),
        **dict.fromkeys(("step", "origin"), Field(samples)),
        "status": Field(samples, TEXT),
    }


def _fit(stimuli: Stimuli, options: FitOptions, block: Neurons) -> dict[str, Array]:
    from labeledsim.kernels.noise.distributions.verdicts import judge

    responses = stimuli.by_neuron(block.values)
    if options.at == "all":
        return judge(responses, responses, options)
    index, labels = stimuli.at_preferred(responses)
    return judge(responses, responses[index], options) | labels
