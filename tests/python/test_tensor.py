"""Tensor, computed and recorded, and the part of Paddle that is built on it."""

import copy
import operator
import sys
from concurrent.futures import ThreadPoolExecutor
from pickle import dumps, loads

import ml_dtypes
import numpy as np
import pytest

import tensmith
from distributions import assert_normal, assert_uniform, assert_unrelated
from tensmith import Tensor, _core
from tensmith.compat import paddle
from tensmith.recording import Recording
from tensmith.tensor import operation as operations
from tensor_checks import assert_holds

A, B = np.array([[-7, 0, 3], [8, 2, -1]]), np.array([2, 3, 1])
ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, dtype) for name in [*ARITHMETIC, "matmul"] for dtype in (np.float32, np.int32)),
        *((name, dtype) for name in ["and_", "or_", "xor"] for dtype in (np.bool_, np.int8)),
        ("truediv", np.float64),
    ],
)
def test_operators_compute_and_record_alike(name, dtype):
    function, a, b = getattr(operator, name), A.astype(dtype), B.astype(dtype)
    assert_holds(function(Tensor(a), b), function(a, b))
    assert_holds(function(a, Tensor(b)), function(a, b))
    builder = tensmith.Builder()
    y = function(Tensor.of(builder, builder.input("a", dtype, ["rows", 3])), b)
    assert (y.dtype, y.static_shape) == (function(a, b).dtype, (None, *function(a, b).shape[1:]))
    builder.output(y.name_in(builder))
    (found,) = tensmith.Session(builder.finish()).run({"a": a}).values()
    np.testing.assert_array_equal(found, function(a, b), strict=True)


def test_methods():
    x = Tensor(A)
    assert_holds(abs(-x), abs(A))
    assert_holds(~x, ~A)
    assert_holds(~(x > 0), A <= 0)
    assert_holds(x.transpose([-1, 0]).reshape([0, 1, -1]), A.T[:, None])
    assert (float(Tensor([1.5])), int(Tensor(2.5)), bool(Tensor(0))) == (1.5, 2, False)
    assert repr(Tensor([1, 2])) == "Tensor([1, 2], dtype=int64)"
    assert x != "text"
    assert_holds(x ** [2, 0, 1], A ** [2, 0, 1])
    with pytest.raises(TypeError, match="unsupported operand"):
        x ** "text"


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        (Tensor([1]), 2.0, "float32"),
        (Tensor([True]), 2, "int64"),
        (Tensor([1], "int8"), 2, "int8"),
        (Tensor([1.0]), np.float64(2), "float32"),
        (Tensor([1.0]), np.int64(2), "float32"),
        (Tensor([1.0]), np.array(2.0), "float32"),
        (Tensor([1.0]), np.array([2.0]), "float64"),
        (Tensor([1], "float16"), Tensor([2], "bfloat16"), "float32"),
        (Tensor([1], "int32"), Tensor(2), "int32"),
        (Tensor([1]), Tensor(2.0), "float32"),
        (Tensor(1, "int32"), Tensor(2), "int64"),
    ],
)
def test_promotion_is_paddles(a, b, dtype):
    for total in a + b, b + a:
        assert_holds(total, np.full(a.shape, 3, dtype))


def test_numbers_keep_their_precision_and_integers_divide_as_floats():
    assert_holds(Tensor([0], "float64") + 0.1, [0.1])
    assert_holds(Tensor([1]) / 2, np.float32([0.5]))


def test_elements_are_copied_in_and_shared_out():
    source = np.arange(3.0)
    x = paddle.to_tensor(source)
    source[0] = x.numpy()[1] = 9
    assert_holds(x, np.arange(3.0))
    assert np.shares_memory(np.from_dlpack(x), np.asarray(x))
    assert not np.asarray(x).flags.writeable
    assert np.array(x, np.float32).flags.writeable
    assert_holds(Tensor([[1.0, 2]]), np.float32([[1, 2]]))
    assert_holds(Tensor([1.5], paddle.bfloat16) * 2, np.array([3], ml_dtypes.bfloat16))


def test_mistakes_raise():
    first, second = tensmith.Builder(), tensmith.Builder()
    x, y = (Tensor.of(builder, builder.input("x", "float32", [2])) for builder in (first, second))
    for mistake, message in [
        (lambda: Tensor([1]) + Tensor([1.0]), "int64 and float32 do not mix"),
        (lambda: Tensor([1, 2]) + Tensor([1, 2, 3]), "do not broadcast"),
        (lambda: Tensor([1j]), "must be one of"),
        (lambda: x + y, "different builders"),
        (x.numpy, "has no elements"),
    ]:
        with pytest.raises(tensmith.Error, match=message):
            mistake()


def test_paddles_distributions():
    shape, gaussian = [200, 200], paddle.tensor.random.gaussian
    paddle.seed(0)
    assert (paddle.randn(shape).dtype, paddle.randn(shape, "float64").shape) == ("float32", shape)
    assert_normal(gaussian(shape, 1.0, 2.0, dtype="float64").numpy(), 1, 2)
    assert_normal(paddle.normal(Tensor(np.full(shape, 3.0)), 0.5).numpy(), 3, 0.5)
    assert_uniform(paddle.rand(Tensor(shape)).numpy(), 0, 1)
    assert_uniform(paddle.uniform(shape, max=4.0).numpy(), -1, 4)
    assert np.unique(paddle.randint(3, shape=shape).numpy()).tolist() == [0, 1, 2]
    assert_holds(gaussian([3], seed=4), gaussian([3], seed=4).numpy())


