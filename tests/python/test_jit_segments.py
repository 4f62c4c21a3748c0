"""One translation under other sizes, layouts, numbers and aliasing; and Tensors in a trace."""

import operator
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith
from tensmith import Tensor, nn
from tensmith.compat import paddle
from tensmith.jit import capture
from tensmith.jit.trace import Trace
from traced import assert_same, compiled

random = np.random.default_rng(0)


def general(function, *examples):
    """A segment in which all extents and numbers vary."""
    trace = Trace()
    proxies = [trace.input(x, f"x{i}", varying=True) for i, x in enumerate(examples)]
    return trace.finish([capture(function, proxies, {}, trace)])


def normalise(x, gain):
    rows = x.reshape(len(x), -1)
    y = np.zeros((len(x), 2))
    y[:, 0], y[1:, 1] = rows.sum(1) / rows.shape[1], gain * rows[:-1].max(1)
    return y


def test_other_sizes_and_numbers_share_one_session():
    segment = general(normalise, random.random((5, 3, 7)), 0.5)
    for shape, gain in ((6, 4, 9), 2.0), ((11, 5, 8), -0.0), ((30, 9, 4), np.inf):
        x = random.random(shape)
        assert_same(segment(x, gain), (normalise(x, gain),))
    assert len(segment._engines) == 1
    for x in random.random((1, 1, 1)), random.random((4, 6, 4)).T, random.random((8, 4, 4))[::-2]:
        assert_same(segment(x, 3.0), (normalise(x, 3.0),))


def test_what_the_translator_was_told_is_guarded():
    segment = general(lambda x, n: x * 2 if len(x) > 3 and n > 0 else x, np.ones(5), 1)
    assert_same(segment(np.ones(9), 7), (np.full(9, 2.0),))
    masked = np.ma.ones(5)
    misses = (np.ones(3), 1), (np.ones(5), 0), (np.ones(5), 1.0), (np.ones((5, 1)), 1), (masked, 1)
    for arguments in *misses, (np.ones(5, np.float32), 1), (np.ones(5, ">f8"), 1):
        assert segment(*arguments) is None
        assert segment.mismatch(*arguments)


def test_an_index_or_a_window_that_varies_needs_no_new_variant():
    def batch(x, i):
        return x[i : i + 4] + x[i]

    x = random.random((40, 3))
    segment = general(batch, x, 0)
    for i in *range(36), -9, 38:
        assert_same(segment(x, i), (batch(x, i),))
    assert sum(map(len, segment._variants.values())) == 2  # The last window is cut short.
    assert segment(x, 40) is NotImplemented


def test_a_loop_runs_for_any_count():
    def relax(u, v, steps):
        for step in range(steps):
            v[1:-1] = 0.5 * (u[2:] + u[:-2]) + step
            u, v = v, u * 1
        return u

    trace = Trace()
    given = [trace.input(np.ones(5000), "u"), trace.input(np.ones(5000), "v")]
    segment = trace.finish([capture(relax, [*given, trace.input(500, "steps")], {}, trace)])
    assert any("loop(" in line for line in segment.graph())
    for steps in 200, 201, 333:
        ours, theirs = (list(np.random.default_rng(steps).random((2, 5000))) for _ in "ab")
        assert_same((*segment(*ours, steps), ours), (relax(*theirs, steps), theirs))


def test_arguments_that_are_written_to_may_be_one_but_not_overlap():
    segment = general(operator.iadd, np.ones(4), np.ones(4))
    x, columns = np.arange(6.0), np.ones((4, 2))
    assert segment(x, x)[0] is x
    assert segment(columns[:, 0], columns[:, 1]) is not NotImplemented
    assert segment(x[1:], x[:-1]) is NotImplemented
    assert segment(np.broadcast_to(1.0, 6), x) is NotImplemented
    assert_same((x, columns), (np.arange(6.0) * 2, np.array([[2.0, 1.0]] * 4)))


def test_a_number_that_does_not_fit_and_a_raising_errstate_are_left_to_numpy():
    x = np.ones(3, np.uint8)
    segment = general(operator.add, x, 1)
    assert segment(x, 256) is NotImplemented
    with np.errstate(over="raise"):
        assert segment(x, 1) is NotImplemented
    assert_same(segment(x, 255), (np.zeros(3, np.uint8),))


def test_threads_share_a_segment_that_keeps_no_input():
    segment = general(normalise, first := random.random((5, 3, 7)), 0.5)
    reference, first = weakref.ref(first), None
    xs = [random.random((n % 6 + 2, 3, 7)) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(
            list(pool.map(lambda x: segment(x, 2.0)[0], xs)), [normalise(x, 2.0) for x in xs]
        )
    assert reference() is None


# ---- Tensors ----


def assert_same_tensors(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert (type(a), a.stop_gradient) == (type(b), b.stop_gradient)
        assert_same(a.numpy(), b.numpy())


def test_tensors_keep_their_own_promotion():
    def mixed(t, i, array):
        return t + np.float64(2), i / 2, i * 0.5, np.exp(array) + t, t[1:].sum(), Tensor(array) * 2

    arguments = Tensor([1.0, 2.0]), Tensor([3, 4]), np.array(2.0)
    assert_same_tensors(compiled(mixed)(*arguments), mixed(*arguments))


def test_a_tensor_of_extents_can_decide_a_shape():
    def halve(x):
        extents = paddle.shape(x)
        return x[: extents[0] // 2], paddle.reshape(x + 1, extents[::-1]), extents

    x = Tensor(random.random((4, 3)))
    assert_same_tensors(compiled(halve)(x), halve(x))


def test_a_segment_is_one_node_of_the_tape_and_reads_the_present_weights():
    layer = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))

    def loss(x, totals):
        totals += 1
        y = layer(x * 2)
        return (y * y).mean(), y.detach() + 1

    fast, data = tensmith.jit(loss, strict=True), random.random((5, 3), np.float32)
    for _ in range(2):
        outcomes = []
        for function in fast, loss:
            x, totals = Tensor(data, stop_gradient=False), np.zeros(2)
            results = function(x, totals)
            outcomes.append([*results, Tensor(totals)])
            if function is fast:
                assert {source for source, _ in results[0]._edge[0].edges.values()} >= {x}
            results[0].backward()
            for leaf in x, *layer.parameters():
                outcomes[-1].append(leaf.grad)
                leaf.clear_gradient(set_to_zero=False)
        assert_same_tensors(*outcomes)
        layer[0].weight.set_value(layer[0].weight * 0.5)
    with tensmith.no_grad():
        assert fast(x, totals)[0].stop_gradient


@pytest.mark.parametrize("decorate", [compiled, tensmith.jit])
def test_writes_to_tensors_and_to_their_parts(decorate):
    def write(x):
        x[0] = 5
        old = x[0]
        x.add_(x[1])
        return x, x[1], old

    outcomes = []
    for function in decorate(write), write:
        x = Tensor([[1.0, 2.0], [3.0, 4.0]])
        same, row, old = function(x)
        assert same is x
        outcomes.append([old * 1, x, row, old])
        row[0], old[1] = -1, -2
    assert_same_tensors(*outcomes)


def test_a_first_call_that_is_bound_to_raise_does_not_spoil_later_ones():
    fast = tensmith.jit(lambda x: x[x > 1].max() + x[np.arange(2)], strict=True)
    for size, error in (0, ValueError), (1, IndexError):
        with pytest.raises(error):
            fast(np.full(size, 2.0))
    assert_same(fast(np.arange(3.0)), np.array([2.0, 3.0]))
