"""Iterators. Each can be advanced symbolically, and all but generators can be made real."""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Iterator as RealIterator
from typing import Any, TypeAlias

from tensmith.jit.symbolic import attributes, calls, containers, folding, operators
from tensmith.jit.symbolic.context import Break, Context, Raised, handles
from tensmith.jit.symbolic.values import (
    MISSING,
    NONE,
    Array,
    Constant,
    Dict,
    DictView,
    List,
    Object,
    Set,
    Span,
    Tuple,
    Value,
    replay,
)

Recipe: TypeAlias = tuple[Callable[..., object], Sequence[Value]]


class Iterator(Value):
    # Whether the turns of a loop over it are different code, as with Layers. If so, compiling the
    # body on its own would take a translation for each turn, and save nothing over unrolling it.
    gives_objects = True
    expected_count = 0  # If it is known.

    def advance(self, context: Context) -> Value | None:
        """The next item, or None at the end."""
        raise NotImplementedError

    def recipe(self) -> Recipe | None:
        """A call that gives the real iterator as it is now, if there is one."""
        return None


def _skip(iterable: Iterable[object], count: int) -> RealIterator[object]:
    iterator = iter(iterable)
    next(itertools.islice(iterator, count, count), None)
    return iterator


def _at(iterator: Any, position: int) -> object:
    """Unlike _skip(), this suits a list that has since changed its length."""
    iterator.__setstate__(position)
    return iterator


class _Indexing(Iterator):
    """Over anything with a length and items, either of which may change on the way."""

    position: int | None = 0  # None once it has ended.

    def __init__(self, source: Value) -> None:
        self.source = source
        if isinstance(source, List | Tuple) and source.items:
            self.gives_objects = not isinstance(source.items[0], Array | Constant)
            self.expected_count = len(source.items)
        else:
            self.gives_objects = not isinstance(source, Array)
        self.kind = type(iter(source.kind())) if source.kind in (list, tuple, str) else object

    def advance(self, context: Context) -> Value | None:
        if self.position is None:
            return None
        index = Constant(self.position)
        if not operators.holds(context, operator.lt, index, operators.length(context, self.source)):
            context.write(self, position=None)
            return None
        context.write(self, position=self.position + 1)
        return operators.get_item(context, self.source, index)

    def recipe(self) -> Recipe:
        if self.position is None:
            return iter, [Tuple(())]
        resume = _resume_list if isinstance(self.source, List | Object) else _skip
        return resume, [self.source, Constant(self.position)]


def _resume_list(items: list[object], position: int) -> object:
    return _at(iter(items), position)


class _Backwards(Iterator):
    def __init__(self, source: Value, length: int) -> None:
        self.source, self.position = source, length - 1

    def advance(self, context: Context) -> Value | None:
        if self.position < 0:
            return None
        index = Constant(self.position)
        if not operators.holds(context, operator.lt, index, operators.length(context, self.source)):
            raise Break("a list shrinks while it is read backwards")
        context.write(self, position=self.position - 1)
        return operators.get_item(context, self.source, index)

    def recipe(self) -> Recipe:
        return _resume_backwards, [self.source, Constant(self.position)]


def _resume_backwards(items: Sequence[object], position: int) -> object:
    return _at(reversed(items), position) if position >= 0 else iter(())


