"""Check that a result suits a figure, before anything is computed or drawn."""

from collections.abc import Collection, Hashable, Iterable
from itertools import product
from math import prod

import numpy as np
import xarray as xr

from labeledsim.kernels.reasons import OK
from labeledsim.model.options import check_choice
from labeledsim.plot.words import text

_MOST_LINES = 30
"""As many as there are pairs of a marker and dashes."""


def variables(
    result: object, method: str, needed: Collection[str], optional: Iterable[str] = ()
) -> xr.Dataset:
    """Return just the variables that a figure draws, so that no others are computed."""
    if not isinstance(result, xr.Dataset):
        raise TypeError(
            f"This figure takes the Dataset that {method} returns; got a {type(result).__name__}."
        )
    if absent := [name for name in needed if name not in result]:
        raise ValueError(
            f"This figure takes the result of {method}, which has {absent[0]!r}; "
            f"got one with {list(result.data_vars)}."
        )
    return result[[*needed, *(name for name in optional if name in result)]]


def over[Result: (xr.Dataset, xr.DataArray)](result: Result, *dims: Hashable) -> Result:
    """Return ``result`` with these dims alone. Any others must have length 1."""
    result = having(result, *dims)
    others = [dim for dim in result.dims if dim not in dims]
    if several := [dim for dim in others if result.sizes[dim] > 1]:
        raise ValueError(
            f"This figure draws one result, and there are several along {several}. "
            f"Select one, as in result.{first_of(result, several)}."
        )
    return result.squeeze(others).transpose(*dims)


def having[Result: (xr.Dataset, xr.DataArray)](result: Result, *dims: Hashable) -> Result:
    """Restore those of ``dims`` from which one label was selected, and refuse an empty result."""
    if empty := [dim for dim, size in result.sizes.items() if size == 0]:
        raise ValueError(f"The result is empty along {empty[0]!r}. Check its selection.")
    if absent := [dim for dim in dims if dim not in result.dims and dim not in result.coords]:
        raise ValueError(f"The result has no dim {absent[0]!r}. Pass it before reducing over that.")
    return result.expand_dims([dim for dim in dims if dim not in result.dims])


def first_of(result: xr.Dataset | xr.DataArray, dims: Iterable[Hashable]) -> str:
    """Return the call that selects the first label of each dim."""
    firsts = {}
    for dim in dims:
        first = result[dim][:1]
        # As Python objects, times in nanoseconds would be integers, which select nothing.
        is_time = first.dtype.kind in "mM"
        firsts[dim] = str(first.to_index()[0]) if is_time else first.values.tolist()[0]
    if all(isinstance(dim, str) and dim.isidentifier() for dim in firsts):
        return f"sel({', '.join(f'{dim}={label!r}' for dim, label in firsts.items())})"
    return f"sel({firsts})"


def label_texts(result: xr.Dataset | xr.DataArray, dim: Hashable) -> list[str]:
    """Return a dim's labels as text, or its positions if it has none."""
    return [text(label) for label in result[dim].values]


def choose(result: xr.Dataset, dim: str, label: str | None) -> xr.Dataset:
    """Keep the entry of ``dim`` that the argument of that name asks for: by default the first."""
    result = having(result, dim)
    known = label_texts(result, dim)
    label = known[0] if label is None else label
    check_choice(dim, label, tuple(known))
    return result.isel({dim: [known.index(label)]})


def each_line(result: xr.Dataset, along: str) -> list[tuple[str, xr.Dataset]]:
    """Split ``result`` by its other dims into curves, each with its labels."""
    result = having(result, along)
    others = {dim: size for dim, size in result.sizes.items() if dim != along}
    if (count := prod(others.values())) > _MOST_LINES:
        raise ValueError(
            f"{count} lines, one for each of {others}, could not be told apart. Select at most "
            f"{_MOST_LINES}, as in result.{first_of(result, others)}."
        )
    result = result.sortby(along)
    labels = product(*(label_texts(result, dim) for dim in others))
    return [
        (", ".join(label), result.isel(dict(zip(others, at, strict=True))))
        for label, at in zip(labels, np.ndindex(*others.values()), strict=True)
    ]


def why_nan(result: xr.Dataset) -> str:
    """Return what to write in place of values that are all NaN."""
    statuses = result["status"].values.ravel() if "status" in result else ()
    return next((f"NaN: {status}" for status in statuses if status != OK), "NaN")
