"""The stretches of time in which responses are measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from labeledsim.io.arrays import from_array
from labeledsim.io.arrays.labels import as_labels
from labeledsim.io.arrays.trials import to_trials
from labeledsim.io.times import Times, as_decimals, as_times, positive
from labeledsim.kernels.types import Floats, Mask
from labeledsim.model.roles import NEURON, STIMULUS

TIME = "time"
_ROUNDING = 4 * np.finfo(float).eps


@dataclass(frozen=True)
class Windows:
    """One window a presentation, each cut into the same half-open bins."""

    onsets: Floats
    edges: Floats
    """Window × edge. NaN where a window has no onset, or has already ended."""
    bin_starts: Floats | None
    """Measured from the onset; None if each window is one bin, with no ``time`` dim."""
    rounding: Floats
    """Window × 1: how far its edges may be off, if its times were stored in less than float64."""

    @classmethod
    def of(cls, onsets: Any, window: Any, stops: Any, bin_size: Any, bin_edges: Any) -> Self:
        """Lay out windows by whichever of ``window``, ``stops`` and ``bin_edges`` is given."""
        if sum(each is not None for each in (window, stops, bin_edges)) != 1:
            raise ValueError(
                "Pass either window=(start, stop), measured from each onset, or stops=, or "
                "bin_edges=."
            )
        if bin_edges is not None and bin_size is not None:
            raise ValueError("Pass either bin_size= or bin_edges=.")
        starts = _onsets(onsets)
        size = None if bin_size is None else positive("bin_size", bin_size, is_time=True)
        if stops is not None:
            windows = cls._between(starts, as_times("stops", stops), size)
        else:
            steps = _even_steps(window, size) if bin_edges is None else _given_steps(bin_edges)
            binned = size is not None or bin_edges is not None
            edges = starts.values[:, None] + steps
            windows = cls(starts.values, edges, steps[:-1] if binned else None, _rounding(starts))
        windows.check_precision("The onsets", float(windows.rounding.max()))
        return windows

    @classmethod
    def _between(cls, starts: Times, ends: Times, bin_size: float | None) -> Self:
        """Lay out windows of any lengths, each with the bins that fit in it whole."""
        onsets, stops = starts.values, ends.values
        if len(stops) != len(onsets):
            raise ValueError(f"There are {len(onsets)} onsets but {len(stops)} stops.")
        if len(wrong := np.flatnonzero((ends.latest < starts.earliest) | np.isinf(stops))):
            raise ValueError(
                f"Window {wrong[0]} runs from {onsets[wrong[0]]} to {stops[wrong[0]]}. Correct its "
                "stop, or pass window= to measure from the onsets alone."
            )
        if not (stops > onsets).any():
            raise ValueError(
                "No window stops after its onset. Pass window= to measure from the onsets alone."
            )
        stops = np.where(stops > onsets, stops, np.nan)
        if bin_size is None:
            rounding = np.maximum(_rounding(starts), _rounding(ends))
            return cls(onsets, np.column_stack([onsets, stops]), None, rounding)
        stops = stops + _slack(stops) + (_rounding(starts) + _rounding(ends))[:, 0]
        longest = np.nanmax(stops - onsets)
        if bin_size > longest:
            raise ValueError(f"bin_size={bin_size} exceeds the longest window, {longest:.6g}.")
        steps = np.arange(longest // bin_size + 1) * bin_size
        edges = onsets[:, None] + steps
        edges = np.where(edges <= stops[:, None], edges, np.nan)
        return cls(onsets, edges, steps[:-1], _rounding(starts))

    def check_precision(self, name: str, rounding: float) -> None:
        if rounding and 2 * rounding > (width := np.nanmedian(np.diff(self.edges))):
            raise ValueError(
                f"{name} are stored in steps of {2 * rounding:.3g}, too coarse for bins of "
                f"{width:.3g}. Read them from their source as float64, or use longer bins."
            )

    @property
    def slack(self) -> Floats:
        return _slack(self.edges) + self.rounding

    @property
    def cuts(self) -> Floats:
        """The edges, lowered by their rounding error: a time of 0.3 is not before 0.1 + 0.2."""
        return self.edges - self.slack

    @property
    def longest(self) -> float:
        return float(np.nanmax(self.edges - self.edges[:, :1]))

    @property
    def exist(self) -> Mask:
        """Window × bin."""
        return ~np.isnan(np.diff(self.edges))

    def within(self, spans: Floats) -> Mask:
        """Say which bins lie wholly in ``spans``: rows of start and stop, which may adjoin."""
        slack = self.slack
        starts, reach = _reach(spans)
        opens = np.append(True, starts[1:] > reach[:-1] + _slack(self.edges))
        starts, stops = starts[opens], reach[np.roll(opens, -1)]
        span = np.searchsorted(starts, self.edges[:, :-1] + slack, "right") - 1
        return self.edges[:, 1:] - slack <= stops[span]

    def meet(self, spans: Floats) -> Mask:
        """Say which bins overlap any of ``spans``."""
        slack = self.slack
        starts, reach = _reach(spans)
        span = np.searchsorted(starts, self.edges[:, 1:] - slack) - 1
        return self.edges[:, :-1] + slack < reach[span]

    def label(self, responses: Floats, stimulus: Any, coords: Mapping[Any, Any]) -> xr.DataArray:
        """Label window × neuron × bin, as stimulus × trial if the stimuli have labels."""
        if self.bin_starts is None:
            rows = from_array(responses[..., 0], (STIMULUS, NEURON))
        else:
            # Rounded, so that sel(time=0.3) finds its bin and two recordings align.
            starts = self.bin_starts.round(12) + 0.0
            rows = from_array(responses, (STIMULUS, NEURON, TIME), time=starts)
        coords = {"onset": (STIMULUS, self.onsets), **coords}
        if stimulus is not None:
            labels = as_labels(stimulus)
            if labels.shape != self.onsets.shape:
                raise ValueError(f"stimulus needs one label for each of {len(self.onsets)} onsets.")
            coords[STIMULUS] = STIMULUS, labels
        rows = rows.assign_coords(coords)
        return rows if stimulus is None else to_trials(rows)


def _even_steps(window: Any, bin_size: float | None) -> Floats:
    ends = as_decimals("window", window)
    if len(ends) != 2 or not np.isfinite(ends).all():
        raise ValueError(
            "window must be a start and a stop, measured from each onset, as in "
            f"window=(0.05, 0.25); got {window!r}."
        )
    start, stop = ends.tolist()
    if start >= stop:
        raise ValueError(f"window must start before it stops; got {window!r}.")
    bins = 1.0 if bin_size is None else (stop - start) / bin_size
    if not np.isclose(bins, round(bins), rtol=1e-9, atol=0):
        raise ValueError(
            f"window={window!r} holds {bins:.6g} bins of {bin_size}. Change window or "
            "bin_size to make that a whole number."
        )
    return np.linspace(start, stop, round(bins) + 1)


def _given_steps(bin_edges: Any) -> Floats:
    steps = as_decimals("bin_edges", bin_edges)
    if len(steps) < 2 or not np.isfinite(steps).all() or (np.diff(steps) <= 0).any():
        raise ValueError(
            "bin_edges must be two or more rising times, measured from each onset, as in "
            f"bin_edges=(0, 0.05, 0.2); got {np.array2string(steps, threshold=8)}."
        )
    return steps


def _onsets(onsets: Any) -> Times:
    times = as_times("onsets", onsets)
    if np.isinf(times.values).any() or np.isnan(times.values).all():
        raise ValueError("There must be at least one onset, and none may be infinite.")
    return times


def _rounding(times: Times) -> Floats:
    return (np.zeros(len(times.values)) if times.rounding is None else times.rounding)[:, None]


def _slack(times: Floats) -> float:
    return float(_ROUNDING * np.nanmax(np.abs(times)))


def _reach(spans: Floats) -> tuple[Floats, Floats]:
    """Return the starts in order, after one at -inf, and the latest stop up to each."""
    starts, stops = np.vstack([[-np.inf, -np.inf], spans[np.argsort(spans[:, 0])]]).T
    return starts, np.maximum.accumulate(stops)
