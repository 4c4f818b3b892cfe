"""The data of a computation, and how to treat it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from labeledsim.engine.resources import Resources
from labeledsim.engine.source import GivenGram, Source
from labeledsim.kernels.types import Center, Ints

Missing = Literal["raise", "drop_neurons", "drop_stimuli"]
Sides = tuple[int, ...]
"""Some of a job's sides: 0 is x, and 1 is other."""


@dataclass(frozen=True, eq=False)
class Job:
    """One or two aligned sides. What is to be computed from them is up to a route."""

    sides: tuple[Source | GivenGram, ...]
    resources: Resources
    paired: bool = False
    """Whether results are for pairs of populations. A lone side then pairs with itself."""
    center: Center = None
    missing: Missing = "raise"
    padded_rows: bool = False
    """Whether a row with no value at all is padding, as when trials are rows."""
    pooled_trials: int = 0
    """If not zero, the rows are pooled residuals, with this many in turn for each stimulus."""
    device: str | None = None
    """The PyTorch device that forms the products; None for NumPy."""
    bundles: Ints | None = None
    """Rising numbers, one for each row. Rows then keep their order, and no block cuts a bundle."""

    def in_float64(self) -> Job:
        """Return the same job, with every product in float64."""
        sources = {at: replace(source, precise=True) for at, source in self.sources.items()}
        return replace(self, sides=tuple((dict(enumerate(self.sides)) | sources).values()))

    @cached_property
    def lazy(self) -> bool:
        return any(side.lazy for side in self.sides)

    @property
    def n_batch(self) -> int:
        return self.sides[0].shape[0]

    @property
    def n_rows(self) -> int:
        return self.sides[0].shape[1]

    @property
    def row_bundles(self) -> Ints:
        """The bundle of each row: as given, or its stimulus if trials are pooled, or itself."""
        by_stimulus = np.arange(self.n_rows) // max(1, self.pooled_trials)
        return by_stimulus if self.bundles is None else self.bundles

    @cached_property
    def n_populations(self) -> list[int]:
        return [side.n_populations for side in self.sides]

    @property
    def rank(self) -> int:
        """The highest rank that a population of the first side can have."""
        return min(self.n_rows, int(self.sources[0].population_sizes.max()))

    @cached_property
    def sources(self) -> dict[int, Source]:
        return {at: side for at, side in enumerate(self.sides) if isinstance(side, Source)}

    @cached_property
    def grams(self) -> dict[int, GivenGram]:
        return {at: side for at, side in enumerate(self.sides) if isinstance(side, GivenGram)}

    @property
    def rdms(self) -> tuple[bool, bool]:
        """Whether x is given as dissimilarities, and whether the side that it pairs with is."""
        given = [isinstance(side, GivenGram) and side.is_rdm for side in self.sides]
        return given[0], given[-1]

    @cached_property
    def twins(self) -> bool:
        """Whether both sides are the same Dask array, which is then read once for both."""
        if len(self.sources) < 2:
            return False
        x, y = self.sources.values()
        return x.lazy and y.lazy and (x.array.name, x.axes) == (y.array.name, y.axes)
