"""From spike times to counts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.arrays import from_array
from labeledsim.io.windows import Windows, as_spans, as_times, positive
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats, Ints
from labeledsim.model.labels import sample
from labeledsim.model.roles import NEURON
from labeledsim.progress import Work

Spikes = tuple[Floats, Ints | None, int]
"""The spike times of some units, the unit of each unless there is just one, and how many units."""
_EXACT_IN_FLOAT32 = 2**24
_FAR = 100
"""A ratio of times that suggests different units: a second is 1000 ms, and more samples."""


def from_spikes(
    times: Any,
    onsets: Any,
    window: tuple[float, float] | None = None,
    *,
    stimulus: Any = None,
    units: Any = None,
    stops: Any = None,
    bin_size: float | None = None,
    observed: Any = None,
    sampling_rate: float | None = None,
    **coords: Any,
) -> xr.DataArray:
    """Count each unit's spikes in a window after each onset.

    Returns stimulus × trial × neuron, or one row an onset if there are no ``stimulus`` labels.
    Counts are floats, because NaN marks a missing trial. A window holds its start but not its stop.
    Windows may overlap, and nothing need be sorted.

    Parameters
    ----------
    times : list or mapping of arrays, or one array
        Each unit's spike times, or those of all units together with ``units``.
    onsets : array
        When each presentation began. NaN gives a missing trial.
    window : (float, float)
        The start and the stop, measured from each onset.
    stimulus : array, optional
        What was shown at each onset.
    units : array, optional
        The unit of each spike. The neurons are its distinct values, in ascending order.
    stops : array, optional
        When each presentation ended, in place of ``window``.
    bin_size : float, optional
        Cut the windows into bins, along a last dim ``time`` that is labelled by their starts.
    observed : intervals, or a list or mapping of them by unit, optional
        Rows of start and stop. A window or bin that is not wholly inside them is NaN. By default
        every unit was observed throughout.
    sampling_rate : float, optional
        Given this, ``times`` are in samples and all else is in seconds.
    **coords
        More labels for the onsets or the units, as for ``from_array``, or mappings from the units.

    Examples
    --------
    >>> spikes = {"a": [0.1, 0.2, 2.1], "b": [1.3]}
    >>> x = ls.from_spikes(spikes, [0, 1, 2], (0, 0.5), stimulus=["cat", "dog", "cat"])
    >>> x.sel(neuron="a").values.tolist()
    [[2.0, 1.0], [0.0, nan]]
    """
    if (window is None) == (stops is None):
        raise ValueError("Pass either window=(start, stop), measured from each onset, or stops=.")
    if stops is None:
        windows = Windows.after(onsets, window, bin_size)
    else:
        windows = Windows.between(onsets, stops, bin_size)
    labels, trains = _by_unit(times) if units is None else _flat(times, units)
    if not len(labels):
        raise ValueError("times holds no units.")
    if sampling_rate is None:
        _check_not_samples(trains, windows)
    rate = 1.0 if sampling_rate is None else positive("sampling_rate", sampling_rate)
    named = units is not None or isinstance(times, Mapping | pd.Series)
    spans = [] if observed is None else _spans_by_unit(observed, labels, named)
    n_onsets = len(windows.onsets)
    for name, each in coords.items():
        of_onsets = name != "area" and isinstance(each, pd.Series) and len(each) == n_onsets
        if not of_onsets and _is_keyed(each, labels, named):
            coords[name] = NEURON, _look_up(name, each, labels)
        elif isinstance(each, pd.Series):
            coords[name] = each.to_numpy()
    if named:
        coords.setdefault(NEURON, labels.to_numpy())
    _check_one_clock(trains, windows, rate)
    with Work("Counting spikes"):
        counts = count_spikes(steps(trains, len(trains)), len(labels), windows, spans, rate)
    return windows.label(counts, stimulus, from_array(counts[..., 0], **coords).coords.variables)


def count_spikes(
    trains: Iterable[Spikes],
    n_units: int,
    windows: Windows,
    observed: Iterable[Floats] = (),
    sampling_rate: float = 1.0,
) -> Floats:
    """Return window × unit × bin. ``observed`` has each unit's intervals, or nothing."""
    from labeledsim.kernels.spikes import count, sort_edges

    cuts, exist = windows.cuts * sampling_rate, windows.exist
    edges = sort_edges(np.nan_to_num(cuts, nan=np.nanmin(cuts)))
    counts: Floats = np.zeros((n_units, exist.size), np.float32)
    done = 0
    for spikes, units, size in trains:
        rows = slice(done, done := done + size)
        count(spikes, units, counts[rows], *edges)
        if len(spikes) > _EXACT_IN_FLOAT32 and counts[rows].max() >= _EXACT_IN_FLOAT32:
            counts = counts.astype(np.float64, copy=False)
            count(spikes, units, counts[rows], *edges)
    counts = counts.reshape(n_units, *exist.shape)
    counts[:, ~exist] = np.nan
    previous = None
    for unit, spans in enumerate(observed):
        if previous is None or not np.array_equal(spans, previous):
            previous, unobserved = spans, ~windows.within(spans)
        counts[unit, unobserved] = np.nan
    return counts.swapaxes(0, 1)


