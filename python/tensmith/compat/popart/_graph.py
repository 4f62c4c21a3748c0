"""Formulas over tensmith's builder. A value knows what it was computed from, which is what PopART's
pruning and its rule for which tensors have a gradient come down to."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import tensmith
from tensmith._convert import DType, is_float
from tensmith.compat.popart._errors import popart_exception
from tensmith.compat.popart._types import TensorInfo, to_onnx_type

OPSET = 29

Operand: TypeAlias = "Value | float"


class Value:
    """A tensor of a Graph. A number beside it in a formula takes its type."""

    def __init__(self, graph: "Graph", name: str, sources: Sequence["Value"] = ()) -> None:
        graph.names.add(name)
        self.graph, self.name, self.sources = graph, name, sources
        self.known = graph.builder.info(name)
        self.stops_gradient = False
        self.id: str | None = None  # Its name in the PopART model, if it has one.

    @property
    def dtype(self) -> DType:
        if self.known.dtype is None:
            raise popart_exception(f"'{self.id or self.name}' is no tensor of a known type")
        return self.known.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tuple(extent for extent in self.known.shape or () if isinstance(extent, int))
        if shape != self.known.shape:
            raise popart_exception(
                f"The shape of '{self.id or self.name}' is not static. An input that fixes a shape "
                "must fold to a constant."
            )
        return shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.dtype, self.shape)

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def apply(self, operator: str, *others: Operand, **attributes: Any) -> "Value":
        return self.graph.add(operator, [self, *map(self.like, others)], attributes)[0]

    def __add__(self, other: Operand) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.apply("Div", other)

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def __lt__(self, other: Operand) -> "Value":
        return self.apply("Less", other)

    def __le__(self, other: Operand) -> "Value":
        return self.apply("LessOrEqual", other)

    def __and__(self, other: "Value") -> "Value":
        return self.apply("And", other)

    def __or__(self, other: "Value") -> "Value":
        return self.apply("Or", other)

    def __invert__(self) -> "Value":
        return self.apply("Not")

    def equals(self, other: Operand) -> "Value":
        return self.apply("Equal", other)

    def where(self, condition: "Value", otherwise: Operand) -> "Value":
        return condition.apply("Where", self, self.like(otherwise))

    def sqrt(self) -> "Value":
        return self.apply("Sqrt")

    def copy(self) -> "Value":
        return self.apply("Identity")

    def detach(self) -> "Value":
        if not is_float(self.dtype):
            return self
        result = self.apply("ai.tensmith:StopGradient")
        result.stops_gradient = True
        return result

    def to(self, dtype: DTypeLike) -> "Value":
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.apply("Cast", to=to_onnx_type(dtype))

    def widen(self) -> "Value":
        """A formula works on 16-bit floats in float32, and rounds once."""
        return self.to(np.float32) if is_float(self.dtype) and self.dtype.itemsize < 4 else self

    def reduce(self, kind: str, axes: Iterable[int] | None = None, keep: bool = False) -> "Value":
        listed = self.graph.integers(range(self.rank) if axes is None else axes)
        return self.apply(f"Reduce{kind}", listed, keepdims=int(keep), noop_with_empty_axes=1)

    def reshape(self, *shape: int) -> "Value":
        return self.apply("Reshape", self.graph.integers(shape), allowzero=1)

    def unsqueeze(self, axis: int) -> "Value":
        return self.apply("Unsqueeze", self.graph.integers([axis]))

    def align(self, axis: int, rank: int) -> "Value":
        """Lines its axes up with those from `axis` on, in a tensor of this rank."""
        return self.reshape(*[1] * axis, *self.shape, *[1] * (rank - axis - self.rank))

    def expand(self, shape: Iterable[int]) -> "Value":
        return self.apply("Expand", self.graph.integers(shape))

    def take(self, positions: "Value | ArrayLike", axis: int = 0) -> "Value":
        if not isinstance(positions, Value):
            positions = self.graph.constant(positions, np.int64)
        return self.apply("Gather", positions, axis=axis)

    def slice(self, axis: int, start: int, end: int, step: int = 1) -> "Value":
        return self.apply("Slice", *(self.graph.integers([n]) for n in (start, end, axis, step)))

    def pad(self, axis: int, before: int, after: int, filler: float = 0) -> "Value":
        integers = self.graph.integers
        return self.apply("Pad", integers([before, after]), filler, integers([axis]))


class Graph:
    """A model under construction. Nodes go to the innermost open body."""

    def __init__(self) -> None:
        self.builder = tensmith.Builder(OPSET)
        self.names: set[str] = set()
        self.depth = 0
        self.label = ""  # The name of the nodes being added, for the library's messages.

    def _free(self, name: str | None) -> str | None:
        """The user's own name makes for better messages, but only one replica or call gets it."""
        return None if name in self.names else name

    def input(
        self, dtype: DTypeLike, shape: Sequence[int | None] | None, name: str | None = None
    ) -> Value:
        return Value(self, self.builder.input(self._free(name), dtype, shape))

    def constant(
        self, content: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None
    ) -> Value:
        with np.errstate(over="ignore"):
            array = np.asarray(content).astype(dtype) if dtype is not None else np.asarray(content)
        return Value(self, self.builder.initializer(array, self._free(name)))

    def integers(self, values: Iterable[int]) -> Value:
        return self.constant(list(values), np.int64)

    def positions(self, count: int) -> Value:
        return self.constant(0, np.int64).apply("Range", count, 1)

    def full(self, shape: Iterable[int], filler: float, dtype: DTypeLike) -> Value:
        return self.constant(filler, dtype).expand(shape)

    def add(
        self,
        operator: str,
        inputs: Sequence[Value | None],
        attributes: dict[str, Any],
        outputs: Sequence[str | None] = (None,),
        reads: Sequence[Value] = (),
    ) -> list[Value]:
        """`operator` is "Name" or "domain:Name". An output named "" is left out of the results.
        `reads` are the results of its bodies."""
        domain, _, operator = operator.rpartition(":")
        names = self.builder.node(
            operator,
            *(x.name if x else None for x in inputs),
            outputs=[self._free(name) for name in outputs],
            domain=domain,
            name=self.label,
            **attributes,
        )
        sources = [*filter(None, inputs), *reads]
        return [Value(self, name, sources) for name in names if name]

    @contextmanager
    def body(self) -> Iterator[tensmith.Builder]:
        outer, self.builder = self.builder, self.builder.subgraph()
        self.depth += 1
        try:
            yield self.builder
        finally:
            self.builder = outer
            self.depth -= 1

    def output(self, values: Iterable[Value]) -> list[Value]:
        """Each gets a name of its own, as it may be an input or come twice."""
        copies = [value.copy() for value in values]
        for copy in copies:
            self.builder.output(copy.name)
        return copies


def concatenate(values: Sequence[Value], axis: int) -> Value:
    return values[0].apply("Concat", *values[1:], axis=axis)


def total(values: Sequence[Value]) -> Value:
    return values[0].apply("Sum", *values[1:]) if values[1:] else values[0]


def ancestors(roots: Iterable[Value], *, differentiable: bool = False) -> set[Value]:
    """The roots and all that they are computed from, or only what a gradient reaches."""
    found: set[Value] = set()
    waiting = list(roots)
    while waiting:
        value = waiting.pop()
        if value in found or (differentiable and not is_float(value.dtype)):
            continue
        found.add(value)
        if not (differentiable and value.stops_gradient):
            waiting += value.sources
    return found
