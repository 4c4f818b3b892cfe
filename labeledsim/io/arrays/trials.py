"""From one row a presentation to stimulus × trial."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.arrays.gathering import PADDING, gather
from labeledsim.io.arrays.matching import with_name
from labeledsim.io.lazy import streamed
from labeledsim.kernels.types import Ints
from labeledsim.model.labels import native, safe_to_pad
from labeledsim.model.roles import STIMULUS, TRIAL, check_responses


def to_trials(x: xr.DataArray, by: Hashable = STIMULUS) -> xr.DataArray:
    """Turn one row a presentation into stimulus × trial, with NaN where repeats are fewer.

    ``by`` is the coordinate that says which stimulus each row showed. Stimuli and their trials keep
    their order of appearance. A coordinate of the rows lies on ``stimulus`` if it is the same for
    all repeats, and otherwise on both dims. Lazy unless ``x`` is in memory.

    Examples
    --------
    >>> rows = ls.from_array([[1], [5], [3]], stimulus=["cat", "dog", "cat"])
    >>> ls.to_trials(rows).isel(neuron=0).values
    array([[ 1.,  3.],
           [ 5., nan]])
    """
    return stacked_repeats(x, by)


def stacked_repeats(x: xr.DataArray, by: Hashable, repetition: Any = None) -> xr.DataArray:
    """Do the work of ``to_trials``, with each stimulus's trials sorted by ``repetition``."""
    check_responses(x, "x")
    if not isinstance(by, Hashable) or by not in x.coords or x[by].ndim != 1:
        along_one = [name for name, coord in x.coords.items() if coord.ndim == 1]
        raise ValueError(f"by={by!r} must be a coordinate along one dim; x has {along_one}.")
    (row,) = x[by].dims
    if taken := [dim for dim in (STIMULUS, TRIAL) if dim in x.dims and dim != row]:
        raise ValueError(f"x already has a {taken[0]!r} dim. Stack it with {row!r}, or rename it.")
    codes, _ = pd.factorize(native(x[by].variable).values)
    if (codes < 0).any():
        raise ValueError(
            f"{(codes < 0).sum()} rows have no {by!r} label. Label them, or drop them."
        )
    order = np.arange(len(codes)) if repetition is None else np.argsort(repetition, kind="stable")
    repeat = pd.Series(order).groupby(codes[order]).cumcount().to_numpy()
    rows = np.full((codes.max() + 1, repeat.max() + 1), PADDING)
    rows[codes[order], repeat] = order

    data = gather(streamed(x.variable).data, x.get_axis_num(row), rows)
    dims = (STIMULUS, TRIAL, *(dim for dim in x.dims if dim != row))
    coords = _trial_coords(x, by, rows, codes)
    return with_name(xr.DataArray(data, coords, dims, attrs=x.attrs), x.name)


def _trial_coords(x: xr.DataArray, by: Hashable, rows: Ints, codes: Ints) -> xr.Coordinates:
    """Move the labels of the rows to ``stimulus``, or to both dims if they vary among repeats."""
    (row,) = x[by].dims
    plain = (x.reset_index(row) if row in x.xindexes else x).coords.to_dataset()
    moved = {}
    for name, labels in plain.variables.items():
        if row in labels.dims:
            firsts = labels.isel({row: rows[:, 0]})
            dims = [STIMULUS if dim == row else dim for dim in labels.dims]
            moved[name] = (
                xr.Variable(dims, firsts.data, labels.attrs)
                if firsts.isel({row: codes}).equals(labels)
                else _spread(labels, row, rows)
            )
        elif name in (STIMULUS, TRIAL):
            moved[name] = labels
    others = plain.drop_vars(moved)
    moved.pop(by, None)
    for name in {STIMULUS, TRIAL} & {*moved}:
        moved[f"{name}_label"] = moved.pop(name)
    moved[STIMULUS] = xr.Variable(STIMULUS, x[by].values[rows[:, 0]], x[by].attrs)
    return others.assign_coords(moved).coords


def _spread(labels: xr.Variable, row: Hashable, rows: Ints) -> xr.Variable:
    """Lay the labels of the rows out as in ``rows``."""
    labels = labels.to_base_variable().transpose(row, ...)
    spread = xr.Variable((STIMULUS, TRIAL, *labels.dims[1:]), labels.to_numpy()[rows], labels.attrs)
    present = xr.Variable((STIMULUS, TRIAL), rows != PADDING)
    if present.all():
        return spread
    padded: xr.Variable = spread.copy(data=safe_to_pad(spread.values)).where(present)
    return padded
