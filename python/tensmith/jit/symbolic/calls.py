"""Decides what a call is: inlined, handled, folded, recorded by the trace, or a break."""

import functools
import inspect
import operator
from collections.abc import Mapping, Sequence
from types import MethodType, SimpleNamespace, WrapperDescriptorType
from typing import Any

from tensmith import _core
from tensmith.jit.records import IMMUTABLE_TYPE, name_of
from tensmith.jit.symbolic import arrays, attributes, containers, folding, interpreter, outside
from tensmith.jit.symbolic.context import Break, Context, Handler, handler_of, handles
from tensmith.jit.symbolic.values import (
    MISSING,
    NONE,
    Array,
    Constant,
    Dict,
    Function,
    List,
    Method,
    Object,
    Thrown,
    Tuple,
    Value,
)

Keywords = Mapping[str, Value]


def call(
    context: Context, callee: Value, arguments: Sequence[Value], keywords: Keywords | None = None
) -> Value:
    keywords = keywords or {}
    match callee:
        case Function():
            if recorded := _call_recorded_method(context, callee, arguments, keywords):
                return recorded
            return interpreter.inline(context, callee, bind(context, callee, arguments, keywords))
        case Method(function=None, receiver=Array() as array, name=str(name)):
            return arrays.call_method(context, array, name, arguments, keywords)
        case Method(function=Value() as function):
            return call(context, function, [callee.receiver, *arguments], keywords)
        case Constant() if callee is not MISSING and callable(callee.example):
            return apply(context, callee.example, arguments, keywords)
        case Object():
            return _call_object(context, callee, arguments, keywords)
    raise Break("something that is not a function is called")


def apply(
    context: Context, function: Any, arguments: Sequence[Value], keywords: Keywords | None = None
) -> Value:
    """Call a real function, class or intrinsic that is not to be inlined."""
    keywords = keywords or {}
    if handler := handler_of(function):
        result = call_handler(context, handler, arguments, keywords)
        if result is not None:
            return result
    if context.trace.knows(function):
        is_scalar = all(isinstance(x, Constant) for x in (*arguments, *keywords.values()))
        if is_scalar and folding.is_pure(function):
            return folding.fold(context, function, arguments, keywords)
        return arrays.call(context, function, arguments, keywords)
    if folding.is_pure(function):
        if arrays.is_among(arguments) and not _makes_text(function):
            return arrays.call(context, function, arguments, keywords)
        return folding.fold(context, function, arguments, keywords)
    if isinstance(function, type):
        return _construct(context, function, arguments, keywords)
    if arguments and (result := _call_on(context, function, arguments, keywords)):
        return result
    raise Break(f"{describe(function)}() cannot be compiled")


def describe(function: object) -> str:
    module, name = getattr(function, "__module__", None), name_of(function)
    return f"{module}.{name}" if isinstance(module, str) and module != "builtins" else name


def _makes_text(function: object) -> bool:
    return function in (str, repr, format, ascii) or getattr(function, "__objclass__", None) is str


def _call_on(
    context: Context, function: Any, arguments: Sequence[Value], keywords: Keywords
) -> Value | None:
    """A method of a library's class, with its receiver first."""
    receiver, *rest = arguments
    name = getattr(function, "__name__", "")
    if isinstance(receiver, Array):
        if getattr(arrays.type_of(context, receiver), name, None) is function:
            return arrays.call_method(context, receiver, name, rest, keywords)
        return arrays.call(context, function, arguments, keywords) if _is_numpy(function) else None
    if isinstance(function, WrapperDescriptorType) and isinstance(receiver, List | Dict):
        same = len if name == "__len__" else getattr(operator, name, None)
        if name.endswith(("item__", "len__", "contains__")) and handler_of(same):
            return apply(context, same, arguments, keywords)
    return None


def _is_numpy(function: object) -> bool:
    """The trace gives the better reason for declining these."""
    return str(getattr(function, "__module__", "")).startswith("numpy")


def call_handler(
    context: Context, handler: Handler, arguments: Sequence[Value], keywords: Keywords
) -> Value | None:
    try:
        return handler(context, *arguments, **keywords)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise Break("a built-in function is given arguments that are not supported") from None


