"""The additive record that every route produces and every measure reads.

Each population has a Gram matrix G = ABᵀ over stimuli, which is XXᵀ unless trials are split.
Two of them give four sums: S₁ = tr GₓGᵧ, S₂ = tr GₓGᵧᵀ, S₃ = tr Gₓ tr Gᵧ and S₄ = Σₚ (Gₓ)ₚₚ(Gᵧ)ₚₚ.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from labeledsim.kernels.blocks.pooled import degrees_of_freedom
from labeledsim.kernels.terms.delegates import Delegates
from labeledsim.kernels.types import Floats, Index, Ints, Mask, SizedRecord

PLAIN = -1
"""Where a leading axis holds the value for the mean of all trials."""


@dataclass(frozen=True)
class Own(SizedRecord):
    """Sums over one side alone, each (batch, population)."""

    squares: Floats
    """S₁, S₂ and the plain S₁ of each population with itself, along a leading axis."""
    trace: Floats
    """tr G and the plain trace, along a leading axis."""
    total: Floats
    """The sum of all entries of G; zero when neurons are centred."""
    n_neurons: Floats

    @classmethod
    def zeros(cls, n_batch: int, n_populations: int) -> Self:
        sums = np.zeros((7, n_batch, n_populations))
        return cls(sums[:3], sums[3:5], *sums[5:])

    def __add__(self, other: Self) -> Own:
        return Own(*map(np.add, vars(self).values(), vars(other).values(), strict=True))


@dataclass(frozen=True)
class Pieces(SizedRecord):
    """Stands for an array of which each block finds a part, along the last axis."""

    parts: dict[int, tuple[Index, Floats]]
    """Where each lies and its values, by its first index. Parts in the same place add up."""

    @classmethod
    def of(cls, values: Floats, where: Index) -> Floats:
        first = where.start or 0 if isinstance(where, slice) else int(where[0])
        return cast(Floats, cls({first: (where, values)}))

    def __add__(self, other: Self) -> Pieces:
        parts = dict(self.parts)
        for first, (where, values) in other.parts.items():
            parts[first] = where, (parts[first][1] + values if first in parts else values)
        return Pieces(parts)

    def joined(self, length: int = 0) -> Floats:
        """Put the parts together. Given a ``length``, they may leave zeros between them."""
        shapes = [values.shape for _, values in self.parts.values()]
        whole = np.zeros((*shapes[0][:-1], length or sum(shape[-1] for shape in shapes)))
        for where, values in self.parts.values():
            whole[..., where] = values
        return whole


def _absent() -> Floats:
    return np.empty(0)


@dataclass(frozen=True)
class Breakdown(SizedRecord):
    """One side's sums by stimulus and by neuron, empty unless they were asked for.

    While blocks are being added up, some are ``Pieces``.
    Below, ``other`` runs over the populations of the other side.
    """

    diagonal: Floats = field(default_factory=_absent)
    """Gₚₚ, as (batch, population, stimulus)."""
    membership: Floats = field(default_factory=_absent)
    """Each (batch, neuron)'s population plus one, or zero if it is left out."""
    norms: Floats = field(default_factory=_absent)
    """a·b, a·a, b·b and Σₚ aₚ²bₚ², as (4, batch, neuron)."""
    delegates: Delegates | Floats = field(default_factory=_absent)
    """The neurons that are kept for the jackknife, if they are not to be read again."""
    weights: Floats = field(default_factory=_absent)
    """For how many neurons each (batch, neuron) stands in the jackknife."""
    own_shares: Floats = field(default_factory=_absent)
    """A neuron's share in S₁, S₂ and S₄ of its own population, as (3, batch, neuron)."""
    cross_shares: Floats = field(default_factory=_absent)
    """The same with the other side, as (3, batch, other, neuron)."""
    own_rows: Floats = field(default_factory=_absent)
    """A stimulus's share in S₁, as in ``rows.py``: (batch, population, stimulus)."""
    cross_rows: Floats = field(default_factory=_absent)
    """The same with the other side, for x only: (batch, population, other, stimulus)."""
    same_rows: Floats = field(default_factory=_absent)
    """The part of ``own_rows`` that pairs a neuron with itself."""
    bundle_sums: Floats = field(default_factory=_absent)
    """The sums of G's rows and columns within their bundles: (batch, population, 2, stimulus)."""
    own_noise: Floats = field(default_factory=_absent)
    """How each stimulus's noise moves S₁, tr G and Σ(a·b)²: (3, batch, population, stimulus)."""
    cross_noise: Floats = field(default_factory=_absent)
    """How it moves S₁ with the other side: (batch, population, other, stimulus)."""
    moments: Floats = field(default_factory=_absent)
    """Products of single responses' effects on those four: (4, 4, batch, population, other)."""
    eigenvalues: Floats = field(default_factory=_absent)
    """Of the plain Gram matrix, largest first: (batch, population, component)."""
    projections: Floats = field(default_factory=_absent)
    """uᵀLu for its eigenvectors u and the other side's L: (batch, population, other, component)."""
    directions: Floats = field(default_factory=_absent)
    """The leading u, each over its singular value: (batch, population, component, stimulus)."""
    signal: Floats = field(default_factory=_absent)
    """AᵀB between the leading components' axes over neurons: (batch, population, axis, axis)."""
    cycles: Floats = field(default_factory=_absent)
    """Each stimulus's part of tr Σᵏ / (tr Σ)ᵏ: (batch, population, order, stimulus)."""

    def __add__(self, other: Self) -> Breakdown:
        known = {name: each for name, each in vars(self).items() if getattr(each, "size", 1)}
        for name, each in vars(other).items():
            if getattr(each, "size", 1):
                known[name] = known[name] + each if name in known else each
        return Breakdown(**known)

    def joined(self) -> Breakdown:
        whole: dict[str, Any] = {
            # Shares may be known for the delegates alone, so they need their full length.
            name: each.joined(self.weights.shape[-1] if name.endswith("_shares") else 0)
            for name, each in vars(self).items()
            if isinstance(each, Pieces)
        }
        return replace(self, **whole)

    def populations(self) -> Ints:
        """Return each (batch, neuron)'s population, or -1."""
        return np.asarray(self.membership - 1, int)


