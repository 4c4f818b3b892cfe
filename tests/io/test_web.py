"""Stores on a web server of our own on the loopback interface, and in zip files."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
import zarr

import labeledsim as ls
from labeledsim.engine import file_behind
from labeledsim.io import chunk_files
from tests.oracles import population

X = population(6, 4).rename("spike rate é#1").assign_coords({"région": ("neuron", list("aabb"))})
PLAIN = X.drop_vars("région").rename("rate")


@pytest.fixture
def site(tmp_path):
    """Serves ``tmp_path``. ``refuse`` may answer a request with a status instead."""
    pytest.importorskip("aiohttp")
    pytest.importorskip("requests")
    site = SimpleNamespace(refuse=lambda path: None, requests=[], answers_head=True)

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            site.requests.append(f"{self.command} {self.path}")
            status = site.refuse(self.path)
            status = status if site.answers_head or self.command != "HEAD" else 405
            return self.send_error(status) if status else super().send_head()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


@pytest.mark.parametrize("listing", [None, 403, 404])
def test_any_names_with_or_without_a_listing(listing, site, tmp_path):
    ls.save(X, tmp_path / "día 1.zarr")
    PLAIN.rename("é a").to_zarr(tmp_path / "theirs.zarr", zarr_format=2)
    site.refuse = lambda path: path.rstrip("/").endswith(".zarr") and listing
    for name in ("día 1.zarr", "d%C3%ADa%201.zarr/"):
        xr.testing.assert_identical(ls.open(f"{site.url}/{name}"), X)
    xr.testing.assert_identical(ls.open(f"{site.url}/theirs.zarr"), PLAIN.rename("é a"))


def test_arrays_that_nothing_names(site, tmp_path):
    PLAIN.to_zarr(tmp_path / "x.zarr", consolidated=False)
    site.refuse = lambda path: path.rstrip("/").endswith(".zarr") and 403
    with pytest.raises(OSError, match=r"cannot be listed.*by its own path"):
        ls.open(f"{site.url}/x.zarr")
    np.testing.assert_array_equal(ls.open(f"{site.url}/x.zarr/rate"), X)


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("kind", ["ours, with a lost chunk", "theirs"])
def test_no_failed_request_is_taken_for_an_absent_file(kind, status, site, tmp_path):
    if kind == "theirs":
        PLAIN.to_zarr(tmp_path / "x.zarr", zarr_format=2)
    else:
        ls.save(PLAIN > 0, tmp_path / "x.zarr")
        (tmp_path / "x.zarr/rate/c/0/0").unlink()
    for failing in count():
        numbers = count()
        site.refuse = lambda path: next(numbers) == failing and status  # noqa: B023
        try:
            opened = ls.open(f"{site.url}/x.zarr").compute()
        except OSError as error:
            opened = error
        else:
            assert kind == "theirs"
            xr.testing.assert_identical(opened, PLAIN)
        if next(numbers) <= failing:
            break
    assert failing > 10
    assert kind == "theirs" or "c/0/0 is missing" in str(opened)
    assert kind != "theirs" or opened.identical(PLAIN)


@pytest.mark.parametrize("most_surveyed", [0, 100])
def test_an_edit_behind_the_server(most_surveyed, site, tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_files, "_MOST_SURVEYED", most_surveyed)
    ls.save(PLAIN, tmp_path / "x.zarr")
    before = ls.open(f"{site.url}/x.zarr")
    np.testing.assert_array_equal(before, X)
    zarr.open_array(tmp_path / "x.zarr/rate")[:] = -X.values
    with pytest.raises(OSError, match="after it was opened"):
        before.compute()
    np.testing.assert_array_equal(ls.open(f"{site.url}/x.zarr"), -X)


def test_a_server_that_does_not_answer_to_head(site, tmp_path):
    ls.save(PLAIN, tmp_path / "x.zarr")
    site.answers_head = False
    xr.testing.assert_identical(ls.open(f"{site.url}/x.zarr").compute(), PLAIN)


def held_until(n_waiting, chosen):
    """Answer the chosen requests only once so many of them are waiting at the same time."""
    together = threading.Barrier(n_waiting, timeout=20)

    def refuse(path):
        if chosen(path):
            together.wait()

    return refuse


def save_long_ago(x, path):
    """A store that is less than a second old takes more requests."""
    ls.save(x, path)
    for file in path.rglob("*"):
        os.utime(file, (10**9, 10**9))


def test_a_box_takes_one_round_trip(site, tmp_path):
    PLAIN.to_zarr(tmp_path / "x.zarr", encoding={"rate": {"chunks": (2, 2)}}, zarr_format=2)
    x = ls.open(f"{site.url}/x.zarr")
    site.requests.clear()
    site.refuse = held_until(6, lambda path: True)
    np.testing.assert_array_equal(x, X)
    assert sorted(site.requests) == [f"GET /x.zarr/rate/{i}.{j}" for i in "012" for j in "01"]


def test_shards_from_a_server_that_ignores_ranges(site, tmp_path):
    encoding = {"rate": {"chunks": (2, 2), "shards": (6, 4)}}
    PLAIN.to_zarr(tmp_path / "x.zarr", encoding=encoding, consolidated=False)
    stored = file_behind(ls.open(f"{site.url}/x.zarr").data)
    np.testing.assert_array_equal(stored.read(np.s_[2:6, 2:4]), X[2:, 2:])


def test_an_older_store_that_is_moved_behind_the_server(site, tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_files, "_MOST_SURVEYED", 0)
    save_long_ago(-PLAIN, tmp_path / "older.zarr")
    ls.save(PLAIN, tmp_path / "x.zarr")
    before = ls.open(f"{site.url}/x.zarr")
    shutil.rmtree(tmp_path / "x.zarr")
    (tmp_path / "older.zarr").rename(tmp_path / "x.zarr")
    with pytest.raises(OSError, match="after it was opened"):
        before.compute()


def test_opening_takes_five_round_trips(site, tmp_path):
    save_long_ago(ls.from_array(X.values, stimulus=np.arange(6)), tmp_path / "x.zarr")
    rounds = [
        ["GET zarr.json"],
        ["GET ", "GET response/zarr.json", "GET stimulus/zarr.json"],
        ["HEAD response/zarr.json", "HEAD response/c/0/0"],
        ["GET stimulus/c/0"],
        ["HEAD zarr.json"],
    ]
    barriers = [threading.Barrier(len(each), timeout=20) for each in rounds]
    in_turn = iter([barrier for barrier in barriers for _ in range(barrier.parties)])
    site.refuse = lambda path: next(in_turn).wait() and None
    ls.open(f"{site.url}/x.zarr")
    asked = (each.replace("/x.zarr/", "") for each in site.requests)
    assert [{*islice(asked, len(each))} for each in rounds] == list(map(set, rounds))
    assert not list(asked)


def test_the_stores_of_an_archive_are_opened_at_the_same_time(site, tmp_path):
    save_long_ago(PLAIN, tmp_path / "x.zarr")
    for number in range(40):
        (tmp_path / f"{number}.zarr").symlink_to("x.zarr")
    site.refuse = held_until(40, lambda path: path.endswith(".zarr/zarr.json"))
    assert ls.open([f"{site.url}/{number}.zarr" for number in range(40)]).sizes["neuron"] == 160


def test_a_server_with_another_clock(other_clock, site, tmp_path):
    PLAIN.to_zarr(tmp_path / "x.zarr", encoding={"rate": {"chunks": (1, 4)}}, zarr_format=2)
    asked = []
    site.refuse = asked.append
    before = ls.open(f"{site.url}/x.zarr")
    assert "/x.zarr/rate/0.0" not in asked
    np.testing.assert_array_equal(before, X)
    zarr.open_array(tmp_path / "x.zarr/rate")[0] = 0
    with pytest.raises(OSError, match="after it was opened"):
        before.compute()


@pytest.mark.parametrize("link", ["zip://x.zarr::{0}/all.zip", "zip://::{0}/one.zip"])
@pytest.mark.parametrize("writer", ["ours", 2, 3])
def test_a_store_in_a_zip_file(link, writer, tmp_path, client):
    store, x = tmp_path / "all/x.zarr", X if writer == "ours" else PLAIN
    if writer == "ours":
        ls.save(x, store)
    else:
        x.to_zarr(store, zarr_format=writer, consolidated=False)
    shutil.make_archive(tmp_path / "all", "zip", store.parent)
    shutil.make_archive(tmp_path / "one", "zip", store)
    opened = ls.open(link.format(tmp_path))
    for scheduler in ("threads", client):
        xr.testing.assert_identical(opened.compute(scheduler=scheduler), x)
