"""Join recordings along ``neuron``."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import PurePath
from typing import Literal

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.engine import lazy_snapshot
from labeledsim.io.arrays.matching import can_unite, matched, reordered, united
from labeledsim.model.labels import labels_of, native, safe_to_pad
from labeledsim.model.options import Join
from labeledsim.model.roles import NEURON, TRIAL, check_responses
from labeledsim.model.sampling import mark_if_all_captured
from labeledsim.model.trials import check_same_trials, lookalikes, number_trials

RECORDING = "recording"
RecordingJoin = Literal[Join, "outer"]
_KEEP_ALL = (
    "To keep those that only some recordings have, pass join='outer', and then compare with "
    "by='recording' and missing='per_group'."
)


def joined(recordings: Mapping[str, xr.DataArray], join: RecordingJoin) -> xr.DataArray:
    """Match every other dim by label, pad the trials, and note each neuron's recording."""
    first_path, first = next(iter(recordings.items()))
    for path, x in recordings.items():
        check_responses(x, path)
        if NEURON not in x.dims or set(x.dims) != set(first.dims):
            raise ValueError(
                f"Recordings are joined along {NEURON!r}, and all need the same dims. "
                f"{first_path} has {first.dims}, and {path} has {x.dims}."
            )
    if join == "outer" and TRIAL in first.dims:
        check_same_trials(recordings)  # Padding drops the coordinates that this looks at.
    for dim in first.dims:
        if dim not in (NEURON, TRIAL):
            recordings = _aligned(recordings, dim, join)
    if TRIAL in first.dims:
        check_same_trials(recordings)
    parts = _padded(recordings) if TRIAL in first.dims else list(recordings.values())
    parts = [x.transpose(*first.dims) for x in parts]

    # Unequal chunks would cut each other into as many slivers as there are recordings.
    arrays = [lazy_snapshot(x.data) for x in parts]
    axis = first.get_axis_num(NEURON)
    common = dict(enumerate(np.min([array.chunksize for array in arrays], axis=0).tolist()))
    del common[axis]
    data = da.concatenate([array.rechunk(common, method="tasks") for array in arrays], axis)
    coords = _coords(_named_by_store(list(recordings), parts))
    whole = xr.DataArray(data, coords, first.dims, attrs=_shared_attrs(parts))
    whole.name = first.name
    return mark_if_all_captured(whole, parts)


def _aligned(
    recordings: Mapping[str, xr.DataArray], dim: Hashable, join: RecordingJoin
) -> dict[str, xr.DataArray]:
    if join == "outer" and can_unite(recordings, dim):
        return united(recordings, dim)
    try:
        return matched("Recordings", recordings, dim, "inner" if join == "inner" else "exact")
    except ValueError as error:
        if not can_unite(recordings, dim):
            raise
        raise ValueError(f"{error} {_KEEP_ALL}") from None


def _named_by_store(paths: Sequence[str], parts: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """Give a ``recording`` to each that has none: its store's name, or path if names repeat."""
    stems = [PurePath(path).stem for path in paths]
    return [
        x
        if RECORDING in x.coords
        else x.assign_coords({RECORDING: (NEURON, np.repeat(name, x.sizes[NEURON]))})
        for x, name in zip(parts, stems if len(set(stems)) == len(stems) else paths, strict=True)
    ]


def _padded(recordings: Mapping[str, xr.DataArray]) -> list[xr.DataArray]:
    """Give all the same trials: by label if all have labels, and otherwise by their numbers."""
    parts, padded = list(recordings.values()), []
    labels = [each for x in parts if (each := labels_of(x, TRIAL)) is not None and each.is_unique]
    if labelled := len(labels) == len(parts):
        trials = labels[0]
        for path, own in zip(recordings, labels, strict=True):
            for label, known in lookalikes(trials, own).items():
                raise ValueError(
                    f"The {TRIAL!r} label {label!r} of {path} is nearly an earlier recording's "
                    f"{known!r}. Give trials that were recorded together the very same labels."
                )
            trials = trials.append(own).unique()
    else:
        labels = list(map(pd.Index, number_trials(recordings)))
        trials = pd.RangeIndex(1 + max(each.max() for each in labels))
    for x, own in zip(parts, labels, strict=True):
        if not own.equals(trials):
            x = x.drop_vars([name for name, each in x.coords.items() if TRIAL in each.dims])
            x = reordered(x, TRIAL, own.get_indexer(trials))
            x = x.assign_coords({TRIAL: trials} if labelled else {})
        padded.append(x)
    return padded


def _coords(parts: Sequence[xr.DataArray]) -> xr.Coordinates:
    """Keep what all agree on, and put what is about neurons or whole recordings on ``neuron``."""
    flat = [x.reset_index(NEURON) if _levels(x) else x for x in parts]
    agreed, on_neurons = [], {}
    for name in dict.fromkeys(name for x in flat for name in x.coords):
        found = [x.coords.variables[name] for x in flat if name in x.coords]
        everywhere = len(found) == len(flat)
        if everywhere and NEURON not in found[0].dims and all(map(found[0].equals, found)):
            agreed.append(name)
        elif all(each.dims in ((), (NEURON,)) for each in found) and (everywhere or name != NEURON):
            on_neurons[name] = (NEURON, _by_neuron(flat, name), found[0].attrs)
    kept = parts[0].coords.to_dataset()
    kept = kept.drop_vars(set(kept.coords) - set(agreed)).assign_coords(on_neurons)
    if _levels(parts[0]) and all(_levels(x) == _levels(parts[0]) for x in parts):
        kept = kept.set_index({NEURON: _levels(parts[0])})
    return kept.coords


def _levels(x: xr.DataArray) -> tuple[Hashable, ...]:
    stacked = NEURON in x.xindexes and x.xindexes.is_multi(NEURON)
    return tuple(x.indexes[NEURON].names) if stacked else ()


def _by_neuron(parts: Sequence[xr.DataArray], name: Hashable) -> np.ndarray:
    labels = [
        np.broadcast_to(
            native(x.coords.variables[name]).values if name in x.coords else np.nan, x.sizes[NEURON]
        )
        for x in parts
    ]
    if len({each.dtype.kind for each in labels}) == 1:
        return np.concatenate(labels)
    return np.asarray(pd.concat(pd.Series(safe_to_pad(each)) for each in labels))


def _shared_attrs(parts: Sequence[xr.DataArray]) -> dict[Hashable, object]:
    described = [xr.Dataset(attrs=x.attrs) for x in parts]
    return xr.merge(described, combine_attrs="drop_conflicts").attrs
