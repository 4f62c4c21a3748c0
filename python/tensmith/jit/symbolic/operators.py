"""Operators, subscripts, truth and identity, each by the rules of its operands' types."""

import functools
import operator
from collections.abc import Callable
from types import NotImplementedType
from typing import Any, TypeAlias

from tensmith.jit.instructions import ARITHMETIC
from tensmith.jit.records import Kind
from tensmith.jit.symbolic import arrays, attributes, calls, containers, folding, iteration, outside
from tensmith.jit.symbolic.context import Break, Context, Declined, handlers, handles
from tensmith.jit.symbolic.values import (
    MISSING,
    NONE,
    Array,
    Constant,
    Dict,
    DictView,
    List,
    Method,
    Object,
    Set,
    Span,
    Tuple,
    Value,
    is_data,
    is_static,
)

Operator: TypeAlias = Callable[..., Any]

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NAMES: dict[Operator, str] = {
    getattr(operator, f"__{name}__"): name for name in (*ARITHMETIC, *_MIRRORED)
} | {divmod: "divmod"}
_PLAIN_FORMS = {getattr(operator, f"__i{x}__"): getattr(operator, f"__{x}__") for x in ARITHMETIC}


class DataBranch(Break):
    """The truth of an array's element is needed."""


def truth(context: Context, value: Value) -> bool:
    match value:
        case Constant(varies=True):
            return bool(folding.reveal(context, folding.fold(context, bool, [value])))
        case Constant():
            return bool(folding.reveal(context, value))
        case Array():
            try:
                return truth(context, arrays.call(context, bool, [value]))
            except Declined:
                raise DataBranch("a branch depends on an array's elements") from None
        case List() | Tuple() | Dict() | DictView() | Set():
            return truth(context, length(context, value))
        case Object():
            if (method := attributes.special(context, value, "__bool__")) is not MISSING:
                result = calls.call(context, method, [])
                if result.kind is not bool:
                    raise Break("__bool__ does not give a bool")
                return truth(context, result)
            has_length = attributes.special(context, value, "__len__") is not MISSING
            return not has_length or truth(context, length(context, value))
        case Method() | iteration.Iterator():
            return True
    return bool(folding.reveal(context, value))


def holds(context: Context, comparison: Operator, a: Value, b: Value) -> bool:
    return truth(context, binary(context, comparison, a, b))


@handles(bool, operator.truth)
def _bool(context: Context, value: Value = NONE, /) -> Value:
    if isinstance(value, Constant) and value.varies:
        return folding.fold(context, bool, [value])
    return Constant(truth(context, value))


@handles(operator.not_)
def _not(context: Context, value: Value, /) -> Value:
    return Constant(not truth(context, value))


def is_same(context: Context, a: Value, b: Value) -> bool:
    if a is b:
        return True
    if a.slot is not None and b.slot is not None:
        same = a.example is b.example
        if a.slot != b.slot and a.kind is b.kind and not is_static(a.example):
            context.records.add(Kind.IS if same else Kind.IS_NOT, a.slot, b.slot)
        return same
    if isinstance(a, Array) or isinstance(b, Array):
        if all(isinstance(x, Array) or x.kind is bool for x in (a, b)):
            return truth(context, arrays.call(context, operator.is_, [a, b]))
        if not any(isinstance(x, Constant) and is_data(x.example) for x in (a, b)):
            return False
    elif a.kind is not b.kind:
        return False
    elif isinstance(a, Constant) and (a.kind is bool or not is_data(a.example)):
        return folding.reveal(context, a) is folding.reveal(context, b)
    elif isinstance(a, Constant):
        if a.example is b.example:  # Both are literals, or one is compared with a literal.
            context.records.add(Kind.IS, *(folding.slot_of(context, x) for x in (a, b)))
            return True
        if holds(context, operator.ne, a, b) and holds(context, operator.eq, a, a):
            return False
    elif not isinstance(a, Tuple | Span):
        return False
    raise Break("whether two equal constants are one object is up to CPython")


