"""MATLAB's cells, text and empty arrays, as ``loadmat`` and h5py hand them over."""

import sys
from typing import Any

import numpy as np

from labeledsim.extras import is_a
from labeledsim.kernels.types import Array


def is_encoded(a: Any) -> bool:
    """Say whether this is an h5py dataset whose stored values stand for something else."""
    return is_a(a, "h5py", "Dataset") and bool(
        a.dtype == object
        or a.attrs.get("MATLAB_empty")
        or a.attrs.get("MATLAB_object_decode")
        or _class_of(a) == "char"
    )


def loaded(a: Any) -> Any:
    """Read an h5py dataset as ``loadmat`` reads older files, and return anything else as it is."""
    if is_a(a, "h5py", "Reference"):
        raise TypeError(
            "These are references into an HDF5 file, as in a MATLAB v7.3 cell array. Pass the "
            "h5py dataset itself, without [:], so that they can be followed."
        )
    if not is_a(a, "h5py", "Dataset"):
        return a
    kind = _class_of(a)
    if a.attrs.get("MATLAB_object_decode"):
        raise TypeError(
            f"{a.name} is a MATLAB {kind}, which only MATLAB can read. Convert it there with "
            "cellstr or double, and save it again."
        )
    if a.attrs.get("MATLAB_empty"):  # What is stored is its shape.
        return np.empty(0, str if kind == "char" else float)
    values = np.asarray(a[()]).T if kind else np.asarray(a[()])
    if kind == "char":
        rows = np.atleast_2d(values).astype("<u2")
        return np.array([row.tobytes().decode("utf-16-le").rstrip(" ") for row in rows])
    if sys.modules["h5py"].check_ref_dtype(a.dtype):
        cells = (loaded(a.file[each]) if each else np.empty(0) for each in values.flat)
        return np.fromiter(cells, object).reshape(values.shape)
    return values


def out_of_cell(a: Any) -> Any:
    """Return the array in a cell array of one cell, and anything else as ``loaded`` does."""
    a = loaded(a)
    while isinstance(a, np.ndarray) and a.dtype == object and a.size == 1:
        if not isinstance(inner := loaded(a.item()), np.ndarray):
            break
        a = inner
    return a


def refuse_struct(a: Any) -> None:
    if isinstance(a, np.ndarray) and a.dtype.names:
        raise TypeError(f"This is a struct. Pass one of its fields, {list(a.dtype.names)}.")


def cell_labels(cells: Array) -> Array:
    """Return cells that each hold one text or number as plain labels, and other arrays as is."""
    kinds = {type(each): each for each in cells.flat} if cells.dtype == object else {}
    if not any(isinstance(loaded(each), np.ndarray) for each in kinds.values()):
        return cells
    inner = [np.asarray(out_of_cell(each)) for each in cells.flat]
    if wide := [each.shape for each in inner if each.size > 1]:
        raise ValueError(f"Each cell must hold one label, but one has the shape {wide[0]}.")
    labels = [each.item() if each.size else np.nan for each in inner]
    plain = len({isinstance(each, str) for each in labels}) == 1
    return np.array(labels, None if plain else object).reshape(cells.shape)


def unpadded(labels: Array) -> Array:
    """Strip the spaces that give the rows of a char matrix one length, which merges no labels."""
    padded = labels.dtype.kind == "U" and labels.size > 1 and not np.ptp(np.strings.str_len(labels))
    return np.strings.rstrip(labels, " ") if padded else labels


def _class_of(dataset: Any) -> str:
    kind = dataset.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else str(kind)
