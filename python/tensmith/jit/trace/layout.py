"""Strides, as NumPy would have them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith._convert import DType


def dense(
    shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None
) -> tuple[int, ...]:
    """The strides of a new array whose axes lie in `order`, outermost first; by default C's."""
    strides, stride = [0] * len(shape), dtype.itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def axis_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes from the outermost in. Those of one element, whose strides are moot, stay put."""
    long = [axis for axis, extent in enumerate(shape) if extent > 1]
    ranked = iter(sorted(long, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if extent > 1 else axis for axis, extent in enumerate(shape))


def is_dense(
    shape: Sequence[int], strides: Sequence[int], dtype: DType, order: Sequence[int] | None = None
) -> bool:
    expected = zip(shape, strides, dense(shape, dtype, order), strict=True)
    return not all(shape) or all(extent == 1 or a == b for extent, a, b in expected)


def is_fortran(shape: Sequence[int], strides: Sequence[int], dtype: DType) -> bool:
    return is_dense(shape, strides, dtype, range(len(shape))[::-1])


def descends(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the axes lie in C's order, though maybe with gaps."""
    steps = [abs(stride) for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    return steps == sorted(steps, reverse=True)


def may_overlap_itself(shape: Sequence[int], strides: Sequence[int], dtype: DType) -> bool:
    span = dtype.itemsize
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride < span:
            return all(shape)
        span += stride * max(extent - 1, 0)
    return False


def reshaped(
    shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[int], dtype: DType
) -> tuple[int, ...] | None:
    """The strides of a view with `new_shape`, or None if reshaping must copy."""
    if is_dense(shape, strides, dtype):
        return dense(new_shape, dtype)
    runs: list[list[int]] = []  # Axes that continue into one another: [elements, stride].
    for extent, stride in zip(shape, strides, strict=True):
        if runs and runs[-1][1] == stride * extent and extent > 1:
            runs[-1] = [runs[-1][0] * extent, stride]
        elif extent > 1:
            runs.append([extent, stride])
    result, (left, stride) = [], (1, dtype.itemsize)
    for extent in reversed(new_shape):
        if left == 1 and extent > 1:
            left, stride = runs.pop()
        if left % extent:
            return None
        result.append(stride)
        left, stride = left // extent, stride * extent
    return tuple(reversed(result))


def miniature(shape: Sequence[int], strides: Sequence[int], dtype: DType) -> NDArray[Any]:
    """Ones, at most two along each axis, whose strides rank as these do. NumPy gives the same type
    and layout for this as for the real array, and the same errors for an empty axis."""
    small = [min(extent, 2) for extent in shape]
    if descends(shape, strides) and all(strides):
        return np.ones(small, dtype)
    ranks = sorted({abs(stride) for stride in strides if stride})
    steps = [dtype.itemsize << ranks.index(abs(stride)) if stride else 0 for stride in strides]
    memory = np.ones(sum(steps) // dtype.itemsize + 1, dtype)
    return np.ndarray(small, dtype, memory, strides=steps)
