"""If, Loop and Scan, against ONNX Runtime. Each session runs all of its feeds twice over, so that a
plan made for one set of values cannot pass for another."""

import numpy as np
import onnxruntime
import pytest

import tensmith
from tiny_models import parse

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "axes": np.int64([0]),
    "yes": np.True_,
    "bound": np.float32(100),
    "w": np.linspace(-0.3, 0.3, 81, dtype=np.float32).reshape(9, 9),
}


def wave(*shape):
    return np.sin(np.arange(1, np.prod(shape) + 1, dtype=np.float32)).reshape(shape) + 2


FLAGS = [{"c": np.array(c), "x": wave(n, 9)} for n in (1, 4) for c in (True, False)]
TRIPS = [{"n": np.array(n), "x": wave(2, 9)} for n in (3, 1, 6)]

CASES = {
    "if_reads_outer_values_and_weights": (
        """(bool c, float[?, 9] x) => (y, z) {
            a = Tanh(x)
            y, z = If(c) <then_branch = t () => (p, q) { p = MatMul(a, w)  q = Identity(x) },
                          else_branch = e () => (r, s) { r = Neg(x)  s = Mul(a, r) }>
        }""",
        FLAGS,
    ),
    "if_arms_differ_in_shape": (
        """(bool c, float[?, 9] x) => (y) {
            a = If(c) <then_branch = t () => (p) { p = Concat <axis = 0> (x, x) },
                       else_branch = e () => (q) { q = ReduceSum(x, axes) }>
            y = MatMul(a, w)
        }""",
        FLAGS,
    ),
    "if_guards_an_arm_that_cannot_be_lowered": (
        """(bool c, float[?, 9] x) => (y) {
            y = If(c) <then_branch = t () => (p) { p = Squeeze(x, axes) },
                       else_branch = e () => (q) { q = ReduceSum <keepdims = 0> (x, axes) }>
        }""",
        [FLAGS[0], FLAGS[1], FLAGS[3]],
    ),
    "if_on_a_shape": (
        """(bool c, float[?, 9] x) => (y) {
            rows = Shape <end = 1> (x)
            single = Equal(rows, one)
            y = If(single) <then_branch = t () => (p) { p = Squeeze(x, axes) },
                            else_branch = e () => (q) { q = Neg(x) }>
        }""",
        FLAGS,
    ),
    "if_arm_with_a_bad_index_is_not_taken": (
        """(bool c, int64 i, float[?, 9] x) => (y) {
            y = If(c) <then_branch = t () => (p) { p = Gather(x, i) },
                       else_branch = e () => (q) { q = Gather(x, zero) }>
        }""",
        [{"c": np.array(i < 4), "i": np.array(i), "x": wave(4, 9)} for i in (2, 50)],
    ),
    "nested_if_needs_a_stage": (
        """(bool c, bool d, float[?, 9] x) => (y) {
            y = If(c) <then_branch = t () => (p) {
                a = Exp(x)
                p = If(d) <then_branch = tt () => (u) { u = Concat <axis = 1> (a, x) },
                           else_branch = te () => (v) { v = Add(a, x) }>
            }, else_branch = e () => (q) { q = Neg(x) }>
        }""",
        [{**feed, "d": np.array(d)} for feed in FLAGS[2:] for d in (True, False)],
    ),
    "loop_swaps_its_states": (
        """(int64 n, float[2, 9] x) => (y, z) {
            y, z = Loop(n, yes, x, x) <body = b (int64 i, bool go, p, q) => (more, p2, q2) {
                more = Identity(go)  p2 = Identity(q)  m = MatMul(q, w)  q2 = Add(p, m)
            }>
        }""",
        [*TRIPS, {"n": np.array(0), "x": wave(2, 9)}, {"n": np.array(-2), "x": wave(2, 9)}],
    ),
    "loop_with_scan_outputs": (
        """(int64 n, float[2, 9] x) => (y, rows, numbers) {
            y, rows, numbers = Loop(n, "", x) <body = b (int64 i, bool go, s) => (more, s2, r, k) {
                more = Identity(go)  s2 = Add(s, x)  r = Neg(s)  k = Add(i, n)
            }>
        }""",
        TRIPS,
    ),
    "while_loop_with_scan_output": (
        """(float[2, 9] x) => (y, totals) {
            y, totals = Loop("", yes, x) <body = b (int64 i, bool go, s) => (more, s2, total) {
                s2 = Add(s, x)  total = ReduceSum <keepdims = 0> (s2)  more = Less(total, bound)
            }>
        }""",
        [{"x": wave(2, 9) * scale} for scale in (1, 0.1, 9)],
    ),
    "loop_ends_by_limit_or_condition": (
        """(int64 n, bool c, float[2, 9] x) => (y) {
            y = Loop(n, c, x) <body = b (int64 i, bool go, s) => (more, s2) {
                s2 = Add(s, x)  total = ReduceSum <keepdims = 0> (s2)  more = Less(total, bound)
            }>
        }""",
        [{**feed, "c": np.array(c)} for feed in TRIPS for c in (True, False)],
    ),
    "loop_with_vectors_for_scalars": (
        """(int64[1] n, bool[1] c) => (numbers) {
            numbers = Loop(n, c) <body = b (int64[1] i, bool[1] go) => (more, k) {
                more = Identity(go)  k = Concat <axis = 0> (i, n)
            }>
        }""",
        [{"n": np.array([n]), "c": np.array([True])} for n in (2, 5)],
    ),
    "loop_state_grows": (
        """(int64 n, float[2, 9] x) => (y, totals) {
            y, totals = Loop(n, yes, x) <body = b (int64 i, bool go, s) => (more, s2, total) {
                s2 = Concat <axis = 0> (s, x)
                total = ReduceSum <keepdims = 0> (s2)
                more = Less(total, bound)
            }>
        }""",
        [*TRIPS, {"n": np.array(9), "x": wave(2, 9) / 4}],
    ),
    "growing_loops_nest_and_follow_one_another": (
        """(int64 n, float[2, 9] x) => (y, z) {
            h = Tanh(x)
            shape = Shape(x)
            y = Loop(n, yes, x) <body = outer (int64 i, bool go, float[?, 9] s) => (more, s2) {
                s2 = Loop(n, yes, s) <body = in (int64 j, bool on, float[?, 9] t) => (again, t2) {
                    flat = Flatten <axis = 0> (h)  back = Reshape(flat, shape)
                    m = MatMul(back, w)  t2 = Concat <axis = 0> (t, m)
                    peak = ReduceMax <keepdims = 0> (t2)  again = Less(peak, bound)
                }>
                total = ReduceSum <keepdims = 0> (s2)  more = Less(total, bound)
            }>
            rest = Loop(n, yes, y) <body = b (int64 k, bool still, float[?, 9] u) => (some, u2) {
                starts = Unsqueeze(one, axes)  ends = Shape <end = 1> (u)
                u2 = Slice(u, starts, ends)
                sum = ReduceSum <keepdims = 0> (u2)  some = Less(sum, bound)
            }>
            z = Concat <axis = 0> (rest, h)
        }""",
        [*TRIPS, {"n": np.array(4), "x": wave(2, 9) / 9}],
    ),
    "growing_loop_reads_a_sequence_and_makes_text": (
        """(int64 n, float[2, 9] x, string[1] word) => (y, text, lines) {
            items = SplitToSequence(x)
            y, text, lines = Loop(n, yes, x, word) <
                body = b (int64 i, bool go, float[?, 9] s, string[?] old) => (more, s2, new, line) {
                    item = SequenceAt(items, one)  s2 = Concat <axis = 0> (s, item)
                    total = ReduceSum <keepdims = 0> (s2)  more = Less(total, bound)
                    new = StringConcat(old, word)  line = StringConcat(new, old)
                }>
        }""",
        [{**feed, "word": np.array(["né "], object)} for feed in TRIPS],
    ),
    "loop_slices_by_its_iteration": (
        """(int64 n, float[2, 9] x) => (sums) {
            sums = Loop(n, yes) <body = b (int64 i, bool go) => (more, total) {
                more = Identity(go)
                end = Unsqueeze(i, axes)
                part = Slice(w, axes, end)
                total = ReduceSum(part, axes)
            }>
        }""",
        TRIPS,
    ),
    "nested_loops_read_every_scope": (
        """(int64 n, float[2, 9] x) => (y) {
            y = Loop(n, yes, x) <body = outer (int64 i, bool go, s) => (more, s2) {
                more = Identity(go)
                h = Tanh(s)
                s2 = Loop(i, yes, s) <body = inner (int64 j, bool on, t) => (again, t2) {
                    again = Identity(on)
                    late = Greater(j, one)
                    t2 = If(late) <then_branch = a () => (p) { p = Sub(t, x) },
                                   else_branch = b () => (q) { m = MatMul(t, w)  q = Add(m, h) }>
                }>
            }>
        }""",
        TRIPS,
    ),
    "inner_scan_output_depends_on_the_outer_iteration": (
        """(int64 n, float[2, 9] x) => (y) {
            y = Loop(n, yes) <body = outer (int64 i, bool go) => (more, total) {
                more = Identity(go)
                trips = Add(i, one)
                rows = Loop(trips, yes) <body = inner (int64 j, bool on) => (again, row) {
                    again = Identity(on)  row = Gather(w, j)
                }>
                total = ReduceSum(rows, axes)
            }>
        }""",
        TRIPS,
    ),
    "scan_is_a_recurrence": (
        """(float[9] h, float[?, 9] x) => (last, rows) {
            last, rows = Scan <num_scan_inputs = 1, body = b (s, row) => (s2, out) {
                m = MatMul(s, w)  a = Add(m, row)  s2 = Tanh(a)  out = Identity(s2)
            }> (h, x)
        }""",
        [{"h": wave(9), "x": wave(length, 9)} for length in (1, 70)],
    ),
    "scan_axes_and_directions": (
        """(float[2, 3] h, float[2, 5, 3] x, float[2, 3, 5] z) => (last, p, q) {
            last, p, q = Scan <num_scan_inputs = 2, scan_input_axes = [1, -1],
                               scan_input_directions = [0, 1], scan_output_axes = [-1, 1],
                               scan_output_directions = [1, 0], body = b (s, u, v) => (s2, a, d) {
                a = Mul(s, u)  d = Sub(a, v)  s2 = Tanh(d)
            }> (h, x, z)
        }""",
        [{"h": wave(2, 3), "x": wave(2, 5, 3), "z": wave(2, 3, 5)}],
    ),
}


