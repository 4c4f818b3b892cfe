"""From a block of neurons to each sample's fits and best family."""

import numpy as np

from labeledsim.kernels.noise.distributions.bootstrap import bootstrap_p_values
from labeledsim.kernels.noise.distributions.continuous import fit_continuous, fit_mixtures
from labeledsim.kernels.noise.distributions.counts import fit_counts
from labeledsim.kernels.noise.distributions.families import (
    FAMILIES,
    FEWEST_TRIALS,
    FIT_SIZE,
    INVERSES,
    LOGNORMAL,
    MIXTURE,
    N_PARAMETERS,
    NEGATIVE_BINOMIAL,
    NO_TRANSFORM,
    POISSON,
    FitOptions,
)
from labeledsim.kernels.noise.distributions.lattice import (
    LARGEST_COUNT,
    count_steps,
    offset_steps,
    own_steps,
)
from labeledsim.kernels.noise.distributions.mixture import QUICK
from labeledsim.kernels.noise.distributions.tables import table_p_values
from labeledsim.kernels.noise.distributions.transforms import UNKNOWN, find_transform
from labeledsim.kernels.noise.pieces import pieces
from labeledsim.kernels.noise.variability import trial_moments
from labeledsim.kernels.reasons import OK, first_reason
from labeledsim.kernels.types import Array, Floats, Ints, Mask

_PIECE_SAMPLES, _PIECE_VALUES = 256, 2**16
_LEAST_STATE = 0.0995
"""The share of trials below which a component is a few outliers, and no state.

It is just under a tenth, so that rounding does not decide about 3 trials in 30.
"""
_NAMES = np.array([*FAMILIES, "none"], object)


def judge(responses: Floats, samples: Floats, options: FitOptions) -> dict[str, Array]:
    """Fit ``samples`` (neuron, stimulus, trial), which are some or all of ``responses``.

    The last axis of each result runs over the samples as (stimulus, neuron), flattened.
    """
    samples, steps = np.sort(samples), _steps(responses, options)  # NaN goes last.
    transforms = np.full(len(steps), NO_TRANSFORM, object)
    if options.kind == "auto" and options.step is None:
        transforms = _undo_transforms(responses, samples, steps)
    transform, common = (np.tile(each, samples.shape[1]) for each in (transforms, steps))
    samples, step = samples.swapaxes(0, 1).reshape(len(common), -1), common.copy()
    n_trials, origin = (samples == samples).sum(axis=1), np.zeros(len(step))
    if options.step is None and responses.shape[1] > 1:
        step = own_steps(samples, step)
    if options.kind == "auto":
        rest = np.isnan(step)
        origin[rest] = samples[rest, 0]
        step[rest] = offset_steps(samples[rest], origin[rest])
    binned = ~np.isnan(step)
    origin[~binned] = np.nan
    samples[binned] = np.rint((samples[binned] - origin[binned, None]) / step[binned, None])
    # Rates from stimuli of different lengths are uneven together, but each has a step of its own.
    transform[(transform == UNKNOWN) & binned & (step != common)] = NO_TRANSFORM

    status = _status(samples, n_trials, binned, transform, options)
    shifted = np.where(binned, origin != 0, samples[:, 0] <= 0)
    fits = np.full((len(FAMILIES), len(step), FIT_SIZE), np.nan)
    p_mixture = np.full(len(step), np.nan)
    groups = np.where(status == OK, 2 * n_trials + binned, 0)
    for group in np.unique(groups[groups > 0]):
        (n, in_bins), rows = divmod(int(group), 2), groups == group
        alike = np.ascontiguousarray(samples[rows, :n])
        fits[:, rows], p_mixture[rows] = _fit_and_test(alike, bool(in_bins), shifted[rows], options)

    aic = _aic(fits, shifted)
    best_aic = _lowest(aic)
    rejected = (best_aic == MIXTURE) & ~(p_mixture <= options.alpha)
    best = np.where(rejected, _best_single(aic), best_aic)
    # Any family with two parameters fits 0s and 1s exactly, so none can be preferred to another.
    binary = binned & (samples[:, 0] == 0) & (np.fmax.reduce(samples, axis=1) == 1)
    undecided = binary & (status == OK) & (best != POISSON)
    status[undecided], best[undecided], best_aic[undecided] = "only two values", -1, -1

    parameters = _parameters(fits, np.where(binned, step, 1), np.where(binned, origin, 0))
    dropout = (best == MIXTURE) & _has_silent_component(parameters)
    # Switching off adds variance, so counts that are more regular than Poisson's do not.
    counted = trial_moments(samples[dropout & binned])
    dropout[dropout & binned] = counted.squares > counted.n * counted.mean
    dropout |= ~binned & (status == OK) & _has_exact_zeros(samples, n_trials)
    wanted = [FAMILIES.index(family) for family in options.families]
    return parameters | {
        "best": _NAMES[best],
        "best_aic": _NAMES[best_aic],
        "aic": aic[wanted],
        "loglik": fits[wanted, :, 0],
        "p_mixture": p_mixture,
        "dropout_like": dropout,
        "n_trials": n_trials,
        "step": step,
        "origin": origin,
        "transform": transform,
        "status": status,
    }


