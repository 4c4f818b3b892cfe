"""From raw values to a block that is ready to multiply: gaps, centring and precision."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from labeledsim.engine.blocks.source import Complaint
from labeledsim.engine.blocks.tracks import Index, Region, listed, runs
from labeledsim.engine.job import Missing
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.centring import centre_columns, cover_rows, subtract_means
from labeledsim.kernels.blocks.crossvalidation import repeated_means
from labeledsim.kernels.blocks.gaps import Census, peaks, take_census
from labeledsim.kernels.blocks.magnitudes import bring_into_range, safe_in_float32
from labeledsim.kernels.blocks.pooled import centre_runs, count_trials
from labeledsim.kernels.products.product import Mean
from labeledsim.kernels.types import Bulky, Center, Floats, Ints, Mask, Segments


@dataclass(frozen=True)
class Sorting:
    """The populations of a block's columns: ``labels`` that each repeat for ``lengths``.

    It travels in a graph, so it is kept small, and the tasks do the sorting.
    """

    labels: Ints
    lengths: Ints

    @classmethod
    def of(cls, populations: Ints) -> Self:
        edges, labels = runs(populations)
        lengths = np.diff(edges)
        if 2 * len(labels) > len(populations):
            labels, lengths = populations, np.array(1)
        return cls(*(each.astype(np.min_scalar_type(each.max())) for each in (labels, lengths)))

    @property
    def populations(self) -> Ints:
        return self.labels.repeat(self.lengths)

    @cached_property
    def order(self) -> Ints | None:
        """The order of columns that brings each population together, if they are not."""
        if np.all(self.labels[1:] >= self.labels[:-1]):
            return None
        return np.argsort(self.populations, kind="stable")

    @cached_property
    def segments(self) -> Segments:
        """Where each population then lies."""
        edges, labels = (each.tolist() for each in runs(np.sort(self.populations, kind="stable")))
        return dict(zip(labels, map(slice, edges, edges[1:]), strict=True))


@dataclass(frozen=True)
class Recipe:
    """Where a block lies in its source, and what is to be done to it."""

    batch: Index
    rows: Index
    columns: Region
    visits: slice
    """Its rows in the order that both sides share."""
    sorting: Sorting
    center: Center
    missing: Missing
    dtype: np.dtype[Any]
    crossvalidated: bool
    pooled_trials: int

    @property
    def sorted_columns(self) -> Index:
        """Its columns in the order that the block has them."""
        order, indices = self.sorting.order, self.columns.indices
        return indices if order is None else listed(indices)[order]


@dataclass(frozen=True)
class Survey(Bulky):
    """The gaps and means of some neurons, over the stimuli seen so far."""

    census: Census
    means: Mean | None

    def __add__(self, other: Self) -> "Survey":
        means = self.means + other.means if self.means and other.means else None
        return Survey(self.census + other.census, means)


@np.errstate(over="ignore", invalid="ignore")
def prepare(
    raw: Floats, recipe: Recipe, complain: Complaint, keep: Mask | None, survey: Survey | None
) -> Block:
    """Screen and centre a block: on its own means, unless a ``survey`` has those of all rows."""
    raw = _sorted(raw, recipe.sorting.order)
    values = trial_means(raw, recipe.crossvalidated)
    keep = np.ones(values.shape[1:3], bool) if keep is None else keep[:, recipe.visits]
    cover_rows(values, keep)
    peak = peaks(values)
    if survey is None:
        census = take_census(values, peak, listed(recipe.rows))
        census.present[~keep.any(axis=1)] = False
        check_gaps(census, recipe, complain)
    else:
        census = survey.census
    usable = census.usable
    values.mT[:, ~usable] = 0

    dtype = recipe.dtype
    if not safe_in_float32(peak[usable]):
        dtype = np.dtype(np.float64)
        values = values.astype(dtype, copy=False)
        bring_into_range(values, np.where(usable, peak, 0).astype(dtype))
    values = values.astype(np.promote_types(values.dtype, dtype), copy=False)
    neuron_means, stimulus_means, counts = None, {}, None
    if recipe.pooled_trials:
        centre_runs(values, keep, recipe.pooled_trials)
        counts = count_trials(keep, recipe.pooled_trials)
    elif survey and survey.means:
        subtract_means(values, np.where(usable, survey.means.value, 0))
    elif recipe.center == "stimulus":
        neuron_means = centre_columns(values, keep)
    values[:, ~keep] = 0
    if recipe.center == "neuron":
        stimulus_means = {
            population: centre_columns(values[..., columns].mT, usable[:, columns])
            for population, columns in recipe.sorting.segments.items()
        }
    values = values.astype(dtype, copy=False)
    means, trials = (neuron_means, stimulus_means), None
    if recipe.crossvalidated:
        trials = raw
        trials[:, ~keep] = trials.mT[:, ~usable] = np.nan
    return Block(values, recipe.sorting.segments, census, *means, trials, counts)


def trial_means(raw: Floats, crossvalidated: bool) -> Floats:
    """Return the values that are screened. Other sides were averaged as they were read."""
    return repeated_means(raw) if crossvalidated else raw


def _sorted(values: Floats, order: Ints | None) -> Floats:
    if order is None:
        return values
    return values.take(order, -1) if values.flags.c_contiguous else values.mT.take(order, -2).mT


def check_gaps(census: Census, recipe: Recipe, complain: Complaint) -> Census:
    """Refuse a neuron that has some values but not all, unless such neurons are to be dropped."""
    if recipe.missing != "drop_neurons" and census.incomplete.any():
        batch, column = np.argwhere(census.incomplete)[0]
        row = census.gap[batch, column]
        raise complain(listed(recipe.batch)[batch], row, listed(recipe.sorted_columns)[column])
    return census


def rows_to_keep(tally: Mapping[tuple[str, int], Any], missing: Missing) -> Mask:
    """Decide on one side's rows from the counts of ``count_values``, added up by span."""

    def joined(name: str) -> Any:
        return np.concatenate([tally[key] for key in sorted(tally) if key[0] == name], axis=1)

    keep: Mask = joined("rows present")
    if missing == "drop_stimuli":
        keep &= joined("finite") == joined("columns present").sum(axis=1, keepdims=True)
    return keep
