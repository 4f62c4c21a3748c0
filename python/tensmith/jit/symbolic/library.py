"""The built-in and standard functions that take containers, callbacks or objects."""

import abc
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from types import UnionType
from typing import Any

import numpy as np

from tensmith.jit.instructions import Intrinsic
from tensmith.jit.symbolic import arrays, attributes, calls, containers, folding, iteration, outside
from tensmith.jit.symbolic import operators as ops
from tensmith.jit.symbolic.context import Break, Context, Fallback, handlers, handles
from tensmith.jit.symbolic.values import (
    MISSING,
    NONE,
    Array,
    Constant,
    Dict,
    Errstate,
    Function,
    GradScope,
    Method,
    Object,
    Thrown,
    Tuple,
    Value,
)
from tensmith.tensor.autograd import GradMode

_SEQUENCE_PATTERN, _MAPPING_PATTERN = 1 << 5, 1 << 6  # Py_TPFLAGS_SEQUENCE and _MAPPING

# ---- Types ---------------------------------------------------------------------------------------


@handles(type)
def _type(context: Context, value: Value, /) -> Value:
    return Constant(attributes.type_of(context, value))


def _is_subclass(context: Context, kind: type, classes: Any) -> bool:
    """`classes` is a class, or a tuple or a union of such."""
    if type(classes) is UnionType:
        classes = classes.__args__
    if type(classes) is tuple:
        return any(_is_subclass(context, kind, member) for member in classes)
    if type(classes) not in attributes.PLAIN_METACLASSES:
        raise Break("a class with rules of its own is tested for")
    answer, guards = issubclass(kind, classes), context.records
    if not answer and type(classes) is abc.ABCMeta:  # `kind` may yet be registered with it.
        slot = guards.call(issubclass, guards.reference(kind), guards.reference(classes))
        guards.guard_identity(slot, False)
    return answer


@handles(issubclass)
def _issubclass(context: Context, kind_value: Value, classes: Value, /) -> Value:
    if not isinstance(kind := folding.reveal(context, kind_value), type):
        raise Break("issubclass() is given something other than a class")
    return Constant(_is_subclass(context, kind, folding.reveal(context, classes)))


@handles(isinstance)
def _isinstance(context: Context, value: Value, classes_value: Value, /) -> Value:
    kind, classes = attributes.type_of(context, value), folding.reveal(context, classes_value)
    overrides_class = any("__class__" in vars(base) for base in kind.__mro__[:-1])
    if overrides_class or kind.__name__.endswith("ProxyType"):
        raise Break(f"a {kind.__name__} may claim another class")
    return Constant(_is_subclass(context, kind, classes))


@handles(callable)
def _callable(context: Context, value: Value, /) -> Value:
    if isinstance(value, Method):
        return Constant(True)
    kind = attributes.type_of(context, value)
    return Constant(outside.read_class_attribute(context, kind, "__call__") is not MISSING)


@handles(Intrinsic.IS_SEQUENCE)
def _is_sequence(context: Context, value: Value) -> Value:
    return Constant(bool(attributes.type_of(context, value).__flags__ & _SEQUENCE_PATTERN))


@handles(Intrinsic.IS_MAPPING)
def _is_mapping(context: Context, value: Value) -> Value:
    return Constant(bool(attributes.type_of(context, value).__flags__ & _MAPPING_PATTERN))


def _converts(function: object, kind: type, method: str) -> None:
    """Given one of the user's objects, `function` calls its `method`, which must give a `kind`."""

    @handles(function)
    def convert(context: Context, /, *arguments: Value, **named: Value) -> Value | None:
        if named or len(arguments) != 1 or not isinstance(arguments[0], Object):
            return None
        result = calls.call(context, attributes.special(context, arguments[0], method), [])
        if attributes.type_of(context, result) is not kind:
            raise Break(f"{method} does not give a {kind.__name__}")
        return result


_converts(str, str, "__str__")
_converts(repr, str, "__repr__")
_converts(int, int, "__int__")
_converts(float, float, "__float__")


