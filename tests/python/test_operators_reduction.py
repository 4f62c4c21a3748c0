"""Reductions, running totals, softmax, normalisations and losses."""

import numpy as np

from operator_cases import (
    FLOATS,
    INT64_MAX,
    INT64_MIN,
    NUMBERS,
    Case,
    Random,
    by_formula,
    by_onnxruntime,
    each,
    floats,
)

KINDS = ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
WIDE = [*FLOATS, np.int32, np.int64, np.uint32, np.uint64]


def positive(*shape, dtype=np.float32):
    return Random(shape, dtype, 0.5, 1.5)


REDUCTIONS = [
    *(
        Case(f"axes_{axes}_keep_{keep}", f"Reduce{kind}", positive(3, 5, 19), axes, keepdims=keep)
        for kind in KINDS
        for axes, keep in [([-1], 1), ([2, 0], 0), ([1], 0), ([], 1), (None, 0)]
    ),
    *(Case("attribute", f"Reduce{kind}", positive(3, 5, 2), axes=[-2], opset=11) for kind in KINDS),
    *(Case("no_axes", f"Reduce{kind}", (3, 5), [], noop_with_empty_axes=1) for kind in KINDS),
    *(Case("scalar", f"Reduce{kind}", positive(), reference=by_onnxruntime) for kind in KINDS),
    *(Case("over_nothing", f"Reduce{kind}", (2, 0, 3), [1]) for kind in KINDS if kind != "Mean"),
    *(
        Case("empty_batch", f"Reduce{kind}", (0, 3), [1], reference=by_onnxruntime)
        for kind in KINDS
    ),
    *(
        Case("typed", f"Reduce{kind}", Random((4, 7), dtype), [1])
        for kind in ["Sum", "Prod", "Max", "Min", "Mean", "L1"]
        for dtype in WIDE
    ),
    Case("typed", "ReduceSumSquare", Random((4, 7), np.int32), [1], reference=by_onnxruntime),
    *(
        Case("typed", f"Reduce{kind}", Random((9, 2), dtype), [1])
        for kind in ["Max", "Min"]
        for dtype in [np.bool_, np.int8, np.uint8]
    ),
    *(Case("nan", f"Reduce{kind}", floats(1, np.nan, 2)) for kind in ["Max", "Min"]),
    Case("long", "ReduceMean", positive(20000, dtype=np.float16)),
    Case(
        "sum_overflows",
        "ReduceMean",
        np.full(4, 2**30, np.int32),
        reference=by_formula(lambda x: x[:1]),
    ),
    Case(
        "extremes",
        "ReduceLogSumExp",
        np.stack(
            [floats(1e4, 1e4), floats(-np.inf, -np.inf), floats(np.inf, 0), floats(np.nan, 0)]
        ),
        [1],
        keepdims=0,
        reference=by_formula(lambda x, _: np.logaddexp.reduce(x, axis=1)),
    ),
    *(
        Case(
            f"axis_{axis}_last_{last}",
            name,
            Random((5, 9, 18), np.int32),
            axis=axis,
            select_last_index=last,
            keepdims=last,
        )
        for name in ["ArgMax", "ArgMin"]
        for axis in (0, 1, -1)
        for last in (0, 1)
    ),
    *(Case("typed", "ArgMax", Random((5, 33), dtype), axis=1) for dtype in NUMBERS),
    *(Case("nan", name, floats(1, np.nan, 2, np.nan)) for name in ["ArgMax", "ArgMin"]),
    Case("all_lowest", "ArgMax", floats(-np.inf, -np.inf)),
    Case("beyond_float64", "ArgMax", [INT64_MIN, INT64_MAX - 1, INT64_MAX]),
    *(
        Case(
            f"axis_{axis}_{exclusive}_{reverse}",
            name,
            positive(4, 7, 3),
            axis,
            exclusive=exclusive,
            reverse=reverse,
            opset=26,
        )
        for name in ["CumSum", "CumProd"]
        for axis in (0, -1)
        for exclusive in (0, 1)
        for reverse in (0, 1)
    ),
    *(Case("typed", "CumSum", Random((3, 21), dtype), np.int32(1)) for dtype in WIDE),
    Case("empty", "CumSum", (2, 0), 1, exclusive=1, reference=by_formula(lambda x, _: x)),
    Case(
        "rising",
        "LogCumSumExp",
        floats(-np.inf, -np.inf, -1e3, 0, 1, 1e3, 2, np.inf, np.inf, np.nan, 0),
        opset=29,
        reference=by_formula(np.logaddexp.accumulate),
    ),
]

