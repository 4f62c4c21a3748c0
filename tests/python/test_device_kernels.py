"""The device kernels of the heavy primitives, at sizes that overhang their tiles.

Each distinct kernel takes about a second to compile, so rows that only add another type or another
tile are marked `sweep`, and are left to `make test-gpu`.
"""

import zlib

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import tensmith
from gradient_checks import parse, with_gradients
from operator_cases import Case, Random, by_formula, by_onnxruntime, full_range
from test_quantized import FILTERS, MATRICES, nbits, product

BFLOAT16 = ml_dtypes.bfloat16


def rows(usual, swept=(), name=lambda row: row.id):
    marked = [(row, ()) for row in usual] + [(row, pytest.mark.sweep) for row in swept]
    parameters = [pytest.param(row, id=name(row), marks=marks) for row, marks in marked]
    return pytest.mark.parametrize("row", parameters)


def run_on(gpu, model, feeds, kind, names=None):
    """The results, after checking that `kind` ran on the device, and gave the same bits twice."""
    session = tensmith.Session(model, device=gpu)
    kernels = session.profile(feeds)["kernels"]
    assert kind in [kernel["kind"] for kernel in kernels]
    assert not [kernel for kernel in kernels if kernel["transfers"]]
    first, second = (list(session.run(feeds, names).values()) for _ in range(2))
    assert [y.tobytes() for y in first] == [y.tobytes() for y in second]
    return first


def assert_near(results, references):
    """Sums cancel, so their errors are measured against the largest finite result."""
    for result, reference in zip(results, references, strict=True):
        assert result.shape == reference.shape
        tolerance = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-13}.get(result.dtype.name)
        if tolerance is None:
            np.testing.assert_array_equal(result, reference, strict=True)
        else:
            bound = tolerance * np.abs(reference[np.isfinite(reference)]).max(initial=0)
            np.testing.assert_allclose(result, reference, rtol=0, atol=bound)


def check(gpu, case, kind):
    """With every input fed, and then with all but the first stored."""
    arrays = case.arrays()
    expected = case.expected(arrays)
    for count in {len(arrays), 1}:
        feeds = dict(list(arrays.items())[:count])
        model = case.model(feeds, dict(list(arrays.items())[count:]))
        assert_near(run_on(gpu, model, feeds, kind), expected)


def model_of(body, feeds):
    def name_of(dtype):
        return TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()

    inputs = ", ".join(f"{name_of(x.dtype)}{list(x.shape)} {name}" for name, x in feeds.items())
    return parse(f"({inputs}) => (y)", body)


def draw(name, **tensors):
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    given = {key: x if isinstance(x, Random) else Random(x) for key, x in tensors.items()}
    return {key: x.draw(generator) for key, x in given.items()}


def widened(arrays):
    return {name: x if x.dtype == bool else x.astype(np.float64) for name, x in arrays.items()}


# ---- Matrix products ----


def matmul(name, a, b, dtype=np.float32):
    factors = full_range(a, dtype), full_range(b, dtype)
    return Case(name, "MatMul", *factors, reference=by_formula(np.matmul))


def gemm(m, k, n, turn_a, turn_b):
    a, b = (k, m) if turn_a else (m, k), (n, k) if turn_b else (k, n)
    return Case(f"{m}x{k}x{n}_{turn_a}{turn_b}", "Gemm", a, b, transA=turn_a, transB=turn_b)


def in_each_kernel(dtype):
    shapes = {"tiled": (37, 300, 70), "few_rows": (3, 1100, 37), "thin": (70, 6, 5)}
    return [matmul(name, (m, k), (k, n), dtype) for name, (m, k, n) in shapes.items()]


SIZES = [(67, 35, 131), (68, 52, 72), (20, 700, 24), (7, 1301, 45), (4, 136, 64), (90, 200, 3)]


@rows(
    [
        *(gemm(*size, a, b) for size in SIZES for a in (0, 1) for b in (0, 1)),
        matmul("dot", (5000,), (5000,)),
        matmul("outer", (33, 1), (1, 70)),
        matmul("broadcast", (2, 1, 3, 19, 21), (5, 1, 21, 18)),
        matmul("small_matrices", (300, 3, 4), (300, 4, 2)),
        matmul("batched_columns", (3, 1, 40, 72), (2, 72, 2)),
        matmul("large_tiles", (256, 1, 125, 5), (1, 1, 5, 124)),
    ],
    [
        matmul("tall_tiles", (33000, 20), (20, 50)),
        matmul("large_split_tiles", (250, 66000), (66000, 100)),
        *(case for t in (np.float64, np.float16, np.int32, np.int64) for case in in_each_kernel(t)),
    ],
)
def test_matmul(gpu, row):
    check(gpu, row, "matmul")


