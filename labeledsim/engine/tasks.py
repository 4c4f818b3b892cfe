"""What surrounds each task, and running a graph at once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from dask.typing import Key

from labeledsim.engine.blas import blas_threads
from labeledsim.kernels.products.product import on_device
from labeledsim.progress import TaskWork, on_threads


def run_task(
    device: str | None, threads: int | None, function: Callable[..., Any], *args: Any
) -> Any:
    """Call a function with its products on ``device``, and with so many ``threads`` for BLAS."""
    with TaskWork(), blas_threads(threads) if threads else nullcontext():
        return on_device(device, function, *args) if device else function(*args)


def run_graph(tasks: Mapping[Key, Any], keys: Sequence[Key], threads: int) -> Any:
    """Compute some keys on this machine's threads, whatever scheduler Dask is set to use."""
    return on_threads("Computing", tasks, list(keys), threads)
