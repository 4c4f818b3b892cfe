"""Deal trials into two folds, and scale each by the noise of the other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.noise.whitening.residuals import remove_both_means
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats, Ints, Mask

FEWEST_FREEDOM = 3
"""With fewer degrees of freedom, the inverse of a variance has no mean."""
_ROUNDING = 2.0**-46
"""Residuals below this share of a neuron's largest response are only rounding."""


class FoldDesign(NamedTuple):
    """How the rows of a block are laid out, and whether trials are held out."""

    trial_order: Ints
    """The positions of the trials, in order of label."""
    held_out: bool


class Fold(NamedTuple):
    """Some trials and the residuals of the others, both in units of those residuals' SD."""

    number: int
    trials: Ints
    chosen: Mask
    """Which (stimulus, trial, neuron) of those trials belong to it."""
    responses: Floats
    """(row, neuron): those trials less each neuron's mean, and then one row of the means."""
    residuals: Floats
    """(row, neuron), without the rows that no neuron has."""
    freedom: Ints
    noisy: Mask
    """Which neurons have any noise. The others hold zeros."""


@dataclass(frozen=True)
class Trials:
    """The neurons of a block that are not padding, as (stimulus, trial, neuron)."""

    centred: Floats
    present: Mask
    """Has one entry on its last axis if all neurons have the same gaps."""
    means: Floats
    peaks: Floats
    design: FoldDesign

    @classmethod
    def of(cls, values: Floats, design: FoldDesign) -> Self:
        """Take (row, neuron), in which each neuron has some value."""
        shape = -1, len(design.trial_order), values.shape[1]
        centred = np.array(values, np.float64, order="C").reshape(shape)
        present = centred == centred
        centred[~present] = 0
        if (present == present[..., :1]).all():
            present = present[..., :1].copy()
        peaks = np.maximum(centred.max(axis=(0, 1)), -centred.min(axis=(0, 1)))
        means = centred.sum(axis=(0, 1)) / present.sum(axis=(0, 1))
        centred -= means
        centred *= present
        return cls(centred, present, means, peaks, design)

    def folds(self) -> Iterator[Fold]:
        # Trials that are only padding take no turn.
        order, recorded = self.design.trial_order, self.present.any(axis=0)
        numbers = np.empty(recorded.shape, int)
        numbers[order] = np.cumsum(recorded[order], axis=0) - 1
        numbers = np.where(recorded, numbers % (1 + self.design.held_out), -1)
        count = int(numbers.max()) + 1
        for number in steps(range(count), count):
            ours = numbers == number
            yield self._fold(number, ours, recorded & ~ours if self.design.held_out else ours)

    def _fold(self, number: int, ours: Mask, others: Mask) -> Fold:
        trials, training = np.flatnonzero(ours.any(axis=1)), np.flatnonzero(others.any(axis=1))
        residuals, used = self.centred.take(training, axis=1), (self.present & others)[:, training]
        freedom = remove_both_means(residuals, used) if len(training) else np.zeros(1, int)
        check_freedom(int(freedom.min()), held_out=self.design.held_out)
        residuals = residuals.reshape(-1, len(self.means))
        if not (rows := used.any(axis=2).ravel()).all():
            residuals = residuals[rows]
        spread = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / freedom)
        noisy = spread > _ROUNDING * self.peaks
        weights = 1 / np.where(noisy, spread, np.inf)
        residuals *= weights
        responses = np.vstack([self.centred.take(trials, 1).reshape(-1, len(weights)), self.means])
        responses *= weights
        chosen = (self.present & ours)[:, trials]
        return Fold(number, trials, chosen, responses, residuals, freedom, noisy)

    def transformed(self, transform: Callable[[Fold], Floats]) -> Floats:
        """Return (row, neuron), given a linear map of each fold's responses."""
        result = np.full(self.centred.shape, np.nan)
        means, n_folds = np.zeros(len(self.means)), np.zeros(len(self.means))
        noisy = np.zeros(len(self.means), bool)
        for fold in self.folds():
            rows, has_fold = transform(fold), fold.chosen.any(axis=(0, 1))
            ours = rows[:-1].reshape(len(result), len(fold.trials), -1)
            for at, trial in enumerate(fold.trials):
                np.copyto(result[:, trial], ours[:, at], where=fold.chosen[:, at])
            means += rows[-1] * has_fold
            n_folds += has_fold
            noisy |= fold.noisy
            del fold, rows, ours
        # Mapped by each fold for itself, a large offset would give each trial a false baseline.
        result += means / n_folds
        quiet = np.flatnonzero(~noisy)
        varies = np.abs(self.centred[..., quiet]).max(axis=(0, 1)) > _ROUNDING * self.peaks[quiet]
        result[..., quiet[varies]] = np.nan
        return result.reshape(-1, len(means))


def check_freedom(freedom: int, *, held_out: bool) -> None:
    if freedom < FEWEST_FREEDOM:
        source = "every second trial" if held_out else "the trials"
        raise ValueError(
            f"Some neurons have too few repeats to whiten. Their noise is estimated from {source}, "
            f"less the mean of each stimulus and of each trial. That leaves {max(freedom, 0)} "
            f"degrees of freedom, and it needs {FEWEST_FREEDOM}. Use more trials or stimuli, leave "
            "those neurons out, or do not whiten."
        )
