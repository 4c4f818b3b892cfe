"""No failure loses a store, and no damaged store gives numbers."""

import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import labeledsim as ls
from tests.io.failing import failing_early
from tests.oracles import population

X = population(area=["a", "b"] * 10)


@pytest.fixture(params=[".zarr", ".nc"])
def saved(request, tmp_path):
    ls.save(X, tmp_path / f"x{request.param}")
    return tmp_path / f"x{request.param}"


@pytest.fixture
def store(tmp_path):
    ls.save(X * 0, tmp_path / "x.zarr")
    return tmp_path / "x.zarr"


def test_overwriting_needs_a_request(saved):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ls.save(X + 1, saved)
    xr.testing.assert_identical(ls.open(saved), X)


def test_only_a_store_is_overwritten(store):
    for notes, target in ((store / "notes.txt", store), (store.with_name("notes.nc"),) * 2):
        notes.write_text("mine")
        with pytest.raises(FileExistsError, match="not a store"):
            ls.save(X, target, overwrite=True)
        assert notes.read_text() == "mine"


def test_a_lazy_array_is_saved_over_its_source_which_then_says_so(saved):
    before = ls.open(saved)
    ls.save(before + 1, saved, overwrite=True)
    xr.testing.assert_identical(ls.open(saved), X + 1)
    assert ls.open(saved).data.name == ls.open(saved).data.name != before.data.name
    assert list(saved.parent.iterdir()) == [saved]
    with pytest.raises(OSError, match="overwritten after it was opened"):
        before.compute()


def test_another_programs_store_says_so_once_it_is_converted(tmp_path):
    X.rename("x").drop_vars("area").to_zarr(tmp_path / "x.zarr", zarr_format=2)
    before = ls.open(tmp_path / "x.zarr")
    ls.save(before, tmp_path / "x.zarr", overwrite=True)
    with pytest.raises(OSError, match="overwritten after it was opened"):
        before.compute()


def test_a_failed_save_leaves_the_old_store_alone(saved):
    gappy = X.where(X > -2).chunk()
    with pytest.raises(ValueError, match="NaN or infinite"):
        ls.save(gappy.sim.gram(), saved, overwrite=True)
    assert list(saved.parent.iterdir()) == [saved]
    xr.testing.assert_identical(ls.open(saved), X)


_KILLED = """
import os, pathlib, sys, labeledsim as ls
x = ls.open(sys.argv[1]) + 1
if sys.argv[2] == "writing":
    x = x.copy(data=x.data.map_blocks(lambda block: os._exit(9), meta=x.data._meta))
else:
    replace = pathlib.Path.replace
    pathlib.Path.replace = lambda a, b: os._exit(9) if str(b) == sys.argv[1] else replace(a, b)
ls.save(x, sys.argv[1], overwrite=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["writing", "swapping"])
def test_a_killed_save_leaves_the_old_store_whole(saved, moment):
    assert subprocess.run([sys.executable, "-c", _KILLED, saved.resolve(), moment]).returncode == 9
    xr.testing.assert_identical(ls.open(saved), X)
    if (moment, saved.suffix) == ("writing", ".zarr"):
        (half,) = saved.parent.glob(".*.partial/new")
        with pytest.raises(OSError, match="incomplete"):
            ls.open(half.rename(saved.with_name("half.zarr")))
    ls.save(X + 2, saved, overwrite=True)
    xr.testing.assert_identical(ls.open(saved), X + 2)


_CONVERTING = """
import sys, time, labeledsim as ls
def stall(block, block_id):
    time.sleep(600 * (block_id[1] == 2))
    return block
