"""The floor for a CKA from stores: decode, average trials, centre and multiply, with no checks.

A matrix is read in *slabs*, which span its shorter side and are one stored chunk thick.
"""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from math import prod

import numpy as np
from numcodecs import blosc, zstd
from threadpoolctl import threadpool_limits

CORES = len(os.sched_getaffinity(0))
_NETCDF_LOCK = threading.Lock()


class Zarr:
    """Stimulus × neuron, or stimulus × trial × neuron, as ``ls.save`` or ``to_zarr`` wrote it."""

    def __init__(self, path):
        self.folder = path / "response"
        metadata = json.loads((self.folder / "zarr.json").read_text())
        self.shape, codecs = metadata["shape"], metadata["codecs"]
        self.chunk = self.shard = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        self.sharded = codecs[0]["name"] == "sharding_indexed"
        if self.sharded:
            self.chunk, codecs = map(codecs[0]["configuration"].get, ("chunk_shape", "codecs"))
        self.ours = codecs[1]["name"] == "blosc"
        self.buffer = np.empty(self.chunk, metadata["data_type"])

    def decode(self, index):
        grid = np.floor_divide(self.shard, self.chunk)
        shard, inner = np.divmod(index, grid)
        with self.folder.joinpath("c", *map(str, shard)).open("rb") as file:
            length = -1
            if self.sharded:
                file.seek(16 * (np.ravel_multi_index(inner, grid) - prod(grid)) - 4, os.SEEK_END)
                start, length = np.frombuffer(file.read(16), "<u8").tolist()
                file.seek(start)
            content = memoryview(file.read(length))
        if self.ours:
            blosc.decompress(content[:-4], self.buffer)
        else:
            zstd.decompress(content, self.buffer)
        return self.buffer


class NetCDF:
    def __init__(self, path):
        import netCDF4

        with _NETCDF_LOCK:
            self.file = netCDF4.Dataset(path)
            self.file.set_auto_maskandscale(False)
            self.variable = self.file["response"]
            self.shape, self.chunk = self.variable.shape, self.variable.chunking()

    def decode(self, index):
        with _NETCDF_LOCK:
            return self.variable[_box(index, self.chunk)]

    def __del__(self):
        with _NETCDF_LOCK:
            self.file.close()


def _opened(path):
    return NetCDF(path) if path.suffix == ".nc" else Zarr(path)


def _box(index, chunk):
    return tuple(slice(at * step, (at + 1) * step) for at, step in zip(index, chunk, strict=True))


def _slabs(path, axis, part, n_parts):
    """Give every ``n_parts``-th slab along an axis, summed over trials, in a reused buffer."""
    store = _opened(path)
    grid = [range(-(-size // step)) for size, step in zip(store.shape, store.chunk, strict=True)]
    sides = [store.shape[0], store.shape[-1]]
    sides[axis] = store.chunk[axis]
    slab = np.empty(sides, np.float32)
    for number in grid[axis][part::n_parts]:
        grid[axis] = [number]
        indices = list(product(*grid))
        for index in indices:
            ends = np.subtract(store.shape, np.multiply(index, store.chunk))
            values = store.decode(index)[tuple(map(slice, ends))]
            if values.ndim == 3:
                values = values.sum(1, np.float32)
            if len(indices) == 1:
                yield values
                break
            corner = [index[0] * store.chunk[0], index[-1] * store.chunk[-1]]
            corner[axis] = 0
            target = slab[tuple(map(slice, corner, np.add(corner, values.shape), strict=True))]
            if len(index) == 3 and index[1]:
                target += values
            else:
                target[:] = values
        else:
            yield slab[:, : ends[-1]] if axis else slab[: ends[0]]


def gram(path, part, n_parts):
    total = 0
    for b in _slabs(path, -1, part, n_parts):
        b -= b.mean(0)
        total += b @ b.T
    return total


def _moments(paths, part, n_parts):
    xx = yy = xy = x_sum = y_sum = 0
    for x, y in zip(*(_slabs(path, 0, part, n_parts) for path in paths), strict=True):
        xx += x.T @ x
        yy += y.T @ y
        xy += x.T @ y
        x_sum += x.sum(0)
        y_sum += y.sum(0)
    return xx, yy, xy, x_sum, y_sum


def cka_of_grams(k, m):
    k, m = (sum(parts).astype(float) for parts in (k, m))
    return np.vdot(k, m) / np.linalg.norm(k) / np.linalg.norm(m)


def cka(*paths):
    """Run a thread on each core, with BLAS on one thread in each."""
    n_stimuli, *_, n_neurons = _opened(paths[0]).shape
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(CORES) as pool:

        def parts(function, source):
            return pool.map(lambda part: function(source, part, CORES), range(CORES))

        if n_stimuli < n_neurons:
            return cka_of_grams(*[parts(gram, path) for path in paths])
        xx, yy, xy, x, y = map(sum, zip(*parts(_moments, paths), strict=True))
    # A tall matrix has no means until its last slab, so it is centred afterwards.
    xx, yy, xy = (
        np.linalg.norm(total - np.outer(a, b).astype(float) / n_stimuli)
        for total, a, b in [(xx, x, x), (yy, y, y), (xy, x, y)]
    )
    return xy**2 / xx / yy
