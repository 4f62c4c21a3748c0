"""New Tensors. The default type is looked up outside the operations, which may not read it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from tensmith._convert import DType, is_float
from tensmith.tensor import shapes
from tensmith.tensor.elementwise import cast, where
from tensmith.tensor.operation import Operand, apply, integers, is_tensor, operation, require
from tensmith.tensor.shapes import Shape, iota
from tensmith.tensor.types import BOOL, FLOAT64, INT64, or_default

if TYPE_CHECKING:
    from tensmith.tensor.tensor import Tensor


@operation("value")
def _full(shape: Shape, value: Any, dtype: DType) -> Tensor:
    return apply("Expand", shapes.reshape(cast(value.detach(), dtype), []), integers(shape))


def full(shape: Shape, fill_value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """Of the default type unless `fill_value` is a bool."""
    is_bool = dtype is None and isinstance(fill_value, bool)
    return _full(shape, fill_value, BOOL if is_bool else or_default(dtype))


def zeros(shape: Shape, dtype: DTypeLike | None = None) -> Tensor:
    return _full(shape, 0, or_default(dtype))


def ones(shape: Shape, dtype: DTypeLike | None = None) -> Tensor:
    return _full(shape, 1, or_default(dtype))


@operation("x", "fill_value")
def full_like(x: Tensor, fill_value: Any, dtype: DTypeLike | None = None) -> Tensor:
    return _full(x.shape, fill_value, x.dtype if dtype is None else or_default(dtype))


@operation("x")
def zeros_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    return full_like(x, 0, dtype)


@operation("x")
def ones_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    return full_like(x, 1, dtype)


def _scalars(dtype: DType, *numbers: Tensor) -> list[Tensor]:
    return [shapes.reshape(cast(number.detach(), dtype), []) for number in numbers]


@operation("start", "end", "step")
def _arange(start: Any, end: Any, step: Any, dtype: DType | None, default: DType) -> Tensor:
    is_real = any(is_float(number.dtype) for number in (start, end, step))
    numbers = apply("Range", *_scalars(FLOAT64 if is_real else INT64, start, end, step))
    return cast(numbers, dtype if dtype is not None else default if is_real else INT64)


def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """As range(). It is int64, or of the default type if any of the numbers is a float."""
    if end is None:
        start, end = 0, start
    require(is_tensor(step) or step != 0, "step cannot be zero")
    return _arange(start, end, step, None if dtype is None else or_default(dtype), or_default(None))


@operation("start", "stop")
def _linspace(start: Any, stop: Any, count: Any, dtype: DType) -> Tensor:
    start, stop = _scalars(FLOAT64, start, stop)
    steps, last = cast(iota(count), FLOAT64), cast(count - 1, FLOAT64).clip(1)
    return cast(where(steps == last, stop, start + steps * ((stop - start) / last)), dtype)


def linspace(
    start: Operand, stop: Operand, num: int | Tensor, dtype: DTypeLike | None = None
) -> Tensor:
    """`num` evenly spaced numbers, with both ends."""
    return _linspace(start, stop, num, or_default(dtype))


@operation()
def _eye(rows: int, columns: int, dtype: DType) -> Tensor:
    return cast(shapes.unsqueeze(iota(rows), 1) == iota(columns), dtype)


def eye(num_rows: int, num_columns: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    return _eye(num_rows, num_rows if num_columns is None else num_columns, or_default(dtype))