def _steps(responses: Floats, options: FitOptions) -> Floats:
    """Return the size of one count for each neuron, or NaN if its responses are not counts."""
    rows = responses.reshape(len(responses), -1)
    if options.kind == "continuous":
        return np.full(len(rows), np.nan)
    if options.step is not None:
        counts = np.rint(rows / options.step)
        if (wrong := counts[(counts < 0) | (counts > LARGEST_COUNT)]).size:
            raise ValueError(
                f"Counts must lie between 0 and {LARGEST_COUNT}, and step={options.step:g} gives "
                f"{wrong[0]:g}. Correct step=, or leave it out."
            )
        return np.full(len(rows), options.step)
    steps = count_steps(rows, certain=options.kind == "counts")
    if options.kind == "counts":
        wrong = rows[np.isnan(steps)]
        if (wrong := wrong[(wrong != 0) & (wrong == wrong)]).size:
            raise ValueError(
                f"kind='counts', but a neuron's values, such as {wrong[:3]}, are not counts times "
                "a constant. For rounded rates, pass the rate of one count as step=."
            )
    return steps


def _undo_transforms(responses: Floats, samples: Floats, steps: Floats) -> Array:
    """Name each neuron's transform. If it is known, undo it in ``samples``, and set the step."""
    transforms = np.full(len(steps), NO_TRANSFORM, object)
    tied = (samples[..., 1:] == samples[..., :-1]).any(axis=(1, 2))
    for neuron in np.flatnonzero(tied & (steps != 1)):
        transforms[neuron] = find_transform(responses[neuron])
        if inverse := INVERSES.get(transforms[neuron]):
            samples[neuron] = inverse(samples[neuron])
            steps[neuron] = count_steps(inverse(responses[neuron]).reshape(1, -1))[0]
    return transforms


def _has_silent_component(parameters: dict[str, Array]) -> Mask:
    """Say whether the mixture has two real states, the lower of which is at zero.

    A heavy tail also makes a mixture, but its components overlap, or one is a few outliers. So do
    skewed responses that begin at zero, but their lower component lies wholly above it.
    """
    weights, means, sds = (parameters[f"mixture_{name}"] for name in ("weight", "mean", "sd"))
    from_zero = np.abs(means[0]) / sds[0]
    apart = (means[1] - means[0]) / np.sqrt((sds**2).mean(axis=0))
    two_states = (apart > 2 + from_zero) & (weights.min(axis=0) >= _LEAST_STATE)
    return np.asarray(two_states & (from_zero < 2))


def _has_exact_zeros(samples: Floats, n_trials: Ints) -> Mask:
    """Continuous noise gives no exact zeros, so those are a state whatever fits the rest.

    Rounding gives some too, but then other values repeat as well.
    """
    zeros = (samples == 0).sum(axis=1)
    other_ties = ((np.diff(samples) == 0) & (samples[:, 1:] != 0)).sum(axis=1)
    two_states = np.minimum(zeros, n_trials - zeros) >= _LEAST_STATE * n_trials
    return np.asarray(two_states & (other_ties < zeros))


