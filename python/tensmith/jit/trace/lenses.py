"""The steps that views are made of. Each reads a part of a tensor, and can put a part back."""

from dataclasses import dataclass
from typing import Final

from tensmith.jit.trace import graph
from tensmith.jit.trace.graph import Node, Shape
from tensmith.jit.trace.state import Decline

_END: Final = 2**63 - 1


@dataclass(frozen=True)
class Window:
    """Slices of some axes, each as (axis, start, stop, step). A bound may be None."""

    cuts: tuple[tuple[int, int | None, int | None, int], ...]

    def _locate(self, whole: Node) -> tuple[list[Node], Shape]:
        shape, rows = list(whole.shape), []
        for axis, start, stop, step in self.cuts:
            shape[axis] = len(range(whole.shape[axis])[start:stop:step])
            first, last = (0, _END) if step > 0 else (-1, -_END)
            bounds = first if start is None else start, last if stop is None else stop
            # ONNX clamps a start that is too low to 0, even where Python would pick nothing.
            rows.append((*bounds, axis, step) if shape[axis] else (0, 0, axis, 1))
        starts, stops, axes, steps = zip(*rows, strict=True)
        bounded = [graph.extents(starts), graph.extents(stops)]
        return [*bounded, graph.integers(axes), graph.integers(steps)], tuple(shape)

    def read(self, whole: Node) -> Node:
        operands, shape = self._locate(whole)
        return graph.emit("Slice", [whole, *operands], whole.dtype, shape)

    def write(self, whole: Node, part: Node) -> Node:
        operands, _ = self._locate(whole)
        return graph.emit(
            "ai.tensmith:PutSlice", [whole, part, *operands], whole.dtype, whole.shape
        )


def cut(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    return Window(((axis, start, stop, step),)).read(x)


@dataclass(frozen=True)
class Take:
    """The axes of `indices` replace `axis`. `reduction` says how a part is put back."""

    axis: int
    indices: Node
    reduction: str = "none"

    def read(self, whole: Node) -> Node:
        return graph.take(whole, self.indices, self.axis)

    def write(self, whole: Node, part: Node) -> Node:
        inputs, how = [whole, self.indices, part], {"axis": self.axis, "reduction": self.reduction}
        return graph.emit("ai.tensmith:Put", inputs, whole.dtype, whole.shape, None, **how)


@dataclass(frozen=True)
class Squeeze:
    axes: tuple[int, ...]

    def read(self, whole: Node) -> Node:
        return graph.squeeze(whole, self.axes)

    def write(self, whole: Node, part: Node) -> Node:
        return graph.unsqueeze(part, self.axes)


@dataclass(frozen=True)
class Unsqueeze:
    axes: tuple[int, ...]

    def read(self, whole: Node) -> Node:
        return graph.unsqueeze(whole, self.axes)

    def write(self, whole: Node, part: Node) -> Node:
        return graph.squeeze(part, self.axes)


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]

    def read(self, whole: Node) -> Node:
        return graph.transpose(whole, self.order)

    def write(self, whole: Node, part: Node) -> Node:
        return graph.transpose(part, graph.inverse(self.order))


@dataclass(frozen=True)
class Reshape:
    shape: Shape

    def read(self, whole: Node) -> Node:
        return graph.reshape(whole, self.shape)

    def write(self, whole: Node, part: Node) -> Node:
        return graph.reshape_like(part, whole)


@dataclass(frozen=True)
class Broadcast:
    shape: Shape

    def read(self, whole: Node) -> Node:
        return graph.expand(whole, self.shape)

    def write(self, whole: Node, part: Node) -> Node:
        raise Decline("a broadcast array is read-only")
