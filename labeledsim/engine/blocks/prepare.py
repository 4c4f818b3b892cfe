"""From raw values to a block that is ready to multiply: gaps, centring and precision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any, NamedTuple, Self

import numpy as np

from labeledsim.engine.blocks.grid import Grid, Window
from labeledsim.engine.chunking import stretches
from labeledsim.engine.job import Missing
from labeledsim.engine.source import GivenGram, Source
from labeledsim.kernels.blocks import rdms
from labeledsim.kernels.blocks.block import Block, Place
from labeledsim.kernels.blocks.centring import (
    centre_columns,
    cover_rows,
    recentre_gram,
    subtract_means,
)
from labeledsim.kernels.blocks.crossvalidation import repeated_means
from labeledsim.kernels.blocks.gaps import Census, count_values, peaks, take_census
from labeledsim.kernels.blocks.magnitudes import bring_into_range, check_neurons, safe_in_float32
from labeledsim.kernels.blocks.pooled import centre_trials, count_trials, recentre_trials
from labeledsim.kernels.products.product import Mean, Scatter
from labeledsim.kernels.terms.gram_matrices import Gram, Grams
from labeledsim.kernels.types import (
    Center,
    Floats,
    Index,
    Ints,
    Mask,
    Segments,
    SizedRecord,
    listed,
)


class Rules(NamedTuple):
    """What a job says about gaps and centring."""

    center: Center
    missing: Missing
    pooled_trials: int


@dataclass(frozen=True)
class Survey(SizedRecord):
    """The gaps and means of some neurons, over the stimuli seen so far."""

    census: Census
    means: Mean | None = None

    def __add__(self, other: Self) -> Survey:
        means = self.means + other.means if self.means and other.means else None
        return Survey(self.census + other.census, means)


Surveys = Mapping[tuple[int, range], Survey]
"""By side and span of columns."""


class Context(NamedTuple):
    """Where some raw values lie, and what earlier passes have found."""

    side: int
    grid: Grid
    window: Window
    rules: Rules
    keep: Mask
    """Which (batch, row) of the whole job are in use."""
    surveys: Surveys


class Neurons(NamedTuple):
    """Some whole columns of a source, as they were recorded."""

    values: Floats
    """(row, neuron) in either memory order, as float32 where that is exact. NaN is missing."""
    numbers: Ints
    """Which columns they are, whatever the chunking."""
    populations: Ints


def sort_columns(grid: Grid, span: range) -> tuple[Ints | None, Index, Segments]:
    """Return the order that brings each population of a span together, or None if they are.

    Also return the columns' indices in that order, and where each population then lies.
    """
    columns, order = grid.columns.indices(span), None
    if grid.source.populations is None:
        return None, columns, {0: slice(0, len(span))}
    populations = grid.source.populations[columns]
    if np.any(populations[1:] < populations[:-1]):
        order = np.argsort(populations, kind="stable")
        columns, populations = listed(columns)[order], populations[order]
    edges, labels = (each.tolist() for each in stretches(populations))
    return order, columns, dict(zip(labels, starmap(slice, pairwise(edges)), strict=True))


@np.errstate(over="ignore", invalid="ignore")
def prepare(raw: Floats, context: Context) -> Block:
    """Screen and centre a block: on its own means, unless a survey has those of all rows."""
    side, grid, window, rules, keep, surveys = context
    order, columns, segments = sort_columns(grid, window.columns)
    if order is not None:
        raw = raw.take(order, -1) if raw.flags.c_contiguous else raw.mT.take(order, -2).mT
    rows = slice(window.rows.start, window.rows.stop)
    place = Place(side, rows, grid.rows.indices(window.rows), window.columns, columns)
    keep = keep[:, rows]
    if not raw.flags.writeable:  # It was lent because it needs no centring. Does it need anything?
        if keep.all() and raw.dtype == grid.source.product_dtype and safe_in_float32(peaks(raw)):
            return Block(raw, segments, Census.complete(len(keep), raw.shape[-1]), place=place)
        raw = raw.copy("K")
    values = _means(raw, grid.source)

    cover_rows(values, keep)
    peak = peaks(values)
    if survey := surveys.get((side, window.columns)):
        census = survey.census
    else:
        census = take_census(values, peak, listed(place.source_rows))
        census.present[~keep.any(axis=1)] = False
        check_gaps(census, grid, window.batch, window.columns, rules)
    usable = census.usable
    values.mT[:, ~usable] = 0

    dtype = grid.source.product_dtype
    if not safe_in_float32(peak[usable]):
        dtype = np.dtype(np.float64)
        values = values.astype(dtype, copy=False)
        bring_into_range(values, np.where(usable, peak, 0).astype(dtype))

    neuron_means, stimulus_means, trials, counts = None, {}, None, None
    if rules.pooled_trials:
        centre_trials(values, keep, rules.pooled_trials)
        counts = count_trials(keep, rules.pooled_trials)
    elif survey and survey.means:
        subtract_means(values, np.where(usable, survey.means.value, 0))
    elif rules.center == "stimulus":
        neuron_means = centre_columns(values, keep)
    values[:, ~keep] = 0
    if rules.center == "neuron":
        stimulus_means = {
            population: centre_columns(values[..., part].mT, usable[:, part])
            for population, part in segments.items()
        }
    if grid.source.crossvalidated:
        trials = raw
        trials[:, ~keep] = trials.mT[:, ~usable] = np.nan
    values = values.astype(dtype, copy=False)
    return Block(values, segments, census, neuron_means, stimulus_means, trials, counts, place)


def _means(raw: Floats, source: Source) -> Floats:
    return repeated_means(raw, source.fewest_repeats) if source.crossvalidated else raw


def as_recorded(raw: Floats, context: Context) -> Neurons:
    """Screen a block for an analysis that takes single trials, and handles NaN itself."""
    grid, window, source = context.grid, context.window, context.grid.source
    values, numbers = raw[0, 0], listed(grid.columns.indices(window.columns))
    if (infinite := np.isinf(values)).any():
        row, column = np.argwhere(infinite)[0]
        raise source.complain(0, listed(grid.rows.indices(window.rows))[row], numbers[column])
    if values.dtype == np.float64:
        check_neurons(values)
    populations = 0 * numbers if source.populations is None else source.populations[numbers]
    return Neurons(values, numbers, populations.astype(int))


def prepare_grams(side: GivenGram, batches: range, rules: Rules, keep: Mask) -> Grams:
    """Screen and centre Gram matrices that stand in for a side."""
    batch, grams = side.batch[batches.start : batches.stop], {}
    for population in range(side.n_populations):
        gram = side.array[:, population][np.ix_(batch, side.rows, side.columns)][None]
        if side.is_rdm:
            rdms.fill_blank_diagonal(gram)
        cover_rows(gram, keep)
        cover_rows(gram.mT, keep)
        if (gaps := np.sum(~np.isfinite(gram[0]), axis=-1)).any():
            at, row = np.unravel_index(gaps.argmax(), gaps.shape)
            raise side.complain(int(batch[at]), int(side.rows[row]), population)
        if side.is_rdm:
            rdms.to_grams(gram)
        if rules.pooled_trials:
            recentre_trials(gram, keep, rules.pooled_trials)
        elif rules.center == "stimulus" or side.is_rdm:
            recentre_gram(gram, keep)
        gram[:, ~keep] = gram.mT[:, ~keep] = 0
        grams[population] = Gram(Scatter(gram), side.n_neurons[batch, population])
    return grams


def check_gaps(census: Census, grid: Grid, batches: range, span: range, rules: Rules) -> None:
    """Refuse a neuron that has some values but not all, unless such neurons are to be dropped."""
    if rules.missing != "drop_neurons" and (incomplete := census.present & (census.gap >= 0)).any():
        batch, column = np.argwhere(incomplete)[0]
        batches_at, columns_at = grid.batch.indices(batches), sort_columns(grid, span)[1]
        row = census.gap[batch, column]
        raise grid.source.complain(listed(batches_at)[batch], row, listed(columns_at)[column])


def count_gaps(raw: Floats, context: Context) -> dict[tuple[int, str, int], Any]:
    """Return what ``rows_to_keep`` needs of a block. Counts with the same key add up."""
    side, (_, rows, columns) = context.side, context.window
    counts = count_values(_means(raw, context.grid.source))
    keys = ("finite", rows.start), ("rows", rows.start), ("columns", columns.start)
    return {(side, *key): count for key, count in zip(keys, counts, strict=True)}


def rows_to_keep(
    counts: Mapping[tuple[int, str, int], Any], diagonals: Sequence[Floats], missing: Missing
) -> Mask:
    """Decide on the rows, from the counts of some sides and the Gram matrices of the others."""

    def joined(*kind: object) -> Any:
        return np.concatenate([counts[key] for key in sorted(counts) if key[:2] == kind], axis=1)

    masks = [np.isfinite(diagonal).all(axis=1) for diagonal in diagonals]
    for side in {key[0] for key in counts}:
        masks.append(joined(side, "rows"))
        if missing == "drop_stimuli":
            masks.append(joined(side, "finite") == joined(side, "columns").sum(1, keepdims=True))
    keep: Mask = np.all(masks, axis=0)
    return keep


def gram_diagonals(side: GivenGram, batches: range) -> Floats:
    """Return (batch, population, row), which is NaN for a stimulus that is missing."""
    batch = side.batch[batches.start : batches.stop]
    if side.is_rdm:
        used = np.ix_(batch, range(side.n_populations), side.rows, side.columns)
        return np.where(rdms.complete_rows(side.array[used]), 0.0, np.nan)
    diagonals: Floats = side.array[:, :, side.rows, side.columns]
    return diagonals[batch]
