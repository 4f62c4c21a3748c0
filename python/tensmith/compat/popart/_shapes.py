"""What a Builder knows of its tensors. It translates each node as a session would, and keeps only
the types. As in PopART, a node that makes no sense is not reported until a session is made."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import NodeProto, ValueInfoProto

import tensmith
from tensmith.compat.popart._errors import require, spaced
from tensmith.compat.popart._graph import Graph
from tensmith.compat.popart._node import Translation
from tensmith.compat.popart._protos import GRAPHCORE, declared_shape, read_attributes, read_tensor
from tensmith.compat.popart._scope import Scope
from tensmith.compat.popart._types import from_onnx_type, to_onnx_type

_LARGEST_SHAPING_CONSTANT = 1024
_WINDOWED = ("AveragePool", "Conv", "LpPool", "MaxPool")


class Shapes:
    def __init__(self, outer: "Shapes | None" = None) -> None:
        translation = outer._scope.translation if outer else Translation(Graph(), is_session=False)
        self._scope: Scope = Scope(translation, "", 0, outer._scope if outer else None)
        self._graph = translation.graph

    def known(self, name: str) -> tensmith.TensorInfo | None:
        value = self._scope.values.get(name)
        return value.known if value and value.known.dtype else None

    def shape(self, name: str) -> list[int] | None:
        """An open extent is -1."""
        known = self.known(name)
        if known is None or known.shape is None:
            return None
        return [extent if isinstance(extent, int) else -1 for extent in known.shape]

    def declaration(self, name: str) -> ValueInfoProto:
        known = self.known(name)
        if known is None or known.dtype is None:
            return ValueInfoProto(name=name)
        return onnx.helper.make_tensor_value_info(name, to_onnx_type(known.dtype), known.shape)

    def declare(self, value: ValueInfoProto) -> None:
        extents = declared_shape(value)
        shape = [n if isinstance(n, int) and n >= 0 else None for n in extents or ()]
        with contextlib.suppress(tensmith.Error):
            dtype = from_onnx_type(value.type.tensor_type.elem_type)
            self._scope.define(
                value.name, self._graph.input(dtype, None if extents is None else shape)
            )

    def store(self, name: str, tensor: onnx.TensorProto) -> None:
        """Only a small tensor can be a shape, so the others need not be copied."""
        self.declare(onnx.helper.make_tensor_value_info(name, tensor.data_type, list(tensor.dims)))
        value = self._scope.values.get(name)
        if value and value.size <= _LARGEST_SHAPING_CONSTANT:
            with contextlib.suppress(tensmith.Error):
                self._scope.define(name, self._graph.constant(read_tensor(tensor)))

    def infer(self, node: NodeProto, opset: int) -> None:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self.store(node.output[0], node.attribute[0].t)
            return
        self._scope.opset = opset
        try:
            self._scope.add(node)
        except tensmith.Error:
            for value in self._guess(node, opset):
                self.declare(value)

    def _guess(self, node: NodeProto, opset: int) -> Sequence[ValueInfoProto]:
        """ONNX's inference, which PopART uses, gives shapes in spite of many mistakes."""
        inputs = [self.declaration(name) for name in dict.fromkeys(node.input) if name]
        if not inputs or not all(value.HasField("type") for value in inputs):
            return []
        if (node.domain, node.op_type) == (GRAPHCORE, "Nll"):
            is_reduced = read_attributes(node).get("reduction") != "None"
            shape = [] if is_reduced else self.shape(node.input[-1])
            code = inputs[0].type.tensor_type.elem_type
            return [onnx.helper.make_tensor_value_info(node.output[0], code, shape)]
        graph = onnx.helper.make_graph([node], "node", inputs, [])
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        try:
            return list(onnx.shape_inference.infer_shapes(model).graph.value_info)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return []

    # ---- The few mistakes that PopART does report at once ----

    def check(self, node: NodeProto) -> None:
        if node.domain or node.op_type not in (*_WINDOWED, "Pad"):
            return
        shape, attributes = self.shape(node.input[0]), read_attributes(node)
        if shape is None:
            return
        if node.op_type == "Pad":
            self._check_padding(shape, attributes.get("pads", [0] * 2 * len(shape)))
            return
        for name in "strides", "pads", "dilations":
            self.check_length(name, attributes.get(name, []), len(shape) - 2)
        kernel = attributes.get("kernel_shape", [])
        if node.op_type == "Conv" and (weight := self.shape(node.input[1])):
            require(
                kernel in ([], weight[2:]) or -1 in weight,
                f"kernel_shape, {spaced(kernel)}, does not match inferred shape from weight input "
                f"'{node.input[1]}', {spaced(weight[2:])}",
            )
            kernel = weight[2:]
        if attributes.get("auto_pad", "NOTSET") == "NOTSET":
            self._check_window(shape[2:], kernel, attributes)

    @staticmethod
    def _check_padding(shape: Sequence[int], pads: Sequence[int]) -> None:
        require(
            len(pads) == 2 * len(shape),
            f"Padding vector (length {len(pads)}) doesn't contain 2 entries per input dimension "
            f"{len(shape)}",
        )
        for axis, extent in enumerate(shape):
            padded = extent + pads[axis] + pads[len(shape) + axis]
            require(extent < 0 or padded >= 0, f"Pad would give axis {axis} the extent {padded}")

    @staticmethod
    def _check_window(
        image: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]
    ) -> None:
        count = len(image)
        strides, dilations = (
            attributes.get(name, [1] * count) for name in ("strides", "dilations")
        )
        if len(kernel) != count or min([*image, *kernel, *strides], default=0) < 1:
            return
        pads = attributes.get("pads", [0] * 2 * count)
        spans = [
            (size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)
        ]
        extents = [
            (image[i] + pads[i] + pads[count + i] - spans[i]) // strides[i] + 1
            for i in range(count)
        ]
        require(
            min(extents) >= 0,
            "Window parameter values combine to give invalid spatial output shape: "
            + spaced(extents),
        )

    @staticmethod
    def check_length(name: str, entries: Sequence[int], count: int) -> None:
        if name.lower().endswith("pads"):
            require(
                len(entries) in (0, 2 * count),
                f"Padding vector (length {len(entries)}) does not have 2 values for each spatial "
                f"dimension {count}",
            )
        else:
            require(
                len(entries) in (0, count),
                f"Length of {name} vector {len(entries)} != number of spatial dimensions {count}",
            )
