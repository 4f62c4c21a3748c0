"""Operators that reshape, cut, pad, index or generate tensors."""

import numpy as np
from onnx import TensorProto, numpy_helper

from operator_cases import (
    DTYPES,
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
    full_range,
)

RESHAPING = [
    *(
        Case(
            f"{start}_{end}", "Shape", (2, 3, 0, 5), start=start, end=end, reference=by_onnxruntime
        )
        for start, end in [(0, 9), (-3, -1), (3, 1), (-9, 2)]
    ),
    Case("scalar", "Shape", ()),
    Case("whole", "Size", (2, 3, 5)),
    Case("copied_and_inferred", "Reshape", (2, 3, 10), [0, -1, 5]),
    Case("to_scalar", "Reshape", (1, 1), []),
    Case("allow_zero", "Reshape", (0, 3), [3, 0], allowzero=1),
    Case("inferred_zero", "Reshape", (0, 3), [-1, 3]),
    *(
        Case(f"axis_{axis}", "Flatten", (2, 3, 5), axis=axis, reference=by_onnxruntime)
        for axis in (0, 1, 3, -1, -3)
    ),
    Case("empty", "Flatten", (0, 3, 5), reference=by_onnxruntime),
    Case("all", "Squeeze", (1, 3, 1)),
    Case("none", "Squeeze", (1, 3, 1), []),
    Case("some", "Squeeze", (1, 3, 1), [-1]),
    Case("attribute", "Squeeze", (1, 3, 1), axes=[0], opset=11),
    Case("unsorted", "Unsqueeze", (3, 5), [-1, 0, 2]),
    Case("attribute", "Unsqueeze", (), axes=[0], opset=11),
    Case("reversed", "Transpose", (2, 3, 5)),
    *(
        Case("typed", "Transpose", full_range((3, 19, 2, 35), dtype), perm=[2, 0, 3, 1])
        for dtype in DTYPES
    ),
    Case("both_ways", "Expand", (3, 1), [2, 1, 5]),
    Case("shorter", "Expand", (2, 3), [1]),
    Case("to_empty", "Expand", (1, 3), [0, 1]),
    Case("each_axis", "Tile", (2, 3, 5), [2, 1, 3]),
    Case("never", "Tile", (2, 3), [0, 2]),
    *(Case(mode, "DepthToSpace", (2, 18, 2, 5), blocksize=3, mode=mode) for mode in ["DCR", "CRD"]),
    *(
        Case(mode, "SpaceToDepth", (2, 2, 6, 9), blocksize=3, mode=mode, opset=28)
        for mode in ["DCR", "CRD"]
    ),
]

RUNS = [
    (2, 9, 3),
    (-4, INT64_MAX, 1),
    (9, 2, -1),
    (10, 0, -4),
    (-1, INT64_MIN, -1),
    (2, 8, -1),
    (8, 2, 1),
    (INT64_MAX, -99, -2),
    (1, 9, INT64_MAX),
    (9, 1, INT64_MIN),
    (11, 12, 1),
]


def padded(mode):
    """NumPy's padding, which unlike onnx's evaluator reflects more than once."""
    return by_formula(lambda x, pads: np.pad(x, pads.reshape(2, -1).T, mode))


