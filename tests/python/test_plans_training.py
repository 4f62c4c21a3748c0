"""What the planner does for a training step: nests with several stores, values that are computed
again, and gradients that stay sparse."""

import numpy as np
import pytest

import tensmith
from gradient_checks import parse, with_gradients

RANDOM = np.random.default_rng(0)
TIERS = pytest.mark.parametrize("tier", ["never", "always"])


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def kinds(session, inputs):
    return [kernel["kind"] for kernel in session.profile(inputs)["kernels"]]


def assert_same_as_unoptimized(model, inputs, session):
    expected = tensmith.Session(model, engine="unoptimized").run(inputs)
    for name, actual in session.run(inputs).items():
        scale = np.abs(expected[name]).max()
        np.testing.assert_allclose(actual, expected[name], atol=1e-5 * scale, err_msg=name)


@TIERS
def test_weight_and_moments_are_updated_in_place_by_one_step(tier):
    model = parse(
        "(float[N] w, float[N] m, float[N] v, float[N] g) => (next_m, next_w, next_v)",
        """next_m = Add(m, g)   square = Mul(g, g)   next_v = Add(v, square)
           spread = Sqrt(next_v)   step = Div(next_m, spread)   next_w = Sub(w, step)""",
    )
    w, m, v, g = normal(5003), normal(5003), np.abs(normal(5003)), normal(5003)
    expected = w - (m + g) / np.sqrt(v + g * g), m + g, v + g * g
    session = tensmith.Session(model, compile=tier)
    inputs = {"w": w, "m": m, "v": v, "g": g}
    assert kinds(session, inputs) == ["fused"]
    session.run(inputs, out={"next_w": w, "next_m": m, "next_v": v})
    np.testing.assert_array_equal([w, m, v], expected)


@TIERS
def test_stores_that_replace_each_others_operands_see_the_old_values(tier):
    model = parse("(float[N] a, float[N] b) => (c, d)", "c = Add(a, b)   d = Mul(c, a)")
    session = tensmith.Session(model, compile=tier)
    for first, second in "ab", "ba":
        inputs = {"a": normal(99), "b": normal(99)}
        total = inputs["a"] + inputs["b"]
        expected = total, total * inputs["a"]
        session.run(inputs, out={"c": inputs[first], "d": inputs[second]})
        np.testing.assert_array_equal([inputs[first], inputs[second]], expected)


@TIERS
@pytest.mark.parametrize("columns", [3, 100])
def test_row_statistics_and_rows_are_stored_by_one_step(tier, columns):
    model = parse(
        "(float[N, M] x, float[M] b) => (e, total, y, peak)",
        """axes = Constant<value_ints=[1]>()   z = Add(x, b)   e = Exp(z)
           total = ReduceSum(e, axes)   y = Div(e, total)   peak = ReduceMax(y, axes)""",
    )
    inputs = {"x": normal(37, columns), "b": normal(columns)}
    session = tensmith.Session(model, compile=tier)
    assert kinds(session, inputs) == ["fused"]
    assert_same_as_unoptimized(model, inputs, session)


def test_a_product_stores_its_sum_and_its_activation():
    model = parse(
        "(float[N, K] x, float[K, M] w, float[M] b) => (z, y)",
        "p = MatMul(x, w)   z = Add(p, b)   y = Tanh(z)",
    )
    inputs = {"x": normal(9, 300), "w": normal(300, 70), "b": normal(70)}
    session = tensmith.Session(model)
    assert kinds(session, inputs) == ["matmul"]
    assert_same_as_unoptimized(model, inputs, session)


def test_a_value_that_is_read_out_of_step_is_not_merged():
    model = parse("(float[N, N] x) => (a, y)", "a = Exp(x)   t = Transpose(a)   y = Sub(a, t)")
    inputs = {"x": normal(20, 20)}
    assert_same_as_unoptimized(model, inputs, tensmith.Session(model))


def test_a_convolutional_block_keeps_two_tensors_and_transposes_none():
    layers = 6
    body = "".join(
        f"""c{i} = Conv<pads=[1,1,1,1]>(x{i}, w)
            n{i}, m{i}, v{i} = BatchNormalization<training_mode=1>(c{i}, s, s, s, s)
            g{i} = Sigmoid(n{i})   x{i + 1} = Mul(n{i}, g{i})"""
        + "\n"
        for i in range(layers)
    )
    model = parse(
        "(float[4, 8, 24, 24] x0, float[8, 8, 3, 3] w, float[8] s) => (loss)",
        f"{body} square = Mul(x{layers}, x{layers})   loss = ReduceMean(square)",
    )
    model, _ = with_gradients(model, {"loss": None}, ["w", "s"])
    inputs = {"x0": normal(4, 8, 24, 24), "w": normal(8, 8, 3, 3), "s": normal(8)}
    session = tensmith.Session(model, compile="never")
    assert session.profile(inputs)["arena_bytes"] <= (2 * layers + 6) * inputs["x0"].nbytes
    assert kinds(session, inputs).count("copy") == 1  # The input, to channels last.
    assert_same_as_unoptimized(model, inputs, session)


def test_an_embeddings_gradient_is_never_stored_whole():
    model = parse(
        "(float[N, M] table, int64[K] ids, float[K, M] dy) => (next, norm)",
        """y = Gather(table, ids)   g = ai.tensmith.Gradient(y, dy, table)
           next = Sub(table, g)   norm = ReduceSumSquare(g)""",
    )
    inputs = {"table": normal(3000, 32), "ids": np.array([5, -1, 5, 0, 5]), "dy": normal(5, 32)}
    gradient = np.zeros_like(inputs["table"])
    np.add.at(gradient, inputs["ids"], inputs["dy"])
    session = tensmith.Session(model)
    updated, norm = session.run(inputs).values()
    np.testing.assert_array_equal(updated, inputs["table"] - gradient)
    np.testing.assert_allclose(norm, np.sum(gradient**2), rtol=1e-5)
    assert session.profile(inputs)["arena_bytes"] < gradient.nbytes / 4
