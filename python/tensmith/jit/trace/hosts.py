"""Numbers that are known before the plan runs. Python itself computes with them, on every call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith._convert import DType
from tensmith.jit.trace import graph
from tensmith.jit.trace.graph import Node
from tensmith.jit.trace.state import Decline, Register, current
from tensmith.jit.trace.values import Host, Value


def is_plain_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return type(value) is value.dtype.type and value.dtype.char in graph.TYPE_CODES
    return type(value) in (bool, int, float)


def operand(value: object) -> object:
    """What a register's call is given for `value`."""
    return (value.register or value.value) if isinstance(value, Host) else value


def compute(function: Callable[..., Any], *arguments: object) -> Any:
    """The result of a pure function of hosts and constants."""
    state, operands = current(), tuple(map(operand, arguments))
    try:
        value = function(*(x.value if isinstance(x, Host) else x for x in arguments))
    except Exception:
        state.is_repeatable = False
        raise
    if not any(isinstance(x, Host) for x in arguments):
        return value
    if not is_plain_number(value):
        state.is_repeatable = False
        raise Decline(f"the result is a {type(value).__name__}")
    if not any(isinstance(x, Register) for x in operands):
        return Host(value)
    state.prologue.append(Register(function, operands, expected_type=type(value)))
    return Host(value, state.prologue[-1])


def pin(value: object) -> Any:
    """The constant that `value` is. What follows holds only for inputs that give the same."""
    if not isinstance(value, Value):
        return value
    if not isinstance(value, Host):
        raise Decline("the value is not known until the arrays have been computed")
    if value.register is not None:
        if isinstance(value.value, float | np.floating):  # == would confuse the two zeros.
            current().prologue.append(Register(repr, (value.register,), expected=repr(value.value)))
        else:
            current().prologue.append(Register(None, (value.register,), expected=value.value))
    return value.value


def decide(function: Callable[..., Any], *arguments: object) -> Any:
    return pin(compute(function, *arguments))


def feed(host: Host, dtype: DType) -> Node:
    """The number as an input of the plan. If it does not fit `dtype`, the original code runs."""
    if host.register is None and type(host.value) is int and host.value in current().extents:
        np.array(host.value, dtype)  # Raises unless it fits.
        return graph.cast(graph.scalar_extent(host.value), dtype)
    return graph.emit("input", (), dtype, (), host.register or Register(None, (host.value,)))
