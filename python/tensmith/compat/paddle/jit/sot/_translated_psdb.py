"""What psdb's functions do while a frame is translated."""

from typing import Any

from tensmith.compat.paddle.jit.sot import psdb
from tensmith.jit.errors import InnerError
from tensmith.jit.symbolic.context import Break, Context, Fallback, handles
from tensmith.jit.symbolic.operators import truth
from tensmith.jit.symbolic.values import NONE, Constant, Tuple, Value


@handles(psdb.breakgraph, psdb.breakpoint)
def _break(context: Context) -> Value:
    raise Break("psdb asks for a break")


@handles(psdb.fallback)
def _fall_back(context: Context, recursive: Value = NONE) -> Value:
    raise Fallback("psdb asks for a fallback", translates_callee=not truth(context, recursive))


@handles(psdb.in_sot)
def _in_sot(context: Context) -> Value:
    return Constant(True)


@handles(psdb.assert_true)
def _assert_true(context: Context, input: Value) -> Value:
    if not isinstance(input, Constant) or not truth(context, input):
        place = context.frame.routine.location(context.frame.pc - 1)
        raise InnerError(f"{place}: psdb.assert_true() is not given a true constant")
    return NONE


@handles(psdb.print)
def _print(context: Context, /, *arguments: Value, **keywords: Value) -> Value:
    context.defer(_print_later, Tuple(arguments), context.new_dict(keywords))
    return NONE


def _print_later(arguments: tuple[object, ...], keywords: dict[str, Any]) -> None:
    print("[SOT]", *arguments, **keywords)
