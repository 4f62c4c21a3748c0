"""Functions that make an array from numbers, or as a copy of another."""

import math
from functools import partial
from typing import Any

import numpy as np

from tensmith._convert import DType
from tensmith.jit.trace import graph, hosts, layout, ufuncs
from tensmith.jit.trace.conversion import (
    convert,
    dtype_of,
    holds_values,
    is_number,
    is_python_number,
    new_array,
    rehearse,
    require_fit,
    result,
    result_like,
    to_array,
    to_dtype,
    to_fitting_node,
    to_integer,
    to_node,
    to_shape,
)
from tensmith.jit.trace.graph import FLOAT64, INT64, Node, Shape
from tensmith.jit.trace.numbers import to_index
from tensmith.jit.trace.program import map_nest
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.shapes import as_ndarray, at_least, diagonal
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array, Kind, Selection

# ---- Filled arrays ----


def _filled(shape: Shape, value: object, dtype: DType) -> Node:
    node = to_node(value, dtype)
    if min(shape, default=0) < 0 or graph.joined_shape([node.shape, shape]) != shape:
        raise Decline(f"no array of shape {shape} can be filled with it")
    return graph.expand(node, shape)


@rule(np.full)
def _full(shape: object, fill_value: object, dtype: Any = None, order: str = "C") -> Array:
    extents = to_shape(shape)
    found = to_array(fill_value).dtype if dtype is None else to_dtype(dtype)
    axes = {"C": None, "F": tuple(range(len(extents))[::-1])}[order]
    return new_array(_filled(extents, fill_value, found), axes, found)


def _uniform(value: int, shape: object, dtype: Any = None, order: str = "C") -> Array:
    return _full(shape, value, FLOAT64 if dtype is None else dtype, order)


@rule(np.full_like)
def _full_like(
    a: object, fill_value: object, dtype: Any = None, order: str = "K", *, shape: object = None
) -> Array:
    model = as_ndarray(a)
    sample = rehearse(np.empty_like, model, dtype, order)
    if shape is None:
        node = graph.expand_like(to_node(fill_value, to_dtype(sample.dtype)), model.read())
        _filled(model.shape, fill_value, sample.dtype)  # Declines unless it broadcasts.
        return result_like(node, sample)
    if order not in "KC" or not layout.is_dense(model.shape, model.strides, model.dtype):
        raise Decline("the result's layout is not known")
    return _full(shape, fill_value, sample.dtype)


def _uniform_like(value: int, a: object, *arguments: Any, **keywords: Any) -> Array:
    return _full_like(a, value, *arguments, **keywords)


rule(np.zeros, np.empty)(partial(_uniform, 0))
rule(np.ones)(partial(_uniform, 1))
rule(np.zeros_like, np.empty_like)(partial(_uniform_like, 0))
rule(np.ones_like)(partial(_uniform_like, 1))

# ---- Patterns ----


@rule(np.arange)
def _arange(first: object, stop: object = None, step: object = 1, dtype: Any = None) -> Array:
    bounds = map_nest(hosts.pin, (0, first, step) if stop is None else (first, stop, step))
    if not all(type(x) in (int, float, np.int64, np.float64) for x in bounds):
        raise Decline("the bounds are not ints or floats")
    start, end, stride = bounds
    length = max(math.ceil((end - start) / stride), 0)
    found = to_dtype(np.result_type(*bounds) if dtype is None else dtype)
    if found.char in "?e" or max(map(abs, bounds)) > 2**53:
        raise Decline("the range is not computed in this type")
    # NumPy makes two elements, and takes the step from their difference.
    head = np.array([start, start + stride][:length], found)
    if length <= 2:
        return new_array(graph.constant(head))
    steps = graph.cast(graph.iota(length), found)
    node = steps * graph.constant(np.diff(head)[0]) + graph.constant(head[0])
    if head[0] + np.diff(head)[0] != head[1]:
        node = graph.where(graph.equal(graph.iota(length), 1), graph.constant(head[1]), node)
    return new_array(node)


@rule(np.linspace)
def _linspace(
    start: object, stop: object, num: object = 50, endpoint: bool = True, *, dtype: Any = None
) -> Array:
    length, endpoint = to_integer(num), hosts.pin(endpoint)
    if not (is_number(start) and is_number(stop)) or length < 2:
        raise Decline("only two or more points between numbers are computed")
    working = rehearse(np.linspace, start, stop, 2).dtype
    first, last = to_node(start, working), to_node(stop, working)
    positions, intervals = graph.iota(length), graph.scalar_extent(length) - int(bool(endpoint))
    steps, divisor = graph.cast(positions, working), graph.cast(intervals, working)
    stride = (last - first) / divisor
    node = graph.where(graph.equal(stride, 0), steps / divisor * (last - first), steps * stride)
    node = graph.where(graph.equal(positions, intervals), last, node + first)
    found = working if dtype is None else to_dtype(dtype)
    return new_array(convert(graph.apply("Floor", node) if found.kind in "iu" else node, found))


def _diagonals(rows: int, columns: int) -> Node:
    """For each element of a matrix, its column less its row."""
    if min(rows, columns) < 0:
        raise Decline("an extent is negative")
    return graph.iota(columns) - graph.unsqueeze(graph.iota(rows), [1])


