"""Hands to the trace whatever involves arrays, and turns its answers into values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.jit.symbolic import containers, folding
from tensmith.jit.symbolic.context import Break, Context, Declined, NotKnown
from tensmith.jit.symbolic.values import (
    Array,
    Constant,
    Dict,
    List,
    Method,
    Span,
    Tuple,
    Value,
)
from tensmith.jit.trace import METHOD, Decline, Proxy


def _ask(question: Callable[..., Any], *arguments: object) -> Any:
    try:
        return question(*arguments)
    except Decline as decline:
        raise Declined(str(decline)) from None


def _add_input(context: Context, value: Value, varying: Any) -> Proxy:
    assert value.slot is not None
    name = context.records.paths[value.slot]
    proxy: Proxy = _ask(context.trace.input, value.example, name, varying)
    context.enter(context.inputs, proxy, value)
    return proxy


def proxy_of(context: Context, array: Array) -> Proxy:
    if array.proxy is None:
        assert array.slot is not None
        place, shape = context.records.paths[array.slot], tuple(array.example.shape)
        keeps_zero = context.settings.as_paddle  # SOT makes no symbol of it.
        axes = [
            axis
            for axis, extent in enumerate(shape if context.settings.sizes_may_vary else ())
            if (extent or not keeps_zero)
            and context.history.varies((place, len(shape), axis), extent)
        ]
        context.note(array, "proxy", proxy := _add_input(context, array, axes))
        for axis in axes if keeps_zero else ():
            context.trace.call(bool, [context.trace.attribute(proxy, "shape")[axis]])
    assert array.proxy is not None
    return array.proxy


def to_nest(context: Context, value: Value) -> Any:
    match value:
        case Array():
            return proxy_of(context, value)
        case Constant(varies=True) if is_number(value.example):
            assert value.slot is not None
            if value.slot not in context.numbers:
                context.enter(context.numbers, value.slot, _add_input(context, value, True))
            return context.numbers[value.slot]
        case Constant():
            return folding.reveal(context, value)
        case Tuple():
            return tuple(to_nest(context, item) for item in value.items)
        case List():
            return [to_nest(context, item) for item in containers.items_of(context, value)]
        case Dict():
            pairs = containers.pairs_of(context, value)
            return {key: to_nest(context, item) for key, item in pairs.items()}
        case Span() if value.kind is slice:
            return slice(*(to_nest(context, bound) for bound in value.bounds))
        case Span():
            return folding.reveal(context, value)
    raise Break(f"a {value.kind.__name__} cannot be given to an array operation")


def is_number(thing: object) -> bool:
    is_time = isinstance(thing, np.timedelta64)
    return isinstance(thing, int | float | np.integer | np.floating | np.bool_) and not is_time


def from_nest(context: Context, nest: Any) -> Value:
    if isinstance(nest, Proxy):
        return Array(nest)
    if isinstance(nest, tuple):
        return Tuple(tuple(from_nest(context, item) for item in nest), type(nest))
    if type(nest) is list:
        return context.new_list(tuple(from_nest(context, item) for item in nest))
    if type(nest) is dict:
        return context.new_dict({key: from_nest(context, item) for key, item in nest.items()})
    return folding.lift(context, nest)


def _record(
    context: Context,
    question: Callable[..., Any],
    subject: Sequence[object],
    arguments: Sequence[Value],
    keywords: Mapping[str, Value] | None,
) -> Value:
    nests = [to_nest(context, argument) for argument in arguments]
    named = {name: to_nest(context, value) for name, value in (keywords or {}).items()}
    before = context.trace.operations
    result = _ask(question, *subject, nests, named)
    if context.trace.operations != before:
        context.last_operation = context.clock
    return from_nest(context, result)


def call(
    context: Context,
    function: object,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value] | None = None,
) -> Value:
    return _record(context, context.trace.call, [function], arguments, keywords)


def call_method(
    context: Context,
    array: Array,
    name: str,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    subject = [proxy_of(context, array), name]
    return _record(context, context.trace.call_method, subject, arguments, keywords)


def attribute(context: Context, array: Array, name: str) -> Value:
    if callable(getattr(type_of(context, array), name, None)) and name != "__class__":
        return Method(None, array, name)
    found = _ask(context.trace.attribute, proxy_of(context, array), name)
    return Method(None, array, name) if found is METHOD else from_nest(context, found)


def type_of(context: Context, array: Array) -> type:
    if array.slot is not None:
        return array.kind
    kind: type = _ask(context.trace.call, type, [array.proxy])
    return kind


def number(context: Context, array: Array) -> Any:
    """The value of an extent, or of what is computed from extents. It is guarded."""
    try:
        return context.trace.constant(proxy_of(context, array))
    except Decline:
        raise NotKnown("Python needs a value that is not known until the graph has run") from None


def is_among(values: Sequence[Value]) -> bool:
    return any(isinstance(value, Array) for value in values)
