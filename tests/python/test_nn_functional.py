"""nn's functions against formulas in NumPy: computed, recorded, and differentiated."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith
from tensmith import Tensor, nn
from tensmith.nn import functional as F  # noqa: N812
from tensor_checks import Case, assert_holds, check, run_recorded

M, V, IMAGES = (3, 4), (4,), (2, 4, 5, 6)
LABELS, SOME_IGNORED = np.array([2, 0, 3]), np.array([2, -100, 3])
CHANCES = np.array([[0, 0.25, 0.25, 0.5], [1, 0, 0, 0], [0.1, 0.2, 0.3, 0.4]])
WEIGHTS = np.array([0.5, 1, 2, 3])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def class_loss(x, labels, weights=1.0, smoothing=0.0):
    """The losses, and their weighted mean."""
    chosen = labels[..., None] == np.arange(x.shape[-1])
    shares = (chosen * (1 - smoothing) + smoothing / x.shape[-1]) * chosen.any(-1, keepdims=True)
    losses = -(shares * weights * log_softmax(x)).sum(-1)
    return losses, losses.sum() / (chosen * weights).sum()


def binary_loss(p, y, positive=1):
    return -(positive * y * np.log(p) + (1 - y) * np.log(1 - p))


def huber(d, delta):
    return np.where(abs(d) < delta, d * d / 2, delta * (abs(d) - delta / 2))


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def by_channel(v):
    return v[:, None, None]


def windows(x, size, stride, padding, fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * 2], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def convolved(x, w, stride=1, padding=0):
    return np.einsum("nchwij,ocij->nohw", windows(x, w.shape[-1], stride, padding), w)


def adaptive(x, counts, reduce):
    for axis, count in zip((2, 3), counts, strict=True):
        n = x.shape[axis]
        runs = [range(i * n // count, math.ceil((i + 1) * n / count)) for i in range(count)]
        x = np.stack([reduce(x.take(run, axis), axis) for run in runs], axis)
    return x


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: x.clip(0, 6),
    "hardtanh": lambda x: x.clip(-1, 1),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * sigmoid(x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "log_sigmoid": lambda x: np.log(sigmoid(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "hardsigmoid": lambda x: (x + 3).clip(0, 6) / 6,
    "hardswish": lambda x: x * (x + 3).clip(0, 6) / 6,
    "hardshrink": lambda x: x * (abs(x) > 0.5),
    "softshrink": lambda x: np.sign(x) * np.maximum(abs(x) - 0.5, 0),
    "tanhshrink": lambda x: x - np.tanh(x),
    "thresholded_relu": lambda x: x * (x > 1),
    "glu": lambda x: x[:, :2] * sigmoid(x[:, 2:]),
}


def activation(name):
    return Case(name, lambda x: getattr(F, name)(3 * x), lambda x: ACTIVATIONS[name](3 * x), [M])


def cross_entropy(name, labels, weights=None, smoothing=0.0):
    def losses(x, y):
        options = {"weight": weights, "label_smoothing": smoothing}
        return F.cross_entropy(x, y, reduction="none", **options), F.cross_entropy(x, y, **options)

    def reference(x, y):
        return class_loss(x, y, 1.0 if weights is None else weights, smoothing)

    return Case(name, losses, reference, [(*labels.shape, 4), labels])


# fmt: off
CASES = [
    *map(activation, ACTIVATIONS),
    Case("prelu", F.prelu, lambda x, w: np.where(x > 0, x, x * by_channel(w)), [IMAGES, V]),
    cross_entropy("classes", LABELS.astype("uint8")),
    cross_entropy("ignored_and_weighted", SOME_IGNORED, WEIGHTS),
    cross_entropy("smoothed", SOME_IGNORED, WEIGHTS, 0.2),
    cross_entropy("sequences", np.stack([LABELS, SOME_IGNORED]), None, 0.1),
    Case("one_sample", F.cross_entropy, lambda x, y: -log_softmax(x)[y], [V, np.array(1)]),
    Case("classes_first", lambda x, y: F.cross_entropy(x, y[:, None], axis=1),
         lambda x, y: class_loss(x.swapaxes(1, 2), y)[1], [(2, 4, 3), np.stack([LABELS] * 2)]),
    Case("soft_labels", F.cross_entropy, lambda x, y: -(y * log_softmax(x)).sum(1).mean(),
         [M, CHANCES]),
    Case("nll", lambda x, y: F.nll_loss(x, y, reduction="sum"), lambda x, y: -x[0, 2] - x[2, 3],
         [M, SOME_IGNORED]),
    Case("regression", lambda x, y: (F.mse_loss(x, y), F.l1_loss(x, y, "sum")),
         lambda x, y: (((x - y) ** 2).mean(), abs(x - y).sum()), [M, M]),
    Case("huber", lambda x, y: (F.huber_loss(x, y, "none", 0.5), F.smooth_l1_loss(x, y, beta=2)),
         lambda x, y: (huber(x - y, 0.5), huber(x - y, 2).mean() / 2), [M, M]),
    Case("binary", lambda x, y: F.binary_cross_entropy(x.sigmoid(), y, WEIGHTS),
         lambda x, y: (binary_loss(sigmoid(x), y) * WEIGHTS).mean(), [M, CHANCES]),
    Case("logits", lambda x, y: F.binary_cross_entropy_with_logits(x, y, None, "none", WEIGHTS),
         lambda x, y: binary_loss(sigmoid(x), y, WEIGHTS), [M, CHANCES]),
    Case("kl", lambda x, y: F.kl_div(x, y, "batchmean"),
         lambda x, y: (y * (np.log(y + (y == 0)) - x)).sum() / 3, [M, CHANCES]),
    Case("linear", F.linear, lambda x, w, b: x @ w + b, [(2, 5, 3), M, V]),
    Case("embedding", lambda i, w: F.embedding(i, w, -1), lambda i, w: w[i] * (i != 3)[:, None],
         [LABELS, (4, 2)]),
    Case("attention", lambda q, k, v: F.attention(q, k, v, is_causal=True),
         lambda q, k, v: np.exp(log_softmax(q @ k.mT / 2 - 1e9 * (1 - np.tri(3)))) @ v,
         [(2, 3, 4)] * 3),
    Case("layer_norm", lambda x, w, b: F.layer_norm(x, [3, 4], w, b),
         lambda x, w, b: standardized(x, (1, 2)) * w + b, [(2, 3, 4), M, M]),
    Case("rms_norm", lambda x, w: F.rms_norm(x, 4, w),
         lambda x, w: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w, [M, V]),
    Case("group_norm", lambda x, w: F.group_norm(x, 2, weight=w),
         lambda x, w: standardized(x.reshape(2, 2, -1), 2).reshape(x.shape) * by_channel(w),
         [IMAGES, V]),
    Case("instance_norm", lambda x: F.instance_norm(x, data_format="NHWC"),
         lambda x: standardized(x, (1, 2)), [IMAGES]),
    Case("batch_norm_in_training", lambda x, m, w, b: F.batch_norm(x, m, m * m, w, b, True),
         lambda x, m, w, b: standardized(x, (0, 2, 3)) * by_channel(w) + by_channel(b),
         [IMAGES, WEIGHTS, V, V]),
    Case("batch_norm", lambda x, m, w: F.batch_norm(x, m, m * m, w),
         lambda x, m, w: (x - m) / np.sqrt(m * m + 1e-5) * w, [M, WEIGHTS, V]),
    Case("cosine",
         lambda a, b: (F.cosine_similarity(a, b), (F.normalize(a) * F.normalize(b)).sum(1)),
         lambda a, b: [(a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1))] * 2, [M, M]),
    Case("conv", lambda x, w, b: F.conv2d(x, w, b, 2, 1),
         lambda x, w, b: convolved(x, w, 2, 1) + by_channel(b), [IMAGES, (3, 4, 3, 3), (3,)]),
    Case("conv_channels_last", lambda x, w: F.conv2d(x, w, padding="same", data_format="NHWC"),
         lambda x, w: np.moveaxis(convolved(np.moveaxis(x, 3, 1), w, 1, 1), 1, 3),
         [IMAGES, (2, 6, 3, 3)]),
    Case("conv_transpose",
         F.conv2d_transpose,
         lambda x, w: convolved(x, w.swapaxes(0, 1)[..., ::-1, ::-1], 1, 1),
         [IMAGES, (4, 3, 2, 2)]),
    Case("max_pool", lambda x: F.max_pool2d(x, 3, 2, 1),
         lambda x: windows(x, 3, 2, 1, -np.inf).max((4, 5)), [IMAGES]),
    Case("avg_pool",
         lambda x: [F.avg_pool2d(x, 2, None, 1, exclusive=only) for only in (True, False)],
         lambda x: [np.nanmean(windows(x, 2, 2, 1, fill), (4, 5)) for fill in (np.nan, 0)],
         [IMAGES]),
    Case("adaptive_mean", lambda x: [F.adaptive_avg_pool2d(x, n) for n in (1, 3, (7, None))],
         lambda x: [adaptive(x, n, np.mean) for n in ((1, 1), (3, 3), (7, 6))], [IMAGES]),
    Case("large_global_pools", lambda x: (F.adaptive_avg_pool1d(x, 1), F.adaptive_max_pool1d(x, 1)),
         lambda x: (x.mean(2, keepdims=True), x.max(2, keepdims=True)), [(2, 3, 300)]),
    Case("adaptive_max",
         lambda x: F.adaptive_max_pool2d(x, 2), lambda x: adaptive(x, (2, 2), np.max), [IMAGES]),
    Case("pad", lambda x: F.pad(x, [1, 2, 0, 1], "reflect"),
         lambda x: np.pad(x, [(0, 0), (0, 0), (0, 1), (1, 2)], "reflect"), [IMAGES]),
    Case("cosine_of_broadcast", F.cosine_similarity,
         lambda a, b: a.sum(1) * np.sign(b[:, 0]) / (2 * np.linalg.norm(a, axis=1)), [M, (3, 1)]),
    Case("upsample", lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, [10, 12])),
         lambda x: [x.repeat(2, 2).repeat(2, 3)] * 2, [IMAGES]),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_function_matches_its_formula(case):
    check(case)


@pytest.mark.parametrize("label", [4, -1])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_label_out_of_range_is_named(label, smoothing):
    def loss(x, y):
        return nn.cross_entropy(x, y, WEIGHTS, label_smoothing=smoothing)

    arrays = [np.zeros(M), np.array([0, label, 1])]
    message = f'"label.*index {label} is out of range.*between 0 and 3'
    for run in lambda: loss(*arrays), lambda: run_recorded(loss, arrays):
        with pytest.raises(tensmith.InputError, match=message):
            run()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.cross_entropy(np.zeros(M), np.zeros(3)), "classes are integers"),
        (lambda: nn.cross_entropy(np.zeros(M), np.zeros((3, 1))), "classes are integers"),
        (lambda: nn.cross_entropy(np.zeros(M), [0, 1]), r"labels have shape \[2\]"),
        (lambda: nn.cross_entropy(np.zeros(M), LABELS, reduction="avg"), "must be one of"),
        (lambda: nn.mse_loss(np.zeros((3, 1)), np.zeros(3)), "does not fit"),
        (lambda: nn.mse_loss(np.zeros(3), np.zeros((3, 1))), "does not fit"),
        (lambda: F.embedding([-1], np.zeros(M)), "out of range"),
        (lambda: F.layer_norm(np.zeros(M), 3), r"does not end in \[3\]"),
        (lambda: F.conv2d(np.zeros(M), np.zeros((1, 1, 1, 1))), "must have 4 axes"),
        (lambda: F.pad(np.zeros(IMAGES), [1, 1], data_format="nchw"), "data_format is 'nchw'"),
        (lambda: F.prelu(np.zeros(M), np.ones(4), "channels_first"), "data_format is"),
        (lambda: F.dropout2d(np.zeros(IMAGES), data_format="CHW"), "data_format is"),
        (lambda: F.attention(*[np.zeros(M)] * 3, np.array([1, 1, 0])), "the mask is int64"),
        (lambda: F.margin_ranking_loss(*[np.zeros((3, 1))] * 2, np.ones(3)), "does not fit"),
        (lambda: F.dropout(np.zeros(M), 1.5), "between 0 and 1"),
    ],
)
def test_mistakes_raise(mistake, message):
    with pytest.raises(tensmith.Error, match=message):
        mistake()


def test_losses_and_their_gradients_stay_finite_at_the_extremes():
    logits = Tensor([[1e4, -1e4, -np.inf]], stop_gradient=False)
    chances = Tensor([0.0, 1.0, 0.0], stop_gradient=False)
    losses = [
        nn.cross_entropy(logits, [1]),
        nn.cross_entropy(logits, [[0.0, 1.0, 0.0]]),
        nn.binary_cross_entropy_with_logits(logits[:, :2], [[0, 1]], reduction="sum"),
        nn.binary_cross_entropy(chances, [0, 1, 1], reduction="sum"),
    ]
    assert [loss.item() for loss in losses] == [2e4, 2e4, 2e4, 100]
    sum(losses).backward()
    assert_holds(logits.grad, np.float32([[3, -3, 0]]))
    assert chances.grad.isfinite().all()


def test_a_float16_mean_does_not_overflow():
    x = Tensor(np.full(4000, 20), "float16")
    assert_holds(nn.mse_loss(x, 0), np.float16(400))


def test_dropout_keeps_the_mean_and_can_drop_channels():
    tensmith.random.seed(0)
    x = Tensor(np.ones((50, 40, 2, 2)))
    values, counts = np.unique(F.dropout(x, 0.2).numpy(), return_counts=True)
    assert values.tolist() == [0, 1.25]
    assert abs(counts[0] - 1600) < 5 * math.sqrt(8000 * 0.2 * 0.8)
    assert set(F.dropout2d(x).sum([2, 3]).flatten().tolist()) == {0, 8}
    assert_holds(F.dropout(x, 1), np.zeros(x.shape))
    assert_holds(F.dropout(x, 0.25, training=False, mode="downscale_in_infer"), x.numpy() * 0.75)
