"""The tape, and the walk back along it. No gradient rule is here: each step asks its Program."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensmith import _core
from tensmith.errors import ArgumentError, GradientError, UnsupportedError
from tensmith.tensor.operation import is_tensor, require

if TYPE_CHECKING:
    from tensmith.tensor.program import Program
    from tensmith.tensor.tensor import Tensor

Hook: TypeAlias = "Callable[[Tensor], Tensor | None]"
# Where a gradient goes: to an output of a node, or to a leaf, whose index is LEAF.
Edge: TypeAlias = "tuple[Any, int]"

LEAF = -1

grad_mode: ContextVar[bool] = ContextVar("grad_mode", default=True)
_serials = itertools.count()


def is_grad_enabled() -> bool:
    return grad_mode.get()


class GradMode(contextlib.ContextDecorator):
    """Turns the tape on or off in this thread, for a `with` block or a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(grad_mode.get())
        grad_mode.set(self.enabled)

    def __exit__(self, *exception: object) -> None:
        grad_mode.set(self._outer.pop())

    def _recreate_cm(self) -> GradMode:
        """Threads may share a decorated function, so each of its calls has its own."""
        return GradMode(self.enabled)


class set_grad_enabled(GradMode):  # noqa: N801
    """Takes effect at once. As a `with` block, it is undone at the end."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Any) -> Any:
        self.__exit__()
        return super().__call__(function)


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """`with no_grad():`, `@no_grad()` or `@no_grad`: results are not put on the tape."""
    return GradMode(False) if function is None else GradMode(False)(function)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Undoes no_grad(), and is used in the same ways."""
    return GradMode(True) if function is None else GradMode(True)(function)


class Handle:
    """Of a hook, which it can take away again."""

    def __init__(self, hooks: dict[Handle, Any], hook: object) -> None:
        self._hooks = hooks
        hooks[self] = hook

    def remove(self) -> bool:
        return self._hooks.pop(self, None) is not None


class Node:
    """One run of a Program. Later nodes have higher serial numbers."""

    __slots__ = ("edges", "hooks", "program", "seed", "serial", "values")

    def __init__(self, program: Program, inputs: Sequence[Any], seed: int | None) -> None:
        self.program, self.seed, self.serial = program, seed, next(_serials)
        self.hooks: dict[int, dict[Handle, Hook]] | None = None  # By output.
        self.edges: dict[int, Edge] = {}  # By input, for those that want a gradient.
        values = []
        for index, x in enumerate(inputs):
            if not is_tensor(x):
                values.append(x.copy() if isinstance(x, np.ndarray) else x)  # It may be written to.
                continue
            values.append(x._value)
            if x._requires_grad:
                self.edges[index] = x._edge or (x, LEAF)
        self.values: list[Any] | None = values  # None once a backward pass has released them.

    def taped_inputs(self, wrap: Callable[[Any], Tensor]) -> list[Any]:
        """The inputs as they were, each at its place on the tape."""
        inputs = list(self.values or ())
        for index, edge in self.edges.items():
            inputs[index] = tensor = wrap(inputs[index])
            tensor._requires_grad, tensor._edge = True, edge
        return inputs


# ---- The backward pass ----

# An edge, hashed by identity: comparing two Tensors would compute.
_Key: TypeAlias = tuple[int, int]


def _edge_of(tensor: Tensor) -> Edge:
    return tensor._edge or (tensor, LEAF)


def _key(edge: Edge) -> _Key:
    return id(edge[0]), edge[1]


def _nodes_behind(edges: Iterable[Edge]) -> list[Node]:
    """The oldest first."""
    found: set[Node] = set()
    waiting = list(edges)
    while waiting:
        source, index = waiting.pop()
        if index != LEAF and source not in found:
            found.add(source)
            waiting += source.edges.values()
    return sorted(found, key=lambda node: node.serial)


def _after_hooks(hooks: dict[Handle, Hook] | None, gradient: Tensor) -> Tensor:
    for hook in list(hooks.values()) if hooks else ():
        if (changed := hook(gradient)) is None:
            continue
        if not is_tensor(changed) or _type_of(changed) != _type_of(gradient):
            raise GradientError(f"a hook must give None or a Tensor of {_type_of(gradient)}")
        gradient = changed
    return gradient


def _type_of(tensor: Tensor) -> str:
    return f"{tensor.dtype}{tensor.shape}"


