"""Reduce one variable to a dtype that both formats hold, with notes that undo it."""

from collections.abc import Hashable
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.stores import attributes

Notes = dict[str, Any]


def encode_variable(name: Hashable, variable: xr.Variable) -> tuple[xr.Variable, Notes]:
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
    labels = _plain(name, labels, notes)
    notes["checksum"] = _checksum(labels)
    return xr.Variable(variable.dims, labels, attrs), notes


def _plain(name: Hashable, labels: np.ndarray, notes: Notes) -> np.ndarray:
    """Return labels as text or as numbers, with an unused value in place of the missing ones."""
    missing = np.asarray(pd.isna(labels))
    spelling = "None" if missing.any() and labels[missing][0] is None else "NaN"
    present = labels[~missing]
    kind = pd.api.types.infer_dtype(present)
    numeric = kind in ("integer", "floating", "boolean")
    filler: Any
    dtype: Any = np.array(present.tolist()).dtype if numeric else np.dtype(object)
    if dtype.kind != "O":
        filler = np.setdiff1d(np.arange(len(present) + 3), [0, 1, *present])[0].item()
        dtype = np.int64 if kind == "boolean" and missing.any() else dtype
        notes["boolean"] = kind == "boolean"
    else:
        if kind not in ("string", "empty") or "\0" in "".join(present):
            try:
                notes["spelled"] = {repr(label): attributes.to_json(label) for label in present}
            except TypeError as error:
                raise TypeError(f"In {name!r}: {error}") from None
            present = labels[~missing] = np.array(list(map(repr, present)), object)
        filler = "<missing>"
        while missing.any() and filler in present:
            filler += "?"
    if missing.any():
        notes["missing"], labels[missing] = [filler, spelling], filler
    return labels.astype(dtype)


def _checksum(labels: Any) -> int:
    return crc32("\0".join(map(str, np.ravel(labels).tolist())).encode())


def decode_variable(stored: xr.Variable, notes: Notes) -> xr.Variable:
    """Undo the encoding, unless another program has since changed the values under our notes."""
    data, dtype = stored.data, notes.get("dtype")
    if "checksum" in notes:
        data = np.asarray(data)
        data = _restored(data, notes) if _checksum(data) == notes["checksum"] else data
    elif dtype == "str" and data.dtype.kind in "OT":
        data = np.asarray(data, object).astype(str)
    elif dtype == "float16" and stored.encoding.get("fletcher32"):
        data = data.astype(dtype)
    elif data.dtype.kind in "Mm" and np.dtype(dtype).kind == data.dtype.kind:
        data = data.astype(dtype) if np.array_equal(data.astype(dtype), data, True) else data
    return xr.Variable(stored.dims, data, attributes.join(stored.attrs, notes["attrs"]))


def _restored(data: np.ndarray, notes: Notes) -> Any:
    filler, spelling = notes.get("missing", (None, None))
    missing = np.zeros(data.shape, bool) if filler is None else data == filler
    data = (data.astype(bool) if notes.get("boolean") else data).astype(object)
    if "spelled" in notes:
        originals = (attributes.from_json(notes["spelled"][text]) for text in data[~missing])
        data[~missing] = np.fromiter(originals, object)
    data[missing] = None if spelling == "None" else np.nan
    if "categories" in notes:
        categories, ordered = notes["categories"]
        return pd.CategoricalIndex(data, attributes.from_json(categories), ordered)
    if "pandas" in notes:
        labels = pd.Index(data, dtype=notes["pandas"])
        # xarray turns an index of text into objects, and keeps the dtype of its array.
        return labels.array if notes["pandas"] == "string" else labels
    return data.astype(notes["dtype"], copy=False)
