"""A trace as a model that stands alone."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np

from tensmith.builder import Shape
from tensmith.errors import UnsupportedError
from tensmith.jit.trace import graph, inputs, listing, standard, tensors
from tensmith.jit.trace.assembly import feed_value
from tensmith.jit.trace.conversion import to_array
from tensmith.jit.trace.graph import Node
from tensmith.jit.trace.program import Program
from tensmith.jit.trace.segment import evaluate
from tensmith.jit.trace.state import Decline, State
from tensmith.jit.trace.values import Selection, unwrapped
from tensmith.model import Model

# Extents to try for each symbol, as (factor, term) on the example's. The symbol's number is added
# to the term if there is one, and otherwise to the factor, so that no two agree by chance.
_TRIALS: Final = (1, 13), (2, 0), (3, 0), (1, 40), (5, 0), (7, 0)


def _node_of(value: object) -> Node:
    if isinstance(value, Selection):
        full, rank = value.full.read(), value.mask.ndim
        mask = graph.ravel(value.mask)
        rows = graph.reshape(full, (*mask.shape, *full.shape[rank:]))
        return graph.emit("Compress", [rows, mask], rows.dtype, rows.shape, axis=0)
    return to_array(unwrapped(value)).read()


class _Draft:
    """The program evaluated for one set of values. `shapes` has the model's inputs, by position."""

    def __init__(
        self,
        program: Program,
        values: Sequence[object],
        shapes: Mapping[int, Shape],
        names: Sequence[str],
        is_standard: bool,
    ) -> None:
        state = State(is_whole=True)
        state.expansions = standard.EXPANSIONS if is_standard else {}
        self.names, self.ports = list(names), dict[Node, Any]()
        with state.activated():
            outputs = list(map(_node_of, evaluate(program, values, state)))
            for position, shape in shapes.items():
                declared = program.inputs[position]
                value = inputs.bind(values[position], declared, position)
                root = unwrapped(value)
                self.ports[root.memory] = declared.name, shape
                if root.node is not root.first:
                    outputs.append(root.node)
                    self.names.append(f"{declared.name}_updated")
        self.listing = listing.Listing(outputs, state.is_dynamic, list(self.ports))
        fixed = {x: feed_value(x, values) for x in self.listing.feeds if x not in self.ports}
        self.ports |= {node: np.ascontiguousarray(x).reshape(x.shape) for node, x in fixed.items()}
        self.key = self.listing.key(), [x.tobytes() for x in fixed.values() if not x.ndim]

    def build(self, is_standard: bool) -> Model:
        is_old = is_standard and all(node.operator != "CumProd" for node in self.listing.nodes)
        return self.listing.build(
            standard.OPSET if is_old else listing.OPSET, self.ports, self.names
        )


def _resized(example: Any, shape: Shape, symbols: Sequence[str], factor: int, term: int) -> object:
    array = tensors.elements_of(example) if tensors.is_tensor(example) else example
    extents = list(array.shape)
    for axis, symbol in enumerate(shape):
        if isinstance(symbol, str):
            number = symbols.index(symbol)
            extents[axis] = (
                extents[axis] * (factor + number * (not term)) + term + number * bool(term)
            )
    resized = np.zeros(extents, array.dtype)
    return tensors.wrap(resized) if tensors.is_tensor(example) else resized


def to_model(
    program: Program,
    examples: Sequence[object],
    shapes: Mapping[int, Shape],
    names: Sequence[str],
    is_standard: bool,
) -> Model:
    """The inputs that are not in `shapes` become weights. Where a shape has symbols, the model is
    one that comes out the same for three sets of extents."""
    try:
        draft = _Draft(program, examples, shapes, names, is_standard)
    except Decline as decline:
        raise UnsupportedError(f"the function cannot be a model: {decline}") from decline
    symbols = sorted({x for shape in shapes.values() for x in shape if isinstance(x, str)})
    if not symbols:
        return draft.build(is_standard)
    drafts = [draft]
    for factor, term in _TRIALS:
        values = list(examples)
        for position, shape in shapes.items():
            values[position] = _resized(examples[position], shape, symbols, factor, term)
        try:
            draft = _Draft(program, values, shapes, names, is_standard)
        except Decline:
            continue
        if sum(draft.key == other.key for other in drafts) == 2:
            return draft.build(is_standard)
        drafts.append(draft)
    raise UnsupportedError(
        f"the function's graph depends on the extents {', '.join(symbols)}, so they must be fixed"
    )
