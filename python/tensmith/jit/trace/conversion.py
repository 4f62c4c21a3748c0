"""Turns arguments into arrays, nodes and integers, and nodes into results, as NumPy does."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Final

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensmith._convert import DType
from tensmith.jit.trace import graph, hosts, layout
from tensmith.jit.trace.graph import BOOL, INT32, INT64, Node, Shape
from tensmith.jit.trace.program import leaves, map_nest
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array, Host, Kind, Selection, Value, count

PYTHON_TYPES: Final = {"b": bool, "i": int, "f": float}


def is_supported(dtype: DType) -> bool:
    return dtype.char in graph.TYPE_CODES and dtype.isnative and dtype.metadata is None


def to_dtype(dtype: Any) -> DType:
    found: DType = np.dtype(dtype)
    if not is_supported(found):
        raise Decline(f"tensmith does not compute with {found}")
    return found


def python_type(value: object) -> type:
    """What type() would say."""
    if isinstance(value, Host):
        return type(value.value)
    if isinstance(value, Array) and value.kind is not Kind.ARRAY:
        return value.dtype.type if value.kind is Kind.SCALAR else PYTHON_TYPES[value.dtype.kind]
    return np.ndarray if isinstance(value, Array | Selection) else type(value)


def is_python_number(value: object) -> bool:
    return python_type(value) in (bool, int, float)


def is_number(value: object) -> bool:
    return is_python_number(value) or issubclass(python_type(value), np.number | np.bool_)


def to_array(value: object) -> Array:
    """As np.asarray(), except that a scalar may stay one."""
    if isinstance(value, Array):
        return value
    if isinstance(value, Host):
        return Array(hosts.feed(value, to_dtype(type(value.value))), kind=Kind.SCALAR)
    if isinstance(value, Selection):
        raise Decline("the length of an array that a mask selects is not known")
    if isinstance(value, list | tuple) and holds_values(value):
        parts = [to_array(item) for item in value]
        dtype = np.result_type(*(part.dtype for part in parts))
        return Array(_stack([to_node(part, dtype) for part in parts]))
    if not (is_number(value) or type(value) in (list, tuple, range)):
        raise Decline(f"a {type(value).__name__} is not read as an array")
    array = np.array(value)
    return Array(graph.constant(array, to_dtype(array.dtype)))


def dtype_of(value: object) -> DType:
    return (value.full if isinstance(value, Selection) else to_array(value)).dtype


def holds_values(nest: object) -> bool:
    return any(isinstance(leaf, Value) for leaf in leaves(nest))


def _stack(items: Sequence[Node]) -> Node:
    if len({item.shape for item in items}) > 1:
        raise Decline("the items differ in shape")
    return graph.concat([graph.unsqueeze(item, [0]) for item in items], 0)


@cache
def _overflow_is_lowest() -> bool:
    """On x86, a float that does not fit an integer becomes the lowest one. Others saturate."""
    with np.errstate(invalid="ignore"):
        return bool(np.array(np.inf).astype(np.int64) < 0)


def convert(x: Node, dtype: DType) -> Node:
    """As astype(). A float goes through the integer type that the processor converts to."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return graph.cast(x, dtype)
    wide = INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64
    x = graph.cast(x, np.promote_types(x.dtype, np.float32))
    whole = graph.cast(x, wide)
    if _overflow_is_lowest():
        lowest = np.iinfo(wide).min
        whole = graph.where(x < -float(lowest), whole, lowest)
    elif dtype.kind == "u":
        whole = graph.cast(x, np.dtype(f"u{wide.itemsize}"))
    if dtype == np.uint64:
        return graph.where(x >= 2.0**63, graph.cast(x, dtype), graph.cast(whole, dtype))
    return graph.cast(whole, dtype)


def to_node(value: object, dtype: DType) -> Node:
    """The elements as `dtype`. A Python number that does not fit is an error, as in NumPy."""
    if isinstance(value, Host) and is_python_number(value):
        return hosts.feed(value, dtype)
    if type(value) in (bool, int, float):
        with np.errstate(over="ignore"):
            return graph.constant(value, dtype)
    node = to_array(value).read()
    if is_python_number(value):
        require_fit(node, dtype)
    return convert(node, dtype)


def to_fitting_node(value: object, dtype: DType) -> Node:
    """The elements as `dtype`, which they must fit. The items of a list are converted one by one,
    since their common type might round them."""
    if isinstance(value, list | tuple) and holds_values(value):
        return _stack([to_fitting_node(item, dtype) for item in value])
    node = to_array(value).read()
    require_fit(node, dtype)
    return convert(node, dtype)


def require_fit(x: Node, dtype: DType) -> None:
    if dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
        limits, number = np.iinfo(dtype), graph.cast(x, graph.FLOAT64)
        graph.require((number >= float(limits.min)) & (number < float(limits.max + 1)))


def to_truth(value: object) -> Node:
    return graph.cast(to_array(value).read(), BOOL)


def to_integer(value: Any) -> int:
    """An argument that decides a shape."""
    if python_type(value) is bool:
        raise Decline("a bool is given for an integer")
    return operator.index(hosts.pin(value))


def to_shape(value: Any) -> Shape:
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(map(to_integer, items))


def to_axis(axis: Any, ndim: int) -> int:
    return normalize_axis_index(to_integer(axis), ndim)


def to_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(to_shape(axis), ndim)


def miniature(value: object) -> Any:
    """What NumPy is asked about in place of `value`."""
    if isinstance(value, Array) and value.kind is Kind.ARRAY:
        return layout.miniature(value.shape, value.strides, value.dtype)
    if isinstance(value, Selection):
        raise Decline("the length of an array that a mask selects is not known")
    return python_type(value)(1) if isinstance(value, Value) else value


def rehearse(function: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
    """What NumPy gives for miniatures: a result of the right type and layout, or a scalar."""
    arguments, keywords = map_nest(miniature, (arguments, keywords))
    return function(*arguments, **keywords)


def result_like(node: Node, sample: Any) -> Array:
    """A new array that holds `node`, and is otherwise like the result of a rehearsal."""
    node = convert(node, to_dtype(sample.dtype))
    if not isinstance(sample, np.ndarray):
        return result(node, sample.dtype)
    if sample.ndim != node.ndim:
        raise Decline(f"NumPy gives {sample.ndim} axes, not {node.ndim}")
    return new_array(node, layout.axis_order(sample.shape, sample.strides), sample.dtype)


def new_array(node: Node, order: Shape | None = None, dtype: DType | None = None) -> Array:
    """`dtype` tells apart the types that compare equal, such as long and long long."""
    count(math.prod(node.shape))
    array = Array(node, layout.dense(node.shape, node.dtype, order))
    array.dtype = node.dtype if dtype is None else dtype
    return array


def result(node: Node, dtype: DType | None = None) -> Array:
    """A new array in C's order or, with no axes, a scalar."""
    array = new_array(node, None, dtype)
    if not node.shape:
        array.kind, array.is_writeable = Kind.SCALAR, False
    return array


def deliver(value: Array, out: object) -> Array:
    """`value`, or else `out` once it has been written there."""
    if out is None:
        return value
    if not isinstance(out, Array) or (out.dtype, out.shape) != (value.dtype, value.shape):
        raise Decline("out differs from the result in type or shape")
    out.write(value.read())
    return out
