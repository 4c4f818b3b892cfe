"""Label arrays of any kind."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.arrays.containers import as_array, with_shape
from labeledsim.io.arrays.labels import as_coordinate
from labeledsim.io.arrays.tables import table_dims, table_labels, table_values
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
    x = xr.DataArray(as_array(a, dims), dims=dims)
    x.name = None
    check_responses(x, "The array")
    indexes = {dim: index for dim, index in zip(dims, axes, strict=False) if dim not in coords}
    x = x.assign_coords(table_labels(indexes))
    return with_labels(x, coords)


def with_labels(x: xr.DataArray, coords: Mapping[str, Any]) -> xr.DataArray:
    """Place labels as ``from_array`` does. Here they may have any name, even ``a`` or ``dims``."""
    return x.assign_coords({name: _placed(name, each, x.sizes) for name, each in coords.items()})


def names_its_dims(labels: Any) -> bool:
    """Tell ``(dims, labels)`` from a tuple of two labels."""
    return isinstance(labels, tuple) and len(labels) == 2 and not np.isscalar(labels[1])


def checked_dims(dims: Sequence[Hashable] | None, shape: tuple[int, ...]) -> Names:
    if dims is None and len(shape) == 2:
        return _USUAL_DIMS[2]
    if dims is None or isinstance(dims, str) or not len(dims) == len(set(dims)) == len(shape):
        usual = _USUAL_DIMS.get(len(shape))
        example = f", as in dims={usual}" if usual else " with dims="
        raise ValueError(f"Name each dim of this array of shape {shape}{example}; got {dims!r}.")
    return tuple(dims)


def _placed(name: str, labels: Any, sizes: Mapping[Hashable, int]) -> Any:
    if names_its_dims(labels):
        along_one = isinstance(labels[0], str) or len(labels[0]) == 1
        return labels[0], as_coordinate(labels[1], 1 if along_one else len(labels[0]))
    if isinstance(labels, xr.DataArray | xr.Variable) or np.isscalar(labels):
        return labels
    if np.ndim(vector := as_coordinate(given := labels)) == 0:
        return labels if vector.dtype == object else vector
    if np.ndim(labels := vector) > 1:
        raise ValueError(
            f"{name} has the shape {labels.shape}. Give one label for each entry of a dim, or name "
            f"its dims: {name}=(dims, labels)."
        )
    home = name if name in sizes else NEURON if name in _ON_NEURONS and NEURON in sizes else None
    fitting = [dim for dim, size in sizes.items() if size == len(labels) and home in (None, dim)]
    if not fitting and home is None and isinstance(given, np.ndarray) and given.size == 1:
        return labels[0]  # MATLAB has no scalars.
    if len(fitting) != 1:
        raise ValueError(
            f"{name} has {len(labels)} labels, and the array has the sizes {dict(sizes)}. Give one "
            f"label for each entry of a dim, and name it if need be: {name}=(dim, labels)."
        )
    return fitting[0], labels
