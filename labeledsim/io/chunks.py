"""The chunks in which stores are written and read."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product
from math import lcm, prod
from typing import Any

import numpy as np

from labeledsim.engine import grow_chunk
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL, Variable

Shape = tuple[int, ...]
Box = tuple[slice, ...]
_RECHUNK_BYTES = 2**27
_LONGEST_WHOLE_SIDE = 4096
_MOST_WHOLE_STIMULI = 16384
_TILE = 2048
_ROLES: dict[Hashable, str] = {"presentation": STIMULUS, "neuroid": NEURON}


def streaming_chunk(
    sizes: Mapping[Hashable, int], dtype: np.dtype[Any], unit: Sequence[int] | None = None
) -> Shape:
    """Return a multiple of ``unit`` that spans all trials and the shorter side of the matrix.

    A recording of modest size spans its stimuli instead, so that many can be reordered and joined
    along ``neuron`` without cutting each other's chunks.
    """
    dims, shape = list(sizes), list(sizes.values())
    trials = [axis for axis, dim in enumerate(dims) if dim == TRIAL]
    others = [axis for axis in reversed(range(len(dims))) if axis not in trials]
    rows = [dims.index(STIMULUS)] if STIMULUS in dims else others[-1:]
    columns = [dims.index(NEURON)] if NEURON in dims else others
    columns = [axis for axis in columns if axis not in rows]
    n_rows, n_columns = (prod(shape[axis] for axis in axes) for axes in (rows, columns))
    modest = n_rows <= _MOST_WHOLE_STIMULI and n_rows * n_columns <= _LONGEST_WHOLE_SIDE**2
    short, long = (rows, columns) if modest or n_rows <= n_columns else (columns, rows)
    itemsize = max(dtype.itemsize, 1)
    chunk = tuple(unit or [1] * len(dims))
    if min(n_rows, n_columns) > _LONGEST_WHOLE_SIDE:
        chunk = grow_chunk(chunk, shape, short, itemsize, _TILE * itemsize)
        short = []
    rest = [axis for axis in others if axis not in rows + columns]
    return grow_chunk(chunk, shape, [*trials, *short, *long, *rest], itemsize)


def read_chunk(array: Any, unit: Shape | None, dims: Sequence[Hashable]) -> Shape:
    """Return the chunk in which to read a stored array; one with no ``unit`` is contiguous."""
    roles = [_ROLES.get(name, name) for name in dims]
    sizes = dict(zip(roles if len(set(roles)) == len(dims) else dims, array.shape, strict=True))
    if unit is None and NEURON in sizes:
        # Picking one time bin from the last axis would read the whole file for each bin.
        last = max(axis for axis, dim in enumerate(sizes) if dim in (STIMULUS, NEURON))
        # A neuroid's presentations are to be sorted into trials, which is cheap in one chunk.
        for first in (1, last + 1) if dims[0] == "neuroid" else (last + 1,):
            if prod(array.shape[first:]) * array.dtype.itemsize <= _RECHUNK_BYTES // 2:
                unit = (*[1] * first, *array.shape[first:])
                break
    return streaming_chunk(sizes, array.dtype, unit)


def final_dims(variable: Any, dims: Sequence[Hashable] | None) -> Sequence[Hashable]:
    """Return the names that a variable's dims will have, if it is the one that ``dims`` is for."""
    own: Sequence[Hashable] = variable.dims
    return dims if dims is not None and len(dims) == len(set(dims)) == len(own) else own


def written_chunk(variable: Variable) -> Shape:
    """Return the streaming chunk, or the nearest that can be had without holding the array."""
    chunk = list(streaming_chunk(variable.sizes, variable.dtype))
    if variable.chunks is None:
        return tuple(chunk)
    source = [max(sizes) for sizes in variable.chunks]
    limit = max(_RECHUNK_BYTES // variable.dtype.itemsize, 2 * prod(source))
    while prod(map(max, source, chunk, strict=True)) > limit:
        gathered = int(np.argmax(np.divide(chunk, source)))
        chunk[gathered] = -(-chunk[gathered] // 2)
    scattered = [axis for axis, size in enumerate(source) if size > chunk[axis]]
    return grow_chunk(chunk, np.maximum(source, chunk).tolist(), scattered, variable.dtype.itemsize)


def slab(chunk: Shape, array: Any, *, strided: bool) -> Shape | None:
    """Return a box of whole written chunks that is cheap to read from a file, if there is one.

    ``strided`` says that the file is contiguous, and takes a read for each piece of a row.
    """
    itemsize, shape = array.dtype.itemsize, array.shape
    if strided:
        return grow_chunk(chunk, shape, [len(shape) - 1], itemsize, _RECHUNK_BYTES // 2)
    units = array.unit or [1] * len(shape)
    box = tuple(map(min, map(lcm, chunk, units, strict=True), shape, strict=True))
    return box if prod(box) * itemsize <= _RECHUNK_BYTES else None


def is_bulk(array: Any) -> bool:
    """Say whether a data variable is read lazily; text and single values are read on opening."""
    return bool(array.dtype.kind in "biuf" and prod(array.shape) > 1)


def whole_box(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def chunks_in(box: Box, chunk: Shape) -> Iterator[Shape]:
    """Return the indices of the chunks that a box touches."""
    pairs = zip(box, chunk, strict=True)
    return product(
        *(range(at.start // step, -(-at.stop // step)) if at.stop else () for at, step in pairs)
    )


def box_of(index: Shape, chunk: Shape, shape: Shape) -> Box:
    """Return the part of an array that one chunk holds."""
    return tuple(
        slice(at * step, min(size, (at + 1) * step))
        for at, step, size in zip(index, chunk, shape, strict=True)
    )


def overlap(box: Box, index: Shape, chunk: Shape) -> tuple[Box, Box]:
    """Return the part that a box and a chunk share, as a part of the box and of the chunk."""
    in_box, in_chunk = [], []
    for at, step, span in zip(index, chunk, box, strict=True):
        start, stop = max(span.start, at * step), min(span.stop, (at + 1) * step)
        in_box.append(slice(start - span.start, stop - span.start))
        in_chunk.append(slice(start - at * step, stop - at * step))
    return tuple(in_box), tuple(in_chunk)
