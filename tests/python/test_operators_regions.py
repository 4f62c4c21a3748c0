"""Operators that sample an image where another input says: RoiAlign, MaxRoiPool and DeformConv."""

import numpy as np
import pytest

import tensmith
from operator_cases import Case, Random, by_onnx, by_onnxruntime, each, floats, small

IMAGE = small(3, 19, 23, 17)

# Inside, over each edge, wholly outside, a point, and back to front.
BOXES = floats(
    [2.3, 1.1, 29.6, 40.2],
    [-7, -3.4, 9, 5],
    [20, 30, 50.5, 61],
    [80, 80, 99, 90],
    [5, 5, 5, 5],
    [0, 0, 33, 45],
    [9, 8, 4, 3],
)
IMAGES = [2, 0, 1, 1, 0, 2, 1]


def align(name, boxes=BOXES[:-1], images=IMAGES[:-1], **keywords):
    keywords = {
        "opset": 16,
        "output_height": 3,
        "output_width": 5,
        "spatial_scale": 0.5,
        **keywords,
    }
    return Case(name, "RoiAlign", IMAGE, boxes, images, reference=by_onnxruntime, **keywords)


def deformable(name, channels, kernel, result, group=1, offset_group=1, **keywords):
    taps = offset_group * int(np.prod(kernel))
    inputs = [
        small(2, channels, 7, 6),
        small(6, channels // group, *kernel),
        (2, 2 * taps, *result),
        small(6),
        Random((2, taps, *result), low=0, high=1),
    ]
    keywords |= {"group": group, "offset_group": offset_group}
    return Case(name, "DeformConv", *inputs, reference=by_onnxruntime, **keywords)


CASES = [
    *(
        align(f"{mode}_{ratio}_{opset}", mode=mode, sampling_ratio=ratio, opset=opset)
        for mode, ratio in [("avg", 0), ("avg", 2), ("max", 0), ("max", 1)]
        for opset in (10, 16)
    ),
    align("back_to_front", BOXES, IMAGES, coordinate_transformation_mode="output_half_pixel"),
    align("no_regions", BOXES[:0], []),
    *(
        Case(
            f"{shape}",
            "MaxRoiPool",
            IMAGE,
            np.c_[np.float32(IMAGES), BOXES],
            pooled_shape=shape,
            spatial_scale=0.5,
            opset=21,
            reference=by_onnxruntime,
        )
        for shape in ([3, 5], [1, 1])
    ),
    deformable("plain", 3, (3, 2), (5, 5)),
    deformable(
        "groups", 12, (2, 3), (4, 3), 3, 2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1]
    ),
    Case("bare", "DeformConv", (1, 2, 5, 4), small(3, 2, 2, 2), (1, 8, 4, 3), reference=by_onnx),
]


@each(CASES)
def test_operator_matches_reference(case):
    case.check()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (align("image", BOXES[:1], [3]), "index 3 is out of range"),
        (align("vast", floats([0, 0, 1e20, 1e20]), [0]), "out of range"),
        (align("count", BOXES, [0]), "batch_indices"),
        (deformable("offsets", 3, (3, 2), (5, 4)), "offset is"),
    ],
)
def test_bad_node_is_refused(case, message):
    case.check_refused(message, tensmith.Error)
