"""The translations of one code object: makes them on a miss, caps them, and withdraws them."""

import functools
import inspect
import itertools
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias

from tensmith import _core
from tensmith._lock import Lock
from tensmith.device import check_device
from tensmith.errors import Error
from tensmith.jit import policy
from tensmith.jit.errors import FallbackError, InnerError
from tensmith.jit.exits import Exit, State, Then, applies, describe_miss
from tensmith.jit.records import Kind, Records
from tensmith.jit.routine import Location, routines
from tensmith.jit.symbolic.context import History
from tensmith.jit.symbolic.interpreter import ASYNCHRONOUS
from tensmith.jit.translator import Translator

if TYPE_CHECKING:
    from tensmith.jit.cache import Cache

# The translation that ran and its value; or None, and the exception if a segment could not run.
Outcome: TypeAlias = tuple[_core.Translation | None, Any]

lock = Lock()  # Held while translating, which runs none of the user's code.
_FIRST_LEASE = 256


class Point:
    """Where a function starts or resumes."""

    def __init__(self) -> None:
        self.translations: list[_core.Translation] = []  # C holds the entry's, so never replace it.
        self.history = History()
        self.attempts = 0


class Store:
    """It must hold no reference to the code object."""

    def __init__(self, cache: "Cache", file: str) -> None:
        self.cache = cache
        self.adopt = functools.partial(cache.adopt, file)
        self.entry = Point()
        self.points = {0: self.entry}
        self._stand_ins: dict[Exit, tuple[_core.Translation, int]] = {}

    def clear(self) -> None:
        self.entry.translations.clear()
        self.entry.history, self.entry.attempts = History(), 0
        self.points, self._stand_ins = {0: self.entry}, {}

    def point(self, pc: int) -> Point:
        return self.points.get(pc) or self.points.setdefault(pc, Point())

    def recover(self, function: FunctionType, pc: int, state: State, failure: Any) -> Outcome:
        """After a miss, translate and run. No translation means that the original code must run."""
        device = self.cache.settings().device
        check_device(device)
        if failure is None and (translation := self._translate(function, pc, state)):
            hit, failure = _core.Translation.run_first([translation], function, state)
            if hit:
                return hit, failure
            if failure is None:  # Another thread may have changed what it read.
                why = describe_miss(translation, function, state)
                failure = RuntimeError(f"a new translation does not apply: {why}")
        if device != "cpu" and isinstance(failure, Error):
            raise failure  # Running the original code would be a silent move to the CPU.
        if failure is not None:
            location = routines[function.__code__].location(pc)
            is_expected = isinstance(failure, NotImplementedError | MemoryError)
            reason = "the graph cannot run on these values"
            reason = reason if is_expected else self._excuse(location, failure)
            if self.cache.observer:
                self.cache.observer.fell_back(location, reason)
        return None, None

    def _excuse(self, location: Location, fault: Exception) -> str:
        reason = f"tensmith failed with {type(fault).__name__}: {fault}"
        if self.cache.settings().strict and not isinstance(fault, RecursionError):
            raise InnerError(f"{location}: {reason}") from fault
        return reason

    def _translate(self, function: FunctionType, pc: int, state: State) -> _core.Translation | None:
        point, code = self.point(pc), function.__code__
        known = list(point.translations)
        with lock:
            # Another thread may have been translating the very same thing.
            for other in point.translations:
                if other not in known and applies(other, function, state):
                    return other
            settings = self.cache.settings()
            for other in known if settings.log else ():
                settings.note(other.exit.start, f"missed {describe_miss(other, function, state)}")
            if reason := _obstacle(code, point):
                exit = Exit.declining(_start_of(code), Records(), reason)
            else:
                # A Layer's own frames count only if the user's forward() is inlined in them.
                is_layer = policy.author_of(code, code.co_filename) is policy.Author.LAYERS
                self.cache.translate_count += not is_layer
                exit = self._interpret(function, pc, state, settings)
                self.cache.translate_count += is_layer and pc == 0 and exit.then is Then.RETURN
            if exit.location:
                settings.note(exit.location, exit.reason)
            if self.cache.observer:
                self.cache.observer.translated(exit, function, state)
            point.attempts += 1
            point.translations.append(exit.seal())
            return point.translations[-1]

    def _interpret(
        self, function: FunctionType, pc: int, state: State, settings: policy.Settings
    ) -> Exit:
        try:
            translator = Translator(function, pc, settings, self.point(pc).history, self.adopt)
            exit = translator.translate(state)
        except InnerError:
            raise
        except Exception as fault:
            start = _start_of(function.__code__)
            exit = Exit.declining(start, _guard_types(state), self._excuse(start, fault))
        else:
            if exit.then is Then.DECLINE and exit.is_fallback:
                message = f"{exit.start.function} falls back at {exit.location}: {exit.reason}"
                if policy.Mark.NO_FALLBACK in policy.marks[function.__code__]:
                    raise InnerError(message)
                if settings.strict:
                    raise FallbackError(message)
        return exit

    def withdraw(self, pc: int, translation: _core.Translation) -> None:
        """Its break was at a call that then raised, which says nothing of valid calls."""
        point = self.point(pc)
        with lock:
            if point.attempts < policy.MOST_TRANSLATIONS // 2 and translation in point.translations:
                point.translations.remove(translation)

    def review(self, first: Exit, arguments: State, has_paid: bool) -> None:
        """If a call's breaks cost more than its graphs saved, let similar calls run as written.

        Another path through the function may be worth more, so that lasts only for a number of
        calls, which doubles each time.
        """
        if has_paid and first not in self._stand_ins:
            return
        with lock:
            previous, lease = self._stand_ins.pop(first, (None, _FIRST_LEASE // 2))
            if previous in self.entry.translations:
                self.entry.translations.remove(previous)
            if has_paid:
                return
            lease = min(2 * lease, 2**30)
            stand_in = Exit.declining(first.start, _guard_similar(arguments, lease)).seal()
            self._stand_ins[first] = stand_in, lease
            self.entry.translations.insert(0, stand_in)
        if self.cache.observer:
            self.cache.observer.gave_up(first.start)


def _start_of(code: CodeType) -> Location:
    return Location(code.co_filename, code.co_firstlineno, code.co_qualname)


def _obstacle(code: CodeType, point: Point) -> str | None:
    if code.co_flags & (ASYNCHRONOUS | inspect.CO_GENERATOR):
        return "a generator or coroutine is compiled only where a compiled function consumes it"
    if policy.Mark.SKIP in policy.marks[code]:
        return "the function is marked to be skipped"
    if set(code.co_varnames) & set(code.co_freevars):
        return "a comprehension's variable has the name of a free variable"
    if point.attempts >= policy.MOST_TRANSLATIONS:
        return f"it has been translated {policy.MOST_TRANSLATIONS} times already"
    return None


def _guard_types(state: State) -> Records:
    guards = Records()
    for index, value in enumerate(state):
        guards.guard_type(guards.add(Kind.ARGUMENT, constant=index), type(value))
    return guards


def _guard_similar(arguments: State, lease: int) -> Records:
    """They hold `lease` times, for arguments of these types that are not much larger."""
    guards = _guard_types(arguments)
    for index, value in enumerate(arguments):
        slot = guards.add(Kind.ARGUMENT, constant=index)
        if type(value) is bool:
            guards.guard_identity(slot, value)
        guards.guard_magnitude(slot, value)
    guards.guard_identity(guards.call(next, guards.constant(itertools.repeat(True, lease))), True)
    return guards
