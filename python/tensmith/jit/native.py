"""Lets CPython itself run a stretch of a function: the instruction at a break, a loop, or the rest.

A stretch is a copy of the function's code that takes the state of a frame as its arguments, jumps
to a given step, and returns the state again at the first safe step outside a given region. It has
the function's file, lines, names and handlers, so exceptions, tracebacks and warnings come out as
they would have. The `bytecode` library assembles it.
"""

import inspect
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from tensmith.jit.by_code import ByCode
from tensmith.jit.instructions import (
    LOOP_END_LENGTH,
    NULL_FOLLOWS_CALLABLE,
    VERSION,
    Entry,
    Op,
    is_test,
)
from tensmith.jit.records import MISSING, NULL
from tensmith.jit.routine import Routine, routines

Stack: TypeAlias = tuple[Entry, ...]


class Stop:
    """The last item of a stretch's result if it stopped. The frame's state comes before it."""

    def __init__(self, pc: int) -> None:
        self.pc = pc


class Stretch(NamedTuple):
    start: int
    stack: Stack
    region: frozenset[int] | None  # The steps that it must not stop at. None means all.
    # Applied to the globals that it calls, so that those are translated in their turn.
    on_callee: Callable[[Any], Any] | None = None


def stack_of(operands: Iterable[object]) -> Stack:
    return tuple(Entry.NULL if operand is NULL else Entry.OBJECT for operand in operands)


def _exits(routine: Routine, pc: int, stack: Stack) -> list[tuple[int, Stack]]:
    """Where a step may lead, and with what on the stack."""

    def grown(growth: int) -> Stack:
        return (*stack, *[Entry.OBJECT] * growth)[: len(stack) + growth]

    step = routine.steps[pc]
    exits = []
    if step.falls_through:
        after = list(grown(step.growth))
        after[len(after) - len(step.leaves) :] = step.leaves
        if step.name == "SWAP":
            depth = step.operations[0][1]
            after[-1], after[-depth] = after[-depth], after[-1]
        exits.append((pc + 1, tuple(after)))
    if step.target is not None:
        exits.append((step.target, grown(step.growth_on_jump)))
    if handler := step.handler:
        pushed = [Entry.UNSAFE] * (1 + handler.pushes_offset)
        exits.append((handler.target, (*stack[: handler.depth], *pushed)))
    return exits


def _explore(routine: Routine, stretch: Stretch) -> tuple[set[int], dict[int, Stack]]:
    """The steps that it may run, and those at which it stops."""
    region = stretch.region

    def can_stop(pc: int, stack: Stack) -> bool:
        step = routine.steps[pc]
        is_trivial = is_test(step.name) or step.operations == ((Op.RETURN, None),)
        is_outside = region is not None and pc not in region
        return is_outside and Entry.UNSAFE not in stack and not is_trivial

    stacks: dict[int, Stack] = {}
    pending = _exits(routine, stretch.start, stretch.stack)
    while pending:
        pc, stack = pending.pop()
        if (known := stacks.get(pc)) is not None:
            stack = tuple(a if a is b else Entry.UNSAFE for a, b in zip(known, stack, strict=True))
        if stack != known:
            stacks[pc] = stack
            if not can_stop(pc, stack):
                pending += _exits(routine, pc, stack)
    stops = {pc: stack for pc, stack in stacks.items() if can_stop(pc, stack)}
    return stacks.keys() - stops.keys() | {stretch.start}, stops


class _Listing:
    """A code object as the library has it, by step; and the stretches made from it."""

    def __init__(self, code: CodeType) -> None:
        import bytecode

        self.library: Any = bytecode
        self.program = self.library.Bytecode.from_code(code)
        steps = routines[code].steps
        self.labels: list[list[Any]] = [[] for _ in steps]
        self.instructions: list[list[Any]] = [[] for _ in steps]
        self.stretches: dict[Stretch, CodeType] = {}
        starts, position, pc = {step.position for step in steps}, 0, -1
        for item in self.program:
            if isinstance(item, bytecode.Label):
                self.labels[pc + 1].append(item)
            elif isinstance(item, bytecode.Instr):
                pc, position = pc + (position in starts), position + 1
                self.instructions[pc].append(item)


_listings = ByCode(_Listing)


