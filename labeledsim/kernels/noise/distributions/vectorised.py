"""Arithmetic in float32 for loops that the compiler is to vectorise.

Samples are too short to vectorise along, so the innermost loops run over ``WIDTH`` alternatives,
such as the starts of a search. Their arrays are fields of one record, from which the compiler can
tell that they do not overlap. Such loops are about as quick as hand-written vector code.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from labeledsim.kernels.types import Floats

WIDTH = 8
LN2 = math.log(2)
ONE = np.float32(1)
"""A plain number would turn a formula into float64, which takes twice as long."""
_MANTISSA_BITS, _BIAS = 23, 127
_EXP2_SERIES = tuple(
    np.array([0.0013276472, 0.0096755413, 0.055507133, 0.24022120, 0.69314697, 1.0000001], "f4")
)
"""A least-squares fit to the relative error on [-1/2, 1/2]."""
_ARTANH_SERIES = tuple(np.float32(2 / power / LN2) for power in (7, 5, 3, 1))


def fused[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into its callers, and let it multiply and add in one instruction."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    jit = numba.jit(error_model="numpy", fastmath={"contract", "nnan", "nsz"}, **options)
    return cast(Function, jit(function))


@fused
def exp2(x: np.float32) -> np.float32:
    """Return 2ˣ to within 3e-7, for x up to 127. It stops falling at 2⁻⁶⁰, far from underflow."""
    x = max(x, np.float32(-60))
    whole = np.rint(x)
    return _power_of_two(np.int32(whole)) * _polynomial(_EXP2_SERIES, x - whole)


@fused
def log2(x: np.float32) -> np.float32:
    """Return the base-2 logarithm of a positive number, from the series of artanh."""
    bits = np.float32(x * np.float32(2**0.5)).view(np.int32)
    whole = np.int32((bits >> _MANTISSA_BITS) - _BIAS)
    t = (x - _power_of_two(whole)) / (x + _power_of_two(whole))
    return np.float32(whole) + t * _polynomial(_ARTANH_SERIES, t * t)


@fused
def argmax(values: Floats, count: int) -> int:
    """Return the first of the largest of ``count`` values. NumPy's takes far longer to compile."""
    best = 0
    for k in range(count):
        if values[k] > values[best]:
            best = k
    return best


@fused
def _power_of_two(whole: np.int32) -> np.float32:
    return np.int32((whole + _BIAS) << _MANTISSA_BITS).view(np.float32)


@fused
def _polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total
