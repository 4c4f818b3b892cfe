"""A Numba type for eight float32 numbers that are worked on at once, in one SIMD register.

Samples are too short for the compiler to vectorise along them, so kernels put their alternatives,
such as the starts of a search, in the lanes. Formulas then read as if for one number. Plain numbers
are spread over all lanes, and a comparison gives 1 or 0 in each.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from labeledsim.kernels.compiling import inlined

Lanes: TypeAlias = Any
WIDTH = 8
LN2 = 0.6931471805599453

_FLOATS, _INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
_MANTISSA_BITS, _BIAS = 23, 127


class _LanesType(types.Type):
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Integer | types.Float) else None


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


@lower_cast(types.Number, _LanesType)
def _spread(context: Any, builder: Any, kind: Any, _: Any, value: Any) -> Any:
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(None), number, _INTS.element(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _primitive(arity: int, emit: Callable[..., Any], *functions: Any) -> Any:
    """Teach Numba that ``functions`` of lanes are the code that ``emit`` builds."""
    signature = _LANES(*[_LANES] * arity)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    def typer(a: Any, b: Any = None, c: Any = None) -> Any:
        return signature if _LANES in (a, b, c) else None

    functions = functions or (lambda: None,)
    for function in functions:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, *signature.args)(generate)
    return functions[0]


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _choose(builder: Any, sign: str, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return builder.select(builder.fcmp_ordered(sign, a, b), yes, no)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any) -> Any:
        kind, full_name = ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.{name}.v{WIDTH}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [a])

    return emit


def _emit_power_of_two(builder: Any, whole: Any) -> Any:
    biased = builder.add(builder.fptosi(whole, _INTS), _INTS(_BIAS))
    return builder.bitcast(builder.shl(biased, _INTS(_MANTISSA_BITS)), _FLOATS)


def _emit_exponent(builder: Any, positive: Any) -> Any:
    biased = builder.lshr(builder.bitcast(positive, _INTS), _INTS(_MANTISSA_BITS))
    return builder.sitofp(builder.sub(biased, _INTS(_BIAS)), _FLOATS)


_primitive(2, _arithmetic("fadd"), operator.add, operator.iadd)
_primitive(2, _arithmetic("fsub"), operator.sub, operator.isub)
_primitive(2, _arithmetic("fmul"), operator.mul, operator.imul)
_primitive(2, _arithmetic("fdiv"), operator.truediv)
_primitive(2, lambda ir, a, b: _choose(ir, ">", a, b, _FLOATS(1.0), _FLOATS(0.0)), operator.gt)
_primitive(1, _llvm("fabs"), abs)
maximum = _primitive(2, lambda ir, a, b: _choose(ir, ">", a, b, a, b))
minimum = _primitive(2, lambda ir, a, b: _choose(ir, "<", a, b, a, b))
where = _primitive(3, lambda ir, mask, a, b: _choose(ir, ">", mask, _FLOATS(0.0), a, b))
_nearest_integer = _primitive(1, _llvm("rint"))
_power_of_two = _primitive(1, _emit_power_of_two)
_exponent = _primitive(1, _emit_exponent)


@intrinsic
def spread(context: Any, number: Any) -> Any:
    """Return the same number in every lane."""
    return _LANES(_LANES), lambda context, builder, signature, arguments: arguments[0]


@intrinsic
def lane(context: Any, lanes: Any, index: Any) -> Any:
    """Return the number in one lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.extract_element(*arguments), ir.DoubleType())

    return types.float64(_LANES, types.intp), generate


@intrinsic
def with_lane(context: Any, lanes: Any, index: Any, number: Any) -> Any:
    """Return the lanes with one of them replaced."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, index, number = arguments
        return builder.insert_element(lanes, number, index)

    return _LANES(_LANES, types.intp, types.float32), generate


@inlined
def highest(lanes: Lanes) -> tuple[int, float]:
    """Return the first lane with the largest number, and that number."""
    at, top = 0, lane(lanes, 0)
    for index in range(1, WIDTH):
        if lane(lanes, index) > top:
            at, top = index, lane(lanes, index)
    return at, top


@inlined
def exp2(x: Lanes) -> Lanes:
    """Return 2ˣ to within 3e-7, for x up to 127. It stops falling at 2⁻⁶⁰, far from underflow."""
    x = maximum(x, -60.0)
    whole = _nearest_integer(x)
    f = x - whole
    # A least-squares fit to the relative error on [-1/2, 1/2].
    high = 0.055507133 + f * (0.0096755413 + f * 0.0013276472)
    return _power_of_two(whole) * (1.0000001 + f * (0.69314697 + f * (0.24022120 + f * high)))


@inlined
def log2(x: Lanes) -> Lanes:
    """Return the base-2 logarithm of a positive number, from the series of artanh."""
    whole = _exponent(x * 2**0.5)
    power = _power_of_two(whole)
    t = (x - power) / (x + power)
    s = t * t
    return whole + t * (2 / LN2 + s * (2 / 3 / LN2 + s * (2 / 5 / LN2 + s * (2 / 7 / LN2))))
