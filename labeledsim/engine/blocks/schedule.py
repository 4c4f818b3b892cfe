"""How a job is cut into blocks."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from labeledsim.engine.blocks.source import Grid
from labeledsim.engine.blocks.tracks import Track
from labeledsim.engine.job import Job, Sides

Basis = Literal["stimulus", "neuron", "mixed"]
Route = Literal["stimulus", "neuron", "mixed", "tiled", "sketch"]


class Panel(NamedTuple):
    """One of the spans into which tiling cuts a side's Gram matrix."""

    side: int
    number: int


@dataclass(frozen=True, eq=False)
class Lane:
    """The blocks of one side: every span of rows with every span of columns.

    A *sweep* adds up products along the inner axis, for one or two panels of the outer axis.
    """

    grid: Grid
    by_rows: bool
    """Whether rows are the inner axis, which makes the products neuron × neuron."""
    outer: list[range]
    inner: list[range]
    kept: bool = False
    """Whether its chunks stay in memory between sweeps."""

    @property
    def rows(self) -> list[range]:
        return self.inner if self.by_rows else self.outer

    @property
    def columns(self) -> list[range]:
        return self.outer if self.by_rows else self.inner

    @property
    def tracks(self) -> tuple[Track, Track]:
        """The outer and the inner track."""
        rows, columns = self.grid.rows, self.grid.columns
        return (columns, rows) if self.by_rows else (rows, columns)

    def n_blocks(self, batches: list[range]) -> int:
        return len(batches) * len(self.outer) * len(self.inner)

    def rounds(self, count: int) -> list[range]:
        """Deal the numbers of the inner spans into rounds."""
        count = min(count, len(self.inner))
        ends = (number * len(self.inner) // count for number in range(count + 1))
        return [range(*pair) for pair in pairwise(ends)]

    def extent(self, numbers: range) -> range:
        """Join consecutive inner spans."""
        return range(self.inner[numbers[0]].start, self.inner[numbers[-1]].stop)


@dataclass(frozen=True, eq=False)
class Schedule:
    """The blocks of a job and the order in which they are read."""

    job: Job
    basis: Basis
    batches: list[range]
    lanes: dict[int, Lane]
    rounds: int = 1
    """A sweep that cannot hold all open chunks reads them again for each round."""
    narrow: Sides = ()
    """On the mixed route, the sides that are held as one block."""

    @property
    def tiled(self) -> bool:
        return any(len(lane.outer) > 1 for lane in self.lanes.values())

    @property
    def route(self) -> Route:
        return "sketch" if self.job.probes else "tiled" if self.tiled else self.basis

    @property
    def companies(self) -> list[list[int]]:
        """The sides that are swept together; in a sketch, during its first pass."""
        by_rows = self.basis == "neuron" and not self.job.probes
        if by_rows or (self.basis != "mixed" and self.job.twins):
            return [list(self.lanes)]
        return [[side] for side in self.lanes]

    @property
    def panels(self) -> list[Panel]:
        return [
            Panel(side, number)
            for side, lane in self.lanes.items()
            for number in range(len(lane.outer))
        ]

    @property
    def cover(self) -> list[list[Panel]]:
        """Sweeps that together pass over all the data once."""
        if self.basis == "neuron" and self.tiled:
            return [[panel] for panel in self.panels]
        return [
            [Panel(side, number) for side in company]
            for company in self.companies
            for number in range(len(self.lanes[company[0]].outer))
        ]

    @property
    def rivals(self) -> int:
        """How many products can run at once."""
        sides = [sweep[0].side for sweep in self.cover]
        blocks = sum(len(self.lanes[side].inner) for side in sides if side not in self.narrow)
        return max(1, min(self.job.resources.threads, len(self.batches) * blocks))

    @property
    def revisits(self) -> bool:
        """Whether any values are needed in more than one sweep or round."""
        return self.tiled or self.rounds > 1 or any(map(self.extra_passes, self.lanes))

    @property
    def row_spans(self) -> list[range]:
        return next((lane.rows for lane in self.lanes.values()), [range(self.job.n_rows)])

    def forms_grams(self, side: int) -> bool:
        return self.basis != "neuron" and side not in self.narrow and not self.job.probes

    def extra_passes(self, side: int) -> int:
        return self.surveys_rows(side) + self.surveys_columns(side) + self.looks_again(side)

    def looks_again(self, side: int) -> bool:
        """Whether a last pass must apply the finished matrices to this side."""
        if self.job.probes:
            return self.basis == "neuron"
        wishes = self.job.wishes
        if not (wishes and wishes.influence and wishes.neurons):
            return False
        return self.basis == "neuron" or side in wishes.neurons

    def surveys_rows(self, side: int) -> bool:
        """Whether a first pass must find the stimuli to leave out."""
        return self.job.drops_rows and self.lanes[side].grid.source.may_have_gaps

    def surveys_columns(self, side: int) -> bool:
        """Whether a first pass must find neurons' means and gaps, because no block can."""
        lane, job = self.lanes[side], self.job
        if len(lane.rows) == 1:
            return False
        if lane.by_rows:
            # Both sides or neither: a product of blocks can be recentred only with both means.
            gaps = any(each.grid.source.may_have_gaps for each in self.lanes.values())
            drops = job.missing == "drop_neurons" and gaps
            # Pooled residuals are centred by stimulus, which a block can do alone.
            wishes = job.wishes and (job.wishes.neurons or not job.pooled_trials)
            return bool(drops or wishes or job.whole)
        return job.center == "stimulus" or lane.grid.source.may_have_gaps