@handles(format)
def _format(context: Context, value: Value, spec: Value | None = None, /) -> Value | None:
    if not isinstance(value, Object):
        return None
    method = attributes.special(context, value, "__format__")
    return calls.call(context, method, [spec or Constant("")])


@handles(object.__format__)
def _default_format(context: Context, value: Value, spec: Value, /) -> Value | None:
    return None if folding.reveal(context, spec) else calls.apply(context, str, [value])


@handles(object.__str__)
def _default_str(context: Context, value: Value, /) -> Value:
    return calls.apply(context, repr, [value])


def _concatenate(*parts: str) -> str:
    return "".join(parts)


@handles(Intrinsic.JOINED)
def _joined(context: Context, *parts: Value) -> Value:
    return folding.fold(context, _concatenate, parts)


@handles(str.join)
def _join(context: Context, separator: Value, parts: Value, /) -> Value:
    return folding.fold(context, str.join, [separator, Tuple(iteration.collect(context, parts))])


# ---- Reductions ----------------------------------------------------------------------------------


@handles(sum)
def _sum(context: Context, iterable: Value, /, start: Value | None = None) -> Value:
    total = start or Constant(0)
    constants: list[Value] = []  # Summed by the real function, which may compensate for rounding.

    def settled() -> Value:
        return folding.fold(context, sum, [Tuple(tuple(constants)), total]) if constants else total

    for item in iteration.each(context, iterable):
        if isinstance(total, Constant) and isinstance(item, Constant):
            constants.append(item)
        else:
            total, constants = ops.binary(context, operator.add, settled(), item), []
    return context.throw(TypeError()) if total.kind in (str, bytes) else settled()


@handles(math.prod)
def _product(context: Context, iterable: Value, /, *, start: Value | None = None) -> Value:
    product = start or Constant(1)
    for item in iteration.each(context, iterable):
        product = ops.binary(context, operator.mul, product, item)
    return product


@handles(any)
def _any(context: Context, iterable: Value, /) -> Value:
    return Constant(any(ops.truth(context, item) for item in iteration.each(context, iterable)))


@handles(all)
def _all(context: Context, iterable: Value, /) -> Value:
    return Constant(all(ops.truth(context, item) for item in iteration.each(context, iterable)))


def _extreme(
    function: Callable[..., Any],
    context: Context,
    first: Value,
    /,
    *others: Value,
    key: Value = NONE,
    default: Value = MISSING,
) -> Value | None:
    if others and default is not MISSING:
        return None
    has_key = key.kind is not NONE.kind
    items: Iterable[Value] = (first, *others) if others else iteration.each(context, first)
    if not has_key:
        items = tuple(items)
        if len(items) > 1 and all(isinstance(x, Constant | Array) for x in items):
            evaluate = arrays.call if arrays.is_among(items) else folding.fold
            return evaluate(context, function, items)
    beats = operator.gt if function is max else operator.lt
    best, best_score = default, None
    for item in items:
        score = calls.call(context, key, [item]) if has_key else item
        if best_score is None or ops.holds(context, beats, score, best_score):
            best, best_score = item, score
    return best if best is not MISSING else context.throw(ValueError())


handlers[max] = functools.partial(_extreme, max)
handlers[min] = functools.partial(_extreme, min)


@handles(sorted)
def _sorted(context: Context, iterable: Value, /, **options: Value) -> Value:
    result = context.new_list(iteration.collect(context, iterable))
    calls.call_handler(context, containers.sort, [result], options)
    return result


@handles(functools.reduce)
def _reduce(context: Context, function: Value, iterable: Value, total: Value = MISSING, /) -> Value:
    for item in iteration.each(context, iterable):
        total = item if total is MISSING else calls.call(context, function, [total, item])
    return total if total is not MISSING else context.throw(TypeError())


@handles(operator.call)
def _call(context: Context, function: Value, /, *arguments: Value, **named: Value) -> Value:
    return calls.call(context, function, arguments, named)


# ---- Frames, modules and functions ---------------------------------------------------------------


