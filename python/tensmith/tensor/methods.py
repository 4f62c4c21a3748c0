"""The operations that are also operators or methods of Tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith import _core
from tensmith._convert import is_float
from tensmith.errors import ArgumentError
from tensmith.tensor import elementwise, indexing, linalg, reductions, shapes

# By name, since only such an import has mypy infer these modules' types before this one's.
from tensmith.tensor.creation import full
from tensmith.tensor.indexing import gather
from tensmith.tensor.linalg import matmul
from tensmith.tensor.operation import apply, as_operator, is_tensor, operation
from tensmith.tensor.types import as_dtype

if TYPE_CHECKING:
    from collections.abc import Callable

    from tensmith.tensor.operation import Operand
    from tensmith.tensor.tensor import Tensor

    Operator = Callable[[Any, Operand], Tensor]


def _both_ways(function: Any) -> tuple[Operator, Operator]:
    return as_operator(function), as_operator(function, swapped=True)


def _spread(function: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    """For `x.reshape(2, 3)` as well as `x.reshape([2, 3])`."""

    def method(x: Tensor, *items: Any, **options: Any) -> Tensor:
        if len(items) > 1 or (items and isinstance(items[0], int)):
            return function(x, items, **options)
        return function(x, *items, **options)

    method.__name__ = method.__qualname__ = function.__name__
    return method


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method that writes the function's result into the Tensor."""

    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        self._prepare_write()
        result = function(self, *arguments, **options)
        if result.dtype != self.dtype or result.static_shape != self.static_shape:
            found, own = (f"{x.dtype}{list(x.static_shape)}" for x in (result, self))
            raise ArgumentError(f"the result is {found}, so it cannot be written into {own}")
        return self._become(result)

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    return method


