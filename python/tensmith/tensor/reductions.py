"""Reductions, running totals, sorting and searching. An `axis` of None stands for all of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import DTypeLike

from tensmith._convert import is_float
from tensmith.tensor import elementwise, shapes
from tensmith.tensor.elementwise import as_float, cast, isnan, sqrt, where, widened
from tensmith.tensor.operation import (
    apply,
    apply_several,
    axes_of,
    axis_of,
    constant,
    integers,
    operation,
    require,
)
from tensmith.tensor.types import BOOL, INT64

if TYPE_CHECKING:
    from tensmith.tensor.tensor import Tensor

Axes: TypeAlias = int | Sequence[int] | None


def _axes(x: Tensor, axis: Axes) -> list[int]:
    axes = [] if axis is None else axes_of(axis, x.ndim)
    return axes if axes and x.ndim else list(range(x.ndim))


def _reduce(operator: str, x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    if axis is None or not _axes(x, axis):
        return apply(operator, x, keepdims=int(keepdim))
    return apply(operator, x, integers(_axes(x, axis)), keepdims=int(keepdim))


def _accumulated(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    """Bools and integers are counted in int64."""
    if dtype is None and not is_float(x.dtype) and x.dtype.itemsize < 8:
        dtype = INT64
    return x if dtype is None else cast(x, dtype)


def _count(x: Tensor, axis: Axes) -> Any:
    return math.prod(x.shape[i] for i in _axes(x, axis))


@operation("x")
def sum(
    x: Tensor, axis: Axes = None, dtype: DTypeLike | None = None, keepdim: bool = False
) -> Tensor:
    return _reduce("ReduceSum", _accumulated(x, dtype), axis, keepdim)


@operation("x")
def prod(
    x: Tensor, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
) -> Tensor:
    x = _accumulated(x, dtype) if dtype is not None or x.dtype == BOOL else x
    return _reduce("ReduceProd", x, axis, keepdim)


@operation("x")
def mean(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return _reduce("ReduceMean", as_float(x), axis, keepdim)


def _peak(operator: str, x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    is_empty = 0 in (x.static_shape[i] for i in _axes(x, axis))
    require(not is_empty, f"there are no elements to choose from in {x.dtype}{x.shape}")
    return _reduce(operator, x, axis, keepdim)


@operation("x")
def max(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return _peak("ReduceMax", x, axis, keepdim)


@operation("x")
def min(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return _peak("ReduceMin", x, axis, keepdim)


@operation("x")
def all(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return _reduce("ReduceMin", cast(x, BOOL), axis, keepdim)


@operation("x")
def any(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return _reduce("ReduceMax", cast(x, BOOL), axis, keepdim)


@operation("x")
def logsumexp(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return _reduce("ReduceLogSumExp", as_float(x), axis, keepdim)


@operation("x")
def count_nonzero(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return sum(cast(x, BOOL), axis, keepdim=keepdim)


@operation("x")
def nansum(
    x: Tensor, axis: Axes = None, dtype: DTypeLike | None = None, keepdim: bool = False
) -> Tensor:
    return sum(where(isnan(x), 0, x), axis, dtype, keepdim)


@operation("x")
def nanmean(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    total = nansum(widened(x), axis, keepdim=keepdim)
    count = count_nonzero(~isnan(x), axis, keepdim)
    return cast(total / cast(count, total.dtype), as_float(x).dtype)


@operation("x")
def var(x: Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    """The sum of squared deviations, over their number; less 1 if `unbiased`."""
    centered = widened(x) - mean(widened(x), axis, keepdim=True)
    total = sum(centered * centered, axis, keepdim=keepdim)
    return cast(total / (_count(x, axis) - int(unbiased)), as_float(x).dtype)


@operation("x")
def std(x: Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    return cast(sqrt(var(widened(x), axis, unbiased, keepdim)), as_float(x).dtype)


@operation("x")
def norm(
    x: Tensor, p: float | str | None = None, axis: Axes = None, keepdim: bool = False
) -> Tensor:
    """The p-norm of the elements along `axis`; by default the Euclidean one, also called "fro"."""
    is_euclidean = p in (None, "fro")
    require(is_euclidean or not isinstance(p, str), f'p is {p!r}; it must be a number or "fro"')
    is_matrix = isinstance(axis, list) and len(axis) == 2
    require(is_euclidean or not is_matrix, 'over two axes, p must be "fro"')
    order, sizes = 2.0 if p is None or p == "fro" else float(p), elementwise.abs(widened(x))
    if math.isinf(order):
        y = (max if order > 0 else min)(sizes, axis, keepdim)
    elif order == 0:
        y = count_nonzero(x, axis, keepdim)
    else:
        total = sum(sizes**order, axis, keepdim=keepdim)
        # The root is kept away from 0, where its gradient would make NaN.
        y = where(total == 0, 0, where(total == 0, 1, total) ** (1 / order))
    return cast(y, as_float(x).dtype)


@operation("x", "y", "rtol", "atol")
def allclose(x: Any, y: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    return all(elementwise.isclose(x, y, rtol, atol, equal_nan))


@operation("x", "y")
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    """Whether the shapes and all elements are equal."""
    pairs = zip(x.static_shape, y.static_shape, strict=False)
    if x.ndim != y.ndim or [a for a, b in pairs if a != b and None not in (a, b)]:
        return constant(False, BOOL)
    return all(x == y)


# ---- Along one axis ----


def _lines(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """`x` with at least one axis, flat if `axis` is None, and that axis."""
    position = 0 if axis is None else axis_of(axis, x.ndim)
    return (shapes.reshape(x, [-1]) if axis is None or not x.ndim else x), position


@operation("x")
def cumsum(x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    return apply("CumSum", *_lines(_accumulated(x, dtype), axis))


@operation("x")
def cumprod(x: Tensor, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    return apply("CumProd", *_lines(_accumulated(x, dtype), dim))


def _softmax(operator: str, x: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    lines, axis = _lines(as_float(x) if dtype is None else cast(x, dtype), axis)
    y = apply(operator, lines, axis=axis)
    return y if x.ndim else shapes.reshape(y, [])


@operation("x")
def softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None) -> Tensor:
    return _softmax("Softmax", x, axis, dtype)


@operation("x")
def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None) -> Tensor:
    return _softmax("LogSoftmax", x, axis, dtype)


def _find(operator: str, x: Tensor, axis: int | None, keepdim: bool, dtype: DTypeLike) -> Tensor:
    lines, position = _lines(cast(x, "uint8") if x.dtype == BOOL else x, axis)
    found = cast(apply(operator, lines, axis=position, keepdims=int(keepdim)), dtype)
    return shapes.reshape(found, [1] * x.ndim) if keepdim and lines.ndim != x.ndim else found


@operation("x")
def argmax(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> Tensor:
    return _find("ArgMax", x, axis, keepdim, dtype)


@operation("x")
def argmin(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> Tensor:
    return _find("ArgMin", x, axis, keepdim, dtype)


def _sorted(x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    lines, axis = _lines(x, axis)
    found = apply_several("ai.tensmith:Sort", 2, lines, axis=axis, descending=int(descending))
    return found if x.ndim else [shapes.reshape(y, []) for y in found]


@operation("x")
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """It is always stable, and NaN is the largest."""
    return _sorted(x, axis, descending)[0]


@operation("x")
def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return _sorted(x, axis, descending)[1]


@operation("x")
def topk(
    x: Tensor, k: int | Tensor, axis: int | None = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The values, always in order, and their positions."""
    lines, axis = _lines(x, -1 if axis is None else axis)
    values, positions = apply_several(
        "TopK", 2, lines, integers(k), axis=axis, largest=int(largest)
    )
    return values, positions


