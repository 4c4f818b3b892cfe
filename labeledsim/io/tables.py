"""pandas tables as labelled arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def table_values(table: "pd.DataFrame | pd.Series[Any]") -> np.ndarray:
    frame = pd.DataFrame(table)
    if text := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise TypeError(
            f"The columns {text[:5]} do not hold numbers. If they are labels, move them to the "
            "index with set_index, or with index_col= when reading the file."
        )
    kinds = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) for dtype in kinds):
        return table.to_numpy(np.result_type(*kinds or [float]))
    return table.to_numpy(float, na_value=np.nan)


def axis_labels(index: "pd.Index[Any]", dim: Hashable) -> xr.Coordinates:
    """Return the labels of one axis. The numbers that pandas gives by default are not labels."""
    if isinstance(index, pd.MultiIndex):
        if dim not in index.names:
            return xr.Coordinates.from_pandas_multiindex(index, dim)
        levels = (
            (f"{dim}_level_{at}" if name is None else name, index.get_level_values(at).to_numpy())
            for at, name in enumerate(index.names)
        )
        return xr.Coordinates({name: (dim, labels) for name, labels in levels})
    default = pd.RangeIndex(len(index))
    if isinstance(index, pd.RangeIndex) and index.name is None and index.equals(default):
        return xr.Coordinates()
    return xr.Coordinates({dim: (dim, index.rename(dim))})
