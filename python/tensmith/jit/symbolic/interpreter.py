"""Runs a frame's steps, with its exception handlers; inlines calls; drives generators."""

import inspect
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any

from tensmith.jit import policy
from tensmith.jit.instructions import Op
from tensmith.jit.routine import Loop, routines
from tensmith.jit.symbolic import calls, containers, folding, iteration, loops, operators, outside
from tensmith.jit.symbolic.context import Break, Context, Raised, handles
from tensmith.jit.symbolic.frames import Checkpoint, Frame, Snapshot
from tensmith.jit.symbolic.values import (
    MISSING,
    NONE,
    NULL,
    Cell,
    Constant,
    Dict,
    Fleeting,
    Function,
    Thrown,
    Tuple,
    Value,
)

ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


def run(context: Context, frame: Frame, within: Loop | None = None) -> Value | None:
    """Go on until the frame returns or yields, and give that value.

    With `within`, give None on coming round to that loop's header, and break on leaving the loop.
    """
    steps, caller = frame.routine.steps, context.frame
    context.frame, pc = frame, frame.pc
    try:
        while True:
            pc, step = frame.pc, steps[frame.pc]
            context.clock += 1
            if frame.checkpoints is not None and within is None:
                frame.checkpoints.append(Checkpoint(frame.snapshot(), context.now(), context.clock))
            frame.pc, frame.callee_depth = pc + 1, None
            try:
                for op, argument in step.operations:
                    result = _OPERATIONS[op](context, frame, argument)
                    if result is _JUMPS:
                        assert step.target is not None
                        frame.pc = step.target
                        break
                    if result is not None:
                        return result  # type: ignore[no-any-return]
            except Raised as raised:
                if not step.handler:
                    raise
                del frame.stack[step.handler.depth :]
                frame.stack += [_Saved(context)] * step.handler.pushes_offset + [raised.thrown]
                frame.pc = step.handler.target
            if within and frame.pc == within.header:
                return None
            if within and frame.pc not in within.body:
                raise Break("the loop may end early")
            if frame.pc <= pc and frame.pc in frame.routine.loops:
                loops.go_round(context, frame)
    except Break as error:
        if error.location is None and frame.is_users:
            error.location = frame.routine.location(pc)
        raise
    finally:
        context.frame = caller


def _run_callee(context: Context, frame: Frame) -> Value:
    if context.depth >= policy.DEEPEST_CALL:
        raise Break("calls are nested too deeply to inline", translates_callee=context.is_patient)
    if context.clock - context.last_operation > context.limits.idle_steps:
        raise Break("there is much Python and no array work", translates_callee=False)
    context.depth += 1
    try:
        result = run(context, frame)
    except Break as error:
        error.is_inlined = True
        raise
    finally:
        context.depth -= 1
    assert result is not None
    return result


def inline(context: Context, function: Function, parameters: Sequence[Value]) -> Value:
    if function.code.co_flags & ASYNCHRONOUS:
        raise Break("a coroutine is made")
    start = Frame.entry(function, parameters)
    if routines[function.code].is_generator:
        return context.new(Generator(function, start))
    return _run_callee(context, Frame(context, function, start))


class Generator(iteration.Iterator):
    kind = GeneratorType
    result: Value = NONE

    def __init__(self, function: Function, start: Snapshot) -> None:
        self.function = function
        self.paused: Snapshot | None = start  # None once it has ended, and while it runs.
        self.is_running = False

    def advance(self, context: Context, sent: Value = NONE) -> Value | None:
        if self.is_running:
            raise Break("a generator is already running")
        if self.paused is None:
            context.note(self, "result", NONE)  # It is given only once.
            return None
        frame = Frame(context, self.function, self.paused)
        if frame.pc:
            frame.stack.append(sent)
        elif sent.kind is not NONE.kind:
            context.throw(TypeError())
        context.write(self, paused=None, is_running=True)
        try:
            value = _run_callee(context, frame)
        except Raised as raised:
            if issubclass(raised.thrown.kind, StopIteration):
                raise Break("StopIteration leaves a generator") from None
            context.write(self, is_running=False)
            raise
        if not frame.is_suspended:
            context.write(self, result=value, is_running=False)
            return None
        if self.waits_in_try(frame.snapshot()):
            if context.frozen_before is not None or context.handling:
                raise Break("a generator waits inside a `try`")
            context.enter(context.unfinished, self)
        context.write(self, paused=frame.snapshot(), is_running=False)
        return value

    def waits_in_try(self, paused: Snapshot | None) -> bool:
        """If so, dropping it would run some of its code."""
        steps = routines[self.function.code].steps
        handler = steps[paused.pc - 1].handler if paused and paused.pc else None
        while handler and steps[handler.target].name != "PUSH_EXC_INFO":
            handler = steps[handler.target].handler
        return handler is not None


