"""Match the two sides by label."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.kernels.types import Ints
from labeledsim.model.options import Join
from labeledsim.model.roles import POSITION, SEQUENCE, Variable

_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?")


class Match(NamedTuple):
    """Where the labels in use are found along one dim of one side; None for all as they come."""

    positions: Ints | None
    size: int

    def listed(self) -> Ints:
        return np.arange(self.size) if self.positions is None else self.positions


def labels_of(x: xr.DataArray | xr.Dataset, dim: Hashable) -> pd.Index[Any] | None:
    variable = x.coords.variables.get(dim)
    return None if variable is None else native(variable).to_index()


def native(variable: Variable) -> Variable:
    """Put labels in the machine's byte order, the only one that pandas reads."""
    dtype = variable.dtype
    swapped = isinstance(dtype, np.dtype) and not dtype.isnative
    return variable.to_base_variable().astype(dtype.newbyteorder("=")) if swapped else variable


def safe_to_pad(labels: np.ndarray) -> np.ndarray:
    """Return labels that NaN can join: it would round long integer ids, and so merge them."""
    if labels.dtype.kind in "iu" and np.abs(labels.astype(float)).max(initial=0) >= 2**53:
        return labels.astype(object)
    return labels.astype(np.float32) if labels.dtype == bool else labels


def unique_labels(x: xr.DataArray, side: str, dim: Hashable) -> pd.Index[Any] | None:
    labels = labels_of(x, dim)
    if labels is None:
        return None
    if not isinstance(labels, pd.MultiIndex) and labels.hasnans:
        raise ValueError(f"{side} has missing {dim!r} labels. Fill them in, or drop those entries.")
    if not labels.is_unique:
        repeated = labels[labels.duplicated()].unique()
        raise ValueError(
            f"{side} repeats {dim!r} labels, such as {sample(repeated)}. "
            f"If they are repeated presentations, use ls.to_trials({side}, by={dim!r})."
        )
    return labels


def match(x: xr.DataArray, other: xr.DataArray, dim: Hashable, join: Join) -> tuple[Match, Match]:
    """Pair the entries of one dim, in the order of ``x``."""
    ours, theirs = unique_labels(x, "x", dim), unique_labels(other, "other", dim)
    size, other_size = x.sizes[dim], other.sizes[dim]
    if ours is None and theirs is None:
        if size != other_size:
            raise ValueError(
                f"{dim!r} has no labels, and its lengths differ: {size} in x, "
                f"{other_size} in other. Label both sides with assign_coords."
            )
        _check_no_hidden_labels(x, other, dim)
        return Match(None, size), Match(None, size)
    if ours is None or theirs is None:
        raise ValueError(
            f"Only {'other' if ours is None else 'x'} has {dim!r} labels (x has {size} entries, "
            f"other {other_size}). Label both with assign_coords, or match by position with "
            f"drop_vars({dim!r})."
        )
    ours, theirs = _comparable(ours, theirs, dim)
    if ours.equals(theirs):
        return Match(None, size), Match(None, size)
    found = theirs.get_indexer(ours)
    shared = np.flatnonzero(found >= 0)
    if len(shared) == 0 or (join == "exact" and len(shared) < max(size, other_size)):
        raise ValueError(_mismatch(ours, theirs, found, dim))
    return Match(None if len(shared) == size else shared, size), Match(found[shared], other_size)


def flat_positions(matches: Sequence[Match]) -> Ints | None:
    """Combine the matches of several dims into indices of the flattened dims."""
    if all(each.positions is None for each in matches):
        return None
    grid = np.ix_(*(each.listed() for each in matches))
    return np.ravel(np.ravel_multi_index(grid, [each.size for each in matches]))


def flat_listed(matches: Sequence[Match]) -> Ints:
    return Match(flat_positions(matches), prod(each.size for each in matches)).listed()


def ranks(labels: Iterable[Any]) -> Ints:
    """Number some labels in rising order. Equal ones get the same number."""
    array = labels if isinstance(labels, np.ndarray) else np.fromiter(labels, object)
    try:
        return pd.factorize(array, sort=True, use_na_sentinel=False)[0]
    except TypeError:  # Labels of several types have no order of their own.
        return ranks(map(repr, array))


