"""Normalisations, dropout, and Graphcore's LSTM and convolutions."""

import math
from collections.abc import Sequence

import numpy as np

from tensmith.compat.popart._errors import spaced
from tensmith.compat.popart._graph import Value
from tensmith.compat.popart._node import Node, Rule
from tensmith.compat.popart._protos import GRAPHCORE as GRAPHCORE_DOMAIN


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the centred values and the biased variance."""
    mean = x.reduce("Mean", axes, keep=True)
    centered = x - mean
    return mean, centered, (centered * centered).reduce("Mean", axes, keep=True)


def _check_parameters(node: Node, names: Sequence[str], shape: Sequence[int]) -> None:
    for index, name in enumerate(names, 1):
        node.require(
            node[index].shape == tuple(shape),
            f"expected shape of {name} to be {spaced(shape)}, not {spaced(node[index].shape)}",
        )


def _move_statistic(node: Node, stored: Value, current: Value) -> Value:
    translation, momentum = node.translation, float(node.get("momentum", 0.9))
    old = translation.stores.get(stored, stored)  # The layer may have run already, in a call.
    moved = old.to(current.dtype) * momentum + current.reshape(*old.shape) * (1 - momentum)
    moved = moved.to(stored.dtype).detach()
    if translation.is_training and stored in translation.weights:
        node.require_unconditional()
        translation.stores[stored] = moved
    return moved


def _batch_normalization(node: Node) -> list[Value]:
    """It trains exactly if it has more outputs than one, whatever the session does."""
    x, epsilon = node[0], node.get("epsilon", 1e-5)
    node.require(x.rank > 1, "batch norm requires a rank > 1")
    is_spatial = node.get("spatial", 1)
    channels = x.shape[1:2] if is_spatial else x.shape[1:]
    _check_parameters(node, ("scale", "B", "mean", "var"), channels)
    rows = x if is_spatial else x.reshape(x.shape[0], math.prod(channels))
    scale, bias, *statistics = (node[index].reshape(-1) for index in range(1, 5))
    if len(node.proto.output) == 1:
        y = rows.apply("BatchNormalization", scale, bias, *statistics, epsilon=epsilon)
        node.translation.forward_only[y] = (
            f"{node}: To use the BatchNorm Op in inference mode during training, it has to be "
            "detached first. To train it, give it 5 outputs."
        )
        return [y.reshape(*x.shape)]

    inputs = [rows, scale, bias, *(statistic.detach() for statistic in statistics)]
    attributes = {"epsilon": epsilon, "training_mode": 1}
    y, _, _ = node.graph.add("BatchNormalization", inputs, attributes, [None] * 3)
    mean, _, variance = _moments(rows.widen().detach(), [0, *range(2, rows.rank)])
    running_variance = variance
    if node.proto.domain == GRAPHCORE_DOMAIN or node.get("unbiased_variance", 0):
        count = x.size // max(variance.size, 1)
        running_variance = variance * (count / max(count - 1, 1))
    return [
        y.reshape(*x.shape),
        _move_statistic(node, node[3], mean),
        _move_statistic(node, node[4], running_variance),
        *(saved.reshape(*channels).to(x.dtype) for saved in (mean, variance)),
    ]


def _group_normalization(node: Node) -> list[Value]:
    x, groups = node[0].widen(), node.get("num_groups")
    node.require(x.rank > 1, "group norm requires a rank > 1")
    batch, channels = x.shape[:2]
    node.require(
        groups > 0 and channels % groups == 0, f"{channels} channels do not make {groups} groups"
    )
    _check_parameters(node, ("scale", "B"), [channels])
    area = math.prod(x.shape[2:])
    if node.translation.strides_groups:
        grouped, axes = x.reshape(batch, channels // groups, groups, area), [1, 3]
    else:
        grouped, axes = x.reshape(batch, groups, channels // groups * area), [2]
    mean, centered, variance = _moments(grouped, axes)
    inverse = (variance + node.get("epsilon", 1e-5)).sqrt().apply("Reciprocal")
    scale, bias = (node[index].to(x.dtype).align(1, x.rank) for index in (1, 2))
    y = (centered * inverse).reshape(*x.shape) * scale + bias
    return [result.to(node[0].dtype) for result in (y, mean.reshape(-1), inverse.reshape(-1))]


def _drop(node: Node, x: Value) -> list[Value]:
    """The result and the mask. It is the session that says whether to train."""
    graph, translation, ratio = node.graph, node.translation, node.get("ratio", 0.5)
    node.require(
        0 <= ratio < 1 or not translation.is_session,
        f"ratio value {ratio} is not valid. Please use a value in the interval [0,1)",
    )
    translation.is_random |= translation.is_training
    ratio = node.optional(1) or graph.constant(ratio, np.float32)
    trains = node.optional(2) or graph.constant(translation.is_training)
    return graph.add("Dropout", [x, ratio.detach(), trains], {}, (None, None))


def _shaped_dropout(node: Node) -> Value:
    x = node[0].widen()
    factors, _ = _drop(node, node.graph.full(node.get("shape", []), 1, x.dtype))
    y = x * factors
    node.require(y.shape == x.shape, f"the mask {factors.info} does not broadcast to {x.info}")
    return y.to(node[0].dtype)


def _lstm(node: Node) -> list[Value]:
    """ONNX's LSTM, once the weights are arranged as it wants them."""
    x, bias, state = node[0], node.optional(2), node.optional(3)
    node.require(x.rank == node[1].rank == 3, "the input and the weights must have 3 axes")
    (steps, batch, width), hidden = x.shape, node[1].shape[2]
    node.require(
        node[1].shape == (4, width + hidden, hidden),
        f"the weights must be {spaced([4, width + hidden, hidden])}",
    )
    order = [1, 3, 0, 2]  # Where the input, output, forget and candidate gates are.
    weights = node[1].take(order).apply("Transpose", perm=[0, 2, 1]).reshape(1, 4 * hidden, -1)
    inputs = [
        *(x, weights.slice(2, 0, width), weights.slice(2, width, width + hidden)),
        bias and bias.take(order).reshape(1, -1).pad(1, 0, 4 * hidden),
        node.optional(4) and node[4].to(np.int32),
        *(state and state.slice(0, index, index + 1) for index in (0, 1)),
    ]
    sequence, last, cell = node.graph.add("LSTM", inputs, {"hidden_size": hidden}, [None] * 3)
    if node.get("output_full_sequence", 1):
        return [sequence.reshape(steps, batch, hidden), cell.reshape(batch, hidden)]
    return [last.reshape(batch, hidden), cell.reshape(batch, hidden)]


