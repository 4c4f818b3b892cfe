"""Recognise values that are whole multiples of one step."""

import math

import numpy as np

from labeledsim.kernels.compiling import compiled, inner
from labeledsim.kernels.types import Floats, Mask

_ROUNDING = 1e-6
"""The relative error of a value that has been through a few float32 operations."""
_CHANCE = 1e-3
LARGEST_COUNT = 100_000
_MOST_STEPS = 100
"""Past this many steps, ties mislead no density."""
_SLACK = 0.05
"""How far from a whole count, in steps, a rate may lie that was rounded or imprecisely timed."""
_WITNESSES = 10
"""So many values above zero all fit too coarse a step by chance less than once in 1,000."""


def count_steps(rows: Floats, *, certain: bool = False) -> Floats:
    """Return the size of one count in each row, or NaN if the row is not counts times a constant.

    Being ``certain`` that it is allows larger counts, and needs no evidence.
    """
    most, chance = (LARGEST_COUNT, math.inf) if certain else (10_000, _CHANCE)
    return _allow_for_rounding(rows, _find_steps(rows, np.zeros(len(rows)), most, chance))


def own_steps(samples: Floats, steps: Floats) -> Floats:
    """Widen the steps of samples that skip counts, as rates from a shorter stimulus do."""
    clear = ~np.isnan(steps) & shows_step(samples)
    own = np.full(len(steps), np.nan)
    own[clear] = count_steps(samples[clear])
    return np.where(own > (1 + _SLACK) * steps, own, steps)


def shows_step(samples: Floats) -> Mask:
    """Say which samples (..., trial) have enough values above zero to tell their own step."""
    return np.asarray((samples > 0).sum(axis=-1) >= _WITNESSES)


def offset_steps(rows: Floats, origins: Floats) -> Floats:
    """Return the size of one count in each row of counts with an offset, or NaN."""
    return _find_steps(rows, origins, _MOST_STEPS, _CHANCE)


@compiled
def _allow_for_rounding(rows: Floats, exact: Floats) -> Floats:
    """Prefer a coarser step that nearly fits: 3.33, 6.67 and 10 are not counts of 0.01."""
    steps = exact.copy()
    for at, row in enumerate(rows):
        span, witnesses = 0.0, 0
        for value in row:
            if value < 0:
                witnesses = 0
                break
            span, witnesses = value if value > span else span, witnesses + (value > 0)
        for top in range(2, _MOST_STEPS + 1 if witnesses >= _WITNESSES else 0):
            if span / top < 1.5 * exact[at]:
                break
            step = _nearly_fitting(row, span, top)
            if not math.isnan(step):
                steps[at] = step
                break
    return steps


@inner
def _nearly_fitting(values: Floats, span: float, top: int) -> float:
    """Return the step of values close to counts up to ``top``, or NaN if they are not."""
    scale = top / span
    for value in values:
        if abs(value * scale - np.rint(value * scale)) > _SLACK:
            return math.nan
    seen, total, counts = np.zeros(top + 1, np.bool_), 0.0, 0
    for value in values:
        if not math.isnan(value):
            count = int(value * scale + 0.5)
            if count == 0 and value > 0:  # Rounding leaves a zero alone.
                return math.nan
            seen[count], total, counts = True, total + value, counts + count
    # Any two tight clumps fit some step, so it takes three counts in a row.
    for count in range(top - 1):
        if seen[count] and seen[count + 1] and seen[count + 2]:
            return total / counts
    return math.nan


@compiled
def _find_steps(rows: Floats, origins: Floats, most: int, chance: float) -> Floats:
    """Return, for each row, the largest step that makes every value origin + step · count.

    It is NaN if there is none with counts from 0 to ``most``, or if continuous values would fit as
    well with a probability above ``chance``. NaN values are skipped.
    """
    steps = np.empty(len(rows))
    for at in range(len(rows)):
        steps[at] = _find_step(rows[at], origins[at], most, chance)
    return steps


@inner
def _find_step(values: Floats, origin: float, most: int, chance: float) -> float:
    span = 0.0
    for value in values:
        if value < origin:
            return math.nan
        if value - origin > span:
            span = value - origin
    error = _ROUNDING * max(abs(origin), abs(origin + span))
    if not span > error:
        return math.nan
    gap, last = span, origin
    for value in values:
        # Counts often tie, so a branch on that would be mispredicted.
        if (abs(value - last) > error) & (abs(value - last) < gap):
            gap = abs(value - last)
        last = value
    # The gap is a whole number of steps, which leaves few candidates for the largest count.
    top = 1
    for multiple in range(1, int(most * (gap + error) / span) + 1):
        top = max(top, math.floor(multiple * span / (gap + error)))
        while top <= min(most, multiple * span / (gap - error) + 1):
            if _is_lattice(values, origin, span / top):
                luck = top * (2 * error * top / span) ** _n_between(values, origin, span, top)
                return span / top if top == 1 or luck <= chance else math.nan
            top += 1
    return math.nan


@inner
def _is_lattice(values: Floats, origin: float, step: float) -> bool:
    scale = 1 / step
    for value in values:
        count = (value - origin) * scale
        if abs(count - np.rint(count)) * step > _ROUNDING * max(abs(origin), abs(value)):
            return False
    return True


@inner
def _n_between(values: Floats, origin: float, span: float, top: int) -> int:
    """Count the distinct counts above 0 and below ``top``: the ones that could have misfitted."""
    seen, found = np.zeros(top + 1, np.bool_), 0
    for value in values:
        if not math.isnan(value):
            count = int((value - origin) / span * top + 0.5)
            found += 0 < count < top and not seen[count]
            seen[count] = True
            if found == top - 1:
                break
    return found
