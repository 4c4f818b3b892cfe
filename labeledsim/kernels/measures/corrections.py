"""Estimates of a population's sums from a sample of its neurons and stimuli.

Arrays called ``sums`` hold S₁ to S₄ of ``terms/record.py`` along their first axis.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.blocks import pooled
from labeledsim.kernels.terms.record import Breakdown, Own, Terms
from labeledsim.kernels.types import Array, Floats, Ints, Mask

_NO_BREAKDOWN = Breakdown()


@dataclass(frozen=True)
class Corrections:
    """Which sampling to undo. Trial noise is undone by the split, before any of this."""

    stimuli: bool = False
    sizes: tuple[Floats | None, Floats | None] = (None, None)
    """For each side whose neurons are a sample, each population's size; inf if it is unknown."""
    same_neurons: bool = False
    """Whether the two sides group the very same neurons."""
    rdms: tuple[bool, bool] = (False, False)
    """Which sides are given dissimilarities, whose Gram matrices may have negative eigenvalues."""


class Estimate(NamedTuple):
    """tr KL and tr K tr L, up to a factor that is the same for all estimates."""

    product: Floats
    traces: Floats


@dataclass(frozen=True)
class PairSums:
    """The sums of some pairs of populations, and the part that pairs a neuron with itself."""

    total: Floats
    same: Floats
    fraction: Floats
    """How much of the population was recorded."""

    def __getitem__(self, index: tuple[object, ...]) -> PairSums:
        at: Array = (..., *index)  # type: ignore[assignment]
        return PairSums(self.total[at], self.same[at], self.fraction[at])

    def of_stimuli(self, weights: Floats | None) -> list[Estimate]:
        """Undo only the sampling of stimuli, in the total and in the same-neuron part."""
        estimates = []
        for sums in (self.total, self.same):
            excess = 0 if weights is None else np.einsum("kb,kb...->b...", weights, sums)
            estimates.append(Estimate(sums[0] + excess, sums[2] + excess))
        return estimates

    @np.errstate(divide="ignore", invalid="ignore")
    def estimate(self, weights: Floats | None) -> Estimate:
        """Undo the sampling of neurons and, given a ``Sample``'s ``weights``, of stimuli.

        In a sample, too many pairs of neurons are a neuron with itself. So all but the recorded
        ``fraction`` of those are given the ratio S₁/S₃ that distinct neurons have.
        """
        total, same = self.of_stimuli(weights)
        if not self.same.any():
            return total
        distinct = (total.product - same.product) / (total.traces - same.traces)
        blended = (
            self.fraction * same.product + (total.traces - self.fraction * same.traces) * distinct
        )
        exact = (self.fraction == 1) | (self.same[1] == 0)
        return Estimate(np.where(exact, total.product, blended), total.traces)


@np.errstate(divide="ignore", invalid="ignore")
def _stimulus_weights(terms: Terms, n_stimuli: Ints) -> Floats:
    """Return how much of each sum the stimulus correction adds to S₁ and S₃, as (4, batch).

    That leaves out every term in which a stimulus meets itself, which centring has mixed in.
    """
    if terms.counts is not None:
        gain = pooled.gain(terms.counts)
        return np.stack([gain - 1, 0 * gain, 0 * gain, -gain])
    p = n_stimuli.astype(float)
    weights: Floats = np.stack([p**0, p**0, p**0, -p * (p - 1)]) / (p * (p - 3))
    return weights


@dataclass(frozen=True)
class Sample:
    """One side's sums with itself (batch, population), and what it knows of its neurons."""

    sums: PairSums
    own: Own
    breakdown: Breakdown
    size: Floats | None
    weights: Floats | None
    """Given only if the sampling of stimuli is to be undone."""
    least_error: Floats | float = 0.0
    """How far noise that stimuli share could make tr K² stray from zero."""

    @classmethod
    def of(cls, terms: Terms, n_stimuli: Ints, corrections: Corrections, side: int = 0) -> Self:
        size = corrections.sizes[side]
        weights = _stimulus_weights(terms, n_stimuli) if corrections.stimuli else None
        own, breakdown = (
            terms.sides[side],
            terms.breakdown[side] if terms.breakdown else _NO_BREAKDOWN,
        )
        fourth = 0 * own.total
        if terms.breakdown:
            fourth += np.vecdot(
                breakdown.diagonal, pooled.weighted(breakdown.diagonal, terms.counts)
            )
        total = np.array([*own.squares[:2], own.trace[0] ** 2, fourth])
        if size is None:
            return cls(
                PairSums(total, 0 * total, np.ones_like(own.total)), own, breakdown, size, weights
            )
        size = np.broadcast_to(size, own.total.shape[1])
        if (excess := own.n_neurons > size).any():
            batch, population = np.argwhere(excess)[0]
            raise ValueError(
                f"A population size of {size[population]:.0f} is less than the "
                f"{own.n_neurons[batch, population]:.0f} neurons recorded. Give the size of the "
                "whole population, or None if it is unknown."
            )
        same = by_group(same_neuron_sums(breakdown), breakdown.populations(), len(size))
        return cls(PairSums(total, same, own.n_neurons / size), own, breakdown, size, weights)

    def n_varying(self) -> Floats:
        """Count each population's neurons that are not constant."""
        varying = same_neuron_sums(self.breakdown)[1] != 0
        return by_group(varying, self.breakdown.populations(), self.own.total.shape[1])


