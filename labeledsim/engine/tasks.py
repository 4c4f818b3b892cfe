"""What surrounds each task, and running a graph at once."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import dask
import dask.threaded
from dask.typing import Key

from labeledsim.engine.blas import blas_threads
from labeledsim.kernels.products.product import on_device


def run_task(
    device: str | None, threads: int | None, function: Callable[..., Any], *args: Any
) -> Any:
    """Call a function with its products on ``device``, and with so many ``threads`` for BLAS."""
    with blas_threads(threads) if threads else nullcontext():
        return on_device(device, function, *args) if device else function(*args)


def run_graph(tasks: Mapping[Key, Any], keys: Sequence[Key], threads: int) -> Any:
    """Compute some keys on this machine's threads, whatever scheduler Dask is set to use."""
    # A pool in Dask's settings may be of another size, or of processes, which share no arrays.
    pool = ThreadPoolExecutor(threads) if dask.config.get("pool", None) else None
    return dask.threaded.get(tasks, list(keys), num_workers=threads, pool=pool)
