"""The error bar of corrected CKA: a jackknife over neurons, plus the variance from trial noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from labeledsim.kernels.measures.corrections import (
    Corrections,
    Pairs,
    Sample,
    Sums,
    by_group,
    over_shared_neurons,
    same_neuron_sums,
)
from labeledsim.kernels.measures.formulas import similarity
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints

_LEVEL = 0.95
_SHARES, _S3 = [0, 1, 3], 2
"""Where S₁, S₂ and S₄ lie among the sums, and S₃, which follows from the traces instead."""


class _Error(NamedTuple):
    """One source of error, for each (batch, x, y)."""

    variance: Floats
    freedom: Floats
    bias: Floats | float = 0.0

    def swapped(self) -> "_Error":
        return _Error(*(each.mT for each in np.broadcast_arrays(*self)))


@np.errstate(all="ignore")
def denoised(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the measures, with ``cka`` clipped and its 95% interval."""
    found = similarity(corrections, terms, n_stimuli)
    cka, pairs = found["cka"], Pairs.of(terms, n_stimuli, corrections)
    errors = [_noise_error(pairs, cka, n_stimuli)]
    if pairs.x.size is not None:
        errors.append(_neuron_error(pairs, cka, count_shared=True))
    if pairs.y.size is not None:
        errors.append(_neuron_error(pairs.swapped(), cka.mT, count_shared=False).swapped())

    variance = np.sum([error.variance for error in errors], axis=0)
    # Welch and Satterthwaite's degrees of freedom for a sum of variances.
    inverse = np.sum([(error.variance / variance) ** 2 / error.freedom for error in errors], axis=0)
    margin = np.where(variance == 0, 0, stdtrit(1 / inverse, (1 + _LEVEL) / 2) * np.sqrt(variance))
    # Removing all of the jackknife's bias overshoots, and removing none covers too seldom.
    centre = cka - sum(error.bias for error in errors) / 2
    # If the estimate cannot do without some one neuron, the data rule out nothing.
    low, high = np.fmax(centre - margin, 0), np.fmin(centre + margin, 1)
    # Nor do they if the whole interval is impossible, for then an assumption has failed.
    low, high = np.where((low > high) & (margin > 0), [0 * low, 0 * low + 1], [low, high])
    stderr = np.sqrt(np.where(np.isnan(variance), np.inf, variance))
    return found | clipped(cka, stderr, low, high)


def clipped(cka: Floats, stderr: Floats, low: Floats, high: Floats) -> dict[str, Array]:
    """Bring an estimate within [0, 1], and widen its interval to include it."""
    possible = np.clip(cka, 0, 1)
    return {
        "cka": possible,
        "unclipped": cka,
        "stderr": np.where(np.isnan(cka), np.nan, stderr),
        "low": np.minimum(low, possible),
        "high": np.maximum(high, possible),
    }


def leave_one_out(pairs: Pairs) -> Floats:
    """Return the CKA with each population of y, less each neuron of x: (batch, neuron, y)."""
    x, y = pairs.x.breakdown, pairs.y.breakdown
    batch, group = np.arange(len(x.diagonal))[:, None], x.populations()
    ours = _without_each(pairs.x)[:, :, None]
    theirs, cross = pairs.y.sums[:, None, :], pairs.cross[batch, group, slice(None)]
    removed, same = x.cross_shares.mT, cross.same
    our_trace = (pairs.x.own.trace[0][batch, group] - x.norms[0])[..., None]
    their_trace = pairs.y.own.trace[0][:, None]
    if pairs.same_neurons:
        inside = y.populations()[..., None] == np.arange(their_trace.shape[-1])
        itself = same_neuron_sums(x)[..., None]
        mirrored = np.take_along_axis(y.cross_shares, group[None, :, None], axis=2).mT
        removed = removed + inside * (mirrored - itself[_SHARES])
        same, their_trace = same - inside * itself, their_trace - inside * x.norms[0][..., None]
        fewer = _without_each(pairs.y)[:, :, None]
        theirs = Sums(
            np.where(inside, fewer.total, theirs.total),
            np.where(inside, fewer.same, theirs.same),
            np.where(inside, fewer.fraction, theirs.fraction),
        )
    total = np.insert(cross.total[_SHARES] - removed, _S3, our_trace * their_trace, axis=0)
    cross = Sums(total, same, np.maximum(ours.fraction, theirs.fraction))
    xy, xx, yy = (sums.estimate(pairs.x.weights).product for sums in (cross, ours, theirs))
    cka: Floats = xy / np.sqrt(xx) / np.sqrt(yy)
    return cka


