"""Layers: their members, their state and their modes."""

import copy
import pickle

import numpy as np
import pytest

import tensmith
from tensmith import Tensor, nn
from tensmith.recording import Recording
from tensmith.tensor import apply_several, grad
from tensor_checks import assert_holds

IMAGES = np.random.default_rng(0).normal(2, 3, (4, 2, 6, 6)).astype(np.float32)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2D(2, 4, 3, padding=1, bias=False),
            ("norm", nn.BatchNorm2D(4)),
            nn.LeakyReLU(0.2),
            nn.MaxPool2D(2),
            nn.AdaptiveAvgPool2D(2),
            nn.Flatten(),
            nn.Dropout(0.25),
        )
        self.heads = nn.LayerList([nn.Linear(16, 3)])
        self.heads.append(self.heads[0])
        self.scale = nn.Parameter(2.0)

    def forward(self, x):
        return sum(head(self.features(x)) for head in self.heads) * self.scale


def test_members_are_listed_once_and_in_order():
    net = Net()
    assert {name: x.shape for name, x in net.named_parameters()} == {
        "scale": [],
        "features.0.weight": [4, 2, 3, 3],
        "features.norm.weight": [4],
        "features.norm.bias": [4],
        "heads.0.weight": [16, 3],
        "heads.0.bias": [3],
    }
    assert [name for name, _ in net.named_buffers()] == [
        f"features.norm.{name}" for name in ("_mean", "_variance")
    ]
    assert (len(net.sublayers()), len(net.features[1:3]), len(net.heads[:1])) == (10, 2, 1)
    assert net.features.norm is net.features["norm"] is net.features[1]
    assert "  (features): Sequential(\n    (0): Conv2D(weight=[4, 2, 3, 3])\n" in repr(net)


def test_containers_change_like_lists_and_dicts():
    a, b = nn.Linear(1, 2, bias_attr=False), nn.PReLU()
    layers, table = nn.LayerList([a, a]), nn.LayerDict({"a": a})
    layers.insert(0, b)
    del layers[1]
    table["b"] = b
    assert (list(layers.state_dict()), layers[0]) == (["0.weight", "1.weight"], b)
    assert (table.pop("a"), list(table.state_dict()), "b" in table) == (a, ["b.weight"], True)
    assert list(nn.ParameterList([a.weight]).state_dict()) == ["0"]
    with pytest.raises(tensmith.ArgumentError, match="is not a Layer"):
        nn.Sequential(a, nn.functional.relu)


def test_batch_norm_tracks_statistics_only_in_training():
    norm = nn.BatchNorm2D(2, momentum=0.75)
    norm(IMAGES)
    mean, variance = 0.25 * IMAGES.mean((0, 2, 3)), 0.75 + 0.25 * IMAGES.var((0, 2, 3))
    y = norm.eval()(IMAGES)
    assert_holds(norm._mean, mean, 1e-6)
    assert_holds(norm._variance, variance, 1e-6)
    assert_holds(y, ((IMAGES.T - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)).T, 1e-5)
    assert norm._mean.stop_gradient


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_computes_the_same_with_weights_of_its_own(duplicate):
    net = Net().eval()
    other, expected = duplicate(net), net(IMAGES).numpy()
    net.scale.zero_()
    assert_holds(other(IMAGES), expected)
    assert other.heads[0] is other.heads[1] and len(other.parameters()) == 6


def test_state_moves_between_layers_whole_or_not_at_all():
    net, other = Net(), Net().eval()
    net(IMAGES)
    state, before = {name: x.numpy() for name, x in net.state_dict().items()}, other(IMAGES)
    for change, message in [({"heads.0.bias": [1.0]}, "must have"), ({"more": 1}, "'more'")]:
        with pytest.raises(tensmith.ArgumentError, match=message):
            other.load_state_dict(state | change)
    assert_holds(other(IMAGES), before.numpy())
    assert other.set_state_dict(state | {"more": 1}) == ([], ["more"])
    assert_holds(other(IMAGES), net.eval()(IMAGES).numpy())
    assert other.astype("float64")(np.float64(IMAGES)).dtype == np.float64


def test_hooks_change_inputs_and_outputs_until_removed():
    layer = nn.Identity()
    handle = layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    layer.register_forward_post_hook(lambda _, inputs, output: output * 10)
    assert (layer(1), handle.remove(), layer(1), nn.Identity()(1)) == (20, True, 10, 1)


