"""Where Paddle's names, arguments and formulas are not simply tensmith's."""

import os
import pickle

import numpy as np
import pytest

import tensmith
from tensmith.compat import paddle
from tensor_checks import assert_holds

F = paddle.nn.functional
X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_creation_has_paddles_defaults():
    made = [
        paddle.full([2], 1),
        paddle.full([2], True),
        paddle.arange(2),
        paddle.arange(2.0, name="steps"),
        paddle.tensor.fill_constant([paddle.to_tensor(2)], paddle.int32, 3),
        paddle.ones(paddle.shape(paddle.empty([2])), "float16"),
        paddle.randperm(2),
    ]
    names = ["float32", "bool", "int64", "float32", "int32", "float16", "int64"]
    assert [(x.dtype, x.shape) for x in made] == [(name, [2]) for name in names]


def test_the_default_type_is_followed_by_programs_made_before_it_changed():
    def dtypes():
        made = paddle.to_tensor(1.0), paddle.ones([1]), paddle.rand([1]), paddle.arange(1.0)
        return {x.dtype.name for x in (*made, paddle.nn.Linear(1, 1).bias)}

    assert dtypes() == {"float32"}
    paddle.set_default_dtype("float64")
    try:
        assert dtypes() == {paddle.get_default_dtype()} == {"float64"}
    finally:
        paddle.set_default_dtype("float32")


def test_functions_with_paddles_own_arguments():
    x, columns = paddle.to_tensor(X), paddle.to_tensor([[3], [0], [1]])
    assert_holds(paddle.slice(x, [1, 0], [1, -2], [paddle.to_tensor(3), 9]), X[-2:, 1:3])
    assert_holds(paddle.strided_slice(x, [1], [3], [0], [-2]), X[:, 3:0:-2])
    assert_holds(paddle.where(x > 9)[1], [2, 3])
    assert_holds(paddle.index_sample(x, columns), X[[[0], [1], [2]], [[3], [0], [1]]])
    assert_holds(paddle.scatter_nd(columns, x[:, 1], [4]), np.float32([5, 9, 0, 1]))
    assert_holds(paddle.scatter(x, [0, 0], x[1:], overwrite=False)[0], X[1] + X[2])
    assert_holds(paddle.vstack([x, x[0]]), np.vstack([X, X[0]]))
    assert_holds(paddle.hypot(x, x[0]), np.hypot(X, X[0]), 1e-6)
    assert_holds(paddle.add(x=x, y=x, name="twice") + x.rank() + x.size + x.dim(), 2 * X + 16)
    assert x.name == x.name != x.clone().name
    assert (x.place == paddle.CPUPlace(), x.persistable, x.is_tensor()) == (True, False, True)


def test_losses_with_paddles_own_arguments():
    x, labels, weights = X / 4, np.array([[3], [0], [1]]), np.float32([1, 2, 3, 4])
    losses = np.log(np.exp(x).sum(1, keepdims=True)) - np.take_along_axis(x, labels, 1)
    assert_holds(F.cross_entropy(x, labels, reduction="none"), losses, 1e-6)
    assert_holds(
        paddle.nn.CrossEntropyLoss(use_softmax=False)(F.softmax(x), labels), losses.mean(), 1e-6
    )
    soft = F.cross_entropy(x, F.one_hot(labels[:, 0], 4), weights, soft_label=True)
    assert_holds(soft, np.average(losses, weights=weights[labels]), 1e-6)
    assert_holds(paddle.nn.SmoothL1Loss(delta=2.0)(X[1], X[0]), np.float32(6))


def test_draws_by_chances():
    paddle.seed(0)
    chances = paddle.to_tensor([0.0, 1.0, 3.0])
    drawn = paddle.multinomial(chances, 4000, replacement=True).bincount().numpy() / 4000
    firsts = paddle.multinomial(chances.expand([4000, 3]), 2)[:, 0].bincount().numpy() / 4000
    coins = paddle.bernoulli((chances / 4).expand([4000, 3])).mean(0).numpy()
    np.testing.assert_allclose([drawn, firsts, coins], [[0, 0.25, 0.75]] * 3, atol=0.03)
    assert sorted(paddle.randperm(50).tolist()) == list(range(50))


def descend(make, steps=3):
    """Steps down the sum of cubes."""
    weight = paddle.nn.Parameter(np.array([1.0, -2.0]))
    optimizer = make(parameters=[weight])
    for _ in range(steps):
        (weight**3).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    return weight


def momentum_step(w, g, state, t):
    state[0] = 0.9 * state[0] + g + 0.5 * w
    return w - 0.01 * state[0]


def adam_w_step(w, g, state, t):
    state[:] = 0.9 * state[0] + 0.1 * g, 0.999 * state[1] + 0.001 * g * g
    return w - 0.001 * (
        0.01 * w + state[0] / (1 - 0.9**t) / (np.sqrt(state[1] / (1 - 0.999**t)) + 1e-8)
    )


