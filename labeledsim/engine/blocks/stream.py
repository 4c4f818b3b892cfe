"""The one block source: it applies a function to the blocks of a schedule, and adds up."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from math import inf
from operator import itemgetter
from typing import Any

import numpy as np

from labeledsim.engine.blocks import prepare
from labeledsim.engine.blocks.fold import Run, Sweep, fold_run
from labeledsim.engine.blocks.halves import split_trials
from labeledsim.engine.blocks.prepare import Rules, Survey, Surveys
from labeledsim.engine.blocks.read import Feed, Reader
from labeledsim.engine.blocks.schedule import Blocking, Panel, Schedule
from labeledsim.engine.graph import Graph, Ref, Visit, add
from labeledsim.engine.source import Absent, GivenGram
from labeledsim.kernels.blocks.block import Block


class Shared:
    """What the streams of all batches have in common."""

    def __init__(self, graph: Graph, schedule: Schedule) -> None:
        self.graph, self.schedule, job = graph, schedule, schedule.job
        self.halves = split_trials(graph, schedule)
        self.gate = None
        if any(source.hides_trials for source in job.sources.values()):
            self.gate = graph.gate(self.halves)
        self.blockings, self.kept = {}, {}
        for side, blocking in schedule.blockings.items():
            self.kept[side] = Reader(graph, blocking.grid, self.halves, None)
            if graph.lazy:
                source = blocking.grid.source
                absent = Absent(source.array.shape, source.array.dtype)
                array = source.direct if side in schedule.readable else absent
                blocking = replace(blocking, grid=blocking.grid.without_caches(array))
            self.blockings[side] = graph.share(blocking)
        self.visits = count()
        self.recent: deque[Ref] = deque(maxlen=job.resources.slots + 1)
        self.paced = schedule.tiled or schedule.rounds > 1 or any(schedule.extra_passes.values())
        self._last_turn: Ref = None

    def turn(self, barrier: Ref) -> Ref:
        """Return the gate of the next block, which holds it back until a thread is nearly free.

        Dask orders a plain reduction well by itself, but reads far ahead when passes interlock.
        """
        if not self.paced or len(self.recent) != self.recent.maxlen:
            return barrier
        self._last_turn = self.graph.gate(self.recent[0], self._last_turn, barrier)
        return self._last_turn


class Stream:
    """The blocks of one span of batches. Making it adds any passes that must come first."""

    def __init__(self, shared: Shared, batch: range) -> None:
        self._shared, self.batch, self._gate = shared, batch, shared.gate
        self.graph, self.schedule, self.job = shared.graph, shared.schedule, shared.schedule.job
        self._rules = Rules(self.job.center, self.job.missing, self.job.pooled_trials)
        self._surveys: Ref = {}
        self.keep: Ref = self.graph.nested(np.broadcast_to, True, (len(batch), self.job.n_rows))
        """Which (batch, row) are in use."""
        if self.job.padded_rows or self.job.missing == "drop_stimuli":
            self._survey_rows()
        if self.schedule.surveyed_columns:
            total = self.fold_all(partial(Sweep, _survey), self.schedule.surveyed_columns)
            self._surveys = self._checked(total)
            self.wait_for(self._surveys)

    def fold(self, sweep: Sweep, *args: Ref, screen: bool = True) -> Ref:
        """Add up what a sweep's function returns for its blocks."""
        graph, first = self.graph, self.schedule.blockings[sweep.panels[0].side]
        if screen and first.by_rows and len(first.inner) > 1 and not self.schedule.surveyed_columns:
            # Only the sum shows a neuron that is wholly absent from some blocks and not others.
            both = sweep._replace(function=partial(_with_survey, sweep.function))
            total = self.fold(both, *args, screen=False)
            return graph.call(_result, total, self._checked(graph.nested(dict.get, total, "gaps")))

        def combine(*parts: Ref) -> Ref:
            return (
                graph.call(sweep.combine, *parts, *args)
                if sweep.combine
                else graph.call(add, *parts)
            )

        totals: list[Ref] = []
        for blocks in first.rounds(self.schedule.rounds):
            tasks = (task for _, task in self._round(sweep, args, blocks, totals))
            # Beside a result for each neuron, blocks end in any order, which stalls a running sum.
            width = (
                len(blocks) if sweep.make_block is prepare.as_recorded else self.job.resources.slots
            )
            total = graph.running_total(tasks, width, combine)
            totals = [graph.total([*totals, total], combine)]
        return totals[0]

    def fold_all(
        self, sweep: Callable[[list[Panel]], Sweep], sides: Sequence[int], *args: Ref
    ) -> Ref:
        """Do the same over every block of some sides, given how to sweep any of their panels."""
        groups = ([at for at in panels if at.side in sides] for panels in self.schedule.one_pass)
        return self.graph.total([self.fold(sweep(at), *args, screen=False) for at in groups if at])

    def each(self, sweep: Sweep, most_blocks: int, *args: Ref) -> list[tuple[range, Ref]]:
        """Return runs of blocks, each with the sum over that run alone."""
        found: list[tuple[range, Ref]] = []
        latest: list[tuple[range, Ref]] = []
        for blocks in self.schedule.blockings[sweep.panels[0].side].rounds(self.schedule.rounds):
            done = [self.graph.gate(task) for _, task in latest]
            found += (latest := list(self._round(sweep, args, blocks, done, most_blocks)))
        return found

    def given_grams(self, side: int) -> Ref:
        """Return the Gram matrices that stand in for a side."""
        return self.graph.call(prepare.prepare_grams, *self._given(side), self._rules, self.keep)

    def wait_for(self, *results: Ref) -> None:
        """Let later sweeps read nothing until some results are ready."""
        self._gate = self.graph.gate(*results)

    def _round(
        self, sweep: Sweep, args: Sequence[Ref], blocks: range, after: list[Ref], most: float = inf
    ) -> Iterator[tuple[range, Ref]]:
        """Yield a task for each run of some blocks, none of which starts before ``after``."""
        shared, schedule = self._shared, self.schedule
        if not after and shared.paced and schedule.hoards(sweep.panels):
            # Dask would start on the new chunks before the last blocks let go of the old ones.
            after = [*shared.recent, self._gate]
        barrier, tag = self.graph.gate(*after) or self._gate, next(shared.visits)
        runs, feeds, readers = schedule.runs(sweep.panels, most), {}, {}
        concurrent = schedule.concurrent
        if sweep.alone:
            concurrent = min(concurrent, len(schedule.batches) * len(runs or blocks))
        for panel in sweep.panels:
            blocking = schedule.blockings[panel.side]
            crop = None if blocking.kept else blocking.window(self.batch, panel.number, blocks)
            feeds[panel] = Feed(crop, schedule.ahead(panel.side), schedule.lends(panel.side))
            if crop and not runs:
                readers[panel] = Reader(self.graph, blocking.grid, shared.halves, crop)
            elif not crop and not blocking.grid.source.viewable:
                readers[panel] = shared.kept[panel.side]

        def folding(sweep: Sweep, run: range, visit: Visit, *args: Ref) -> Ref:
            pieces: list[Sequence[Ref]] = []
            for panel in sweep.panels:
                windows = partial(schedule.blockings[panel.side].windows, self.batch, panel.number)
                pieces.append(readers[panel].under(windows(run), visit) if panel in readers else ())
            return self.graph.call(
                fold_run,
                Run(sweep, self.batch, run, [feeds[at] for at in sweep.panels], self._rules),
                [shared.blockings[panel.side] for panel in sweep.panels],
                pieces,
                [shared.halves, self.keep, self._surveys, visit.gate],
                *args,
                concurrent=concurrent,
            )

        for run in runs or [range(at, at + 1) for at in blocks]:
            visit = Visit(tag, barrier if runs else shared.turn(barrier))
            if runs or len(sweep.panels) == 1:
                task = folding(sweep, run, visit, *args)
            else:
                # A task holds all that Dask hands it until it ends, so make each block apart.
                alone = (Sweep(itemgetter(0), [panel], sweep.make_block) for panel in sweep.panels)
                made = [folding(each, run, visit) for each in alone]
                task = self.graph.call(sweep.function, made, *args, concurrent=concurrent)
            if not self.graph.immediate:
                shared.recent.append(task)
            yield run, task

    def _survey_rows(self) -> None:
        graph, sides = self.graph, self.schedule.surveyed_rows
        diagonals = [graph.call(prepare.gram_diagonals, *self._given(at)) for at in self.job.grams]
        if sides or diagonals:
            sweep = partial(Sweep, partial(reduce, add), make_block=prepare.count_gaps)
            counts = self.fold_all(sweep, sides) if sides else {}
            self.keep = graph.call(prepare.rows_to_keep, counts, diagonals, self.job.missing)
            self.wait_for(self.keep)

    def _given(self, side: int) -> tuple[Ref, range]:
        given = self.job.grams[side]
        arrays = map(self.graph.in_one_chunk, (given.array, given.n_neurons))
        return self.graph.nested(_with_arrays, _with_arrays(given, None, None), *arrays), self.batch

    def _checked(self, surveys: Ref) -> Ref:
        blockings = [self._shared.blockings.get(side) for side in range(len(self.job.sides))]
        return self.graph.call(_check_surveys, surveys, blockings, self.batch, self._rules)


def _with_arrays(side: GivenGram, array: Any, n_neurons: Any) -> GivenGram:
    return replace(side, array=array, n_neurons=n_neurons)


def _survey(blocks: Sequence[Block]) -> Surveys:
    return {(at.place.side, at.place.span): Survey(at.census, at.neuron_means) for at in blocks}


def _with_survey(function: Callable[..., Any], blocks: Sequence[Block], *args: Any) -> Any:
    gaps = {(at.place.side, at.place.span): Survey(at.census) for at in blocks}
    return {"result": function(blocks, *args), "gaps": gaps}


def _check_surveys(
    surveys: Surveys, blockings: Sequence[Blocking], batch: range, rules: Rules
) -> Surveys:
    for (side, span), survey in surveys.items():
        prepare.check_gaps(survey.census, blockings[side].grid, batch, span, rules)
    return surveys


def _result(total: Mapping[str, Any], checked: Surveys) -> Any:
    return total["result"]
