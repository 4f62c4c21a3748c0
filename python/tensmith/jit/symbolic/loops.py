"""Decides what becomes of a loop. In order of preference:

- a short one is unrolled;
- a long one over a range is recorded once, as one loop in the graph;
- any other is unrolled as far as the limits allow;
- failing that, its body is a translation of its own that runs on each turn;
- but if a turn saves less than that would cost, CPython runs the whole loop.
"""

from tensmith.jit import policy
from tensmith.jit.routine import Loop
from tensmith.jit.symbolic import arrays, attributes, folding, interpreter, iteration, outside
from tensmith.jit.symbolic.context import Break, Context, NotKnown, Raised
from tensmith.jit.symbolic.frames import Frame, Turns
from tensmith.jit.symbolic.values import MISSING, Array, Constant, Value
from tensmith.jit.trace import Decline


class LongLoop(Break):
    """A loop cannot be unrolled any further."""

    def __init__(
        self, context: Context, frame: Frame, loop: Loop, second_turn: int, is_cheap: bool
    ) -> None:
        super().__init__(
            "a turn of this loop does too little array work to gain from compiling"
            if is_cheap
            else "this loop is too long to unroll, so its body is compiled on its own"
        )
        self.loop, self.is_cheap = loop, is_cheap
        self.second_turn = second_turn  # The clock just before that.
        # The arrays at whose present sizes it is cheap.
        inputs = (x for x in context.inputs.values() if is_cheap and isinstance(x, Array))
        self.arrays = [(x.slot, x.example) for x in inputs if x.slot is not None]
        if frame.is_users:
            self.location = frame.routine.location(loop.header)


def go_round(context: Context, frame: Frame) -> None:
    """Called on each jump back to a loop's header."""
    loop = frame.routine.loops[frame.pc]
    for inner in [header for header in frame.turns if header in loop.body and header != frame.pc]:
        del frame.turns[inner]
    turns = frame.turns.get(loop.header)
    if turns is None:
        frame.turns[loop.header] = Turns(context)
        return
    turns.count += 1
    limits, trace = context.limits, context.trace
    operations = trace.operations - turns.operations
    gain = policy.gain(operations, trace.elements - turns.elements)
    is_for = frame.routine.steps[loop.header].name == "FOR_ITER"
    iterator = frame.stack[-1] if is_for else None
    expected, gives_objects = turns.count, False
    if isinstance(iterator, iteration.Iterator):
        expected, gives_objects = max(iterator.expected_count, expected), iterator.gives_objects
    steps = (context.clock - turns.clock) * expected // turns.count
    is_large = operations * expected // turns.count > limits.unrolled_operations
    is_large |= steps > limits.idle_steps * (4 if gain else 1)
    is_long = expected > (16 if gives_objects and gain else 3) * limits.short_loop
    if loop.header in frame.not_unrolled or (is_large and is_long):
        is_cheap = gain < turns.count * policy.BREAK_COST
        raise LongLoop(context, frame, loop, turns.clock, is_cheap)


def record_whole(context: Context, frame: Frame) -> bool:
    """At the header of a `for`: record all its turns as one loop, if it is long and that works."""
    counter, loop = frame.stack[-1], frame.routine.loops.get(frame.pc - 1)
    if not isinstance(counter, iteration.Counting) or counter.has_begun or loop is None:
        return False
    frame.not_unrolled.discard(loop.header)
    count = _turn_count(context, counter)
    counter.expected_count = count or 0
    if frame.routine.is_generator:
        return False
    is_fixed = all(isinstance(x, Constant) and not x.varies for x in (counter.start, counter.stop))
    is_short = count is not None and count <= context.limits.short_loop
    if is_short and (is_fixed or context.is_patient):
        return False
    before, moment = frame.snapshot(), context.now()
    trace, outer = context.trace, (context.frozen_before, context.thawed)
    operations, elements = trace.operations, trace.elements
    try:
        is_scalar = _record(context, frame, loop, counter)
    except LongLoop as inner:
        is_scalar = inner.is_cheap and trace.operations - operations == trace.elements - elements
    except (Break, Decline, Raised) as error:
        is_scalar = False
        counter.gives_objects = isinstance(error, NotKnown)  # As with `layers[i]`.
    else:
        if not is_scalar:
            return True
    finally:
        context.frozen_before, context.thawed = outer
    is_many = count is None or count > 16 * context.limits.short_loop
    if is_scalar and is_many:
        raise LongLoop(context, frame, loop, context.clock, is_cheap=True)
    context.roll_back(moment, keep_guards=False)
    frame.restore(before)
    return False