@pytest.mark.parametrize("m", [3, 30])
@pytest.mark.parametrize(
    "view",
    [np.s_[1:, 1:], np.s_[4:, 4:], np.s_[::-1, ::-1], np.s_[::2, ::2]],
    ids=["unaligned", "aligned", "reversed", "spread"],
)
def test_matmul_of_slices(gpu, view, m):
    feeds = draw("slices", a=(m + 4, 200), b=(200, 48))
    step, start = view[0].step or 1, view[0].start or 0
    start, end = (start, 999) if step > 0 else (-1, -999)
    body = f"""
        starts = Constant<value_ints=[{start}, {start}]>()
        ends = Constant<value_ints=[{end}, {end}]>()
        axes = Constant<value_ints=[0, 1]>()  steps = Constant<value_ints=[{step}, {step}]>()
        left = Slice(a, starts, ends, axes, steps)  right = Slice(b, starts, ends, axes, steps)
        y = MatMul(left, right)
    """
    a, b = widened(feeds).values()
    assert_near(run_on(gpu, model_of(body, feeds), feeds, "matmul"), [a[view] @ b[view]])


@pytest.mark.sweep
@pytest.mark.parametrize("m", [2, 40])
def test_matmul_by_bfloat16(gpu, m):
    feeds = draw("bfloat16", a=Random((m, 90), BFLOAT16, 1, 2), b=Random((90, 52), BFLOAT16, 1, 2))
    a, b = widened(feeds).values()
    [y] = run_on(gpu, model_of("y = MatMul(a, b)", feeds), feeds, "matmul")
    np.testing.assert_allclose(y.astype(np.float64), a @ b, rtol=2**-8)  # Its one rounding.


BYTES = np.uint8, np.int8


@rows([], [product(name, "MatMulInteger", BYTES, *m) for name, m in MATRICES.items()])
def test_integer_matmul(gpu, row):
    check(gpu, row, "matmul")


@rows(
    [nbits((3,), 1200, 37, 4, 32, "packed")],
    [
        nbits((70,), 600, 67, 4, 16, "float"),
        nbits((1,), 200, 40, 8, 64, "default"),
        nbits((19,), 96, 70, 8, 32, "packed"),
    ],
)
def test_block_matmul(gpu, row):
    check(gpu, row, "block_matmul")


# ---- Windows ----

CONVOLUTIONS = {
    "padded": ("Conv<pads=[1,0,2,1]>", (2, 12, 9, 7), (70, 12, 3, 2)),
    "stem": ("Conv<strides=[2,2], pads=[3,3,3,3]>", (2, 3, 19, 17), (16, 3, 7, 7)),
    "odd_channels": ("Conv<dilations=[2,3], strides=[2,1]>", (1, 9, 9, 11), (11, 9, 3, 2)),
    "deep": ("Conv<pads=[1,1,1,1]>", (1, 68, 4, 3), (20, 68, 3, 3)),
    "strided": ("Conv<strides=[2,2], pads=[1,1,1,1]>", (2, 16, 9, 10), (20, 16, 3, 3)),
    "stride_beyond_size": ("Conv<strides=[2,3]>", (1, 10, 5, 8), (9, 10, 1, 1)),
    "padding_beyond_size": ("Conv<pads=[3,4]>", (2, 8, 4), (8, 8, 2)),
    "pointwise": ("Conv", (2, 18, 5, 3), (70, 18, 1, 1)),
    "pointwise_groups": ("Conv<group=3>", (2, 27, 5, 3), (30, 9, 1, 1)),
    "grouped": ("Conv<group=3, pads=[1,1,1,1]>", (2, 24, 4, 5), (27, 8, 3, 3)),
    "narrow_groups": ("Conv<group=3, pads=[1,1,1,1]>", (2, 6, 4, 5), (9, 2, 3, 3)),
    "depthwise": ("Conv<group=19, strides=[2,2], pads=[1,1,1,1]>", (2, 19, 16, 9), (19, 1, 3, 3)),
    "depthwise_multiplied": ("Conv<group=3>", (2, 3, 7), (27, 1, 4)),
    "volume": ("Conv<strides=[1,2,3], pads=[1,0,1,0,1,1]>", (2, 8, 3, 5, 4), (9, 8, 2, 3, 2)),
    "transposed": ("ConvTranspose<strides=[2,3], pads=[1,0,0,2]>", (2, 9, 4, 3), (9, 10, 3, 4)),
    "transposed_dilated": ("ConvTranspose<strides=[4], dilations=[2]>", (2, 20, 5), (20, 8, 3)),
    "summed_in_uneven_parts": ("Conv<pads=[1,1]>", (3, 5, 400), (8, 5, 3)),
    "summed_directly_in_parts": ("Conv<pads=[1,1]>", (3, 2, 400), (2, 2, 3)),
}
POOLS = {
    "overlapping": ("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>", (2, 19, 7, 6)),
    "dilated": ("MaxPool<kernel_shape=[3], dilations=[2], strides=[3], ceil_mode=1>", (2, 5, 12)),
    "volume": ("MaxPool<kernel_shape=[2,1,3], strides=[1,2,2]>", (1, 2, 3, 4, 6)),
    "average": ("AveragePool<kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1]>", (2, 3, 6, 7)),
}


