"""What the planner makes of a model: which steps there are, and how much memory they take."""

import numpy as np
import pytest

import tensmith
from tiny_models import parse

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def integers(*values):
    return np.array(values, np.int64)


def run(model, inputs, **options):
    """The first output, and the plan."""
    session = tensmith.Session(model, **options)
    return next(iter(session.run(inputs).values())), session.profile(inputs)


def kinds(plan):
    return [kernel["kind"] for kernel in plan["kernels"]]


def test_elementwise_chain_through_movement_is_one_step():
    graph = """(float[6, 35] x, float[7, 30] z) => (float[30, 7] y) {
        a = Exp(x)
        b = Reshape(a, shape)
        c = Add(b, z)
        d = Transpose(c)
        y = Tanh(d)
    }"""
    x, z = normal(6, 35), normal(7, 30)
    y, plan = run(parse(graph, shape=integers(7, 30)), {"x": x, "z": z})
    np.testing.assert_allclose(y, np.tanh((np.exp(x).reshape(7, 30) + z).T), rtol=1e-5, atol=1e-6)
    assert kinds(plan) == ["fused"]
    assert plan["arena_bytes"] == 0


def test_lookup_layer_norm_and_softmax_are_one_step():
    graph = """(int64[3, 50] ids) => (float[3, 50, 70] y) {
        rows = Gather(table, ids)
        normal = LayerNormalization(rows, gain)
        y = Softmax(normal)
    }"""
    table, gain, ids = normal(90, 70), normal(70), RANDOM.integers(-90, 90, (3, 50))
    y, plan = run(parse(graph, table=table, gain=gain), {"ids": ids})
    rows = table[ids].astype(np.float64)
    centred = rows - rows.mean(-1, keepdims=True)
    weights = np.exp(centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * gain)
    np.testing.assert_allclose(y, weights / weights.sum(-1, keepdims=True), rtol=1e-5)
    assert kinds(plan) == ["fused"]


def test_consumers_run_inside_their_matmul_and_need_no_buffer():
    graph = """(float[2, 37, 50] x) => (float[2, 37, 70] y) {
        product = MatMul(x, weights)
        biased = Add(product, bias)
        gate = Sigmoid(biased)
        y = Mul(biased, gate)
    }"""
    x, weights, bias = normal(2, 37, 50), normal(50, 70), normal(70)
    y, plan = run(parse(graph, weights=weights, bias=bias), {"x": x})
    biased = x.astype(np.float64) @ weights + bias
    np.testing.assert_allclose(y, biased / (1 + np.exp(-biased)), rtol=1e-5, atol=1e-5)
    assert kinds(plan) == ["matmul"]
    assert plan["arena_bytes"] == 0


def test_costly_value_is_not_recomputed_under_a_broadcast():
    graph = """(float[100] x, float[200, 100] z) => (float[200, 100] y) {
        e = Exp(x)
        y = Add(e, z)
    }"""
    _, plan = run(parse(graph), {"x": normal(100), "z": normal(200, 100)})
    assert [kernel["operations"] for kernel in plan["kernels"]] == [["exp"], ["add"]]


def test_unoptimized_engine_fuses_nothing():
    graph = "(float[99] x) => (float[99] y) { a = Exp(x) b = Neg(a) y = Abs(b) }"
    _, plan = run(parse(graph), {"x": normal(99)}, engine="unoptimized")
    assert [kernel["operations"] for kernel in plan["kernels"]] == [["exp"], ["negate"], ["abs"]]


def test_arena_does_not_grow_with_depth():
    layers = "\n".join(f"x{i + 1} = MatMul(x{i}, weights)" for i in range(40))
    graph = f"(float[64, 32] x0) => (float[64, 32] x40) {{ {layers} }}"
    x = normal(64, 32)
    y, plan = run(parse(graph, weights=np.eye(32, dtype=np.float32)), {"x0": x})
    np.testing.assert_array_equal(y, x)
    assert plan["arena_bytes"] == 2 * x.nbytes


def test_long_chain_is_cut_into_several_nests():
    layers = "\n".join(f"x{i + 1} = Add(x{i}, x0)" for i in range(3000))
    x = np.arange(100, dtype=np.int32)
    y, _ = run(parse(f"(int32[100] x0) => (int32[100] x3000) {{ {layers} }}"), {"x0": x})
    np.testing.assert_array_equal(y, 3001 * x)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3_000_001,), [0]), ((70_001, 33), [0]), ((3, 20_011), [1]), ((301, 5, 9001), [0, 2])],
)
def test_long_sums_are_accurate_and_independent_of_threads(shape, axes):
    extents = ", ".join("?" * len(shape))
    graph = f"(float[{extents}] x) => (float[{extents}] y) {{ y = ReduceSum(x, axes) }}"
    x = RANDOM.random(shape, dtype=np.float32) + 1
    results = [run(parse(graph, axes=integers(*axes)), {"x": x}, threads=n)[0] for n in (1, 2, 5)]
    # Adding float32 in sequence would be off by about 1e-3 on the longest of these.
    np.testing.assert_allclose(results[0], x.sum(tuple(axes), np.float64, keepdims=True), rtol=1e-6)
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()


