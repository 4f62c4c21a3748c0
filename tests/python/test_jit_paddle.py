"""Paddle's SOT interface: its counts, its switches and psdb."""

import os

import numpy as np
import pytest

import tensmith
from jit_checks import assert_same
from tensmith.compat import paddle
from tensmith.compat.paddle.jit import sot
from tensmith.compat.paddle.jit.sot import psdb, symbolic_translate, utils
from tensmith.compat.paddle.jit.sot.opcode_translator.executor.executor_cache import (
    OpcodeExecutorCache,
)


@pytest.fixture(autouse=True)
def _strict():
    OpcodeExecutorCache().clear()
    with utils.strict_mode_guard(True), utils.min_graph_size_guard(0):
        yield


def ones(*shape):
    return paddle.ones(list(shape))


def counts(function, *calls):
    """The count after each call, every one through a new wrapper."""
    found = []
    for arguments in calls:
        assert_same(symbolic_translate(function)(*arguments), function(*arguments))
        found.append(OpcodeExecutorCache().translate_count)
    return found


class Factors(list):
    def __call__(self):
        """It must not be taken for the callee in `FACTORS[0](2)`."""


FACTORS = Factors([abs])


def scale(x, k):
    return x * k


def test_extents_and_ints_become_symbols_and_floats_do_not():
    assert counts(scale, *[(ones(n), 2) for n in (2, 3, 4, 5)]) == [1, 2, 2, 2]
    assert counts(scale, *[(ones(2), k) for k in (3, 4, 0, 0.5, 1.5)]) == [3, 3, 4, 5, 6]
    OpcodeExecutorCache().clear()
    with utils.allow_dynamic_shape_guard(False):
        assert counts(scale, (ones(2), 2), (ones(3), 2), (ones(4), 2)) == [1, 2, 3]


def test_resume_functions_count_when_they_first_run():
    def straight(x):
        psdb.breakgraph()
        return x + 1

    def branches(x):
        return x + 1 if x > 0 else x - 1

    def returns_at_once(x):
        return x.numpy()

    assert counts(straight, [ones(1)], [ones(2)]) == [2, 3]
    assert counts(branches, [ones(1)], [-ones(1)], [ones(1)]) == [5, 6, 6]
    assert counts(returns_at_once, [ones(1)]) == [7]


@pytest.mark.parametrize(("recursive", "count"), [(False, 2), (True, 1)])
def test_a_frame_that_falls_back_may_have_its_callees_translated(recursive, count):
    def f(x):
        psdb.fallback(recursive=recursive)
        return scale(x, FACTORS[0](2))

    with pytest.raises(utils.FallbackError):
        symbolic_translate(f)(ones(1))
    OpcodeExecutorCache().clear()
    with utils.strict_mode_guard(False):
        assert counts(f, [ones(1)], [ones(1)]) == [count, count]


def test_psdb_checks_raise():
    with utils.strict_mode_guard(False), pytest.raises(utils.InnerError, match="falls back"):
        symbolic_translate(psdb.check_no_fallback(lambda: psdb.fallback()))()
    with pytest.raises(utils.InnerError, match="should not break"):
        symbolic_translate(psdb.check_no_breakgraph(lambda x: x.numpy() + 1))(ones(1))
    with pytest.raises(utils.SotErrorBase, match="true constant"):
        symbolic_translate(lambda x: psdb.assert_true(x.ndim == 2))(ones(1))


def test_psdb_prints_on_every_call_without_a_break(capsys):
    @psdb.check_no_breakgraph
    def f(x):
        psdb.print(psdb.in_sot(), x.shape)

    for function in (symbolic_translate(f), symbolic_translate(f), f):
        function(ones(2))
    assert capsys.readouterr().out == "[SOT] True [2]\n" * 2 + "[Dygraph] False [2]\n"


def test_small_graphs_and_skipped_functions_run_as_written():
    def f(x):
        return psdb.in_sot(), x + 1

    with utils.min_graph_size_guard(2):
        assert not symbolic_translate(f)(ones(1))[0]
    skipped = sot.skip_function(lambda: psdb.in_sot())
    assert symbolic_translate(lambda: (psdb.in_sot(), skipped()))() == (True, False)


