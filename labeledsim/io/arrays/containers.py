"""Other libraries' arrays as NumPy or Dask arrays. What lies in a file is left there."""

import mmap
import os
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from labeledsim.extras import is_a
from labeledsim.io.arrays.checksums import checksummed
from labeledsim.io.arrays.matlab import is_encoded, loaded, out_of_cell, refuse_struct
from labeledsim.io.chunk_files import ChunkFiles, watch
from labeledsim.io.chunks import Shape, read_chunk
from labeledsim.io.lazy import Stored, Watched, lazily, while_unchanged
from labeledsim.io.places import Place, place_in
from labeledsim.io.versions import exists, flush


def with_shape(a: Any) -> Any:
    """Return a NumPy array, or else an array whose values ``as_array`` need not load."""
    if isinstance(a, str | os.PathLike):
        raise TypeError(f"Expected an array, not the path {str(a)!r}. Files are read by ls.open.")
    if is_sparse(a):  # Before the mappings, as one of its formats is a dict.
        return a
    if isinstance(a, Mapping) or is_a(a, "zarr", "Group"):
        raise TypeError(f"This {type(a).__name__} is not an array. Choose one of {list(a)}.")
    if is_a(a, "torch", "Tensor"):
        return _from_tensor(a)
    if is_encoded(a) or not is_a(a, "h5py", "Dataset"):
        a = out_of_cell(a)
    if is_a(a, "zarr", "Array") or is_a(a, "h5py", "Dataset"):
        return a
    a = unmasked(a if isinstance(a, list | tuple | da.Array) else np.asanyarray(a))
    a = a if isinstance(a, da.Array) else np.asanyarray(a)
    refuse_struct(a)
    cells = isinstance(a, np.ndarray) and a.dtype == object and a.size
    if cells and isinstance(first := loaded(a.flat[0]), np.ndarray):
        raise TypeError(
            f"This is a cell array of {a.size} arrays, the first of shape {first.shape}. Pass one "
            "of them, join them with np.stack, or give spike times to ls.from_spikes."
        )
    return a


def unmasked(a: Any) -> Any:
    """Put NaN for what is masked, also within lists and Dask arrays, where NumPy loses masks."""
    if isinstance(a, list | tuple):
        nested = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in {*map(type, a)})
        return list(map(unmasked, a)) if nested else a
    if isinstance(a, da.Array) and np.ma.isMaskedArray(meta := meta_from_array(a)):
        dtype = np.result_type(meta.dtype, np.float32)
        return a.astype(dtype).map_blocks(np.ma.filled, np.nan, meta=np.empty(meta.shape, dtype))
    if not np.ma.is_masked(a):
        return a.data if np.ma.isMaskedArray(a) else a
    dtype = np.result_type(a.dtype, np.float32) if a.dtype.kind in "biuf" else np.dtype(object)
    return np.where(a.mask, np.nan, a.data.astype(dtype))


def as_array(a: Any, dims: Sequence[Hashable]) -> Any:
    """Return what ``with_shape`` gave as a NumPy array, or as a Dask array that streams well."""
    if a.dtype.kind not in "biuf" or not a.size or not a.ndim:
        return a if isinstance(a, np.ndarray | da.Array) else da.empty(a.shape, dtype=a.dtype)
    if is_sparse(a):
        return _from_sparse(a, read_chunk(a, None, dims))
    if is_a(a, "zarr", "Array"):
        stored, in_memory = _from_zarr(a, dims), not is_a(a.store, "zarr.storage", "LocalStore")
    elif is_a(a, "h5py", "Dataset"):
        stored, in_memory = _from_hdf5(a, dims), False
    elif isinstance(a, np.ndarray) and (mapped := _from_memory_map(a, dims)) is not None:
        stored, in_memory = mapped, False
    else:
        return a
    return lazily(stored, read_chunk(a, stored.unit, dims), in_memory=in_memory)


def is_on_disk(a: Any) -> bool:
    """Say whether an array can be read again once its file has been closed."""
    return is_a(a, "zarr", "Array") or (is_a(a, "h5py", "Dataset") and a.file.driver == "sec2")


def is_sparse(a: Any) -> bool:
    return is_a(a, "scipy.sparse", "sparray") or is_a(a, "scipy.sparse", "spmatrix")


def _from_tensor(tensor: Any) -> Any:
    torch, tensor = sys.modules["torch"], tensor.detach().cpu()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()  # Exact for bfloat16 and float8, which NumPy lacks.
    if tensor.layout == torch.strided or tensor.dense_dim():
        return tensor.to_dense().numpy(force=True)
    entries = tensor.to_sparse_coo().coalesce()
    values = entries.values().float() if tensor.dtype == torch.float16 else entries.values()
    where = tuple(entries.indices().numpy())
    return import_module("scipy.sparse").coo_array((values.numpy(), where), tuple(tensor.shape))


@dataclass(frozen=True)
class _Densified:
    sparse: Any

    def __getitem__(self, key: Any) -> Any:
        return self.sparse[key].toarray()