def is_same_or_equal(context: Context, a: Value, b: Value) -> bool:
    """As containers compare their items. Identity matters only where == may be false for it."""
    if a is b:
        return True
    if isinstance(a, Constant):  # Only a NaN is unequal to itself. One that varies may become one.
        matters = is_data(a.example) and holds(context, operator.ne, a, a)
    else:
        matters = isinstance(a, Object) or (isinstance(a, Array) and isinstance(b, Array))
    return (matters and is_same(context, a, b)) or holds(context, operator.eq, a, b)


handlers[operator.is_] = lambda context, a, b, /: Constant(is_same(context, a, b))
handlers[operator.is_not] = lambda context, a, b, /: Constant(not is_same(context, a, b))


# ---- Arithmetic and comparisons ------------------------------------------------------------------


def binary(context: Context, function: Operator, a: Value, b: Value) -> Value:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return folding.fold(context, function, [a, b])
    if isinstance(a, Object) or (isinstance(b, Object) and not isinstance(a, Array)):
        return _overloaded(context, function, a, b)
    if (result := _of_containers(context, function, a, b)) is not None:
        return result
    if arrays.is_among([a, b]) and a.kind not in (str, bytes):
        return arrays.call(context, function, [a, b])
    if function in _PLAIN_FORMS and isinstance(a, List | Dict | Set):
        raise Break(f"{function.__name__} changes a {a.kind.__name__}")
    return folding.fold(context, function, [a, b])


def _is_integer(context: Context, value: Value) -> bool:
    return attributes.type_of(context, value) in (int, bool)


def _of_containers(context: Context, function: Operator, a: Value, b: Value) -> Value | None:
    plain = _PLAIN_FORMS.get(function, function)
    name = _NAMES[plain]
    if isinstance(a, List) and function is operator.iadd and not isinstance(b, Array):
        containers.extend(context, a, b)
        return a
    if isinstance(a, List) and function is operator.imul and _is_integer(context, b):
        containers.edit(context, a, operator.imul, _repeats(context, b))
        return a
    if isinstance(a, List | Tuple) and isinstance(b, List | Tuple) and type(a) is type(b):
        first, second = containers.items_of(context, a), containers.items_of(context, b)
        if name in _MIRRORED:
            return _compare_items(context, function, first, second, isinstance(a, List))
        if name == "add":
            return containers.like(context, a, first + second)
    if name == "mul":
        for sequence, count in ((a, b), (b, a)):
            if isinstance(sequence, List | Tuple) and _is_integer(context, count):
                items = containers.items_of(context, sequence) * _repeats(context, count)
                return containers.like(context, sequence, items)
    if isinstance(a, Dict) and isinstance(b, Dict) and name == "or" and b.kind is dict:
        target = a if function is operator.ior else containers.copy_entries(context, a)
        containers.update(context, target, b)
        return target
    if isinstance(a, Set) and isinstance(b, Set):
        rule = containers.derive_set if plain is function else containers.change_set
        if name in ("and", "or", "xor", "sub"):
            return rule(context, a, f"__{name}__" if plain is function else f"__i{name}__", b)
    is_unlike = isinstance(a, List | Tuple | Dict) and (b.kind is NONE.kind or b.kind is str)
    if name in ("eq", "ne") and is_unlike:
        return Constant(name == "ne")
    return None


def _repeats(context: Context, count: Value) -> int:
    if holds(context, operator.gt, count, Constant(context.limits.items)):
        raise Break("a sequence is repeated too often to follow")
    return int(folding.reveal(context, count))


def _compare_items(
    context: Context, function: Operator, a: tuple[Value, ...], b: tuple[Value, ...], is_list: bool
) -> Value:
    is_equality = function in (operator.eq, operator.ne)
    if not (is_list and is_equality and len(a) != len(b)):
        for x, y in zip(a, b, strict=False):
            if not is_same_or_equal(context, x, y):
                if is_equality:
                    return Constant(function is operator.ne)
                return binary(context, function, x, y)
    return Constant(function(len(a), len(b)))


