"""The work waits until the bar says what it should, so nothing here depends on speed."""

import io
import multiprocessing
import sys
import threading
import time
from contextlib import redirect_stderr
from datetime import UTC, datetime
from uuid import uuid4

import dask
import distributed
import numpy as np
import pytest
from dask.callbacks import Callback

import labeledsim as ls
from labeledsim.engine.graph import run_task
from labeledsim.kernels.steps import steps
from labeledsim.progress import Work, bar, on_threads, with_bar
from tests.processes import in_fresh_process
from tests.progress.test_stopping import PATIENCE, graph_of, patient_sum


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, *words):
        """Return once one drawing holds all the words."""
        for _ in range(100 * PATIENCE):
            if any(all(w in line for w in words) for line in self.getvalue().split("\r")):
                return
            time.sleep(0.01)
        raise AssertionError(f"No {words} in {self.getvalue()[-300:]!r}")


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(bar, "_DELAY", 0)
    monkeypatch.setattr(bar, "_REDRAW", 0.005)
    return Terminal()


def nested_loops(terminal, percent):
    for outer in steps(range(2), 2):
        for inner in steps(range(5), 5):
            time.sleep(0.005)
            if (outer, inner) == (1, 3):
                terminal.wait_for(f"Computing:  {percent}%", "step 4 of 5")


def test_one_task_on_the_calling_thread_moves_the_bar_and_erases_it(terminal):
    with redirect_stderr(terminal):
        run_task(None, None, nested_loops, terminal, 80)
    assert terminal.getvalue().split("\r")[-2].isspace()


@pytest.mark.parametrize(
    "compute",
    [
        lambda graph, keys: on_threads("Computing", graph, keys, 2),
        lambda graph, keys: with_bar("Computing")(graph, keys),
        lambda graph, keys: with_bar("Computing", "sync")(graph, keys),
    ],
)
def test_a_graph_counts_finished_tasks_and_the_steps_of_running_ones(terminal, compute):
    first = dask.delayed(int)()
    last = dask.delayed(run_task)(None, None, lambda _: nested_loops(terminal, 90), first)
    with redirect_stderr(terminal):
        compute(dict(last.dask), [last.key])


def test_a_cluster_reports_the_tasks_behind_a_result(terminal, client):
    name = uuid4().hex
    parts = [dask.delayed(abs)(number) for number in range(3)]
    last = dask.delayed(lambda parts: distributed.Event(name).wait(PATIENCE) and sum(parts))(parts)

    def release():
        try:
            terminal.wait_for("Saving:  75%")
        finally:
            distributed.Event(name, client).set()

    threading.Thread(target=release).start()
    with redirect_stderr(terminal):
        assert last.compute(scheduler=with_bar("Saving")) == 3
    assert "Saving:  75%" in terminal.getvalue()


def test_the_users_callbacks_run_and_ours_see_no_other_work():
    finished = []
    with Callback(posttask=lambda key, *_: finished.append(key)):
        graph, keys = graph_of(lambda: set(Callback.active))
        assert on_threads("Computing", graph, keys, 2) == (set(),)
    assert finished == keys


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_the_tasks_of_a_lazy_result_draw_nothing(terminal, scheduler):
    with redirect_stderr(terminal):
        dask.delayed(run_task)(None, None, patient_sum).compute(scheduler=scheduler)
    assert not terminal.getvalue()


def test_short_work_draws_nothing(terminal, monkeypatch):
    monkeypatch.setattr(bar, "_DELAY", PATIENCE)
    with redirect_stderr(terminal):
        assert on_threads("Computing", *graph_of(patient_sum), 2) == (6,)
    assert not terminal.getvalue()


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize(
    ("progress", "stream", "shown"),
    [
        ("auto", Terminal, True),
        ("auto", Notebook, True),
        ("auto", io.StringIO, False),
        (True, io.StringIO, True),
        (False, Terminal, False),
    ],
)
def test_where_a_bar_is_shown(progress, stream, shown):
    with redirect_stderr(stream()) as written, ls.set_options(progress=progress), Work("Reading"):
        Terminal.wait_for(written, "Reading") if shown else time.sleep(0.2)
    assert bool(written.getvalue()) == shown


def test_an_option_is_a_setting_or_a_context():
    with redirect_stderr(io.StringIO()):
        with ls.set_options(progress=False):
            ls.set_options(progress=True)
            assert bar.bar_is_wanted()
        assert not bar.bar_is_wanted()
    with pytest.raises(ValueError, match="progress must be 'auto', True or False; got 'off'"):
        ls.set_options(progress="off")


def test_a_process_without_stderr_has_no_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert on_threads("Computing", *graph_of(int), 2) == (0,)


def draw_one_bar():
    bar._DELAY, threads = 0, threading.enumerate()
    with redirect_stderr(Terminal()) as terminal, Work("Reading"):
        terminal.wait_for("Reading")
    assert threading.enumerate() == threads
    assert multiprocessing.get_start_method(allow_none=True) is None


@pytest.mark.slow
def test_a_bar_leaves_the_process_as_it_was():
    in_fresh_process(draw_one_bar)


@pytest.mark.parametrize("sized", [True, False])
def test_capture_counts_batches(terminal, tmp_path, sized):
    torch = pytest.importorskip("torch")
    model, batches = torch.nn.Sequential(torch.nn.Linear(3, 2)), torch.ones(7, 3).split(2)

    def forward(model, batch):
        model(batch)
        if len(batch) == 1:
            terminal.wait_for("Capturing", "step 4 of 4" if sized else "step 4")

    with redirect_stderr(terminal):
        given = batches if sized else (batch for batch in batches)
        x = ls.capture(model, given, tmp_path / "x.zarr", ["0"], forward=forward)
    assert x.shape == (7, 2)


def test_the_readers_of_spikes_count_units(terminal, tmp_path, monkeypatch):
    pynwb = pytest.importorskip("pynwb")
    trains, awaited = [[0.5], [0.1, 0.2]], []
    nwb = pynwb.NWBFile("An example", "example", datetime(2020, 1, 1, tzinfo=UTC))
    nwb.add_trial(start_time=0.0, stop_time=1.0)
    for train in trains:
        nwb.add_unit(spike_times=train)
    with pynwb.NWBHDF5IO(tmp_path / "x.nwb", "w") as file:
        file.write(nwb)
    monkeypatch.setattr(
        "labeledsim.kernels.spikes.count", lambda *_: terminal.wait_for(*awaited.pop(0))
    )
    for label in "Counting spikes", "Reading":
        awaited += [(f"{label}:   0%", "step 1 of 2"), (f"{label}:  50%", "step 2 of 2")]
    with redirect_stderr(terminal):
        ls.from_spikes(trains, np.array([0.0]), (0, 1))
        ls.from_nwb(tmp_path / "x.nwb")
    assert not awaited


@pytest.mark.parametrize("name", ["x.zarr", "x.nc"])
def test_saving_and_opening_show_a_bar(terminal, tmp_path, monkeypatch, name):
    def once_shown(label, value):
        terminal.wait_for(label)
        return value

    x = ls.from_array(np.ones((3, 4)))
    slow = x.chunk().data.map_blocks(lambda block: once_shown("Saving", block), meta=x.data)
    monkeypatch.setattr("labeledsim.io.stores.joined", lambda found, _: once_shown("Open", found))
    with redirect_stderr(terminal):
        ls.save(x.copy(data=slow), tmp_path / name)
        (opened,) = ls.open([tmp_path / name]).values()
    assert opened.identical(x)
