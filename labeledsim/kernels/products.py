"""The one matrix product, and sums of products over blocks that were centred apart."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.types import Floats, Ints

_LONGEST_FLOAT32_SUM = 2**15
_STRIP = 2**17


@np.errstate(over="ignore", invalid="ignore")  # Measures refuse what is out of range.
def product(a: Floats, b: Floats) -> Floats:
    """Return abᵀ over the last two axes; NumPy halves the work when both are the same memory."""
    length = a.shape[-1]
    if length > _LONGEST_FLOAT32_SUM and np.result_type(a, b) == np.float32:
        head, tail = slice(length // 2), slice(length // 2, None)
        first, second = product(a[..., head], b[..., head]), product(a[..., tail], b[..., tail])
        return np.add(first, second, dtype=np.float64)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2], b.shape[-2]
    # Mirroring a triangle thrashes the cache when rows lie a power of two apart.
    padding = 0 if columns % 256 else 16
    out = np.empty((*batch, rows, columns + padding), np.result_type(a, b))[..., :columns]
    return np.matmul(a, b.mT, out=out)


def strips(matrix: Floats, copies: int = 1) -> list[slice]:
    """Cut the rows so that ``copies`` of one strip stay in cache."""
    rows = matrix.shape[-2]
    height = max(1, _STRIP * rows // max(1, matrix.size * copies))
    return [slice(start, min(start + height, rows)) for start in range(0, rows, height)]


@dataclass(frozen=True)
class Mean:
    """The float64 mean (..., batch, n) of ``count`` (batch) vectors."""

    value: Floats
    count: Ints

    def __add__(self, other: Self) -> "Mean":
        count = self.count + other.count
        share = (other.count / np.maximum(count, 1))[:, None]
        # In this form equal means stay exactly equal.
        moved = self.value + (other.value - self.value) * share
        return Mean(np.where(share == 1, other.value, moved), count)


@dataclass(frozen=True)
class Scatter:
    """A sum of outer products, about the ``means`` of its two factors if it has them.

    Adding two moves both to their pooled means (Chan, Golub and LeVeque), which is how one pass
    centres across blocks without cancellation.
    """

    matrix: Floats
    means: tuple[Mean, Mean] | None = None

    def __add__(self, other: Self) -> "Scatter":
        if self.means is None or other.means is None:
            return Scatter(np.add(self.matrix, other.matrix, dtype=np.float64))
        (left, right), (other_left, other_right) = self.means, other.means
        weight = left.count * (other_left.count / np.maximum(left.count + other_left.count, 1))
        rise = (left.value - other_left.value) * weight[:, None]
        run = right.value - other_right.value
        matrix = np.empty(self.matrix.shape)
        for rows in strips(matrix):
            strip = np.multiply(rise[..., rows, None], run[..., None, :], out=matrix[..., rows, :])
            strip += self.matrix[..., rows, :]
            strip += other.matrix[..., rows, :]
        return Scatter(matrix, (left + other_left, right + other_right))
