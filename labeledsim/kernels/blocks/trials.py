"""Means over trials, with NaN as a missing repeat."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from labeledsim.kernels.types import Array, Floats, Ints, Mask, SizedRecord

_EPS = np.finfo(np.float64).eps


@dataclass(frozen=True)
class TrialSums(SizedRecord):
    """What a chunk of trials adds to each mean."""

    total: Floats
    count: Ints
    sample: Floats | None = None
    """One of the values, for float64, whose sums round: a ragged mean of 0.1s must be 0.1."""

    @np.errstate(invalid="ignore")
    def __add__(self, other: Self) -> TrialSums:
        sample = None
        if self.sample is not None and other.sample is not None:
            sample = np.fmax(self.sample, other.sample)
        return TrialSums(self.total + other.total, self.count + other.count, sample)

    @np.errstate(invalid="ignore")
    def means(self) -> Floats:
        """Return (1, batch, stimulus, neuron): NaN with no repeat, inf with an infinite one."""
        mean: Floats = self.total / self.count
        if self.sample is not None:
            rounding = np.abs(self.sample) * ((self.count + 1) * _EPS)
            np.copyto(mean, self.sample, where=np.abs(mean - self.sample) < rounding)
        # Infinities of both signs must not pass for a missing value.
        mean[np.isnan(self.total)] = np.inf
        return mean[None]


@np.errstate(invalid="ignore", over="ignore")
def sum_trials(values: Array) -> TrialSums:
    """Sum (trial, batch, stimulus, neuron) over trials."""
    count = np.array(len(values), np.int32)
    if values.dtype.kind != "f":
        total = values.sum(axis=0, dtype=_narrowest_accumulator(values))
        return TrialSums(total.astype(np.float64), count)
    # Quicker than `sum` along short runs.
    total = np.einsum("t...->...", values, dtype=np.float64, casting="same_kind")
    if gaps := np.isnan(total).any():
        total[...] = 0
        count = np.zeros_like(total, np.int32)
        for trial in values:
            observed = trial == trial
            total += np.where(observed, trial, 0)
            count += observed
    if values.dtype.itemsize < 8:
        return TrialSums(total, count)
    return TrialSums(total, count, np.fmax.reduce(values if gaps else values[:1], initial=np.nan))


@dataclass(frozen=True)
class HalfSums(SizedRecord):
    """The sums of each half of the trials."""

    first: TrialSums
    second: TrialSums

    def __add__(self, other: Self) -> HalfSums:
        return HalfSums(self.first + other.first, self.second + other.second)

    def means(self) -> Floats:
        """Return A, the mean and B. A half without any of a response's trials is NaN."""
        whole = self.first + self.second
        return np.concatenate([self.first.means(), whole.means(), self.second.means()])


def sum_halves(values: Array, second: Mask) -> HalfSums:
    """Sum each half, given which trials are in the ``second``: for all stimuli, or for each."""
    if second.size == len(values):
        halves: list[Any] = [~second.ravel(), second.ravel()]
        if (halves[0][1:] == halves[1][:-1]).all():  # Alternating trials need no copy.
            halves = [slice(0 if half[0] else 1, None, 2) for half in halves]
        return HalfSums(*(sum_trials(values[half]) for half in halves))
    absent = np.float32(np.nan)
    return HalfSums(*(sum_trials(np.where(half, values, absent)) for half in (~second, second)))


def _narrowest_accumulator(values: Array) -> np.dtype[Any]:
    """Return a dtype that holds the sum over trials. Adding is four times as fast in their own."""
    if values.dtype.itemsize > 2 or len(values) >= 2**15:
        return np.dtype(np.float64)
    largest = len(values) * max(int(values.max(initial=0)), -int(values.min(initial=0)))
    fits = values.dtype.kind != "b" and largest <= np.iinfo(values.dtype).max
    return values.dtype.newbyteorder("=") if fits else np.dtype(np.int32)
