"""The additive record that every route produces and every measure reads.

Each population has a Gram matrix G = ABᵀ over stimuli, which is XXᵀ unless trials are split.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.types import Floats


@dataclass(frozen=True)
class Own:
    """Sums over one side alone, each (batch, population)."""

    squares: Floats
    """S₁ = tr GG and S₂ = tr GGᵀ, along a leading axis."""
    trace: Floats
    total: Floats
    """The sum of all entries of G; zero when neurons are centred."""
    n_neurons: Floats

    @classmethod
    def zeros(cls, n_batch: int, n_populations: int) -> Self:
        sums = np.zeros((5, n_batch, n_populations))
        return cls(sums[:2], *sums[2:])

    def __add__(self, other: Self) -> "Own":
        return Own(*map(np.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Terms:
    """Sums for each side, and between them; one side alone stands for itself twice."""

    sides: tuple[Own, ...]
    cross: Floats
    """S₁ = tr GₓGᵧ and S₂ = tr GₓGᵧᵀ, as (2, batch, population, other population)."""

    @classmethod
    def zeros(cls, n_batch: int, n_populations: Sequence[int], *, paired: bool) -> Self:
        pairs = (n_populations[0], n_populations[-1] if paired else 0)
        sides = tuple(Own.zeros(n_batch, count) for count in n_populations)
        return cls(sides, np.zeros((2, n_batch, *pairs)))

    def __add__(self, other: Self) -> "Terms":
        sides = tuple(own + more for own, more in zip(self.sides, other.sides, strict=True))
        return Terms(sides, self.cross + other.cross)
