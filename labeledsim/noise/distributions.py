"""Each neuron's distribution of responses across trials."""

from collections.abc import Hashable, Iterable
from dataclasses import asdict
from functools import partial
from math import ceil, inf
from numbers import Real
from typing import Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.engine import Neurons, map_neurons
from labeledsim.kernels.noise.distributions.families import FAMILIES, At, Family, FitOptions, Kind
from labeledsim.kernels.noise.distributions.table_grid import table_bytes
from labeledsim.kernels.reasons import STATUS
from labeledsim.kernels.types import Array
from labeledsim.model.labelling import Labelling
from labeledsim.model.options import check_alpha, check_choice, documents, whole_number
from labeledsim.model.residuals import is_residual
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL, as_names
from labeledsim.noise.groups import Groups
from labeledsim.noise.recording import (
    BLOCK_VALUES,
    MOST_DRAWS,
    NoiseOptions,
    Stimuli,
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
_BYTES_PER_SAMPLE = 1024
"""Two copies of every family's fit, and the results that are made from them."""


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
    by: Hashable | None = None,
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
        "negative_binomial". ``("gaussian", "mixture")`` gives the test of Hu et al.
    kind : {"auto", "counts", "continuous"}
        Counts, also when multiplied by a constant, are scored as probabilities of bins, and other
        values as densities. By default each neuron's values decide.
    step : float, optional
        The size of one count, for rates too coarsely rounded to be recognised.
    n_draws, alpha, seed
        The size, level and seed of the bootstrap test. For counts it stops once the verdict is
        clear. At most 10,000,000 draws.
    by : name, optional
        A coordinate on the neurons, or a dim. The result then also sums up each group.

    Returns
    -------
    xarray.Dataset
        ``best``, the family with the lowest AIC, where the mixture must also pass the bootstrap
        test against the best single family; ``best_aic``, without that test; ``aic`` and ``loglik``
        by ``family``; ``p_mixture``; ``dropout_like``, whether there are two distinct states, one
        of them at zero (NaN for residuals); each family's parameters, such as ``gaussian_sd``;
        ``n_trials``; ``step`` and ``origin``, with which bins were made; ``transform``, such as
        "sqrt", if one was recognised and undone to get back to counts; and ``status``, which is
        "ok" or the reason why ``best`` is "none".

        With ``by``, also each group's ``n_fits``, and the shares of them ``fraction`` (by best
        ``family``), ``fraction_no_fit`` and ``fraction_dropout_like``.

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
    repeats, groups = describe(x, options), Groups.of(x, by, options)
    zero_is_silence = not is_residual(x) and x.attrs.get("estimator") != "coupling"
    values_per_sample = repeats.job.n_rows if at == "preferred" else x.sizes[TRIAL]
    x = keep_preferred(x, repeats) if at == "preferred" else x
    block_values = min(BLOCK_VALUES, _SAMPLES_PER_TASK * values_per_sample)
    repeats = describe(x, options, block_values=block_values)
    stimuli = Stimuli.of(repeats.stimuli)
    fields = _fields(repeats.stimuli if at == "all" else Labelling(), chosen.families)
    fields |= stimuli.fields() if at == "preferred" else {}
    attrs = {name: value for name, value in asdict(chosen).items() if value is not None}
    attrs |= {"estimator": "fit", "families": ", ".join(chosen.families)}
    tables = _test_bytes(chosen, x.sizes[TRIAL], repeats.job.resources.threads)
    remedy = "use fewer draws, or kind='counts' if the responses are counts"
    job = repeats.needing(
        per_sample=_BYTES_PER_SAMPLE // (1 if at == "all" else len(stimuli.ranks)),
        held=tables,
        remedy=remedy,
    )
    run = partial(map_neurons, job, partial(_fit, stimuli, chosen))
    result = per_neuron(repeats, run, fields, attrs)
    if not zero_is_silence:
        result["dropout_like"] = result["dropout_like"] * np.nan
    return groups.with_fractions(result) if groups else result


def _in_order(families: Family | Iterable[Family]) -> tuple[Family, ...]:
    names = as_names(families)
    for name in names:
        check_choice("Each of families", name, FAMILIES)
    return tuple(family for family in FAMILIES if family in names)


def _checked(options: FitOptions) -> FitOptions:
    check_choice("at", options.at, get_args(At))
    check_choice("kind", options.kind, get_args(Kind))
    seed = whole_number("seed", options.seed, 0)
    check_alpha(options.alpha)
    if options.alpha * (1 + MOST_DRAWS) < 1:
        raise ValueError(
            f"alpha={options.alpha} would take more than the limit of {MOST_DRAWS} draws."
        )
    name, fewest = f"To reach alpha={options.alpha}, n_draws", ceil(1 / options.alpha) - 1
    n_draws = whole_number(name, options.n_draws, fewest, MOST_DRAWS)
    if options.step is not None and not _is_positive(options.step):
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
    numbers = n_draws, float(options.alpha), seed
    step = None if options.step is None else float(options.step)
    return FitOptions(options.at, options.families, options.kind, step, *numbers)


def _is_positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < inf


def _test_bytes(options: FitOptions, n_trials: int, threads: int) -> int:
    """Count the tables of the bootstrap test, which only continuous samples need."""
    all_counts = options.kind == "counts" or options.step is not None
    tested = "mixture" in options.families and not all_counts
    return table_bytes(n_trials, options.n_draws, threads) if tested else 0


def _fields(samples: Labelling, families: tuple[Family, ...]) -> dict[str, Field]:
    if clashes := {"family", "component"} & samples.names:
        raise ValueError(f"{clashes.pop()!r} is the name of a dim of the result. Rename it in x.")
    by_family = Labelling.along("family", list(families)) + samples
    by_component = Labelling.along("component", ["lower", "upper"]) + samples
    return {
        **dict.fromkeys(("best", "best_aic"), Field(samples, STATUS)),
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
        "transform": Field(samples, STATUS),
        "status": Field(samples, STATUS),
    }


def _fit(stimuli: Stimuli, options: FitOptions, block: Neurons) -> dict[str, Array]:
    from labeledsim.kernels.noise.distributions.verdicts import judge

    responses = stimuli.by_neuron(block.values)
    if options.at == "all":
        return judge(responses, responses, options)
    index, labels = stimuli.at_preferred(responses)
    return judge(responses, responses[index], options) | labels
