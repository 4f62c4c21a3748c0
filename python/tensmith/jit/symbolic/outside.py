"""Reads what exists before a translation runs. Every read here adds the guard that it needs."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensmith.jit import policy, records
from tensmith.jit.records import IMMUTABLE_TYPE, Kind, Slot
from tensmith.jit.symbolic.context import Break, Context, handler_of
from tensmith.jit.symbolic.values import (
    MISSING,
    NULL,
    Array,
    Cell,
    Constant,
    Dict,
    Function,
    List,
    Method,
    Object,
    Span,
    Tuple,
    Unread,
    Value,
    is_data,
    is_static,
)
from tensmith.jit.trace import Proxy

_DICTS = (dict, OrderedDict, defaultdict)
_NAMED_TUPLE_OWN = {"__doc__", "__new__", "__repr__", "__getnewargs__", "__class_getitem__"}
# A tuple's members, and those that Python and NumPy would try before them.
_TUPLE_BEHAVIOUR = (vars(tuple).keys() - _NAMED_TUPLE_OWN) | {
    *("__bool__", "__reversed__", "__iadd__", "__imul__", "__radd__"),
    *("__array__", "__array_ufunc__", "__array_function__", "__array_priority__"),
}


def read(context: Context, example: Any, slot: Slot) -> Value:
    """The value for whatever `slot` finds, which this time is `example`."""
    kind, guards = type(example), context.records
    if is_data(example):
        guards.guard_type(slot, kind)
        return Constant(example, slot, _varies(context, example, slot))
    if kind is Proxy:  # An argument of capture().
        return Array(example)
    if method := _read_method(context, example, slot):
        return method
    if is_static(example) or _is_library_function(context, example):
        guards.guard_identity(slot, example)
        if example is records.MISSING or example is records.NULL:
            return MISSING if example is records.MISSING else NULL
        return Constant(example, slot)
    if (known := context.seen.get(id(example))) is not None:
        assert known.slot is not None
        if known.slot != slot:
            guards.add(Kind.IS, slot, known.slot)
        return known
    guards.guard_type(slot, kind)
    value = _read_instance(context, example, slot)
    value.kind, value.example, value.slot = kind, example, slot
    if not isinstance(value, Tuple | Span):
        context.enter(context.seen, id(example), value)
    return value


def read_function(context: Context, example: FunctionType) -> Function:
    """The function that is being translated. The cache has seen to it that its code is this."""
    function = Function(example.__code__, None)
    function.example = example
    function.slot = context.records.add(Kind.FUNCTION, path=example.__name__)
    context.enter(context.seen, id(example), function)
    return function


def settle(context: Context, value: Value) -> Value:
    if type(value) is Unread:
        assert value.slot is not None
        return read(context, value.example, value.slot)
    return value


def _varies(context: Context, example: object, slot: Slot) -> bool:
    settings, guards = context.settings, context.records
    if isinstance(example, bool | np.bool_ | np.dtype) or not context.may_break:
        return False
    if not settings.as_paddle:
        return context.history.varies(guards.paths[slot], example)
    if not (settings.sizes_may_vary and type(example) is int and example != 0):
        return False
    if not (guards.is_from_frame(slot) and context.history.varies(guards.paths[slot], example)):
        return False
    guards.guard_identity(guards.call(bool, slot), True)
    return True


def _is_library_function(context: Context, example: object) -> bool:
    if type(example) is FunctionType:
        if policy.author_of(example.__code__, context.home) is policy.Author.LIBRARY:
            return True
        return handler_of(example) is not None or context.trace.knows(example)
    # Asking about one of the user's objects might run its __hash__ or __eq__.
    is_ours = type(example).__module__.startswith(("tensmith", "numpy"))
    return is_ours and callable(example) and context.trace.knows(example)


def _read_method(context: Context, example: Any, slot: Slot) -> Value | None:
    """A bound method is a new object each time, so its parts are guarded and not itself."""
    kind = type(example)
    if kind is BuiltinFunctionType:
        if example.__self__ is None or isinstance(example.__self__, ModuleType):
            return None
    elif kind is not MethodType:
        return None
    context.records.guard_type(slot, kind)
    receiver = read_attribute(context, example, slot, "__self__")
    method: Value
    if kind is MethodType:
        name = getattr(example.__func__, "__name__", "")
        if isinstance(receiver, Array) and getattr(receiver.kind, name, None) is example.__func__:
            context.records.guard_identity(
                context.records.attribute(slot, "__func__"), example.__func__
            )
            method = Method(None, receiver, name)
        else:
            method = Method(read_attribute(context, example, slot, "__func__"), receiver)
    else:
        name = example.__name__
        context.records.guard_equal(
            context.records.attribute(slot, "__qualname__"), example.__qualname__
        )
        if isinstance(receiver, Constant) and is_static(receiver.example):
            return Constant(example, slot)
        descriptor = getattr(receiver.kind, name, None)
        if not is_static(descriptor) or descriptor is None:
            method = Object(kind)
        else:
            method = Method(
                None if isinstance(receiver, Array) else Constant(descriptor), receiver, name
            )
    method.kind, method.example, method.slot = kind, example, slot
    return method


def _read_instance(context: Context, example: Any, slot: Slot) -> Value:
    kind, guards = type(example), context.records
    if kind is list:
        return List()
    if kind in _DICTS:
        return Dict()
    if kind is CellType:
        return Cell()
    if kind is FunctionType:
        guards.guard_identity(guards.attribute(slot, "__code__"), example.__code__)
        return Function(example.__code__, None)
    if kind is slice or kind is range:
        bounds = (read_attribute(context, example, slot, x) for x in ("start", "stop", "step"))
        return Span(kind, *bounds)
    if kind is tuple or is_named_tuple(kind):
        if len(example) <= context.limits.items:
            return Tuple(read_items(context, example, slot))
        guards.guard_identity(
            guards.call(_is_long, slot, guards.constant(context.limits.items)), True
        )
    elif issubclass(kind, np.ndarray) or kind.__module__.startswith("tensmith"):
        if context.trace.accepts(example):
            return Array(None)
        if kind is np.ndarray:
            guards.guard_equal(guards.attribute(slot, "dtype"), example.dtype)
        elif context.settings.as_paddle and hasattr(kind, "forward"):
            guards.guard_identity(slot, example)
            guards.guard_equal(guards.attribute(slot, "training"), example.training)
    return Object(kind)


def _is_long(items: tuple[object, ...], limit: int) -> bool:
    return len(items) > limit


def is_named_tuple(kind: type) -> bool:
    """Whether it is a named tuple that overrides none of a tuple's behaviour."""
    if not issubclass(kind, tuple) or "_fields" not in vars(kind) or kind.__base__ is not tuple:
        return False
    return _TUPLE_BEHAVIOUR.isdisjoint(vars(kind))


