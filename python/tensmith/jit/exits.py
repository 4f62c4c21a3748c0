"""The Python side of a translation: how it ends, and how to ask it why it missed."""

import enum
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from tensmith import _core
from tensmith.jit.records import Ending, Kind, Records
from tensmith.jit.routine import Location
from tensmith.jit.trace import Segment

State: TypeAlias = tuple[Any, ...]  # A frame's variables, and then its stack.
Region: TypeAlias = frozenset[int]


class Then(enum.Enum):
    """What the driver does with a translation's value."""

    RETURN = enum.auto()
    DECLINE = enum.auto()  # Run the original code from where the translation started.
    RESUME = enum.auto()  # Look for a translation at `pc`.
    BRANCH = enum.auto()  # The same, after taking the branch at `pc`.
    STEP = enum.auto()  # The same, after CPython has run from `pc` until it is out of `region`.


@dataclass(eq=False)
class Exit:
    """It holds no value of any call."""

    then: Then
    start: Location
    records: Records
    commit: int  # How many of the records may miss. If there is a segment, it is the last.
    segment: Segment | None = None
    gain: int = 0  # Nanoseconds, as policy.gain() guesses.
    is_required: bool = False  # The original code is no substitute for it.
    pc: int = 0
    region: Region = frozenset()
    reason: str = ""
    location: Location | None = None  # Of the reason.
    is_fallback: bool = False
    translates_callees: bool = False  # Those that the original code calls.
    was_declined: bool = False  # By the trace, perhaps because NumPy is about to raise.
    stretch: CodeType | None = None  # For STEP.

    @classmethod
    def declining(cls, start: Location, guards: Records, reason: str = "") -> "Exit":
        guards = guards.select([*guards.guards(), guards.append(Kind.CONSTANT)])
        return cls(Then.DECLINE, start, guards, len(guards.rows), reason=reason, location=start)

    def seal(self) -> _core.Translation:
        ending = Ending.RETURNS if self.then is Then.RETURN else Ending.CONTINUES
        if self.then is Then.DECLINE and not self.translates_callees:
            ending = Ending.DECLINES
        return self.records.seal(self.commit, ending, self)

    def inputs(self, function: FunctionType, state: State) -> State:
        """What the segment is given, provided that the guards before it hold."""
        records = self.records.select(range(self.commit - 1))
        records.append(Kind.TUPLE, *self.records.rows[self.commit - 1].operands)
        probe = records.seal(len(records.rows), Ending.RETURNS, None)
        inputs: State = _core.Translation.run_first([probe], function, state)[1]
        return inputs


def applies(translation: _core.Translation, function: FunctionType, state: State) -> bool:
    exit: Exit = translation.exit
    if translation.first_failure(function, state) < exit.commit - (exit.segment is not None):
        return False
    return exit.segment is None or bool(exit.segment.matches(*exit.inputs(function, state)))


def describe_miss(translation: _core.Translation, function: FunctionType, state: State) -> str:
    exit: Exit = translation.exit
    failed = translation.first_failure(function, state)
    if exit.segment is not None and failed == exit.commit - 1:
        return str(exit.segment.mismatch(*exit.inputs(function, state)))
    return exit.records.describe(min(failed, exit.commit - 1))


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