def _overloaded(context: Context, function: Operator, a: Value, b: Value) -> Value:
    name = _NAMES[_PLAIN_FORMS.get(function, function)]
    attempts = [(a, f"__{name}__", b)]
    if a.kind is not b.kind or name in _MIRRORED:
        mirrored = f"__{_MIRRORED.get(name, f'r{name}')}__"
        comes_first = a.kind is not b.kind and a.kind in b.kind.__mro__[:-1]
        if comes_first and name not in _MIRRORED:  # A subclass goes first only if it overrides.
            found = (outside.read_class_attribute(context, x.kind, mirrored) for x in (a, b))
            comes_first = len({id(method.example) for method in found}) == 2
        attempts.insert(0 if comes_first else 1, (b, mirrored, a))
    if function in _PLAIN_FORMS:
        attempts.insert(0, (a, f"__i{name}__", b))
    for owner, method_name, other in attempts:
        if not isinstance(owner, Object):
            is_plain = owner.kind in (int, float, bool, NONE.kind)
            if is_plain and not issubclass(other.kind, int | float):
                continue  # They know nothing of the user's classes.
            raise Break(f"a {owner.kind.__name__} is combined with a {other.kind.__name__}")
        if (method := attributes.special(context, owner, method_name)) is not MISSING:
            result = calls.call(context, method, [other])
            if result.kind is not NotImplementedType:
                return result
    if name in ("eq", "ne"):
        return Constant(is_same(context, a, b) == (name == "eq"))
    return context.throw(TypeError())


@handles(*(vars(object)[f"__{name}__"] for name in ("lt", "le", "gt", "ge")))
def _default_comparison(context: Context, a: Value, b: Value, /) -> Value:
    return Constant(NotImplemented)


@handles(object.__eq__)
def _default_equal(context: Context, a: Value, b: Value, /) -> Value:
    return Constant(True if a.kind is b.kind and is_same(context, a, b) else NotImplemented)


@handles(object.__ne__)
def _default_unequal(context: Context, a: Value, b: Value, /) -> Value:
    equal = calls.call(context, attributes.special(context, a, "__eq__"), [b])
    return equal if equal.kind is NotImplementedType else Constant(not truth(context, equal))


def _binary_handler(function: Operator, context: Context, a: Value, b: Value, /) -> Value:
    return binary(context, function, a, b)


def _unary(function: Operator, context: Context, value: Value, /) -> Value:
    if isinstance(value, Array):
        return arrays.call(context, function, [value])
    if isinstance(value, Object):
        method = attributes.special(context, value, f"__{function.__name__}__")
        return calls.call(context, method, [])
    return folding.fold(context, function, [value])


for _function in (*_NAMES, *_PLAIN_FORMS):
    handlers[_function] = functools.partial(_binary_handler, _function)
for _function in (operator.neg, operator.pos, operator.invert, operator.abs, abs):
    handlers[_function] = functools.partial(_unary, _function)


handlers[operator.inv] = handlers[operator.invert]


@handles(operator.concat)
def _concatenate(context: Context, a: Value, b: Value, /) -> Value | None:
    is_sequence = a.kind is b.kind and a.kind in (list, tuple, str)
    return binary(context, operator.add, a, b) if is_sequence else None


def as_index(context: Context, value: Value) -> Value:
    if attributes.type_of(context, value) is int:
        return value
    if isinstance(value, Array):
        return arrays.call(context, operator.index, [value])
    return folding.fold(context, int, [folding.fold(context, operator.index, [value])])


# ---- Subscripts ----------------------------------------------------------------------------------


@handles(slice)
def _slice(
    context: Context, first: Value, stop: Value | None = None, step: Value = NONE, /
) -> Value:
    return Span(slice, first, stop, step) if stop else Span(slice, NONE, first, NONE)


