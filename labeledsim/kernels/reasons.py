"""Say why results are undefined, where there may be millions of them."""

from collections.abc import Mapping

import numpy as np

from labeledsim.kernels.types import Array, Mask

OK = "ok"


def first_reason(reasons: Mapping[str, Mask]) -> Array:
    """Return the first reason that holds, or "ok", as shared strings of 8 bytes an entry."""
    numbers = np.select(list(reasons.values()), list(range(len(reasons))), len(reasons))
    return np.array([*reasons, OK], object).take(numbers)
