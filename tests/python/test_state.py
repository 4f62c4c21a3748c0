"""Variables, outputs that overwrite inputs, and what a bad index does to both."""

import numpy as np
import pytest

import tensmith
from tiny_models import parse


@pytest.fixture(params=["optimized", "unoptimized", "reference"])
def engine(request):
    return request.param


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_variables_change_together_and_readers_see_the_old_values(engine):
    graph = """() => (float[100] seen) {
        next_q = Add(p, q)
        next_p = Identity(q)
        seen = Neg(p)
    }"""
    p, q = ramp(100), ramp(100) + 1
    variables = {"p": "next_p", "q": "next_q"}
    session = tensmith.Session(parse(graph, p=p, q=q), engine=engine, variables=variables)
    for _ in range(5):
        np.testing.assert_array_equal(session.run({})["seen"], -p)
        p, q = q, p + q
        np.testing.assert_array_equal(session.variables["p"], p)
        np.testing.assert_array_equal(session.variables["q"], q)


def test_two_variables_swap(engine):
    graph = "() => (float[100] total) { total = Add(p, q) }"
    model = parse(graph, p=ramp(100), q=-2 * ramp(100))
    session = tensmith.Session(model, engine=engine, variables={"p": "q", "q": "p"})
    session.run({})
    np.testing.assert_array_equal(session.variables["p"], -2 * ramp(100))
    np.testing.assert_array_equal(session.variables["q"], ramp(100))


def test_a_variable_is_neither_folded_nor_left_packed():
    graph = "(float[2, 20] x) => (float[2, 20] y) { y = MatMul(x, w) next = Add(w, w) }"
    session = tensmith.Session(parse(graph, w=ramp(20, 20)), variables={"w": "next"})
    x = ramp(2, 20)
    np.testing.assert_array_equal(session.run({"x": x})["y"], x @ ramp(20, 20))
    np.testing.assert_array_equal(session.run({"x": x})["y"], x @ (2 * ramp(20, 20)))
    session.variables["w"] = np.eye(20)
    np.testing.assert_array_equal(session.run({"x": x})["y"], x)
    assert session.statistics.plans_built == 1


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Add(x, x)", lambda x: x + x),
        ("y = Identity(x)", lambda x: x),
        ("y = Transpose(x)", lambda x: x.T),
        ("t = Transpose(x) y = Sub(x, t)", lambda x: x - x.T),
        ("y = MatMul(x, x)", lambda x: x @ x),
        ("p = MatMul(ones, z) y = Sub(x, p)", lambda x: x - x.sum(0)),
        ("m = ReduceMax<axes = [1]>(x) y = Sub(x, m)", lambda x: x - x.max(1, keepdims=True)),
        ("m = ReduceMax<axes = [0]>(x) y = Sub(x, m)", lambda x: x - x.max(0)),
        ("y = Gather(x, order)", lambda x: x[::-1]),
        ("a, b = Split(x) y = Concat<axis = 0>(b, a)", lambda x: np.roll(x, 150, 0)),
    ],
)
def test_an_output_overwrites_its_input(nodes, expected, engine):
    graph = f"(float[300, 300] x, float[300, 300] z) => (float[300, 300] y) {{ {nodes} }}"
    model = parse(graph, ones=np.ones((300, 300), np.float32), order=np.arange(300)[::-1])
    original = ramp(300, 300) % 7
    x = original.copy()
    outputs = tensmith.Session(model, engine=engine).run({"x": x, "z": original}, out={"y": x})
    assert outputs["y"] is x
    np.testing.assert_array_equal(x, expected(original))


CACHE = """(int64[1, 1] position, float[1, 64] row, int64[1] token) => (float[1, 64] y) {
    written = ScatterND(cache, position, row)
    total = ReduceSum(written, zero)
    embedded = Gather(table, token)
    y = Add(total, embedded)
}"""


def cache_session(**options):
    weights = {"cache": np.zeros((50, 64), np.float32), "table": ramp(5, 64), "zero": np.array([0])}
    return tensmith.Session(parse(CACHE, **weights), variables={"cache": "written"}, **options)


def test_a_window_of_a_variable_is_updated(engine):
    session, cache = cache_session(engine=engine), np.zeros((50, 64), np.float32)
    for position in (3, 49, 3):
        cache[position] = row = ramp(1, 64) + position
        y = session.run({"position": [[position]], "row": row, "token": [2]})["y"]
        np.testing.assert_array_equal(y, cache.sum(0, keepdims=True) + ramp(5, 64)[2])
    np.testing.assert_array_equal(session.variables["cache"], cache)


@pytest.mark.parametrize(("position", "token", "node"), [(50, 0, "ScatterND"), (0, -6, "Gather")])
def test_a_bad_index_names_its_node_and_changes_no_state(position, token, node, engine):
    session = cache_session(engine=engine)
    with pytest.raises(tensmith.InputError, match=f"{node} node .*{position or token}"):
        session.run({"position": [[position]], "row": ramp(1, 64), "token": [token]})
    assert not session.variables["cache"].any()
    y = session.run({"position": [[0]], "row": ramp(1, 64), "token": [0]})["y"]
    np.testing.assert_array_equal(y, 2 * ramp(1, 64))


def test_an_update_must_have_its_variables_shape():
    graph = "() => (float[200] y) { y = Concat<axis = 0>(state, state) }"
    session = tensmith.Session(parse(graph, state=ramp(100)), variables={"state": "y"})
    with pytest.raises(tensmith.ArgumentError, match=r"float32\[100\].*float32\[200\]"):
        session.run({})


def test_partly_overlapping_memory_is_refused():
    session = tensmith.Session(parse("(float[9] x) => (float[9] y) { y = Neg(x) }"))
    memory = ramp(10)
    with pytest.raises(tensmith.InputError, match="overlaps"):
        session.run({"x": memory[:9]}, out={"y": memory[1:]})
    np.testing.assert_array_equal(memory, ramp(10))
