"""Is the effect larger than independent noise that follows the mean would make it?

Surrogates keep every mean as it was measured, so they have the data's signal subspaces, and differ
only in their noise masks. All that an effect needs of a mask is on how many of a stimulus's trials
each neuron is in it, so that number is what is drawn.

Its expectation is each neuron's own regression on its mean. For counts the regression starts from
the chance that Poisson noise gives when the total is known. That is exact whatever the true rate,
where drawing around an estimated rate would count the error of the estimate twice.
"""

import math
from collections.abc import Iterator

import numpy as np

from labeledsim.kernels.compiling import compiled, inner
from labeledsim.kernels.noise.pieces import pieces
from labeledsim.kernels.noise.seeding import own_generator
from labeledsim.kernels.noise.subspaces.design import SUBSPACES, clip_means, contrasts
from labeledsim.kernels.noise.subspaces.masks import (
    Responses,
    exemplar_subspaces,
    noise_subspaces,
    signal_subspaces,
)
from labeledsim.kernels.noise.subspaces.permutation import PIECE_VALUES
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Floats, Ints, Mask

_MOST_SEGMENTS = 6
_STIMULI_PER_SEGMENT = 8
_SMOOTH_SD = 64
"""Counts whose noise spans more steps than this are as good as continuous."""
_LEAST_FANO = 1.1
"""Keeps the overdispersed regressor apart from the Poisson one."""
_COLLINEAR = 1e-7


def excesses(
    responses: Responses, kept: Responses, held: Responses, clips: Ints, n_draws: int, seed: int
) -> dict[str, Array]:
    """Return by how much effects exceed the expected one, summed over neurons by their values.

    ``excesses`` is (2, kind, 1 + n_draws): the data's, and then the surrogates'. ``by_trial`` is
    (2, kind, trial), each trial's part of the data's, and ``in_trial`` counts the values in it.

    The first axis has all trials, and then the means of the ``kept`` trials with the noise of those
    ``held`` out. The error of a mean misleads the former if noise is skewed, and the latter if it
    varies with the mean, in opposite directions; a real excess shows in both. Counts need only the
    former, which is then repeated.
    """
    n_trials = responses.values.shape[-1]
    total = np.zeros((2, len(SUBSPACES), 1 + n_draws + n_trials))
    n_values, split = responses.n_trials.sum(axis=1), ~_is_counts(responses) & held.repeated
    for neuron, excess in enumerate(_excesses(responses, responses, clips, n_draws, seed)):
        total[: 1 if split[neuron] else 2] += n_values[neuron] * excess
    across = _excesses(kept[split], held[split], clips, n_draws, seed)
    for weight, excess in zip(n_values[split], across, strict=True):
        total[1] += weight * excess
    whole, part = ((each.values == each.values).sum(axis=1) for each in (responses, held[split]))
    return {
        "excesses": total[..., :-n_trials],
        "by_trial": total[..., -n_trials:],
        "in_trial": np.stack([whole.sum(axis=0), whole[~split].sum(axis=0) + part.sum(axis=0)]),
    }


