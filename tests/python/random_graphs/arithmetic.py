"""Steps that compute: elementwise, by reduction, and on the heavy kernels."""

import itertools
import math

import numpy as np

from . import estimates
from .builder import BOOL, INTEGERS
from .estimates import MATHS_ROUNDINGS, discontinuous, elementwise, moved, require, sums
from .movement import cast, fit, partner, random_axis, transpose

erf = np.vectorize(math.erf, otypes=[float])
MOST_PRODUCTS = 5_000_000  # The scalar evaluator is slow.


def is_float(x):
    return x.is_float


def is_number(x):
    return x.dtype != BOOL


def is_signed(x):
    return x.dtype.kind not in "bu"


def is_integer(x):
    return x.dtype in INTEGERS


def is_bool(x):
    return x.dtype == BOOL


def is_summable(x):
    return x.rank > 0 and (x.is_float or x.dtype.itemsize >= 4)


def basic(function):
    return lambda *operands: elementwise(function, *operands)


def maths(function, *, cancels=False):
    return lambda *xs: elementwise(function, *xs, roundings=MATHS_ROUNDINGS, cancels=cancels)


def stepped(function):
    return lambda *operands: discontinuous(function, *operands)


def divide(a, b):
    require(b.data.all())
    if a.is_float:
        return elementwise(np.divide, a, b)
    return discontinuous(lambda a, b: (a - np.fmod(a, b)) // b, a, b)


# The operator, the operands that it takes, and its estimate.
UNARY = [
    ("Neg", is_signed, basic(np.negative)),
    ("Abs", is_number, basic(np.abs)),
    ("Relu", is_signed, basic(lambda x: np.maximum(x, 0))),
    ("Sqrt", is_float, basic(np.sqrt)),
    ("Floor", is_float, stepped(np.floor)),
    ("Round", is_float, stepped(np.rint)),
    ("Sign", is_number, stepped(np.sign)),
    ("Not", is_bool, stepped(np.logical_not)),
    ("BitwiseNot", is_integer, stepped(np.invert)),
    ("Exp", is_float, maths(np.exp)),
    ("Log", is_float, maths(np.log)),
    ("Tanh", is_float, maths(np.tanh)),
    ("Sin", is_float, maths(np.sin)),
    ("Sigmoid", is_float, maths(lambda x: 1 / (1 + np.exp(-x)), cancels=True)),
    ("Gelu", is_float, maths(lambda x: x * (1 + erf(x / 2**0.5)) / 2, cancels=True)),
    ("HardSwish", is_float, maths(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), cancels=True)),
]
BINARY = [
    *[("Add", is_number, basic(np.add))] * 3,
    *[("Sub", is_number, basic(np.subtract))] * 2,
    *[("Mul", is_number, basic(np.multiply))] * 3,
    ("Div", is_number, divide),
    ("Max", is_number, basic(np.maximum)),
    ("Min", is_number, basic(np.minimum)),
    ("Less", is_number, stepped(np.less)),
    ("Equal", is_number, stepped(np.equal)),
    ("And", is_bool, stepped(np.logical_and)),
    ("Xor", is_bool, stepped(np.logical_xor)),
    ("BitwiseOr", is_integer, stepped(np.bitwise_or)),
]
# With the scalars that the passes look for.
BY_SCALAR = [
    ("Add", is_number, basic(np.add), [0, 1]),
    ("Mul", is_number, basic(np.multiply), [0, 1, 2]),
    ("Div", is_number, divide, [1, 2, 3, 4]),
    ("Pow", is_float, maths(np.power), [1, 2, 3, 4, 0.5, -0.5, -1, 1.5]),
]


def unary(builder):
    operator, suits, rule = builder.choose(UNARY)
    return builder.apply(operator, [builder.pick(suits)], rule)


def binary(builder):
    operator, suits, rule = builder.choose(BINARY)
    x = builder.pick(suits)
    operands = [x, partner(builder, x.shape, x.dtype, may_broadcast=True)]
    return builder.apply(operator, operands[:: builder.choose([1, -1])], rule)


def long_chain(builder):
    """More operations, and more operands, than one loop can hold."""
    x = builder.pick(lambda x: is_number(x) and x.size < 1000)
    for _ in range(builder.between(40, 70)):
        operator, function = builder.choose([("Sub", np.subtract), ("Min", np.minimum)])
        shape = [builder.choose([1, extent]) for extent in x.shape]
        x = builder.apply(operator, [x, builder.leaf(shape, x.dtype)], basic(function))
    return x


def by_scalar(builder):
    operator, suits, rule, scalars = builder.choose(BY_SCALAR)
    x = builder.pick(suits)
    return builder.apply(operator, [x, builder.given(builder.choose(scalars), x.dtype)], rule)


def any_cast(builder):
    return cast(builder, builder.pick(), builder.random_dtype())


