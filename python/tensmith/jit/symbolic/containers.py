"""Lists, tuples, dicts and sets.

Most methods are the real ones, called on a real container that holds values. So their edge cases
and their exceptions are Python's own.
"""

import functools
import itertools
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from tensmith.jit.instructions import Intrinsic
from tensmith.jit.symbolic import attributes, calls, folding, iteration, operators, outside
from tensmith.jit.symbolic.context import Break, Context, H, handlers, handles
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
    Tuple,
    Value,
    replay,
)

# ---- Lists and tuples ----------------------------------------------------------------------------


def items_of(context: Context, sequence: List | Tuple) -> tuple[Value, ...]:
    if sequence.items is None:
        assert isinstance(sequence, List) and sequence.slot is not None
        first = outside.read_items(context, sequence.example, sequence.slot)
        context.note(sequence, "items", first + sequence.appended)
    assert sequence.items is not None
    return sequence.items


def like(context: Context, sequence: List | Tuple, items: Iterable[Value]) -> Value:
    items = tuple(items)
    return context.new_list(items) if isinstance(sequence, List) else Tuple(items)


def is_unread(sequence: Value) -> bool:
    """A list from outside may be long, and may grow from call to call, so it is read sparingly."""
    return isinstance(sequence, List) and sequence.items is None and not sequence.appended


def _guard_length_for_paddle(context: Context, container: List | Tuple | Dict) -> None:
    """No result depends on it, but `translate_count` does."""
    guards = context.records
    if (
        context.settings.as_paddle
        and container.slot is not None
        and guards.is_from_frame(container.slot)
    ):
        guards.guard_equal(guards.call(len, container.slot), len(container.example))


def get_item(context: Context, sequence: List | Tuple, index: Value) -> Value:
    position = folding.reveal(context, index)
    if is_unread(sequence) and type(position) is int:
        assert sequence.slot is not None
        if -len(sequence.example) <= position < len(sequence.example):
            _guard_length_for_paddle(context, sequence)
            slot = context.records.item(sequence.slot, position)
            return outside.read(context, sequence.example[position], slot)
    items = items_of(context, sequence)
    real = list(items) if isinstance(sequence, List) else items
    found = folding.attempt(context, operator.getitem, real, position)
    return found if isinstance(found, Value) else like(context, sequence, found)


def edit(context: Context, target: List, method: Callable[..., Any], *arguments: object) -> Value:
    real = list(items_of(context, target))
    result = folding.attempt(context, method, real, *arguments)
    context.write(target, items=tuple(real), is_rewritten=True)
    return result if isinstance(result, Value) else NONE


def _find(context: Context, items: Iterable[Value], wanted: Value) -> int | None:
    matches = (
        i for i, item in enumerate(items) if operators.is_same_or_equal(context, item, wanted)
    )
    return next(matches, None)


def contains(context: Context, items: Iterable[Value], wanted: Value) -> bool:
    return _find(context, items, wanted) is not None


def _for(kind: type | tuple[type, ...], *functions: object) -> Callable[[H], H]:
    """As handles(), for a method: it does not apply to a subclass's instance, which is opaque."""

    def register(method: H) -> H:
        def checked(context: Context, owner: Value, /, *arguments: Value, **named: Value) -> Any:
            if not isinstance(owner, kind):
                return None
            return calls.call_handler(context, method, (owner, *arguments), named)

        handlers.update(dict.fromkeys(functions, checked))
        return method

    return register


@handles(list)
def _list(context: Context, iterable: Value | None = None, /) -> Value:
    return context.new_list(iteration.collect(context, iterable) if iterable else ())


@handles(tuple)
def _tuple(context: Context, iterable: Value | None = None, /) -> Value:
    if iterable and iterable.kind is tuple:
        return iterable
    return Tuple(iteration.collect(context, iterable) if iterable else ())


@_for(List, list.append)
def _append(context: Context, target: List, item: Value, /) -> Value:
    _add_items(context, target, (item,))
    return NONE


