"""Stores on S3, against a server of our own on the loopback interface."""

import json
import pickle
import subprocess
import sys
import traceback
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch
from uuid import uuid4

import numpy as np
import pytest
import xarray as xr
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import labeledsim as ls
from labeledsim.engine import file_behind
from labeledsim.io import chunk_files
from labeledsim.io.places import Remote, locate
from labeledsim.io.stores.zarr_writing import Claim
from tests.io.failing import failing_early
from tests.oracles import population

s3fs = pytest.importorskip("s3fs")

KEY, SECRET = "dummy-key-id", "dummy-secret-value"
X = population(area=["a", "b"] * 10)


@pytest.fixture(scope="module")
def options(s3_endpoint):
    return {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": s3_endpoint,
        "client_kwargs": {"region_name": "eu-west-1"},
    }


@pytest.fixture(scope="module")
def s3(options):
    filesystem = s3fs.S3FileSystem(**options, use_listings_cache=False)
    filesystem.mkdir("bucket")
    return filesystem


@pytest.fixture
def url(s3):
    return f"s3://bucket/{uuid4().hex}/x.zarr"


@pytest.fixture
def save(options):
    return partial(ls.save, storage_options=options)


@pytest.fixture
def open_(options):
    return partial(ls.open, storage_options=options)


def test_arrays_and_results_survive(url, save, open_):
    save(X.chunk(stimulus=10), url)
    xr.testing.assert_identical(open_(f"{url}/"), X)
    save(open_(url).sim.compare(by="area"), result := url.replace("x.zarr", "result.zarr"))
    xr.testing.assert_allclose(open_(result)["cka"], X.sim.cka(by="area"))


def test_an_archive_may_be_partly_local(url, save, open_, tmp_path):
    save(X, url)
    ls.save(X + 1, tmp_path / "y.zarr")
    np.testing.assert_array_equal(open_([url, tmp_path / "y.zarr"]), np.hstack([X, X + 1]))


@pytest.mark.slow
def test_workers_write_and_read(url, save, open_, client):
    other = url.replace("x.zarr", "y.zarr")
    save(X.chunk(stimulus=10), url)
    save(open_(url)[::-1] + 1, other)
    xr.testing.assert_equal(open_(other).compute(), X[::-1] + 1)
    both = open_([url, other])
    np.testing.assert_allclose(both.sim.cka(by="recording").compute(), np.ones((2, 2)))


@pytest.mark.parametrize("overwrite", [False, True])
def test_nothing_is_overwritten(url, s3, save, open_, overwrite):
    save(X, url)
    s3.pipe_file(notes := url.replace("x.zarr", "notes.zarr/mine.txt"), b"mine")
    for target in (url, notes.removesuffix("/mine.txt")):
        with pytest.raises(FileExistsError, match="nothing there is overwritten"):
            save(X + 1, target, overwrite)
    xr.testing.assert_identical(open_(url), X)
    assert s3.cat_file(notes) == b"mine"


def test_the_loser_of_a_race_leaves_the_winners_store(url, save, open_):
    save(X, url)
    with patch.object(Remote, "files", return_value=iter([])), pytest.raises(FileExistsError):
        save(X + 1, url)
    xr.testing.assert_identical(open_(url), X)


def test_a_failed_save_clears_its_own_objects_and_no_others(url, s3, save, open_):
    neighbours = [url.replace("x.zarr", name) for name in ("x.zarr", "[x].zarr.zarr")]
    for each in neighbours:
        save(X, each)
    before = s3.find(url.removesuffix("x.zarr"))
    with pytest.raises(ValueError, match="NaN or infinite"):
        save(X.where(X > -2).chunk().sim.gram(), url.replace("x.zarr", "[x].zarr"))
    assert s3.find(url.removesuffix("x.zarr")) == before


_KILLED = """
import json, os, sys, dask.array as da, labeledsim as ls
x = ls.from_array(da.ones((4, 4)).map_blocks(lambda block: os._exit(9), meta=da.ones((0, 0))._meta))
ls.save(x, sys.argv[1], storage_options=json.loads(sys.argv[2]))
"""


@pytest.mark.slow
def test_a_killed_save_does_not_open(url, options, open_):
    assert subprocess.run([sys.executable, "-c", _KILLED, url, json.dumps(options)]).returncode == 9
    with pytest.raises(OSError, match="incomplete"):
        open_(url)


