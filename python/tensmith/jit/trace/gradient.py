"""The two calls that tensmith.grad() is made of. Only a trace can make them."""

from typing import Any

from tensmith._convert import is_float
from tensmith.errors import UnsupportedError
from tensmith.jit.trace import graph
from tensmith.jit.trace.conversion import is_number, new_array, python_type, result, to_array
from tensmith.jit.trace.graph import Node
from tensmith.jit.trace.models import off_tape
from tensmith.jit.trace.program import leaves, map_nest
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.state import Decline, current
from tensmith.jit.trace.values import Array, Kind, TensorValue, unwrapped
from tensmith.tensor.tensor import Tensor


class NotTracedError(UnsupportedError):
    """differentiate() was reached by eager code."""


def watch(arguments: tuple[Any, ...], positions: tuple[int, ...]) -> Any:
    """(`arguments` with copies at `positions`, the variables to give to differentiate()).

    Eager code goes on to run the function, which then raises its own exceptions.
    """
    return arguments, ()


def differentiate(y: object, variables: Any) -> Any:
    """The gradient of the scalar `y` for each variable, nested as the arguments were."""
    raise NotTracedError


def _array_of(value: object) -> Array:
    return to_array(unwrapped(value))


def _variable(value: object) -> Array | TensorValue:
    """A node of its own, which tells it from other uses of the same value, as in grad(f)(x, x)."""
    x = _array_of(value).read()
    if not is_float(x.dtype):
        raise Decline(f"only floats have gradients, and an argument is {x.dtype}")
    node = Node("Identity", (x,), x.dtype, x.shape)
    if isinstance(value, TensorValue):
        return TensorValue(Array(node), False, value.type)
    kind = Kind.PYTHON if python_type(value) is float else Kind.SCALAR
    return Array(node, kind=kind if is_number(value) else Kind.ARRAY)


def _twin(value: Array | TensorValue) -> Array | TensorValue:
    """The function may write to its argument. The variable stays what it was."""
    if isinstance(value, TensorValue):
        return TensorValue(Array(value.array.read()), False, value.type)
    return Array(value.read(), kind=value.kind)


@rule(watch)
def _watch(arguments: tuple[Any, ...], positions: tuple[int, ...]) -> Any:
    changed, variables = list(arguments), []
    for position in positions:
        variables.append(map_nest(_variable, changed[position]))
        changed[position] = map_nest(_twin, variables[-1])
    current().is_required = True
    current().open_gradients += 1
    return tuple(changed), tuple(variables)


@rule(differentiate)
def _differentiate(y: object, variables: Any) -> Any:
    loss = _array_of(y)
    if loss.size != 1 or not is_float(loss.dtype):
        raise Decline(f"the function must give one float, not {loss.dtype}{list(loss.shape)}")
    xs = [_array_of(variable).read() for variable in leaves(variables)]
    if not xs or any(x.operator != "Identity" for x in xs) or not current().open_gradients:
        raise Decline("the graph has broken since the function was called")
    seed = graph.expand(graph.constant(1, loss.dtype), loss.shape)
    node = graph.emit("ai.tensmith:Gradient", [loss.read(), seed, *xs], loss.dtype, (), len(xs))
    gradients = iter([graph.emit("result", [node], x.dtype, x.shape, i) for i, x in enumerate(xs)])
    current().open_gradients -= 1

    def like(variable: Array | TensorValue) -> Array | TensorValue:
        if isinstance(variable, TensorValue):
            return TensorValue(new_array(off_tape(next(gradients))), True, Tensor)
        return (new_array if variable.kind is Kind.ARRAY else result)(off_tape(next(gradients)))

    return map_nest(like, variables)