def compare(model, feeds, engine):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    reference = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session = tensmith.Session(model, engine=engine)
    for feed in feeds * 2:
        results = session.run(feed).values()
        for result, expected in zip(results, reference.run(None, feed), strict=True):
            if expected.dtype == object:
                np.testing.assert_array_equal(result, expected, strict=True)
            else:
                np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.fixture(params=["optimized", "unoptimized", "reference"])
def engine(request):
    return request.param


@pytest.mark.parametrize("name", CASES)
def test_control_flow_matches_onnx_runtime(name, engine):
    graph, feeds = CASES[name]
    model = parse(graph, **CONSTANTS)
    model.opset_import[0].version = 20 if "StringConcat" in graph else 17
    compare(model, feeds, engine)


def test_scan_of_opset_8_has_a_batch_axis(engine):
    model = parse("""(float[2, 3] h, float[2, 4, 3] x) => (last, rows) {
        last, rows = Scan <num_scan_inputs = 1, directions = [1],
                           body = b (float[3] s, float[3] row) => (float[3] s2, float[3] out) {
            s2 = Add(s, row)  out = Neg(s2)
        }> ("", h, x)
    }""")
    model.opset_import[0].version = 8
    compare(model, [{"h": wave(2, 3), "x": wave(2, 4, 3)}], engine)


