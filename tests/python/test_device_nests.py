"""The kernels that nests become: every primitive at its edges, and every way of sharing work."""

import ml_dtypes
import numpy as np
import pytest

import tensmith
from gpus import transfers
from tensmith import Builder

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
USUAL = np.float32, np.int32


def types(dtypes):
    marked = [pytest.param(x, marks=[pytest.mark.sweep] * (x not in USUAL)) for x in dtypes]
    return pytest.mark.parametrize("dtype", marked)


def edges(dtype):
    if dtype in INTEGERS:
        info, bits = np.iinfo(dtype), 8 * np.dtype(dtype).itemsize
        values = [0, 1, 2, 3, 7, bits - 1, bits, info.max, info.max - 1, info.min, -1, -2, -9]
        values += [2**24 + 2**16 + 1, 2**60 + 2**52 + 1]  # Rounding twice gets these wrong.
        return np.array([x for x in values if info.min <= x <= info.max], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.3, 0.5, 1, 1.5, 2.5, 3, 10, 88.5, 300, 2.0**15, float(info.max), np.inf]
    sizes += [float(info.tiny), float(info.smallest_subnormal)]
    return np.array([*sizes, *(-float(x) for x in sizes), np.nan]).astype(dtype)


def both_engines(gpu, builder, feeds):
    model = builder.finish()
    found = tensmith.Session(model, device=gpu).run(feeds)
    expected = tensmith.Session(model, engine="reference").run(feeds)
    return {name: (found[name], expected[name]) for name in expected}


def stack(builder, names, output):
    rows = [builder.node("Reshape", x, builder.initializer(np.array([1, -1]))) for x in names]
    builder.output(builder.node("Concat", *rows, axis=0, outputs=output))


def pairs(builder, dtype):
    a, b = (x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype)))
    builder.input("a", dtype, a.shape)
    builder.input("b", dtype, b.shape)
    return {"a": a, "b": b}


@types(FLOATS)
def test_float_primitives_at_their_edges(gpu, dtype):
    builder = Builder()
    feeds = pairs(builder, dtype)
    exact = [builder.node(x, "a", "b") for x in ("Add", "Sub", "Mul", "Div", "Max", "Min")]
    exact += [builder.node(x, "a") for x in ("Neg", "Abs", "Floor", "Ceil", "Round", "Sqrt")]
    exact += [builder.node("Mod", "a", "b", fmod=1)]
    close = [builder.node(x, "a") for x in ("Exp", "Log", "Sigmoid", "Tanh", "Erf", "Sin", "Cos")]
    close += [builder.node(x, "a") for x in ("Elu", "Softplus")]  # For expm1 and log1p.
    close += [builder.node("Pow", "a", "b"), builder.node("Atan2", "a", "b", domain="ai.tensmith")]
    stack(builder, exact, "exact")
    stack(builder, close, "close")
    stack(builder, [builder.node(x, "a", "b") for x in ("Equal", "Less", "LessOrEqual")], "truth")
    results = {
        name: [x.astype(np.float64) for x in pair]
        for name, pair in both_engines(gpu, builder, feeds).items()
    }
    np.testing.assert_array_equal(*results["exact"])
    np.testing.assert_array_equal(*results["truth"])
    # OpenCL allows its pow and erf 16 units in the last place. A 16-bit float may round either way.
    info = ml_dtypes.finfo(dtype)
    units = 16 if info.bits > 16 else 1
    np.testing.assert_allclose(
        *results["close"], rtol=units * float(info.eps), atol=units * float(info.smallest_subnormal)
    )


@types(INTEGERS)
def test_integer_primitives_at_their_edges(gpu, dtype):
    builder = Builder()
    feeds = pairs(builder, dtype)
    binary = (
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Max",
        "Min",
        "Pow",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
    )
    names = [builder.node(x, "a", "b") for x in binary]
    names += [builder.node("BitShift", "a", "b", direction=x) for x in ("LEFT", "RIGHT")]
    names += [builder.node("Mod", "a", "b", fmod=1), builder.node("Abs", "a")]
    stack(builder, [*names, builder.node("BitwiseNot", "a")], "y")
    np.testing.assert_array_equal(*both_engines(gpu, builder, feeds)["y"], strict=True)


