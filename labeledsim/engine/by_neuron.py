"""The neuron route and its tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from labeledsim.engine.graph import Ref
from labeledsim.engine.preparing import Recipe, check_gaps
from labeledsim.engine.schedule import Panel
from labeledsim.engine.source import Complaint
from labeledsim.engine.sweeps import Site, Sweeps
from labeledsim.kernels import neuron_side
from labeledsim.kernels.blocks import Block
from labeledsim.kernels.terms import Terms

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
            return sweeps.multiply(_multiply, tiles, [sweeps.block(site) for site in sites])

        recipes = {panel: sweeps.recipe(panel.side, 0, panel.number) for panel in panels}
        complaints = [sweeps.complaint(side) for side in schedule.lanes]
        empty = Terms.zeros(len(sweeps.batch), job.n_populations, paired=job.goal == "pairs")
        total = sweeps.fold(panels, leaf)
        parts.append(sweeps.multiply(_reduce, total, tiles, recipes, complaints, empty))
    return sweeps.graph.total(parts)


def _multiply(tiles: _Tiles, blocks: Sequence[Block]) -> dict[Any, Any]:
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
    terms = empty + empty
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
                own.trace[:, list(rows)] += neuron_side.traces(product.matrix, rows)
        terms.cross[...] += cross
    return terms
