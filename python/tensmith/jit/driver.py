"""Keeps translations, and takes a call from one to the next across its breaks.

A hit that returns, or that declines, is dealt with in C and never comes here.
"""

import inspect
import itertools
import os
import threading
from collections.abc import Callable, Collection
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from tensmith import _core
from tensmith.jit import native, policy
from tensmith.jit.by_code import ByCode
from tensmith.jit.errors import FallbackError, InnerError
from tensmith.jit.instructions import Entry
from tensmith.jit.records import MISSING, NULL, Kind, Records
from tensmith.jit.routine import Location, routines
from tensmith.jit.symbolic.context import History
from tensmith.jit.symbolic.interpreter import ASYNCHRONOUS
from tensmith.jit.translator import Exit, Then, Translator

State: TypeAlias = tuple[Any, ...]
Outcome: TypeAlias = tuple[_core.Translation | None, Any]

_run_first = _core.Translation.run_first
_lock = threading.RLock()  # Held while translating, which runs none of the user's code.


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Observer:
    """Is told what a call does. explain() has one."""

    def translated(self, exit: Exit, function: FunctionType, state: State) -> None:
        """From this state. The translation has not run yet."""

    def ran(self, exit: Exit) -> None:
        """A translation."""

    def fell_back(self, location: Location, reason: str) -> None:
        """Outside any translation."""

    def gave_up(self, location: Location) -> None:
        """Later calls like this one will run the original code."""


class Cache:
    """The translations of every function, under one kind of settings."""

    def __init__(
        self, settings: Callable[[], policy.Settings], observer: Observer | None = None
    ) -> None:
        self.settings, self.observer = settings, observer
        self.translate_count = 0
        self._drivers = ByCode(lambda code: Driver(self, code))

    def wrap(self, function: FunctionType) -> _core.Jitted:
        return _core.Jitted(function, self._locate)

    def _locate(self, function: FunctionType) -> tuple[object, ...]:
        code = function.__code__
        driver = self._drivers[code]
        return code, code.co_varnames, driver.entry.translations, driver

    def adopt(self, callee: Any, caller: CodeType) -> Any:
        """`callee`, changed so that its frame is translated, if it is worth looking into."""
        kind = type(callee)
        if kind is _core.Jitted:
            return self.wrap(callee._function)
        if kind is MethodType:
            return MethodType(self.adopt(callee.__func__, caller), callee.__self__)
        if kind is FunctionType:
            author = policy.author_of(callee.__code__, caller)
            is_followed = author in (policy.Author.USER, policy.Author.LAYERS)
            return self.wrap(callee) if is_followed else callee
        method = next((vars(x)["__call__"] for x in kind.__mro__ if "__call__" in vars(x)), None)
        is_python = type(method) is FunctionType or type(method) is _core.Jitted
        return MethodType(self.adopt(method, caller), callee) if is_python else callee

    def clear(self) -> None:
        with _lock:
            for driver in self._drivers.values():
                driver.clear()
            self.translate_count = 0


class _Point:
    """Where a function starts or resumes."""

    def __init__(self) -> None:
        self.translations: list[_core.Translation] = []  # C holds the entry's, so never replace it.
        self.history = History()
        self.attempts = 0