def test_a_switch_is_restored_and_checked(monkeypatch):
    @utils.export_guard("folder")
    def fails():
        raise KeyError(os.environ["SOT_EXPORT"])

    for _ in range(2):
        with pytest.raises(KeyError, match="folder"):
            fails()
    assert "SOT_EXPORT" not in os.environ
    monkeypatch.setenv("STRICT_MODE", "perhaps")
    with pytest.raises(tensmith.ArgumentError, match="STRICT_MODE is 'perhaps'"):
        symbolic_translate(scale)(ones(1), 1)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_function_under_no_grad_is_compiled_and_left_off_the_tape(breaks):
    @paddle.no_grad()
    def inner(x):
        assert not (breaks and paddle.is_grad_enabled())
        return x * 2 + 1

    def outer(x):
        return inner(x), x * 3

    report = tensmith.explain(outer, paddle.to_tensor([1.0], stop_gradient=False))
    assert [result.stop_gradient for result in report.result] == [True, False]
    assert sum(graph.operations for graph in report.graphs) == 3
    assert bool(report.breaks) is breaks and paddle.is_grad_enabled()


def test_a_grad_mode_that_outlives_the_function_is_really_set():
    def f(x):
        paddle.set_grad_enabled(False)
        return x + 1

    with paddle.enable_grad():
        assert symbolic_translate(f)(paddle.to_tensor([1.0], stop_gradient=False)).stop_gradient
        assert not paddle.is_grad_enabled()


def test_a_layer_that_breaks_counts_its_own_frames_alone():
    class Breaks(paddle.nn.Layer):
        def forward(self, x):
            psdb.breakgraph()
            return x + 1

    assert counts(paddle.nn.Linear(2, 2), [ones(2)]) == [1]
    layers = paddle.nn.Sequential(Breaks())
    assert counts(lambda x: layers[0](x) * 2, [ones(2)], [ones(2)]) == [5, 5]


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = paddle.nn.Sequential(paddle.nn.Linear(3, 4), paddle.nn.ReLU())
        self.rest = paddle.nn.LayerList([paddle.nn.Linear(4, 4) for _ in range(2)])

    def forward(self, x):
        x = self.first(x)
        for i, layer in enumerate(self.rest):
            x = layer(x) + i
        return (x if self.training else -x).mean()


@pytest.mark.parametrize("decorate", [paddle.jit.to_static, tensmith.jit])
def test_a_layer_is_one_graph_that_follows_its_weights_and_gives_gradients(decorate):
    def step(net):
        net.clear_gradients()
        loss = net(x)
        loss.backward()
        return loss, [parameter.grad for parameter in net.parameters()]

    x, plain, net = paddle.to_tensor(np.eye(2, 3, dtype=np.float32)), Net(), Net()
    report = tensmith.explain(net, x)
    assert (len(report.graphs), report.breaks) == (1, [])
    assert decorate(net) is net
    for mode in ("train", "train", "eval"):
        plain = getattr(Net(), mode)()
        getattr(net, mode)().set_state_dict(plain.state_dict())
        assert_same(step(net), step(plain))
    assert OpcodeExecutorCache().translate_count == (2 if decorate is not tensmith.jit else 0)


def test_an_empty_axis_stays_static_and_a_length_is_guarded():
    assert counts(lambda x: x + 1, *[(ones(n),) for n in (2, 3, 0, 1)]) == [1, 2, 3, 3]
    OpcodeExecutorCache().clear()
    tables = [1], [1], [1, 2], {0: 1}, {0: 1, 1: 2}
    assert counts(lambda x, t: x + t[0], *[(ones(2), t) for t in tables]) == [1, 1, 2, 3, 4]


def test_draws_do_not_break_the_graph_and_follow_the_seed():
    @psdb.check_no_breakgraph
    def noisy(x):
        paddle.randperm(4)
        noise = paddle.randn(x.shape)
        noise[0] = 1
        return x * paddle.rand(x.shape) + noise, noise, paddle.randint(0, 99, [3])

    outcomes = []
    for function in symbolic_translate(noisy), noisy, lambda x: tensmith.explain(noisy, x).result:
        paddle.seed(3)
        outcomes.append([function(ones(n)) for n in (3, 3, 4, 5)])
    assert_same(outcomes[0], outcomes[1])
    assert_same(outcomes[2], outcomes[1])