@handles(globals)
def _globals(context: Context, /) -> Value:
    found: Value = context.frame.namespace(context, "__globals__")
    return found


@handles(locals)
def _locals(context: Context, /) -> Value:
    raise Fallback("locals() needs a real frame")


@handles(vars)
def _vars(context: Context, owner: Value | None = None, /) -> Value:
    return attributes.get(context, owner, "__dict__") if owner else _locals(context)


def _module(context: Context, name: str) -> Value:
    modules = outside.read(context, sys.modules, context.records.constant(sys.modules))
    module = containers.look_up(context, modules, name) if isinstance(modules, Dict) else MISSING
    if not isinstance(module, Object):
        raise Break(f"{name} has not been imported yet")
    return module


@handles(Intrinsic.IMPORTED)
def _import(context: Context, name: Constant, names: Value, level: Constant) -> Value:
    if level.example:
        raise Break("an import is relative")
    module = _module(context, name.example)
    if not isinstance(names, Tuple):
        return _module(context, name.example.partition(".")[0])
    if any(attributes.find(context, module, x.example) is MISSING for x in names.items):
        raise Break(f"a part of {name.example} has not been imported yet")
    return module


@handles(Intrinsic.IMPORTED_FROM)
def _import_from(context: Context, module: Value, name: Constant) -> Value:
    if (found := attributes.find(context, module, name.example)) is MISSING:
        raise Break(f"{name.example} has not been imported yet")
    return found


@handles(Intrinsic.COMPLETE_FUNCTION)
def _complete_function(context: Context, function: Value, name: Constant, part: Value) -> Value:
    if not isinstance(function, Function) or function.slot is not None:
        raise Break("a function is being made")
    if name.example == "__annotations__" and isinstance(part, Tuple):
        part = calls.apply(context, Intrinsic.PAIRED, [part])
    context.write(function, members={**function.members, name.example: part})
    return function


# ---- Exceptions and `with` -----------------------------------------------------------------------


@handles(Intrinsic.MATCHES)
def _matches(context: Context, thrown: Thrown, classes_value: Value) -> Value:
    classes = folding.reveal(context, classes_value)
    for kind in classes if type(classes) is tuple else (classes,):
        if type(kind) is not type or not issubclass(kind, BaseException):
            raise Break("`except` is given something other than plain exception classes")
    return Constant(issubclass(thrown.kind, classes))


@handles(Intrinsic.LEAVE)
def _leave(context: Context, exit: Value, thrown: Thrown) -> Value:
    traceback = context.new(Thrown(thrown.example, is_exact=False))
    traceback.kind = object  # All that may be done with it is to ignore it.
    return calls.call(context, exit, [Constant(thrown.kind), thrown, traceback])


@handles(np.errstate)
def _errstate(context: Context, /, **modes: Value) -> Value:
    kinds = {"all", "divide", "over", "under", "invalid"}
    if modes.keys() - kinds or any(folding.reveal(context, x) != "ignore" for x in modes.values()):
        raise Break("np.errstate asks for floating-point errors to be reported")
    return context.new(Errstate())


@handles(np.errstate.__enter__, np.errstate.__exit__)
def _enter_or_leave_errstate(context: Context, state: Value, /, *_: Value) -> Value | None:
    return NONE if isinstance(state, Errstate) else None


@handles(GradMode.__enter__)
def _enter_grad_mode(context: Context, manager: Value, /) -> Value | None:
    if manager.slot is not None:
        return None
    scope = context.new(GradScope(manager, context.trace.grad_mode))
    context.note(context, "scopes", (*context.scopes, scope))
    context.trace.grad_mode = ops.truth(context, attributes.get(context, manager, "enabled"))
    return NONE


@handles(GradMode.__exit__)
def _leave_grad_mode(context: Context, manager: Value, /, *_: Value) -> Value | None:
    if not context.scopes or context.scopes[-1].manager is not manager:
        return None
    context.trace.grad_mode = context.scopes[-1].outer
    context.note(context, "scopes", context.scopes[:-1])
    return NONE
