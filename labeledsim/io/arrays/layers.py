"""Join the layers of a model."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.engine import lazy_snapshot
from labeledsim.io.arrays import from_array
from labeledsim.io.arrays.containers import with_shape
from labeledsim.io.arrays.matching import matched
from labeledsim.io.lazy import streamed
from labeledsim.model.labelling import Labelling
from labeledsim.model.residuals import MARK, is_residual
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL
from labeledsim.model.sampling import mark_if_all_captured
from labeledsim.model.trials import check_same_trials


def from_layers(layers: Mapping[Hashable, Any], **coords: Any) -> xr.DataArray:
    """Join the layers of a model into one stimulus × neuron array with a ``layer`` coordinate.

    Each layer is an array whose first axis is the stimuli, or a DataArray with a ``stimulus`` dim,
    which is matched by label. Other axes, except a ``trial`` dim, are flattened. Arrays and
    ``coords`` are as for ``from_array``. The result is lazy if any layer is, and otherwise a copy.

    Examples
    --------
    >>> model = ls.from_layers({"conv": np.ones((5, 2, 3, 3)), "fc": np.ones((5, 4))})
    >>> dict(model.sizes), model["layer"].values[-1].item()
    ({'stimulus': 5, 'neuron': 22}, 'fc')
    """
    if not isinstance(layers, Mapping) or not layers:
        raise ValueError("layers must map at least one name to an array, as in {'conv1': a}.")
    flat = {repr(name): _flattened(name, layer) for name, layer in layers.items()}
    first_name, first = next(iter(flat.items()))
    if odd := [name for name, layer in flat.items() if layer.dims != first.dims]:
        raise ValueError(f"Of the layers {first_name} and {odd[0]}, only one has trials.")
    for dim in first.dims[:-1]:
        flat = matched("Layers", flat, dim, "exact")
    if TRIAL in first.dims:
        check_same_trials({f"Layer {name}": layer for name, layer in flat.items()})
    parts = [layer.data for layer in flat.values()]
    if any(layer.chunks for layer in flat.values()):
        parts = list(map(lazy_snapshot, parts))
    data = np.concatenate(parts, axis=-1)
    plain = any(all(isinstance(name, kind) for name in layers) for kind in (str, int))
    names = np.array(list(layers)) if plain else np.fromiter(layers, object)
    names = names.repeat([layer.sizes[NEURON] for layer in flat.values()])
    joined = from_array(data, first.dims, layer=names, **coords)
    if any(isinstance(layer, xr.DataArray) and is_residual(layer) for layer in layers.values()):
        joined.attrs[MARK] = TRIAL
    joined = mark_if_all_captured(joined, layers.values())
    return joined.assign_coords(first.coords.to_dataset().drop_vars(coords, errors="ignore").coords)


def _flattened(name: Hashable, layer: Any) -> xr.DataArray:
    if not isinstance(layer, xr.DataArray):
        layer = layer if isinstance(layer, pd.DataFrame | pd.Series) else with_shape(layer)
        dims = [STIMULUS, *map(str, range(layer.ndim - 1))]
        layer = from_array(layer, None if layer.ndim == 2 else dims)
    if STIMULUS not in layer.dims:
        raise ValueError(f"Layer {name!r} has no {STIMULUS!r} dim, only {layer.dims}. Rename one.")
    leading = [dim for dim in (STIMULUS, TRIAL) if dim in layer.dims]
    data = streamed(layer.variable).transpose(*leading, ...).data
    coords = Labelling.of(layer, tuple(leading)).coords
    return xr.DataArray(
        data.reshape(*data.shape[: len(leading)], -1), coords.coords, [*leading, NEURON]
    )
