"""Find the responses and the table of intervals in an NWB file."""

from typing import Any

import pandas as pd
from pandas.api.types import is_scalar

from labeledsim.extras import need
from labeledsim.io.nwb.tables import Columns, check_name, columns

OWN_TABLE = "pass intervals= a DataFrame with the columns start_time and stop_time"


def _sources(nwb: Any, name: str) -> dict[str, Any]:
    """Return the tables of spikes and the ROI response series, by their paths in the file."""
    pynwb = need("pynwb", "Reading NWB files")
    sources = {
        _path_in(nwb, each): each
        for each in nwb.all_children()
        if isinstance(each, pynwb.ophys.RoiResponseSeries)
        or (isinstance(each, pynwb.misc.Units) and "spike_times" in each.colnames and len(each))
    }
    if not sources:
        raise ValueError(f"{name} has neither units with spike times nor ROI response series.")
    return dict(sorted(sources.items()))


def _path_in(nwb: Any, part: Any) -> str:
    if part.parent is not nwb:
        return f"{_path_in(nwb, part.parent)}/{part.name}"
    groups = ("acquisition", "analysis", "processing", "scratch")
    holders = [group for group in groups if getattr(nwb, group).get(part.name) is part]
    return "/".join([*holders, part.name])


def find_source(nwb: Any, name: str, series: str | None) -> Any:
    """Find a source by its path, or by any run of the path's parts that no other has."""
    sources = _sources(nwb, name)
    part = f"/{str(series).strip('/')}/"
    found = [path for path in sources if series is None or part in f"/{path}/"]
    found = [path for path in found if f"/{path}/" == part] or found
    if len(found) != 1:
        raise ValueError(
            f"series= must name one of {found or list(sources)}, in full or by a part that tells "
            f"it from the others; got {series!r}."
        )
    return sources[found[0]]


def find_intervals(nwb: Any, intervals: str | pd.DataFrame | None) -> Columns | None:
    """Return the chosen table or the usual one, or None if the file has none."""
    if isinstance(intervals, pd.DataFrame):
        if "start_time" not in intervals:
            raise ValueError(f"intervals has the columns {list(intervals)}; {OWN_TABLE}.")
        plain = (name for name, column in intervals.items() if column.map(is_scalar).all())
        return {str(name): intervals[name].to_numpy() for name in plain}
    kind = need("pynwb.epoch", "Reading NWB files").TimeIntervals
    found = [each for each in nwb.all_children() if isinstance(each, kind) and len(each)]
    names = [each.name for each in found]
    tables = {
        name if names.count(name) == 1 or each.parent is nwb else f"{each.parent.name}/{name}": each
        for name, each in zip(names, found, strict=True)
        if name != "invalid_times"
    }
    if not tables and intervals is None:
        return None
    if not tables:
        raise ValueError(f"The file has no table of intervals, so {OWN_TABLE}.")
    if intervals is None and len(tables) == 1:
        (intervals,) = tables
    if intervals is None and "trials" in tables:
        intervals = "trials"
    check_name("intervals", intervals, sorted(tables), "the tables")
    return columns(tables[intervals])
