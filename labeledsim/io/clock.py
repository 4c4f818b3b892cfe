"""Check that spikes and windows plausibly share a unit and a clock."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labeledsim.io.times import Times
from labeledsim.io.windows import Windows
from labeledsim.kernels.types import Floats, Ints, Mask

_SAMPLED = 64
_MANY = 100
"""Spikes that are enough to show how long a recording ran."""
_SLOW = 2.0
"""The busiest unit's median gap between spikes is below this in seconds, and above it in ms."""
_FAR = 500
"""Spikes that end this many times later than the last window may be in milliseconds."""
_VOUCH = "If the times are right as they are, pass sampling_rate=1."


class Spikes(NamedTuple):
    """The spikes of one unit or of several."""

    times: Times
    units: Ints | None = None
    """The number of each spike's unit, unless there is just one."""
    n_units: int = 1
    recorded: Floats | None = None
    """The start and the stop of the recording, if the spikes carry them as Neo's do."""


@dataclass
class Survey:
    """What the check needs of the spikes, gathered as they pass without another pass over them."""

    samples: list[Floats] = field(default_factory=list)
    count: float = 0
    busiest: Spikes | None = None
    most: float = 0

    def add(self, spikes: Spikes) -> None:
        times = spikes.times.values
        if not len(times):
            return
        sample = np.append(times[:: max(1, len(times) // _SAMPLED)], times[-1])
        self.samples.append(known := sample[np.isfinite(sample)])
        self.count += (count := len(times) * len(known) / len(sample))
        if count > self.most:
            self.busiest, self.most = spikes, count

    def gaps(self) -> Floats:
        """Return the gaps between the busiest unit's spikes."""
        assert self.busiest is not None
        times, units = self.busiest.times.values, self.busiest.units
        times = times if units is None else times[units == np.bincount(units).argmax()]
        return np.diff(np.unique(times[np.isfinite(times)]))


def check_clock(survey: Survey, windows: Windows, used: Mask, sampling_rate: float | None) -> None:
    """Refuse times that would give wrong counts. ``used`` marks the windows that are not NaN."""
    if sampling_rate == 1 or not survey.count or not used.any():
        return
    rate = sampling_rate or 1.0
    times, starts = np.concatenate(survey.samples) / rate, windows.edges[used, 0]
    first, last, longest = times.min(), times.max(), windows.longest
    span = max(last - first, longest)

    def typical_gap() -> float:
        """NaN for too few spikes. A median, which no pause in the recording changes."""
        return float(np.median(gaps)) / rate if len(gaps := survey.gaps()) >= 10 else np.nan

    def refuse(cause: str) -> None:
        raise ValueError(
            f"The spikes run from {first:.6g} to {last:.6g}, but the windows start from "
            f"{starts.min():.6g} to {starts.max():.6g} and last up to {longest:.6g}. Both must be "
            f"in one unit and on one clock. {cause} {_VOUCH}"
        )

    end = np.nanmax(np.abs(windows.edges[used]))
    if sampling_rate is None and not (times % 1).any() and not _had_unit(survey):
        few_ticks = longest < 10 and last - first > 10_000 * longest
        if few_ticks or (last > 100 * end and (windows.edges % 1 > 0).any()):
            refuse("The spike times are whole numbers: if they are samples, pass sampling_rate=.")
    # A short task at the start of a long recording looks the same, but for the firing rates.
    if last > _FAR * end and typical_gap() > _SLOW * (1 if longest < 100 else longest):
        refuse(
            "The spike times seem to be in a smaller unit: pass sampling_rate=1000 for "
            "milliseconds, or the rate for samples."
        )
    # The fewer the spikes, the longer the silence around them may be.
    reach = span * max(1, _MANY / survey.count) ** 3
    away = np.maximum(first - starts - longest, starts - last)
    if np.median(away) > reach or away.min() > reach / 20:
        refuse(_why_apart(first, last, starts, longest))
    if survey.count < _MANY:
        return
    check_onsets_differ(windows)
    steps = np.diff(np.unique(starts))
    if len(steps) < 10:
        return
    if longest >= max(50, 10 * float(np.median(steps))) and typical_gap() < _SLOW:
        refuse("Each window holds many onsets: if its length is in milliseconds, give seconds.")
    if _FAR * longest < np.median(steps) and typical_gap() > _SLOW * max(1, longest):
        refuse(
            "The windows are too brief to hold spikes: if the spike times and the onsets are in "
            "milliseconds, give the window in milliseconds too."
        )


def check_frames(times: Floats, windows: Windows) -> None:
    """Refuse the times of frames that seem to be in milliseconds, by the same signs as spikes."""
    times = np.unique(times[np.isfinite(times)])
    end = np.nanmax(np.abs(windows.edges))
    if len(times) > 10 and times[-1] > _FAR * end and np.median(np.diff(times)) > _SLOW:
        raise ValueError(
            f"The frames run from {times[0]:.6g} to {times[-1]:.6g}, but the windows end by "
            f"{end:.6g}, so the frames' times seem to be in a smaller unit, such as milliseconds. "
            "Pass intervals= a DataFrame in that unit."
        )


def check_onsets_differ(windows: Windows) -> None:
    onsets = windows.onsets[~np.isnan(windows.onsets)]
    if len(onsets) > 1 and np.ptp(onsets) == 0:
        raise ValueError(
            f"All {len(onsets)} trials start at {onsets[0]:.6g}, so they would all get the same "
            "responses. If times are measured from the start of each trial, put the trials and "
            "the responses on one clock."
        )


def _had_unit(survey: Survey) -> bool:
    return survey.busiest is not None and survey.busiest.times.had_unit


def _why_apart(first: float, last: float, starts: Floats, longest: float) -> str:
    steps = np.diff(np.unique(starts))
    if max(first, float(starts.min())) > 1e8 > min(last, float(starts.max())):
        return "One of them seems to be on the Unix clock: subtract the start of the session."
    if np.median(starts) > 100 * abs(last) and (longest >= 10 or last - first > 20 * longest):
        return (
            "The windows seem to be in a smaller unit, such as milliseconds or samples. With "
            "sampling_rate=, only the spike times are in samples."
        )
    if len(steps) and float(np.abs([first, last]).max()) < 5 * np.median(steps).clip(longest):
        return "The spike times seem to be measured from the start of each trial: add that start."
    return (
        "The onsets may be in another unit, or their clock may have started at another time. If "
        "the recording ran for only some of the trials, leave out the others."
    )
