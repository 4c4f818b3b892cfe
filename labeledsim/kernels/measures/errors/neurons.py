"""The error from the choice of neurons: an exact jackknife, in closed form."""

from typing import NamedTuple

import numpy as np

from labeledsim.kernels.measures.corrections import (
    Pairs,
    PairSums,
    Sample,
    by_group,
    same_neuron_sums,
)
from labeledsim.kernels.measures.errors.factors import Estimates, Factors
from labeledsim.kernels.measures.errors.freedom import freedom_of
from labeledsim.kernels.types import Floats, Mask

_SHARES, _S3 = [0, 1, 3], 2
"""Where S₁, S₂ and S₄ lie among the sums, and S₃, which follows from the traces instead."""


class NeuronError(NamedTuple):
    """What the neurons of one side do to a measure. All but ``effects`` are (batch, x, y)."""

    effects: Floats
    """As (batch, neuron, y). Their squares add up to the variance."""
    variance: Floats
    freedom: Floats
    bias: Floats


def leave_one_out(pairs: Pairs) -> Estimates:
    """Return the estimates with each population of y, less each neuron of x: (batch, neuron, y)."""
    x, y = pairs.x.breakdown, pairs.y.breakdown
    batch, group = np.arange(len(x.diagonal))[:, None], x.populations()
    ours = _without_each(pairs.x)[:, :, None]
    theirs, cross = pairs.y.sums[:, None, :], pairs.cross[batch, group, slice(None)]
    removed, same = x.cross_shares.mT, cross.same
    our_trace = (pairs.x.own.trace[0][batch, group] - x.norms[0])[..., None]
    their_trace = pairs.y.own.trace[0][:, None]
    if pairs.same_neurons:
        inside = _in_y(pairs)
        itself = same_neuron_sums(x)[..., None]
        mirrored = np.take_along_axis(y.cross_shares, group[None, :, None], axis=2).mT
        removed = removed + inside * (mirrored - itself[_SHARES])
        same, their_trace = same - inside * itself, their_trace - inside * x.norms[0][..., None]
        fewer = _without_each(pairs.y)[:, :, None]
        theirs = PairSums(
            np.where(inside, fewer.total, theirs.total),
            np.where(inside, fewer.same, theirs.same),
            np.where(inside, fewer.fraction, theirs.fraction),
        )
    total = np.insert(cross.total[_SHARES] - removed, _S3, our_trace * their_trace, axis=0)
    cross = PairSums(total, same, np.maximum(ours.fraction, theirs.fraction))
    return Estimates(*(sums.estimate(pairs.x.weights) for sums in (cross, ours, theirs)))


def neuron_error(
    pairs: Pairs, without: Estimates, measure: Factors, *, shared: bool
) -> NeuronError:
    """Jackknife the neurons of x, given ``leave_one_out``, with or without those that y shares."""
    x, value = pairs.x.breakdown, measure.of(Estimates(*pairs.estimates()))
    group = x.populations()
    of_neuron = np.arange(len(value))[:, None], group

    def total(values: Floats) -> Floats:
        return by_group(np.moveaxis(values, -1, 0), group, value.shape[1]).transpose(1, 2, 0)

    members = np.ones(without.cross.product.shape) * (group >= 0)[..., None]
    if pairs.same_neurons and not shared:
        members *= ~_in_y(pairs)
    members *= ~measure.is_fixed(pairs)[of_neuron]
    weights, n = members * x.weights[..., None], total(members)
    change = np.where(weights > 0, measure.of(without) - value[of_neuron], 0)
    # The changes cancel to first order only if all are there, so delegates can show no bias.
    drift = np.where(total(abs(weights - members)) == 0, total(change), 0)
    scale = (1 - pairs.x.sums.fraction[:, :, None]) * np.maximum(n - 1, 0) / np.maximum(n, 1)
    centred = change - (drift / np.maximum(n, 1))[of_neuron]
    weights *= scale[of_neuron]
    effects = np.where(weights > 0, np.sqrt(weights) * centred, 0)
    variance, fourth = total(squares := effects**2), total(squares**2)
    bias = np.where(scale > 0, scale * drift, 0)
    return NeuronError(effects, variance, freedom_of(variance, fourth, n), bias)


def _in_y(pairs: Pairs) -> Mask:
    """Say whether each (batch, neuron) of x is in each population of y."""
    inside: Mask = pairs.y.breakdown.populations()[..., None] == range(pairs.y.own.total.shape[1])
    return inside


def _without_each(sample: Sample) -> PairSums:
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
    return PairSums(total, full.same - itself, full.fraction - 1 / sample.size[at[1]])
