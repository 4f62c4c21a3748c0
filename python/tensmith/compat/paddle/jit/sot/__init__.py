"""paddle.jit.sot: the Symbolic Opcode Translator's interface."""

from collections.abc import Callable
from typing import Any, TypeVar

from tensmith import jit
from tensmith.compat.paddle.jit.sot import opcode_translator, psdb, utils
from tensmith.compat.paddle.jit.sot.opcode_translator.executor.executor_cache import (
    OpcodeExecutorCache,
)
from tensmith.jit import policy

__all__ = ["opcode_translator", "psdb", "skip_function", "symbolic_translate", "utils"]

F = TypeVar("F", bound=Callable[..., Any])


def symbolic_translate(fn: F, **options: object) -> F:
    """`fn`, translated when it is called. Paddle's options are accepted, and have no effect."""
    return translate_in_place(jit.as_function(fn))  # type: ignore[no-any-return]


def translate_in_place(target: F) -> F:
    """The same, except that a Layer has its `forward` replaced."""
    return jit.decorate(target, OpcodeExecutorCache()) if jit.is_available() else target


def skip_function(function: F) -> F:
    """Never translate or inline it."""
    return policy.mark(function, policy.Mark.SKIP)