@dataclass(frozen=True)
class Pairs:
    """Two sides, and the sums between their populations (batch, x, y)."""

    x: Sample
    y: Sample
    cross: PairSums
    same_neurons: bool

    @classmethod
    def of(cls, terms: Terms, n_stimuli: Ints, corrections: Corrections) -> Self:
        x, y = (Sample.of(terms, n_stimuli, corrections, side) for side in (0, -1))
        traces = outer(x.own.trace[0], y.own.trace[0])
        fourth = 0 * traces
        if terms.breakdown:
            fourth = x.breakdown.diagonal @ pooled.weighted(y.breakdown.diagonal, terms.counts).mT
        total = np.array(np.broadcast_arrays(*terms.cross[:2], traces, fourth))
        shared = corrections.same_neurons and x.size is not None
        same = over_shared_neurons(same_neuron_sums(x.breakdown), x, y) if shared else 0 * total
        # All that two populations share was recorded if all of either was.
        fraction = np.maximum(x.sums.fraction[:, :, None], y.sums.fraction[:, None])
        return cls(x, y, PairSums(total, same, fraction), shared)

    def estimates(self) -> list[Estimate]:
        """Return the estimates between the sides and of each, which broadcast together."""
        sums = self.cross, self.x.sums[:, :, None], self.y.sums[:, None, :]
        return [each.estimate(self.x.weights) for each in sums]

    def alike(self) -> Mask:
        """Say which pairs are one population twice."""
        x, y = self.x, self.y
        if not self.same_neurons:
            # A lone side's groups are paired with themselves even if its neurons are no sample.
            lone = np.eye(x.own.total.shape[1], y.own.total.shape[1]) * (x.own is y.own) > 0
            return np.broadcast_to(lone, self.cross.fraction.shape)
        shared = over_shared_neurons(np.ones_like(x.breakdown.membership), x, y)
        return np.asarray(
            (shared == x.own.n_neurons[:, :, None]) & (shared == y.own.n_neurons[:, None])
        )

    def swapped(self) -> Self:
        cross = PairSums(self.cross.total.mT, self.cross.same.mT, self.cross.fraction.mT)
        return replace(self, x=self.y, y=self.x, cross=cross)


def over_shared_neurons(values: Floats, x: Sample, y: Sample) -> Floats:
    """Sum (..., batch, neuron) over the neurons that each pair of populations has in common."""
    shape = x.own.total.shape[1], y.own.total.shape[1]
    pair = x.breakdown.populations() * shape[1] + y.breakdown.populations()
    return by_group(values, pair, shape[0] * shape[1]).reshape(*values.shape[:-1], *shape)


def same_neuron_sums(breakdown: Breakdown) -> Floats:
    """Return S₁ to S₄ of each (batch, neuron) with itself."""
    ab, aa, bb, fourth = breakdown.norms
    return np.stack([ab**2, aa * bb, ab**2, fourth])


def by_group(values: Array, groups: Ints, count: int) -> Floats:
    """Sum (..., batch, neuron) within the ``groups`` (batch, neuron), skipping negative ones."""
    inside = groups >= 0
    bins = (groups + count * np.arange(len(groups))[:, None])[inside]
    rows = values[..., inside].reshape(prod(values.shape[:-2]), len(bins))
    sums = np.array([np.bincount(bins, row, len(groups) * count) for row in rows], float)
    return sums.reshape(*values.shape[:-1], count)


def outer(x: Floats, y: Floats) -> Floats:
    """Multiply each population of one side with each of the other."""
    return x[..., :, None] * y[..., None, :]
