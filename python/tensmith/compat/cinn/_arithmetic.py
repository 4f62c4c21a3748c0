"""NetBuilder's elementwise operations, reductions, sorting and products."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tensmith._convert import is_float
from tensmith.compat.cinn._formulas import (
    Integers,
    Operations,
    as_number,
    as_real,
    at_least_1d,
    axis_of,
    by_name,
    integers,
    require_one_type,
    reshape_exactly,
    widened,
)
from tensmith.tensor import Tensor, apply, apply_several
from tensmith.tensor.operation import require

Function: TypeAlias = Callable[..., Tensor]


def _node(name: str, **attributes: str) -> Function:
    return functools.partial(apply, name, **attributes)


def _working_in(convert: Function, function: Function | str) -> Function:
    """`function` on converted operands, with its result in the type that they had."""
    compute = _node(function) if isinstance(function, str) else function
    return lambda *xs: compute(*map(convert, xs)).astype(xs[0].dtype)


_on_numbers = functools.partial(_working_in, as_number)
_on_reals = functools.partial(_working_in, as_real)


def _on_truths(function: Function) -> Function:
    return lambda *xs: function(*(x.astype(bool) for x in xs))


def _rounding(name: str) -> Function:
    return lambda x: apply(name if is_float(x.dtype) else "Identity", x)


def _is_finite(x: Tensor) -> Tensor:
    return abs(as_real(x)) < math.inf


_UNARY: Operations = {
    **{
        name: _on_reals(name.capitalize())
        for names in (
            ["reciprocal", "sqrt", "exp", "log", "erf", "gelu", "sigmoid"],
            ["sin", "cos", "tan", "asin", "acos", "atan"],
            ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"],
        )
        for name in names
    },
    "rsqrt": _on_reals(lambda x: 1 / apply("Sqrt", x)),
    "cbrt": _on_reals("ai.tensmith:Cbrt"),
    "log2": _on_reals("ai.tensmith:Log2"),
    "log10": _on_reals("ai.tensmith:Log10"),
    "identity": _node("Identity"),
    "abs": _on_numbers("Abs"),
    "negative": _on_numbers("Neg"),
    "sign": _on_numbers("Sign"),
    "relu": _on_numbers("Relu"),
    "floor": _rounding("Floor"),
    "ceil": _rounding("Ceil"),
    "round": _rounding("ai.tensmith:RoundAway"),
    "trunc": _rounding("ai.tensmith:Trunc"),
    "is_nan": lambda x: apply("IsNaN", as_real(x)),
    "is_inf": lambda x: apply("IsInf", as_real(x)),
    "is_finite": _is_finite,
    "logical_not": _on_truths(operator.invert),
    "bitwise_not": operator.invert,
    "clz": _node("ai.tensmith:LeadingZeros"),
    "popc": _node("ai.tensmith:PopCount"),
}

_BINARY: Operations = {
    "add": _on_numbers("Add"),
    "elementwise_add": _on_numbers("Add"),
    "subtract": _on_numbers("Sub"),
    "multiply": _on_numbers("Mul"),
    "elementwise_mul": _on_numbers("Mul"),
    "divide": _on_numbers("Div"),
    "floor_divide": _on_numbers(operator.floordiv),
    "mod": _on_numbers("Mod"),
    "remainder": _on_numbers("Mod"),
    "pow": _on_numbers("Pow"),
    "atan2": _on_reals("ai.tensmith:Atan2"),
    "max": _node("Max"),
    "min": _node("Min"),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": _on_truths(operator.and_),
    "logical_or": _on_truths(operator.or_),
    "logical_xor": _on_truths(operator.xor),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": _node("ai.tensmith:Shift", direction="LEFT"),
    "right_shift": _node("ai.tensmith:Shift", direction="RIGHT"),
    "logical_right_shift": _node("ai.tensmith:Shift", direction="LOGICAL_RIGHT"),
}


def _unary(function: Function) -> Function:
    def operation(x: Tensor) -> Tensor:
        return function(x)

    return operation


def _line_up(x: Tensor, rank: int, axis: int) -> Tensor:
    """Pads `x` on the right, so that its first axis meets `axis` of an operand of higher rank."""
    spare = rank - x.ndim
    if axis == -1 or spare <= 0:
        return x
    require(0 <= axis <= spare, f"axis is {axis}; it must be between -1 and {spare}")
    return reshape_exactly(x, x.shape + [1] * (spare - axis))


def _binary(function: Function) -> Function:
    def operation(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
        require_one_type(x, y)
        return function(_line_up(x, y.ndim, axis), _line_up(y, x.ndim, axis))

    return operation


def select(condition: Tensor, true_value: Tensor, false_value: Tensor) -> Tensor:
    return apply("Where", condition, true_value, false_value)


def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    require_one_type(x, y)
    a, b = as_real(x), as_real(y)
    close = (abs(a - b) <= atol + rtol * abs(b)) & _is_finite(b) | (a == b)
    return close | (a != a) & (b != b) if equal_nan else close


def sum_(inputs: Sequence[Tensor]) -> Tensor:
    require(inputs, "there is nothing to sum")
    require_one_type(*inputs)
    return _on_numbers("Sum")(*inputs)


def scale(
    x: Tensor, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Tensor:
    """For an integer `x`, the two numbers are first truncated to its type."""
    wide = as_number(x)
    factor, term = (Tensor(np.float64(number)).astype(wide.dtype) for number in (scale, bias))
    return (wide * factor + term if bias_after_scale else (wide + term) * factor).astype(x.dtype)


def cast(x: Tensor, dtype: str) -> Tensor:
    return x.astype(dtype)


# ---- Reductions and sorting ----


def _reduction(name: str, *, on_truths: bool = False) -> Function:
    def operation(
        x: Tensor,
        axis: Integers = (),
        keepdim: bool = False,
        *,
        dim: Integers | None = None,
        keep_dim: bool = False,
    ) -> Tensor:
        x = at_least_1d(x.astype(bool) if on_truths else x)
        axes = integers(axis if dim is None else dim)
        y = apply(name, as_number(x), axes, keepdims=int(keepdim or keep_dim))
        return at_least_1d(y).astype(x.dtype)

    return operation


def _position_of_peak(name: str) -> Function:
    def operation(x: Tensor, axis: int, keep_dim: bool = False) -> Tensor:
        y = apply(name, at_least_1d(x), axis=axis, keepdims=int(keep_dim))
        return at_least_1d(y).astype(np.int32)

    return operation


def _sorted(x: Tensor, axis: int, is_ascend: bool) -> list[Tensor]:
    pair = apply_several(
        "ai.tensmith:Sort", 2, at_least_1d(x), axis=axis, descending=int(not is_ascend)
    )
    return [reshape_exactly(part, x.shape) for part in pair]


def sort(operand: Tensor, axis: int, is_ascend: bool = True) -> Tensor:
    return _sorted(operand, axis, is_ascend)[0]


def argsort(operand: Tensor, axis: int, is_ascend: bool = True) -> list[Tensor]:
    return [_sorted(operand, axis, is_ascend)[1].astype(np.int32)]


def top_k(x: Tensor, k: int, axis: int, largest: bool = True) -> list[Tensor]:
    """If `k` is more than there are, all of them."""
    if not x.ndim:
        return _sorted(x, axis, not largest)
    count = integers(min(k, x.shape[axis_of(axis, x.ndim)]))
    return apply_several("TopK", 2, x, count, axis=axis, largest=int(largest))


# ---- Matrices ----


def _transposed(x: Tensor) -> Tensor:
    return x.transpose([*range(x.ndim - 2), -1, -2]) if x.ndim > 1 else x


def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Tensor:
    require_one_type(x, y)
    a, b = _transposed(x) if transpose_x else x, _transposed(y) if transpose_y else y
    product = a @ b if alpha == 1 else as_real(widened(a) @ widened(b)) * alpha
    return at_least_1d(product).astype(x.dtype)


def mul(
    x: Tensor, y: Tensor, x_num_col_dims: int = 1, y_num_col_dims: int = 1, is_infer: bool = False
) -> Tensor:
    """The result has the axes of both operands that are not summed over."""
    a, b = apply("Flatten", x, axis=x_num_col_dims), apply("Flatten", y, axis=y_num_col_dims)
    columns = y.shape[:y_num_col_dims] if is_infer else y.shape[y_num_col_dims:]
    return reshape_exactly(matmul(a, b, transpose_y=is_infer), x.shape[:x_num_col_dims] + columns)


def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    return apply("ai.tensmith:Cholesky", x, upper=int(upper))


def triangular_solve(
    input1: Tensor,
    input2: Tensor,
    left_side: bool = True,
    upper: bool = False,
    transpose_a: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    return apply(
        "ai.tensmith:TriangularSolve",
        input1,
        input2,
        left_side=int(left_side),
        upper=int(upper),
        transpose_a=int(transpose_a),
        unit_diagonal=int(unit_diagonal),
    )


OPERATIONS: Operations = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_prod": _reduction("ReduceProd"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_all": _reduction("ReduceMin", on_truths=True),
    "reduce_any": _reduction("ReduceMax", on_truths=True),
    "argmax": _position_of_peak("ArgMax"),
    "argmin": _position_of_peak("ArgMin"),
    **by_name(select, isclose, sum_, scale, cast, sort, argsort, top_k),
    **by_name(matmul, mul, cholesky, triangular_solve),
}