def _status(
    samples: Floats, n_trials: Ints, binned: Mask, transform: Array, options: FitOptions
) -> Array:
    def at_rank(rank: Ints) -> Floats:
        return samples[np.arange(len(samples)), np.clip(rank, 0, samples.shape[1] - 1)]

    least, second = samples[:, 0], at_rank(np.array(1))
    last_but_one, last = at_rank(n_trials - 2), at_rank(n_trials - 1)
    reasons = {
        "no trials": n_trials == 0,
        f"fewer than {FEWEST_TRIALS} trials": n_trials < FEWEST_TRIALS,
        "constant": least == last,
        "only one trial differs": (least == last_but_one) | (second == last),
        "counts after an unknown transform": transform == UNKNOWN,
        "not counts": ~binned & {"gaussian", "lognormal"}.isdisjoint(options.families),
    }
    return first_reason(reasons)


def _fit_and_test(
    samples: Floats, binned: bool, shifted: Mask, options: FitOptions
) -> tuple[Floats, Floats]:
    """Return the fits (family, sample, fit) and p-values of samples of one size and kind."""
    fits = np.full((len(FAMILIES), len(samples), FIT_SIZE), np.nan)
    at_once = min(_PIECE_SAMPLES, _PIECE_VALUES // samples.shape[1])
    for rows in pieces(len(samples), at_once):
        for family in map(FAMILIES.index, options.families):
            fits[family, rows] = (fit_counts if binned else fit_continuous)(family, samples[rows])
    if "mixture" not in options.families:
        return fits, np.full(len(samples), np.nan)

    aic = _aic(fits, shifted)
    nulls = _best_single(aic)
    null_fits = fits[nulls, np.arange(len(samples))]
    if binned:
        ratios = fits[MIXTURE, :, 0] - null_fits[:, 0]
        seed = np.random.SeedSequence(options.seed).generate_state(1, np.uint64)[0]
        test = _lowest(aic) == MIXTURE, options.n_draws, options.alpha, seed
        return fits, bootstrap_p_values(samples, nulls, null_fits, ratios, *test)
    quick = [fit_mixtures(samples[rows], QUICK)[:, 0] for rows in pieces(len(samples), at_once)]
    ratios, skewed = np.concatenate(quick) - null_fits[:, 0], nulls == LOGNORMAL
    null = np.where(skewed, null_fits[:, 2], 0), skewed & shifted, samples.shape[1]
    return fits, table_p_values(ratios, *null, options.n_draws, options.seed)


def _aic(fits: Floats, shifted: Mask) -> Floats:
    """A shift is a parameter of each family that has a lower end."""
    n_parameters = np.repeat(np.array(N_PARAMETERS)[:, None], len(shifted), axis=1)
    n_parameters[[LOGNORMAL, POISSON, NEGATIVE_BINOMIAL]] += shifted
    aic: Floats = 2 * (n_parameters - fits[..., 0])
    return aic


def _lowest(aic: Floats) -> Ints:
    """Return each sample's family with the lowest AIC, or -1 if none was fitted."""
    return np.where(np.isnan(aic).all(axis=0), -1, np.fmin(aic, np.inf).argmin(axis=0))


def _best_single(aic: Floats) -> Ints:
    return _lowest(np.where(np.arange(len(aic))[:, None] == MIXTURE, np.nan, aic))


def _parameters(fits: Floats, step: Floats, origin: Floats) -> dict[str, Array]:
    """Name the parameters, and turn counts back into the unit of the responses."""
    gaussian, mixture, lognormal, poisson, negative_binomial = fits[..., 1:].mT
    return {
        "gaussian_mean": origin + step * gaussian[0],
        "gaussian_sd": step * gaussian[1],
        "mixture_weight": np.stack([mixture[0], 1 - mixture[0]]),
        "mixture_mean": origin + step * mixture[[1, 3]],
        "mixture_sd": step * np.sqrt(mixture[[2, 4]]),
        "lognormal_mu": lognormal[0] + np.log(step),
        "lognormal_sigma": lognormal[1].copy(),  # A view would keep all fits alive.
        "lognormal_shift": lognormal[2] - origin,
        "poisson_mean": origin + step * poisson[0],
        "negative_binomial_mean": origin + step * negative_binomial[0],
        "negative_binomial_dispersion": negative_binomial[1].copy(),
    }
