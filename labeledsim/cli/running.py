"""Where a command computes, and how it shows its progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

import distributed
from dask.diagnostics.progress import ProgressBar

_QUICK = 0.5
"""Seconds below which a computation gets no bar."""


@contextmanager
def running(scheduler: str | None) -> Iterator[None]:
    """Compute here or on a cluster. Progress goes to stderr, if that is a terminal."""
    watched = sys.stderr.isatty()
    if scheduler is None:
        with ProgressBar(_QUICK, out=sys.stderr) if watched else nullcontext():
            yield
        return
    connect: Callable[[str], distributed.Client] = _WatchedClient if watched else distributed.Client
    try:
        client = connect(scheduler)
    except (OSError, ValueError) as error:
        raise OSError(f"No Dask scheduler answers at --scheduler {scheduler}: {error}") from error
    with client:
        if not client.nthreads():  # Plans are made for the workers' memory.
            print(f"Waiting for a worker to join {scheduler}.", file=sys.stderr)
            client.wait_for_workers(1)
        yield


class _WatchedClient(distributed.Client):
    """Shows the progress of every computation, which Dask's local bar cannot see on a cluster."""

    def get(self, *graph: Any, **options: Any) -> Any:
        futures = super().get(*graph, **options | {"sync": False})  # type: ignore[no-untyped-call]
        with redirect_stdout(sys.stderr):
            distributed.progress(futures, notebook=False)
        return self.gather(futures)  # type: ignore[no-untyped-call]
