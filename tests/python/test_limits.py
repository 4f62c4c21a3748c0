"""The limits of docs/limits.md: a model past one is refused by its name, and one within it runs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensmith
from gradient_checks import parse, with_gradients
from tensmith import OutOfMemoryError, Session, Trainer, UnsupportedError, optim

MIB = 1 << 20
X = {"x": np.float32([1, 2])}


def model_of(body):
    return parse("(float[2] x) => (y)", body)


def ints(name, *values):
    return f"{name} = Constant <value_ints = {list(values)}> ()  "


# ---- Memory ----

TERABYTE = ints("s", 1 << 19, 1 << 19)
HUGE = {
    "constant": TERABYTE + "y = ConstantOfShape (s)",
    "constant_that_would_never_be_stored": TERABYTE + "c = ConstantOfShape (s)  y = ReduceSum (c)",
    "range": "a = Constant <value_int = 1> ()  b = Constant <value_int = 274877906944> ()"
    "r = Range (a, b, a)  y = ReduceSum (r)",
    "tile": ints("s", 1 << 38) + "y = Tile (x, s)",
    "expand": ints("s", 1 << 38, 2) + "y = Expand (x, s)",
    "pad": ints("s", 0, 1 << 38) + "y = Pad (x, s)",
    "temporary": ints("s", 1 << 38)
    + "t = Tile (x, s)  v, i = ai.tensmith.Sort (t)  y = ReduceMax (i)",
    "outer_product": ints("s", 1 << 12)
    + 't = Tile (x, s)  y = Einsum <equation = "i,j,k->ijk"> (t, t, t)',
    "random": "y = RandomNormal <shape = [524288, 524288]> ()",
}


@pytest.mark.parametrize("body", HUGE.values(), ids=HUGE)
def test_a_terabyte_is_refused_by_default(body):
    with pytest.raises(OutOfMemoryError, match="memory_limit"):
        Session(model_of(body)).run(X)


def spreader():
    """Its output, and the temporary that is sorted, take as many floats as it is asked for."""
    return parse(
        "(float[1] x, int64[1] count) => (y, largest)",
        "y = Expand (x, count)  v, i = ai.tensmith.Sort (y)  largest = ReduceMax (v)",
    )


def spread(session, floats, output):
    return session.run({"x": np.float32([3]), "count": np.int64([floats])}, [output])[output]


@pytest.mark.parametrize("output", ["y", "largest"])
def test_a_run_past_the_limit_fails_and_leaves_the_session_usable(output):
    session = Session(spreader(), memory_limit=4 * MIB)
    with pytest.raises(OutOfMemoryError, match="memory_limit, which is 4 MiB"):
        spread(session, MIB, output)
    assert (spread(session, 1000, output) == 3).all()


def test_outputs_are_the_callers_and_outlive_the_session():
    session = Session(spreader(), memory_limit=2 * MIB)
    kept = [spread(session, MIB // 4, "y") for _ in range(8)]
    del session
    assert all((y == 3).all() for y in kept)


def test_what_is_cached_gives_way_to_a_run_that_fits():
    session = Session(spreader(), memory_limit=4 * MIB, threads=1)
    assert spread(session, MIB // 16, "largest") == 3  # Its workspace is kept.
    assert (spread(session, MIB * 7 // 8, "y") == 3).all()
    with ThreadPoolExecutor(2) as pool:
        sizes = range(1000, 1400)
        assert all(pool.map(lambda size: spread(session, size, "largest") == 3, sizes))


def test_a_trainers_state_counts():
    model = parse("(float[1] x) => (y)", "p = Mul (x, w)  y = ReduceSum <keepdims = 0> (p)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(MIB // 4, "f"), "w"))
    with pytest.raises(OutOfMemoryError, match=r"memory_limit, which is 2\.5 MiB"):
        Trainer(model, "y", optim.Adam(), memory_limit=5 * MIB // 2)
    trainer = Trainer(model, "y", optim.SGD(), memory_limit=5 * MIB // 2, threads=1)
    assert trainer.step({"x": np.float32([2])}) == MIB // 2


def test_a_trainers_steps_and_evaluations_make_room_for_each_other():
    body = "p = MatMul (x, w)  q = MatMul (p, w)  y = ReduceMean <keepdims = 0> (q)"
    model = parse("(float[n, 64] x) => (y)", body)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype="f"), "w"))
    trainer = Trainer(model, "y", optim.SGD(lr=0), memory_limit=8 * MIB, threads=1)
    for _ in range(2):  # Each works in more than half of the limit.
        assert trainer.step({"x": np.ones((12288, 64), "f")}) == 1
        assert trainer.evaluate({"x": np.ones((12288, 64), "f")})["y"] == 1


@pytest.mark.parametrize("limit", [0, -1, 1.5, "1G"])
def test_the_limit_must_be_a_count_of_bytes(limit):
    with pytest.raises(tensmith.ArgumentError, match="memory_limit"):
        Session(spreader(), memory_limit=limit)


def test_a_sparse_terabyte_is_refused():
    model = model_of("y = Identity (w)")
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("", TensorProto.INT64, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1 << 38]))
    with pytest.raises(UnsupportedError, match="2 GiB"):
        Session(model)


# ---- Rank, extents, nesting and nodes ----


def field(number, payload):
    """A protobuf field. onnx's own classes refuse to nest as deep as these tests do."""
    size, length = len(payload), bytearray()
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def with_graph(graph):
    return onnx.ModelProto(
        ir_version=10, opset_import=[{"version": 22}]
    ).SerializeToString() + field(7, graph)