def test_scan_of_opset_8_takes_a_length_for_each_item():
    model = parse("""(int64[3] n, float[3, 2] h, float[3, 4, 2] x) => (last, rows) {
        last, rows = Scan <num_scan_inputs = 1, directions = [1],
                           body = b (float[2] s, float[2] row) => (float[2] s2, float[2] out) {
            s2 = Add(s, row)  out = Neg(s2)
        }> (n, h, x)
    }""")
    model.opset_import[0].version = 8
    session, h, x = tensmith.Session(model), wave(3, 2), wave(3, 4, 2)
    last, rows = session.run({"n": np.int64([2, 4, 0]), "h": h, "x": x}).values()
    for item, length in enumerate([2, 4, 0]):
        sums = np.cumsum([h[item], *x[item, :length][::-1]], 0)
        np.testing.assert_array_equal(last[item], sums[-1])
        np.testing.assert_array_equal(rows[item], np.pad(-sums[1:], [(0, 4 - length), (0, 0)]))
    with pytest.raises(tensmith.Error, match="sequence_lens holds 5"):
        session.run({"n": np.int64([2, 5, 0]), "h": h, "x": x})


def session_for(name):
    return tensmith.Session(parse(CASES[name][0], **CONSTANTS))


@pytest.mark.parametrize(
    "name", ["if_reads_outer_values_and_weights", "nested_loops_read_every_scope"]
)
def test_one_plan_serves_every_condition_and_trip_count(name):
    session, feeds = session_for(name), CASES[name][1][:2]
    session.run(feeds[0])
    plans = session.statistics.plans_built
    session.run(feeds[1])
    assert session.statistics.plans_built == plans


def test_no_iterations_give_scan_outputs_with_no_rows():
    x = wave(2, 9)
    y, rows, numbers = session_for("loop_with_scan_outputs").run({"n": 0, "x": x}).values()
    np.testing.assert_array_equal(y, x)
    assert (rows.shape, numbers.shape, numbers.dtype) == ((0, 2, 9), (0,), np.int64)
    last, rows = session_for("scan_is_a_recurrence").run({"h": x[0], "x": x[:0]}).values()
    np.testing.assert_array_equal(last, x[0])
    assert rows.shape == (0, 9)


