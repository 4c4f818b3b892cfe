"""Brain-Score's assemblies and activations, in our data model."""

from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import xarray as xr

from labeledsim.io.arrays import repeats
from labeledsim.io.arrays.trials import number_stimuli, stacked
from labeledsim.kernels.types import Ints
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL, Variable

_NEUROID, _TIME_BIN, _REPETITION = "neuroid", "time_bin", "repetition"
_STIMULUS_LABELS = ("stimulus_id", "image_id", "stimulus_path")
_BIN_START, _BIN_ENDS = "time_bin_start", ("time_bin_end", "time_bin_stop")


def _row_dim(x: xr.DataArray | xr.Dataset) -> Hashable | None:
    rows = [dim for dim in ("presentation", *_STIMULUS_LABELS) if dim in x.dims]
    return rows[0] if rows and _NEUROID in x.dims and not {STIMULUS, NEURON} & {*x.dims} else None


def with_metadata_as_coords(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of the metadata that an assembly's file does not list as such."""
    if (row := _row_dim(dataset)) is None:
        return dataset
    metadata = [name for name, each in dataset.items() if not {row, _NEUROID} <= {*each.dims}]
    if len(metadata) == len(dataset.data_vars):
        return dataset
    return dataset.assign_coords({name: dataset.variables[name].compute() for name in metadata})


def in_data_model(x: xr.DataArray) -> xr.DataArray:
    """Return an assembly as stimulus × trial × neuron, and any other array as it is.

    There is a ``trial`` dim only if a stimulus is repeated, and a ``time_bin`` dim only if there
    are several bins.
    """
    if (row := _row_dim(x)) is None:
        return x
    x = x.assign_coords({name: _text(each.variable) for name, each in x.coords.items()})
    x = x.rename({name: f"{name}_label" for name in (STIMULUS, NEURON) if name in x.coords})
    if "region" in x.coords and "area" not in x.coords:
        x = x.assign_coords(area=x["region"].variable)
    x = _relabelled(x, _NEUROID, NEURON, "neuroid_id")

    label = next((name for name in _STIMULUS_LABELS if _lies_on(x, name, row)), None)
    repeated = label is not None and not x[label].variable.to_index().is_unique
    if repeated and (trials := _repeats(x, row, stimuli := number_stimuli(x, label))):
        x = stacked(x, label, stimuli, trials)
    else:
        if TRIAL in x.coords and TRIAL not in x.dims:
            x = x.rename({TRIAL: f"{TRIAL}_label"})
        x = _relabelled(x, row, STIMULUS, label)
        if _REPETITION in x.dims and TRIAL not in x.dims:
            x = x.rename({_REPETITION: TRIAL})

    if x.sizes.get(_TIME_BIN) == 1:
        x = x.squeeze(_TIME_BIN)
    elif _TIME_BIN not in x.coords and _lies_on(x, _BIN_START, _TIME_BIN):
        ends = [name for name in _BIN_ENDS if _lies_on(x, name, _TIME_BIN)]
        x = x.set_index({_TIME_BIN: (_BIN_START, ends[0])}) if ends else x
    return x.transpose(STIMULUS, TRIAL, NEURON, ..., missing_dims="ignore")


def _repeats(x: xr.DataArray, row: Hashable, stimuli: Ints) -> repeats.TrialNumbers | None:
    """Return None if it is unclear, so that the user gets the rows and can choose."""
    numbered = _lies_on(x, _REPETITION, row)
    with suppress(ValueError):
        if numbered:
            return repeats.by_coordinate(x, stimuli, _REPETITION)
        return repeats.detected(x, row, stimuli)
    if not numbered:
        return None
    # It does not tell the trials apart, but it may still order them.
    return repeats.in_order(stimuli, np.argsort(repeats.ranks(x[_REPETITION]), kind="stable"))


def _lies_on(x: xr.DataArray, name: Hashable, dim: Hashable) -> bool:
    return name in x.coords and x[name].dims == (dim,)


def _relabelled(x: xr.DataArray, old: Hashable, new: str, label: str | None) -> xr.DataArray:
    """Rename a dim, and label it with the coordinate ``label`` if it has one."""
    if _lies_on(x, label, old):
        return x.swap_dims({old: label}).rename({label: new})
    return x.rename({old: new})


def _text(labels: Variable) -> Variable:
    """Decode the labels that older files hold as bytes."""
    values = labels.values
    if values.dtype.kind in "SO" and all(isinstance(each, bytes) for each in values.flat):
        return xr.Variable(labels.dims, np.char.decode(values.astype(bytes), "utf-8", "replace"))
    return labels