@pytest.mark.parametrize("chunk", ["response/c/0/0", "stimulus/c/0"])
def test_missing_and_corrupt_chunks_are_errors(url, s3, save, open_, chunk):
    save(X * 0, url)
    content = bytearray(s3.cat_file(f"{url}/{chunk}"))
    content[-6] ^= 1
    s3.pipe_file(f"{url}/{chunk}", bytes(content))
    with pytest.raises(OSError, match=f"{chunk} is corrupt"):
        open_(url).compute()
    s3.rm_file(f"{url}/{chunk}")
    with pytest.raises(OSError, match=f"{chunk} is missing"):
        open_(url).compute()


def test_a_store_deleted_and_saved_again_is_not_mixed_with_the_old(url, s3, save, open_):
    save(X, url)
    before = open_(url)
    s3.rm(url, recursive=True)
    save(X + 1, url)
    with pytest.raises(OSError, match="overwritten after it was opened"):
        before.compute()
    assert open_(url).data.name != before.data.name


@pytest.mark.parametrize("version", [2, 3])
def test_other_peoples_stores(url, options, open_, version, client):
    x = (X > 0).astype("int16").rename("counts").drop_vars("area")
    x.to_zarr(url, zarr_format=version, consolidated=False, storage_options=options)
    xr.testing.assert_identical(open_(url).compute(), x)
    np.testing.assert_array_equal(open_(f"{url}/counts").compute(), x)
    array = zarr.open_array(f"{url}/counts", mode="r", storage_options=options)
    np.testing.assert_array_equal(ls.from_array(array).compute(), x)


@pytest.mark.parametrize("failing", ["head_object", "list_objects_v2", "get_object", "put_object"])
def test_a_save_during_an_outage_leaves_the_store_that_was_there(url, save, open_, failing):
    save(X, url)
    call = s3fs.S3FileSystem._call_s3

    async def flaky(self, method, *args, **kwargs):
        if method == failing:
            raise OSError("Service unavailable")
        return await call(self, method, *args, **kwargs)

    with (
        patch.object(s3fs.S3FileSystem, "_call_s3", flaky),
        patch.object(Remote, "files", lambda _: iter([])) if "put" in failing else nullcontext(),
        pytest.raises(OSError, match=r"exists|Service unavailable"),
    ):
        save(X + 1, url)
    xr.testing.assert_identical(open_(url), X)


def test_a_file_system_whose_exists_fails_loses_no_store():
    ls.save(X, url := f"memory://{uuid4().hex}/x.zarr")
    with (
        patch.object(MemoryFileSystem, "exists", return_value=False),
        pytest.raises(FileExistsError),
    ):
        ls.save(X + 1, url)
    xr.testing.assert_identical(ls.open(url), X)


def test_a_failed_save_leaves_what_others_put_among_its_files(url, s3, save):
    def fail(block):
        s3.pipe_file(f"{url}/notes.txt", b"mine")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        save(X.copy(data=X.chunk().data.map_blocks(fail, meta=X.values[:0, :0])), url)
    assert s3.find(url) == [f"{url}/notes.txt".removeprefix("s3://")]


@pytest.mark.parametrize("retried", [False, True])
def test_tasks_that_outlive_a_failed_save_write_nothing(url, s3, save, open_, retried):
    retry = ls.from_array(np.eye(2)).rename("a")
    with failing_early() as x:
        with pytest.raises(ZeroDivisionError):
            save(x, url)
        if retried:
            save(retry, url)
    assert open_(url).identical(retry) if retried else not s3.find(url)


def test_a_write_that_lands_after_the_clean_up_is_taken_back(url, s3, options):
    claim, write = Claim.on(locate(url, options)), Remote.write_bytes
    claim.take()

    def late(file, *args, **kwargs):
        s3.rm_file(f"{url}/zarr.json")
        write(file, *args, **kwargs)

    with patch.object(Remote, "write_bytes", late):
        claim.put("a/c/0", b"late")
    assert not s3.find(url)


