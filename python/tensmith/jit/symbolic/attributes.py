"""Python's rules for attributes: descriptors, instance dicts, slots, __getattr__ and super()."""

import abc
import enum
import functools
from collections import OrderedDict, defaultdict
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)

from tensmith.jit.instructions import Intrinsic
from tensmith.jit.records import IMMUTABLE_TYPE
from tensmith.jit.symbolic import arrays, calls, containers, folding, outside
from tensmith.jit.symbolic.context import Break, Context, Raised, handles
from tensmith.jit.symbolic.values import (
    MISSING,
    NONE,
    Array,
    Constant,
    Function,
    Method,
    Object,
    Span,
    Super,
    Thrown,
    Tuple,
    Value,
    is_data,
)

PLAIN_METACLASSES = (type, abc.ABCMeta, enum.EnumType)
# The built-in types that are known to look attributes up as `object` does.
_PLAIN_TYPES = (
    *(object, list, tuple, dict, set, frozenset, range, slice, OrderedDict, defaultdict),
    *(ModuleType, SimpleNamespace, FunctionType, functools.partial),
)
_FUNCTION_LABELS = ("__name__", "__qualname__", "__module__", "__doc__")
_BINDS_AS_FUNCTION = 1 << 17  # Py_TPFLAGS_METHOD_DESCRIPTOR


def type_of(context: Context, value: Value) -> type:
    if isinstance(value, Array):
        return arrays.type_of(context, value)
    if (value.kind is object and not isinstance(value, Object | Constant)) or (
        isinstance(value, Method) and value.name and value.slot is None
    ):
        raise Break("the type of a built-in iterator or method is needed")
    return value.kind


def get(context: Context, owner: Value, name: str) -> Value:
    found = find(context, owner, name)
    if found is MISSING:
        context.throw(AttributeError(name))
    return found


def find(context: Context, owner: Value, name: str) -> Value:
    """getattr(owner, name, MISSING)"""
    match owner:
        case Array() if _may_have(context, owner, name):
            return arrays.attribute(context, owner, name)
        case Array():
            return MISSING
        case Constant(example=type()):
            return _of_class(context, owner, name)
        case Constant():
            return _of_constant(context, owner, name)
        case Super():
            return _of_super(context, owner, name)
        case Span() if name in ("start", "stop", "step"):
            return owner.bounds[("start", "stop", "step").index(name)]
        case Method(function=Value() as function) if not owner.name:
            parts = {"__self__": owner.receiver, "__func__": function}
            if name in parts or name in ("__name__", "__qualname__", "__doc__"):
                return parts.get(name) or find(context, function, name)
        case Thrown() if name == "args" and owner.is_exact:
            return folding.lift(context, owner.example.args)
    if not isinstance(owner, Object | Tuple) and owner.kind not in _PLAIN_TYPES[1:]:
        return _of_other(context, owner, name)
    try:
        custom = outside.read_class_attribute(context, owner.kind, "__getattribute__")
        if getattr(custom.example, "__objclass__", None) in _PLAIN_TYPES:
            found = _find_plainly(context, owner, name)
        else:
            found = calls.call(context, custom, [owner, Constant(name)])
    except Raised as raised:
        found = _absent(raised)
    return _last_resort(context, owner, name) if found is MISSING else found


def _may_have(context: Context, array: Array, name: str) -> bool:
    kind = arrays.type_of(context, array)
    if hasattr(kind, name) or hasattr(kind, "__getattr__"):
        return True
    if array.slot is None or not kind.__dictoffset__:
        return False
    slot = context.records.call(hasattr, array.slot, context.records.constant(name))
    return bool(folding.reveal(context, outside.read(context, hasattr(array.example, name), slot)))


def _absent(raised: Raised) -> Value:
    if not issubclass(raised.thrown.kind, AttributeError):
        raise raised
    return MISSING


def _of_other(context: Context, owner: Value, name: str) -> Value:
    member = outside.read_class_attribute(context, type_of(context, owner), name)
    if name == "__class__":
        return Constant(owner.kind)
    if not member.kind.__flags__ & _BINDS_AS_FUNCTION:
        raise Break(f"the attribute {name} of a {owner.kind.__name__} is read")
    return Method(member, owner, name)


def _find_plainly(context: Context, owner: Value, name: str) -> Value:
    member = outside.read_class_attribute(context, owner.kind, name)
    is_data_descriptor = hasattr(member.kind, "__set__") or hasattr(member.kind, "__delete__")
    if isinstance(owner, Object) and not (is_data_descriptor and hasattr(member.kind, "__get__")):
        namespace = outside.read_namespace(context, owner)
        if namespace and (found := containers.look_up(context, namespace, name)) is not MISSING:
            return found
    return _bind(context, member, owner, owner.kind, name)


def _last_resort(context: Context, owner: Value, name: str) -> Value:
    hook = special(context, owner, "__getattr__")
    if hook is MISSING and issubclass(owner.kind, ModuleType):
        hook = _find_plainly(context, owner, "__getattr__")
    if hook is MISSING:
        return MISSING
    try:
        return calls.call(context, hook, [Constant(name)])
    except Raised as raised:
        return _absent(raised)


