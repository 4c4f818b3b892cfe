"""Results as tables."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.cli.terminal import printable
from labeledsim.kernels.reasons import OK
from labeledsim.model.roles import NEURON, Variable
from labeledsim.noise.groups import is_recorded, measures, verdicts

DIFFERENCES = "_differences"
_MOST_ROWS = 1000
_COMPARED = (
    *("ensd", "ensd_stderr", "cka", "cka_stderr", "stderr", "low", "high"),
    *("stderr_neurons", "stderr_stimuli", "chance", "naive", "distance"),
    *("pr", "pr_other", "n_stimuli", "n_neurons", "n_neurons_other", "status"),
)
_WITH_INTERVALS = "ensd", "cka", "distance", "pr", "pr_other"
_ESTIMATE = "value", "stderr", "low", "high"
_CONTRASTED = *_ESTIMATE, "best", "ceiling_low", "ceiling_high", "n_subjects", "status"
_OF_SUBSPACES = "effect", "p_value", "surrogate_effect", "p_excess", "n_neurons", "status"
_OF_ALIGNMENT = "alignment", "null", "p_value", "n_neurons", "status"
_SHARES = "Share of fits that each family wins; dropout_like is counted apart"


class Report(NamedTuple):
    """What a command prints, and the same tables in full."""

    text: str
    tables: Mapping[str, pd.DataFrame]
    """By what each adds to the name of the CSV file. Labels are in the columns of dtype object."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> Report:
        return cls(_text(table), {"": table})


def comparison(result: xr.Dataset) -> Report:
    return Report.of(_rows(result, _COMPARED))


def intervals(result: xr.Dataset) -> Report:
    """Return a row for each measure of each pair, since a column for each bound is too wide."""
    result = result.rename({name: f"{name}_label" for name in _ESTIMATE if name in result.coords})
    dim = "measure"
    while dim in result.variables or dim in result.dims:
        dim += "_"
    columns = {
        column: result[[name + suffix for name in _WITH_INTERVALS]]
        .to_dataarray(dim)
        .assign_coords({dim: list(_WITH_INTERVALS)})
        for column, suffix in zip(_ESTIMATE, ("", "_stderr", "_low", "_high"), strict=True)
    }
    long = result[["n_stimuli", "status"]].expand_dims({dim: list(_WITH_INTERVALS)}, -1)
    return Report.of(_rows(long.assign(columns), (*_ESTIMATE, "n_stimuli", "status")))


def contrast(result: xr.Dataset) -> Report:
    """Return a row for each entry, and then one for each significant difference."""
    alpha, measure, across = (result.attrs[name] for name in ("alpha", "measure", "across"))
    title = (
        f"{measure} by {across}, with {100 * (1 - alpha):g}% intervals; "
        "best means that no other is significantly higher"
    )
    values, pairs = _rows(result, _CONTRASTED), _differences(result)
    level = f"p < {alpha:g}, adjusted for all pairs"
    found = pairs[pairs.iloc[:, -1]].iloc[:, :-2]  # Without "p_uncorrected" and "significant".
    tests = f"Differences with {level}\n{_text(found)}" if len(found) else f"No pair has {level}"
    text = f"{printable(title)}\n{_text(values)}\n\n{tests}"
    return Report(text, {"": values, DIFFERENCES: pairs})


def _differences(result: xr.Dataset) -> pd.DataFrame:
    """Return each pair once, with the higher entry first."""
    dims, difference = result["p_value"].dims, result["difference"].values
    earlier = np.triu(np.ones(difference.shape[-2:], bool), 1)
    pairs = np.nonzero((difference > 0) | (earlier & ~(difference < 0)))  # A tie or NaN too.
    labels = [result[dim].to_index()[at] for dim, at in zip(dims, pairs, strict=True)]
    columns = "difference", "difference_stderr", "p_value", "p_uncorrected"
    table = pd.DataFrame(
        {name.removeprefix("difference_"): result[name].values[pairs] for name in columns},
        pd.MultiIndex.from_arrays(labels, names=[*dims[:-2], "higher", "lower"]),
    )
    return _labels_first(table.assign(significant=table["p_value"] < result.attrs["alpha"]))


