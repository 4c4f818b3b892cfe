"""How kernels are compiled. Numba is slow to load, so import this module only on first use."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that Python calls: serial and without the GIL, for Dask to spread."""
    # Numba names its cache's files after the function, and checks only that function's own source
    # file. With this in the name, a change to anything that the kernel calls is seen too.
    function.__qualname__ += f".{_source_digest()}"
    kernel: Any = _jit(function)
    with suppress(RuntimeError):  # No folder can hold the cache.
        kernel._cache = _OptionalCache(function)  # What `cache=True` does, with Numba's own class.
    return cast(Function, kernel)


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, and that is cached as part of them."""
    return _jit(function, no_cpython_wrapper=True)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, and that is too small to be worth a call."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True)


def _jit[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    jit = numba.jit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    return cast(Function, jit(function))


@cache
def _source_digest() -> str:
    """Return a short name for the present text of all kernels."""
    files = sorted(Path(__file__).parent.rglob("[!.]*.py"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


class _OptionalCache(FunctionCache):
    """A cache that only saves time, so a full disk or another user's files stop nothing."""

    def load_overload(self, *args: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*args)
        return None

    def save_overload(self, *args: Any) -> None:
        with suppress(OSError):
            for file in Path(self.cache_path).glob("*.nb[ic]"):
                if _source_digest() not in file.name:  # It was compiled from other text.
                    file.unlink(missing_ok=True)
            super().save_overload(*args)