class _Assembler:
    def __init__(self, code: CodeType, stretch: Stretch) -> None:
        self._code, self._stretch, self._routine = code, stretch, routines[code]
        self._listing = _listings[code]
        self._library = self._listing.library
        self._line = self._routine.steps[stretch.start].line
        self._items: list[Any] = []

    def assemble(self) -> CodeType:
        library, routine, stretch = self._library, self._routine, self._stretch
        steps, stops = _explore(routine, stretch)
        start, labels = library.Label(), {pc: library.Label() for pc in stops}
        self._emit_entry(start)
        for pc in sorted(steps | stops.keys() | self._companions(steps)):
            self._items += self._listing.labels[pc]
            if pc in stops:
                self._emit("JUMP_FORWARD", labels[pc])
            if pc == stretch.start:
                self._items.append(start)
            if pc in steps:
                self._emit_step(pc, is_first=pc == stretch.start or pc - 1 not in steps)
            elif pc not in stops:
                self._items += self._listing.instructions[pc]
        for pc, stack in stops.items():
            self._items.append(labels[pc])
            self._emit_stop(pc, stack)

        program = self._listing.program[:0]
        program += self._items
        program.argnames = [*routine.variables, *map(_stack_name, range(len(stretch.stack)))]
        program.argcount = len(program.argnames)
        program.posonlyargcount = program.kwonlyargcount = 0
        program.flags &= ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        room = self._code.co_stacksize + len(routine.variables) + 3
        code: CodeType = program.to_code(stacksize=room, compute_exception_stack_depths=False)
        return code

    def _companions(self, steps: set[int]) -> set[int]:
        """Steps that never run, but that CPython looks for: a loop's end, which FOR_ITER skips, and
        the opening MAKE_CELLs, by which 3.11 tells that a variable holds a cell."""
        found: set[int] = set()
        for pc, step in enumerate(self._routine.steps):
            if step.name == "FOR_ITER" and pc in steps and step.target is not None:
                found.update(range(step.target - LOOP_END_LENGTH, step.target))
            elif step.name == "MAKE_CELL" and VERSION == (3, 11):
                found.add(pc)
        return found

    def _emit(self, name: str, *argument: object) -> None:
        self._items.append(self._library.Instr(name, *argument, lineno=self._line))

    def _emit_entry(self, start: object) -> None:
        routine, stretch = self._routine, self._stretch
        if self._code.co_freevars:
            self._emit("COPY_FREE_VARS", len(self._code.co_freevars))
        self._emit("RESUME", 0)
        # A dead variable keeps MISSING as its value, which is cheaper to hand back than none.
        for index, name in enumerate(routine.variables):
            if routine.is_live(index, stretch.start):
                bound = self._library.Label()
                self._emit("LOAD_FAST", name)
                self._emit("LOAD_CONST", MISSING)
                self._emit("IS_OP", 0)
                jump = "POP_JUMP_FORWARD_IF_FALSE" if VERSION == (3, 11) else "POP_JUMP_IF_FALSE"
                self._emit(jump, bound)
                self._emit("DELETE_FAST", name)
                self._items.append(bound)
        for depth, entry in enumerate(stretch.stack):
            if entry is Entry.NULL:
                self._emit("PUSH_NULL")
            else:
                self._emit("LOAD_FAST", _stack_name(depth))
            self._emit("DELETE_FAST", _stack_name(depth))
        self._emit("JUMP_FORWARD", start)

    def _emit_step(self, pc: int, is_first: bool) -> None:
        step, instructions = self._routine.steps[pc], self._listing.instructions[pc]
        if handler := step.handler:
            target = self._listing.labels[handler.target][0]
            begin = self._library.TryBegin(target, handler.pushes_offset, handler.depth)
            self._items.append(begin)
        if is_first:
            # When a callee raises, 3.13 and later take the handler of the instruction before.
            self._emit("NOP")
        if pc == self._stretch.start and VERSION >= (3, 13) and is_test(step.name):
            self._emit("TO_BOOL")  # decode() left that to the branch.
        if step.name == "COPY_FREE_VARS":
            self._emit("NOP")
        elif self._stretch.on_callee and self._loads_callee(pc):
            self._emit_callee(instructions[0])
        else:
            self._items += instructions
        if handler:
            self._items.append(self._library.TryEnd(begin))

    def _loads_callee(self, pc: int) -> bool:
        """Whether the step loads a global that is then called as it is, and not as `table[0]()`."""
        step = self._routine.steps[pc]
        if step.name != "LOAD_GLOBAL" or not step.leaves:
            return False
        above = 0
        for step in self._routine.steps[pc + 1 :]:
            above += step.growth
            if above <= 0 or step.target is not None:
                break
        return above == -1 and step.name.startswith("CALL")

    def _emit_callee(self, load: Any) -> None:
        if not NULL_FOLLOWS_CALLABLE:
            self._emit("PUSH_NULL")
        self._emit("LOAD_CONST", _Pipe(self._stretch.on_callee))
        self._items.append(
            self._library.Instr("LOAD_GLOBAL", (False, load.arg[1]), location=load.location)
        )
        self._emit("BINARY_OP", self._library.BinaryOp.OR)
        if NULL_FOLLOWS_CALLABLE:
            self._emit("PUSH_NULL")

    def _emit_stop(self, pc: int, stack: Stack) -> None:
        library, variables = self._library, self._routine.variables
        for depth in reversed(range(len(stack))):
            self._emit("STORE_FAST", _stack_name(depth))  # Unlike POP_TOP, it accepts NULL.
        recoveries = []
        for index, name in enumerate(variables):
            unbound, loaded = library.Label(), library.Label()
            begin = library.TryBegin(unbound, False, index)
            self._items.append(begin)
            self._emit("LOAD_FAST" if VERSION == (3, 11) else "LOAD_FAST_CHECK", name)
            self._items += [library.TryEnd(begin), loaded]
            recoveries.append((unbound, loaded))
        for depth, entry in enumerate(stack):
            if entry is Entry.NULL:
                self._emit("LOAD_CONST", NULL)
            else:
                self._emit("LOAD_FAST", _stack_name(depth))
        self._emit("LOAD_CONST", Stop(pc))
        self._emit("BUILD_TUPLE", len(variables) + len(stack) + 1)
        self._emit("RETURN_VALUE")
        for unbound, loaded in recoveries:
            self._items.append(unbound)
            self._emit("POP_TOP")
            self._emit("LOAD_CONST", MISSING)
            self._emit("JUMP_BACKWARD_NO_INTERRUPT", loaded)


class _Pipe:
    """`pipe | x` calls a function with one instruction that every version has."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __or__(self, argument: object) -> object:
        return self._function(argument)


def _stack_name(depth: int) -> str:
    return f".stack{depth}"


def assemble(code: CodeType, stretch: Stretch) -> CodeType:
    """The code of a function with the same globals and closure, which takes the frame's state."""
    made = _listings[code].stretches
    if stretch not in made:
        made[stretch] = _Assembler(code, stretch).assemble()
    return made[stretch]