def _dilate(x: Value, axis: int, factor: int) -> Value:
    shape = list(x.shape)
    shape[axis] *= factor
    spread = x.unsqueeze(axis + 1).pad(axis + 1, 0, factor - 1).reshape(*shape)
    return spread.slice(axis, 0, shape[axis] - factor + 1)


# Each list has this many entries for each spatial axis of each convolution in turn, and a default.
MULTICONV_LISTS = {
    "dilations": (1, 1),
    "inDilations": (1, 1),
    "pads": (2, 0),
    "outPads": (2, 0),
    "strides": (1, 1),
}


def _multi_conv(node: Node) -> list[Value]:
    results, done = [], 0
    for first in range(0, len(node.inputs), 3):
        x, kernel, bias = node[first], node[first + 1], node.optional(first + 2)
        count = x.rank - 2
        node.require(
            count > 0 and kernel.rank == x.rank, f"{kernel.info} is no kernel for {x.info}"
        )
        lists = {
            name: node.get(name, [])[done * each : (done + count) * each] or [filler] * count * each
            for name, (each, filler) in MULTICONV_LISTS.items()
        }
        done += count
        for axis, factor in enumerate(lists.pop("inDilations"), 2):
            x = _dilate(x, axis, factor) if factor != 1 else x
        margins = lists.pop("outPads")
        y = x.apply("Conv", kernel, group=x.shape[1] // max(kernel.shape[1], 1), **lists)
        y = y.apply("Pad", node.graph.integers([0, 0, *margins[:count], 0, 0, *margins[count:]]))
        results.append(y + bias.align(1, y.rank) if bias else y)
    return results


ONNX: dict[str, Rule] = {
    "BatchNormalization": _batch_normalization,
    "Dropout": lambda node: _drop(node, node[0]),
}
GRAPHCORE: dict[str, Rule] = {
    "BatchNormalization": _batch_normalization,
    "GroupNormalization": _group_normalization,
    "LSTM": _lstm,
    "MultiConv": _multi_conv,
    "ShapedDropout": _shaped_dropout,
}
