"""Chunk shapes that stream well."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from labeledsim.kernels.types import Ints

CHUNK_BYTES = 8 * 2**20
Chunks = tuple[tuple[int, ...], ...]


def chunk_slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(accumulate(sizes, initial=0))]


def grow_chunk(
    unit: Sequence[int],
    shape: Sequence[int],
    axes: Iterable[int],
    itemsize: int,
    budget: int = CHUNK_BYTES,
) -> tuple[int, ...]:
    """Extend ``unit`` by whole multiples along each of ``axes`` in turn, up to ``budget`` bytes."""
    chunk = [max(1, min(step, size)) for step, size in zip(unit, shape, strict=True)]
    for axis in axes:
        units = -(-max(1, shape[axis]) // chunk[axis])
        count = -(-units // max(1, budget // (prod(chunk) * itemsize)))
        chunk[axis] = max(1, min(shape[axis], chunk[axis] * -(-units // count)))
    return tuple(chunk)


def stretches(labels: Ints) -> tuple[Ints, Ints]:
    """Return the edges of the stretches of equal labels, and the label of each."""
    edges = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1], [True]]))
    return edges, labels[edges[:-1]]
