"""Makes one translation: interprets a frame from a given state, as far as that can go."""

from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from tensmith.errors import UnsupportedError
from tensmith.jit import native, policy, records
from tensmith.jit.errors import InnerError
from tensmith.jit.exits import Exit, Then
from tensmith.jit.instructions import Op
from tensmith.jit.records import Kind
from tensmith.jit.routine import routines
from tensmith.jit.symbolic import arrays, calls, interpreter, library, outside  # noqa: F401
from tensmith.jit.symbolic.context import Break, Context, Declined, Fallback, History, Raised
from tensmith.jit.symbolic.frames import Checkpoint, Frame, Snapshot
from tensmith.jit.symbolic.loops import LongLoop
from tensmith.jit.symbolic.operators import DataBranch
from tensmith.jit.symbolic.rebuild import CannotRebuild, Rebuilder
from tensmith.jit.symbolic.values import MISSING, Unread, Value
from tensmith.jit.trace import Trace


class Translator:
    def __init__(
        self,
        function: FunctionType,
        pc: int,
        settings: policy.Settings,
        history: History,
        adopt: Callable[[Any], Any],
    ) -> None:
        self._function, self._pc, self._adopt = function, pc, adopt
        self._routine = routines[function.__code__]
        trace = Trace(device=settings.device)
        self._context = Context(function.__code__.co_filename, settings, history, trace)
        self._checkpoints: list[Checkpoint] = []

    def translate(self, state: tuple[object, ...]) -> Exit:
        try:
            return self._translate(state)
        finally:
            self._context.close()

    def _translate(self, state: tuple[object, ...]) -> Exit:
        context = self._context
        frame = self._enter(state)
        try:
            result = interpreter.run(context, frame)
            assert result is not None
            return self._returning(result)
        except Break as error:
            return self._breaking(frame, error)
        except Raised as raised:
            reason = f"{raised.thrown.kind.__name__} is raised"
            return self._breaking(frame, Break(reason), raised.thrown.born)
        except CannotRebuild as error:
            return self._breaking(frame, _outlives(error), error.born)

    def _enter(self, state: tuple[object, ...]) -> Frame:
        context, names = self._context, self._routine.variables
        guards = context.records
        function = outside.read_function(context, self._function)
        values: list[Value] = []
        for index, example in enumerate(state):
            path = names[index] if index < len(names) else f"<operand {index - len(names)}>"
            values.append(Unread(example, guards.add(Kind.ARGUMENT, constant=index, path=path)))
        if len(values) > len(names) and not context.settings.as_paddle:
            # It is what the break has given, such as the loop's next item.
            context.history.expect_to_vary(guards.paths[-1])
        stack = tuple(outside.settle(context, value) for value in values[len(names) :])
        variables = Frame.entry(function, values[: len(names)]).variables
        frame = Frame(context, function, Snapshot(self._pc, variables, stack))
        frame.is_users, frame.checkpoints = True, self._checkpoints
        frame.not_unrolled = {loop.header for loop in self._routine.loops_around(self._pc)}
        return frame

    # ---- Endings ---------------------------------------------------------------------------------

    def _returning(self, result: Value) -> Exit:
        context = self._context
        if self._is_too_small():
            return self._declining(Break("the graph has fewer operations than MIN_GRAPH_SIZE"))
        rebuilder = Rebuilder(context)
        rebuilder.apply_effects()
        if context.settings.as_paddle:
            rebuilder.guard_constants(result)
        return self._finish(Then.RETURN, rebuilder, rebuilder.build(result))

    def _is_too_small(self) -> bool:
        trace = self._context.trace
        return trace.operations < self._context.settings.fewest_operations and not trace.is_required

    def _declining(self, error: Break, is_fallback: bool = False) -> Exit:
        start = self._routine.location(self._pc)
        exit = Exit.declining(start, self._context.records, error.reason)
        exit.location, exit.is_fallback = error.location or start, is_fallback
        as_paddle = self._context.settings.as_paddle
        exit.translates_callees = as_paddle and is_fallback and error.translates_callee
        return exit

    def _breaking(self, frame: Frame, error: Break, born: int | None = None) -> Exit:
        """End at the last checkpoint from which CPython can go on, and that is not after `born`."""
        if isinstance(error, Fallback) and not error.is_inlined:
            return self._declining(error, is_fallback=True)
        index, then, region = len(self._checkpoints) - 1, Then.STEP, frozenset[int]()
        is_own_loop = isinstance(error, LongLoop) and not error.is_inlined
        follows_callee = error.translates_callee or isinstance(error, Fallback)
        callee_depth = frame.callee_depth if error.is_inlined and follows_callee else None
        if born is not None:
            index = self._index_at(born)
        elif isinstance(error, LongLoop) and is_own_loop:
            index, then = self._before_loop(error)
            region = error.loop.body
        elif isinstance(error, DataBranch) and not error.is_inlined and self._is_branch(index):
            then = Then.BRANCH
        if isinstance(error, LongLoop) or not error.translates_callee:
            self._loosen_guards(self._checkpoints[index], error)
        while True:
            checkpoint = self._checkpoints[index]
            self._context.roll_back(checkpoint.moment, keep_guards=True)
            try:
                exit = self._stop_at(checkpoint.frame, then, callee_depth)
                break
            except CannotRebuild as obstacle:
                index = min(index - 1, self._index_at(obstacle.born))
                then, region, callee_depth = Then.STEP, frozenset(), None
        exit.region, exit.reason = region, error.reason
        if then is Then.STEP:  # Now, while a failure can still mean running the original code.
            stack = native.stack_of(value.example for value in checkpoint.frame.stack)
            stretch = native.Stretch(exit.pc, stack, region)
            exit.stretch = native.assemble(self._function.__code__, stretch)
        exit.location = error.location or self._routine.location(exit.pc)
        exit.is_fallback = isinstance(error, LongLoop) and is_own_loop and error.is_cheap
        exit.was_declined = isinstance(error, Declined)
        if not isinstance(error, DataBranch | LongLoop):
            self._check_may_break(exit)
        return exit

    def _loosen_guards(self, checkpoint: Checkpoint, error: Break) -> None:
        """Following a loop leaves guards on every turn, when all that mattered was the sizes."""
        guards = self._context.records
        arrays = error.arrays if isinstance(error, LongLoop) else []
        guards.waive(checkpoint.moment.record_count, [slot for slot, _ in arrays])
        for slot, example in arrays:
            guards.guard_magnitude(slot, example)

    def _index_at(self, clock: int) -> int:
        return max(i for i, checkpoint in enumerate(self._checkpoints) if checkpoint.clock <= clock)

    def _is_branch(self, index: int) -> bool:
        operations = self._routine.steps[self._checkpoints[index].frame.pc].operations
        return [op for op, _ in operations] == [Op.BRANCH]

    def _before_loop(self, error: LongLoop) -> tuple[int, Then]:
        index = self._index_at(error.second_turn)
        if not error.is_cheap:
            return index + 1, Then.RESUME
        while index > 0 and self._checkpoints[index - 1].frame.pc in error.loop.body:
            index -= 1
        return index, Then.STEP

    def _check_may_break(self, exit: Exit) -> None:
        if self._pc == 0 and policy.Mark.NO_BREAK in policy.marks[self._function.__code__]:
            raise InnerError(
                f"{self._routine.name} should not break the graph, but does at {exit.location}: "
                f"{exit.reason}"
            )

    def _stop_at(self, frame: Snapshot, then: Then, callee_depth: int | None) -> Exit:
        rebuilder = Rebuilder(self._context)
        rebuilder.apply_effects()
        # A dead variable from outside is passed on all the same: it may be keeping something open.
        variables = [
            value if value.slot is not None or self._routine.is_live(index, frame.pc) else MISSING
            for index, value in enumerate(frame.variables)
        ]
        slots = [rebuilder.build(value) for value in (*variables, *frame.stack)]
        if callee_depth is not None:
            place = len(variables) + callee_depth
            slots[place] = rebuilder.call(self._adopt, slots[place])
        exit = self._finish(then, rebuilder, rebuilder.pack(slots))
        exit.pc = frame.pc
        return exit

    def _finish(self, then: Then, rebuilder: Rebuilder, result: records.Slot) -> Exit:
        trace = self._context.trace
        is_needed = trace.inputs or rebuilder.outputs or trace.operations
        segment = trace.finish(rebuilder.outputs) if is_needed else None
        gain = policy.gain(trace.operations, trace.elements)
        is_whole = then is Then.RETURN and self._pc == 0
        if gain < 4 * policy.BREAK_COST and not (is_whole or self._context.is_patient):
            for value in self._context.inputs.values():  # On larger inputs, guess the gain again.
                assert value.slot is not None
                self._context.records.guard_magnitude(value.slot, value.example)
        kept, commit = rebuilder.finish(segment, result)
        start = self._routine.location(self._pc)
        return Exit(then, start, kept, commit, segment, gain, trace.is_required)


