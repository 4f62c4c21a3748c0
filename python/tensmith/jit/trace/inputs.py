"""What a segment takes: how each input is checked, and what stands for it in an evaluation."""

from collections.abc import Collection
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from tensmith.jit.trace import graph, hosts, layout, tensors
from tensmith.jit.trace.conversion import is_supported
from tensmith.jit.trace.program import Input, Proxy
from tensmith.jit.trace.state import Decline, Register, current
from tensmith.jit.trace.tensors import elements_of
from tensmith.jit.trace.values import Array, Host, TensorValue, Value, unwrapped

_dense_copy: Final = partial(np.array, order="C")


def _elements(value: object) -> Any:
    return elements_of(value) if tensors.is_tensor(value) else value


def is_array(value: object) -> bool:
    array = _elements(value)
    if type(array) is not np.ndarray or array.ndim > graph.MAX_RANK:
        return False
    return is_supported(array.dtype) if array is value else tensors.is_ordinary(type(value))


def declare(value: object, name: str, varying: bool | Collection[int]) -> Input:
    if hosts.is_plain_number(value):
        return Input(Proxy(), name, type(value))
    if not is_array(value):
        kind = f"an array of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
        raise Decline(f"{name} is {kind}, which tensmith does not compute with")
    array = _elements(value)
    axes = range(array.ndim * varying) if isinstance(varying, bool) else varying
    shape = tuple(None if axis in axes else extent for axis, extent in enumerate(array.shape))
    stop_gradient = None if array is value else value.stop_gradient  # type: ignore[attr-defined]
    return Input(Proxy(), name, type(value), array.dtype, shape, stop_gradient)


def fits(value: object, declared: Input) -> bool:
    if type(value) is not declared.type or declared.dtype is None:
        return type(value) is declared.type
    array = _elements(value)
    return (
        is_array(value)
        and (array.dtype, array.ndim) == (declared.dtype, len(declared.shape))
        and all(n in (None, found) for n, found in zip(declared.shape, array.shape, strict=True))
        and (array is value or value.stop_gradient == declared.stop_gradient)  # type: ignore[attr-defined]
    )


def bind(value: object, declared: Input, position: int) -> Value:
    state, register = current(), Register(input=position)
    if declared.dtype is None:
        return Host(value, register)
    if id(value) in state.bound:
        known = state.bound[id(value)]
        root = unwrapped(known)
        assert isinstance(root, Array) and root.varying is not None
        root.varying |= _varying_axes(root, declared)
        return known
    is_tensor = declared.stop_gradient is not None
    root = _bind_array(
        _elements(value), Register(elements_of, (register,)) if is_tensor else register
    )
    root.varying = _varying_axes(root, declared)
    bound: Value = root
    if is_tensor:
        stops = bool(declared.stop_gradient)
        bound = TensorValue(root, stops, declared.type, register, tensors.is_part(value))
    state.bound[id(value)] = bound
    return bound


def _varying_axes(root: Array, declared: Input) -> frozenset[int]:
    axes = frozenset(axis for axis, extent in enumerate(declared.shape) if extent is None)
    for axis in sorted(axes):
        current().is_dynamic = True
        if root.shape[axis] > 1:  # 0 and 1 are in too many shapes by chance.
            current().extents.setdefault(root.shape[axis], (root.first, axis))
    return axes


def _bind_array(array: NDArray[Any], register: Register) -> Array:
    """The plan reads dense memory as it lies, in any order of axes. Other memory is copied."""
    order, memory = layout.axis_order(array.shape, array.strides), register
    if not (
        array.flags.aligned and layout.is_dense(array.shape, array.strides, array.dtype, order)
    ):
        order, memory = tuple(range(array.ndim)), Register(_dense_copy, (register,))
    node = graph.emit("input", (), array.dtype, tuple(array.shape[axis] for axis in order), memory)
    root = Array(graph.transpose(node, graph.inverse(order)), array.strides)
    root.source, root.memory, root.depth = register, node, 0
    root.is_writeable = array.flags.writeable and not layout.may_overlap_itself(
        array.shape, array.strides, array.dtype
    )
    return root
