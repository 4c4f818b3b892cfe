"""Stream the blocks of a schedule: the one block source."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from labeledsim.engine.blocks import saved_grams as stored
from labeledsim.engine.blocks.halves import split_trials
from labeledsim.engine.blocks.prepare import (
    Recipe,
    Sorting,
    Survey,
    check_gaps,
    prepare,
    rows_to_keep,
    trial_means,
)
from labeledsim.engine.blocks.read import Reading, Window
from labeledsim.engine.blocks.schedule import Panel, Schedule
from labeledsim.engine.blocks.source import Complaint
from labeledsim.engine.graph import Graph, Ref, Visit
from labeledsim.engine.job import Missing
from labeledsim.engine.routes import details
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.gaps import count_values
from labeledsim.kernels.types import Floats, Mask


class Site(NamedTuple):
    """A block's side, the numbers of its spans, and the task that reads its raw values."""

    side: int
    row: int
    column: int
    read: Callable[[], Ref]


Leaf = Callable[[list[Site]], Ref]
_MARGINS = "margins"


class Shared:
    """What the sweeps of all batches have in common."""

    def __init__(self, graph: Graph, schedule: Schedule) -> None:
        self.graph, self.schedule, self.rivals = graph, schedule, schedule.rivals
        self.visits = count()
        self.complaints = [graph.share(side.complain) for side in schedule.job.sides]
        self.sortings = {
            side: [Sorting.of(lane.grid.populations(span)) for span in lane.columns]
            for side, lane in schedule.lanes.items()
        }
        self.halves = split_trials(graph, schedule)
        surveyed = any(source.hides_trials for source in schedule.job.sources.values())
        self.gate = graph.gate(self.halves) if surveyed else None
        """Holds back every other read until the pass that finds the halves has ended."""
        self.kept = {
            side: Reading(
                graph, lane.grid, Window(*map(range, lane.grid.source.shape)), self.halves, True
            )
            for side, lane in schedule.lanes.items()
            if lane.kept
        }
        self.recent: deque[Ref] = deque(maxlen=schedule.job.resources.slots + 1)
        self._paced = schedule.revisits
        self._last_turn: Ref = None

    def turn(self, barrier: Ref) -> Ref:
        """Return the gate of the next block, which holds it back until a thread is nearly free.

        Dask orders a plain reduction well by itself, but reads far ahead when passes interlock.
        """
        if not self._paced or len(self.recent) <= self.schedule.job.resources.slots:
            return barrier
        self._last_turn = self.graph.gate(self.recent[0], self._last_turn, barrier)
        return self._last_turn


