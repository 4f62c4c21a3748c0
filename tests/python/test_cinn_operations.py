"""Each of NetBuilder's operations against NumPy, over types, ranks and broadcasts."""

import functools
import itertools
import math
import zlib

import ml_dtypes
import numpy as np
import pytest

from distributions import assert_frequency, assert_normal, assert_uniform, assert_unrelated
from tensmith.compat.cinn.common import DefaultHostTarget
from tensmith.compat.cinn.frontend import NetBuilder

TARGET = DefaultHostTarget()
REALS = ["float32", "float64"]
FLOATS = ["float16", "bfloat16", *REALS]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = FLOATS + INTEGERS
DTYPES = [*NUMBERS, "bool"]
SOME = ["float16", "float32", "float64", "int32", "int64"]
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-6, "float64": 1e-14}


def values(shape, dtype="float32", low=-5, high=5, salt=0):
    random = np.random.default_rng(zlib.crc32(repr((shape, dtype, salt)).encode()))
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    if dtype in INTEGERS:
        return np.asarray(random.integers(max(low, np.iinfo(dtype).min), high, shape, dtype))
    return np.asarray(random.uniform(low, high, shape)).astype(dtype)


def bits(shape, dtype):
    """Integers of every magnitude."""
    if dtype == "bool":
        return values(shape, dtype)
    limits = np.iinfo(dtype)
    return values(shape, dtype, limits.min, limits.max) >> values(shape, dtype, 0, limits.bits)


def wide(x):
    return x.astype(np.float64) if x.dtype.name in FLOATS else x


