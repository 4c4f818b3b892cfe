"""Say why results are undefined, where there may be millions of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from labeledsim.kernels.types import Array, Mask

OK = "ok"
UNRELIABLE = "unreliable interval"
"""How a status begins if the value stands."""
STATUS = np.dtype(object, metadata={"element_type": str})
"""Shared strings, since a word may recur a million times. xarray reads the metadata as "text"."""
LONGEST_STATUS = 80
"""A lazy result is saved with room for so many characters, so no reason may have more."""


def absence(name: str, n_stimuli: Any, n_neurons: Any, constant: Any) -> dict[str, Mask]:
    """Return the reasons for which a population, or each of many, has no measure of any kind."""
    return {
        "no stimuli are left": n_stimuli == 0,
        f"{name} has no neurons": n_neurons == 0,
        f"{name} has no variance": constant,
    }


def first_reason(reasons: Mapping[str, Mask]) -> Array:
    """Return the first reason that holds, or "ok", as shared strings of 8 bytes an entry."""
    status = np.empty(np.broadcast(*reasons.values()).shape, object)
    status.fill(OK)
    for reason, holds in reversed(list(reasons.items())):
        if np.count_nonzero(holds):
            np.copyto(status, np.array(reason, object), where=holds)
    return status
