"""Takes a call from one translation to the next, across its breaks.

A hit that returns, or that declines, is dealt with in C and never comes here. The driver is a
generator, which yields each call of the user's code for extension/jitted.c to make. So no frame of
ours is ever between two of the user's, in a traceback or for a warning's `stacklevel`.
"""

from collections.abc import Generator
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from tensmith import _core
from tensmith.jit import native, policy
from tensmith.jit.exits import Exit, Region, State, Then
from tensmith.jit.records import MISSING
from tensmith.jit.routine import routines
from tensmith.jit.store import Outcome, Store

# A function and its arguments; or None, for the original function with the original arguments.
Request: TypeAlias = tuple[FunctionType, State] | None


class Driver:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._observer = store.cache.observer
        self._is_thrifty = not store.cache.settings().as_paddle

    def finish(
        self, function: FunctionType, arguments: State, outcome: Outcome
    ) -> Generator[Request, Any, Any]:
        """The rest of a call, given what the translations of its entry did."""
        store, observer = self.store, self._observer
        pc, state = 0, arguments
        first: Exit | None = None
        balance = streak = loops_left = 0
        while True:
            translation, value = outcome
            if translation is None:
                translation, value = store.recover(function, pc, state, value)
            if translation is None:
                return (yield self._rest(function, pc, state))
            exit: Exit = translation.exit
            if observer:
                observer.ran(exit)
            if exit.then is Then.DECLINE:
                value = yield self._rest(function, pc, state, exit.translates_callees)
                break
            first = first or exit
            profit = policy.TOLERATED_LOSS if exit.is_required else exit.gain - policy.BREAK_COST
            balance += profit
            if exit.then is Then.RETURN:
                break

            region, streak = exit.region, min(0, streak + profit)
            if streak == 0:
                loops_left = 0
            elif streak < -policy.TOLERATED_LOSS and (
                loop := self._loop(function, exit, loops_left)
            ):
                region, streak, loops_left = loop, 0, loops_left + 1
            if region is exit.region and (following := _skip(function, exit, value)):
                pc, state = following
            else:
                state, outcome = (), (None, None)  # What the frame has let go of must be freed now.
                try:
                    value = yield _step(function, exit, region, value)
                except GeneratorExit:  # The user's code has raised.
                    if exit.was_declined:
                        store.withdraw(pc, translation)
                    raise
                if not (type(value) is tuple and value and type(value[-1]) is native.Stop):
                    break
                pc, state = value[-1].pc, value[:-1]
            outcome = _core.Translation.run_first(store.point(pc).translations, function, state)
        if self._is_thrifty and first and first.then is not Then.RETURN:
            store.review(first, arguments, has_paid=balance >= 0)
        return value

    def _loop(self, function: FunctionType, exit: Exit, already_left: int) -> Region | None:
        """The loop to leave to CPython: the innermost, or the next if that did not help."""
        routine = routines[function.__code__]
        if not (loops := routine.loops_around(exit.pc)):
            return None
        loop = loops[min(already_left, len(loops) - 1)]
        if self._observer:
            reason = "this loop breaks the graph on every turn, and does too little array work"
            self._observer.fell_back(routine.location(loop.header), reason)
        return loop.body

    def _rest(
        self, function: FunctionType, pc: int, state: State, translates_callees: bool = False
    ) -> Request:
        if pc == 0 and not translates_callees:
            return None
        count = len(routines[function.__code__].variables)
        on_callee = self.store.adopt if translates_callees else None
        stretch = native.Stretch(pc, native.stack_of(state[count:]), None, on_callee)
        code = native.assemble(function.__code__, stretch)
        return _like(function, code), state + (MISSING,) * (count - len(state))


def _like(function: FunctionType, code: CodeType) -> FunctionType:
    return FunctionType(code, function.__globals__, None, None, function.__closure__)


def _step(function: FunctionType, exit: Exit, region: Region, state: State) -> Request:
    code = exit.stretch if region is exit.region else None
    if code is None:
        stack = native.stack_of(state[len(routines[function.__code__].variables) :])
        code = native.assemble(function.__code__, native.Stretch(exit.pc, stack, region))
    return _like(function, code), state


def _skip(function: FunctionType, exit: Exit, state: State) -> tuple[int, State] | None:
    """Where the frame resumes, if that can be told without CPython's running any of it."""
    if exit.then is Then.RESUME:
        return exit.pc, state
    if exit.then is not Then.BRANCH:
        return None
    try:
        truth = bool(state[-1])
    except Exception:
        return None  # CPython raises it again, at the user's line and under the user's handlers.
    step = routines[function.__code__].steps[exit.pc]
    is_taken = truth is step.operations[0][1]
    return step.target if is_taken and step.target else exit.pc + 1, state[:-1]