def predictivity(result: xr.Dataset) -> Report:
    return Report.of(_rows(result, ("score", "stderr", "low", "high", "status")))


def power_law(result: xr.Dataset) -> Report:
    columns = "exponent", "stderr", "low", "high", "p_fit", "n_stimuli", "n_neurons", "status"
    return Report.of(_rows(result, columns))


def check_groups(result: xr.Dataset, by: list[str]) -> None:
    dims = set(result["status"].dims)
    known = [name for name in (*result.coords, *dims) if set(result[name].dims) <= dims]
    for name in by:
        if name not in known:
            raise ValueError(f"--by must be one of {list(dict.fromkeys(known))}; got {name!r}.")


def of_noise(result: xr.Dataset, by: list[str]) -> Report:
    """Return a row for each group: of medians over neurons, or of the shares of the families."""
    analysis = result.attrs["estimator"]
    if analysis == "subspaces":
        return Report.of(_rows(result, _OF_SUBSPACES))
    if analysis == "alignment":
        each_row = result["status"].broadcast_like(result["alignment"])
        return Report.of(_rows(result.assign(status=each_row), _OF_ALIGNMENT))
    status = result["status"]

    def flat(values: Variable) -> pd.Series:
        return pd.Series(values.to_base_variable().set_dims(status.sizes).values.ravel())

    pooled = [str(dim) for dim in status.dims if dim not in by and status.sizes[dim] > 1]
    if analysis == "fit":
        shown = verdicts(result)
        shown = dict(zip(result["family"].values, shown.pop("fraction"), strict=True)) | shown
        title, statistic, counted = _SHARES, "mean", "n_fits"
    else:
        shown = measures(result)
        title = f"Medians over {' × '.join(pooled) or 'one value'}, leaving out NaN"
        statistic, counted = "median", "n_neurons" if pooled == [NEURON] else "n_values"
    columns, kept = {name: flat(each) for name, each in shown.items()}, flat(is_recorded(result))
    groups = [flat(result[name].variable).rename(name) for name in by]
    groups = groups or [flat(xr.Variable((), "all")).rename("neurons")]
    values = pd.DataFrame(columns, dtype=float).where(kept, axis=0)
    undefined = values.isna().mul(kept, axis=0).add_suffix("_nan")
    counts = undefined.loc[:, undefined.any()].assign(**{counted: kept})
    grouped = values.join(counts).groupby(groups, sort=False, dropna=False)
    table = grouped.agg(dict.fromkeys(columns, statistic) | dict.fromkeys(counts, "sum"))
    table = _labels_first(table)
    return Report(f"{printable(title)}\n{_text(table, '{:z.3f}')}", {"": table})


def _rows(result: xr.Dataset, columns: tuple[str, ...]) -> pd.DataFrame:
    """Return a row for each entry of the result, with its labels first."""
    shown = result[[name for name in columns if name in result.data_vars]].reset_coords(drop=True)
    if not result["status"].ndim:
        return shown.expand_dims("row").to_dataframe()
    return shown.to_dataframe(result["status"].dims)[list(shown)].pipe(_labels_first)


def _labels_first(table: pd.DataFrame) -> pd.DataFrame:
    """Turn the index into columns of objects, so that labels are not rounded as values are."""
    labels = []
    for level in map(table.index.get_level_values, range(table.index.nlevels)):
        values = level.astype(str) if level.dtype.kind in "Mm" else level.values
        labels.append(pd.Series(list(values), name=level.name, dtype=object))
    return pd.concat([*labels, table.reset_index(drop=True)], axis=1)


def _text(table: pd.DataFrame, form: str = "{:z#.4g}") -> str:
    columns = [
        (column.map(printable) if column.dtype.kind == "O" else column).rename(printable(name))
        for number, (name, column) in enumerate(table.head(_MOST_ROWS).items())
        if name != "status" or not (table.iloc[:, number] == OK).all()
    ]
    text = pd.concat(columns, axis=1).to_string(index=False, float_format=form.format)
    if len(table) > _MOST_ROWS:
        text += f"\n... and {len(table) - _MOST_ROWS} more rows, which --out saves."
    return text
