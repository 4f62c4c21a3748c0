"""A node that is wrong gets an error that names it and says why, and never a crash."""

import numpy as np
import pytest
from onnx import TensorProto

import tensmith
from operator_cases import INT64_MAX, Case, floats

IMAGE = (1, 4, 5, 5)

INVALID = [
    (Case("axis", "Softmax", (2, 3, 4), axis=3), r"axis is 3, .* 3 axes; .* between -3 and 2"),
    (Case("integers", "Softmax", [1, 2]), r"int64\[2\], but .* floating-point"),
    (Case("shapes", "Add", (2, 3), (4,)), r"\[2, 3\] and \[4\] do not broadcast"),
    (Case("types", "Sum", (2,), np.float16([1, 2])), "must have the type of input 0, float32"),
    (Case("integers", "And", [1], [2]), "must be of type bool"),
    (Case("choice", "Gelu", (2,), approximate="fast"), '"fast", but it must be one of none, tanh'),
    (Case("list", "Clip", (2,), floats(0, 1)), "must be a scalar"),
    (Case("twice", "ReduceSum", (2, 3), [1, -1]), "names axis 1 twice"),
    (Case("empty", "ArgMax", (0, 3)), "axis 0 has no elements"),
    (
        Case("count", "Reshape", (2, 3), [4, -1]),
        r"6 elements, so it cannot take the shape \[4, -1\]",
    ),
    (Case("two_unknown", "Reshape", (2, 3), [-1, -1]), "cannot take the shape"),
    (Case("wraps_to_zero", "Reshape", (0,), [2**32, 2**32]), "cannot take the shape"),
    (Case("short", "Transpose", (2, 3), perm=[0]), "perm lists 1 axes"),
    (Case("step", "Slice", (5,), [0], [3], [0], [0]), "the step on axis 0 is 0"),
    (Case("wraps", "Split", (5,), [INT64_MAX, INT64_MAX, 7], outputs=3), "add up to 5"),
    (Case("nothing", "Pad", (0,), [1, 1], mode="edge"), "no elements to pad with"),
    (Case("delta", "Range", 0, 5, 0), "delta must not be 0"),
    (
        Case("longer", "GatherElements", (2, 3), np.zeros((3, 3), np.int64), axis=1),
        "longer on axis 0",
    ),
    (Case("updates", "ScatterND", (4, 3), [[1]], (3, 1)), r"its shape must be \[1, 3\]"),
    (Case("inner", "MatMul", (2, 3), (4, 5)), r"float32\[2, 3\] cannot be multiplied by"),
    (Case("extents", "Einsum", (2, 3), (4, 5), equation="ij,jk"), "differ in extent"),
    (Case("unknown", "Einsum", (2, 3), equation="ij->k"), "must occur in the inputs"),
    (Case("terms", "Einsum", (2, 3), equation="ij,jk"), "a term for each input"),
    (Case("channels", "Conv", IMAGE, (2, 3, 3, 3)), "with 4 channels and group 1"),
    (Case("bias", "Conv", IMAGE, (2, 4, 3, 3), (1,)), r"its shape must be \[2\]"),
    (Case("stride", "MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), r"strides is \[0, 1\]"),
    (
        Case("groups", "GroupNormalization", IMAGE, (4,), (4,), num_groups=3),
        "multiple of num_groups",
    ),
    (
        Case("heads", "Attention", (1, 2, 6), (1, 2, 6), (1, 2, 6), opset=23),
        "q_num_heads must be given",
    ),
    (Case("neither", "Resize", IMAGE), "exactly one of scales and sizes"),
    (Case("nan", "Resize", (4,), None, floats(np.nan)), "must be above 0"),
]

UNSUPPORTED = [
    (Case("complex", "Cast", (2,), to=TensorProto.COMPLEX64), "complex64"),
    (Case("rank", "Unsqueeze", (2,), list(range(16))), "more than 16 axes"),
    (Case("rank", "Conv", (1, 1, 2, 2, 2, 2), (1, 1, 1, 1, 1, 1)), "4 spatial axes"),
]

BAD_INDICES = [
    Case("above", "Gather", (5, 3), [0, 5]),
    Case("below", "Gather", (5, 3), [-6]),
    Case("spills_into_next_row", "GatherElements", (2, 3), [[3], [0]], axis=1),
    Case("spills_into_next_row", "GatherND", (2, 3), [[0, 3]]),
    Case("above", "ScatterND", (2, 3), [[2]], (1, 3)),
    Case("overflows", "TensorScatter", (2, 4, 3), (2, 2, 3), [3, 0], opset=24),
    Case("negative", "SoftmaxCrossEntropyLoss", (2, 3), [0, -1]),
    Case("too_long", "ReverseSequence", (3, 2), [4, 1]),
]

# Shapes and indices count as the model's fault when they are stored, and the input's when fed.
REFUSALS = [
    *((case, message, (tensmith.ModelError, tensmith.InputError)) for case, message in INVALID),
    *((case, message, tensmith.UnsupportedError) for case, message in UNSUPPORTED),
    *((case, "index", (tensmith.ModelError, tensmith.InputError)) for case in BAD_INDICES),
]


@pytest.mark.parametrize(
    ("case", "message", "error"), REFUSALS, ids=[row[0].id for row in REFUSALS]
)
def test_node_is_refused(case, message, error):
    case.check_refused(message, error)
