"""Put arrays into the data model."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.containers import as_array, with_shape
from labeledsim.io.gathering import PADDING, gather
from labeledsim.io.lazy import streamed
from labeledsim.io.tables import table_dims, table_labels, table_values
from labeledsim.kernels.types import Ints
from labeledsim.model.frames import Frame
from labeledsim.model.labels import match, native, safe_to_pad
from labeledsim.model.options import Join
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
    axes: list[Any] = []
    if isinstance(a, pd.DataFrame | pd.Series):
        axes, dims, a = a.axes, table_dims(a) if dims is None else dims, table_values(a)
    a = with_shape(a)
    dims = checked_dims(dims, a.shape)
    sizes = dict(zip(dims, a.shape, strict=True))
    x = xr.DataArray(as_array(a, dims), dims=dims)
    x.name = None
    check_responses(x, "The array")
    indexes = {dim: index for dim, index in zip(dims, axes, strict=False) if dim not in coords}
    x = x.assign_coords(table_labels(indexes))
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
    flat = {repr(name): _flattened(name, layer) for name, layer in layers.items()}
    first_name, first = next(iter(flat.items()))
    if odd := [name for name, layer in flat.items() if layer.dims != first.dims]:
        raise ValueError(f"Of the layers {first_name} and {odd[0]}, only one has trials.")
    for dim in first.dims[:-1]:
        flat = matched("Layers", flat, dim, "exact")
    data = np.concatenate([layer.data for layer in flat.values()], axis=-1)
    plain = any(all(isinstance(name, kind) for name in layers) for kind in (str, int))
    names = np.array(list(layers)) if plain else np.fromiter(layers, object)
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


def matched(
    kind: str, arrays: Mapping[str, xr.DataArray], dim: Hashable, join: Join
) -> dict[str, xr.DataArray]:
    """Give named arrays the same entries along ``dim``, in the order of the first."""
    first, shared = next(iter(arrays.items()))
    for name, x in arrays.items():
        try:
            kept = match(shared, x, dim, join)[0].positions
        except ValueError as error:
            raise ValueError(f"{kind} {first} (x) and {name} (other) differ. {error}") from None
        shared = shared if kept is None else shared.isel({dim: kept})
        if dim not in shared.coords:  # A coordinate that the first lacks may show two orders.
            own = {key: each for key, each in x.coords.variables.items() if each.dims == (dim,)}
            shared = shared.assign_coords(own)
    matches = {name: match(shared, x, dim, join)[1] for name, x in arrays.items()}
    if all(each.positions is None for each in matches.values()):
        return dict(arrays)
    # A lazy array that is in order still takes on the chunks of those that are not.
    return {
        name: reordered(x, dim, matches[name].listed())
        if x.chunks or matches[name].positions is not None
        else x
        for name, x in arrays.items()
    }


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
    return _named(xr.DataArray(data, coords, dims, attrs=x.attrs), x.name)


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
