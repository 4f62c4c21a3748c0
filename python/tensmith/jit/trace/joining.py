"""Functions that make an array of parts of others: joined, repeated, shifted, padded or sorted."""

import operator
from functools import partial
from typing import Any

import numpy as np

from tensmith.jit.trace import graph, layout, lenses, numbers, ufuncs
from tensmith.jit.trace.conversion import (
    deliver,
    is_number,
    new_array,
    rehearse,
    result_like,
    to_axis,
    to_dtype,
    to_integer,
    to_node,
    to_shape,
)
from tensmith.jit.trace.graph import BOOL, INT64, Node
from tensmith.jit.trace.indexing import assigned_node, subscript
from tensmith.jit.trace.program import map_nest
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.shapes import as_ndarray, at_least, expand_dims, ravel, transpose
from tensmith.jit.trace.state import Decline, current
from tensmith.jit.trace.values import Array


def _parts(arrays: object) -> list[Array]:
    if not isinstance(arrays, list | tuple):
        raise Decline("the arrays are not in a list or a tuple")
    return [as_ndarray(array) for array in arrays]


@rule(np.concatenate)
def concatenate(
    arrays: object, /, axis: object = 0, out: object = None, *, dtype: Any = None
) -> Array:
    parts = _parts(arrays)
    if axis is None:
        if any(map(is_number, arrays)):  # type: ignore[call-overload]
            raise Decline("a number among the arrays is promoted by its own rules")
        parts, axis = [ravel(part) for part in parts], 0
    place = to_axis(axis, parts[0].ndim)
    sample = rehearse(np.concatenate, parts, place, dtype=dtype)
    if len({(*x.shape[:place], *x.shape[place + 1 :]) for x in parts}) > 1:
        raise Decline("the arrays differ in shape on another axis")
    nodes = [to_node(part, to_dtype(sample.dtype)) for part in parts]
    return deliver(result_like(graph.concat(nodes, place), sample), out)


@rule(np.stack)
def stack(arrays: object, axis: object = 0, out: object = None, *, dtype: Any = None) -> Array:
    place = to_integer(axis)
    return concatenate([expand_dims(x, place) for x in _parts(arrays)], place, out, dtype=dtype)


@rule(np.vstack)
def _vstack(tup: object) -> Array:
    return concatenate([at_least(2, part) for part in _parts(tup)])


@rule(np.hstack)
def _hstack(tup: object) -> Array:
    parts = [at_least(1, part) for part in _parts(tup)]
    return concatenate(parts, int(parts[0].ndim > 1))


@rule(np.column_stack)
def _column_stack(tup: object) -> Array:
    return concatenate([x if x.ndim > 1 else transpose(at_least(2, x)) for x in _parts(tup)], 1)


@rule(np.dstack)
def _dstack(tup: object) -> Array:
    return concatenate(
        [x if x.ndim > 2 else expand_dims(at_least(2, x), 2) for x in _parts(tup)], 2
    )


@rule(np.append)
def _append(arr: object, values: object, axis: object = None) -> Array:
    return concatenate([as_ndarray(arr), as_ndarray(values)], axis)


def _repeated(x: Node, axis: int, times: int, *, each: bool) -> Node:
    """aabb if `each`, otherwise abab."""
    if times < 0:
        raise Decline("a count is negative")
    spread = graph.unsqueeze(x, [axis + each])
    shape = list(spread.shape)
    shape[axis + each] = times
    merged = (*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :])
    return graph.reshape(graph.expand(spread, tuple(shape)), merged)


@rule(np.repeat, method="repeat")
def _repeat(a: object, repeats: object, axis: object = None) -> Array:
    array = ravel(a) if axis is None else as_ndarray(a)
    place = to_axis(0 if axis is None else axis, array.ndim)
    return new_array(_repeated(array.read(), place, to_integer(repeats), each=True))


@rule(np.tile)
def _tile(A: object, reps: object) -> Array:  # noqa: N803
    counts = to_shape(reps)
    array = at_least(len(counts), A)
    if all(times == 1 for times in counts):
        return result_like(array.read(), rehearse(np.copy, array))
    node = array.read()
    for axis, times in enumerate(counts, array.ndim - len(counts)):
        node = node if times == 1 else _repeated(node, axis, times, each=False)
    return new_array(node)


def _rolled(x: Node, axis: int, shift: int) -> Node:
    extent = x.shape[axis]
    if not extent or shift % extent == 0:
        return x
    if axis < x.ndim - 1:  # Whole rows are looked up, so no copy is made.
        positions = graph.iota(extent) - shift % extent
        return graph.take(x, positions, axis)
    split = -shift if abs(shift) < extent else -(shift % extent)
    return graph.concat([lenses.cut(x, axis, split, None), lenses.cut(x, axis, None, split)], axis)


