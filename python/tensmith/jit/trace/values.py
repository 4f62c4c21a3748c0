"""What proxies stand for during an evaluation."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tensmith._convert import DType
from tensmith.jit.trace import graph, layout
from tensmith.jit.trace.graph import Node, Shape
from tensmith.jit.trace.state import Decline, Register, current


class Value:
    """Anything that is not a constant."""


@dataclass(eq=False)
class Host(Value):
    """A Python or NumPy number that is known before the plan runs. With no register it follows from
    extents alone. Otherwise `value` is only an example, and hosts.pin() is the way to read it."""

    value: Any
    register: Register | None = None


class Kind(enum.Enum):
    ARRAY = enum.auto()
    SCALAR = enum.auto()  # NumPy's.
    PYTHON = enum.auto()  # A bool, an int or a float that the plan computes.


class Lens(Protocol):
    """One step from an array's elements to those of a view of it. Equal steps compare equal."""

    def read(self, whole: Node, /) -> Node: ...

    def write(self, whole: Node, part: Node, /) -> Node:
        """`whole`, with what read() gives replaced by `part`."""


@dataclass(frozen=True)
class Recipe:
    """How eager code makes a view: function(parent, *arguments). The arguments may be Values."""

    function: Callable[..., object]
    arguments: tuple[object, ...] = ()


class Array(Value):
    """An ndarray or a scalar. A *root* owns memory, and `node` is what that holds now, in logical
    order. A view has only the lenses that lead from its root's node to its own elements, so a write
    through any view makes a new node that all the others see.

    `strides` are those that NumPy would have, in bytes. They decide whether a reshape is a view,
    and how results are laid out, but nothing is computed with them.
    """

    def __init__(
        self, node: Node, strides: Sequence[int] | None = None, kind: Kind = Kind.ARRAY
    ) -> None:
        self.node, self.first, self.kind = node, node, kind
        self.dtype: DType = node.dtype
        self.shape: Shape = node.shape
        self.strides = layout.dense(self.shape, self.dtype) if strides is None else tuple(strides)
        self.is_writeable = kind is Kind.ARRAY
        self.root = self
        self.lenses: tuple[Lens, ...] = ()
        self.parent: Array | None = None
        self.recipe: Recipe | None = None
        # Of an input: the array, the node that reads its memory, and its axes that vary.
        self.source: Register | None = None
        self.memory: Node | None = None
        self.varying: frozenset[int] | None = None
        self.serial = graph.next_serial()
        self.depth = len(current().loops)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(
        self, lenses: Sequence[Lens], shape: Shape, strides: Sequence[int], recipe: Recipe | None
    ) -> "Array":
        view = Array(self.node, strides)
        view.dtype, view.shape, view.is_writeable = self.dtype, shape, self.is_writeable
        view.root, view.lenses = self.root, (*self.lenses, *lenses)
        view.parent, view.recipe = self, recipe
        return view

    def contents(self) -> Node:
        """The root's node. A loop that meets an older array makes it a state, in case it writes."""
        root, state = self.root, current()
        if root.kind is Kind.ARRAY:
            for body in state.loops[root.depth :]:
                state.store(root, body.add_state(root.node, root), body.depth)
        return root.node

    def read(self) -> Node:
        return read_through(self.contents(), self.lenses)

    def write(self, node: Node) -> None:
        """Replace the elements. `node` has their type, and broadcasts to their shape."""
        if not self.is_writeable:
            raise Decline("the array is read-only, or its elements overlap")
        replaced = write_through(self.contents(), self.lenses, node)
        current().store(self.root, replaced, self.root.depth)
        count(self.size)


def read_through(node: Node, lenses: Sequence[Lens]) -> Node:
    for lens in lenses:
        node = lens.read(node)
    return node


def write_through(whole: Node, lenses: Sequence[Lens], part: Node) -> Node:
    stages = [whole]
    for lens in lenses:
        stages.append(lens.read(stages[-1]))
    old = stages.pop()
    if graph.joined_shape([part.shape, old.shape]) != old.shape:
        raise Decline(f"shape {part.shape} does not broadcast to {old.shape}")
    if part is old or not all(old.shape):  # `x[1:] += y` ends by assigning the view to itself.
        return whole
    part = graph.expand_like(part, old)
    for lens, stage in zip(reversed(lenses), reversed(stages), strict=True):
        part = lens.write(stage, part)
    return part


@dataclass(eq=False)
class Selection(Value):
    """`full[mask]`, whose length only the run will tell. Work is done on all of `full`, which is a
    root of its own, and the mask is applied where the result is reduced, assigned or returned."""

    full: Array
    mask: Node  # It has the shape of the first axes of `full`.

    @property
    def ndim(self) -> int:
        return self.full.ndim - self.mask.ndim + 1

    def aligned_mask(self) -> Node:
        return graph.unsqueeze(self.mask, range(self.mask.ndim, self.full.ndim))


@dataclass(eq=False)
class TensorValue(Value):
    """A Tensor. Its parts are copies, so `array` is a root."""

    array: Array
    stop_gradient: bool
    type: type
    source: Register | None = None  # Of an input.
    is_part: bool = False  # Whether that input was cut from another Tensor.
    origin: "Origin | None" = None


@dataclass(frozen=True)
class Origin:
    """Where a Tensor was cut from. Writing to it writes there too."""

    base: TensorValue
    contents: Node
    recipe: Recipe

    def holds(self) -> bool:
        """Whether the base is still as it was."""
        return self.base.array.node is self.contents


def unwrapped(value: object) -> Any:
    """A Tensor's array, or anything else as it is."""
    return value.array if isinstance(value, TensorValue) else value


def count(elements: int) -> None:
    """Note one operation."""
    state = current()
    state.operations += 1
    state.elements += elements