def _excesses(
    means: Responses, noise: Responses, clips: Ints, n_draws: int, seed: int
) -> Iterator[Floats]:
    """Yield (kind, 1 + n_draws + n_trials) for each neuron: the data, the draws and the trials."""
    if not len(means.values):
        return
    mask, n_trials = noise_subspaces(noise), np.maximum(noise.n_trials, 1)
    counts = mask.sum(axis=-1)
    # In these units, least squares weighs each stimulus by its trials. A lone one has no noise.
    root = np.where(n_trials > 1, np.sqrt(n_trials), 0)
    poisson, overdispersed, freedom = _count_chances(noise)
    regressors = [*_functions_of_mean(means, clips), 1 / n_trials, poisson, overdispersed]
    basis = _orthonormal([regressor * root for regressor in regressors])

    residual = _unexplained(((counts / n_trials - poisson) * root)[:, None], basis)[:, 0]
    fitted = (counts - residual * root) / n_trials
    chances = np.clip(fitted, 0, 1)
    # Fitting the regression to each surrogate is the same as taking it out of the contrasts.
    weights = contrasts(signal_subspaces(means, clips), clips, n_trials)
    weights = _unexplained(weights * root[:, None], basis)
    surprises = (mask - fitted[..., None]) * (noise.values == noise.values)
    by_trial = (weights * (root / n_trials)[:, None]) @ surprises

    # Trials about their own mean are not independent: the two of a pair are in a mask together.
    scale = freedom * root**2 / np.maximum(n_trials - 1, 1)
    scale *= _dispersion(residual, chances * (1 - chances) * scale, basis)
    weights *= np.sqrt(scale / n_trials)[:, None]
    for at in steps(range(len(counts)), len(counts)):
        rng, excess = own_generator(seed, counts[at]), np.zeros((len(SUBSPACES), 1 + n_draws))
        excess[:, 0] = by_trial[at].sum(axis=-1)
        for some in pieces(len(clips), PIECE_VALUES // n_draws):
            uniforms = rng.random((some.stop - some.start, n_draws), np.float32)
            _draw(n_trials[at, some], chances[at, some], weights[at].T[some], uniforms, excess)
        yield np.hstack([excess, by_trial[at]])


def _functions_of_mean(responses: Responses, clips: Ints) -> list[Array]:
    """Return regressors (neuron, stimulus) that can follow any usual relation of noise to mean."""
    mean = responses.signal - responses.signal.min(axis=1, keepdims=True)
    span = mean.max(axis=1, keepdims=True)
    mean /= np.where(span > responses.rounding, span, np.inf)
    n_segments = np.clip(len(clips) // _STIMULI_PER_SEGMENT, 1, _MOST_SEGMENTS)
    even = np.arange(n_segments) / n_segments
    # Tuning is often skewed: knots go where the stimuli are, but leave no segment very long.
    knots = (even[:, None] + np.quantile(mean, even, axis=1)) / 2
    spline = [np.ones_like(mean), *(np.maximum(mean - knot[:, None], 0) for knot in knots)]
    # Without this step, whatever the spline misses near the grand mean would pass for an excess.
    regressors = [*spline, exemplar_subspaces(responses)]

    # A total of counts says all that there is to know of their rate. Other noise follows the true
    # mean, of which the clip's mean says more, and a floor of values joins the mask all at once.
    pull = clip_means(mean, clips)[:, clips] - mean
    floor_in_mask = responses.signal > responses.noise_sd + responses.rounding
    continuous = ~_is_counts(responses)[:, None]
    return [*regressors, *(each * continuous for each in (pull, pull * mean, floor_in_mask))]


def _orthonormal(regressors: list[Array]) -> Floats:
    """Return a basis (neuron, vector, stimulus) by Gram-Schmidt, zero where nothing is new."""
    basis = np.stack(regressors, axis=1)
    for at in range(len(regressors)):
        new = basis[:, at : at + 1]
        for _ in range(2):  # Once more restores the orthogonality that rounding takes.
            new = _unexplained(new, basis[:, :at])
        length = np.linalg.norm(new, axis=-1, keepdims=True)
        basis[:, at : at + 1] = new / np.where(length > _COLLINEAR, length, np.inf)
    return basis


def _unexplained(vectors: Floats, basis: Floats) -> Floats:
    return vectors - vectors @ basis.mT @ basis


def _dispersion(residual: Floats, variance: Floats, basis: Floats) -> Floats:
    """Return (neuron, 1): how many times its ``variance`` the residual is, if more than once."""
    expected = (variance * (1 - (basis**2).sum(axis=1))).sum(axis=1, keepdims=True)
    found = (residual**2).sum(axis=1, keepdims=True)
    return np.asarray(np.maximum(1, found / np.where(expected > _COLLINEAR, expected, np.inf)))


def _is_discrete(responses: Responses) -> Mask:
    return responses.counted & (responses.noise_sd[:, 0] < _SMOOTH_SD)


def _is_counts(responses: Responses) -> Mask:
    """An offset hides whether whole steps are counts or, say, counts less a baseline count."""
    return _is_discrete(responses) & responses.from_zero


def _count_chances(responses: Responses) -> tuple[Floats, Floats, Floats]:
    """Return each trial's chance of being in the mask, with Fano factors of 1 and the neuron's own.

    The third array is the share of a mask's variance that is left once the total is known.
    Neurons that are not counts get zeros, zeros and ones.
    """
    n_trials = responses.n_trials
    signal = np.where(_is_discrete(responses)[:, None], np.nan_to_num(responses.signal), 0)
    expected = ((n_trials - 1) * signal).sum(axis=1)
    fano = np.nansum(responses.squares, axis=1) / np.where(expected > 0, expected, np.inf)
    threshold = (responses.noise_sd + responses.rounding)[:, 0]
    totals = np.rint(signal * n_trials)
    poisson, _ = _chances(totals, n_trials, threshold, np.ones_like(fano))
    return poisson, *_chances(totals, n_trials, threshold, np.maximum(fano, _LEAST_FANO))


@compiled
def _chances(
    totals: Floats, n_trials: Ints, threshold: Floats, fano: Floats
) -> tuple[Floats, Floats]:
    chances, freedom = np.zeros(totals.shape), np.ones(totals.shape)
    for neuron in range(totals.shape[0]):
        for stimulus in range(totals.shape[1]):
            total, n = totals[neuron, stimulus], n_trials[neuron, stimulus]
            if total > 0 and n > 1:
                found = _chance_given_total(total, n, threshold[neuron], fano[neuron])
                chances[neuron, stimulus], freedom[neuron, stimulus] = found
    return chances, freedom


@inner
def _chance_given_total(total: float, n: int, threshold: float, fano: float) -> tuple[float, float]:
    """Sum over one trial's share of a total, which is binomial or, above Fano 1, beta-binomial."""
    mean, contagion = total / n, (fano - 1) / total
    first, last = max(0, math.ceil(mean - threshold)), int(min(total, mean + threshold))
    chance = math.exp(
        math.lgamma(total + 1)
        - math.lgamma(first + 1)
        - math.lgamma(total - first + 1)
        + _log_rising(1 / n, contagion, first)
        + _log_rising(1 - 1 / n, contagion, total - first)
        - _log_rising(1.0, contagion, total)
    )
    inside = covariance = 0.0
    for count in range(first, last + 1):
        inside += chance
        covariance += chance * (count - mean)
        rest = total - count - 1
        chance *= (rest + 1) / (count + 1) * (1 / n + count * contagion)
        chance /= 1 - 1 / n + rest * contagion
    variance = mean * (1 - 1 / n) * (1 + total * contagion) / (1 + contagion)
    spread = inside * (1 - inside) * variance
    return 1 - inside, max(0.0, 1 - covariance**2 / spread) if spread > 0 else 0.0


@inner
def _log_rising(start: float, step: float, length: float) -> float:
    """Return the log of start (start + step) (start + 2 step) …, with ``length`` factors."""
    if step == 0:
        return length * math.log(start)
    return length * math.log(step) + math.lgamma(start / step + length) - math.lgamma(start / step)


@compiled
def _draw(n_trials: Ints, chances: Floats, weights: Floats, uniforms: Array, sums: Floats) -> None:
    """Draw binomial counts less their means, and add them, weighted, to (kind, 1 + draw)."""
    n_draws = uniforms.shape[1]
    counts, cumulative = np.empty(n_draws, np.int32), np.empty(n_trials.max() + 1)
    for stimulus in range(len(chances)):
        n, chance, uniform = n_trials[stimulus], chances[stimulus], uniforms[stimulus]
        if chance in (0.0, 1.0):
            continue
        reach = 5 * math.sqrt(n * chance * (1 - chance)) + 3
        first, last = max(0, int(n * chance - reach)), min(n, int(n * chance + reach))
        term, total, odds = 1.0, 0.0, chance / (1 - chance)
        for count in range(first, last + 1):
            total += term
            cumulative[count] = total
            term *= odds * (n - count) / (count + 1)
        # Inverting all draws at once, a step of the distribution at a time, needs no branches.
        counts[:] = first
        for count in range(first, last):
            step = np.float32(cumulative[count] / total)
            for draw in range(n_draws):
                counts[draw] += uniform[draw] >= step
        for kind in range(len(sums)):
            out, weight = sums[kind, 1:], weights[stimulus, kind]
            for draw in range(n_draws):
                out[draw] += weight * (counts[draw] - n * chance)
