"""What `_serializeIr` reports: the model's operators as PopART would have them after its pruning,
folding and differentiation. The kernels that tensmith runs for them are another matter."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensmith.compat.popart import _names as names
from tensmith.compat.popart._errors import spaced
from tensmith.compat.popart._graph import Value
from tensmith.compat.popart._node import Node
from tensmith.compat.popart._program import Program
from tensmith.compat.popart._rules.control import DEFAULT_GRAPH_NAME
from tensmith.compat.popart._scope import Scope
from tensmith.compat.popart._training import Training
from tensmith.compat.popart._types import TensorInfo

Json: TypeAlias = dict[str, Any]

_ALWAYS_FOLDED = ("Constant", "ConstantOfShape", "Shape")
_FOLDED = """Add Sub Mul Div Fmod Cast Scale Floor Slice Gather Concat Transpose Reshape Flatten
    Squeeze Unsqueeze Identity Detach ReduceProd"""


class _Port(NamedTuple):
    name: str
    info: TensorInfo
    has_gradient: bool = False

    def gradient(self) -> "_Port":
        return _Port(names.GRADIENT + self.name, self.info)


class _Op(NamedTuple):
    type: str
    inputs: Sequence[_Port | None]
    outputs: Sequence[_Port]
    node: Node | None = None


def _pieces(op: _Op, node: Node) -> Iterator[_Op]:
    """PopART has no Gemm, no Tan and no bias in its Conv."""
    pieces: list[_Op] = []

    def add(kind: str, *inputs: _Port | None, shape: Sequence[int] | None = None) -> _Port:
        given = list(filter(None, inputs))
        info = TensorInfo(
            given[0].info.dataType(), given[0].info.shape() if shape is None else shape
        )
        name = f"{op.outputs[0].name}__t{len(pieces)}"
        output = _Port(name, info, any(port.has_gradient for port in given))
        pieces.append(_Op(kind, inputs, [output], node))
        return output

    bias, shape = [*op.inputs[2:], None][0], op.outputs[0].info.shape() if op.outputs else []
    if op.type == "Gemm":
        factors = [
            add("Transpose", x, shape=x.info.shape()[::-1]) if x and node.get(flag, 0) else x
            for x, flag in zip(op.inputs, ("transA", "transB"), strict=False)
        ]
        y = add("MatMul", *factors, shape=shape)
        y = add("Scale", y) if node.get("alpha", 1) != 1 else y
        if bias:
            add("Add", y, add("Scale", bias) if node.get("beta", 1) != 1 else bias)
    elif op.type == "Conv" and bias:
        add("AddBias", add("Conv", *op.inputs[:2], shape=shape), bias)
    elif op.type == "Tan":
        add("Div", add("Sin", *op.inputs), add("Cos", *op.inputs))
    yield from pieces[:-1]
    yield pieces[-1]._replace(outputs=op.outputs) if pieces else op


def _backward(op: _Op) -> Iterator[_Op]:
    upstream = [port.gradient() for port in op.outputs if port.has_gradient]
    wanted = [(index, port) for index, port in enumerate(op.inputs) if port and port.has_gradient]
    if not upstream or not wanted:
        return
    if op.type in ("MatMul", "Conv"):
        for index, port in wanted:
            kind = ("ConvDataGrad", "ConvWeightsGrad")[index] if op.type == "Conv" else op.type
            yield _Op(kind, [*upstream, op.inputs[1 - index]], [port.gradient()], op.node)
    else:
        outputs = [port.gradient() for _, port in wanted]
        yield _Op(f"{op.type}Grad", [*upstream, *op.inputs], outputs, op.node)


class _Description:
    def __init__(self, program: Program, needed: set[Value], training: Training | None) -> None:
        self._program, self._needed = program, needed
        self.graphs: dict[str, list[Json]] = {}
        self._bodies: list[bytes] = []
        main = program.replicas[0]
        self._constants = {main.find(name) for name in program.weights if name not in program.homes}
        self._reached = training.reached if training else set()
        self._varying = {main.find(name) for name in training.wanted} if training else set()

        name = "maingraph" if DEFAULT_GRAPH_NAME in main.name or not main.name else main.name
        self.graphs[name] = []
        ops = self._forward(main, "")
        ops += [piece for op in reversed(ops) for piece in _backward(op)]
        for weight in training.updates.weights.values() if training else ():
            port = _Port(weight.name, weight.stored.info)
            states = [_Port(prefix + weight.name, x.info) for prefix, x in weight.states.items()]
            updated = port._replace(name=names.UPDATED + weight.name)
            assert training
            ops.append(_Op(training.updates.operator, [port, port.gradient(), *states], [updated]))
        self.graphs[name] = [self._to_json(op, "") for op in ops]

    def _is_folded(self, node: Node) -> bool:
        if node.operator in _ALWAYS_FOLDED:
            return True
        return (
            node.operator in _FOLDED.split()
            and self._constants.issuperset(filter(None, node.inputs))
            and not any(map(self._program.data_flow.isAnchored, node.proto.output))
        )

    def _forward(self, scope: Scope, prefix: str) -> list[_Op]:
        def port(name: str, value: Value) -> _Port:
            return _Port(
                prefix + name, value.info, value in self._varying and value in self._reached
            )

        ops: list[_Op] = []
        for node in scope.nodes:
            if self._is_folded(node):
                self._constants.update(node.outputs)
                continue
            if node.outputs and not self._needed.intersection(node.outputs):
                continue
            if node.bodies or self._varying.intersection(node.inputs):
                self._varying.update(node.outputs)
            inputs = [
                port(name, x) if x else None
                for name, x in zip(node.proto.input, node.inputs, strict=True)
            ]
            outputs = list(map(port, filter(None, node.proto.output), node.outputs))
            ops += _pieces(_Op(node.operator, inputs, outputs, node), node)
            for body in node.bodies:
                self._add_body(body)
        return ops

    def _add_body(self, body: Scope) -> None:
        """A graph that is called from several places is listed once."""
        content = b"".join([body.name.encode(), *(n.proto.SerializeToString() for n in body.nodes)])
        if content in self._bodies:
            return
        self._bodies.append(content)
        name = body.name
        if name in self.graphs:
            name += f"_subgraph({len(self._bodies) - 1})"
        self.graphs[name] = []
        self.graphs[name] = [self._to_json(op, name) for op in self._forward(body, f"{name}/")]

    @staticmethod
    def _to_json(op: _Op, scope: str) -> Json:
        attributes = {"recompute": "NO", "scope": scope}
        for key, value in op.node.attributes.items() if op.node else ():
            if isinstance(value, int | float | str | list) and key != "__debug_info_id":
                attributes[key] = spaced(value) if isinstance(value, list) else str(value)
            elif hasattr(value, "node"):  # A subgraph.
                attributes[key] = value.name
        return {
            "type": op.type,
            "name": op.node.proto.name if op.node else "",
            "attributes": attributes,
            "inputs": [
                {
                    "name": port.name,
                    "shape": spaced(port.info.shape()),
                    "type": port.info.data_type(),
                    "index": str(index),
                }
                for index, port in enumerate(op.inputs)
                if port
            ],
            "outputs": [{"name": port.name, "index": str(i)} for i, port in enumerate(op.outputs)],
        }


def describe(program: Program, needed: set[Value], training: Training | None) -> Json:
    return _Description(program, needed, training).graphs
