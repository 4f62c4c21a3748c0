"""What a session runs for each micro-batch: one copy of the PopART model for each replica.

All that lasts from one micro-batch to the next is an input that a result overwrites in place. That
lets a run choose whether it ends an iteration, by the results that it asks for.
"""

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, ValueInfoProto

from tensmith._convert import is_float
from tensmith.compat.popart import _names as names
from tensmith.compat.popart import _protos as protos
from tensmith.compat.popart._builder import BROADCAST_KEY
from tensmith.compat.popart._dataflow import DataFlow
from tensmith.compat.popart._enums import SyntheticDataMode
from tensmith.compat.popart._errors import NotOfferedError, popart_exception, require
from tensmith.compat.popart._graph import OPSET, Graph, Value
from tensmith.compat.popart._node import Translation
from tensmith.compat.popart._opsets import DEFAULT_ONNX_OPSET, ONNX_OPSETS
from tensmith.compat.popart._options import SessionOptions
from tensmith.compat.popart._scope import Scope
from tensmith.compat.popart._types import (
    Array,
    InputShapeInfo,
    TensorInfo,
    from_onnx_type,
    to_dtype,
)


def _check_options(options: SessionOptions, is_training: bool) -> None:
    if (
        options.enableDistributedReplicatedGraphs
        or options.globalReplicationFactor != 1
        or options.globalReplicaOffset != 0
    ):
        raise NotOfferedError("replicas in other processes (enableDistributedReplicatedGraphs)")
    require(
        is_training or not options.enableGradientAccumulation,
        "Gradient Accumulation only available when training.",
    )
    require(
        options.enableGradientAccumulation or options.accumulationFactor <= 1,
        "enableGradientAccumulation is false, but accumulationFactor > 1.",
    )
    require(
        min(options.getAccumulationFactor(), options.getGlobalReplicationFactor()) > 0,
        "accumulationFactor and replicatedGraphCount must be at least 1",
    )
    require(
        is_training or not options.automaticLossScalingSettings.enabled,
        "Automatic loss scaling is only available when training.",
    )


def _check_names(model: ModelProto, stored: Mapping[str, Array]) -> None:
    for value in *model.graph.input, *model.graph.output:
        is_state = value.name in stored and value.name.startswith(names.STATE)
        for prefix in () if is_state else names.RESERVED:
            require(
                prefix not in value.name,
                f"Provided TensorId {value.name} has an invalid name: clash with reserved prefix "
                f"{prefix}",
            )


def _input_info(value: ValueInfoProto, given: InputShapeInfo) -> TensorInfo:
    if given.has(value.name):
        return given.get(value.name)
    shape, need = protos.declared_shape(value), f"Input tensor '{value.name}' must be specified"
    if shape is None:
        raise popart_exception(f"{need} in InputShapeInfo, as it has no shape.")
    for extent in shape:
        require(
            isinstance(extent, int) and extent >= 0,
            f"{need} in InputShapeInfo, as it has shape [{', '.join(map(str, shape))}], which uses "
            f"an unknown value '{extent}'.",
        )
    return TensorInfo(from_onnx_type(value.type.tensor_type.elem_type), map(int, shape))


