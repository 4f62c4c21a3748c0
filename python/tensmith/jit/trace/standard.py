"""Spells tensmith's own operators, and ONNX's newest, in those that every runtime has."""

import math
from collections.abc import Callable
from functools import partial
from typing import Final

import numpy as np

from tensmith._convert import DType
from tensmith.jit.trace import graph
from tensmith.jit.trace.graph import INT64, Node, apply, equal, where

OPSET: Final = 21


def _scatter(x: Node, rows: Node, updates: Node, reduction: str = "none") -> Node:
    inputs = x, graph.unsqueeze(rows, [rows.ndim]), updates
    return graph.emit("ScatterND", inputs, x.dtype, x.shape, reduction=reduction)


def _put_slice(x: Node, part: Node, *section: Node) -> Node:
    bounds = graph.constant(0, INT64), graph.extent_of(x, *range(x.ndim)), graph.constant(1, INT64)
    offsets = graph.reshape_like(graph.emit("Range", bounds, INT64, (math.prod(x.shape),)), x)
    offsets = graph.emit("Slice", [offsets, *section], INT64, part.shape)
    return graph.reshape_like(_scatter(graph.ravel(x), offsets, part), x)


def _put(x: Node, indices: Node, updates: Node, *, axis: int, reduction: str) -> Node:
    order = (axis, *range(axis), *range(axis + 1, x.ndim))
    end = axis + indices.ndim
    updates = graph.transpose(updates, (*range(axis, end), *range(axis), *range(end, updates.ndim)))
    y = _scatter(graph.transpose(x, order), indices, updates, reduction)
    return graph.transpose(y, graph.inverse(order))


def _is_negative(x: Node) -> Node:
    return (x < 0) | (1 / x < 0)  # The quotient tells -0 from 0.


def _atan2(y: Node, x: Node) -> Node:
    angle = apply("Atan", where(equal(y, 0), y * 0, abs(y / x)))
    angle = where(_is_negative(x), math.pi - abs(angle), abs(angle))
    return where(_is_negative(y), -angle, angle)


def _log1p(x: Node) -> Node:
    """The error in rounding 1 + x cancels in the quotient."""
    u = x + 1
    y = apply("Log", u) * (x / (u - 1))
    return where(equal(u, 1) | equal(x, math.inf), x, y)


def _expm1(x: Node) -> Node:
    u = apply("Exp", x)
    near = where(equal(u, 1), x, (u - 1) * (x / apply("Log", u)))
    return where(abs(x) < 1, near, u - 1)


def _floor_divide(a: Node, b: Node) -> Node:
    if a.dtype.kind != "f":
        return (a - apply("Mod", a, b, fmod=0)) / b
    return where(equal(b, 0), a / b, apply("Round", (a - _remainder(a, b)) / b))


def _remainder(a: Node, b: Node) -> Node:
    rest = apply("Mod", a, b, fmod=1)
    return where(~equal(rest, 0) & apply("Xor", rest < 0, b < 0), rest + b, rest)


def _mod(a: Node, b: Node, *, fmod: int) -> Node:
    """ONNX has Python's remainder only for integers."""
    if a.dtype.kind == "f" and not fmod:
        return _remainder(a, b)
    return Node(
        "Mod", (a, b), a.dtype, graph.joined_shape([a.shape, b.shape]), None, (("fmod", fmod),)
    )


def _shift(x: Node, count: Node, *, direction: str) -> Node:
    if x.dtype.kind == "u":
        return apply("BitShift", x, count, direction=direction)
    unsigned = np.dtype(np.uint64)
    factor = apply("BitShift", 1, graph.cast(count, unsigned), direction="LEFT")
    wide, factor = graph.cast(x, INT64), graph.cast(factor, INT64)
    return graph.cast(
        wide * factor if direction == "LEFT" else _floor_divide(wide, factor), x.dtype
    )


def _sign_of_bits(x: Node, *, to: DType) -> Node:
    """A trace reads a float's bits only for their sign."""
    return -graph.cast(_is_negative(x), to)


def _sort(x: Node, *, axis: int) -> Node:
    length = graph.unsqueeze(graph.extent_of(x, axis), [0])
    return graph.emit("TopK", [x, length], x.dtype, x.shape, 2, axis=axis, largest=0)


def _logarithm(base: float, x: Node) -> Node:
    return apply("Log", x) / math.log(base)


EXPANSIONS: Final[dict[str, Callable[..., Node]]] = {
    "Expm1": _expm1,
    "Log1p": _log1p,
    "Mod": _mod,
    "ai.tensmith:Atan2": _atan2,
    "ai.tensmith:Cbrt": lambda x: apply("Sign", x) * apply("Pow", abs(x), 1 / 3),
    "ai.tensmith:FloorDiv": _floor_divide,
    "ai.tensmith:Log10": partial(_logarithm, 10),
    "ai.tensmith:Log2": partial(_logarithm, 2),
    "ai.tensmith:Put": _put,
    "ai.tensmith:PutSlice": _put_slice,
    "ai.tensmith:Reinterpret": _sign_of_bits,
    "ai.tensmith:Shift": _shift,
    "ai.tensmith:Sort": _sort,
    "ai.tensmith:StopGradient": lambda x: x,  # It only keeps backward() out.
    "ai.tensmith:Trunc": lambda x: where(x < 0, apply("Ceil", x), apply("Floor", x)),
}
