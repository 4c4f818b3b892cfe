"""Choose the two halves of the trials for the noise correction.

Neurons may share noise within a trial, so a trial must be in the same half for all of them, and
each of them needs a trial in each half. The trials of both sides are numbered together, by label.
That gives a list of candidate splits, and each gap in the data may rule some of them out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from labeledsim.kernels.types import Array, Ints, Mask, SizedRecord

MOST_CANDIDATES = 512
"""Enough for every way to split ten trials."""


@dataclass(frozen=True)
class Gaps(SizedRecord):
    """What the responses seen so far say about the candidates."""

    used: Mask
    """Which trials each side has, as (side, trial)."""
    scattered: bool
    """Whether some response has no two trials in a row, so that alternating may not split it."""
    ruled_out: Array
    """A bit for each (stimulus, candidate) that would leave some response with an empty half."""

    def __add__(self, other: Self) -> Gaps:
        scattered = self.scattered or other.scattered
        return Gaps(self.used | other.used, scattered, self.ruled_out | other.ruled_out)


def presence(values: Array, trials: Ints, n_trials: int) -> Array:
    """Say in bits which ``trials`` each response of (trial, batch, stimulus, neuron) has."""
    if not np.isnan(values.min()):
        return all_present(trials, n_trials)
    bits = np.zeros((-(-n_trials // 8), *values.shape[1:]), np.uint8)
    for trial, responses in zip(trials.tolist(), values, strict=True):
        bits[trial // 8] |= (responses == responses) * np.uint8(128 >> trial % 8)
    return bits


def all_present(trials: Ints, n_trials: int) -> Array:
    return np.packbits(np.isin(np.arange(n_trials), trials)).reshape(-1, 1, 1, 1)


def find_gaps(parts: Sequence[Array], stimuli: Ints, side: int, shape: tuple[int, int]) -> Gaps:
    """Examine the ``presence`` of some responses, which comes in ``parts`` by trial.

    ``stimuli`` numbers their (batch, stimulus), with -1 for one that is not in use. ``shape`` is
    the number of stimuli and of trials in all.
    """
    n_stimuli, n_trials = shape
    *bits, stimuli = np.broadcast_arrays(*parts, stimuli[None, ..., None])
    patterns, stimuli = np.bitwise_or.reduce(bits), stimuli[0]
    # A rejected presentation is the same gap in neuron after neuron, so look at changes only.
    new = stimuli >= 0
    new[..., 1:] &= (patterns[..., 1:] != patterns[..., :-1]).any(axis=0)
    # No split can help a response with fewer than two repeats.
    new &= np.bitwise_count(patterns).sum(axis=0) > 1
    patterns, stimuli = patterns[:, new], stimuli[new]

    present = np.unpackbits(patterns, axis=0, count=n_trials).astype(bool)
    used = np.zeros((2, n_trials), bool)
    used[side] = present.any(axis=1)
    scattered = not (present[1:] & present[:-1]).any(axis=0).all()

    halves = _halves_by_trial(n_trials)
    met, table = (np.zeros((size, *halves.shape[1:]), np.uint64) for size in (len(stimuli), 256))
    for number, byte in enumerate(patterns):
        # The halves that each value of this byte reaches, built up from its lowest bit.
        for bit, trial in enumerate(halves[8 * number : 8 * number + 8][::-1]):
            table[2**bit : 2 ** (bit + 1)] = table[: 2**bit] | trial
        met |= table[byte]
    ruled_out = np.zeros((n_stimuli, halves.shape[-1]), np.uint64)
    np.bitwise_or.at(ruled_out, stimuli, ~(met[:, 0] & met[:, 1]))
    return Gaps(used, scattered, ruled_out)


def choose_halves(gaps: Gaps) -> Mask:
    """Say which trials are in the second half, as (stimulus, trial), or one row for all stimuli.

    The trials alternate if they can. If not, the split is the most even of those that suit the most
    stimuli, and each other stimulus gets the nearest one that suits it, if any does.
    """
    used = gaps.used[0] | gaps.used[1]
    alternating: Mask = np.cumsum(used) % 2 == 0
    if not gaps.scattered:
        return alternating[None]
    splits = _candidates(len(used))
    kinds, kind, counts = np.unique(gaps.ruled_out, axis=0, return_inverse=True, return_counts=True)
    ruled_out = np.unpackbits(kinds.view(np.uint8), axis=1, count=len(splits)).astype(bool)

    splits, changes = _turned_towards(alternating, splits, used)
    unevenness = np.abs([2 * splits[:, own].sum(axis=1) - own.sum() for own in gaps.used]).sum(0)
    # Trials that nobody has must not break a tie, or padding would change the result.
    ties = *np.packbits(splits[:, used], axis=1).T, changes, unevenness, changes > 0
    best = splits[np.lexsort([*ties, counts @ ruled_out])[0]]

    splits, changes = _turned_towards(best, splits, used)
    order = np.lexsort([*ties, changes])
    chosen: Mask = splits[order[ruled_out[:, order].argmin(axis=1)]]
    return chosen[:1] if (chosen == chosen[0]).all() else chosen[kind.ravel()]


def _turned_towards(target: Mask, splits: Mask, used: Mask) -> tuple[Mask, Ints]:
    """Swap the halves of splits where that brings them nearer, and count the trials that differ."""
    differing = (splits != target)[:, used]
    changes, count = differing.sum(axis=1), used.sum()
    swap = (2 * changes > count) | ((2 * changes == count) & differing[:, 0])
    return splits ^ swap[:, None], np.minimum(changes, count - changes)


def _candidates(n_trials: int) -> Mask:
    """Return (split, trial): every split of a few trials, or a fixed selection for many."""
    numbers = np.arange(n_trials)
    if 2 ** (n_trials - 1) <= MOST_CANDIDATES:
        return np.asarray(np.arange(2, 2**n_trials, 2)[:, None] >> numbers & 1, bool)
    # Any two numbers differ in some binary digit, so one of these splits parts any two trials.
    digits = (numbers >> np.arange(n_trials.bit_length())[:, None] & 1).astype(bool)
    even = np.tile(digits[0], (MOST_CANDIDATES - len(digits), 1))
    return np.vstack([digits, np.random.default_rng(0).permuted(even, axis=1)])


@lru_cache(maxsize=4)
def _halves_by_trial(n_trials: int) -> Array:
    """Return a bit for each (trial, half, candidate), with the trials padded to whole bytes."""
    splits = _candidates(n_trials).T
    padding = (0, -n_trials % 8), (0, 0), (0, -splits.shape[1] % 64)
    halves = np.packbits(np.pad(np.stack([~splits, splits], axis=1), padding), axis=-1)
    return np.ascontiguousarray(halves).view(np.uint64)
