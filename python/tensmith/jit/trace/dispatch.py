"""Finds the rule for a call. Importing the modules of rules fills their tables."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from tensmith.jit.trace import (  # noqa: F401
    composed,
    creation,
    gradient,
    hosts,
    indexing,
    joining,
    models,
    numbers,
    products,
    reductions,
    shapes,
    signals,
    tensors,
    ufuncs,
)
from tensmith.jit.trace.conversion import dtype_of, is_number, is_python_number, python_type
from tensmith.jit.trace.program import leaves, map_nest
from tensmith.jit.trace.rules import ATTRIBUTES, FUNCTIONS, METHOD, METHODS, rule
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array, Host, Selection, TensorValue, Value

_BINARY: Final = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_IN_PLACE: Final = {getattr(operator, f"__i{name}__"): ufunc for name, ufunc in _BINARY.items()}
_OPERATORS: Final[dict[object, np.ufunc]] = {
    **{getattr(operator, f"__{name}__"): ufunc for name, ufunc in _BINARY.items()},
    **_IN_PLACE,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
    abs: np.absolute,
    pow: np.power,
}
# Given numbers, these give a number and do nothing else.
_PURE: Final = {
    *_OPERATORS,
    *numbers.SCALAR_TYPES,
    *(function for function in vars(math).values() if type(function) is type(math.sqrt)),
    *(float, int, max, min, round, operator.index),
}
# What these make of extents is often an extent in its turn, so it must not wait for the plan.
_ON_SHAPES: Final = {math.prod, np.prod, np.sum, np.max, np.min, np.clip, np.round}
_KINDS_OF_FUNCTION: Final = {type(function) for function in FUNCTIONS}
_UFUNC_METHODS: Final[dict[str, Callable[..., Any]]] = {
    "accumulate": reductions.accumulate_by,
    "at": indexing.combine_at,
    "outer": products.outer_by,
    "reduce": reductions.reduce_by,
}


def name_of(function: object) -> str:
    return getattr(function, "__name__", None) or f"a {type(function).__name__}"


def _is_listed(function: object, table: Any) -> bool:
    """Without calling a stranger's __hash__, which may not even exist."""
    return type(function) in _KINDS_OF_FUNCTION and function in table


def _is_ufunc_method(function: object) -> bool:
    return type(function) is type(len) and isinstance(function.__self__, np.ufunc)  # type: ignore[attr-defined]


def knows(function: object) -> bool:
    if isinstance(function, np.ufunc) or _is_ufunc_method(function):
        return True
    if _is_listed(function, FUNCTIONS):
        return function not in _PURE and function.__module__ not in ("builtins", "_operator")
    return models.is_run(function) or tensors.knows(function)


def call(
    function: Callable[..., object],
    arguments: Sequence[object],
    keywords: Mapping[str, object],
    grad_mode: bool | None,
) -> Any:
    """Whatever goes wrong in a rule is for eager code to meet again, and report as it does."""
    is_member = function is call_method or function is getattr
    try:
        return _call(function, arguments, keywords, grad_mode)
    except (RecursionError, MemoryError):
        raise
    except Exception as error:
        name = arguments[1] if is_member and len(arguments) > 1 else name_of(function)
        raise Decline(f"{name}: {error}") from error


def _call(
    function: Callable[..., object],
    arguments: Sequence[object],
    keywords: Mapping[str, object],
    grad_mode: bool | None,
) -> Any:
    given = leaves((arguments, keywords))
    if any(isinstance(x, np.ndarray) or tensors.is_tensor(x) for x in given):
        raise Decline("an array is given as a constant")
    if _is_listed(function, _ON_ANY_VALUE):
        return FUNCTIONS[function](*arguments, **keywords)
    if any(isinstance(x, TensorValue) for x in given) or tensors.knows(function):
        if function is call_method:
            return tensors.call_method(*arguments, keywords=keywords, grad_mode=grad_mode)
        is_operator = _is_listed(function, _OPERATORS) or _is_listed(function, tensors.PROTOCOLS)
        if not (is_operator or tensors.knows(function)):
            raise Decline("it is not one of Tensor's operations")
        return tensors.call(function, arguments, keywords, grad_mode)

    is_ufunc = isinstance(function, np.ufunc)
    is_pure = ufuncs.is_known(function) if is_ufunc else _is_listed(function, _PURE)  # type: ignore[arg-type]
    if is_pure and not keywords and all(map(_is_known_early, arguments)):
        return hosts.compute(function, *arguments)
    if _is_listed(function, _ON_SHAPES) and all(map(_is_fixed, given)):
        found = function(*map_nest(hosts.pin, arguments), **map_nest(hosts.pin, keywords))
        if hosts.is_plain_number(found):
            return Host(found) if any(isinstance(x, Host) for x in given) else found
    if _is_listed(function, _OPERATORS):
        return _operate(function, *arguments)
    if _is_listed(function, FUNCTIONS):
        return FUNCTIONS[function](*arguments, **keywords)
    if isinstance(function, np.ufunc):
        return ufuncs.call(function, *arguments, **keywords)  # type: ignore[arg-type]
    if _is_ufunc_method(function) and function.__name__ in _UFUNC_METHODS:
        return _UFUNC_METHODS[function.__name__](function.__self__, *arguments, **keywords)  # type: ignore[attr-defined]
    raise Decline("tensmith has no rule for it")


