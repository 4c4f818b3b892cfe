"""What some neurons add to the inner products of noise, signal and the common directions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.noise.subspaces.design import clip_means
from labeledsim.kernels.noise.variability import Moments, trial_moments
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, Ints, SizedRecord

N_FOLDS = 3
_QUIET = 0.05
"""The share of a neuron's overall noise that is added to that in a clip, which may be none."""


class _Additive(SizedRecord):
    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.add, vars(self).values(), vars(other).values(), strict=True))


@dataclass(frozen=True)
class FoldSums(_Additive):
    """Sums over neurons for one fold, each neuron in units of its noise in the stimulus's clip.

    ``stimulus`` is that of the noise, and ``exemplar`` that of the signal.
    """

    noise_signal: Floats
    """(stimulus, trial, a or b, exemplar)"""
    noise_common: Floats
    """(stimulus, trial, U)"""
    common_signal: Floats
    """(stimulus, U, a or b, exemplar)"""
    common_common: Floats
    """(stimulus, U, U)"""
    n_neurons: Floats
    """(stimulus,)"""


@dataclass(frozen=True)
class Diagonals(_Additive):
    """Sums that give the terms Cᵢᵢ Sᵢᵢ, which are no correlations and must be taken out.

    ``weight`` is what else a neuron is multiplied by: 1, its noise variance, U₀U₀, U₀U₁ or U₁U₁.
    """

    signal_signal: Floats
    """(stimulus, weight, ab or aa or bb, exemplar)"""
    common_signal: Floats
    """(stimulus, weight, U, a or b, exemplar)"""
    common_common: Floats
    """(stimulus, weight, U, U)"""
    noise: Floats
    """(stimulus,): the noise variance."""


def sums_bytes(n_stimuli: int, n_trials: int) -> tuple[int, int]:
    """Return the size of the ``FoldSums``, and of the ``Diagonals``, of all folds."""
    table = 8 * n_stimuli * (n_stimuli + 3)
    return table * (2 * n_trials + 6 * N_FOLDS), table * 45 * N_FOLDS


def fold_sums(responses: Floats, clips: Ints) -> list[tuple[FoldSums, Diagonals]]:
    """Sum up (neuron, stimulus, trial) for each fold as the noise. NaN is a missing trial."""
    folds = [np.ascontiguousarray(responses[..., at::N_FOLDS]) for at in range(N_FOLDS)]
    moments = [trial_moments(fold) for fold in folds]
    precision = _precision(moments, clips)
    signals = [_centred(each.mean, clips) for each in moments]
    sums = []
    for at, (fold, (count, mean, _)) in enumerate(zip(folds, moments, strict=True)):
        first, second = (at + 1) % N_FOLDS, (at + 2) % N_FOLDS
        means = moments[first].mean, moments[second].mean
        usable = (count > 1) & ~np.isnan(means[0] + means[1])
        noise = np.nan_to_num(fold - mean[..., None], copy=False)
        # In these units, products that are summed over trials are covariances.
        noise /= np.sqrt(np.maximum(count - 1, 1))[..., None]
        response, error = (np.nan_to_num(means[0] + sign * means[1]).T / 2 for sign in (1, -1))
        a, b = signals[first], signals[second]
        sums.append(_sums(noise.transpose(1, 2, 0), a, b, response, error, (precision * usable).T))
    return sums


@np.errstate(invalid="ignore", divide="ignore")
def _precision(folds: list[Moments], clips: Ints) -> Floats:
    """Return (neuron, stimulus): one over the noise variance in the clip, or 0 if there is none.

    It is taken within the folds. Across them, it would favour a clip's signal where a and b agree.
    """
    squares = np.nansum([fold.squares for fold in folds], axis=0)
    freedom = np.sum([np.maximum(fold.n - 1, 0) for fold in folds], axis=0)
    overall = squares.sum(axis=1, keepdims=True) / freedom.sum(axis=1, keepdims=True)
    variance = clip_means(squares, clips) / clip_means(freedom, clips) + _QUIET * overall
    return np.where(variance > 0, 1 / variance, 0)[:, clips]


@np.errstate(invalid="ignore")
def _centred(means: Floats, clips: Ints) -> Floats:
    """Return (exemplar, neuron): the means less those of their clips, and 0 where unknown."""
    centres = clip_means(np.nan_to_num(means), clips) / clip_means(means == means, clips)
    return np.nan_to_num(means - centres[:, clips]).T


def _sums(
    noise: Floats, a: Floats, b: Floats, response: Floats, error: Floats, precision: Floats
) -> tuple[FoldSums, Diagonals]:
    """All arguments have the stimuli first and the neurons last."""
    n_stimuli, _, n_neurons = noise.shape
    root = np.sqrt(precision)
    noise = np.multiply(noise, root[:, None], order="C")
    common = np.stack([response * root, root, error * root], axis=1)
    squares = np.einsum("stn,stn->sn", noise, noise)
    pairs = common[:, [0, 0, 1]] * common[:, [0, 1, 1]]
    weights = np.concatenate([np.ones_like(pairs[:, :1]), squares[:, None], pairs], axis=1)
    weighted = weights[:, :, None] * common[:, None]

    def against(rows: Floats, signal: Floats) -> Floats:
        found = product(rows.reshape(-1, n_neurons), signal.reshape(-1, n_neurons))
        return found.reshape(*rows.shape[:-1], -1, n_stimuli)

    signal = np.stack([a, b])
    diagonals = Diagonals(
        against(weights * precision[:, None], np.stack([a * b, a * a, b * b])),
        against(weighted * root[:, None, None], signal),
        weighted @ common[:, None].mT,
        squares.sum(axis=1),
    )
    sums = FoldSums(
        against(noise * root[:, None], signal),
        noise @ common.mT,
        diagonals.common_signal[:, 0].copy(),
        diagonals.common_common[:, 0].copy(),
        (precision > 0).sum(axis=1).astype(float),
    )
    return sums, diagonals
