"""What the estimates need of S = KZ: sums over its rows, each probe × probe."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from labeledsim.kernels.blocks.magnitudes import safe_in_float32
from labeledsim.kernels.products.product import product, strips
from labeledsim.kernels.types import Floats

Member = tuple[int, int]
"""A side, and one of its populations."""
Sums = dict[tuple[Any, ...], Any]
"""Arrays with a batch axis, which add up key by key.

A member has a "trace" tr K, a "total" ΣK, "n_neurons" and a "core" ZᵀS. Two have "dots" SᵀS'.
"""

SLICE_VALUES = 2**20


def pairs(members: Sequence[Member]) -> list[tuple[Member, Member]]:
    """Pair each member with itself and with the other side; those of a lone side, all ways."""
    lone = len({side for side, _ in members}) == 1
    candidates = combinations_with_replacement(sorted(members), 2)
    return [(x, y) for x, y in candidates if lone or x == y or x[0] != y[0]]


@np.errstate(over="ignore", invalid="ignore")
def inner_products(applied: Mapping[Member, Floats], z: Floats) -> Sums:
    """Return the cores and the dots, given some rows of each member's S and the same of Z."""
    compared, shape = pairs(list(applied)), (len(z), z.shape[-1], z.shape[-1])
    sums: Sums = {("core", member): np.zeros(shape) for member in applied}
    sums |= {("dots", x, y): np.zeros(shape) for x, y in compared}
    for rows in strips(z, values=SLICE_VALUES):
        # In float64, because these are fourth powers, and are to be divided by small eigenvalues.
        signs = z[:, rows].mT.astype(np.float64)
        s = {member: each[:, rows].mT.astype(np.float64) for member, each in applied.items()}
        for member in s:
            sums["core", member] += product(signs, s[member])
        for x, y in compared:
            sums["dots", x, y] += product(s[x], s[y])
    return sums


def squares(values: Floats) -> Floats:
    """Sum each batch's squares along short runs of memory, and those sums in float64."""
    lines = values if abs(values.strides[-1]) <= abs(values.strides[-2]) else values.mT
    runs = (lines[..., start : start + 2**15] for start in range(0, lines.shape[-1], 2**15))
    sums: Floats = np.sum([np.vecdot(run, run) for run in runs], axis=(0, 2), dtype=np.float64)
    return sums


def narrowed(matrix: Floats, dtype: np.dtype[Any], power: int) -> Floats:
    """Round a finished sum of a ``power`` of the responses to their dtype, if that can hold it."""
    peak = np.maximum(matrix.max(axis=(-2, -1)), -matrix.min(axis=(-2, -1)))
    return matrix.astype(dtype, copy=False) if safe_in_float32(peak ** (1 / power)) else matrix
