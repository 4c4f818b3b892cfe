"""Work that nobody waits for stops. The loops are endless in effect, so steps tell, not seconds."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from uuid import uuid4

import dask
import distributed
import pytest
from dask.task_spec import Task

from labeledsim.engine.graph import run_task
from labeledsim.kernels.steps import steps
from labeledsim.progress import on_threads, with_bar
from tests.processes import in_fresh_process

PATIENCE = 60
LONG = 20_000


class Loop:
    """A task of many steps, which notes how many it took."""

    def __init__(self):
        self.done, self.under_way, self.ended = 0, threading.Event(), threading.Event()

    def __call__(self):
        try:
            for _ in steps(range(LONG), LONG):
                time.sleep(0.001)
                self.done += 1
                if self.done == 30:
                    self.under_way.set()
        finally:
            self.ended.set()

    def was_cut_short(self):
        return self.ended.wait(PATIENCE) and self.done < LONG


def graph_of(*functions):
    keys = [f"task-{uuid4().hex}" for _ in functions]
    tasks = (Task(key, run_task, None, None, f) for key, f in zip(keys, functions, strict=True))
    return dict(zip(keys, tasks, strict=True)), keys


def on_an_executor(graph, keys):
    with ThreadPoolExecutor(2) as pool:
        return dask.base.get_scheduler(scheduler=pool)(graph, keys)


WAYS = {
    "at once": partial(on_threads, "Computing", threads=2),
    "lazy": dask.threaded.get,
    "lazy, on an executor": on_an_executor,
    "with a bar": lambda graph, keys: with_bar("Saving")(graph, keys),
}


def interrupt_each_way():
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def press_ctrl_c(loops):
        assert all(loop.under_way.wait(PATIENCE) for loop in loops)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    for name, compute in WAYS.items():
        loops = Loop(), Loop()
        threading.Thread(target=press_ctrl_c, args=(loops,)).start()
        with dask.config.set(num_workers=2):
            with pytest.raises(KeyboardInterrupt):
                compute(*graph_of(*loops))
            # The next call begins at once, and lasts until the abandoned tasks have ended.
            assert all(compute(*graph_of(*(loop.was_cut_short for loop in loops)))), name


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_the_running_tasks():
    in_fresh_process(interrupt_each_way)


@pytest.mark.parametrize("way", WAYS)
def test_an_error_stops_the_other_tasks(way):
    loop = Loop()
    with pytest.raises(ZeroDivisionError):
        WAYS[way](*graph_of(loop, lambda: loop.under_way.wait(PATIENCE) / 0))
    assert loop.was_cut_short()


@pytest.mark.parametrize(("way", "most"), [("at once", 0), ("lazy", LONG - 1)])
def test_a_loop_that_begins_after_the_call_has_failed_stops_too(way, most):
    loop, began, failed = Loop(), threading.Event(), threading.Event()

    def late():
        began.set(), failed.wait(PATIENCE), loop()

    with pytest.raises(ZeroDivisionError):
        WAYS[way](*graph_of(late, lambda: began.wait(PATIENCE) / 0))
    failed.set()
    assert loop.was_cut_short()
    assert loop.done <= most


def patient_sum(under_way=None, go_on=None):
    """Take steps that are slow enough for the task to ask whether it is still wanted."""
    total = 0
    for number in steps(range(4), 4):
        total += number
        time.sleep(0.1)
        if under_way and number == 1:
            under_way.set(), go_on.wait(PATIENCE), time.sleep(0.3)
    return total


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["threads", "sync", "processes", "cluster"])
def test_wanted_work_is_never_stopped(scheduler, request):
    scheduler = request.getfixturevalue("client") if scheduler == "cluster" else scheduler
    assert dask.delayed(run_task)(None, None, patient_sum).compute(scheduler=scheduler) == 6


def test_a_task_on_a_plain_thread_is_never_stopped():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run_task, None, None, patient_sum).result() == 6


@pytest.mark.parametrize("way", ["at once", "lazy"])
def test_a_failure_leaves_the_work_of_other_threads_alone(way):
    under_way, failed = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(WAYS[way], *graph_of(lambda: patient_sum(under_way, failed)))
        with pytest.raises(ZeroDivisionError):
            WAYS[way](*graph_of(lambda: under_way.wait(PATIENCE) / 0))
        failed.set()
        assert other.result() == (6,)


def report_steps(name):
    queue, loop = distributed.Queue(name), Loop()
    queue.put("begun")
    try:
        loop()
    finally:
        queue.put(loop.done)


def test_a_cancelled_task_stops_on_a_cluster(client):
    queue = distributed.Queue(uuid4().hex)
    future = client.submit(run_task, None, None, report_steps, queue.name)
    assert queue.get(PATIENCE) == "begun"
    future.cancel()
    assert queue.get(PATIENCE) < LONG
