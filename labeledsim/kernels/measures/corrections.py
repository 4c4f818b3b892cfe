"""Estimates of a population's sums from a sample of its neurons and stimuli.

Arrays called ``sums`` hold S₁ to S₄ of ``terms.py`` along their first axis.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.blocks import pooled
from labeledsim.kernels.terms.record import Details, Own, Terms
from labeledsim.kernels.types import Array, Floats, Ints

_NO_DETAILS = Details()


@dataclass(frozen=True)
class Corrections:
    """Which sampling to undo. Trial noise is undone by the split, before any of this."""

    stimuli: bool = False
    sizes: tuple[Floats | None, Floats | None] = (None, None)
    """For each side whose neurons are a sample, each population's size; inf if it is unknown."""
    same_neurons: bool = False
    """Whether the two sides group the very same neurons."""


class Estimate(NamedTuple):
    """tr KL and tr K tr L, up to a factor that is the same for all estimates."""

    product: Floats
    traces: Floats


@dataclass(frozen=True)
class Sums:
    """The sums of some pairs of populations, and the part that pairs a neuron with itself."""

    total: Floats
    same: Floats
    fraction: Floats
    """How much of the population was recorded."""

    def __getitem__(self, index: tuple[object, ...]) -> "Sums":
        at: Array = (..., *index)  # type: ignore[assignment]
        return Sums(self.total[at], self.same[at], self.fraction[at])

    @np.errstate(divide="ignore", invalid="ignore")
    def estimate(self, weights: Floats | None) -> Estimate:
        """Undo the sampling of neurons and, given ``stimulus_weights``, of stimuli.

        In a sample, too many pairs of neurons are a neuron with itself. So all but the recorded
        ``fraction`` of those are given the ratio S₁/S₃ that distinct neurons have.
        """
        total, same = _unbiased(self.total, weights), _unbiased(self.same, weights)
        if not self.same.any():
            return total
        distinct = (total.product - same.product) / (total.traces - same.traces)
        blended = (
            self.fraction * same.product + (total.traces - self.fraction * same.traces) * distinct
        )
        exact = (self.fraction == 1) | (self.same[1] == 0)
        return Estimate(np.where(exact, total.product, blended), total.traces)


@np.errstate(divide="ignore", invalid="ignore")
def stimulus_weights(terms: Terms, n_stimuli: Ints, corrections: Corrections) -> Floats | None:
    """Return how much of each sum the stimulus correction adds to S₁ and S₃, as (4, batch).

    That leaves out every term in which a stimulus meets itself, which centring has mixed in.
    """
    if not corrections.stimuli:
        return None
    if terms.counts is not None:
        gain = pooled.gain(terms.counts)
        return np.stack([gain - 1, 0 * gain, 0 * gain, -gain])
    p = n_stimuli.astype(float)
    weights: Floats = np.stack([p**0, p**0, p**0, -p * (p - 1)]) / (p * (p - 3))
    return weights


def _unbiased(sums: Floats, weights: Floats | None) -> Estimate:
    excess = 0 if weights is None else np.einsum("kb,kb...->b...", weights, sums)
    return Estimate(sums[0] + excess, sums[2] + excess)


@dataclass(frozen=True)
class Sample:
    """One side's sums with itself (batch, population), and what it knows of its neurons."""

    sums: Sums
    own: Own
    details: Details
    size: Floats | None

    @classmethod
    def of(cls, terms: Terms, side: int, size: Floats | None) -> Self:
        own, details = terms.sides[side], terms.details[side] if terms.details else _NO_DETAILS
        fourth = 0 * own.total
        if terms.details:
            fourth = np.vecdot(details.diagonal, pooled.weighted(details.diagonal, terms.counts))
        total = np.array([*own.squares[:2], own.trace[0] ** 2, fourth])
        if size is None:
            return cls(Sums(total, 0 * total, np.ones_like(own.total)), own, details, size)
        if (excess := own.n_neurons > size).any():
            batch, population = np.argwhere(excess)[0]
            raise ValueError(
                f"A population size of {size[population]:.0f} is less than the "
                f"{own.n_neurons[batch, population]:.0f} neurons recorded. Give the size of the "
                "whole population, or None if it is unknown."
            )
        same = by_group(same_neuron_sums(details), details.populations(), len(size))
        return cls(Sums(total, same, own.n_neurons / size), own, details, size)

    def n_varying(self) -> Floats:
        """Count each population's neurons that are not constant."""
        varying = same_neuron_sums(self.details)[1] != 0
        return by_group(varying, self.details.populations(), self.own.total.shape[1])


@dataclass(frozen=True)
class Pairs:
    """Two sides, and the sums between their populations (batch, x, y)."""

    x: Sample
    y: Sample
    cross: Sums
    weights: Floats | None
    """Given only if the sampling of stimuli is to be undone."""
    same_neurons: bool

    @classmethod
    def of(cls, terms: Terms, n_stimuli: Ints, corrections: Corrections) -> Self:
        x, y = (Sample.of(terms, side, corrections.sizes[side]) for side in (0, -1))
        traces = outer(x.own.trace[0], y.own.trace[0])
        fourth = 0 * traces
        if terms.details:
            fourth = x.details.diagonal @ pooled.weighted(y.details.diagonal, terms.counts).mT
        total = np.array([*terms.cross[:2], traces, fourth])
        shared = corrections.same_neurons and x.size is not None
        same = over_shared_neurons(same_neuron_sums(x.details), x, y) if shared else 0 * total
        cross = Sums(
            total, same, shared_fraction(x.sums.fraction[:, :, None], y.sums.fraction[:, None])
        )
        return cls(x, y, cross, stimulus_weights(terms, n_stimuli, corrections), shared)

    def swapped(self) -> Self:
        cross = Sums(self.cross.total.mT, self.cross.same.mT, self.cross.fraction.mT)
        return replace(self, x=self.y, y=self.x, cross=cross)


def over_shared_neurons(values: Floats, x: Sample, y: Sample) -> Floats:
    """Sum (..., batch, neuron) over the neurons that each pair of populations has in common."""
    shape = x.own.total.shape[1], y.own.total.shape[1]
    pair = x.details.populations() * shape[1] + y.details.populations()
    return by_group(values, pair, shape[0] * shape[1]).reshape(*values.shape[:-1], *shape)


def shared_fraction(x: Floats, y: Floats) -> Floats:
    """Return how much of two populations' overlap was recorded: all of it, if all of either was."""
    return np.maximum(x, y)


def same_neuron_sums(details: Details) -> Floats:
    """Return S₁ to S₄ of each (batch, neuron) with itself."""
    ab, aa, bb, fourth = details.norms
    return np.stack([ab**2, aa * bb, ab**2, fourth])


def by_group(values: Array, groups: Ints, count: int) -> Floats:
    """Sum (..., batch, neuron) within the ``groups`` (batch, neuron), skipping negative ones."""
    inside = groups >= 0
    bins = (groups + count * np.arange(len(groups))[:, None])[inside]
    rows = (
        values[..., inside].reshape(-1, len(bins))
        if len(bins)
        else np.zeros((values[..., 0, 0].size, 0))
    )
    sums = np.array([np.bincount(bins, row, len(groups) * count) for row in rows], float)
    return sums.reshape(*values.shape[:-1], count)


def outer(x: Floats, y: Floats) -> Floats:
    """Multiply each population of one side with each of the other."""
    return x[..., :, None] * y[..., None, :]
