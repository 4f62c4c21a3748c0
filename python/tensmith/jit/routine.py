"""What can be known of a code object without running it: its steps, loops and live variables."""

import functools
import inspect
import re
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from tensmith.jit.by_code import ByCode
from tensmith.jit.instructions import Op, decode

# Code that uses one of these names may read any of its variables.
_INTROSPECTION = frozenset(
    [
        "locals",
        "vars",
        "dir",
        "eval",
        "exec",
        "breakpoint",
        "set_trace",
        "_getframe",
        "currentframe",
    ]
)
_READS = (Op.LOAD, Op.DELETE, Op.SET_ASIDE, Op.MAKE_CELL, Op.LOAD_CELL, Op.STORE_CELL)
_WRITES = (Op.STORE, Op.DELETE, Op.SET_ASIDE)


class Location(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"


class Loop(NamedTuple):
    header: int
    body: frozenset[int]  # With the header.


class Routine:
    def __init__(self, code: CodeType) -> None:
        self.steps = decode(code)
        self.file, self.name = code.co_filename, code.co_qualname
        cells = [name for name in code.co_cellvars if name not in code.co_varnames]
        self.variables = (*code.co_varnames, *cells)  # The free variables come after these.
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self._always_live = self._named_indirectly(code)

    def location(self, pc: int) -> Location:
        return Location(self.file, self.steps[pc].line, self.name)

    def successors(self, pc: int) -> Iterator[int]:
        step = self.steps[pc]
        if step.falls_through and pc + 1 < len(self.steps):
            yield pc + 1
        if step.target is not None:
            yield step.target
        if step.handler:
            yield step.handler.target

    def is_live(self, variable: int, pc: int) -> bool:
        """Whether the variable's present value may be read at `pc` or later."""
        return bool((self._live[pc] | self._always_live) >> variable & 1)

    def written_in(self, loop: Loop) -> set[int]:
        steps = (self.steps[pc] for pc in loop.body)
        return {index for step in steps for op, index in step.operations if op in _WRITES}

    def cells_written_in(self, loop: Loop) -> set[int]:
        steps = (self.steps[pc] for pc in loop.body)
        return {index for step in steps for op, index in step.operations if op is Op.STORE_CELL}

    def loops_around(self, pc: int) -> list[Loop]:
        """The innermost comes first."""
        around = (loop for loop in self.loops.values() if pc in loop.body)
        return sorted(around, key=lambda loop: len(loop.body))

    @functools.cached_property
    def loops(self) -> dict[int, Loop]:
        """By header."""
        predecessors: list[list[int]] = [[] for _ in self.steps]
        for pc in range(len(self.steps)):
            for successor in self.successors(pc):
                predecessors[successor].append(pc)
        loops: dict[int, Loop] = {}
        for pc, step in enumerate(self.steps):
            if step.target is None or step.target > pc:
                continue
            body, pending = {step.target}, [pc]
            while pending:
                if (member := pending.pop()) not in body:
                    body.add(member)
                    pending += predecessors[member]
            # Handlers lie at the end of the code, and jump back to it without making a loop.
            if 0 not in body:
                known = loops[step.target].body if step.target in loops else frozenset()
                loops[step.target] = Loop(step.target, known | body)
        return loops

    def _named_indirectly(self, code: CodeType) -> int:
        """The variables that may be read without being loaded, as bits."""
        if _INTROSPECTION.intersection(code.co_names):
            return -1
        # pandas and numexpr look up the names in a string among their caller's variables.
        texts = (x for x in code.co_consts if isinstance(x, str))
        words = {word for text in texts if "\n" not in text for word in re.findall(r"\w+", text)}
        bits = sum(1 << index for index, name in enumerate(self.variables) if name in words)
        bits |= sum(1 << self.variables.index(name) for name in code.co_cellvars)
        return bits | ("super" in code.co_names)  # It finds `self` in the frame.

    @functools.cached_property
    def _live(self) -> list[int]:
        live = [0] * len(self.steps)
        changed = True
        while changed:
            changed = False
            for pc, step in reversed(list(enumerate(self.steps))):
                bits = 0
                for successor in self.successors(pc):
                    bits |= live[successor]
                for op, index in reversed(step.operations):
                    if op is Op.STORE:
                        bits &= ~(1 << index)
                    elif op in _READS:
                        bits |= 1 << index
                if step.handler:
                    bits |= live[step.handler.target]
                changed |= bits != live[pc]
                live[pc] = bits
        return live


routines = ByCode(Routine)
