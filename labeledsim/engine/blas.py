"""Share the cores among tasks that each call BLAS, and put its settings back afterwards.

Some builds of BLAS have one limit for the process (OpenBLAS, as NumPy's wheels bring it), and some
have one for each thread (MKL, and those on OpenMP). Both are set, so we need not know which it is.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders = 0
_process_limit = ExitStack()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Let BLAS use at most ``count`` threads. Tasks on other threads may do so at the same time."""
    with _lowered_for_process(count), _lowered(count):
        yield


@contextmanager
def _lowered_for_process(count: int) -> Iterator[None]:
    """The first task to enter has the limit set, and the last to leave has it lifted."""
    global _holders
    with _lock:
        if _holders == 0:
            _process_limit.enter_context(_lowered_by_keeper(count))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _process_limit.close()


@contextmanager
def _lowered_by_keeper(count: int) -> Iterator[None]:
    """Leave the limit to a thread of its own, since only the thread that set one can lift it."""
    lowered, finished = threading.Event(), threading.Event()

    def keep() -> None:
        try:
            with _lowered(count):
                lowered.set()
                finished.wait()
        finally:
            lowered.set()

    keeper = threading.Thread(target=keep, name="labeledsim-blas", daemon=True)
    keeper.start()
    try:
        lowered.wait()
        yield
    finally:
        finished.set()
        keeper.join()


@contextmanager
def _lowered(count: int) -> Iterator[None]:
    libraries = _libraries()
    with libraries.limit(limits=min([count, *(each["num_threads"] for each in libraries.info())])):
        yield


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
