"""Where a command computes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import distributed

from labeledsim.cli.terminal import show


@contextmanager
def running(scheduler: str | None) -> Iterator[None]:
    """Compute here, or on the cluster whose scheduler has this address."""
    if scheduler is None:
        yield
        return
    try:
        client = distributed.Client(scheduler)
    except (OSError, ValueError) as error:
        raise OSError(f"No Dask scheduler answers at --scheduler {scheduler}: {error}") from error
    with client:
        if not client.nthreads():  # Plans are made for the workers' memory.
            show(f"Waiting for a worker to join {scheduler}.", sys.stderr)
            client.wait_for_workers(1)
        yield
