"""Compute a Dask graph as one piece of ``Work``."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import dask
import dask.array as da
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import local_callbacks
from dask.core import flatten
from dask.system import CPU_COUNT

from labeledsim.kernels.steps import watcher
from labeledsim.progress.bar import Position
from labeledsim.progress.work import Work

Get = Callable[..., Any]
"""A Dask scheduler, called as ``get(graph, keys, **options)``."""


def with_bar(label: str, scheduler: str | None = None) -> Get:
    """Return Dask's current scheduler, or a named one, with a bar. Pass it as ``scheduler=``."""
    get: Any = get_scheduler(scheduler=scheduler, cls=da.Array)

    def compute(graph: Any, keys: Any, **options: Any) -> Any:
        if get is dask.threaded.get and not dask.config.get("pool", None):
            return on_threads(label, graph, keys, dask.config.get("num_workers", 0) or CPU_COUNT)
        from distributed import Client  # Slow to load.

        if isinstance(client := getattr(get, "__self__", None), Client):
            with _ClusterWork(label, client, keys):
                return get(graph, keys, **options)
        with Work(label) as work:
            return _counted(work, get, graph, keys, **options)

    return compute


def on_threads(label: str, graph: Any, keys: Any, threads: int) -> Any:
    """Compute on new threads, which no later call shares, so none can queue behind this one."""
    with Work(label) as work:
        pool = ThreadPoolExecutor(threads, "labeledsim", watcher.set, (work.drive,))
        try:
            return _counted(work, dask.threaded.get, graph, keys, pool=pool)
        finally:
            pool.shutdown(wait=False)


def _counted(work: Work, get: Get, graph: Any, keys: Any, **options: Any) -> Any:
    """Call a scheduler of this machine, and keep count of its tasks."""

    def count(_graph: object, state: dict[str, Any]) -> None:
        work.n_tasks = len(state["ready"]) + len(state["waiting"])

    def finish_one(*_: object) -> None:
        work.n_finished += 1

    # A registered callback would go to whichever thread computes next, so ours is passed by hand.
    ours = (None, count, None, finish_one, None)
    with local_callbacks() as registered:
        return get(graph, keys, callbacks=[*registered, ours], **options)


class _ClusterWork(Work):
    """Asks a cluster's scheduler how far it has come, whenever the bar is drawn."""

    def __init__(self, label: str, client: Any, keys: Any) -> None:
        from distributed.utils import key_split_group

        super().__init__(label)
        self._client, self._groups = client, set(map(key_split_group, flatten([keys])))

    def position(self) -> Position:
        # Defined here, so that it travels whole to a scheduler that lacks labeledsim.
        def count(names: set[str], dask_scheduler: Any) -> tuple[int, int]:
            groups: set[Any] = set()
            found = set(map(dask_scheduler.task_groups.get, names)) - {None}
            while found:
                groups |= found
                found = {needed for group in found for needed in group.dependencies} - groups
            ended = ("memory", "released", "forgotten")
            return sum(map(len, groups)), sum(g.states[state] for g in groups for state in ended)

        with suppress(OSError):  # The call itself reports a lost scheduler.
            self.n_tasks, self.n_finished = self._client.run_on_scheduler(count, self._groups)
        return super().position()
