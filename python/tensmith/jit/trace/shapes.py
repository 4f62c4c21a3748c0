"""Attributes that describe an array, and functions that give a view of one."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensmith.jit.trace import graph, layout, lenses, numbers
from tensmith.jit.trace.conversion import (
    dtype_of,
    is_python_number,
    new_array,
    python_type,
    to_array,
    to_axes,
    to_axis,
    to_integer,
    to_shape,
)
from tensmith.jit.trace.graph import INT64, Shape
from tensmith.jit.trace.indexing import subscript
from tensmith.jit.trace.rules import ATTRIBUTES, rule
from tensmith.jit.trace.state import Decline, current
from tensmith.jit.trace.ufuncs import sole
from tensmith.jit.trace.values import Array, Host, Kind, Lens, Recipe, Selection

# ---- Descriptions ----


def told_extent(array: Array, axis: int) -> int | Host:
    """An extent as the translator gets it: a constant, unless it may vary."""
    may_vary = current().is_dynamic if array.varying is None else axis in array.varying
    return Host(array.shape[axis]) if may_vary else array.shape[axis]


def selected_count(selection: Selection) -> graph.Node:
    return graph.reduce("ReduceSum", graph.cast(selection.mask, INT64), range(selection.mask.ndim))


@rule(np.shape, attribute="shape")
def _shape(a: object) -> tuple[object, ...]:
    if isinstance(a, Selection):
        return numbers.number(selected_count(a)), *_shape(a.full)[a.mask.ndim :]
    array = to_array(a)
    return tuple(told_extent(array, axis) for axis in range(array.ndim))


@rule(np.ndim, attribute="ndim")
def _ndim(a: object) -> int:
    return a.ndim if isinstance(a, Selection) else to_array(a).ndim


@rule(np.size, attribute="size")
def _size(a: object) -> object:
    if isinstance(a, Selection):
        return numbers.number(selected_count(a) * math.prod(a.full.shape[a.mask.ndim :]))
    size = to_array(a).size
    return Host(size) if any(isinstance(extent, Host) for extent in _shape(a)) else size


@rule(len)
def _length(a: object, /) -> object:
    if not isinstance(a, Array | Selection) or not a.ndim:
        raise Decline("only an array with axes has a length")
    return _shape(a)[0]


ATTRIBUTES["dtype"] = dtype_of
ATTRIBUTES["itemsize"] = lambda a: dtype_of(a).itemsize


@rule(attribute="real")
def _real_part(a: object) -> object:
    if python_type(a) is bool:
        raise Decline("the real part of a bool is an int")
    return a


@rule(np.result_type)
def _result_type(*operands: Any) -> Any:
    return np.result_type(*(sole(x) if isinstance(x, Array | Host) else x for x in operands))


# ---- Views ----


def as_ndarray(a: object) -> Array:
    """np.asarray(): a scalar becomes a new array."""
    array = to_array(a)
    return array if array.kind is Kind.ARRAY else Array(array.read())


def _viewable(a: object) -> Array:
    """For functions that would give a scalar back as one."""
    if not is_python_number(a) and to_array(a).kind is not Kind.ARRAY:
        raise Decline("a scalar has no views")
    return as_ndarray(a)


def permute(array: Array, order: Sequence[int]) -> Array:
    shape, strides = ([old[axis] for axis in order] for old in (array.shape, array.strides))
    recipe = Recipe(np.ndarray.transpose, (tuple(order),))
    return array.view([lenses.Transpose(tuple(order))], tuple(shape), strides, recipe)


@rule(np.transpose, np.permute_dims, attribute="T")
def transpose(a: object, axes: object = None) -> Array:
    array = _viewable(a)
    order = range(array.ndim)[::-1] if axes is None else to_axes(axes, array.ndim)
    if len(order) != array.ndim:
        raise Decline("the axes are not the array's")
    return permute(array, order)


@rule(method="transpose")
def _transpose_method(a: object, *axes: object) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@rule(np.swapaxes, method="swapaxes")
def _swap_axes(a: object, axis1: object, axis2: object) -> Array:
    array = _viewable(a)
    first, second = to_axis(axis1, array.ndim), to_axis(axis2, array.ndim)
    order = list(range(array.ndim))
    order[first], order[second] = second, first
    return permute(array, order)


@rule(np.matrix_transpose, attribute="mT")
def _matrix_transpose(a: object, /) -> Array:
    return _swap_axes(a, -1, -2)


@rule(np.moveaxis)
def _move_axis(a: object, source: object, destination: object) -> Array:
    array = _viewable(a)
    moved, places = to_axes(source, array.ndim), to_axes(destination, array.ndim)
    order = [axis for axis in range(array.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute(array, order)


def _complete(shape: Shape, size: int) -> Shape:
    known = math.prod(extent for extent in shape if extent >= 0)
    full = tuple(size // known if extent == -1 else extent for extent in shape)
    if shape.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != size:
        raise Decline(f"{size} elements cannot take the shape {shape}")
    return full


def _reshaped(array: Array, shape: Shape, lens: Lens | None = None) -> Array:
    strides = layout.reshaped(array.shape, array.strides, shape, array.dtype)
    if strides is None:
        return new_array(graph.reshape(array.read(), shape))
    recipe = Recipe(np.ndarray.reshape, (shape,))
    return array.view([lens or lenses.Reshape(shape)], shape, strides, recipe)


@rule(np.reshape)
def reshape(a: object, /, shape: object, order: str = "C") -> Array:
    array = _viewable(a)
    asked = _complete(to_shape(shape), array.size)
    if order == "F":
        return transpose(_reshaped(transpose(array), asked[::-1]))
    if order != "C":
        raise Decline(f"order {order!r} is not followed")
    return _reshaped(array, asked)


@rule(method="reshape")
def _reshape_method(a: object, first: object, *rest: object, order: str = "C") -> Array:
    return reshape(a, (first, *rest) if rest else first, order)


@rule(method="flatten")
def flatten(a: object, order: str = "C") -> Array:
    if order not in ("C", "F"):
        raise Decline(f"order {order!r} is not followed")
    array = as_ndarray(a)
    return new_array(graph.ravel((transpose(array) if order == "F" else array).read()))


@rule(np.ravel, method="ravel")
def ravel(a: object, order: str = "C") -> Array:
    """Unlike reshape(), it copies whatever is not contiguous."""
    array = transpose(as_ndarray(a)) if order == "F" else as_ndarray(a)
    if order not in ("C", "F"):
        raise Decline(f"order {order!r} is not followed")
    if layout.is_dense(array.shape, array.strides, array.dtype):
        return _reshaped(array, (array.size,))
    return flatten(array)


@rule(np.squeeze, method="squeeze")
def _squeeze(a: object, axis: object = None) -> Array:
    array = _viewable(a)
    ones = tuple(i for i, extent in enumerate(array.shape) if extent == 1)
    axes = ones if axis is None else tuple(sorted(to_axes(axis, array.ndim)))
    if not set(axes) <= set(ones):
        raise Decline("an axis to remove has not one element")
    if not axes:
        return array
    kept = [i for i in range(array.ndim) if i not in axes]
    shape, strides = ([old[i] for i in kept] for old in (array.shape, array.strides))
    return array.view([lenses.Squeeze(axes)], tuple(shape), strides, Recipe(np.squeeze, (axes,)))


@rule(np.expand_dims)
def expand_dims(a: object, axis: object) -> Array:
    array = as_ndarray(a)
    axes = tuple(sorted(to_axes(axis, array.ndim + len(to_shape(axis)))))
    return _reshaped(array, graph.unsqueeze(array.read(), axes).shape, lenses.Unsqueeze(axes))


def at_least(ndim: int, a: object, /) -> Array:
    array = as_ndarray(a)
    return array if array.ndim >= ndim else expand_dims(array, tuple(range(ndim - array.ndim)))


rule(np.atleast_1d)(partial(at_least, 1))
rule(np.atleast_2d)(partial(at_least, 2))


@rule(np.broadcast_to)
def broadcast_to(array: object, shape: object) -> Array:
    source, asked = as_ndarray(array), to_shape(shape)
    if np.broadcast_shapes(source.shape, asked) != asked:
        raise Decline(f"shape {source.shape} does not broadcast to {asked}")
    old = zip(source.shape, source.strides, strict=True)
    strides = [0] * (len(asked) - source.ndim) + [0 if n == 1 else stride for n, stride in old]
    view = source.view([lenses.Broadcast(asked)], asked, strides, Recipe(np.broadcast_to, (asked,)))
    view.is_writeable = False
    return view


@rule(np.flip)
def _flip(m: object, axis: object = None) -> Any:
    array = _viewable(m)
    axes = to_axes(axis, array.ndim)
    return subscript(
        array, tuple(slice(None, None, -1 if i in axes else 1) for i in range(array.ndim))
    )


rule(np.flipud)(partial(_flip, axis=0))
rule(np.fliplr)(partial(_flip, axis=1))


@rule(np.diagonal, method="diagonal")
def diagonal(a: object, offset: object = 0, axis1: object = 0, axis2: object = 1) -> Array:
    array, shift = _viewable(a), to_integer(offset)
    first, second = to_axes((axis1, axis2), array.ndim)
    others = [axis for axis in range(array.ndim) if axis not in (first, second)]
    rows, columns = array.shape[first], array.shape[second]
    length = max(min(rows + min(shift, 0), columns - max(shift, 0)), 0)
    start = shift if shift >= 0 else -shift * columns
    outer = tuple(array.shape[axis] for axis in others)
    chain: list[Lens] = [
        lenses.Transpose((*others, first, second)),
        lenses.Reshape((*outer, rows * columns)),
        lenses.Window(((len(outer), start, start + length * (columns + 1), columns + 1),)),
    ]
    strides = [*(array.strides[i] for i in others), array.strides[first] + array.strides[second]]
    recipe = Recipe(np.ndarray.diagonal, (shift, first, second))
    view = array.view(chain, (*outer, length), strides, recipe)
    view.is_writeable = False
    return view


@rule(np.array_split)
def _array_split(ary: object, indices_or_sections: object, axis: object = 0) -> list[Array]:
    array = _viewable(ary)
    place = to_axis(axis, array.ndim)
    if isinstance(indices_or_sections, list | tuple):
        cuts = [0, *to_shape(indices_or_sections), array.shape[place]]
    else:
        parts = to_integer(indices_or_sections)
        if parts < 1:
            raise Decline("there must be at least one section")
        size, longer = divmod(array.shape[place], parts)
        cuts = [i * size + min(i, longer) for i in range(parts + 1)]
    before = (slice(None),) * place
    return [subscript(array, (*before, slice(*cuts[i : i + 2]))) for i in range(len(cuts) - 1)]


@rule(np.split)
def _split(ary: object, indices_or_sections: object, axis: object = 0) -> list[Array]:
    parts = _array_split(ary, indices_or_sections, axis)
    if not isinstance(indices_or_sections, list | tuple) and parts[0].shape != parts[-1].shape:
        raise Decline("the axis does not split into equal parts")
    return parts
