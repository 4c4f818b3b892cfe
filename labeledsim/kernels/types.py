"""Names for the kinds of array that kernels exchange."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Index = slice | Ints

Center = Literal["stimulus", "neuron"] | None
Segments = dict[int, slice]
"""The columns of a block that each population occupies."""


class SizedRecord:
    """A record that counts its arrays in its size, by which a cluster places tasks and spills."""

    def __sizeof__(self) -> int:
        return _bytes_in(vars(self))


def _bytes_in(value: object) -> int:
    if isinstance(value, dict | tuple | list):
        return sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    return value.nbytes if isinstance(value, np.ndarray) else value.__sizeof__()


def middle(halves: Floats) -> Floats:
    """Return the entry of a leading ``half`` axis that belongs to the mean of all trials."""
    entry: Floats = halves[len(halves) // 2]
    return entry


def listed(index: Index) -> Ints:
    return np.arange(index.start, index.stop) if isinstance(index, slice) else index
