"""Folds for cross-validation. Each holds whole *bundles*, of rows that are not independent."""

from itertools import pairwise, starmap
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.matrices.populations import UndefinedError
from labeledsim.kernels.terms.rows import of_equal_size
from labeledsim.kernels.types import Ints


def random_folds(bundles: Ints, n_folds: int, seed: int) -> Ints:
    """Return each row's fold. Only the order of the bundles' numbers counts."""
    numbers, ranks = np.unique(bundles, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(numbers)) % n_folds)[ranks]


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
