"""An array that is open gives the values that it had at the opening, or an OSError."""

import os
import sys
from pathlib import Path

import dask
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr

import labeledsim as ls
from labeledsim.io import chunk_files, versions

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

OLD, NEW = np.random.default_rng(0).random((2, 6, 8))
CHANGED = "changed, moved or overwritten after it was opened"


@pytest.fixture(params=["each chunk noted", "only the time noted"])
def _few_or_many_chunks(request, monkeypatch):
    if request.param == "only the time noted":
        monkeypatch.setattr(chunk_files, "_MOST_SURVEYED", 0)


def dataset(values):
    return ls.from_array(values).to_dataset(name="response")


def theirs(version=3, **encoding):
    options = {"zarr_format": version, "encoding": {"response": {"chunks": (3, 2), **encoding}}}
    return lambda values, path: dataset(values).to_zarr(path, **options)


WRITERS = {
    "ours": lambda values, path: ls.save(ls.from_array(values), path),
    "format 2": theirs(2),
    "format 3": theirs(),
    "sharded": theirs(shards=(6, 4)),
}
OPENERS = {
    "open": ls.open,
    "from_array": lambda path: ls.from_array(zarr.open_array(path / "response", mode="r")),
}


def write_region(values, path):
    dataset(values[:, 2:4]).to_zarr(path, region={"neuron": slice(2, 4)})
    return np.hstack([OLD[:, :2], values[:, 2:4], OLD[:, 4:]])


def rewrite(path):
    changed = xr.open_zarr(path).load()
    changed["response"].values[:] = NEW
    changed.to_zarr(path, mode="w", zarr_format=zarr.open_group(path).metadata.zarr_format)
    return NEW


EDITS = {
    "region": lambda path: write_region(NEW, path),
    "blanked region": lambda path: write_region(NEW * np.nan, path),
    "rewritten": rewrite,
}


@pytest.mark.slow
@pytest.mark.usefixtures("_few_or_many_chunks")
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("writer", WRITERS)
def test_an_edited_zarr_store(writer, opener, edit, tmp_path):
    WRITERS[writer](OLD, path := tmp_path / "x.zarr")
    before = OPENERS[opener](path)
    held = before.persist()
    edited = EDITS[edit](path)
    together = dask.compute(held + 0, OPENERS[opener](path) + 0)
    np.testing.assert_array_equal(together, [OLD, edited])
    with pytest.raises(OSError, match=CHANGED):
        before.compute()


@pytest.mark.usefixtures("_few_or_many_chunks")
@pytest.mark.parametrize("writer", WRITERS)
def test_an_older_store_that_is_moved_to_the_path(writer, tmp_path):
    WRITERS[writer](NEW, older := tmp_path / "older.zarr")
    WRITERS[writer](OLD, path := tmp_path / "x.zarr")
    before = ls.open(path)
    path.rename(tmp_path / "elsewhere")
    with pytest.raises(OSError, match=CHANGED):
        before.compute()
    older.rename(path)
    with pytest.raises(OSError, match=CHANGED):
        before.compute()


