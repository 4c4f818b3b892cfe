"""Decode a file's variables as xarray does: packed values, fill values, times and text."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from labeledsim.io.chunks import Box, Shape, is_bulk
from labeledsim.io.lazy import Stored, lazily
from labeledsim.model.roles import Variable

PACKING = {"scale_factor", "add_offset"}
_GAPS = ("_FillValue", "missing_value")
_INSTRUCTIONS = {*PACKING, *_GAPS, "dtype", "_Unsigned", "_Encoding"}
_ANY_NAME = "/"
"""For a variable that is decoded alone. No dim has this name."""


@dataclass(frozen=True)
class Header:
    """What a file says of a variable."""

    dims: tuple[Hashable, ...]
    shape: Shape
    dtype: np.dtype[Any]
    attrs: Mapping[Hashable, Any]
    gap: Any = None
    """A value that the format itself uses for missing data, whatever the attributes say."""
    encoding: Mapping[Hashable, Any] = field(default_factory=dict)

    def decoded(self, raw: np.ndarray, *, characters: bool = False) -> Variable:
        attrs = self._own_attrs()
        if raw.dtype.kind == "S" and "_Encoding" in attrs and not characters:
            # xarray decodes text only along with joining characters, which these are not.
            raw = np.strings.decode(raw, attrs.pop("_Encoding")).astype(object)
        if self.gap is not None and (missing := raw == self.gap).any():
            declared = next((attrs[name] for name in _GAPS if name in attrs), None)
            if declared is None:
                attrs["_FillValue"] = self.gap
            else:
                raw = np.where(missing, np.ravel(declared)[0], raw).astype(raw.dtype)
        variable = xr.Variable(self.dims, raw, attrs, dict(self.encoding))
        plain = raw.dtype.kind in "biuf" or (raw.dtype == object and "dtype" not in self.encoding)
        if plain and raw.dtype.isnative and not _INSTRUCTIONS & {*attrs} and not _has_epoch(attrs):
            return variable
        alone = xr.Dataset({_ANY_NAME: variable})
        decode = partial(xr.decode_cf, alone, concat_characters=characters, decode_coords=False)
        try:
            variable = decode().variables[_ANY_NAME].load()
        except ValueError, OverflowError:  # Such units as "ms since stimulus onset" are no date.
            variable = decode(decode_times=False).variables[_ANY_NAME].load()
        variable.encoding = dict(self.encoding)  # xarray drops that of text.
        return variable

    def lazy(self, stored: Stored, chunk: Shape, token: str | None) -> Variable:
        """Return a variable that is decoded as its chunks are read."""
        sample = self._sample()
        as_stored = sample.dtype == self.dtype and sample.attrs.keys() == self._own_attrs().keys()
        if self.gap is not None or not as_stored:
            opened = partial(_decoding, stored, self, sample.dtype)
            stored = replace(stored, opened=opened, dtype=sample.dtype, random_access=False)
        data = lazily(stored, chunk, token)
        return xr.Variable(self.dims, data, sample.attrs, dict(self.encoding))

    def is_bulk(self) -> bool:
        return is_bulk(self) and self._sample().dtype.kind in "biuf"

    def _sample(self) -> Variable:
        """Decode one value, to learn the dtype and the attributes that are left."""
        return self.decoded(np.full([1] * len(self.dims), self.gap or 0, self.dtype))

    def _own_attrs(self) -> dict[Hashable, Any]:
        attrs = {name: value for name, value in self.attrs.items() if name != "coordinates"}
        # xarray marks all its floats so, and masking NaN would only cost a copy.
        if isinstance(fill := attrs.get("_FillValue"), float | np.floating) and np.isnan(fill):
            del attrs["_FillValue"]
        return attrs


def _has_epoch(attrs: Mapping[Hashable, Any]) -> bool:
    return "since" in str(attrs.get("units"))


@dataclass(frozen=True)
class _Decoded:
    array: Any
    header: Header
    dtype: np.dtype[Any]

    def __getitem__(self, box: Box) -> np.ndarray:
        return np.asarray(self.header.decoded(np.asarray(self.array[box])).data, self.dtype)


@contextmanager
def _decoding(stored: Stored, header: Header, dtype: np.dtype[Any]) -> Iterator[_Decoded]:
    with stored.opened() as array:
        yield _Decoded(array, header, dtype)


def decoded_whole(name: str, raw: np.ndarray, headers: Mapping[str, Header]) -> Variable:
    """Decode a whole variable. Its last dim counts characters if only text has that dim."""
    last = headers[name].dims[-1:]
    sharing = (each for each in headers.values() if {*last} & {*each.dims})
    only_text = all(each.dtype.kind == "S" and each.dims[-1:] == last for each in sharing)
    return headers[name].decoded(raw, characters=only_text and not {*last} & {*headers})


def coordinate_names(headers: Mapping[str, Header], attrs: Mapping[Hashable, Any]) -> set[str]:
    listings = (each.get("coordinates") for each in (attrs, *(h.attrs for h in headers.values())))
    listed = {name for each in listings if isinstance(each, str) for name in each.split()}
    return {name for name, header in headers.items() if name in listed or name in header.dims}


def as_dataset(
    variables: Mapping[str, Variable], coords: set[str], attrs: Mapping[Hashable, Any]
) -> xr.Dataset:
    """Join variables, with no indexes yet, as their labels may still have to be restored."""
    labels = {name: each for name, each in variables.items() if name in coords}
    data = {name: each for name, each in variables.items() if name not in coords}
    attrs = {name: value for name, value in attrs.items() if name != "coordinates"}
    return xr.Dataset(data, xr.Coordinates(labels, indexes={}), attrs)