def run(name, /, *arguments, **options):
    """Arrays among the arguments become inputs."""
    builder, feeds = NetBuilder(name), {}

    def given(value):
        if isinstance(value, list):
            return [given(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        variable = builder.create_input(value.dtype.name, value.shape, "x")
        feeds[variable] = value.view(np.uint16) if value.dtype.name == "bfloat16" else value
        return variable

    result = getattr(builder, name)(
        *map(given, arguments), **{key: given(value) for key, value in options.items()}
    )
    fetched = result if isinstance(result, list) else [result]
    tensors = builder.build().build_and_get_output(TARGET, [*feeds], [*feeds.values()], fetched)
    arrays = [t.numpy(TARGET).view(x.type()) for t, x in zip(tensors, fetched, strict=True)]
    assert [list(array.shape) for array in arrays] == [x.shape() for x in fetched]
    return arrays if isinstance(result, list) else arrays[0]


def check(found, expected, dtype=None, scale=0):
    """`scale` is the size of the terms of a sum, whose error follows them and not the result."""
    expected = np.asarray(expected)
    expected = expected.astype(dtype or expected.dtype)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if tolerance := TOLERANCES.get(found.dtype.name):
        floor = tolerance * scale + float(ml_dtypes.finfo(found.dtype).smallest_subnormal)
        np.testing.assert_allclose(wide(found), wide(expected), tolerance, floor)
    else:
        np.testing.assert_array_equal(found, expected)


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


# ---- Elementwise ----

erf = np.vectorize(math.erf)
width = lambda x: 8 * x.itemsize  # noqa: E731
unsigned = lambda x: x.view(f"u{x.itemsize}")  # noqa: E731
REAL_FUNCTIONS = {
    **{name: getattr(np, name) for name in ["sqrt", "cbrt", "exp", "log", "log2", "log10"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{name: getattr(np, name) for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]},
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: x**-0.5,
    "erf": erf,
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
UNARY = {
    **{name: (function, FLOATS) for name, function in REAL_FUNCTIONS.items()},
    **{name: (getattr(np, name), NUMBERS) for name in ["abs", "negative", "sign"]},
    **{name: (getattr(np, name), NUMBERS) for name in ["floor", "ceil", "trunc"]},
    "round": (lambda x: np.copysign(np.floor(abs(x) + 0.5), x), NUMBERS),
    "relu": (lambda x: np.maximum(x, 0), NUMBERS),
    "identity": (np.copy, DTYPES),
}


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    function, dtypes = UNARY[name]
    for dtype, shape in itertools.product(dtypes, [(), (3, 1, 37)]):
        x = values(shape, dtype, -2, 3)
        check(run(name, x=x), function(wide(x)), dtype, scale=name == "gelu")


@pytest.mark.parametrize("dtype", DTYPES)
def test_predicates(dtype):
    x = np.array([0, 1, 3, *([np.nan, np.inf, -np.inf] if dtype in FLOATS else [])]).astype(dtype)
    for name in "is_nan", "is_inf", "is_finite":
        check(run(name, x), getattr(np, name.replace("_", ""))(wide(x)))
    check(run("logical_not", x), np.logical_not(wide(x)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bits(dtype):
    x = np.append(bits((99,), dtype), np.array([0, -1]).astype(dtype))
    check(run("bitwise_not", x), ~x)
    check(run("popc", x), [n.bit_count() for n in unsigned(x).tolist()], dtype)
    check(run("clz", x), [width(x) - n.bit_length() for n in unsigned(x).tolist()], dtype)
    counts = values((3, 1), dtype, 0, width(x))
    check(run("left_shift", x, counts), x << counts)
    check(run("right_shift", x, counts), x >> counts)
    check(run("logical_right_shift", x, counts), unsigned(x) >> unsigned(counts), dtype)


BINARY = {
    **{name: (getattr(np, name), NUMBERS) for name in ["subtract", "mod", "remainder"]},
    **dict.fromkeys(["add", "elementwise_add"], (np.add, DTYPES)),
    **dict.fromkeys(["multiply", "elementwise_mul"], (np.multiply, DTYPES)),
    "divide": (np.divide, NUMBERS),  # Converting the quotient to an integer truncates it.
    "floor_divide": (np.floor_divide, NUMBERS),
    "pow": (np.power, NUMBERS),
    "atan2": (np.atan2, FLOATS),
    "max": (np.maximum, DTYPES),
    "min": (np.minimum, DTYPES),
    **{f"bitwise_{x}": (getattr(np, f"bitwise_{x}"), DTYPES[4:]) for x in ["and", "or", "xor"]},
}
COMPARISONS = {
    **{name: getattr(np, name) for name in ["equal", "not_equal", "less_equal", "greater_equal"]},
    **{f"{name}_than": getattr(np, name) for name in ["less", "greater"]},
    **{f"logical_{name}": getattr(np, f"logical_{name}") for name in ["and", "or", "xor"]},
}
BROADCASTS = [((), ()), ((2, 1, 19), (3, 1)), ((5,), (2, 2, 1, 2, 5))]


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    function, dtypes = BINARY[name]
    for dtype, (first, second) in itertools.product(dtypes, BROADCASTS):
        x, y = values(first, dtype), values(second, dtype, 0 if name == "pow" else -5, salt=1)
        y = np.where(y == 0, np.ones_like(y), y)
        check(run(name, x=x, y=y), function(wide(x), wide(y)), dtype)


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparison(name):
    for dtype, shapes in itertools.product(DTYPES, BROADCASTS):
        x, y = (values(shape, "int8", -1, 2, i).astype(dtype) for i, shape in enumerate(shapes))
        check(run(name, x, y), COMPARISONS[name](wide(x), wide(y)))


def test_axis_lines_up_the_operand_of_lower_rank():
    x, y = values((3, 3, 3)), values((3,))
    for axis, shape in (0, (3, 1, 1)), (1, (3, 1)), (2, (3,)), (-1, (3,)):
        check(run("subtract", x, y, axis=axis), x - y.reshape(shape))
        check(run("subtract", y, x, axis), y.reshape(shape) - x)


@pytest.mark.parametrize("dtype", SOME)
def test_select_sum_and_scale(dtype):
    x, y, condition = values((4, 5), dtype), values((5,), dtype), values((4, 1), "bool")
    check(run("select", condition, true_value=x, false_value=y), np.where(condition, x, y))
    check(run("sum", inputs=[x, y, x]), 2 * wide(x) + y, dtype, scale=10)
    check(run("scale", x, scale=3.0, bias=-2.0), wide(x) * 3 - 2, dtype, scale=15)
    check(run("scale", x, 3, -2, bias_after_scale=False), (wide(x) - 2) * 3, dtype, scale=15)
    check(run("relu6", a=x * 2), np.clip(x * 2, 0, 6))
    check(run("relu6", x, threshold=2.0), np.clip(x, 0, 2))


@pytest.mark.parametrize("dtype", REALS)
def test_isclose(dtype):
    x = np.array([0, 1e-9, 1, 1.000005, 1.05, 100, 111, np.inf, -np.inf, np.nan], dtype)
    for options in {}, {"equal_nan": True}, {"rtol": 0.1, "atol": 0.0}:
        check(run("isclose", x[:, None], x, **options), np.isclose(x[:, None], x, **options))


def test_cast_between_all_types():
    for source, target in itertools.product(DTYPES, DTYPES):
        x = values((2, 9), source, 0, 100)
        check(run("cast", x, dtype=target), wide(x), target)


def test_bitcast_adds_or_removes_a_last_axis():
    x = values((3, 8), "uint8", 0, 256).view("int64")[:, 0]
    for dtype in NUMBERS:
        expected = x[:, None].view(dtype).squeeze()
        found = run("bitcast_convert", x, dtype)
        assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())
        check(run("bitcast_convert", expected, dtype="int64"), x)


# ---- Reductions and sorting ----


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "all", "any"])
def test_reduction(name):
    dtypes = ["bool"] if name in ("all", "any") else [*SOME, "bfloat16", "uint8"]
    for dtype, axes, keeps in itertools.product(dtypes, [[], [1], [-1, 0]], [False, True]):
        x = values((2, 3, 4), dtype, 1, 2 + (dtype in INTEGERS))
        expected = np.atleast_1d(getattr(np, name)(wide(x), tuple(axes) or None, keepdims=keeps))
        options = {"dim": axes, "keep_dim": True} if keeps else {"axis": axes, "keepdim": False}
        check(run(f"reduce_{name}", x, **options), expected, dtype)


@pytest.mark.parametrize("dtype", SOME)
def test_orders(dtype):
    for shape, axis in ((70,), 0), ((4, 9, 5), 1), ((3, 80), -1):
        x = values(shape, dtype)
        for name, keeps in itertools.product(["argmax", "argmin"], [False, True]):
            expected = np.atleast_1d(getattr(np, name)(x, axis, keepdims=keeps))
            check(run(name, x, axis=axis, keep_dim=keeps), expected, "int32")
        for rises in True, False:
            order = np.argsort(x if rises else -x, axis, kind="stable")
            ordered = np.take_along_axis(x, order, axis)
            check(run("sort", operand=x, axis=axis, is_ascend=rises), ordered)
            check(run("argsort", x, axis, rises)[0], order, "int32")
            best, places = run("top_k", x, k=3, axis=axis, largest=not rises)
            check(best, ordered.take(range(3), axis))
            check(places, order.take(range(3), axis))


# ---- Creation ----


def test_constants():
    check(run("constant", 1.5), [1.5], "float64")
    check(run("constant", value=[[1, 2], [3, 4]], name="c"), [[1, 2], [3, 4]], "int64")
    check(run("constant", [True, False], "c"), [True, False])
    check(run("fill_constant", [2], 3, "c", False), [3, 3], "int64")
    check(run("fill_constant", [], "-inf", "c", "float16"), -np.inf, "float16")
    check(run("fill_constant", [1], str(2**63 + 1), dtype="uint64"), np.array([2**63 + 1]))
    check(run("fill_constant", [1], "False", dtype="bool"), [False])
    for dtype in DTYPES:
        check(run("constant", [0.0, 2.5], "c", dtype), [0.0, 2.5], dtype)
        check(run("fill_constant", shape=[9, 10], value=2.5, dtype=dtype), [[2.5] * 10] * 9, dtype)


@pytest.mark.parametrize("dtype", SOME)
def test_arange(dtype):
    for bounds in (0, 5, 1), (100, -100, -1), (1, 9, 2.5), (3, 3, 1):
        check(run("arange", *bounds, dtype), np.arange(*bounds), dtype)


@pytest.mark.parametrize("dtype", REALS)
def test_random_floats(dtype):
    sample = run("gaussian_random", [256, 256], mean=2.0, std=3.0, dtype=dtype)
    assert (sample.dtype, sample.shape) == (dtype, (256, 256))
    assert_normal(sample, 2, 3)
    assert_unrelated(sample, run("gaussian_random", [256, 256], 2.0, 3.0, 0, dtype))
    np.testing.assert_array_equal(
        run("gaussian_random", [9], 0.1, 0.0, 7, dtype), np.dtype(dtype).type(0.1)
    )
    assert_uniform(run("uniform_random", [256, 256], dtype=dtype), -1, 1)
    marked = run("uniform_random", [5, 5], 2.0, 3.0, 1, dtype, 3, 5, diag_val=-1.0)
    assert np.flatnonzero(marked == -1).tolist() == [0, 6, 12]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_randint(dtype):
    sample = run("randint", [100, 100], min=-2, max=3, dtype=dtype)
    check(np.unique(sample), range(-2, 3), dtype)
    assert_frequency(np.sum(sample == 2), sample.size, 0.2)


# ---- Movement ----

INDEX = np.array([2, 0, 2, 1], np.int32)
TUPLES = np.array([[[1, 2], [0, 0]]], np.int64)
MOVES = [
    ("reshape", {"shape": [0, -1, 2]}, lambda x: x.reshape(3, 10, 2)),
    ("transpose", {"axis": [2, 0, 1]}, lambda x: x.transpose(2, 0, 1)),
    ("expand_dims", {"axes": [0, -1, 2]}, lambda x: np.expand_dims(x, (0, -1, 2))),
    ("broadcast_to", {"out_shape": [2, 3, 4, 5]}, lambda x: np.stack([x, x])),
    (
        "broadcast_to",
        {"out_shape": [5, 3, 2, 4], "broadcast_axes": [1, 3, 0]},
        lambda x: np.stack([x.transpose(2, 0, 1)] * 2, 2),
    ),
    ("slice", {"axes": [2, 0], "starts": [-3, 1], "ends": [99, -1]}, lambda x: x[1:-1, :, -3:]),
    ("slice", {"axes": [2], "starts": [9], "ends": [0], "strides": [-2]}, lambda x: x[..., :0:-2]),
    ("slice", {"axes": [1], "starts": [2], "ends": [3], "decrease_axis": [1]}, lambda x: x[:, 2]),
    ("reverse", {"axis": [0, -1]}, lambda x: x[::-1, :, ::-1]),
    ("flip", {"axis": [1]}, lambda x: x[:, ::-1]),
    ("repeat", {"repeats": 3, "axis": 1}, lambda x: x.repeat(3, 1)),
    ("repeat", {"repeats": 2, "axis": -1}, lambda x: x.repeat(2, -1)),
    ("gather", {"index": INDEX}, lambda x: x[INDEX]),
    ("gather", {"index": INDEX, "axis": -1}, lambda x: x[..., INDEX]),
    ("gather", {"index": INDEX.reshape(1, 4, 1), "axis": 1}, lambda x: x[:, INDEX]),
    ("gather_nd", {"index": TUPLES}, lambda x: x[TUPLES[..., 0], TUPLES[..., 1]]),
]


@pytest.mark.parametrize(("name", "options", "function"), MOVES, ids=[move[0] for move in MOVES])
def test_movement(name, options, function):
    for dtype in DTYPES:
        x = values((3, 4, 5), dtype, 0, 100)
        check(run(name, x=x, **options), function(x))


def test_axes_of_extent_one():
    x = values((1, 3, 1, 1))
    scalar = x[0, 0, 0, 0, ...]
    check(run("sort", scalar, 0, True), scalar)
    check(run("top_k", scalar, 1, -1, True)[1], 0)
    check(run("softmax", scalar), 1, "float32")
    check(run("reduce_sum", scalar, [0]), [scalar])
    check(run("squeeze", a=x), x.reshape(3))
    check(run("squeeze", x, axes=[0, -1]), x.reshape(3, 1))
    check(run("broadcast_to", x.ravel(), [2, 3, 3]), np.broadcast_to(x.reshape(3, 1), (2, 3, 3)))
    check(run("broadcast_to", x[0, 0, 0], [2, 3]), np.full((2, 3), x.flat[0]))
    check(run("slice", x.ravel(), [0], [1], [2], decrease_axis=[0]), x.ravel()[1:2])


@pytest.mark.parametrize("dtype", [*SOME, "bool"])
def test_joining_and_splitting(dtype):
    x, y = values((2, 6, 3), dtype), values((2, 1, 3), dtype)
    check(run("concat", xs=[x, y, x], axis=-2), np.concatenate([x, y, x], 1))
    for sections, places in ([3], 3), ([1], 1), ([1, -1, 2], [1, 4]), ([2, 4], [2]):
        parts = run("split", x, num_or_sections=sections, axis=1)
        for part, expected in zip(parts, np.split(x, places, 1), strict=True):
            check(part, expected)


@pytest.mark.parametrize("dtype", SOME)
def test_updates(dtype):
    x, patch = values((3, 4, 5), dtype), values((2, 4, 2), dtype)
    expected = x.copy()
    expected[1:, :, :0:-2] = patch
    check(run("slice_assign", x, patch, [0, 2], [1, 4], [9, 0], strides=[1, -2]), expected)
    for axis in 0, 1, -1:
        updates = values(x.take(INDEX, axis).shape, dtype, salt=1)
        assigned, added = x.copy(), wide(x).copy()
        np.moveaxis(assigned, axis, 0)[INDEX] = np.moveaxis(updates, axis, 0)
        np.add.at(np.moveaxis(added, axis, 0), INDEX, np.moveaxis(updates, axis, 0))
        check(run("scatter_assign", x, updates=updates, index=INDEX, axis=axis), assigned)
        check(run("scatter_add", x, updates, INDEX, axis), added, dtype, scale=10)


@pytest.mark.parametrize("dtype", SOME)
def test_tables(dtype):
    table, ids = values((6, 3), dtype), values((4, 5, 1), "int64", 0, 6)
    for padding in -1, 2:
        expected = np.where(ids == padding, 0, table[ids[..., 0]])
        check(run("lookup_table", table, ids, padding_idx=padding), expected, dtype)
    on, off, indices = np.array([7]), np.array([-1]), values((4, 5), "int32", -1, 7)
    for axis in -1, 0, 1:
        expected = np.moveaxis(np.where(indices[..., None] == np.arange(6), 7, -1), -1, axis)
        check(run("one_hot", indices, on, off, depth=6, axis=axis, dtype=dtype), expected, dtype)


# ---- Matrices ----


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"])
def test_products(dtype):
    for shapes in [(7,), (7,)], [(7,), (2, 7, 3)], [(4, 7), (7,)], [(2, 1, 4, 7), (3, 7, 5)]:
        x, y = (values(shape, dtype, salt=i) for i, shape in enumerate(shapes))
        expected = np.atleast_1d(wide(x) @ wide(y))
        check(run("matmul", x, y), expected, dtype, scale=50)
        x, y = (m.mT if m.ndim > 1 else m for m in (x, y))
        found = run("matmul", x, y, transpose_x=True, transpose_y=True, alpha=2.0)
        check(found, 2 * expected, dtype, scale=100)
    x, y = values((2, 3, 4, 2), dtype), values((4, 2, 5), dtype)
    expected = np.tensordot(wide(x), wide(y), 2)
    check(run("mul", x, y, x_num_col_dims=2, y_num_col_dims=2), expected, dtype, scale=50)
    check(run("mul", x, np.moveaxis(y, 2, 0), 2, 1, is_infer=True), expected, dtype, scale=50)


@pytest.mark.parametrize("dtype", REALS)
def test_cholesky(dtype):
    for shape, upper in itertools.product([(1, 1), (5, 5), (2, 3, 33, 33)], [False, True]):
        root = values(shape, dtype, -1, 1)
        x = root @ root.mT + shape[-1] * np.eye(shape[-1], dtype=dtype)
        expected = np.linalg.cholesky(wide(x), upper=upper)
        check(run("cholesky", x, upper=upper), expected, dtype, scale=1)


@pytest.mark.parametrize("dtype", REALS)
def test_triangular_solve(dtype):
    a = values((2, 1, 6, 6), dtype, -1, 1) + 3 * np.eye(6, dtype=dtype)
    for left, upper, transposes, unit in itertools.product([True, False], repeat=4):
        used = wide(np.triu(a) if upper else np.tril(a))
        used = np.where(np.eye(6) * unit, 1, used.mT if transposes else used)
        b = values((3, 6, 4) if left else (3, 4, 6), dtype)
        expected = np.linalg.inv(used) @ b if left else b @ np.linalg.inv(used)
        found = run("triangular_solve", a, b, left, upper, transposes, unit_diagonal=unit)
        check(found, expected, dtype, scale=10)


# ---- Layers ----


def windows(x, size, stride, pads, dilation=(1, 1), fill=0.0):
    """[batch, channel, row, column, and the window's two axes]."""
    x = np.pad(wide(x), [(0, 0), (0, 0), pads[:2], pads[2:]], constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def convolve(x, w, stride=(1, 1), pads=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    parts = np.split(windows(x, w.shape[2:], stride, pads, dilation), groups, 1)
    pairs = zip(parts, np.split(wide(w), groups), strict=True)
    return np.concatenate([np.einsum("ncyxhw,fchw->nfyx", *pair) for pair in pairs], 1)


last = functools.partial(np.moveaxis, source=1, destination=3)


@pytest.mark.parametrize("dtype", ["float16", *REALS])
def test_convolutions(dtype):
    x, w = values((2, 4, 8, 7), dtype, -1, 1), values((6, 2, 3, 3), dtype, -1, 1)
    close = functools.partial(check, dtype=dtype, scale=4)
    expected = convolve(x, w, (2, 1), (1, 1, 2, 2), (1, 2), 2)
    options = {"strides": [2, 1], "paddings": [1, 2], "dilations": [1, 2], "groups": 2}
    close(run("conv2d", x, w, **options), expected)
    close(run("conv", x, w, **options, conv_type="forward"), expected)
    for weights in w, last(w):
        close(run("conv2d", last(x), weights, **options, data_format="NHWC"), last(expected))
    same = run("conv2d", x, w, [2, 2], [5, 5], groups=2, padding_algorithm="SAME")
    close(same, convolve(x, w, (2, 2), (0, 1, 1, 1), groups=2))
    uneven = run("conv2d", x, w, paddings=[0, 1, 2, 3], groups=2)
    close(uneven, convolve(x, w, pads=(0, 1, 2, 3), groups=2))
    w = values((8, 1, 2, 3), dtype, -1, 1)
    close(run("depthwise_conv2d", x, w, groups=4), convolve(x, w, groups=4))
    found = run("depthwise_conv2d", last(x), last(w), data_format="NHWC")
    close(found, last(convolve(x, w, groups=4)))


@pytest.mark.parametrize("dtype", ["float16", *REALS])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pool2d(kind, dtype):
    x, combine = values((2, 3, 8, 7), dtype), np.nanmax if kind == "max" else np.nanmean
    close = functools.partial(check, dtype=dtype, scale=5)
    for options, pads in [
        ({"padding": [1, 1]}, (1, 1, 1, 1)),
        ({"ceil_mode": True}, (0, 1, 0, 1)),
        ({"padding": [1, 1], "padding_algorithm": "VALID"}, (0, 0, 0, 0)),
        ({"padding_algorithm": "SAME"}, (0, 1, 0, 1)),
    ]:
        expected = combine(windows(x, (3, 2), (2, 2), pads, fill=np.nan), (4, 5))
        close(run("pool2d", x, kind, kernel_size=[3, 2], stride=[2, 2], **options), expected)
        found = run("pool2d", last(x), kind, [3, 2], [2, 2], **options, data_format="NHWC")
        close(found, last(expected))
    whole = combine(wide(x), (2, 3), keepdims=True)
    close(run("pool2d", x, kind, [2, 2], global_pooling=True), whole)
    rows, columns = [slice(0, 3), slice(2, 6), slice(5, 8)], [slice(0, 4), slice(3, 7)]
    cells = [[combine(wide(x)[..., r, c], (2, 3)) for c in columns] for r in rows]
    close(run("pool2d", x, kind, [3, 2], adaptive=True), np.transpose(cells, (2, 3, 0, 1)))
    if kind == "avg":
        expected = windows(x, (3, 3), (1, 1), (1, 1, 1, 1)).mean((4, 5))
        close(run("pool2d", x, kind, [3, 3], padding=[1, 1], exclusive=False), expected)


def interpolation(old, new, mode):
    """The matrix that resizes one axis."""
    if mode == "nearest":
        return np.eye(old)[np.arange(new) * old // new]
    taps = np.arange(-2, old + 2)
    d = abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - taps)
    cubic = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, (d < 2) * (1 - d) * (d - 2) ** 2 / 2)
    return (cubic if mode == "bicubic" else np.maximum(1 - d, 0)) @ np.eye(old)[
        taps.clip(0, old - 1)
    ]


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resize(mode):
    x = values((1, 2, 5, 8))
    expected = interpolation(5, 12, mode) @ x @ interpolation(8, 3, mode).T
    check(run("resize", x, out_shape=[12, 3], mode=mode), expected, "float32", scale=5)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_batchnorm(layout, dtype):
    x = values((3, 4, 5, 2), dtype)
    scale, bias, mean, variance = (values((4,), low=1, salt=i) for i in range(4))
    lay_out = last if layout == "NHWC" else np.asarray

    def normalized(center, spread):
        y = (last(wide(x)) - center) / np.sqrt(spread + 0.01) * scale + bias
        return lay_out(np.moveaxis(y, 3, 1))

    given = lay_out(x), scale, bias, mean, variance
    (y,) = run("batchnorm", *given, epsilon=0.01, data_layout=layout)
    check(y, normalized(mean, variance), dtype, scale=10)
    y, *statistics = run("batchnorm", *given, 0.01, 0.8, layout, is_test=False)
    center, spread = wide(x).mean((0, 2, 3)), wide(x).var((0, 2, 3))
    check(y, normalized(center, spread), dtype, scale=10)
    expected = [center, spread, 0.8 * mean + 0.2 * center, 0.8 * variance + 0.2 * spread]
    check(np.array(statistics), expected, "float32", scale=5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_and_dropout(dtype):
    x = values((3, 4, 5), dtype, 100, 104)
    weights = np.exp(wide(x))
    check(run("softmax", x), weights / weights.sum(-1, keepdims=True), dtype)
    check(run("softmax", x, axes=[0, 1]), weights / weights.sum((0, 1)), dtype)
    check(run("dropout_infer", x, dropout_prob=0.25), wide(x) * 0.75, dtype)
    check(run("dropout_infer", x, 0.25, dropout_implementation="upscale_in_train"), x)


# ---- Gradients ----


@pytest.mark.parametrize("dtype", ["float16", *REALS])
def test_relu_grad(dtype):
    dout, x = values((3, 5), dtype, salt=1), np.round(values((3, 5), dtype, -2, 2))
    check(run("relu_grad", dout, x), np.where(x > 0, dout, 0))


@pytest.mark.parametrize(("shape", "axis", "summed"), [((3,), 1, (0, 2)), ((3, 1), -1, (0, 2))])
def test_elementwise_add_grad(shape, axis, summed):
    dout = values((2, 3, 4), salt=1)
    dx, dy = run("elementwise_add_grad", dout, values((2, 3, 4)), values(shape), axis=axis)
    check(dx, dout)
    check(dy, wide(dout).sum(summed).reshape(shape), "float32", scale=5)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_batch_norm_grad_uses_the_saved_statistics(layout):
    dy, x = (values((3, 4, 2, 5), "float64", salt=salt) for salt in (1, 2))
    scale, mean, variance = (values((4,), "float64", 1, 2, salt) for salt in (3, 4, 5))
    order = (0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1)
    images = dy.transpose(order), x.transpose(order)
    found = run("batch_norm_grad", *images, scale, mean, variance, 0.1, layout)
    inverse = (variance[:, None, None] + 0.1) ** -0.5
    standard = (x - mean[:, None, None]) * inverse
    dscale, dbias = (dy * standard).sum((0, 2, 3)), dy.sum((0, 2, 3))
    dx = dy - (dbias[:, None, None] + standard * dscale[:, None, None]) / 30
    dx *= scale[:, None, None] * inverse
    for array, expected in zip(found, [dx.transpose(order), dscale, dbias], strict=True):
        check(array, expected, scale=100)


def assert_adjoint(forward, x, dy, dx):
    """For a function that is linear near `x`, and so is its own derivative there."""
    assert dx.shape == x.shape
    change = 1e-5 * values(x.shape, "float64", salt=9)
    moved = forward(x + change) - forward(x)
    np.testing.assert_allclose(np.vdot(dx, change), np.vdot(dy, moved), rtol=1e-7)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    "options",
    [
        {"stride": [2, 1], "padding": [1, 0], "ceil_mode": True},
        {"data_format": "NHWC", "exclusive": False, "padding": [1, 1]},
        {"adaptive": True},
        {"global_pooling": True},
    ],
)
def test_pool2d_grad(kind, options):
    def pool(x):
        return run("pool2d", x, kind, [3, 2], **options)

    x = values((2, 4, 7, 5), "float64")
    y = pool(x)
    dy = values(y.shape, "float64", salt=1)
    assert_adjoint(pool, x, dy, run("pool2d_grad", x, y, dy, kind, [3, 2], **options))


@pytest.mark.parametrize(
    ("layout", "image", "kernel"),
    [("NCHW", (2, 4, 8, 5), (6, 2, 3, 2)), ("NHWC", (2, 8, 5, 4), (6, 3, 3, 2))],
)
def test_conv_backwards(layout, image, kernel):
    conv = functools.partial(
        run, "conv", strides=[2, 1], paddings=[1, 0], groups=2, data_format=layout
    )
    x, w = values(image, "float64"), values(kernel, "float64")
    dy = values(conv(x, w).shape, "float64", salt=1)
    dx = conv(w, dy, conv_type="backward_data", output_shape=image)
    dw = conv(x, dy, conv_type="backward_filter", output_shape=kernel)
    assert_adjoint(lambda x: conv(x, w), x, dy, dx)
    assert_adjoint(lambda w: conv(x, w), w, dy, dw)
