"""Label the arrays that the engine returns."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from labeledsim.kernels.reasons import OK
from labeledsim.model.labelling import Labelling

Level = Literal["batch", "x", "other", "pair"]
FIRST_REASON = "The first:"
"""How the warning about a result's status leads up to the reason."""


class Field(NamedTuple):
    """The layout of one result variable."""

    labelling: Labelling = Labelling()
    dtype: DTypeLike = np.float64
    level: Level = "pair"
    """In a comparison, whose result it is. The dims of those populations come before its own."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.labelling.sizes.values())

    @property
    def by_group(self) -> bool:
        return self.level in ("x", "pair")


Fields = Mapping[str, Field]


def labelled[Result: (xr.DataArray, xr.Dataset)](
    kind: type[Result],
    run: Callable[[Fields], Mapping[str, Any]],
    fields: Fields,
    all_dims: Labelling,
    attrs: Mapping[str, Any],
) -> Result:
    """Compute some variables, and return all as a Dataset or the first as a DataArray.

    ``all_dims`` has all their dims. A coordinate gives way to a variable of the same name.
    """
    names = list(fields)[: 1 if kind is xr.DataArray else None]
    refuse_clashes(names, all_dims)
    arrays, coords = run(fields), all_dims.beside(names).coords
    if "status" in fields:
        warn_if_undefined(arrays["status"], fields["status"].labelling)
    labels = coords.coords if coords.variables else None
    if issubclass(kind, xr.DataArray):
        return kind(
            arrays[names[0]], labels, tuple(fields[names[0]].labelling.sizes), names[0], dict(attrs)
        )
    # Without fastpath, xarray would look through every status for a date.
    variables = {
        at: xr.Variable(tuple(fields[at].labelling.sizes), arrays[at], fastpath=True)
        for at in names
    }
    return kind(variables, labels, dict(attrs))


def refuse_clashes(variables: Iterable[str], dims: Labelling) -> None:
    if clashes := [name for name in variables if name in dims.sizes]:
        raise ValueError(
            f"{clashes[0]!r} is the name of a result variable. Rename that dim or group."
        )


def warn_if_undefined(status: Any, labelling: Labelling) -> None:
    """Give the reason for a status that is not "ok", if the result was computed at once."""
    if not isinstance(status, np.ndarray) or (status == OK).all():
        return
    undefined = np.argwhere(status != OK)
    first = dict(zip(labelling.sizes, undefined[0], strict=True))
    labels = {
        dim: labelling.coords[dim].values[at] if dim in labelling.coords else at
        for dim, at in first.items()
    }
    where = "".join(f", {dim}={label}" for dim, label in labels.items())
    warn(
        f"{len(undefined)} of {status.size} results are NaN or unreliable. "
        f"{FIRST_REASON} {status[tuple(undefined[0])]}{where}."
    )


def warn(message: str) -> None:
    """Warn at the line of the user's code that called us."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("labeledsim."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)
