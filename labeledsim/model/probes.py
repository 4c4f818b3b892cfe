"""Check the arguments of a sketch, and describe a comparison that makes one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.engine import terms_routes
from labeledsim.kernels.terms.sketch.probes import FEWEST_PROBES, Probes
from labeledsim.kernels.types import Ints
from labeledsim.model.comparison import Comparison
from labeledsim.model.corrections import describe_corrected
from labeledsim.model.labelling import Labelling, numbered
from labeledsim.model.labels import labels_of, ranks
from labeledsim.model.options import refuse_overlapping, whole_number

_MOST_PROBES = 100_000


def describe_probed(
    x: xr.DataArray,
    other: xr.DataArray | None,
    options: Mapping[str, Any],
    probes: int,
    seed: int | None,
) -> Comparison:
    """Describe a comparison whose job has probes, unless it is cheaper without them."""
    refuse_overlapping(options["by"], "by")
    probes = whole_number("probes", probes, FEWEST_PROBES, _MOST_PROBES)
    seed = 0 if seed is None else whole_number("seed", seed, 0)
    if options["correct"]:
        raise ValueError(
            "correct= cannot be used with probes=, because the corrections are small differences "
            "of sums that a sketch only estimates. Leave out one of the two."
        )
    comparison, _ = describe_corrected(x, other, options, paired=True)
    if sketch_is_cheaper(comparison, Probes(probes, seed)):
        comparison = replace(comparison, probes=Probes(probes, seed, _by_label(comparison.rows)))
    attrs = {"probes": probes, "seed": seed, "method": "sketch" if comparison.probes else "exact"}
    return replace(comparison, attrs=comparison.attrs | attrs)


def sketch_is_cheaper(exact: Comparison, probes: Probes) -> bool:
    """Judge by shapes alone, so that chunks and memory have no say in what the result is."""
    if exact.job.pooled_trials and exact.job.center == "neuron":
        return False  # Those need exact diagonals, which a sketch lacks if stimuli are centred.
    work = terms_routes(exact.job, exact.wanted, probes)[0].multiply_adds
    return work < min(route.multiply_adds for route in terms_routes(exact.job, exact.wanted))


def _by_label(rows: Labelling) -> Ints | None:
    """Return the flattened rows in an order that depends on their labels alone."""
    dims = list(rows.sizes)
    numbers = numbered(rows.sizes).values
    order = numbers[
        np.ix_(*(_sorting(labels_of(rows.coords, dim), rows.sizes[dim]) for dim in dims))
    ]
    order = order.transpose(np.argsort(list(map(str, dims)))).ravel()
    return None if np.array_equal(order, numbers.ravel()) else order


def _sorting(labels: pd.Index[Any] | None, size: int) -> Ints:
    if labels is None:
        return np.arange(size)
    levels = sorted(range(labels.nlevels), key=lambda level: str(labels.names[level]))
    return np.lexsort([ranks(labels.get_level_values(at).to_numpy()) for at in levels[::-1]])
