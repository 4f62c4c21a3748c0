"""Steps that move, join and index elements."""

import math

import numpy as np
from onnx import helper

from . import estimates
from .estimates import moved, require


def has_axes(x):
    return x.rank > 0


def random_axis(builder, x):
    return builder.between(0, x.rank - 1)


def with_extent(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def move(builder, operator, x, function, *settings, **attributes):
    return builder.apply(
        operator, [x], lambda x: moved(function, x), settings=settings, **attributes
    )


def cast(builder, x, dtype):
    if x.dtype == dtype:
        return x
    to = helper.np_dtype_to_tensor_dtype(dtype)
    return builder.apply("Cast", [x], lambda x: estimates.cast(x, dtype), to=to)


def reshape(builder, x, shape):
    return move(builder, "Reshape", x, lambda data: data.reshape(shape), shape, allowzero=1)


def transpose(builder, x, order):
    return move(builder, "Transpose", x, lambda data: data.transpose(order), perm=order)


def expand(builder, x, shape):
    require(math.prod(shape) <= builder.size_limit)
    if x.shape == tuple(shape):
        return x
    return move(builder, "Expand", x, lambda data: np.broadcast_to(data, shape), shape)


def cut(builder, x, axis, count):
    """Some `count` evenly spaced elements along the axis, forwards or backwards."""
    extent = x.shape[axis]
    step = builder.between(1, min(3, (extent - 1) // (count - 1))) if count > 1 else 1
    start = builder.between(0, extent - 1 - (count - 1) * step) if count else 0
    end = start + count * step
    if count and builder.chance(0.25):
        start, end, step = end - step, start - extent - 1, -step
    index = (slice(None),) * axis + (slice(start, end, step),)
    return move(builder, "Slice", x, lambda data: data[index], [start], [end], [axis], [step])


def fit(builder, x, shape):
    """A view of `x` that broadcasts to `shape`, by whatever movement it takes."""
    if x.shape == shape:
        return x
    if x.rank > 1 and sorted(x.shape) == sorted(shape):
        order = np.empty(x.rank, int)
        order[np.argsort(shape)] = np.argsort(x.shape)
        return transpose(builder, x, order.tolist())
    if x.rank == len(shape) and x.size and builder.chance(0.8):
        for axis, wanted in enumerate(shape):
            if x.shape[axis] not in (1, wanted):
                x = cut(builder, x, axis, wanted if wanted < x.shape[axis] else 1)
        return x
    require(x.size or not math.prod(shape))
    while math.prod(shape) > x.size:
        shape = with_extent(shape, builder.between(0, len(shape) - 1), 1)
    if math.prod(shape) < x.size:
        x = cut(builder, reshape(builder, x, [x.size]), 0, math.prod(shape))
    return reshape(builder, x, shape)


def partner(builder, shape, dtype, *, may_broadcast=False):
    """Another operand: a view of an old value, a new leaf, or a view of one."""
    shape = tuple(shape)
    if builder.chance(0.5):
        x = cast(builder, fit(builder, builder.choose(builder.values), shape), dtype)
    elif len(shape) > 1 and builder.chance(0.2):
        shuffled = builder.rng.permutation(shape).tolist()
        x = fit(builder, builder.leaf(shuffled, dtype), shape)
    else:
        ones = builder.choose([0, 0.5, 1] if may_broadcast else [0, 0, 0, 0.5])
        x = builder.leaf([1 if builder.chance(ones) else extent for extent in shape], dtype)
    return x if may_broadcast else expand(builder, x, shape)


def indices(builder, shape, extent):
    require(extent > 0)
    if builder.chance(0.7):
        data = builder.rng.integers(-extent, extent, shape)
        dtype = builder.choose([np.int32, np.int64])
        return builder.given(data, dtype, is_input=builder.chance(0.6))
    operands = [partner(builder, shape, np.dtype(np.int64)), builder.integers(extent)]
    return builder.apply("Mod", operands, lambda a, b: estimates.discontinuous(np.mod, a, b))


def any_reshape(builder):
    x = builder.pick()
    shape = list(x.shape)
    for _ in range(builder.between(1, 3)):
        axis = builder.between(0, len(shape))
        run = math.prod(shape[axis : axis + 2])
        factor = builder.choose([f for f in range(1, 40) if run % f == 0])
        pair = builder.choose([[factor, run // factor], [run // factor, factor], [run]])
        shape[axis : axis + 2] = pair if builder.chance(0.7) else [1, *shape[axis : axis + 2]]
    return reshape(builder, x, shape)


def any_transpose(builder):
    x = builder.pick(lambda x: x.rank > 1)
    return transpose(builder, x, builder.rng.permutation(x.rank).tolist())


def any_slice(builder):
    x = builder.pick(has_axes)
    axis = random_axis(builder, x)
    least = 0 if builder.chance(0.05) else (x.shape[axis] + 2) // 3
    return cut(builder, x, axis, builder.between(least, x.shape[axis]))


def any_expand(builder):
    x = builder.pick()
    shape = [builder.between(1, 5) if extent == 1 else extent for extent in x.shape]
    return expand(builder, x, [builder.between(1, 3)] * (1 not in x.shape) + shape)


def tile(builder):
    x = builder.pick(has_axes)
    repeats = with_extent((1,) * x.rank, random_axis(builder, x), builder.between(2, 3))
    return move(builder, "Tile", x, lambda data: np.tile(data, repeats), repeats)


def pad(builder):
    x = builder.pick(lambda x: x.rank and x.size)
    mode = builder.choose(["constant", "constant", "constant", "edge", "reflect", "wrap"])
    widths = builder.rng.choice([0, 0, 1, 2], (x.rank, 2))
    if mode != "constant":
        widths = np.minimum(widths, np.array(x.shape)[:, None] - 1)
    return move(builder, "Pad", x, lambda d: np.pad(d, widths, mode), widths.T.ravel(), mode=mode)


def concat(builder):
    x = builder.pick(has_axes)
    axis = random_axis(builder, x)
    parts = [x]
    for _ in range(builder.between(1, 3)):
        extent = x.shape[axis] if builder.chance(0.5) else builder.random_extent()
        part = partner(builder, with_extent(x.shape, axis, extent), x.dtype)
        parts.insert(builder.between(0, len(parts)), part)

    def rule(*parts):
        return moved(lambda *data: np.concatenate(data, axis), *parts)

    return builder.apply("Concat", parts, rule, axis=axis)


def gather(builder):
    x = builder.pick(has_axes)
    axis = random_axis(builder, x)
    if builder.chance(0.3):
        operator, take = "GatherElements", np.take_along_axis
        shape = with_extent(x.shape, axis, builder.between(1, 5))
    else:
        operator, take = "Gather", np.take
        shape = builder.choose([(), (x.shape[axis],), (builder.random_extent(),), (2, 3)])
    require(x.size * math.prod(shape) <= builder.size_limit**2)

    def rule(x, chosen):
        return moved(lambda data: take(data, chosen.data, axis), x)

    return builder.apply(operator, [x, indices(builder, shape, x.shape[axis])], rule, axis=axis)


def scatter(builder):
    """Replaces distinct rows, or combines into rows that may repeat."""
    x = builder.pick(lambda x: x.rank and x.size)
    reduction = builder.choose(["none"] if x.dtype == bool else ["none", "none", "add", "max"])
    count = builder.between(1, min(x.shape[0], 40))
    rows = builder.rng.choice(x.shape[0], count, replace=reduction != "none")
    where = builder.given(rows[:, None], np.int64, is_input=builder.chance(0.6))
    updates = partner(builder, with_extent(x.shape, 0, count), x.dtype)

    def combine(data):
        result = data[: x.shape[0]].copy()
        if reduction == "none":
            result[rows] = data[x.shape[0] :]
        else:
            (np.add if reduction == "add" else np.maximum).at(result, rows, data[x.shape[0] :])
        return result

    def rule(x, _, updates):
        both = moved(lambda *data: np.concatenate(data), x, updates)
        if reduction == "add":
            return estimates.sums(combine, both, terms=count)
        return moved(combine, both)

    return builder.apply("ScatterND", [x, where, updates], rule, reduction=reduction)


def triangle(builder):
    x = builder.pick(lambda x: x.rank > 1)
    offset = builder.between(-2, 2)
    return move(builder, "Trilu", x, lambda data: np.triu(data, offset), offset)
