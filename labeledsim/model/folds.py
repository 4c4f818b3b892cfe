"""Check the folds and the penalties of a cross-validated regression."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from labeledsim.kernels.matrices.folds import Dealer
from labeledsim.kernels.types import Floats, Ints
from labeledsim.model.comparison import Comparison

MOST_PENALTIES = 1000


def find_dealer(comparison: Comparison, n_folds: int, block: Hashable | None, seed: int) -> Dealer:
    """Return what deals the rows into folds, and keeps together those that are not independent."""
    job = comparison.job
    stimuli = job.row_bundles
    bundles = stimuli if block is None else comparison.row_groups("block", block)
    if np.any((np.diff(stimuli) == 0) & (np.diff(bundles) != 0)):
        raise ValueError(
            f"block={block!r} parts the trials of a stimulus. Its residuals sum to zero, so those "
            "in training would give away those held out. Leave out block=."
        )
    single = block is None and not job.pooled_trials
    if (count := bundles.max() + 1) < (least := n_folds * (2 if single else 1)):
        kind = "samples" if single else "stimuli" if block is None else "blocks"
        raise ValueError(
            f"{n_folds} folds need at least {least} {kind}; there are {count}. Lower n_folds."
        )
    order = _in_order_of_labels(comparison)
    # Numbered by label, so that a contrast can match the bundles of different jobs.
    bundles = np.argsort(pd.unique(bundles[order]))[bundles]
    return Dealer(bundles, np.argsort(order), n_folds, seed)


def _in_order_of_labels(comparison: Comparison) -> Ints:
    rows, orders = comparison.rows, []
    for dim, size in rows.sizes.items():
        labels = rows.coords[dim].values if dim in rows.coords else np.arange(size)
        # Labels of mixed types have no order but that of their text.
        orders.append(
            np.argsort(np.array([*map(str, labels)]) if labels.dtype == object else labels)
        )
    return np.ravel(np.ravel_multi_index(np.ix_(*orders), list(rows.sizes.values())))


def checked_penalties(penalties: ArrayLike | None, *, zero: bool = False) -> Floats | None:
    """Return them in rising order. A lone 0 may be allowed, to mean none."""
    if penalties is None:
        return None
    given = np.ravel(penalties)
    numbers = given.dtype.kind in "iuf" and 0 < given.size <= MOST_PENALTIES
    if not numbers or not (np.all((given > 0) & np.isfinite(given)) or (zero and [*given] == [0])):
        raise ValueError(
            f"penalties must be 1 to {MOST_PENALTIES} positive numbers{', or 0 for none' * zero}; "
            f"got {np.array2string(given, threshold=6)}. Leave it out for the usual grid."
        )
    return np.unique(given).astype(float)
