"""Probes for the translator. These are their eager forms; _translated_psdb.py has the others."""

import builtins
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tensmith.jit import policy

__all__ = [
    "assert_true",
    "breakgraph",
    "breakpoint",
    "check_no_breakgraph",
    "check_no_fallback",
    "fallback",
    "in_sot",
    "print",
]

F = TypeVar("F", bound=Callable[..., Any])


def check_no_breakgraph(fn: F) -> F:
    """Translating `fn` raises InnerError if a call or an operator breaks the graph."""
    return policy.mark(fn, policy.Mark.NO_BREAK)


def check_no_fallback(fn: F) -> F:
    """Translating `fn` raises InnerError if it falls back, in strict mode or not."""
    return policy.mark(fn, policy.Mark.NO_FALLBACK)


def breakgraph() -> None:
    """Breaks the graph."""


def fallback(recursive: bool = False) -> None:
    """Makes the frame fall back; with `recursive`, what it calls is not translated either."""


def in_sot() -> bool:
    """Whether this call is being translated."""
    return False


def assert_true(input: object) -> None:
    """When translated, raises InnerError unless `input` is a true constant."""
    assert input


def print(*args: object, **kwargs: Any) -> None:
    """When translated, prints once the graph has run, and does not break it."""
    builtins.print("[Dygraph]", *args, **kwargs)


def breakpoint() -> None:
    """Enters the debugger in the caller's frame. When translated, it is a break."""
    import pdb

    pdb.Pdb().set_trace(sys._getframe(1))