@operation("x")
def median(x: Tensor, axis: int | None = None, keepdim: bool = False) -> Tensor:
    """The mean of the middle two, for an even number. NaN if there is one."""
    lines, position = _lines(as_float(x), axis)
    count = lines.shape[position]
    middle = integers([(count - 1) // 2, count // 2])
    y = mean(apply("Gather", sort(lines, position), middle, axis=position), position, keepdim)
    y = where(any(isnan(lines), position, keepdim), math.nan, y)
    return shapes.reshape(y, [1] * x.ndim) if keepdim and lines.ndim != x.ndim else y


@operation("x")
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """The coordinates of each element that is not 0: as rows, or as a vector for each axis."""
    found = apply("NonZero", x)
    if as_tuple:
        return tuple(apply("Gather", found, axis, axis=0) for axis in range(x.ndim))
    return shapes.transpose(found, [1, 0])


@operation("x")
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
) -> Any:
    """The distinct values in order; and, in a tuple, whatever else is asked for."""
    lines, position = _lines(x, axis)
    values, *more = apply_several("Unique", 4, lines, axis=position)
    asked = return_index, return_inverse, return_counts
    extras = [cast(y, dtype) for y, is_asked in zip(more, asked, strict=True) if is_asked]
    return (values, *extras) if extras else values


@operation("x", "weights")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each natural number occurs in the vector `x`; or the sum of its weights."""
    x = cast(x, INT64)
    length = _reduce("ReduceMax", shapes.concat([x + 1, constant([minlength], INT64)]), None, True)
    amounts = shapes.broadcast_to(1 if weights is None else weights, x.shape)
    zeros = shapes.broadcast_to(constant(0, amounts.dtype), length)
    positions = where(x < 0, x - length, x)  # So that they are out of range, and do not wrap.
    return apply("ScatterElements", zeros, positions, amounts, reduction="add")
