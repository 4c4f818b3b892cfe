"""A task that nobody follows finds out for itself whether it is still wanted.

When a user computes a lazy result, none of our code is on the thread that Ctrl-C interrupts, and
Dask's local scheduler tells its running tasks nothing.
"""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from time import monotonic
from types import FrameType
from typing import Any, Self

import dask.local

from labeledsim.kernels.steps import watcher
from labeledsim.progress.work import Work

_FIRST_LOOK, _BETWEEN_LOOKS = 0.01, 0.25
"""Seconds. A short task never pays for a look."""


class TaskWork(Work):
    """One task. If it is a part of some other ``Work``, its steps are left to that."""

    def __init__(self) -> None:
        super().__init__("Computing")
        self._next_look = monotonic() + _FIRST_LOOK
        self._schedulers: set[FrameType] | None = None

    def __enter__(self) -> Self:
        self._before = watcher.set(watcher.get() or self.drive)
        return self

    def _check(self) -> None:
        if (now := monotonic()) < self._next_look:
            return
        self._next_look = now + _BETWEEN_LOOKS
        if worker := _cluster_worker():
            _stop_if_cancelled(worker)
        elif not any(_calls(dask.local.execute_task, sys._getframe())):
            self._show_bar()  # This is the caller's own thread, which Ctrl-C reaches by itself.
        elif threading.current_thread() is not threading.main_thread():
            # On a main thread, either Ctrl-C reaches us or the scheduler is in another process.
            self._stop_if_scheduler_has_left()

    def _stop_if_scheduler_has_left(self) -> None:
        """Our scheduler is among those that were running at every look, so one must remain."""
        running = {
            call
            for innermost in sys._current_frames().values()
            for call in _calls(dask.local.get_async, innermost)
        }
        self._schedulers = running if self._schedulers is None else running & self._schedulers
        if not self._schedulers:
            raise CancelledError("The computation that wanted this result has ended.")


def _calls(function: Any, frame: FrameType | None) -> Iterator[FrameType]:
    """Yield the calls of a function on the stack that ends in ``frame``."""
    while frame:
        if frame.f_code is function.__code__:
            yield frame
        frame = frame.f_back


def _cluster_worker() -> Any:
    from distributed import get_worker  # Slow to load.

    try:
        return get_worker()
    except ValueError:
        return None


def _stop_if_cancelled(worker: Any) -> None:
    from distributed import Reschedule

    task = worker.state.tasks.get(worker.active_threads.get(threading.get_ident()))
    if task and task.state == "cancelled":
        # An error would reach whoever asks for the same key again in the meantime.
        raise Reschedule
