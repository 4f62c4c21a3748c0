"""Translates a PopART graph, node by node, into the operators that tensmith runs."""

from collections import ChainMap
from collections.abc import Sequence

from onnx import GraphProto, NodeProto

from tensmith._convert import is_float
from tensmith.compat.popart._errors import NotOfferedError, popart_exception, require
from tensmith.compat.popart._graph import Value
from tensmith.compat.popart._node import Node, Translation
from tensmith.compat.popart._protos import GRAPHCORE, domain_name, read_attributes, read_tensor
from tensmith.compat.popart._rules import GRAPHCORE_RULES, ONNX_RULES, pass_on

# A subgraph's Builder chooses its own opset, but a model names only one.
OPSET_ATTRIBUTE = "__opset"


class Scope:
    """The tensors of one graph, by id, in front of those of the graphs around it."""

    def __init__(
        self, translation: Translation, name: str, opset: int, outer: "Scope | None" = None
    ) -> None:
        self.translation, self.name, self.opset = translation, name, opset
        self.values: ChainMap[str, Value] = outer.values.new_child() if outer else ChainMap()
        self.nodes: list[Node] = []

    def define(self, name: str, value: Value) -> Value:
        """A computed tensor never shares its value with another id, so that each has a gradient."""
        if value.id is not None:
            value = value.copy()
        value.id = name
        self.values[name] = value
        return value

    def find(self, name: str) -> Value:
        if name not in self.values:
            raise popart_exception(f"Unknown tensor '{name}' in graph '{self.name}'")
        return self.values[name]

    def add(self, proto: NodeProto) -> None:
        attributes = read_attributes(proto)
        inputs = [self.find(name) if name else None for name in proto.input]
        node = Node(self, proto, attributes.get(OPSET_ATTRIBUTE, self.opset), inputs, attributes)
        domain = domain_name(proto.domain)
        if domain == GRAPHCORE:
            if (rule := GRAPHCORE_RULES.get(node.operator)) is None:
                raise NotOfferedError(f"the operator {GRAPHCORE}.{node.operator}")
        else:
            rule = pass_on if domain else ONNX_RULES.get(node.operator, pass_on)

        graph = self.translation.graph
        outer_label, graph.label = graph.label, proto.name or next(iter(proto.output), "")
        try:
            results = rule(node)
        finally:
            graph.label = outer_label
        results = [results] if isinstance(results, Value) else results
        node.require(len(proto.output) <= len(results), f"it has only {len(results)} outputs")
        node.outputs = [
            self.define(name, value)
            for name, value in zip(proto.output, results, strict=False)
            if name
        ]
        if self.translation.is_session:
            for output in node.outputs:
                _ = output.info  # PopART's shapes are static, and this raises if one is not.
        self.nodes.append(node)

    def enter(self, node: Node, body: GraphProto, arguments: Sequence[Value]) -> list[Value]:
        """Translates a subgraph of `node`. Inputs that get no argument are the parent's tensors."""
        inner = Scope(self.translation, body.name, node.opset, self)
        stored = {tensor.name: tensor for tensor in body.initializer}
        parameters = [value.name for value in body.input if value.name not in stored]
        require(
            len(arguments) <= len(parameters)
            and all(name in self.values for name in parameters[len(arguments) :]),
            f"{node} gives {len(arguments)} inputs to its subgraph, which has {len(parameters)}",
        )
        inner.values.update(zip(parameters, arguments, strict=False))
        for name, tensor in stored.items():
            weight = inner.define(name, node.graph.constant(read_tensor(tensor)))
            if self.translation.is_training and is_float(weight.dtype):
                raise NotOfferedError(f"training '{name}', which is stored in a subgraph")
        for proto in body.node:
            inner.add(proto)
        node.bodies.append(inner)
        return [inner.find(output.name) for output in body.output]
