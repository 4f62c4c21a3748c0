"""PopART's sessions. The constructor does the graph's work, and raises the graph's errors."""

import copy
import json
import os
import secrets
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from tensmith.compat import MissingNameError
from tensmith.compat.popart import _names as names
from tensmith.compat.popart import _protos as protos
from tensmith.compat.popart._dataflow import DataFlow
from tensmith.compat.popart._devices import DeviceInfo
from tensmith.compat.popart._enums import IrSerializationFormat
from tensmith.compat.popart._errors import (
    popart_exception,
    popart_runtime_error,
    reported_as,
    require,
    require_type,
)
from tensmith.compat.popart._io import IStepIO, PyWeightsIO, fill, shaped_like
from tensmith.compat.popart._ir import describe
from tensmith.compat.popart._optimizers import Optimizer
from tensmith.compat.popart._options import SessionOptions
from tensmith.compat.popart._patterns import Patterns
from tensmith.compat.popart._program import Program
from tensmith.compat.popart._signatures import integer, text
from tensmith.compat.popart._step import Step
from tensmith.compat.popart._training import Training
from tensmith.compat.popart._types import Array, InputShapeInfo, TensorInfo

_SEEDS = 2**64
_SEED_STRIDE = 0x9E3779B97F4A7C15  # Odd and large, so that neighbouring seeds never share a step.


