"""Find what is missing from a block."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.blocks.magnitudes import LARGEST, SMALLEST
from labeledsim.kernels.types import Floats, Ints, Mask, SizedRecord


@dataclass(frozen=True)
class Census(SizedRecord):
    """What is known of each (batch, neuron) over the stimuli seen so far."""

    present: Mask
    """It has a value somewhere; otherwise it is padding."""
    gap: Ints
    """A stimulus at which it has no finite value, or -1."""

    @classmethod
    def complete(cls, *shape: int) -> Self:
        return cls(np.ones(shape, bool), np.full(shape, -1))

    def __add__(self, other: Self) -> Census:
        return Census(self.present | other.present, np.maximum(self.gap, other.gap))

    @property
    def usable(self) -> Mask:
        return self.present & (self.gap < 0)


def peaks(values: Floats) -> Floats:
    """Return the largest magnitude of each (batch, neuron), which is not finite at a gap.

    If all is plainly finite and safe in float32, the first row's magnitudes stand in for them.
    """
    peak: Floats = np.abs(values[..., 0, :]).max(axis=0)
    # One quick product bounds every value from above, where the largest would take two passes.
    if not (peak.min() > SMALLEST and np.vdot(flat := values.ravel("K"), flat) < LARGEST**2):
        peak = np.maximum(values.max(axis=-2), -values.min(axis=-2)).max(axis=0)
    return peak


def take_census(values: Floats, peak: Floats, stimuli: Ints) -> Census:
    """Look closely, a few at a time, at the neurons whose ``peak`` shows a gap."""
    census = Census.complete(*peak.shape)
    if np.isfinite(peak).all():
        return census
    suspects = np.argwhere(~np.isfinite(peak))
    step = max(1, 2**18 // len(stimuli))
    for start in range(0, len(suspects), step):
        batch, neuron = suspects[start : start + step].T
        columns = values[:, batch, :, neuron]
        census.present[batch, neuron] = ~np.isnan(columns).all(axis=(1, 2))
        census.gap[batch, neuron] = stimuli[np.isfinite(columns).all(axis=1).argmin(axis=1)]
    return census


def count_values(values: Floats) -> tuple[Ints, Mask, Mask]:
    """Count each stimulus's finite values; say which stimuli and which neurons have any value."""
    present = (values == values).any(axis=0)
    return np.isfinite(values).all(axis=0).sum(axis=-1), present.any(axis=-1), present.any(axis=-2)
