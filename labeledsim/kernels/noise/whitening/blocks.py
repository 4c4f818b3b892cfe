"""Whiten blocks of (row, neuron), given the population of each neuron."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from labeledsim.kernels.noise.whitening.folds import Fold, FoldDesign, Trials
from labeledsim.kernels.noise.whitening.shrinkage import Mixture, Products, decorrelate
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats, Index, Ints, Mask, SizedRecord

_OWN_GAPS = (
    "Some neurons of x lack responses that others of their population have, and "
    "method='shrinkage' mixes the neurons. Pass by= to whiten those that were recorded together, "
    "blank those responses for all with x.where(x.notnull().all('neuron')), or use "
    "method='diagonal'."
)


@dataclass(frozen=True)
class FoldProducts(SizedRecord):
    """What some neurons add to each fold of their population."""

    present: Mask
    folds: list[Products]

    def __add__(self, other: Self) -> FoldProducts:
        if not np.array_equal(self.present, other.present):
            raise ValueError(_OWN_GAPS)
        return FoldProducts(
            self.present, [a + b for a, b in zip(self.folds, other.folds, strict=True)]
        )


def scale(design: FoldDesign, values: Floats) -> Floats:
    """Divide each neuron by the SD of its noise."""
    result = np.full_like(values, np.nan)
    for _, columns, trials in _by_population(design, values, np.zeros(values.shape[1], int)):
        result[:, columns] = trials.transformed(lambda fold: fold.responses)
    return result


def whiten_whole(design: FoldDesign, values: Floats, populations: Ints) -> Floats:
    """Whiten a block that holds all neurons of its populations."""
    return _mixed(design, values, populations, lambda _, fold: decorrelate(fold))


def gather(design: FoldDesign, values: Floats, populations: Ints) -> dict[int, FoldProducts]:
    return {
        population: FoldProducts(_common_gaps(trials), list(map(Products.of, trials.folds())))
        for population, _, trials in _by_population(design, values, populations)
    }


def solve(sums: Mapping[int, FoldProducts]) -> dict[int, list[Mixture]]:
    return {
        population: [fold.solve() for fold in steps(each.folds, len(each.folds))]
        for population, each in sums.items()
    }


def whiten_part(
    design: FoldDesign, values: Floats, populations: Ints, solved: Mapping[int, list[Mixture]]
) -> Floats:
    """Whiten any block, given what ``solve`` made of the sums over all."""
    return _mixed(design, values, populations, lambda at, fold: solved[at][fold.number].apply(fold))


def _mixed(
    design: FoldDesign, values: Floats, populations: Ints, transform: Callable[[int, Fold], Floats]
) -> Floats:
    result = np.full_like(values, np.nan)
    for population, columns, trials in _by_population(design, values, populations):
        _common_gaps(trials)
        result[:, columns] = trials.transformed(partial(transform, population))
    return result


def _common_gaps(trials: Trials) -> Mask:
    if trials.present.shape[2] > 1:
        raise ValueError(_OWN_GAPS)
    return trials.present


def _by_population(
    design: FoldDesign, values: Floats, populations: Ints
) -> Iterator[tuple[int, Index, Trials]]:
    """Yield each population's neurons, but for those that are only padding."""
    recorded = (values == values).any(axis=0)
    for population in np.unique(populations[recorded]).tolist():
        members = recorded & (populations == population)
        columns: Index = slice(None) if members.all() else np.flatnonzero(members)
        yield population, columns, Trials.of(values[:, columns], design)
