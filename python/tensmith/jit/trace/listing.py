"""The nodes that some outputs need, in the order in which they were made, and their model."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from tensmith.builder import Builder, Shape
from tensmith.jit.trace.graph import BOOL, INT64, Body, Node
from tensmith.jit.trace.state import Check
from tensmith.model import Model
from tensmith.tensor.types import type_number

OPSET: Final = 29

# These may need only some elements of their first operand, or of any.
_READ_PART: Final = {"Slice", "Gather", "Shape", "ai.tensmith:PutSlice"}
_OPAQUE: Final = {"model", "ai.tensmith:Gradient"}


def _state_of(node: Node) -> tuple[Body, int] | None:
    if node.operator == "parameter" and node.payload[1] is not None:
        return node.payload  # type: ignore[no-any-return]
    if node.operator == "result" and node.inputs[0].operator == "loop":
        return node.inputs[0].payload, node.payload
    return None


def _reach(
    outputs: Iterable[Node], operands: Callable[[Node], Sequence[Node]], cuts: Collection[Node] = ()
) -> set[Node]:
    """A loop's state is live if its result or its parameter is."""
    found, waiting = set[Node](), list(outputs)
    while waiting:
        if (node := waiting.pop()) in found:
            continue
        found.add(node)
        if node in cuts:
            continue
        waiting += operands(node)
        if state := _state_of(node):
            body, i = state
            waiting += body.initial[i], body.parameters[i], body.results[i]
    return found


def _read_whole(node: Node) -> Sequence[Node]:
    if node.operator in _OPAQUE or not all(node.shape):
        return ()
    return node.inputs[node.operator in _READ_PART :]


def needed_witnesses(outputs: Sequence[Node], checks: Sequence[Check]) -> list[Node]:
    """A bad index must fail the run even if what it picks is never used, or is known beforehand."""
    if not checks:
        return []
    checked = {
        (node.inputs[1], node.inputs[0].shape[dict(node.attributes)["axis"]])
        for node in _reach(outputs, _read_whole)
        if node.operator in ("Gather", "ai.tensmith:Put")
        and all(node.shape)
        and node.inputs[0].varies
    }
    live = _reach(outputs, lambda node: node.inputs)
    return [x.witness for x in checks if x.indices not in checked and x.model not in live]


