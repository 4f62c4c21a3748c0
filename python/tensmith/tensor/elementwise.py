"""Arithmetic, comparisons, logic and maths functions, one element at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensmith._convert import is_float
from tensmith.tensor import types
from tensmith.tensor.operation import Operand, active, apply, constant, lift, operation, require
from tensmith.tensor.types import BOOL, FLOAT32, FLOAT64, INT64, as_dtype

if TYPE_CHECKING:
    from tensmith.tensor.tensor import Tensor

Unary: TypeAlias = "Callable[[Operand], Tensor]"
Binary: TypeAlias = "Callable[[Operand, Operand], Tensor]"

# ---- Types ----


@operation("x")
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    dtype = as_dtype(dtype)
    if x._number is not None:
        return constant(x._number, dtype)
    if x.dtype == dtype and not x._is_number:
        return x._alias()
    return apply("Cast", x, to=types.type_number(dtype))


def promote(*operands: Operand) -> list[Tensor]:
    """A body's operands, in their common type. Numbers alone are as a Tensor would make them."""
    tensors = [lift(x) for x in operands]
    if len({x.dtype for x in tensors}) == 1 and not any(x._is_number for x in tensors):
        return tensors

    def join(a: types.Operand, b: types.Operand) -> types.Operand:
        dtype = types.common_dtype(a, b)
        return types.Operand(dtype, a.has_axes or b.has_axes, a.is_number and b.is_number)

    kinds = (types.Operand(x.dtype, x.ndim > 0, x._is_number) for x in tensors)
    common = functools.reduce(join, kinds)
    dtype = FLOAT32 if common.is_number and common.dtype == FLOAT64 else common.dtype
    return [cast(x, dtype) for x in tensors]


def as_float(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) and not x._is_number else cast(x, FLOAT32)


def widened(x: Tensor) -> Tensor:
    """`x` in the type to work in, so that a formula on 16-bit floats rounds only once."""
    return x if x.dtype == FLOAT64 and not x._is_number else cast(x, FLOAT32)


# ---- Two operands ----


def _named(name: str, body: Callable[..., Tensor], *operands: str) -> Any:
    body.__name__ = body.__qualname__ = name
    return operation(*operands)(body)