def _part(context: Context, descriptor: Value, name: str) -> Value:
    assert descriptor.slot is not None
    return outside.read_attribute(context, descriptor.example, descriptor.slot, name)


def _bind(context: Context, member: Value, instance: Value | None, kind: type, name: str) -> Value:
    """What a member of the class `kind` gives when it is got from `instance`, or from the class."""
    if not hasattr(member.kind, "__get__") or isinstance(member, Method):
        return member
    if member.kind is staticmethod:
        if member.slot is None:
            return Constant(member.example.__func__)
        return _part(context, member, "__func__")
    if member.kind is classmethod:
        return Method(_part(context, member, "__func__"), Constant(kind))
    if member.kind is ClassMethodDescriptorType:
        return Constant(member.example.__get__(None, kind))
    if member.kind.__flags__ & _BINDS_AS_FUNCTION:
        if instance is None:
            return member
        is_builtin = member.kind.__module__ == "builtins" and member.kind is not FunctionType
        return Method(member, instance, name if is_builtin else None)
    if member.kind.__flags__ & IMMUTABLE_TYPE:
        return _read_descriptor(context, member, instance, name) if instance else member
    return calls.call(
        context, special(context, member, "__get__"), [instance or NONE, Constant(kind)]
    )


def _read_descriptor(context: Context, member: Value, instance: Value, name: str) -> Value:
    if member.kind is property:
        return calls.call(context, _part(context, member, "fget"), [instance])
    if isinstance(instance, Tuple) and name in getattr(instance.kind, "_fields", ()):
        return instance.items[instance.kind._fields.index(name)]  # type: ignore[attr-defined]
    if name == "__class__":
        return Constant(instance.kind)
    if isinstance(instance, Object):
        if name == "__dict__" and (namespace := outside.read_namespace(context, instance)):
            return namespace
        if member.kind is MemberDescriptorType or isinstance(instance, Function):
            return read_member(context, instance, name)
    raise Break(f"the attribute {name} of a {instance.kind.__name__} is computed in C")


def read_member(context: Context, owner: Object, name: str) -> Value:
    """One of an object's slots, or a part of a function."""
    if name in owner.members:
        return owner.members[name]
    if owner.slot is not None and name not in ("__annotations__", "__annotate__"):
        try:
            example = object.__getattribute__(owner.example, name)
        except AttributeError:
            raise Break(f"the slot {name} is empty") from None
        if type(owner.example).__getattribute__.__objclass__ in _PLAIN_TYPES:  # type: ignore[attr-defined]
            return outside.read(context, example, context.records.attribute(owner.slot, name))
    elif not isinstance(owner, Function):
        return MISSING
    elif name in ("__name__", "__qualname__"):
        return Constant(getattr(owner.code, f"co_{name.strip('_')}"))
    elif name in ("__defaults__", "__kwdefaults__", "__closure__"):
        return NONE
    raise Break(f"the attribute {name} of a {owner.kind.__name__} is read")


def _of_class(context: Context, owner: Value, name: str) -> Value:
    kind = owner.example
    if name in ("__name__", "__qualname__", "__module__"):
        return outside.read_attribute(context, kind, context.records.reference(kind), name)
    if name == "__class__":
        return Constant(type(kind))
    on_metaclass = outside.read_class_attribute(context, type(kind), name)
    rule: object = type(kind).__getattribute__
    if rule is type.__getattribute__ and not hasattr(on_metaclass.kind, "__set__"):
        member = outside.read_class_attribute(context, kind, name)
        if issubclass(kind, enum.Enum) and name in kind.__members__:
            return Constant(kind[name])
        if member is not MISSING:
            return _bind(context, member, None, kind, name)
        if on_metaclass is MISSING and not hasattr(type(kind), "__getattr__"):
            return MISSING
    raise Break(f"the attribute {name} of the class {kind.__name__} comes from its metaclass")


def _of_constant(context: Context, owner: Constant, name: str) -> Value:
    example = owner.example
    if isinstance(example, enum.Enum) and name in ("name", "value"):
        return outside.read_attribute(
            context, example, context.records.reference(example), f"_{name}_"
        )
    if isinstance(example, enum.Enum):
        member = outside.read_class_attribute(context, owner.kind, name)
        if member is MISSING or name in vars(example):
            raise Break(f"the attribute {name} of an enum is read")
        return _bind(context, member, owner, owner.kind, name)
    if is_data(example) or owner.kind is frozenset:
        method = getattr(owner.kind, name, None)
        if type(method).__flags__ & _BINDS_AS_FUNCTION:
            return Method(Constant(method), owner, name)
        if not hasattr(example, name):
            return MISSING
        return folding.fold(context, getattr, [owner, Constant(name)])
    if not hasattr(example, name):
        if owner.kind.__dictoffset__:
            raise Break(f"a {owner.kind.__name__} has no attribute {name}")
        return MISSING
    return outside.read_attribute(context, example, folding.slot_of(context, owner), name)


