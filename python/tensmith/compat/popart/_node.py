"""What a rule sees of the PopART node that it translates, and what it can leave for the session."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from onnx import GraphProto, NodeProto

from tensmith.compat.popart._errors import NotOfferedError, popart_exception, require
from tensmith.compat.popart._graph import Graph, Value

if TYPE_CHECKING:
    from tensmith.compat.popart._scope import Scope

Rule: TypeAlias = "Callable[[Node], Value | Sequence[Value]]"


@dataclass
class Translation:
    """One pass over a model, which makes one replica of it."""

    graph: Graph
    is_session: bool = True  # If not, a Builder is asking for shapes, and they may be open.
    is_training: bool = False
    strides_groups: bool = False
    anchors: frozenset[str] = frozenset()
    weights: set[Value] = field(default_factory=set)

    # What the rules find.
    is_random: bool = False
    stores: dict[Value, Value] = field(default_factory=dict)  # Weights, and their next values.
    aborts: list[Value] = field(default_factory=list)
    prints: list[tuple[str, Value, bool]] = field(default_factory=list)  # The gradient too?
    logits: dict[Value, Value] = field(default_factory=dict)  # Of softmaxes along the last axis.
    forward_only: dict[Value, str] = field(default_factory=dict)  # And why.
    callees: dict[str, GraphProto] = field(default_factory=dict)


@dataclass(eq=False)
class Node:
    scope: "Scope"
    proto: NodeProto
    opset: int
    inputs: list[Value | None]
    attributes: Mapping[str, Any]
    outputs: Sequence[Value] = ()
    bodies: "list[Scope]" = field(default_factory=list)

    @property
    def operator(self) -> str:
        return self.proto.op_type

    @property
    def translation(self) -> Translation:
        return self.scope.translation

    @property
    def graph(self) -> Graph:
        return self.scope.translation.graph

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise popart_exception(f"{self} needs input {index}")
        return value

    def given(self, first: int = 0) -> list[Value]:
        return [self[index] for index in range(first, len(self.inputs))]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, which is required if it has no default."""
        value = self.attributes.get(name, default)
        require(value is not None, f"{self} needs the attribute {name}")
        return value

    def axis(self, axis: int, rank: int) -> int:
        self.require(
            -rank <= axis < rank,
            f"axis = {axis} is outside the acceptable range [{-rank}, {rank - 1}]",
        )
        return axis % rank

    def require(self, condition: object, message: str) -> None:
        require(condition, f"{self}: {message}")

    def require_unconditional(self) -> None:
        """For a node whose effect the session carries out after each micro-batch."""
        if self.graph.depth and self.translation.is_session:
            raise NotOfferedError(f"the effect of {self} inside an If, a Loop or a Scan")

    def __str__(self) -> str:
        proto = self.proto
        label = proto.name or next(iter(proto.output), "")
        return f"Op({label}, {proto.domain or 'ai.onnx'}.{proto.op_type})"
