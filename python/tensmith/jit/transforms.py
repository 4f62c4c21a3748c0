"""What can be made of a function whose graph never breaks: its gradient, and its model."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.builder import Shape
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.jit import capture, jit
from tensmith.jit.trace import Decline, Proxy, Trace, saving
from tensmith.jit.trace.gradient import NotTracedError, differentiate, watch
from tensmith.jit.trace.program import leaves, map_nest
from tensmith.jit.trace.tensors import elements_of, is_tensor, wrap
from tensmith.model import Model
from tensmith.nn import Layer


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0
) -> Callable[..., Any]:
    """As grad(), but the new function gives (value, gradient)."""
    return _differentiated(function, argnums, gives_value=True)


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The gradient of a function that gives one float, compiled as jit() would.

    >>> tensmith.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])

    It is taken with respect to the positional argument `argnums`: a float, an array or a Tensor, or
    lists, tuples and dicts of those. Several positions give a tuple. The function works on copies
    of those arguments. If its graph breaks, a call raises UnsupportedError, which says where.
    """
    return _differentiated(function, argnums, gives_value=False)


def _differentiated(
    function: Callable[..., Any], argnums: int | Sequence[int], gives_value: bool
) -> Callable[..., Any]:
    is_single = isinstance(argnums, int)
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)
    if not positions or len(set(positions)) < len(positions) or min(positions) < 0:
        raise ArgumentError(f"argnums is {argnums!r}; it must be one or more distinct positions")

    def gradient(*arguments: Any, **keywords: Any) -> Any:
        # The trace would make copies of the other arguments too, and takes only arrays and numbers.
        chosen = tuple([x if i in positions else None for i, x in enumerate(arguments)])
        copies, variables = watch(chosen, positions)
        watched = [copies[i] if i in positions else x for i, x in enumerate(arguments)]
        value = function(*watched, **keywords)
        gradients = differentiate(value, variables)
        found = gradients[0] if is_single else gradients
        return (value, found) if gives_value else found

    gradient.__code__ = gradient.__code__.replace()  # Translations are kept, and capped, by code.
    compiled = jit(gradient)

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return compiled(*arguments, **keywords)
        except NotTracedError:
            pass
        try:
            capture(gradient, arguments, keywords, Trace(is_whole=True))
            reason = "arguments that it writes to overlap, or a number is out of range"
        except UnsupportedError as error:
            reason = str(error)
        raise UnsupportedError(f"the function cannot be differentiated: {reason}")

    return functools.update_wrapper(call, function, ("__module__", "__name__", "__qualname__"), ())


class _SavedTrace(Trace):
    """Gives arguments the `names` that their id() has, and lets the axes vary that have symbols."""

    def __init__(self, names: Mapping[int, str], shapes: Mapping[str, Shape]) -> None:
        super().__init__(is_whole=True)
        self.names, self.shapes = names, shapes

    def input(self, value: object, name: str, varying: bool | Collection[int] = False) -> Proxy:
        name = self.names.get(id(value), name)
        shape = self.shapes.get(name, ())
        return super().input(value, name, [i for i, x in enumerate(shape) if isinstance(x, str)])


def _map_argument(function: Callable[[Any], object], argument: object) -> Any:
    """As map_nest(), to which a named tuple is a leaf."""

    def visit(leaf: Any) -> object:
        if isinstance(leaf, tuple) and hasattr(leaf, "_make"):
            return leaf._make(map_nest(visit, list(leaf)))
        return function(leaf)

    return map_nest(visit, argument)


def _own_copy(value: object) -> object:
    """Each argument is a dense input of its own, even if the examples are one array."""
    if type(value) is np.ndarray:
        return np.array(value, order="C")
    return wrap(elements_of(value).copy()) if is_tensor(value) else value


def _input_names(function: Any, arguments: Sequence[object]) -> dict[int, str]:
    """A parameter that holds several arrays numbers them."""
    try:
        signature = inspect.signature(function.forward if isinstance(function, Layer) else function)
        parameters = signature.bind(*arguments).arguments
    except ValueError:  # A built-in may have no signature.
        parameters = {"input": arguments}
    names: dict[int, str] = {}
    for name, value in parameters.items():
        found: list[object] = []
        _map_argument(found.append, value)
        arrays = [leaf for leaf in found if Trace.accepts(leaf)]
        names |= {id(x): f"{name}_{i}" if len(arrays) > 1 else name for i, x in enumerate(arrays)}
    return names


def _named_results(result: object) -> dict[str, object]:
    if type(result) is dict and all(len(leaves(item)) == 1 for item in result.values()):
        return {str(name): leaves(item)[0] for name, item in result.items()}
    found = [leaf for leaf in leaves(result) if leaf is not None]
    return {f"output_{i}" if len(found) > 1 else "output": leaf for i, leaf in enumerate(found)}


def to_model(
    function: Callable[..., Any],
    *examples: object,
    shapes: Mapping[str, Shape] | None = None,
    standard: bool = True,
) -> Model:
    """The model that computes `function` for arguments like `examples`, to save, run or export.

    Arrays and Tensors among the arguments are its inputs, named after the parameters. Other arrays
    that the function reads are its weights, and Python's numbers are constants. The outputs are the
    results, named by their keys if they are in a dict, and then each argument that is written to.

    Args:
        shapes: For some inputs, their shapes, with a symbol for each extent that is left open.
        standard: Use only ONNX's own operators, where they can say the same.

    Raises UnsupportedError if the graph breaks, and says where.
    """
    arguments = _map_argument(_own_copy, examples)
    trace = _SavedTrace(_input_names(function, arguments), shapes or {})
    results = _named_results(capture(function, arguments, {}, trace))
    try:
        outputs = [
            x if isinstance(x, Proxy) else trace.call(np.array, (x,)) for x in results.values()
        ]
    except Decline as decline:
        raise UnsupportedError(f"a result is not an array: {decline}") from decline
    program, given = trace.program(outputs), set(trace.names)
    ports: dict[int, Shape] = {}
    for position, (declared, example) in enumerate(
        zip(program.inputs, trace.examples, strict=True)
    ):
        if id(example) in given:
            ports[position] = _checked(declared.name, example.shape, trace.shapes)
            given.remove(id(example))
    if unknown := set(trace.shapes) - {program.inputs[i].name for i in ports}:
        raise ArgumentError(f"shapes has {min(unknown)!r}, which is not one of the model's inputs")
    return saving.to_model(program, trace.examples, ports, list(results), standard)


def _checked(name: str, found: Sequence[int], shapes: Mapping[str, Shape]) -> Shape:
    shape = shapes.get(name, found)
    pairs = zip(shape, found, strict=False)
    if len(shape) != len(found) or any(a != b for a, b in pairs if not isinstance(a, str)):
        raise ArgumentError(
            f'the shape of "{name}" is {list(shape)}, but its example has {list(found)}'
        )
    return shape