class Counting(Iterator):
    """Over a range, whose ends may vary."""

    kind = type(iter(range(0)))
    gives_objects = False

    def __init__(self, start: Value, stop: Value, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.has_begun = False

    def advance(self, context: Context) -> Value | None:
        item, before = self.start, operator.lt if self.step > 0 else operator.gt
        if not operators.holds(context, before, item, self.stop):
            return None
        following = operators.binary(context, operator.add, item, Constant(self.step))
        context.write(self, start=following, has_begun=True)
        return item

    def recipe(self) -> Recipe:
        return iter, [Span(range, self.start, self.stop, Constant(self.step))]


class _Entries(Iterator):
    position = 0

    def __init__(self, context: Context, view: DictView) -> None:
        self.view, self.keys = view, containers.keys_of(context, view.mapping)
        self.removed = view.mapping.removed

    def advance(self, context: Context) -> Value | None:
        mapping = self.view.mapping
        if not self._is_intact():
            raise Break("a dict's keys change while it is iterated over")
        if self.position == len(self.keys):
            return None
        key = self.keys[self.position]
        context.write(self, position=self.position + 1)
        if self.view.method == "keys":
            return folding.lift(context, key)
        value = containers.look_up(context, mapping, key)
        return value if self.view.method == "values" else Tuple((folding.lift(context, key), value))

    def recipe(self) -> Recipe | None:
        return (_skip, [self.view, Constant(self.position)]) if self._is_intact() else None

    def _is_intact(self) -> bool:
        mapping = self.view.mapping
        return mapping.removed is self.removed and mapping.changes.keys() <= set(self.keys)


class _Members(Iterator):
    position = 0

    def __init__(self, source: Set) -> None:
        self.source, self.history = source, source.history
        self.members = tuple(replay(source.history))

    def advance(self, context: Context) -> Value | None:
        if self.source.history is not self.history:
            raise Break("a set changes while it is iterated over")
        if self.position == len(self.members):
            return None
        context.write(self, position=self.position + 1)
        return folding.lift(context, self.members[self.position - 1])

    def recipe(self) -> Recipe | None:
        is_intact = self.source.history is self.history
        return (_skip, [self.source, Constant(self.position)]) if is_intact else None


class _Subscripting(_Indexing):
    """Over an object that has only __getitem__."""

    def advance(self, context: Context) -> Value | None:
        if self.position is None:
            return None
        try:
            item = operators.get_item(context, self.source, Constant(self.position))
        except Raised as raised:
            if not issubclass(raised.thrown.kind, IndexError | StopIteration):
                raise
            item = None
        context.write(self, position=None if item is None else self.position + 1)
        return item


class _Enumerating(Iterator):
    kind = enumerate

    def __init__(self, source: Value, count: Value) -> None:
        self.source, self.count = source, count
        if isinstance(source, Iterator):
            self.gives_objects, self.expected_count = source.gives_objects, source.expected_count

    def advance(self, context: Context) -> Value | None:
        item, count = advance(context, self.source), self.count
        if item is None:
            return None
        context.write(self, count=operators.binary(context, operator.add, count, Constant(1)))
        return Tuple((count, item))

    def recipe(self) -> Recipe:
        return enumerate, [self.source, self.count]


class _Zipping(Iterator):
    kind: type = zip

    def __init__(self, sources: Sequence[Value], is_strict: bool = False) -> None:
        self.sources, self.is_strict = sources, is_strict
        known = [source for source in sources if isinstance(source, Iterator)]
        self.gives_objects = any(source.gives_objects for source in known)
        self.expected_count = min((source.expected_count for source in known), default=0)

    def advance(self, context: Context) -> Value | None:
        items: list[Value] = []
        for source in self.sources:
            if (item := advance(context, source)) is None:
                rest = self.sources[1:]
                if self.is_strict and (items or any(advance(context, x) for x in rest)):
                    context.throw(ValueError())
                return None
            items.append(item)
        return Tuple(tuple(items)) if items else None

    def recipe(self) -> Recipe:
        return _zip, [Constant(self.is_strict), *self.sources]


def _zip(is_strict: bool, *sources: Iterable[object]) -> object:
    return zip(*sources, strict=is_strict)


class _Mapping(_Zipping):
    kind = map

    def __init__(self, function: Value, sources: Sequence[Value]) -> None:
        super().__init__(sources)
        self.function = function

    def advance(self, context: Context) -> Value | None:
        row = super().advance(context)
        return _call_back(context, self.function, row.items) if isinstance(row, Tuple) else None

    def recipe(self) -> Recipe:
        return map, [self.function, *self.sources]


class _Filtering(Iterator):
    kind = filter

    def __init__(self, test: Value, source: Value) -> None:
        self.test, self.source = test, source

    def advance(self, context: Context) -> Value | None:
        while (item := advance(context, self.source)) is not None:
            is_plain = self.test.kind is NONE.kind
            verdict = item if is_plain else _call_back(context, self.test, [item])
            if operators.truth(context, verdict):
                break
        return item

    def recipe(self) -> Recipe:
        return filter, [self.test, self.source]


def _call_back(context: Context, function: Value, arguments: Sequence[Value]) -> Value:
    try:
        return calls.call(context, function, arguments)
    except Raised as raised:
        if issubclass(raised.thrown.kind, StopIteration):
            raise Break("StopIteration leaves a function that an iterator calls") from None
        raise


@handles(iter)
def iterate(context: Context, source: Value, /) -> Value:
    match source:
        case Iterator():
            return source
        case List():
            containers.items_of(context, source)
            return context.new(_Indexing(source))
        case Tuple() | Array():
            operators.length(context, source)  # A scalar is refused here, and not later.
            return context.new(_Indexing(source))
        case Constant(example=str() | bytes()):
            return context.new(_Indexing(source))
        case Constant(example=frozenset() as members):
            return context.new(_Indexing(folding.lift(context, tuple(members))))
        case Span() if source.kind is range:
            start, stop, step = source.bounds
            return context.new(Counting(start, stop, folding.reveal(context, step)))
        case Dict():
            return context.new(_Entries(context, DictView(source, "keys")))
        case DictView():
            return context.new(_Entries(context, source))
        case Set():
            return context.new(_Members(source))
        case Object():
            if (method := attributes.special(context, source, "__iter__")) is not MISSING:
                return _checked_iterator(context, calls.call(context, method, []))
            if attributes.special(context, source, "__getitem__") is not MISSING:
                return context.new(_Subscripting(source))
    raise Break(f"a {source.kind.__name__} is iterated over")


def _checked_iterator(context: Context, value: Value) -> Value:
    if isinstance(value, Iterator) or attributes.special(context, value, "__next__") is not MISSING:
        return value
    raise Break("__iter__ does not give an iterator")


def advance(context: Context, iterator: Value) -> Value | None:
    if isinstance(iterator, Iterator):
        return iterator.advance(context)
    method = attributes.special(context, iterator, "__next__")
    if not attributes.is_python_method(method):
        raise Break(f"the next item of a {iterator.kind.__name__} is known only at run time")
    try:
        return calls.call(context, method, [])
    except Raised as raised:
        if not issubclass(raised.thrown.kind, StopIteration):
            raise
    return None


def each(context: Context, source: Value) -> RealIterator[Value]:
    iterator, before = iterate(context, source), context.trace.operations
    limits = context.limits
    for count in itertools.count():
        is_large = context.trace.operations - before > 2 * limits.unrolled_operations
        if count > limits.items or (is_large and count > 8 * limits.short_loop):
            raise Break(f"a {source.kind.__name__} has too many items to follow")
        if (item := advance(context, iterator)) is None:
            return
        yield item


def collect(context: Context, source: Value) -> tuple[Value, ...]:
    if isinstance(source, List | Tuple):
        return containers.items_of(context, source)
    return tuple(each(context, source))


@handles(next)
def _next(context: Context, iterator: Value, default: Value = MISSING, /) -> Value:
    if not isinstance(iterator, Iterator) and default is MISSING:
        return calls.call(context, attributes.special(context, iterator, "__next__"), [])
    item = advance(context, iterator) or default
    if item is MISSING:
        context.throw(StopIteration())
    return item


@handles(range)
def _range(context: Context, /, *bounds: Value) -> Value:
    if not 1 <= len(bounds) <= 3:
        raise Break("range() takes one to three arguments")
    ends = [operators.as_index(context, bound) for bound in bounds]
    start, stop = (Constant(0), ends[0]) if len(ends) == 1 else ends[:2]
    step = ends[2] if len(ends) == 3 else Constant(1)
    if not operators.truth(context, step):
        context.throw(ValueError())
    return Span(range, start, stop, step)


@handles(reversed)
def _reversed(context: Context, source: Value, /) -> Value:
    if isinstance(source, Span) and source.kind is range:
        return iterate(context, folding.lift(context, folding.reveal(context, source)[::-1]))
    if isinstance(source, Object):
        if (method := attributes.special(context, source, "__reversed__")) is not MISSING:
            return calls.call(context, method, [])
    elif not isinstance(source, List | Tuple | Array) and source.kind is not str:
        raise Break(f"a {source.kind.__name__} is reversed")
    length = folding.reveal(context, operators.length(context, source))
    return context.new(_Backwards(source, length))


@handles(enumerate)
def _enumerate(context: Context, /, iterable: Value, start: Value | None = None) -> Value:
    count = operators.as_index(context, start) if start else Constant(0)
    return context.new(_Enumerating(iterate(context, iterable), count))


@handles(zip)
def _zipped(context: Context, /, *iterables: Value, strict: Value = NONE) -> Value:
    sources = [iterate(context, iterable) for iterable in iterables]
    return context.new(_Zipping(sources, operators.truth(context, strict)))


@handles(map)
def _map(context: Context, function: Value, first: Value, /, *others: Value) -> Value:
    return context.new(_Mapping(function, [iterate(context, x) for x in (first, *others)]))


@handles(filter)
def _filter(context: Context, test: Value, iterable: Value, /) -> Value:
    return context.new(_Filtering(test, iterate(context, iterable)))
