"""NetBuilder's operations that rearrange, pick or replace elements."""

import math
from collections.abc import Sequence

import numpy as np

from tensmith.compat.cinn._formulas import (
    Integers,
    at_least_1d,
    axis_of,
    by_name,
    integers,
    iota,
    reshape_exactly,
    where,
)
from tensmith.tensor import Tensor, apply, apply_several, type_number
from tensmith.tensor.operation import require

_BEFORE_THE_START = np.iinfo(np.int64).min


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.reshape(shape)


def transpose(x: Tensor, axis: Sequence[int]) -> Tensor:
    return x.transpose(axis)


def bitcast_convert(x: Tensor, dtype: str) -> Tensor:
    return apply("ai.tensmith:Reinterpret", x, to=type_number(dtype))


def squeeze(a: Tensor, axes: Integers = ()) -> Tensor:
    listed = integers(axes)
    return apply("Squeeze", at_least_1d(a), *([listed] if listed.size else []))


def expand_dims(x: Tensor, axes: Integers) -> Tensor:
    """The axes are numbered as in the result."""
    return apply("Unsqueeze", x, integers(axes))


def broadcast_to(
    x: Tensor, out_shape: Sequence[int], broadcast_axes: Sequence[int] | None = None
) -> Tensor:
    target = [int(extent) for extent in out_shape]
    if broadcast_axes is None and x.ndim == 1 and x.shape[0] in target:
        broadcast_axes = [target.index(x.shape[0])]
    y = x
    if broadcast_axes is not None and math.prod(x.shape) != 1:
        axes = [axis_of(axis, len(target)) for axis in broadcast_axes]
        require(len(set(axes)) == len(axes) == x.ndim, f"{x.shape} needs {x.ndim} distinct axes")
        extents = dict(zip(axes, x.shape, strict=True))
        y = x.transpose(sorted(range(x.ndim), key=axes.__getitem__))
        y = reshape_exactly(y, [extents.get(axis, 1) for axis in range(len(target))])
    y = apply("Expand", y, integers(target))
    require(y.shape == target, f"{x.shape} cannot be broadcast to {target}")
    return y


def concat(xs: Sequence[Tensor], axis: int = 0) -> Tensor:
    require(xs, "there is nothing to concatenate")
    return apply("Concat", *xs, axis=axis)


def split(x: Tensor, num_or_sections: Integers, axis: int = 0) -> list[Tensor]:
    extent, sizes = x.shape[axis_of(axis, x.ndim)], integers(num_or_sections)
    if sizes.size == 1:
        count = int(sizes[0])
        require(
            count > 0 and extent % count == 0, f"{extent} does not split in {count} equal parts"
        )
        sizes = np.full(count, extent // count)
    elif np.count_nonzero(sizes == -1) == 1:
        sizes[sizes == -1] = extent - sizes[sizes != -1].sum()
    return apply_several("Split", sizes.size, x, sizes, axis=axis)


def slice_(
    x: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    infer_flags: Sequence[int] = (),
    strides: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
) -> Tensor:
    """By default the axes are the first, and the strides 1. Dropping every axis gives [1]."""
    axes = axes if len(axes) else range(len(starts))
    strides = strides if len(strides) else [1] * len(starts)
    y = apply("Slice", x, *map(integers, (starts, ends, axes, strides)))
    return at_least_1d(squeeze(y, decrease_axis)) if len(decrease_axis) else y


def slice_assign(
    x: Tensor,
    assign: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int] = (),
) -> Tensor:
    """The same slice of the elements' own numbers says where each new one goes."""
    numbers = reshape_exactly(iota(x, math.prod(x.shape)), x.shape)
    places = slice_(numbers, axes, starts, ends, strides=strides)
    require(places.shape == assign.shape, f"the slice is {places.shape}, but assign {assign.shape}")
    y = apply("ScatterElements", x.reshape([-1]), places.reshape([-1]), assign.reshape([-1]))
    return reshape_exactly(y, x.shape)


def reverse(x: Tensor, axis: Integers) -> Tensor:
    axes = integers(axis).tolist()
    ones = [-1] * len(axes)
    y = slice_(at_least_1d(x), axes, ones, [_BEFORE_THE_START] * len(axes), strides=ones)
    return reshape_exactly(y, x.shape)


def repeat(x: Tensor, repeats: int, axis: int) -> Tensor:
    axis, shape = axis_of(axis, x.ndim), x.shape
    y = apply("Expand", expand_dims(x, axis + 1), integers([repeats] + [1] * (x.ndim - 1 - axis)))
    shape[axis] *= repeats
    return reshape_exactly(y, shape)


def gather(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """An index with as many axes as `x`, and more than one, picks single elements."""
    if index.ndim == 1 or index.ndim != x.ndim:
        return apply("Gather", x, index, axis=axis)
    shape = x.shape
    shape[axis_of(axis, x.ndim)] = index.shape[axis]
    return apply("GatherElements", x, broadcast_to(index, shape), axis=axis)


def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    return apply("GatherND", x, index)


def _scatter(x: Tensor, updates: Tensor, index: Tensor, axis: int, reduction: str) -> Tensor:
    require(updates.ndim == x.ndim, f"x is {x.shape}, but updates is {updates.shape}")
    axis = axis_of(axis, x.ndim)
    table, slices = x.moveaxis(axis, 0), updates.moveaxis(axis, 0)
    y = apply("ScatterND", table, index.reshape([-1, 1]), slices, reduction=reduction)
    return y.moveaxis(0, axis)


def scatter_assign(x: Tensor, updates: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return _scatter(x, updates, index, axis, "none")


def scatter_add(x: Tensor, updates: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return _scatter(x, updates, index, axis, "add")


def lookup_table(table: Tensor, ids: Tensor, padding_idx: int) -> Tensor:
    require(ids.shape[-1:] == [1], f"ids is {ids.shape}, but its last extent must be 1")
    if padding_idx == -1:
        return gather_nd(table, ids)
    is_padding = ids == padding_idx
    return where(is_padding, 0, gather_nd(table, where(is_padding, 0, ids)))


def one_hot(
    indices: Tensor,
    on_value: Tensor,
    off_value: Tensor,
    depth: int,
    axis: int = -1,
    dtype: str = "float32",
) -> Tensor:
    axis = axis_of(axis, indices.ndim + 1)
    classes = reshape_exactly(iota(indices, depth), [depth] + [1] * (indices.ndim - axis))
    is_on = expand_dims(indices, axis).astype(np.int64) == classes
    return where(is_on, on_value.reshape([]), off_value.reshape([]).astype(dtype))


OPERATIONS = {
    **by_name(reshape, transpose, bitcast_convert, squeeze, expand_dims, broadcast_to),
    **by_name(concat, split, slice_, slice_assign, reverse, repeat),
    **by_name(gather, gather_nd, scatter_assign, scatter_add, lookup_table, one_hot),
    "flip": reverse,
}