def test_a_seed_replays_draws_even_among_threads():
    paddle.seed(7)
    draws = [paddle.randn([500]).numpy() for _ in range(50)]
    assert_unrelated(draws[:25], draws[25:])
    paddle.seed(7)
    with ThreadPoolExecutor(4) as pool:
        again = set(pool.map(lambda _: paddle.randn([500]).numpy().tobytes(), draws))
    assert again == {draw.tobytes() for draw in draws}


# ---- The cache of programs ----


def test_settings_that_python_calls_equal_get_their_own_programs():
    x = Tensor([2])
    assert [(x**y).dtype.name for y in (1, 1.0, True)] == ["int64", "float32", "int64"]
    assert [(x + y).dtype.name for y in (1, 1.0)] == ["int64", "float32"]
    assert [np.signbit((x * y).item()) for y in (0.0, -0.0)] == [False, True]
    assert (x.sum(keepdim=True).shape, x.sum(axis=False).shape) == ([1], [])


def test_the_cache_is_bounded_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setattr(operations, "CACHE_CAPACITY", 8)
    x = Tensor([1.0], stop_gradient=False)
    y = x * 3
    for length in range(2, 30):
        assert_holds(Tensor(np.ones(length)) * 2, np.full(length, 2.0))
        assert (x * 3)._edge[0].program is y._edge[0].program
        assert len(_core.programs) <= 8


def test_threads_share_programs_while_they_are_evicted(monkeypatch):
    monkeypatch.setattr(operations, "CACHE_CAPACITY", 8)

    def work(i):
        x = Tensor(np.full([1, 7, 9000][i % 3] + i % 5, float(i)), stop_gradient=False)
        (x * x).sum().backward()
        return (x.grad == 2 * i).all().item()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(90)))


def test_calls_leak_nothing():
    x, array, number = Tensor([1.0]), np.ones(1, np.float32), 1.5e3
    before = [sys.getrefcount(item) for item in (x, x._value, array, number)]
    for _ in range(10):
        _ = x + array + number, x**number, tensmith.tensor.concat([x] * 100), x == "text"
        with pytest.raises(tensmith.OperandError):
            x.add(object())
    assert [sys.getrefcount(item) for item in (x, x._value, array, number)] == before


def test_arrays_in_any_layout_are_operands():
    x = Tensor(A)
    for array in A[::-1], np.asfortranarray(A), A.astype(">i8"), np.broadcast_to(B, (2, 3)):
        assert_holds(x + array, A + array)
    assert_holds(x - [1, 2, 3], A - [1, 2, 3])
    assert_holds(Tensor([[x[0, 0], 2], (3, 4)]), [[-7, 2], [3, 4]])


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "bfloat16"])
def test_dlpack_shares_memory(dtype):
    x = Tensor(A, dtype)
    y = tensmith.tensor.from_dlpack(type("Exporter", (), {"__dlpack__": x.__dlpack__})())
    assert_holds(y, x.numpy())
    assert np.shares_memory(np.asarray(x), np.asarray(y))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: loads(dumps(x))])
def test_a_copy_is_a_leaf_of_its_own(duplicate):
    x = Tensor([1.0, 2.0], stop_gradient=False) * 2
    x.name = "doubled"
    y = duplicate(x)
    x[0] = 0
    assert_holds(y, np.float32([2, 4]))
    assert (y.name, y.stop_gradient, y.is_leaf) == ("doubled", False, True)


# ---- Recording ----


def test_a_recording_captures_each_tensor_once_and_changes_none():
    weight, state = tensmith.nn.Parameter([1.0, 2.0]), Tensor([0.0, 0.0])
    state.name = "state"
    with Recording(tensmith.Builder(11)) as recording:
        x = recording.input("float32", [None, 2], "x")
        state.add_(x.mean(0))
        y = x * weight + weight.square().sum() + state + np.float32([1, 0])
        with pytest.raises(tensmith.UnsupportedError, match="no elements"):
            state.numpy()
    assert list(recording.captured) == ["state", "parameter_0"]
    assert_holds(state, np.float32([0, 0]))
    names = [recording.name_of(y), recording.updates["state"]]
    found = tensmith.Session(recording.builder.finish()).run({"x": [[1, 1], [3, 5]]}, names)
    assert [array.tolist() for array in found.values()] == [[[9, 10], [11, 18]], [2, 3]]


def test_a_recording_stops_gradients_where_the_tape_would():
    with Recording() as recording:
        x = recording.input("float64", [None], "x", stop_gradient=False)
        with tensmith.no_grad():
            quiet = x * x
        stopped = x * 7
        stopped.stop_gradient = True
        y = quiet + stopped + x.detach() * x
        dx = tensmith.tensor.apply("ai.tensmith:Gradient", y, None, x)
    assert (quiet.stop_gradient, y.stop_gradient) == (True, False)
    session = tensmith.Session(recording.builder.finish())
    (found,) = session.run({"x": [2.0, 3.0]}, [recording.name_of(dx)]).values()
    assert found.tolist() == [2, 3]
