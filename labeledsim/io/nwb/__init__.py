"""Neurodata Without Borders files, through pynwb."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import is_scalar

from labeledsim.extras import need
from labeledsim.io.arrays import from_array
from labeledsim.io.nwb.series import Traces, frame_times
from labeledsim.io.nwb.tables import (
    Columns,
    area_column,
    cells,
    check_column,
    check_name,
    columns,
    unit_areas,
)
from labeledsim.io.places import PathLike
from labeledsim.io.spikes import count_spikes
from labeledsim.io.windows import TIME, Windows, as_spans, as_times, positive
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL
from labeledsim.progress import Work

_OWN_TABLE = "pass intervals= a DataFrame with the columns start_time and stop_time"


def from_nwb(
    path: PathLike,
    *,
    intervals: str | pd.DataFrame | None = None,
    stimulus: str | None = None,
    window: tuple[float, float] | None = None,
    bin_size: float | None = None,
    series: str | None = None,
    area: str | None = None,
    sampling_rate: float | None = None,
) -> xr.DataArray:
    """Count an NWB file's spikes, or average its ROI responses, in each of a table's intervals.

    Returns stimulus × trial × neuron, or one row an interval without ``stimulus``. The tables'
    columns become coordinates. Time that was not observed, or is among the file's
    ``invalid_times``, gives NaN. A series in a file with no intervals comes back whole and lazy,
    one row a frame.

    Parameters
    ----------
    intervals : str or DataFrame, optional
        The name of a table of intervals, by default ``"trials"`` or the only one. Or your own,
        with the columns ``start_time`` and ``stop_time``.
    stimulus : str, optional
        The column of that table which says what was shown.
    window : (float, float), optional
        Seconds from each interval's start. By default, the whole interval.
    bin_size : float, optional
        Seconds, as for ``from_spikes``.
    series : str, optional
        ``"units"`` or the name of an ROI response series, if the file has more than one of these.
    area : str, optional
        The column of the units, electrodes or ROI table that holds the areas, if it is unusual.
    sampling_rate : float, optional
        Frames a second, for a series whose stored rate is absent or wrong.
    """
    if sampling_rate is not None:
        positive("sampling_rate", sampling_rate)
    with Work("Reading"), _opened(path) as (nwb, sources):
        source = _choose(sources, series)
        spiking = hasattr(source, "colnames")
        if spiking and sampling_rate is not None:
            raise ValueError("Spike times in NWB files are in seconds; drop sampling_rate=.")
        neurons = _unit_labels(source, nwb, area) if spiking else _roi_labels(source, area)
        table = _intervals(nwb, intervals)
        if table is None:
            if spiking or any(each is not None for each in (stimulus, window, bin_size)):
                raise ValueError(f"{path} has no table of intervals, so {_OWN_TABLE}.")
            return _frames(source, sampling_rate, neurons, _invalid(nwb))
        labels = None if stimulus is None else _stimulus_labels(table, stimulus)
        if window is not None:
            windows = Windows.after(table["start_time"], window, bin_size)
        elif "stop_time" in table:
            windows = Windows.between(table["start_time"], table["stop_time"], bin_size)
        else:
            raise ValueError("intervals has no column stop_time. Add one, or pass window=.")
        responses = _counts(source, windows) if spiking else _means(source, sampling_rate, windows)
        responses.swapaxes(1, 2)[windows.meet(_invalid(nwb))] = np.nan
    if np.isnan(responses).all():
        raise ValueError(
            "Every trial is missing: no window lies wholly in time that was observed and valid. "
            "Check the intervals, or pass a shorter window=."
        )
    table.pop(stimulus or "", None)
    return windows.label(responses, labels, _coords(neurons, table))


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Give the file, and its tables of spikes and ROI response series by their paths in it."""
    pynwb = need("pynwb", "Reading NWB files")
    if "://" in str(path):
        raise ValueError("from_nwb reads local files, not URLs. Download the file first.")
    file = Path(path).expanduser().resolve(strict=True)
    with ExitStack() as stack:
        with warnings.catch_warnings():
            # pynwb warns of flaws in any part of the file. The parts in use are checked here.
            warnings.simplefilter("ignore")
            try:
                io = stack.enter_context(pynwb.NWBHDF5IO(file, "r"))
                nwb = io.read()
            except (OSError, TypeError) as error:
                raise OSError(f"{file} cannot be read as an NWB file in HDF5: {error}") from error
        sources = {
            io.manager.get_builder(each).path.removeprefix("root/"): each
            for each in nwb.objects.values()
            if isinstance(each, pynwb.ophys.RoiResponseSeries)
            or (isinstance(each, pynwb.misc.Units) and "spike_times" in each.colnames and len(each))
        }
        if not sources:
            raise ValueError(f"{file} has neither units with spike times nor ROI response series.")
        yield nwb, dict(sorted(sources.items()))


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
    found = [each for each in nwb.objects.values() if isinstance(each, kind) and len(each)]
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


def _invalid(nwb: Any) -> Floats:
    table = nwb.invalid_times
    ends = [] if table is None else [table[name].data[:] for name in ("start_time", "stop_time")]
    return as_spans("invalid_times", np.transpose(ends))


def _unit_labels(units: Any, nwb: Any, area: str | None) -> Columns:
    own = columns(units)
    areas = unit_areas(units, own, nwb.electrodes, area)
    own = {name: each for name, each in own.items() if name not in ("spike_times", "obs_intervals")}
    return _with_names(own, units.id.data[:], areas)


def _roi_labels(series: Any, area: str | None) -> Columns:
    table, rows = series.rois.table, series.rois.data[:]
    own = {name: each[rows] for name, each in columns(table).items()}
    if area is not None:
        check_column("area", area, own)
    if (areas := area_column(own, area)) is None:
        areas = np.full(len(rows), table.imaging_plane.location)
    return _with_names(own, table.id.data[:][rows], areas)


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


def _counts(units: Any, windows: Windows) -> Floats:
    trains = ((as_times("spike_times", each), None, 1) for each in cells(units, "spike_times"))
    return count_spikes(steps(trains, len(units)), len(units), windows, _observed(units))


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


def _frames(
    series: Any, sampling_rate: float | None, neurons: Columns, invalid: Floats
) -> xr.DataArray:
    traces = Traces.of(series)
    x = from_array(traces.lazy()).assign_coords(_coords(neurons, {}))
    times = frame_times(series, traces.shape[0], sampling_rate)
    if times is None:
        return x
    x = x.assign_coords({TIME: (STIMULUS, times)})
    spoilt = np.zeros(len(times), bool)
    for start, stop in invalid:
        spoilt |= (start <= times) & (times < stop)
    return x.where(xr.Variable(STIMULUS, ~spoilt)) if spoilt.any() else x