def read_attribute(context: Context, owner: object, slot: Slot, name: str) -> Value:
    """Only for an attribute that can be read without running Python."""
    return read(context, getattr(owner, name), context.records.attribute(slot, name))


def read_items(context: Context, example: Any, slot: Slot) -> tuple[Value, ...]:
    if len(example) > context.limits.items:
        raise Break(f"a {type(example).__name__} of {len(example)} items is too long to follow")
    guards = context.records
    guards.guard_equal(guards.call(len, slot), len(example))
    return tuple(read(context, item, guards.item(slot, i)) for i, item in enumerate(example))


def read_key(context: Context, mapping: Dict, key: Hashable) -> Value:
    """What the dict had for `key` at first, or MISSING."""
    if mapping.slot is None:
        return MISSING
    guards = context.records
    owner = guards.paths[mapping.slot]
    if owner.endswith(".__dict__"):
        path = f"{owner.removesuffix('__dict__')}{key}"
    elif owner.endswith((".__globals__", ".__builtins__")):
        path = f"{'builtins.' * owner.endswith('__builtins__')}{key}"
    else:
        path = f"{owner}[{records.name_of(key)}]"
    slot = guards.add(Kind.LOOKUP, mapping.slot, guards.constant(key), path=path)
    return read(context, dict.get(mapping.example, key, records.MISSING), slot)


def read_keys(context: Context, mapping: Dict) -> tuple[Hashable, ...]:
    if mapping.slot is None:
        return ()
    keys = tuple(mapping.example)
    if len(keys) > context.limits.items or not all(map(is_key, keys)):
        raise Break("a dict has too many keys to follow, or keys that are not constants")
    context.records.guard_equal(context.records.call(tuple, mapping.slot), keys)
    return keys


def is_key(thing: object) -> bool:
    if type(thing) is tuple:
        return all(map(is_key, thing))
    return is_data(thing) or is_static(thing)


def read_contents(context: Context, cell: Cell, name: str) -> Value:
    if cell.contents is not None:
        return cell.contents
    assert cell.slot is not None
    try:
        example = cell.example.cell_contents
    except ValueError:
        example = records.MISSING
    return read(context, example, context.records.add(Kind.CONTENTS, cell.slot, path=name))


def read_namespace(context: Context, owner: Object) -> Dict | None:
    """The object's __dict__, if it has one."""
    if owner.namespace is None and owner.slot is not None and owner.kind.__dictoffset__:
        path = f"{context.records.paths[owner.slot]}.__dict__"
        slot = context.records.add(Kind.NAMESPACE, owner.slot, path=path)
        try:
            namespace = read(context, object.__getattribute__(owner.example, "__dict__"), slot)
        except AttributeError:
            namespace = MISSING
        if not isinstance(namespace, Dict):
            raise Break(f"the attributes of a {owner.kind.__name__} are not in a plain dict")
        context.note(owner, "namespace", namespace)
    return owner.namespace


def read_class_attribute(
    context: Context, kind: type, name: str, after: type | None = None
) -> Value:
    """What the class, or its part of the order `after` one base, has for `name`; or MISSING."""
    order = kind.__mro__ if after is None else kind.__mro__[kind.__mro__.index(after) + 1 :]
    found = next((vars(base)[name] for base in order if name in vars(base)), records.MISSING)
    guards = context.records
    if all(base.__flags__ & IMMUTABLE_TYPE for base in order):
        if found is records.MISSING:
            return MISSING
        return Constant(found) if callable(found) else read(context, found, guards.constant(found))
    classes = guards.reference(kind)
    if after is not None:
        classes = guards.add(Kind.TUPLE, *map(guards.reference, order))
    path = f"{kind.__name__}.{name}"
    return read(context, found, guards.add(Kind.CLASS_ATTRIBUTE, classes, constant=name, path=path))
