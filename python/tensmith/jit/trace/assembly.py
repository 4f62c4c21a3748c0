"""Turns the results of an evaluation into a plan's outputs, and the calls that follow the plan."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.jit.trace import graph, layout, tensors
from tensmith.jit.trace.graph import Node
from tensmith.jit.trace.listing import Listing, needed_witnesses
from tensmith.jit.trace.state import Register, State
from tensmith.jit.trace.values import Array, Host, Kind, Recipe, Selection, TensorValue, unwrapped


class Output(NamedTuple):
    node: Node  # With its axes in the order of its memory.
    register: Register
    like: Array | None  # What to allocate; or None, if the register holds an array already.


def _in_memory_order(root: Array, node: Node) -> Node:
    return graph.transpose(node, layout.axis_order(root.shape, root.strides))


def _value_of(operand: object, inputs: Sequence[object]) -> Any:
    if not isinstance(operand, Register):
        return operand
    if operand.input is not None:
        return inputs[operand.input]
    arguments = [_value_of(argument, inputs) for argument in operand.arguments]
    return operand.function(*arguments) if operand.function else arguments[0]


def as_fed(value: Any, node: Node) -> NDArray[Any]:
    """The array that the input `node` reads, when its register holds `value`."""
    if not isinstance(value, np.ndarray):
        return np.array(value, node.dtype)
    return value.transpose(layout.axis_order(value.shape, value.strides))


def feed_value(node: Node, inputs: Sequence[object]) -> NDArray[Any]:
    return as_fed(_value_of(node.payload, inputs), node)


def _bases(part: TensorValue) -> Iterator[TensorValue]:
    while part.origin is not None:
        part = part.origin.base
        yield part


class Assembly:
    """The results of an evaluation, and the writes to its inputs, as outputs and calls."""

    def __init__(self, state: State, results: Sequence[object]) -> None:
        self.state = state
        self.outputs: list[Output] = []
        self.epilogue: list[Register] = []
        self.tensors: dict[Register, TensorValue] = {}  # By the output that holds the elements.
        self._made: dict[int, object] = {}
        self._kept: list[object] = []  # So that no id() in `_made` is used again.
        self.roots = [unwrapped(x) for x in state.bound.values()]
        self.written: list[Any] = []
        known = (*state.bound.values(), *state.made_beforehand)
        inputs = (x for x in known if isinstance(x, TensorValue))
        self.owners = {x.array.memory: x.source for x in inputs}  # The Tensor that each feed reads.
        distinct = {id(x): x for x in results if isinstance(x, TensorValue)}.values()
        self._reached = Counter(id(x) for part in distinct for x in (part, *_bases(part)))
        for value in state.bound.values():
            self._write_back(value)
        self.results = [self.operand(value) for value in results]
        nodes = [output.node for output in self.outputs]
        for witness in needed_witnesses(nodes, graph.collect_checks()):
            self._allocate(Array(witness))
        feeds = [root.memory for root in self.written]
        self.listing = Listing([output.node for output in self.outputs], state.is_dynamic, feeds)

    def _after(self, function: Callable[..., object], *arguments: object) -> Register:
        self.epilogue.append(Register(function, arguments))
        return self.epilogue[-1]

    def _allocate(self, root: Array) -> Register:
        self.outputs.append(Output(_in_memory_order(root, root.node), Register(), root))
        return self.outputs[-1].register

    def _write_back(self, value: Any) -> None:
        if isinstance(value, TensorValue):
            if value.array.node is not value.array.first:
                self._after(tensors.become, value.source, self._new_tensor(value))
        elif value.node is not value.first:
            self.written.append(value)
            memory = value.memory.payload
            is_copy = memory is not value.source
            node = value.node if is_copy else _in_memory_order(value, value.node)
            self.outputs.append(Output(node, memory, None))
            if is_copy:
                self._after(np.copyto, value.source, memory)

    def _new_tensor(self, value: TensorValue) -> Register:
        elements = self._allocate(Array(value.array.node))
        self.tensors[elements] = value
        return self._after(tensors.wrap, elements)

    def operand(self, value: object) -> object:
        """The register or the constant that will be `value` once the plan has run."""
        if id(value) not in self._made:
            self._kept.append(value)
            self._made[id(value)] = self._make(value)
        return self._made[id(value)]

    def _make(self, value: object) -> object:
        if isinstance(value, Host):
            return value.register or value.value
        if isinstance(value, TensorValue):
            if value.origin is not None and self._reaches_visible(value):
                again = self._remake(value.origin.base, value.origin.recipe)
                # A part of a Tensor that is on the tape has a place there of its own, or none.
                if value.origin.holds() and value.origin.base.stop_gradient:
                    return again
                return self._after(tensors.tie, self._new_tensor(value), again)
            return value.source or self._new_tensor(value)
        if isinstance(value, Selection):
            return self._after(
                operator.getitem, *map(self.operand, (value.full, Array(value.mask)))
            )
        if not isinstance(value, Array):
            return value
        if value.parent is not None:
            assert value.recipe is not None
            return self._remake(value.parent, value.recipe)
        if value.kind is Kind.ARRAY:
            return value.source or self._allocate(value)
        if value.kind is Kind.PYTHON:
            return self._after(np.ndarray.item, self._allocate(value))
        return self._after(operator.getitem, self._allocate(value), ())

    def _remake(self, parent: object, recipe: Recipe) -> Register:
        return self._after(recipe.function, *map(self.operand, (parent, *recipe.arguments)))

    def _reaches_visible(self, part: TensorValue) -> bool:
        """Whether a later write to the part could show in an input or in another result."""
        return any(base.source or self._reached[id(base)] > 1 for base in _bases(part))

    def overlaps(self) -> list[tuple[Register, Register]]:
        """The pairs of inputs that must share no element."""
        pairs = []
        for i, root in enumerate(self.written):
            others = [x for x in self.roots if x not in self.written[: i + 1]]
            pairs += [(root.source, other.source) for other in others]
        return pairs
