"""Recognise counts behind a transform that spaces them unevenly, such as a square root."""

import numpy as np

from labeledsim.kernels.noise.distributions.families import INVERSES, NO_TRANSFORM
from labeledsim.kernels.noise.distributions.lattice import count_steps, offset_steps
from labeledsim.kernels.types import Floats

UNKNOWN = "unknown"
_FEWEST_VALUES = 10
_MOST_LEVELS = 100
"""Among more distinct values than this, ties mislead no density."""


def find_transform(values: Floats) -> str:
    """Name what was done to one neuron's counts: one of ``INVERSES``, nothing, or ``UNKNOWN``.

    Transformed counts are mostly repeated, and do not fill even steps. Repeats at a floor or a
    ceiling are no evidence.
    """
    values = values[values == values]
    levels, repeats = np.unique(values, return_counts=True)
    between = repeats[1:-1]
    if len(levels) < 3 or 2 * between[between > 1].sum() < between.sum():
        return NO_TRANSFORM
    # Any smooth function nearly keeps a few even steps even, so those are settled first.
    if np.diff(levels).min() < 2.5 * offset_steps(levels[None], levels[:1])[0]:
        return NO_TRANSFORM
    for name, inverse in INVERSES.items() if levels[0] >= 0 else ():
        with np.errstate(over="ignore"):
            restored = inverse(levels)
        if restored[-1] < np.inf and _least_gap(restored) < 1.5:
            return name
    # Rounded values repeat too, but then some are neighbours, unless there are only a few.
    gap = np.fmin(_least_gap(values), _least_gap(values - levels[0]))
    rounded = gap < 2.5 or (gap > 0 and between.sum() < _FEWEST_VALUES)
    return NO_TRANSFORM if rounded or len(levels) > _MOST_LEVELS else UNKNOWN


def find_counts(values: Floats) -> Floats | None:
    """Return the counts behind one neuron's values, or else their ranks. None if continuous."""
    transform = find_transform(values)
    if transform == UNKNOWN:
        return np.where(values == values, np.unique(values, return_inverse=True)[1], np.nan)
    row = (INVERSES[transform](values) if transform in INVERSES else values)[None]
    least = np.fmin.reduce(row, axis=1)
    for origin, (step,) in (0, count_steps(row)), (least, offset_steps(row, least)):
        if step > 0:
            return np.asarray(np.rint((row[0] - origin) / step))
    return None


def _least_gap(values: Floats) -> float:
    """Return the least gap between distinct values, in counts. NaN if they are not counts."""
    return float(np.diff(np.unique(values)).min() / count_steps(values[None])[0])