def _is_outside_builtin(value: Value, *kinds: type) -> bool:
    return value.slot is not None and value.kind in kinds and isinstance(value, Object)


@handles(len)
def length(context: Context, value: Value, /) -> Value:
    is_untouched = isinstance(value, Dict) and not value.changes and not value.removed
    if value.slot is not None and (
        containers.is_unread(value)
        or is_untouched
        or _is_outside_builtin(value, tuple, set, frozenset)
    ):
        return outside.read(context, len(value.example), context.records.call(len, value.slot))
    match value:
        case List() | Tuple():
            return Constant(len(containers.items_of(context, value)))
        case Dict():
            return Constant(len(containers.keys_of(context, value)))
        case DictView():
            return length(context, value.mapping)
        case Array():
            return arrays.call(context, len, [value])
        case Object():
            result = calls.call(context, attributes.special(context, value, "__len__"), [])
            if attributes.type_of(context, result) is not int or holds(
                context, operator.lt, result, Constant(0)
            ):
                raise Break("__len__ does not give a length")
            return result
    return folding.fold(context, len, [value])


@handles(operator.getitem)
def get_item(context: Context, owner: Value, index: Value, /) -> Value:
    match owner:
        case List() | Tuple():
            return containers.get_item(context, owner, index)
        case Dict():
            return containers.get_entry(context, owner, index)
        case Array():
            return arrays.call(context, operator.getitem, [owner, index])
        case Object():
            return calls.call(context, attributes.special(context, owner, "__getitem__"), [index])
        case Constant() if (
            isinstance(owner.example, type) and owner.example.__module__ != "builtins"
        ):
            raise Break(f"the class {owner.example.__name__} is subscripted")
    return folding.fold(context, operator.getitem, [owner, index])


@handles(operator.setitem)
def _set_item(context: Context, owner: Value, index: Value, value: Value, /) -> Value:
    match owner:
        case List():
            position = folding.reveal(context, index)
            new = iteration.collect(context, value) if isinstance(position, slice) else value
            containers.edit(context, owner, operator.setitem, position, new)
        case Dict():
            containers.store(context, owner, containers.key_of(context, index), value)
        case Array():
            arrays.call(context, operator.setitem, [owner, index, value])
        case _:
            calls.call(context, _method_of_object(context, owner, "__setitem__"), [index, value])
    return NONE


@handles(operator.delitem)
def _delete_item(context: Context, owner: Value, index: Value, /) -> Value:
    match owner:
        case List():
            containers.edit(context, owner, operator.delitem, folding.reveal(context, index))
        case Dict():
            containers.pop_entry(context, owner, index)
        case _:
            calls.call(context, _method_of_object(context, owner, "__delitem__"), [index])
    return NONE


def _method_of_object(context: Context, owner: Value, name: str) -> Value:
    if not isinstance(owner, Object):
        raise Break(f"{name} is asked of a {owner.kind.__name__}")
    return attributes.special(context, owner, name)


@handles(operator.contains)
def _contains(context: Context, owner: Value, item: Value, /) -> Value:
    if isinstance(owner, DictView) and owner.method == "keys":
        owner = owner.mapping
    if _is_outside_builtin(owner, set, frozenset):
        assert owner.slot is not None
        key = containers.key_of(context, item)
        slot = context.records.call(operator.contains, owner.slot, context.records.constant(key))
        return outside.read(context, key in owner.example, slot)
    match owner:
        case Dict():
            found = containers.look_up(context, owner, containers.key_of(context, item))
            return Constant(found is not MISSING)
        case Array():
            return arrays.call(context, operator.contains, [owner, item])
        case Object() if (method := attributes.special(context, owner, "__contains__")) != MISSING:
            return Constant(truth(context, calls.call(context, method, [item])))
        case List() | Tuple() | DictView() | Object() | iteration.Iterator():
            return Constant(containers.contains(context, iteration.each(context, owner), item))
    return folding.fold(context, operator.contains, [owner, item])
