"""Gradients through bodies, calls and stages, and inside them, to the second order."""

import numpy as np
import pytest

import tensmith
from gradient_checks import check_gradients, gradients, parse, with_gradients

SIGNATURE = "(double[3] x, double[3] w, double[5, 3] rows, int64 n, bool c) => (double[3] y)"
CONSTANTS = """yes = Constant<value = bool {1}>()  zero = Constant<value = double {0}>()
               three = Constant<value_int = 3>()  many = Constant<value_int = 100000>()
               half = Constant<value = double {0.5}>()"""
FUNCTIONS = """<domain: "local", opset_import: ["": 22, "ai.tensmith": 1]>
               Bend(a, b) => (r) { t = Mul(a, b)  r = Sin(t) }
               <domain: "local", opset_import: ["": 22, "ai.tensmith": 1]>
               Slope(a, b) => (r) { t = Mul(a, b)  s = Sin(t)
                                    r = ai.tensmith.Gradient(s, "", a) }"""


def loop(count, first, step, *, condition="go = Identity(on)", result="y", more=""):
    """One state, `s`, whose next value is `t`. Nested loops shadow these names."""
    return f"""{result} = Loop({count}, yes, {first}) <body = body(int64 i, bool on, s) =>
               (go, t{more}) {{ {step}  {condition} }}>"""


def branch(then, otherwise, result="y"):
    return f"""{result} = If(c) <then_branch = a() => (r) {{ {then} }},
                                 else_branch = b() => (r) {{ {otherwise} }}>"""


BEND = "u = Mul(s, w)  v = Add(u, x)  t = Sin(v)"
COUNTED = "k = Cast<to = 11>(i)  u = Mul(s, w)  v = Add(u, k)  t = Sin(v)"
UNTIL_N = "go = Less(i, n)"
GROW = "u = Sin(s)  v = Mul(u, half)  t = Concat<axis = 0>(v, w)"
PROGRAMS = {
    "calls": "h = local.Bend(x, w)  y = local.Bend(h, h)",
    "if": branch("r = Mul(x, w)", "e = Exp(x)  r = Mul(e, x)"),
    "if_with_an_idle_arm": branch("r = Sin(w)", "r = Constant<value = double[3] {1, 2, 3}>()"),
    "if_guarding_nan": "a = Abs(x)  b = Neg(a)  s = Where(c, a, b) "
    + branch("r = Sqrt(s)", "r = Identity(s)"),
    "staged_if": branch("r = Mul(x, w)", "r = Mul(rows, x)", "h") + " y = Sin(h)",
    "fixed_count": loop("three", "x", BEND),
    "given_count": loop("n", "x", COUNTED),
    "condition": loop('""', "x", BEND, condition=UNTIL_N),
    "condition_under_a_small_limit": loop("three", "x", COUNTED, condition=UNTIL_N),
    "linear": loop("n", "x", "t = Add(s, w)"),
    "state_active_later": "f = ai.tensmith.StopGradient(zero)  z = Constant<value = double[3] "
    "{1, 2, 3}>() " + loop("n", "z", BEND),
    "reading_rows": loop("n", "x", "r = Gather(rows, i)  u = Mul(s, r)  t = Cos(u)"),
    "scan_output": loop("n", "x", BEND + " o = Mul(t, s)", result="last, y", more=", o"),
    "swapping_states": """y, other, same = Loop(n, yes, x, w, x) <body = body(int64 i, bool on, a,
        b, k) => (on, p, q, l) { p = Mul(b, k)  q = Sin(a)  l = Identity(k) }>""",
    "scan": """last, y = Scan(x, rows) <num_scan_inputs = 1, scan_input_directions = [1],
        body = body(s, r) => (t, o) { u = Mul(s, r)  t = Tanh(u)  o = Mul(t, w) }>""",
    "nested": loop("three", "x", loop("i", "s", COUNTED, result="t")),
    "nested_condition": loop("three", "x", loop("many", "s", BEND, condition=UNTIL_N, result="t")),
    "if_in_loop": loop("n", "x", branch("r = Mul(s, w)", "r = Sin(s)", "t")),
    "loop_in_if": branch(loop("n", "x", COUNTED, result="r"), "r = Neg(w)"),
    "unrolled": loop("n", "x", GROW),
    "unrolled_with_a_condition": loop('""', "x", GROW, condition=UNTIL_N),
    "non_zero": """h = Mul(rows, w)  e = Exp(h)  big = Greater(h, zero)  at = NonZero(big)
        places = Transpose(at)  picked = GatherND(e, places)  y = Mul(picked, picked)""",
    "sequence": """q = SplitToSequence<keepdims = 0>(rows)  r = SequenceMap(q) <body = f(a) => (b)
        { p = Mul(a, w)  b = Sin(p) }>  y = ConcatFromSequence<axis = 0>(r)""",
    "gradient_in_a_call": "h = Exp(x)  y = local.Slope(h, w)",
    "descent": loop("n", "x", "g = local.Slope(s, w)  t = Sub(s, g)"),
    "gradient_of_a_loop_in_a_loop": loop(
        "three",
        "x",
        "f = Identity(s) "
        + loop("n", "f", BEND, result="l")
        + ' t = ai.tensmith.Gradient(l, "", f)',
    ),
    "gradient_of_an_outer_tensor": "h = Mul(x, w) "
    + branch('s = Sin(h)  r = ai.tensmith.Gradient(s, "", x)', "r = ai.tensmith.Gradient(h, h, w)"),
}