def _from_sparse(a: Any, chunk: Shape) -> da.Array:
    # A slice is quick only along the compressed axis.
    layout = "coo" if a.ndim != 2 else "csc" if chunk[1] < a.shape[1] else "csr"
    a = a.asformat(layout, copy=True)  # The caller may change theirs.
    stored = Stored(partial(nullcontext, _Densified(a)), a.shape, a.dtype, random_access=True)
    return lazily(stored, chunk, in_memory=True)


def _from_zarr(a: Any, dims: Sequence[Hashable]) -> Stored:
    folder: Place
    if is_a(a.store, "zarr.storage", "LocalStore"):
        # Under a relative path, a worker in another folder would find no chunks, and read zeros.
        folder = (a.store.root / a.path).resolve()
        if not exists(folder / ChunkFiles.of(a, folder).metadata):
            raise FileNotFoundError(
                f"The Zarr array is no longer at {folder}. Open it again, by its absolute path."
            )
        a = import_module("zarr").open_array(folder, mode="r", zarr_format=a.metadata.zarr_format)
    elif is_a(a.store, "zarr.storage", "FsspecStore"):
        folder = place_in(a.store.fs, f"{a.store.path}/{a.path}")
    else:
        stored = Stored(partial(nullcontext, a), a.shape, a.dtype, a.chunks)
        if is_a(a.store, "zarr.storage", "ZipStore") and a.store.read_only:
            return replace(stored, opened=partial(while_unchanged, a, Watched.of(a.store.path)))
        at_hand = any(is_a(a.store, "zarr.storage", kind) for kind in ("MemoryStore", "ZipStore"))
        # Any other store says nothing of changes, and may be far too large to read now.
        return checksummed(stored, dims, "The Zarr array") if at_hand else stored
    (watched,) = watch([ChunkFiles.of(a, folder)])
    opened = partial(nullcontext, watched.guarding(a))
    return Stored(opened, a.shape, a.dtype, a.chunks, remote=not isinstance(folder, Path))


@dataclass(frozen=True)
class _Hdf5:
    """Reads through the caller's handle while that is open, and otherwise opens the file anew."""

    handle: Any
    name: str
    path: Path | None

    def __reduce__(self) -> Any:
        if self.path is None:
            raise TypeError(
                "Workers cannot find the file of this h5py dataset. Open it by its absolute path."
            )
        return type(self), (None, self.name, self.path)

    @contextmanager
    def opened(self, watched: Watched | None = None) -> Iterator[Any]:
        with watched.unchanged() if watched else nullcontext():
            if self.handle:
                yield self.handle
                return
            if self.path is None:
                raise OSError(
                    f"The file of the h5py dataset {self.name} was closed, and has no path by "
                    "which to open it again. Keep it open while the array is in use."
                )
            open_file = partial(import_module("h5py").File, self.path)
            try:
                file = open_file()
            except BlockingIOError:  # The caller's process has it open for writing.
                file = open_file(locking=False)
            with file:
                yield file[self.name]


def _from_hdf5(a: Any, dims: Sequence[Hashable]) -> Stored:
    file = a.file
    path, writable, on_disk = Path(file.filename).resolve(), file.mode != "r", file.driver == "sec2"
    if writable:
        file.flush()
    # The name is as the caller typed it, and the working directory may have changed since.
    found = (
        on_disk
        and exists(path)
        and os.path.samestat(path.stat(), os.fstat(file.id.get_vfd_handle()))
    )
    source = _Hdf5(a, a.name, path if found else None)
    stored = Stored(source.opened, a.shape, a.dtype, a.chunks)
    in_other_files = a.is_virtual or a.external
    if writable or in_other_files or (on_disk and not found):
        return checksummed(stored, dims, f"{a.name} in {file.filename}")
    return replace(stored, opened=partial(source.opened, Watched.of(path) if found else None))


@dataclass(frozen=True)
class _MemoryMap:
    """Maps the file for one read at a time, so that neither pickles nor processes hold values."""

    file: Path
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    def __getitem__(self, key: Any) -> np.ndarray:
        file = np.memmap(self.file, mode="r")
        part: np.ndarray = np.ndarray(self.shape, self.dtype, file, self.offset, self.strides)[key]
        return part.astype(self.dtype.newbyteorder("="), copy=np.may_share_memory(part, file))


def _from_memory_map(a: np.ndarray, dims: Sequence[Hashable]) -> Stored | None:
    """Describe any view of a memory map by its place in the file, if the file has its values."""
    whole: Any = a
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
    if not mapped or whole.mode == "c" or whole.filename is None:
        return None
    file = Path(whole.filename)
    if not exists(file) or file.stat().st_size != whole.base.size():
        return None
    # A write through any map of the file changes its time only if the page has been flushed.
    flush(file)
    offset = whole.offset + a.ctypes.data - whole.ctypes.data
    again = _MemoryMap(file, offset, a.shape, a.strides, a.dtype)
    # Another file may have taken the name since it was mapped.
    probes = np.unravel_index(np.linspace(0, a.size - 1, 32).astype(int), a.shape)
    if not np.array_equal(again[probes], a[probes], equal_nan=True):
        return None
    stored = Stored(partial(nullcontext, again), a.shape, a.dtype.newbyteorder("="))
    if whole.mode != "r":
        return checksummed(stored, dims, str(file))
    opened = partial(while_unchanged, again, Watched.of(file))
    return replace(stored, opened=opened, random_access=True)
