"""Graphcore's operators that move, choose and order elements."""

import math
from collections.abc import Sequence

import numpy as np

from tensmith._convert import is_float
from tensmith.compat.popart._enums import ScatterReduction
from tensmith.compat.popart._errors import require
from tensmith.compat.popart._graph import Value, concatenate
from tensmith.compat.popart._node import Node, Rule

# ---- Static ----


def _slice(node: Node) -> Value:
    names = ["starts", "ends", *(["axes"] if node.get("axes", []) else [])]
    return node[0].apply("Slice", *(node.graph.integers(node.get(name)) for name in names))


def _subsample(node: Node) -> Value:
    x, strides = node[0], node.get("strides")
    node.require(len(strides) <= x.rank, f"it has {len(strides)} strides for {x.rank} axes")
    for axis, stride in enumerate(strides):
        require(stride > 0, f"Strides invalid. {stride} stride at index {axis} of {node}")
        x = x.slice(axis, 0, x.shape[axis], stride)
    return x


def _reverse(node: Node) -> Value:
    x = node[0]
    axes = node.get("dimensions")
    for axis in axes:
        invalid = f"invalid dimension '{axis}'"
        node.require(axis >= 0, f"{invalid}. Only positive dimensions are supported")
        node.require(axis < x.rank, f"{invalid} for input tensor of rank {x.rank}")
        node.require(axes.count(axis) == 1, f"Dimension {axis} appears multiple times")
        x = x.slice(axis, -1, -x.shape[axis] - 1, -1)
    return x


def _depth_to_space(node: Node) -> Value:
    mode = node.get("mode", "DCR")
    return node[0].apply("DepthToSpace", blocksize=node.get("blocksize"), mode=mode)


# ---- Windows at run-time offsets ----

Window = Sequence[tuple[int, Value]]  # Axes, each with the positions along it.


def _window(node: Node) -> Window:
    x, offsets = node[0], node[1].to(np.int64).reshape(-1)
    axes, sizes = [node.axis(axis, x.rank) for axis in node.get("axes")], node.get("sizes")
    node.require(
        len(set(axes)) == len(axes) == len(sizes) == offsets.size,
        f"it needs one size and one offset for each of the axes {axes}",
    )
    window = []
    for index, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        node.require(
            0 <= size <= x.shape[axis], f"size {size} does not fit axis {axis} of {x.info}"
        )
        offset = offsets.take(index)
        # A negative offset is as wrong as one past the end, and fails the step in the same way.
        offset = offset.where(~(offset < 0), x.shape[axis])
        window.append((axis, node.graph.positions(size) + offset))
    return window


def _read(x: Value, window: Window) -> Value:
    for axis, positions in window:
        x = x.take(positions, axis)
    return x


def _write(x: Value, window: Window, part: Value) -> Value:
    if not window:
        return part
    (axis, positions), *rest = window
    rows = _write(x.take(positions, axis), rest, part)
    return x.apply(
        "ScatterElements", positions.align(axis, x.rank).expand(rows.shape), rows, axis=axis
    )


def _dynamic_slice(node: Node) -> Value:
    part, example = _read(node[0], _window(node)), node.optional(2)
    return part.reshape(*example.shape) if example else part


def _dynamic_write(node: Node) -> Value:
    x, window = node[0], _window(node)
    old = _read(x, window)
    if node.operator == "DynamicZero":
        return _write(x, window, node.graph.full(old.shape, 0, x.dtype))
    part = node[2]
    node.require(
        [n for n in part.shape if n != 1] == [n for n in old.shape if n != 1],
        f"the slice is {part.info}, but the window is {old.info}",
    )
    part = part.reshape(*old.shape)
    return _write(x, window, old + part if node.operator == "DynamicAdd" else part)


def _sequence_slice(node: Node) -> Value:
    source, target = node[0], node[1]
    counts, starts, places = (node[i].to(np.int64).reshape(-1, 1) for i in (2, 3, 4))
    node.require(
        source.rank and target.rank and source.shape[1:] == target.shape[1:],
        f"the source {source.info} and the destination {target.info} must have the same rows",
    )
    node.require(
        counts.size == starts.size == places.size, "N and both offsets must have the same length"
    )
    steps = node.graph.positions(target.shape[0]) - places  # For each copy and row of the target.
    covers = (~(steps < 0) & (steps < counts)).to(np.int32)
    last = covers.apply("ArgMax", axis=0, select_last_index=1)
    is_covered = covers.reduce("Max", [0]).to(np.bool_)
    rows = (steps + starts).apply("GatherElements", last, axis=0).reshape(-1).where(is_covered, 0)
    otherwise = 0 if node.get("zeroUnused", 0) else target
    return source.take(rows).where(is_covered.align(0, target.rank), otherwise)


# ---- Gather and scatter ----


def _group_count(node: Node) -> int:
    groups: int = node.get("group_size", 1)
    node.require(
        groups == 1 or node[0].shape[:1] == node[1].shape[:1] == (groups,),
        f"its inputs must start with an axis of group_size, {groups}",
    )
    return groups


