"""What NetBuilder's operations share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith._convert import is_float
from tensmith.tensor import Tensor, apply, apply_several
from tensmith.tensor.operation import require

Operations: TypeAlias = dict[str, Callable[..., Any]]
Integers: TypeAlias = int | Sequence[int]


def by_name(*operations: Callable[..., Any]) -> Operations:
    """A last underscore keeps a function from hiding one of Python's."""
    return {operation.__name__.rstrip("_"): operation for operation in operations}


def require_one_type(*xs: Tensor) -> None:
    names = list(dict.fromkeys(x.dtype.name for x in xs))
    require(len(names) == 1, f"the operands are {' and '.join(names)}; they must have one type")


def integers(values: Integers | NDArray[Any]) -> NDArray[np.int64]:
    """A list, as an operator's input."""
    return np.array(values, np.int64, ndmin=1)


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis is {axis}; it must be between {-rank} and {rank - 1}")
    return int(axis) % rank


def at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape([1])


def reshape_exactly(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Here an extent of 0 is just that."""
    return apply("Reshape", x, integers(shape), allowzero=1)


def iota(like: Tensor, count: int) -> Tensor:
    """0 to count - 1, recorded where `like` is. Taking its size makes no work of it."""
    return apply("Range", apply("Size", like) * 0, np.int64(count), np.int64(1))


def widened(x: Tensor) -> Tensor:
    """`x` in the type to work in, so that a formula on 16-bit floats rounds only once."""
    return x.astype(np.float32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def as_number(x: Tensor) -> Tensor:
    """As widened(). A bool is counted with, as in C."""
    return x.astype(np.int32) if x.dtype == bool else widened(x)


def as_real(x: Tensor) -> Tensor:
    return widened(x) if is_float(x.dtype) else x.astype(np.float64)


def where(condition: Tensor, if_true: Tensor | float, if_false: Tensor) -> Tensor:
    return apply("Where", condition, Tensor(if_true, if_false.dtype), if_false)


def gradients(function: Callable[..., Tensor], dy: Tensor, *xs: Tensor) -> list[Tensor]:
    """The gradient of each argument of `function`, even where two are the same tensor."""
    arguments = [apply("Identity", as_real(x)) for x in xs]
    y = function(*arguments)
    require(dy.shape == y.shape, f"the gradient is {dy.shape}, but the result would be {y.shape}")
    found = apply_several("ai.tensmith:Gradient", len(xs), y, dy.astype(y.dtype), *arguments)
    return [dx.astype(x.dtype) for dx, x in zip(found, xs, strict=True)]
