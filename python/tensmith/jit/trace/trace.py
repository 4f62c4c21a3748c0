"""Trace: records calls on proxies, and evaluates each at once for the inputs at hand."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensmith.jit.trace import dispatch, evaluation, inputs, loops, models
from tensmith.jit.trace.program import (
    Call,
    Input,
    Program,
    Proxy,
    Repeat,
    Step,
    copy_nest,
    map_nest,
)
from tensmith.jit.trace.segment import Segment
from tensmith.jit.trace.state import Snapshot, State
from tensmith.jit.trace.values import Value


class Mark(NamedTuple):
    """A point to roll back to."""

    steps: list[Step]
    step_count: int
    input_count: int
    grad_mode: bool | None
    state: Snapshot


@dataclass
class Loop:
    """A loop whose body is being recorded."""

    index: Proxy
    states: list[Proxy]
    bounds: tuple[object, object, object]
    initial: Sequence[object]
    mark: Mark


class Trace:
    """Arguments and results are *nests*: constants and proxies, alone or in tuples, lists, dicts
    and slices. An ndarray or a Tensor is never a constant: make it an input.

    Whatever raises Decline has changed nothing, and the translator breaks there. That includes all
    that NumPy would raise an exception for, which NumPy then does itself.

    Args:
        is_whole: The function must not break, so nothing is left to NumPy merely for speed.
        device: Where the segment runs.

    Attributes:
        inputs: Their proxies, in the order in which the segment takes them.
        examples: The objects that were given for them.
        grad_mode: Set it inside `with no_grad():` and the like. None is the caller's mode.
    """

    def __init__(self, *, is_whole: bool = False, device: str = "cpu") -> None:
        self._device = device
        self.inputs: list[Proxy] = []
        self.examples: list[Any] = []
        self.grad_mode: bool | None = None
        self._declared: list[Input] = []
        self._steps: list[Step] = []
        self._state = State(is_whole=is_whole)
        self._values: dict[Proxy, object] = {}

    @staticmethod
    def accepts(value: object) -> bool:
        """Whether it is an ndarray or a Tensor that input() takes."""
        return inputs.is_array(value)

    @staticmethod
    def knows(function: object) -> bool:
        """Whether `function` is for call(), even with no proxy among its arguments, and is not to
        be inlined: np.zeros, np.mean, a ufunc, Tensor's functions, a bound Session.run ..."""
        return dispatch.knows(function)

    @property
    def operations(self) -> int:
        """How many of the calls so far compute on arrays or Tensors."""
        return self._state.operations

    @property
    def elements(self) -> int:
        """How many elements those calls give, together. A loop counts its body once or twice."""
        return self._state.elements

    @property
    def is_required(self) -> bool:
        """Whether the calls have no eager equivalent, as with a gradient. They must then be run as
        a segment, however few they are."""
        return self._state.is_required

    def input(self, value: object, name: str, varying: bool | Collection[int] = False) -> Proxy:
        """A proxy for the segment's next input: an ndarray, a Tensor, or a Python or NumPy number.

        The segment checks its exact type, dtype, rank, stop_gradient, and its extents on all axes
        but those in `varying`. Where an axis varies, extents are given out as proxies for ints. A
        number always varies. The same object may be given twice. An input that no call reads is
        not checked at all.
        """
        declared = inputs.declare(value, name, varying)
        with self._state.transaction():
            self._values[declared.proxy] = inputs.bind(value, declared, len(self.inputs))
        self._declared.append(declared)
        self.inputs.append(declared.proxy)
        self.examples.append(value)
        return declared.proxy

    def call(
        self,
        function: Callable[..., object],
        arguments: Sequence[object],
        keywords: Mapping[str, object] | None = None,
    ) -> Any:
        """The nest that `function` gives. Any callable may be tried.

        Operators are the functions of the module `operator`: add, iadd, neg, lt, getitem, setitem,
        not_, is_ ... Built-ins such as len, abs, float, max, bool and type work too, and `math`'s
        functions. bool, not_, is_ and type give constants, or decline if that takes an array's
        elements. Two proxies may stand for one object, so only `operator.is_` can tell.
        """
        function, arguments = models.without_session(function, arguments)
        given, named = copy_nest((tuple(arguments), dict(keywords or {})))
        step = Call(function, given, named, self.grad_mode)
        with self._state.transaction():
            result = evaluation.evaluate(step, self._values)
        step.result = map_nest(self._name, result)
        self._steps.append(step)
        return copy_nest(step.result)  # The caller may change its own lists.

    def attribute(self, proxy: Proxy, name: str) -> Any:
        """The nest that `proxy.name` is; or METHOD, for which there is call_method()."""
        return self.call(getattr, (proxy, name))

    def call_method(
        self,
        proxy: Proxy,
        name: str,
        arguments: Sequence[object],
        keywords: Mapping[str, object] | None = None,
    ) -> Any:
        """The nest that `proxy.name(...)` gives."""
        return self.call(dispatch.call_method, (proxy, name, *arguments), keywords)

    def constant(self, proxy: Proxy) -> Any:
        """The number that `proxy` is now, and that the segment will insist on. Declines unless it
        follows from extents and input numbers alone."""
        return self.call(dispatch.constant, (proxy,))

    def mark(self) -> Mark:
        counts = len(self._steps), len(self.inputs)
        return Mark(self._steps, *counts, self.grad_mode, self._state.snapshot())

    def rollback(self, mark: Mark) -> None:
        """Forget the calls, the inputs and the open loops that came after `mark`."""
        self._steps = mark.steps
        del self._steps[mark.step_count :]
        if mark.input_count < len(self.inputs):
            for items in self.inputs, self.examples, self._declared:
                del items[mark.input_count :]
            kept, bound = set(map(id, self.examples)), self._state.bound
            self._state.bound = {key: value for key, value in bound.items() if key in kept}
        self.grad_mode = mark.grad_mode
        self._state.restore(mark.state)

    def begin_loop(
        self, start: object, stop: object, step: object, states: Sequence[object]
    ) -> Loop:
        """Start to record, once, the body of `for index in range(start, stop, step)`.

        The bounds are ints or proxies. `states` are the present values of the variables that the
        body assigns to and that are read later, by the body or after it: proxies, numbers, or None
        for one that is unbound. In the body they are `loop.states`. Writes to arrays need no
        mention. Types may change in the first turns, and arrays may change places.

        If this loop cannot be recorded, roll back to a mark from before it.
        """
        mark = self.mark()
        bounds = start, stop, step
        with self._state.transaction():
            index, first = loops.first_turn(*evaluation.look_up((bounds, states), self._values))
        self._steps = []
        proxies = [self._new_proxy(value) for value in first]
        return Loop(self._new_proxy(index), proxies, bounds, list(states), mark)

    def end_loop(self, loop: Loop, states: Sequence[object]) -> list[Any]:
        """Given the variables' values after the body, give those after the loop. Other proxies that
        the body made are dead. For the last index, make `loop.index` a state."""
        step = Repeat(loop.bounds, loop.initial, loop.index, loop.states, self._steps, list(states))
        self._steps = loop.mark.steps
        self._state.restore(loop.mark.state)
        with self._state.transaction():
            finals = evaluation.evaluate(step, self._values)
        step.result = [self._name(value) for value in finals]
        self._steps.append(step)
        return list(step.result)

    def finish(self, outputs: Sequence[Proxy]) -> Segment:
        """The segment that gives `outputs`: every proxy that is still needed, as at a break. They
        come out as eager code would have them: the same objects, views of one another, scalars.

        The segment keeps no input alive. The trace does, so drop it.
        """
        return Segment(self.program(outputs), self.examples, self._device)

    def program(self, outputs: Sequence[Proxy]) -> Program:
        """The calls so far."""
        return Program(list(self._declared), list(self._steps), list(outputs), self._state.is_whole)

    def _new_proxy(self, value: object) -> Proxy:
        proxy = Proxy()
        self._values[proxy] = value
        return proxy

    def _name(self, leaf: object) -> object:
        return self._new_proxy(leaf) if isinstance(leaf, Value) else leaf
