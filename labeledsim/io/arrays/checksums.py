"""Watch an array whose file cannot say whether it has changed, such as one open for writing."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from zlib import crc32

import numpy as np

from labeledsim.io.chunks import Box, Shape, assembled, box_of, read_chunk
from labeledsim.io.lazy import Stored
from labeledsim.io.versions import replaced


def checksummed(stored: Stored, dims: Sequence[Hashable], description: str) -> Stored:
    """Read an array once, a chunk at a time, so that a later read can be compared with this."""
    chunk = read_chunk(stored, stored.unit, dims)
    checksums = np.empty(-(-np.array(stored.shape) // chunk), np.uint32)
    for index in np.ndindex(checksums.shape):
        checksums[index] = _checksum(stored.read(box_of(index, chunk, stored.shape)))
    checked = _Checked(stored, chunk, checksums, description)
    return Stored(partial(nullcontext, checked), stored.shape, stored.dtype, chunk)


@dataclass(frozen=True)
class _Checked:
    stored: Stored
    chunk: Shape
    checksums: np.ndarray
    description: str

    def __getitem__(self, box: Box) -> np.ndarray:
        return assembled(box, self.chunk, self.stored.dtype, self._read)

    def _read(self, index: Shape) -> np.ndarray:
        try:
            values = self.stored.read(box_of(index, self.chunk, self.stored.shape))
        except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
            raise replaced(self.description) from error  # The same read worked at the opening.
        if values.dtype != self.stored.dtype or _checksum(values) != self.checksums[index]:
            raise replaced(self.description)
        return values


def _checksum(values: np.ndarray) -> int:
    return crc32(np.ascontiguousarray(values).data)
