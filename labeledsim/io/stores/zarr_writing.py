"""Write a Zarr store, in a folder or at a URL.

xarray lays the store out in memory, and its files are written from here. A save first *claims* the
place, with a root that says "unfinished". Tasks write only while they can see that claim, and the
real root replaces it once every chunk has been seen.
"""

import json
import warnings
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from dask.system import CPU_COUNT

from labeledsim.engine import file_behind
from labeledsim.io.chunk_files import ChunkFiles
from labeledsim.io.chunks import (
    Box,
    Shape,
    box_of,
    chunks_in,
    is_bulk,
    overlap,
    slab,
    whole_box,
    written_chunk,
)
from labeledsim.io.lazy import lazily
from labeledsim.io.places import Place, Remote, for_each, read_if_there
from labeledsim.io.stores import zarr_chunks
from labeledsim.io.stores.encoding import VERSION, allowing_spaces
from labeledsim.io.stores.variables import FORMAT_VERSION
from labeledsim.io.versions import version_of
from labeledsim.kernels.steps import steps
from labeledsim.model.roles import Variable
from labeledsim.progress import Work, with_bar

ROOT = "zarr.json"
UNFINISHED = "labeledsim_unfinished"


@dataclass(frozen=True)
class Claim:
    """One save's right to write at a place."""

    store: Place
    root: bytes

    @classmethod
    def on(cls, store: Place) -> Claim:
        attrs = {VERSION: FORMAT_VERSION, UNFINISHED: uuid4().hex}
        group = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
        return cls(store, json.dumps(group).encode())

    def take(self) -> None:
        if isinstance(self.store, Path):
            self.store.mkdir()
            (self.store / ROOT).write_bytes(self.root)
            return
        with suppress(FileExistsError):
            if next(self.store.files(), None) is None:
                # Of two saves that race for one URL, the second fails here.
                (self.store / ROOT).write_bytes(self.root, only_if_new=True)
        if not self.holds():
            raise FileExistsError(
                f"{self.store} exists. An object store cannot swap one store for another, so "
                "nothing there is overwritten. Save under a new name, or delete it first."
            )

    def holds(self) -> bool:
        return read_if_there(self.store / ROOT) == self.root

    def check(self) -> None:
        if not self.holds():
            raise OSError(
                f"A task cannot find the store that is being written at {self.store}. If it runs "
                "on a cluster, save to a folder or URL that all workers share. Otherwise, see that "
                "nothing deletes the store while it is being saved."
            )

    def put(self, key: str, content: bytes) -> None:
        """Write a file, unless the save has been given up while this task was running."""
        self.check()
        file = self.store / key
        if isinstance(file, Path):
            # Never the store's own folder, which would come back after the clean-up.
            for folder in reversed(file.parents[: key.count("/")]):
                folder.mkdir(exist_ok=True)
            file.write_bytes(content)
            return
        try:
            file.write_bytes(content, only_if_new=True)
        except FileExistsError:  # Dask runs this task again, or a later save has the URL.
            self.check()
            file.write_bytes(content)
        if not self.holds():
            _remove(file)

    def put_chunk(self, name: Hashable, index: Shape, values: np.ndarray, chunk: Shape) -> None:
        key = "/".join([str(name), "c", *map(str, index)])
        self.put(key, zarr_chunks.encoded(values, chunk))


@dataclass(frozen=True)
class Layout:
    """A store's files, but for the chunks of its large or lazy arrays."""

    files: Mapping[str, bytes]
    arrays: Mapping[Hashable, Variable]
    chunks: Mapping[Hashable, Shape]

    def chunk_keys(self, store: Place) -> Iterator[str]:
        for name, variable in self.arrays.items():
            files = ChunkFiles(store / str(name), variable.shape, self.chunks[name])
            yield from (f"{name}/{key}" for key in files.names())


def write(dataset: xr.Dataset, store: Place) -> None:
    layout, claim = lay_out(dataset), Claim.on(store)
    with _cleared_on_failure(claim, layout):
        claim.take()
        _write_arrays(claim, layout)
        finish(claim, layout)