@_for(List, list.extend)
def extend(context: Context, target: List, iterable: Value, /) -> Value:
    if isinstance(iterable, List | Tuple):
        _add_items(context, target, items_of(context, iterable))
    else:
        for item in iteration.each(context, iterable):  # It may be reading the list as it grows.
            _add_items(context, target, (item,))
    return NONE


def _add_items(context: Context, target: List, more: tuple[Value, ...]) -> None:
    items = None if target.items is None else target.items + more
    context.write(target, items=items, appended=target.appended + more)


@_for(List, list.insert)
def _insert(context: Context, target: List, index: Value, item: Value, /) -> Value:
    return edit(context, target, list.insert, folding.reveal(context, index), item)


@_for(List, list.pop)
def _pop(context: Context, target: List, index: Value | None = None, /) -> Value:
    return edit(context, target, list.pop, folding.reveal(context, index) if index else -1)


@_for(List, list.remove)
def _remove(context: Context, target: List, item: Value, /) -> Value:
    index = _find(context, items_of(context, target), item)
    if index is None:
        context.throw(ValueError())
    return edit(context, target, operator.delitem, index)


@_for(List, list.clear)
def _clear(context: Context, target: List, /) -> Value:
    context.write(target, items=(), is_rewritten=True)
    return NONE


@_for(List, list.reverse)
def _reverse(context: Context, target: List, /) -> Value:
    return edit(context, target, list.reverse)


@_for(List, list.copy)
def _copy(context: Context, source: List, /) -> Value:
    return context.new_list(items_of(context, source))


class _Ordered:
    """Lets the real sort make its comparisons symbolically."""

    def __init__(self, context: Context, key: Value) -> None:
        self._context, self._key = context, key

    def __lt__(self, other: "_Ordered") -> bool:
        return operators.holds(self._context, operator.lt, self._key, other._key)


@_for(List, list.sort)
def sort(
    context: Context, target: List, /, *, key: Value = NONE, reverse: Value | None = None
) -> Value:
    def ordered(item: Value) -> _Ordered:
        return _Ordered(
            context, item if key.kind is NONE.kind else calls.call(context, key, [item])
        )

    is_reversed = reverse is not None and operators.truth(context, reverse)
    items = sorted(items_of(context, target), key=ordered, reverse=is_reversed)
    context.write(target, items=tuple(items), is_rewritten=True)
    return NONE


@_for((List, Tuple), list.index, tuple.index)
def _index(context: Context, sequence: List | Tuple, item: Value, /, *bounds: Value) -> Value:
    items = items_of(context, sequence)
    ends = [operator.index(folding.reveal(context, bound)) for bound in bounds]
    window = slice(ends[0] if ends else None, ends[1] if len(ends) > 1 else None)
    start, stop, _ = window.indices(len(items))
    index = _find(context, items[start:stop], item)
    if index is None:
        context.throw(ValueError())
    return Constant(start + index)


@_for((List, Tuple), list.count, tuple.count)
def _count(context: Context, sequence: List | Tuple, item: Value, /) -> Value:
    items = items_of(context, sequence)
    return Constant(sum(operators.is_same_or_equal(context, x, item) for x in items))


# ---- Dicts ---------------------------------------------------------------------------------------


def key_of(context: Context, value: Value) -> Hashable:
    if isinstance(value, Array) and attributes.type_of(context, value) is not int:
        raise Break(f"a {attributes.type_of(context, value).__name__} is used as a key")
    key: Hashable = folding.reveal(context, value)
    if not outside.is_key(key) or key != key:  # A NaN is found only by its identity.
        raise Break(f"a {type(key).__name__} is used as a key")
    return key


def look_up(context: Context, mapping: Dict, key: Hashable) -> Value:
    """MISSING if it is absent."""
    if key in mapping.changes:
        return mapping.changes[key]
    return MISSING if key in mapping.removed else outside.read_key(context, mapping, key)


def store(context: Context, mapping: Dict, key: Hashable, value: Value) -> None:
    context.write(mapping, changes={**mapping.changes, key: value})