def _combine(compute: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    """Two numbers, such as extents that are chosen at run time, give a number, as in Python."""
    if not (x._is_number and y._is_number):
        return compute(*promote(x, y))
    dtype = max(INT64, x.dtype, y.dtype, key=types.kind)
    return active().number(active().name_of(compute(cast(x, dtype), cast(y, dtype))))


def _arithmetic(name: str, operator: str, on_bools: str | None = None, **attributes: Any) -> Binary:
    def compute(x: Tensor, y: Tensor) -> Tensor:
        if x.dtype != BOOL:
            return apply(operator, x, y, **attributes)
        require(on_bools, f"{name}() cannot take bools; convert them with astype()")
        return apply(str(on_bools), x, y)

    made: Binary = _named(name, lambda x, y: _combine(compute, x, y), "x", "y")
    return made


add = _arithmetic("add", "Add", "Or")
subtract = _arithmetic("subtract", "Sub")
multiply = _arithmetic("multiply", "Mul", "And")
floor_divide = _arithmetic("floor_divide", "ai.tensmith:FloorDiv")
remainder = _arithmetic("remainder", "Mod")
maximum = _arithmetic("maximum", "Max", "Or")
minimum = _arithmetic("minimum", "Min", "And")
bitwise_and = _arithmetic("bitwise_and", "BitwiseAnd", "And")
bitwise_or = _arithmetic("bitwise_or", "BitwiseOr", "Or")
bitwise_xor = _arithmetic("bitwise_xor", "BitwiseXor", "Xor")
bitwise_left_shift = _arithmetic("bitwise_left_shift", "ai.tensmith:Shift", direction="LEFT")
bitwise_right_shift = _arithmetic("bitwise_right_shift", "ai.tensmith:Shift", direction="RIGHT")


@operation("x", "y")
def divide(x: Any, y: Any) -> Tensor:
    """Integers divide as float32."""
    if x._is_number and y._is_number:
        return active().number(active().name_of(apply("Div", cast(x, FLOAT64), cast(y, FLOAT64))))
    if not is_float(x.dtype) and not is_float(y.dtype):
        return apply("Div", as_float(x), as_float(y))
    return apply("Div", *promote(x, y))


@operation("x")
def pow(x: Any, y: Any) -> Tensor:
    """A number `y` chooses the plan, so that a square is a product."""
    return _power(x, y)


@operation("x", "y")
def _power(x: Any, y: Any) -> Tensor:
    return _combine(functools.partial(apply, "Pow"), x, y)


@operation("x", "y")
def atan2(x: Any, y: Any) -> Tensor:
    return apply("ai.tensmith:Atan2", *map(as_float, promote(x, y)))


@operation("x", "y")
def fmax(x: Any, y: Any) -> Tensor:
    """As maximum(), but a NaN loses."""
    return where(isnan(x), y, where(isnan(y), x, maximum(x, y)))


@operation("x", "y")
def fmin(x: Any, y: Any) -> Tensor:
    return where(isnan(x), y, where(isnan(y), x, minimum(x, y)))


@operation("x", "y")
def logaddexp(x: Any, y: Any) -> Tensor:
    x, y = map(as_float, promote(x, y))
    finite = maximum(x, y) + log1p(exp(-abs(x - y)))
    return where(isinf(x) & (x == y), x, finite)


def _comparable(x: Tensor, number: Tensor) -> tuple[Tensor, Tensor]:
    """A tensor and a number, which may not fit its type, as a pair that is ordered as they are."""
    if x._is_number and FLOAT64 in (x.dtype, number.dtype):
        return cast(x, FLOAT64), cast(number, FLOAT64)
    if number.dtype != INT64 or x.dtype.kind not in "iu":
        return x, number
    if x.dtype != np.uint64:
        return cast(x, INT64), cast(number, INT64)
    return where(number < 0, 1, x), cast(maximum(number, 0), x.dtype)


def _comparison(name: str, operator: str, negated: bool = False) -> Binary:
    def compare(x: Tensor, y: Tensor) -> Tensor:
        if y._is_number:
            x, y = _comparable(x, y)
        elif x._is_number:
            y, x = _comparable(y, x)
        x, y = (cast(z, np.uint8) if z.dtype == BOOL else z for z in promote(x, y))
        return apply("Not", apply(operator, x, y)) if negated else apply(operator, x, y)

    made: Binary = _named(name, compare, "x", "y")
    return made


equal = _comparison("equal", "Equal")
not_equal = _comparison("not_equal", "Equal", negated=True)
less_than = _comparison("less_than", "Less")
less_equal = _comparison("less_equal", "LessOrEqual")
greater_than = _comparison("greater_than", "Greater")
greater_equal = _comparison("greater_equal", "GreaterOrEqual")


def _logical(name: str, operator: str) -> Binary:
    made: Binary = _named(
        name, lambda x, y: apply(operator, cast(x, BOOL), cast(y, BOOL)), "x", "y"
    )
    return made


logical_and = _logical("logical_and", "And")
logical_or = _logical("logical_or", "Or")
logical_xor = _logical("logical_xor", "Xor")

# ---- One operand ----


def _unary(name: str, body: Callable[[Any], Any]) -> Unary:
    made: Unary = _named(name, body, "x")
    return made


def _real(name: str, operator: str | None = None) -> Unary:
    """A function that takes integers as float32."""
    return _unary(name, lambda x: apply(operator or name.capitalize(), as_float(x)))


def _rounding(name: str, operator: str) -> Unary:
    return _unary(name, lambda x: apply(operator, x) if is_float(x.dtype) else x._alias())


def _test(name: str, body: Callable[[Any], Any]) -> Unary:
    return _unary(name, lambda x: body(x if is_float(x.dtype) else cast(x, FLOAT32)))


exp, expm1, log, log1p, sqrt = map(_real, ["exp", "expm1", "log", "log1p", "sqrt"])
sin, cos, tan, sinh, cosh, tanh = map(_real, ["sin", "cos", "tan", "sinh", "cosh", "tanh"])
asin, acos, atan = map(_real, ["asin", "acos", "atan"])
asinh, acosh, atanh = map(_real, ["asinh", "acosh", "atanh"])
erf, sigmoid, reciprocal = map(_real, ["erf", "sigmoid", "reciprocal"])
log2, log10 = _real("log2", "ai.tensmith:Log2"), _real("log10", "ai.tensmith:Log10")
floor, ceil = _rounding("floor", "Floor"), _rounding("ceil", "Ceil")
round = _rounding("round", "ai.tensmith:RoundAway")  # Halves go away from zero.
trunc = _rounding("trunc", "ai.tensmith:Trunc")
neg = _unary("neg", lambda x: x * -1 if x._is_number else apply("Neg", x))
abs = _unary("abs", lambda x: x._alias() if x.dtype.kind in "bu" else apply("Abs", x))
sign = _unary("sign", lambda x: apply("Sign", x))
square = _unary("square", lambda x: x * x)
rsqrt = _unary("rsqrt", lambda x: cast(reciprocal(sqrt(widened(x))), as_float(x).dtype))
frac = _unary("frac", lambda x: x - trunc(x))
deg2rad = _unary("deg2rad", lambda x: x * (math.pi / 180))
rad2deg = _unary("rad2deg", lambda x: x * (180 / math.pi))
logical_not = _unary("logical_not", lambda x: apply("Not", cast(x, BOOL)))
bitwise_not = _unary("bitwise_not", lambda x: apply("Not" if x.dtype == BOOL else "BitwiseNot", x))
isnan = _test("isnan", lambda x: apply("IsNaN", x))
isinf = _test("isinf", lambda x: apply("IsInf", x))
isfinite = _test("isfinite", lambda x: less_than(abs(x), math.inf))

# ---- Three or more ----


@operation("condition", "x", "y")
def where(condition: Any, x: Any, y: Any) -> Tensor:
    return apply("Where", cast(condition, BOOL), *promote(x, y))


@operation("x", "mask", "value")
def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    return where(mask, cast(value, x.dtype), x)


@operation("x", "min", "max")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Has the type of `x`. An element that equals a bound keeps its gradient."""
    y = x._alias()
    if min is not None:
        y = where(y < min, cast(min, x.dtype), y)
    if max is not None:
        y = where(y > max, cast(max, x.dtype), y)
    return y


@operation("x", "scale", "bias")
def scale(x: Tensor, scale: Any = 1.0, bias: Any = 0.0, bias_after_scale: bool = True) -> Tensor:
    """Has the type of `x`."""
    factor, term = cast(scale, x.dtype), cast(bias, x.dtype)
    return x * factor + term if bias_after_scale else (x + term) * factor


@operation("x", "y", "weight")
def lerp(x: Tensor, y: Any, weight: Any) -> Tensor:
    return x + (y - x) * weight  # type: ignore[no-any-return]


@operation("x")
def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """An infinity becomes the largest finite number of its sign, unless another is given."""
    if not is_float(x.dtype):
        return x._alias()
    import ml_dtypes

    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    y = where(x == math.inf, largest if posinf is None else posinf, x)
    y = where(x == -math.inf, -largest if neginf is None else neginf, y)
    return where(isnan(x), nan, y)


@operation("x", "y", "rtol", "atol")
def isclose(x: Any, y: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    x, y = (cast(z, FLOAT64) for z in promote(x, y))
    close: Tensor = (x == y) | ((abs(x - y) <= abs(y) * rtol + atol) & isfinite(y))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@operation()
def add_n(inputs: Sequence[Tensor] | Tensor) -> Tensor:
    return functools.reduce(add, inputs)._alias() if isinstance(inputs, list) else lift(inputs)
