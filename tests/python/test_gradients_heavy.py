"""The gradients of convolution, pooling and attention."""

import numpy as np
import pytest

import tensmith
from gradient_checks import check_gradients, gradients, parse, with_gradients

RANDOM = np.random.default_rng(0)


def model_of(body, feeds, outputs="y"):
    names = {"float64": "double", "float32": "float", "float16": "float16", "bool": "bool"}
    inputs = ", ".join(f"{names[x.dtype.name]}{list(x.shape)} {name}" for name, x in feeds.items())
    return parse(f"({inputs}) => ({outputs})", body)


def normals(**shapes):
    return {name: RANDOM.standard_normal(shape) for name, shape in shapes.items()}


def narrowed(arrays):
    return {
        name: x.astype(np.float32) if x.dtype == np.float64 else x for name, x in arrays.items()
    }


CONVOLUTIONS = {
    "padded": ("Conv<pads=[1,0,2,1]>", (2, 3, 5, 6), (4, 3, 3, 2)),
    "strided_with_unseen_edge": ("Conv<strides=[2,3]>", (2, 2, 8, 9), (3, 2, 3, 2)),
    "stride_beyond_size": ("Conv<strides=[2,2]>", (1, 5, 5, 6), (3, 5, 1, 1)),
    "padding_beyond_size": ("Conv<pads=[3,4]>", (2, 2, 4), (3, 2, 2)),
    "dilated": ("Conv<dilations=[2,3], strides=[2,1], pads=[2,1,0,2]>", (1, 2, 7, 8), (2, 2, 3, 2)),
    "pointwise": ("Conv", (2, 5, 3, 4), (7, 5, 1, 1)),
    "grouped": ("Conv<group=3, pads=[1,1,1,1]>", (2, 6, 4, 5), (9, 2, 3, 3)),
    "depthwise": ("Conv<group=19, strides=[2,2], pads=[1,1,1,1]>", (2, 19, 6, 5), (19, 1, 3, 3)),
    "depthwise_multiplied": ("Conv<group=3>", (2, 3, 7), (6, 1, 4)),
    "volume": ("Conv<strides=[1,2,1], pads=[1,0,1,0,1,1]>", (2, 2, 3, 5, 4), (3, 2, 2, 3, 2)),
    "transposed": ("ConvTranspose<strides=[2,3], pads=[1,0,0,2]>", (2, 3, 4, 3), (3, 2, 3, 4)),
    "transposed_grouped": (
        "ConvTranspose<group=2, strides=[4], dilations=[2], output_padding=[1]>",
        (2, 4, 5),
        (4, 3, 3),
    ),
    "summed_in_parts": ("Conv<pads=[1,1]>", (3, 2, 400), (2, 2, 3)),
}


@pytest.mark.parametrize(("operator", "x", "w"), CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_convolution_matches_differences(operator, x, w):
    feeds = normals(x=x, w=w)
    check_gradients(model_of(f"z = {operator}(x, w)  y = Sin(z)", feeds), feeds)


POOLS = {
    "maximum_overlapping": (
        "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>",
        (2, 3, 7, 6),
    ),
    "maximum_dilated": (
        "MaxPool<kernel_shape=[3], dilations=[2], strides=[3], ceil_mode=1>",
        (2, 5, 12),
    ),
    "maximum_volume": ("MaxPool<kernel_shape=[2,1,3], strides=[1,2,2]>", (1, 2, 3, 4, 6)),
    "average": ("AveragePool<kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1]>", (2, 3, 6, 7)),
    "average_overhanging": ("AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1>", (1, 2, 8)),
    "norm": ("LpPool<kernel_shape=[2,2], dilations=[2,1]>", (1, 2, 5, 4)),
}


@pytest.mark.parametrize(("operator", "x"), POOLS.values(), ids=POOLS)
def test_pool_matches_differences(operator, x):
    feeds = normals(x=x)
    check_gradients(model_of(f"z = {operator}(x)  y = Sin(z)", feeds), feeds)


@pytest.mark.parametrize("engine", ["optimized", "reference"])
def test_the_first_of_equal_maxima_takes_the_gradient(engine):
    feeds = {"x": np.array([[[1.0, 3, 3, 3, 0, 0, 0]]])}
    model = model_of("y = MaxPool<kernel_shape=[3]>(x)", feeds)
    seed = np.array([[[1.0, 10, 100, 1000, 10000]]])
    [dx] = gradients(model, feeds, {"y": seed}, ["x"], engine=engine)
    assert dx.ravel().tolist() == [0, 11, 100, 1000, 10000, 0, 0]


@pytest.mark.parametrize("batch", [0, 2])
def test_convolution_and_pool_in_float16(batch):
    """Small whole numbers, so that no result is rounded."""
    shapes = {"x": (batch, 4, 7, 6), "w": (6, 2, 3, 3)}
    wide = {name: RANDOM.integers(-2, 3, shape).astype(float) for name, shape in shapes.items()}
    half = {name: x.astype(np.float16) for name, x in wide.items()}
    body = "z = Conv<group=2, strides=[2,1]>(x, w)  y = MaxPool<kernel_shape=[2,2]>(z)"
    expected, actual = (
        gradients(model_of(body, feeds), feeds, {"y": None}, ["x", "w"]) for feeds in (wide, half)
    )
    for result, reference in zip(actual, expected, strict=True):
        assert reference.any() == (batch > 0)
        np.testing.assert_array_equal(result, reference.astype(np.float16), strict=True)


def test_network_matches_the_scalar_evaluator(instruction_set):
    feeds = narrowed(normals(x=(3, 3, 21, 19), a=(16, 3, 5, 5), b=(32, 16, 3, 3), c=(32, 1, 3, 3)))
    body = """
        p = Conv<pads=[2,2,2,2]>(x, a)
        q = MaxPool<kernel_shape=[3,3], strides=[2,2]>(p)
        r = Conv<pads=[1,1,1,1]>(q, b)
        y = Conv<group=32, strides=[2,2]>(r, c)
    """
    problem = model_of(body, feeds), feeds, narrowed(normals(y=(3, 32, 4, 4))), list(feeds)
    expected = gradients(*problem, engine="reference")
    alone, shared = (
        gradients(*problem, instruction_set=instruction_set, threads=threads) for threads in (1, 5)
    )
    for first, second, reference in zip(alone, shared, expected, strict=True):
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, reference, atol=1e-5 * np.abs(reference).max())