def _without_each(sample: Sample) -> Sums:
    """Return the sums of each neuron's population with itself, less that neuron."""
    breakdown = sample.breakdown
    assert sample.size is not None
    at = np.arange(len(breakdown.diagonal))[:, None], breakdown.populations()
    full, itself = sample.sums[at], same_neuron_sums(breakdown)
    shares = np.insert(
        breakdown.own_shares, _S3, breakdown.norms[0] * sample.own.trace[0][at], axis=0
    )
    # With one varying neuron left there are no distinct pairs, only rounding error.
    too_few = sample.n_varying()[at] - (itself[1] != 0) < 2
    total = np.where(too_few, np.nan, full.total - 2 * shares + itself)
    return Sums(total, full.same - itself, full.fraction - 1 / sample.size[at[1]])


def _neuron_error(pairs: Pairs, cka: Floats, *, count_shared: bool) -> _Error:
    """Jackknife the neurons of x. Those that y shares are counted on one side only."""
    group, (_, n_groups, n_others) = pairs.x.breakdown.populations(), cka.shape
    change = leave_one_out(pairs) - cka[np.arange(len(cka))[:, None], group]
    counted = np.ones(change.shape, bool)
    if pairs.same_neurons:
        shared = pairs.y.breakdown.populations()[..., None] == np.arange(n_others)
        counted = counted if count_shared else ~shared
        # A population is the same as itself whichever neuron goes.
        alike = _alike(pairs)[np.arange(len(cka))[:, None], group]
        change = np.where(alike, 0, change)
    change = np.where(counted, change, 0)
    moments = np.moveaxis(np.stack([counted, change, change**2]), -1, 1)
    n, total, squares = np.moveaxis(by_group(moments, group, n_groups), 1, -1)
    unseen = 1 - pairs.x.sums.fraction[:, :, None]
    weight = unseen * np.maximum(n - 1, 0) / np.maximum(n, 1)
    variance = np.maximum(squares - total**2 / np.maximum(n, 1), 0)
    bias, variance = (np.where(unseen == 0, 0, weight * each) for each in (total, variance))
    return _Error(variance, np.maximum(n - 1, 1), bias)


def _alike(pairs: Pairs) -> Array:
    """Say which pairs are one population twice."""
    shared = over_shared_neurons(np.ones_like(pairs.x.breakdown.membership), pairs.x, pairs.y)
    ours, theirs = pairs.x.own.n_neurons[:, :, None], pairs.y.own.n_neurons[:, None]
    return np.asarray((shared == ours) & (shared == theirs))


def _noise_error(pairs: Pairs, cka: Floats, n_stimuli: Ints) -> _Error:
    """Add up the first-order effect of each stimulus's noise, which all neurons may share."""
    ours, our_overlap = _noise_effects(pairs, cka)
    theirs, their_overlap = _noise_effects(pairs.swapped(), cka.mT)
    effects, p = ours + theirs.swapaxes(1, 2), n_stimuli[:, None, None]
    variance = np.vecdot(effects, effects) - effects.sum(axis=-1) ** 2 / p
    variance = np.maximum(variance - our_overlap - their_overlap.mT, 0)
    if pairs.same_neurons:
        variance = np.where(_alike(pairs), 0, variance)
    return _Error(variance, np.maximum(p - 1.0, 1))


def _noise_effects(pairs: Pairs, cka: Floats) -> tuple[Floats, Floats]:
    """Return how x's noise moves CKA, by stimulus, and the variance that its jackknife has too."""
    x, breakdown = pairs.x, pairs.x.breakdown
    if not breakdown.own_noise.size:
        return np.zeros((*cka.shape, 1)), np.zeros(cka.shape)
    xx, yy = (side.sums.estimate(pairs.x.weights).product for side in (x, pairs.y))
    # The derivatives of Sums.estimate by S₁, by tr G and by the same-neuron sum.
    (s1, _, s3, _), same, fraction = x.sums.total, x.sums.same[0], x.sums.fraction
    distinct = np.where(fraction == 1, 0, (s1 - same) / (s3 - same))
    gain = np.where(fraction == 1, 1, (s3 - fraction * same) / (s3 - same))
    slopes = gain, 2 * x.own.trace[0] * distinct * (1 - gain), (1 - distinct) * (fraction - gain)
    by_cross = 1 / np.sqrt(xx)[:, :, None] / np.sqrt(yy)[:, None]
    by_own = -cka / 2 * (np.stack(slopes) / xx)[..., None]
    effects = by_cross[..., None] * breakdown.cross_noise
    effects += np.einsum("kbxy,kbxp->bxyp", by_own, breakdown.own_noise)
    weights = np.concatenate([by_cross[None], by_own])
    private = np.einsum("kbxy,klbxy,lbxy->bxy", weights, breakdown.noise_moments, weights)
    return effects, private * (1 - fraction)[:, :, None]