@pytest.mark.parametrize("most_surveyed", [0, 100])
def test_a_region_write_is_noticed(url, options, save, open_, most_surveyed, monkeypatch):
    monkeypatch.setattr(chunk_files, "_MOST_SURVEYED", most_surveyed)
    save(X, url)
    array = zarr.open_array(f"{url}/response", storage_options=options)
    opened = open_(url), ls.from_array(array)
    np.testing.assert_array_equal(opened, [X, X])
    array[:, :3] = 0
    for before in opened:
        with pytest.raises(OSError, match="after it was opened"):
            before.compute()
    np.testing.assert_array_equal(open_(url), np.where(np.arange(20) < 3, 0, X))


@pytest.mark.parametrize("most_surveyed", [0, 100])
@pytest.mark.parametrize(("shards", "n_requests"), [(None, 2), ((4, 2), 1), ((4, 6), 2)])
def test_reading_asks_only_for_bytes(
    shards, n_requests, most_surveyed, url, options, open_, monkeypatch
):
    monkeypatch.setattr(chunk_files, "_MOST_SURVEYED", most_surveyed)
    values = np.arange(2, 26).reshape(4, 6)
    layout = {"chunks": (2, 2), "shards": shards, "storage_options": options}
    array = zarr.create_array(url, data=values, **layout)
    stored, box = file_behind(open_(url).data), np.s_[0:4, 2:4]
    call, methods = s3fs.S3FileSystem._call_s3, []

    async def counted(self, method, *args, **kwargs):
        methods.append(method)
        return await call(self, method, *args, **kwargs)

    with patch.object(s3fs.S3FileSystem, "_call_s3", counted):
        np.testing.assert_array_equal(stored.read(box), values[box])
    assert methods == ["get_object"] * n_requests
    array[3, 3] = -1
    with pytest.raises(OSError, match="after it was opened"):
        stored.read(box)


def test_a_bucket_that_may_not_be_listed(url, save, open_):
    save(X, url)
    call = s3fs.S3FileSystem._call_s3

    async def without_listing(self, method, *args, **kwargs):
        if method.startswith("list"):
            raise PermissionError("Access denied")
        return await call(self, method, *args, **kwargs)

    with (
        patch.object(s3fs.S3FileSystem, "_call_s3", without_listing),
        patch.object(s3fs.S3FileSystem, "_lsdir", side_effect=PermissionError("Access denied")),
    ):
        xr.testing.assert_identical(open_(url).compute(), X)


def test_credentials_show_nowhere(url, s3, save, open_):
    save(X, url)
    x = open_(url)
    save(x, copy := url.replace("x.zarr", "copy.zarr"))
    shown = [repr(x), x._repr_html_(), repr(dict(x.data.dask)), repr(x.encoding)]
    shown += [repr(s3.cat_file(each)) for each in s3.find(copy)]
    shown.append(repr(pickle.dumps(x.sim.cka().compute())))
    refusal = PermissionError(f"{KEY} signed with {SECRET}")
    with (
        patch.object(s3fs.S3FileSystem, "_call_s3", side_effect=refusal),
        pytest.raises(PermissionError, match="Check the URL and storage_options") as error,
    ):
        x.compute()
    shown += traceback.format_exception(error.value)
    with_password = url.replace("//", f"//{KEY}:{SECRET}@")
    with pytest.raises(ValueError, match="storage_options instead") as error:
        open_(with_password)
    shown += traceback.format_exception(error.value)
    assert not [each for each in shown if KEY in each or SECRET in each]


def test_mistakes(url, options, save, open_, tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing at s3://"):
        open_(url)
    with pytest.raises(FileNotFoundError, match="bucket does not exist"):
        save(X, "s3://absent/x.zarr")
    with pytest.raises(ValueError, match=r"must end in one of \['.zarr'\]"):
        save(X, url.replace(".zarr", ".nc"))
    with pytest.raises(ValueError, match="Download"):
        open_(url.replace(".zarr", ".nc"))
    with pytest.raises(ValueError, match="local path"):
        save(X, tmp_path / "x.zarr")


def test_a_server_with_another_clock(other_clock, url, s3, open_, options):
    array = zarr.create_array(url, shape=(3, 2), chunks=(1, 2), dtype=int, storage_options=options)
    array[:] = values = np.arange(6).reshape(3, 2)
    with patch.object(Remote, "infos", side_effect=AssertionError("Listing is slow.")):
        before = open_(url)
    np.testing.assert_array_equal(before, values)
    array[0] = 9
    with pytest.raises(OSError, match="after it was opened"):
        before.compute()