SLICING = [
    *(
        Case(
            f"{start}_{end}_{step}",
            "Slice",
            (3, 11),
            [start],
            [end],
            [-1],
            [step],
            reference=by_formula(lambda x, *_, run=slice(start, end, step): x[:, run]),
        )
        for start, end, step in RUNS
    ),
    Case("start_clamped_backwards", "Slice", (5,), [-9], [-9], [0], [-1], reference=by_onnxruntime),
    Case("default_axes", "Slice", (4, 5, 6), np.int32([1, 2]), np.int32([3, 9])),
    Case("attributes", "Slice", (4, 5), starts=[1], ends=[-1], axes=[1], opset=9),
    Case("empty", "Slice", (0, 5), [-1], [INT64_MIN], [0], [-1]),
    Case("sizes", "Split", (3, 7), [2, 0, 5], axis=1, outputs=3),
    Case("uneven", "Split", (7, 2), num_outputs=3, outputs=3),
    Case("equal", "Split", (6, 2), outputs=2, opset=13),
    Case("attribute", "Split", (6, 2), split=[1, 5], outputs=2, opset=11),
    Case("many", "Split", (70,), [1] * 70, outputs=70),
    *(
        Case("typed", "Concat", *(full_range((3, n, 2), dtype) for n in (5, 0, 18)), axis=-2)
        for dtype in DTYPES
    ),
    Case("one", "Concat", (3, 2), axis=0),
    *(
        Case(f"{mode}_{pads}", "Pad", (4, 1, 3), pads, mode=mode, reference=padded(mode))
        for mode in ["constant", "edge", "reflect", "wrap"]
        for pads in [[1, 0, 2, 3, 0, 1], [0, 2, 7, 0, 1, 8]]
    ),
    *(
        Case(f"{mode}_crop", "Pad", (5, 6), [-1, 2, 1, -2], mode=mode, reference=by_onnxruntime)
        for mode in ["constant", "edge", "reflect"]
    ),
    *(Case("typed", "Pad", full_range((3, 5), dtype), [2, 1], dtype(1), [-1]) for dtype in DTYPES),
    Case("attributes", "Pad", (3, 5), pads=[1, 0, 0, 2], value=1.5, opset=10),
    Case("empty", "Pad", (0, 2), [1, 0, 1, 1]),
    Case("odd_both_ways", "CenterCropPad", (8, 2, 4), [7, 5], axes=[-1, 0]),
]

PATTERNS = [
    Case("default", "ConstantOfShape", [2, 3]),
    Case("scalar", "ConstantOfShape", [], value=numpy_helper.from_array(np.int64([INT64_MAX]))),
    Case("empty", "ConstantOfShape", [0, 3], value=numpy_helper.from_array(np.bool_([True]))),
    *(
        Case(f"{np.dtype(dtype).name}_{bounds}", "Range", *map(dtype, bounds), opset=27)
        for dtype in [*FLOATS, np.int16, np.int32, np.int64]
        for bounds in [(1, 200, 2), (10, -3, -4), (5, 1, 1)]
    ),
    Case("fraction", "Range", *floats(0, 1, 0.1)),
    Case(
        "wider_than_int64",
        "Range",
        INT64_MIN,
        INT64_MAX,
        2**62,
        reference=by_formula(lambda *bounds: np.array(range(*bounds), np.int64)),
    ),
    *(Case(f"k_{k}", "EyeLike", (3, 5), k=k, dtype=TensorProto.INT32) for k in (-1, 0, 2, 9)),
    *(
        Case(f"upper_{upper}_{k}", "Trilu", (2, 9, 11), k, upper=upper)
        for upper in (0, 1)
        for k in (None, -2, 3, 99)
    ),
    Case("infinite", "Trilu", np.full((3, 3), -np.inf, np.float32), 1),
    Case("mask", "Trilu", Random((3, 3), np.bool_), upper=0),
    *(
        Case(
            f"axis_{axis}",
            "OneHot",
            Random((3, 7), np.int64, -7, 7),
            5,
            floats(-1, 2),
            axis=axis,
            reference=by_onnxruntime,
        )
        for axis in (0, 1, -1)
    ),
    Case(
        "float_indices",
        "OneHot",
        floats(0, 2.5),
        np.float32(3),
        floats(0, 7),
        reference=by_onnxruntime,
    ),
    *(
        Case(f"periodic_{periodic}", name, 13, periodic=periodic)
        for name in ["HannWindow", "HammingWindow", "BlackmanWindow"]
        for periodic in (0, 1)
    ),
]


