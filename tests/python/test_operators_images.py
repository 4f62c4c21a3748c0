"""Convolutions, pools, resizing and sampling."""

import numpy as np

from operator_cases import (
    FLOATS,
    Case,
    Random,
    by_formula,
    by_onnx,
    by_onnxruntime,
    each,
    floats,
    full_range,
    small,
)

WINDOWS = {
    "plain": {},
    "uneven_pads": {"pads": [2, 0, 1, 1], "strides": [2, 3]},
    "dilated": {"pads": [1, 1, 1, 1], "dilations": [2, 3]},
    "valid": {"auto_pad": "VALID", "strides": [2, 2]},
    "same_upper": {"auto_pad": "SAME_UPPER", "strides": [2, 1]},
    "same_lower": {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
}

CONVOLUTIONS = [
    *(
        Case(
            name,
            "Conv",
            small(2, 3, 8, 9),
            small(19, 3, 3, 2),
            (19,),
            reference=by_onnxruntime,
            **window,
        )
        for name, window in WINDOWS.items()
    ),
    *(
        Case(
            name,
            "ConvTranspose",
            small(2, 3, 4, 5),
            small(3, 7, 3, 2),
            (7,),
            reference=by_onnxruntime,
            **window,
        )
        for name, window in WINDOWS.items()
    ),
    *(
        Case(
            f"groups_{groups}_{features}",
            "Conv",
            small(1, 18, 5, 7),
            small(features, 18 // groups, 3, 3),
            group=groups,
            pads=[1, 1, 1, 1],
            reference=by_onnxruntime,
        )
        for groups, features in [(3, 15), (18, 18), (18, 36)]
    ),
    *(
        Case(
            "typed",
            name,
            small(1, 4, 5, 6, dtype=dtype),
            small(4, 4, 3, 3, dtype=dtype),
            small(4, dtype=dtype),
        )
        for name in ["Conv", "ConvTranspose"]
        for dtype in FLOATS
    ),
    *(
        Case(
            f"rank_{len(shape)}",
            name,
            small(*shape),
            small(3, 3, *kernel),
            strides=[2] * len(kernel),
            reference=by_onnxruntime,
        )
        for name in ["Conv", "ConvTranspose"]
        for shape, kernel in [((2, 3, 11), (4,)), ((1, 3, 4, 5, 6), (2, 3, 1))]
    ),
    Case("pointwise", "Conv", small(2, 17, 3, 5), small(9, 17, 1, 1)),
    Case(
        "padding_beyond_kernel",
        "Conv",
        small(1, 2, 3, 3),
        small(2, 2, 1, 1),
        (2,),
        pads=[2, 0, 0, 3],
    ),
    Case(
        "same_with_long_stride",
        "Conv",
        small(1, 2, 8),
        small(2, 2, 1),
        strides=[4],
        auto_pad="SAME_UPPER",
    ),
    Case("empty_batch", "Conv", (0, 2, 5, 5), (3, 2, 3, 3), reference=by_onnxruntime),
    *(
        Case(
            name,
            "ConvTranspose",
            small(1, 6, 3, 4),
            small(6, 2, 3, 3),
            strides=[2, 3],
            reference=by_onnxruntime,
            **attributes,
        )
        for name, attributes in {
            "groups": {"group": 3},
            "depthwise": {"group": 6},
            "output_padding": {"output_padding": [1, 2], "pads": [1, 1, 1, 1]},
            "pads_beyond_kernel": {"pads": [3, 4, 0, 1]},
            "smaller_output": {"output_shape": [6, 9]},
            "larger_output": {"output_shape": [8, 13]},
        }.items()
    ),
    Case(
        "state",
        "CausalConvWithState",
        (2, 3, 2),
        (3, 1, 3),
        (3,),
        (2, 3, 4),
        dilation=2,
        activation="silu",
        outputs=2,
        opset=29,
    ),
    Case("no_state", "CausalConvWithState", (2, 3, 9), (3, 1, 4), outputs=2, opset=27),
]

POOL_WINDOWS = {
    **WINDOWS,
    "overhang": {"ceil_mode": 1, "strides": [2, 2], "pads": [1, 0, 1, 0]},
    "last_window_in_padding": {"ceil_mode": 1, "strides": [3, 5], "pads": [1, 1, 2, 1]},
}


def pool(name, operator, x, **keywords):
    return Case(
        name, operator, x, **{"kernel_shape": [3, 2], "reference": by_onnxruntime, **keywords}
    )


NEGATIVE = Random((2, 19, 8, 9), low=-3, high=-1)  # Padding that took part would win.

POOLS = [
    *(pool(name, "MaxPool", NEGATIVE, **window) for name, window in POOL_WINDOWS.items()),
    *(
        pool(
            f"indices_{name}_{order}",
            "MaxPool",
            full_range((2, 3, 8, 9), np.int8),
            outputs=2,
            storage_order=order,
            **window,
        )
        for name, window in POOL_WINDOWS.items()
        for order in (0, 1)
    ),
    pool(
        "indices_of_ties",
        "MaxPool",
        np.zeros((1, 2, 4, 5), np.float32),
        outputs=2,
        pads=[1, 1, 1, 1],
    ),
    *(
        pool(f"{name}_{counted}", "AveragePool", NEGATIVE, count_include_pad=counted, **window)
        for name, window in POOL_WINDOWS.items()
        for counted in (0, 1)
    ),
    *(pool(f"p_{p}", "LpPool", (1, 3, 7, 6), p=p, pads=[1, 0, 1, 1]) for p in (1, 2, 3)),
    *(
        pool("typed", name, Random((1, 3, 5, 6), dtype), reference=by_onnx)
        for name in ["MaxPool", "AveragePool"]
        for dtype in FLOATS
    ),
    pool("bytes", "MaxPool", full_range((1, 3, 5, 6), np.uint8), pads=[1, 1, 1, 1]),
    *(
        pool(f"rank_{len(shape)}", name, shape, kernel_shape=kernel, pads=[1] * 2 * len(kernel))
        for name in ["MaxPool", "AveragePool"]
        for shape, kernel in [((2, 3, 11), [4]), ((1, 3, 4, 5, 6), [2, 3, 2])]
    ),
    *(
        Case(f"rank_{len(shape)}", name, shape, opset=18, reference=by_onnxruntime)
        for name in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]
        for shape in [(2, 3, 11), (2, 19, 7, 7), (1, 3, 2, 3, 4)]
    ),
]

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
IMAGE = (1, 2, 5, 7)

RESIZES = [
    *(
        Case(
            f"{mode}_{mapping}_{name}",
            "Resize",
            IMAGE,
            None,
            scales,
            sizes,
            mode=mode,
            coordinate_transformation_mode=mapping,
            # onnx's evaluator is off by one pixel where a source lies a hair above a whole number.
            reference=by_onnxruntime if mapping == "half_pixel_symmetric" else by_onnx,
        )
        for mode in ["nearest", "linear", "cubic"]
        for mapping in MAPPINGS
        for name, scales, sizes in [
            ("scales", floats(1, 1, 2.25, 0.625), None),
            ("sizes", None, [1, 2, 1, 16]),
        ]
    ),
    *(
        Case(rounding, "Resize", IMAGE, None, floats(1, 1, 2, 0.5), nearest_mode=rounding)
        for rounding in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    ),
    *(
        Case(
            f"{mode}_{antialias}_{excluded}",
            "Resize",
            (1, 1, 13, 7),
            None,
            None,
            [1, 1, 4, 9],
            mode=mode,
            antialias=antialias,
            exclude_outside=excluded,
            cubic_coeff_a=-0.5,
        )
        for mode in ["linear", "cubic"]
        for antialias in (0, 1)
        for excluded in (0, 1)
    ),
    *(
        Case(
            policy,
            "Resize",
            IMAGE,
            None,
            None,
            [9, 4],
            axes=[3, 2],
            mode="linear",
            keep_aspect_ratio_policy=policy,
        )
        for policy in ["stretch", "not_larger", "not_smaller"]
    ),
    Case(
        "crop",
        "Resize",
        IMAGE,
        floats(-0.25, 0.25, 0.75, 1.5),
        None,
        [4, 6],
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
    *(
        Case("typed", "Resize", full_range(IMAGE, dtype), None, floats(1, 1, 2, 2), mode="linear")
        for dtype in [*FLOATS, np.uint8]
    ),
    Case(
        "beyond_float64",
        "Resize",
        full_range((3,), np.int64),
        None,
        floats(2),
        reference=by_formula(lambda x, _: x.repeat(2)),
    ),
    Case(
        "scale_just_under",
        "Resize",
        (2, 10),
        None,
        floats(1, 0.7),
        mode="linear",
        reference=by_onnxruntime,
    ),
    Case(
        "empty_placeholders",
        "Resize",
        IMAGE,
        floats(),
        floats(),
        [1, 2, 3, 9],
        opset=11,
        reference=by_onnxruntime,
    ),
    Case(
        "empty_batch",
        "Resize",
        (0, 2, 5, 7),
        None,
        floats(1, 1, 2, 2),
        mode="linear",
        reference=by_onnxruntime,
    ),
    *(
        Case(
            f"old_{mode}",
            "Resize",
            IMAGE,
            floats(1, 1, 1.5, 0.625),
            mode=mode,
            opset=10,
            reference=by_onnxruntime,
        )
        for mode in ["nearest", "linear"]
    ),
    Case(
        "input",
        "Upsample",
        IMAGE,
        floats(1, 1, 2, 3),
        mode="linear",
        opset=9,
        reference=by_onnxruntime,
    ),
    Case(
        "attribute",
        "Upsample",
        IMAGE,
        scales=[1.0, 1.0, 2.0, 3.0],
        opset=7,
        reference=by_onnxruntime,
    ),
]

SAMPLING = [
    *(
        Case(
            f"{mode}_{padding}_{aligned}",
            "GridSample",
            (2, 3, 4, 5),
            Random((2, 6, 7, 2), low=-2.5, high=2.5),
            mode=mode,
            padding_mode=padding,
            align_corners=aligned,
            reference=by_onnxruntime,
        )
        for mode in ["nearest", "linear", "cubic"]
        for padding in ["zeros", "border", "reflection"]
        for aligned in (0, 1)
    ),
    Case("volume", "GridSample", (1, 2, 3, 4, 5), small(1, 2, 3, 2, 3), reference=by_onnxruntime),
    Case(
        "old_name",
        "GridSample",
        (1, 2, 4, 5),
        small(1, 3, 2, 2),
        mode="bicubic",
        opset=16,
        reference=by_onnxruntime,
    ),
    *(
        Case(
            f"{size}_{aligned}",
            "AffineGrid",
            (2, len(size), len(size) + 1),
            [2, 1, *size],
            align_corners=aligned,
        )
        for size in [(3, 5), (2, 3, 4)]
        for aligned in (0, 1)
    ),
    Case(
        "overlapping",
        "Col2Im",
        (2, 18, 15),
        [5, 7],
        [2, 3],
        pads=[1, 0, 0, 2],
        strides=[2, 1],
        dilations=[1, 2],
        reference=by_onnxruntime,
    ),
    Case("inferred", "MaxUnpool", (1, 2, 2), [[[1, 2], [4, 7]]], kernel_shape=[2], strides=[2]),
    Case(
        "given",
        "MaxUnpool",
        (1, 2, 2),
        [[[1, 2], [5, 8]]],
        [1, 2, 5],
        kernel_shape=[2],
        strides=[2],
        reference=by_onnxruntime,
    ),
]


@each(CONVOLUTIONS + POOLS + RESIZES + SAMPLING)
def test_operator_matches_reference(case):
    case.check()
