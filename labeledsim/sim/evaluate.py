"""Run formulas on a comparison and label what they return."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import xarray as xr

from labeledsim.engine.run import Measure, measure
from labeledsim.kernels.measures.formulas import STATUS
from labeledsim.model.comparison import Comparison
from labeledsim.model.frames import Frame
from labeledsim.model.results import Field, labelled, outputs, warn_if_undefined


def evaluate(
    comparison: Comparison,
    formulas: Measure,
    names: Sequence[str],
    attrs: Mapping[str, Any],
    more: Mapping[str, Field] | None = None,
) -> xr.Dataset:
    """Return the named variables, and ``more``. Most have a value for each pair."""
    batch, pairs = comparison.batch, _pairs(comparison)
    own, others = batch + comparison.x, batch + comparison.other
    special = {
        "pr": Field(own),
        "pr_other": Field(others),
        "pr_stderr": Field(own),
        "pr_other_stderr": Field(others),
        "n_stimuli": Field(batch, np.int64),
        "n_neurons": Field(own, np.int64),
        "n_neurons_other": Field(others, np.int64),
        "status": Field(pairs, STATUS),
    }
    fields = {name: special.get(name, Field(pairs)) for name in names} | dict(more or {})
    whole = reduce(add, (field.frame for field in (more or {}).values()), pairs)
    arrays = _arrays(comparison, formulas, fields, whole)
    return labelled(arrays, fields, whole, {**attrs, **comparison.attrs})


def evaluate_one(
    comparison: Comparison, formulas: Measure, name: str, attrs: Mapping[str, Any]
) -> xr.DataArray:
    """Return one variable that has a value for each pair."""
    pairs = _pairs(comparison)
    data = _arrays(comparison, formulas, {name: Field(pairs)}, pairs)[name]
    coords = pairs.beside([name]).coords
    return xr.DataArray(
        data,
        coords.coords if coords.variables else None,
        tuple(pairs.sizes),
        name,
        {**attrs, **comparison.attrs},
    )


def _pairs(comparison: Comparison) -> Frame:
    return comparison.batch + comparison.x + comparison.other


def _arrays(
    comparison: Comparison, formulas: Measure, fields: Mapping[str, Field], whole: Frame
) -> dict[str, Any]:
    pairs = _pairs(comparison)
    wanted = {"status": (tuple(pairs.sizes.values()), object), **outputs(fields, whole)}
    arrays = measure(comparison.job, formulas, wanted)
    warn_if_undefined(arrays["status"], pairs)
    return arrays