class Driver:
    """Runs the calls of one code object, to which it must hold no reference."""

    def __init__(self, cache: Cache, code: CodeType) -> None:
        self._cache = cache
        self._home = _blank.__code__.replace(co_filename=code.co_filename)
        self.entry = _Point()
        self._points = {0: self.entry}
        self._stretches: dict[object, CodeType] = {}
        self._is_thrifty = not cache.settings().as_paddle
        self._stand_ins: dict[int, tuple[_core.Translation, int]] = {}

    def clear(self) -> None:
        self.entry.translations.clear()
        self.entry.history, self.entry.attempts = History(), 0
        self._points, self._stand_ins = {0: self.entry}, {}

    def _adopt(self, callee: Any) -> Any:
        return self._cache.adopt(callee, self._home)

    def __call__(self, function: FunctionType, arguments: State, outcome: Outcome) -> Any:
        """Finish a call, given what its entry's translations did. Gives `self` to have the original
        function called, which is possible only while nothing has been done."""
        pc, state, observer = 0, arguments, self._cache.observer
        first: Exit | None = None
        balance = streak = loops_left = 0
        while True:
            translation, value = outcome
            if translation is None:
                translation, value = self._recover(function, pc, state, value)
            if translation is None:
                return self._run_original(function, pc, state)
            exit: Exit = translation.exit
            if observer:
                observer.ran(exit)
            if exit.then is Then.DECLINE:
                return self._run_original(function, pc, state, exit.translates_callees)
            first = first or exit
            profit = exit.gain - policy.BREAK_COST
            balance += policy.TOLERATED_LOSS if exit.is_required else profit
            if exit.then is Then.RETURN:
                break

            region = exit.region
            streak = min(0, streak + profit)
            if streak == 0:
                loops_left = 0
            elif streak < -policy.TOLERATED_LOSS and (loops := self._loops(function, exit.pc)):
                # If leaving one loop to CPython has not stopped the losses, leave the next too.
                region = loops[min(loops_left, len(loops) - 1)].body
                streak, loops_left = 0, loops_left + 1
                if observer and exit.location:
                    observer.fell_back(exit.location, "a cheap loop breaks on every turn")
            try:
                pc, value = self._step(function, exit, region, value)
            except Exception:
                self._forget_if_mistaken(pc, translation)
                raise
            if pc < 0:
                break
            state = value
            point = self._points.get(pc) or self._points.setdefault(pc, _Point())
            outcome = _run_first(point.translations, function, state)
        if self._is_thrifty and first.then is not Then.RETURN:
            self._review(first, function, arguments, balance)
        return value

    # ---- CPython's part --------------------------------------------------------------------------

    @staticmethod
    def _loops(function: FunctionType, pc: int) -> list[Any]:
        return routines[function.__code__].loops_around(pc)

    def _step(
        self, function: FunctionType, exit: Exit, region: Collection[int] | None, state: State
    ) -> tuple[int, Any]:
        """Where the frame resumes, and its state; or -1, and what it returned."""
        if region is exit.region and exit.then is Then.RESUME:
            return exit.pc, state
        if region is exit.region and exit.then is Then.BRANCH:
            try:
                truth = bool(state[-1])
            except Exception:
                pass  # CPython raises it again, at the user's line and under the user's handlers.
            else:
                step = routines[function.__code__].steps[exit.pc]
                is_taken = truth is step.operations[0][1]
                return step.target if is_taken and step.target else exit.pc + 1, state[:-1]
        if (code := exit.stretches.get(region)) is None:
            code = exit.stretches[region] = self._stretch(function, exit.pc, state, region)
        value = _call_stretch(code, function, state)
        if type(value) is tuple and value and type(value[-1]) is native.Stop:
            return value[-1].pc, value[:-1]
        return -1, value

    def _stretch(
        self,
        function: FunctionType,
        pc: int,
        state: State,
        region: Collection[int] | None,
        translates_callees: bool = False,
    ) -> CodeType:
        operands = state[len(routines[function.__code__].variables) :]
        stack = tuple(Entry.NULL if x is NULL else Entry.OBJECT for x in operands)
        stretch = native.Stretch(pc, stack, region, self._adopt if translates_callees else None)
        if stretch not in self._stretches:
            self._stretches[stretch] = native.assemble(function.__code__, stretch)
        return self._stretches[stretch]

    def _run_original(
        self, function: FunctionType, pc: int, state: State, translates_callees: bool = False
    ) -> Any:
        if pc == 0 and not translates_callees:
            return self
        state += (MISSING,) * (len(routines[function.__code__].variables) - len(state))
        code = self._stretch(function, pc, state, None, translates_callees)
        return _call_stretch(code, function, state)

    # ---- Misses ----------------------------------------------------------------------------------

    def _recover(self, function: FunctionType, pc: int, state: State, failure: Any) -> Outcome:
        """After a miss, translate and run. No translation means that the original code must run."""
        point = self._points.setdefault(pc, _Point())
        if failure is None and (translation := self._translate(function, pc, state, point)):
            hit, failure = _run_first([translation], function, state)
            if hit:
                return hit, failure
            if failure is None:
                why = explain_miss(translation, function, state)
                failure = InnerError(f"a new translation does not apply: {why}")
        if isinstance(failure, Exception) and not isinstance(failure, NotImplementedError):
            self._fault(function, pc, failure)
        elif failure is not None and self._cache.observer:
            location = routines[function.__code__].location(pc)
            self._cache.observer.fell_back(location, "the graph cannot run on these values")
        return None, None

    def _fault(self, function: FunctionType, pc: int, error: Exception) -> None:
        location = routines[function.__code__].location(pc)
        reason = f"tensmith failed with {type(error).__name__}: {error}"
        if self._cache.settings().strict:
            raise InnerError(f"{location}: {reason}") from error
        if self._cache.observer:
            self._cache.observer.fell_back(location, reason)

    def _translate(
        self, function: FunctionType, pc: int, state: State, point: _Point
    ) -> _core.Translation | None:
        if point.attempts > policy.MOST_TRANSLATIONS:
            return None
        known = list(point.translations)
        with _lock:
            # Another thread may have been translating the very same thing.
            for other in point.translations:
                if other not in known and _passes_guards(other, function, state):
                    return other
            settings, code = self._cache.settings(), function.__code__
            if settings.log:
                for other in known:
                    settings.log(
                        f"{other.exit.start}: missed {explain_miss(other, function, state)}"
                    )
            point.attempts += 1
            if reason := _obstacle(code, point):
                exit = _unconditional(
                    Location(code.co_filename, code.co_firstlineno, code.co_qualname), reason
                )
                point.attempts = policy.MOST_TRANSLATIONS + 1
            else:
                is_counted = policy.author_of(code, code) is not policy.Author.LAYERS
                self._cache.translate_count += is_counted
                exit = self._interpret(function, pc, state, point, settings)
            if settings.log and exit.reason:
                settings.log(f"{exit.location}: {exit.reason}")
            if self._cache.observer:
                self._cache.observer.translated(exit, function, state)
            translation = exit.seal()
            point.translations.append(translation)
            return translation

    def _interpret(
        self,
        function: FunctionType,
        pc: int,
        state: State,
        point: _Point,
        settings: policy.Settings,
    ) -> Exit:
        try:
            exit = Translator(function, pc, settings, point.history, self._adopt).translate(state)
        except InnerError:
            raise
        except Exception as error:
            start = routines[function.__code__].location(pc)
            reason = f"tensmith failed with {type(error).__name__}: {error}"
            if settings.strict and not isinstance(error, RecursionError):
                raise InnerError(f"{start}: {reason}") from error
            exit = _guarded_by_types(start, reason, state)
        if exit.then is Then.DECLINE and exit.is_fallback:
            message = f"{exit.start.function} falls back at {exit.location}: {exit.reason}"
            if policy.Mark.NO_FALLBACK in policy.marks[function.__code__]:
                raise InnerError(message)
            if settings.strict:
                point.attempts -= 1
                raise FallbackError(message)
            exit.translates_callees &= settings.as_paddle
        return exit

    def _forget_if_mistaken(self, pc: int, translation: _core.Translation) -> None:
        """A break at a call that then raised says nothing of calls with valid shapes."""
        point = self._points.get(pc)
        with _lock:
            if not translation.exit.was_declined or not point:
                return
            if point.attempts < policy.MOST_TRANSLATIONS // 2 and translation in point.translations:
                point.translations.remove(translation)

    # ---- Functions that capture too little -------------------------------------------------------

    def _review(self, first: Exit, function: FunctionType, arguments: State, balance: int) -> None:
        """If the breaks cost more than the graphs saved, have similar calls run the original code.

        Another path through the function may be worth more, so that holds only for so many calls.
        """
        if balance >= 0 and not self._stand_ins:
            return
        with _lock:
            previous, calls = self._stand_ins.pop(id(first), (None, 128))
            if previous in self.entry.translations:
                self.entry.translations.remove(previous)
            if balance < 0 and (guards := _similar_calls(first, function, arguments, 2 * calls)):
                exit = Exit(Then.DECLINE, first.start, guards, len(guards.rows))
                self._stand_ins[id(first)] = exit.seal(), 2 * calls
                self.entry.translations.insert(0, self._stand_ins[id(first)][0])
                if self._cache.observer:
                    self._cache.observer.gave_up(first.start)


