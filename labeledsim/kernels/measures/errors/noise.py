"""The error from trial noise alone, for an interval that is about the stimuli shown."""

import numpy as np

from labeledsim.kernels.measures.corrections import Pairs
from labeledsim.kernels.measures.errors.factors import Estimates, Factors
from labeledsim.kernels.types import Floats, Mask


def noise_effects(pairs: Pairs, measure: Factors, keep: Mask) -> Floats:
    """Return the first-order effect of each stimulus's noise, which all neurons may share.

    They are (batch, x, y, stimulus), and shrunk by the variance that the jackknife has already.
    """
    ours, our_overlap = _of_x(pairs, measure)
    theirs, their_overlap = _of_x(pairs.swapped(), measure.swapped())
    used = keep[:, None, None]
    effects = (ours + theirs.swapaxes(1, 2)) * used
    effects -= used * effects.sum(axis=-1, keepdims=True) / used.sum(axis=-1, keepdims=True)
    variance = np.vecdot(effects, effects)
    left = np.where(variance > 0, 1 - (our_overlap + their_overlap.mT) / variance, 0)
    shrunk: Floats = effects * np.sqrt(left.clip(0))[..., None]
    return shrunk


def _of_x(pairs: Pairs, measure: Factors) -> tuple[Floats, Floats]:
    """Return how x's noise moves a measure, and the variance that its jackknife has too."""
    x, breakdown, estimates = pairs.x, pairs.x.breakdown, Estimates(*pairs.estimates())
    value, trace = measure.of(estimates), x.own.trace[0]
    if not (breakdown.own_noise.size and measure.depends_on_x):
        return np.zeros((*value.shape, 1)), np.zeros(value.shape)
    # The derivatives of Sums.estimate by S₁, by tr G and by the same-neuron sum.
    (s1, _, s3, _), same, fraction = x.sums.total, x.sums.same[0], x.sums.fraction
    distinct = np.where(fraction == 1, 0, (s1 - same) / (s3 - same))
    gain = np.where(fraction == 1, 1, (s3 - fraction * same) / (s3 - same))
    slopes = gain, 2 * trace * distinct * (1 - gain), (1 - distinct) * (fraction - gain)

    power = (measure.cka + measure.bound) / 2 + measure.pr
    by_own = -power * value * np.stack(slopes)[..., None] / estimates.x.product
    by_own[1] += (measure.bound + 2 * measure.pr) * value / trace[..., None]
    by_cross = value / estimates.cross.product if measure.cka else 0 * value
    effects = by_cross[..., None] * breakdown.cross_noise
    effects += np.einsum("kbxy,kbxp->bxyp", by_own, breakdown.own_noise)
    weights = np.concatenate([by_cross[None], by_own])
    private = np.einsum("kbxy,klbxy,lbxy->bxy", weights, breakdown.noise_moments, weights)
    return effects, private * (1 - fraction)[:, :, None]