def _reshaping(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As _in_place(), for a function that changes only the shape."""

    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        self._prepare_write()
        self._origin = None
        return self._become(function(self, *arguments, **options))

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    return method


@operation("x")
def clone(x: Tensor) -> Tensor:
    """A copy, through which gradients flow."""
    return apply("Identity", x)


@operation("x")
def numel(x: Tensor) -> Tensor:
    return apply("Size", x)


@operation("input")
def rank(input: Tensor) -> Tensor:
    return full([], input.ndim, np.int32)


class Methods(_core.Tensor):
    __slots__ = ()

    __add__, __radd__ = _both_ways(elementwise.add)
    __sub__, __rsub__ = _both_ways(elementwise.subtract)
    __mul__, __rmul__ = _both_ways(elementwise.multiply)
    __truediv__, __rtruediv__ = _both_ways(elementwise.divide)
    __floordiv__, __rfloordiv__ = _both_ways(elementwise.floor_divide)
    __mod__, __rmod__ = _both_ways(elementwise.remainder)
    __pow__: Operator = as_operator(elementwise.pow, operands="x")
    __rpow__: Operator = as_operator(elementwise.pow, swapped=True)
    __matmul__, __rmatmul__ = _both_ways(matmul)
    __and__, __rand__ = _both_ways(elementwise.bitwise_and)
    __or__, __ror__ = _both_ways(elementwise.bitwise_or)
    __xor__, __rxor__ = _both_ways(elementwise.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways(elementwise.bitwise_left_shift)
    __rshift__, __rrshift__ = _both_ways(elementwise.bitwise_right_shift)
    __lt__, __gt__ = _both_ways(elementwise.less_than)
    __le__, __ge__ = _both_ways(elementwise.less_equal)
    __eq__: Operator = as_operator(elementwise.equal)  # type: ignore[assignment]
    __ne__: Operator = as_operator(elementwise.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = elementwise.neg, clone
    __abs__, __invert__ = elementwise.abs, elementwise.bitwise_not

    abs, acos, acosh, add = elementwise.abs, elementwise.acos, elementwise.acosh, elementwise.add
    asin, asinh, atan = elementwise.asin, elementwise.asinh, elementwise.atan
    atan2, atanh, bitwise_and = elementwise.atan2, elementwise.atanh, elementwise.bitwise_and
    bitwise_left_shift, bitwise_not = elementwise.bitwise_left_shift, elementwise.bitwise_not
    bitwise_or, bitwise_right_shift = elementwise.bitwise_or, elementwise.bitwise_right_shift
    bitwise_xor, cast, ceil = elementwise.bitwise_xor, elementwise.cast, elementwise.ceil
    clip, cos, cosh = elementwise.clip, elementwise.cos, elementwise.cosh
    deg2rad, divide, equal = elementwise.deg2rad, elementwise.divide, elementwise.equal
    erf, exp, expm1, floor = elementwise.erf, elementwise.exp, elementwise.expm1, elementwise.floor
    floor_divide, fmax, fmin = elementwise.floor_divide, elementwise.fmax, elementwise.fmin
    frac, greater_equal = elementwise.frac, elementwise.greater_equal
    greater_than, isclose = elementwise.greater_than, elementwise.isclose
    isfinite, isinf, isnan = elementwise.isfinite, elementwise.isinf, elementwise.isnan
    lerp, less_equal, less_than = elementwise.lerp, elementwise.less_equal, elementwise.less_than
    log, log10, log1p = elementwise.log, elementwise.log10, elementwise.log1p
    log2, logaddexp, logical_and = elementwise.log2, elementwise.logaddexp, elementwise.logical_and
    logical_not, logical_or = elementwise.logical_not, elementwise.logical_or
    logical_xor, masked_fill = elementwise.logical_xor, elementwise.masked_fill
    maximum, minimum, multiply = elementwise.maximum, elementwise.minimum, elementwise.multiply
    nan_to_num, neg, not_equal = elementwise.nan_to_num, elementwise.neg, elementwise.not_equal
    pow, rad2deg, reciprocal = elementwise.pow, elementwise.rad2deg, elementwise.reciprocal
    remainder, round, rsqrt = elementwise.remainder, elementwise.round, elementwise.rsqrt
    scale, sigmoid, sign = elementwise.scale, elementwise.sigmoid, elementwise.sign
    sin, sinh, sqrt = elementwise.sin, elementwise.sinh, elementwise.sqrt
    square, subtract, tan = elementwise.square, elementwise.subtract, elementwise.tan
    tanh, trunc, where = elementwise.tanh, elementwise.trunc, elementwise.where

    all, allclose, any = reductions.all, reductions.allclose, reductions.any
    argmax, argmin, argsort = reductions.argmax, reductions.argmin, reductions.argsort
    bincount, count_nonzero = reductions.bincount, reductions.count_nonzero
    cumprod, cumsum, equal_all = reductions.cumprod, reductions.cumsum, reductions.equal_all
    log_softmax, logsumexp, max = reductions.log_softmax, reductions.logsumexp, reductions.max
    mean, median, min = reductions.mean, reductions.median, reductions.min
    nanmean, nansum, nonzero = reductions.nanmean, reductions.nansum, reductions.nonzero
    norm, prod, softmax = reductions.norm, reductions.prod, reductions.softmax
    sort, std, sum, topk = reductions.sort, reductions.std, reductions.sum, reductions.topk
    unique, var = reductions.unique, reductions.var

    chunk, diag, diagonal, diff = shapes.chunk, shapes.diag, shapes.diagonal, shapes.diff
    expand_as, flatten, flip = shapes.expand_as, shapes.flatten, shapes.flip
    moveaxis, repeat_interleave, roll = shapes.moveaxis, shapes.repeat_interleave, shapes.roll
    split, squeeze, swapaxes, t = shapes.split, shapes.squeeze, shapes.swapaxes, shapes.t
    tril, triu, unbind, unflatten = shapes.tril, shapes.triu, shapes.unbind, shapes.unflatten
    unsqueeze = shapes.unsqueeze

    gather, gather_nd, index_add = gather, indexing.gather_nd, indexing.index_add
    index_put, index_select = indexing.index_put, indexing.index_select
    masked_select, put_along_axis = indexing.masked_select, indexing.put_along_axis
    scatter, scatter_nd_add = indexing.scatter, indexing.scatter_nd_add
    take_along_axis = indexing.take_along_axis

    addmm, cholesky, det, dot = linalg.addmm, linalg.cholesky, linalg.det, linalg.dot
    inner, matmul, outer, tensordot = linalg.inner, matmul, linalg.outer, linalg.tensordot
    trace = linalg.trace

    astype = elementwise.cast
    mod = floor_mod = elementwise.remainder
    mm = bmm = mv = matmul
    amax, amin = reductions.max, reductions.min
    unstack = shapes.unbind
    reshape = view = _spread(shapes.reshape)
    expand = broadcast_to = _spread(shapes.broadcast_to)
    transpose, tile = _spread(shapes.transpose), _spread(shapes.tile)
    clone, numel, rank = clone, numel, rank

    add_, subtract_ = _in_place(elementwise.add), _in_place(elementwise.subtract)
    multiply_, divide_ = _in_place(elementwise.multiply), _in_place(elementwise.divide)
    remainder_, pow_ = _in_place(elementwise.remainder), _in_place(elementwise.pow)
    scale_, clip_ = _in_place(elementwise.scale), _in_place(elementwise.clip)
    lerp_, masked_fill_ = _in_place(elementwise.lerp), _in_place(elementwise.masked_fill)
    abs_, neg_, square_ = map(_in_place, [elementwise.abs, elementwise.neg, elementwise.square])
    exp_, log_, tanh_ = map(_in_place, [elementwise.exp, elementwise.log, elementwise.tanh])
    sin_, cos_, sigmoid_ = map(_in_place, [elementwise.sin, elementwise.cos, elementwise.sigmoid])
    sqrt_, rsqrt_ = _in_place(elementwise.sqrt), _in_place(elementwise.rsqrt)
    reciprocal_, round_ = _in_place(elementwise.reciprocal), _in_place(elementwise.round)
    floor_, ceil_ = _in_place(elementwise.floor), _in_place(elementwise.ceil)
    scatter_, index_add_ = _in_place(indexing.scatter), _in_place(indexing.index_add)
    index_put_, put_along_axis_ = _in_place(indexing.index_put), _in_place(indexing.put_along_axis)
    reshape_, flatten_ = _reshaping(shapes.reshape), _reshaping(shapes.flatten)
    squeeze_, unsqueeze_ = _reshaping(shapes.squeeze), _reshaping(shapes.unsqueeze)

    type = "DENSE_TENSOR"  # Paddle has other kinds.

    def dim(self) -> int:
        return len(self._value.shape)

    ndimension = dim

    def element_size(self) -> int:
        return int(self._value.dtype.itemsize)

    def is_floating_point(self) -> bool:
        return is_float(self._value.dtype)

    def is_integer(self) -> bool:
        return self._value.dtype.kind in "iu"

    def is_complex(self) -> bool:
        return False

    def is_tensor(self) -> bool:
        return True

    def is_contiguous(self) -> bool:
        return True

    def contiguous(self: Any) -> Any:
        return self

    cpu = contiguous

    def to(self: Any, *targets: Any, **options: Any) -> Any:
        """In the type that is among the arguments, or that a Tensor there has. A device must be the
        CPU."""
        for target in (*targets, options.get("device"), options.get("dtype")):
            if target is not None and not isinstance(target, bool) and "cpu" not in str(target):
                dtype = target.dtype if is_tensor(target) else as_dtype(target)
                return self if dtype == self.dtype else self.astype(dtype)
        return self
