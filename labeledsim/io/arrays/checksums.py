"""Watch an array whose file cannot say whether it has changed, such as one open for writing."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from zlib import crc32

import numpy as np

from labeledsim.io.chunks import Box, Shape, box_of, chunks_in, read_chunk, whole_box
from labeledsim.io.lazy import Stored
from labeledsim.io.versions import replaced


def checksummed(stored: Stored, dims: Sequence[Hashable], description: str) -> Stored:
    """Read an array once, a block at a time, so that a later read can be compared with this."""
    block = read_chunk(stored, stored.unit, dims)
    unit = stored.unit or block
    checksums = np.empty(-(-np.array(stored.shape) // unit), np.uint32)
    for index in chunks_in(whole_box(stored.shape), block):
        box = box_of(index, block, stored.shape)
        checksums[_units_in(box, unit)] = _checksums(stored.read(box), unit)
    opened = partial(_checking, stored, unit, checksums, description)
    return Stored(opened, stored.shape, stored.dtype, unit)


@contextmanager
def _checking(
    stored: Stored, unit: Shape, checksums: np.ndarray, description: str
) -> Iterator[_Checked]:
    try:
        with stored.opened() as array:
            yield _Checked(array, stored, unit, checksums, description)
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise replaced(description) from error  # The same read worked at the opening.


@dataclass(frozen=True)
class _Checked:
    array: Any
    stored: Stored
    unit: Shape
    checksums: np.ndarray
    description: str

    def __getitem__(self, box: Box) -> np.ndarray:
        units = _units_in(box, self.unit)
        around = tuple(
            slice(span.start * step, min(size, span.stop * step))
            for span, step, size in zip(units, self.unit, self.stored.shape, strict=True)
        )
        values = np.asarray(self.array[around])
        same = np.array_equal(_checksums(values, self.unit), self.checksums[units])
        if not same or values.dtype != self.stored.dtype:
            raise replaced(self.description)
        pairs = zip(box, around, strict=True)
        return values[tuple(slice(at.start - by.start, at.stop - by.start) for at, by in pairs)]


def _units_in(box: Box, unit: Shape) -> Box:
    pairs = zip(box, unit, strict=True)
    return tuple(slice(span.start // step, -(-span.stop // step)) for span, step in pairs)


def _checksums(values: np.ndarray, unit: Shape) -> np.ndarray:
    checksums = np.empty(-(-np.array(values.shape) // unit), np.uint32)
    for index in np.ndindex(checksums.shape):
        part = values[box_of(index, unit, values.shape)]
        checksums[index] = crc32(np.ascontiguousarray(part).data)
    return checksums
