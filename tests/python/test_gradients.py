"""The Gradient operators: what they are asked about, their edges, their cost and their errors."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import tensmith
from gradient_checks import check_gradients, gradients, parse, with_gradients
from operator_cases import Case

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=np.float64):
    return RANDOM.normal(size=shape).astype(dtype)


def assert_all_close(found, expected, rtol=1e-12, atol=0):
    for array, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(array, reference, rtol, atol)


def stored(model, **arrays):
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


# ---- Which tensor is meant ----


@pytest.mark.parametrize("engine", ["optimized", "unoptimized", "reference"])
@pytest.mark.parametrize("size", [10, 100])
def test_equal_tensors_have_their_own_gradients(size, engine):
    model = parse(
        "(double[N] x) => (double[N] y)",
        """same = Identity(x)  first = Tanh(x)  second = Tanh(x)
           p = Mul(a, same)  q = Add(b, first)  r = Mul(q, q)  s = Sub(p, second)  y = Add(r, s)""",
    )
    x, zeros = normal(size), np.zeros(size)
    xs = ["a", "b", "same", "first", "second", "x", "y", "a"]
    model = stored(model, a=zeros, b=zeros)
    model, names = with_gradients(model, {"y": None}, xs[:-1])
    model.graph.node[-1].input.append("a")
    model.graph.node[-1].output.append("again")
    found = tensmith.Session(model, engine=engine).run({"x": x}, [*names, "again"]).values()
    t = np.tanh(x)
    assert_all_close(found, [x, 2 * t, 0, 2 * t, -1, (2 * t - 1) * (1 - t * t), 1, x], atol=1e-15)


def test_several_ys_with_seeds_and_an_unused_x():
    model = parse(
        "(double[3] x, double[2] idle, double[0] none, double s) => (double[3] dx)",
        """y = Sin(x)  z = Mul(x, x)  flat = Floor(x)
           dx, didle, dnone = ai.tensmith.Gradient<count = 4>(y, z, z, flat, s, "", x, s,
                                                              x, idle, none)""",
    )
    x = normal(3)
    feeds = {"x": x, "idle": normal(2), "none": normal(0), "s": np.array(3.0)}
    dx, idle, none = tensmith.Session(model).run(feeds, ["dx", "didle", "dnone"]).values()
    assert_all_close([dx], [3 * np.cos(x) + 2 * x + 2 * x * x])
    assert (idle.tolist(), none.shape) == ([0, 0], (0,))


def test_a_stopped_value_is_a_constant():
    model = parse("(double[4] x) => (double[4] y)", "c = ai.tensmith.StopGradient(x) y = Mul(x, c)")
    x = normal(4)
    assert_all_close(gradients(model, {"x": x}, {"y": None}, ["x", "c"]), [x, x])
    assert_all_close(tensmith.Session(model).run({"x": x}).values(), [x * x])


def test_a_builder_does_not_take_a_gradient_for_zero():
    builder = tensmith.Builder()
    x = builder.input("x", "float32", [4])
    dx = builder.node("Gradient", builder.node("Relu", x), None, x, domain="ai.tensmith")
    builder.output(builder.node("NonZero", dx))
    session = tensmith.Session(builder.finish())
    assert session.outputs[0].shape[1] != 0
    (places,) = session.run({"x": np.float32([1, -1, 2, 0])}).values()
    assert places.tolist() == [[0, 2]]


def test_onnx_gradient_takes_other_values_for_its_named_tensors():
    model = parse(
        "(double[3] a, double[3] b, double[5] c, double[5] d) => (double[3] y)",
        """h = Exp(a)  t = Mul(h, b)  y = Sin(t)
           da = ai.onnx.preview.training.Gradient<xs = ["a"], zs = ["b"], y = "y">(a, b)
           dc, dd = ai.onnx.preview.training.Gradient<xs = ["h", "b"], y = "y">(c, d)
           "", db = ai.onnx.preview.training.Gradient<xs = ["a", "b"], y = "da">(a, b)
           after = Neg(t)""",
    )
    a, b, c, d = normal(3), normal(3), normal(5), normal(5)
    found = tensmith.Session(model).run(
        {"a": a, "b": b, "c": c, "d": d}, ["da", "dc", "dd", "db", "after"]
    )
    t = np.exp(a) * b
    mixed = np.exp(a) * (np.cos(t) - t * np.sin(t))
    expected = [np.cos(t) * t, np.cos(c * d) * d, np.cos(c * d) * c, mixed, -t]
    assert_all_close(found.values(), expected)


def test_third_derivative():
    model = parse("(double[5] x) => (double[5] y)", "s = Sin(x)  y = Mul(s, x)")
    x, y = normal(5), "y"
    for _ in range(3):
        model, (y,) = with_gradients(model, {y: None}, ["x"])
    found = tensmith.Session(model).run({"x": x}, [y])
    assert_all_close(found.values(), [-3 * np.sin(x) - x * np.cos(x)])


@pytest.mark.parametrize("recompute", [0, 1])
def test_a_long_chain_needs_no_deep_stack(recompute):
    links = 20_000
    model = parse("(double[2] v0) => (double[2] v0)", "")
    model.graph.node.extend(helper.make_node("Sin", [f"v{i}"], [f"v{i + 1}"]) for i in range(links))
    x, slope = np.array([0.5, -2.0]), 1
    (found,) = gradients(
        model, {"v0": x}, {f"v{links}": None}, ["v0"], recompute=recompute, compile="never"
    )
    for _ in range(links):
        x, slope = np.sin(x), slope * np.cos(x)
    assert_all_close([found], [slope], rtol=1e-9)


# ---- Kinks and poles: the values are PyTorch's ----

INF = np.inf
KINKS = [
    ("y = Relu(x)", [-1, 0, 1], [0, 0, 1]),
    ("y = Abs(x)", [-1, 0, 1], [-1, 0, 1]),
    ("y = Sign(x)", [-1, 0, 1], [0, 0, 0]),
    ("y = ai.tensmith.RoundAway(x)", [-1, 0, 1], [0, 0, 0]),
    ("y = ai.tensmith.FloorDiv(x, two)", [-1, 0, 1], [0, 0, 0]),
    ("y = Mod(x, two)", [-2, 0, 3], [1, 1, 1]),
    ("y = LeakyRelu<alpha = 0.25>(x)", [-1, 0, 1], [0.25, 0.25, 1]),
    ("y = PRelu(x, two)", [-1, 0, 1], [2, 2, 1]),
    ("y = Elu<alpha = 0.5>(x)", [-INF, 0, 1000], [0, 0.5, 1]),
    ("y = Softplus(x)", [-1000, 0, 1000], [0, 0.5, 1]),
    ("y = Sigmoid(x)", [-1000, 0, 1000], [0, 0.25, 0]),
    ("y = HardSigmoid<alpha = 0.25>(x)", [-2, 0, 2], [0, 0.25, 0]),
    ("y = HardSwish(x)", [-3, 0, 3], [0, 0.5, 1]),
    ("y = Gelu(x)", [-1e20, 0, 1e20], [0, 0.5, 1]),
    ("y = Clip(x, zero, two)", [-1, 0, 2, 3], [0, 1, 1, 0]),
    ("y = Max(x, zero)", [-1, 0, 1], [0, 0.5, 1]),
    ("y = Min(x, x)", [-1, 0, 1], [1, 1, 1]),
    ("y = ReduceMax(x)", [3, 1, 3, 3, 3], [0.25, 0, 0.25, 0.25, 0.25]),
    ("y = ReduceProd(x)", [2, 0, 3], [0, 6, 0]),
    ("y = ReduceProd(x)", [0, 0, 3], [0, 0, 0]),
    ("y = ReduceL2(x)", [0, 0], [0, 0]),
    ("y = LpNormalization(x)", [0, 0], [0, 0]),
    ("y = ReduceLogSumExp(x)", [-INF, 1e4, 1e4], [0, 0.5, 0.5]),
    ("p = Softmax(x)  y = Mul(p, p)", [-INF, 5, 5], [0, 0, 0]),
    ("y = Sqrt(x)", [0, 4], [INF, 0.25]),
    ("y = Pow(x, two)", [-3, 0, 1], [-6, 0, 2]),
    ("y = Pow(x, zero)", [-3, 0, 1], [0, 0, 0]),
    ("y = Pow(zero, x)", [0, 2], [0, 0]),
    ("y = Pow(x, x)", [0, 1], [0, 1]),
    ("y = Asin(x)", [-1, 0, 1], [INF, 1, INF]),
    ("y = Acos(x)", [-1, 0, 1], [-INF, -1, -INF]),
    ("y = Acosh(x)", [1], [INF]),
    ("y = Atanh(x)", [-1, 0, 1], [INF, 1, INF]),
    ("y = Asinh(x)", [0, 2.0**100], [1, 2.0**-100]),
    ("y = Cosh(x)", [0, 1e-6], [0, 1e-6]),
    ("y = ai.tensmith.Atan2(x, zero)", [0], [0]),
]
UNPICKED = [
    ("c = Greater(x, zero)  r = Sqrt(x)  y = Where(c, r, x)", [-1, 0, 4], [1, 1, 0.25]),
    ("c = Equal(x, zero)  l = Log(x)  p = Mul(x, l)  y = Where(c, zero, p)", [0, 1], [0, 1]),
    ("l = Log(x)  i = Constant<value_ints = [1, 1]>()  y = Gather(l, i)", [0, 4], [0, 0.5]),
    ("p = Softmax(x)  c = IsNaN(p)  y = Where(c, zero, p)", [-INF, -INF], [0, 0]),
]


@pytest.mark.parametrize(("body", "x", "expected"), KINKS + UNPICKED)
def test_gradient_at_an_edge(body, x, expected):
    model = parse("(float[N] x) => (float[N] y)", body)
    model = stored(model, zero=np.float32(0), two=np.float32(2))
    found = gradients(model, {"x": np.float32(x)}, {"y": None}, ["x"])
    assert_all_close(found, [expected], rtol=1e-6)


def test_an_ignored_sample_has_no_gradient_even_if_it_is_nan():
    model = parse(
        "(float[2, 2] x, int64[2] labels) => (float y)",
        "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(x, labels)",
    )
    feeds = {"x": np.float32([[np.nan, 1], [3, 3]]), "labels": np.array([-100, 1])}
    assert_all_close(gradients(model, feeds, {"y": None}, ["x"]), [[[0, 0], [0.5, -0.5]]])


def test_fused_attention_gives_a_query_that_sees_no_key_no_gradient():
    mask = np.arange(15).reshape(3, 5) % 4 > 0
    mask[1] = False
    arrays = {"q": normal(2, 2, 3, 4), "k": normal(2, 2, 5, 4), "v": normal(2, 2, 5, 4)}
    seed, found = normal(2, 2, 3, 4), []
    for name, dtype in ("float", np.float32), ("double", np.float64):
        ports = ", ".join(f"{name}[2, 2, {x}s, 4] {x}" for x in "qkv")
        signature = f"({ports}, bool[3, 5] mask) => ({name}[2, 2, 3, 4] y)"
        model = parse(signature, "y = Attention(q, k, v, mask)", opset=23)
        feeds = {x: array.astype(dtype) for x, array in arrays.items()} | {"mask": mask}
        found.append(gradients(model, feeds, {"y": seed.astype(dtype)}, list(arrays)))
    assert not found[0][0][:, :, 1].any()
    assert all(np.isfinite(array).all() for array in found[0])
    assert_all_close(*found, atol=1e-5)


def test_dropout_masks_the_gradient_as_it_did_the_values():
    model = parse("(float[500] x, bool on) => (float[500] y)", 'y = Dropout(x, "", on)')
    for recompute in 0, 1:
        session = tensmith.Session(
            with_gradients(model, {"y": None}, ["x"], recompute=recompute)[0]
        )
        feeds = {"x": np.ones(500, np.float32), "on": np.array(True)}
        (y, dx), (other, _) = session.run(feeds).values(), session.run(feeds).values()
        assert set(y) == {0, 2}
        assert (dx == y).all()
        assert (other != y).any()


# ---- Small types ----


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_model_has_float32_gradients_inside(dtype):
    """The seed would underflow float16, but the master weights get all of it."""
    name = np.dtype(dtype).name
    model = parse(
        f"({name}[5, 9] x, float[9, 8] master) => (float[5, 8] y)",
        "w = CastLike(master, x)  h = MatMul(x, w)  t = Tanh(h)  y = Cast<to = 1>(t)",
    )
    x, w = normal(5, 9, dtype=dtype), (normal(9, 8) / 4).astype(dtype).astype(np.float32)
    seed = np.full((5, 8), 1e-10, np.float32)
    dx, dw = gradients(model, {"x": x, "master": w}, {"y": seed}, ["x", "master"])
    x = x.astype(np.float64)
    dh = 1e-10 / np.cosh((x @ w).astype(dtype).astype(np.float64)) ** 2
    assert (dx.dtype, dw.dtype) == (dtype, np.float32)
    assert_all_close([dw], [x.T @ dh], atol=1e-15)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_gradient_passes_frozen_quantised_weights(bits):
    k, n, block = 40, 6, 16
    codes = RANDOM.integers(0, 256, (n, 3, block * bits // 8), np.uint8)
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block}
    case = Case("any", "com.microsoft:MatMulNBits", (), (), (), **attributes)
    weights = {"x1": codes, "x2": normal(n * 3, dtype=np.float32)}
    eye = {"x0": np.eye(k, dtype=np.float32)}
    model, seed = case.model(eye, weights), normal(k, n, dtype=np.float32)
    matrix = tensmith.Session(model).run(eye)["y0"]
    assert_all_close(gradients(model, eye, {"y0": seed}, ["x0"]), [seed @ matrix.T], atol=1e-3)


# ---- What it costs ----


def deep_network(layers, rows, width):
    body = " ".join(
        f"p{i} = MatMul(h{i}, w{i})  t{i} = Tanh(p{i})  h{i + 1} = Add(h{i}, t{i})"
        for i in range(layers)
    )
    model = parse(f"(float[{rows}, {width}] h0) => (float y)", f"{body} y = ReduceSum(h{layers})")
    weights = {f"w{i}": normal(width, width, dtype=np.float32) / width for i in range(layers)}
    return stored(model, **weights), {"h0": normal(rows, width, dtype=np.float32)}, list(weights)


def count_kernels(model, feeds, primitive):
    profile = tensmith.Session(model).profile(feeds)
    return sum(kernel["kind"] == primitive for kernel in profile["kernels"])


@pytest.mark.parametrize("trained", [1, 3, 6])
def test_frozen_layers_cost_no_backward_work(trained):
    model, feeds, weights = deep_network(6, 4, 12)
    model, _ = with_gradients(model, {"y": None}, weights[-trained:])
    assert count_kernels(model, feeds, "matmul") == 6 + trained + (trained - 1)


def test_a_gradient_that_is_not_asked_for_leaves_the_plan_alone():
    plain, feeds, weights = deep_network(3, 4, 12)
    model, _ = with_gradients(plain, {"y": None}, [*weights, "p1", "t1"])
    model.graph.output.sort(key=lambda output: output.name != "y")
    del model.graph.output[1:]
    plans = [tensmith.Session(each).profile(feeds)["kernels"] for each in (plain, model)]
    assert [kernel["kind"] for kernel in plans[0]] == [kernel["kind"] for kernel in plans[1]]


def test_recomputing_shrinks_the_arena_and_changes_no_result():
    model, feeds, weights = deep_network(48, 256, 12)
    sessions = [
        tensmith.Session(with_gradients(model, {"y": None}, [*weights, "t7"], recompute=choice)[0])
        for choice in (0, 1)
    ]
    kept, recomputed = (session.profile(feeds)["arena_bytes"] for session in sessions)
    assert recomputed < kept / 3
    expected, found = (session.run(feeds).values() for session in sessions)
    assert_all_close(found, expected, rtol=0)


def attention_stack(layers):
    body = " ".join(
        f"""p{i} = MatMul(h{i}, w)  q{i} = Add(p{i}, b{i})  k{i} = Transpose<perm = [0, 2, 1]>(h{i})
            s{i} = MatMul(q{i}, k{i})  a{i} = Softmax(s{i})  h{i + 1} = MatMul(a{i}, h{i})"""
        for i in range(layers)
    )
    model = parse("(float[64, 6, 16] h0) => (float y)", f"{body} y = ReduceSum(h{layers})")
    biases = {f"b{i}": normal(16, dtype=np.float32) for i in range(layers)}
    model = stored(model, w=normal(16, 16, dtype=np.float32), **biases)
    return model, {"h0": normal(64, 6, 16, dtype=np.float32) / 4}, list(biases)


def test_attention_is_fused_and_computed_once_for_the_loss_and_its_gradient():
    model, feeds, biases = attention_stack(3)
    model, _ = with_gradients(model, {"y": None}, biases)
    kernels = tensmith.Session(model).profile(feeds)["kernels"]
    assert [kernel["kind"] for kernel in kernels].count("attention") == 3
    projections = [kernel["node"] for kernel in kernels if kernel["kind"] == "matmul"]
    assert projections.count("p0") == 1


@pytest.mark.parametrize(("recompute", "most_tensors"), [(0, 2 * 32 + 12), (1, 32)])
def test_a_bias_s_gradient_is_summed_at_once_and_not_kept(recompute, most_tensors):
    """Each layer needs its input and its queries."""
    model, feeds, biases = attention_stack(32)
    model, _ = with_gradients(model, {"y": None}, biases, recompute=recompute)
    arena = tensmith.Session(model).profile(feeds)["arena_bytes"]
    assert arena <= most_tensors * feeds["h0"].nbytes


def test_a_stage_hands_its_products_to_the_gradient():
    model = parse(
        "(float[8, 12] x, float[12, 12] w) => (float[N] y)",
        """p = MatMul(x, w)  s = Sin(p)  q = MatMul(s, w)  c = Less(q, x)  at = NonZero(c)
           places = Transpose(at)  y = GatherND(q, places)""",
    )
    feeds = {"x": normal(8, 12, dtype=np.float32), "w": normal(12, 12, dtype=np.float32)}
    model, _ = with_gradients(model, {"y": None}, ["x"])
    assert count_kernels(model, feeds, "matmul") == 4


def test_recomputed_gradients_have_gradients():
    model = parse(
        "(double[4, 6] x, double[6, 6] w, double[6] g) => (double[4, 6] y, double[4, 6] n)",
        """a = MatMul(x, w)  n = LayerNormalization(a, g)  b = Gelu(n)  c = MatMul(b, w)
           d = Softmax(c)  e = Add(d, n)  f = MatMul(e, w)  r = Relu(f)  y = Mul(r, g)""",
    )
    check_gradients(model, {"x": normal(4, 6), "w": normal(6, 6), "g": normal(6)}, recompute=1)


# ---- Errors ----

MISTAKES = [
    ("d = ai.tensmith.Gradient(x, x)", "2 inputs and 1 outputs"),
    ('d, e = ai.tensmith.Gradient(x, "", x)', "an x for each output"),
    ('d = ai.tensmith.Gradient<count = 0>(x, "", x)', "count"),
    ('d = ai.tensmith.Gradient<recompute = 2>(x, "", x)', "recompute"),
    ('d = ai.tensmith.Gradient(x, "", i)', "input 2.*int64"),
    ('d = ai.tensmith.Gradient(i, "", x)', "input 0.*int64"),
    ("d = ai.tensmith.Gradient(x, i, x)", "seed.*same type"),
    ("y = ReduceSum(x)  d = ai.tensmith.Gradient(y, x, x)", "cannot be broadcast"),
    ('d = ai.onnx.preview.training.Gradient<xs = ["x"], y = "no">(x)', 'y "no" is not defined'),
    ('d = ai.onnx.preview.training.Gradient<xs = ["x"], y = "d">(x)', "cycle"),
    ('d = ai.onnx.preview.training.Gradient<xs = ["x"], y = "x">(x, x)', "name 1 tensors"),
    ('d = ai.onnx.preview.training.Gradient<xs = ["x"], y = "i">(x)', "floats"),
]


@pytest.mark.parametrize(("body", "message"), MISTAKES)
def test_a_malformed_request_is_refused(body, message):
    model = parse("(float[3] x, int64[3] i) => (float[3] d)", body)
    with pytest.raises(tensmith.Error, match=message):
        tensmith.Session(model).run({"x": np.ones(3, np.float32), "i": np.ones(3, np.int64)})


OBSTACLES = [
    "culprit = QuantizeLinear(x, two)  y = DequantizeLinear(culprit, two)",
    "culprit = Cast<to = 17>(x)  y = Cast<to = 1>(culprit)",
    "culprit = ai.tensmith.Reinterpret<to = 6>(x)  y = ai.tensmith.Reinterpret<to = 1>(culprit)",
    """culprit = ai.onnx.ml.TreeEnsembleRegressor<
           nodes_treeids = [0], nodes_nodeids = [0], nodes_modes = ["LEAF"], nodes_featureids = [0],
           nodes_values = [0.0], nodes_truenodeids = [0], nodes_falsenodeids = [0], n_targets = 1,
           target_treeids = [0], target_nodeids = [0], target_ids = [0], target_weights = [1.0]>(x)
       y = Neg(culprit)""",
]


@pytest.mark.parametrize("recompute", [0, 1])
@pytest.mark.parametrize("body", OBSTACLES)
def test_a_node_with_no_gradient_is_named_only_if_it_is_on_the_way(body, recompute):
    model = parse("(float[3, 2] x, float w) => (float[3, 2] z)", f"{body}  z = Mul(y, w)")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    model = stored(model, two=np.float32(2))
    feeds = {"x": np.full((3, 2), 4, np.float32), "w": np.array(1, np.float32)}
    with pytest.raises(tensmith.UnsupportedError, match=r'node "culprit".*has no gradient'):
        gradients(model, feeds, {"z": None}, ["x"], recompute=recompute)
    total = tensmith.Session(model).run(feeds)["z"].sum()
    assert_all_close(gradients(model, feeds, {"z": None}, ["w"], recompute=recompute), [total])
