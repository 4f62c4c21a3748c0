"""Plays recorded steps."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from tensmith.jit.trace import dispatch, loops
from tensmith.jit.trace.program import (
    Call,
    Proxy,
    Repeat,
    Step,
    is_same_constant,
    leaves,
    map_nest,
    proxies_read,
)
from tensmith.jit.trace.state import Decline, Mismatch

Values: TypeAlias = dict[Proxy, object]


def look_up(nest: object, values: Values) -> Any:
    return map_nest(lambda leaf: values[leaf] if isinstance(leaf, Proxy) else leaf, nest)


def evaluate(step: Step, values: Values) -> Any:
    """The nest of values and constants that the step gives now."""
    if isinstance(step, Call):
        arguments, keywords = look_up((step.arguments, step.keywords), values)
        return dispatch.call(step.function, arguments, keywords, step.grad_mode)
    read = {*proxies_read(step.steps), *leaves(step.following)}
    carried = [state in read for state in step.states]
    bounds, initial = look_up((step.bounds, step.initial), values)
    return loops.run(bounds, initial, carried, partial(_turn, step, values))


def replay(steps: Sequence[Step], values: Values) -> None:
    """Evaluate steps that have their results. Raises Mismatch if an answer differs."""
    for step in steps:
        result = evaluate(step, values)
        recorded, found = leaves(step.result), leaves(result)
        is_same = len(recorded) == len(found)
        for old, new in zip(recorded, found, strict=False):
            if isinstance(old, Proxy):
                values[old] = new
            else:
                is_same = is_same and is_same_constant(old, new)
        if not is_same:
            name = dispatch.name_of(step.function) if isinstance(step, Call) else "a loop"
            raise Mismatch(f"{name} gave {step.result!r}, and now gives {result!r}")


def _turn(step: Repeat, values: Values, index: object, states: Sequence[object]) -> list[object]:
    values[step.index] = index
    values.update(zip(step.states, states, strict=True))
    try:
        replay(step.steps, values)
    except Mismatch as mismatch:
        raise Decline(f"the turns of the loop differ: {mismatch}") from None
    return list(look_up(step.following, values))