def select(builder, condition, if_true, if_false):
    def rule(condition, *sides):
        return moved(lambda *data: np.where(condition.data, *data), *sides)

    return builder.apply("Where", [condition, if_true, if_false], rule)


def where(builder):
    x = builder.pick()
    condition = partner(builder, x.shape, BOOL, may_broadcast=True)
    sides = [x, partner(builder, x.shape, x.dtype, may_broadcast=True)]
    return select(builder, condition, *sides[:: builder.choose([1, -1])])


# ---- Reductions ----


def reduce(builder, x=None, *, keep=None):
    x = x or builder.pick(is_summable)
    axes = {x.rank - 1 if builder.chance(0.4) else random_axis(builder, x)}
    axes = tuple(sorted(axes | {axis for axis in range(x.rank) if builder.chance(0.2)}))
    keep = builder.chance(0.5) if keep is None else keep
    terms = math.prod(x.shape[axis] for axis in axes)
    operator = builder.choose(["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean"])
    require(terms or operator == "ReduceSum")

    def along(function):
        return lambda data: function(data, axes, keepdims=keep)

    def rule(x):
        if operator == "ReduceSum":
            return sums(along(np.sum), x, terms=terms)
        if operator == "ReduceMean":
            require(x.is_float)
            return estimates.mean(along(np.sum), x, terms=terms)
        data = along(np.max if operator == "ReduceMax" else np.min)(x.data)
        return estimates.Estimate(np.asarray(data), np.asarray(along(np.max)(x.error)))

    return builder.apply(operator, [x], rule, settings=[axes], keepdims=keep)


def against_reduction(builder):
    """What softmax and the normalisations are made of, and the planner fuses row by row."""
    x = builder.pick(is_summable)
    operator, suits, rule = builder.choose(BINARY)
    require(suits(x))
    return builder.apply(operator, [x, reduce(builder, x, keep=True)], rule)


def arg_max(builder):
    x = builder.pick(lambda x: is_number(x) and x.rank and x.size)
    axis = random_axis(builder, x)
    rule = stepped(lambda data: data.argmax(axis, keepdims=True))
    return builder.apply("ArgMax", [x], rule, axis=axis)


def cumulative_sum(builder):
    x = builder.pick(is_summable)
    axis = random_axis(builder, x)

    def rule(x):
        return sums(lambda data: data.cumsum(axis), x, terms=x.shape[axis], is_serial=True)

    return builder.apply("CumSum", [x], rule, settings=[axis])


def softmax(builder, x=None, axis=None):
    x = x or builder.pick(lambda x: x.is_float and x.rank)
    require(x.size)
    axis = builder.choose([-1, random_axis(builder, x)]) if axis is None else axis
    return builder.apply("Softmax", [x], lambda x: estimates.softmax(x, axis), axis=axis)


def layer_normalization(builder):
    x = builder.pick(lambda x: x.is_float and x.rank and x.size)
    axis = builder.choose([x.rank - 1, random_axis(builder, x)])

    def rule(x, scale):
        normal = estimates.normalize(x, tuple(range(axis, x.rank)), 0.25)
        return elementwise(np.multiply, normal, scale)

    operands = [x, builder.leaf(x.shape[axis:], x.dtype)]
    return builder.apply("LayerNormalization", operands, rule, axis=axis, epsilon=0.25)


# ---- Heavy kernels ----


def product(builder, a, b):
    require(max(a.size * b.shape[-1], b.size * a.shape[-2]) <= MOST_PRODUCTS)
    return builder.apply("MatMul", [a, b], lambda a, b: sums(np.matmul, a, b, terms=a.shape[-1]))


def matmul(builder):
    x = builder.pick(lambda x: is_summable(x) and x.rank > 1)
    batch = [builder.choose([1, extent, extent]) for extent in x.shape[:-2]] * builder.between(0, 1)
    extent = builder.choose([builder.random_extent(), 40, 70, x.shape[-1]])
    require(x.size * extent <= MOST_PRODUCTS)
    if builder.chance(0.25):
        return product(builder, partner(builder, (*batch, extent, x.shape[-2]), x.dtype), x)
    return product(builder, x, partner(builder, (*batch, x.shape[-1], extent), x.dtype))


def attention(builder):
    query = builder.pick(lambda x: x.dtype == np.float32 and x.rank > 1 and x.size)
    *batch, _, depth = query.shape
    count = builder.choose([1, 2, 7, 16, 33, 70, 150])
    key = partner(builder, (*batch, count, depth), query.dtype)
    key = transpose(builder, key, [*range(len(batch)), key.rank - 1, key.rank - 2])
    scores = product(builder, query, key)
    # Recognising attention changes how these steps round.
    for kind in builder.rng.permutation(["scale", "bias", "mask"])[: builder.between(0, 3)]:
        if kind == "scale":
            operands = [scores, builder.given(depth**0.5, scores.dtype)]
            scores = builder.apply("Div", operands, maths(np.divide))
        elif kind == "bias":
            bias = partner(builder, scores.shape, scores.dtype, may_broadcast=True)
            scores = builder.apply("Add", [scores, bias], maths(np.add, cancels=True))
        else:
            keep = partner(builder, scores.shape, BOOL, may_broadcast=True)
            scores = select(builder, keep, scores, builder.given(-100, scores.dtype))
    value = partner(builder, (*batch, count, builder.choose([1, 5, 16, 40])), query.dtype)
    return product(builder, softmax(builder, scores, -1), value)


