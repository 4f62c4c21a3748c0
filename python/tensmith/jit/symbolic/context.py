"""The state of one translation: its records, its trace, and the log that undoes changes."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

from tensmith.jit import policy
from tensmith.jit.errors import BreakGraphError
from tensmith.jit.records import Records, Slot
from tensmith.jit.routine import Location
from tensmith.jit.symbolic.values import Dict, GradScope, List, Thrown, Value
from tensmith.jit.trace import Mark, Trace

V = TypeVar("V", bound=Value)
Handler: TypeAlias = Callable[..., "Value | None"]
H = TypeVar("H", bound=Handler)


class Break(BreakGraphError):  # noqa: N818
    """The present step cannot be followed, so CPython must run it."""

    def __init__(self, reason: str, *, translates_callee: bool = True) -> None:
        super().__init__(reason)
        self.reason = reason
        self.location: Location | None = None  # The innermost in the user's code.
        self.is_inlined = False  # Whether it has come out of a callee.
        self.translates_callee = translates_callee  # If so, whether that is worth translating.


class Declined(Break):
    """The trace would not record a call."""


class NotKnown(Declined):
    """A number is needed that is not known until the graph runs."""


class Fallback(Break):
    """The whole frame must run its original code."""


class Raised(Exception):  # noqa: N818
    """The user's code raises an exception."""

    def __init__(self, thrown: Thrown) -> None:
        self.thrown = thrown


class Moment(NamedTuple):
    log_length: int
    record_count: int
    trace: Mark


class History:
    """Which scalars and extents have differed between the translations of one point."""

    def __init__(self) -> None:
        self._first: dict[object, object] = {}
        self._varying: set[object] = set()

    def expect_to_vary(self, place: object) -> None:
        self._varying.add(place)

    def varies(self, place: object, value: object) -> bool:
        first = self._first.setdefault(place, value)
        if first is not value and type(first) is type(value) and repr(first) != repr(value):
            self._varying.add(place)
        return place in self._varying


class Context:
    def __init__(
        self, home: str, settings: policy.Settings, history: History, trace: Trace
    ) -> None:
        self.home, self.settings, self.history, self.trace = home, settings, history, trace
        self.records = Records()
        self.may_break = True
        self.clock = 0  # Counts steps, and never goes back.
        self.depth = 0
        self.frame: Any = None  # The innermost.
        self.last_operation = 0  # The clock when the trace last computed something.
        # While a loop's body is recorded once for all turns, older values must not change.
        self.frozen_before: int | None = None
        self.thawed: Collection[Value] = ()  # All but these, the cells that the loop carries.
        self._log: list[tuple[Callable[..., object], tuple[object, ...]]] = []

        # All of these are rolled back.
        self.seen: dict[int, Value] = {}  # Mutable objects from outside, by id.
        self.inputs: dict[object, Value] = {}  # By the proxy that the trace has for each.
        self.numbers: dict[Slot, object] = {}  # Those of them that are varying scalars.
        self.modified: dict[Value, None] = {}  # Values from outside that have been written to.
        self.unfinished: dict[Value, None] = {}  # Generators that wait inside a `try`.
        self.deferred: tuple[tuple[Callable[..., object], tuple[Value, ...]], ...] = ()
        self.scopes: tuple[GradScope, ...] = ()
        self.handling: Thrown | None = None

    @property
    def is_patient(self) -> bool:
        return self.settings.as_paddle or self.needs_one_graph

    @property
    def needs_one_graph(self) -> bool:
        return not self.may_break or self.trace.is_required

    @property
    def limits(self) -> policy.Limits:
        return policy.PATIENT if self.is_patient else policy.QUICK

    def new(self, value: V) -> V:
        value.born = self.clock
        return value

    def new_list(self, items: tuple[Value, ...]) -> List:
        made = self.new(List())
        made.items = items
        return made

    def new_dict(self, items: dict[Any, Value], kind: type = dict) -> Dict:
        made = self.new(Dict())
        made.changes, made.kind = items, kind
        return made

    def note(self, owner: object, name: str, value: object) -> None:
        """Set an attribute, in a way that the user's program could not observe."""
        self._log.append((setattr, (owner, name, getattr(owner, name))))
        setattr(owner, name, value)

    def enter(self, table: dict[Any, Any], key: object, value: object = None) -> None:
        if key not in table:
            self._log.append((table.pop, (key,)))
            table[key] = value

    def write(self, owner: Value, **changes: object) -> None:
        """Change a value, as the user's program does."""
        is_outside = owner.slot is not None
        is_old = self.frozen_before is not None and (is_outside or owner.born <= self.frozen_before)
        if is_old and owner not in self.thawed:
            raise Break(f"the loop changes a {owner.kind.__name__} that outlives one turn")
        if is_outside:
            self.enter(self.modified, owner)
        for name, value in changes.items():
            self.note(owner, name, value)

    def defer(self, function: Callable[..., object], *arguments: Value) -> None:
        """Have `function` called on every run, once the graph has run."""
        if self.frozen_before is not None:
            raise Break("the loop has an effect on each turn")
        self.note(self, "deferred", (*self.deferred, (function, arguments)))

    def throw(self, exception: BaseException, is_exact: bool = False) -> NoReturn:
        raise Raised(self.new(Thrown(exception.with_traceback(None), is_exact)))

    def now(self) -> Moment:
        return Moment(len(self._log), len(self.records.rows), self.trace.mark())

    def roll_back(self, moment: Moment, keep_guards: bool) -> None:
        """The guards since then explain why it was necessary, but correctness needs none."""
        while len(self._log) > moment.log_length:
            undo, arguments = self._log.pop()
            undo(*arguments)
        self.trace.rollback(moment.trace)
        if not keep_guards:
            self.records.truncate(moment.record_count)

    def close(self) -> None:
        """Undo everything, which cuts each cycle through which an argument might stay alive."""
        while self._log:
            undo, arguments = self._log.pop()
            undo(*arguments)
        self.frame = None


handlers: dict[object, Handler] = {}


def handles(*functions: object) -> Callable[[H], H]:
    """Registers what the interpreter does in place of calling any of `functions`.

    A handler takes the Context, then the call's arguments. It gives None to leave the call to the
    general rules in calls.py.
    """

    def register(handler: H) -> H:
        handlers.update(dict.fromkeys(functions, handler))
        return handler

    return register


def handler_of(function: object) -> Handler | None:
    try:
        return handlers.get(function)
    except TypeError:  # It is unhashable.
        return None
