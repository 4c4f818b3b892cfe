"""Check that a result suits a figure, before anything is computed or drawn."""

from collections.abc import Collection, Hashable, Iterable
from typing import TypeVar

import xarray as xr

from labeledsim.plot.canvas import text

Result = TypeVar("Result", xr.Dataset, xr.DataArray)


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


def over(result: Result, *dims: Hashable) -> Result:
    """Return ``result`` with these dims alone. Any others must have length 1."""
    result = having(result, *dims)
    others = [dim for dim in result.dims if dim not in dims]
    if several := [dim for dim in others if result.sizes[dim] > 1]:
        raise ValueError(
            f"This figure draws one result, and there are several along {several}. "
            f"Select one, as in result.{first_of(result, several)}."
        )
    return result.squeeze(others).transpose(*dims)


def having(result: Result, *dims: Hashable) -> Result:
    """Restore those of ``dims`` from which one label was selected, and refuse an empty result."""
    if empty := [dim for dim, size in result.sizes.items() if size == 0]:
        raise ValueError(f"The result is empty along {empty[0]!r}. Check its selection.")
    if absent := [dim for dim in dims if dim not in result.dims and dim not in result.coords]:
        raise ValueError(f"The result has no dim {absent[0]!r}. Pass it before reducing over that.")
    return result.expand_dims([dim for dim in dims if dim not in result.dims])


def first_of(result: xr.Dataset | xr.DataArray, dims: Iterable[Hashable]) -> str:
    """Return the call that selects the first label of each dim."""
    firsts = {dim: result[dim].values[:1].tolist()[0] for dim in dims}
    if all(isinstance(dim, str) and dim.isidentifier() for dim in firsts):
        return f"sel({', '.join(f'{dim}={label!r}' for dim, label in firsts.items())})"
    return f"sel({firsts})"


def labels_of(result: xr.Dataset | xr.DataArray, dim: Hashable) -> list[str]:
    """Return a dim's labels as text, or its positions if it has none."""
    return [text(label) for label in result[dim].values]
