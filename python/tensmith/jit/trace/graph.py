"""The nodes that an evaluation makes: ONNX's operators, each with its concrete type and shape.

They reach a Builder only at the end, so that dead ones cost nothing. Where an input's axis varies,
extents are spelt as that axis's wherever they equal it. Evaluations for different sizes then tend
to give the same model, and share its session: its packed weights and its compiled loops.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

import numpy as np

from tensmith._convert import DType
from tensmith.jit.trace.state import Check, Decline, current

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Node | float"

BOOL: Final = np.dtype(np.bool_)
UINT8: Final = np.dtype(np.uint8)
INT32: Final = np.dtype(np.int32)
INT64: Final = np.dtype(np.int64)
FLOAT32: Final = np.dtype(np.float32)
FLOAT64: Final = np.dtype(np.float64)
TYPE_CODES: Final = "?bBhHiIlLqQefd"  # Of the types that are computed with.
MAX_RANK: Final = 16

next_serial = itertools.count().__next__


def _operator(name: str, *, swapped: bool = False) -> "Callable[[Node, Operand], Node]":
    return lambda a, b: apply(name, b, a) if swapped else apply(name, a, b)


class Node:
    """Operators in lower case are not ONNX's, and have a payload:

    input      the Register that holds the array or the number
    constant   the array
    parameter  (a Body, the state's position), or (a Body, None) for the turn's number
    loop       its Body
    model      (a Model, its inputs' names, its outputs' names)
    result     the position of a result of its one input, which has several
    """

    __slots__ = (
        "attributes",
        "dtype",
        "inputs",
        "operator",
        "payload",
        "serial",
        "shape",
        "varies",
    )

    def __init__(
        self,
        operator: str,
        inputs: "tuple[Node, ...]",
        dtype: DType,
        shape: Shape,
        payload: Any = None,
        attributes: tuple[tuple[str, Any], ...] = (),
    ) -> None:
        if len(shape) > MAX_RANK:
            raise Decline(f"an array has more than {MAX_RANK} axes")
        self.operator, self.inputs, self.attributes = operator, inputs, attributes
        self.dtype, self.shape, self.payload = dtype, shape, payload
        self.serial = next_serial()
        # Whether its elements depend on the run, as opposed to constants and shapes alone.
        self.varies: bool = operator in ("input", "parameter", "loop") or (
            operator != "Shape" and any(x.varies for x in inputs)
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")

    def __neg__(self) -> "Node":
        return apply("Neg", self)

    def __abs__(self) -> "Node":
        return apply("Abs", self)

    def __invert__(self) -> "Node":
        return apply("Not", self)


@dataclass(eq=False)
class Body:
    """A loop's body. Its lists have an item for each state."""

    depth: int
    initial: list[Node] = field(default_factory=list)
    parameters: list[Node] = field(default_factory=list)
    results: dict[int, Node] = field(default_factory=dict)
    owners: list[Any] = field(default_factory=list)  # The Array whose contents it is, if any.

    def add_state(self, initial: Node, owner: object = None) -> Node:
        position = len(self.initial)
        self.initial.append(initial)
        self.owners.append(owner)
        self.parameters.append(
            Node("parameter", (), initial.dtype, initial.shape, (self, position))
        )
        return self.parameters[-1]


def emit(
    operator: str,
    inputs: Sequence[Node],
    dtype: DType,
    shape: Shape,
    payload: object = None,
    **attributes: object,
) -> Node:
    state = current()
    if operator in state.expansions:
        return state.expansions[operator](*inputs, **attributes)
    nodes, inputs, pairs = state.nodes, tuple(inputs), tuple(attributes.items())
    key = operator, inputs, dtype, shape, payload, pairs
    if (node := nodes.get(key)) is None:
        node = nodes[key] = Node(operator, inputs, dtype, shape, payload, pairs)
    return node


def constant(value: object, dtype: DType | None = None) -> Node:
    array = np.array(value, dtype, order="C")
    nodes, key = current().nodes, (array.dtype, array.shape, array.tobytes())
    if (node := nodes.get(key)) is None:
        node = nodes[key] = Node("constant", (), array.dtype, array.shape, array)
    return node


def integers(values: Sequence[int]) -> Node:
    return constant(values, INT64)


# ---- Elementwise ----

_PREDICATES: Final = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"}


def joined_shape(shapes: Sequence[Shape]) -> Shape:
    distinct = {shape for shape in shapes if shape}
    return np.broadcast_shapes(*shapes) if len(distinct) > 1 else next(iter(distinct), ())


def _alike(operands: Sequence[Operand]) -> list[Node]:
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    return [x if isinstance(x, Node) else constant(x, dtype) for x in operands]


def apply(operator: str, *operands: Operand, **attributes: object) -> Node:
    """An elementwise operator. Numbers take the type of the nodes beside them."""
    nodes = _alike(operands)
    dtype = BOOL if operator in _PREDICATES else nodes[0].dtype
    return emit(operator, nodes, dtype, joined_shape([x.shape for x in nodes]), None, **attributes)


def equal(a: Operand, b: Operand) -> Node:
    return apply("Equal", a, b)


def where(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    nodes = [condition, *_alike([if_true, if_false])]
    return emit("Where", nodes, nodes[1].dtype, joined_shape([x.shape for x in nodes]))


def cast(x: Node, dtype: DType) -> Node:
    """As ONNX's Cast: a float saturates in an integer type."""
    return x if x.dtype == dtype else emit("Cast", [x], dtype, x.shape, to=dtype)


# ---- Extents ----


def extents(shape: Sequence[int]) -> Node:
    """`shape` as a vector."""
    varying = current().extents
    if not any(extent in varying for extent in shape):
        return integers(shape)
    parts = []
    for extent in shape:
        if extent in varying:
            source, axis = varying[extent]
            parts.append(emit("Shape", [source], INT64, (1,), start=axis, end=axis + 1))
        else:
            parts.append(integers([extent]))
    return concat(parts, 0)


def shape_of(x: Node) -> Node:
    return emit("Shape", [x], INT64, (x.ndim,)) if current().is_dynamic else integers(x.shape)


def extent_of(x: Node, *axes: int) -> Node:
    """The product of the extents of `axes`, as a scalar."""
    if not current().is_dynamic:
        return constant(math.prod(x.shape[axis] for axis in axes), INT64)
    return reduce("ReduceProd", take(shape_of(x), integers(axes), 0), (0,))


def scalar_extent(extent: int) -> Node:
    is_varying = extent in current().extents
    return squeeze(extents([extent]), (0,)) if is_varying else constant(extent, INT64)


def iota(count: int) -> Node:
    bounds = constant(0, INT64), scalar_extent(count), constant(1, INT64)
    return emit("Range", bounds, INT64, (count,))


# ---- Movement ----


def reshape(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    asked, varying = list(shape), current().extents
    unknown = [axis for axis, extent in enumerate(shape) if extent not in varying]
    if varying and unknown and all(shape):
        # What is left over goes to the extent that the operand does not explain.
        asked[max(unknown, key=lambda axis: (shape[axis] not in (1, *x.shape), shape[axis]))] = -1
    return emit("Reshape", [x, extents(asked)], x.dtype, shape, allowzero=int(not all(shape)))


def reshape_like(x: Node, model: Node) -> Node:
    if x.shape == model.shape:
        return x
    return emit("Reshape", [x, shape_of(model)], x.dtype, model.shape, allowzero=1)


def ravel(x: Node) -> Node:
    return reshape(x, (math.prod(x.shape),))


def expand(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else emit("Expand", [x, extents(shape)], x.dtype, shape)


def expand_like(x: Node, model: Node) -> Node:
    if x.shape == model.shape:
        return x
    return emit("Expand", [x, shape_of(model)], x.dtype, model.shape)


def transpose(x: Node, order: Sequence[int]) -> Node:
    if list(order) == list(range(x.ndim)):
        return x
    return emit("Transpose", [x], x.dtype, tuple(x.shape[i] for i in order), perm=tuple(order))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def squeeze(x: Node, axes: Sequence[int]) -> Node:
    shape = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    return emit("Squeeze", [x, integers(axes)], x.dtype, shape) if axes else x


def unsqueeze(x: Node, axes: Sequence[int]) -> Node:
    old = iter(x.shape)
    shape = tuple(1 if axis in axes else next(old) for axis in range(x.ndim + len(axes)))
    return emit("Unsqueeze", [x, integers(axes)], x.dtype, shape) if axes else x


def concat(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    if len(parts) == 1:
        return first
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
    return emit("Concat", parts, first.dtype, shape, axis=axis)


def take(x: Node, indices: Node, axis: int) -> Node:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return emit("Gather", [x, indices], x.dtype, shape, axis=axis)


def reduce(operator: str, x: Node, axes: Sequence[int], *, keep: bool = False) -> Node:
    if not axes:
        return x
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes)
    return emit(operator, [x, integers(axes)], x.dtype, shape, keepdims=int(keep))


# ---- Failing the run ----


def require(condition: Node) -> None:
    """Leave the call to the original code unless all of `condition` is true."""
    current().requirements.append(reduce("ReduceMin", condition, range(condition.ndim)))


def witness(condition: Node) -> Node:
    """Looks past the end of a table unless all of `condition` is true. Only indices fail a run."""
    holds = reduce("ReduceMin", condition, range(condition.ndim))
    return take(integers([0, 1]), where(holds, 0, constant(2, INT64)), 0)


def collect_checks(first_requirement: int = 0, first_check: int = 0) -> list[Check]:
    """Take the checks from these positions on out of the state. The requirements become one."""
    state = current()
    checks, conditions = state.checks[first_check:], state.requirements[first_requirement:]
    del state.checks[first_check:], state.requirements[first_requirement:]
    if conditions:
        holds, *others = dict.fromkeys(conditions)
        for other in others:
            holds &= other
        checks.append(Check(witness(holds), None))
    return list(dict.fromkeys(checks))