@dataclass(frozen=True)
class Probed(SizedRecord):
    """Each probe's estimates of the plain S₁, along a leading axis."""

    squares: tuple[Floats, ...]
    cross: Floats


@dataclass(frozen=True)
class Terms(SizedRecord):
    """Sums for each side, and between them; one side alone stands for itself twice."""

    sides: tuple[Own, ...]
    cross: Floats
    """S₁, S₂ and the plain S₁, as (3, batch, population, other population)."""
    breakdown: tuple[Breakdown, ...] = ()
    """For each side, if they were asked for."""
    probed: Probed | None = None
    """Given if the sums come from a sketch."""
    counts: Ints | None = None
    """For pooled residuals, the trials in use of each (batch, stimulus)."""
    keep: Mask | None = None
    """Which (batch, row) are in use."""
    bundles: Ints | None = None
    """The bundle of each row, if some rows are not independent."""

    @classmethod
    def zeros(cls, n_batch: int, n_populations: Sequence[int], *, paired: bool) -> Self:
        pairs = (n_populations[0], n_populations[-1] if paired else 0)
        sides = tuple(Own.zeros(n_batch, count) for count in n_populations)
        return cls(sides, np.zeros((3, n_batch, *pairs)))

    def freedom(self, n_stimuli: Ints) -> Ints:
        """Return the degrees of freedom that centring leaves to each batch's rows."""
        return n_stimuli - 1 if self.counts is None else degrees_of_freedom(self.counts)

    def __add__(self, other: Self) -> Terms:
        sides = tuple(own + more for own, more in zip(self.sides, other.sides, strict=True))
        breakdown = self.breakdown or other.breakdown
        if self.breakdown and other.breakdown:
            breakdown = tuple(map(Breakdown.__add__, self.breakdown, other.breakdown, strict=True))
        return Terms(sides, self.cross + other.cross, breakdown)

    def with_breakdown(self, found: Mapping[int, Breakdown]) -> Terms:
        """Add the breakdown of some sides."""
        known = self.breakdown or [Breakdown()] * len(self.sides)
        return replace(
            self, breakdown=tuple(old + found.get(at, Breakdown()) for at, old in enumerate(known))
        )

    def joined(self) -> Terms:
        return replace(self, breakdown=tuple(each.joined() for each in self.breakdown))
