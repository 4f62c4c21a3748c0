"""Operations that move elements. A shape is a list of ints and scalar Tensors, or one Tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensmith.tensor.elementwise import cast, promote, where
from tensmith.tensor.operation import (
    apply,
    apply_several,
    axes_of,
    axis_of,
    integers,
    is_tensor,
    known,
    lift,
    operation,
    require,
)

if TYPE_CHECKING:
    from tensmith.tensor.tensor import Tensor

Shape: TypeAlias = "Sequence[int | Tensor] | Tensor | int"

LAST, FIRST = 2**63 - 1, -(2**63)  # Bounds of a slice that are past either end.


@operation("x")
def reshape(x: Tensor, shape: Shape) -> Tensor:
    """One extent may be -1, to be inferred. A 0 copies the extent at the same position."""
    if is_tensor(shape) or isinstance(shape, int):
        y = apply("Reshape", x, sizes := lift(integers(shape)))
        return y if None in sizes.static_shape else known(y, x.dtype, [None] * len(sizes))
    numbers = [None if is_tensor(n) else n for n in shape]
    if 0 in x.static_shape and not {None, -1} & {*numbers}:
        return reshape_exactly(x, shape)
    return known(apply("Reshape", x, integers(shape)), x.dtype, [n or None for n in numbers])


def reshape_exactly(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """For bodies. Here an extent of 0 is just that."""
    return known(apply("Reshape", x, integers(shape), allowzero=1), x.dtype, shape)


@operation("x")
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Merges the axes from `start_axis` to `stop_axis`, both included."""
    start, stop = axis_of(start_axis, x.ndim), axis_of(stop_axis, x.ndim) + 1
    require(start < stop, "start_axis must not come after stop_axis")
    shape = x.shape
    return reshape_exactly(x, [*shape[:start], math.prod(shape[start:stop]), *shape[stop:]])


@operation("x")
def unflatten(x: Tensor, axis: int, shape: Sequence[int]) -> Tensor:
    axis = axis_of(axis, x.ndim)
    return reshape(x, [*x.shape[:axis], *shape, *x.shape[axis + 1 :]])


