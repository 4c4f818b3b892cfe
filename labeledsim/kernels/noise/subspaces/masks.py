"""The sets of neurons of Hu et al. (2019), with ties kept as ties."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.noise.distributions.lattice import count_steps, offset_steps
from labeledsim.kernels.noise.subspaces.design import clip_means
from labeledsim.kernels.noise.variability import trial_moments
from labeledsim.kernels.types import Floats, Ints, Mask

_LEAST_STEP = 2e-5
"""As a share of an offset. Smaller steps could be float32 rounding."""
_LEAST_COUNT_FANO = 0.49
"""Whole numbers that vary less, for their height above the least, are not modelled as counts.

Just under a half, on which few trials often land exactly.
"""


@dataclass(frozen=True)
class Responses:
    """Responses without their unit, and their moments over trials for each (neuron, stimulus)."""

    values: Floats
    counted: Mask
    """Which neurons' values could be counts of events, less the least of them."""
    from_zero: Mask
    """Which were whole numbers of steps from zero, unlike z-scores."""
    n_trials: Ints
    signal: Floats
    squares: Floats
    """The sum of the squared noise, which is NaN where there is no trial."""

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Take over a contiguous float64 array, which is overwritten."""
        found = cls._with_moments(values, *_remove_units(values.reshape(len(values), -1)))
        poisson = np.nansum((found.n_trials - 1) * found.signal, axis=1)
        regular = np.nansum(found.squares, axis=1) < _LEAST_COUNT_FANO * poisson
        return replace(found, counted=found.counted & ~regular)

    @classmethod
    def _with_moments(cls, values: Floats, counted: Mask, from_zero: Mask) -> Self:
        count, mean, squares = trial_moments(values)
        return cls(values, counted, from_zero, count.astype(np.int64), mean, squares)

    def __getitem__(self, neurons: Mask) -> Responses:
        if neurons.all():
            return self
        return Responses(*(array[neurons] for array in vars(self).values()))

    @property
    def repeated(self) -> Mask:
        """Which neurons have several trials of some stimulus."""
        return np.asarray((self.n_trials > 1).any(axis=1))

    @property
    def noise_sd(self) -> Floats:
        """(neuron, 1)"""
        total = self.n_trials.sum(axis=1, keepdims=True)
        squares = np.nansum(self.squares, axis=1, keepdims=True)
        return np.asarray(np.sqrt(squares / np.maximum(total, 1)))

    @property
    def rounding(self) -> Floats:
        """(neuron, 1): a bound on the rounding error of means and SDs. What is nearer is tied."""
        size = np.fmax.reduce(self.signal, axis=1, keepdims=True, initial=0) + self.noise_sd
        return np.asarray(4 * np.finfo(float).eps * sum(self.values.shape[1:]) * size)

    def hold_out(self) -> tuple[Responses, Responses]:
        """Hold out about every other recorded trial, and return the rest and those held out.

        A neuron holds out the same number for each stimulus, so that noise which does not depend
        on the stimulus is exchangeable. A stimulus with too few trials for that holds out none.
        Those held out keep their places, so that they line up with other neurons' trials.
        """
        wanted = np.ceil(np.median(self.n_trials, axis=1, keepdims=True) / 2).astype(int)
        held = np.where(self.n_trials > wanted, wanted, 0)
        kept_values = np.full((*held.shape, (self.n_trials - held).max(initial=1)), np.nan)
        held_values = np.full(self.values.shape, np.nan)
        _deal(self.values, self.n_trials, held, kept_values, held_values)
        return (
            self._with_moments(kept_values, self.counted, self.from_zero),
            self._with_moments(held_values, self.counted, self.from_zero),
        )


def noise_subspaces(responses: Responses) -> Mask:
    """Return (neuron, stimulus, trial): whether the noise is larger than its SD."""
    threshold = responses.noise_sd + responses.rounding
    return _exceeds(responses.values, responses.signal, threshold[:, 0])


def signal_subspaces(responses: Responses, clips: Ints) -> Mask:
    """Return (neuron, subspace), stacked in the order of ``design.subspace_rows``."""
    signal, exemplars = responses.signal, exemplar_subspaces(responses)
    clip_sd = np.sqrt(clip_means((signal - clip_means(signal, clips)[:, clips]) ** 2, clips))
    variance = clip_sd > signal.std(axis=1, keepdims=True) + responses.rounding
    return np.concatenate([variance, clip_means(exemplars, clips) >= 0.5, exemplars], axis=1)


def exemplar_subspaces(responses: Responses) -> Mask:
    """Return (neuron, stimulus): whether the signal is above its mean."""
    mean = responses.signal.mean(axis=1, keepdims=True)
    return np.asarray(responses.signal > mean + responses.rounding)


def _remove_units(rows: Floats) -> tuple[Mask, Mask]:
    """Turn rates back into whole numbers, where ties are exact, and scale the rest to span 0 to 1.

    Return which rows are whole numbers, other than signed ones such as differences of counts,
    and which lie whole steps from zero.
    """
    least = np.fmin.reduce(rows, axis=1)
    # Values were rounded at the size that their offset gave them, which subtracting it would hide.
    coarse = offset_steps(rows, least)
    rows -= least[:, None]
    steps, spans = count_steps(rows), np.fmax.reduce(rows, axis=1)
    steps = np.where(np.isnan(steps) & (coarse > _LEAST_STEP * np.abs(least)), coarse, steps)
    counted = steps > 0
    rows /= np.where(counted, steps, np.where(spans > 0, spans, 1))[:, None]
    for row in np.flatnonzero(counted):
        np.rint(rows[row], out=rows[row])
    zero = -least / steps
    whole = np.rint(zero)
    on_a_step = np.isclose(zero, whole, atol=0)
    signed = on_a_step & (whole > 0) & (whole <= np.rint(spans / steps))
    return counted & ~signed, on_a_step


@compiled
def _exceeds(values: Floats, signal: Floats, threshold: Floats) -> Mask:
    mask = np.empty(values.shape, np.bool_)
    for neuron in range(values.shape[0]):
        for stimulus in range(values.shape[1]):
            trials, out = values[neuron, stimulus], mask[neuron, stimulus]
            mean, limit = signal[neuron, stimulus], threshold[neuron]
            for at in range(len(trials)):
                out[at] = abs(trials[at] - mean) > limit
    return mask


@compiled
def _deal(values: Floats, n_trials: Ints, n_held: Ints, kept: Floats, held: Floats) -> None:
    """Deal each stimulus's recorded trials to two piles, spreading the held ones evenly."""
    for neuron in range(values.shape[0]):
        for stimulus in range(values.shape[1]):
            total, share = n_trials[neuron, stimulus], n_held[neuron, stimulus]
            credit = kept_so_far = 0
            for at in range(values.shape[2]):
                value = values[neuron, stimulus, at]
                if value != value:
                    continue
                credit += share
                if credit >= total:
                    held[neuron, stimulus, at] = value
                    credit -= total
                else:
                    kept[neuron, stimulus, kept_so_far] = value
                    kept_so_far += 1
