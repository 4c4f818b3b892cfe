"""Labels from the tables of an NWB file."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from labeledsim.kernels.types import Array

Columns = dict[str, Array]
_AREA_COLUMNS = (
    "area",
    "brain_area",
    "brain_region",
    "structure_acronym",
    "ecephys_structure_acronym",
    "location",
)
"""In order of preference. The schema has only the last, which is often left as a placeholder."""
_PLACEHOLDERS = {"", "n/a", "na", "nan", "none", "unknown"}


def columns(table: Any) -> Columns:
    """Read the columns that hold one number or text a row."""
    found = {}
    for name in table.colnames:
        column = table[name]
        if _is_ragged(column):
            if not np.array_equal(column.data[:], np.arange(len(table)) + 1):
                continue
            column = column.target
        if len(np.shape(column.data)) == 1 and (values := _plain(column)) is not None:
            found[name] = values
    return found


def cells(table: Any, name: str) -> Iterator[Array]:
    """Read a column a row at a time, as stored: links to other tables are row numbers."""
    column = table[name]
    if not _is_ragged(column):
        return (np.atleast_1d(column.data[row]) for row in range(len(table)))
    bounds = pairwise([0, *column.data[:].tolist()])
    return (column.target.data[start:stop] for start, stop in bounds)


def unit_areas(units: Any, own: Columns, electrodes: Any, area: str | None) -> Any:
    """Find the areas in the units table, or else by each unit's electrodes or their group."""
    sites = [] if electrodes is None else _sites(units, own, electrodes)
    theirs = columns(electrodes) if sites else {}
    if area is not None:
        check_column("area", area, own | theirs)
    if (areas := area_column(own, area)) is not None:
        return areas
    if (areas := area_column(theirs, area)) is not None:
        found = [sorted(set(map(str, areas[rows]))) for rows in sites]
        # Where a unit's electrodes span areas, nothing says which of them is right.
        return np.array(["+".join(each) or "unknown" for each in found])
    if "electrode_group" in units.colnames:
        return np.array([group.location for group in units["electrode_group"][:]])
    return None


def area_column(table: Columns, chosen: str | None) -> Array | None:
    """Return the column that the user chose, or else the first that names any area."""
    if chosen is not None:
        return table.get(chosen)
    for name in filter(table.__contains__, _AREA_COLUMNS):
        if {str(label).strip().lower() for label in table[name]} - _PLACEHOLDERS:
            return table[name]
    return None


def check_name(argument: str, name: object, names: list[str], kind: str) -> None:
    if not isinstance(name, str) or name not in names:
        raise ValueError(f"{argument}= must be one of {kind} {names}; got {name!r}.")


def check_column(argument: str, name: object, table: Columns) -> None:
    check_name(argument, name, list(table), "the columns with one number or text a row,")


def _sites(units: Any, own: Columns, electrodes: Any) -> list[Array]:
    """Return each unit's rows of the electrodes table, narrowed to its peak where that is known."""
    ids = electrodes.id.data[:]
    if "peak_channel_id" in own and np.isin(own["peak_channel_id"], ids).any():
        return [np.flatnonzero(ids == peak) for peak in own["peak_channel_id"]]
    for name in ("max_electrode", "electrodes"):
        if name in units.colnames:
            # Some writers put -1 for no electrode, which NumPy would take for the last.
            return [rows[rows >= 0].astype(int) for rows in cells(units, name)]
    return []


def _is_ragged(column: Any) -> bool:
    return bool(column.data_type == "VectorIndex")


def _plain(column: Any) -> Array | None:
    if _is_ragged(column):
        return None
    values = np.asarray(column[:] if column.data_type == "EnumData" else column.data[:])
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="))
    if all(isinstance(each, str | bytes) for each in values):
        return np.array(
            [each if isinstance(each, str) else each.decode(errors="replace") for each in values]
        )
    return None