def test_a_leaf_made_inside_is_new_on_each_call_and_gets_its_gradient():
    @psdb.check_no_breakgraph
    def loss(x):
        w = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        return (w * w * x).sum(), w

    for k in 1.0, 3.0:
        y, w = symbolic_translate(loss)(ones(2) * k)
        y.backward()
        assert w.is_leaf and w.grad.tolist() == [2 * k, 4 * k]


@pytest.mark.parametrize(
    "look_up",
    [
        lambda x, i: x[i],
        lambda x, i: x[i, i],
        lambda x, i: x.clone().index_put([i], 1.0),
        lambda x, i: paddle.take_along_axis(x, i[None], 1),
        lambda x, i: paddle.nn.functional.embedding(i, x),
        lambda x, i: paddle.nn.functional.cross_entropy(x[:2], i, reduction="none"),
    ],
)
def test_a_bad_index_raises_although_what_it_picks_is_not_used(look_up):
    @psdb.check_no_breakgraph
    def first(x, i):
        return look_up(x, i).flatten()[0] + 1

    assert counts(first, (ones(3, 3), paddle.to_tensor([0, 2]))) == [1]
    with pytest.raises(tensmith.InputError, match="3 is out of range"):
        symbolic_translate(first)(ones(3, 3), paddle.to_tensor([0, 3]))


def test_a_negative_class_is_named_as_it_was_given():
    for function in paddle.nn.Embedding(4, 2), lambda i: paddle.nn.functional.one_hot(i, 4):
        with pytest.raises(tensmith.InputError, match=r"-1 is out of range; .* between 0 and 3"):
            symbolic_translate(function)(paddle.to_tensor([2, -1]))


@pytest.mark.parametrize("turns", [1, 70])
def test_a_gradient_passes_through_a_result_that_another_is_computed_from(turns):
    def penalised(x):
        shared = x.sin()
        y = shared * x
        for _ in range(turns):
            y = y * 0.99 + x
        total = (y * y + shared).sum()
        y.register_hook(lambda gradient: gradient * 3)
        [slope] = paddle.grad(total, y, create_graph=True)
        (total + (slope * slope).sum()).backward()
        return slope, x.grad

    for size in 2, 3:
        found, expected = (
            function(paddle.to_tensor([0.5, 1.0, 2.0][:size], stop_gradient=False))
            for function in (symbolic_translate(penalised), penalised)
        )
        assert_same(found, expected)


def test_results_that_share_no_work_have_backward_passes_of_their_own():
    a, b = (paddle.to_tensor([1.0], stop_gradient=False) for _ in range(2))
    first, second = symbolic_translate(lambda a, b: ((a * 2).sum(), (b * 3).sum()))(a, b)
    first.backward()
    assert a.grad.item() == 2 and b.grad is None
    second.backward()
    assert a.grad.item() == 2 and b.grad.item() == 3


def test_an_input_spec_only_draws_a_warning():
    with pytest.warns(UserWarning, match="input_spec"):
        fast = paddle.jit.to_static(scale, [paddle.static.InputSpec([None, 2], "float32", "x")])
    assert fast(ones(3), 2).tolist() == [2, 2, 2]


def test_a_part_keeps_its_own_place_on_the_tape():
    def parts(x):
        with paddle.no_grad():
            frozen = x[1]
        row = x[0]
        return (row * row).sum(), row, frozen

    x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], stop_gradient=False)
    total, row, frozen = symbolic_translate(parts)(x)
    assert paddle.grad(total, row)[0].tolist() == [2, 4] and frozen.stop_gradient
    with paddle.no_grad():
        frozen[0] = 9
    assert x.tolist() == [[1, 2], [9, 4]]


def test_stopping_gradients_is_a_break_only_if_that_is_a_change():
    def masked(x):
        mask = x.abs()
        mask.stop_gradient = True
        return x * mask, mask.place, mask.type

    assert counts(masked, (ones(2),)) == [1]
    x = paddle.to_tensor([3.0], stop_gradient=False)
    symbolic_translate(masked)(x)[0].backward()
    assert x.grad.item() == 3
