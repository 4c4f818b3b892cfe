"""Run formulas or an analysis on a comparison, and label what they return."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from labeledsim.engine import (
    Analysis,
    Form,
    Measure,
    Plan,
    analyse,
    measure,
    plan_measure,
)
from labeledsim.kernels.matrices.folds import Dealer
from labeledsim.kernels.matrices.pairs import PairAnalysis, each_pair
from labeledsim.kernels.reasons import STATUS
from labeledsim.model.comparison import Comparison
from labeledsim.model.labelling import Labelling
from labeledsim.model.results import Field, Fields, labelled

_STATUS = {"status": Field(dtype=STATUS)}
_PARTS = "", "_stderr", "_low", "_high"
_MEASURES = {
    **{f"pr{part}": Field(level="x") for part in _PARTS},
    **{f"pr_other{part}": Field(level="other") for part in _PARTS},
    "n_stimuli": Field(dtype=np.int64, level="batch"),
    "n_neurons": Field(dtype=np.int64, level="x"),
    "n_neurons_other": Field(dtype=np.int64, level="other"),
}
"""The results of the formulas that are not one number for each pair."""


def evaluate[Result: (xr.DataArray, xr.Dataset)](
    kind: type[Result],
    comparison: Comparison,
    formulas: Measure,
    names: tuple[str, ...],
    attrs: Mapping[str, Any],
    more: Fields | None = None,
) -> Result:
    """Return the named results of some formulas on the terms, and ``more``."""
    run = partial(measure, comparison.job, comparison.wanted, comparison.probes, formulas)
    return label(kind, comparison, run, _of_formulas(names, more), attrs)


def plan_evaluation(comparison: Comparison, formulas: Measure, names: tuple[str, ...]) -> Plan:
    """Say what ``evaluate`` would do."""
    _, outputs = _with_populations(comparison, _of_formulas(names))
    return plan_measure(comparison.job, comparison.wanted, comparison.probes, formulas, outputs)


def _of_formulas(names: tuple[str, ...], more: Fields | None = None) -> Fields:
    return {name: _MEASURES.get(name, Field()) for name in names} | dict(more or {}) | _STATUS


def evaluate_matrices[Result: (xr.DataArray, xr.Dataset)](
    kind: type[Result],
    comparison: Comparison,
    analysis: PairAnalysis,
    form: Form,
    fields: Fields,
    attrs: Mapping[str, Any],
    *,
    precise: bool = True,
    dealer: Dealer | None = None,
) -> Result:
    """Return the results of an analysis of each pair. If ``precise``, products are in float64."""
    layouts = {name: (field.level, field.shape, field.dtype) for name, field in fields.items()}
    of_all = partial(each_pair, analysis, layouts, comparison.job.paired)
    return evaluate_all(
        kind, comparison, of_all, form, fields, attrs, precise=precise, dealer=dealer
    )


def evaluate_all[Result: (xr.DataArray, xr.Dataset)](
    kind: type[Result],
    comparison: Comparison,
    analysis: Analysis,
    form: Form,
    fields: Fields,
    attrs: Mapping[str, Any],
    *,
    precise: bool = True,
    dealer: Dealer | None = None,
) -> Result:
    """Do the same with an analysis that takes many populations at once, and gives the status."""
    job, fields = comparison.job.in_float64() if precise else comparison.job, {**fields, **_STATUS}
    return label(
        kind, comparison, partial(analyse, job, form, analysis, dealer=dealer), fields, attrs
    )


def label[Result: (xr.DataArray, xr.Dataset)](
    kind: type[Result],
    comparison: Comparison,
    run: Callable[[Fields], Any],
    fields: Fields,
    attrs: Mapping[str, Any],
) -> Result:
    """Run, and label the results."""
    all_dims, complete = _with_populations(comparison, fields)
    for labelling in {id(field.labelling): field.labelling for field in fields.values()}.values():
        all_dims += labelling
    return labelled(kind, run, complete, all_dims, {**attrs, **comparison.attrs})


def _with_populations(comparison: Comparison, fields: Fields) -> tuple[Labelling, Fields]:
    """Return the dims of the batches and populations, and the fields with theirs put first."""
    x, other = comparison.batch + comparison.x, comparison.other
    before = {"batch": comparison.batch, "x": x, "pair": x + other}
    if any(field.level == "other" for field in fields.values()):
        before["other"] = comparison.batch + other
    return before["pair"], {
        name: field._replace(labelling=before[field.level] + field.labelling)
        for name, field in fields.items()
    }