@handles(GeneratorType.send)
def _send(context: Context, generator: Value, sent: Value, /) -> Value | None:
    if not isinstance(generator, Generator):
        return None
    return generator.advance(context, sent) or context.throw(StopIteration())


class _Saved(Fleeting):
    """What a handler keeps on the stack: here, the exception that was being handled before."""

    def __init__(self, context: Context) -> None:
        self.born, self.handling = context.clock, context.handling


# ---- The operations ------------------------------------------------------------------------------
# Each gives None, or _JUMPS, or a value with which to leave the frame.

_JUMPS = Value()
_OPERATIONS: dict[Op, Callable[[Context, Frame, Any], Any]] = {}


def _does(op: Op) -> Callable[[Callable[[Context, Frame, Any], Any]], None]:
    return lambda function: _OPERATIONS.__setitem__(op, function)


@_does(Op.CONSTANT)
def _constant(context: Context, frame: Frame, real: object) -> None:
    frame.stack.append(folding.lift(context, real))


@_does(Op.POP)
def _pop(context: Context, frame: Frame, _: None) -> None:
    frame.stack.pop()


@_does(Op.COPY)
def _copy(context: Context, frame: Frame, depth: int) -> None:
    frame.stack.append(frame.stack[-depth])


@_does(Op.SWAP)
def _swap(context: Context, frame: Frame, depth: int) -> None:
    frame.stack[-1], frame.stack[-depth] = frame.stack[-depth], frame.stack[-1]


@_does(Op.PACK)
def _pack(context: Context, frame: Frame, count: int) -> None:
    frame.stack.append(Tuple(tuple(frame.pop(count))))


@_does(Op.UNPACK)
def _unpack(context: Context, frame: Frame, counts: tuple[int, int | None]) -> None:
    before, after = counts
    items = list(iteration.collect(context, frame.stack.pop()))
    if after is not None and len(items) >= before + after:
        rest = slice(before, len(items) - after)
        items[rest] = [context.new_list(tuple(items[rest]))]
    elif after is not None or len(items) != before:
        raise Break("the number of values to unpack is wrong")
    frame.stack += reversed(items)


def _bound(value: Value, name: str) -> Value:
    if value is MISSING:
        raise Break(f"{name} is not defined")
    return value


@_does(Op.LOAD)
def _load(context: Context, frame: Frame, index: int) -> None:
    value = frame.variable(context, index)
    frame.stack.append(value if value is not MISSING else _bound(value, frame.name_of(index)))


@_does(Op.STORE)
def _store(context: Context, frame: Frame, index: int) -> None:
    frame.variables[index] = frame.stack.pop()


@_does(Op.DELETE)
def _delete(context: Context, frame: Frame, index: int) -> None:
    _bound(frame.variable(context, index), frame.name_of(index))
    frame.variables[index] = MISSING


@_does(Op.SET_ASIDE)
def _set_aside(context: Context, frame: Frame, index: int) -> None:
    frame.stack.append(frame.variables[index])
    frame.variables[index] = MISSING


@_does(Op.MAKE_CELL)
def _make_cell(context: Context, frame: Frame, index: int) -> None:
    cell = context.new(Cell())
    cell.contents, frame.variables[index] = frame.variables[index], cell


@_does(Op.LOAD_CELL)
def _load_cell(context: Context, frame: Frame, index: int) -> None:
    name = frame.name_of(index)
    contents = outside.read_contents(context, frame.cell(context, index), name)
    frame.stack.append(_bound(outside.settle(context, contents), name))


@_does(Op.STORE_CELL)
def _store_cell(context: Context, frame: Frame, index: int) -> None:
    context.write(frame.cell(context, index), contents=frame.stack.pop())


@_does(Op.LOAD_GLOBAL)
def _load_global(context: Context, frame: Frame, name: str) -> None:
    value = containers.look_up(context, frame.namespace(context, "__globals__"), name)
    if value is MISSING:
        value = containers.look_up(context, frame.namespace(context, "__builtins__"), name)
    frame.stack.append(_bound(value, name))


@_does(Op.STORE_GLOBAL)
def _store_global(context: Context, frame: Frame, name: str) -> None:
    containers.store(context, frame.namespace(context, "__globals__"), name, frame.stack.pop())


@_does(Op.DELETE_GLOBAL)
def _delete_global(context: Context, frame: Frame, name: str) -> None:
    _bound(containers.discard(context, frame.namespace(context, "__globals__"), name), name)


@_does(Op.APPLY)
def _apply(context: Context, frame: Frame, argument: tuple[object, tuple[int, ...]]) -> None:
    function, order = argument
    operands = frame.pop(len(order))
    frame.stack.append(calls.apply(context, function, [operands[i] for i in order]))


