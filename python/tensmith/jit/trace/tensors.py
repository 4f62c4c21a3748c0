"""Tensors in a trace. Each call is made on recorded Tensors, so it follows Tensor's own rules, and
the small model that it leaves becomes a node."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, Final

import numpy as np

from tensmith import _core
from tensmith._convert import DType
from tensmith.builder import Builder
from tensmith.jit.trace import graph, hosts, indexing, numbers, shapes, standard
from tensmith.jit.trace.conversion import python_type
from tensmith.jit.trace.listing import OPSET
from tensmith.jit.trace.lookups import CheckedRecording
from tensmith.jit.trace.models import Inlined
from tensmith.jit.trace.program import leaves, map_nest
from tensmith.jit.trace.rules import METHOD
from tensmith.jit.trace.state import Decline, Register, current
from tensmith.jit.trace.values import Array, Host, Kind, Origin, TensorValue, Value, count
from tensmith.session import Session
from tensmith.tensor import autograd, types
from tensmith.tensor.methods import Methods
from tensmith.tensor.tensor import Tensor

PROTOCOLS: Final = {len, operator.getitem, operator.setitem}

_FAMILIES = "creation", "elementwise", "indexing", "linalg", "reductions", "shapes"
# The functions of these modules compute on Tensors, and do nothing else.
_PURE_MODULES: Final = ("tensmith.nn.functional", *(f"tensmith.tensor.{x}" for x in _FAMILIES))

elements_of: Final = operator.attrgetter("_value")


def is_part(tensor: Any) -> bool:
    return tensor._origin is not None


def is_tensor(value: object) -> bool:
    return isinstance(value, _core.Tensor)


def is_ordinary(kind: type) -> bool:
    """Whether the subclass behaves as Tensor does."""
    return kind is Tensor or (
        kind.__name__ == "Parameter" and kind.__module__.startswith("tensmith")
    )


def _is_constructor(function: object) -> bool:
    if isinstance(function, FunctionType) and function.__name__ == "to_tensor":
        return function.__module__.startswith("tensmith.")
    return function is Tensor


def knows(function: object) -> bool:
    if isinstance(function, FunctionType) and (function.__module__ or "").startswith(_PURE_MODULES):
        return True
    return isinstance(function, _core.Operation) or _is_constructor(function)


def _is_pure_method(name: str) -> bool:
    writes = name.endswith("_") and not name.endswith("__") and hasattr(Tensor, name)
    return writes or name in ("detach", "set_value") or callable(vars(Methods).get(name))


def attribute(value: TensorValue, name: str) -> Any:
    array = value.array
    if name in ("T", "mT"):
        return call(operator.attrgetter(name), [value], {}, None)
    if name == "shape":
        return [shapes.told_extent(array, axis) for axis in range(array.ndim)]
    if name == "size":
        return Host(array.size) if current().is_dynamic else array.size
    facts = {"dtype": array.dtype, "ndim": array.ndim, "stop_gradient": value.stop_gradient}
    facts |= {"place": Tensor.place, "type": Tensor.type}
    if name in facts:
        return facts[name]
    if _is_pure_method(name):
        return METHOD
    raise Decline("it is not known of a Tensor that has yet to be computed")


def call_method(
    value: object,
    name: Any,
    *arguments: object,
    keywords: Mapping[str, object],
    grad_mode: bool | None,
) -> Any:
    if not isinstance(value, TensorValue) or not _is_pure_method(name):
        raise Decline("the method needs the elements, or acts on the tape")
    return call(getattr(Tensor, name), [value, *arguments], keywords, grad_mode)


def _setting(function: Callable[..., object], *arguments: object) -> Any:
    """Reads one of Tensor's settings, which must then be the same whenever the variant runs."""
    state, value = current(), function(*arguments)
    if not any(x.function == function and x.arguments[:1] == arguments[:1] for x in state.prologue):
        state.prologue.append(Register(function, arguments, expected=value))
    return value


def _may_be_extents(dtype: DType, shape: Sequence[int]) -> bool:
    return dtype.kind == "i" and math.prod(shape) <= graph.MAX_RANK


