"""Binds the arguments of an operator's method. A signature is data, because ONNX's come from its
schemas and some names, such as `lambda`, could not be a Python function's."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensmith.compat.popart._errors import require_type
from tensmith.compat.popart._types import Array

T = TypeVar("T")

REQUIRED: Any = object()


class Parameter(NamedTuple):
    name: str
    convert: Callable[[Any], Any]  # Raises TypeError.
    default: Any = REQUIRED


def integer(value: Any) -> int:
    return int(value) if isinstance(value, np.bool_) else int(operator.index(value))


def real(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is no number")
    return float(np.asarray(value).item() if np.size(value) == 1 else value)


def text(value: Any) -> str:
    require_type("the value", value, str)
    return str(value)


def tensor(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise TypeError(f"{value!r:.80} is no array of numbers")
    return array


def list_of(convert: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    def convert_each(values: Iterable[Any]) -> list[T]:
        if isinstance(values, str | bytes):
            raise TypeError(f"{values!r} is no list")
        return [convert(value) for value in values]

    return convert_each


integers, reals, texts = list_of(integer), list_of(real), list_of(text)

ARGS = Parameter("args", texts)
NUM_OUTPUTS = Parameter("num_outputs", integer)
DEBUG_CONTEXT = Parameter("debugContext", text, "")


def describe(name: str, parameters: Sequence[Parameter]) -> str:
    parts = [p.name if p.default is REQUIRED else f"{p.name}={p.default!r}" for p in parameters]
    return f"{name}({', '.join(parts)})"


def bind(
    name: str, parameters: Sequence[Parameter], values: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Every parameter's value. None is taken wherever the default is None or a list."""
    try:
        given = {
            parameter.name: value for parameter, value in zip(parameters, values, strict=False)
        }
        if len(values) > len(parameters):
            raise TypeError(f"{len(values)} arguments are too many")
        if stray := keywords.keys() - {parameter.name for parameter in parameters[len(values) :]}:
            raise TypeError(f"{min(stray)} is unknown, or given twice")
        return {
            p.name: _convert(p, (given | dict(keywords)).get(p.name, p.default)) for p in parameters
        }
    except TypeError as error:
        raise TypeError(
            f"{name}(): incompatible function arguments. The following argument types are "
            f"supported: {describe(name, parameters)}. Here, {error}."
        ) from None


def _convert(parameter: Parameter, value: Any) -> Any:
    if value is REQUIRED:
        raise TypeError(f"{parameter.name} is missing")
    if value is None and (parameter.default is None or isinstance(parameter.default, list)):
        return None
    try:
        converted = parameter.convert(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{parameter.name} has the wrong type: {error}") from None
    is_unset = isinstance(parameter.default, list) and not converted
    return None if is_unset else converted