def check_with_gradients(gpu, body, feeds, kind):
    """ONNX Runtime judges the result, and the scalar evaluator, in float64, its gradients."""
    wide = widened(feeds)
    narrow = {name: x.astype(np.float32) for name, x in feeds.items()}
    [y] = by_onnxruntime(model_of(body, narrow), narrow)
    dy = draw(body, y=y.shape)["y"]
    model, _ = with_gradients(model_of(body, wide), {"y": dy.astype(np.float64)}, list(feeds))
    expected = list(tensmith.Session(model, engine="reference").run(wide).values())
    assert_near([y], expected[:1])
    model, _ = with_gradients(
        model_of(body, feeds), {"y": dy.astype(feeds["x"].dtype)}, list(feeds)
    )
    assert_near(run_on(gpu, model, feeds, kind), expected)


def typed(table, swept):
    usual = [(name, np.float32) for name in table]
    others = [(name, np.float64) for name in swept]
    return rows(usual, others, lambda row: f"{row[0]}-{row[1].__name__}")


@typed(CONVOLUTIONS, ["strided", "depthwise"])
def test_convolution_and_its_gradients(gpu, row):
    (operator, x, w), dtype = CONVOLUTIONS[row[0]], row[1]
    feeds = draw(row[0], x=Random(x, dtype), w=Random(w, dtype))
    check_with_gradients(gpu, f"y = {operator}(x, w)", feeds, "filter_gradient")


def convolution(name, x, w, dtype=np.float32, **attributes):
    inputs = Random(x, dtype), Random(w, dtype)
    return Case(name, "Conv", *inputs, reference=by_onnxruntime, **attributes)


@rows(
    [
        convolution("in_order", (1, 8, 7, 9), (12, 8, 3, 3)),
        convolution("with_zeros", (1, 3, 7, 9), (12, 3, 3, 3)),
        convolution("depthwise", (1, 8, 7, 9), (8, 1, 3, 3), group=8),
    ],
    [
        convolution("long_depthwise", (1, 40, 120, 120), (40, 1, 3, 3), group=40),
        convolution("tall_tiles", (2, 4, 131, 131), (40, 4, 3, 3)),
        convolution("large_tiles", (2, 4, 131, 131), (120, 4, 2, 2)),
        convolution("tiled", (1, 6, 7, 9), (12, 6, 3, 3), np.float16),
        convolution("depthwise", (1, 8, 7, 9), (8, 1, 3, 3), np.float16, group=8),
        *(product(name, "ConvInteger", BYTES, *f[:3], **f[3]) for name, f in FILTERS.items()),
    ],
)
def test_convolution_by_stored_weights(gpu, row):
    check(gpu, row, "convolution")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "node",
    ["Conv<{}>(x, w)", "Conv<{}, group=8>(x, depthwise)", "MaxPool<{}, kernel_shape=[2,3]>(x)"],
    ids=["tiled", "direct", "pool"],
)
def test_wide_indices(gpu, node):
    """The first row of taps lies so far out in the padding that positions take 64 bits."""
    feeds = draw("far", x=(2, 8, 5, 6), w=(8, 8, 2, 3), depthwise=(8, 1, 2, 3))
    dy, xs = draw("dy", y=(2, 8, 5, 4)), list(feeds)
    near, far = (
        with_gradients(model_of("y = " + node.format(window), feeds), dy, xs)[0]
        for window in (f"dilations=[{n},1], pads=[{n},0,0,0]" for n in (5, 2**30))
    )
    expected = tensmith.Session(near, engine="reference").run(feeds).values()
    assert_near(run_on(gpu, far, feeds, "pool" if "Pool" in node else "convolution"), expected)