def _is_known_early(value: object) -> bool:
    return isinstance(value, Host) or hosts.is_plain_number(value)


def _is_fixed(value: object) -> bool:
    return value.register is None if isinstance(value, Host) else hosts.is_plain_number(value)


def _operate(function: Callable[..., object], *operands: object) -> Any:
    ufunc, first = _OPERATORS[function], operands[0]
    if len(operands) != ufunc.nin:
        raise Decline(f"only the form with {ufunc.nin} operands is computed")
    has_array = any(python_type(x) is np.ndarray for x in operands)
    if not has_array and not all(map(is_number, operands)):
        raise Decline("an operand is neither an array nor a number")
    if all(map(is_python_number, operands)):
        return numbers.operate(ufunc, *operands)
    if function in _IN_PLACE and type(first) is list:
        raise Decline("a list is changed in place")
    if ufunc is np.power and isinstance(first, Array | Selection) and dtype_of(first) == np.bool_:
        raise Decline("NumPy's short cuts for powers give bools another type")
    out = first if function in _IN_PLACE and python_type(first) is np.ndarray else None
    if ufunc is np.matmul:
        return products.matmul(first, operands[1], out)
    return ufuncs.call(ufunc, *operands, out=out)


@rule(divmod)
def _divmod(a: object, b: object, /) -> tuple[object, object]:
    return _call(operator.floordiv, (a, b), {}, None), _call(operator.mod, (a, b), {}, None)


# ---- What can be asked of any value ----


def call_method(value: object, name: str, /, *arguments: object, **keywords: object) -> Any:
    if name not in METHODS or not hasattr(python_type(value), name):
        raise Decline("tensmith has no rule for this method")
    if isinstance(value, Host) and name == "item" and not arguments:
        return hosts.compute(np.generic.item, value)
    return METHODS[name](value, *arguments, **keywords)


FUNCTIONS[call_method] = call_method


@rule(getattr)
def _attribute(value: object, name: str, /) -> Any:
    if isinstance(value, TensorValue):
        return tensors.attribute(value, name)
    if hasattr(python_type(value), name):
        if name in ATTRIBUTES:
            return ATTRIBUTES[name](value)
        if name in METHODS:
            return METHOD
    raise Decline("tensmith has no rule for this attribute")


def constant(value: object, /) -> Any:
    return hosts.pin(value)


FUNCTIONS[constant] = constant


@rule(bool, operator.truth)
def _truth(value: object, /) -> bool:
    if isinstance(value, Value) and not isinstance(value, Host):
        raise Decline("the truth of an array's element is not known until it has been computed")
    return bool(hosts.decide(bool, value))


@rule(operator.not_)
def _not(value: object, /) -> bool:
    return not _truth(value)


@rule(type)
def _type(value: object, /) -> type:
    return value.type if isinstance(value, TensorValue) else python_type(value)


@rule(operator.is_)
def _is(a: object, b: object, /) -> bool:
    if is_number(a) and _type(a) is _type(b):
        if _type(a) is not bool:
            raise Decline("whether two numbers are one object is not known")
        return _truth(a) == _truth(b)
    return a is b


@rule(operator.is_not)
def _is_not(a: object, b: object, /) -> bool:
    return not _is(a, b)


@rule(np.isscalar)
def _is_scalar(element: object) -> bool:
    return is_number(element) if isinstance(element, Value) else np.isscalar(element)


_ON_ANY_VALUE: Final = {
    *(getattr, constant, bool, type, operator.truth, operator.not_, operator.is_, operator.is_not),
    *(gradient.watch, gradient.differentiate, models.run),
}
