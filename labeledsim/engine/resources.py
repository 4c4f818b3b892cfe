"""The memory and cores that a computation may use."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from threadpoolctl import ThreadpoolController

_SPILLS_AT = 0.7
_IDLE_WORKER = 300_000_000
"""The bytes of the interpreter, the libraries and Numba's kernels."""


@dataclass(frozen=True)
class Resources:
    """The bytes that one process may hold, and the tasks that it runs at once."""

    memory: int
    threads: int
    slots: int
    """The tasks that all processes together run at once."""


def cluster_client(*, lazy: bool) -> Any:
    """Return the client whose workers would compute a result, if there is one."""
    if not (lazy and dask.config.get("scheduler", None) == "dask.distributed"):
        return None
    from distributed import get_client  # Slow to load.

    return get_client()


def find_resources(memory: int | str | None, *, lazy: bool) -> Resources:
    """Take half of the smallest worker's memory, or of the machine's, unless told otherwise."""
    # Imported here because it is slow to load. It knows the limits of containers and batch jobs.
    from distributed.system import MEMORY_LIMIT

    threads = slots = dask.config.get("num_workers", 0) or CPU_COUNT
    room = MEMORY_LIMIT // 2
    client = cluster_client(lazy=lazy)
    if client and (workers := client.scheduler_info(n_workers=-1)["workers"].values()):
        room = _room_on_worker(min(worker["memory_limit"] or MEMORY_LIMIT for worker in workers))
        threads = max(worker["nthreads"] for worker in workers)
        slots = sum(worker["nthreads"] for worker in workers)
    return Resources(room if memory is None else _bytes(memory), threads, slots)


def _room_on_worker(limit: int) -> int:
    """Take less than half of a small worker, which would otherwise begin to spill."""
    return max(limit // 4, min(limit // 2, int(_SPILLS_AT * limit) - _IDLE_WORKER))


def _bytes(memory: object) -> int:
    rule = f"memory must be a positive number of bytes or a size such as '4GB'; got {memory!r}."
    if isinstance(memory, bool) or not isinstance(memory, str | Real):
        raise TypeError(rule)
    try:
        size = parse_bytes(memory if isinstance(memory, str) else float(memory))
    except (ValueError, OverflowError):
        raise ValueError(rule) from None
    if size <= 1:
        raise ValueError(rule)
    return size


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Lower BLAS's thread count. That is process-wide, so the last task to leave restores it."""
    global _holders
    with _lock:
        if _holders == 0:
            allowed = min([count, *(library["num_threads"] for library in _blas().info())])
            _limit.enter_context(_blas().limit(limits=allowed))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()
