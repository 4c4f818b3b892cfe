"""The neuron route and its tiles."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from labeledsim.engine.blocks.prepare import Recipe, check_gaps
from labeledsim.engine.blocks.schedule import Panel
from labeledsim.engine.blocks.source import Complaint
from labeledsim.engine.blocks.stream import Site, Sweeps
from labeledsim.engine.graph import Ref
from labeledsim.engine.routes.details import Parts, as_parts, influence_of
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.terms import eigen, neuron_side
from labeledsim.kernels.terms.influence import by_factor
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Floats, Segments

Pair = tuple[Panel, Panel]


@dataclass(frozen=True)
class _Tiles:
    """The pairs of panels that one sweep multiplies."""

    panels: tuple[Panel, ...]
    pairs: tuple[Pair, ...]
    with_itself: bool
    """Whether every population of a lone side is compared with every other."""

    def between(self, left: Panel, right: Panel) -> bool:
        return self.with_itself or left.side != right.side


def neuron_terms(sweeps: Sweeps) -> Ref:
    job, schedule = sweeps.job, sweeps.schedule
    pairs = list(combinations_with_replacement(schedule.panels, 2))
    parts = []
    for together in [[pair] for pair in pairs] if schedule.tiled else [pairs]:
        panels = tuple(dict.fromkeys(panel for pair in together for panel in pair))
        tiles = _Tiles(panels, tuple(together), job.goal == "pairs" and len(job.sides) == 1)

        def leaf(sites: list[Site], tiles: _Tiles = tiles) -> Ref:
            return sweeps.on_blocks(_multiply, sites, tiles)

        recipes = {panel: sweeps.recipe(panel.side, 0, panel.number) for panel in panels}
        complaints = [sweeps.complaint(side) for side in schedule.lanes]
        empty = Terms.zeros(len(sweeps.batch), job.n_populations, paired=job.goal == "pairs")
        total = sweeps.fold(panels, leaf)
        sweeps.note_margins(total)
        parts.append(sweeps.multiply(_reduce, total, tiles, recipes, complaints, empty))
    if job.wishes and job.wishes.spectrum:
        sweeps.parts.append(sweeps.graph.call(_spectrum, total, recipes, job.rank))
    terms = sweeps.detailed(sweeps.graph.total(parts))

    def second_leaf(sites: list[Site]) -> Ref:
        assert job.wishes is not None
        blocks = [sweeps.block(site) for site in sites]
        places = {side: sweeps.recipe(*sites[side][:3]) for side in job.wishes.neurons}
        return sweeps.multiply(job.on_device(_influence), blocks, places, terms, total)

    return sweeps.revisited(terms, second_leaf)


def _multiply(blocks: Sequence[Block], tiles: _Tiles) -> dict[Any, Any]:
    block = dict(zip(tiles.panels, blocks, strict=True))
    sums: dict[Any, Any] = {}
    for left, right in tiles.pairs:
        multiply = neuron_side.between if tiles.between(left, right) else neuron_side.within
        sums[left, right] = multiply(block[left], block[right])
        if left == right:
            sums["census", left] = block[left].census
            sums["sums", left] = neuron_side.column_sums(block[left])
    return sums


def _reduce(
    sums: Mapping[Any, Any],
    tiles: _Tiles,
    recipes: Mapping[Panel, Recipe],
    complaints: Sequence[Complaint],
    empty: Terms,
) -> Terms:
    terms = deepcopy(empty)  # The task may be run again.
    for left, right in tiles.pairs:
        own, product = terms.sides[left.side], sums[left, right]
        rows, columns = recipes[left].sorting.segments, recipes[right].sorting.segments
        if left == right:
            census = check_gaps(sums["census", left], recipes[left], complaints[left.side])
            neuron_side.add_neurons(own, rows, census.usable, sums["sums", left])
        if not tiles.between(left, right):
            squares = {population: each.matrix for population, each in product.items()}
            neuron_side.add_squares(own, squares, diagonal=left == right)
            continue
        cross = np.zeros_like(terms.cross)
        cross[..., np.array(list(rows))[:, None], list(columns)] = neuron_side.pair_sums(
            product.matrix, rows, columns
        )
        if tiles.with_itself:
            cross = cross if left == right else cross + cross.mT
            own.squares[...] += np.linalg.diagonal(cross)
            if left == right:
                own.trace[..., list(rows)] += neuron_side.traces(product.matrix, rows)
        terms.cross[...] += cross
    return terms


def _between(sums: Mapping[Any, Any], left: int, right: int) -> Floats:
    """Return the untiled product of two sides, whichever way round it was formed."""
    matrix: Floats = sums[Panel(min(left, right), 0), Panel(max(left, right), 0)].matrix
    return matrix if left <= right else matrix.swapaxes(0, 1).mT


def _within(sums: Mapping[Any, Any], side: int, segments: Segments) -> dict[int, Floats]:
    """Return the untiled product of each population with itself."""
    formed = sums[Panel(side, 0), Panel(side, 0)]
    if isinstance(formed, dict):
        return {population: formed[population].matrix for population in segments}
    return {population: formed.matrix[..., part, part] for population, part in segments.items()}


def _spectrum(sums: Mapping[Any, Any], recipes: Mapping[Panel, Recipe], rank: int) -> Parts:
    rows, *columns = (recipe.sorting.segments for recipe in recipes.values())
    within = {population: matrix[0, 0] for population, matrix in _within(sums, 0, rows).items()}
    between = _between(sums, 0, 1)[0, 0] if columns else None
    found = eigen.from_products(within, between, rows, columns[0] if columns else {}, rank)
    return as_parts(0, found, slice(None))


def _influence(
    blocks: Sequence[Block], recipes: Mapping[int, Recipe], terms: Terms, sums: Mapping[Any, Any]
) -> Parts:
    parts: Parts = {}
    for side, recipe in recipes.items():
        block, other = blocks[side], len(blocks) - 1 - side
        within, between = _within(sums, side, block.segments), _between(sums, other, side)
        own = {
            population: by_factor(block.values[..., part], within[population], part.start)
            for population, part in block.segments.items()
        }
        others = [
            by_factor(blocks[other].values[..., part], between[..., part, :])
            for part in blocks[other].segments.values()
        ]
        parts |= influence_of(side, block, recipe, terms, own, others)
    return parts
