"""Layers that the CPU runs as one: a product with its bias and bounds, and a convolution with the
depthwise window after it."""

import numpy as np
import onnxruntime
import pytest

import tensmith
from tiny_models import parse

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def check(model, inputs, instruction_set):
    """Against ONNX Runtime, and bit for bit however the work is shared."""
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    results = [
        tensmith.Session(model, threads, instruction_set=instruction_set).run(inputs)["y"]
        for threads in (1, 2, 7)
    ]
    expected = peer.run(["y"], inputs)[0]
    np.testing.assert_allclose(
        results[0], expected, atol=2e-5 * np.abs(expected).max(), strict=True
    )
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


ENDINGS = {
    "bias": ("y = Add(p, b)", lambda p, b, r: p + b),
    "relu": ("s = Add(b, p)  y = Relu(s)", lambda p, b, r: np.maximum(p + b, 0)),
    "clip": ("s = Add(p, b)  y = Clip(s, low, high)", lambda p, b, r: np.clip(p + b, -1, 6)),
    "residual": ("s = Add(p, b)  t = Add(r, s)  y = Relu(t)", lambda p, b, r: (p + b + r).clip(0)),
    "bias_last": ("s = Add(p, r)  y = Add(s, b)", lambda p, b, r: p + r + b),
    "own_double": ("s = Add(p, b)  y = Add(s, p)", lambda p, b, r: p + b + p),
    "nan_bound": ("s = Add(p, b)  y = Max(s, nan)", lambda p, b, r: p + np.nan),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("m, k, n", [(1, 9, 70), (13, 1100, 24), (50, 7, 131)])
def test_ending_has_the_bits_of_separate_operations(ending, m, k, n, instruction_set):
    nodes, formula = ENDINGS[ending]
    graph = f"(float[M, K] x, float[M, N] r) => (float[M, N] y) {{ p = MatMul(x, w)  {nodes} }}"
    x, r, b = normal(m, k), normal(m, n), normal(n)
    b[:3] = np.nan, np.inf, -np.inf
    bounds = {"low": np.float32(-1), "high": np.float32(6), "nan": np.float32(np.nan)}
    model = parse(graph, w=normal(k, n), b=b, **bounds)
    session = tensmith.Session(model, instruction_set=instruction_set)
    product = session.run({"x": x, "r": r}, ["p"])["p"]
    np.testing.assert_array_equal(session.run({"x": x, "r": r})["y"], formula(product, b, r))


@pytest.mark.parametrize(
    "channels, side, window",
    [
        (32, 23, "<pads = [1, 1, 1, 1]>"),  # Winograd's method.
        (8, 10, "<pads = [1, 1, 1, 1]>"),
        (232, 4, "<pads = [1, 1, 1, 1]>"),  # A tap at a time.
        (24, 15, "<pads = [1, 1, 1, 1], group = 24>"),
    ],
)
def test_convolution_with_residual(channels, side, window, instruction_set):
    graph = f"""(float[1, C, H, W] x) => (float[1, C, H, W] y) {{
        a = Tanh(x)
        c = Conv {window} (a, w, b)
        s = Add(c, a)
        t = Relu(s)
        y = MaxPool <kernel_shape = [1, 1]> (t)
    }}"""
    w = normal(channels, 1 if "group" in window else channels, 3, 3)
    model = parse(graph, w=w, b=normal(channels))
    check(model, {"x": normal(1, channels, side, side)}, instruction_set)


@pytest.mark.parametrize(
    "shape, features, first, second",
    [
        ((1, 4, 90, 61), 72, (1, 1), "Conv <group = 72, pads = [1, 1, 1, 1]> (t, d3)"),
        ((2, 4, 75, 64), 80, (1, 1), "Conv <group = 80, strides = [2, 2]> (t, d5)"),
        ((1, 9, 14, 14), 200, (1, 1), "Conv <group = 200, pads = [6, 2, 7, 0]> (t, d5)"),
        ((1, 4, 80, 70), 64, (1, 1), "Conv <group = 64, dilations = [3, 2]> (t, d3)"),
        ((1, 4, 99, 50), 64, (1, 1), "Conv <group = 64, strides = [5, 1]> (t, d3)"),
        ((3, 3, 70, 70), 48, (3, 3), "MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (t)"),
        ((1, 2, 6000), 40, (3,), "AveragePool <kernel_shape = [4], pads = [2, 1]> (t)"),
        ((1, 2, 30, 12, 12), 64, (1, 1, 1), "MaxPool <kernel_shape = [3, 2, 2]> (t)"),
    ],
)
@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
def test_convolution_relays_to_a_window(
    shape, features, first, second, activation, instruction_set
):
    axes = ", ".join("?" * len(shape))
    graph = f"""(float[{axes}] x) => (float[{axes}] y) {{
        c = Conv(x, w, b)
        t = {activation}(c)
        u = {second}
        y = {activation}(u)
    }}"""
    filters = {f"d{size}": normal(features, 1, size, size) for size in (3, 5)}
    model = parse(graph, w=normal(features, shape[1], *first), b=normal(features), **filters)
    check(model, {"x": normal(*shape)}, instruction_set)
