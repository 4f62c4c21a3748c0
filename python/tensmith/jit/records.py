"""Writes the flat records that make up a translation. extension/translation.c runs them.

A record fills the slot of its own index from earlier slots. First come reads of the frame and of
what it can reach, and guards on what was read. Then the segment runs. Only after that, the commit,
may a record change anything.
"""

import enum
import reprlib
import weakref
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CodeType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith import _core

Slot: TypeAlias = int

IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class Sentinel:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


MISSING = Sentinel("<missing>")  # An unbound variable, or an absent key or attribute.
NULL = Sentinel("<null>")  # The empty slot that CPython keeps beside a callable.


class Kind(enum.IntEnum):
    """In the comments, `a` and `b` are the operands and `k` is the record's constant."""

    FUNCTION = 0  # The function whose frame this is.
    ARGUMENT = enum.auto()  # Item k of the frame's state: its variables, then its stack.
    CONSTANT = enum.auto()  # k
    REFERENT = enum.auto()  # k(), which fails once the weak reference is dead.
    ATTRIBUTE = enum.auto()  # getattr(a, k)
    CLASS_ATTRIBUTE = enum.auto()  # k in the class, or tuple of classes, a; or MISSING.
    NAMESPACE = enum.auto()  # vars(a), without running any of a's code.
    LOOKUP = enum.auto()  # dict.get(a, b, MISSING)
    CONTENTS = enum.auto()  # What the cell a holds, or MISSING.
    ITEM = enum.auto()  # a[k]
    TUPLE = enum.auto()  # (a, b, ...)
    CALL = enum.auto()  # k(a, b, ...)
    RUN = enum.auto()  # The same for a segment, which checks its own inputs.
    # The rest are guards.
    IS = enum.auto()
    IS_NOT = enum.auto()
    HAS_TYPE = enum.auto()  # type(a) is b
    EQUALS = enum.auto()  # a == k, with the same types throughout and the same bits in floats.
    AT_MOST = enum.auto()  # The integer a, or the size of the array a, is at most k.


class Ending(enum.IntEnum):
    RETURNS = 0  # The last record is the function's result.
    DECLINES = 1  # Nothing was done, and the rest of the function runs as it was written.
    CONTINUES = 2  # The last record is the state of the frame at a break.


class Record(NamedTuple):
    kind: Kind
    operands: tuple[Slot, ...]
    constant: Any


_WORDS = {
    Kind.IS: "{0} is {1}",
    Kind.IS_NOT: "{0} is not {1}",
    Kind.HAS_TYPE: "type({0}) is {1}",
    Kind.EQUALS: "{0} == {constant}",
    Kind.AT_MOST: "{0} is no larger than {constant}",
}
_LONGEST_PATH = 200


def name_of(thing: object) -> str:
    """A few words for `thing`, found without running any of the user's code."""
    if isinstance(thing, CodeType):
        return f"<code of {thing.co_qualname}>"
    if type(thing).__module__ in ("builtins", "numpy") or isinstance(thing, type):
        name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
        return name if isinstance(name, str) else reprlib.repr(thing)
    return repr(thing) if isinstance(thing, Sentinel) else f"<{type(thing).__name__}>"


