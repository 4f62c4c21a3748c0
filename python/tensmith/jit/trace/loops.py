"""Turns a loop whose body was recorded once into a Loop node.

A body may rebind variables, swap buffers, or turn a Python float into NumPy's. So its turns are
played until the variables' *signature* comes round again: their types, and which memory each is a
view of. The turns before that cycle are written out, the cycle is the node's body, and the turns
that are left over follow it. No aliasing is assumed, so none can be got wrong.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

import numpy as np

from tensmith.jit.trace import graph, hosts, numbers
from tensmith.jit.trace.conversion import is_number
from tensmith.jit.trace.graph import INT64, Body, Node
from tensmith.jit.trace.state import Check, Decline, current
from tensmith.jit.trace.values import Array, TensorValue, Value, unwrapped

Turn: TypeAlias = Callable[[Array, list[object]], list[object]]

_MOST_TURNS_TRIED: Final = 5
_LARGE: Final = 4096  # Elements of a state whose copy costs more than a second turn in the body.


def _lift(value: object) -> object:
    """A number becomes a scalar of its own in the plan, whose value no rule can rely on."""
    if not is_number(value):
        return value
    lifted = numbers.lift(value)
    return Array(lifted.read(), kind=lifted.kind)


def _index(start: object, step: object, turn: Node) -> Array:
    first, stride = numbers.lift(start).read(), numbers.lift(step).read()
    return numbers.number(turn * stride + first)


def first_turn(bounds: Sequence[object], initial: Sequence[object]) -> tuple[Array, list[object]]:
    """The index and the variables with which the body is recorded."""
    try:
        start, _, step = map(numbers.to_index, bounds)
        return _index(start, step, graph.constant(0, INT64)), list(map(_lift, initial))
    except (TypeError, ValueError, OverflowError) as error:
        raise Decline(f"a loop's bound or variable: {error}") from error


def _turn_count(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


def _count_turns(start: object, stop: object, step: int) -> Any:
    if not isinstance(start, Array) and not isinstance(stop, Array):
        count = hosts.compute(_turn_count, start, stop, step)
        if hosts.decide(operator.gt, count, numbers.MOST_TURNS):
            raise Decline("the loop is too long")
        return count
    distance = numbers.lift(stop).read() - numbers.lift(start).read()
    distance = (distance if step > 0 else -distance) + (abs(step) - 1)
    return numbers.number(graph.apply("Max", distance / abs(step), 0))


class _Loop:
    def __init__(
        self, start: object, step: int, carried: Sequence[bool], turn: Turn, may_double: bool
    ) -> None:
        self.start, self.step, self.carried, self.turn = start, step, carried, turn
        self.may_double = may_double
        self.birth = graph.next_serial()  # Roots after it were made by the loop.

    def play(self, number: Node, states: list[object]) -> list[object]:
        return list(map(_lift, self.turn(_index(self.start, self.step, number), states)))

    def describe(self, states: Sequence[object]) -> tuple[list[object], list[Array]]:
        """The signature, and the roots that the loop made, in the order that it numbers them."""
        signature: list[object] = []
        made: list[Array] = []
        for value in (x for x, is_carried in zip(states, self.carried, strict=True) if is_carried):
            array = unwrapped(value)
            if not isinstance(array, Array):
                if isinstance(value, Value):
                    raise Decline("an array that a mask selects is carried to the next turn")
                signature.append((type(value), value))
                continue
            root: Any = array.root
            if root.serial > self.birth:
                made += [root] * (root not in made)
                root = made.index(root), root.dtype, root.shape, root.strides
            extra = value.stop_gradient if isinstance(value, TensorValue) else None
            signature.append((root, array.kind, array.lenses, array.is_writeable, extra))
        return signature, made

    def roll(self, first: int, states: list[object], trips: Callable[[int], Node]) -> int | None:
        """Add the node, for the turns from `first` on, and update the states' roots. `trips` is
        told how many turns the body has. Gives None; or, having changed nothing, how many turns to
        write out first."""
        state = current()
        before, body = state.snapshot(), Body(len(state.loops) + 1)
        marks = len(state.requirements), len(state.checks)
        signature, slots = self.describe(states)
        entries = [root.contents() for root in slots]
        state.loops.append(body)
        for root, entry in zip(slots, entries, strict=True):
            state.store(root, body.add_state(entry, root), body.depth)
        iteration = Node("parameter", (), INT64, (), (body, None))
        period = Node("constant", (), INT64, (), np.array(_MOST_TURNS_TRIED, INT64))  # Set below.
        seen = [signature]
        while True:
            number = Node("Mul", (iteration, period), INT64, ()) + (first + len(seen) - 1)
            states = self.play(number, states)
            signature, exits = self.describe(states)
            if signature == seen[0] and (len(seen) > 1 or not self._should_double(body)):
                break
            if signature in seen[1:] or len(seen) == _MOST_TURNS_TRIED:
                state.restore(before)
                if signature not in seen:
                    raise Decline(
                        "the loop's variables never come back to the same types and shapes"
                    )
                return seen.index(signature)
            seen.append(signature)
        period.payload = np.array(len(seen), INT64)
        body.results = {i: root.contents() for i, root in enumerate(exits)}
        self._close(body, graph.collect_checks(*marks), lambda: trips(len(seen)))
        return None

    def _should_double(self, body: Body) -> bool:
        """A stencil cannot overwrite the state that it reads, and would be copied back. Two turns
        go from the state to a temporary, and from there back to the state."""
        large = (root for root in body.owners if root.size >= _LARGE)
        return self.may_double and any(
            root.serial > self.birth or root.node.operator == "ai.tensmith:PutSlice"
            for root in large
        )

    def _close(self, body: Body, checks: list[Check], trips: Callable[[], Node]) -> None:
        state = current()
        for position, root in enumerate(body.owners):
            parameter = body.parameters[position]
            if body.results.setdefault(position, root.node) is parameter:  # It is only read.
                parameter.operator, parameter.inputs = "Identity", (body.initial[position],)
                parameter.payload, parameter.varies = None, body.initial[position].varies
                del body.results[position]
        owned = list(enumerate(body.owners))
        for check in checks:
            total = body.add_state(graph.constant(0, INT64))
            body.results[len(body.initial) - 1] = total + check.witness
        state.loops.pop()
        loop = Node("loop", (trips(),), INT64, (), body)

        def outcome(position: int) -> Node:
            first = body.initial[position]
            is_changed = position in body.results
            return (
                Node("result", (loop,), first.dtype, first.shape, position) if is_changed else first
            )

        for position, root in owned:
            state.store(root, outcome(position), body.depth - 1)
        for position, check in enumerate(checks, len(owned)):
            state.checks.append(Check(outcome(position), check.indices))


def run(
    bounds: Sequence[object], initial: Sequence[object], carried: Sequence[bool], turn: Turn
) -> list[object]:
    """The variables after the loop. Those that are not `carried` are never read by the body, so
    they are no states: the last turn is written out to give them."""
    start, stop, stride = map(numbers.to_index, bounds)
    step = hosts.pin(stride)
    if not step:
        raise Decline("the step is 0")
    count = _count_turns(start, stop, step)
    is_known = not isinstance(count, Array)
    loop = _Loop(start, step, carried, turn, may_double=is_known and not current().loops)
    states = list(map(_lift, initial))
    written, last = 0, int(not all(carried))
    left = last

    def trips(period: int) -> Node:
        nonlocal left
        if not is_known:
            if period > 1 or written or last:
                raise Decline("the count of turns is not known, and they are not all alike")
            return numbers.lift(count).read()
        rest = hosts.compute(operator.sub, count, written + last)
        left += hosts.decide(operator.mod, rest, period) if period > 1 else 0
        return numbers.lift(hosts.compute(operator.floordiv, rest, period)).read()

    def is_exhausted() -> bool:
        return is_known and hosts.decide(operator.le, count, written + last)

    while not is_exhausted() and (more := loop.roll(written, states, trips)) is not None:
        if written + more > 2 * _MOST_TURNS_TRIED:
            raise Decline("the loop's variables do not settle")
        for _ in range(more):
            if not is_exhausted():
                states = loop.play(graph.constant(written, INT64), states)
                written += 1
    if is_exhausted():
        left = hosts.pin(count) - written
    for back in range(left, 0, -1):
        states = loop.play(numbers.lift(count).read() - back, states)
    if any(state is None for state in states):
        raise Decline("the loop has no turns, so a variable stays unbound")
    return states