def discard(context: Context, mapping: Dict, key: Hashable) -> Value:
    """Remove a key, and give what it had, or MISSING."""
    found = look_up(context, mapping, key)
    if found is not MISSING:
        changes = dict(mapping.changes)
        changes.pop(key, None)
        context.write(mapping, changes=changes, removed=(*mapping.removed, key))
    return found


def keys_of(context: Context, mapping: Dict) -> tuple[Hashable, ...]:
    kept = (key for key in outside.read_keys(context, mapping) if key not in mapping.removed)
    return tuple(dict.fromkeys([*kept, *mapping.changes]))


def pairs_of(context: Context, mapping: Dict) -> dict[Any, Value]:
    return {key: look_up(context, mapping, key) for key in keys_of(context, mapping)}


def get_entry(context: Context, mapping: Dict, index: Value) -> Value:
    key = key_of(context, index)
    _guard_length_for_paddle(context, mapping)
    found = look_up(context, mapping, key)
    if found is MISSING and mapping.kind is defaultdict and mapping.slot is not None:
        factory = outside.read_attribute(context, mapping.example, mapping.slot, "default_factory")
        if factory.kind is not NONE.kind:
            store(context, mapping, key, found := calls.call(context, factory, []))
    if found is MISSING:
        context.throw(KeyError(key), is_exact=True)
    return found


def _entries(context: Context, source: Value, may_be_pairs: bool) -> Iterator[tuple[Any, Value]]:
    keys = attributes.find(context, source, "keys") if isinstance(source, Object) else MISSING
    if isinstance(source, Dict):
        yield from pairs_of(context, source).items()
    elif keys is not MISSING:
        for key in iteration.collect(context, calls.call(context, keys, [])):
            yield key_of(context, key), operators.get_item(context, source, key)
    elif may_be_pairs:
        for item in iteration.each(context, source):
            if len(pair := iteration.collect(context, item)) != 2:
                raise Break("an item for a dict is not a pair")
            yield key_of(context, pair[0]), pair[1]
    else:
        raise Break(f"a {source.kind.__name__} is not a mapping")


def _of_dicts(name: str) -> Callable[[H], H]:
    return _for(Dict, getattr(dict, name), getattr(OrderedDict, name))


@_of_dicts("update")
def update(context: Context, target: Dict, source: Value | None = None, /, **named: Value) -> Value:
    entries = _entries(context, source, may_be_pairs=True) if source else ()
    for key, value in itertools.chain(entries, named.items()):
        store(context, target, key, value)
    return NONE


@handles(Intrinsic.UPDATE)
def _spread_into_display(context: Context, target: Dict, source: Value) -> Value:
    entries = dict(_entries(context, source, may_be_pairs=False))
    return update(context, target, context.new_dict(entries))


@handles(Intrinsic.MERGE)
def _spread_into_call(context: Context, target: Dict, source: Value) -> Value:
    entries = dict(_entries(context, source, may_be_pairs=False))
    if entries.keys() & keys_of(context, target):
        raise Break("a keyword argument is given twice")
    return update(context, target, context.new_dict(entries))


@handles(dict)
def _dict(context: Context, source: Value | None = None, /, **named: Value) -> Value:
    update(context, made := context.new_dict({}), source, **named)
    return made


@handles(OrderedDict)
def _ordered_dict(context: Context, source: Value | None = None, /, **named: Value) -> Value:
    update(context, made := context.new_dict({}, OrderedDict), source, **named)
    return made


@handles(dict.fromkeys)
def _from_keys(context: Context, keys: Value, value: Value = NONE, /) -> Value:
    return context.new_dict({key_of(context, x): value for x in iteration.collect(context, keys)})


@handles(Intrinsic.PAIRED)
def _paired(context: Context, flat: Tuple) -> Value:
    return _keyed(context, Tuple(flat.items[::2]), *flat.items[1::2])


@handles(Intrinsic.KEYED)
def _keyed(context: Context, keys: Tuple, *values: Value) -> Value:
    pairs = zip(keys.items, values, strict=True)
    return context.new_dict({key_of(context, key): value for key, value in pairs})


