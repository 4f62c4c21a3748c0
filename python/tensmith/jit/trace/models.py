"""Session.run() in a trace: the session's model becomes a part of the graph."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any, Final

from tensmith._convert import DType, _accepts
from tensmith.builder import Builder
from tensmith.jit.trace import graph
from tensmith.jit.trace.conversion import new_array, to_dtype
from tensmith.jit.trace.graph import Node, Shape
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.state import Check, Decline, current
from tensmith.jit.trace.values import Array, Kind, TensorValue, unwrapped
from tensmith.model import Model
from tensmith.session import ContainerInfo, Session

_RANDOM: Final = ("Bernoulli", "Dropout", "Multinomial", "Normal", "Uniform")

Types = tuple[tuple[DType, Shape], ...]


class Inlined:
    """A model that is a node's payload, with the names of that node's inputs and results."""

    def __init__(self, model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.model, self.inputs, self.outputs = model, tuple(inputs), tuple(outputs)

    def results(self, inputs: Sequence[Node], types: Types) -> list[Node]:
        node = graph.emit("model", inputs, graph.INT64, (), self)
        return [graph.emit("result", [node], *type_, i) for i, type_ in enumerate(types)]


class Callee:
    """What a trace keeps of a Session, which it must not keep alive."""

    def __init__(self, session: Session) -> None:
        self.model, self.required = session.model, {info.name for info in session.inputs}
        self.inputs = {info.name: info for info in (*session.inputs, *session.optional_inputs)}
        self.outputs = [info.name for info in session.outputs]
        self.obstacle = _obstacle(session)
        self._uses: dict[tuple[str, ...], Inlined] = {}
        self._types: dict[tuple[tuple[str, ...], Types], Types] = {}

    def results(self, inputs: Mapping[str, Node]) -> list[Node]:
        names, given = tuple(inputs), tuple((x.dtype, x.shape) for x in inputs.values())
        if (types := self._types.get((names, given))) is None:
            if len(self._types) > 64:
                self._types.clear()
            types = self._types[names, given] = self._infer(names, given)
        use = self._uses.setdefault(names, Inlined(self.model, names, self.outputs))
        return use.results(list(inputs.values()), types)

    def _infer(self, names: Sequence[str], given: Types) -> Types:
        builder = Builder()
        inputs = {
            name: builder.input(None, *type_) for name, type_ in zip(names, given, strict=True)
        }
        results = builder.inline(self.model, inputs)
        types = []
        for name in self.outputs:
            _, dtype, shape = builder.info(results[name])
            if dtype is None or shape is None or not all(isinstance(n, int) for n in shape):
                raise Decline(f'the shape of the output "{name}" depends on values')
            types.append((to_dtype(dtype), shape))
        return tuple(types)  # type: ignore[arg-type]


def _obstacle(session: Session) -> str | None:
    if session.device != "cpu":
        return "the session runs on a device of its own"
    if session.variables:
        return "the session has variables"
    if any(isinstance(info, ContainerInfo) for info in (*session.inputs, *session.outputs)):
        return "the model takes or gives a sequence, a map or an optional"
    if any(word in name for name in session.model.describe()["operators"] for word in _RANDOM):
        return "the model may draw random numbers, from the session's own seed"
    return None


_callees: weakref.WeakKeyDictionary[Session, Callee] = weakref.WeakKeyDictionary()


def is_run(function: object) -> bool:
    return isinstance(function, MethodType) and function.__func__ is Session.run


def without_session(
    function: Callable[..., object], arguments: Sequence[object]
) -> tuple[Callable[..., object], Sequence[object]]:
    """A call of a session's run() as one of run(); any other as it is."""
    if not is_run(function):
        return function, arguments
    session = function.__self__  # type: ignore[attr-defined]
    if session not in _callees:
        _callees[session] = Callee(session)
    return run, (_callees[session], *arguments)


def off_tape(x: Node) -> Node:
    """No gradient of backward() passes it. Those of tensmith.grad() pass through everything."""
    state = current()
    known = (*state.bound.values(), *state.made_beforehand)
    is_taped = any(isinstance(v, TensorValue) and not v.stop_gradient for v in known)
    return (
        graph.apply("ai.tensmith:StopGradient", x) if is_taped and not state.open_gradients else x
    )


def _to_input(value: object, name: str, callee: Callee) -> Node:
    array = unwrapped(value)
    if not isinstance(array, Array) or array.kind is Kind.PYTHON:
        raise Decline(f'the input "{name}" is not an array')
    _, dtype, shape = callee.inputs[name]
    fits = shape is None or (
        len(shape) == array.ndim
        and all(a == b for a, b in zip(shape, array.shape, strict=True) if isinstance(a, int))
    )
    if not fits or (dtype is not None and not _accepts(dtype, array.dtype)):
        raise Decline(f'the input "{name}" is not what the model takes')
    return graph.cast(off_tape(array.read()), array.dtype if dtype is None else dtype)


def run(callee: Callee, inputs: object, outputs: object = None) -> dict[str, Array]:
    if callee.obstacle:
        raise Decline(callee.obstacle)
    if not isinstance(inputs, dict) or not callee.required <= set(inputs) <= set(callee.inputs):
        raise Decline("the inputs are not a dict with the model's names")
    wanted: Any = callee.outputs if outputs is None else outputs
    if not isinstance(wanted, list | tuple) or not set(wanted) <= set(callee.outputs):
        raise Decline("only the model's own outputs are inlined")
    nodes = {name: _to_input(value, name, callee) for name, value in inputs.items()}
    results = dict(zip(callee.outputs, callee.results(nodes), strict=True))
    if any(node.dtype.kind in "iu" for node in nodes.values()):  # They may be bad indices.
        for result in (results[name] for name in wanted):
            total = graph.reduce("ReduceSum", graph.cast(result, graph.INT64), range(result.ndim))
            current().checks.append(Check(total, None, result.inputs[0]))
    return {name: new_array(results[name]) for name in wanted}


rule(run)(run)
