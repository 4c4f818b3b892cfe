"""From one row a presentation to stimulus × trial."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.arrays import repeats
from labeledsim.io.arrays.gathering import PADDING, gather
from labeledsim.io.arrays.matching import with_name
from labeledsim.io.lazy import streamed
from labeledsim.kernels.types import Ints
from labeledsim.model.labels import native, safe_to_pad
from labeledsim.model.roles import STIMULUS, TRIAL, Variable, check_responses


def to_trials(
    x: xr.DataArray, by: Hashable = STIMULUS, trial: Hashable | None = None
) -> xr.DataArray:
    """Turn one row a presentation into stimulus × trial, with NaN where a repeat is absent.

    Stimuli keep their order of appearance. A coordinate of the rows lies on ``stimulus`` if it is
    the same for all repeats, and otherwise on both dims. Lazy unless ``x`` is in memory.

    Parameters
    ----------
    by : name
        The coordinate that says which stimulus each row showed.
    trial : name, optional
        The coordinate that says which run or repeat each row is. Its values, in rising order,
        label the trials. By default it is one whose values each hold most of the stimuli, and none
        twice. If there is none, each stimulus's presentations are counted as they come.

    Examples
    --------
    >>> rows = ls.from_array([[1], [5], [3]], stimulus=["cat", "dog", "cat"])
    >>> ls.to_trials(rows).isel(neuron=0).values
    array([[ 1.,  3.],
           [ 5., nan]])
    >>> rows["run"] = "stimulus", [1, 2, 2]
    >>> ls.to_trials(rows, trial="run").isel(neuron=0).values
    array([[ 1.,  3.],
           [nan,  5.]])
    """
    stimuli = number_stimuli(x, by)
    (row,) = x[by].dims
    if trial is None:
        return stacked(x, by, stimuli, repeats.detected(x, row, stimuli))
    if not isinstance(trial, Hashable) or trial not in x.coords or x[trial].dims != (row,):
        along = [name for name, coord in x.coords.items() if coord.dims == (row,) and name != by]
        raise ValueError(f"trial={trial!r} must be a coordinate along {row!r}; x has {along}.")
    return stacked(x, by, stimuli, repeats.by_coordinate(x, stimuli, trial))


def number_stimuli(x: xr.DataArray, by: Hashable) -> Ints:
    """Return the stimulus of each row, numbered in order of appearance."""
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
    return codes


def stacked(
    x: xr.DataArray, by: Hashable, stimuli: Ints, trials: repeats.TrialNumbers
) -> xr.DataArray:
    """Put each row at its stimulus and its trial."""
    (row,) = x[by].dims
    rows = np.full((stimuli.max() + 1, trials.numbers.max() + 1), PADDING)
    rows[stimuli, trials.numbers] = np.arange(len(stimuli))
    data = gather(streamed(x.variable).data, x.get_axis_num(row), rows)
    dims = (STIMULUS, TRIAL, *(dim for dim in x.dims if dim != row))
    coords = _trial_coords(x, by, rows, stimuli, trials.name)
    return with_name(xr.DataArray(data, coords, dims, attrs=x.attrs), x.name)


def _trial_coords(
    x: xr.DataArray, by: Hashable, rows: Ints, codes: Ints, trial: Hashable | None
) -> xr.Coordinates:
    """Move the labels of the rows to ``stimulus``, or to both dims if they vary among repeats."""
    (row,) = x[by].dims
    plain = (x.reset_index(row) if row in x.xindexes else x).coords.to_dataset()
    moved, first_rows = {}, np.unique(codes, return_index=True)[1]
    for name, labels in plain.variables.items():
        if row in labels.dims:
            firsts = labels.isel({row: first_rows})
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
    moved.pop(trial, None)
    for name in {STIMULUS, TRIAL} & {*moved}:
        moved[f"{name}_label"] = moved.pop(name)
    moved[STIMULUS] = xr.Variable(STIMULUS, x[by].values[first_rows], x[by].attrs)
    if trial is not None:
        moved[TRIAL] = xr.Variable(TRIAL, x[trial].values[rows.max(axis=0)], x[trial].attrs)
        moved.setdefault(trial, moved[TRIAL])
    return others.assign_coords(moved).coords


def _spread(labels: Variable, row: Hashable, rows: Ints) -> Variable:
    """Lay the labels of the rows out as in ``rows``."""
    labels = labels.to_base_variable().transpose(row, ...)
    spread = xr.Variable((STIMULUS, TRIAL, *labels.dims[1:]), labels.to_numpy()[rows], labels.attrs)
    present = xr.Variable((STIMULUS, TRIAL), rows != PADDING)
    if present.all():
        return spread
    padded: Variable = spread.copy(data=safe_to_pad(spread.values)).where(present)
    return padded
