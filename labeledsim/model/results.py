"""Label the arrays that the engine returns."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from labeledsim.engine.graph import Outputs
from labeledsim.kernels.measures.formulas import OK
from labeledsim.model.frames import Frame


class Field(NamedTuple):
    """The layout of one result variable."""

    frame: Frame
    dtype: DTypeLike = np.float64


def outputs(fields: Mapping[str, Field], whole: Frame) -> Outputs:
    """Return the shape and dtype of each variable, once it is clear that they can be named."""
    if clashes := [name for name in fields if name in whole.sizes]:
        raise ValueError(
            f"{clashes[0]!r} is the name of a result variable. Rename that dim or group."
        )
    return {
        name: (tuple(field.frame.sizes.values()), field.dtype) for name, field in fields.items()
    }


def labelled(
    arrays: Mapping[str, Any], fields: Mapping[str, Field], whole: Frame, attrs: Mapping[str, Any]
) -> xr.Dataset:
    """Put the variables in a Dataset, whose coordinates give way to variables of the same name."""
    variables = {name: (tuple(field.frame.sizes), arrays[name]) for name, field in fields.items()}
    coords = whole.beside(fields).coords
    return xr.Dataset(variables, coords.coords if coords.variables else None, dict(attrs))


def warn_if_undefined(status: Any, frame: Frame) -> None:
    """Give the reason for a NaN, if the result was computed at once."""
    if not isinstance(status, np.ndarray) or not (undefined := np.argwhere(status != OK)).shape[0]:
        return
    first = dict(zip(frame.sizes, undefined[0], strict=True))
    labels = {
        dim: frame.coords[dim].values[at] if dim in frame.coords else at
        for dim, at in first.items()
    }
    where = "".join(f", {dim}={label}" for dim, label in labels.items())
    warn(
        f"{len(undefined)} of {status.size} results are NaN. "
        f"The first: {status[tuple(undefined[0])]}{where}."
    )


def warn(message: str) -> None:
    """Warn at the line of the user's code that called us."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("labeledsim."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)
