"""Shapes that depend on values, and the cache of plans."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tensmith
from tiny_models import parse

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(-3, 4, (20, 30)).astype(np.float32)

# The scores are needed on both sides of the first guard, and the second depends on the first.
SELECT = """(float[rows, 20] x) => (float[?] kept, int64[1, ?] large) {
    scores = MatMul(x, weights)
    positive = Greater(scores, zero)
    where = NonZero(positive)
    pairs = Transpose(where)
    kept = GatherND(scores, pairs)
    is_large = Greater(kept, ten)
    large = NonZero(is_large)
}"""


def select_session(**options):
    model = parse(SELECT, weights=WEIGHTS, zero=np.float32(0), ten=np.float32(10))
    return tensmith.Session(model, **options)


def check_selection(session, x):
    outputs, scores = session.run({"x": x}), x @ WEIGHTS
    kept = scores[scores > 0]
    np.testing.assert_array_equal(outputs["kept"], kept, strict=True)
    np.testing.assert_array_equal(outputs["large"], np.array(np.nonzero(kept > 10)), strict=True)


def whole_numbers(rows, seed):
    return np.random.default_rng(seed).integers(-2, 3, (rows, 20)).astype(np.float32)


@pytest.mark.parametrize("engine", ["optimized", "unoptimized", "reference"])
@pytest.mark.parametrize("capacity", [1, 2, 64])
def test_each_run_gets_the_shapes_of_its_own_values(engine, capacity):
    session = select_session(engine=engine, plan_cache_capacity=capacity)
    for seed in (0, 1, 0, 2, 1, 1):
        check_selection(session, whole_numbers(7, seed))
    check_selection(session, np.zeros((7, 20), np.float32))
    check_selection(session, np.zeros((0, 20), np.float32))


def test_only_the_counts_are_guards():
    session, x = select_session(), whole_numbers(7, 0)
    check_selection(session, x)
    assert session.statistics.plans_built == 3
    check_selection(session, x[::-1])
    assert session.statistics.plans_built == 3
    check_selection(session, -x)
    assert session.statistics.plans_built == 5


def test_later_stages_do_not_repeat_earlier_work():
    plan = select_session().profile({"x": whole_numbers(7, 0)})
    assert plan["stages"] == 3
    assert [kernel["kind"] for kernel in plan["kernels"]].count("matmul") == 1


def test_a_shape_given_as_an_input_is_checked_on_each_run():
    session = tensmith.Session(
        parse("(float[6] x, int64[2] s) => (float[?, ?] y) {y=Reshape(x,s)}")
    )
    x = np.arange(6, dtype=np.float32)
    for shape in ([2, 3], [-1, 2], [2, 3]):
        np.testing.assert_array_equal(session.run({"x": x, "s": shape})["y"], x.reshape(shape))
    with pytest.raises(tensmith.InputError, match=r"(?s)Reshape node.*float32\[6\]"):
        session.run({"x": x, "s": [4, 2]})
    assert session.run({"x": x, "s": [6, 1]})["y"].shape == (6, 1)


def test_threads_share_a_cache_that_keeps_evicting():
    session = select_session(plan_cache_capacity=3)
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda i: check_selection(session, whole_numbers(1 + i % 9, i % 5)), range(400)
            )
        )


def product_model(weights):
    depth, width = weights.shape
    graph = f"(float[rows, {depth}] x) => (float[rows, {width}] y) {{ y = MatMul(x, weights) }}"
    return parse(graph, weights=weights)


def test_the_least_recently_used_plan_goes():
    session = tensmith.Session(product_model(WEIGHTS), plan_cache_capacity=2)
    built = []
    for rows in (1, 2, 1, 3, 1, 2):
        session.run({"x": whole_numbers(rows, 0)})
        built.append(session.statistics.plans_built)
    assert built == [1, 2, 2, 3, 3, 4]
    assert session.statistics.plans_cached == 2
    assert session.statistics.weights_packed == 1


@pytest.fixture
def mapped_model(tmp_path):
    """The path of a model that is too large to be read at once, and its weights."""
    weights = RANDOM.integers(-3, 4, (1500, 1500)).astype(np.float32)
    onnx.save(product_model(weights), tmp_path / "model.onnx")
    return tmp_path / "model.onnx", weights


def test_plans_do_not_read_the_file(mapped_model):
    path, weights = mapped_model
    session = tensmith.Session(path)
    session.run({"x": weights[:1]})
    os.truncate(path, 0)
    np.testing.assert_array_equal(session.run({"x": weights[:9]})["y"], weights[:9] @ weights)


def test_a_file_that_changed_before_it_was_read_is_an_error(mapped_model):
    path, weights = mapped_model
    session = tensmith.Session(path)
    os.truncate(path, 1000)
    with pytest.raises(tensmith.FileError, match="changed"):
        session.run({"x": weights[:1]})


def test_value_that_is_read_again_makes_no_stage():
    graph = """(float[n] x) => (int64[1, ?] first, int64[1, ?] other, float[?] kept) {
        is_positive = Greater(x, zero)
        first = NonZero(is_positive)
        is_negative = Less(x, zero)
        other = NonZero(is_negative)
        kept = Compress(x, is_positive)
    }"""
    session = tensmith.Session(parse(graph, zero=np.float32(0)))
    for x in np.float32([[1, -2, 3, 0], [1, -2, -3, 4], [-1, -2, -3, 4]]):
        outputs = session.run({"x": x})
        np.testing.assert_array_equal(outputs["kept"], x[x > 0], strict=True)
        np.testing.assert_array_equal(outputs["other"], np.nonzero(x < 0))
        assert session.profile({"x": x})["stages"] == 3
