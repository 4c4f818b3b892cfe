"""Describe what a file holds."""

from collections.abc import Hashable

import pandas as pd
import xarray as xr

from labeledsim.cli.terminal import printable

_MOST_ROWS, _MOST_GROUPS = 1000, 30


def shape(x: xr.DataArray | xr.Dataset) -> str:
    return ", ".join(f"{printable(dim)} {size}" for dim, size in x.sizes.items()) or "no dims"


def contents(x: xr.DataArray | xr.Dataset) -> str:
    """Return xarray's summary, and the sizes of the groups that each coordinate makes."""
    x = _with_printable_names(x)
    with xr.set_options(display_max_rows=_MOST_ROWS, display_width=100):
        lines = [repr(x)]
    groups = []
    for name, labels in x.coords.items():
        if labels.ndim == 1 and labels.dtype.kind != "f":
            counts = pd.Series(labels.values).value_counts(sort=False, dropna=False)
            if len(counts) < labels.size and len(counts) <= _MOST_GROUPS:
                sizes = ", ".join(f"{label} ({count})" for label, count in counts.items())
                groups.append(printable(f"    {name}: {sizes}"))
    return "\n".join(lines + ["Groups:"] * bool(groups) + groups)


def _with_printable_names(x: xr.DataArray | xr.Dataset) -> xr.DataArray | xr.Dataset:
    """xarray escapes the newlines in labels and in the values of attrs, but not in names."""
    names: set[Hashable] = {*x.dims, *x.coords, *(x if isinstance(x, xr.Dataset) else ())}
    x = x.rename({name: printable(name) for name in names if not str(name).isprintable()})
    x.attrs = {printable(name): value for name, value in x.attrs.items()}
    return x
