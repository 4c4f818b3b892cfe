"""Reduce one variable to a dtype that both formats hold, with notes that undo it.

xarray may since have cut the variable, added to it or changed it. So each stored label has its
meaning by itself, and the notes give back a dtype only if that changes no value.
"""

import json
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.stores import attributes
from labeledsim.kernels.reasons import LONGEST_STATUS, STATUS
from labeledsim.model.roles import Variable

FORMAT_VERSION = 2
NOTES = "labeledsim_notes"
"""The attribute that holds a variable's notes, as JSON. It goes wherever xarray copies that."""
Notes = dict[str, Any]
_TAG = "labeledsim:"
"""Among text, begins the JSON of a label that is missing or is not text."""
_LARGEST_EXACT = 2**53


def encode_variable(name: Hashable, variable: Variable) -> tuple[Variable, Notes]:
    if variable.chunks is not None and variable.dtype.metadata == STATUS.metadata:
        # Known to be text, it can be written as it is computed, with the other variables.
        variable = variable.astype(f"U{LONGEST_STATUS}")
    dtype = variable.dtype
    attrs, rest = attributes.split(variable.attrs, times=dtype.kind in "Mm")
    notes: Notes = {"attrs": rest}
    if isinstance(dtype, pd.CategoricalDtype):
        notes["categories"] = [attributes.to_json(dtype.categories.tolist()), bool(dtype.ordered)]
    elif not isinstance(dtype, np.dtype):
        notes["pandas"] = str(dtype)
    else:
        notes["dtype"] = {"U": "str", "S": "bytes", "T": "T"}.get(dtype.kind, dtype.name)
        if dtype.kind in "biufMm" or (dtype.kind == "U" and variable.chunks is not None):
            plain = variable.to_base_variable().copy(deep=False)
            plain.attrs, plain.encoding = attrs, {}
            return plain, notes
    labels = np.array(variable.compute().data, str if dtype.kind == "S" else object).astype(object)
    try:
        stored, more = plain_labels(labels)
    except TypeError as error:
        raise TypeError(f"In {name!r}: {error}") from None
    return xr.Variable(variable.dims, stored, attrs), notes | more


def plain_labels(labels: np.ndarray) -> tuple[np.ndarray, Notes]:
    """Return objects as numbers, with NaN for the missing ones, or else as text."""
    missing = np.asarray(pd.isna(labels))
    present = labels[~missing]
    if pd.api.types.infer_dtype(present) in ("integer", "floating", "boolean"):
        numbers = np.array(present.tolist())
        if numbers.tolist() == present.tolist() and numbers.dtype != object:
            if not missing.any():
                return numbers.reshape(labels.shape), {}
            if numbers.dtype.kind == "f" or np.abs(numbers.astype(float)).max() < _LARGEST_EXACT:
                floats = np.full(labels.shape, np.nan)
                floats[~missing] = numbers
                return floats, {"numbers": numbers.dtype.name, "none": labels[missing][0] is None}
    text = map(_tagged, labels.flat, missing.flat, strict=True)
    return np.fromiter(text, object, labels.size).reshape(labels.shape), {}


def _tagged(label: Any, missing: np.bool) -> str:
    if isinstance(label, str) and "\0" not in label:
        return str(label)
    return _TAG + json.dumps(np.nan if missing and label is not None else attributes.to_json(label))


def _untagged(label: Any) -> Any:
    if isinstance(label, str) and label.startswith(_TAG):
        with suppress(ValueError):
            return attributes.from_json(json.loads(label.removeprefix(_TAG)))
    return label


def decode_variable(name: Hashable, stored: Variable, notes: Notes) -> Variable:
    data, dtype = stored.data, notes.get("dtype")
    if "categories" in notes or "pandas" in notes or dtype in ("object", "str", "bytes", "T"):
        data = _restored(np.asarray(data), notes, indexed=name in stored.dims)
    elif data.dtype.kind in "OTU" and _TAG in "".join(map(str, data.flat)):
        data = _objects(data, notes)
    elif dtype == "float16" and data.dtype == np.float32 and stored.encoding.get("fletcher32"):
        data = _halved(data) if stored.chunks is None else data.map_blocks(_halved, dtype=dtype)
    elif dtype and data.dtype.kind in "Mm" and np.dtype(dtype).kind == data.dtype.kind:
        data = data.astype(dtype) if np.array_equal(data.astype(dtype), data, True) else data
    attrs = {key: value for key, value in stored.attrs.items() if key != NOTES}
    return xr.Variable(stored.dims, data, attributes.join(attrs, notes.get("attrs", {})))


def _halved(values: np.ndarray) -> np.ndarray:
    """Return the float16 that netCDF had to hold as float32."""
    with np.errstate(over="ignore"):
        halves = values.astype(np.float16)
    if not np.array_equal(halves, values, equal_nan=True):
        raise ValueError(
            "This netCDF variable was saved as float16, and another program has since given it "
            f"values that float16 cannot hold. Delete its attribute {NOTES!r} (in format 1, the "
            "file's attribute 'labeledsim_manifest') to read it as float32."
        )
    return halves


def _objects(data: np.ndarray, notes: Notes) -> np.ndarray:
    """Undo ``plain_labels``."""
    labels = data.astype(object)
    if data.dtype.kind in "OTU":
        return np.fromiter(map(_untagged, labels.flat), object, data.size).reshape(data.shape)
    if data.dtype.kind == "f" and "numbers" in notes:
        missing = np.isnan(data)
        with np.errstate(invalid="ignore"):
            numbers = data[~missing].astype(notes["numbers"])
        if np.array_equal(numbers, data[~missing]):
            labels[~missing] = numbers.astype(object)
        labels[missing] = None if notes["none"] else np.nan
    return labels


def _restored(data: np.ndarray, notes: Notes, indexed: bool) -> Any:
    """Return labels in the dtype that they had, if they still fit it."""
    if data.dtype.kind in "Mm":
        return data
    labels, dtype = _objects(data, notes), notes.get("dtype")
    present = ~np.asarray(pd.isna(labels))
    index: pd.Index
    with suppress(TypeError, ValueError, OverflowError):
        if "categories" in notes:
            categories, ordered = notes["categories"]
            categories = attributes.from_json(categories)
            if labels.ndim == 1 and set(labels[present]) <= set(categories):
                index = pd.CategoricalIndex(labels, categories, ordered)
                # From an index, xarray's values give a missing integer as the lowest one.
                return index if indexed else index.array
        elif "pandas" in notes:
            index = pd.Index(labels, dtype=notes["pandas"])
            if index[present].tolist() == labels[present].tolist():
                # xarray turns an index of text into objects, and keeps the dtype of its array.
                return index.array if notes["pandas"] == "string" else index
        elif dtype == "object":
            return labels
        elif pd.api.types.infer_dtype(labels.ravel(), skipna=False) in ("string", "empty"):
            return labels.astype(dtype)
    return labels if data.dtype.kind in "OTU" else data