def test_a_recorded_layer_gives_a_model_for_any_batch():
    with Recording() as recording:
        net = Net().eval()
        y = net(recording.input("float32", ["batch", 2, 6, 6], "x"))
    recording.builder.output(recording.name_of(y))
    assert y.static_shape == (None, 3)
    assert {"conv2d_0.weight", "linear_0.bias", "batchnorm_0.mean"} < set(recording.captured)
    (found,) = tensmith.Session(recording.builder.finish()).run({"x": IMAGES}).values()
    assert_holds(net(IMAGES), found, 1e-5)


def test_a_compiled_network_and_its_gradients_have_the_eager_bits():
    layers = [(nn.Conv2D(n, 16, 3, bias=False), nn.BatchNorm(16), nn.ReLU()) for n in (2, 16)]
    net = nn.Sequential(*layers[0], *layers[1], nn.AdaptiveAvgPool2D(1))
    x, weights = tensmith.random.normal([3, 2, 16, 16]), net.parameters()
    with Recording() as recording:
        y = net(recording.input(x.dtype, x.shape, "x"))
        gradients = apply_several("ai.tensmith:Gradient", len(weights), y, None, *weights)
    names = [recording.name_of(result) for result in (y, *gradients)]
    variables = dict.fromkeys(recording.captured)  # As constants they would be folded.
    found = tensmith.Session(recording.builder.finish(), variables=variables).run({"x": x}, names)
    y = net(x)
    for eager, compiled in zip([y, *grad(y, weights)], found.values(), strict=True):
        assert_holds(eager, compiled)


def test_gradient_descent_fits_a_batch():
    tensmith.random.seed(0)
    net, labels = Net(), [0, 1, 2, 1]
    for _ in range(60):
        nn.CrossEntropyLoss()(net(IMAGES), labels).backward()
        with tensmith.no_grad():
            for parameter in net.parameters():
                parameter.subtract_(0.05 * parameter.grad)
        net.clear_gradients()
    assert net.eval()(IMAGES).argmax(1).tolist() == labels


@pytest.mark.parametrize(
    ("make", "deviation"),
    [
        (lambda: nn.Linear(100, 300), (2 / 400) ** 0.5),
        (lambda: nn.Conv2D(50, 60, 3), (2 / 450) ** 0.5),
        (lambda: nn.Linear(200, 100, nn.initializer.KaimingUniform()), (2 / 200) ** 0.5),
        (lambda: nn.Linear(200, 100, nn.initializer.TruncatedNormal()), 0.8796),
    ],
)
def test_weights_start_with_their_variance(make, deviation):
    tensmith.random.seed(0)
    assert make().weight.numpy().std() == pytest.approx(deviation, rel=0.02)


def test_an_embeddings_padding_row_is_zeros_and_stays_so():
    layer = nn.Embedding(3, 2, padding_idx=0)
    layer(Tensor([0, 2, 2])).sum().backward()
    assert not layer.weight[0].any()
    assert layer.weight.grad.tolist() == [[0, 0], [0, 0], [2, 2]]


def test_assigned_weight_may_be_flat_but_not_transposed():
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    for value in weight, weight.ravel():
        layer = nn.Linear(2, 3, nn.initializer.Assign(value))
        np.testing.assert_array_equal(layer.weight.numpy(), weight)
    with pytest.raises(tensmith.ArgumentError, match=r"shape \[3, 2\], not \[2, 3\]"):
        nn.Linear(2, 3, nn.initializer.Assign(weight.T))


def test_sequential_runs_exactly_the_layers_that_it_lists():
    layers, x = nn.Sequential(("last", nn.Linear(2, 3))), Tensor([1.0, 2.0])
    layers.last = None
    assert layers(x) is x and not layers.parameters()
    layers.last = nn.Linear(2, 4)
    assert layers(x).shape == [4] and len(layers.parameters()) == 2


def test_setting_a_state_that_lacks_a_weight_warns():
    layer = nn.Linear(1, 1)
    with pytest.warns(UserWarning, match=r"lacks \['weight'\]"):
        assert layer.set_state_dict({"fc.weight": [[2.0]], "bias": [3.0]})[1] == ["fc.weight"]
    assert layer.bias.item() == 3
