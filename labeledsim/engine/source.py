"""An array, described as batches of stimulus × neuron matrices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self
from uuid import uuid4

import dask.array as da
import numpy as np

from labeledsim.engine.keys import fingerprint, snapshot
from labeledsim.kernels.blocks.members import Members
from labeledsim.kernels.types import Array, Ints

Complaint = Callable[[int, int, int], Exception]
"""Makes the error for a gap at a (batch, row, column) index."""
FILE = "labeledsim_file"
"""The attribute under which the Dask layer of an opened file holds a way to read it directly."""


class Absent(NamedTuple):
    """Stands in for an array whose chunks Dask hands over."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def file_behind(array: da.Array) -> Any:
    """Return what an array reads, if nothing has been done to it since it was opened."""
    layer: Any = array.dask.layers.get(array.name)
    return None if layer is None or layer.annotations else getattr(layer, FILE, None)


class Axes(NamedTuple):
    """The axes of an array by role. The axes of one role are flattened in C order."""

    trials: tuple[int, ...]
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def sizes(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(prod(shape[axis] for axis in role) for role in self)

    def flatten(self, array: Array, copy: bool | None = None) -> Array:
        """Return the array as (trial, batch, row, column)."""
        moved = array.transpose([axis for role in self for axis in role])
        return moved.reshape(self.sizes(array.shape), copy=copy)


@dataclass(frozen=True, eq=False)
class Source:
    """One side of a comparison."""

    array: Any
    """A NumPy array, a Dask array, or anything else that yields an array when sliced."""
    axes: Axes
    batch: Ints | None
    """The indices to use, in the order that both sides share; None for all as they come."""
    rows: Ints | None
    populations: Ints | None
    """The population of each column; None if all form one."""
    n_populations: int
    complain: Complaint
    stored_chunk: tuple[int, ...] | None = None
    """The shape that a file reads as one, if it has chunks and Dask does not cut it."""
    trial_numbers: Ints | None = None
    """Given if trials are to be split into halves. One that both sides recorded has one number."""
    crossvalidated: bool = False
    """Whether to take the noise out of its Gram matrices, by the scatter of the single trials."""
    fewest_repeats: int = 2
    """If it is crossvalidated, a response with fewer is a gap."""
    precise: bool = False
    """Whether to multiply in float64 whatever the dtype."""
    members: Members | None = None
    """Given instead of ``populations`` if those overlap."""

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of trials, batches, rows and columns, whether they are in use or not."""
        return self.axes.sizes(self.array.shape)

    @property
    def n_trials(self) -> int:
        return self.sizes[0]

    @property
    def depth(self) -> int:
        """The length of a block's first axis."""
        if self.crossvalidated:
            return self.n_trials
        return 1 if self.trial_numbers is None else 3

    @property
    def hides_trials(self) -> bool:
        """Whether NaN may rule out a split that the labels allow. Two trials have only one."""
        return self.trial_numbers is not None and self.may_have_gaps and self.n_trials > 2

    @property
    def lazy(self) -> bool:
        return isinstance(self.array, da.Array)

    @cached_property
    def direct(self) -> Any:
        """What a task can slice to read a chunk for itself; None if only Dask can make one."""
        return file_behind(self.array) if self.lazy else self.array

    @cached_property
    def places(self) -> list[Ints]:
        """The job's number for each of the array's batches, and for each row; -1 if unused."""
        _, n_batch, n_rows, _ = self.sizes
        found: list[Ints] = []
        for size, used in ((n_batch, self.batch), (n_rows, self.rows)):
            in_use = np.arange(size) if used is None else used
            found.append(np.full(size, -1, np.int32))
            found[-1][in_use] = np.arange(len(in_use))
        return found

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """The number of batches, rows and columns in use."""
        _, batch, rows, columns = self.sizes
        batch = batch if self.batch is None else len(self.batch)
        return batch, rows if self.rows is None else len(self.rows), columns

    @property
    def may_have_gaps(self) -> bool:
        return bool(self.array.dtype.kind == "f")

    @property
    def product_dtype(self) -> np.dtype[Any]:
        wide = self.precise or (self.array.dtype.kind == "f" and self.array.dtype.itemsize >= 8)
        return np.dtype(np.float64 if wide else np.float32)

    @property
    def exact_dtype(self) -> np.dtype[Any]:
        """The dtype that holds the values without rounding until they are centred."""
        wide = self.axes.trials or np.result_type(self.array.dtype, np.float32).itemsize > 4
        return np.dtype(np.float64) if wide else self.product_dtype

    @cached_property
    def viewable(self) -> bool:
        """Whether any part of the matrices can be had without reading or copying."""
        if not isinstance(self.array, np.ndarray) or self.axes.trials:
            return False
        try:
            self.axes.flatten(self.array, copy=False)
        except ValueError:
            return False
        return True

    @cached_property
    def population_sizes(self) -> Ints:
        if self.members is not None:
            return self.members.sizes
        if self.populations is None:
            return np.array([self.shape[2]])
        return np.bincount(self.populations)

    @cached_property
    def entries_within(self) -> int:
        """The entries of each population's neuron × neuron product with itself, in all."""
        return int(np.square(self.population_sizes, dtype=np.int64).sum())

    @property
    def piece_itemsize(self) -> int:
        """The bytes held for each response once its chunk is read and averaged."""
        averaged = self.axes.trials and not self.crossvalidated
        return 0 if self.viewable else self.depth * (8 if averaged else self.array.dtype.itemsize)

    @cached_property
    def interleaved(self) -> bool:
        numbers = self.populations
        return numbers is not None and bool(np.any(numbers[1:] < numbers[:-1]))

    def snapshot(self) -> Self:
        return replace(self, array=snapshot(self.array, self._array_token))

    @cached_property
    def _array_token(self) -> str:
        # Hashing any other array would read a whole file.
        known = isinstance(self.array, np.ndarray | da.Array)
        return fingerprint(self.array) if known else uuid4().hex

    def __dask_tokenize__(self) -> object:
        return fingerprint(
            self._array_token, [getattr(self, each.name) for each in fields(self)[1:]]
        )


@dataclass(frozen=True, eq=False)
class GivenGram:
    """Gram matrices that stand in for one side: (batch, population, row, column), held whole."""

    array: Any
    n_neurons: Any
    batch: Ints
    rows: Ints
    columns: Ints
    complain: Complaint
    is_rdm: bool = False
    """Whether it holds dissimilarities, which become Gram matrices once they are double-centred."""

    @property
    def lazy(self) -> bool:
        return isinstance(self.array, da.Array) or isinstance(self.n_neurons, da.Array)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.batch), len(self.rows), len(self.rows)

    @property
    def n_populations(self) -> int:
        return int(self.array.shape[1])

    def snapshot(self) -> Self:
        arrays = (snapshot(each, fingerprint(each)) for each in (self.array, self.n_neurons))
        return replace(self, **dict(zip(("array", "n_neurons"), arrays, strict=True)))