def test_ten_thousand_nested_subgraphs_are_refused():
    graph = b""
    for _ in range(10_000):
        graph = field(1, field(5, field(6, graph)))  # A node, its attribute, and that one's graph.
    with pytest.raises(UnsupportedError, match="nest more than 48 deep, which is the limit"):
        Session(with_graph(graph))


def test_too_many_nodes_are_refused():
    with pytest.raises(UnsupportedError, match="more than 1048576 nodes, which is the limit"):
        Session(with_graph(field(1, b"") * (MIB + 1)))


def nested_loops(depth):
    """Each runs once, but has a scan output, and so is lowered twice."""
    nodes = f"r{depth} = Neg (x)"
    for n in reversed(range(depth)):
        body = f"b (i{n}, c{n}) => (c{n}, r{n + 1}) {{ {nodes} }}"
        nodes = f"t{n} = Loop (one, yes) <body = {body}>  r{n} = Squeeze (t{n})"
    constants = "one = Constant <value_int = 1> ()  yes = Constant <value = bool {1}> ()"
    return f"{constants}  {nodes}  y = Identity (r0)"


def growing_sequence(position):
    return f"""many = Constant <value_int = 1000000000> ()  zero = Constant <value_int = 0> ()
        empty = SequenceEmpty ()
        all = Loop (many, "", empty) <body = b (i, c, s) => (c, t) {{
            t = SequenceInsert (s, x{position}) }}>
        y = SequenceLength (all)"""


GRADIENTS = "g0 = Tanh (x)" + "".join(
    f' g{i + 1} = ai.tensmith.Gradient (g{i}, "", x)' for i in range(40)
)
EXPANDS = "expands to more than [0-9]+ nodes, which is the limit"
TOO_MUCH = {
    "nested_loops": (nested_loops(30), EXPANDS),
    "unrolled_loop": (growing_sequence(""), EXPANDS),
    "unrolled_loop_that_copies": (growing_sequence(", zero"), EXPANDS),
    "gradients_of_gradients": (GRADIENTS + "  y = Identity (g40)", EXPANDS),
    "long_sequence": (
        ints("s", MIB) + "t = Tile (x, s)  q = SplitToSequence (t)  y = SequenceLength (q)",
        "at most [0-9]+ items",
    ),
    "regular_expression": (
        's = Constant <value_string = "a"> ()'
        'y = RegexFullMatch <pattern = "((a{1000}){1000}){1000}"> (s)',
        "32768 instructions",
    ),
    "rank": (ints("s", *[1] * 16, 2) + "y = Reshape (x, s)", "16 axes"),
    "elements": (ints("s", 1 << 32, 1 << 32, 2) + "y = Expand (x, s)", r"2\^46 elements"),
    "product_that_wraps": (ints("s", 1 << 63 - 1) + "y = Tile (x, s)", r"2\^46 elements"),
}


@pytest.mark.parametrize(("body", "limit"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_a_small_model_cannot_grow_without_end(body, limit):
    with pytest.raises(tensmith.Error, match=limit):
        Session(model_of(body)).run(X)


# ---- Within the limits, on a small stack ----


def on_small_stack(function):
    before = threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()
    finally:
        threading.stack_size(before)


def test_a_chain_of_100000_nodes_opens_runs_and_is_differentiated():
    """Quadratic time would be minutes. The nodes are stored last first."""
    links = 100_000
    model = parse("(double[2] v0, double[2] w) => (v0)", "")
    for i in reversed(range(links)):
        model.graph.node.add(op_type="Mul", input=[f"v{i}", "w"], output=[f"v{i + 1}"])
    model, names = with_gradients(model, {f"v{links}": None}, ["v0"])
    x, w = np.array([0.5, -2.0]), np.array([1.00001, 0.9999])
    found = on_small_stack(
        lambda: Session(model, compile="never").run({"v0": x, "w": w}, [f"v{links}", *names])
    )
    np.testing.assert_allclose(list(found.values()), [x * w**links, w**links], rtol=1e-9)


def test_each_computed_constant_costs_only_its_own_size():
    """A copy of the whole graph's size for each would take gigabytes."""
    links = 4000
    model = parse("(float[65] v0) => (v0)", "")
    for i in range(links):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(65, i, "f"), f"w{i}"))
        model.graph.node.add(op_type="Neg", input=[f"w{i}"], output=[f"n{i}"])
        model.graph.node.add(op_type="Add", input=[f"v{i}", f"n{i}"], output=[f"v{i + 1}"])
    session = Session(model, compile="never", memory_limit=200 * MIB)
    (y,) = session.run({"v0": np.zeros(65, "f")}, [f"v{links}"]).values()
    assert (y == -sum(range(links))).all()


def test_the_deepest_nesting_runs():
    """Functions and their loops take turns, since onnx's parser cannot nest that deep."""
    functions = [
        f"""F{level} (x) => (y) {{ one = Constant <value_int = 1> ()
            y = Loop (one, "", x) <body = b (i, c, s) => (c, t) {{ t = local.F{level + 1} (s) }}>
        }}"""
        for level in range(23)
    ]
    header = '<domain: "local", opset_import: ["": 22, "local": 1]> '
    text = "".join(header + function for function in [*functions, "F23 (x) => (y) { y = Neg (x) }"])
    model = parse("(float[2] x) => (y)", "y = local.F0 (x)", functions=text)
    assert on_small_stack(lambda: Session(model).run(X))["y"].tolist() == [-1, -2]