@rule(np.eye)
def _eye(N: object, M: object = None, k: object = 0, dtype: Any = float) -> Array:  # noqa: N803
    diagonals = _diagonals(to_integer(N), to_integer(N if M is None else M))
    return new_array(graph.cast(graph.equal(diagonals, to_integer(k)), to_dtype(dtype)))


@rule(np.identity)
def _identity(n: object, dtype: Any = None) -> Array:
    return _eye(n, dtype=dtype)


def _triangle(keeps: np.ufunc, m: object, k: object = 0) -> Any:
    array = to_array(m)
    rows, columns = array.shape[-2:]
    kept = ufuncs.formula(keeps, [_diagonals(rows, columns), to_node(to_index(k), INT64)])
    return ufuncs.choose(Array(kept), array, array.dtype.type(0))


rule(np.tril)(partial(_triangle, np.less_equal))
rule(np.triu)(partial(_triangle, np.greater_equal))


@rule(np.diag)
def _diag(v: object, k: object = 0) -> Array:
    array = to_array(v)
    if array.ndim == 2:
        return diagonal(array, k)
    if array.ndim != 1 or to_integer(k):
        raise Decline("only the main diagonal is made from a vector")
    is_on = graph.equal(_diagonals(array.size, array.size), 0)
    return new_array(graph.where(is_on, array.read(), 0))


@rule(np.fill_diagonal)
def _fill_diagonal(a: object, val: object) -> None:
    if not (isinstance(a, Array) and a.ndim == 2 and is_number(val)):
        raise Decline("only a matrix's diagonal is filled, with a number")
    require_fit(to_array(val).read(), a.dtype)
    a.write(graph.where(graph.equal(_diagonals(*a.shape), 0), to_node(val, a.dtype), a.read()))


@rule(np.meshgrid)
def _meshgrid(*vectors: object, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    nodes, axes = [graph.ravel(to_array(x).read()) for x in vectors], list(range(len(vectors)))
    if {"xy": True, "ij": False}[indexing]:
        axes[:2] = axes[:2][::-1]
    nodes = [
        graph.unsqueeze(node, [other for other in range(len(axes)) if other != axis])
        for node, axis in zip(nodes, axes, strict=True)
    ]
    shape = graph.joined_shape([node.shape for node in nodes])
    return tuple(new_array(x if hosts.pin(sparse) else graph.expand(x, shape)) for x in nodes)


# ---- Copies ----


def _is_in_order(array: Array, order: str | None) -> bool:
    is_c = layout.is_dense(array.shape, array.strides, array.dtype)
    is_f = layout.is_fortran(array.shape, array.strides, array.dtype)
    return {None: True, "K": True, "C": is_c, "F": is_f}[order]


@rule(method="astype")
def astype(
    a: object, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Any:
    if isinstance(a, Selection):
        return ufuncs.lifted(lambda x: astype(x, dtype, order, casting, copy=copy), a)
    array, found = to_array(a), to_dtype(dtype)
    if not np.can_cast(array.dtype, found, casting):
        raise Decline(f"{array.dtype} is not cast to {found} by the rule {casting!r}")
    if array.kind is not Kind.ARRAY:
        return result(convert(array.read(), found), found)
    if _is_in_order(array, order) and not hosts.pin(copy) and found == array.dtype:
        return array
    return result_like(array.read(), rehearse(np.ndarray.astype, array, found, order))


@rule(np.astype)
def _astype_function(x: object, dtype: Any, /, *, copy: bool = True) -> Any:
    return astype(x, dtype, copy=copy)


@rule(method="copy")
def _copy_method(a: object, order: str = "C") -> Any:
    return astype(a, dtype_of(a), order)


@rule(np.copy)
def _copy(a: object, order: str = "K") -> Any:
    return _copy_method(a if isinstance(a, Selection) else as_ndarray(a), order)


@rule(np.array)
def _array(
    object: object,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
) -> Array:
    if copy is not None and copy is not True:
        raise Decline("copy=False may be an error")
    if isinstance(object, Array) and object.kind is Kind.ARRAY:
        found = object.dtype if dtype is None else dtype
        return at_least(ndmin, astype(object, found, order or "K", copy=bool(copy)))
    if not holds_values(object):
        to_array(object)  # Declines all but numbers.
        with np.errstate(all="ignore"):
            array = Array(graph.constant(object, to_dtype(dtype or np.array(object).dtype)))
    elif dtype is None or is_python_number(object):
        array = Array(to_node(object, to_dtype(dtype or to_array(object).dtype)))
    else:
        array = Array(to_fitting_node(object, to_dtype(dtype)))
    return at_least(ndmin, astype(array, array.dtype, order or "K", copy=False))


@rule(np.asarray, np.asanyarray)
def _as_array(a: object, dtype: Any = None, order: str | None = None) -> Array:
    return _array(a, dtype, copy=None, order=order)


@rule(np.ascontiguousarray)
def _as_contiguous(a: object, dtype: Any = None) -> Array:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@rule(np.asfortranarray)
def _as_fortran(a: object, dtype: Any = None) -> Array:
    return _array(a, dtype, copy=None, order="F", ndmin=1)
