"""Put arrays into the data model."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.containers import as_array, with_shape
from labeledsim.io.gathering import PADDING, gather
from labeledsim.io.lazy import streamed
from labeledsim.io.tables import axis_labels, table_values
from labeledsim.kernels.types import Ints
from labeledsim.model.frames import Frame
from labeledsim.model.labels import match, native
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL, Names, check_responses

_USUAL_DIMS = {2: (STIMULUS, NEURON), 3: (STIMULUS, TRIAL, NEURON)}
_ON_NEURONS = {"area", "layer"}


def from_array(a: Any, dims: Sequence[Hashable] | None = None, **coords: Any) -> xr.DataArray:
    """Label an array, without copying or loading it.

    Parameters
    ----------
    a : array
        A NumPy or Dask array, a PyTorch tensor, or a DataFrame, whose labels are kept. A memory
        map, an h5py or Zarr array or a SciPy sparse matrix gives a lazy array, which is read or
        made dense a block at a time.
    dims : sequence of names
        The dims in order. A matrix may leave them out, and is then stimulus × neuron.
    **coords
        Labels. One that is not named after a dim goes on the only dim of its length (``area`` and
        ``layer`` on ``neuron``); otherwise say which, as in ``clip=("stimulus", labels)``.

    Examples
    --------
    >>> x = ls.from_array(np.ones((2, 3)), stimulus=["cat", "dog"], area=["V1", "V1", "V2"])
    >>> x.dims, x["area"].dims
    (('stimulus', 'neuron'), ('neuron',))
    """
    if isinstance(a, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"This {type(a).__name__} has labels, which from_array would lose. "
            "Use its rename and assign_coords instead."
        )
    axes = a.axes if isinstance(a, pd.DataFrame | pd.Series) else []
    a = table_values(a) if axes else with_shape(a)
    if dims is None and len(axes) == 2 and (axes[0].name == NEURON or axes[1].name == STIMULUS):
        dims = NEURON, STIMULUS
    dims = checked_dims(dims, a.shape)
    sizes = dict(zip(dims, a.shape, strict=True))
    x = xr.DataArray(as_array(a, dims), dims=dims)
    x.name = None
    check_responses(x, "The array")
    for index, dim in zip(axes, dims, strict=False):
        x = x if dim in coords else x.assign_coords(axis_labels(index, dim))
    return x.assign_coords({name: _placed(name, each, sizes) for name, each in coords.items()})


def checked_dims(dims: Sequence[Hashable] | None, shape: tuple[int, ...]) -> Names:
    if dims is None and len(shape) == 2:
        return _USUAL_DIMS[2]
    if dims is None or isinstance(dims, str) or not len(dims) == len(set(dims)) == len(shape):
        example = f", as in dims={_USUAL_DIMS[len(shape)]}" if len(shape) in _USUAL_DIMS else ""
        raise ValueError(f"Name each dim of this array of shape {shape}{example}; got {dims!r}.")
    return tuple(dims)


def _placed(name: str, labels: Any, sizes: Mapping[Hashable, int]) -> Any:
    paired = isinstance(labels, tuple) and len(labels) == 2 and not np.isscalar(labels[1])
    if paired:
        return labels[0], _listed(labels[1])
    if isinstance(labels, xr.DataArray) or np.ndim(labels := _listed(labels)) == 0:
        return labels
    home = name if name in sizes else NEURON if name in _ON_NEURONS and NEURON in sizes else None
    fitting = [dim for dim, size in sizes.items() if size == len(labels) and home in (None, dim)]
    if len(fitting) != 1:
        raise ValueError(
            f"{name} has {len(labels)} labels, and the array has the sizes {dict(sizes)}. Give one "
            f"label for each entry of a dim, and name it if need be: {name}=(dim, labels)."
        )
    return fitting[0], labels


def _listed(labels: Any) -> Any:
    if isinstance(labels, tuple | range):
        return list(labels)
    return with_shape(labels) if hasattr(labels, "detach") else labels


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
    flat = {name: _flattened(name, layer) for name, layer in layers.items()}
    first_name, first = next(iter(flat.items()))
    for name, layer in flat.items():
        try:
            if layer.dims != first.dims:
                raise ValueError("Only one of them has trials.")
            for dim in first.dims[:-1]:
                if (positions := match(first, layer, dim, "exact")[1].positions) is not None:
                    flat[name] = reordered(flat[name], dim, positions)
        except ValueError as error:
            raise ValueError(
                f"Layers {first_name!r} (x) and {name!r} (other) differ. {error}"
            ) from None
    data = np.concatenate([layer.data for layer in flat.values()], axis=-1)
    plain = any(all(isinstance(name, kind) for name in flat) for kind in (str, int))
    names = np.array(list(flat)) if plain else np.fromiter(flat, object)
    names = names.repeat([layer.sizes[NEURON] for layer in flat.values()])
    joined = from_array(data, first.dims, layer=names, **coords)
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
    coords = Frame.of(layer, tuple(leading)).coords
    return xr.DataArray(
        data.reshape(*data.shape[: len(leading)], -1), coords.coords, [*leading, NEURON]
    )


def reordered(x: xr.DataArray, dim: Hashable, positions: Ints) -> xr.DataArray:
    """Return ``x.isel({dim: positions})``, in chunks that stream as well as those of ``x``."""
    axis = x.get_axis_num(dim)
    data = np.moveaxis(gather(streamed(x.variable).data, axis, positions), 0, axis)
    coords = x.coords.to_dataset().isel({dim: positions}, missing_dims="ignore").coords
    return _named(xr.DataArray(data, coords, x.dims, attrs=x.attrs), x.name)


def _named(x: xr.DataArray, name: Hashable) -> xr.DataArray:
    x.name = name  # Given None, xarray would take the Dask array's name.
    return x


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
    if by not in x.coords or x[by].ndim != 1:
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

    plain = x.reset_index(row) if row in x.xindexes else x
    on_rows = {name: coord for name, coord in plain.coords.variables.items() if row in coord.dims}
    coords = {name: _spread(coord, row, rows) for name, coord in on_rows.items()}
    for name, coord in on_rows.items():
        firsts = coord.isel({row: rows[:, 0]})
        if firsts.isel({row: codes}).equals(coord):
            coords[name] = xr.Variable(
                [STIMULUS if d == row else d for d in coord.dims], firsts.data
            )
    if TRIAL in coords:
        coords[f"{TRIAL}_label"] = coords.pop(TRIAL)
    if STIMULUS in coords and by != STIMULUS:
        coords[f"{STIMULUS}_label"] = coords.pop(STIMULUS)
    coords.pop(by, None)
    coords[STIMULUS] = xr.Variable(STIMULUS, x[by].values[rows[:, 0]])
    others = plain.coords.to_dataset().drop_vars(on_rows).coords
    data = gather(streamed(x.variable).data, x.get_axis_num(row), rows)
    dims = (STIMULUS, TRIAL, *(dim for dim in x.dims if dim != row))
    return _named(xr.DataArray(data, others, dims, attrs=x.attrs), x.name).assign_coords(coords)


def _spread(labels: xr.Variable, row: Hashable, rows: Ints) -> xr.Variable:
    """Lay the labels of the rows out as in ``rows``."""
    labels = labels.to_base_variable().transpose(row, ...)
    spread = xr.Variable((STIMULUS, TRIAL, *labels.dims[1:]), labels.to_numpy()[rows], labels.attrs)
    present = xr.Variable((STIMULUS, TRIAL), rows != PADDING)
    if present.all():
        return spread
    padded: xr.Variable = (spread.astype(np.float32) if spread.dtype == bool else spread).where(
        present
    )
    return padded
