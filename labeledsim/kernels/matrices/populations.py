"""One centred population of one batch, held in whichever form is small."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.magnitudes import check_range
from labeledsim.kernels.products.product import product
from labeledsim.kernels.terms.eigen import leading
from labeledsim.kernels.terms.stimulus_side import Grams
from labeledsim.kernels.types import Floats, Ints, Mask, Segments, middle

_EPS = float(np.finfo(np.float64).eps)


class UndefinedError(ArithmeticError):
    """An analysis has no value for one population or pair, for the reason given."""


@dataclass(frozen=True, eq=False)
class Population:
    """Has its ``halves``, its ``grams``, or its ``columns`` in the ``moments`` of both sides."""

    number: int
    rows: Ints
    """Which of the job's rows it has."""
    n_neurons: int
    halves: Floats | None = None
    """(half, stimulus, neuron), with its ``columns`` in their own order."""
    grams: Floats | None = None
    """(half, stimulus, stimulus)."""
    moments: Floats | None = None
    """ZᵀZ for each fold, where Z holds the neurons of both sides and then a column of ones."""
    columns: Ints = field(default_factory=lambda: np.empty(0, int))
    removed: Floats | float = 0.0
    """What centring took from the values."""
    _derived: dict[Any, Floats] = field(default_factory=dict, init=False)

    def once(self, derive: Callable[..., Floats], *args: Hashable) -> Floats:
        """Return ``derive(self, *args)``, which is kept for the other pairs that need it."""
        if (derive, args) not in self._derived:
            self._derived[derive, args] = derive(self, *args)
        return self._derived[derive, args]

    @property
    def values(self) -> Floats:
        assert self.halves is not None
        return middle(self.halves)

    @cached_property
    def gram(self) -> Floats:
        return product(self.values, self.values) if self.grams is None else middle(self.grams)

    @cached_property
    def small(self) -> Floats:
        """XXᵀ or XᵀX, which have the same eigenvalues."""
        wide = self.moments is None and (self.halves is None or self.n_neurons >= len(self.rows))
        return self.gram if wide else self.cross(self)

    @cached_property
    def trace(self) -> float:
        if self.halves is not None:
            return float(np.einsum("pn,pn->", self.values, self.values, dtype=float))
        return float(np.trace(self.small, dtype=float))

    @cached_property
    def squares(self) -> float:
        """tr K²."""
        return _dot(self.small, self.small)

    @cached_property
    def total(self) -> float:
        """The sum of all entries of K."""
        if self.halves is None:
            return float(self.gram.sum(dtype=float))
        return float(np.square(self.values.sum(axis=0, dtype=float)).sum())

    @property
    def sums(self) -> tuple[float, float, float, int]:
        """What ``measures.of_plain_sums`` takes for a side."""
        return self.squares, self.trace, self.total, self.n_neurons

    @cached_property
    def _eigen(self) -> tuple[Floats, Floats]:
        values, vectors = (each[0] for each in leading(self.small[None], len(self.small)))
        rank = np.count_nonzero(values > values[0] * _EPS * max(len(self.rows), self.n_neurons))
        return values[:rank], vectors[:rank]

    def eigenvalues(self, count: int | None = None) -> Floats:
        """Return the largest eigenvalues of K that are not zero."""
        return self._eigen[0][:count]

    def eigenvectors(self, count: int | None = None) -> Floats:
        """Return their eigenvectors, as rows."""
        values, vectors = (each[:count] for each in self._eigen)
        if len(self.small) == len(self.rows):
            return vectors
        return product(vectors / np.sqrt(values)[:, None], self.values)

    @cached_property
    def factor(self) -> Floats:
        """A matrix F with FFᵀ = K."""
        if self.halves is not None:
            return self.values
        scores: Floats = self.eigenvectors().T * np.sqrt(self.eigenvalues())
        return scores

    def cross(self, other: "Population") -> Floats:
        """Return XᵀY, up to a rotation of either's neurons."""
        if self.moments is None:
            return product(self.factor.T, other.factor.T)
        total: Floats = self.moments[:, self.columns[:, None], other.columns].sum(axis=0)
        return total

    def inner(self, other: "Population") -> float:
        """Return tr KL."""
        if (
            self.halves is None
            or other.halves is None
            or self.n_neurons * other.n_neurons > len(self.rows) ** 2
        ):
            return _dot(self.gram, other.gram)
        cross = self.cross(other)
        return _dot(cross, cross)

    def with_values(self, values: Floats) -> "Population":
        return Population(self.number, self.rows, values.shape[1], values[None])

    def spread(self, values: Floats, n_rows: int) -> Floats:
        """Put the rows of ``values`` in their places among all rows, with NaN between."""
        whole = np.full((n_rows, *values.shape[1:]), np.nan)
        whole[self.rows] = values
        return whole

    def check(self, name: str) -> None:
        if not len(self.rows):
            raise UndefinedError("no stimuli are left")
        if not self.n_neurons:
            raise UndefinedError(f"{name} has no neurons")
        check_range(np.array(abs(self.trace)))
        if self.trace == 0:
            raise UndefinedError(f"{name} has no variance")


def _dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("ij,ij->", a, b, dtype=float))


def from_grams(grams: Grams, batch: int, rows: Ints) -> list[Population]:
    found = []
    for number, gram in sorted(grams.items()):
        matrix = gram.scatter.matrix[:, batch]
        if len(rows) < matrix.shape[-1]:
            matrix = matrix[:, rows[:, None], rows]
        found.append(Population(number, rows, int(gram.n_neurons[batch]), grams=matrix))
    return found


def from_block(block: Block, numbers: Ints, batch: int, rows: Ints) -> list[Population]:
    """Take the populations of a whole block, whose columns have the given ``numbers``."""
    found = []
    for number, segment in block.segments.items():
        places = segment.start + np.flatnonzero(block.census.usable[batch, segment])
        places = places[np.argsort(numbers[places])]
        removed: Floats | float = 0.0
        if block.neuron_means:
            removed = middle(block.neuron_means.value)[batch, places]
        elif block.stimulus_means:
            removed = middle(block.stimulus_means[number].value)[batch, rows, None]
        halves = block.values[:, batch, :, segment]
        if not np.array_equal(places, np.arange(segment.start, segment.stop)):
            halves = block.values[:, batch].take(places, axis=-1)
        halves = halves if len(rows) == halves.shape[1] else halves[:, rows]
        found.append(
            Population(number, rows, len(places), halves, columns=numbers[places], removed=removed)
        )
    return found


def from_moments(
    moments: Floats, usable: Mask, segments: Segments, offset: int, rows: Ints
) -> list[Population]:
    """Take the populations of the side whose columns begin at ``offset``."""
    columns = {
        at: offset + part.start + np.flatnonzero(usable[part]) for at, part in segments.items()
    }
    return [
        Population(at, rows, len(each), moments=moments, columns=each)
        for at, each in columns.items()
    ]


def moments(sides: Sequence[Floats], kept: Mask, folds: Ints | None, count: int) -> Floats:
    """Return (fold, batch, column, column) for some rows of (batch, row, neuron) arrays."""
    joint: Floats = np.concatenate([*sides, kept[..., None]], axis=-1)
    parts = [joint] if folds is None else (joint[:, folds == fold] for fold in range(count))
    return np.stack([product(part.mT, part.mT) for part in parts])
