"""Dask keys. A key must name one value for ever."""

from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import dask.array as da
import numpy as np
from dask.base import tokenize

_copies: WeakValueDictionary[str, np.ndarray] = WeakValueDictionary()


def fingerprint(*things: object) -> str:
    """Return a token that is the same only for things that are the same."""
    return tokenize(_spelt_out(things))


def snapshot(array: Any, token: str) -> Any:
    """Copy an array in memory, so that a lazy result keeps the values that it was given.

    Results that were given the same values, and so the same ``token``, share one copy.
    """
    if not isinstance(array, np.ndarray) or _is_read_only_file(array):
        return array
    if (copy := _copies.get(token)) is None:
        copy = _copies[token] = array.copy(order="K")
    return copy


def _is_read_only_file(array: Any) -> bool:
    if isinstance(array, np.memmap):
        return array.mode == "r"
    return isinstance(array, np.ndarray) and _is_read_only_file(array.base)


def lazy_snapshot(array: Any) -> da.Array:
    """Return a Dask array as it is, and a copy of any other as a Dask array."""
    if isinstance(array, da.Array):
        return array
    lazy: da.Array = da.from_array(array, name=f"array-{fingerprint(array)}")
    return lazy


def _spelt_out(thing: Any) -> Any:
    """Add what Dask's tokens miss: an array's memory order, and where each of its strings ends."""
    if isinstance(thing, np.ndarray):
        return thing.tolist() if thing.dtype.hasobject else (thing, thing.strides)
    if isinstance(thing, partial):
        return _spelt_out((thing.func, thing.args, thing.keywords))
    if isinstance(thing, dict):
        return _spelt_out(list(thing.items()))
    if isinstance(thing, list | tuple):
        return list(map(_spelt_out, thing))
    if is_dataclass(thing) and not hasattr(thing, "__dask_tokenize__"):
        return type(thing), [_spelt_out(getattr(thing, each.name)) for each in fields(thing)]
    return thing
