"""Neurodata Without Borders files, through pynwb."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import is_scalar

from labeledsim.extras import need
from labeledsim.io.arrays import from_array
from labeledsim.io.clock import Spikes, check_onsets_differ
from labeledsim.io.nwb.electrodes import area_column, unit_areas, unit_probes
from labeledsim.io.nwb.invalid import invalid_times
from labeledsim.io.nwb.opening import opened
from labeledsim.io.nwb.series import Traces, frame_times
from labeledsim.io.nwb.tables import Columns, cells, check_column, check_name, columns, whole
from labeledsim.io.places import StorageOptions
from labeledsim.io.spikes import count_spikes
from labeledsim.io.times import as_spans, as_times, positive
from labeledsim.io.windows import TIME, Windows
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL
from labeledsim.progress import Work

_OWN_TABLE = "pass intervals= a DataFrame with the columns start_time and stop_time"


def from_nwb(
    path: Any,
    *,
    intervals: str | pd.DataFrame | None = None,
    stimulus: str | None = None,
    window: tuple[float, float] | None = None,
    bin_size: float | None = None,
    bin_edges: Any = None,
    series: str | None = None,
    area: str | None = None,
    sampling_rate: float | None = None,
    storage_options: StorageOptions | None = None,
) -> xr.DataArray:
    """Count an NWB file's spikes, or average its ROI responses, in each of a table's intervals.

    Returns stimulus × trial × neuron, or one row an interval without ``stimulus``. The tables'
    columns become coordinates. Time that was not observed, or is among the file's
    ``invalid_times``, gives NaN. A series in a file with no intervals comes back whole and lazy,
    one row a frame.

    Parameters
    ----------
    path : path, URL or NWBFile
        In HDF5 or Zarr. From a URL, only what is needed is fetched.
    intervals : str or DataFrame, optional
        The name of a table of intervals, by default ``"trials"`` or the only one. Or your own,
        with the columns ``start_time`` and ``stop_time``.
    stimulus : str, optional
        The column of that table which says what was shown.
    window : (float, float), optional
        Seconds from each interval's start. By default, the whole interval.
    bin_size, bin_edges : optional
        Seconds, as for ``from_spikes``.
    series : str, optional
        ``"units"`` or the name of an ROI response series, if the file has more than one of these.
    area : str, optional
        The column of the units, electrodes or ROI table that holds the areas, if it is unusual.
    sampling_rate : float, optional
        Frames a second, for a series whose stored rate is absent or wrong. For units, as for
        ``from_spikes``: 1000 if the spike times were stored in milliseconds.
    storage_options : dict, optional
        For a URL: credentials and other options of its fsspec file system.
    """
    rate = None if sampling_rate is None else positive("sampling_rate", sampling_rate)
    with Work("Reading"), opened(path, storage_options) as (nwb, name):
        source = _choose(_sources(nwb, name), series)
        spiking = hasattr(source, "colnames")
        own = columns(source) if spiking else {}
        neurons = _unit_labels(source, own, nwb, area) if spiking else _roi_labels(source, area)
        table = _intervals(nwb, intervals)
        if table is None:
            if spiking or any(each is not None for each in (stimulus, window, bin_size, bin_edges)):
                raise ValueError(f"{name} has no table of intervals, so {_OWN_TABLE}.")
            return _frames(source, rate, neurons, nwb)
        labels = None if stimulus is None else _stimulus_labels(table, stimulus)
        to_the_stops = window is None and bin_edges is None
        if to_the_stops and "stop_time" not in table:
            raise ValueError("intervals has no column stop_time. Add one, or pass window=.")
        stops = table["stop_time"] if to_the_stops else None
        windows = Windows.of(table["start_time"], window, stops, bin_size, bin_edges)
        if not isinstance(intervals, pd.DataFrame):
            check_onsets_differ(windows)
        responses = (_counts if spiking else _means)(source, rate, windows)
        probes = partial(unit_probes, source, own, nwb.electrodes) if spiking else None
        for spans, spoilt in invalid_times(nwb, probes):
            responses[:, spoilt] = np.where(
                windows.meet(spans)[:, None], np.nan, responses[:, spoilt]
            )
    if np.isnan(responses).all():
        raise ValueError(
            "Every trial is missing: no window lies wholly in time that was observed and valid. "
            "Check the intervals, or pass a shorter window=."
        )
    table.pop(stimulus or "", None)
    return windows.label(responses, labels, _coords(neurons, table))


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


def _choose(sources: dict[str, Any], series: str | None) -> Any:
    """Find a source by its path, or by any run of the path's parts that no other has."""
    part = f"/{str(series).strip('/')}/"
    found = [path for path in sources if series is None or part in f"/{path}/"]
    found = [path for path in found if f"/{path}/" == part] or found
    if len(found) != 1:
        raise ValueError(
            f"series= must name one of {found or list(sources)}, in full or by a part that tells "
            f"it from the others; got {series!r}."
        )
    return sources[found[0]]


