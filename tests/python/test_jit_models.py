"""One program from three sources: sessions in a jitted function, its gradient, and its model."""

import collections
import subprocess
import types

import numpy as np
import onnx
import onnxruntime
import pytest

import tensmith
from tensmith import Tensor, nn
from traced import assert_same, compiled

random = np.random.default_rng(0)
WEIGHTS = random.standard_normal((3, 4))


def small_session():
    builder = tensmith.Builder(13)
    x = builder.input("x", np.float64, ["rows", 3])
    builder.output(
        builder.node("Tanh", builder.node("MatMul", x, builder.initializer(WEIGHTS)), outputs="y")
    )
    return tensmith.Session(builder.finish())


def differences(function, x, step=1e-6):
    nudges = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([function(x + d) - function(x - d) for d in nudges], x.shape) / (2 * step)


def run_in_onnx_runtime(model, **inputs):
    onnx.checker.check_model(onnx.load_from_string(model.serialize()))
    session = onnxruntime.InferenceSession(model.serialize(), providers=["CPUExecutionProvider"])
    return session.run(None, inputs)


def test_a_session_is_inlined_and_differentiated():
    session = small_session()

    def score(x):
        y = session.run({"x": np.sqrt(x) - x.mean(0)})["y"]
        y[:, 0] *= 2
        return np.sum(y[1:] * y[:-1])

    x = random.random((5, 3)) + 0.5
    assert_same(compiled(score)(x), score(x))
    np.testing.assert_allclose(tensmith.grad(score)(x), differences(score, x), 1e-6, 1e-8)
    with pytest.raises(tensmith.InputError, match="the model takes"):
        tensmith.jit(score)(np.ones((5, 2)))


inner_gradient = tensmith.grad(lambda y, x: np.sum(y**3 * x))


def looped(x):
    u = x.copy()
    for _ in range(120):
        u[1:-1] += 0.1 * (u[2:] - 2 * np.sin(u[1:-1]) + u[:-2])
    return (u**2).sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.log(np.exp(x).sum()) + x[[0, 0, 2]].prod() + np.std(x) * x[1],
        lambda x: np.log(x[x > 0]).sum() + np.where(x > 0, x, 0.1 * x).cumsum()[-2],
        lambda x: np.einsum("i,j,ij", x, x, np.outer(x, x)) + np.linalg.norm(np.roll(x, 1) - x),
        lambda x: np.sum(inner_gradient(x, x) ** 2),
        looped,
    ],
)
def test_gradients_match_finite_differences(function):
    x = np.array([0.3, -0.8, 1.1, 0.5, -0.2])
    np.testing.assert_allclose(tensmith.grad(function)(x), differences(function, x), 1e-5, 1e-8)


def test_gradients_follow_the_arguments_structure():
    def function(weights, x, scale):
        return scale * np.sum(weights["w"] * x**2) + weights["b"][0] ** 2

    x = np.array([1.0, 2.0])
    both = tensmith.value_and_grad(function, (0, 2))
    for scale in 2.0, 3.0, 4.0:
        expected = {"w": scale * x**2, "b": [np.float64(6)]}, np.float64(9)
        assert_same(both({"w": x, "b": [3.0]}, x, scale), (np.float64(9 * scale + 9), expected))
    assert tensmith.grad(lambda t: (t * t).sum())(Tensor([1.0, 2.0])).tolist() == [2, 4]


def test_arguments_without_a_gradient_reach_the_function_as_they_are():
    def function(x, settings, log):
        log.append(settings.scale)
        return np.sum(x * settings.scale)

    log, slope = [], tensmith.grad(function)
    for settings in types.SimpleNamespace(scale=2.0), collections.namedtuple("Named", "scale")(3.0):
        assert_same(slope(np.ones(2), settings, log), np.full(2, settings.scale))
    assert log == [2.0, 3.0]


def test_gradient_descent_is_one_loop():
    slope = tensmith.grad(lambda w, x: np.sum((w - x) ** 2))

    def descend(w, x):
        pull = 0
        for _ in range(100):
            w -= 0.01 * slope(w, x)
            pull = pull + slope(x, w)
        return pull

    w, x = np.zeros(3), np.array([1.0, 2.0, 3.0])
    pull = compiled(descend)(w, x)
    np.testing.assert_allclose(w, x * (1 - 0.98**100), 1e-12)
    np.testing.assert_allclose(pull, 2 * x * (0.98 ** np.arange(1, 101)).sum(), 1e-12)


def test_a_gradient_that_cannot_be_had_says_why():
    def branching(x):
        return x.sum() if x[0] > 0 else -x.sum()

    with pytest.raises(tensmith.UnsupportedError, match=r"test_jit_models\.py"):
        tensmith.grad(branching)(np.ones(2))
    with pytest.raises(tensmith.UnsupportedError, match="only floats"):
        tensmith.grad(np.sum)(np.ones(2, int))
    with pytest.raises(tensmith.UnsupportedError, match="must give one float"):
        tensmith.grad(np.sin)(np.ones(2))
    with pytest.raises(IndexError):
        tensmith.grad(lambda x, k: x[k].sum())(np.ones(2), np.array([2]))


