"""Edits to a whole model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from tensmith.compat.popart import _protos as protos
from tensmith.compat.popart._errors import require
from tensmith.compat.popart._signatures import texts
from tensmith.compat.popart._types import from_onnx_type, to_onnx_type

_TYPE_ATTRIBUTES = ("to", "dtype", "data_type", "outDataType")
_DEFAULT_TO_FLOAT = ("RandomNormal", "RandomUniform")


class GraphTransformer:
    def __init__(self, modelProtoOrFilename: protos.Source) -> None:
        self._model = protos.load_model(modelProtoOrFilename)
        self._graph = self._model.graph

    def getModelProto(self) -> bytes:
        return bytes(self._model.SerializeToString())

    def saveInitializersExternally(self, ids: Sequence[str], filename: protos.FileName) -> None:
        protos.move_initializers_out(self._model, texts(ids), filename)

    # ---- Types ----

    def _convert(self, source: DTypeLike, target: DTypeLike, clip: bool = False) -> None:
        source, target = np.dtype(source), np.dtype(target)
        old, new = to_onnx_type(source), to_onnx_type(target)
        converted = []  # Nothing changes until all are known to fit.
        for tensor in protos.stored_tensors(self._graph):
            if tensor.data_type != old:
                continue
            array = protos.read_tensor(tensor)
            if target.kind in "iu":
                limits = np.iinfo(target.name)
                fitted = np.asarray(array.clip(limits.min, limits.max))
                require(
                    clip or np.array_equal(array, fitted),
                    f"In convert{source.name.upper()}To{target.name.upper()}, cannot cast "
                    f"'{tensor.name}': a number is too large. Pass clip=True to clip it.",
                )
                array = fitted
            with np.errstate(over="ignore"):
                converted.append((tensor, array.astype(target)))
        for tensor, array in converted:
            protos.fill_tensor(tensor, array)
        for graph in protos.graphs_within(self._graph):
            for value in *graph.input, *graph.output, *graph.value_info:
                if value.type.tensor_type.elem_type == old:
                    value.type.tensor_type.elem_type = new
        for node in protos.nodes_within(self._graph):
            names = [attribute.name for attribute in node.attribute]
            if node.op_type in _DEFAULT_TO_FLOAT and "dtype" not in names:
                node.attribute.append(helper.make_attribute("dtype", TensorProto.FLOAT))
            for attribute in node.attribute:
                if attribute.name in _TYPE_ATTRIBUTES and attribute.i == old:
                    attribute.i = new

    def convertFloatsToHalfs(self) -> None:
        self._convert(np.float32, np.float16)

    def convertDoublesToFloats(self) -> None:
        self._convert(np.float64, np.float32)

    def convertDoublesToHalfs(self) -> None:
        self._convert(np.float64, np.float16)

    def convertINT64ToINT32(self, clip: bool = False) -> None:
        self._convert(np.int64, np.int32, clip)

    # ---- Structure ----

    def convertInitializersToConstants(self, ids: Sequence[str]) -> None:
        graph, names = self._graph, dict.fromkeys(texts(ids))
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        for name in names:
            # The misspelling is PopART's.
            require(name in tensors, f"TensorId {name} not in the model initalizers")
        for name in reversed(names):
            value = protos.make_tensor(protos.read_tensor(tensors[name]))
            graph.node.insert(0, helper.make_node("Constant", [], [name], value=value))
        for entries in graph.initializer, graph.input:
            protos.keep_only(entries, [entry.name not in names for entry in entries])

    def convertAllFixedPointInitializersToConstants(self) -> None:
        tensors = self._graph.initializer
        self.convertInitializersToConstants(
            [tensor.name for tensor in tensors if from_onnx_type(tensor.data_type).kind in "biu"]
        )

    def prepareNodesForTraining(self) -> None:
        """Gives each batch normalisation its five outputs."""
        for node in protos.nodes_within(self._graph):
            if node.op_type == "BatchNormalization":
                first, count = node.output[0], len(node.output)
                node.output.extend(f"{first}/statistic{index}" for index in range(count, 5))

    def removeUnusedInputs(self) -> None:
        used = {name for node in protos.nodes_within(self._graph) for name in node.input}
        for graph in protos.graphs_within(self._graph):
            used.update(output.name for output in graph.output)
        for entries in self._graph.initializer, self._graph.input:
            protos.keep_only(entries, [entry.name in used for entry in entries])
