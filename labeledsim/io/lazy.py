"""Dask arrays over values that stay in their files until a task needs them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr

from labeledsim.engine import FILE, require_task_graphs
from labeledsim.io.chunks import Box, Shape, is_bulk, read_chunk
from labeledsim.io.places import Place
from labeledsim.io.versions import Version, replaced, settle, version_of
from labeledsim.model.roles import Variable
from labeledsim.model.sides import unread


@dataclass(frozen=True, eq=False)
class Stored:
    """An array that any process can open and read a part of."""

    opened: Callable[[], AbstractContextManager[Any]]
    shape: Shape
    dtype: np.dtype[Any]
    unit: Shape | None = None
    """The chunk that the format decodes as one, if it has chunks."""
    random_access: bool = False
    """Whether scattered entries along an axis cost no more than adjacent ones."""
    remote: bool = False
    """Whether reads cross a network, so that it pays to make several at once."""
    fresh: bool = False
    """Whether each read gives a new array, which the reader may overwrite."""

    def read(self, box: Box) -> np.ndarray:
        with self.opened() as array:
            return np.asarray(array[box], self.dtype)

    __getitem__ = read


def lazily(
    stored: Stored, chunk: Shape, token: str | None = None, *, in_memory: bool = False
) -> da.Array:
    """Put Dask over an array. Without a ``token`` for its contents, it gets a new name."""
    require_task_graphs()
    name = f"open-{token or uuid4().hex}"
    array: da.Array = da.from_array(
        stored,
        chunk,
        name,
        getitem=Stored.read,
        meta=np.empty((0,) * len(chunk), stored.dtype),
        inline_array=not in_memory,
    )
    setattr(array.dask.layers[name], FILE, stored)
    return array


def streamed(variable: Variable) -> Variable:
    """Give chunks to a variable that xarray opened without any, and would load whole."""
    if unread(variable) is not variable or not is_bulk(variable):
        return variable
    preferred: list[Any] = [*map(variable.encoding.get("preferred_chunks", {}).get, variable.dims)]
    unit = tuple(preferred) if all(isinstance(step, int) for step in preferred) else None
    chunk = read_chunk(variable, unit, variable.dims)
    stored = Stored(partial(nullcontext, variable), variable.shape, variable.dtype, unit)
    return xr.Variable(variable.dims, lazily(stored, chunk, in_memory=True), variable.attrs)


@dataclass(frozen=True)
class Watched:
    """A file as it was when an array was opened from it."""

    file: Place
    version: Version | None

    @classmethod
    def of(cls, file: Place) -> Watched:
        version = version_of(file)
        settle([version])
        return cls(file, version)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Discard a read, or explain its failure, if the file has changed."""
        try:
            yield
        finally:
            if version_of(self.file) != self.version:
                raise replaced(self.file)


@contextmanager
def while_unchanged(array: Any, watched: Watched) -> Iterator[Any]:
    with watched.unchanged():
        yield array
