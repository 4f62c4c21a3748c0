"""What the interpreter has in place of Python's objects.

A value with a `slot` is an object that exists before the translation runs: that record finds it,
and `example` is what it found this time. A mutable value's attributes are themselves immutable, and
are replaced through the Context, so that any change can be undone.
"""

import enum
from collections.abc import Hashable, Mapping
from types import (
    BuiltinFunctionType,
    CellType,
    ClassMethodDescriptorType,
    CodeType,
    EllipsisType,
    FunctionType,
    GenericAlias,
    MethodDescriptorType,
    MethodType,
    NoneType,
    NotImplementedType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from tensmith.jit import records
from tensmith.jit.records import Sentinel, Slot
from tensmith.jit.trace import Proxy

_DATA = frozenset([bool, int, float, complex, str, bytes, *np.sctypeDict.values()]) - {
    np.void,
    np.object_,
}
_STATIC = (
    NoneType,
    EllipsisType,
    NotImplementedType,
    Sentinel,
    type,
    CodeType,
    BuiltinFunctionType,
    MethodDescriptorType,
    ClassMethodDescriptorType,
    WrapperDescriptorType,
    GenericAlias,
    UnionType,
    enum.Enum,
    np.ufunc,
    np.finfo,
    np.iinfo,
    type(np.sum),
)


def is_data(thing: object) -> bool:
    """Whether it is immutable, and as good as any equal object of its type."""
    return type(thing) in _DATA or issubclass(type(thing), np.dtype)


def is_static(thing: object) -> bool:
    """Whether it is a thing such as a class or a built-in function, known by its identity."""
    return issubclass(type(thing), _STATIC)


class Value:
    kind: type = object  # The type of the real object. An Array may not know its own.
    slot: Slot | None = None
    example: Any = None
    born = 0  # The interpreter's clock when it was made.


class Unread(Value):
    """A variable of the frame that has not been looked at, and so has no guard."""

    def __init__(self, example: object, slot: Slot) -> None:
        self.example, self.slot = example, slot


class Constant(Value):
    """Data or something static.

    Data with a slot has only its type guarded, until folding.reveal() is asked for its value. If it
    `varies`, what is computed from it is computed by records too, so that it seldom is.
    """

    def __init__(self, example: object, slot: Slot | None = None, varies: bool = False) -> None:
        self.example, self.slot, self.varies, self.kind = example, slot, varies, type(example)


NONE = Constant(None)
MISSING = Constant(records.MISSING)
NULL = Constant(records.NULL)


class Array(Value):
    """Whatever the trace stands for: an ndarray, a Tensor, or a number that comes from them."""

    def __init__(self, proxy: Proxy | None) -> None:
        self.proxy = proxy  # One from outside has none until it is used.


class Tuple(Value):
    def __init__(self, items: tuple[Value, ...], kind: type = tuple) -> None:
        self.items, self.kind = items, kind


class Span(Value):
    """A slice or a range."""

    def __init__(self, kind: type, start: Value, stop: Value, step: Value) -> None:
        self.kind, self.bounds = kind, (start, stop, step)


class List(Value):
    kind = list
    items: tuple[Value, ...] | None = None  # None until one from outside has been read.
    appended: tuple[Value, ...] = ()
    is_rewritten = False  # Otherwise all that has changed is `appended`.


class Dict(Value):
    """What was there at first, less the keys `removed`, and then with `changes`."""

    kind: type = dict
    changes: Mapping[Hashable, Value] = {}
    removed: tuple[Hashable, ...] = ()


class DictView(Value):
    def __init__(self, mapping: Dict, method: str) -> None:
        self.mapping, self.method = mapping, method
        self.kind = type(getattr(mapping.kind(), method)())


class Set(Value):
    """A new set of constants. Its order depends on how it was made, so that is what is kept."""

    kind = set
    history: tuple[tuple[str, tuple[Any, ...]], ...] = ()


def replay(history: tuple[tuple[str, tuple[Any, ...]], ...]) -> set[Any]:
    real: set[Any] = set()
    for method, arguments in history:
        result = getattr(real, method)(*arguments)
        real = result if type(result) is set else real  # As with union(), which gives a new one.
    return real


class Cell(Value):
    kind = CellType
    contents: Value | None = None  # None until it is written, if it is from outside.


class Object(Value):
    """An instance of any other class."""

    namespace: Dict | None = None  # Its __dict__. One from outside has none until it is used.
    members: Mapping[str, Value] = {}  # What has been written to its __slots__.

    def __init__(self, kind: type) -> None:
        self.kind = kind


class Function(Object):
    """A Python function that may be inlined. A new one has its defaults and so on as members."""

    def __init__(self, code: CodeType, home: "Function | None") -> None:
        super().__init__(FunctionType)
        self.code = code
        self.home = home  # For a new one, a function from outside that has the same globals.


class Method(Value):
    """`function` bound to `receiver`. An array's method is known by its name alone."""

    kind = MethodType

    def __init__(self, function: Value | None, receiver: Value, name: str | None = None) -> None:
        self.function, self.receiver, self.name = function, receiver, name


class Super(Value):
    kind = super

    def __init__(self, after: type, receiver: Value) -> None:
        self.after, self.receiver = after, receiver


class Fleeting(Value):
    """Something that cannot outlive a translation. To pass it on, break where it was born."""

    description = "the state of an exception handler"


class Thrown(Fleeting):
    """An exception. Its example is a real one, which has no traceback."""

    description = "an exception"

    def __init__(self, example: BaseException, is_exact: bool) -> None:
        self.example, self.kind = example, type(example)
        self.is_exact = is_exact  # Otherwise its message may not be CPython's.


class Errstate(Fleeting):
    """An np.errstate that does not raise, and so makes no difference to compiled code."""

    kind = np.errstate
    description = "np.errstate"


class GradScope(Fleeting):
    """A no_grad() or the like that has been entered. Only the trace knows; the thread does not."""

    description = "a change of grad mode"

    def __init__(self, manager: Value, outer: bool | None) -> None:
        self.manager, self.outer = manager, outer
