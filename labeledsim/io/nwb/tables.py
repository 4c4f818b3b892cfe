"""Labels from the tables of an NWB file."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from labeledsim.kernels.types import Array

Columns = dict[str, Array]
_RUN = 2**22
"""The numbers to read at once, so that a file at a URL takes few requests."""


def columns(table: Any) -> Columns:
    """Read the columns that hold one number or text a row."""
    found = {}
    for name in table.colnames:
        column = table[name]
        if _is_ragged(column):
            if not np.array_equal(whole(column), np.arange(len(table)) + 1):
                continue
            column = column.target
        if _shape(column.data)[1:] in ((), (1,)) and (values := _plain(column)) is not None:
            found[name] = values
    return found


def whole(column: Any) -> Array:
    return np.asarray(column.data[:])


def cells(table: Any, name: str) -> Iterator[Array]:
    """Yield a column's rows as stored: links to other tables are row numbers."""
    column = table[name]
    if not _is_ragged(column):
        yield from map(np.atleast_1d, whole(column))
        return
    bounds, row = np.append(0, whole(column).astype(np.int64)), 0
    while row < len(bounds) - 1:
        end = max(row + 1, int(bounds.searchsorted(bounds[row] + _RUN, "right")) - 1)
        run = np.asarray(column.target.data[int(bounds[row]) : int(bounds[end])])
        yield from np.split(run, bounds[row + 1 : end] - bounds[row])
        row = end


def texts(values: Array) -> list[str]:
    return [each if isinstance(each, str) else each.decode(errors="replace") for each in values]


def check_name(argument: str, name: object, names: list[str], kind: str) -> None:
    if not isinstance(name, str) or name not in names:
        raise ValueError(f"{argument}= must be one of {kind} {names}; got {name!r}.")


def check_column(argument: str, name: object, table: Columns) -> None:
    check_name(argument, name, list(table), "the columns with one number or text a row,")


def _shape(data: Any) -> tuple[int, ...]:
    """Lists in a file that is still being built may be uneven, which ``np.shape`` refuses."""
    if isinstance(data, list | tuple):
        return (len(data), *_shape(data[0])) if data else (0,)
    return tuple(getattr(data, "shape", ()))


def _is_ragged(column: Any) -> bool:
    return bool(column.data_type == "VectorIndex")


def _plain(column: Any) -> Array | None:
    if _is_ragged(column):
        return None
    values = np.asarray(column[:] if column.data_type == "EnumData" else column.data[:]).ravel()
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="))
    if all(isinstance(each, str | bytes) for each in values):
        return np.array(texts(values))
    return None