def _by_unit(times: Any) -> tuple["pd.Index[Any]", list[Spikes]]:
    if isinstance(times, np.ndarray) and times.dtype == object:
        times = times.squeeze() if times.ndim > 1 and times.size > 1 else times.ravel()
    pairs = times.items() if isinstance(times, Mapping | pd.Series) else enumerate(times)
    labels, trains = [], list[Spikes]()
    for label, train in pairs:
        if np.ndim(train) == 0 or (isinstance(times, np.ndarray) and times.shape[1:] == (1,)):
            raise ValueError(
                "times is one run of spikes. Say whose each is with units=, or pass a list with "
                "an array for each unit."
            )
        labels.append(label)
        trains.append((as_times(f"The times of unit {label!r}", train), None, 1))
    return pd.Index(labels, tupleize_cols=False), trains


def _flat(times: Any, units: Any) -> tuple["pd.Index[Any]", list[Spikes]]:
    try:
        spikes, units = as_times("times", times), np.ravel(units)
    except (TypeError, ValueError) as error:
        raise type(error)(f"With units=, times is one array of all the spikes. {error}") from None
    if len(units) != len(spikes):
        raise ValueError(
            f"units gives the unit of each spike, but has {len(units)} entries for "
            f"{len(spikes)} spikes."
        )
    rows, labels = pd.factorize(units.astype(units.dtype.newbyteorder("="), copy=False), sort=True)
    if rows.min(initial=0) < 0:
        raise ValueError(f"{(rows < 0).sum()} spikes have no unit. Leave them out.")
    return pd.Index(labels), [(spikes, rows, len(labels))]


def _check_not_samples(trains: Sequence[Spikes], windows: Windows) -> None:
    """Catch sample numbers, as Kilosort saves them, against onsets or a window in seconds."""
    ends, last_edge, longest = _ends(trains), np.nanmax(np.abs(windows.edges)), windows.longest
    latest = ends.max(initial=0)
    few_ticks = longest < 10 and latest - ends.min(initial=latest) > _FAR**2 * longest
    early = latest > _FAR * last_edge and (windows.edges % 1 > 0).any()
    if (few_ticks or early) and not any((spikes % 1 > 0).any() for spikes, *_ in trains):
        raise ValueError(
            f"The spike times are whole numbers that reach {latest:.0f}, but the windows last "
            f"{longest:.6g} and end at {last_edge:.6g}. If the times are samples, pass "
            "sampling_rate= and the rest in seconds; if all share a unit, pass sampling_rate=1."
        )


def _check_one_clock(trains: Sequence[Spikes], windows: Windows, rate: float) -> None:
    """Catch windows that are nowhere near the spikes, and so would all count as silent."""
    middle = np.nanmedian(windows.edges[:, 0])

    def is_far(times: Floats) -> bool:
        first, last = times.min(initial=np.inf) / rate, times.max(initial=-np.inf) / rate
        reach = _FAR * max(last - first, windows.longest)
        return not first - reach <= middle <= last + reach

    # A few spikes say little of how long the recording was.
    if sum(len(spikes) for spikes, *_ in trains) < 100 or not is_far(_ends(trains)):
        return
    times = np.concatenate([spikes[np.isfinite(spikes)] for spikes, *_ in trains])
    if len(times) >= 100 and is_far(times):
        raise ValueError(
            f"The spikes run from {times.min() / rate:.6g} to {times.max() / rate:.6g}, but the "
            f"windows lie around {middle:.6g}. Put both on one clock and in one unit; with "
            "sampling_rate=, only the spike times are in samples."
        )


def _ends(trains: Sequence[Spikes]) -> Floats:
    """Return each train's first and last spike, which show its range without a pass over it."""
    ends = np.concatenate([spikes[[0, -1]] if len(spikes) else [] for spikes, *_ in trains])
    return np.extract(np.isfinite(ends), ends)


def _spans_by_unit(observed: Any, labels: "pd.Index[Any]", named: bool) -> list[Floats]:
    if _is_keyed(observed, labels, named):
        observed = _look_up("observed", observed, labels)
    elif isinstance(observed, pd.DataFrame) or not any(np.ndim(each) > 1 for each in observed):
        return [as_spans("observed", observed)] * len(labels)
    if len(observed) != len(labels):
        raise ValueError(f"observed has intervals for {len(observed)} of {len(labels)} units.")
    return [as_spans("observed", each) for each in observed]


def _is_keyed(values: Any, labels: "pd.Index[Any]", named: bool) -> bool:
    """Say whether to look the units up in ``values``, rather than take it in order."""
    if not isinstance(values, pd.Series):
        return isinstance(values, Mapping)
    numbered = values.index.equals(pd.RangeIndex(len(values)))
    return named and (not numbered or bool(labels.isin(values.index).all()))


def _look_up(name: str, by_unit: Any, labels: "pd.Index[Any]") -> list[Any]:
    if len(absent := labels[[label not in by_unit for label in labels]]):
        raise ValueError(f"{name} has no entry for the units {sample(absent)}.")
    return [by_unit[label] for label in labels]