def rms_step(w, g, state, t):
    state[0] = 0.95 * state[0] + 0.05 * g * g
    state[1] = 0.5 * state[1] + 0.01 * g / np.sqrt(state[0] + 0.1)
    return w - state[1]


def clipped_step(w, g, state, t):
    return w - 0.1 * (g / max(np.linalg.norm(g), 1) + 0.5 * np.sign(w))


@pytest.mark.parametrize(
    ("name", "options", "step"),
    [
        ("Momentum", {"learning_rate": 0.01, "weight_decay": 0.5}, momentum_step),
        ("AdamW", {}, adam_w_step),
        ("RMSProp", {"learning_rate": 0.01, "epsilon": 0.1, "momentum": 0.5}, rms_step),
        (
            "SGD",
            {
                "learning_rate": 0.1,
                "weight_decay": paddle.regularizer.L1Decay(0.5),
                "grad_clip": paddle.nn.ClipGradByGlobalNorm(1.0),
            },
            clipped_step,
        ),
    ],
)
def test_optimizers_follow_paddles_formulas(name, options, step):
    expected, state = np.array([1.0, -2.0]), [0, 0]
    for t in 1, 2, 3:
        expected = step(expected, 3 * expected**2, state, t)
    found = descend(lambda **given: getattr(paddle.optimizer, name)(**options, **given))
    assert_holds(found, expected, 1e-12)


def test_schedules():
    lr = paddle.optimizer.lr
    for schedule, expected in [
        (lr.StepDecay(1, 2, 0.5), [1, 1, 0.5, 0.5]),
        (lr.PiecewiseDecay([1, 3], [3, 2, 1]), [3, 2, 2, 1]),
        (lr.PolynomialDecay(1, 2, 0.5), [1, 0.75, 0.5, 0.5]),
        (lr.LinearWarmup(lr.CosineAnnealingDecay(1, 2), 2, 0, 1), [0, 0.5, 1, 0.5]),
    ]:
        assert [(schedule(), schedule.step())[0] for _ in expected] == pytest.approx(expected)


def test_training_resumes_from_saved_files(tmp_path):
    def start():
        net, schedule = paddle.nn.Linear(4, 2), paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
        return net, paddle.optimizer.Adam(schedule, parameters=net.parameters()), schedule

    def step(net, optimizer, schedule):
        net(X).square().mean().backward()
        optimizer.step(), optimizer.clear_grad(), schedule.step()

    first, second = start(), start()
    step(*first)
    for i in 0, 1:
        paddle.save(first[i].state_dict(), tmp_path / "new" / "state")
        second[i].set_state_dict(paddle.load(tmp_path / "new" / "state"))
    step(*first), step(*second)
    assert_holds(second[0].weight, first[0].weight.numpy())
    with pytest.raises((AttributeError, pickle.PicklingError), match="local"):
        paddle.save({"x": lambda: 0}, tmp_path / "new" / "state")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["state"]
    assert "LR_Scheduler" in paddle.load(tmp_path / "new" / "state")


def test_an_encoder_ignores_masked_tokens():
    layer = paddle.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
    encoder, x = paddle.nn.TransformerEncoder(layer, 2).eval(), paddle.randn([1, 3, 8])
    with paddle.amp.auto_cast(level="O2"):
        y = encoder(x, paddle.to_tensor([1, 1, 0]))
    assert_holds(y[:, :2], encoder(x[:, :2]).numpy(), 1e-5)
    assert not encoder.layers[1].linear1.weight.equal_all(layer.linear1.weight)


def test_resnet_has_the_published_size_and_learns():
    paddle.seed(0)
    net, x = paddle.vision.resnet18(), paddle.rand([4, 3, 32, 32])
    assert sum(parameter.size for parameter in net.parameters()) == 11_689_512
    assert net.state_dict()["layer2.0.downsample.1._variance"].shape == [128]
    optimizer, losses = paddle.optimizer.SGD(0.001, net.parameters()), []
    for _ in range(2):
        losses.append(F.cross_entropy(net(x), paddle.arange(4)))
        losses[-1].backward()
        optimizer.step(), optimizer.clear_grad()
    assert losses[1] < losses[0]
    with pytest.raises(tensmith.UnsupportedError, match="no weights"):
        paddle.vision.models.resnet50(pretrained=True)


def test_saving_keeps_a_files_permissions_and_replaces_only_a_regular_file(tmp_path):
    private, pipe = tmp_path / "private", tmp_path / "pipe"
    private.touch(0o600)
    paddle.save({"step": 1}, private)
    assert paddle.load(private) == {"step": 1} and private.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with pytest.raises(OSError, match="not a regular file"):
        paddle.save({}, pipe)
    assert pipe.is_fifo() and len(list(tmp_path.iterdir())) == 2