x = ls.open(sys.argv[1])
ls.save(x.copy(data=x.data.map_blocks(stall, meta=x.data._meta)), sys.argv[2])
"""


@pytest.mark.slow
def test_a_killed_conversion_leaves_nothing_that_opens(tmp_path):
    source, target = tmp_path / "x.nc", tmp_path / "x.zarr"
    ls.from_array(np.ones((100, 60_000), np.float32)).to_netcdf(source)
    with subprocess.Popen([sys.executable, "-c", _CONVERTING, source, target]) as process:
        try:
            deadline = time.monotonic() + 100
            while not any(tmp_path.glob(".*.partial/new/response/c/0/?")):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)
        finally:
            process.kill()
    with pytest.raises(FileNotFoundError):
        ls.open(target)
    with pytest.raises(OSError, match="incomplete"):
        ls.open(*tmp_path.glob(".*.partial/new"))
    ls.save(ls.open(source), target)
    assert ls.open(target).min() == 1


@pytest.mark.parametrize("chunk", ["response/c/0/0", "stimulus/c/0", "area/c/0", "area"])
def test_a_missing_chunk_is_an_error_even_if_it_held_zeros(store, chunk):
    (store / chunk).rename(store.with_name("removed"))
    with pytest.raises(OSError, match=r"missing|lost"):
        ls.open(store).compute()


@pytest.mark.slow
@pytest.mark.parametrize("chunk", ["response/c/0/0", "stimulus/c/0", "area/c/0"])
def test_every_flipped_bit_and_truncation_is_caught(store, chunk):
    whole = (store / chunk).read_bytes()
    bits = np.random.default_rng(0).integers(8 * len(whole), size=20).tolist()
    flipped = [(int.from_bytes(whole) ^ (1 << bit)).to_bytes(len(whole)) for bit in bits]
    for damaged in (*flipped, whole[:-1], b""):
        (store / chunk).write_bytes(damaged)
        with pytest.raises(OSError, match="corrupt"):
            ls.open(store).compute()


@pytest.mark.parametrize(
    "piece",
    [X.values[3].tobytes(), b"ababab", np.arange(9, 14).tobytes()],
    ids=["data", "text", "numbers"],
)
def test_a_flipped_bit_in_netcdf_is_caught(tmp_path, piece):
    ls.save(X, tmp_path / "x.nc")
    content = bytearray((tmp_path / "x.nc").read_bytes())
    content[content.index(piece)] ^= 1
    (tmp_path / "x.nc").write_bytes(content)
    with pytest.raises(OSError, match="corrupt"):
        ls.open(tmp_path / "x.nc").compute()


def test_a_chunk_of_another_array_is_caught(store):
    shutil.copy(store / "stimulus/c/0", store / "response/c/0/0")
    with pytest.raises(OSError, match="belongs to another array"):
        ls.open(store).compute()


def test_a_newer_format_is_refused(saved):
    if saved.suffix == ".zarr":
        zarr.open_group(saved, use_consolidated=False).attrs["labeledsim_format_version"] = 3
    else:
        with netCDF4.Dataset(saved, "a") as file:
            file.labeledsim_format_version = 3
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        ls.open(saved)


def test_a_cluster_in_another_folder_sees_each_write(saved, client, monkeypatch):
    monkeypatch.chdir(saved.parent)
    held = ls.open(saved.name).persist()
    xr.testing.assert_identical(held.compute(), X)
    ls.save(ls.open(saved.name) + 1, saved.name, overwrite=True)
    xr.testing.assert_identical(ls.open(saved.name).compute(), X + 1)


def test_bad_paths(tmp_path):
    with pytest.raises(ValueError, match="must end in"):
        ls.save(X, tmp_path / "x.csv")
    with pytest.raises(FileNotFoundError, match="nothing at"):
        ls.open(tmp_path / "x.zarr")


@pytest.mark.parametrize(
    "inside",
    ["gram.zarr", "day1/gram.zarr", "response/gram.nc", "response/c/0/gram.zarr", ".gram.nc"],
)
def test_a_store_that_holds_another_is_not_overwritten(store, inside):
    ls.save(X, store / inside)
    with pytest.raises(FileExistsError, match=f"it holds .*{inside.split('/')[0]}"):
        ls.save(X + 1, store, overwrite=True)
    xr.testing.assert_identical(ls.open(store / inside), X)
    xr.testing.assert_identical(ls.open(store), X * 0)


@pytest.mark.parametrize("kind", ["folder", "zarr groups", "netcdf groups", "previous"])
def test_several_stores_under_one_name_are_not_overwritten(kind, tmp_path):
    target, x = tmp_path / ("x.nc" if kind == "netcdf groups" else "x.zarr"), X.drop_vars("area")
    if kind == "netcdf groups":
        x.to_netcdf(target, group="day1")
    elif kind == "zarr groups":
        x.to_zarr(target, group="day1", consolidated=False)
    else:
        ls.save(x, tmp_path / ("x.zarr" if kind == "folder" else ".x.zarr.previous") / "day1.zarr")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="day1"):
        ls.save(X, target, overwrite=True)
    assert contents(tmp_path) == before


def contents(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@pytest.mark.parametrize("workers", ["do not see the folder", "write to a copy of it"])
def test_workers_elsewhere_leave_the_old_store_whole(saved, workers):
    def elsewhere(graph, keys, **_):
        (staging,) = saved.parent.glob(".*.partial")
        hidden = staging.rename(saved.with_name("hidden"))
        if workers == "write to a copy of it":
            shutil.copytree(hidden, staging)
        try:
            return dask.get(graph, keys)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            hidden.rename(staging)

    before, lazy = contents(saved.parent), X.copy(data=X.chunk().data + 1)
    with dask.config.set(scheduler=elsewhere), pytest.raises(OSError, match="all workers share"):
        ls.save(lazy, saved, overwrite=True)
    assert contents(saved.parent) == before


def test_tasks_that_outlive_a_failed_save_leave_nothing(saved):
    before = contents(saved.parent)
    with failing_early() as x, pytest.raises(ZeroDivisionError):
        ls.save(x, saved, overwrite=True)
    assert contents(saved.parent) == before


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_saving_with_a_pool_of_processes(suffix, tmp_path):
    x = X.astype("float16").chunk().to_dataset(name="a").assign(n=X.chunk().count())
    with dask.config.set(scheduler="processes", num_workers=1):
        ls.save(x, tmp_path / f"x{suffix}")
    xr.testing.assert_identical(ls.open(tmp_path / f"x{suffix}"), x)
    assert [each.name for each in tmp_path.iterdir()] == [f"x{suffix}"]


@pytest.mark.slow
def test_a_lazy_result_is_saved_on_a_cluster(saved, client):
    ls.save(X.chunk().sim.compare(by="area"), saved, overwrite=True)
    expected, opened = X.sim.compare(by="area"), ls.open(saved).compute()
    xr.testing.assert_allclose(opened, expected)
    assert opened["status"].dtype.kind == "U"


@pytest.mark.parametrize("lazy", [False, True])
def test_a_write_that_the_file_system_refuses_gives_its_cause(saved, lazy):
    resource = pytest.importorskip("resource")
    large = ls.from_array(np.random.default_rng(0).random((1000, 1000)))
    before, limits = contents(saved.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            ls.save(large.chunk() if lazy else large, saved, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(saved.parent) == before


def test_a_folder_that_may_not_be_listed(store):
    with patch.object(Path, "iterdir", side_effect=PermissionError("no listing")):
        xr.testing.assert_identical(ls.open(store), X * 0)
        with pytest.raises(PermissionError):
            ls.save(X, store, overwrite=True)


@pytest.mark.parametrize(
    ("file", "content"), [("zarr.json", "{"), ("area/zarr.json", ""), ("area/zarr.json", None)]
)
def test_a_damaged_store_is_saved_again_as_its_error_advises(store, file, content):
    (store / file).unlink() if content is None else (store / file).write_text(content)
    with pytest.raises(OSError, match="save it again"):
        ls.open(store)
    (notes := store / "area/notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        ls.save(X, store, overwrite=True)
    notes.unlink()
    ls.save(X, store, overwrite=True)
    xr.testing.assert_identical(ls.open(store), X)


@pytest.mark.parametrize("length", [2, 3000])
def test_a_netcdf_file_that_is_cut_short_names_the_remedy(length, tmp_path):
    ls.save(X, path := tmp_path / "x.nc")
    os.truncate(path, length)
    with pytest.raises(OSError, match=r"x\.nc.*cut short.*download it again"):
        ls.open(path)
