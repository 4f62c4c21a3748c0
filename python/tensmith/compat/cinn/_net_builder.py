"""NetBuilder. Its operations are functions on recorded Tensors, which become methods here."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from tensmith.compat import MissingNameError
from tensmith.compat.cinn import _arithmetic, _creation, _gradients, _layers, _movement
from tensmith.compat.cinn._program import Placeholder, Program, Variable
from tensmith.compat.cinn.common import Type
from tensmith.errors import ArgumentError
from tensmith.tensor import Tensor

# Where an instruction is not named after its method.
_OP_TYPES = {"add": "elementwise_add", "multiply": "elementwise_mul", "flip": "reverse"}


class NetBuilder:
    """Builds a Program one operation at a time. Each is checked as it is added."""

    def __init__(self, name: str = "") -> None:
        self._name = name
        self._program = Program()

    def name(self) -> str:
        return self._name

    __str__ = name

    def create_input(
        self, type: Type | str, shape: Iterable[int], id_hint: str = ""
    ) -> Placeholder:
        placeholder = Placeholder(type, shape, id_hint)
        self._program.add_input(placeholder)
        return placeholder

    def build(self, in_reverse: bool = False) -> Program:
        """The program so far, always in the order it was built. The builder is left empty."""
        program, self._program = self._program, Program()
        return program

    def __getattr__(self, name: str) -> NoReturn:
        raise MissingNameError(f"tensmith does not offer NetBuilder.{name}")


def _as_method(name: str, operation: Callable[..., Any], *, creates: bool) -> Callable[..., Any]:
    """An operation that creates is given the builder first. Parameters that it annotates with
    Tensor are given variables, and its parameter `name` is the id of its result."""
    signature = inspect.signature(operation)
    operands = [key for key, it in signature.parameters.items() if "Tensor" in str(it.annotation)]

    def method(self: NetBuilder, /, *arguments: Any, **options: Any) -> Variable | list[Variable]:
        program, inputs = self._program, []

        def tensor_of(given: object) -> Any:
            if isinstance(given, list | tuple):
                return [tensor_of(item) for item in given]
            if not isinstance(given, Variable):
                raise ArgumentError(f"{name} is given {given!r:.80} where it takes a Variable")
            inputs.append(given)
            return program.tensor_of(given)

        call = signature.bind(*[program.builder] * creates, *arguments, **options)
        call.arguments.update({key: tensor_of(call.arguments[key]) for key in operands})
        result = operation(*call.args, **call.kwargs)
        results = [result] if isinstance(result, Tensor) else result
        id = call.arguments.get("name", "")
        outputs = program.append(_OP_TYPES.get(name, name), inputs, results, id)
        return outputs[0] if isinstance(result, Tensor) else outputs

    method.__name__, method.__doc__ = name, operation.__doc__
    return method


for _module in _arithmetic, _creation, _gradients, _layers, _movement:
    for _name, _operation in _module.OPERATIONS.items():
        setattr(NetBuilder, _name, _as_method(_name, _operation, creates=_module is _creation))