def indices(shape, extent, dtype=np.int64):
    return Random(shape, dtype, -extent, extent)


REDUCTIONS = ["add", "mul", "max", "min", "mean"]

INDEXING = [
    *(
        Case(
            f"axis_{axis}_{shape}",
            "Gather",
            (5, 6, 19),
            indices(shape, 5),
            axis=axis,
            reference=by_onnxruntime,
        )
        for axis in (0, 1, -1)
        for shape in [(), (9,), (2, 3), (0,)]
    ),
    *(
        Case("typed", "Gather", full_range((50, 7), dtype), indices((9,), 50, np.int32))
        for dtype in DTYPES
    ),
    *(
        Case(
            f"axis_{axis}_smaller",
            "GatherElements",
            (4, 5, 6),
            indices((3, 4, 2), 4),
            axis=axis,
            reference=by_onnxruntime,
        )
        for axis in (0, 1, -1)
    ),
    *(
        Case(
            f"batch_{batch}_{shape}",
            "GatherND",
            (3, 4, 5, 6),
            indices(shape, 3),
            batch_dims=batch,
            reference=by_onnxruntime,
        )
        for batch, shape in [(0, (2,)), (0, (7, 4)), (1, (3, 2, 2)), (2, (3, 4, 1)), (0, (0, 2))]
    ),
    Case("replace", "ScatterElements", (3, 5), [[1, -1], [0, 2]], (2, 2), axis=1),
    Case("old_name", "Scatter", (3, 5), [[1, 2]], (1, 2), opset=9, reference=by_onnxruntime),
    *(
        Case(
            reduction,
            "ScatterElements",
            (3, 4),
            indices((2, 7), 4),
            (2, 7),
            axis=1,
            reduction=reduction,
            opset=29,
        )
        for reduction in REDUCTIONS
    ),
    *(
        Case(
            reduction,
            "ScatterND",
            (3, 2, 5),
            indices((3, 3, 2), 2),
            (3, 3, 5),
            reduction=reduction,
            opset=29,
        )
        for reduction in REDUCTIONS
    ),
    *(
        Case(
            "typed_mean",
            "ScatterND",
            full_range((3, 5), dtype),
            indices((9, 1), 3),
            full_range((9, 5), dtype),
            reduction="mean",
            opset=29,
        )
        for dtype in NUMBERS
    ),
    *(
        Case(
            "typed", "ScatterND", full_range((4, 9), dtype), [[3], [-4]], full_range((2, 9), dtype)
        )
        for dtype in DTYPES
    ),
    Case("no_updates", "ScatterND", (4, 9), indices((0, 1), 4), (0, 9)),
    *(
        Case(mode, "TensorScatter", (2, 3, 5, 4), (2, 3, 2, 4), starts, mode=mode, opset=24)
        for mode, starts in [("linear", [3, 0]), ("circular", [4, 11])]
    ),
    Case("prefill", "TensorScatter", (2, 5, 4), (2, 2, 4), opset=24),
    Case("time_first", "ReverseSequence", (5, 3, 2), [5, 1, 3], reference=by_onnxruntime),
    Case("batch_first", "ReverseSequence", (3, 5), [2, 5, 4], time_axis=1, batch_axis=0),
    *(Case("typed", "NonZero", Random((3, 5, 7), dtype, -1, 2)) for dtype in DTYPES),
    Case("special", "NonZero", floats(0, -0.0, np.nan, 1e-40)),
    Case("none", "NonZero", np.zeros((3, 5), np.float32)),
    Case("empty", "NonZero", (0, 5)),
    Case("axis", "Compress", (3, 9), Random((7,), np.bool_), axis=-1),
    Case("flat", "Compress", (3, 9), Random((27,), np.bool_)),
]


@each(RESHAPING + SLICING + PATTERNS + INDEXING)
def test_operator_matches_reference(case):
    case.check()
