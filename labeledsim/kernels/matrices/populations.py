"""One centred population, held in whichever form is small."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce, wraps
from operator import add
from typing import Any, cast

import numpy as np

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.gaps import Census
from labeledsim.kernels.blocks.magnitudes import check_range
from labeledsim.kernels.products.product import Scatter, product, strips
from labeledsim.kernels.reasons import absence
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms import neuron_products
from labeledsim.kernels.terms.eigen import leading
from labeledsim.kernels.terms.gram_matrices import Gram, Grams, multiply
from labeledsim.kernels.types import Floats, Ints, Mask, Segments, middle

_EPS = float(np.finfo(np.float64).eps)


class UndefinedError(ArithmeticError):
    """An analysis has no value for one population or pair, for the reason given."""


def once[Function: Callable[..., Any]](derive: Function) -> Function:
    """Keep what a function derives from a representation, for the other pairs that need it."""

    @wraps(derive)
    def remembered(x: Representation, *args: Any) -> Any:
        if (derive, args) not in x.derived:
            x.derived[derive, args] = derive(x, *args)
        return x.derived[derive, args]

    return cast(Function, remembered)


@dataclass(frozen=True, eq=False)
class Representation:
    """Has its ``responses``, its ``given_gram``, or its ``columns`` in both sides' ``moments``.

    X is its (stimulus, neuron) matrix, and K = XXᵀ. It has one draw unless it was resampled.
    """

    number: int
    rows: Ints
    """Which of the job's rows it has."""
    n_neurons: int
    responses: Floats | None = None
    """(half, draw, stimulus, neuron), with its ``columns`` in their own order."""
    given_gram: Floats | None = None
    """(half, draw, stimulus, stimulus)."""
    moments: Floats | None = None
    """(fold, column, column), as in ``FoldMoments``."""
    columns: Ints = field(default_factory=lambda: np.empty(0, int))
    removed: Floats | float = 0.0
    """What centring took from the values."""
    counts: Ints | None = None
    """For pooled residuals that are laid out in whole runs, each stimulus's trials in use."""
    derived: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, responses: Floats, counts: Ints | None = None) -> Representation:
        return cls(0, np.arange(responses.shape[2]), responses.shape[3], responses, counts=counts)

    @property
    def block(self) -> Block:
        assert self.responses is not None
        complete = Census.complete(self.responses.shape[1], self.n_neurons)
        return Block(self.responses, {0: slice(0, self.n_neurons)}, complete, counts=self.counts)

    def in_parts(self) -> Iterator[Block]:
        """Yield some neurons at a time, so that a long product can be interrupted."""
        values = self.block.values
        parts = strips(values.mT, values=2**22)
        return (self.of(values[..., part]).block for part in steps(parts, len(parts)))

    @property
    def values(self) -> Floats:
        assert self.responses is not None
        values: Floats = middle(self.responses)[0]
        return values

    @property
    @once
    def grams(self) -> Grams:
        matrix = self.given_gram
        if matrix is None:
            matrix = reduce(add, (multiply(part)[0] for part in self.in_parts())).scatter.matrix
        return {0: Gram(Scatter(matrix), np.full(matrix.shape[1], self.n_neurons))}

    @property
    def gram(self) -> Floats:
        given = self.given_gram
        gram: Floats = middle(self.grams[0].scatter.matrix if given is None else given)[0]
        return gram

    @property
    @once
    def small(self) -> Floats:
        """XXᵀ or XᵀX, which have the same eigenvalues."""
        narrow = self.responses is not None and self.n_neurons < len(self.rows)
        return self.cross(self) if narrow or self.moments is not None else self.gram

    @property
    @once
    def trace(self) -> float:
        if self.responses is not None:
            lines = min(self.values, self.values.T, key=lambda each: abs(each.strides[1]))
            with np.errstate(over="ignore"):
                return float(np.vecdot(lines, lines).sum(dtype=np.float64))
        return float(neuron_products.traces(self.small[None, None], {0: slice(0, None)})[0, 0])

    @once
    def _eigen(self) -> tuple[Floats, Floats]:
        values, vectors = (each[0] for each in leading(self.small[None], len(self.small)))
        rank = np.count_nonzero(values > values[0] * _EPS * max(len(self.rows), self.n_neurons))
        return values[:rank], vectors[:rank]

    def eigenvalues(self, count: int | None = None) -> Floats:
        """Return the largest eigenvalues of K that are not zero."""
        return self._eigen()[0][:count]

    def eigenvectors(self, count: int | None = None) -> Floats:
        """Return their eigenvectors, as rows."""
        values, vectors = (each[:count] for each in self._eigen())
        if len(self.small) == len(self.rows):
            return vectors
        return product(vectors / np.sqrt(values)[:, None], self.values)

    @property
    @once
    def scores(self) -> Floats:
        """X on its principal axes."""
        scores: Floats = self.eigenvectors().T * np.sqrt(self.eigenvalues())
        return scores

    @property
    def factor(self) -> Floats:
        """A matrix F with FFᵀ = K."""
        return self.scores if self.responses is None else self.values

    def cross(self, other: Representation) -> Floats:
        """Return XᵀY, up to a rotation of either's neurons."""
        if self.moments is None:
            return product(self.factor.T, other.factor.T)
        total: Floats = self.moments[:, self.columns[:, None], other.columns].sum(axis=0)
        return total

    def spread(self, values: Floats, n_rows: int) -> Floats:
        """Put the rows of ``values`` in their places among all rows, with NaN between."""
        spread = np.full((n_rows, *values.shape[1:]), np.nan)
        spread[self.rows] = values
        return spread

    def check(self, name: str) -> None:
        """Raise ``UndefinedError`` if it can have no measure of any kind."""
        constant = False
        if len(self.rows) and self.n_neurons:
            check_range(np.array(abs(self.trace)))
            # Given dissimilarities may add up to 0.
            constant = self.trace == 0 and not self.small.any()
        for reason, holds in absence(name, len(self.rows), self.n_neurons, constant).items():
            if holds:
                raise UndefinedError(reason)


def from_grams(grams: Grams, batch: int, rows: Ints) -> list[Representation]:
    found = []
    for number, gram in sorted(grams.items()):
        matrix = gram.scatter.matrix[:, batch, None]
        if len(rows) < matrix.shape[-1]:
            matrix = matrix[..., rows[:, None], rows]
        found.append(Representation(number, rows, int(gram.n_neurons[batch]), given_gram=matrix))
    return found


def from_block(block: Block, numbers: Ints, batch: int, rows: Ints) -> list[Representation]:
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
        values = block.values[:, batch, None, :, segment]
        if not np.array_equal(places, np.arange(segment.start, segment.stop)):
            values = block.values[:, batch, None].take(places, axis=-1)
        values = values if len(rows) == values.shape[2] else values[:, :, rows]
        columns = numbers[places]
        found.append(
            Representation(number, rows, len(places), values, columns=columns, removed=removed)
        )
    return found


def from_moments(
    moments: Floats, usable: Mask, segments: Segments, offset: int, rows: Ints
) -> list[Representation]:
    """Take the populations of the side whose columns begin at ``offset``."""
    columns = {
        at: offset + part.start + np.flatnonzero(usable[part]) for at, part in segments.items()
    }
    return [
        Representation(at, rows, len(each), moments=moments, columns=each)
        for at, each in columns.items()
    ]