def _grouped_gather(node: Node) -> Value:
    x, positions, groups = node[0], node[1], _group_count(node)
    axis = node.axis(node.get("axis", 0), x.rank)
    if groups == 1:
        return x.take(positions, axis)
    node.require(axis > 0, "axis 0 holds the groups")
    parts = [x.slice(0, i, i + 1).take(positions.take(i), axis) for i in range(groups)]
    return concatenate(parts, 0)


def _spread(node: Node, positions: Value, x: Value, axis: int) -> Value:
    """A vector of positions lies along `axis`. Any other shape lines up with the first axes."""
    is_grouped = _group_count(node) > 1
    node.require(positions.rank <= x.rank, "Invalid rank for indices input.")
    if positions.rank == 1 + is_grouped < x.rank:
        shape = [1] * x.rank
        shape[0], shape[axis] = positions.shape[0], positions.shape[-1]
        if axis and not is_grouped:
            shape[0] = 1
        positions = positions.reshape(*shape)
    positions = positions.align(0, x.rank)
    node.require(
        all(m in (1, n) for m, n in zip(positions.shape, x.shape, strict=True)),
        f"Failed to expand 'indices' shape {list(positions.shape)} to {list(x.shape)}",
    )
    node.require(
        positions.shape[axis] == x.shape[axis],
        "Partial broadcasting of indices is not currently supported",
    )
    return positions.expand(x.shape)


def _scatter_reduce(node: Node) -> Value:
    graph, x, initial = node.graph, node[0].widen(), node.optional(2)
    axis, size = node.axis(node.get("axis", -1), x.rank), node.get("axis_size")
    node.require(size > 0, f"axis_size = {size} is not valid")
    shape = [size if index == axis else extent for index, extent in enumerate(x.shape)]
    positions = node[1].to(np.int64)
    if node.get("enable_index_broadcast", 1):
        positions = _spread(node, positions, x, axis)
    else:
        node.require(positions.rank == x.rank, "Invalid rank for indices input.")
        for index, extent in enumerate(positions.shape):
            x = x.slice(index, 0, extent)

    def scatter(base: Value, updates: Value, kind: str) -> Value:
        return base.apply("ScatterElements", positions, updates, axis=axis, reduction=kind)

    kind = node.get("reduction", "sum")
    node.require(kind in SCATTER_REDUCTIONS.values(), f"reduction is '{kind}'")
    kind = "add" if kind == "sum" else kind
    if initial:
        y = scatter(initial.to(x.dtype), x, kind)
    elif kind in ("max", "min"):
        low, high = (-np.inf, np.inf) if is_float(x.dtype) else _integer_limits(x)
        y = scatter(graph.full(shape, low if kind == "max" else high, x.dtype), x, kind)
        hits = scatter(graph.full(shape, 0, np.int32), graph.full(x.shape, 1, np.int32), "none")
        y = y.where(hits.to(np.bool_), 0)
    else:
        y = scatter(graph.full(shape, kind == "mul", x.dtype), x, kind)
    return y.to(node[0].dtype)


def _integer_limits(x: Value) -> tuple[int, int]:
    return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max


SCATTER_REDUCTIONS = dict(zip(ScatterReduction, ("sum", "max", "min", "mul", "none"), strict=True))

# ---- Order ----


def _sorted(x: Value, axis: int, descending: int = 0) -> list[Value]:
    attributes = {"axis": axis, "descending": descending}
    values, positions = x.graph.add("ai.tensmith:Sort", [x], attributes, (None, None))
    return [values, positions.to(np.int32)]


def _reduce_median(node: Node) -> list[Value]:
    x = node[0]
    axes = sorted({node.axis(axis, x.rank) for axis in node.get("axes", range(x.rank))})
    others = [axis for axis in range(x.rank) if axis not in axes]
    count = math.prod(x.shape[axis] for axis in axes)
    rows = (x.apply("Transpose", perm=others + axes) if x.rank else x).reshape(-1, count)
    if node.get("keepdims", 1):
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    else:
        shape = [x.shape[axis] for axis in others]
    return [part.take((count - 1) // 2, 1).reshape(*shape) for part in _sorted(rows, 1)]


GRAPHCORE: dict[str, Rule] = {
    "DepthToSpace": _depth_to_space,
    "DynamicAdd": _dynamic_write,
    "DynamicSlice": _dynamic_slice,
    "DynamicUpdate": _dynamic_write,
    "DynamicZero": _dynamic_write,
    "Gather": _grouped_gather,
    "ReduceMedian": _reduce_median,
    "Reshape": lambda node: node[0].apply("Reshape", node.graph.integers(node.get("shape", []))),
    "Reverse": _reverse,
    "ScatterReduce": _scatter_reduce,
    "SequenceSlice": _sequence_slice,
    "Slice": _slice,
    "Sort": lambda node: _sorted(node[0], node.get("axis", -1), node.get("descending", 0)),
    "Subsample": _subsample,
}