def sample(labels: pd.Index[Any]) -> str:
    return ", ".join([*map(repr, labels[:3].tolist()), *["…"] * (len(labels) > 3)])


def check_distinct(groups: np.ndarray, name: Hashable) -> None:
    """Refuse labels that look the same, as after a stray space. Case does tell areas apart."""
    seen: dict[str, object] = {}
    for label in groups.tolist() if groups.dtype.kind in "OSUT" else ():
        if (first := seen.setdefault(" ".join(_text(label).split()), label)) is not label:
            raise ValueError(
                f"The {name!r} labels {first!r} and {label!r} look the same, but would be two "
                f"groups. Make them alike, as with x[{name!r}].astype(str).str.strip(), or give "
                "them different names."
            )


def _text(label: object) -> str:
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return unicodedata.normalize("NFC", text)


def _check_no_hidden_labels(x: xr.DataArray, other: xr.DataArray, dim: Hashable) -> None:
    """Refuse to match by position where another coordinate shows that the orders differ."""
    for name in set(x.coords) & set(other.coords):
        if x[name].dims == other[name].dims == (dim,):
            ours, theirs = (native(each[name].variable).to_index() for each in (x, other))
            reordered = ours.isin(theirs).all() and theirs.isin(ours).all()
            identifies = ours.is_unique and ours.dtype.kind != "f"
            if (reordered or identifies) and not ours.equals(theirs):
                raise ValueError(
                    f"{dim!r} has no labels, and its coordinate {name!r} differs between the "
                    f"sides. To match by it, use set_index({dim}={name!r}) on both, or drop it."
                )


def _comparable(ours: pd.Index[Any], theirs: pd.Index[Any], dim: Hashable) -> tuple[Any, Any]:
    """Rule out the ways in which pandas would match labels that are not the same."""
    if isinstance(ours, pd.MultiIndex) and isinstance(theirs, pd.MultiIndex):
        if set(ours.names) != set(theirs.names):
            raise ValueError(
                f"{dim!r} has the levels {list(ours.names)} in x and {list(theirs.names)} in "
                "other. Give both the same ones with rename or set_index."
            )
        return ours, theirs.reorder_levels(list(ours.names))
    if ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf":
        return ours, theirs
    if ours.dtype != theirs.dtype or isinstance(ours, pd.IntervalIndex):
        return ours.to_flat_index().astype(object), theirs.to_flat_index().astype(object)
    return ours, theirs


def _mismatch(ours: pd.Index[Any], theirs: pd.Index[Any], found: Ints, dim: Hashable) -> str:
    only = {"x": ours[found < 0], "other": theirs.delete(found[found >= 0])}
    shared = len(ours) - len(only["x"])
    counts = [
        f"{len(left)} only in {side} ({sample(left)})" for side, left in only.items() if len(left)
    ]
    remedy = "Pass join='inner' to use the shared ones." if shared else "Give both the same labels."
    tokens = ours.names == theirs.names == [SEQUENCE, POSITION]
    if tokens and {*ours.get_level_values(SEQUENCE)} == {*theirs.get_level_values(SEQUENCE)}:
        remedy = (
            "The tokens of different tokenizers cannot be paired: capture with pool='mean'. If "
            "the texts were only cut to different lengths, pass join='inner'."
        )
    loose = [{loosely(label): label for label in left.tolist()} for left in only.values()]
    if (alike := next((key for key in loose[0] if key in loose[1]), None)) is not None:
        remedy = (
            f"Some differ only by case, spaces or type, as {loose[0][alike]!r} and "
            f"{loose[1][alike]!r} do: make them alike with assign_coords."
        )
    return f"The {dim!r} labels differ: {shared} shared, {', '.join(counts)}. {remedy}"


def loosely(label: object) -> Hashable:
    """Return what is left of a label without its case, spaces and type."""
    if isinstance(label, tuple):
        return tuple(map(loosely, label))
    text = "".join(_text(label).split()).casefold()
    if isinstance(label, pd.Timestamp):
        return text.removesuffix("00:00:00")
    if not _NUMBER.fullmatch(text):
        return text
    whole, _, fraction = text.partition(".")
    return str(np.float32(text)) if fraction.strip("0") else int(whole)
