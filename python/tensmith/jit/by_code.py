"""A table that is keyed by code objects."""

import weakref
from collections.abc import Callable
from types import CodeType
from typing import Generic, TypeVar

T = TypeVar("T")


class ByCode(Generic[T]):
    """One item for each code object, for as long as that lives. An item must not refer to it.

    Code objects compare by value, so a WeakKeyDictionary would confuse two that read alike.
    """

    def __init__(self, make: Callable[[CodeType], T]) -> None:
        self._make = make
        self._items: dict[int, tuple[weakref.ref[CodeType], T]] = {}

    def __getitem__(self, code: CodeType) -> T:
        items, key = self._items, id(code)
        if key not in items:
            reference = weakref.ref(code, lambda _: items.pop(key, None))
            items.setdefault(key, (reference, self._make(code)))
        return items[key][1]

    def values(self) -> list[T]:
        return [item for _, item in list(self._items.values())]
