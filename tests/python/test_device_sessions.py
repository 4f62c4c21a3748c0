"""Choosing a device, and what a session does on one: control flow, state, transfers and errors."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith
from gpus import transfers
from tensmith import Session, Tensor
from tensmith.device import unavailable_drivers
from tiny_models import WEIGHTS, X, Y, layer, lookup, parse

# ---- Choosing ----


@pytest.mark.parametrize("name", ["gpu", "", "CUDA", "cuda:", "cuda:-1", "opencl:1x", "cpu:0", 0])
def test_a_name_that_is_no_device_is_refused(name):
    with pytest.raises(tensmith.ArgumentError, match='"cpu", "cuda" or "opencl"'):
        Session(layer(), device=name)


@pytest.mark.parametrize("kind", ["cuda", "opencl"])
def test_a_device_that_is_not_there_is_an_error(kind):
    count = sum(found.device.startswith(kind) for found in tensmith.devices())
    assert (kind in unavailable_drivers()) == (count == 0)
    expected = f'the last is "{kind}:{count - 1}"' if count else f'"{kind}" cannot be used: .'
    with pytest.raises(tensmith.UnsupportedError, match=expected):
        Session(layer(), device=f"{kind}:{count}")
    with pytest.raises(tensmith.UnsupportedError, match=expected):
        tensmith.jit(np.sum, device=f"{kind}:{count}")


def test_the_reference_engine_is_the_cpus(gpu):
    with pytest.raises(tensmith.ArgumentError, match="reference engine"):
        Session(layer(), device=gpu, engine="reference")


def test_a_pickle_keeps_the_device(gpu):
    session = pickle.loads(pickle.dumps(Session(layer(), device=gpu)))
    assert session.profile({"x": X})["device"].startswith(gpu)
    np.testing.assert_array_equal(session.run({"x": X})["y"], Y)


# ---- Runs ----


def test_threads_share_a_session_while_its_plans_come_and_go(gpu):
    session = Session(layer(), device=gpu, plan_cache_capacity=2)

    def run(rows):
        x = np.tile(X, (rows, 1)) + rows
        return np.array_equal(session.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, [1, 2, 700, 3, 0, 2000] * 10))


def test_plans_share_the_weights(gpu):
    weights = np.arange(300, dtype=np.float32)
    session = Session(parse("(float[n, 1] x) => (y) { y = Add(x, w) }", w=weights), device=gpu)
    for rows in 2, 3, 4:
        x = np.ones((rows, 1), np.float32)
        np.testing.assert_array_equal(session.run({"x": x})["y"], x + weights)
    assert session.statistics.constant_bytes == weights.nbytes


def test_a_bad_index_names_its_node_and_changes_no_variable(gpu):
    graph = """(int64[n] ids) => (rows) {
        next = Add(table, table)
        rows = Gather(next, ids)
    }"""
    table = np.arange(4000, dtype=np.float32).reshape(-1, 4)
    session = Session(parse(graph, table=table), device=gpu, variables={"table": "next"})
    for doublings in range(1, 4):
        with pytest.raises(tensmith.InputError, match=r"Gather.*index 1000 is out of range"):
            session.run({"ids": np.array([1, 1000])})
        rows = session.run({"ids": np.array([1, -1])})["rows"]
        np.testing.assert_array_equal(rows, table[[1, -1]] * 2**doublings)
    np.testing.assert_array_equal(session.variables["table"], table * 8)
    session.variables["table"] = table
    np.testing.assert_array_equal(session.run({"ids": np.array([1, 2])})["rows"], table[1:3] * 2)


def test_a_stage_gives_a_shape(gpu):
    graph = "(float[n] x) => (y) { e = Exp(x) at = NonZero(x) y = Gather(e, at) }"
    session = Session(parse(graph), device=gpu)
    for x in np.float32([0, 1, 2]), np.float32([3, 0, 0]), np.float32([0, 0, 0]):
        np.testing.assert_allclose(session.run({"x": x})["y"], np.exp(x[None, x != 0]), rtol=1e-6)


def test_strings_go_through_the_host_and_the_profile_says_so(gpu):
    graph = "(int64[n] x) => (y) { doubled = Add(x, x) text = Cast<to = 8>(doubled) "
    graph += "back = Cast<to = 7>(text) y = Neg(back) }"
    session, feeds = Session(parse(graph), device=gpu), {"x": np.arange(5)}
    np.testing.assert_array_equal(session.run(feeds)["y"], -2 * feeds["x"])
    kernels = session.profile(feeds)["kernels"]
    assert [kernel["tier"] for kernel in kernels] == ["device", "host", "host", "device"]
    assert kernels[1]["transfers"] == [{"kind": "host", "to_host": 40, "to_device": 40}]


def test_a_heavy_primitive_without_a_kernel_runs_on_the_host(gpu):
    graph = (
        "(float[2, 12, 1] x) => (y) { part = Slice(x, a, b) z = DFT<axis = 1>(part) y = Neg(z) }"
    )
    session = Session(parse(graph, a=np.array([1]), b=np.array([2])), device=gpu)
    x = np.random.default_rng(0).normal(size=(2, 12, 1)).astype(np.float32)
    expected = -np.fft.fft(x[1:, :, 0])
    np.testing.assert_allclose(session.run({"x": x})["y"] @ [1, 1j], expected, atol=1e-5)
    assert transfers(session, {"x": x}) == ["fourier"]
    assert session.statistics.host_fallbacks == 1


# ---- Control flow ----

LOOP = """(int64 limit, float[n] x, float[m] longer) => (y, turns) {
    odd = Slice(longer, one, end)
    y, turns = Loop(limit, yes, x, zero) <body = step(i, going, v, count) => (goes, w, more) {
        parity = Mod(i, two)
        takes = Equal(parity, zero)
        w = If(takes) <then_branch = a() => (sum) { sum = Add(v, odd) },
                       else_branch = b() => (twice) { twice = Add(v, v) }>
        more = Add(count, i)
        peak = ReduceMax<keepdims = 0>(w)
        goes = Less(peak, bound)
    }>
}"""


def test_a_loop_with_a_branch_a_condition_and_a_captured_view(gpu):
    numbers = {"zero": np.int64(0), "two": np.int64(2), "bound": np.float32(500), "yes": np.True_}
    model = parse(LOOP, one=np.array([1]), end=np.array([10**6]), **numbers)
    session = Session(model, device=gpu)
    for limit, length in (5, 3), (0, 3), (100, 3), (4, 3000), (7, 3):
        x, longer = np.ones(length, np.float32), np.arange(length + 1, dtype=np.float32) % 5
        y, turns = x, 0
        for i in range(limit):
            y, turns = (y + y if i % 2 else y + longer[1:]), turns + i
            if y.max() >= 500:
                break
        results = session.run({"limit": np.int64(limit), "x": x, "longer": longer})
        np.testing.assert_equal(results, {"y": y, "turns": turns})


def test_a_body_multiplies_by_a_view_that_is_not_aligned(gpu):
    graph = """(int64 limit, float[8, 8] x, float[65] flat) => (y) {
        rest = Slice(flat, one, end)
        matrix = Reshape(rest, square)
        y = Loop(limit, yes, x) <body = step(i, going, v) => (goes, w) {
            goes = Identity(going)
            w = MatMul(v, matrix)
        }>
    }"""
    numbers = {"one": np.array([1]), "end": np.array([65]), "square": np.array([8, 8])}
    session = Session(parse(graph, yes=np.True_, **numbers), device=gpu)
    x, flat = np.eye(8, dtype=np.float32), np.arange(65, dtype=np.float32) % 3
    result = session.run({"limit": np.int64(3), "x": x, "flat": flat})["y"]
    np.testing.assert_array_equal(result, np.linalg.matrix_power(flat[1:].reshape(8, 8), 3))


ENDLESS = """(int64 limit, float[4] table) => (y) {
    y = Loop(limit, "", first) <body = step(i, going, total) => (goes, more) {
        goes = Identity(going)
        at = Div(i, every)
        term = Gather(table, at)
        more = Add(total, term)
    }>
}"""


def endless(gpu, every):
    return Session(parse(ENDLESS, first=np.float32(0), every=np.int64(every)), device=gpu)


def test_a_bad_index_ends_a_loop_that_nothing_else_would(gpu):
    session, table = endless(gpu, 50), np.float32([1, 2, 3, 4])
    assert session.run({"limit": np.int64(200), "table": table})["y"] == 500
    with pytest.raises(tensmith.InputError, match="index 4 is out of range"):
        session.run({"limit": np.int64(2**62), "table": table})


def test_an_endless_loop_can_be_cancelled(gpu):
    session, done = endless(gpu, 2**62), threading.Event()

    def cancel():
        while not done.wait(0.02):
            session.cancel()

    with ThreadPoolExecutor() as pool:
        pool.submit(cancel)
        try:
            with pytest.raises(tensmith.CancelledError):
                session.run({"limit": np.int64(2**62), "table": np.zeros(4, np.float32)})
        finally:
            done.set()


# ---- Failures of the device ----


def memory_of(gpu):
    return next(found.memory_bytes for found in tensmith.devices() if found.device.startswith(gpu))


def test_an_exhausted_device_is_an_error_and_the_session_goes_on(gpu):
    graph = """(float[n, 1] a, float[1, m] b) => (y) {
        table = Add(a, b)
        sums = CumSum(table, zero)
        y = ReduceMax<keepdims = 0>(sums)
    }"""
    session = Session(parse(graph, zero=np.int64(0)), device=gpu)
    side = int(memory_of(gpu) ** 0.5)
    with pytest.raises(tensmith.OutOfMemoryError, match=f'device "{gpu}.*no room.*working memory'):
        session.run({"a": np.ones((side, 1), np.float32), "b": np.ones((1, side), np.float32)})
    assert (
        session.run({"a": np.ones((5, 1), np.float32), "b": np.ones((1, 3), np.float32)})["y"] == 10
    )


def test_an_exhausted_device_does_not_blame_the_memory_limit(gpu):
    graph = """(float[n, 1] a, float[1, m] b) => (y, table) {
        table = Add(a, b)
        sums = CumSum(table, zero)
        y = ReduceMax<keepdims = 0>(sums)
    }"""
    session = Session(parse(graph, zero=np.int64(0)), device=gpu, memory_limit=64 << 20)
    side = int(memory_of(gpu) ** 0.5)
    feeds = {"a": np.ones((side, 1), np.float32), "b": np.ones((1, side), np.float32)}
    with pytest.raises(tensmith.OutOfMemoryError, match="memory_limit"):
        session.run(feeds, ["table"])
    with pytest.raises(tensmith.OutOfMemoryError, match="no room") as caught:
        session.run(feeds, ["y"])
    assert "memory_limit" not in str(caught.value)


def test_the_memory_limit_takes_back_what_the_host_kept_for_a_device(gpu):
    model = parse(
        "(float[n] x, float[m] w) => (y, z) { u = Unique (x)  y = ReduceSum (u)  z = Neg (w) }"
    )
    session = Session(model, device=gpu, memory_limit=8 << 20)
    one, many = np.ones(1, np.float32), np.ones(7 << 18, np.float32)
    assert session.run({"x": many[: 1 << 16], "w": one}, ["y"])["y"] == 1
    np.testing.assert_array_equal(session.run({"x": one, "w": many}, ["z"])["z"], -many)


FORK = """
import os, signal, sys, numpy as np, tensmith
from tiny_models import X, layer

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
session = tensmith.Session(layer(), device=sys.argv[1])
double = tensmith.jit(lambda x: x + x, device=sys.argv[1])
session.run({"x": X}), double(X)
if not (child := os.fork()):
    signal.alarm(20)
    attempts = [lambda: session.run({"x": X}), lambda: session.run({"x": X[:1]}), lambda: double(X)]
    for attempt in *attempts, lambda: tensmith.Session(layer(), device=sys.argv[1]):
        try:
            attempt()
        except tensmith.UnsupportedError as error:
            print("forked" in str(error), flush=True)
    del session
    print(tensmith.Session(layer()).run({"x": X})["y"].shape, flush=True)
    os._exit(0)
