"""Some neurons that stand for all in the jackknife, so that a large population is read only once.

This is priority sampling (Duffield, Lund and Thorup 2007). A neuron's priority is its likely part
in the variance, divided by an evenly spread number. Those of highest priority are the *delegates*.
"""

from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Self

import numpy as np

from labeledsim.kernels.blocks.block import Block, Place
from labeledsim.kernels.blocks.gaps import Census
from labeledsim.kernels.types import Floats, Ints, SizedRecord, listed

MOST_DELEGATES = 2048
"""Of each population."""
_GOLDEN = (5**0.5 - 1) / 2


@np.errstate(over="ignore")
def _importance(norms: Floats) -> Floats:
    importance: Floats = norms[1, 0] * norms[2, 0]
    return importance


@np.errstate(over="ignore")
def _priorities(norms: Floats, columns: Ints) -> Floats:
    return _importance(norms) / ((columns + 1) * _GOLDEN % 1)


def delegate_weights(norms: Floats, populations: Ints) -> Floats:
    """Say for how many neurons each neuron of a lone batch stands: none, unless a delegate."""
    weights = np.ones(populations.shape)
    importance, priority = _importance(norms), _priorities(norms, np.arange(norms.shape[-1]))
    for population in np.flatnonzero(np.bincount(populations[0] + 1)[1:] > MOST_DELEGATES):
        members = np.flatnonzero(populations[0] == population)
        threshold = np.partition(priority[members], -MOST_DELEGATES - 1)[-MOST_DELEGATES - 1]
        chosen = members[priority[members] > threshold]
        weights[0, members] = 0
        weights[0, chosen] = np.maximum(1, threshold / importance[chosen])
    return weights


@dataclass(frozen=True)
class _Candidates(SizedRecord):
    priority: Floats
    columns: Ints
    values: Floats

    def best(self) -> _Candidates:
        at = np.sort(np.argsort(self.priority)[-MOST_DELEGATES:])
        return _Candidates(self.priority[at], self.columns[at], self.values.take(at, axis=-1))

    def __add__(self, other: Self) -> _Candidates:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        both = _Candidates(*(np.concatenate(pair, axis=-1) for pair in pairs))
        return both.best() if len(both.priority) > MOST_DELEGATES else both


@dataclass(frozen=True)
class Delegates(SizedRecord):
    """The responses of each population's best candidates so far."""

    by_population: dict[int, _Candidates]

    @classmethod
    def of(cls, block: Block, norms: Floats) -> Self:
        columns = listed(block.place.columns)
        priority = np.where(block.census.usable[0], _priorities(norms, columns), -1)
        return cls(
            {
                at: _Candidates(priority[part], columns[part], block.values[..., part]).best()
                for at, part in block.segments.items()
            }
        )

    def __add__(self, other: Self) -> Delegates:
        ours, theirs = self.by_population, other.by_population
        return Delegates(ours | theirs | {at: ours[at] + theirs[at] for at in ours.keys() & theirs})

    def as_block(self, side: int, counts: Ints | None) -> Block:
        parts = self.by_population.values()
        edges = np.cumsum([0, *(len(each.columns) for each in parts)]).tolist()
        segments = dict(zip(self.by_population, starmap(slice, pairwise(edges)), strict=True))
        place = Place(side, columns=np.concatenate([each.columns for each in parts]))
        values = np.concatenate([each.values for each in parts], axis=-1)
        return Block(values, segments, Census.complete(1, edges[-1]), counts=counts, place=place)
