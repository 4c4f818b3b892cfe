"""Means over trials, with NaN as a missing repeat."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.types import Array, Floats, Ints


@dataclass(frozen=True)
class TrialSums:
    """What a chunk of trials adds to each mean."""

    total: Floats
    count: Ints
    extremes: tuple[Floats, Floats] | None = None
    """Kept for float64, the one dtype whose sums round: a ragged mean of 0.1s must be 0.1."""

    @np.errstate(invalid="ignore")
    def __add__(self, other: Self) -> "TrialSums":
        extremes = None
        if self.extremes and other.extremes:
            (low, high), (other_low, other_high) = self.extremes, other.extremes
            extremes = np.fmin(low, other_low), np.fmax(high, other_high)
        return TrialSums(self.total + other.total, self.count + other.count, extremes)

    @np.errstate(invalid="ignore")
    def means(self) -> Floats:
        """Return (1, batch, stimulus, neuron): NaN with no repeat, inf with an infinite one."""
        mean: Floats = self.total / self.count
        if self.extremes:
            np.clip(mean, *self.extremes, out=mean)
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
    total = values.sum(axis=0, dtype=np.float64)
    if np.isnan(total).any():
        total[...] = 0
        count = np.zeros_like(total, np.int32)
        for trial in values:
            observed = trial == trial
            total += np.where(observed, trial, 0)
            count += observed
    if values.dtype.itemsize < 8:
        return TrialSums(total, count)
    return TrialSums(total, count, (np.fmin.reduce(values), np.fmax.reduce(values)))


def _narrowest_accumulator(values: Array) -> type[np.number]:
    fits_int32 = values.dtype.itemsize <= 2 and len(values) < 2**15
    return np.int32 if fits_int32 else np.float64