@operation("x")
def squeeze(x: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    """Removes those axes whose extent is 1. One of unknown extent must be named, and be 1."""
    shape = x.static_shape
    if axis is None or not axes_of(axis, x.ndim):
        axes = [i for i, extent in enumerate(shape) if extent == 1]
    else:
        axes = [i for i in axes_of(axis, x.ndim) if shape and shape[i] in (1, None)]
    return apply("Squeeze", x, integers(axes)) if axes else x._alias()


@operation("x")
def unsqueeze(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """Inserts an axis of extent 1; or several, each in turn."""
    y = x._alias()
    for position in axis if isinstance(axis, Sequence) else [axis]:
        y = apply("Unsqueeze", y, integers(axis_of(position, y.ndim + 1)))
    return y


@operation("x")
def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    """Axis i of the result is axis perm[i]."""
    is_complete = isinstance(perm, list) and len(perm) == x.ndim
    require(is_complete, f"perm is {perm}; it must list all {x.ndim} axes")
    return apply("Transpose", x, perm=axes_of(perm, x.ndim)) if x.ndim > 1 else x._alias()


@operation("x")
def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    sources, destinations = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    require(len(sources) == len(destinations), "source and destination must be equally long")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return transpose(x, order)


@operation("x")
def swapaxes(x: Tensor, axis0: int, axis1: int) -> Tensor:
    a, b = axis_of(axis0, x.ndim), axis_of(axis1, x.ndim)
    return transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@operation("input")
def t(input: Tensor) -> Tensor:
    require(input.ndim <= 2, f"t() takes at most 2 axes, not {input.ndim}")
    return input.T


@operation("x")
def broadcast_to(x: Any, shape: Shape) -> Tensor:
    """An extent of -1 keeps that of `x`."""
    if not isinstance(shape, list):
        return apply("Expand", x, integers(shape))
    fault = f"{x.dtype}{list(x.static_shape)} cannot be broadcast to {shape}"
    require(len(shape) >= x.ndim, fault)
    for axis in range(-x.ndim, 0):
        if not is_tensor(shape[axis]) and shape[axis] == -1:
            shape[axis] = x.shape[axis]
        require(is_tensor(shape[axis]) or x.static_shape[axis] in (1, None, shape[axis]), fault)
    return known(apply("Expand", x, integers(shape)), x.dtype, shape)


@operation("x", "y")
def expand_as(x: Tensor, y: Tensor) -> Tensor:
    return broadcast_to(x, y.shape)


@operation()
def broadcast_tensors(input: Sequence[Tensor]) -> list[Tensor]:
    widest = input[0]
    for x in input[1:]:
        widest = apply("Expand", widest, apply("Shape", x))
    return [apply("Expand", x, apply("Shape", widest)) for x in input]


@operation("x")
def tile(x: Tensor, repeat_times: Sequence[int | Tensor]) -> Tensor:
    """The shorter of the shape and `repeat_times` gains ones in front."""
    counts = list(repeat_times)
    counts = [1] * (x.ndim - len(counts)) + counts
    return apply("Tile", unsqueeze(x, [0] * (len(counts) - x.ndim)), integers(counts))


@operation("x")
def repeat_interleave(x: Tensor, repeats: int | Tensor, axis: int | None = None) -> Tensor:
    """Repeats each slice along `axis`; a vector `repeats` has a count for each."""
    x, axis = (flatten(x), 0) if axis is None else (x, axis_of(axis, x.ndim))
    if is_tensor(repeats):
        counts = broadcast_to(repeats, [x.shape[axis]])
        sources = (unsqueeze(iota(counts.sum()), 1) >= counts.cumsum()).sum(1)
        return apply("Gather", x, sources, axis=axis)
    shape = [*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :]]
    return flatten(broadcast_to(unsqueeze(x, axis + 1), shape), axis, axis + 1)


def iota(count: int | Tensor) -> Tensor:
    """For bodies: 0 to count - 1."""
    return apply("Range", 0, cast(count, np.int64), 1)  # type: ignore[arg-type]


@operation()
def concat(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    require(isinstance(x, list) and x, "concat() takes a list of at least one Tensor")
    parts = promote(*x)
    y, axis = apply("Concat", *parts, axis=axis), axis_of(axis, parts[0].ndim)
    shape, lengths = list(parts[0].static_shape), [part.static_shape[axis] for part in parts]
    shape[axis] = None if None in lengths else sum(filter(None, lengths))
    return known(y, parts[0].dtype, shape)


@operation()
def stack(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    require(isinstance(x, list) and x, "stack() takes a list of at least one Tensor")
    return concat([unsqueeze(item, axis) for item in promote(*x)], axis)


@operation("x")
def split(x: Tensor, num_or_sections: int | Sequence[Any], axis: int = 0) -> list[Tensor]:
    """Into that many equal parts, or into parts of those sizes, one of which may be -1."""
    axis = axis_of(axis, x.ndim)
    extent = x.shape[axis]
    if isinstance(num_or_sections, int):
        count = num_or_sections
        is_even = count > 0 and (is_tensor(extent) or extent % count == 0)
        require(is_even, f"an extent of {extent} does not split into {count} equal parts")
        sizes = [extent // count] * count
    else:
        rest = extent - sum(num_or_sections) - 1
        sizes = [rest if not is_tensor(n) and n == -1 else n for n in num_or_sections]
    parts = apply_several("Split", len(sizes), x, integers(sizes), axis=axis)
    before, after = x.static_shape[:axis], x.static_shape[axis + 1 :]
    return [known(y, x.dtype, [*before, n, *after]) for y, n in zip(parts, sizes, strict=True)]


@operation("x")
def chunk(x: Tensor, chunks: int, axis: int = 0) -> list[Tensor]:
    return split(x, chunks, axis)


@operation("x")
def unbind(x: Tensor, axis: int = 0) -> list[Tensor]:
    """The slices along `axis`."""
    require(x.ndim, "a tensor with no axes has no slices")
    count = x.static_shape[axis_of(axis, x.ndim)]
    require(count is not None, "the number of slices must be known before the model runs")
    return [squeeze(part, axis) for part in split(x, count, axis)] if count else []


@operation("x")
def flip(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    axes = axes_of(axis, x.ndim)
    backwards = integers([-1] * len(axes))
    return apply("Slice", x, backwards, integers([FIRST] * len(axes)), integers(axes), backwards)


@operation("x")
def roll(x: Tensor, shifts: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    if axis is None:
        return reshape_exactly(roll(flatten(x), shifts, 0), x.shape)
    axes = [axis_of(i, x.ndim) for i in (axis if isinstance(axis, Sequence) else [axis])]
    steps = shifts if isinstance(shifts, Sequence) else [shifts]
    require(len(steps) == len(axes), "there must be one shift for each axis")
    for step, position in zip(steps, axes, strict=True):
        extent = x.shape[position]
        x = apply("Gather", x, (iota(extent) - step) % extent, axis=position)
    return x._alias()


@operation("x")
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    return apply("Trilu", x, diagonal, upper=0)


@operation("x")
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return apply("Trilu", x, diagonal, upper=1)


@operation("x")
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal becomes the last axis."""
    square = moveaxis(x, [axis1, axis2], [-2, -1])[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = square.shape[-2:]
    positions = iota(cast(rows, np.int64).minimum(columns)) * (columns + 1)
    return apply("Gather", flatten(square, -2), positions, axis=-1)


@operation("x")
def diag(x: Tensor, offset: int = 0, padding_value: float = 0) -> Tensor:
    """The diagonal of a matrix; or the matrix that has a vector as its diagonal."""
    require(x.ndim in (1, 2), f"diag() takes 1 or 2 axes, not {x.ndim}")
    if x.ndim == 2:
        return diagonal(x, offset)
    columns = iota(x.shape[0] + abs(offset))
    row = apply("Pad", x, integers([max(offset, 0), max(-offset, 0)]))
    return where(unsqueeze(columns, 1) + offset == columns, row, cast(padding_value, x.dtype))  # type: ignore[arg-type]


@operation("x")
def diff(x: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    y, before = x._alias(), (slice(None),) * axis_of(axis, x.ndim)
    for _ in range(n):
        later, earlier = y[(*before, slice(1, None))], y[(*before, slice(-1))]
        y = later != earlier if x.dtype == np.bool_ else later - earlier
    return y


@operation()
def meshgrid(*args: Any) -> list[Tensor]:
    """Vector i is spread along axis i."""
    vectors = args[0] if len(args) == 1 and isinstance(args[0], list) else args
    shapes = [[-1] + [1] * after for after in reversed(range(len(vectors)))]
    return broadcast_tensors(list(map(reshape, vectors, shapes)))