def assorted(x, k):
    y = np.log1p(np.abs(x)) + np.expm1(x) + np.arctan2(x, x[::-1]) + np.log2(x * x) + np.cbrt(x)
    y[1:, ::2] = np.trunc(x[:-1, ::2] * 3) + x[1:, ::2] // 0.3 + x[1:, ::2] % -0.4
    y[:, k] += np.copysign(1, x[:, :2])
    for _ in range(100):
        y = 0.99 * y + WEIGHTS[0].astype(np.float32)
    x -= y.mean(0)
    return {
        "sorted": np.sort(y.reshape(-1, 2), 0),
        "positive": y[y > 50],
        "halves": (k << 3) // 5 >> 1,
    }


def test_a_saved_function_runs_in_onnx_runtime_at_other_sizes():
    k = np.array([3, -4])
    model = tensmith.to_model(assorted, np.ones((5, 4), np.float32), k, shapes={"x": ["rows", 4]})
    names = [info.name for info in tensmith.Session(model).outputs]
    assert names == ["sorted", "positive", "halves", "x_updated"]
    for rows in 2, 9:
        x = random.standard_normal((rows, 4), np.float32)
        found = run_in_onnx_runtime(model, x=x, k=k)
        for a, b in zip(found, [*assorted(x, k).values(), x], strict=True):
            np.testing.assert_allclose(a, b, 1e-4, 1e-4, strict=True)


def test_a_saved_layer_has_its_weights():
    layer = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Tanh())
    layer.eval()

    def predict(x):
        return layer(Tensor(x * 2)).detach()

    x = random.random((2, 3), np.float32)
    [found] = run_in_onnx_runtime(tensmith.to_model(predict, x), x=x)
    assert_same(found, predict(x).numpy())


def test_an_extent_that_the_graph_depends_on_cannot_be_left_open():
    with pytest.raises(tensmith.UnsupportedError, match="must be fixed"):
        tensmith.to_model(lambda x: x[len(x) // 2 :] * 2, np.ones(8), shapes={"x": ["n"]})


def test_a_gradient_exports_as_c(tmp_path):
    session, x = small_session(), random.random((2, 3))
    gradient = tensmith.grad(lambda x: session.run({"x": x * x})["y"].sum())
    tensmith.export(tensmith.to_model(gradient, x, standard=False), tmp_path)
    x.tofile(tmp_path / "x")
    subprocess.run("make -s CFLAGS=-O0 && ./run x dx", shell=True, cwd=tmp_path, check=True)
    expected = (1 - np.tanh((x * x) @ WEIGHTS) ** 2) @ WEIGHTS.T * 2 * x
    np.testing.assert_allclose(np.fromfile(tmp_path / "dx").reshape(2, 3), expected, 1e-12)


def test_minilm_with_pooling_and_cosine_similarity_is_one_plan(minilm):
    session = tensmith.Session(minilm)

    def similarities(tokens):
        mask = tokens != 0
        inputs = {
            "input_ids": tokens,
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(tokens),
        }
        states = session.run(inputs)["last_hidden_state"]
        weights = mask[..., None].astype(np.float32)
        means = (states * weights).sum(1) / weights.sum(1)
        units = means / np.linalg.norm(means, axis=1, keepdims=True)
        return units @ units.T

    tokens = random.integers(1000, 30000, (3, 9)) * (np.arange(9) < np.array([[9], [4], [7]]))
    np.testing.assert_allclose(compiled(similarities)(tokens), similarities(tokens), atol=1e-5)
    model = tensmith.to_model(similarities, tokens, shapes={"tokens": ["sentences", "length"]})
    [found] = run_in_onnx_runtime(model, tokens=tokens[1:, :7])
    np.testing.assert_allclose(found, similarities(tokens[1:, :7]), atol=1e-5, strict=True)


def test_a_bad_index_raises_although_the_sessions_result_is_not_used():
    builder = tensmith.Builder()
    table = builder.initializer(WEIGHTS)
    builder.output(builder.node("Gather", table, builder.input("i", "int64", [2])))
    session = tensmith.Session(builder.finish())

    def ignoring(i):
        session.run({"i": i})
        return i + 1

    fast = tensmith.jit(ignoring, strict=True)
    assert fast(np.array([0, 1])).tolist() == [1, 2]
    with pytest.raises(tensmith.InputError, match="9 is out of range"):
        fast(np.array([0, 9]))


def test_arrays_in_a_named_tuple_are_inputs_of_the_model():
    pair = collections.namedtuple("Pair", "left right")
    model = tensmith.to_model(lambda p: p.left - 2 * p.right, pair(np.zeros(2), np.zeros(2)))
    result = tensmith.Session(model).run({"p_0": np.array([5.0, 7.0]), "p_1": np.ones(2)})
    assert result["output"].tolist() == [3, 5]
