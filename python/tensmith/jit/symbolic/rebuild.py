"""Writes the records that follow the commit: side effects, and the objects that the frame needs."""

import functools
import operator
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from tensmith.jit import records
from tensmith.jit.records import Kind, Records, Slot
from tensmith.jit.symbolic import folding, interpreter, iteration
from tensmith.jit.symbolic.context import Context
from tensmith.jit.symbolic.values import (
    MISSING,
    Array,
    Cell,
    Constant,
    Dict,
    DictView,
    Fleeting,
    Function,
    List,
    Method,
    Object,
    Set,
    Span,
    Super,
    Tuple,
    Unread,
    Value,
    is_data,
    replay,
)
from tensmith.jit.trace import Proxy


class CannotRebuild(Exception):  # noqa: N818
    def __init__(self, value: Value) -> None:
        self.born = value.born
        self.description = (
            value.description if isinstance(value, Fleeting) else "a generator or iterator"
        )


class Rebuilder:
    """Which outputs the segment needs is known only at the end, and its record must come first.
    So the calls are collected, with negative numbers for slots, and written out by finish().
    """

    _OUTPUTS = -1

    def __init__(self, context: Context) -> None:
        self._context, self._guards = context, context.records
        self._pending: list[tuple[Kind, tuple[Slot, ...], object]] = []
        self._built: dict[Value, Slot] = {}
        self.outputs: list[Proxy] = []

    def apply_effects(self) -> None:
        """In Paddle's order. None of the user's code runs between, so only final contents count."""
        context = self._context
        if context.scopes:
            raise CannotRebuild(context.scopes[0])
        for generator in context.unfinished:
            assert isinstance(generator, interpreter.Generator)
            if generator.waits_in_try(generator.paused):
                raise CannotRebuild(generator)
        for function, arguments in context.deferred:
            self.call(function, *map(self.build, arguments))
        for value in context.modified:
            assert value.slot is not None
            self._fill(value, value.slot)
            self._guard_against_aliases(value)

    def _guard_against_aliases(self, written: Value) -> None:
        """Objects that were distinct here would see each other's writes if they were one."""
        assert written.slot is not None
        for other in self._context.seen.values():
            if other is not written and other.kind is written.kind:
                assert other.slot is not None
                self._guards.add(Kind.IS_NOT, *sorted([written.slot, other.slot]))

    def _add(self, kind: Kind, operands: Iterable[Slot], constant: object = None) -> Slot:
        self._pending.append((kind, tuple(operands), constant))
        return self._OUTPUTS - len(self._pending)

    def call(self, function: Callable[..., object], *operands: Slot) -> Slot:
        return self._add(Kind.CALL, operands, function)

    def pack(self, operands: Iterable[Slot]) -> Slot:
        return self._add(Kind.TUPLE, operands)

    def _pack_values(self, values: Iterable[Value]) -> Slot:
        return self.pack([self.build(value) for value in values])

    def build(self, value: Value) -> Slot:
        if value.slot is not None:
            return value.slot
        if value not in self._built:
            self._built[value] = slot = self._make(value)
            self._fill(value, slot)  # Only now, since what it holds may lead back to it.
        return self._built[value]

    def _make(self, value: Value) -> Slot:
        guards = self._guards
        match value:
            case Constant():
                is_class = isinstance(value.example, type)
                return (guards.reference if is_class else guards.constant)(value.example)
            case Array(proxy=Proxy() as proxy):
                if not any(proxy is output for output in self.outputs):
                    self.outputs.append(proxy)
                index = next(i for i, output in enumerate(self.outputs) if output is proxy)
                return self._add(Kind.ITEM, [self._OUTPUTS], index)
            case Tuple():
                items = self._pack_values(value.items)
                if value.kind is tuple:
                    return items
                return self.call(tuple.__new__, guards.reference(value.kind), items)
            case Span():
                return self.call(value.kind, *map(self.build, value.bounds))
            case List() | Dict() | Cell():
                return self.call(value.kind)
            case DictView():
                return self.call(
                    getattr(value.mapping.kind, value.method), self.build(value.mapping)
                )
            case Set():
                return self.call(replay, guards.constant(value.history))
            case Function():
                return self._make_function(value)
            case Object() if value.kind is functools.partial:
                parts = (value.members[name] for name in ("func", "args", "keywords"))
                return self.call(_partial, *map(self.build, parts))
            case Object() if value.kind is SimpleNamespace:
                return self.call(SimpleNamespace)
            case Object():
                return self.call(object.__new__, guards.reference(value.kind))
            case Method(function=None):
                return self._add(Kind.ATTRIBUTE, [self.build(value.receiver)], value.name)
            case Method(function=Value() as function):
                bind = _bind_builtin if value.name else MethodType
                return self.call(bind, self.build(function), self.build(value.receiver))
            case Super():
                return self.call(super, guards.reference(value.after), self.build(value.receiver))
            case iteration.Iterator() if recipe := value.recipe():
                return self.call(recipe[0], *map(self.build, recipe[1]))
        raise CannotRebuild(value)

    def _make_function(self, function: Function) -> Slot:
        """Its cells are filled afterwards, since one of them may hold the function itself."""
        guards = self._guards
        assert function.home and function.home.slot is not None
        closure = function.members.get("__closure__", Tuple(()))
        assert isinstance(closure, Tuple)
        if len(closure.items) != len(function.code.co_freevars):
            raise CannotRebuild(function)  # Later versions make a function in several steps.
        new = [cell for cell in closure.items if cell.slot is None and cell not in self._built]
        self._built |= {cell: self.call(CellType) for cell in new}
        nothing = guards.constant(None)
        self._built[function] = slot = self.call(
            FunctionType,
            guards.reference(function.code),
            guards.attribute(function.home.slot, "__globals__"),
            nothing,
            nothing,
            self._pack_values(closure.items),
        )
        for cell in new:
            self._fill(cell, self._built[cell])
        return slot

    def _fill(self, value: Value, slot: Slot) -> None:
        constant = self._guards.constant
        match value:
            case List() if value.slot is not None and not value.is_rewritten:
                self.call(list.extend, slot, self._pack_values(value.appended))
            case List(items=tuple(items)):
                self.call(operator.setitem, slot, constant(_WHOLE), self._pack_values(items))
            case Dict():
                for key in value.removed if value.slot is not None else ():
                    self.call(value.kind.pop, slot, constant(key), constant(None))  # type: ignore[attr-defined]
                for key, item in value.changes.items():
                    self.call(operator.setitem, slot, constant(key), self.build(item))
            case Cell(contents=Value() as contents):
                is_bound = contents is not MISSING and not isinstance(contents, Unread)
                self.call(
                    _CELL_CONTENTS.__set__ if is_bound else _fill_cell, slot, self.build(contents)
                )
            case Object():
                self._fill_object(value, slot)

    def _fill_object(self, value: Object, slot: Slot) -> None:
        for name, member in value.members.items():
            if value.kind is not functools.partial and name != "__closure__":
                self.call(object.__setattr__, slot, self._guards.constant(name), self.build(member))
        if value.slot is None and value.namespace:
            if value.namespace in self._built:  # Its __dict__ has been handed out, and met first.
                raise CannotRebuild(value)
            self._built[value.namespace] = namespace = self._add(Kind.NAMESPACE, [slot])
            self._fill(value.namespace, namespace)

    def guard_constants(self, value: Value) -> None:
        """Paddle guards the constants in a result, although they could be passed through."""
        if isinstance(value, Constant) and is_data(value.example) and not value.varies:
            folding.reveal(self._context, value)
        elif isinstance(value, Tuple) or (isinstance(value, List) and value.slot is None):
            for item in value.items or ():
                self.guard_constants(item)

    def finish(self, segment: Callable[..., Any] | None, result: Slot) -> tuple[Records, int]:
        """All the records that are needed, of which the last gives `result`; and the commit."""
        guards, context = self._guards, self._context
        wanted = guards.guards()
        places = {}
        if segment is not None:
            inputs = [self.build(context.inputs[proxy]) for proxy in context.trace.inputs]
            places[self._OUTPUTS] = guards.append(
                Kind.RUN, *inputs, constant=segment, path="the graph's guards"
            )
            wanted.append(places[self._OUTPUTS])
        if result != self._OUTPUTS - len(self._pending) or not self._pending:
            self._add(Kind.ITEM, [self.pack([result])], 0)
        for index, (kind, operands, constant) in enumerate(self._pending):
            slot = guards.append(kind, *(places.get(x, x) for x in operands), constant=constant)
            places[self._OUTPUTS - 1 - index] = slot
            wanted.append(slot)
        kept = guards.select(wanted)
        return kept, len(kept.rows) - len(self._pending)


_WHOLE = slice(None)
_CELL_CONTENTS = vars(CellType)["cell_contents"]


def _fill_cell(cell: CellType, contents: object) -> None:
    cell.cell_contents = contents
    if contents is records.MISSING:
        del cell.cell_contents


def _bind_builtin(descriptor: Any, receiver: object) -> object:
    return descriptor.__get__(receiver, type(receiver))


def _partial(function: Any, arguments: tuple[object, ...], keywords: dict[str, object]) -> object:
    return functools.partial(function, *arguments, **keywords)
