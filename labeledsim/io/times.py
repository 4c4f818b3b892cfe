"""Times as people hold them: in any unit that they carry, and at any precision."""

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from labeledsim.io.arrays.containers import unmasked
from labeledsim.io.arrays.matlab import out_of_cell
from labeledsim.kernels.types import Floats


class Times(NamedTuple):
    values: Floats
    """In float64, and in seconds if they came with a unit."""
    rounding: Floats | None = None
    """How far each may have been moved, if it was stored in less than float64."""
    had_unit: bool = False

    @property
    def latest(self) -> Floats:
        return self.values if self.rounding is None else self.values + self.rounding

    @property
    def earliest(self) -> Floats:
        return self.values if self.rounding is None else self.values - self.rounding


def read_times(name: str, given: Any) -> Times:
    """Read numbers of any shape."""
    array, scale = _numbers(name, given)
    values = array.astype(float, copy=False)
    rounding = None
    if array.dtype.kind == "f" and array.itemsize < 8:
        with np.errstate(invalid="ignore"):
            rounding = np.nan_to_num(np.spacing(np.abs(array))).astype(float) * (scale or 1) / 2
    return Times(values if scale is None else values * scale, rounding, scale is not None)


def as_times(name: str, given: Any) -> Times:
    """Read a row or a column of times as a vector."""
    values, rounding, had_unit = read_times(name, given)
    if values.size not in (0, max(values.shape, default=1)):
        raise ValueError(f"{name} must be a vector of times; its shape is {values.shape}.")
    return Times(values.ravel(), None if rounding is None else rounding.ravel(), had_unit)


def as_spans(name: str, given: Any) -> Floats:
    """Return intervals as rows of start and stop, as wide as their rounding allows."""
    times = read_times(name, given)
    if not times.values.size:
        return np.empty((0, 2))
    array = np.atleast_2d(times.values)
    if array.shape[1:] != (2,) or not (array[:, 0] <= array[:, 1]).all():
        raise ValueError(
            f"{name} must be rows of a start and a later stop, as in [(0, 60), (90, 120)]; "
            f"got {np.array2string(array, threshold=8)}."
        )
    return np.column_stack([times.earliest[..., 0], times.latest[..., 1]])


def as_decimals(name: str, given: Any) -> Floats:
    """Read a few numbers that somebody chose, so that a float32 0.1 is 0.1."""
    array, scale = _numbers(name, given)
    return np.array([float(str(each)) * (scale or 1) for each in array.flat])


def positive(name: str, given: Any, *, is_time: bool = False) -> float:
    try:
        (value,) = as_decimals(name, given)
        fine = 0 < value < np.inf and (is_time or not _carries_unit(given))
    except TypeError, ValueError:
        fine = False
    if not fine:
        raise ValueError(f"{name} must be a positive number; got {given!r}.")
    return float(value)


def _carries_unit(given: Any) -> bool:
    return hasattr(given, "magnitude") or isinstance(given, timedelta | np.timedelta64)


def _numbers(name: str, given: Any) -> tuple[np.ndarray, float | None]:
    """Return the numbers as stored, and the seconds in their unit if they have one."""
    given, scale = out_of_cell(given), None
    if hasattr(given, "time_support"):  # pynapple, whose array would be the values at the times.
        given, scale = given.t, 1.0
    elif hasattr(given, "magnitude"):
        given, scale = given.magnitude, _seconds_in(name, 1.0 * given.units)
    elif isinstance(given, timedelta):
        given, scale = given.total_seconds(), 1.0
    elif isinstance(given, list | tuple) and _holds_units(given):
        given, scale = [read_times(name, each).values for each in given], 1.0
    try:
        array = np.asarray(unmasked(given))
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths.") from None
    if array.dtype.kind == "m":
        array, scale = array / np.timedelta64(1, "s"), 1.0
    if array.dtype.kind not in "iuf":
        if array.dtype == object and array.size:
            out_of_cell(array.flat[0])  # Explains references into a file.
        raise TypeError(f"{name} must be numbers, not {array.dtype}. Convert them to seconds.")
    return array, scale


def _holds_units(items: Any) -> bool:
    # One item of each type, since a list may have millions of spikes.
    if any(map(_carries_unit, dict(zip(map(type, items), items, strict=True)).values())):
        return True
    nested = len(items) and isinstance(items[0], list | tuple)
    return bool(nested) and any(_holds_units(e) for e in items if isinstance(e, list | tuple))


def _seconds_in(name: str, unit: Any) -> float:
    """Ask the library of a quantity: Neo's and ``quantities``' rescale, and pint's convert."""
    try:
        return float((unit.rescale if hasattr(unit, "rescale") else unit.to)("s").magnitude)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be times, but came in units of {unit}.") from None
