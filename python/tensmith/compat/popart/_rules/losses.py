"""Graphcore's losses."""

import numpy as np

from tensmith._convert import is_float
from tensmith.compat.popart._enums import ReductionType
from tensmith.compat.popart._errors import require, spaced
from tensmith.compat.popart._graph import Value, concatenate
from tensmith.compat.popart._names import GRADIENT
from tensmith.compat.popart._node import Node, Rule
from tensmith.compat.popart._types import from_onnx_type

LOSS_REDUCTIONS = dict(zip(ReductionType, ("Sum", "Mean", "None"), strict=True))

_SMALLEST_HALF = 6.104e-5
_NEVER = -1e30  # Stands for log(0), which would make gradients NaN.


def _reduction(node: Node) -> str:
    kind: str = node.get("reduction", "Mean")
    node.require(kind in LOSS_REDUCTIONS.values(), f"reduction is '{kind}'")
    return kind


def _reduce(node: Node, items: Value) -> Value:
    kind = _reduction(node)
    return items if kind == "None" else items.reduce(kind)


def _l1(node: Node) -> Value:
    x = node[0]
    node.require(x.rank, "L1Op not valid for rank-0 tensor (scalar)")
    wide = x.widen() if is_float(x.dtype) else x.to(np.float64)
    return (_reduce(node, wide.apply("Abs")) * float(node.get("lambda", 1.0))).to(x.dtype)


def _log_of_chosen(node: Node, is_chosen: Value) -> Value:
    """The floor under a probability is lower for the gradient than for the loss, so in training
    the value comes from one formula and the slope from another."""
    translation, is_half = node.translation, node[0].dtype == np.float16

    def chosen(values: Value) -> Value:
        return values.where(is_chosen, 0).reduce("Sum", [-1])

    p = chosen(node[0].widen())
    result = p.apply("Max", _SMALLEST_HALF if is_half else 1e-7).apply("Log")
    if not translation.is_training:
        return result
    logits = translation.logits.get(node[0])
    if logits and f"{GRADIENT}{node[0].id}" not in translation.anchors:
        # Straight after a softmax no floor is needed, and a class that is far behind still learns.
        slope = chosen(logits.widen().apply("LogSoftmax", axis=-1)).apply("Max", _NEVER)
    else:
        slope = p / p.apply("Max", _SMALLEST_HALF if is_half else 1e-10).detach()
    return result.detach() + (slope - slope.detach())


def _nll(node: Node) -> Value:
    p, labels = node[0], node[1]
    require(
        p.rank and labels.shape == p.shape[:-1],
        f"The label tensor ({labels.info}) must have shape {spaced(p.shape[:-1])} to match all but "
        f"the final dimension of the probabilities tensor ({p.info}) in {node}",
    )
    node.require(labels.dtype.kind in "iu", f"the labels are {labels.info}, and not integers")
    is_chosen = labels.to(np.int64).unsqueeze(-1).equals(node.graph.positions(p.shape[-1]))
    if node.get("inputIsLogProbability", 0):
        items = -p.widen().where(is_chosen, 0).reduce("Sum", [-1])
    else:
        items = -_log_of_chosen(node, is_chosen)
    if "ignoreIndex" not in node.attributes:
        return _reduce(node, items).to(p.dtype)
    is_kept = ~labels.equals(node.get("ignoreIndex"))
    items = items.where(is_kept, 0)
    if _reduction(node) != "Mean":
        return _reduce(node, items).to(p.dtype)
    count = is_kept.to(np.int64).reduce("Sum").apply("Max", 1)
    return (items.reduce("Sum") / count.to(items.dtype)).to(p.dtype)


def _log_paths(emissions: Value, may_skip: Value, lengths: Value) -> Value:
    """CTC's forward recursion: for each place in each target, the log chance of ending there."""
    graph, (steps, batch, places) = emissions.graph, emissions.shape
    with graph.body() as body:
        time, proceeds = graph.input(np.int64, ()), graph.input(np.bool_, ())
        old = graph.input(emissions.dtype, (batch, places))
        stepped, skipped = (old.pad(1, n, 0, _NEVER).slice(1, 0, places) for n in (1, 2))
        ways = [way.unsqueeze(0) for way in (old, stepped, skipped.where(may_skip, _NEVER))]
        new = concatenate(ways, 0).reduce("LogSumExp", [0]) + emissions.take(time)
        reads = graph.output([proceeds, new.where(time < lengths, old)])
    start = graph.full((batch, 1), 0, emissions.dtype).pad(1, 0, places - 1, _NEVER)
    trips = graph.constant(steps, np.int64)
    return graph.add("Loop", [trips, None, start], {"body": body}, reads=reads)[0]


def _ctc(node: Node) -> Value:
    graph, scores, targets, blank = node.graph, node[0], node[1].to(np.int64), node.get("blank", 0)
    node.require(
        (scores.rank, targets.rank) == (3, 2)
        and scores.shape[1:2] == targets.shape[:1] == node[2].shape == node[3].shape,
        "its inputs must be [T, N, C], [N, S], [N] and [N]",
    )
    (steps, batch, _), longest = scores.shape, targets.shape[1]
    input_lengths, lengths = (node[index].to(np.int64).unsqueeze(1) for index in (2, 3))
    targets = targets.where(graph.positions(longest) < lengths, blank)
    places = 2 * longest + 1  # A blank goes before each label, and after the last.
    labels = (
        targets.unsqueeze(2).pad(2, 1, 0, blank).reshape(batch, 2 * longest).pad(1, 0, 1, blank)
    )
    may_skip = ~labels.equals(labels.pad(1, 2, 0, blank).slice(1, 0, places))
    emissions = scores.apply("GatherElements", labels.expand((steps, batch, places)), axis=2)
    paths = _log_paths(emissions.to(np.float64).apply("Max", _NEVER), may_skip, input_lengths)

    to_go = lengths * 2 - graph.positions(places)
    items = -paths.where(to_go.equals(0) | to_go.equals(1), _NEVER).reduce("LogSumExp", [1])
    items = items.where(~(-items < _NEVER / 2), 0 if node.get("zeroInfinity", 0) else np.inf)
    if _reduction(node) == "Mean":
        items = items / lengths.reshape(batch).apply("Max", 1).to(np.float64)
    wanted = node.get("outDataType", 0)
    return _reduce(node, items).to(from_onnx_type(wanted) if wanted else scores.dtype)


GRAPHCORE: dict[str, Rule] = {
    "Ctc": _ctc,
    "IdentityLoss": lambda node: _reduce(node, node[0]),
    "L1": _l1,
    "Nll": _nll,
}
