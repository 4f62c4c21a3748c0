"""The tape. Each operation's own gradient is checked with the operation."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith
from tensmith import GradientError, Tensor, _core, nn, no_grad
from tensmith.recording import Recording
from tensmith.tensor import grad, set_grad_enabled
from tensmith.tensor.program import Program
from tensor_checks import assert_holds

X = np.array([0.5, -1.5, 2.0])


def leaf(values=X):
    return Tensor(values, stop_gradient=False)


def test_gradients_add_up_over_paths_and_passes_until_cleared():
    x, constant = leaf(), Tensor(X)
    for _ in range(2):
        y = x * x
        (y + y * constant + x).backward()
    assert_holds(x.grad, 2 * (2 * X * (1 + X) + 1))
    assert (constant.grad, y.grad, y.is_leaf, x.grad.stop_gradient) == (None, None, False, True)
    x.clear_gradient()
    assert_holds(x.grad, 0 * X)
    x.clear_gradient(set_to_zero=False)
    assert x.grad is None


def test_each_way_of_stopping_a_gradient():
    x = leaf()
    with no_grad():
        quiet = x * 2
    stopped = x * 3
    stopped.stop_gradient = True
    with set_grad_enabled(False):
        off = x * 4
    parts = [quiet, stopped, off, x.detach(), no_grad(lambda: x * 5)(), Tensor(x), (x > 0) * 1.0]
    assert all(part.stop_gradient for part in parts)
    (sum(parts) + x).backward()
    assert_holds(x.grad, np.ones(3))


def test_no_grad_holds_for_one_thread():
    with no_grad(), ThreadPoolExecutor(1) as pool:
        assert not pool.submit(lambda: leaf() * 2).result().stop_gradient


def test_gradients_have_their_own_leafs_type():
    narrow, wide = leaf(np.float16(X)), leaf()
    (narrow * wide).sum().backward()
    assert_holds(narrow.grad, np.float16(X))
    assert_holds(wide.grad, X)


def test_later_writes_do_not_change_a_gradient():
    x, factor, array = leaf(), Tensor(X), X.copy()
    y = x * x * factor * array
    factor[0] = array[1] = 9
    x.set_value(X + 1)
    y.backward()
    assert_holds(x.grad, 2 * X**3)


def test_writes_are_differentiated():
    x, buffer = leaf(), Tensor(np.zeros((2, 3)))
    buffer[0] = x
    buffer[1][1:] = x[:2] * 3
    buffer.multiply_(x).sum().backward()
    assert_holds(x.grad, 2 * X + 3 * np.array([X[1], X[0] + X[2], X[1]]))


def test_a_leaf_is_written_to_only_off_the_tape():
    x = leaf()
    for write in lambda: x.add_(1), lambda: x.__setitem__(0, 1), lambda: x[:2].zero_():
        with pytest.raises(GradientError, match="no_grad"):
            write()
    assert_holds(x, X)
    with no_grad():
        x.subtract_(X)
        x[0] = 1
    x.data.add_(1)
    assert_holds(x, [2.0, 1, 1])
    assert x.is_leaf and not x.stop_gradient


def test_hooks_see_and_replace_whole_gradients():
    x, seen = leaf(), []
    y = x * 2
    y.register_hook(lambda gradient: gradient * 10)
    y.retain_grads()
    x.register_hook(seen.append)
    assert x.register_hook(lambda gradient: gradient * 0).remove()
    (y + y + x).backward()
    assert_holds(y.grad, np.full(3, 20.0))
    assert_holds(x.grad, np.full(3, 41.0))
    assert [gradient.tolist() for gradient in seen] == [[41] * 3]


def test_a_failed_pass_changes_no_leaf():
    a, b = leaf(), leaf()
    y = b * 2
    y.register_hook(lambda gradient: gradient.sum())
    with pytest.raises(GradientError, match=r"float64\[3\]"):
        (y + a).backward()
    assert (a.grad, b.grad) == (None, None)


def test_a_pass_releases_the_tape_unless_asked_not_to():
    x = leaf()
    inner = x.exp()
    y, saved = inner.sin(), weakref.ref(inner._value)
    del inner
    y.backward(Tensor(X), retain_graph=True)
    y.backward(Tensor(X))
    assert_holds(x.grad, 2 * X * np.exp(X) * np.cos(np.exp(X)), 1e-14)
    assert saved() is None
    with pytest.raises(GradientError, match="retain_graph"):
        y.backward()


def test_grad_gives_higher_orders_and_leaves_leaves_alone():
    x, unused = leaf(), leaf()
    middle = x * x
    first, inner = grad((middle * x).sum(), [x, middle], create_graph=True)
    (second,) = grad((first * first).sum(), x)
    assert_holds(inner, X)
    assert_holds(second, 36 * X**3, 1e-14)
    assert x.grad is None
    assert grad(x * 2, unused, allow_unused=True) == [None]
    with pytest.raises(GradientError, match="no output depends on input 0"):
        grad(x * 2, unused)


def test_a_gradient_penalty_reaches_the_weights():
    x, w = leaf(), leaf(X + 1)
    (slope,) = grad((x * w).tanh().sum(), x, create_graph=True)
    slope.sum().backward()
    t = np.tanh(X * (X + 1))
    assert_holds(w.grad, (1 - t**2) * (1 - 2 * t * X * (X + 1)), 1e-13)


def test_dropouts_gradient_uses_the_same_draws():
    x = leaf(np.ones(200))
    y, other = nn.functional.dropout(x), nn.functional.dropout(x)
    y.backward()
    assert_holds(x.grad, y.numpy())
    assert not y.equal_all(other)


def test_a_long_tape_needs_no_recursion():
    x = y = leaf()
    for _ in range(5000):
        y = y + 1
    y.backward()
    assert_holds(x.grad, np.ones(3))
    end = weakref.ref(x)
    gc.disable()
    try:
        del x, y
        assert end() is None
    finally:
        gc.enable()


def test_a_whole_model_is_one_step_of_the_tape():
    with Recording() as recording:
        a, b = (recording.input("float64", ["n"], stop_gradient=False) for _ in "ab")
        outputs = (a * b).sin() + a.detach(), a > 0, b + 1
    for output in outputs:
        recording.builder.output(recording.name_of(output))
    x = leaf()
    y, _, ignored = Program(recording.builder.finish(), [True, False, False])(x, 2 * X)
    (y * y).backward()
    assert_holds(x.grad, 2 * y.numpy() * np.cos(2 * X**2) * 2 * X, 1e-14)
    assert ignored.stop_gradient


def test_a_repeated_step_plans_nothing():
    tensmith.random.seed(0)
    net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3))

    def step(rate):
        labels = tensmith.random.uniform([5], 0, 3, "int64")
        nn.cross_entropy(net(tensmith.random.normal([5, 4])), labels).backward()
        for parameter in net.parameters():
            parameter.set_value(parameter - rate * parameter.grad)

    def plans():
        programs = list(_core.programs.values())
        programs += [x for program in programs for x in program._gradients.values()]
        return sum(program.session.statistics()[0] for program in programs)

    step(0.1), step(0.2)
    before = plans()
    step(0.3)
    assert plans() == before
