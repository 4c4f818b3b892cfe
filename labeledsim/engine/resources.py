"""The memory and cores that a computation may use."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import dask
import dask.array as da
from dask.base import named_schedulers
from dask.local import get_sync
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

from labeledsim.borrowed import pool_size
from labeledsim.engine.cgroups import cgroup_limits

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
    if not lazy:
        return None
    from distributed import Client, get_client  # Slow to load.

    # Dask's own `get_scheduler` would refuse an asynchronous client.
    scheduler = _scheduler()
    if scheduler in (None, "distributed", "dask.distributed"):
        try:
            return get_client()
        except ValueError:
            return None
    owner = getattr(scheduler, "__self__", scheduler)  # It may be `client.get`.
    return owner if isinstance(owner, Client) else None


def find_resources(memory: int | str | None, *, lazy: bool) -> Resources:
    """Take half of the smallest worker's memory, or of the machine's, unless told otherwise."""
    if lazy:
        require_task_graphs()
    client = cluster_client(lazy=lazy)
    if client and (workers := client.scheduler_info(n_workers=-1)["workers"].values()):
        room = _room_on_worker(_smallest_limit(client, workers))
        threads = max(worker["nthreads"] for worker in workers)
        slots = sum(worker["nthreads"] for worker in workers)
    else:
        room = _machine_memory() // 2
        threads = slots = _dask_threads() if lazy else _own_threads()
    return Resources(room if memory is None else _bytes(memory), threads, slots)


class TooLittleMemoryError(MemoryError):
    needed: int


def too_little_memory(needed: int, memory: int, remedy: str) -> MemoryError:
    error = TooLittleMemoryError(
        f"This needs at least {format_bytes(needed)} of working memory, and memory is "
        f"{format_bytes(memory)}. Pass memory={needed} or more, or {remedy}."
    )
    error.needed = needed
    return error


def require_task_graphs() -> None:
    """Refuse Dask's experimental arrays, which cannot be built from tasks."""
    if da.array_expr_enabled():
        raise RuntimeError(
            "labeledsim cannot use Dask arrays while Dask's experimental 'array.query-planning' "
            "is on. Remove that setting (or the variable DASK_ARRAY__QUERY_PLANNING), and start "
            "Python again."
        )


def _scheduler() -> Any:
    """Return the scheduler that Dask is set to use: a function, an object or a cluster's name."""
    scheduler = dask.config.get("scheduler", None) or None
    if isinstance(scheduler, str):
        return named_schedulers.get(scheduler.lower(), scheduler.lower())
    return scheduler


def _dask_threads() -> int:
    """Return how many tasks Dask will run at once on this machine, whatever a job's quota."""
    scheduler = _scheduler()
    if scheduler is get_sync:
        return 1
    sizes = map(pool_size, (scheduler, dask.config.get("pool", None)))
    return int(next(filter(None, sizes), 0) or dask.config.get("num_workers", 0) or CPU_COUNT)


def _own_threads() -> int:
    return int(dask.config.get("num_workers", 0) or min(CPU_COUNT, cgroup_limits().cores))


def _machine_memory() -> int:
    from distributed.system import MEMORY_LIMIT  # Slow to load.

    return int(min(MEMORY_LIMIT, cgroup_limits().memory))


def _smallest_limit(client: Any, workers: Collection[Mapping[str, Any]]) -> int:
    from distributed import LocalCluster

    limit: int = min(worker["memory_limit"] or _machine_memory() for worker in workers)
    if isinstance(client.cluster, LocalCluster):
        # Its workers divide the whole machine among them, even inside a batch job.
        return int(min(limit, cgroup_limits().memory / len(workers)))
    return limit


def _room_on_worker(limit: int) -> int:
    """Take less than half of a small worker, which would otherwise begin to spill."""
    return max(limit // 4, min(limit // 2, int(_SPILLS_AT * limit) - _IDLE_WORKER))


def _bytes(memory: object) -> int:
    rule = f"memory must be a positive number of bytes or a size such as '4GB'; got {memory!r}."
    if isinstance(memory, bool) or not isinstance(memory, str | Real):
        raise TypeError(rule)
    try:
        size = parse_bytes(memory if isinstance(memory, str) else float(memory))
    except ValueError, OverflowError:
        raise ValueError(rule) from None
    if size <= 1:
        raise ValueError(rule)
    return size
