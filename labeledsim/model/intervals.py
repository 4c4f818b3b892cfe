"""Describe a comparison whose results have intervals."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from labeledsim.engine import Job, Wanted
from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.model.comparison import Comparison
from labeledsim.model.corrections import describe_corrected

_FEWEST_BLOCKS = 4


def describe_intervals(
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    block: Hashable | None,
    *,
    spectrum: bool = False,
) -> tuple[Comparison, Corrections]:
    """Describe a comparison whose job gathers what the errors need. By default all is corrected."""
    if options["correct"] is None:
        options = {**options, "correct": ("neurons",) if spectrum else True}
    wanted = Wanted(influence=True, spectrum=spectrum)
    # The spectral method can correct only the neurons of x.
    comparison, corrections = describe_corrected(
        x, other, options, paired=True, wanted=wanted, auto="self" if spectrum else "auto"
    )
    job = comparison.job
    if options["correct"] == ():
        raise ValueError(
            "An interval covers the sampling that correct= undoes, and here that is none. "
            "Leave out correct=, or name a correction."
        )
    if corrections.stimuli and comparison.wanted:
        sampled = tuple(at for at in job.sources if corrections.sizes[at] is not None)
        # Two groupings of the same neurons would choose different delegates.
        regrouped = other is None and len(job.sides) > 1
        delegates = bool(sampled) and job.n_batch == 1 and not regrouped
        wanted = wanted._replace(neurons=sampled, rows=True, delegates=delegates)
        comparison = replace(comparison, wanted=wanted)
    return in_blocks(comparison, block, corrections.stimuli), corrections


def in_blocks(comparison: Comparison, block: Hashable | None, sampled: bool) -> Comparison:
    """Apply ``block``, given whether the stimuli are taken to be a sample."""
    if block is None:
        return comparison
    if not sampled:
        raise ValueError(
            "block= is used only with 'stimuli' in correct. Add that, or leave it out."
        )
    attrs = comparison.attrs | {"block": str(block)}
    return replace(comparison, job=_bundled(comparison, block), attrs=attrs)


def _bundled(comparison: Comparison, block: Hashable) -> Job:
    """Return the job with the rows of each block together, as one bundle."""
    job, numbers = comparison.job, comparison.row_groups("block", block)
    if job.pooled_trials:
        raise ValueError(
            "block= cannot be used with pooled residuals, whose interval is over trials. Leave it "
            "out, and average the rows that are not independent first."
        )
    sizes = np.bincount(numbers)
    if (count := sizes.sum() ** 2 / (sizes @ sizes)) < _FEWEST_BLOCKS:
        raise ValueError(
            f"An interval needs at least {_FEWEST_BLOCKS} blocks of about equal size, and the "
            f"{len(sizes)} of {block!r} count as {count:.1f}. Use a coordinate with more of them."
        )
    order, sides = np.argsort(numbers, kind="stable"), list(job.sides)
    if np.any(np.diff(order) < 0):
        for at, source in job.sources.items():
            sides[at] = replace(source, rows=order if source.rows is None else source.rows[order])
        for at, gram in job.grams.items():
            sides[at] = replace(gram, rows=gram.rows[order], columns=gram.columns[order])
    return replace(job, sides=tuple(sides), bundles=numbers[order])
