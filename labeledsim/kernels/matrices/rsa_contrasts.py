"""What a contrast of RSA needs: each value with its errors, and the noise ceilings."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from labeledsim.kernels.matrices.dissimilarities import (
    BY_RANK,
    Method,
    Metric,
    compare,
    prepare,
    unwhitened,
)
from labeledsim.kernels.matrices.geometry import prepare_populations
from labeledsim.kernels.matrices.populations import Representation
from labeledsim.kernels.matrices.rsa_jackknife import left_out
from labeledsim.kernels.measures.contrasts import Cells
from labeledsim.kernels.measures.errors.freedom import freedom_of, standard_error
from labeledsim.kernels.measures.formulas import pair_status
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Ints

FEWEST_STIMULI = 4
"""With fewer, leaving one out leaves a single pair."""


@np.errstate(all="ignore")
def cells(
    metrics: tuple[Metric, Metric],
    method: Method,
    bundles: Ints | None,
    ours: Sequence[Representation],
    theirs: Sequence[Representation],
) -> dict[str, Array]:
    """Return the record of one batch. ``bundles`` is None if the stimuli are not a sample."""
    x, prepared = prepare_populations(ours, "x", metrics[0], method)
    y, models = prepare_populations(theirs, "other", metrics[1], method)
    value = compare(prepared, models, method).ravel()
    status = pair_status(prepared.status[None], models.status[None]).ravel()

    effects, count = np.zeros((len(value), 0 if bundles is None else bundles.max() + 1)), 0
    if bundles is not None:
        used, starts = np.unique(bundles[ours[0].rows], return_index=True)
        if (count := len(used)) < FEWEST_STIMULI:
            status[status == OK], value[:] = "too few stimuli are left", np.nan
        else:
            moved = left_out(x, y, method, starts).reshape(len(value), count)
            known = np.nansum(moved, axis=1) / np.isfinite(moved).sum(axis=1)
            effects[:, used] = (known[:, None] - moved) * np.sqrt((count - 1) / count)
            effects[status != OK] = 0
    variance, zeros = np.sum(effects**2, axis=1), np.zeros(len(value))
    record = Cells(
        value=value,
        unclipped=value,
        status=status,
        alike=np.array([a is b for a in ours for b in theirs]),
        stderr=standard_error(variance),
        freedom=freedom_of(variance, np.sum(effects**4, axis=1), zeros + count),
        bias=zeros,
        stretch=zeros + 1,
        slack=zeros,
        by_stimulus=effects,
        by_neuron=sparse.csr_array((len(value), 0)),
    )
    return {"cells": np.fromiter([record], object)}


def ceilings(
    metric: Metric, method: Method, table: Ints, ours: Sequence[Representation], _: object
) -> dict[str, Array]:
    """Compare subjects with the mean of the others, and with that of all.

    ``table`` lists the populations as (ceiling, subject), with -1 for none.
    """
    found = np.full((2, len(table)), np.nan)
    for at, numbers in steps(enumerate(table), len(table)):
        listed = [ours[each] for each in numbers[numbers >= 0]]
        if len(listed) < 2:
            continue
        pairs, subjects = prepare_populations(listed, "x", metric, method)
        used = np.flatnonzero(subjects.status == OK).tolist()
        if len(used) < 2:
            continue
        scaled = prepare(pairs[used], "tau_a" if method in BY_RANK else unwhitened(method)).values
        total = scaled.sum(axis=0)
        of_others, of_all = prepare(total - scaled, method), prepare(total, method)
        lower = [compare(subjects.at(each), of_others.at(i), method) for i, each in enumerate(used)]
        found[:, at] = np.mean(lower), compare(subjects, of_all, method)[used].mean()
    return {"ceiling_low": found[0], "ceiling_high": found[1]}