def _intervals(nwb: Any, intervals: str | pd.DataFrame | None) -> Columns | None:
    if isinstance(intervals, pd.DataFrame):
        if "start_time" not in intervals:
            raise ValueError(f"intervals has the columns {list(intervals)}; {_OWN_TABLE}.")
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
        raise ValueError(f"The file has no table of intervals, so {_OWN_TABLE}.")
    if intervals is None and len(tables) == 1:
        (intervals,) = tables
    if intervals is None and "trials" in tables:
        intervals = "trials"
    check_name("intervals", intervals, sorted(tables), "the tables")
    return columns(tables[intervals])


def _stimulus_labels(table: Columns, stimulus: str) -> Any:
    check_column("stimulus", stimulus, table)
    if blank := pd.isna(table[stimulus]).sum():
        raise ValueError(
            f"{blank} intervals have no {stimulus!r}. Leave out stimulus=, drop or label those "
            f"rows of the result, and call ls.to_trials(x, by={stimulus!r})."
        )
    return table[stimulus]


def _unit_labels(units: Any, own: Columns, nwb: Any, area: str | None) -> Columns:
    areas = unit_areas(units, own, nwb.electrodes, area)
    own = {name: each for name, each in own.items() if name not in ("spike_times", "obs_intervals")}
    return _with_names(own, whole(units.id), areas)


def _roi_labels(series: Any, area: str | None) -> Columns:
    table, rows = series.rois.table, whole(series.rois)
    own = {name: each[rows] for name, each in columns(table).items()}
    if area is not None:
        check_column("area", area, own)
    # The numbers in a column "area" are sizes in pixels.
    if (areas := area_column(own, area, kinds="U")) is None:
        areas = np.full(len(rows), table.imaging_plane.location)
    return _with_names(own, whole(table.id)[rows], areas)


def _with_names(own: Columns, ids: Any, areas: Any) -> Columns:
    """Add the ids and the areas, and keep a column that has the name of either."""
    ours = {NEURON: ids} if areas is None else {NEURON: ids, "area": areas}
    rest = {name: each for name, each in own.items() if each is not ours.get(name)}
    return ours | {f"{name}_label" if name in ours else name: each for name, each in rest.items()}


def _coords(neurons: Columns, rows: Columns) -> dict[str, Any]:
    coords = {NEURON: (NEURON, neurons[NEURON])}
    for dim, table in ((NEURON, neurons), (STIMULUS, rows)):
        for name, values in table.items():
            if values is not neurons[NEURON]:
                while name in (*coords, STIMULUS, TRIAL, TIME, "onset"):
                    name = f"{name}_label"
                coords[name] = dim, values
    return coords


def _counts(units: Any, sampling_rate: float | None, windows: Windows) -> Floats:
    trains = (Spikes(as_times("spike_times", each)) for each in cells(units, "spike_times"))
    n_units = len(units)
    return count_spikes(steps(trains, n_units), n_units, windows, _observed(units), sampling_rate)


def _observed(units: Any) -> list[Floats]:
    """Return each unit's intervals, or nothing if the column is absent or was left blank."""
    stored = cells(units, "obs_intervals") if "obs_intervals" in units.colnames else ()
    rows = (np.reshape(each, (-1, 2)) for each in stored)
    spans = [as_spans("obs_intervals", each[~np.isnan(each).any(axis=1)]) for each in rows]
    return spans if any(map(len, spans)) else []


def _means(series: Any, sampling_rate: float | None, windows: Windows) -> Floats:
    traces = Traces.of(series)
    times = frame_times(series, traces.shape[0], sampling_rate)
    if times is None:
        raise ValueError(
            f"The series {series.name!r} has no timestamps, and a rate of {series.rate}. Give its "
            "frames a second with sampling_rate=."
        )
    return traces.means(times, windows)


def _frames(series: Any, sampling_rate: float | None, neurons: Columns, nwb: Any) -> xr.DataArray:
    traces = Traces.of(series)
    x = from_array(traces.whole()).assign_coords(_coords(neurons, {}))
    times = frame_times(series, traces.shape[0], sampling_rate)
    if times is None:
        return x
    x = x.assign_coords({TIME: (STIMULUS, times.values)})
    spoilt = np.zeros(len(times.values), bool)
    for spans, _ in invalid_times(nwb, None):
        for start, stop in spans:
            spoilt |= (start <= times.values) & (times.values < stop)
    return x.where(xr.Variable(STIMULUS, ~spoilt)) if spoilt.any() else x
