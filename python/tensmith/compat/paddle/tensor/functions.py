"""The functions of paddle.tensor whose names or arguments are not tensmith's own."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensmith import tensor as own
from tensmith.tensor import Operand, Tensor, apply
from tensmith.tensor.operation import axis_of, operation, require
from tensmith.tensor.shapes import Shape

# fmt: off
__all__ = [
    "arange", "assign", "broadcast_shape", "dist", "eye", "fill_constant", "full", "heaviside",
    "hstack", "hypot", "increment", "index_sample", "is_complex", "is_empty", "is_floating_point",
    "is_integer", "linspace", "logit", "ones", "scatter_nd", "shape", "slice", "strided_slice",
    "take", "to_tensor", "tolist", "unstack", "vstack", "where", "zeros",
]
# fmt: on

Type: TypeAlias = DTypeLike | None
Name: TypeAlias = str | None

# ---- Creation ----


def to_tensor(
    data: Operand, dtype: Type = None, place: object = None, stop_gradient: bool = True
) -> Tensor:
    """A copy of `data`, on the CPU."""
    return Tensor(data, dtype, stop_gradient)


def zeros(shape: Shape, dtype: Type = None, name: Name = None) -> Tensor:
    return own.zeros(shape, dtype)


def ones(shape: Shape, dtype: Type = None, name: Name = None) -> Tensor:
    return own.ones(shape, dtype)


def full(shape: Shape, fill_value: Operand, dtype: Type = None, name: Name = None) -> Tensor:
    return own.full(shape, fill_value, dtype)


def fill_constant(
    shape: Shape,
    dtype: DTypeLike,
    value: Operand,
    force_cpu: bool = False,
    out: Tensor | None = None,
    name: Name = None,
) -> Tensor:
    result = own.full(shape, value, dtype)
    return result if out is None else out._become(result)


def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    dtype: Type = None,
    name: Name = None,
) -> Tensor:
    return own.arange(start, end, step, dtype)


def linspace(
    start: Operand, stop: Operand, num: int, dtype: Type = None, name: Name = None
) -> Tensor:
    return own.linspace(start, stop, num, dtype)


def eye(
    num_rows: int, num_columns: int | None = None, dtype: Type = None, name: Name = None
) -> Tensor:
    return own.eye(num_rows, num_columns, dtype)


def assign(x: Operand, output: Tensor | None = None) -> Tensor:
    """A copy of `x`, through which gradients flow. `output` becomes that copy."""
    result = own.clone(x) if isinstance(x, Tensor) else Tensor(x)
    return result if output is None else output._become(result)


# ---- Questions ----


@operation("input")
def shape(input: Tensor) -> Tensor:
    return apply("Shape", input)


@operation("x")
def is_empty(x: Tensor) -> Tensor:
    return own.numel(x) == 0


def is_floating_point(x: Tensor) -> bool:
    return x.is_floating_point()


def is_integer(x: Tensor) -> bool:
    return x.is_integer()


def is_complex(x: Tensor) -> bool:
    return x.is_complex()


def tolist(x: Tensor) -> Any:
    return x.tolist()


def broadcast_shape(x_shape: list[int], y_shape: list[int]) -> list[int]:
    return list(np.broadcast_shapes(x_shape, y_shape))


# ---- Selection and movement ----


@operation("condition", "x", "y")
def where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    """With the condition alone, it is nonzero()."""
    require((x is None) == (y is None), "give both x and y, or neither")
    return own.nonzero(condition, as_tuple=True) if x is None else own.where(condition, x, y)


@operation("x")
def strided_slice(x: Tensor, axes: list[int], starts: Any, ends: Any, strides: Any) -> Tensor:
    index = [np.s_[:]] * x.ndim
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        index[axis_of(axis, x.ndim)] = np.s_[start:end:stride]
    return x[tuple(index)]


@operation("input")
def slice(input: Tensor, axes: list[int], starts: Any, ends: Any) -> Tensor:
    return strided_slice(input, axes, starts, ends, [1] * len(axes))


@operation("x", "index")
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return own.take_along_axis(x, index, 1)


@operation("x", "index")
def take(x: Tensor, index: Tensor) -> Tensor:
    return own.index_select(x.flatten(), index)


@operation("index", "updates")
def scatter_nd(index: Tensor, updates: Tensor, shape: Shape) -> Tensor:
    return own.scatter_nd_add(own.zeros(shape, updates.dtype), index, updates)


@operation("x")
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    parts = own.unbind(x, axis)
    require(num in (None, len(parts)), f"num is {num}, but there are {len(parts)} slices")
    return parts


@operation()
def hstack(x: list[Tensor]) -> Tensor:
    parts = [part if part.ndim else part.reshape([1]) for part in x]
    return own.concat(parts, min(parts[0].ndim - 1, 1))


@operation()
def vstack(x: list[Tensor]) -> Tensor:
    return own.concat([part.unsqueeze([0] * (2 - part.ndim)) for part in x])


# ---- Arithmetic ----


@operation("x", "y")
def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    return own.norm(x - y, p)


@operation("x", "y")
def hypot(x: Tensor, y: Tensor) -> Tensor:
    return own.norm(own.stack(own.broadcast_tensors([x, y])), 2, 0)


@operation("x")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None else x.clip(eps, 1 - eps)
    return own.log(x / (1 - x))


@operation("x", "y")
def heaviside(x: Tensor, y: Tensor) -> Tensor:
    return own.where(x == 0, y, (x > 0).astype(x.dtype))


def increment(x: Tensor, value: float = 1.0, name: Name = None) -> Tensor:
    return x._become(own.scale(x, 1, value))
