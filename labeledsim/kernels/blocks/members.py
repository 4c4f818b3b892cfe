"""Groups of neurons that may overlap, as searchlights do."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from labeledsim.kernels.types import Ints, SizedRecord


@dataclass(frozen=True, eq=False)
class Members(SizedRecord):
    """The columns of each group, one group after another. No group is empty."""

    columns: Ints
    starts: Ints
    """Where each group begins in ``columns``, and then where the last ends."""

    @classmethod
    def sized(cls, columns: Ints, sizes: Ints) -> Members:
        return cls(columns, np.concatenate([[0], np.cumsum(sizes)]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def by_overlap(self) -> Ints:
        """An order of the groups in which those that share neurons are close."""
        from scipy import sparse  # SciPy is slow to load.

        # The groups and then the neurons are the nodes of one graph.
        forth = self._matrix()
        back, size = forth.tocsc(), sum(forth.shape)
        ends = np.concatenate([forth.indices + len(self), back.indices])
        starts = np.concatenate([forth.indptr, forth.nnz + back.indptr[1:]])
        del forth, back
        graph = sparse.csr_array((np.ones(len(ends), bool), ends, starts), (size, size))
        order: Ints = sparse.csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
        return order[order < len(self)]

    def _matrix(self) -> Any:
        from scipy import sparse

        # SciPy would copy the columns to match wider starts. There is room for links both ways.
        starts = self.starts.astype(np.int32 if len(self.columns) < 2**30 else np.int64)
        return sparse.csr_array((np.ones(len(self.columns), bool), self.columns, starts))

    def between(self, start: int, stop: int) -> Members:
        starts = self.starts[start : stop + 1]
        return Members(self.columns[starts[0] : starts[-1]], starts - starts[0])

    def take(self, groups: Ints) -> Members:
        taken = self._matrix()[groups]
        return Members(taken.indices, taken.indptr)

    def padded(
        self, each: int, per_column: int, most: int, filler: int
    ) -> Iterator[tuple[Ints, Ints]]:
        """Yield some groups of like size, and their columns as rows that end in ``filler``.

        A group costs ``each`` and ``per_column``. Those that come together cost about ``most``.
        """
        order, start = np.argsort(-self.sizes, kind="stable"), 0
        while start < len(order):
            width = int(self.sizes[order[start]])
            groups = order[start : start + max(1, most // (each + per_column * width))]
            places = self.starts[groups, None] + np.arange(width)
            inside = places < self.starts[groups + 1, None]
            yield groups, np.where(inside, self.columns.take(places, mode="clip"), filler)
            start += len(groups)