class Records:
    """A translation being written. Before the commit, equal records are one record."""

    def __init__(self) -> None:
        self.rows: list[Record] = []
        self.paths: list[str] = []  # How each slot was reached, as the user might write it.
        self._slots: dict[object, Slot] = {}

    def add(self, kind: Kind, *operands: Slot, constant: object = None, path: str = "") -> Slot:
        """A record that has no effect, and gives the same each time."""
        key = (kind, operands, constant if type(constant) in (str, int) else (id(constant),))
        slot = self._slots.get(key)
        if slot is None:
            slot = self._slots[key] = self.append(kind, *operands, constant=constant, path=path)
        return slot

    def append(self, kind: Kind, *operands: Slot, constant: object = None, path: str = "") -> Slot:
        self.rows.append(Record(kind, operands, constant))
        self.paths.append(path if len(path) <= _LONGEST_PATH else f"...{path[-_LONGEST_PATH:]}")
        return len(self.rows) - 1

    def truncate(self, count: int) -> None:
        del self.rows[count:], self.paths[count:]
        while self._slots and next(reversed(self._slots.values())) >= count:
            self._slots.popitem()

    def constant(self, value: object) -> Slot:
        return self.add(Kind.CONSTANT, constant=value, path=name_of(value))

    def reference(self, value: object) -> Slot:
        """As constant(), but without keeping `value` alive, if that can be helped."""
        is_builtin_type = isinstance(value, type) and value.__flags__ & IMMUTABLE_TYPE
        if is_builtin_type or type(value) is BuiltinFunctionType:
            return self.constant(value)
        try:
            return self.add(Kind.REFERENT, constant=weakref.ref(value), path=name_of(value))
        except TypeError:
            return self.constant(value)

    def attribute(self, slot: Slot, name: str) -> Slot:
        return self.add(Kind.ATTRIBUTE, slot, constant=name, path=f"{self.paths[slot]}.{name}")

    def item(self, slot: Slot, index: int) -> Slot:
        return self.add(Kind.ITEM, slot, constant=index, path=f"{self.paths[slot]}[{index}]")

    def call(self, function: Callable[..., object], *operands: Slot) -> Slot:
        path = f"{name_of(function)}({', '.join(self.paths[slot] for slot in operands)})"
        return self.add(Kind.CALL, *operands, constant=function, path=path)

    def guard_identity(self, slot: Slot, value: object) -> None:
        if not self._is_fixed(slot):
            self.add(Kind.IS, slot, self.reference(value))

    def guard_type(self, slot: Slot, kind: type) -> None:
        if not self._is_fixed(slot):
            self.add(Kind.HAS_TYPE, slot, self.reference(kind))

    def guard_equal(self, slot: Slot, value: object) -> None:
        if not self._is_fixed(slot):
            self.add(Kind.EQUALS, slot, constant=value)

    def guard_magnitude(self, slot: Slot, value: object) -> None:
        """That an array or an int is not much larger than `value`."""
        size = value.size if type(value) is np.ndarray else value
        if type(size) is int and size < 2**56:
            self.add(Kind.AT_MOST, slot, constant=max(8 * size, 256))

    def waive(self, start: Slot, kept: Iterable[Slot]) -> None:
        """Drop the guards from `start` on, but for those on the way to the `kept` slots."""
        needed = self._needed_by(kept)
        for key, slot in list(self._slots.items()):
            kind, operands, _ = self.rows[slot]
            if slot >= start and kind >= Kind.IS and operands[0] not in needed:
                self.rows[slot] = Record(Kind.CONSTANT, (), None)
                del self._slots[key]

    def _is_fixed(self, slot: Slot) -> bool:
        return self.rows[slot].kind is Kind.CONSTANT

    def is_from_frame(self, slot: Slot) -> bool:
        """Whether it was reached from an argument or a local, and not from a global or a class."""
        while self.rows[slot].operands:
            slot = self.rows[slot].operands[0]
        return self.rows[slot].kind is Kind.ARGUMENT

    def describe(self, slot: Slot) -> str:
        kind, operands, constant = self.rows[slot]
        if kind not in _WORDS:
            return self.paths[slot]
        return _WORDS[kind].format(*(self.paths[x] for x in operands), constant=name_of(constant))

    def guards(self) -> list[Slot]:
        return [slot for slot, row in enumerate(self.rows) if row.kind >= Kind.IS]

    def _needed_by(self, slots: Iterable[Slot]) -> set[Slot]:
        needed = set(slots)
        for slot in range(len(self.rows) - 1, -1, -1):
            if slot in needed:
                needed.update(self.rows[slot].operands)
        return needed

    def select(self, wanted: Iterable[Slot]) -> "Records":
        """Only the `wanted` records and those that they need, in the same order."""
        kept = Records()
        moved: dict[Slot, Slot] = {}
        for slot in sorted(self._needed_by(wanted)):
            kind, operands, constant = self.rows[slot]
            renumbered = (moved[operand] for operand in operands)
            moved[slot] = kept.append(kind, *renumbered, constant=constant, path=self.paths[slot])
        return kept

    def seal(self, commit: int, ending: Ending, exit: object) -> _core.Translation:
        """The translation whose first `commit` records may miss."""
        return _core.Translation(tuple(self.rows), commit, ending, exit, MISSING)