class Program:
    def __init__(
        self,
        model: ModelProto,
        data_flow: DataFlow,
        shapes: InputShapeInfo,
        options: SessionOptions,
        is_training: bool,
    ) -> None:
        _check_options(options, is_training)
        self.graph, self.data_flow, self.options = Graph(), data_flow, options
        self.is_training = is_training
        self.accumulations = options.getAccumulationFactor()
        self.replica_count = options.getGlobalReplicationFactor()

        # The host's copy of the weights and the optimizer's state, and the inputs that hold them.
        self.host = {tensor.name: protos.read_tensor(tensor) for tensor in model.graph.initializer}
        self.homes: dict[str, list[Value]] = {}
        # Inputs that the program's arrays fill: one for each replica, or one for all.
        self.streams: dict[str, list[Value]] = {}
        # Other inputs, with their first values.
        self.cells: dict[Value, Array] = {}
        self.accumulators: list[Value] = []  # These start each iteration at zero.

        # What overwrites which input: once, after each micro-batch, and after each iteration.
        self.setup_writes: dict[Value, Value] = {}
        self.batch_writes: dict[Value, Value] = {}
        self.iteration_writes: dict[Value, Value] = {}

        # What an anchor can name, for each replica. Those in `late` exist after an iteration.
        self.tensors: list[dict[str, Value]] = []
        self.late: set[str] = set()
        self.prints: list[tuple[str, Value]] = []
        self.replicas: list[Scope] = []

        _check_names(model, self.host)
        self.weights = [name for name in self.host if not name.startswith(names.STATE)]
        self._constants: dict[str, Value] = {}
        self._place_weights(model)
        for _ in range(self.replica_count):
            self._add_replica(model, shapes)

    @property
    def has_constant_weights(self) -> bool:
        return self.options.constantWeights and not self.is_training

    def _place_weights(self, model: ModelProto) -> None:
        is_written = any(n.op_type == "CopyVarUpdate" for n in protos.nodes_within(model.graph))
        for name in self.weights:
            array = self.host[name]
            require(
                is_float(array.dtype) or not self.is_training,
                f"Variable Tensor `{name}' is fixed-point, but only floating-point tensors can be "
                "trained. Make it a constant, as GraphTransformer can.",
            )
            if self.has_constant_weights and not is_written:
                self._constants[name] = self.graph.constant(array, name=name)
            else:
                self.add_home(name)

    def add_home(self, name: str) -> Value:
        """One more input that holds the host's tensor `name`."""
        home = self.graph.input(self.host[name].dtype, self.host[name].shape, name)
        self.homes.setdefault(name, []).append(home)
        return home

    def add_cell(self, first: Array) -> Value:
        cell = self.graph.input(first.dtype, first.shape)
        self.cells[cell] = first
        return cell

    def _add_replica(self, model: ModelProto, shapes: InputShapeInfo) -> None:
        opset = protos.opsets_of(model).get("", DEFAULT_ONNX_OPSET)
        if not ONNX_OPSETS[0] <= opset <= OPSET:
            raise NotOfferedError(f"ONNX's opset {opset}")
        translation = Translation(
            self.graph,
            is_training=self.is_training,
            strides_groups=self.options.groupNormStridedChannelGrouping,
            anchors=frozenset(self.data_flow.anchors()),
        )
        scope = Scope(translation, model.graph.name, opset)
        written = self.replicas[0].translation.stores if self.replicas else {}
        for name in self.weights:
            weight = self._constants.get(name) or self.homes[name][0]
            # Replicas share a weight, unless the model itself writes it.
            scope.values[name] = weight = self.add_home(name) if weight in written else weight
            weight.id = name
            translation.weights.add(weight)
        shared = {
            entry.key.removeprefix(BROADCAST_KEY)
            for entry in model.metadata_props
            if entry.key.startswith(BROADCAST_KEY)
        }
        for value in model.graph.input:
            if value.name in self.host:
                continue
            if value.name in shared and self.replicas:
                scope.values[value.name] = self.replicas[0].find(value.name)
            else:
                scope.define(value.name, self._stream(value.name, _input_info(value, shapes)))
        translation.is_random = self.options.syntheticDataMode > SyntheticDataMode.Zeros
        for node in model.graph.node:
            scope.add(node)
        self.replicas.append(scope)
        self.tensors.append({id: translation.stores.get(x, x) for id, x in scope.values.items()})
        self.batch_writes |= translation.stores
        self.prints += [(title, value) for title, value, _ in translation.prints]

    def _stream(self, name: str, info: TensorInfo) -> Value:
        dtype, shape, mode = to_dtype(info.dataType()), info.shape(), self.options.syntheticDataMode
        if mode == SyntheticDataMode.Off:
            self.streams.setdefault(name, []).append(self.graph.input(dtype, shape, name))
            return self.streams[name][-1]
        if mode == SyntheticDataMode.Zeros:
            return self.graph.full(shape, 0, dtype)
        bounds = {"low": -1.0} if mode == SyntheticDataMode.RandomUniform else {}
        return self.graph.add(mode.name, [], {"shape": shape, **bounds})[0].to(dtype)

    def publish(self, name: str, value: Value, *, is_late: bool = False) -> None:
        """Lets anchors name a tensor that is the same for all replicas."""
        for tensors in self.tensors:
            tensors[name] = value
        if is_late:
            self.late.add(name)

    def zeros_like(self, example: Value) -> Value:
        return self.add_cell(np.zeros(example.shape, example.dtype))
