"""BLAS is limited while tasks compete for the cores, and only then."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import permutations

import dask
import numpy as np
import pytest
from threadpoolctl import LibController, ThreadpoolController, threadpool_info, threadpool_limits

import labeledsim as ls
from labeledsim.engine import blas, graph
from labeledsim.engine.blas import blas_threads
from labeledsim.engine.graph import run_task
from tests.processes import in_fresh_process

pytestmark = pytest.mark.skipif(
    not ThreadpoolController().select(user_api="blas").info(),
    reason="this BLAS, like Apple's, has no limit on threads",
)


def threads():
    (count,) = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
    return count


def allow(count):
    """Start from several threads on any machine, with no thread in charge of the limit."""
    setter = threading.Thread(target=threadpool_limits, args=(count,))
    setter.start()
    setter.join()


def overlap_in_every_order(count):
    """Three tasks on living threads, as Dask's are, enter in turn and leave in any order."""
    workers = [ThreadPoolExecutor(1) for _ in range(3)]

    def seen_by(number):
        return workers[number].submit(count).result()

    before = count()
    assert before > 1
    for order in permutations(range(3)):
        tasks = {number: ExitStack() for number in range(3)}
        for number, task in tasks.items():
            workers[number].submit(task.enter_context, blas_threads(1)).result()
        for number in order:
            assert set(map(seen_by, tasks)) == {1}
            workers[number].submit(tasks.pop(number).close).result()
        assert [count(), *map(seen_by, range(3))] == [before] * 4


def real_limits():
    allow(3)
    overlap_in_every_order(threads)
    with pytest.raises(ZeroDivisionError), blas_threads(2):
        _ = threads() / 0
    assert threads() == 3
    with blas_threads(5):
        assert threads() == 3
    with threadpool_limits(2):  # The user can still set a limit, and it is kept.
        assert ThreadPoolExecutor(1).submit(threads_in_a_task).result() <= threads() == 2
    if sys.platform == "linux":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(threads_in_a_task).get(60) == 1


def threads_in_a_task():
    with blas_threads(1):
        return threads()


@pytest.mark.slow
def test_a_limit_for_the_process_is_lifted_whichever_task_leaves_last():
    in_fresh_process(real_limits)


class PerThreadLibrary(LibController):
    """Behaves as MKL does, and as OpenBLAS does on OpenMP."""

    user_api, internal_api, own = "blas", "per-thread", threading.local()

    def get_num_threads(self):
        return getattr(self.own, "count", 8)

    def set_num_threads(self, num_threads):
        self.own.count = num_threads

    def get_version(self):
        return None


def test_a_limit_for_each_thread_is_set_and_lifted_in_each(monkeypatch):
    controller = ThreadpoolController()
    library = PerThreadLibrary(filepath=controller.lib_controllers[0].filepath)
    controller.lib_controllers = [library]
    monkeypatch.setattr(blas, "_libraries", lambda: controller)
    overlap_in_every_order(library.get_num_threads)


def products_under_each_scheduler():
    allow(2)
    seen = set()

    def watched(device, limit, function, *args):
        return run_task(device, limit, lambda: (seen.add(threads()), function(*args))[1])

    graph.run_task = watched
    x = ls.from_array(np.random.default_rng(0).standard_normal((400, 20_000), "f4"))
    for scheduler, fewest in {"threads": 1, "sync": 2}.items():
        seen.clear()
        with dask.config.set(scheduler=scheduler, num_workers=2):
            x.chunk(neuron=5000).sim.cka().compute()
        assert (min(seen), threads()) == (fewest, 2), scheduler


@pytest.mark.slow
def test_rival_products_share_the_cores_and_a_lone_one_has_them_all():
    in_fresh_process(products_under_each_scheduler)