@pytest.mark.usefixtures("_few_or_many_chunks")
def test_a_chunk_that_was_absent_and_a_new_coordinate(tmp_path):
    values = np.where(np.arange(8) // 2 == 1, np.nan, OLD)
    theirs()(values, path := tmp_path / "x.zarr")
    before = ls.open(path)
    xr.Dataset(coords={"depth": ("neuron", np.arange(8))}).to_zarr(path, mode="a")
    np.testing.assert_array_equal(before, values)
    write_region(NEW, path)
    with pytest.raises(OSError, match=CHANGED):
        before.compute()


def test_opening_does_not_ask_for_each_of_many_absent_chunks(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "x.zarr", shape=(1000, 1000), chunks=(1, 2), dtype="f4")
    looks, stat = [], Path.stat
    monkeypatch.setattr(Path, "stat", lambda file, **kw: looks.append(file) or stat(file, **kw))
    assert ls.open(tmp_path / "x.zarr").shape == (1000, 1000)
    assert 0 < len(looks) < 30


@pytest.mark.parametrize("edit", ["region", "blanked region"])
def test_a_file_server_with_another_clock(edit, other_clock, tmp_path):
    theirs()(OLD, path := tmp_path / "x.zarr")
    write_region(OLD, path)  # Now the newest chunk is not the last.
    before = ls.open(path)
    np.testing.assert_array_equal(before, OLD)
    EDITS[edit](path)
    with pytest.raises(OSError, match=CHANGED):
        before.compute()


def test_a_file_system_that_does_not_tell_the_time(other_clock, tmp_path):
    theirs()(OLD, url := f"memory://{tmp_path.name}/x.zarr")
    write_region(OLD, url)
    before = ls.open(url)
    np.testing.assert_array_equal(before, OLD)
    write_region(NEW, url)
    with pytest.raises(OSError, match=CHANGED):
        before.compute()


def test_a_file_system_that_keeps_times_to_the_second(tmp_path, monkeypatch):
    class Coarse(versions.Version):
        def __new__(cls, size, *times):
            return super().__new__(cls, size, *(each - each % 10**9 for each in times))

    monkeypatch.setattr(versions, "Version", Coarse)
    dataset(OLD).to_netcdf(path := tmp_path / "x.nc")
    before = ls.open(path)
    dataset(NEW).to_netcdf(path)
    with pytest.raises(OSError, match=CHANGED):
        before.compute()


def test_a_netcdf_file_that_is_edited_and_has_its_time_set_back(tmp_path):
    ls.save(ls.from_array(OLD), path := tmp_path / "x.nc")
    before, status = ls.open(path), path.stat()
    with netCDF4.Dataset(path, "a") as file:
        file["response"][:] = NEW
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = ls.open(path)
    np.testing.assert_array_equal(after, NEW)
    assert after.data.name != before.data.name
    with pytest.raises(OSError, match=CHANGED):
        before.compute()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody rewrite a mapped file")
@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("rows", [6, 2])
def test_a_memory_map_that_is_rewritten_in_place(mode, rows, tmp_path):
    np.save(path := tmp_path / "x.npy", OLD)
    before = ls.from_array(np.load(path, mode))
    np.save(path, NEW[:rows])
    with pytest.raises(OSError, match=CHANGED):
        before.compute()


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("closed", [False, True])
def test_an_hdf5_file_that_is_rewritten_in_place(mode, closed, tmp_path):
    h5py = pytest.importorskip("h5py")
    for name, values in {"x.h5": OLD, "new.h5": NEW}.items():
        with h5py.File(tmp_path / name, "w") as file:
            file["a"] = values
    with h5py.File(tmp_path / "x.h5", mode) as file:
        before = ls.from_array(file["a"])
        if closed:
            file.close()
        (tmp_path / "x.h5").write_bytes((tmp_path / "new.h5").read_bytes())
        try:
            # HDF5 may still have the old values in a buffer of the open file.
            np.testing.assert_array_equal(before.compute(), OLD)
            assert not closed
        except OSError as error:
            assert CHANGED in str(error)  # noqa: PT017


@pytest.mark.parametrize("kind", ["memory map", "hdf5", "zarr in memory"])
def test_a_write_through_the_callers_own_handle(kind, tmp_path):
    if kind == "hdf5":
        file = pytest.importorskip("h5py").File(tmp_path / "x.h5", "w")
        handle = file.create_dataset("a", OLD.shape, float)
    elif kind == "memory map":
        handle = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, OLD.shape)
    else:
        handle = zarr.create_array({}, shape=OLD.shape, dtype=float)
    handle[:] = OLD
    arrays = [ls.from_array(handle)]
    arrays += [ls.open(tmp_path / "x.npy")] if kind == "memory map" else []
    np.testing.assert_array_equal(arrays, [OLD] * len(arrays))
    handle[3, 3] = 0
    for before in arrays:
        with pytest.raises(OSError, match=CHANGED):
            before.compute()


def test_a_sparse_matrix_keeps_the_values_that_it_was_given():
    before = ls.from_array(matrix := scipy.sparse.csr_array(OLD))
    matrix.data[:] = 0
    np.testing.assert_array_equal(before, OLD)
