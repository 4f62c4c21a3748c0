"""The state of one evaluation of a trace's calls, for inputs whose shapes are known.

Nodes are pure, so all that can be undone is here: what arrays hold, what must be computed or
checked before the plan runs, and what the plan must check. Rules find the state with current().
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NamedTuple

if TYPE_CHECKING:
    from tensmith.jit.trace.graph import Body, Node
    from tensmith.jit.trace.values import Array, TensorValue, Value

ANYTHING: Final = object()


class Decline(Exception):  # noqa: N818
    """A call cannot be reproduced exactly. The message says why."""


class Mismatch(Decline):
    """A call's answer is not the one that was recorded."""


@dataclass(eq=False, frozen=True)
class Register:
    """A Python object that exists while a segment runs: an input, or the result of a call whose
    arguments are registers and constants. Without a function it is its one argument."""

    function: Callable[..., object] | None = None
    arguments: tuple[object, ...] = ()
    input: int | None = None
    expected_type: type | None = None
    expected: object = ANYTHING


class Check(NamedTuple):
    """Computing the int64 scalar `witness` fails the run if something is wrong. If that is an
    index, the witness is not needed where all that `indices` pick is computed anyway."""

    witness: "Node"
    indices: "tuple[Node, int] | None"  # With the extent of their axis.
    model: "Node | None" = None  # If the plan runs this node anyway, that needs no witness.


class Snapshot(NamedTuple):
    lengths: tuple[int, ...]
    operations: int
    elements: int
    is_required: bool
    open_gradients: int


class State:
    def __init__(self, *, is_whole: bool = False) -> None:
        # Formulas that take the place of operators, in a model that must be standard.
        self.expansions: Mapping[str, Callable[..., Node]] = {}
        self.is_whole = is_whole  # Declining is an error, so speed is no reason for it.
        self.is_required = False
        self.is_dynamic = False  # Whether any input has an axis that varies.
        self.is_repeatable = True  # Whether the prologue says when a failure would recur.
        self.open_gradients = 0  # The calls of tensmith.grad()'s functions that are under way.
        self.operations = 0
        self.elements = 0
        self.bound: dict[int, Value] = {}  # What stands for each input, by its id().
        self.extents: dict[int, tuple[Node, int]] = {}  # An input's axis that varies, by extent.
        self.nodes: dict[object, Node] = {}  # Equal nodes are one node.
        self.prologue: list[Register] = []
        self.made_beforehand: list[TensorValue] = []  # By eager code, in this order, on each run.
        self.requirements: list[Node] = []  # Bool scalars that must be true.
        self.checks: list[Check] = []
        self.loops: list[Body] = []
        self._undo: list[tuple[Array, Node, int]] = []

    def store(self, root: "Array", node: "Node", depth: int) -> None:
        """Make `node` the contents of `root`, as seen from inside `depth` loops."""
        self._undo.append((root, root.node, root.depth))
        root.node, root.depth = node, depth

    def _lists(self) -> tuple[list[Any], ...]:
        return (
            self._undo,
            self.prologue,
            self.made_beforehand,
            self.requirements,
            self.checks,
            self.loops,
        )

    def snapshot(self) -> Snapshot:
        lengths = tuple(map(len, self._lists()))
        return Snapshot(
            lengths, self.operations, self.elements, self.is_required, self.open_gradients
        )

    def restore(self, snapshot: Snapshot) -> None:
        for root, node, depth in reversed(self._undo[snapshot.lengths[0] :]):
            root.node, root.depth = node, depth
        for items, length in zip(self._lists(), snapshot.lengths, strict=True):
            del items[length:]
        _, self.operations, self.elements, self.is_required, self.open_gradients = snapshot

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Activates the state, and restores it if an exception passes."""
        snapshot, token = self.snapshot(), _current.set(self)
        try:
            yield
        except BaseException:
            self.restore(snapshot)
            raise
        finally:
            _current.reset(token)


_current: ContextVar[State] = ContextVar("tensmith.jit.trace.state")
current = _current.get
