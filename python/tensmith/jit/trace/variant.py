"""Describes to C what it runs for one set of shapes. extension/variant.c says how that is read."""

from collections.abc import Iterable
from typing import Any

from tensmith import _core
from tensmith.jit.trace import taping
from tensmith.jit.trace.assembly import Assembly
from tensmith.jit.trace.state import ANYTHING, Register, State


class _Numbering:
    def __init__(self, input_count: int) -> None:
        self.next = input_count
        self.constants: list[object] = []
        self.temporaries: dict[Register, int] = {}
        self.steps: list[tuple[Any, ...]] = []

    def number(self, operand: object) -> int:
        """A constant's number is negative. A call is added when its result is first needed."""
        if not isinstance(operand, Register):
            self.constants.append(operand)
            return -len(self.constants)
        if operand.input is not None:
            return operand.input
        if operand not in self.temporaries:
            arguments = tuple(map(self.number, operand.arguments))
            expected = () if operand.expected is ANYTHING else (operand.expected,)
            self.steps.append((operand.function, arguments, operand.expected_type, *expected))
            self.reserve(operand)
        return self.temporaries[operand]

    def reserve(self, register: Register) -> int:
        self.temporaries[register], self.next = self.next, self.next + 1
        return self.temporaries[register]

    def take_steps(self, registers: Iterable[Register] = ()) -> tuple[Any, ...]:
        for register in registers:
            self.number(register)
        steps, self.steps = self.steps, []
        return tuple(steps)


def refusal(state: State, input_count: int, verdict: object) -> _core.Variant:
    """The variant that gives `verdict` for all inputs that get as far as this evaluation did."""
    numbering = _Numbering(input_count)
    conditions = numbering.take_steps(state.prologue)
    return _core.Variant(input_count, tuple(numbering.constants), conditions, verdict)


def assemble(assembly: Assembly, input_count: int, engine: Any) -> _core.Variant:
    """`engine` is a _core.Session, a Program to put on the tape, or None if nothing is computed."""
    numbering, feeds = _Numbering(input_count), assembly.listing.feeds
    session = engine if isinstance(engine, _core.Session) else None
    conditions = numbering.take_steps(assembly.state.prologue)
    overlaps = tuple(numbering.number(x) for pair in assembly.overlaps() for x in pair)
    # Even a draw that is not used moves the generator.
    for tensor in assembly.state.made_beforehand:
        numbering.number(tensor.source)
    ports: list[tuple[Any, ...]] = [(numbering.number(x.payload), x.dtype, x.shape) for x in feeds]
    preparations = numbering.take_steps()
    if session is not None:
        for node, register, like in assembly.outputs:
            if like is None:
                ports.append((numbering.number(register), node.dtype, node.shape))
            else:
                place = numbering.reserve(register)
                ports.append((place, like.dtype, node.shape, like.shape, like.strides))
    elif engine is not None:
        ports = []
        for register, call in taping.calls(engine, assembly).items():
            numbering.temporaries[register] = numbering.number(call)
    epilogue = numbering.take_steps(assembly.epilogue)
    results = tuple(map(numbering.number, assembly.results))
    plan = preparations, overlaps, session, len(feeds), tuple(ports), epilogue, results
    return _core.Variant(input_count, tuple(numbering.constants), conditions, True, *plan)
