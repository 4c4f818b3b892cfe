"""What to compute."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from labeledsim.engine.blocks.source import Source, StoredGram
from labeledsim.engine.resources import Resources
from labeledsim.kernels.products.product import on_device
from labeledsim.kernels.terms.sketch.probes import Probes
from labeledsim.kernels.types import Center

Missing = Literal["raise", "drop_neurons", "drop_stimuli"]
Goal = Literal["own", "pairs", "gram", "neurons"]
"""Results for each population or for each pair, whole Gram matrices, or raw blocks for a kernel."""
Sides = tuple[int, ...]


class Whole(NamedTuple):
    """What an analysis needs that takes whole matrices in place of the terms."""

    held: Sides = ()
    """The sides to hold as one block; the others become Gram matrices."""
    folds: int = 0
    """If not zero, all sides become neuron × neuron products instead, one for each fold."""
    workspace: int = 0
    """The bytes that it uses for one pair of populations."""
    result: int = 0
    """The bytes that it returns for one batch."""


class Wishes(NamedTuple):
    """Which ``Details`` a measure needs, beyond the diagonals of the Gram matrices."""

    neurons: Sides = ()
    """The sides whose neurons are wanted one by one."""
    influence: bool = False
    spectrum: bool = False

    @property
    def need_whole_matrices(self) -> bool:
        return self.influence or self.spectrum


class KernelNeeds(NamedTuple):
    """What the planner must know of a kernel that takes raw blocks."""

    block_values: int = 2**21
    """How many values make a block worth a task: fewer, the slower the kernel."""
    bytes_per_value: int = 16
    """Its scratch space and its output, for each value of a block."""
    fixed_bytes: int = 0
    """The size of its result, if that is added up over blocks."""


@dataclass(frozen=True, eq=False)
class Job:
    """One or two aligned sides, and how to treat them. One side pairs with itself."""

    sides: tuple[Source | StoredGram, ...]
    goal: Goal
    center: Center
    missing: Missing
    padded_rows: bool
    """Whether a row with no value at all is padding, as when trials are rows."""
    resources: Resources
    kernel: KernelNeeds | None = None
    wishes: Wishes | None = None
    whole: Whole | None = None
    probes: Probes | None = None
    """Given if Gram matrices are to be sketched."""
    device: str | None = None
    """The PyTorch device that forms the products; None for NumPy."""
    pooled_trials: int = 0
    """If not zero, the rows are pooled residuals, in runs of this many for each stimulus."""

    def in_float64(self) -> "Job":
        """Return the same job, with every product in float64."""
        sources = {at: replace(source, precise=True) for at, source in self.sources.items()}
        return replace(
            self, sides=tuple(sources.get(at, side) for at, side in enumerate(self.sides))
        )

    def snapshot(self) -> "Job":
        """Return the same job on copies of whatever is in memory, for a result that is lazy."""
        return replace(self, sides=tuple(side.snapshot() for side in self.sides))

    def on_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that forms its products on this job's device."""
        return partial(on_device, self.device, function) if self.device else function

    @property
    def lazy(self) -> bool:
        return any(side.lazy for side in self.sides)

    @property
    def n_batch(self) -> int:
        return self.sides[0].shape[0]

    @property
    def n_rows(self) -> int:
        return self.sides[0].shape[1]

    @property
    def n_populations(self) -> list[int]:
        return [side.n_populations for side in self.sides]

    @property
    def rank(self) -> int:
        """The highest rank that a population of the first side can have."""
        return min(self.n_rows, int(self.sources[0].population_sizes.max()))

    @property
    def sources(self) -> dict[int, Source]:
        return {at: side for at, side in enumerate(self.sides) if isinstance(side, Source)}

    @property
    def stored(self) -> dict[int, StoredGram]:
        return {at: side for at, side in enumerate(self.sides) if isinstance(side, StoredGram)}

    @property
    def drops_rows(self) -> bool:
        return self.padded_rows or self.missing == "drop_stimuli"

    @property
    def twins(self) -> bool:
        """Whether both sides are the same Dask array, which is then read once for both."""
        if len(self.sources) < 2:
            return False
        x, y = self.sources.values()
        return x.lazy and y.lazy and (x.array.name, x.axes) == (y.array.name, y.axes)