def _of_super(context: Context, owner: Super, name: str) -> Value:
    receiver = owner.receiver
    is_class = isinstance(receiver.example, type) and owner.after in receiver.example.__mro__
    kind = receiver.example if is_class else receiver.kind
    member = outside.read_class_attribute(context, kind, name, after=owner.after)
    if member is MISSING or name == "__class__":
        raise Break(f"{name} is asked of super() itself")
    return _bind(context, member, None if is_class else receiver, kind, name)


@handles(super)
def _super(context: Context, after: Value | None = None, receiver: Value | None = None, /) -> Value:
    if after is None:
        after, receiver = context.frame.implicit_super(context)
    kind = folding.reveal(context, after)
    is_class = receiver is not None and isinstance(receiver.example, type)
    if receiver is None or kind not in (receiver.example if is_class else receiver.kind).__mro__:
        raise Break("super() is given an object of another class")
    return Super(kind, receiver)


def special(context: Context, owner: Value, name: str) -> Value:
    """A method that Python looks for on the type alone; or MISSING."""
    kind = type_of(context, owner)
    return _bind(context, outside.read_class_attribute(context, kind, name), owner, kind, name)


def is_python_method(value: Value) -> bool:
    return isinstance(value, Method) and isinstance(value.function, Function)


@handles(Intrinsic.SPECIAL_METHOD)
def _special_method(context: Context, owner: Value, name: Constant) -> Value:
    if (method := special(context, owner, name.example)) is MISSING:
        context.throw(TypeError())
    return method


def _name(context: Context, value: Value) -> str:
    name = folding.reveal(context, value)
    if type(name) is not str:
        raise Break("an attribute's name is not a string")
    return name


@handles(getattr)
def _getattr(context: Context, owner: Value, name: Value, default: Value = MISSING, /) -> Value:
    if default is MISSING:
        return get(context, owner, _name(context, name))
    found = find(context, owner, _name(context, name))
    return default if found is MISSING else found


@handles(hasattr)
def _hasattr(context: Context, owner: Value, name: Value, /) -> Value:
    return Constant(find(context, owner, _name(context, name)) is not MISSING)


@handles(object.__getattribute__)
def _get_plainly(context: Context, owner: Value, name: Value, /) -> Value | None:
    if not isinstance(owner, Object):
        return None
    if (found := _find_plainly(context, owner, _name(context, name))) is MISSING:
        context.throw(AttributeError())
    return found


def _through(method: str, context: Context, owner: Value, /, *arguments: Value) -> Value:
    if not isinstance(owner, Object):
        raise Break(f"an attribute of a {type_of(context, owner).__name__} is changed")
    calls.call(context, special(context, owner, method), arguments)
    return NONE


@handles(setattr)
def _setattr(context: Context, owner: Value, name: Value, value: Value, /) -> Value:
    if isinstance(owner, Array) and _name(context, name) == "stop_gradient":
        # Paddle's programs often say of a label or a mask what is so already.
        present = folding.reveal(context, arrays.attribute(context, owner, "stop_gradient"))
        if present is folding.reveal(context, value):
            return NONE
    return _through("__setattr__", context, owner, name, value)


handles(delattr)(functools.partial(_through, "__delattr__"))


@handles(object.__setattr__, ModuleType.__setattr__, SimpleNamespace.__setattr__)
def _set_plainly(
    context: Context, owner: Value, name_value: Value, value: Value, /
) -> Value | None:
    if not isinstance(owner, Object):
        return None
    name = _name(context, name_value)
    member = outside.read_class_attribute(context, owner.kind, name)
    is_new_function = isinstance(owner, Function) and owner.slot is None
    is_slot = member.kind is MemberDescriptorType and not (
        member.example.__objclass__.__flags__ & IMMUTABLE_TYPE
    )
    if member.kind is property:
        calls.call(context, _part(context, member, "fset"), [owner, value])
    elif is_slot or (is_new_function and name in _FUNCTION_LABELS and value.kind is str):
        context.write(owner, members={**owner.members, name: value})
    elif member.kind is GetSetDescriptorType or hasattr(member.kind, "__set__"):
        calls.call(context, special(context, member, "__set__"), [owner, value])
    elif namespace := outside.read_namespace(context, owner):
        containers.store(context, namespace, name, value)
    else:
        context.throw(AttributeError())
    return NONE


@handles(object.__delattr__, ModuleType.__delattr__, SimpleNamespace.__delattr__)
def _delete_plainly(context: Context, owner: Value, name_value: Value, /) -> Value | None:
    name = _name(context, name_value)
    member = outside.read_class_attribute(context, owner.kind, name)
    if not isinstance(owner, Object) or hasattr(member.kind, "__delete__"):
        return None
    namespace = outside.read_namespace(context, owner)
    if not namespace or containers.discard(context, namespace, name) is MISSING:
        context.throw(AttributeError())
    return NONE