class _Call:
    """One call's recording, with a stand-in for each Value among its arguments."""

    def __init__(self, takes_numbers: bool) -> None:
        state = current()
        self.recording = CheckedRecording(Builder(standard.OPSET if state.expansions else OPSET))
        self.takes_numbers = takes_numbers
        self.has_tape = not state.expansions or state.open_gradients > 0  # Not in a standard model.
        self.inputs: dict[str, graph.Node] = {}
        self.stand_ins: dict[TensorValue, tuple[Tensor, str]] = {}

    def _declare(self, node: graph.Node) -> str:
        if node.operator == "constant" and _may_be_extents(node.dtype, node.shape):
            return self.recording.builder.initializer(node.payload)
        name = self.recording.builder.input(None, node.dtype, node.shape)
        self.inputs[name] = node
        self.recording.checks_indices |= node.dtype.kind in "iu" and not current().expansions
        return name

    def stand_in(self, value: object) -> object:
        if isinstance(value, TensorValue):
            if value not in self.stand_ins:
                name = self._declare(value.array.read())
                stops = value.stop_gradient or not self.has_tape
                self.stand_ins[value] = self.recording.tensor(name, stops), name
            return self.stand_ins[value][0]
        if isinstance(value, Host) and not (value.register and self.takes_numbers):
            return hosts.pin(value)
        if isinstance(value, Array) and value.kind is Kind.ARRAY:
            return self.recording.tensor(self._declare(value.read()), stop_gradient=True)
        if not isinstance(value, Value):
            return value
        if not self.takes_numbers or python_type(value) in (np.ndarray, np.uint64):
            raise Decline("a number that the plan computes is given to a Tensor's function")
        node = numbers.lift(value).read()
        widest = {"b": graph.BOOL, "f": graph.FLOAT64}.get(node.dtype.kind, graph.INT64)
        return self.recording.number(self._declare(graph.cast(node, widest)))

    def _results(
        self, names: Sequence[str], tensors: Sequence[Tensor], reads_elements: bool
    ) -> list[graph.Node]:
        """Integers that follow from extents are computed now, since they may decide a shape."""
        model = self.recording.builder.finish()
        kinds: Any = tuple((x.dtype, tuple(x.static_shape)) for x in tensors)
        varies = self.recording.is_random or (reads_elements and self.inputs)
        if varies or not kinds or not all(_may_be_extents(*kind) for kind in kinds):
            return Inlined(model, list(self.inputs), names).results(
                list(self.inputs.values()), kinds
            )
        blanks = {name: np.empty(node.shape, node.dtype) for name, node in self.inputs.items()}
        return list(map(graph.constant, Session(model, compile="never").run(blanks).values()))

    def conclude(self, result: object, reads_elements: bool) -> Any:
        """The result as Values. Tensors that were written to get their new elements."""
        recording, builder = self.recording, self.recording.builder
        known = {id(tensor): value for value, (tensor, _) in self.stand_ins.items()}
        fresh = [x for x in leaves(result) if is_tensor(x) and id(x) not in known]
        if any(map(_is_new_leaf, fresh)):
            raise Decline("it makes a new leaf of the tape")
        if recording.is_random and not current().is_whole:
            raise Decline("random numbers are drawn as eager code draws them, at a break")
        written = [x for x, name in self.stand_ins.values() if recording.name_of(x) != name]
        made, checks = [*fresh, *written], recording.in_range
        if any(None in x.static_shape for x in made):
            raise Decline("the result's shape depends on values")
        names = [builder.node("Identity", recording.name_of(x)) for x in made + checks]
        for name in names:
            builder.output(name)
        nodes = self._results(names, made + checks, reads_elements)
        for holds in nodes[len(made) :]:
            graph.require(holds)
        for tensor, node in zip(made, nodes, strict=False):
            count(math.prod(node.shape))
            if id(tensor) in known:
                _overwrite(known[id(tensor)], node, tensor.stop_gradient)
            else:
                known[id(tensor)] = TensorValue(Array(node), tensor.stop_gradient, Tensor)
        return map_nest(lambda x: known[id(x)] if is_tensor(x) else _plain(x), result)


