"""Graphcore's elementwise operators."""

from typing import Any

import numpy as np

from tensmith._convert import is_float
from tensmith.compat.popart._graph import Value
from tensmith.compat.popart._node import Node, Rule
from tensmith.compat.popart._types import from_onnx_type


def _same_as(operator: str, **attributes: Any) -> Rule:
    return lambda node: node.graph.add(operator, node.inputs, attributes)


def _times(x: Value, factor: Value | float) -> Value:
    """In a type that holds both."""
    if isinstance(factor, Value):
        x = x.widen()
        return x * factor.to(x.dtype).reshape()
    is_exact = is_float(x.dtype) or factor == int(factor)
    return (x.widen() if is_exact else x.to(np.float64)) * factor


def _scaled_add(node: Node) -> Value:
    a, b = (_times(node[i], node.optional(2 + i) or node.get(f"scale{i}", 1.0)) for i in (0, 1))
    if a.dtype != b.dtype:
        a, b = a.to(np.float64), b.to(np.float64)
    return (a + b).to(node[0].dtype)


def _increment_mod(node: Node) -> Value:
    x, increment = node[0], float(node.get("increment"))
    return (x.widen() + increment).apply("Mod", node.get("modulus"), fmod=1).to(x.dtype)


def _init(node: Node) -> Value:
    """NoInit leaves the elements open, and zeros will do."""
    return node.graph.full(node.get("shape", []), 0, from_onnx_type(node.get("data_type")))


def _bucketize(node: Node) -> Value:
    """A binary search, for all elements at once. NaN comes before no bound, and so goes last."""
    x, bounds = node[0], node[1]
    node.require(bounds.rank == 1, "the boundaries must have one axis")
    if x.dtype != bounds.dtype:
        x, bounds = x.to(np.float64), bounds.to(np.float64)
    low, high = (node.graph.full(x.shape, end, np.int32) for end in (0, bounds.size))
    for _ in range(bounds.size.bit_length()):
        middle = (low + high) / 2
        bound = bounds.take(middle.apply("Min", bounds.size - 1))
        is_before = low.equals(high) | (x < bound if node.get("right", 0) else x <= bound)
        low, high = low.where(is_before, middle + 1), middle.where(is_before, high)
    return low


GRAPHCORE: dict[str, Rule] = {
    "Atan2": _same_as("ai.tensmith:Atan2"),
    "BitwiseAnd": _same_as("BitwiseAnd"),
    "BitwiseNot": _same_as("BitwiseNot"),
    "BitwiseOr": _same_as("BitwiseOr"),
    "BitwiseXnor": lambda node: node[0].apply("BitwiseXor", node[1]).apply("BitwiseNot"),
    "BitwiseXor": _same_as("BitwiseXor"),
    "Bucketize": _bucketize,
    "Detach": lambda node: node[0].detach(),
    "Expm1": _same_as("Expm1"),
    "Fmod": _same_as("Mod", fmod=1),
    "Gelu": _same_as("Gelu", approximate="tanh"),
    "GeluErf": _same_as("Gelu"),
    "IncrementMod": _increment_mod,
    "Init": _init,
    "Log1p": _same_as("Log1p"),
    "NearbyInt": _same_as("Round"),
    "Nop": lambda node: node[0],
    "Remainder": _same_as("Mod"),
    "Round": _same_as("ai.tensmith:RoundAway"),
    "Scale": lambda node: _times(node[0], node.get("scale", 1.0)).to(node[0].dtype),
    "ScaledAdd": _scaled_add,
    "Swish": _same_as("Swish"),
    "TensorRemap": lambda node: node[0],
}