class Session:
    def __init__(
        self,
        source: protos.Source,
        data_flow: DataFlow,
        device: DeviceInfo,
        shapes: InputShapeInfo | None,
        patterns: Patterns | None,
        options: SessionOptions | None,
        objective: tuple[str, Optimizer] | None,
    ) -> None:
        shapes, options = shapes or InputShapeInfo(), options or SessionOptions()
        require_type("dataFlow", data_flow, DataFlow)
        require(device is not None, "Must pass a valid deviceInfo to a session")
        require_type("inputShapeInfo", shapes, InputShapeInfo)
        require_type("patterns", patterns, Patterns, type(None))
        require_type("userOptions", options, SessionOptions)
        self._model = protos.load_model(source)
        require(
            objective or data_flow.nAnchors(),
            "User must specify an anchor tensor when doing inference.",
        )
        with reported_as(popart_exception):
            program = Program(
                self._model, data_flow, shapes, copy.deepcopy(options), bool(objective)
            )
            self._training = objective and Training(program, *objective)
            self._program, self._step = program, Step(program)
        nodes = program.replicas[0].nodes
        require(
            any(not node.outputs or self._step.needed.intersection(node.outputs) for node in nodes),
            "All operations in the main graph were pruned, nothing to compute",
        )
        self._seed = secrets.randbelow(_SEEDS)
        self._is_prepared = self._has_run = self._has_weights = False

    def __getattr__(self, name: str) -> Any:
        raise MissingNameError(f"tensmith does not offer popart.{type(self).__name__}.{name}")

    # ---- What it was made from ----

    @property
    def dataFlow(self) -> DataFlow:
        return self._program.data_flow

    @property
    def replicationFactor(self) -> int:
        return self._program.replica_count

    @property
    def accumulationFactor(self) -> int:
        return self._program.accumulations

    def getInfo(self, id: str) -> TensorInfo:
        name = text(id).removeprefix(names.GRADIENT)
        name = name if self._training and self._training.has_gradient(name) else id
        if name in self._program.tensors[0]:
            return self._program.tensors[0][name].info
        require(name in self._program.host, f"There is no tensor '{id}'", popart_runtime_error)
        return TensorInfo(self._program.host[name])

    def _serializeIr(self, format: IrSerializationFormat) -> str:
        require_type("format", format, IrSerializationFormat)
        return json.dumps(describe(self._program, self._step.needed, self._training or None))

    # ---- Running ----

    def initAnchorArrays(self) -> dict[str, Array]:
        return {a.name: np.zeros(a.shape, a.results[0].dtype) for a in self._step.anchors}

    def prepareDevice(self, loadEngine: bool = True) -> None:
        """The library plans when the first step runs, and compiles the loops that get hot."""
        self._is_prepared = True

    def _require_prepared(self, method: str) -> None:
        require(
            self._is_prepared,
            f"Must call prepareDevice before {method}",
            popart_runtime_error,
        )

    def run(self, stepio: IStepIO, debugName: str = "") -> None:
        require_type("stepio", stepio, IStepIO)
        self._require_prepared("run")
        require(
            self._has_weights or not (self._training and self._program.host),
            "Must call weightsFromHost before run as the model has initializers and the session "
            "has been created in training mode",
            popart_runtime_error,
        )
        if not self._has_run:
            graph = self._model.graph
            self._step.check(stepio, {value.name for value in (*graph.input, *graph.initializer)})
            self._has_run = True
        seed, self._seed = self._seed, (self._seed + _SEED_STRIDE) % _SEEDS
        try:
            with reported_as(popart_runtime_error):
                self._step.run(stepio, seed)
        except BaseException:
            stepio._rewind()
            raise

    def setRandomSeed(self, seedValue: int) -> None:
        if not 0 <= integer(seedValue) < _SEEDS:
            raise TypeError(f"seedValue is {seedValue}, but it must be from 0 to 2**64 - 1")
        self.getRandomSeed()
        self._seed = integer(seedValue)

    def getRandomSeed(self) -> int:
        """The seed of the next step."""
        if self._program.replicas[0].translation.is_random:
            self._require_prepared("using the random seed")
        return self._seed

    # ---- Weights ----

    def weightsFromHost(self) -> None:
        self._step.from_host()
        self._has_weights = True

    def weightsToHost(self) -> None:
        self._step.to_host()

    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        require_type("weightsIo", weightsIo, PyWeightsIO)
        for name, array in weightsIo._arrays.items():
            if name in self._program.host:
                fill("weight", name, array, self._program.host[name])

    def _require_writable(self, method: str) -> None:
        require(
            not self._program.has_constant_weights,
            f"Cannot call {method} when constantWeights is set",
            popart_runtime_error,
        )

    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        require_type("weightsIo", weightsIo, PyWeightsIO)
        self._require_writable("writeWeights")
        host = self._program.host
        host |= {
            name: shaped_like("weight", name, array, host[name]).copy()
            for name, array in weightsIo._arrays.items()
            if name in host
        }

    def resetHostWeights(
        self,
        modelProtoOrFilename: protos.Source,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        self._require_writable("resetHostWeights")
        host, loaded = self._program.host, {}
        for tensor in protos.load_model(modelProtoOrFilename).graph.initializer:
            if tensor.name not in host:
                require(
                    ignoreWeightsInModelWithoutCorrespondingHostWeight,
                    f"resetWeights, no tensor '{tensor.name}' in tensors",
                    popart_runtime_error,
                )
                continue
            loaded[tensor.name] = protos.read_tensor(tensor)
            new, old = TensorInfo(loaded[tensor.name]), TensorInfo(host[tensor.name])
            require(
                new == old,
                f"Trying to reset weights using tensor with non matching tensor info: "
                f"'{tensor.name}' is {new} in the model, and {old} in the session",
                popart_runtime_error,
            )
        host |= loaded
        self._has_weights = False

    def modelToHost(self, fn: protos.FileName) -> None:
        """A weight that is stored externally is written there, and its optimizer state after it."""
        require_type("fn", fn, str, os.PathLike)
        require(
            Path(fn).resolve().parent.is_dir(),
            f"Cannot write '{fn}': its parent directory does not exist",
        )
        self.weightsToHost()
        graph = self._model.graph
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        files: defaultdict[Path, list[tuple[TensorProto, Array]]] = defaultdict(list)
        for name, array in self._program.host.items():
            owner = tensors[name if name in tensors else name.partition("___")[2]]
            tensor = (
                tensors[name] if name in tensors else protos.add_initializer(graph, name, array)
            )
            if protos.is_external(owner):
                files[protos.external_place(owner)[0]].append((tensor, array))
            else:
                protos.fill_tensor(tensor, array)
        for path, contents in files.items():
            protos.write_external(path, contents)
        protos.save_model(self._model, fn)


class InferenceSession(Session):
    def __init__(
        self,
        fnModel: protos.Source,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
    ) -> None:
        super().__init__(fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions, None)


class TrainingSession(Session):
    def __init__(
        self,
        fnModel: protos.Source,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
    ) -> None:
        require_type("optimizer", optimizer, Optimizer)
        objective = text(loss), copy.deepcopy(optimizer)
        super().__init__(
            fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions, objective
        )

    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        assert self._training
        self._training.optimizer._check_replacement(optimizer)
        for (name, owner), cell in self._training.updates.knobs.items():
            self._step.write(cell, optimizer._for_weight(owner)[name].value)
