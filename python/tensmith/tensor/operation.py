"""How one definition of an operation serves for both computing and recording.

An operation's body only ever sees recorded Tensors, and adds nodes to the active Recording. To
compute, the body is recorded once for each kind of arguments, into a Program that C finds and runs
from then on. So a body reads nothing but its arguments, and has no effect but its results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith import _core
from tensmith._convert import needs_dlpack, to_array
from tensmith.errors import ArgumentError, OperandError
from tensmith.tensor.types import as_dtype

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from tensmith.recording import Recording
    from tensmith.session import TensorLike
    from tensmith.tensor.program import Program
    from tensmith.tensor.tensor import Tensor

Operand: TypeAlias = "Tensor | TensorLike"
Attribute: TypeAlias = float | str | Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_CAPACITY = 2048  # Programs, of all operations together.

_HAS_STAR_ARGUMENTS = 0x04  # Among a code object's flags.
_ALL_POSITIONS = 2**64 - 1
_SPELLINGS = ("keepdims", "keepdim"), ("dim", "axis"), ("axis", "dim")  # NumPy's and PyTorch's too.


def is_tensor(x: object) -> TypeIs[Tensor]:
    return isinstance(x, _core.Tensor)


def require(condition: object, message: str) -> None:
    if not condition:
        raise ArgumentError(message)


def choice(parameter: str, value: str, choices: Sequence[str]) -> str:
    require(value in choices, f"{parameter} is {value!r}; it must be one of {', '.join(choices)}")
    return value


class Definition:
    """What _core.Operation falls back on."""

    def __init__(
        self, body: Callable[..., Any], operands: frozenset[str], is_operator: bool
    ) -> None:
        self.body, self.operands, self.is_operator = body, operands, is_operator
        code = body.__code__
        names = code.co_varnames
        self.positions = sum(1 << i for i in range(code.co_argcount) if names[i] in operands)
        parameters = names[: code.co_argcount + code.co_kwonlyargcount]
        self.spellings = {other: own for other, own in _SPELLINGS if own in parameters}
        starred = code.co_argcount + code.co_kwonlyargcount
        if code.co_flags & _HAS_STAR_ARGUMENTS and names[starred] in operands:
            self.positions |= _ALL_POSITIONS << code.co_argcount & _ALL_POSITIONS

    def __repr__(self) -> str:
        return f"<operation {self.body.__name__}>"

    def simplify(self, value: Any, is_operand: bool) -> Any:
        """An argument in a form that C can read; or NotImplemented, for an operator."""
        if is_tensor(value) or isinstance(value, bool) or (value is None and not self.is_operator):
            return value
        if isinstance(value, np.generic) and not isinstance(value, np.str_):
            as_dtype(value.dtype)
            value = value.item()
        if isinstance(value, int):
            require(-(2**63) <= value < 2**64, f"{value} is too large for any integer type")
            return value if isinstance(value, bool) else _integer(int(value))
        if isinstance(value, float):
            return float(value)
        if isinstance(value, np.ndarray) or needs_dlpack(value):
            array = np.asarray(to_array(value, None, self.body.__name__))
            as_dtype(array.dtype)
            require(array.ndim <= 16, f"an array has {array.ndim} axes; the limit is 16")
            return array
        if isinstance(value, list | tuple | range):
            return _from_list(value) if is_operand or self.is_operator else list(value)
        if self.is_operator:
            return NotImplemented
        if not is_operand and isinstance(value, str):
            return str(value)
        if not is_operand and isinstance(value, type | np.dtype):
            return as_dtype(value)
        raise OperandError(f"{self.body.__name__.lstrip('_')}() cannot take {value!r:.100}")

    def record(self, /, *arguments: Any, **options: Any) -> Any:
        """Add the operation to the active recording, or else to that of its arguments."""
        recording = _core.active_recording.get()
        if recording is not None:
            return self._call(recording.lift, arguments, options)
        with _recording_of([*arguments, *options.values()]) as recording:
            return self._call(recording.lift, arguments, options)

    def compile(self, /, *arguments: Any, **options: Any) -> Program:
        """The program for arguments of this kind. It makes room for itself in the cache."""
        from tensmith.tensor.program import trace

        if len(_core.programs) >= CACHE_CAPACITY:
            entries = sorted(_core.programs.copy().items(), key=lambda entry: entry[1].last_used)
            for key, _ in entries[: len(entries) - CACHE_CAPACITY * 3 // 4]:
                _core.programs.pop(key, None)
        return trace(lambda declare: self._call(declare, arguments, options))

    def _call(
        self, lift: Callable[[Any], Tensor], arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        """Call the body, with what `lift` gives for each input, in the order that C has them."""

        def convert(value: Any, is_operand: bool | int) -> Any:
            value = self.simplify(value, bool(is_operand))
            if isinstance(value, list):
                return [convert(item, False) for item in value]
            is_number = is_operand and isinstance(value, int | float)
            return (
                lift(value) if is_number or isinstance(value, _core.Tensor | np.ndarray) else value
            )

        given = [convert(x, self.positions >> min(i, 63) & 1) for i, x in enumerate(arguments)]
        named = {key: convert(x, key in self.operands) for key, x in options.items()}
        named = {self.spellings.get(key, key): x for key, x in named.items()}
        named.pop("name", None)  # Paddle's functions all take one, which has no effect.
        if self.is_operator and any(x is NotImplemented for x in given):
            return NotImplemented
        return self.body(*given, **named)


def _integer(value: int) -> int | NDArray[Any]:
    return value if value < 2**63 else np.array(value, np.uint64)


def _from_list(items: Any) -> Tensor | NDArray[Any]:
    from tensmith.tensor.tensor import Tensor

    tensor = Tensor(items)
    return tensor if tensor.is_recorded or tensor._requires_grad else tensor._elements()


def _recording_of(values: list[Any]) -> Recording:
    while values:
        value = values.pop()
        if isinstance(value, list | tuple):
            values += value
        elif is_tensor(value) and not isinstance(value._value, np.ndarray):
            return cast("Recording", value._value.recording)
    raise ArgumentError("a Tensor has been left with no value")


def operation(
    *operands: str, is_operator: bool = False, overwrites: bool = False
) -> Callable[[Function], Function]:
    """Make a function of recorded Tensors into one that also computes, as a single plan.

    Tensors and arrays are the plan's inputs wherever they stand, in lists too. The other arguments
    choose the plan, except for the parameters named in `operands`: there a number is an input as
    well, and a list is a tensor. The body gets every sequence as a list, and gives a Tensor, or a
    tuple or a list of them.

    Args:
        is_operator: Give NotImplemented for an operand of a foreign type.
        overwrites: The result is about to replace the first argument, so it may reuse its memory.
    """

    def decorate(body: Function) -> Function:
        definition = Definition(body, frozenset(operands), is_operator)
        made = _core.Operation(
            definition, definition.operands, definition.positions, is_operator, overwrites
        )
        return cast(Function, functools.update_wrapper(made, body))

    return decorate


def as_operator(
    function: Callable[[Any, Any], Tensor], *, swapped: bool = False, operands: str = "xy"
) -> Callable[[Tensor, Operand], Tensor]:
    """The special method for a binary operation."""

    def method(x: Tensor, y: Operand) -> Tensor:
        return function(y, x) if swapped else function(x, y)

    method.__name__ = method.__qualname__ = function.__name__
    return operation(*operands, is_operator=True)(method)


# ---- What bodies are written with ----


def active() -> Recording:
    """The recording to which the body that is running adds."""
    recording = _core.active_recording.get()
    assert recording is not None
    return recording


def lift(value: Operand) -> Tensor:
    """A body's number, array or Tensor, as a recorded Tensor."""
    return active().lift(value)


