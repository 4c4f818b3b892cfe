"""How kernels are compiled. Numba is slow to load, so import this module only on first use."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a kernel that Python calls: serial and without the GIL, for Dask to spread."""
    try:
        return _jit(function, cache=True)
    except RuntimeError:  # No folder can hold the cache.
        return _jit(function)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call, and that is cached as part of them."""
    return _jit(function, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call, and that is too small to be worth a call."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True)


def _jit(function: Function, **options: Any) -> Function:
    jit = numba.jit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    return cast(Function, jit(function))