@allowing_spaces()
def lay_out(dataset: xr.Dataset, chunks: Mapping[Hashable, Shape] | None = None) -> Layout:
    """Plan the store of an encoded Dataset. ``chunks`` overrides those of some variables."""
    from zarr.codecs import BloscCodec, Crc32cCodec
    from zarr.storage import MemoryStore

    variables, arrays, encoding, shapes = {}, {}, {}, dict(chunks or {})
    for name, variable in dataset.variables.items():
        chunk = shapes.setdefault(name, written_chunk(variable))
        dtype = variable.dtype
        if dtype.kind in "Mm" or not variable.size:
            variable = variable.compute()  # xarray chooses the units of times from their values.
        elif variable.chunks is not None or (name in dataset.data_vars and is_bulk(variable)):
            arrays[name] = variable
            blank = da.empty(variable.shape, dtype=dtype, chunks=-1)
            variable = xr.Variable(variable.dims, blank, variable.attrs)
        if dtype.kind in "UO":
            variable = variable.astype(np.dtypes.StringDType())
        elif not dtype.isnative:
            variable = variable.astype(dtype.newbyteorder("="))
        variables[name] = variable
        codec = BloscCodec(cname="lz4", shuffle=zarr_chunks.shuffle_for(dtype))
        encoding[name] = {
            "chunks": chunk,
            "compressors": (codec, Crc32cCodec()),
            "fill_value": zarr_chunks.spare_value(dtype),
            "_FillValue": None,
        }
    buffers: dict[str, Any] = {}
    with warnings.catch_warnings():
        # xarray looks for consolidated metadata, and warns if there is none.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords).to_zarr(
            MemoryStore(buffers),
            encoding=encoding,
            zarr_format=3,
            consolidated=True,
            write_empty_chunks=True,
            safe_chunks=False,
            compute=False,
        )
    files = {key: buffer.to_bytes() for key, buffer in buffers.items()}
    for name in variables:
        if not zarr_chunks.has_spare_fill(json.loads(files[f"{name}/{ROOT}"])):
            files[f"{name}/{zarr_chunks.ALL_WRITTEN}"] = b"Every chunk of this array was written.\n"
    return Layout(files, arrays, shapes)


def finish(claim: Claim, layout: Layout) -> None:
    """Write the labels and metadata, see that all chunks are there, and only then the root."""
    store, others = claim.store, [key for key in layout.files if key != ROOT]
    for_each(lambda key: claim.put(key, layout.files[key]), others, store)
    if lost := _absent(store, [*others, *layout.chunk_keys(store)]):
        raise OSError(
            f"{store / lost[0]} was written, but is not there. If a cluster wrote it, save to a "
            "folder or URL that all workers share."
        )
    claim.check()
    (store / ROOT).write_bytes(layout.files[ROOT])


def _absent(store: Place, keys: list[str]) -> list[str]:
    found = for_each(lambda key: version_of(store / key), keys, store)
    return [key for key, each in zip(keys, found, strict=True) if each is None or each.size == 0]


@dataclass(frozen=True)
class _Target:
    """Where Dask puts the chunks of one array."""

    claim: Claim
    name: Hashable
    chunk: Shape
    dtype: np.dtype[Any]

    def __setitem__(self, box: Box, values: Any) -> None:
        # Dask does not check that a task returns the dtype and the shape that its array declares.
        values = np.asarray(values, object if self.dtype.kind == "U" else self.dtype)
        if values.shape != (shape := tuple(span.stop - span.start for span in box)):
            raise ValueError(
                f"A chunk of {self.name!r} has the shape {values.shape}, and its Dask array "
                f"declares {shape}. Correct the chunks= of the step that made it."
            )
        for index in chunks_in(box, self.chunk):
            part, _ = overlap(box, index, self.chunk)
            self.claim.put_chunk(self.name, index, values[*part, ...], self.chunk)


def _write_arrays(claim: Claim, layout: Layout) -> None:
    lazy = []
    targets: list[Any] = []
    for name, variable in layout.arrays.items():
        target = _Target(claim, name, layout.chunks[name], variable.dtype)
        if variable.chunks is None:
            _write_from_memory(variable.values, target)
        else:
            lazy.append(_in_whole_chunks(variable.data, target.chunk))
            targets.append(target)
    # All at once, because the variables of a result share their tasks.
    da.store(lazy, targets, lock=False, scheduler=with_bar("Saving"))


def _in_whole_chunks(data: da.Array, chunk: Shape) -> da.Array:
    """Let each task read its own part of a file, which spares Dask's rechunking and its copies."""
    if (stored := file_behind(data)) is not None:
        strided = stored.unit is None and not stored.random_access
        box = slab(chunk, stored, strided=strided)
        if box is not None and not box == chunk == data.chunksize:
            return lazily(stored, box, in_memory=True)
    rechunked: da.Array = data.rechunk(chunk)
    return rechunked


def _write_from_memory(values: np.ndarray, target: _Target) -> None:
    def put(index: Shape) -> None:
        box = box_of(index, target.chunk, values.shape)
        target[box] = values[box]

    indices = list(chunks_in(whole_box(values.shape), target.chunk))
    with Work("Saving"), ThreadPoolExecutor(CPU_COUNT) as pool:
        list(steps(pool.map(put, indices), len(indices)))


@contextmanager
def _cleared_on_failure(claim: Claim, layout: Layout) -> Iterator[None]:
    """Delete what a failed save wrote at a URL. A local one goes with its staging folder."""
    try:
        yield
    except BaseException:
        store = claim.store
        with suppress(OSError):
            if isinstance(store, Remote) and claim.holds():
                # A new claim stops the tasks, and keeps other saves out until all is gone.
                (store / ROOT).write_bytes(Claim.on(store).root)
                ours = {store / key for key in (*layout.files, *layout.chunk_keys(store))}
                for_each(_remove, (ours - {store / ROOT}).intersection(store.files()), store)
                _remove(store / ROOT)
        raise


def _remove(file: Remote) -> None:
    with suppress(FileNotFoundError):
        file.unlink()