print(os.waitpid(child, 0)[1], session.run({"x": X})["y"].shape)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_forked_child_gets_errors_and_can_use_the_cpu(gpu):
    """A driver's compiler must also leave Ctrl-C to Python."""
    path = os.pathsep.join([os.path.dirname(__file__), *map(os.path.abspath, sys.path)])
    ran = subprocess.run(
        [sys.executable, "-c", FORK, gpu],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ran.stdout.splitlines() == [*["True"] * 4, "(2, 3)", "0 (2, 3)", "interrupted"], (
        ran.stderr
    )


# ---- The JIT ----


def normalise(x):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred * centred


def test_a_jitted_function_runs_on_the_device(gpu):
    jitted = tensmith.jit(normalise, device=gpu, strict=True)
    for rows in 3, 3, 40:
        x = np.arange(rows * 16, dtype=np.float32).reshape(rows, 16)
        np.testing.assert_array_equal(jitted(x), normalise(x), strict=True)
    [graph] = tensmith.explain(jitted, x).graphs
    assert [kernel["tier"] for kernel in graph.kernels] == ["device"]


def test_a_jitted_function_writes_to_its_argument_and_leaves_bad_indices_to_numpy(gpu):
    @tensmith.jit(device=gpu, strict=True)
    def add_rows(x, table, at):
        x += table[at]

    x, table = np.ones((2, 3), np.float32), WEIGHTS
    add_rows(x, table, np.array([0, 3]))
    with pytest.raises(IndexError):
        add_rows(x, table, np.array([0, 4]))
    np.testing.assert_array_equal(x, 1 + table[[0, 3]])


def test_the_tape_passes_through_a_jitted_function(gpu):
    x = Tensor(X, stop_gradient=False)
    tensmith.jit(lambda x: (x * x * x).sum(), device=gpu, strict=True)(x).backward()
    np.testing.assert_array_equal(np.asarray(x.grad), 3 * X * X)


def test_the_jit_does_not_leave_an_exhausted_device_for_numpy(gpu):
    jitted = tensmith.jit(lambda a: np.cumsum(a[:, None] + a, axis=0).max(), device=gpu)
    with pytest.raises(tensmith.OutOfMemoryError, match=gpu):
        jitted(np.ones(4 * int(memory_of(gpu) ** 0.5), np.float32))


def test_the_jit_leaves_a_session_on_its_own_device(gpu):
    session = Session(lookup(), device=gpu)
    ids = np.array([[0, 1]])
    result = tensmith.jit(lambda ids: session.run({"ids": ids, "offsets": ids})["rows"] * 2)(ids)
    np.testing.assert_array_equal(result, WEIGHTS[2 * ids] * 2)
    assert session.statistics.plans_built == 1
