"""Share the cores among tasks that each call BLAS, and put its settings back afterwards.

Some builds of BLAS have one limit for the process (OpenBLAS, as NumPy's wheels bring it), and some
have one for each thread (MKL, and those on OpenMP). Both are set, so we need not know which it is.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
        keeper = _keeper(os.getpid())
        if _holders == 0:
            keeper.submit(_process_limit.enter_context, _lowered(count)).result()
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                keeper.submit(_process_limit.close).result()


@cache
def _keeper(process: int) -> ThreadPoolExecutor:
    """Return the thread that sets and lifts a process's limit. A forked process needs its own.

    The tasks cannot, since threadpoolctl lets only the thread that set a limit lift it.
    """
    return ThreadPoolExecutor(1, "labeledsim-blas")


@contextmanager
def _lowered(count: int) -> Iterator[None]:
    libraries = _libraries()
    with libraries.limit(limits=min([count, *(each["num_threads"] for each in libraries.info())])):
        yield


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