@rule(np.roll)
def _roll(a: object, shift: object, axis: object = None) -> Array:
    array = as_ndarray(a)
    node = array.read()
    if axis is None:
        return new_array(graph.reshape_like(_rolled(graph.ravel(node), 0, to_integer(shift)), node))
    for amount, place in np.broadcast(to_shape(shift), to_shape(axis)):
        node = _rolled(node, to_axis(place, array.ndim), int(amount))
    return result_like(node, rehearse(np.empty_like, array))


@rule(np.pad)
def _pad(
    array: object, pad_width: object, mode: str = "constant", constant_values: object = 0
) -> Array:
    source = as_ndarray(array)
    widths = np.broadcast_to(map_nest(to_integer, pad_width), (source.ndim, 2))
    if mode not in ("constant", "edge", "reflect", "wrap") or not is_number(constant_values):
        raise Decline("only a number, the edge, a reflection or the other side is padded with")
    if not source.size or widths.min() < 0 or (mode != "constant" and constant_values != 0):
        raise Decline("the array is empty, a width is negative, or the mode takes no value")
    shape = tuple(int(n) for n in widths.sum(1) + source.shape)
    operands = [source.read(), graph.integers(widths.T.ravel().tolist())]
    operands += [assigned_node(constant_values, source)] if mode == "constant" else []
    node = graph.emit("Pad", operands, source.dtype, shape, mode=mode)
    is_c = layout.is_dense(source.shape, source.strides, source.dtype)
    is_f = layout.is_fortran(source.shape, source.strides, source.dtype)
    return new_array(node, tuple(range(source.ndim)[::-1]) if is_f and not is_c else None)


def _along(array: Array, axis: int, part: slice | int) -> Any:
    return subscript(array, (*[slice(None)] * axis, part))


@rule(np.diff)
def difference(a: object, n: object = 1, axis: object = -1) -> Array:
    array, times = as_ndarray(a), to_integer(n)
    place, ufunc = to_axis(axis, array.ndim), np.not_equal if array.dtype == BOOL else np.subtract
    if times < 1:
        raise Decline("the order must be positive")
    for _ in range(times):
        array = ufuncs.call(
            ufunc, _along(array, place, slice(1, None)), _along(array, place, slice(-1))
        )
    return array


@rule(np.gradient)
def _gradient(f: object, *spacings: object, axis: object = None) -> Any:
    array = as_ndarray(f)
    axes = range(array.ndim) if axis is None else [to_axis(x, array.ndim) for x in to_shape(axis)]
    spacings = spacings or (1.0,)
    spacings *= len(axes) if len(spacings) == 1 else 1
    if array.dtype.kind != "f" or not all(map(is_number, spacings)) or not array.ndim:
        raise Decline("only floats at even spacings are differentiated")

    def slope(place: int, high: slice, low: slice, run: object) -> Node:
        rise = ufuncs.call(np.subtract, _along(array, place, high), _along(array, place, low))
        return to_node(ufuncs.call(np.divide, rise, run), array.dtype)

    results = []
    for place, dx in zip(axes, spacings, strict=True):
        if array.shape[place] < 2:
            raise Decline("an axis has fewer than two elements")
        twice = numbers.calculate(operator.mul, np.multiply, 2.0, dx)
        parts = [
            slope(place, slice(1, 2), slice(1), dx),
            slope(place, slice(2, None), slice(-2), twice),
            slope(place, slice(-1, None), slice(-2, -1), dx),
        ]
        results.append(result_like(graph.concat(parts, place), rehearse(np.empty_like, array)))
    return results[0] if len(results) == 1 else tuple(results)


@rule(np.cross)
def _cross(a: object, b: object) -> Array:
    factors = [as_ndarray(a), as_ndarray(b)]
    dtype = np.result_type(*(x.dtype for x in factors))
    if any(x.shape[-1:] != (3,) for x in factors) or dtype == BOOL:
        raise Decline("only vectors of three numbers are crossed")
    u, v = (
        [lenses.cut(to_node(x, dtype), x.ndim - 1, i, i + 1) for i in range(3)] for x in factors
    )
    parts = [u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)]
    return new_array(graph.concat(parts, parts[0].ndim - 1))


def _sorted(which: int, a: object, axis: object = -1, kind: str | None = None) -> Array:
    """Result 0 is the values, and 1 their positions. Ours are those of a stable sort."""
    if not (current().is_whole or current().open_gradients):
        raise Decline("NumPy sorts faster")
    array = ravel(a) if axis is None else as_ndarray(a)
    x, place = array.read(), to_axis(-1 if axis is None else axis, array.ndim)
    both = graph.emit("ai.tensmith:Sort", [x], x.dtype, x.shape, 2, axis=place)
    return new_array(graph.emit("result", [both], INT64 if which else x.dtype, x.shape, which))


rule(np.sort)(partial(_sorted, 0))
rule(np.argsort, method="argsort")(partial(_sorted, 1))
