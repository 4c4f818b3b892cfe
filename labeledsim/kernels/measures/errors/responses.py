"""What single responses do to a measure, to first order."""

import numpy as np

from labeledsim.kernels.measures.corrections import Pairs, by_group
from labeledsim.kernels.measures.errors.factors import Estimates, Factors
from labeledsim.kernels.types import Floats, Ints, Mask


def noise_effects(pairs: Pairs, measure: Factors, keep: Mask) -> Floats:
    """Return the effect of each stimulus's noise, which all neurons may share.

    They are (batch, x, y, stimulus), and are the error if the stimuli shown are all that matter.
    """

    def of_x(pairs: Pairs, measure: Factors) -> Floats:
        x, slopes = pairs.x.breakdown, _slopes(pairs, measure)
        if not (x.own_noise.size and measure.depends_on_x):
            return np.zeros((*slopes.shape[1:], 1))
        own: Floats = np.einsum("kbxy,kbxp->bxyp", slopes[1:], x.own_noise)
        return own + slopes[0, ..., None] * x.cross_noise

    used = keep[:, None, None]
    effects = used * (
        of_x(pairs, measure) + of_x(pairs.swapped(), measure.swapped()).swapaxes(1, 2)
    )
    centred: Floats = effects - used * effects.sum(-1, keepdims=True) / used.sum(-1, keepdims=True)
    return centred


def counted_twice(pairs: Pairs, measure: Factors, cross_rows: Floats, n_stimuli: Ints) -> Floats:
    """Return the variance from x's single responses, which is both a neuron's and a stimulus's."""
    slopes, x = _slopes(pairs, measure), pairs.x.breakdown
    if not x.moments.size:
        return np.zeros(slopes.shape[1:])
    variance: Floats = np.einsum("kbxy,klbxy,lbxy->bxy", slopes, x.moments, slopes)
    if cross_rows.size:
        # Unlike noise, the responses of one neuron or to one stimulus have a mean effect.
        group, norm = x.populations(), x.norms[0]
        own = np.stack([4 * (x.own_shares[0] - x.own_shares[2]), norm, 2 * (norm**2 - x.norms[3])])
        of_neuron = slopes[:, np.arange(len(group))[:, None], group]
        sums = np.einsum("kbny,kbn->ybn", of_neuron[1:], own)
        sums += 2 * np.moveaxis(of_neuron[0] * (x.cross_shares[0] - x.cross_shares[2]).mT, -1, 0)
        squares = by_group(
            np.where(x.weights > 0, x.weights * sums**2, 0), group, variance.shape[1]
        )
        variance -= squares.transpose(1, 2, 0) / n_stimuli[:, None, None]

        own = np.stack([4 * x.own_rows, x.diagonal, 2 * x.same_rows])
        sums = np.einsum("kbxy,kbxp->bxyp", slopes[1:], own) + 2 * slopes[0, ..., None] * cross_rows
        variance -= np.vecdot(sums, sums) / pairs.x.own.n_neurons[..., None]
    return np.asarray(variance.clip(0) * (1 - pairs.x.sums.fraction)[:, :, None])


def _slopes(pairs: Pairs, measure: Factors) -> Floats:
    """Return the derivatives by the cross S₁, and by x's S₁, tr G and same-neuron sum."""
    x, estimates = pairs.x, Estimates(*pairs.estimates())
    value, trace, fraction = measure.of(estimates), x.own.trace[0], x.sums.fraction
    total, same = x.sums.of_stimuli(x.weights)
    others = total.traces - same.traces
    distinct = np.where(fraction == 1, 0, (total.product - same.product) / others)
    gain = np.where(fraction == 1, 1, (total.traces - fraction * same.traces) / others)
    of_estimate = gain, 2 * trace * distinct * (1 - gain), (1 - distinct) * (fraction - gain)

    by_own = -measure.power * value * np.stack(of_estimate)[..., None] / estimates.x.product
    by_own[1] += (measure.bound + 2 * measure.pr) * value / trace[..., None]
    by_cross = value / estimates.cross.product if measure.cka else 0 * value
    return np.concatenate([by_cross[None], by_own])
