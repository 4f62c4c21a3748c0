"""ONNX's operators. Most pass as they are; here are those that changed, or that PopART bends."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import onnx

from tensmith._convert import is_float
from tensmith.compat.popart._errors import NotOfferedError, popart_exception, require, spaced
from tensmith.compat.popart._graph import Value
from tensmith.compat.popart._node import Node, Rule
from tensmith.compat.popart._opsets import ONNX_OPSETS
from tensmith.compat.popart._protos import domain_name
from tensmith.compat.popart._types import to_onnx_type

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]

# Attributes that have become the inputs after the first.
_MOVED = {
    "Clip": ("min", "max"),
    "Pad": ("pads", "value"),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "TopK": ("k",),
    "Unsqueeze": ("axes",),
} | {f"Reduce{kind}": ("axes",) for kind in REDUCTIONS}
_DROPPED = {"broadcast", "output_sequence"}
# The opsets from which these mean what they do now. PopART has none of the earlier forms.
_SETTLED = {"DFT": 20, "GridSample": 20, "GroupNormalization": 21, "HammingWindow": 29, "Scan": 9}


def own_attributes(node: Node) -> dict[str, Any]:
    """Without the hints, and whatever else addNodeAttribute() has attached."""
    if domain_name(node.proto.domain):
        return {key: value for key, value in node.attributes.items() if not key.startswith("__")}
    try:
        known = onnx.defs.get_schema(node.operator, node.opset).attributes
    except onnx.defs.SchemaError:
        raise popart_exception(f"{node}: opset {node.opset} has no such operator") from None
    if node.opset < _SETTLED.get(node.operator, 0):
        raise NotOfferedError(f"{node.operator} in opset {node.opset}")
    return {key: node.attributes[key] for key in known.keys() & node.attributes.keys() - _DROPPED}


def pass_on(
    node: Node,
    inputs: Sequence[Value | None] | None = None,
    changes: Mapping[str, Any] = {},
    operator: str | None = None,
) -> list[Value]:
    """The same node, with other inputs or attributes if given. A change to None removes one."""
    attributes = {k: v for k, v in (own_attributes(node) | dict(changes)).items() if v is not None}
    return node.graph.add(
        operator or f"{domain_name(node.proto.domain)}:{node.operator}",
        node.inputs if inputs is None else inputs,
        attributes,
        list(node.proto.output),
    )


def as_indices(node: Node, positions: Value) -> Value:
    """A device's indices have 32 bits, though a Builder reports the type that ONNX gives them."""
    return positions.to(np.int32) if node.translation.is_session else positions


def _match_widths(values: Sequence[Value]) -> list[Value]:
    """PopART narrows 64-bit integers, so its programs mix them freely with those of 32 bits."""
    dtypes = {value.dtype for value in values}
    for narrow, wide in (np.int32, np.int64), (np.uint32, np.uint64):
        if {np.dtype(narrow), np.dtype(wide)} <= dtypes:
            values = [value.to(narrow) if value.dtype == wide else value for value in values]
    return list(values)


def _constant(node: Node) -> Value:
    require(
        "sparse_value" not in node.attributes,
        "The Constant op attribute 'sparse_value' is not supported.",
    )
    if "value" not in node.attributes:
        return pass_on(node)[0]
    return node.graph.constant(node.get("value"), name=node.proto.output[0])


def _check_broadcast(node: Node, values: Sequence[Value]) -> None:
    """Words PopART's two commonest complaints as it does. The library would refuse both anyway."""
    if not node.translation.is_session:
        return
    failure = f"np broadcasting failed on '{node}'"
    for a, b in combinations(dict.fromkeys(value.info for value in values), 2):
        m, n = a.shape(), b.shape()
        require(
            a.dataType() == b.dataType() or node.operator in ("Pow", "Where"),
            f"{failure}, incompatible types {a.data_type()} and {b.data_type()} "
            f"(shapes {spaced(m)} and {spaced(n)})",
        )
        require(
            all(i == j or 1 in (i, j) for i, j in zip(m[::-1], n[::-1], strict=False)),
            f"{failure}, frames {m} and {n} are not aligned",
        )


def _elementwise(node: Node) -> list[Value]:
    inputs = _match_widths(node.given())
    if node.get("broadcast", 0) and "axis" in node.attributes:  # Opset 6.
        inputs[1] = inputs[1].align(node.axis(node.get("axis"), node[0].rank), node[0].rank)
    _check_broadcast(node, inputs)
    return pass_on(node, inputs, {"axis": None})


def _mul(node: Node) -> Value | list[Value]:
    for half, scalar in (node[0], node[1]), (node[1], node[0]):
        if half.dtype == np.float16 and scalar.dtype == np.float32 and scalar.size == 1:
            return (half.widen() * scalar).to(np.float16)
    return _elementwise(node)


def _moved_input(node: Node, name: str) -> Value | None:
    value, dtype = node.attributes.get(name), node[0].dtype
    if isinstance(value, float):
        if node.operator == "Clip" and not is_float(dtype):
            limits = np.iinfo(dtype)
            return node.graph.constant(min(max(value, limits.min), limits.max), dtype)
        return node.graph.constant(value, dtype)
    return None if value is None else node.graph.integers(np.ravel(value))


def _with_moved_attributes(node: Node) -> list[Value]:
    names = _MOVED[node.operator]
    if len(node.inputs) > 1:
        return pass_on(node)
    changes: dict[str, Any] = dict.fromkeys(names)
    if node.operator.startswith("Reduce") and node.attributes.get("axes") == []:
        changes["noop_with_empty_axes"] = 1  # To PopART, only absent axes mean all of them.
    return pass_on(node, [node[0], *(_moved_input(node, name) for name in names)], changes)


