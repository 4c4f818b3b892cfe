"""ZᵀZ for each fold, where Z holds the neurons of both sides and then a column of ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.products.product import Mean, product
from labeledsim.kernels.types import Floats, Ints, Mask, SizedRecord


@dataclass(frozen=True)
class FoldMoments(SizedRecord):
    """The moments of some rows, about their own ``mean`` if they were centred on it.

    Adding two moves both to their pooled mean, so that one pass is enough.
    """

    matrix: Floats
    mean: Mean | None

    @classmethod
    def of(cls, matrix: Floats, blocks: Sequence[Block]) -> Self:
        if not (means := [block.neuron_means for block in blocks if block.neuron_means]):
            return cls(matrix, None)
        of_ones = np.zeros((matrix.shape[1], 1))
        value = np.hstack([*(mean.value[0] for mean in means), of_ones])
        return cls(matrix, Mean(value, means[0].count))

    def __add__(self, other: Self) -> FoldMoments:
        if not (self.mean and other.mean):
            return FoldMoments(self.matrix + other.matrix, None)
        mean, left, right = self.mean + other.mean, [], []
        for matrix, own in (self.matrix, self.mean), (other.matrix, other.mean):
            d, u = shift_factors(matrix, own.value - mean.value)
            left += [d, u]
            right += [u, d]
        total = np.stack(left, axis=-1) @ np.stack(right, axis=-2)
        total += self.matrix
        total += other.matrix
        return FoldMoments(total, mean)


def shift_factors(matrix: Floats, shift: Floats) -> tuple[Floats, Floats]:
    """Return d and u such that adding ``shift`` to every row adds duᵀ + udᵀ to their moments."""
    sums = matrix[..., -1, :]  # The last of them, that of the ones, is the number of rows.
    return np.broadcast_to(shift, sums.shape), sums + sums[..., -1:] * shift / 2


def moments(sides: Sequence[Floats], kept: Mask, folds: Ints | None, count: int) -> Floats:
    """Return (fold, batch, column, column) for some rows of (batch, row, neuron) arrays.

    ``kept`` and ``folds`` are (batch, row).
    """
    joint: Floats = np.concatenate([*sides, kept[..., None]], axis=-1)
    if folds is None:
        return product(joint.mT, joint.mT)[None]
    alike = (folds == folds[0]).all()  # They are, unless the batches lost different stimuli.
    found = np.empty((count, len(joint), joint.shape[-1], joint.shape[-1]))
    for batches in [slice(None)] if alike else [slice(at, at + 1) for at in range(len(joint))]:
        for fold in range(count):
            part = joint[batches, folds[batches][0] == fold]
            found[fold, batches] = product(part.mT, part.mT)
    return found


def moments_across(x: Floats, y: Floats, kept: Mask) -> Floats:
    """Do the same for one fold in half the time, by finding only the diagonals of XᵀX and YᵀY."""
    split, size = x.shape[-1], x.shape[-1] + y.shape[-1] + 1
    found = np.zeros((len(kept), size, size))
    found[:, :split, split:-1] = product(x.mT, y.mT)
    # The last row is left without the columns' sums, which are zero where they would be used.
    squares = [np.einsum("bpn,bpn->bn", each, each) for each in (x, y)]
    found[:, range(size), range(size)] = np.hstack([*squares, kept.sum(axis=1, keepdims=True)])
    return found[None]
