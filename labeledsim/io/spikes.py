"""From spike times to counts."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.arrays import from_array, with_labels
from labeledsim.io.arrays.containers import is_sparse
from labeledsim.io.arrays.labels import as_labels
from labeledsim.io.arrays.matlab import is_encoded, loaded, refuse_struct
from labeledsim.io.clock import Spikes, Survey, check_clock
from labeledsim.io.times import as_spans, as_times, positive, read_times
from labeledsim.io.windows import Windows
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats
from labeledsim.model.labels import sample
from labeledsim.model.roles import NEURON
from labeledsim.progress import Work

_EXACT_IN_FLOAT32 = 2**24


def from_spikes(
    times: Any,
    onsets: Any,
    window: tuple[float, float] | None = None,
    *,
    stimulus: Any = None,
    units: Any = None,
    stops: Any = None,
    bin_size: float | None = None,
    bin_edges: Any = None,
    observed: Any = None,
    sampling_rate: float | None = None,
    **coords: Any,
) -> xr.DataArray:
    """Count each unit's spikes in a window after each onset.

    Returns stimulus × trial × neuron, or one row an onset if there are no ``stimulus`` labels.
    Counts are floats, because NaN marks a missing trial. A window holds its start but not its stop.
    Windows may overlap, and nothing need be sorted. Times from Neo, ``quantities``, pint or
    pynapple are converted to seconds. Spikes and windows that seem to differ in unit or clock are
    an error.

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
    bin_edges : array, optional
        The edges of bins of any lengths, measured from each onset, in place of ``window``.
    observed : intervals, or a list or mapping of them by unit, optional
        Rows of start and stop. A window or bin that is not wholly inside them is NaN. By default
        every unit was observed throughout.
    sampling_rate : float, optional
        Given this, ``times`` are in samples and all else is in seconds. With 1, all times are
        taken as they are, without the check of their clock.
    **coords
        More labels for the onsets or the units, as for ``from_array``, or mappings from the units.

    Examples
    --------
    >>> spikes = {"a": [0.1, 0.2, 2.1], "b": [1.3]}
    >>> x = ls.from_spikes(spikes, [0, 1, 2], (0, 0.5), stimulus=["cat", "dog", "cat"])
    >>> x.sel(neuron="a").values.tolist()
    [[2.0, 1.0], [0.0, nan]]
    """
    windows = Windows.of(onsets, window, stops, bin_size, bin_edges)
    labels, trains = _by_unit(times) if units is None else _flat(times, units)
    if not len(labels):
        raise ValueError("times holds no units.")
    rate = None if sampling_rate is None else positive("sampling_rate", sampling_rate)
    if rate not in (None, 1) and any(each.times.had_unit for each in trains):
        raise ValueError("The spike times carry their own unit. Leave out sampling_rate=.")
    named = units is not None or isinstance(times, Mapping | pd.Series)
    spans = [] if observed is None else _spans_by_unit(observed, labels, named)
    n_onsets = len(windows.onsets)
    for name, each in coords.items():
        of_onsets = name != "area" and isinstance(each, pd.Series) and len(each) == n_onsets
        if not of_onsets and _is_keyed(each, labels, named):
            coords[name] = NEURON, _look_up(name, each, labels)
    if named:
        coords.setdefault(NEURON, labels.to_numpy())
    with Work("Counting spikes"):
        counts = count_spikes(steps(trains, len(trains)), len(labels), windows, spans, rate)
    placed = with_labels(from_array(counts[..., 0]), coords).coords
    return windows.label(counts, stimulus, placed.variables)


def count_spikes(
    trains: Iterable[Spikes],
    n_units: int,
    windows: Windows,
    observed: Iterable[Floats] = (),
    sampling_rate: float | None = None,
) -> Floats:
    """Return window × unit × bin. ``observed`` has each unit's intervals, or nothing.

    It is not looked at until all ``trains`` have passed.
    """
    from labeledsim.kernels.spikes import count, sort_edges

    rate, survey = sampling_rate or 1.0, Survey()
    cuts, exist = windows.cuts * rate, windows.exist
    edges = sort_edges(np.nan_to_num(cuts, nan=np.nanmin(cuts)))
    counts: Floats = np.zeros((n_units, exist.size), np.float32)
    done = 0
    for train in trains:
        times, units, size, recorded = train
        spikes = times.latest
        if times.rounding is not None:
            in_use = (edges.times[0] <= spikes) & (spikes < edges.times[-1] + 2 * times.rounding)
            windows.check_precision("The spike times", times.rounding[in_use].max(initial=0) / rate)
        rows = slice(done, done := done + size)
        count(spikes, units, counts[rows], *edges)
        survey.add(train)  # Now its spikes are in the cache.
        if len(spikes) > _EXACT_IN_FLOAT32 and counts[rows].max() >= _EXACT_IN_FLOAT32:
            counts = counts.astype(np.float64, copy=False)
            count(spikes, units, counts[rows], *edges)
        if recorded is not None:
            counts[rows, ~windows.within(recorded).ravel()] = np.nan
    counts = counts.reshape(n_units, *exist.shape)
    counts[:, ~exist] = np.nan
    previous, used = None, np.zeros(len(exist), bool)
    for unit, spans in enumerate(observed):
        if previous is None or not np.array_equal(spans, previous):
            previous, unobserved = spans, ~windows.within(spans)
            used |= ~unobserved.all(axis=1)
        counts[unit, unobserved] = np.nan
    used = np.asarray(exist.any(axis=1)) if previous is None else used
    check_clock(survey, windows, used, sampling_rate)
    return counts.swapaxes(0, 1)


def _by_unit(times: Any) -> tuple[pd.Index[Any], list[Spikes]]:
    times = loaded(times) if is_encoded(times) else times
    refuse_struct(times)
    if is_sparse(times):
        raise TypeError("times is a sparse matrix. If it holds counts, pass it to ls.from_array.")
    if isinstance(times, np.ndarray) and times.dtype == object:
        if times.size != max(times.shape, default=1):
            raise ValueError(
                f"times has cells in the shape {times.shape}, but needs one a unit. If each trial "
                "has a cell, add the trial's onset to its times, and join each unit's cells."
            )
        times = times.ravel()
    elif _is_one_run(times):
        raise ValueError(
            "times is one run of spikes. Say whose each is with units=, or pass a list with "
            "an array for each unit."
        )
    pairs = list(times.items() if isinstance(times, Mapping | pd.Series) else enumerate(times))
    trains = [
        Spikes(as_times(f"The times of unit {label!r}", train), recorded=_recorded(train))
        for label, train in pairs
    ]
    return pd.Index([label for label, _ in pairs], tupleize_cols=False), trains


def _recorded(train: Any) -> Floats | None:
    has_ends = hasattr(train, "t_start") and hasattr(train, "t_stop")
    return as_spans("t_start and t_stop", [train.t_start, train.t_stop]) if has_ends else None


def _is_one_run(times: Any) -> bool:
    if isinstance(times, Mapping):
        return False
    if hasattr(times, "time_support") or getattr(times, "shape", ())[1:] == (1,):
        return True
    # With squeeze_me, loadmat makes a number of a unit's only spike, so one number proves nothing.
    single = (np.isscalar(each) or getattr(each, "shape", None) == () for each in times)
    return isinstance(times, Sized) and len(times) > 0 and all(single)


def _flat(times: Any, units: Any) -> tuple[pd.Index[Any], list[Spikes]]:
    try:
        spikes = as_times("times", times)
    except (TypeError, ValueError) as error:
        raise type(error)(f"With units=, times is one array of all the spikes. {error}") from None
    units = as_labels(units).ravel()
    if len(units) != len(spikes.values):
        raise ValueError(
            f"units gives the unit of each spike, but has {len(units)} entries for "
            f"{len(spikes.values)} spikes."
        )
    rows, labels = pd.factorize(units.astype(units.dtype.newbyteorder("="), copy=False), sort=True)
    if rows.min(initial=0) < 0:
        raise ValueError(f"{(rows < 0).sum()} spikes have no unit. Leave them out.")
    return pd.Index(labels), [Spikes(spikes, rows, len(labels))]


def _spans_by_unit(observed: Any, labels: pd.Index[Any], named: bool) -> list[Floats]:
    observed = loaded(observed)
    if _is_keyed(observed, labels, named):
        observed = _look_up("observed", observed, labels)
    elif isinstance(observed, np.ndarray) and observed.dtype == object:
        observed = observed.ravel()
    elif _is_one_table(observed):
        return [as_spans("observed", observed)] * len(labels)
    if len(observed) != len(labels):
        raise ValueError(f"observed has intervals for {len(observed)} of {len(labels)} units.")
    return [as_spans("observed", each) for each in observed]


def _is_one_table(observed: Any) -> bool:
    """Tell rows of start and stop from a list of such tables."""
    if hasattr(observed, "shape") and not isinstance(observed, pd.Series):
        return len(observed.shape) < 3
    return all(read_times("observed", each).values.ndim < 2 for each in observed)


def _is_keyed(values: Any, labels: pd.Index[Any], named: bool) -> bool:
    """Say whether to look the units up in ``values``, rather than take it in order."""
    if not isinstance(values, pd.Series):
        return isinstance(values, Mapping)
    numbered = values.index.equals(pd.RangeIndex(len(values)))
    return named and (not numbered or bool(labels.isin(values.index).all()))


def _look_up(name: str, by_unit: Any, labels: pd.Index[Any]) -> list[Any]:
    if len(absent := labels[[label not in by_unit for label in labels]]):
        raise ValueError(f"{name} has no entry for the units {sample(absent)}.")
    return [by_unit[label] for label in labels]