def test_work_on_weights_is_done_once_for_all_shapes():
    graph = """(float[rows, 40] x) => (float[rows, 30] y) {
        scaled = Mul(weights, scale)
        product = MatMul(x, scaled)
        shift = Exp(bias)
        y = Add(product, shift)
    }"""
    weights, scale, bias = normal(40, 30), normal(30), normal(100, 30)
    session = tensmith.Session(parse(graph, weights=weights, scale=scale, bias=bias))
    for rows in (100, 1):
        x = normal(rows, 40)
        expected = x.astype(np.float64) @ (weights * scale) + np.exp(bias)
        np.testing.assert_allclose(session.run({"x": x})["y"], expected, rtol=1e-5, atol=1e-5)
    plan = session.profile({"x": normal(100, 40)})
    assert [kernel["operations"] for kernel in plan["kernels"]] == [["add"]]
    assert session.statistics.weights_packed == 1


def test_constants_that_differ_only_in_a_literal_are_kept_apart():
    graph = """(float[100] x) => (float[100] y, float[100] z) {
        doubled = Mul(weights, two)
        tripled = Mul(weights, three)
        y = Add(x, doubled)
        z = Add(x, tripled)
    }"""
    x, weights = normal(100), normal(100)
    model = parse(graph, weights=weights, two=np.float32(2), three=np.float32(3))
    outputs = tensmith.Session(model).run({"x": x})
    np.testing.assert_array_equal(outputs["y"], x + weights * 2)
    np.testing.assert_array_equal(outputs["z"], x + weights * 3)


def test_half_precision_weights_are_not_kept_widened():
    graph = """(float[3, 256] x) => (float[3, 256] y) {
        wide = Cast<to = 1>(weights)
        y = MatMul(x, wide)
    }"""
    x, weights = normal(3, 256), normal(256, 256).astype(np.float16)
    session = tensmith.Session(parse(graph, weights=weights))
    np.testing.assert_allclose(session.run({"x": x})["y"], x @ weights.astype(float), atol=1e-4)
    assert session.statistics.constant_bytes < 1.25 * weights.nbytes


def test_an_update_that_cannot_work_in_place_copies_only_its_border():
    builder, x = tensmith.Builder(), normal(30, 31, 32)
    name = builder.input("x", x.dtype, x.shape)
    lists = map(builder.initializer, (integers(0, 0, 0), integers(28, 30, 29)))
    patch = builder.node("Neg", builder.node("Slice", name, *lists))
    window = map(builder.initializer, (integers(1, 0, 2), integers(-1, -1, -1)))
    builder.output(builder.node("PutSlice", name, patch, *window, domain="ai.tensmith"))
    y, plan = run(builder.finish(), {"x": x})
    expected = x.copy()
    expected[1:-1, :-1, 2:-1] = -x[:28, :30, :29]
    np.testing.assert_array_equal(y, expected, strict=True)
    assert kinds(plan) == ["copy"] * 5 + ["fused"]
    assert sum(kernel["bytes"] for kernel in plan["kernels"]) == 2 * x.nbytes


def test_a_row_is_read_before_a_scatter_so_that_the_table_is_not_copied():
    builder = tensmith.Builder()
    table, row = builder.input("table", np.float32, [500, 8]), builder.input("row", np.int64, [])
    doubled = builder.node("Add", table, table)
    old = builder.node("Gather", doubled, row)
    zeros = builder.initializer(np.zeros(8, np.float32))
    cleared = builder.node("Put", doubled, row, zeros, domain="ai.tensmith")
    builder.output(builder.node("Add", cleared, old))
    x = normal(500, 8)
    y, plan = run(builder.finish(), {"table": x, "row": np.array(-3)})
    np.testing.assert_array_equal(y, np.where(np.arange(500)[:, None] == 497, 0, 2 * x) + 2 * x[-3])
    assert "copy" not in kinds(plan)


def test_a_small_patch_that_reads_its_tensor_is_computed_aside():
    builder, x = tensmith.Builder(), normal(200, 50)
    name = builder.node("Neg", builder.input("x", x.dtype, x.shape))
    first, second, third = (builder.initializer(integers(i)) for i in range(3))
    row = builder.node("Slice", name, second, third)
    builder.output(builder.node("PutSlice", name, row, first, second, domain="ai.tensmith"))
    y, plan = run(builder.finish(), {"x": x})
    np.testing.assert_array_equal(y, -x[[1, *range(1, 200)]], strict=True)
    assert plan["arena_bytes"] < 2 * x[0].nbytes