def constant(value: Any, dtype: DTypeLike) -> Tensor:
    with np.errstate(all="ignore"):
        return lift(np.asarray(value).astype(dtype))


def apply(operator: str, /, *inputs: Operand | None, **attributes: Attribute) -> Tensor:
    """The result of one of ONNX's operators, as of opset 21, or of one named as "domain:Name".

    Nothing is promoted, an input that is no Tensor has NumPy's type for it, and None is left out.
    """
    return apply_several(operator, 1, *inputs, **attributes)[0]


def apply_several(
    operator: str, count: int, /, *inputs: Operand | None, **attributes: Attribute
) -> list[Tensor]:
    """As apply(), for an operator with `count` outputs."""
    values = [x if x is None or is_tensor(x) else to_array(x, None, operator) for x in inputs]
    node = _node if _core.active_recording.get() is None else cast(Any, _node).__wrapped__
    return node(operator, count, values, **attributes)


@operation()
def _node(operator: str, count: int, inputs: list[Any], /, **attributes: Attribute) -> list[Tensor]:
    return active().node(operator, count, inputs, attributes)


def known(y: Tensor, dtype: DTypeLike, shape: Sequence[Any]) -> Tensor:
    """`y`, whose type and shape are these. The builder alone may lose track of them where extents
    are chosen at run time. An extent that is not a natural number is left open."""
    value = y._value
    if value.known_shape is not None and None not in value.known_shape:
        return y
    extents = [n if isinstance(n, int) and n >= 0 else None for n in shape]
    value.recording.builder.declare(value.name, dtype, extents)
    return active().tensor(value.name, y.stop_gradient)


def axis_of(axis: int, rank: int) -> int:
    """`axis`, counted from the front. A tensor with no axes counts as having one."""
    require(isinstance(axis, int), f"an axis must be an int, not {type(axis).__name__}")
    rank = max(rank, 1)
    require(-rank <= axis < rank, f"axis is {axis}; it must be between {-rank} and {rank - 1}")
    return axis % rank


def axes_of(axis: int | Sequence[int], rank: int) -> list[int]:
    axes = [axis_of(item, rank) for item in (axis if isinstance(axis, Sequence) else [axis])]
    require(len(set(axes)) == len(axes), f"axis is {axis}, which names an axis twice")
    return axes


def integers(values: Any) -> Operand:
    """An int64 vector, for an operator's input: of an int, a Tensor, or a list of either."""
    if is_tensor(values):
        require(values.dtype.kind in "iu", f"a shape must be of integers, not {values.dtype}")
        return apply("Reshape", values.astype(np.int64), [-1 if values.ndim else 1])
    items = values if isinstance(values, list | tuple | range) else [values]
    if any(map(is_tensor, items)):
        return apply("Concat", *map(integers, items), axis=0)
    require(all(isinstance(x, int) for x in items), f"{values!r:.100} must be of integers")
    return np.array(items, np.int64)
