"""A block that is ready to multiply."""

from dataclasses import dataclass, field

import numpy as np

from labeledsim.kernels.gaps import Census
from labeledsim.kernels.products import Mean
from labeledsim.kernels.types import Bulky, Floats, Segments


@dataclass(frozen=True)
class Block(Bulky):
    """Centred values, sorted by population, with zeros for whatever is left out."""

    values: Floats
    segments: Segments
    census: Census
    neuron_means: Mean | None = None
    """What was removed from each neuron, if that was its mean within this block."""
    stimulus_means: dict[int, Mean] = field(default_factory=dict)
    """The same for each stimulus, by population."""


def safe_in_float32(peak: Floats) -> bool:
    """Say whether products of columns this large neither overflow nor underflow in float32."""
    return bool(np.all((peak == 0) | ((peak > 2.0**-48) & (peak < 2.0**45))))


def sum_by_population(values: Floats, segments: Segments, axis: int = -1) -> Floats:
    """Sum over the neurons of each population, in the order of ``segments``."""
    starts = [segment.start for segment in segments.values()]
    return np.add.reduceat(values, starts, axis=axis, dtype=np.float64)
