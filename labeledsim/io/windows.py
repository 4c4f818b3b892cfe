"""The stretches of time in which responses are measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import xarray as xr

from labeledsim.io.arrays import from_array
from labeledsim.io.arrays.trials import to_trials
from labeledsim.kernels.types import Array, Floats, Mask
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

    @classmethod
    def after(cls, onsets: Any, window: Any, bin_size: float | None) -> Self:
        """Lay out the same ``window``, a start and a stop, from each onset."""
        onsets, ends = _onsets(onsets), np.asarray(window)
        if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not np.isfinite(ends).all():
            raise ValueError(
                "window must be a start and a stop, measured from each onset, as in "
                f"window=(0.05, 0.25); got {window!r}."
            )
        start, stop = ends.tolist()
        if start >= stop:
            raise ValueError(f"window must start before it stops; got {window!r}.")
        bins = 1.0 if bin_size is None else (stop - start) / positive("bin_size", bin_size)
        if not np.isclose(bins, round(bins), rtol=1e-9, atol=0):
            raise ValueError(
                f"window={window!r} holds {bins:.6g} bins of {bin_size}. Change window or "
                "bin_size to make that a whole number."
            )
        steps = np.linspace(start, stop, round(bins) + 1)
        return cls(onsets, onsets[:, None] + steps, None if bin_size is None else steps[:-1])

    @classmethod
    def between(cls, onsets: Any, stops: Any, bin_size: float | None) -> Self:
        """Lay out windows of any lengths, each with the bins that fit in it whole."""
        onsets, stops = _onsets(onsets), as_times("stops", stops)
        if len(stops) != len(onsets):
            raise ValueError(f"There are {len(onsets)} onsets but {len(stops)} stops.")
        if len(wrong := np.flatnonzero((stops < onsets) | np.isinf(stops))):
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
            return cls(onsets, np.column_stack([onsets, stops]), None)
        stops = stops + _slack(stops)
        longest = np.nanmax(stops - onsets)
        if positive("bin_size", bin_size) > longest:
            raise ValueError(f"bin_size={bin_size} exceeds the longest window, {longest:.6g}.")
        steps = np.arange(longest // bin_size + 1) * bin_size
        edges = onsets[:, None] + steps
        return cls(onsets, np.where(edges <= stops[:, None], edges, np.nan), steps[:-1])

    @property
    def cuts(self) -> Floats:
        """The edges, lowered by their rounding error: a time of 0.3 is not before 0.1 + 0.2."""
        return self.edges - _slack(self.edges)

    @property
    def longest(self) -> float:
        return float(np.nanmax(self.edges - self.edges[:, :1]))

    @property
    def exist(self) -> Mask:
        """Window × bin."""
        return ~np.isnan(np.diff(self.edges))

    def within(self, spans: Floats) -> Mask:
        """Say which bins lie wholly in ``spans``: rows of start and stop, which may adjoin."""
        slack = _slack(self.edges)
        starts, reach = _reach(spans)
        opens = np.append(True, starts[1:] > reach[:-1] + slack)
        starts, stops = starts[opens], reach[np.roll(opens, -1)]
        span = np.searchsorted(starts, self.edges[:, :-1] + slack, "right") - 1
        return self.edges[:, 1:] - slack <= stops[span]

    def meet(self, spans: Floats) -> Mask:
        """Say which bins overlap any of ``spans``."""
        slack = _slack(self.edges)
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
            if labels.ndim == 0 or not len(labels) == labels.size == len(self.onsets):
                raise ValueError(f"stimulus needs one label for each of {len(self.onsets)} onsets.")
            coords[STIMULUS] = STIMULUS, labels.ravel()
        rows = rows.assign_coords(coords)
        return rows if stimulus is None else to_trials(rows)


def as_times(name: str, times: Any) -> Floats:
    """Return a row or a column of numbers as a float64 vector."""
    array = np.asarray(times)
    if array.dtype.kind not in "iuf":
        raise TypeError(
            f"{name} must be plain numbers, not {array.dtype}. Convert them to seconds."
        )
    if array.size not in (0, max(array.shape, default=1)):
        raise ValueError(f"{name} must be a vector of times; its shape is {array.shape}.")
    if np.ma.is_masked(times):
        array = np.where(times.mask, np.nan, array)
    return array.astype(float, copy=False).ravel()


def as_spans(name: str, spans: Any) -> Floats:
    """Return intervals as rows of start and stop."""
    array = np.atleast_2d(np.asarray(spans, float)) if np.size(spans) else np.empty((0, 2))
    if array.shape[1:] != (2,) or not (array[:, 0] <= array[:, 1]).all():
        raise ValueError(
            f"{name} must be rows of a start and a later stop, as in [(0, 60), (90, 120)]; "
            f"got {np.array2string(array, threshold=8)}."
        )
    return array


def as_labels(labels: Any) -> Array:
    """Return labels as an array, without making text of the numbers and NaN in a list of texts."""
    array = np.asarray(labels)
    if array.dtype.kind != "U" or isinstance(labels, np.ndarray):
        return array
    objects = np.array(labels, object)
    return array if all(isinstance(each, str) for each in objects.flat) else objects


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number; got {value!r}.")
    return float(value)


def _onsets(onsets: Any) -> Floats:
    times = as_times("onsets", onsets)
    if np.isinf(times).any() or np.isnan(times).all():
        raise ValueError("There must be at least one onset, and none may be infinite.")
    return times


def _slack(times: Floats) -> float:
    return float(_ROUNDING * np.nanmax(np.abs(times)))


def _reach(spans: Floats) -> tuple[Floats, Floats]:
    """Return the starts in order, after one at -inf, and the latest stop up to each."""
    starts, stops = np.vstack([[-np.inf, -np.inf], spans[np.argsort(spans[:, 0])]]).T
    return starts, np.maximum.accumulate(stops)
