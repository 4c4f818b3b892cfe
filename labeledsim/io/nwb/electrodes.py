"""Where each unit or ROI of an NWB file was recorded."""

from typing import Any

import numpy as np

from labeledsim.io.nwb.tables import Columns, cells, check_column, columns, whole
from labeledsim.kernels.types import Array

_AREA_COLUMNS = (
    "area",
    "brain_area",
    "brain_region",
    "structure_acronym",
    "ecephys_structure_acronym",
    "region",
    "location",
)
"""In order of preference. The schema has only the last, which is often left as a placeholder."""
_PLACEHOLDERS = {"", "n/a", "na", "nan", "none", "unknown"}


def unit_areas(units: Any, own: Columns, electrodes: Any, area: str | None) -> Any:
    """Find the areas in the units table, or else by each unit's electrodes or their group."""
    sites = _sites(units, own, electrodes)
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


def area_column(table: Columns, chosen: str | None, kinds: str = "Uiu") -> Array | None:
    """Return the user's column, or else the first of these dtype ``kinds`` that names any area."""
    if chosen is not None:
        return table.get(chosen)
    for name in filter(table.__contains__, _AREA_COLUMNS):
        labels = table[name]
        if labels.dtype.kind in kinds and {str(v).strip().lower() for v in labels} - _PLACEHOLDERS:
            return labels
    return None


def unit_probes(units: Any, own: Columns, electrodes: Any) -> list[set[str]]:
    """Return the names of each unit's electrode groups: none if the file does not say."""
    if "electrode_group" in units.colnames:
        return [{group.name} for group in units["electrode_group"][:]]
    if not (sites := _sites(units, own, electrodes)):
        return [set() for _ in range(len(units))]
    names = np.array([group.name for group in electrodes["group"][:]])
    return [set(names[rows].tolist()) for rows in sites]


def _sites(units: Any, own: Columns, electrodes: Any) -> list[Array]:
    """Return each unit's rows of the electrodes table, narrowed to its peak where that is known."""
    if electrodes is None:
        return []
    ids = whole(electrodes.id)
    if "peak_channel_id" in own and np.isin(own["peak_channel_id"], ids).any():
        return [np.flatnonzero(ids == peak) for peak in own["peak_channel_id"]]
    for name in ("max_electrode", "electrodes"):
        if name in units.colnames:
            # Some writers put -1 for no electrode, which NumPy would take for the last.
            sites = [rows[rows >= 0].astype(int) for rows in cells(units, name)]
            return _at_peaks(sites, own["peak_channel"], ids) if "peak_channel" in own else sites
    return []


def _at_peaks(sites: list[Array], peaks: Array, ids: Array) -> list[Array]:
    """Narrow the sites by ``peak_channel``, which may be an id, or count rows from 0 or from 1.

    A reading must put every peak among its unit's electrodes. Writers list the peak first, which
    may tell the readings apart. Otherwise a unit keeps the electrode of each.
    """
    rows = np.arange(len(ids))
    readings = [
        [each[numbers[each] == peak] for each, peak in zip(sites, peaks, strict=True)]
        for numbers in (ids, rows, rows + 1)
    ]
    possible = [reading for reading in readings if all(map(len, reading))]
    firsts = [each[:1] for each in sites]
    listed_first = [each for each in possible if all(map(np.array_equal, each, firsts))]
    chosen = listed_first or possible or [sites]
    return [np.concatenate(each) for each in zip(*chosen, strict=True)]
