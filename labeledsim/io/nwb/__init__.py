"""Neurodata Without Borders files, through pynwb."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.arrays import from_array
from labeledsim.io.clock import check_frames, check_onsets_differ
from labeledsim.io.nwb.electrodes import area_column, unit_areas, unit_probes
from labeledsim.io.nwb.finding import OWN_TABLE, find_intervals, find_source
from labeledsim.io.nwb.invalid import invalid_times
from labeledsim.io.nwb.opening import opened
from labeledsim.io.nwb.series import Traces, frame_times
from labeledsim.io.nwb.tables import Columns, check_column, columns, whole
from labeledsim.io.nwb.units import count_units
from labeledsim.io.places import StorageOptions
from labeledsim.io.times import positive
from labeledsim.io.windows import TIME, Windows
from labeledsim.kernels.types import Floats
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL
from labeledsim.progress import Work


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
        source = find_source(nwb, name, series)
        spiking = hasattr(source, "colnames")
        own = columns(source) if spiking else {}
        neurons = _unit_labels(source, own, nwb, area) if spiking else _roi_labels(source, area)
        table = find_intervals(nwb, intervals)
        if table is None:
            if spiking or any(each is not None for each in (stimulus, window, bin_size, bin_edges)):
                raise ValueError(f"{name} has no table of intervals, so {OWN_TABLE}.")
            return _frames(source, rate, neurons, nwb)
        labels = None if stimulus is None else _stimulus_labels(table, stimulus)
        to_the_stops = window is None and bin_edges is None
        if to_the_stops and "stop_time" not in table:
            raise ValueError("intervals has no column stop_time. Add one, or pass window=.")
        stops = table["stop_time"] if to_the_stops else None
        windows = Windows.of(table["start_time"], window, stops, bin_size, bin_edges)
        if not isinstance(intervals, pd.DataFrame):
            check_onsets_differ(windows)
        responses = (count_units if spiking else _means)(source, rate, windows)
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


def _means(series: Any, sampling_rate: float | None, windows: Windows) -> Floats:
    traces = Traces.of(series)
    times = frame_times(series, traces.shape[0], sampling_rate)
    if times is None:
        raise ValueError(
            f"The series {series.name!r} has no timestamps, and a rate of {series.rate}. Give its "
            "frames a second with sampling_rate=."
        )
    check_frames(times.values, windows)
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
