"""One rule for each operator that is PopART's own, or that tensmith's opset spells differently."""

from tensmith.compat.popart._rules import (
    arithmetic,
    control,
    indexing,
    layers,
    losses,
    standard,
)
from tensmith.compat.popart._rules.standard import pass_on

__all__ = ["GRAPHCORE_RULES", "ONNX_RULES", "pass_on"]

ONNX_RULES = standard.ONNX | control.ONNX | layers.ONNX
GRAPHCORE_RULES = (
    arithmetic.GRAPHCORE
    | control.GRAPHCORE
    | indexing.GRAPHCORE
    | layers.GRAPHCORE
    | losses.GRAPHCORE
)
