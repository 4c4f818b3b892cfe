"""Attributes that a file format cannot hold, or would misread, as JSON."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

_INSTRUCTIONS = {
    *("add_offset", "bounds", "calendar", "coordinates", "dtype", "missing_value", "scale_factor"),
    *("least_significant_digit", "CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST"),
}
"""Names that readers take as instructions for decoding the values."""


def split(attrs: Mapping[Hashable, Any], *, times: bool = False) -> tuple[dict[Hashable, Any], Any]:
    """Return the attributes that any format holds as they are, and the JSON form of the rest."""
    plain = {name: value for name, value in attrs.items() if _is_plain(name, value)}
    if times:
        plain.pop("units", None)
    return plain, to_json({name: value for name, value in attrs.items() if name not in plain})


def join(plain: Mapping[Hashable, Any], rest: Any) -> dict[Hashable, Any]:
    """Undo ``split``. An attribute that another program has set since takes precedence."""
    native = {k: v.item() if isinstance(v, np.generic) else v for k, v in plain.items()}
    return {**from_json(rest), **native}


def _is_plain(name: Hashable, value: Any) -> bool:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        return False
    if name in _INSTRUCTIONS or name.startswith(("_", "labeledsim_")):
        return False
    if type(value) is str:
        return value.isprintable() and not (name == "units" and "since" in value)
    return (type(value) is int and abs(value) < 2**53) or (
        type(value) is float and math.isfinite(value)
    )


def to_json(value: Any) -> Any:
    """Tag every container with its type, so that it comes back as it was."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUMm":
        items = np.asarray(value, np.int64 if value.dtype.kind in "Mm" else None).tolist()
        return {"numpy": [value.dtype.str, items]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, pd.Interval):
        return {"interval": [to_json(value.left), to_json(value.right), value.closed]}
    if isinstance(value, Mapping):
        return {"dict": [[to_json(key), to_json(each)] for key, each in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": list(map(to_json, value))}
    raise TypeError(
        f"Cannot save the label or attribute {value!r}, a {type(value).__name__}. Convert it to "
        "text, a number, a list or a dict, or remove it."
    )


def from_json(value: Any) -> Any:
    match value:
        case {"numpy": [dtype, items]}:
            return np.array(items, dtype)[()]
        case {"interval": [left, right, closed]}:
            return pd.Interval(from_json(left), from_json(right), closed)
        case {"dict": pairs}:
            return {from_json(key): from_json(each) for key, each in pairs}
        case {"list": items}:
            return list(map(from_json, items))
        case {"tuple": items}:
            return tuple(map(from_json, items))
    return value