class _Pass:
    """Carries gradients back from some outputs: to `targets`, or else to all leaves."""

    def __init__(self, targets: Sequence[Tensor] | None, blocked: Sequence[Tensor] = ()) -> None:
        self.targets = None if targets is None else {_key(_edge_of(x)) for x in targets}
        self.blocked = {_key(_edge_of(x)) for x in blocked}
        self.useful: set[Node] = set()  # The nodes that lead to a target.
        self.waiting: dict[Node, dict[int, Tensor]] = {}  # By output.
        self.leaves: dict[int, Tensor] = {}
        self.found: dict[_Key, Tensor] = {}

    def wants(self, edge: Edge) -> bool:
        if self.targets is None:
            return edge[1] != LEAF or bool(edge[0]._requires_grad)
        if _key(edge) in self.blocked:
            return False
        return _key(edge) in self.targets or (edge[1] != LEAF and edge[0] in self.useful)

    def send(self, edge: Edge, gradient: Tensor) -> None:
        source, index = edge
        totals: dict[Any, Tensor] = self.found
        slot: object = id(source), LEAF
        if index == LEAF:
            self.leaves[id(source)] = source
        else:
            totals, slot = self.waiting.setdefault(source, {}), index
        totals[slot] = totals[slot] + gradient if slot in totals else gradient

    def run(self, outputs: Sequence[Tensor], seeds: Sequence[Any], retains: bool) -> None:
        require(len(seeds) == len(outputs), "there must be a gradient, or None, for each output")
        if _core.active_recording.get() is not None or any(y.is_recorded for y in outputs):
            raise UnsupportedError("a backward pass cannot be recorded")
        starts = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y._requires_grad]
        nodes = _nodes_behind(_edge_of(y) for y, _ in starts)
        for node in nodes if self.targets is not None else ():
            if any(map(self.wants, node.edges.values())):
                self.useful.add(node)
        for y, seed in starts:
            self.send(_edge_of(y), _seed_for(y, seed))
        while nodes:
            self._step(nodes.pop(), retains)
        for identity, leaf in self.leaves.items():
            self.found[identity, LEAF] = _after_hooks(leaf._hooks, self.found[identity, LEAF])

    def _step(self, node: Node, retains: bool) -> None:
        gradients = self.waiting.pop(node, None)
        if gradients is None:
            return
        outputs = tuple(sorted(gradients))
        for index in outputs:
            if node.hooks:
                gradients[index] = _after_hooks(node.hooks.get(index), gradients[index])
            if self.targets and (id(node), index) in self.targets:
                self.found[id(node), index] = gradients[index]
        inputs = tuple([index for index, edge in node.edges.items() if self.wants(edge)])
        if not inputs:
            return
        if node.values is None:
            raise GradientError(
                "an earlier backward pass has released this part of the tape; give that one "
                "retain_graph=True"
            )
        dys = [gradients[index] for index in outputs]
        values = node.taped_inputs(dys[0]._wrap) if grad_mode.get() else node.values
        dxs = node.program.gradient(outputs, inputs).replay((*values, *dys), node.seed)
        for index, dx in zip(inputs, dxs, strict=True):
            self.send(node.edges[index], dx)
        if not retains:
            node.values = None


def _seed_for(y: Tensor, given: Any) -> Tensor:
    if given is None:
        return y._wrap(np.ones_like(y._elements()))
    if not is_tensor(given) or _type_of(given) != _type_of(y):
        raise ArgumentError(f"the gradient of a {_type_of(y)} must be a Tensor of the same")
    return given


def _as_list(tensors: Any, count: int = 0) -> list[Any]:
    return [None] * count if tensors is None else [tensors] if is_tensor(tensors) else list(tensors)


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
) -> None:
    """Add the gradient of `tensors` to the `grad` of each leaf that does not stop gradients.

    `grad_tensors` are their own gradients, by default ones. If it fails, no leaf has changed.
    """
    outputs, walk = _as_list(tensors), _Pass(None)
    with GradMode(False):
        walk.run(outputs, _as_list(grad_tensors, len(outputs)), retain_graph)
        for identity, leaf in walk.leaves.items():
            leaf._accumulate(walk.found[identity, LEAF])


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Sequence[Tensor] | None = None,
) -> list[Tensor | None]:
    """The gradient of `outputs` for each of `inputs`. No leaf's `grad` changes.

    With `create_graph` the results are on the tape, and can be differentiated again. An input that
    no output depends on is an error, or with `allow_unused` gives None.
    """
    require(only_inputs, "only_inputs must be True")
    ys, xs = _as_list(outputs), _as_list(inputs)
    walk = _Pass(xs, _as_list(no_grad_vars))
    with GradMode(create_graph):
        retains = create_graph if retain_graph is None else retain_graph
        walk.run(ys, _as_list(grad_outputs, len(ys)), retains)
        found = [walk.found.get(_key(_edge_of(x))) for x in xs]
        for position, gradient in enumerate(found):
            if gradient is None and not allow_unused:
                raise GradientError(f"no output depends on input {position}, or it stops gradients")
        return [None if gradient is None else gradient.clone() for gradient in found]
