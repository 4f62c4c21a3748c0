"""PopART's operators as programs call them, each with a reference in NumPy."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from popart_harness import normal
from tensmith.compat import popart
from tensmith.compat.popart import ReductionType, ScatterReduction


@dataclass
class Case:
    name: str
    build: Callable  # Of aiOnnx (o), aiGraphcore (g) and the inputs' ids.
    reference: Callable
    inputs: list
    opset: int = 10
    differentiable: bool = True
    options: dict = field(default_factory=dict)


def int32(*values):
    return np.array(values, np.int32)


def uint32(*values):
    return np.array(values, np.uint32)


def constant(onnx, *values, dtype=np.int64):
    return onnx.constant(np.array(values, dtype))


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def edited(x, place, value):
    x = x.copy()
    x[place] = value
    return x


def convolve(x, w, dilation=1, pad=0, stride=1):
    """Along one axis."""
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (w.shape[2] - 1) * dilation + 1, 2)
    return np.einsum("ncpk,ock->nop", windows[:, :, ::stride, ::dilation], w)


def batch_norm(x, scale, bias, mean, variance, unbiased=False):
    axes, shape = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2))
    m, v = x.mean(axes), x.var(axes)
    y = (x - m.reshape(shape)) / np.sqrt(v.reshape(shape) + 0.01)
    running = 0.75 * mean + 0.25 * m, 0.75 * variance + 0.25 * x.var(axes, ddof=int(unbiased))
    return [y * scale.reshape(shape) + bias.reshape(shape), *running, m, v]


def group_norm(x, scale, bias, group_of):
    y, means, inverses = np.empty_like(x), np.empty((len(x), 2)), np.empty((len(x), 2))
    for item, group in np.ndindex(means.shape):
        part = x[item, np.equal(group_of, group)]
        means[item, group], inverses[item, group] = part.mean(), (part.var() + 1e-5) ** -0.5
        y[item, np.equal(group_of, group)] = (part - part.mean()) * inverses[item, group]
    return [y * scale[:, None] + bias[:, None], means.ravel(), inverses.ravel()]


def lstm(x, w, b, state):
    (h, c), outputs = state, []
    for row in x:
        forget, take, candidate, give = np.hstack([row, h]) @ w + b[:, None]
        c = sigmoid(forget) * c + sigmoid(take) * np.tanh(candidate)
        outputs.append(h := sigmoid(give) * np.tanh(c))
    return [np.array(outputs), c]


def ctc(scores, targets, lengths, target_lengths, blank=0):
    """Sums over every path."""
    losses = []
    for item, (length, count) in enumerate(zip(lengths, target_lengths, strict=True)):
        chance = 0
        for path in itertools.product(range(scores.shape[2]), repeat=length):
            labels = [label for label, _ in itertools.groupby(path) if label != blank]
            if labels == list(targets[item, :count]):
                chance += np.exp(scores[range(length), item, path].sum())
        losses.append(-np.log(chance) if chance else np.inf)
    return np.array(losses)


def scatter_rows(x, rows, combine, empty):
    return np.array(
        [combine(x[rows == i], 0) if i in rows else np.full(3, empty) for i in range(4)]
    )


def chosen(p, labels):
    return np.take_along_axis(p, labels[..., None].astype(int), -1)[..., 0]


X, Y, CUBE = normal(2, 3), normal(2, 3, seed=1), normal(2, 3, 4)
P, LABELS = softmax(CUBE), np.array([[0, 3, 1], [1, 2, 1]], np.int32)
HALVES = np.array([-2.5, -0.5, 0.5, 1.5, 2.5, 0.4], np.float32)
BITS = [int32(12, -7, 0), int32(10, 5, -1)]
NORM = [CUBE, *(normal(3, seed=seed) for seed in range(3)), np.abs(normal(3, seed=3))]
GROUPS = [normal(2, 4, 3), normal(4), normal(4, seed=1)]
RECURRENT = [normal(3, 2, 2), normal(4, 5, 3), normal(4, 3), normal(2, 2, 3)]
SPEECH = [
    np.log(softmax(normal(4, 3, 3))),
    np.array([[1, 1], [2, 1], [2, 9]], np.uint32),
    uint32(4, 3, 2),
    uint32(2, 2, 1),
]
ROWS = [normal(5, 3), uint32(2, 0, 2, 2, 3)]

ONNX_CASES = [
    Case(
        "clip_takes_max_first",
        lambda o, g, x: o.clip([x], 0.5, -0.25),
        lambda x: x.clip(-0.25, 0.5),
        [X],
    ),
    Case("clip_of_integers", lambda o, g, x: o.clip([x], min=0), lambda x: x.clip(0), [BITS[0]]),
    Case(
        "clip_11",
        lambda o, g, x: o.clip([x, "", constant(o, 0.5, dtype="f")]),
        lambda x: np.minimum(x, 0.5),
        [X],
        11,
    ),
    Case(
        "slice_9_takes_ends_first",
        lambda o, g, x: o.slice([x], [3], [1], [2]),
        lambda x: x[..., 1:3],
        [CUBE],
        9,
    ),
    Case(
        "slice_to_the_largest_int64",
        lambda o, g, x: o.slice([x, constant(o, 1), constant(o, 2**63 - 1)]),
        lambda x: x[1:],
        [X],
    ),
    Case(
        "pad",
        lambda o, g, x: o.pad([x], [1, 0, 0, 2], "constant", 7),
        lambda x: np.pad(x, [(1, 0), (0, 2)], constant_values=7),
        [X],
    ),
    Case(
        "pad_reflect_11",
        lambda o, g, x: o.pad([x, constant(o, 0, 2, 0, 1)], "reflect"),
        lambda x: np.pad(x, [(0, 0), (2, 1)], "reflect"),
        [X],
        11,
    ),
    Case(
        "softmax_flattens",
        lambda o, g, x: o.softmax([x]),
        lambda x: softmax(x.reshape(2, 12)).reshape(x.shape),
        [CUBE],
    ),
    Case(
        "logsoftmax_last_axis",
        lambda o, g, x: o.logsoftmax([x], -1),
        lambda x: np.log(softmax(x)),
        [CUBE],
        11,
    ),
    Case("reduce_all", lambda o, g, x: o.reducesum([x], keepdims=False), np.sum, [CUBE]),
    Case(
        "reduce_some",
        lambda o, g, x: o.reducemean([x], (0, 2)),
        lambda x: x.mean((0, 2), keepdims=True),
        [CUBE],
    ),
    Case("reduce_none", lambda o, g, x: o.reducel1([x], []), np.abs, [X]),
    Case(
        "argmax_is_int32",
        lambda o, g, x: o.argmax([x], 1, 0),
        lambda x: x.argmax(1).astype(np.int32),
        [X],
        differentiable=False,
    ),
    Case(
        "topk_9",
        lambda o, g, x: o.topk([x], 2),
        lambda x: [-np.sort(-x)[:, :2], np.argsort(-x)[:, :2].astype(np.int32)],
        [X],
        9,
    ),
    Case(
        "topk_11",
        lambda o, g, x: o.topk([x, constant(o, 1)], 0, 0)[0],
        lambda x: x.min(0, keepdims=True),
        [X],
        11,
    ),
    Case(
        "split",
        lambda o, g, x: o.split([x], 2, 2, [1, 3]),
        lambda x: [x[..., :1], x[..., 1:]],
        [CUBE],
    ),
    Case("squeeze_all", lambda o, g, x: o.squeeze([o.unsqueeze([x], [0, 3])]), lambda x: x, [X]),
    Case("transpose_reverses", lambda o, g, x: o.transpose([x], [], "name"), np.transpose, [CUBE]),
    Case(
        "add_6_aligns",
        lambda o, g, x, y: o.add([x, y], 1, 1),
        lambda x, y: x + y[:, None],
        [CUBE, normal(3)],
        6,
    ),
    Case(
        "prelu_6",
        lambda o, g, x, s: o.prelu([x, s]),
        lambda x, s: np.where(x < 0, x * s[:, None], x),
        [CUBE, normal(3)],
        6,
    ),
    Case(
        "gemm",
        lambda o, g, a, b, c: o.gemm([a, b, c], 2, 0.5, 1),
        lambda a, b, c: 2 * a.T @ b + c / 2,
        [X, Y, normal(3)],
    ),
    Case(
        "conv",
        lambda o, g, x, w: o.conv([x, w], [2], 1, [], [1, 1], [1]),
        lambda x, w: convolve(x, w, 2, 1),
        [CUBE, normal(2, 3, 2)],
    ),
    Case(
        "conv_pads_inwards",
        lambda o, g, *xs: o.conv(xs, pads=[-1, 0]),
        lambda x, w: convolve(x[..., 1:], w),
        [CUBE, normal(2, 3, 2)],
    ),
    Case(
        "convtranspose_cuts_the_end",
        lambda o, g, *xs: o.convtranspose(xs, output_shape=[1, 1, 3]),
        lambda x, w: np.convolve(x[0, 0], w[0, 0])[None, None, :3],
        [normal(1, 1, 3), normal(1, 1, 2)],
    ),
    Case(
        "maxpool",
        lambda o, g, x: o.maxpool([x], 1, [2], strides=[2]),
        lambda x: [x.reshape(2, 3, 2, 2).max(3)],
        [CUBE],
    ),
    Case(
        "maxpool_7",
        lambda o, g, x: o.maxpool([x], [4]),
        lambda x: x.max(2, keepdims=True),
        [CUBE],
        7,
    ),
    Case(
        "gather_by_uint32",
        lambda o, g, x, i: o.gather([x, i], 1),
        lambda x, i: x[:, i],
        [X, uint32(2, 2, 0)],
    ),
    Case(
        "scatter",
        lambda o, g, x, i, u: o.scatter([x, i, u]),
        lambda x, i, u: edited(x, i, u),
        [normal(4), int32(3, 1), normal(2)],
    ),
    Case(
        "onehot_10_skips_negatives",
        lambda o, g, i, v: o.onehot([i, constant(o, 3), v]),
        lambda i, v: v[(i[:, None] == range(3)) * 1],
        [int32(1, -1), normal(2)],
    ),
    Case(
        "round_goes_away_from_zero",
        lambda o, g, x: o.round([x]),
        lambda x: np.array([-3.0, -1, 1, 2, 3, 0]),
        [HALVES],
        11,
        False,
    ),
    Case(
        "cumsum",
        lambda o, g, x: o.cumsum([x, o.constant(np.int32(1))], 0, 1),
        lambda x: x[:, ::-1].cumsum(1)[:, ::-1],
        [X],
        11,
    ),
    Case(
        "resize_10",
        lambda o, g, x: o.resize([x, constant(o, 2.5, 0.7, dtype="f")]),
        lambda x: x[[0, 0, 0, 1, 1]][:, [0, 1]],
        [X],
    ),
    Case(
        "resize_as_pytorch",
        lambda o, g, x: o.resize(
            [x, constant(o, dtype="f"), constant(o, 1, 1.5, dtype="e")], nearest_mode="pytorch"
        ),
        lambda x: x[:, [0, 0, 1, 2]],
        [X],
        11,
    ),
    Case("upsample_7", lambda o, g, x: o.upsample([x], [1, 2]), lambda x: x.repeat(2, 1), [X], 7),
    Case(
        "shapes_fold",
        lambda o, g, x, y: o.reshape([x, o.shape([y])]),
        lambda x, y: x.reshape(3, 2),
        [X, np.zeros((3, 2), np.int32)],
    ),
    Case(
        "int64_constant_meets_int32",
        lambda o, g, x: o.add([x, constant(o, 1)]),
        lambda x: x + 1,
        [BITS[0]],
    ),
    Case(
        "constantofshape",
        lambda o, g, x: o.add([x, o.constantofshape([constant(o, 3)], np.float32([2]))]),
        lambda x: x + 2,
        [X],
    ),
    Case(
        "dropout_infers",
        lambda o, g, x: o.dropout([x], 2, 0.5),
        lambda x: [x, np.ones(x.shape, bool)],
        [X],
        differentiable=False,
    ),
    Case(
        "batchnorm_trains",
        lambda o, g, *xs: o.batchnormalization(xs, 5, 0.01, 0.75),
        batch_norm,
        NORM,
        differentiable=False,
    ),
    Case(
        "batchnorm_gradient",
        lambda o, g, *xs: o.batchnormalization([*xs, *map(o.constant, NORM[3:])], 5, 0.01)[0],
        lambda *xs: batch_norm(*xs, *NORM[3:])[0],
        NORM[:3],
    ),
    Case(
        "batchnorm_infers",
        lambda o, g, *xs: o.batchnormalization(xs, 1, 0.5),
        lambda x, s, b, m, v: [((x.mT - m) / np.sqrt(v + 0.5) * s + b).mT],
        NORM,
        differentiable=False,
    ),
    Case(
        "batchnorm_not_spatial",
        lambda o, g, x, p: o.batchnormalization([x, p, p, p, p], 5, spatial=0)[0],
        lambda x, p: (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * p + p,
        [normal(4, 2, 2), normal(2, 2)],
        7,
    ),
]

GRAPHCORE_CASES = [
    Case("l1_mean", lambda o, g, x: g.l1loss([x], 0.25), lambda x: np.abs(x).mean() / 4, [X]),
    Case(
        "l1_items",
        lambda o, g, x: g.l1loss([x], reduction=ReductionType.NoReduction, **{"lambda": 2}),
        lambda x: 2 * np.abs(x),
        [X],
    ),
    Case("identityloss", lambda o, g, x: g.identityloss([x], ReductionType.Sum), np.sum, [X]),
    Case(
        "nll",
        lambda o, g, p, i: g.nllloss([p, i]),
        lambda p, i: -np.log(chosen(p, i)).mean(),
        [P, LABELS],
    ),
    Case(
        "nll_ignores",
        lambda o, g, p, i: g.nllloss([p, i], ignoreIndex=1),
        lambda p, i: -np.log(chosen(p, i))[i != 1].mean(),
        [P, LABELS],
    ),
    Case(
        "nll_ignores_all",
        lambda o, g, p, i: g.nllloss([p, i], ignoreIndex=-1),
        lambda p, i: np.float64(0),
        [P, LABELS * 0 - 1],
    ),
    Case(
        "nll_of_logs",
        lambda o, g, p, i: g.nllloss([p, i], ReductionType.NoReduction, None, True),
        lambda p, i: -chosen(p, i),
        [CUBE, LABELS.astype(np.uint32)],
    ),
    Case(
        "nll_of_softmax",
        lambda o, g, x, i: g.nllloss([o.softmax([x], 2), i], ReductionType.Sum),
        lambda x, i: -np.log(chosen(softmax(x), i)).sum(),
        [CUBE, LABELS],
    ),
    Case(
        "ctc_mean", lambda o, g, *xs: g.ctcloss(xs), lambda *xs: (ctc(*xs) / xs[3]).mean(), SPEECH
    ),
    Case(
        "ctc_impossible",
        lambda o, g, *xs: g.ctcloss(xs, ReductionType.NoReduction),
        ctc,
        [*SPEECH[:2], uint32(2, 3, 2), uint32(2, 2, 0)],
        differentiable=False,
    ),
    Case(
        "ctc_zero_infinity",
        lambda o, g, *xs: g.ctcloss(xs, ReductionType.Sum, 0, "UNDEFINED", True),
        lambda *xs: ctc(*xs)[1:].sum(),
        [*SPEECH[:2], uint32(2, 3, 2), SPEECH[3]],
    ),
    Case("scale", lambda o, g, x: g.scale([x], -1.5), lambda x: -1.5 * x, [X]),
    Case("scale_integers", lambda o, g, x: g.scale([x], 2), lambda x: 2 * x, [BITS[0]]),
    Case(
        "scaledadd",
        lambda o, g, a, b: g.scaledadd([a, b], 2, -3),
        lambda a, b: 2 * a - 3 * b,
        [X, Y],
    ),
    Case(
        "scaledadd_by_a_tensor",
        lambda o, g, *xs: g.scaledadd(xs, 9, 0.5),
        lambda a, b, s: s * a + b / 2,
        [X, Y, normal()],
    ),
    Case(
        "gelu",
        lambda o, g, x: g.gelu([x]),
        lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        [X],
    ),
    Case(
        "geluerf",
        lambda o, g, x: g.geluerf([x]),
        lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
        [X],
    ),
    Case("swish", lambda o, g, x: g.swish([x]), lambda x: x * sigmoid(x), [X]),
    Case(
        "groupnorm",
        lambda o, g, *xs: g.groupnormalization(xs, 2),
        lambda *xs: group_norm(*xs, [0, 0, 1, 1]),
        GROUPS,
    ),
    Case(
        "groupnorm_strided",
        lambda o, g, *xs: g.groupnormalization(xs, 2),
        lambda *xs: group_norm(*xs, [0, 1, 0, 1]),
        GROUPS,
        options={"groupNormStridedChannelGrouping": True},
    ),
    Case(
        "batchnorm_unbiased",
        lambda o, g, *xs: g.batchnormalization(xs, 5, 0.01, 0.75),
        lambda *xs: batch_norm(*xs, True),
        NORM,
        differentiable=False,
    ),
    Case("identities", lambda o, g, x: g.tensorremap([g.nop([x])], 0, "name"), lambda x: x, [X]),
    Case(
        "init",
        lambda o, g, x: o.add(
            [x, g.init([2, 3], popart.DataType.FLOAT, popart.InitType.Zero, "name")]
        ),
        lambda x: x,
        [X],
    ),
    Case(
        "dynamicslice",
        lambda o, g, x, i: g.dynamicslice([x, i], [2, 1], [2, 1], True),
        lambda x, i: x[:, 2:3, 1:3],
        [CUBE, uint32(1, 2)],
    ),
    Case(
        "dynamicupdate",
        lambda o, g, *xs: g.dynamicupdate(xs, [2, 1], [2, 2]),
        lambda x, i, s: edited(x, np.s_[:, 1:3, 2:], s),
        [CUBE, uint32(2, 1), normal(2, 2, 2)],
    ),
    Case(
        "dynamicupdate_of_a_row",
        lambda o, g, *xs: g.dynamicupdate(xs, [0], [1]),
        lambda x, i, s: edited(x, 1, s),
        [X, np.array(1, np.int32), normal(3)],
    ),
    Case(
        "dynamicadd",
        lambda o, g, *xs: g.dynamicadd(xs, [1], [2]),
        lambda x, i, s: edited(x, np.s_[:, 1:], x[:, 1:] + s),
        [X, uint32(1), normal(2, 2)],
    ),
    Case(
        "dynamiczero",
        lambda o, g, *xs: g.dynamiczero(xs, [1], [2]),
        lambda x, i: edited(x, np.s_[:, :2], 0),
        [X, uint32(0)],
    ),
    Case(
        "subsample", lambda o, g, x: g.subsample([x], [1, 2, 3]), lambda x: x[:, ::2, ::3], [CUBE]
    ),
    Case("reverse", lambda o, g, x: g.reverse([x], [0, 2]), lambda x: x[::-1, :, ::-1], [CUBE]),
    Case("reshape", lambda o, g, x: g.reshape(x, [3, -1]), lambda x: x.reshape(3, 2), [X]),
    Case("slice", lambda o, g, x: g.slice([x], [-1], [1], [2]), lambda x: x[..., 1:-1], [CUBE]),
    Case(
        "depthtospace",
        lambda o, g, x: g.depthtospace([x], 2, "CRD"),
        lambda x: x.reshape(1, 2, 2, 2),
        [normal(1, 8, 1, 1)],
    ),
    Case("atan2", lambda o, g, *xs: g.atan2(xs), np.arctan2, [X, Y]),
    Case(
        "expm1_log1p",
        lambda o, g, x: [g.expm1([x]), g.log1p([x])],
        lambda x: [np.expm1(x), np.log1p(x)],
        [X * 1e-4],
    ),
    Case(
        "fmod_remainder",
        lambda o, g, *xs: [g.fmod(xs), g.remainder(xs)],
        lambda a, b: [np.fmod(a, b), a % b],
        [X * 3, Y],
    ),
    Case(
        "integer_remainders",
        lambda o, g, *xs: [g.fmod(xs), g.remainder(xs)],
        lambda a, b: [np.fmod(a, b), a % b],
        BITS,
    ),
    Case(
        "ties",
        lambda o, g, x: [g.round([x]), g.nearbyint([x])],
        lambda x: [np.trunc(x + np.sign(x) / 2), np.rint(x)],
        [HALVES],
        differentiable=False,
    ),
    Case(
        "bits",
        lambda o, g, *xs: [
            g.bitwiseand(xs),
            g.bitwiseor(xs),
            g.bitwisexor(xs),
            g.bitwisexnor(xs),
            g.bitwisenot(xs[:1]),
        ],
        lambda a, b: [a & b, a | b, a ^ b, ~(a ^ b), ~a],
        BITS,
    ),
    Case(
        "incrementmod",
        lambda o, g, x: g.incrementmod([x], 3, 5),
        lambda x: (x + 3) % 5,
        [uint32(0, 2, 4)],
    ),
    Case("lstm", lambda o, g, *xs: g.lstm(xs), lstm, RECURRENT),
    Case(
        "lstm_last_only",
        lambda o, g, *xs: g.lstm(xs, outputFullSequence=0)[0],
        lambda x, w: lstm(x, w, np.zeros((4, 3)), np.zeros((2, 2, 3)))[0][-1],
        RECURRENT[:2],
    ),
    Case(
        "multiconv",
        lambda o, g, x, w, b: g.multiconv(
            [[x, w], [x, w, b]], dilations=[[2], []], pads=[[0, 0], [1, 1]], strides=[[1], [2]]
        ),
        lambda x, w, b: [convolve(x, w, 2), convolve(x, w, 1, 1, 2) + b[:, None]],
        [CUBE, normal(2, 3, 2), normal(2)],
    ),
    Case(
        "multiconv_dilates_its_input",
        lambda o, g, *xs: g.multiconv([xs], inDilations=[[2]]),
        lambda x, w: [convolve(edited(np.zeros((2, 3, 7)), np.s_[..., ::2], x), w)],
        [CUBE, normal(2, 3, 2)],
    ),
    *(
        Case(
            f"scatterreduce_{kind.name}",
            lambda o, g, *xs, kind=kind: g.scatterreduce(xs, 4, 0, kind),
            lambda x, i, f=combine, e=empty: scatter_rows(x, i, f, e),
            ROWS,
        )
        for kind, combine, empty in [
            (ScatterReduction.Sum, np.sum, 0),
            (ScatterReduction.Max, np.max, 0),
            (ScatterReduction.Min, np.min, 0),
            (ScatterReduction.Mul, np.prod, 1),
        ]
    ),
    Case(
        "scatterreduce_onto",
        lambda o, g, *xs: g.scatterreduce(xs, 3, reduction=ScatterReduction.NoReduction),
        lambda x, i, base: edited(base, np.s_[:, i], x),
        [normal(2, 2), int32(2, 0), X],
    ),
    Case(
        "groupedscatterreduce",
        lambda o, g, *xs: g.groupedscatterreduce(xs, 4, 1, group_size=2),
        lambda x, i: np.array([scatter_rows(*pair, np.sum, 0) for pair in zip(x, i, strict=True)]),
        [normal(2, 3, 3), LABELS],
    ),
    Case(
        "groupedgather",
        lambda o, g, *xs: g.groupedgather(xs, 2, 2),
        lambda x, i: np.array([x[0][:, i[0]], x[1][:, i[1]]]),
        [CUBE, LABELS],
    ),
    Case(
        "reducemedian",
        lambda o, g, x: g.reducemedian([x], [2, 0], 0),
        lambda x: [
            np.sort(rows := x.swapaxes(0, 1).reshape(3, 8))[:, 3],
            np.argsort(rows)[:, 3].astype(np.int32),
        ],
        [CUBE],
    ),
    Case(
        "sort",
        lambda o, g, x: g.sort([x], 0, 1),
        lambda x: [-np.sort(-x, 0), np.argsort(-x, 0).astype(np.int32)],
        [X],
    ),
    Case(
        "bucketize",
        lambda o, g, *xs: [g.bucketize(xs), g.bucketize(xs, 1)],
        lambda x, b: [np.searchsorted(b, x, side).astype(np.int32) for side in ("left", "right")],
        [HALVES, np.float32([-0.5, 0.45, 2.5])],
        differentiable=False,
    ),
    Case(
        "sequenceslice",
        lambda o, g, *xs: [g.sequenceslice(xs), g.sequenceslice(xs, 1)],
        lambda s, d, *_: [edited(base, [3, 4, 0], s[[0, 1, 3]]) for base in (d, 0 * d)],
        [normal(4, 2), normal(5, 2), uint32(2, 1, 0), uint32(0, 3, 9), uint32(3, 0, 1)],
    ),
]

CASES = ONNX_CASES + GRAPHCORE_CASES