def _turn_count(context: Context, counter: iteration.Counting) -> int | None:
    """As it is on this call. Only choices that are always safe depend on it, so it has no guard."""
    moment = context.now()
    try:
        ends = [folding.reveal(context, end) for end in (counter.start, counter.stop)]
        return len(range(ends[0], ends[1], counter.step))
    except (Break, OverflowError):
        return None
    finally:
        context.roll_back(moment, keep_guards=False)


def _record(context: Context, frame: Frame, loop: Loop, counter: iteration.Counting) -> bool:
    """Gives True, having left the loop unfinished, if all its work is on scalars."""
    trace, carried = context.trace, _Carried(context, frame, loop)
    context.write(counter, has_begun=True)  # It breaks if an outer loop's turns share the counter.
    first = carried.read()
    start, stop = (arrays.to_nest(context, end) for end in (counter.start, counter.stop))
    recording = trace.begin_loop(start, stop, counter.step, first)
    states = zip(first, recording.states, strict=True)
    carried.write([MISSING if initial is None else Array(state) for initial, state in states])
    frame.stack.append(Array(recording.index))

    operations, elements, scopes = trace.operations, trace.elements, context.scopes
    context.frozen_before, context.thawed = context.clock, list(carried.cells.values())
    if interpreter.run(context, frame, within=loop) is not None:
        raise Break("the loop may return")
    is_scalar = not policy.gain(trace.operations - operations, trace.elements - elements)
    if is_scalar and not context.needs_one_graph:
        return True

    if context.scopes != scopes:
        raise Break("a turn changes the grad mode")
    last = carried.read()
    if any(state is None for state in last):
        raise Break("a variable is unbound at the end of a turn")
    carried.write([arrays.from_nest(context, final) for final in trace.end_loop(recording, last)])
    for index in carried.dead:
        frame.variables[index] = MISSING
    context.note(counter, "start", counter.stop)  # A variable may hold the iterator too.
    return False


class _Carried:
    """The variables that a loop's body assigns to, and that may be read after the turn."""

    def __init__(self, context: Context, frame: Frame, loop: Loop) -> None:
        self._context, self._frame = context, frame
        routine = frame.routine
        written = sorted(routine.written_in(loop))
        self.dead = [index for index in written if not routine.is_live(index, loop.header)]
        live = (index for index in written if index not in self.dead)
        self._plain = [index for index in live if not _is_only_set_aside(frame, loop, index)]
        # A variable that a comprehension or a lambda reads is in a cell.
        cells = (index for index in sorted(routine.cells_written_in(loop)) if index not in written)
        self.cells = {frame.name_of(index): frame.cell(context, index) for index in cells}

    def read(self) -> list[object]:
        context = self._context
        values = [self._frame.variable(context, index) for index in self._plain]
        values += [outside.read_contents(context, cell, name) for name, cell in self.cells.items()]
        return [_state(context, outside.settle(context, value)) for value in values]

    def write(self, values: list[Value]) -> None:
        for index, value in zip(self._plain, values, strict=False):
            self._frame.variables[index] = value
        for cell, value in zip(self.cells.values(), values[len(self._plain) :], strict=True):
            self._context.write(cell, contents=value)


def _is_only_set_aside(frame: Frame, loop: Loop, index: int) -> bool:
    """Whether it is a comprehension's variable, which is put back as it was found."""
    steps = (frame.routine.steps[pc] for pc in loop.body)
    is_set_aside = any(
        x.name == "LOAD_FAST_AND_CLEAR" and x.operations[0][1] == index for x in steps
    )
    return is_set_aside and frame.variables[index] is MISSING


def _state(context: Context, value: Value) -> object:
    if value is MISSING:
        return None
    if not isinstance(value, Array) and not arrays.is_number(value.example):
        raise Break(f"a {attributes.type_of(context, value).__name__} is carried round the loop")
    return arrays.to_nest(context, value)