@types([*FLOATS, *INTEGERS])
def test_casts_to_every_type(gpu, dtype):
    builder, x = Builder(), edges(dtype)
    builder.input("x", dtype, x.shape)
    for target in *FLOATS, *INTEGERS, np.bool_:
        like = builder.initializer(np.zeros(1, target))
        builder.output(builder.node("CastLike", "x", like, outputs=np.dtype(target).name))
    for name, pair in both_engines(gpu, builder, {"x": x}).items():
        if pair[0].dtype in FLOATS:
            pair = [y.astype(np.float64) for y in pair]
        np.testing.assert_array_equal(*pair, strict=True, err_msg=name)


def whole_numbers(*shape, dtype=np.float32):
    """Every order of summation gives the same result."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def open_with(gpu, build, rank, dtype=np.float32):
    builder = Builder()
    builder.output(build(builder, builder.input("x", dtype, [f"n{i}" for i in range(rank)])))
    return tensmith.Session(builder.finish(), device=gpu)


def only(results):
    [result] = results.values()
    return result


@pytest.mark.parametrize("axes", [(2,), (1,), (0, 2)], ids=str)
def test_sums_of_any_length(gpu, axes):
    def build(builder, x):
        return builder.node("ReduceSum", x, builder.initializer(np.array(axes)), keepdims=0)

    session = open_with(gpu, build, 3)
    for length in 2, 8, 9, 17, 33, 127, 129, 300, 1025, 8192, 8193, 20000:
        for shape in (3, 5, length), (3, length, 5):
            x = whole_numbers(*shape)
            np.testing.assert_array_equal(only(session.run({"x": x})), x.sum(axes), str(shape))


@types([*FLOATS[:2], *INTEGERS])
def test_lanes_with_no_element_leave_a_reduction_alone(gpu, dtype):
    builder = Builder()
    builder.input("x", dtype, [4, 9])
    for name in "Max", "Min", "Prod":
        axes = builder.initializer(np.array([1]))
        builder.output(builder.node(f"Reduce{name}", "x", axes, keepdims=0, outputs=name))
    ends = (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.array([[value] * 9 for value in (*ends, 2, 1)], dtype)
    results = tensmith.Session(builder.finish(), device=gpu).run({"x": x})
    expected = {"Max": x.max(1), "Min": x.min(1), "Prod": x.prod(1, dtype)}
    np.testing.assert_equal(results, expected)


def test_softmax_is_one_kernel_for_every_length(gpu):
    session, sources = open_with(gpu, lambda builder, x: builder.node("Softmax", x), 2), set()
    for shape in (3, 9), (70, 31), (5, 384), (2, 5000):
        x = whole_numbers(*shape) / 2
        weights = np.exp(np.float64(x))
        expected = weights / weights.sum(1, keepdims=True)
        np.testing.assert_allclose(only(session.run({"x": x})), expected, rtol=1e-5)
        [kernel] = session.profile({"x": x})["kernels"]
        sources.add(kernel["source"])
    assert len(sources) == 1


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0)], ids=str)
def test_transposes_that_overhang_their_tiles(gpu, order):
    session = open_with(gpu, lambda builder, x: builder.node("Transpose", x, perm=order), 3)
    for shape in (3, 33, 9), (17, 16, 70), (64, 32, 8), (2, 3, 4):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        np.testing.assert_array_equal(only(session.run({"x": x})), x.transpose(order))


def test_more_tensors_than_the_arguments_have_room_for(gpu):
    builder, terms = Builder(), whole_numbers(150, 1100)
    feeds = {builder.input(f"x{i}", np.float32, x.shape): x for i, x in enumerate(terms[:100])}
    builder.output(builder.node("Sum", *feeds, *map(builder.initializer, terms[100:])))
    session = tensmith.Session(builder.finish(), device=gpu)
    np.testing.assert_array_equal(only(session.run(feeds)), terms.sum(0))
    assert not transfers(session, feeds)


@pytest.mark.sweep
def test_positions_beyond_31_bits(gpu):
    builder, x = Builder(), np.zeros(2**31 + 9, np.uint8)
    x[3 :: 2**30] = 1, 2, 3
    window = [builder.initializer(np.array([number])) for number in (3, x.size, 0, 2**30)]
    builder.output(builder.node("Slice", builder.input("x", x.dtype, x.shape), *window))
    assert only(tensmith.Session(builder.finish(), device=gpu).run({"x": x})).tolist() == [1, 2, 3]


def test_random_draws_are_the_cpus(gpu):
    builder = Builder()
    builder.output(builder.node("RandomUniform", shape=[1000]))
    model = builder.finish()
    ours, cpus = (tensmith.Session(model, device=device, seed=5) for device in (gpu, "cpu"))
    for _ in range(3):
        np.testing.assert_equal(ours.run({}), cpus.run({}))
