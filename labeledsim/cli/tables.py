"""Results as text."""

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.kernels.reasons import OK
from labeledsim.model.roles import NEURON, Variable
from labeledsim.noise.groups import is_recorded, measures, verdicts

_MOST_ROWS, _MOST_GROUPS = 1000, 30
_COMPARED = (
    *("ensd", "ensd_stderr", "cka", "cka_stderr", "low", "high", "chance", "naive", "distance"),
    *("pr", "pr_other", "n_stimuli", "n_neurons", "n_neurons_other", "status"),
)
_WITH_INTERVALS = "ensd", "cka", "distance", "pr", "pr_other"
_ESTIMATE = "value", "stderr", "low", "high"
_CONTRASTED = *_ESTIMATE, "best", "ceiling_low", "ceiling_high", "n_subjects", "status"
_OF_SUBSPACES = "effect", "p_value", "surrogate_effect", "p_excess", "n_neurons", "status"
_OF_ALIGNMENT = "alignment", "null", "p_value", "n_neurons", "status"
_SHARES = "Share of fits that each family wins; dropout_like is counted apart"


def shape(x: xr.DataArray | xr.Dataset) -> str:
    return ", ".join(f"{dim} {size}" for dim, size in x.sizes.items()) or "no dims"


def contents(x: xr.DataArray | xr.Dataset) -> str:
    """Return xarray's summary, and the sizes of the groups that each coordinate makes."""
    with xr.set_options(display_max_rows=_MOST_ROWS, display_width=100):
        lines = [repr(x)]
    groups = []
    for name, labels in x.coords.items():
        if labels.ndim == 1 and labels.dtype.kind != "f":
            counts = pd.Series(labels.values).value_counts(sort=False, dropna=False)
            if len(counts) < labels.size and len(counts) <= _MOST_GROUPS:
                sizes = ", ".join(f"{label} ({count})" for label, count in counts.items())
                groups.append(f"    {name}: {sizes}")
    return "\n".join(lines + ["Groups:"] * bool(groups) + groups)


def comparison(result: xr.Dataset) -> str:
    return _text(_rows(result, _COMPARED))


def intervals(result: xr.Dataset) -> str:
    """Return a row for each measure of each pair, since a column for each bound is too wide."""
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
    return _text(_rows(long.assign(columns), (*_ESTIMATE, "n_stimuli", "status")))


def contrast(result: xr.Dataset) -> str:
    """Return a row for each entry, and then one for each significant difference."""
    alpha, measure, across = (result.attrs[name] for name in ("alpha", "measure", "across"))
    title = (
        f"{measure} by {across}, with {100 * (1 - alpha):g}% intervals; "
        "best means that no other is significantly higher"
    )
    level, found = f"p < {alpha:g}, adjusted for all pairs", _differences(result)
    tests = f"Differences with {level}\n{_text(found)}" if len(found) else f"No pair has {level}"
    return f"{title}\n{_text(_rows(result, _CONTRASTED))}\n\n{tests}"


def _differences(result: xr.Dataset) -> pd.DataFrame:
    """Return each significant pair once, with the higher entry first."""
    dims, difference, p_value = result["p_value"].dims, result["difference"], result["p_value"]
    pairs = np.nonzero(((p_value < result.attrs["alpha"]) & (difference > 0)).values)
    labels = [result[dim].to_index()[at] for dim, at in zip(dims, pairs, strict=True)]
    numbers = {"difference": difference, "stderr": result["difference_stderr"], "p_value": p_value}
    table = pd.DataFrame(
        {name: each.values[pairs] for name, each in numbers.items()},
        pd.MultiIndex.from_arrays(labels, names=[*dims[:-2], "higher", "lower"]),
    )
    return _labels_first(table)


def predictivity(result: xr.Dataset) -> str:
    return _text(_rows(result, ("score", "stderr", "low", "high", "status")))


def power_law(result: xr.Dataset) -> str:
    columns = "exponent", "stderr", "low", "high", "p_fit", "n_stimuli", "n_neurons", "status"
    return _text(_rows(result, columns))


def check_groups(result: xr.Dataset, by: list[str]) -> None:
    dims = set(result["status"].dims)
    known = [name for name in (*result.coords, *dims) if set(result[name].dims) <= dims]
    for name in by:
        if name not in known:
            raise ValueError(f"--by must be one of {list(dict.fromkeys(known))}; got {name!r}.")


def of_noise(result: xr.Dataset, by: list[str]) -> str:
    """Return a row for each group: of medians over neurons, or of the shares of the families."""
    if "effect" in result:
        return _text(_rows(result, _OF_SUBSPACES))
    if "alignment" in result:
        each_row = result["status"].broadcast_like(result["alignment"])
        return _text(_rows(result.assign(status=each_row), _OF_ALIGNMENT))
    status = result["status"]

    def flat(values: Variable) -> pd.Series:
        return pd.Series(values.to_base_variable().set_dims(status.sizes).values.ravel())

    pooled = [str(dim) for dim in status.dims if dim not in by and status.sizes[dim] > 1]
    if "best" in result:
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
    return f"{title}\n{_text(_labels_first(table), '{:z.3f}')}"


def _rows(result: xr.Dataset, columns: tuple[str, ...]) -> pd.DataFrame:
    """Return a row for each entry of the result, with its labels first."""
    shown = result[[name for name in columns if name in result]].reset_coords(drop=True)
    if (shown["status"] == OK).all():
        shown = shown.drop_vars("status")
    if not result["status"].ndim:
        return shown.expand_dims("row").to_dataframe()
    return shown.to_dataframe(result["status"].dims)[list(shown)].pipe(_labels_first)


def _labels_first(table: pd.DataFrame) -> pd.DataFrame:
    """Turn the index into columns of text, so that labels are not rounded as values are."""
    labels = table.index.to_frame(index=False).astype(str)
    return pd.concat([labels, table.reset_index(drop=True)], axis=1)


def _text(table: pd.DataFrame, form: str = "{:z#.4g}") -> str:
    text = table.head(_MOST_ROWS).to_string(index=False, float_format=form.format)
    if len(table) > _MOST_ROWS:
        text += f"\n... and {len(table) - _MOST_ROWS} more rows, which --out saves."
    return text