def test_trip_count_alone_ignores_the_bodys_condition():
    # The specification says so. ONNX Runtime stops after one iteration here.
    graph = """(int64 n) => (y) {
        y = Loop(n, "", zero) <body = b (i, go, s) => (more, s2) {
            more = Not(yes)  s2 = Add(s, i)
        }>
    }"""
    assert tensmith.Session(parse(graph, **CONSTANTS)).run({"n": 5})["y"] == sum(range(5))


def test_error_in_an_arm_shows_when_it_is_taken():
    session = session_for("if_guards_an_arm_that_cannot_be_lowered")
    with pytest.raises(tensmith.Error, match=r'(?s)Squeeze node "p".*\[4, 9\].*inside If node "y"'):
        session.run(FLAGS[2])
    np.testing.assert_allclose(session.run(FLAGS[3])["y"], FLAGS[3]["x"].sum(0), rtol=1e-6)


def test_shapes_may_change_any_number_of_times():
    """The state takes five lengths in turn, so a few plans serve all the iterations."""
    graph = """(int64 n, float[1] x) => (y, sums) {
        y, sums = Loop(n, yes, x) <body = b (int64 i, bool go, float[?] s) => (more, s2, sum) {
            more = Identity(go)
            length = Size(s)
            is_full = Equal(length, five)
            total = ReduceMean(s)
            s2 = If(is_full) <then_branch = t () => (p) { p = Add(total, x) },
                              else_branch = e () => (q) { q = Concat <axis = 0> (s, x) }>
            sum = ReduceSum(s2)
        }>
    }"""
    model, feeds = parse(graph, five=np.int64(5), **CONSTANTS), {"n": np.array(20002), "x": wave(1)}
    session = tensmith.Session(model)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for _ in range(2):
        for found, wanted in zip(session.run(feeds).values(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, strict=True)
    assert session.statistics.plans_built < 12


def test_a_long_loop_evicts_no_other_plan():
    graph = """(int64 n, float[1, 9] x) => (y) {
        grown = Loop(n, yes, x) <body = b (i, go, s) => (more, s2) {
            s2 = Concat <axis = 0> (s, x)  total = ReduceMax <keepdims = 0> (s2)
            more = Less(total, bound)
        }>
        y = MatMul(grown, w)
    }"""
    session = tensmith.Session(parse(graph, **CONSTANTS), plan_cache_capacity=8)
    for _ in range(2):
        y = session.run({"n": 30, "x": wave(1, 9)})["y"]
        np.testing.assert_allclose(y, np.tile(wave(1, 9) @ CONSTANTS["w"], (31, 1)), atol=1e-5)
    assert session.statistics.weights_packed == 1
    assert session.statistics.plans_cached <= 16


def test_scan_outputs_must_keep_their_shape():
    graph = """(int64 n, float[1] x) => (y, rows) {
        y, rows = Loop(n, "", x) <body = b (i, go, s) => (go, s2, s2) {
            s2 = Concat <axis = 0> (s, x)
        }>
    }"""
    with pytest.raises(tensmith.InputError, match=r"scan output is float32\[4\].*the same"):
        tensmith.Session(parse(graph)).run({"n": 10**9, "x": wave(1)})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Loop(x, yes, x) <body = b (i, go, s) => (go, s) {}>", "trip count is float32"),
        ("y = Loop(one, yes, x) <body = b (i, s) => (yes, s) {}>", "2 inputs, but is given 3"),
        ("y = Loop(one, yes, x) <body = b (i, go, s) => (go) {}>", "gives only 0 values"),
        ("y = Loop(one, yes, x) <body = b (i, go, s) => (s, s) {}>", "condition is float32"),
        ("y = If(x) <then_branch = t () => (x) {}, else_branch = e () => (x) {}>", "single bool"),
        ("y = If(yes) <then_branch = t () => (x) {}, else_branch = e () => (x, x) {}>", "1 and 2"),
        ("y = Scan <num_scan_inputs = 2, body = b (r) => (r) {}> (x)", "num_scan_inputs is 2"),
        ("y = Scan <num_scan_inputs = 2, body = b (r, s) => (r) {}> (x, w)", "sequence of 2"),
        ("y = Scan <num_scan_inputs = 1, body = b (r) => (r) {}> (one)", "no such axis"),
    ],
)
def test_malformed_control_flow_is_an_error(node, message):
    model = parse(f"(float[2, 9] x) => (y) {{ {node} }}", **CONSTANTS)
    with pytest.raises(tensmith.Error, match=message):
        tensmith.Session(model).run({"x": wave(2, 9)})