def _blank() -> None:
    """Lends its code, to carry the name of a file."""


def _call_stretch(code: CodeType, function: FunctionType, state: State) -> Any:
    return FunctionType(code, function.__globals__, None, None, function.__closure__)(*state)


def _obstacle(code: CodeType, point: _Point) -> str | None:
    if code.co_flags & (ASYNCHRONOUS | inspect.CO_GENERATOR):
        return "a generator or coroutine is compiled only where a compiled function consumes it"
    if policy.Mark.SKIP in policy.marks[code]:
        return "the function is marked to be skipped"
    if set(code.co_varnames) & set(code.co_freevars):
        return "a comprehension's variable has the name of a free variable"
    if point.attempts > policy.MOST_TRANSLATIONS:
        return f"it has been translated {policy.MOST_TRANSLATIONS} times already"
    return None


def _unconditional(start: Location, reason: str) -> Exit:
    return _guarded_by_types(start, reason, ())


def _guarded_by_types(start: Location, reason: str, state: State) -> Exit:
    guards = Records()
    for index, value in enumerate(state):
        slot = guards.add(Kind.ARGUMENT, constant=index, path=f"<variable {index}>")
        guards.guard_type(slot, type(value))
    guards.append(Kind.CONSTANT)
    exit = Exit(Then.DECLINE, start, guards, len(guards.rows), reason=reason, location=start)
    exit.is_fallback = True
    return exit


