"""Means over trials, with NaN as a missing repeat."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.types import Array, Bulky, Floats, Ints

_NEVER = np.iinfo(np.int32).max
_EPS = np.finfo(np.float64).eps
_FEW, _SMALL_SHARE = 16, 0.02


@dataclass(frozen=True)
class TrialSums(Bulky):
    """What a chunk of trials adds to each mean."""

    total: Floats
    count: Ints
    sample: Floats | None = None
    """One of the values, for float64, whose sums round: a ragged mean of 0.1s must be 0.1."""

    @np.errstate(invalid="ignore")
    def __add__(self, other: Self) -> "TrialSums":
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
    total = values.sum(axis=0, dtype=np.float64)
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
class HalfSums(Bulky):
    """The sums of the trials of even and of odd rank, and each response's first repeat."""

    even: TrialSums
    odd: TrialSums
    first: Array
    first_rank: Ints

    def __add__(self, other: Self) -> "HalfSums":
        first = np.where(self.first_rank < other.first_rank, self.first, other.first)
        rank = np.minimum(self.first_rank, other.first_rank)
        return HalfSums(self.even + other.even, self.odd + other.odd, first, rank)

    @np.errstate(invalid="ignore", divide="ignore")
    def means(self) -> Floats:
        """Return A, the mean and B. A response with a single repeat has no B."""
        whole = self.even + self.odd
        means = np.concatenate([self.even.means(), whole.means(), self.odd.means()])
        # Gaps can empty one half. Such a response sets its first repeat against the rest.
        if (lopsided := (self.even.count == 0) | (self.odd.count == 0)).any():
            self._check_few_stand_apart(lopsided, whole.count)
            rest = TrialSums(whole.total - self.first, whole.count - 1, whole.sample).means()[0]
            np.copyto(means[0], self.first, where=lopsided)
            np.copyto(means[2], np.where(whole.count > 1, rest, np.nan), where=lopsided)
        return means

    def _check_few_stand_apart(self, lopsided: Array, count: Ints) -> None:
        """Refuse to move many trials for some neurons only, which lets shared noise across."""
        repeated = np.broadcast_to(count > 1, self.first.shape)
        moved, regular = lopsided & repeated, ~lopsided & repeated
        apart = np.count_nonzero(moved & regular.any(axis=-1, keepdims=True))
        if apart > max(_FEW, _SMALL_SHARE * np.count_nonzero(repeated)):
            raise ValueError(
                "Too many neurons lack different ones of their few trials for all to be split into "
                "the same two halves, so noise that they share would pass for signal. Keep only "
                "the trials that all neurons have, or do without the noise correction."
            )


def sum_halves(values: Array, ranks: Ints) -> HalfSums:
    """Split by the trials' ``ranks``, so that all neurons have a given trial in the same half."""
    earliest, *later = np.argsort(ranks)
    first = values[earliest].copy()
    first_rank = np.where(first == first, ranks[earliest], _NEVER).astype(np.int32)
    for trial in later:
        if not (wanted := first_rank == _NEVER).any():
            break
        np.copyto(first, values[trial], where=wanted)
        first_rank[wanted & (first == first)] = ranks[trial]
    even, odd = (sum_trials(values[ranks % 2 == parity]) for parity in range(2))
    return HalfSums(even, odd, first, first_rank)


def _narrowest_accumulator(values: Array) -> type[np.number]:
    fits_int32 = values.dtype.itemsize <= 2 and len(values) < 2**15
    return np.int32 if fits_int32 else np.float64