def _top_k(node: Node) -> list[Value]:
    values, positions = _with_moved_attributes(node)
    return [values, as_indices(node, positions)]


def _along_rows(node: Node) -> Value:
    """Before opset 13, a row is all of the axes from `axis` on."""
    x, axis = node[0], node.get("axis", 1 if node.opset < 13 else -1)
    axis = axis if axis == x.rank else node.axis(axis, x.rank)
    if node.opset < 13 and axis != x.rank - 1:
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        return rows.apply(node.operator, axis=1).reshape(*x.shape)
    (y,) = pass_on(node, changes={"axis": axis})
    if node.operator == "Softmax" and axis == x.rank - 1:
        node.translation.logits[y] = x
    return y


def _resize(node: Node) -> list[Value]:
    is_old = node.operator == "Upsample" or node.opset < 11
    inputs, rounding = list(node.inputs), node.attributes.get("nearest_mode")
    if is_old:
        scales = node.optional(1) or node.graph.constant(node.get("scales"), np.float32)
        inputs = [node[0], None, scales]
    inputs[1:3] = [x and x.to(np.float32) for x in inputs[1:3]]
    changes = {"scales": None, "nearest_mode": rounding}
    if (is_old and not rounding) or (
        rounding == "pytorch" and node.get("mode", "nearest") == "nearest"
    ):
        changes["coordinate_transformation_mode"] = "asymmetric"
    if rounding == "pytorch" or (is_old and not rounding):
        changes["nearest_mode"] = "floor"
    return pass_on(node, inputs, changes, "Resize")


def _transpose(node: Node) -> list[Value]:
    order, shape = node.get("perm", []), node[0].known.shape or ()
    require(
        len(order) in (0, len(shape)) or not node.translation.is_session,
        f"Rank of permutation tensor {spaced(order)}, rank {len(order)} must be equal to rank of "
        f"input tensor, shape {spaced(shape)}, rank {len(shape)}.",
    )
    return pass_on(node, changes={"perm": order or None})


def _conv(node: Node) -> list[Value]:
    """A negative pad cuts the image."""
    pads = node.get("pads", [])
    if min(pads, default=0) >= 0:
        return pass_on(node)
    half, cuts = len(pads) // 2, [min(pad, 0) for pad in pads]
    x = node[0].apply("Pad", node.graph.integers([0, 0, *cuts[:half], 0, 0, *cuts[half:]]))
    return pass_on(node, [x, *node.inputs[1:]], {"pads": [max(pad, 0) for pad in pads]})


def _conv_transpose(node: Node) -> list[Value]:
    """output_shape may include the batch and the channels. An odd cut goes where ONNX said when
    PopART was written, which is the opposite of what it says now."""
    if "output_shape" not in node.attributes or node.opset > ONNX_OPSETS[-1]:
        return pass_on(node)
    count = node[0].rank - 2
    wanted = node.get("output_shape")[-count:]
    is_upper = node.get("auto_pad", "NOTSET") == "SAME_UPPER"
    auto_pad = "SAME_LOWER" if is_upper else "SAME_UPPER"
    return pass_on(node, changes={"output_shape": wanted, "auto_pad": auto_pad, "pads": None})


def _one_hot(node: Node) -> list[Value]:
    positions = node[0]
    if node.opset < 11 and positions.dtype.kind != "u":  # A negative one chose no class then.
        positions = positions.to(np.int64)
        positions = positions.where(~(positions < 0), np.iinfo(np.int64).max)
    return pass_on(node, [positions, node[1], node[2]])


def _prelu(node: Node) -> list[Value]:
    x, slope = node[0], node[1]
    is_per_channel = node.opset < 7 and slope.rank == 1 and x.rank > 1
    return pass_on(node, [x, slope.align(1, x.rank) if is_per_channel else slope])


def _roi_align(node: Node) -> list[Value]:
    changes = {"coordinate_transformation_mode": "output_half_pixel"} if node.opset < 16 else {}
    return pass_on(node, changes=changes)


def _random(node: Node) -> list[Value]:
    node.require(
        "seed" not in node.attributes or not node.translation.is_session,
        "Optional seed attribute is not supported. Use session::setRandomSeed instead.",
    )
    node.translation.is_random = True
    if not node.operator.endswith("Like"):
        return pass_on(node)
    # Only the input's type and shape count, so it need not be streamed or have a gradient.
    changes = {"shape": node[0].shape, "dtype": node.get("dtype", to_onnx_type(node[0].dtype))}
    return pass_on(node, [], changes, node.operator.removesuffix("Like"))


_ELEMENTWISE = "Add And Div Equal Greater Less Max Mean Min Mod Or Pow Sub Sum Where Xor"
_RANDOM = "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"

ONNX: dict[str, Rule] = {
    **dict.fromkeys(_MOVED, _with_moved_attributes),
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_RANDOM.split(), _random),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _along_rows),
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda node: as_indices(node, pass_on(node)[0])),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Concat": lambda node: pass_on(node, _match_widths(node.given())),
    "Constant": _constant,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Mul": _mul,
    "OneHot": _one_hot,
    "PRelu": _prelu,
    "RoiAlign": _roi_align,
    "Round": lambda node: pass_on(node, operator="ai.tensmith:RoundAway"),
    "Scatter": lambda node: pass_on(node, operator="ScatterElements"),
    "TopK": _top_k,
    "Transpose": _transpose,
}