def random_window(builder, x, *, may_dilate):
    window = {"kernel_shape": [], "strides": [], "dilations": [], "pads": [0] * 2 * (x.rank - 2)}
    is_usual = builder.chance(0.3)
    for axis, extent in enumerate(x.shape[2:]):
        size = 3 if is_usual else builder.choose([1, 1, 2, 3, 5])
        dilation = builder.choose([1, 1, 2]) if may_dilate and not is_usual else 1
        pads = [builder.between(0, size - 1), builder.between(0, size - 1)]
        if extent + sum(pads) <= (size - 1) * dilation:
            size, pads = 1, [0, 0]
        window["kernel_shape"].append(size)
        window["strides"].append(1 if is_usual else builder.choose([1, 1, 2, 3]))
        window["dilations"].append(dilation)
        window["pads"][axis :: x.rank - 2] = pads
    return window


def taps(data, fill, kernel_shape, strides, dilations, pads):
    """What each place in the window sees, stacked along a new first axis."""
    spatial = len(kernel_shape)
    widths = [(0, 0), (0, 0), *(pads[axis::spatial] for axis in range(spatial))]
    padded = np.pad(data, widths, constant_values=fill)
    axes = zip(padded.shape[2:], kernel_shape, strides, dilations, strict=True)
    slices = [
        [slice(tap * gap, extent - (size - 1 - tap) * gap, stride) for tap in range(size)]
        for extent, size, stride, gap in axes
    ]
    return np.stack([padded[..., *index] for index in itertools.product(*slices)])


def is_image(x):
    return x.is_float and 3 <= x.rank <= 5 and x.size


def convolution(builder):
    x = builder.pick(is_image)
    window = random_window(builder, x, may_dilate=True)
    channels, area = x.shape[1], math.prod(window["kernel_shape"])
    groups = builder.choose([1, 1, channels, math.gcd(channels, 6)])
    features = builder.choose([1, 1, 2] if groups > 6 else [1, 3, 8, 16, 19, channels // groups])
    require(x.size * features * area <= MOST_PRODUCTS)
    shape = (groups * features, channels // groups, *window["kernel_shape"])
    may_use_winograd = window["kernel_shape"][-2:] == [3, 3] and channels // groups % 4 == 0
    is_computed = builder.chance(0.2)
    weights = partner(builder, shape, x.dtype) if is_computed else builder.leaf(shape, x.dtype)

    def convolve(data, weights):
        seen = taps(data, 0, **window)
        grouped = seen.reshape(area, len(data), groups, channels // groups, -1)
        weights = weights.reshape(groups, features, -1, area)
        result = np.einsum("tngcp,gfct->ngfp", grouped, weights)
        return result.reshape(len(data), -1, *seen.shape[3:])

    def rule(x, weights):
        result = sums(convolve, x, weights, terms=area * channels // groups)
        if not may_use_winograd:
            return result
        # Its transforms mix a tile's pixels, so each error follows the largest of them.
        largest = convolve(np.abs(x.wide), np.abs(weights.wide)).max()
        mixing = MATHS_ROUNDINGS * estimates.epsilon(np.float32) * largest
        return estimates.rounded(result.wide, result.error + mixing, x.dtype)

    return builder.apply("Conv", [x, weights], rule, group=groups, **window)


def pool(builder):
    x = builder.pick(is_image)
    window = random_window(builder, x, may_dilate=False)
    area = math.prod(window["kernel_shape"])
    require(x.size * area <= MOST_PRODUCTS)

    def total(data):
        return taps(data, 0, **window).sum(0)

    def average(x):
        return estimates.mean(total, x, terms=area, count=total(np.ones(x.shape)))

    def peak(x):
        return moved(lambda data: taps(data, -np.inf, **window).max(0), x)

    operator, rule = builder.choose([("MaxPool", peak), ("AveragePool", average)])
    return builder.apply(operator, [x], rule, **window)


def blend(builder, x, like):
    """Something of the type and shape of `like` that depends on `x`."""
    other = cast(builder, fit(builder, x, like.shape), like.dtype)
    if other.shape == like.shape and builder.chance(0.5):
        return other
    operator, function = ("Xor", np.logical_xor) if is_bool(like) else ("Add", np.add)
    return builder.apply(operator, [like, other], basic(function))