def capture(
    function: FunctionType,
    arguments: Sequence[object],
    keywords: Mapping[str, object],
    trace: Trace,
) -> Any:
    """See tensmith.jit.capture(). The records are thrown away, since nothing is to be reused."""
    context = Context(
        function.__code__.co_filename, policy.Settings(sizes_may_vary=False), History(), trace
    )
    context.may_break = False

    def read(name: str, real: object) -> Value:
        slot = context.records.append(Kind.ARGUMENT, constant=0, path=name)
        return outside.read(context, real, slot)

    names = (
        *function.__code__.co_varnames[: function.__code__.co_argcount],
        *["*"] * len(arguments),
    )
    try:
        callee = outside.read_function(context, function)
        values = [read(name, real) for name, real in zip(names, arguments, strict=False)]
        result = calls.call(context, callee, values, {x: read(x, y) for x, y in keywords.items()})
        if context.modified or context.deferred or context.scopes:
            raise Break("it changes Python objects that outlive the call")
        return arrays.to_nest(context, result)
    except Break as error:
        place = error.location or routines[function.__code__].location(0)
        raise UnsupportedError(f"{place}: the function is not one graph: {error.reason}") from None
    except Raised as raised:
        problem = f"{function.__qualname__} raises {raised.thrown.example!r}"
        raise UnsupportedError(problem) from None


def _outlives(error: CannotRebuild) -> Break:
    return Break(f"{error.description} outlives the graph")