@typed(POOLS, ["overlapping"])
def test_pool_and_its_gradient(gpu, row):
    (operator, x), dtype = POOLS[row[0]], row[1]
    feeds = {"x": draw(row[0], x=Random(x, dtype))["x"].round()}  # So that maxima tie.
    check_with_gradients(gpu, f"y = {operator}(x)", feeds, "pool")


def test_the_first_nan_wins_a_pool(gpu):
    feeds = {"x": np.array([[[1, np.nan, np.nan, 3, -np.inf, -np.inf, -np.inf]]], np.float32)}
    seed = np.array([[[1, 10, 100, 1000, 10000]]], np.float32)
    model, _ = with_gradients(
        model_of("y = MaxPool<kernel_shape=[3]>(x)", feeds), {"y": seed}, ["x"]
    )
    y, dx = run_on(gpu, model, feeds, "unpool")
    np.testing.assert_array_equal(y.ravel(), [np.nan, np.nan, np.nan, 3, -np.inf])
    assert dx.ravel().tolist() == [0, 11, 100, 1000, 10000, 0, 0]


# ---- Attention ----

ATTENTION = """
    products = MatMul(q, k)
    factor = Constant<value_float=0.125>()
    scaled = Mul(products, factor)
    {}
    y = MatMul(weights, v)
"""
MASKED = "s = Add(scaled, bias)  m = Where(keep, s, fill)"
SCORES = {
    "plain": "weights = Softmax(scaled)",
    "masked": f"{MASKED}  weights = Softmax(m)",
    "guarded": f"""{MASKED}  p = Softmax(m)  bad = IsNaN(p)  zero = Constant<value_float=0.0>()
                   weights = Where(bad, zero, p)""",
}


def attention_feeds(m, n, depth, width):
    """The key is transposed in memory, so that vectors are read in both directions."""
    shapes = {"q": (2, 2, m, depth), "k": (2, 2, depth, n), "v": (2, 2, n, width), "fill": (m, n)}
    feeds = draw("attention", **shapes, keep=Random((2, 1, m, n), np.bool_))
    return feeds | {"bias": np.arange(n, dtype=np.float32) / 16}  # Peaks keep rising.


def attend_by_numpy(scores, dy, q, k, v, fill, keep, bias):
    s = q @ k / 8
    keep = keep | (scores == "plain")
    s = s if scores == "plain" else np.where(keep, s + bias, fill)
    with np.errstate(invalid="ignore"):
        p = np.exp(s - s.max(-1, keepdims=True))
        p /= p.sum(-1, keepdims=True)
    p = np.nan_to_num(p) if scores == "guarded" else p
    dp = dy @ v.mT
    ds = np.where(keep, p * (dp - (p * dp).sum(-1, keepdims=True)) / 8, 0)
    return p @ v, ds @ k.mT, q.mT @ ds, p.mT @ dy


def check_attention(gpu, scores, feeds):
    dy = draw("dy", y=(*feeds["q"].shape[:3], feeds["v"].shape[3]))
    model = model_of(ATTENTION.format(SCORES[scores]), feeds)
    expected = attend_by_numpy(scores, dy["y"], **widened(feeds))
    assert_near(run_on(gpu, model, feeds, "attention"), expected[:1])
    model, names = with_gradients(model, dy, ["q", "k", "v"])
    assert_near(run_on(gpu, model, feeds, "attention_gradient", names), expected[1:])