def _finish_call(
    context: Context, frame: Frame, arguments: Sequence[Value], keywords: dict[str, Value]
) -> None:
    """Of the two places under the arguments, one is NULL unless the second is an argument too."""
    pair = frame.pop(2)
    callee, *first = (value for value in pair if value is not NULL)
    frame.callee_depth = len(frame.stack) + (pair[0] is NULL)
    frame.stack.append(calls.call(context, callee, [*first, *arguments], keywords))


@_does(Op.CALL)
def _call(context: Context, frame: Frame, argument: tuple[int, bool]) -> None:
    count, has_names = argument
    names = folding.reveal(context, frame.stack.pop()) if has_names else ()
    keywords = dict(zip(names, frame.pop(len(names)), strict=True))
    _finish_call(context, frame, frame.pop(count - len(names)), keywords)


@_does(Op.CALL_SPREAD)
def _call_spread(context: Context, frame: Frame, _: None) -> None:
    sequence, mapping = frame.pop(2)
    keywords = containers.pairs_of(context, mapping) if isinstance(mapping, Dict) else {}
    if (mapping is not NULL and not isinstance(mapping, Dict)) or set(map(type, keywords)) - {str}:
        raise Break("** is given something other than a dict of names")
    _finish_call(context, frame, iteration.collect(context, sequence), keywords)


@_does(Op.MAKE_FUNCTION)
def _make_function(context: Context, frame: Frame, _: None) -> None:
    code = frame.stack.pop().example
    function = context.new(Function(code, frame.function.home or frame.function))
    function.namespace = context.new_dict({})
    frame.stack.append(function)


@_does(Op.JUMP)
def _jump(context: Context, frame: Frame, _: None) -> Value:
    return _JUMPS


@_does(Op.BRANCH)
def _branch(context: Context, frame: Frame, when: bool) -> Value | None:
    return _JUMPS if operators.truth(context, frame.stack.pop()) is when else None


@_does(Op.NEXT)
def _next(context: Context, frame: Frame, _: None) -> Value | None:
    is_done = loops.record_whole(context, frame)
    if is_done or (item := iteration.advance(context, frame.stack[-1])) is None:
        frame.stack.pop()
        return _JUMPS
    frame.stack.append(item)
    return None


@_does(Op.DELEGATE)
def _delegate(context: Context, frame: Frame, _: None) -> Value | None:
    sent, source = frame.stack.pop(), frame.stack[-1]
    if isinstance(source, Generator):
        item = source.advance(context, sent)
    elif isinstance(source, iteration.Iterator) and sent.kind is NONE.kind:
        item = source.advance(context)
    else:
        raise Break(f"`yield from` is given a {source.kind.__name__}")
    if item is None and frame.routine.steps[frame.pc - 1].growth_on_jump:
        frame.stack.pop()  # Later versions leave that to the next instruction.
    frame.stack.append(item or getattr(source, "result", NONE))
    return None if item else _JUMPS


@_does(Op.RETURN)
def _return(context: Context, frame: Frame, _: None) -> Value:
    return frame.stack.pop()


@_does(Op.YIELD)
def _yield(context: Context, frame: Frame, _: None) -> Value:
    if any(isinstance(value, _Saved) for value in frame.stack):
        raise Break("a generator yields while it handles an exception")
    frame.is_suspended = True
    return frame.stack.pop()


@_does(Op.RAISE)
def _raise(context: Context, frame: Frame, count: int) -> None:
    operands = [
        calls.call(context, x, []) if _is_exception_class(x) else x for x in frame.pop(count)
    ]
    thrown = operands[0] if operands else context.handling
    cause = operands[1] if count == 2 else NONE
    if not isinstance(thrown, Thrown) or not (isinstance(cause, Thrown) or cause is NONE):
        raise Break("an exception is raised")
    raise Raised(thrown)


def _is_exception_class(value: Value) -> bool:
    is_class = isinstance(value, Constant) and isinstance(value.example, type)
    return is_class and issubclass(value.example, BaseException)


@_does(Op.ENTER_HANDLER)
def _enter_handler(context: Context, frame: Frame, _: None) -> None:
    saved = _Saved(context)
    saved.born = frame.stack[-1].born  # To break in a handler, break where the exception arose.
    frame.stack.insert(-1, saved)
    context.note(context, "handling", frame.stack[-1])


@_does(Op.LEAVE_HANDLER)
def _leave_handler(context: Context, frame: Frame, _: None) -> None:
    saved = frame.stack.pop()
    assert isinstance(saved, _Saved)
    context.note(context, "handling", saved.handling)


@_does(Op.UNSUPPORTED)
def _unsupported(context: Context, frame: Frame, name: str) -> None:
    raise Break(f"CPython's instruction {name} is not translated")
