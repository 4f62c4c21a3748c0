"""Choices that do not affect results: whose code is translated, how far, and whether it pays."""

import enum
import functools
import os
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple, TypeVar

from tensmith.jit.by_code import ByCode

F = TypeVar("F")

MOST_TRANSLATIONS = 20  # For each point at which a function starts or resumes.

# Estimates, in nanoseconds.
BREAK_COST = 2500  # Leaving a translation, running one step in CPython, and entering the next.
TOLERATED_LOSS = 32 * BREAK_COST  # In a row, before a loop is left to CPython.
_SAVED_PER_OPERATION = 500
_ELEMENTS_PER_SAVED_NANOSECOND = 4


class Limits(NamedTuple):
    short_loop: int  # A range of no more turns is unrolled without further thought.
    unrolled_operations: int  # One loop may be unrolled into this many array operations ...
    idle_steps: int  # ... and this many steps may go by with none.
    items: int  # The longest list, tuple or dict whose items are all read.


# A first call must be quick.
QUICK = Limits(short_loop=4, unrolled_operations=128, idle_steps=1500, items=256)
PATIENT = Limits(short_loop=64, unrolled_operations=4096, idle_steps=50_000, items=4096)
DEEPEST_CALL = 32


class Settings(NamedTuple):
    """Read afresh for each translation. None of them is guarded."""

    strict: bool = False
    # Translate where and as often as Paddle's SOT does, whether or not that pays.
    as_paddle: bool = False
    fewest_operations: int = 0
    sizes_may_vary: bool = True
    device: str = "cpu"
    log: Callable[[str], None] | None = None  # Told of each miss and each break.

    def note(self, location: object, message: str) -> None:
        if self.log:
            self.log(f"{location}: {message}")


def gain(operations: int, elements: int) -> int:
    """About how many nanoseconds a graph saves. NumPy is quick enough at scalars."""
    if elements <= operations:
        return 0
    return operations * _SAVED_PER_OPERATION + elements // _ELEMENTS_PER_SAVED_NANOSECOND


class Mark(enum.Enum):
    SKIP = enum.auto()
    NO_BREAK = enum.auto()
    NO_FALLBACK = enum.auto()


marks: ByCode[set[Mark]] = ByCode(lambda _: set())


def mark(function: F, label: Mark) -> F:
    """Gives `function` back. What has no code of its own is never translated anyway."""
    if code := getattr(function, "__code__", None):
        marks[code].add(label)
    return function


class Author(enum.Enum):
    USER = enum.auto()
    HELPER = enum.auto()  # Inlined where that works, and otherwise left alone.
    LAYERS = enum.auto()  # Leads to the user's code, so it is followed even after a break.
    LIBRARY = enum.auto()  # Never looked into.


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LAYER_CALLS = ("__call__", "_call_with_hooks", "forward")
_NUMERIC = ("numpy", "scipy")
_STANDARD_HELPERS = ("contextlib", "functools", "operator", "typing", "_collections_abc")


@functools.lru_cache(maxsize=1024)
def _distribution(file: str) -> str | None:
    """The installed package that a file belongs to."""
    for folder in ("site-packages", "dist-packages"):
        if (marker := f"{os.sep}{folder}{os.sep}") in file:
            return file.rpartition(marker)[2].partition(os.sep)[0]
    return None


def author_of(code: CodeType, home: str) -> Author:
    """`home` is the file of what is being translated, so its package counts as the user's."""
    file = code.co_filename
    if Mark.SKIP in marks[code]:
        return Author.LIBRARY
    if file.startswith(_PACKAGE):
        is_layer = file.startswith(f"{_PACKAGE}nn{os.sep}") and code.co_name in _LAYER_CALLS
        return Author.LAYERS if is_layer else Author.HELPER
    if distribution := _distribution(file):
        # What a wrapper such as grad() or no_grad() leads to is the user's, wherever it lives.
        is_wrapped = home.startswith(_PACKAGE) or (
            home.startswith(_STANDARD_LIBRARY) and not _distribution(home)
        )
        is_own = distribution == _distribution(home) or (
            is_wrapped and distribution not in _NUMERIC
        )
        return Author.USER if is_own else Author.LIBRARY
    if file.startswith((_STANDARD_LIBRARY, "<frozen ")):
        module = file.removeprefix(_STANDARD_LIBRARY).removeprefix("<frozen ")
        return Author.HELPER if module.startswith(_STANDARD_HELPERS) else Author.LIBRARY
    return Author.USER
