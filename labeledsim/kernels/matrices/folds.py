"""Folds for cross-validation. Each holds whole *bundles*, of rows that are not independent."""

from itertools import pairwise, starmap
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.matrices.populations import UndefinedError
from labeledsim.kernels.terms.rows import of_equal_size
from labeledsim.kernels.types import Ints


class Dealer(NamedTuple):
    """Deals bundles into folds at random, in the same way whatever the order of the rows."""

    bundles: Ints
    """Of each row of the job."""
    ranks: Ints
    """Of each row, in order of label."""
    n_folds: int
    seed: int

    def deal(self, rows: Ints) -> Ints:
        """Return the fold of each of some rows, as if there had never been any others."""
        bundles = self.bundles[rows]
        in_order = bundles[np.argsort(self.ranks[rows])]
        numbers, firsts = np.unique(in_order, return_index=True)
        folds = np.empty(len(numbers), int)
        folds[np.argsort(firsts)] = np.random.default_rng(self.seed).permutation(len(numbers))
        return folds[np.searchsorted(numbers, bundles)] % self.n_folds


class Folds(NamedTuple):
    """Some rows, in an order that brings each fold together, and each bundle within it."""

    order: Ints
    spans: list[slice]
    bundles: Ints

    @classmethod
    def of(cls, folds: Ints, bundles: Ints) -> Self:
        order = np.lexsort([bundles, folds])
        edges = [*np.unique(folds[order], return_index=True)[1].tolist(), len(order)]
        in_turn = np.cumsum(np.diff(bundles[order], prepend=bundles[order[:1]]) != 0)
        found = cls(order, list(starmap(slice, pairwise(edges))), in_turn)
        if min((len(set(np.delete(in_turn, span))) for span in found.spans), default=0) < 2:
            raise UndefinedError("too few stimuli or blocks are left for these folds")
        return found

    def training(self, span: slice) -> list[Ints]:
        """Return the rows of the other folds, as one (bundle, member) array for each size."""
        outside = (
            members[(members[:, 0] < span.start) | (members[:, 0] >= span.stop)]
            for members in of_equal_size(self.bundles)
        )
        return [members for members in outside if len(members)]

    @property
    def least_float32_weight(self) -> float:
        """A direction with less weight may lie within one bundle, where rounding would lose it."""
        return 1e-6 if self.bundles[-1] == len(self.bundles) - 1 else 1e-3
