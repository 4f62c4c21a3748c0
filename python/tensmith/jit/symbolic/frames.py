"""A symbolic frame, and the checkpoints at which the outermost one can be handed to CPython."""

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.jit import policy
from tensmith.jit.routine import routines
from tensmith.jit.symbolic import attributes, outside
from tensmith.jit.symbolic.context import Break, Context, Moment
from tensmith.jit.symbolic.values import MISSING, Cell, Dict, Function, Tuple, Value


class Snapshot(NamedTuple):
    pc: int
    variables: tuple[Value, ...]
    stack: tuple[Value, ...]


class Checkpoint(NamedTuple):
    """The state before a step."""

    frame: Snapshot
    moment: Moment
    clock: int


class Turns:
    """A loop that is being unrolled, from the first time that it went round."""

    def __init__(self, context: Context) -> None:
        self.clock = context.clock
        self.operations, self.elements = context.trace.operations, context.trace.elements
        self.count = 0


class Frame:
    def __init__(self, context: Context, function: Function, start: Snapshot) -> None:
        self.function = function
        self.routine = routines[function.code]
        self.is_users = policy.author_of(function.code, context.home) is policy.Author.USER
        self.restore(start)
        self.checkpoints: list[Checkpoint] | None = None  # Only the outermost frame keeps them.
        self.callee_depth: int | None = None  # Where on the stack this step's callee was.
        self.turns: dict[int, Turns] = {}  # By the loop's header.
        self.not_unrolled: set[int] = set()  # The headers of loops to go round only once.
        self.is_suspended = False

    @staticmethod
    def entry(function: Function, parameters: Sequence[Value]) -> Snapshot:
        others = len(routines[function.code].variables) - len(parameters)
        return Snapshot(0, (*parameters, *[MISSING] * others), ())

    def snapshot(self) -> Snapshot:
        return Snapshot(self.pc, tuple(self.variables), tuple(self.stack))

    def restore(self, snapshot: Snapshot) -> None:
        self.pc, self.variables, self.stack = snapshot.pc, [*snapshot.variables], [*snapshot.stack]

    def pop(self, count: int) -> list[Value]:
        """The top `count` values, the deepest first."""
        split = len(self.stack) - count
        values = self.stack[split:]
        del self.stack[split:]
        return values

    def name_of(self, index: int) -> str:
        return (*self.routine.variables, *self.function.code.co_freevars)[index]

    def variable(self, context: Context, index: int) -> Value:
        """What is in a variable, which for a cell variable is the cell. It may be MISSING."""
        if index < len(self.variables):
            value = self.variables[index] = outside.settle(context, self.variables[index])
            return value
        index -= len(self.variables)
        if self.function.slot is None:
            closure = attributes.read_member(context, self.function, "__closure__")
            assert isinstance(closure, Tuple)
            return closure.items[index]
        cells = context.records.attribute(self.function.slot, "__closure__")
        cell = self.function.example.__closure__[index]
        return outside.read(context, cell, context.records.item(cells, index))

    def cell(self, context: Context, index: int) -> Cell:
        cell = self.variable(context, index)
        assert isinstance(cell, Cell)
        return cell

    def namespace(self, context: Context, name: str) -> Dict:
        """The function's __globals__ or __builtins__."""
        home = self.function.home or self.function
        assert home.slot is not None
        found = outside.read_attribute(context, home.example, home.slot, name)
        if not isinstance(found, Dict):
            raise Break(f"the function's {name} is not a plain dict")
        return found

    def implicit_super(self, context: Context) -> tuple[Value, Value]:
        code = self.function.code
        if "__class__" not in code.co_freevars or not code.co_argcount:
            raise Break("super() is called outside a method")
        index = len(self.variables) + code.co_freevars.index("__class__")
        first = self.variable(context, 0)
        if code.co_varnames[0] in code.co_cellvars:
            first = outside.read_contents(context, self.cell(context, 0), code.co_varnames[0])
        return outside.read_contents(context, self.cell(context, index), "__class__"), first
