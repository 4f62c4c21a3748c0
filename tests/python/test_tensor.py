"""Tensor, computed and recorded, and the part of Paddle that is built on it."""

import operator
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tensmith
from distributions import assert_normal, assert_uniform, assert_unrelated
from tensmith import Tensor
from tensmith.compat import paddle

A, B = np.array([[-7, 0, 3], [8, 2, -1]]), np.array([2, 3, 1])
ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"]


def assert_holds(tensor, expected):
    assert isinstance(tensor, Tensor)
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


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