ATTENTION = """
    kt = Transpose<perm=[0,1,3,2]>(k)
    products = MatMul(q, kt)
    three = Constant<value_float=3.0>()
    divisor = CastLike(three, q)
    scaled = Div(products, divisor)
    {}
    y = MatMul(weights, v)
"""
SCORES = {
    "plain": "weights = Softmax(scaled)",
    "biased": "s = Add(scaled, bias)  weights = Softmax(s)",
    "masked": "s = Add(scaled, bias)  m = Where(keep, s, fill)  weights = Softmax(m)",
}


def attention_feeds():
    feeds = normals(q=(2, 3, 5, 4), k=(2, 3, 7, 4), v=(2, 3, 7, 6), bias=(3, 1, 7), fill=(5, 7))
    return feeds | {"keep": RANDOM.random((2, 1, 5, 7)) < 0.7}


def run_recognised(model, feeds, names):
    session = tensmith.Session(model)
    assert "attention" in [kernel["kind"] for kernel in session.profile(feeds)["kernels"]]
    return session.run(feeds, names)


@pytest.mark.parametrize("scores", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize("xs", [["q", "k", "v"], ["k", "bias", "fill"]], ids=["kernel", "spelt"])
def test_attention_matches_the_same_spelt_out_in_float64(scores, xs):
    """Only float32 is recognised. Both orders of gradient are compared."""
    wide = attention_feeds()
    seeds = normals(y=(2, 3, 5, 6), **{x: wide[x].shape for x in xs})
    check_gradients(model_of(ATTENTION.format(scores), wide), wide)

    def extend(feeds, seeds):
        model, first = with_gradients(
            model_of(ATTENTION.format(scores), feeds), {"y": seeds["y"]}, xs
        )
        model, second = with_gradients(
            model, {name: seeds[x] for name, x in zip(first, xs, strict=True)}, xs
        )
        return model, feeds, first + second

    model, _, names = extend(wide, seeds)
    expected = tensmith.Session(model).run(wide, names)
    for name, actual in run_recognised(*extend(narrowed(wide), narrowed(seeds))).items():
        np.testing.assert_allclose(actual, expected[name], rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -np.inf], ids=["lowest", "infinite"])
def test_attention_of_a_row_that_is_masked_whole(fill):
    """With a finite fill it weighs the values equally, and otherwise it is made zero."""
    feeds = narrowed(attention_feeds())
    feeds["keep"][:] = False
    feeds["fill"][:] = fill
    scores = """m = Where(keep, scaled, fill)  p = Softmax(m)  bad = IsNaN(p)
                zero = Constant<value_float=0.0>()  weights = Where(bad, zero, p)"""
    dy = narrowed(normals(y=(2, 3, 5, 6)))
    model, names = with_gradients(model_of(ATTENTION.format(scores), feeds), dy, ["q", "k", "v"])
    dq, dk, dv = run_recognised(model, feeds, names).values()
    assert not dq.any()
    assert not dk.any()
    share = dy["y"].sum(axis=2, keepdims=True) / 7 * np.isfinite(fill)
    np.testing.assert_allclose(dv, np.broadcast_to(share, dv.shape), atol=1e-6)


@pytest.mark.parametrize("scores", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize(
    ("m", "n", "depth", "width"),
    [(1, 2, 2, 2), (7, 17, 5, 33), (13, 70, 67, 16), (80, 9, 3, 70), (5, 530, 6, 3)],
)
def test_attention_kernel_matches_float64(scores, m, n, depth, width, instruction_set):
    wide = normals(q=(2, 2, m, depth), k=(2, 2, n, depth), v=(2, 2, n, width), fill=(m, n))
    wide |= {"keep": RANDOM.random((2, 1, m, n)) < 0.7, "bias": np.linspace(-9, 9, n)}
    dy, xs = normals(y=(2, 2, m, width)), ["q", "k", "v"]
    expected = gradients(model_of(ATTENTION.format(scores), wide), wide, dy, xs)
    feeds = narrowed(wide)
    model, names = with_gradients(model_of(ATTENTION.format(scores), feeds), narrowed(dy), xs)
    alone, shared, evaluated = (
        tensmith.Session(model, instruction_set=instruction_set, **options)
        for options in ({"threads": 1}, {"threads": 5}, {"engine": "reference"})
    )
    assert "attention_gradient" in [kernel["kind"] for kernel in alone.profile(feeds)["kernels"]]
    results = [session.run(feeds, names).values() for session in (alone, shared, evaluated)]
    for first, second, third, reference in zip(*results, expected, strict=True):
        np.testing.assert_array_equal(first, second)
        for actual in first, third:
            np.testing.assert_allclose(actual, reference, atol=1e-5 * (1 + np.abs(reference).max()))