def _similar_calls(first: Exit, function: FunctionType, arguments: State, calls: int) -> Records:
    """Guards that hold, `calls` times, for arguments of these types that are not much larger."""
    guards = Records()
    for index, value in enumerate(arguments):
        slot = guards.add(Kind.ARGUMENT, constant=index, path=function.__code__.co_varnames[index])
        guards.guard_type(slot, type(value))
        if type(value) is bool:
            guards.guard_identity(slot, value)
        elif type(value) is int or type(value) is np.ndarray:
            size = value if type(value) is int else value.size
            if size < 2**56:
                guards.add(Kind.AT_MOST, slot, constant=max(4 * size, 256))
    guards.call(next, guards.constant(itertools.repeat(None, min(calls, 2**30))))
    return guards


def _passes_guards(translation: _core.Translation, function: FunctionType, state: State) -> bool:
    exit: Exit = translation.exit
    if translation.first_failure(function, state) < exit.commit - (exit.segment is not None):
        return False
    return exit.segment is None or exit.segment.matches(*inputs_of(exit, function, state))


def inputs_of(exit: Exit, function: FunctionType, state: State) -> State:
    """What a translation whose guards hold gives to its segment."""
    guards = exit.records.select(range(exit.commit - 1))
    guards.append(Kind.TUPLE, *exit.records.rows[exit.commit - 1].operands)
    probe = Exit(Then.RETURN, exit.start, guards, len(guards.rows)).seal()
    inputs: State = _run_first([probe], function, state)[1]
    return inputs


def explain_miss(translation: _core.Translation, function: FunctionType, state: State) -> str:
    exit: Exit = translation.exit
    failed = translation.first_failure(function, state)
    if exit.segment is not None and failed == exit.commit - 1:
        return str(exit.segment.mismatch(*inputs_of(exit, function, state)))
    return exit.records.describe(min(failed, exit.commit - 1))
