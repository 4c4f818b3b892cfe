"""Labels in whatever holds them, as arrays that xarray can select from."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from labeledsim.io.arrays.containers import unmasked, with_shape
from labeledsim.io.arrays.matlab import cell_labels, loaded
from labeledsim.kernels.types import Array


def as_labels(labels: Any) -> Array:
    """Return labels as an array. A row or a column, as MATLAB has them, becomes a vector."""
    array = _array(labels)
    return array.ravel() if array.ndim > 1 and array.size == max(array.shape) else array


def as_coordinate(labels: Any, ndim: int = 1) -> Any:
    """As ``as_labels``, but keep what only pandas or Dask can hold, such as ordered categories."""
    dtype = getattr(labels, "dtype", None)
    special = isinstance(dtype, pd.api.extensions.ExtensionDtype) or hasattr(labels, "dask")
    # xarray cannot select from pandas' own arrays of text.
    if isinstance(labels, pd.MultiIndex) or (special and not isinstance(dtype, pd.StringDtype)):
        return labels
    return as_labels(labels) if ndim == 1 else _array(labels)


def _array(labels: Any) -> Array:
    labels = unmasked(with_shape(labels) if hasattr(labels, "detach") else loaded(labels))
    array = np.asarray(labels)
    if array.dtype.kind == "U" and not isinstance(labels, np.ndarray):
        # NumPy makes text of the numbers and NaN in a list of texts.
        objects = np.array(labels, object)
        return array if all(isinstance(each, str) for each in objects.flat) else objects
    array = cell_labels(array)
    if array.dtype.kind in "SO" and array.size and all(isinstance(v, bytes) for v in array.flat):
        with suppress(UnicodeDecodeError):  # h5py gives text as bytes.
            return np.char.decode(array.astype(bytes), "utf-8")
    return array