@pytest.mark.parametrize("scores", ["plain", "masked"])
@rows(
    [(7, 17, 5, 33), (70, 132, 32, 64), (130, 9, 19, 3), (1, 2, 2, 2), (3, 530, 8, 36)],
    [(66, 70, 128, 130), (9, 65, 150, 16), (4, 600, 70, 520), (4, 1400, 4, 260)],
    lambda sizes: "x".join(map(str, sizes)),
)
def test_attention_and_its_gradient(gpu, row, scores):
    check_attention(gpu, scores, attention_feeds(*row))


@pytest.mark.parametrize("m", [4, 9])
@pytest.mark.parametrize("scores", ["masked", "guarded"])
@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -np.inf, np.inf, np.nan])
def test_attention_of_rows_that_are_masked(gpu, m, scores, fill):
    """One row is masked whole, one only through its first blocks of keys, and one only after."""
    feeds = attention_feeds(m, 300, 4, 4)
    feeds["fill"][:] = fill
    keep = feeds["keep"]
    keep[:] = True
    keep[0, 0, 0] = keep[0, 0, 1, :280] = keep[0, 0, 2, 280:] = False
    check_attention(gpu, scores, feeds)


# ---- Scatter, scan and sort ----

COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@rows(
    [
        ("add", np.float32, 5, 3, (7,)),
        ("add", np.float32, 1500, 40, (3,)),
        ("add", np.float32, 300, 1, ()),
        ("none", np.float32, 6, 3, (5,)),
        ("none", np.float32, 700, 900, ()),
    ],
    [
        ("min", np.int64, 400, 90, ()),
        ("mul", np.int8, 40, 9, (2,)),
        ("none", np.bool_, 40, 9, (2,)),
    ],
    lambda row: f"{row[0]}-{row[1].__name__}-{row[2]}",
)
def test_scatter_applies_updates_in_order(gpu, row):
    reduction, dtype, count, length, inner = row
    feeds = draw(
        "scatter",
        x=Random((length, *inner), dtype),
        indices=Random((count, 1), np.int64, -length, length),
        updates=Random((count, *inner), dtype),
    )
    expected = feeds["x"].copy()
    for [index], update in zip(feeds["indices"], feeds["updates"], strict=True):
        expected[index] = COMBINE.get(reduction, lambda _, new: new)(expected[index], update)
    body = f'y = ScatterND<reduction="{reduction}">(x, indices, updates)'
    [y] = run_on(gpu, model_of(body, feeds), feeds, "scatter")
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("count", [4, 50])
def test_scatter_along_a_middle_axis(gpu, count):
    feeds = draw("middle", x=(3, 6, 5), indices=Random((count,), np.int64, 0, 6))
    dy = draw("dy", y=(3, count, 5))
    model, names = with_gradients(model_of("y = Gather<axis=1>(x, indices)", feeds), dy, ["x"])
    expected = np.zeros_like(feeds["x"])
    np.add.at(expected, (slice(None), feeds["indices"]), dy["y"])
    np.testing.assert_array_equal(run_on(gpu, model, feeds, "scatter", names)[0], expected)


@rows(
    [((3, 40, 5), 1, np.float32), ((2, 300, 3), 1, np.float32), ((2, 17001), 1, np.float32)],
    [((20000, 2), 0, np.int64), ((300, 257), 1, np.float64)],
    lambda row: f"{row[0]}-{row[2].__name__}",
)
def test_scan(gpu, row):
    shape, axis, dtype = row
    feeds = draw("scan", x=full_range(shape, dtype))
    model = model_of(f"axis = Constant<value_int={axis}>()  y = CumSum(x, axis)", feeds)
    expected = feeds["x"].cumsum(axis, np.int64 if dtype == np.int64 else np.float64)
    assert_near(run_on(gpu, model, feeds, "scan"), [expected])


@rows([(50, 7), (3, 256), (2, 257), (2, 1100), (1, 4097)], name=str)
def test_sort_is_stable(gpu, row):
    feeds = {"x": draw("sort", x=Random(row, low=-50, high=50))["x"].round() + 0}
    body = f"k = Constant<value_ints=[{row[1]}]>()  values, y = TopK<largest=0>(x, k)"
    expected = np.argsort(feeds["x"], kind="stable")
    assert_near(run_on(gpu, model_of(body, feeds), feeds, "argsort"), [expected])
