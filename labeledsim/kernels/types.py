"""Names for the kinds of array that kernels exchange."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

Center = Literal["stimulus", "neuron"] | None
Segments = dict[int, slice]
"""The columns of a block that each population occupies."""


def middle(halves: Floats) -> Floats:
    """Return the entry of a leading ``half`` axis that belongs to the mean of all trials."""
    entry: Floats = halves[len(halves) // 2]
    return entry