def program(body):
    return parse(SIGNATURE, f"{CONSTANTS} {body}", functions=FUNCTIONS)


def feeds_for(n, c):
    random = np.random.default_rng(n)
    arrays = {"x": random.normal(size=3), "w": random.uniform(0.5, 1, 3)}
    return arrays | {"rows": random.normal(size=(5, 3)), "n": np.array(n), "c": np.array(c)}


@pytest.mark.parametrize(("n", "c", "recompute"), [(4, True, 0), (1, False, 1), (0, True, 0)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient_matches_differences(name, n, c, recompute):
    check_gradients(program(PROGRAMS[name]), feeds_for(n, c), recompute=recompute)


@pytest.mark.parametrize("c", [True, False])
def test_a_gradient_in_a_body_follows_the_way_outside_it(c):
    feeds = feeds_for(1, c)
    x, w = feeds["x"], feeds["w"]
    y = tensmith.Session(program(PROGRAMS["gradient_of_an_outer_tensor"])).run(feeds)["y"]
    np.testing.assert_allclose(y, np.cos(x * w) * w if c else x * w * x, rtol=1e-14)


def test_a_gradient_from_a_body_varies_with_the_tensors_on_its_way():
    model, feeds = program(PROGRAMS["gradient_of_an_outer_tensor"]), feeds_for(1, True)
    expected = -np.sin(feeds["x"] * feeds["w"]) * feeds["w"]
    np.testing.assert_allclose(gradients(model, feeds, {"y": None}, ["h"]), [expected], rtol=1e-14)


@pytest.mark.parametrize("n", [1024, 1025, 2500])
def test_an_inner_loop_may_outrun_its_tape(n):
    step = "k = Cast<to = 11>(i)  u = Add(s, k)  v = Sin(u)  d = Mul(v, w)  t = Add(s, d)"
    model = program(branch(loop("n", "x", step, result="r"), "r = Neg(x)"))
    feeds = feeds_for(n, True) | {"w": np.full(3, 0.01)}
    state, slope = feeds["x"], 1
    for i in range(n):
        state, slope = state + 0.01 * np.sin(state + i), slope * (1 + 0.01 * np.cos(state + i))
    np.testing.assert_allclose(gradients(model, feeds, {"y": None}, ["x"]), [slope], rtol=1e-9)


@pytest.mark.parametrize("name", ["condition", "unrolled_with_a_condition", "non_zero"])
def test_one_session_follows_each_run_s_own_stages(name):
    model = program(PROGRAMS[name])
    extended, names = with_gradients(model, {"y": None}, ["w"])
    session = tensmith.Session(extended)
    for n in 2, 5, 2, 0:
        feeds = feeds_for(n, True)
        expected = gradients(model, feeds, {"y": None}, ["w"], engine="reference")
        np.testing.assert_allclose([*session.run(feeds, names).values()], expected, rtol=1e-12)


def test_a_stage_leaves_the_marks_in_a_body_that_it_runs():
    body = loop("three", "x", "f = ai.tensmith.StopGradient(s)  t = Mul(s, f)", result="h")
    model = program(body + " at = NonZero(h)  y = Gather(h, at)")
    feeds = feeds_for(1, True)
    found = gradients(model, feeds, {"y": None}, ["x"])
    np.testing.assert_allclose(found, [feeds["x"] ** 7], rtol=1e-14)


@pytest.mark.parametrize("name", ["fixed_count", "scan"])
def test_a_loop_of_a_known_length_runs_forwards_once(name):
    model, _ = with_gradients(program(PROGRAMS[name]), {"y": None}, ["x", "w"])
    kernels = tensmith.Session(model).profile(feeds_for(1, True))["kernels"]
    assert [kernel["kind"] for kernel in kernels].count("loop") == 2


def test_a_recurrent_layer_s_memory_is_linear_in_its_length():
    signature = "(float[T, 4, 8] x, float[1, 32, 8] w, float[1, 32, 8] r) => (float[T, 1, 4, 8] y)"
    model = parse(signature, "y = LSTM<hidden_size = 8>(x, w, r)")
    session = tensmith.Session(with_gradients(model, {"y": None}, ["x", "w", "r"])[0])
    weights = dict.fromkeys("wr", np.zeros((1, 32, 8), np.float32))
    short, long = (
        session.profile(weights | {"x": np.zeros((length, 4, 8), np.float32)})["arena_bytes"]
        for length in (50, 200)
    )
    assert long <= 4 * short
