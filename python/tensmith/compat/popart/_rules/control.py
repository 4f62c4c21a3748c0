"""Subgraphs, and the operators that have effects. A call is expanded where it stands."""

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto

import tensmith
from tensmith.compat.popart._graph import Value
from tensmith.compat.popart._node import Node, Rule
from tensmith.compat.popart._protos import declared_shape
from tensmith.compat.popart._rules.standard import own_attributes

DEFAULT_GRAPH_NAME = "BuilderGraph_"


def _flag(node: Node, condition: Value) -> Value:
    """Any one element will do, and is true unless it is zero."""
    node.require(condition.size == 1, f"the condition is {condition.info}, not one element")
    return condition.to(np.bool_).reshape()


def _call(node: Node) -> list[Value]:
    callee: GraphProto = node.get("callee")
    if callee.name and DEFAULT_GRAPH_NAME not in callee.name:
        callee = node.translation.callees.setdefault(callee.name, callee)
    return node.scope.enter(node, callee, node.given())


def _if(node: Node) -> list[Value]:
    graph, bodies, reads = node.graph, {}, []
    for arm in "then_branch", "else_branch":
        with graph.body() as bodies[arm]:
            reads += graph.output(node.scope.enter(node, node.get(arm), []))
    return graph.add("If", [_flag(node, node[0])], bodies, list(node.proto.output), reads)


def _as_declared(body: GraphProto, index: int, scalar: Value) -> Value:
    """Programs declare a loop's counter and condition with an axis, and its counter as INT32."""
    if index >= len(body.input):
        return scalar
    declared = body.input[index]
    if index == 0 and declared.type.tensor_type.elem_type:
        scalar = scalar.apply("Cast", to=declared.type.tensor_type.elem_type)
    return scalar.reshape(*[1] * len(declared_shape(declared) or []))


def _parameters(node: Node, examples: Sequence[Value]) -> list[Value]:
    return [node.graph.input(example.dtype, example.shape) for example in examples]


def _loop(node: Node) -> list[Value]:
    """A scan output has a row for each turn of the trip count, even if the loop ends sooner. So it
    becomes one more state, in which the rows that are not reached stay zero."""
    graph, body, states = node.graph, node.get("body"), node.given(2)
    trips, condition = node.optional(0), node.optional(1)
    trips = trips and trips.to(np.int64).reshape()
    condition = condition and _flag(node, condition)
    with graph.body() as inner:
        counter, proceeds = graph.input(np.int64, ()), graph.input(np.bool_, ())
        arguments = [_as_declared(body, 0, counter), _as_declared(body, 1, proceeds)]
        results = node.scope.enter(node, body, [*arguments, *_parameters(node, states)])
        node.require(len(results) > len(states), "its body must give a condition and each state")
        outputs = [_flag(node, results[0]), *results[1 : 1 + len(states)]]
        rows = results[len(outputs) :]
        node.require(trips or not rows, "scan outputs need a trip count")
        # This has a static shape, and so the buffers do, exactly if the trip count is a constant.
        count = (
            graph.constant(False).apply("Expand", trips.reshape(1)).size if trips and rows else 0
        )
        for row in rows:
            buffer = graph.input(row.dtype, (count, *row.shape))
            written = (
                buffer.apply("ScatterND", counter.reshape(1, 1), row.unsqueeze(0))
                if count
                else buffer
            )
            outputs.append(written)
        reads = graph.output(outputs)
    states += [graph.full((count, *row.shape), 0, row.dtype) for row in rows]
    return graph.add(
        "Loop", [trips, condition, *states], {"body": inner}, [None] * len(states), reads
    )


def _scan_with(node: Node, *, keeps_axes: bool) -> list[Value]:
    graph, attributes, inputs = node.graph, own_attributes(node), node.given()
    count = node.get("num_scan_inputs")
    node.require(0 < count <= len(inputs), f"num_scan_inputs is {count}")
    states, axes = inputs[:-count], attributes.get("scan_input_axes") or [0] * count
    node.require(len(axes) == count, f"scan_input_axes must have {count} entries")
    with graph.body() as attributes["body"]:
        arguments = _parameters(node, states)
        for sequence, axis in zip(inputs[-count:], axes, strict=True):
            shape, axis = list(sequence.shape), node.axis(axis, sequence.rank)
            item = graph.input(sequence.dtype, shape[:axis] + shape[axis + 1 :])
            arguments.append(item.unsqueeze(axis) if keeps_axes else item)
        reads = graph.output(node.scope.enter(node, node.get("body"), arguments))
    node.require(
        [x.info for x in reads[: len(states)]] == [x.info for x in states],
        "its body must keep the type and the shape of each state",
    )
    if not keeps_axes:
        return graph.add("Scan", inputs, attributes, [None] * len(reads), reads)

    items = reads[len(states) :]
    listed = attributes.get("scan_output_axes") or [0] * len(items)
    node.require(len(listed) == len(items), f"scan_output_axes must have {len(items)} entries")
    axes = [node.axis(axis, item.rank) for axis, item in zip(listed, items, strict=True)]
    results = graph.add(
        "Scan", inputs, attributes | {"scan_output_axes": axes}, [None] * len(reads), reads
    )
    for index, axis in enumerate(axes, len(states)):
        stack = results[index].shape
        results[index] = results[index].reshape(
            *stack[:axis], stack[axis] * stack[axis + 1], *stack[axis + 2 :]
        )
    return results


def _scan(node: Node) -> list[Value]:
    """PopART's Scan leaves each item its scanned axis, and joins the results along an axis that
    they have. ONNX's removes the one and adds the other. A body's last input says by its rank which
    it was written for. If that is untyped, it is PopART's wherever that makes sense."""
    parameters = node.get("body").input[: len(node.inputs)]
    declared = declared_shape(parameters[-1]) if parameters else None
    if declared is not None:
        return _scan_with(node, keeps_axes=len(declared) == node[len(node.inputs) - 1].rank)
    try:
        return _scan_with(node, keeps_axes=True)
    except tensmith.Error:
        node.bodies.clear()
        return _scan_with(node, keeps_axes=False)


def _copy_var_update(node: Node) -> Value:
    weight, value = node[0], node[1]
    node.require_unconditional()
    node.require(
        weight in node.translation.weights or not node.translation.is_session,
        "its first input must be a weight",
    )
    node.require(weight.info == value.info, f"it cannot store {value.info} in {weight.info}")
    node.translation.stores[weight] = stored = value.detach()
    return stored


def _abort(node: Node) -> list[Value]:
    node.require_unconditional()
    condition = node.optional(0) or node.graph.constant(True)
    node.translation.aborts.append(condition.to(np.bool_).to(np.uint8).reduce("Max"))
    return []


def _print_tensor(node: Node) -> Value:
    y = node[0].copy()
    if not node.graph.depth:  # A body's tensors cannot be seen from outside.
        title = node.get("title", "") or node.proto.input[0]
        node.translation.prints.append((title, y, bool(node.get("print_gradient", 1))))
    return y


ONNX: dict[str, Rule] = {"If": _if, "Loop": _loop, "Scan": _scan}
GRAPHCORE: dict[str, Rule] = {
    "Abort": _abort,
    "Call": _call,
    "CopyVarUpdate": _copy_var_update,
    "PrintTensor": _print_tensor,
}