@_of_dicts("get")
def _get(context: Context, mapping: Dict, key: Value, default: Value = NONE, /) -> Value:
    found = look_up(context, mapping, key_of(context, key))
    return default if found is MISSING else found


@_of_dicts("setdefault")
def _set_default(context: Context, mapping: Dict, key: Value, default: Value = NONE, /) -> Value:
    if look_up(context, mapping, key_of(context, key)) is MISSING:
        store(context, mapping, key_of(context, key), default)
    return _get(context, mapping, key)


@_of_dicts("pop")
def pop_entry(context: Context, mapping: Dict, index: Value, default: Value = MISSING, /) -> Value:
    key = key_of(context, index)
    found = discard(context, mapping, key)
    if found is MISSING and default is MISSING:
        context.throw(KeyError(key), is_exact=True)
    return default if found is MISSING else found


@_of_dicts("popitem")
def _pop_item(context: Context, mapping: Dict, /) -> Value:
    keys = keys_of(context, mapping)
    if not keys:
        context.throw(KeyError())
    return Tuple((folding.lift(context, keys[-1]), discard(context, mapping, keys[-1])))


@_of_dicts("clear")
def _clear_entries(context: Context, mapping: Dict, /) -> Value:
    context.write(mapping, changes={}, removed=(*mapping.removed, *keys_of(context, mapping)))
    return NONE


@_of_dicts("copy")
def copy_entries(context: Context, mapping: Dict, /) -> Dict:
    if mapping.kind is defaultdict:
        raise Break("a defaultdict is copied")
    return context.new_dict(pairs_of(context, mapping), mapping.kind)


def _view(method: str, context: Context, mapping: Dict, /) -> Value:
    return DictView(mapping, method)


for _name in ("keys", "values", "items"):
    _of_dicts(_name)(functools.partial(_view, _name))


# ---- Sets ----------------------------------------------------------------------------------------


def _operand_of_set(context: Context, value: Value) -> object:
    """Of the same type where that matters: a set sizes its table at once for a set or a dict."""
    if isinstance(value, Set | Constant):
        return folding.reveal(context, value)
    if isinstance(value, Dict) and value.kind is dict:
        return dict.fromkeys(keys_of(context, value))
    return tuple(key_of(context, item) for item in iteration.collect(context, value))


def change_set(context: Context, target: Set, name: str, *arguments: Value) -> Value:
    convert = key_of if name in ("add", "discard", "remove") else _operand_of_set
    operands = tuple(convert(context, argument) for argument in arguments)
    result = folding.attempt(context, getattr(replay(target.history), name), *operands)
    context.write(target, history=(*target.history, (name, operands)))
    return target if name.startswith("__i") else folding.lift(context, result)


def derive_set(context: Context, first: Set, name: str, *arguments: Value) -> Value:
    """A new set, such as a union. It is made by that same call, so it has the same order."""
    operands = tuple(_operand_of_set(context, argument) for argument in arguments)
    result = folding.attempt(context, getattr(replay(first.history), name), *operands)
    if type(result) is not set:
        return folding.lift(context, result)
    made = context.new(Set())
    made.history = (*first.history, (name, operands))
    return made


@handles(set)
def _set(context: Context, iterable: Value | None = None, /) -> Value:
    made = context.new(Set())
    if iterable:
        made.history = (("update", (_operand_of_set(context, iterable),)),)
        folding.attempt(context, replay, made.history)
    return made


def _set_methods(rule: Callable[..., Value], names: str) -> None:
    for name in names.split():
        _for(Set, getattr(set, name))(functools.partial(_call_set_method, rule, name))


def _call_set_method(
    rule: Callable[..., Value], name: str, context: Context, owner: Set, /, *rest: Value
) -> Value:
    return rule(context, owner, name, *rest)


_set_methods(change_set, "add discard remove pop clear update difference_update")
_set_methods(derive_set, "copy union intersection difference symmetric_difference")
_set_methods(derive_set, "issubset issuperset isdisjoint")
