"""Calls pure functions for real, rather than imitating them, when their arguments are known."""

import cmath
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from tensmith.jit.records import Kind, Sentinel, Slot, name_of
from tensmith.jit.symbolic import arrays, containers
from tensmith.jit.symbolic.context import Break, Context
from tensmith.jit.symbolic.values import (
    MISSING,
    NONE,
    NULL,
    Array,
    Constant,
    Dict,
    DictView,
    List,
    Set,
    Span,
    Thrown,
    Tuple,
    Value,
    is_data,
    is_static,
    replay,
)

_PURE = frozenset(
    [
        *(abs, ascii, bin, bool, bytes, chr, complex, divmod, float, format, frozenset, hash),
        *(hex, int, oct, ord, pow, repr, round, str),
        *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast),
        operator.index,
    ]
)
_IMMUTABLE = (bool, int, float, complex, str, bytes, tuple, range, slice, frozenset)
_PURE_OWNERS = (math, cmath, *_IMMUTABLE)
_IMPURE_METHODS = ("tofile", "dump", "setflags", "__setstate__")


def is_pure(function: object) -> bool:
    """Whether it changes nothing, and depends on its arguments alone."""
    if isinstance(function, MethodDescriptorType | WrapperDescriptorType):
        owner = function.__objclass__
        is_immutable = owner in _IMMUTABLE or issubclass(owner, np.generic | np.dtype)
        return is_immutable and function.__name__ not in _IMPURE_METHODS
    if isinstance(function, BuiltinFunctionType) and function.__self__ in _PURE_OWNERS:
        return True
    if isinstance(function, np.ufunc):  # np.frompyfunc() makes ufuncs of any function.
        return any("O" not in signature for signature in function.types)
    if isinstance(function, type) and function.__module__ == "numpy":
        reads_clock = function is np.datetime64  # If it is given "now".
        return (issubclass(function, np.generic) and not reads_clock) or function in _PURE
    return function in _PURE


def reveal(context: Context, value: Value, seen: dict[int, Any] | None = None) -> Any:
    """A real object equal to `value`, which is guarded to stay so. `seen` is given the copies."""

    def each(items: Sequence[Value]) -> list[Any]:
        return [reveal(context, item, seen) for item in items]

    real: Any
    match value:
        case Constant():
            if value.slot is not None and is_data(value.example):
                _guard_value(context, value.slot, value.example)
            return value.example
        case Array():
            return arrays.number(context, value)
        case Tuple():
            real = tuple.__new__(value.kind, each(value.items))
        case Span():
            real = value.kind(*each(value.bounds))
        case List():
            real = each(containers.items_of(context, value))
        case Dict() if value.kind is dict:
            pairs = containers.pairs_of(context, value)
            real = dict(zip(pairs, each(list(pairs.values())), strict=True))
        case DictView():
            real = getattr(reveal(context, value.mapping, seen), value.method)()
        case Set():
            real = replay(value.history)
        case Thrown() if value.is_exact:
            real = value.example
        case _:
            raise Break(f"the value of a {value.kind.__name__} is needed")
    if seen is not None:
        seen[id(real)] = real, value
    return real


def _guard_value(context: Context, slot: Slot, example: object) -> None:
    guards = context.records
    if isinstance(example, np.generic | complex) and not isinstance(example, float | str | bytes):
        # Their == has NaN unequal to itself, 0.0 equal to -0.0, and a day equal to 24 hours.
        guards.guard_equal(guards.call(_exactly, slot), _exactly(example))
    else:
        guards.guard_equal(slot, example)


def _exactly(number: Any) -> tuple[str, bytes]:
    scalar = np.asarray(number)
    return scalar.dtype.str, scalar.tobytes()


def lift(context: Context, real: Any, seen: Mapping[int, Any] | None = None) -> Value:
    """The value for an object that is the translator's own: a literal, or a folded result."""
    kind = type(real)
    if real is None:
        return NONE
    if kind is Sentinel:
        return MISSING if real is MISSING.example else NULL
    if is_data(real) or is_static(real) or kind is frozenset:
        return Constant(real)
    if seen and id(real) in seen:
        value: Value = seen[id(real)][1]
        return value
    if kind is tuple or kind is list:
        items = tuple(lift(context, item, seen) for item in real)
        return Tuple(items) if kind is tuple else context.new_list(items)
    if kind is slice or kind is range:
        return Span(kind, *(lift(context, x) for x in (real.start, real.stop, real.step)))
    if kind is dict:
        return context.new_dict({key: lift(context, item, seen) for key, item in real.items()})
    raise Break(f"a {kind.__name__} is not a constant")


def fold(
    context: Context,
    function: Callable[..., object],
    arguments: Sequence[Value],
    keywords: Mapping[str, Value] | None = None,
) -> Value:
    """Call a pure function now. If an argument varies, have a record call it on every run too."""
    if not keywords and all(map(_is_flat, arguments)) and any(map(_varies, arguments)):
        try:
            result = _evaluate(function, [_example(argument) for argument in arguments], {})
        except Exception:
            result = None  # The values are guarded below, since they decide that it raises.
        if is_data(result):
            slot = context.records.call(function, *(slot_of(context, x) for x in arguments))
            context.records.guard_type(slot, type(result))
            return Constant(result, slot, varies=True)
    seen: dict[int, Any] = {}
    revealed = [reveal(context, argument, seen) for argument in arguments]
    named = {name: reveal(context, value, seen) for name, value in (keywords or {}).items()}
    return lift(context, attempt(context, _evaluate, function, revealed, named), seen)


def attempt(context: Context, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of Python's own, and take what it raises for the user's exception."""
    try:
        return function(*arguments)
    except (FloatingPointError, MemoryError, RecursionError, Warning) as error:
        raise Break(f"{name_of(function)} depends on the process's state: {error}") from None
    except Exception as error:
        context.throw(error, is_exact=True)


def _evaluate(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> object:
    is_numpy = isinstance(function, np.ufunc | type)
    if not is_numpy and not any(isinstance(argument, np.generic) for argument in arguments):
        return function(*arguments, **keywords)
    with np.errstate(all="raise"):  # What an overflow does is up to the errstate of each call.
        return function(*arguments, **keywords)


def _is_flat(value: Value) -> bool:
    if isinstance(value, Tuple):
        return value.kind is tuple and all(map(_is_flat, value.items))
    return isinstance(value, Constant)


def _varies(value: Value) -> bool:
    if isinstance(value, Tuple):
        return any(map(_varies, value.items))
    return isinstance(value, Constant) and value.varies


def _example(value: Value) -> object:
    return tuple(map(_example, value.items)) if isinstance(value, Tuple) else value.example


def slot_of(context: Context, value: Value) -> Slot:
    """The record that gives a constant, or a tuple of them, before the commit."""
    if value.slot is not None:
        return value.slot
    if isinstance(value, Tuple):
        return context.records.add(Kind.TUPLE, *(slot_of(context, item) for item in value.items))
    return context.records.constant(value.example)
