"""The colour scale of a heat map, which must not make a small difference look large."""

from math import inf, pi
from typing import Any

import numpy as np

from labeledsim.plot.words import either_side

_FROM_0_TO_1 = (
    *("cka", "naive", "unclipped", "chance", "distance", "overlap", "self_overlap"),
    *("predictivity", "score", "r2", "ceiling", "fraction", "explained"),
)
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_FROM_0_TO_1, (0, 1)),
    **dict.fromkeys(("rsa", "correlation", "reliability"), (-1, 1)),
    **dict.fromkeys(("ensd", "pr", "rdm"), (0, inf)),
    "procrustes": (0, pi / 2),
}
"""What each measure can be. Estimates may stray a little beyond."""
P_VALUES = "p_", "ks_p_"
"""How the names of p-values begin."""


def colour_scale(measure: str, reliable: np.ndarray, style: dict[str, Any]) -> dict[str, Any]:
    """Add to ``style`` the limits and colours that it leaves open.

    A bounded measure gets its whole range. Any other scale starts at zero or, if values are
    negative, has zero in its middle, and reaches the largest ``reliable`` value.
    """
    if "norm" in style:
        return {"cmap": "viridis"} | style
    limits = dict(zip(("vmin", "vmax"), _limits(measure, reliable), strict=True))
    limits |= {end: style[end] for end in limits if end in style}
    if None not in limits.values() and limits["vmin"] >= limits["vmax"]:
        limits = {}  # The one limit that was given lies beyond ours.
    around_zero = limits and limits["vmax"] and limits["vmin"] == -limits["vmax"]
    return {"cmap": "RdBu_r" if around_zero else "viridis"} | limits | style


def _limits(measure: str, values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)].astype(float)
    largest = float(np.abs(finite).max(initial=0)) or 1
    measure = either_side(measure.lower().removesuffix("_low").removesuffix("_high"))
    if known := (0, 1) if measure.startswith(P_VALUES) else _RANGES.get(measure):
        low, high = known[0], largest if known[1] == inf else known[1]
        # A name outlives arithmetic, so a table of "cka" may hold percentages.
        astray = np.abs(finite - finite.clip(low, high)) > (high - low) / 4
        if astray.sum() <= finite.size / 10:
            return low, high
    return -largest if (finite < 0).any() else 0, largest