def _is_new_leaf(tensor: Tensor) -> bool:
    return not tensor.is_recorded and not tensor.stop_gradient


def _make_beforehand(make: Callable[[], object], sample: Tensor) -> TensorValue:
    """Eager code makes the Tensor just before each run, and the plan takes it as an input. So a
    leaf is a real one, and a draw is the one that the seed would give without the JIT."""
    source, shape = Register(make), tuple(sample.shape)
    array = Array(graph.emit("input", (), sample.dtype, shape, Register(elements_of, (source,))))
    array.memory = array.node
    made = TensorValue(array, sample.stop_gradient, Tensor, source)
    current().made_beforehand.append(made)
    count(array.size)
    return made


def _plain(value: object) -> object:
    if value is None or isinstance(value, int | float | str | np.dtype):
        return value
    raise Decline(f"the result is a {type(value).__name__}")


def _overwrite(value: TensorValue, node: graph.Node, stop_gradient: bool) -> None:
    array = value.array
    if (node.dtype, node.shape, stop_gradient) != (array.dtype, array.shape, value.stop_gradient):
        raise Decline("the write changes the Tensor's type, its shape or its place on the tape")
    if value.source is not None and not value.stop_gradient:
        raise Decline("the write is to a Tensor on the tape")
    if value.source is not None:
        current().prologue.append(Register(is_part, (value.source,), expected=value.is_part))
    if value.is_part or value.origin is not None:
        raise Decline("the write would go on to the Tensor that this one was cut from")
    array.contents()
    current().store(array, node, array.depth)


def call(
    function: Callable[..., object],
    arguments: Sequence[object],
    keywords: Mapping[str, object],
    grad_mode: bool | None,
) -> Any:
    first, module = arguments[0] if arguments else None, getattr(function, "__module__", None)
    if function is len and isinstance(first, TensorValue) and first.array.ndim:
        return shapes.told_extent(first.array, 0)
    is_operator = module == "_operator" and function not in PROTOCOLS
    changes_first = function in PROTOCOLS or (is_operator and function.__name__.startswith("i"))
    if changes_first and python_type(first) in (np.ndarray, list, tuple, dict):
        raise Decline("a Tensor indexes, or is written to, something that is not one")
    is_enabled = _setting(autograd.grad_mode.get) if grad_mode is None else grad_mode
    _setting(operator.getitem, types.default_dtype, 0)
    work = _Call(takes_numbers=is_operator)
    given, named = map_nest(work.stand_in, (tuple(arguments), dict(keywords)))
    with work.recording, autograd.GradMode(is_enabled or current().open_gradients > 0):
        result = function(*given, **named)
    state = current()
    may_be_early = not (state.is_whole or state.loops or state.open_gradients)
    if (
        may_be_early
        and isinstance(result, Tensor)
        and not any(map(is_tensor, leaves((given, named))))
    ):
        if _is_new_leaf(result):
            return _make_beforehand(partial(function, *given, **named), result)
        if work.recording.is_random:
            drawn = _make_beforehand(partial(function, *given, **named), result)
            return TensorValue(drawn.array, True, Tensor)  # With no source, it may be written to.
    name = getattr(function, "__name__", None)
    value = work.conclude(result, reads_elements=name not in ("shape", "numel", "rank"))
    if function is operator.getitem and getattr(result, "_origin", None) is not None:
        assert isinstance(first, TensorValue)
        value.origin = Origin(first, first.array.read(), indexing.recipe_for(arguments[1]))
    return value


# ---- Calls that a variant makes ----


def wrap(elements: Any) -> Any:
    return elements if is_tensor(elements) else Tensor._wrap(elements)


def tie(part: Tensor, newer: Tensor) -> Tensor:
    """`part`, which keeps its elements, as cut from where `newer` was."""
    part._origin = newer._origin
    return part


def become(tensor: Tensor, result: Tensor) -> None:
    with autograd.GradMode(True):
        tensor._become(result)