class Listing:
    """`is_dynamic` leaves the inputs' extents open. `feeds` are inputs even if they are unread.
    Those of `cuts` that are needed become inputs too, instead of being computed."""

    def __init__(
        self,
        outputs: Sequence[Node],
        is_dynamic: bool,
        feeds: Sequence[Node] = (),
        cuts: Collection[Node] = (),
    ) -> None:
        self.outputs, self.is_dynamic = outputs, is_dynamic
        self._live = _reach([*outputs, *feeds], lambda node: node.inputs, cuts)
        self._cuts = {node for node in self._live if node in cuts}
        self.nodes = sorted(self._live, key=lambda node: node.serial)
        self.feeds = [node for node in self.nodes if node.operator == "input" or node in self._cuts]

    def _states(self, body: Body) -> list[int]:
        return [i for i in sorted(body.results) if body.parameters[i] in self._live]

    def _operands(self, node: Node) -> list[Node]:
        if node in self._cuts:
            return []
        if node.operator != "loop":
            return list(node.inputs)
        body, states = node.payload, self._states(node.payload)
        return [*node.inputs, *(x for i in states for x in (body.initial[i], body.results[i]))]

    def _declared(self, node: Node) -> Shape:
        return [None] * node.ndim if self.is_dynamic else node.shape

    def key(self) -> Hashable:
        """Equal for listings that give the same model."""
        numbers: dict[object, int] = {node: i for i, node in enumerate(self.nodes)}
        rows = []
        for node in self.nodes:
            detail: object = node.payload
            if node.operator == "constant":
                detail = node.shape, node.payload.tobytes()
            elif node.operator == "input":
                detail = tuple(self._declared(node))
            elif node.operator == "parameter":
                detail = numbers.setdefault(node.payload[0], len(numbers)), node.payload[1]
            elif node.operator == "loop":
                detail = numbers.setdefault(node.payload, len(numbers))
            operands = tuple(numbers[x] for x in self._operands(node))
            rows.append((node.operator, node.dtype, operands, node.attributes, detail))
        return tuple(rows), tuple(numbers[x] for x in self.outputs)

    def lines(self) -> list[str]:
        """The nodes, for people."""
        names: dict[Node, str] = {}
        lines: list[str] = []
        for node in self.nodes:
            if node.operator == "constant" and node.payload.size <= 8:
                names[node] = str(node.payload.tolist())
        for node in (node for node in self.nodes if node not in names):
            names[node] = f"t{len(lines)}"
            operands = [names.get(x, "...") for x in self._operands(node)]
            operands += [f"{name}={value}" for name, value in node.attributes]
            has_type = node.operator not in ("loop", *_OPAQUE)
            kind = f": {node.dtype}{list(node.shape)}" if has_type else ""
            lines.append(f"{names[node]}{kind} = {node.operator}({', '.join(operands)})")
        return lines

    def _scopes(self) -> dict[object, Body | None]:
        """The innermost body that each node depends on, and that each body is in. So whatever is
        the same in every turn is computed before the loop."""
        within: dict[Node, frozenset[Body]] = {}
        scopes: dict[object, Body | None] = {}
        for node in self.nodes:
            bodies = frozenset[Body]().union(*(within.get(x, ()) for x in self._operands(node)))
            if node.operator == "parameter":
                bodies = frozenset([node.payload[0]])
            within[node] = bodies - {node.payload} if node.operator == "loop" else bodies
            scopes[node] = max(within[node], key=lambda body: body.depth, default=None)
            if node.operator == "loop":
                scopes[node.payload] = scopes[node]
        return scopes

    def build(
        self,
        opset: int = OPSET,
        ports: Mapping[Node, tuple[str, Shape] | np.ndarray[Any, Any]] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Model:
        """`ports` gives each input a name and a shape, or else a value that makes it a constant."""
        writer = _Writer(self, Builder(opset))
        for node in self.feeds:
            port = ports[node] if ports else (None, self._declared(node))
            if isinstance(port, np.ndarray):
                writer.names[node] = writer.main.initializer(port)
            else:
                writer.names[node] = writer.main.input(port[0], node.dtype, port[1])
        for node in self.nodes:
            writer.add(node)
        for i, node in enumerate(self.outputs):
            name = output_names[i] if output_names else None
            name = writer.main.node("Identity", writer.name(node), outputs=name)
            shape = [None] * node.ndim if node.operator == "Compress" else self._declared(node)
            writer.main.output(name, node.dtype, shape)
        return writer.main.finish()


class _Writer:
    def __init__(self, listing: Listing, main: Builder) -> None:
        self.listing, self.main, self.scopes = listing, main, listing._scopes()
        self.names: dict[object, Any] = {}  # A node with several results has them by position.
        self.builders: dict[Body | None, Builder] = {None: main}

    def name(self, node: Node) -> Any:
        if node.operator == "constant" and node not in self.names:
            self.names[node] = self.main.initializer(node.payload)
        return self.names[node]

    def builder(self, body: Body | None) -> Builder:
        if body is not None and body not in self.builders:
            inner = self.builders[body] = self.builder(self.scopes[body]).subgraph()
            self.names[body] = inner.input(None, INT64, ()), inner.input(None, BOOL, ())
            for node in (body.parameters[i] for i in self.listing._states(body)):
                self.names[node] = inner.input(None, node.dtype, self.listing._declared(node))
        return self.builders[body]

    def add(self, node: Node) -> None:
        if node.operator in ("constant", "input") or node in self.listing._cuts:
            return
        builder = self.builder(self.scopes[node])
        if node.operator == "parameter":
            self.names.setdefault(node, self.names[node.payload[0]][0])
            return
        inputs = [self.name(x) for x in node.inputs]
        if node.operator == "result":
            self.names[node] = inputs[0][node.payload]
        elif node.operator == "loop":
            self.names[node] = self._add_loop(builder, node.payload, inputs[0])
        elif node.operator == "model":
            given = dict(zip(node.payload.inputs, inputs, strict=True))
            results = builder.inline(node.payload.model, given)
            self.names[node] = [results[name] for name in node.payload.outputs]
        else:
            domain, _, operator = node.operator.rpartition(":")
            attributes: dict[str, Any] = {
                name: type_number(value) if isinstance(value, np.dtype) else value
                for name, value in node.attributes
            }
            self.names[node] = builder.node(
                operator, *inputs, outputs=node.payload, domain=domain, **attributes
            )

    def _add_loop(self, builder: Builder, body: Body, trips: str) -> dict[int, str]:
        inner, states = self.builder(body), self.listing._states(body)
        inner.output(inner.node("Identity", self.names[body][1]))
        for node in (body.results[i] for i in states):
            declared = self.listing._declared(node)
            inner.output(inner.node("Identity", self.name(node)), node.dtype, declared)
        initial = [self.name(body.initial[i]) for i in states]
        results = builder.node("Loop", trips, None, *initial, outputs=len(states), body=inner)
        return dict(zip(states, results, strict=True))
