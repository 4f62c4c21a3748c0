"""The part of a Builder that annotates nodes. A hint is recorded as an attribute whose name starts
with two underscores, which ONNX's tools pass over, and changes no result."""

import enum
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from numbers import Integral, Real
from typing import Any, TypeAlias

from onnx import AttributeProto, NodeProto

from tensmith.compat.popart._enums import RecomputeType
from tensmith.compat.popart._errors import popart_exception, require
from tensmith.compat.popart._options import TensorLocation
from tensmith.compat.popart._protos import keep_only, make_attribute, read_attribute
from tensmith.compat.popart._signatures import integer, integers, real, reals, text, texts

Outputs: TypeAlias = str | Collection[str]
Scoped: TypeAlias = AbstractContextManager[None]

_VIRTUAL_GRAPH = "__ipu_number"
_PIPELINE_STAGE = "__pipeline_stage"
_EXECUTION_PHASE = "__execution_phase"
_RECOMPUTE = "__recompute_output_in_backward_pass"


def plain(value: Any) -> Any:
    """An attribute's value, in the types that ONNX takes."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, Real | enum.Enum):
        return integer(value) if isinstance(value, Integral) else real(value)
    if isinstance(value, TensorLocation):
        return value.serialize()
    values = list(value)
    if all(isinstance(item, Integral) for item in values):
        return integers(values)
    return texts(values) if isinstance(values[0], str) else reals(values)


class Hints:
    def __init__(self) -> None:
        self._producers: dict[str, NodeProto] = {}
        self._open_hints: dict[str, Any] = {}

    # ---- Any attribute ----

    def _find_node(self, outputs: Outputs) -> NodeProto:
        names = {outputs} if isinstance(outputs, str) else set(texts(outputs))
        node = self._producers.get(min(names, default=""))
        if node is None or set(node.output) != names:
            raise popart_exception(
                f"Could not find a node with outputs {', '.join(sorted(names))}."
            )
        return node

    def _read(self, name: str, outputs: Outputs, kind: int, noun: str) -> Any:
        for attribute in self._find_node(outputs).attribute:
            if attribute.name == name:
                require(attribute.type == kind, f"Attribute {name} is not {noun}.")
                return read_attribute(attribute)
        raise popart_exception(f"Node does not have an attribute {name}.")

    def addNodeAttribute(
        self, attributeName: str, attributeValue: Any, nodeOutputNames: Outputs
    ) -> None:
        require(
            not self.nodeHasAttribute(attributeName, nodeOutputNames),
            f"Node already has attribute {attributeName}.",
        )
        attribute = make_attribute(text(attributeName), plain(attributeValue))
        self._find_node(nodeOutputNames).attribute.append(attribute)

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> None:
        kept = [name != attributeName for name in self.getAllNodeAttributeNames(nodeOutputNames)]
        require(not all(kept), f"Cannot remove attribute {attributeName} as it does not exist.")
        keep_only(self._find_node(nodeOutputNames).attribute, kept)

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> bool:
        return attributeName in self.getAllNodeAttributeNames(nodeOutputNames)

    def getAllNodeAttributeNames(self, nodeOutputNames: Outputs) -> list[str]:
        return [attribute.name for attribute in self._find_node(nodeOutputNames).attribute]

    def getInt64NodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> Any:
        return self._read(attributeName, nodeOutputNames, AttributeProto.INT, "an integer")

    def getInt64VectorNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> Any:
        return self._read(attributeName, nodeOutputNames, AttributeProto.INTS, "an integer vector")

    def getFloatNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> Any:
        return self._read(attributeName, nodeOutputNames, AttributeProto.FLOAT, "a float")

    def getFloatVectorNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> Any:
        return self._read(attributeName, nodeOutputNames, AttributeProto.FLOATS, "a float vector")

    def getStringNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> Any:
        return self._read(attributeName, nodeOutputNames, AttributeProto.STRING, "a string")

    def getStringVectorNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> Any:
        return self._read(attributeName, nodeOutputNames, AttributeProto.STRINGS, "a string vector")

    # ---- Hints for one node, or for all that are added inside a `with` ----

    def _tag(self, name: str, outputs: Outputs, value: Any) -> None:
        if self.nodeHasAttribute(name, outputs):
            self.removeNodeAttribute(name, outputs)
        self.addNodeAttribute(name, value, outputs)

    @contextmanager
    def _scoped(self, name: str, value: Any) -> Iterator[None]:
        outer = self._open_hints
        self._open_hints = outer | {name: plain(value)}
        try:
            yield
        finally:
            self._open_hints = outer

    def _place(self, name: str, outputs: Any, value: Any) -> Any:
        """(value) gives a context manager, and (outputs, value) tags a node."""
        if outputs is None or (value is None and not isinstance(outputs, str | set | list | tuple)):
            return self._scoped(name, value if outputs is None else outputs)
        return self._tag(name, outputs, value or 0)

    def _placement(self, name: str, noun: str, outputs: Outputs | None) -> Any:
        if outputs is not None:
            return self.getInt64NodeAttribute(name, outputs)
        require(name in self._open_hints, f"{noun} not set in current scope.")
        return self._open_hints[name]

    def virtualGraph(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
        return self._place(_VIRTUAL_GRAPH, nodeOutputNames, value)

    def pipelineStage(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
        return self._place(_PIPELINE_STAGE, nodeOutputNames, value)

    def executionPhase(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
        return self._place(_EXECUTION_PHASE, nodeOutputNames, value)

    def recomputeOutput(self, nodeOutputNames: Any = None, value: Any = None) -> Any:
        return self._place(_RECOMPUTE, nodeOutputNames, value)

    def outputTensorLocation(self, nodeOutputNames: Any = None, value: Any = None) -> Any:
        return self._place("__output_tensor_location", nodeOutputNames, value)

    def getVirtualGraph(self, nodeOutputNames: Outputs | None = None) -> Any:
        return self._placement(_VIRTUAL_GRAPH, "Virtual graph", nodeOutputNames)

    def getPipelineStage(self, nodeOutputNames: Outputs | None = None) -> Any:
        return self._placement(_PIPELINE_STAGE, "Pipeline stage", nodeOutputNames)

    def getExecutionPhase(self, nodeOutputNames: Outputs | None = None) -> Any:
        return self._placement(_EXECUTION_PHASE, "Execution phase", nodeOutputNames)

    def hasVirtualGraph(self) -> bool:
        return _VIRTUAL_GRAPH in self._open_hints

    def hasPipelineStage(self) -> bool:
        return _PIPELINE_STAGE in self._open_hints

    def hasExecutionPhase(self) -> bool:
        return _EXECUTION_PHASE in self._open_hints

    def schedulePriority(self, value: float) -> Scoped:
        return self._scoped("__schedule_priority", real(value))

    def outlineAttributes(self, attributes: Mapping[Any, Any]) -> Scoped:
        pairs = [str(part) for pair in attributes.items() for part in pair]
        return self._scoped("__outline_attribute", pairs)

    def commGroup(self, type: int = 0, groupSize: int = 0) -> Scoped:
        return self._scoped("__collectiveCommGroup", [type, groupSize])

    def recomputeOutputInBackwardPass(
        self, nodeOutputNames: Outputs, value: RecomputeType = RecomputeType.Recompute
    ) -> None:
        self._tag(_RECOMPUTE, nodeOutputNames, value)

    def getRecomputeOutputInBackwardPass(self, nodeOutputNames: Outputs) -> bool:
        return bool(
            self.getInt64NodeAttribute(_RECOMPUTE, nodeOutputNames) == RecomputeType.Recompute
        )

    def setSerializeMatMul(
        self, nodeOutputName: Outputs, mode: str, factor: int = 0, keep_precision: bool = False
    ) -> None:
        modes = ("input_channels", "reducing_dim", "output_channels", "none")
        require(
            mode in modes, f"Unsupported mat mul serialization mode '{mode}'; use one of {modes}"
        )
        self._tag("__matmul_serialize_mode", nodeOutputName, mode)
        self._tag("__matmul_serialize_factor", nodeOutputName, factor)
        self._tag("__matmul_serialize_precision", nodeOutputName, int(keep_precision))

    def setAvailableMemoryProportion(
        self, nodeOutputName: Outputs, availableMemoryProportion: float
    ) -> None:
        require(0 < availableMemoryProportion <= 1, "availableMemoryProportion must be in (0,1]")
        self._tag("__available_memory_proportion", nodeOutputName, real(availableMemoryProportion))

    def setPartialsType(self, nodeOutputName: Outputs, partialsType: str) -> None:
        self._tag("__partials_type", nodeOutputName, text(partialsType))

    def getPartialsType(self, nodeOutputName: Outputs) -> Any:
        if not self.nodeHasAttribute("__partials_type", nodeOutputName):
            return "FLOAT"
        return self.getStringNodeAttribute("__partials_type", nodeOutputName)

    def setEnableConvDithering(self, nodeOutputName: Outputs, enableConvDithering: int) -> None:
        self._tag("__enable_conv_dithering", nodeOutputName, integer(enableConvDithering))

    def setInplacePreferences(self, nodeOutputName: Outputs, prefs: Mapping[str, float]) -> None:
        self._tag("__inplace_op_names", nodeOutputName, list(prefs))
        self._tag("__inplace_op_priorities", nodeOutputName, reals(prefs.values()))

    def excludePatterns(self, nodeOutputName: Outputs, patternNames: Collection[str]) -> None:
        self._tag("__exclude_patterns", nodeOutputName, texts(patternNames))