def _call_object(
    context: Context, callee: Object, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    def part(name: str) -> Value:
        return attributes.read_member(context, callee, name)

    if callee.kind is _core.Jitted and callee.slot is not None:
        function = outside.read_attribute(context, callee.example, callee.slot, "_function")
        return call(context, function, arguments, keywords)
    if callee.kind is functools.partial:
        first, named = part("args"), part("keywords")
        if isinstance(first, Tuple) and isinstance(named, Dict):
            merged = containers.pairs_of(context, named) | dict(keywords)
            return call(context, part("func"), [*first.items, *arguments], merged)
    method = attributes.special(context, callee, "__call__")
    if isinstance(method, Method) and isinstance(method.function, Constant):
        name = vars(callee.example).get("__name__") if callee.kind.__dictoffset__ else None
        raise Break(f"{name or callee.kind.__name__}() cannot be compiled")
    return call(context, method, arguments, keywords)


def _call_recorded_method(
    context: Context, function: Function, arguments: Sequence[Value], keywords: Keywords
) -> Value | None:
    """A method such as Session.run, which the trace knows only when it is bound."""
    receiver = arguments[0] if arguments else NONE
    if function.slot is None or receiver.slot is None or not isinstance(receiver, Object):
        return None
    if not str(function.example.__module__).startswith("tensmith"):
        return None
    bound = MethodType(function.example, receiver.example)
    if not context.trace.knows(bound):
        return None
    context.records.guard_identity(receiver.slot, receiver.example)
    return arrays.call(context, bound, arguments[1:], keywords)


def bind(
    context: Context, function: Function, arguments: Sequence[Value], keywords: Keywords
) -> list[Value]:
    """The values of the function's parameters, in the order of its variables."""
    code = function.code
    positional, count = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    names = code.co_varnames[:count]
    bound = [*arguments[:positional], *[MISSING] * count][:count]
    extra, others = tuple(arguments[positional:]), {}
    for name, value in keywords.items():
        if name not in names[code.co_posonlyargcount :]:
            others[name] = value
        elif bound[index := names.index(name)] is MISSING:
            bound[index] = value
        else:
            context.throw(TypeError())
    for index, name in enumerate(names):
        if bound[index] is MISSING:
            bound[index] = _default(context, function, index - positional, name)
    if code.co_flags & inspect.CO_VARARGS:
        bound.append(Tuple(extra))
    elif extra:
        context.throw(TypeError())
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound.append(context.new_dict(others))
    elif others:
        context.throw(TypeError())
    return bound


def _default(context: Context, function: Function, from_end: int, name: str) -> Value:
    """`from_end` is negative for a positional parameter."""
    found: Value = MISSING
    if from_end < 0:
        defaults = attributes.read_member(context, function, "__defaults__")
        if isinstance(defaults, Tuple) and -from_end <= len(defaults.items):
            found = defaults.items[from_end]
    elif isinstance(named := attributes.read_member(context, function, "__kwdefaults__"), Dict):
        found = containers.look_up(context, named, name)
    if found is MISSING:
        context.throw(TypeError())
    return found


# ---- Constructors --------------------------------------------------------------------------------


def _construct(
    context: Context, kind: type, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    if issubclass(kind, BaseException):
        return _make_exception(context, kind, arguments, keywords)
    if outside.is_named_tuple(kind):
        make = outside.read(
            context,
            kind.__new__,
            context.records.attribute(context.records.reference(kind), "__new__"),
        )
        if isinstance(make, Function):
            return Tuple(tuple(bind(context, make, [NONE, *arguments], keywords)[1:]), kind)
    if kind.__flags__ & IMMUTABLE_TYPE or type(kind).__call__ is not type.__call__:
        raise Break(f"{describe(kind)}() cannot be compiled")
    make = attributes.get(context, Constant(kind), "__new__")
    is_plain = make.example == object.__new__
    made = (
        _allocate(context, Constant(kind))
        if is_plain
        else call(context, make, [Constant(kind), *arguments], keywords)
    )
    if kind not in attributes.type_of(context, made).__mro__:
        return made
    initialise = attributes.special(context, made, "__init__")
    if (
        isinstance(initialise, Method)
        and initialise.function
        and initialise.function.example is object.__init__
    ):
        if is_plain and (arguments or keywords):
            context.throw(TypeError())
    elif call(context, initialise, arguments, keywords).kind is not NONE.kind:
        context.throw(TypeError())
    return made


@handles(object.__new__)
def _allocate(context: Context, kind_value: Value, /) -> Value:
    kind = folding.reveal(context, kind_value)
    is_python = all(not base.__flags__ & IMMUTABLE_TYPE for base in kind.__mro__[:-1])
    has_finaliser = outside.read_class_attribute(context, kind, "__del__") is not MISSING
    if not is_python or has_finaliser or inspect.isabstract(kind):
        raise Break(f"{describe(kind)}() cannot be compiled")
    return new_object(context, kind)


def new_object(context: Context, kind: type) -> Object:
    made = context.new(Object(kind))
    made.namespace = context.new_dict({}) if kind.__dictoffset__ else None
    return made


@handles(object.__init__)
def _initialise(context: Context, instance: Value, /) -> Value:
    return NONE


@handles(SimpleNamespace)
def _simple_namespace(context: Context, /, **named: Value) -> Value:
    made = context.new(Object(SimpleNamespace))
    made.namespace = context.new_dict(named)
    return made


@handles(functools.partial)
def _partial(
    context: Context, function: Value, /, *arguments: Value, **named: Value
) -> Value | None:
    if not isinstance(function, Function | Method) and not callable(function.example):
        return None
    if function.kind is functools.partial:
        return None  # CPython flattens it.
    made = new_object(context, functools.partial)
    made.members = {
        "func": function,
        "args": Tuple(tuple(arguments)),
        "keywords": context.new_dict(named),
    }
    return made


def _make_exception(
    context: Context, kind: type[BaseException], arguments: Sequence[Value], keywords: Keywords
) -> Value:
    own = (
        name for base in kind.__mro__ if not base.__flags__ & IMMUTABLE_TYPE for name in vars(base)
    )
    if keywords or any(callable(getattr(kind, name, None)) for name in own):
        raise Break(f"the exception {kind.__name__} has methods of its own")
    revealed = [folding.reveal(context, argument) for argument in arguments]
    return context.new(Thrown(folding.attempt(context, kind, *revealed), is_exact=True))