class Sweeps:
    """The blocks of one span of batches. Making it adds the surveys that they need."""

    def __init__(self, shared: Shared, batch: range) -> None:
        self._shared, self.batch = shared, batch
        self.graph, self.schedule, self.job = shared.graph, shared.schedule, shared.schedule.job
        self._gate: Ref = shared.gate
        self._surveys: dict[tuple[int, int], Ref] = {}
        self.keep: Ref = None
        """Which (batch, row) are in use; None for all."""
        self.parts: list[Ref] = []
        """The details that are yet to be attached to the terms."""
        self._measured: set[tuple[int, ...]] = set()
        self._survey_rows()
        self._survey_columns()

    def fold(self, panels: Sequence[Panel], leaf: Leaf) -> Ref:
        """Add up ``leaf`` over the blocks along the inner axis of some panels."""
        lane = self.schedule.lanes[panels[0].side]
        totals: list[Ref] = []
        for numbers in lane.rounds(self.schedule.rounds):
            barrier = self.graph.gate(*totals) if totals else self._gate
            tag, parts = next(self._shared.visits), []
            readings = [self._reading(panel, lane.extent(numbers)) for panel in panels]
            for number in numbers:
                visit = Visit(tag, self._shared.turn(barrier))
                parts.append(leaf(list(map(partial(self._site, number, visit), panels, readings))))
                self._shared.recent.append(parts[-1])
            # Blocks with outputs of their own finish in any order, which would stall a running sum.
            width = len(parts) if self.job.kernel else self.job.resources.slots
            total = self.graph.running_total(parts, width)
            totals = [self.graph.total([*totals, total])]
        return totals[0]

    def multiply(self, function: Callable[..., Any], *args: Any) -> Ref:
        """Add a task that calls BLAS while others do."""
        return self.graph.call(function, *args, rivals=self._shared.rivals)

    def on_blocks(self, function: Callable[..., Any], sites: Sequence[Site], *args: Any) -> Ref:
        """Apply a function to some blocks, and take the margins of those met for the first time."""
        wishes, margins = self.job.wishes, {}
        for at, (side, row, column, _) in enumerate(sites):
            if wishes and (side, row, column) not in self._measured:
                self._measured.add((side, row, column))
                has_gram = self.schedule.forms_grams(side)
                margins[at] = partial(
                    details.margins_of,
                    recipe=self.recipe(side, row, column),
                    side=side,
                    neurons=side in wishes.neurons,
                    n_populations=0 if has_gram else self.job.n_populations[side],
                )
        blocks = list(map(self.block, sites))
        return self.multiply(self.job.on_device(_multiply), function, blocks, margins, *args)

    def note_margins(self, total: Ref) -> None:
        """Keep the margins from a fold of ``on_blocks``."""
        if self.job.wishes:
            self.parts.append(self.graph.call(getitem, total, _MARGINS))

    def detailed(self, terms: Ref) -> Ref:
        """Attach the details gathered so far."""
        if not self.parts:
            return terms
        parts, self.parts = self.graph.total(self.parts), []
        return self.graph.call(
            details.attach, terms, parts, tuple(side.shape for side in self.job.sides)
        )

    def revisited(self, terms: Ref, leaf: Leaf) -> Ref:
        """Attach what a further pass finds, now that the terms are known, if one is wished for."""
        if not any(map(self.schedule.looks_again, self.schedule.lanes)):
            return terms
        self.wait_for(terms)
        self.parts = self._survey(self.schedule.looks_again, leaf)
        return self.detailed(terms)

    def wait_for(self, *results: Ref) -> None:
        """Let later folds read nothing until some results are ready."""
        self._gate = self.graph.gate(*results)

    def block(self, site: Site) -> Ref:
        """Return the task that makes a site's ``Block``."""
        recipe = self.recipe(site.side, site.row, site.column)
        survey = self._surveys.get((site.side, site.column))
        return self.graph.call(
            prepare, site.read(), recipe, self.complaint(site.side), self.keep, survey
        )

    def complaint(self, side: int) -> Ref:
        return self._shared.complaints[side]

    def recipe(self, side: int, row: int, column: int) -> Recipe:
        lane = self.schedule.lanes[side]
        grid, rows = lane.grid, lane.rows[row]
        return Recipe(
            grid.batch.indices(self.batch),
            grid.rows.indices(rows),
            grid.columns.region(lane.columns[column]),
            slice(rows.start, rows.stop),
            self._shared.sortings[side][column],
            self.job.center,
            self.job.missing,
            grid.source.product_dtype,
            grid.source.crossvalidated,
            self.job.pooled_trials,
        )

    def _window(self, panel: Panel, inner: range) -> Window:
        lane = self.schedule.lanes[panel.side]
        outer = lane.outer[panel.number]
        return Window(self.batch, *((inner, outer) if lane.by_rows else (outer, inner)))

    def _reading(self, panel: Panel, inner: range) -> Reading:
        if panel.side in self._shared.kept:
            return self._shared.kept[panel.side]
        grid = self.schedule.lanes[panel.side].grid
        return Reading(self.graph, grid, self._window(panel, inner), self._shared.halves)

    def _site(self, number: int, visit: Visit, panel: Panel, reading: Reading) -> Site:
        lane = self.schedule.lanes[panel.side]
        row, column = (number, panel.number) if lane.by_rows else (panel.number, number)
        window = self._window(panel, lane.inner[number])
        return Site(panel.side, row, column, partial(reading.values, window, visit))

    def _survey(self, wanted: Callable[[int], bool], leaf: Leaf) -> list[Ref]:
        sweeps = ([panel for panel in sweep if wanted(panel.side)] for sweep in self.schedule.cover)
        return [self.fold(panels, leaf) for panels in sweeps if panels]

    def _survey_rows(self) -> None:
        if not self.job.drops_rows:
            return

        def tally(site: Site) -> Ref:
            crossvalidated = self.job.sources[site.side].crossvalidated
            return self.graph.call(_tally, site.read(), crossvalidated, *site[:3])

        def leaf(sites: list[Site]) -> Ref:
            return self.graph.total(list(map(tally, sites)))

        masks = [
            stored.rows_present(self.graph, side, self.batch) for side in self.job.stored.values()
        ]
        if tallies := self._survey(self.schedule.surveys_rows, leaf):
            masks.append(self.graph.call(_decide_rows, self.graph.total(tallies), self.job.missing))
        if masks:
            self.keep = self.graph.call(_all, masks)
            self._gate = self.graph.gate(self.keep)

    def _survey_columns(self) -> None:
        def leaf(sites: list[Site]) -> Ref:
            parts = [self.graph.call(_surveyed, self.block(at), at.side, at.column) for at in sites]
            return self.graph.total(parts)

        if not (parts := self._survey(self.schedule.surveys_columns, leaf)):
            return
        surveys = self.graph.total(parts)
        for side in filter(self.schedule.surveys_columns, self.schedule.lanes):
            for column in range(len(self.schedule.lanes[side].columns)):
                checks = self.recipe(side, 0, column), self.complaint(side)
                self._surveys[side, column] = self.graph.call(
                    _checked, surveys, side, column, *checks
                )
        self._gate = self.graph.gate(surveys)


def _multiply(
    function: Callable[..., dict[Any, Any]],
    blocks: Sequence[Block],
    margins: Mapping[int, Callable[[Block], details.Parts]],
    *args: Any,
) -> dict[Any, Any]:
    parts = {key: part for at, take in margins.items() for key, part in take(blocks[at]).items()}
    return function(blocks, *args) | {_MARGINS: parts}


def _tally(raw: Floats, crossvalidated: bool, side: int, row: int, column: int) -> dict[int, Any]:
    names = ("finite", row), ("rows present", row), ("columns present", column)
    return {side: dict(zip(names, count_values(trial_means(raw, crossvalidated)), strict=True))}


def _decide_rows(tallies: dict[int, Any], missing: Missing) -> Mask:
    return _all([rows_to_keep(tally, missing) for tally in tallies.values()])


def _all(masks: Sequence[Mask]) -> Mask:
    kept: Mask = np.all(masks, axis=0)
    return kept


def _surveyed(block: Block, side: int, column: int) -> dict[tuple[int, int], Survey]:
    return {(side, column): Survey(block.census, block.neuron_means)}


def _checked(
    surveys: dict[tuple[int, int], Survey],
    side: int,
    column: int,
    recipe: Recipe,
    complain: Complaint,
) -> Survey:
    check_gaps(surveys[side, column].census, recipe, complain)
    return surveys[side, column]