SOFTMAXES = [
    case
    for name in ["Softmax", "LogSoftmax", "Hardmax"]
    for case in [
        *(Case(f"axis_{axis}", name, (2, 17, 3), axis=axis) for axis in (0, 1, -1)),
        *(Case(f"width_{width}", name, (3, width)) for width in (1, 7, 8, 9, 33, 1025)),
        *(Case("typed", name, Random((3, 19), dtype)) for dtype in FLOATS),
        Case("merged_axes", name, (2, 5, 3), opset=11, reference=by_onnxruntime),
        Case("large_logits", name, Random((4, 33), low=1e4, high=1e4 + 9)),
        Case("tied", name, floats(2, 1, 2)),
        Case("masked", name, floats(-np.inf, 1, -np.inf, 2), reference=by_onnxruntime),
        Case("empty_batch", name, (0, 5), reference=by_onnxruntime),
    ]
]


def standardize(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5))


def group_normalize(x, scale, bias):
    return (standardize(x.reshape(2, 3, -1)) * scale[:, None] + bias[:, None]).reshape(x.shape)


def channels(count, dtype=np.float32):
    return [Random((count,), dtype) for _ in range(3)] + [positive(count, dtype=dtype)]


NORMALIZATIONS = [
    *(
        Case(
            "typed",
            "LayerNormalization",
            *(Random(shape, dtype) for shape in [(3, 37), (37,), (37,)]),
            reference=by_formula(lambda x, scale, bias: standardize(x) * scale + bias),
        )
        for dtype in FLOATS
    ),
    Case("statistics", "LayerNormalization", (2, 3, 5), (3, 5), (3, 5), axis=1, outputs=3),
    Case("no_bias", "LayerNormalization", (2, 3, 5), (5,), epsilon=0.1),
    Case("empty_batch", "LayerNormalization", (0, 5), (5,)),
    Case(
        "large_mean",
        "LayerNormalization",
        floats(8191, 8192, 8193, 8196),
        floats(1, 1, 1, 1),
        reference=by_formula(lambda x, _: standardize(x)),
    ),
    Case(
        "squares_overflow",
        "LayerNormalization",
        Random((3, 16), np.float16, -6e4, 6e4),
        Random((16,), np.float16),
    ),
    *(
        Case(
            "typed",
            "RMSNormalization",
            Random((3, 2, 9), dtype),
            Random((2, 9), dtype),
            axis=1,
            opset=23,
        )
        for dtype in FLOATS[:3]  # onnx narrows float64 to float32 inside.
    ),
    *(
        Case("typed", "BatchNormalization", Random((2, 5, 3, 7), dtype), *channels(5, dtype))
        for dtype in FLOATS
    ),
    Case("matrix", "BatchNormalization", (4, 5), *channels(5), opset=9, reference=by_onnxruntime),
    Case(
        "per_element",
        "BatchNormalization",
        (2, 3, 4),
        (3, 4),
        (3, 4),
        (3, 4),
        positive(3, 4),
        spatial=0,
        opset=7,
        reference=by_onnxruntime,
    ),
    Case("training", "BatchNormalization", (4, 5, 3), *channels(5), training_mode=1, outputs=3),
    *(
        Case(f"rank_{len(shape)}", "InstanceNormalization", shape, (3,), (3,))
        for shape in [(2, 3, 11), (1, 3, 5, 7), (1, 3, 2, 3, 4)]
    ),
    Case(
        "per_channel",
        "GroupNormalization",
        (2, 6, 5, 3),
        (6,),
        (6,),
        num_groups=3,
        reference=by_onnxruntime,
    ),
    Case(
        "per_group",
        "GroupNormalization",
        (2, 6, 5),
        (3,),
        (3,),
        num_groups=3,
        opset=18,
        reference=by_formula(group_normalize),
    ),
    Case("defaults", "MeanVarianceNormalization", (2, 3, 4, 5)),
    Case("axes", "MeanVarianceNormalization", (2, 3, 9), axes=[-1], epsilon=0.5, opset=29),
    *(
        Case(f"p_{p}", "LpNormalization", (3, 7, 2), p=p, axis=1, reference=by_onnxruntime)
        for p in (1, 2)
    ),
    Case("zeros", "LpNormalization", floats(0, 0), reference=by_onnxruntime),
    Case(
        "more_channels_than_images",
        "LRN",
        (2, 7, 3, 2),
        size=5,
        alpha=0.5,
        reference=by_onnxruntime,
    ),
]

LOSSES = [
    Case(
        f"{reduction}_{label}",
        name,
        (5, 4, 3),
        Random((5, 3), np.int64, low, 4),
        weights,
        reduction=reduction,
        **attributes,
    )
    for name in ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]
    for reduction in ["none", "sum", "mean"]
    for label, weights, low, attributes in [
        ("plain", None, 0, {}),
        ("weighted", positive(4), 0, {"ignore_index": 2}),
        ("padded", None, -1, {"ignore_index": -1}),
    ]
]


@each(REDUCTIONS + SOFTMAXES + NORMALIZATIONS + LOSSES)
def test_operator_matches_reference(case):
    case.check()
