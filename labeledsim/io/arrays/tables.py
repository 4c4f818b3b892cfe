"""pandas tables as labelled arrays."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.model.roles import NEURON, STIMULUS, TRIAL

_NOT_NEURONS = (STIMULUS, TRIAL, "Unnamed: 0")
"""Columns of labels, even if numbers. The last is what read_csv calls an index with no name."""
_TO_INDEX = "move them to the index with set_index, or with index_col= when reading the file."


def table_values(table: pd.DataFrame | pd.Series[Any]) -> np.ndarray:
    frame = pd.DataFrame(table)
    if text := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise TypeError(
            f"The columns {text[:5]} do not hold numbers. If they are labels, {_TO_INDEX}"
        )
    if labels := [name for name in table.axes[-1] if table.ndim == 2 and name in _NOT_NEURONS]:
        raise ValueError(f"The columns {labels} are labels, not responses: {_TO_INDEX}")
    kinds = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) for dtype in kinds):
        return table.to_numpy(np.result_type(*kinds or [float]))
    return table.to_numpy(float, na_value=np.nan)


def table_dims(table: pd.DataFrame | pd.Series[Any]) -> tuple[str, str] | None:
    """Return neuron × stimulus if the names of the axes or of their levels say so."""
    if table.ndim == 2 and (NEURON in table.axes[0].names or STIMULUS in table.axes[1].names):
        return NEURON, STIMULUS
    return None


def table_labels(indexes: Mapping[Hashable, pd.Index[Any]]) -> xr.Coordinates:
    """Return the labels of some axes, by dim."""
    labels = xr.Coordinates()
    for dim, index in indexes.items():
        new = _axis_labels(index, dim)
        if shared := [name for name in new if name in labels]:
            raise ValueError(
                f"The index and the columns both have the name {shared[0]!r}. "
                "Change one with rename_axis."
            )
        labels = labels.assign(new)
    return labels


def _axis_labels(index: pd.Index[Any], dim: Hashable) -> xr.Coordinates:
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
