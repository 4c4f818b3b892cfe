"""A block that is ready to multiply."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labeledsim.kernels.blocks.gaps import Census
from labeledsim.kernels.products.product import Mean
from labeledsim.kernels.types import Floats, Index, Ints, Segments, SizedRecord


class Place(NamedTuple):
    """Where a block lies in a job."""

    side: int = 0
    rows: slice = slice(None)
    """In the order that both sides share."""
    source_rows: Index = slice(None)
    span: range = range(0)
    """Its span of columns, which names the neurons that it has."""
    columns: Index = slice(None)
    """The index in its array of each of its columns."""


@dataclass(frozen=True)
class Block(SizedRecord):
    """Centred values, sorted by population, with zeros for whatever is left out."""

    values: Floats
    segments: Segments
    census: Census
    neuron_means: Mean | None = None
    """What was removed from each neuron, if that was its mean within this block."""
    stimulus_means: dict[int, Mean] = field(default_factory=dict)
    """The same for each stimulus, by population."""
    trials: Floats | None = None
    """For a crossvalidated side, the single trials, with NaN for whatever is left out."""
    counts: Ints | None = None
    """For pooled residuals, the trials in use of each (batch, stimulus)."""
    place: Place = field(default_factory=Place)


def sum_by_population(values: Floats, segments: Segments, axis: int = -1) -> Floats:
    """Sum over the neurons of each population, in the order of ``segments``."""
    starts = [segment.start for segment in segments.values()]
    return np.add.reduceat(values, starts, axis=axis, dtype=np.float64)
