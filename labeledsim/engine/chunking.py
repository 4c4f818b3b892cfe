"""Chunk shapes that stream well."""

from collections.abc import Iterable, Sequence
from math import prod

CHUNK_BYTES = 8 * 2**20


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
