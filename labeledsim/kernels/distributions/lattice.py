"""Recognise values that are whole multiples of one step."""

import math

import numpy as np

from labeledsim.kernels.compiling import compiled, inner
from labeledsim.kernels.types import Floats

_ROUNDING = 1e-6
"""The relative error of a value that has been through a few float32 operations."""
_CHANCE = 1e-3
LARGEST_COUNT = 100_000


def count_steps(rows: Floats, *, certain: bool = False) -> Floats:
    """Return the size of one count in each row, or NaN if the row is not counts times a constant.

    Being ``certain`` that it is allows larger counts, and needs no evidence.
    """
    most, chance = (LARGEST_COUNT, math.inf) if certain else (10_000, _CHANCE)
    return _find_steps(rows, np.zeros(len(rows)), most, chance)


def offset_steps(rows: Floats, origins: Floats) -> Floats:
    """Do the same for counts with an offset. Past 100 steps, their ties mislead no density."""
    return _find_steps(rows, origins, 100, _CHANCE)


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
        if error < abs(value - last) < gap:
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
    for value in values:
        count = (value - origin) / step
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
    return found
