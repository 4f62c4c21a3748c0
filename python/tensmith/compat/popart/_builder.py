"""PopART's Builder, which writes an ONNX model. Sessions see nothing else of it."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto

import tensmith
from tensmith.compat import MissingNameError
from tensmith.compat.popart import _protos as protos
from tensmith.compat.popart._enums import DataType, ReplicatedStreamMode
from tensmith.compat.popart._errors import NotOfferedError, popart_exception, require, require_type
from tensmith.compat.popart._graphcore import AiGraphcore
from tensmith.compat.popart._hints import Hints, plain
from tensmith.compat.popart._opsets import DEFAULT_ONNX_OPSET, GRAPHCORE_OPSET, ONNX_OPSETS, AiOnnx
from tensmith.compat.popart._options import InputSettings, VariableSettings
from tensmith.compat.popart._protos import GRAPHCORE
from tensmith.compat.popart._rules.control import DEFAULT_GRAPH_NAME
from tensmith.compat.popart._scope import OPSET_ATTRIBUTE
from tensmith.compat.popart._shapes import Shapes
from tensmith.compat.popart._signatures import integer, integers, tensor, text, texts
from tensmith.compat.popart._types import TensorInfo, to_dtype, to_onnx_type

BROADCAST_KEY = "popart.broadcast_input."  # In the model's metadata, before an input's id.

_IR_VERSION = 4
_log = logging.getLogger("popart.builder")
_graph_numbers = itertools.count()


class Builder(Hints):
    def __init__(
        self,
        modelProtoOrFilename: protos.Source | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self._parent: Builder | None = None
        self._shapes = Shapes()
        self._scopes: list[str] = []
        self._ids: set[str] = set()
        self._descendants_ids: set[str] = set()
        self._suffixes: dict[str, int] = {}  # No lower one is free.
        self._borrowed: set[str] = set()  # The inputs that are the parent's tensors.
        self._opsets: dict[str, int] = {}
        if modelProtoOrFilename is None:
            self._model = ModelProto(
                ir_version=_IR_VERSION,
                producer_name="tensmith",
                producer_version=tensmith.__version__,
            )
            self.setGraphName(f"{DEFAULT_GRAPH_NAME}{next(_graph_numbers)}")
        else:
            self._load(modelProtoOrFilename)
        if opsets is not None:
            self._choose_opsets(opsets)

    def _load(self, source: protos.Source) -> None:
        self._model = protos.load_model(source)
        self._opsets = protos.opsets_of(self._model)
        graph = self._model.graph
        for inner in protos.graphs_within(graph):
            ids = self._ids if inner is graph else self._descendants_ids
            ids.update(value.name for value in (*inner.input, *inner.initializer))
            ids.update(name for node in inner.node for name in node.output)
        for value in graph.input:
            self._shapes.declare(value)
        for stored in graph.initializer:
            self._shapes.store(stored.name, stored)
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            self._note(node)
            for name in declared.keys() & node.output:
                if self._shapes.shape(name) is None:
                    self._shapes.declare(declared[name])

    @property
    def _itself(self) -> "Builder":
        return self

    # ---- Opsets ----

    def _choose_opsets(self, opsets: Mapping[str, int]) -> None:
        require(
            {"ai.onnx", GRAPHCORE} <= opsets.keys(),
            f"opsets needs a version for both ai.onnx and {GRAPHCORE}",
        )
        if opsets["ai.onnx"] not in ONNX_OPSETS or opsets[GRAPHCORE] != GRAPHCORE_OPSET:
            raise ValueError(
                f"Unsupported opsets {dict(opsets)}: ai.onnx must be from {ONNX_OPSETS[0]} to "
                f"{ONNX_OPSETS[-1]}, and {GRAPHCORE} must be {GRAPHCORE_OPSET}"
            )
        self._select(opsets["ai.onnx"])
        self._opsets |= {protos.domain_name(name): version for name, version in opsets.items()}

    def _select(self, version: int) -> AiOnnx:
        chosen = self._opsets.setdefault("", version)
        if chosen != version:
            raise RuntimeError(
                f"Invalid opset 'aiOnnxOpset{version}' selected. Opset for domain ai.onnx already "
                f"defined as {chosen}"
            )
        return AiOnnx(self, version)

    @property
    def _opset(self) -> int:
        return self._opsets.get("", DEFAULT_ONNX_OPSET)

    @property
    def aiOnnx(self) -> AiOnnx:
        return self._select(self._opset)

    @property
    def aiGraphcore(self) -> AiGraphcore:
        return AiGraphcore(self)

    aiGraphcoreOpset1 = aiGraphcore

    def __getattr__(self, name: str) -> AiOnnx:
        for version in ONNX_OPSETS:
            if name == f"aiOnnxOpset{version}":
                return self._select(version)
        raise MissingNameError(f"tensmith does not offer popart.Builder.{name}")

    # ---- Names ----

    def _lineage(self) -> Iterator["Builder"]:
        yield self
        if self._parent:
            yield from self._parent._lineage()

    def _sees(self, name: str) -> bool:
        return any(name in builder._ids for builder in self._lineage())

    def _require_tensor(self, name: str) -> None:
        require(self._sees(text(name)), f"Unknown tensor '{name}': this builder has no such id")

    def _new_id(self, stem: str) -> str:
        stem = name = self.getNameScope(stem)
        while self._sees(name) or name in self._descendants_ids:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}/{self._suffixes[stem]}"
        self._ids.add(name)
        for ancestor in itertools.islice(self._lineage(), 1, None):
            ancestor._descendants_ids.add(name)
        return name

    @contextmanager
    def nameScope(self, name: str) -> Iterator[None]:
        self._scopes.append(text(name))
        try:
            yield
        finally:
            self._scopes.pop()

    def getNameScope(self, name: str = "") -> str:
        return "/".join([*self._scopes, text(name)])

    def setGraphName(self, name: str) -> None:
        self._model.graph.name = text(name)

    # ---- Inputs and outputs ----

    def addInputTensor(self, *values: Any, **keywords: Any) -> str:
        """(tensorInfo[, settings], debugContext="") or (dataType, shape[, settings], ...)"""
        rest = list(values)

        def take(keyword: str, kind: Any, default: Any = None) -> Any:
            return (
                rest.pop(0)
                if rest and isinstance(rest[0], kind)
                else keywords.pop(keyword, default)
            )

        info = take("tensorInfo", TensorInfo)
        if info is None:
            data_type = take("dataType", str | DataType | np.dtype | type)
            require_type(
                "addInputTensor(): the first argument", data_type, str, DataType, np.dtype, type
            )
            info = TensorInfo(data_type, integers(take("shape", object)))
        settings, name = take("settings", InputSettings), take("debugContext", str, "")
        if rest or keywords:
            raise TypeError(f"addInputTensor(): incompatible function arguments {rest or keywords}")
        name = self._new_id(text(name) or "input")
        code = to_onnx_type(to_dtype(info.dataType()))
        self._model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, info.shape()))
        self._shapes.declare(self._model.graph.input[-1])
        if settings and settings.replicatedStreamMode() == ReplicatedStreamMode.Broadcast:
            self._model.metadata_props.add(key=BROADCAST_KEY + name, value="1")
        return name

    def addInitializedInputTensor(
        self, initVal: Any, variableSettings: VariableSettings | str = "", debugContext: str = ""
    ) -> str:
        require_type("variableSettings", variableSettings, VariableSettings, str)
        if isinstance(variableSettings, str):
            debugContext = debugContext or variableSettings
        elif not variableSettings.is_shared():
            raise NotOfferedError("weights that differ between replicas, or are read from each")
        array = tensor(initVal)
        require(
            to_dtype(array.dtype) != np.float64,
            "Unsupported data type DOUBLE for a weight; convert it to float32 or float16",
        )
        name = self._new_id(text(debugContext) or "init_input")
        self._shapes.store(name, protos.add_initializer(self._model.graph, name, array))
        return name

    def addUntypedInputTensor(self, debugContext: str = "") -> str:
        require(
            self._parent,
            "Can not add untyped tensors to the top-level graph. Use addInputTensor instead.",
        )
        name = self._new_id(text(debugContext) or "input")
        self._model.graph.input.add(name=name)
        return name

    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        require(
            self._parent and self._parent._sees(text(tensorId)),
            f"Failed to add unrecognised Tensor {tensorId} from higher scope",
        )
        self._borrowed.add(tensorId)
        self._model.graph.input.append(self._shapes.declaration(tensorId))

    def addOutputTensor(self, outputName: str) -> None:
        self._require_tensor(outputName)
        self._model.graph.output.append(self._shapes.declaration(outputName))

    # ---- Nodes ----

    def _add_node(
        self,
        domain: str,
        operator: str,
        inputs: Sequence[str],
        output_count: int,
        attributes: Mapping[str, Any],
        name: str,
    ) -> list[str]:
        for given in filter(None, inputs):
            self._require_tensor(given)
        node = NodeProto(op_type=operator, input=inputs, domain=domain or None)
        if name or self._scopes:
            node.name = self.getNameScope(name or operator)
        graph = self._model.graph
        # ONNX's tools take any attribute of a Constant for its value.
        hints = self._open_hints | {"__debug_info_id": len(graph.node)}
        for key, value in {**attributes, **({} if operator == "Constant" else hints)}.items():
            if isinstance(value, Builder):
                value = value._as_subgraph(self, 0 if operator == "If" else len(inputs))
            node.attribute.append(protos.make_attribute(key, value))
        self._shapes.check(node)
        node.output.extend(self._new_id(f"{operator}:{index}") for index in range(output_count))
        graph.node.append(node)
        _log.debug("Adding %s.%s: %s", domain or "ai.onnx", operator, node.output)
        self._note(graph.node[-1])
        graph.value_info.extend(
            self._shapes.declaration(name) for name in node.output if self._shapes.known(name)
        )
        return list(node.output)

    def _note(self, node: NodeProto) -> None:
        self._producers.update(dict.fromkeys(node.output, node))
        self._shapes.infer(node, self._opset)

    def _as_subgraph(self, caller: "Builder", argument_count: int) -> GraphProto:
        """A copy of the graph as it is now."""
        graph = GraphProto()
        graph.CopyFrom(self._model.graph)
        # In ONNX a body reads its parent's tensors without declaring them.
        inputs = list(enumerate(graph.input))
        protos.keep_only(
            graph.input, [i < argument_count or x.name not in self._borrowed for i, x in inputs]
        )
        for node in graph.node if self._opset != caller._opsets.get("") else ():
            node.attribute.append(protos.make_attribute(OPSET_ATTRIBUTE, self._opset))
        caller._opsets |= {
            domain: version
            for domain, version in self._opsets.items()
            if domain and domain not in caller._opsets
        }
        return graph

    def createSubgraphBuilder(self) -> "Builder":
        child = Builder()
        child._parent, child._shapes = self, Shapes(self._shapes)
        return child

    def reshape_const(
        self, aiOnnx: AiOnnx, args: Sequence[str], shape: Sequence[int], debugContext: str = ""
    ) -> Any:
        name = debugContext and f"{debugContext}_const"
        extents = aiOnnx.constant(np.array(integers(shape), np.int64), debugContext=name)
        return aiOnnx.reshape([*texts(args), extents], debugContext)

    def checkpointOutput(self, nodeOutputNames: Sequence[str]) -> list[Any]:
        return [self.aiGraphcore.nop([name]) for name in texts(nodeOutputNames)]

    def customOp(
        self,
        opName: str,
        opVersion: int,
        domain: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        numOutputs: int = 1,
        name: str = "",
    ) -> list[str]:
        """Adds the node. A session refuses it unless it is an operator that tensmith has."""
        domain = protos.domain_name(text(domain))
        values = {key: plain(value) for key, value in attributes.items()}
        outputs = self._add_node(
            domain, text(opName), texts(inputs), integer(numOutputs), values, name
        )
        if domain:
            self._opsets.setdefault(domain, integer(opVersion))
        return outputs

    # ---- What the model holds ----

    def _finished_model(self) -> ModelProto:
        opsets = {"": self._opset} | self._opsets
        if any(node.domain == GRAPHCORE for node in protos.nodes_within(self._model.graph)):
            opsets.setdefault(GRAPHCORE, GRAPHCORE_OPSET)
        if opsets != protos.opsets_of(self._model):
            del self._model.opset_import[:]
            self._model.opset_import.extend(
                onnx.helper.make_opsetid(*pair) for pair in opsets.items()
            )
        return self._model

    def getModelProto(self) -> bytes:
        return bytes(self._finished_model().SerializeToString())

    def saveModelProto(self, filename: protos.FileName) -> None:
        protos.save_model(self._finished_model(), filename)

    def saveInitializersExternally(self, ids: Sequence[str], filename: protos.FileName) -> None:
        protos.move_initializers_out(self._model, texts(ids), filename)

    def getTensorShape(self, id: str) -> list[int]:
        """An extent that the model leaves open is -1."""
        self._require_tensor(id)
        if (shape := self._shapes.shape(id)) is None:
            raise popart_exception(f"The shape of '{id}' cannot be inferred")
        return shape

    def getTensorDtypeString(self, id: str) -> str:
        self._require_tensor(id)
        if (known := self._shapes.known(id)) is None or known.dtype is None:
            raise popart_exception(f"The type of '{id}' cannot be inferred")
        return known.dtype.name

    def getInputTensorIds(self) -> list[str]:
        return [value.name for value in self._model.graph.input]

    def getOutputTensorIds(self) -> list[str]:
        return [value.name for value in self._model.graph.output]

    def getValueTensorIds(self) -> list[str]:
        return [name for node in self._model.graph.node for name in node.output if name]

    def getTrainableTensorIds(self) -> list[str]:
        return [stored.name for stored in self._model.graph.initializer]

    def isInitializer(self, id: str) -> bool:
        return id in self.getTrainableTensorIds()
